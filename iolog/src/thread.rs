//! Starts our threads, and keeps a program's signals away from them.
#![allow(unsafe_code)]

use std::io;
use std::thread::{Builder, JoinHandle};

/// The thread has all signals blocked. A program that takes its signals from a `signalfd`, as QEMU
/// does, would be killed by one that went to a thread of ours.
pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    let spawn = || Builder::new().name(name.into()).spawn(work);
    #[cfg(target_os = "linux")]
    // SAFETY: Zeros are a valid set, and each call gets sets that outlive it.
    unsafe {
        let (mut all, mut before) = std::mem::zeroed();
        libc::sigfillset(&raw mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut before);
        let spawned = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, std::ptr::null_mut());
        spawned
    }
    #[cfg(not(target_os = "linux"))]
    spawn()
}
