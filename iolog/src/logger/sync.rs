//! The logger's locks and atomics, which the test of its order replaces with loom's.

use std::sync::PoisonError;
pub(super) use std::sync::atomic::AtomicU64;
pub(super) use std::sync::atomic::Ordering::SeqCst;
pub(super) use std::sync::{Mutex, MutexGuard};

/// A panic elsewhere must not spread to the I/O being watched.
#[inline]
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
