//! Lets a buffer go to another thread, though its callback cannot.
#![allow(unsafe_code)]

use std::thread::{self, ThreadId};

/// A callback that only the thread which gave it can call.
#[derive(Clone, Copy)]
pub(super) struct ThreadBound<'a> {
    fill: &'a dyn Fn(&mut [u8]),
    owner: ThreadId,
}

// SAFETY: Other threads can only copy the reference, and a thread's id is never used again.
unsafe impl Send for ThreadBound<'_> {}
// SAFETY: As above.
unsafe impl Sync for ThreadBound<'_> {}

impl<'a> ThreadBound<'a> {
    pub(super) fn new(fill: &'a dyn Fn(&mut [u8])) -> Self {
        Self { fill, owner: thread::current().id() }
    }

    /// Says whether it could be called.
    pub(super) fn call(self, data: &mut [u8]) -> bool {
        (self.owner == thread::current().id()).then(|| (self.fill)(data)).is_some()
    }
}
