//! Keeps a forked child from its parent's handles: their locks may be held, their threads are gone, and
//! their files are shared.

use std::io;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use iolog::Result;

use crate::error::failure;

/// How many forks led to this process. Asking for the process id would take a system call.
static GENERATION: AtomicU64 = AtomicU64::new(0);

/// The process that made a handle.
#[derive(Clone, Copy)]
pub(crate) struct Owner(u64);

impl Owner {
    pub(crate) fn this_process() -> Result<Self> {
        // Counting twice does no harm, whereas a fork could catch a `Once` in mid-run.
        static IS_COUNTING: AtomicBool = AtomicBool::new(false);
        extern "C" fn count() {
            GENERATION.fetch_add(1, Relaxed);
        }
        if !IS_COUNTING.load(Acquire) {
            // SAFETY: The handler only touches an atomic.
            match unsafe { libc::pthread_atfork(None, None, Some(count)) } {
                0 => IS_COUNTING.store(true, Release),
                errno => return Err(io::Error::from_raw_os_error(errno).into()),
            }
        }
        Ok(Self(GENERATION.load(Relaxed)))
    }

    #[inline(always)]
    pub(crate) fn check(self) -> Result<()> {
        if self.0 == GENERATION.load(Relaxed) {
            return Ok(());
        }
        Err(failure(
            libc::ECHILD,
            "this belongs to the process before the fork; create the log after forking",
        ))
    }
}

/// A flag that a child can raise for its parent.
pub(crate) struct SharedFlag(NonNull<AtomicBool>);

// SAFETY: It is only used as an atomic.
unsafe impl Send for SharedFlag {}
// SAFETY: As above.
unsafe impl Sync for SharedFlag {}

impl SharedFlag {
    pub(crate) fn new() -> Result<Self> {
        let (access, kind) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
        // SAFETY: A new mapping disturbs nothing.
        let page = unsafe { libc::mmap(ptr::null_mut(), 1, access, kind, -1, 0) };
        let page = NonNull::new(page.cast()).filter(|_| page != libc::MAP_FAILED);
        Ok(Self(page.ok_or_else(io::Error::last_os_error)?))
    }

    /// Returns what it was.
    pub(crate) fn set(&self, is_raised: bool) -> bool {
        // SAFETY: It is mapped until the drop, and began as zeros.
        unsafe { self.0.as_ref() }.swap(is_raised, Relaxed)
    }
}

impl Drop for SharedFlag {
    fn drop(&mut self) {
        // SAFETY: Nothing else refers to it.
        unsafe { libc::munmap(self.0.as_ptr().cast(), 1) };
    }
}
