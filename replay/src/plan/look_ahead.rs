//! How far the planner reads ahead, and what it holds meanwhile.

use iolog::state::Outcome;
use iolog::{Body, Content, Event};

use crate::request::job::{Job, Note};

/// How far the planner reads past a request to learn its outcome, in [`cost_bytes`].
pub(super) const LOOK_AHEAD_BYTES: u64 = 16 << 20;
/// A longer read or write is never held whole.
pub(super) const LARGE_BYTES: u64 = 4 << 20;

pub(super) enum Waiting {
    /// With its outcome, once that is known.
    Request(Job, Option<Outcome>),
    Note(Note),
}

pub(super) struct Held {
    pub(super) position_bytes: u64,
    pub(super) waiting: Waiting,
}

#[inline]
pub(super) fn is_large(event: &Event<'_>) -> bool {
    match &event.body {
        Body::Start(start) => start.content.size_bytes() > LARGE_BYTES,
        Body::Complete(complete) => {
            complete.content != Content::None
                && complete.extent().is_some_and(|read| read.length_bytes > LARGE_BYTES)
        }
        _ => false,
    }
}

/// The memory that holding an event takes. A large payload pushes out everything before it, so
/// that it can be issued straight from the source.
#[inline]
pub(super) fn cost_bytes(event: &Event<'_>) -> u64 {
    let other_bytes = match &event.body {
        Body::Start(start) => size_of_val(start.op.extents()),
        Body::Mark(name) => name.len(),
        _ => 0,
    };
    let content_bytes =
        if is_large(event) { LOOK_AHEAD_BYTES } else { event.content().size_bytes() };
    (size_of::<Held>() + other_bytes) as u64 + content_bytes
}
