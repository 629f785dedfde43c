//! Keeps a program's signals away from our thread.
#![allow(unsafe_code)]

/// Runs `spawn` with all signals blocked, which its new thread inherits. A program that takes its
/// signals from a `signalfd`, as QEMU does, would be killed by one that went to a thread of ours.
pub(super) fn all_blocked<T>(spawn: impl FnOnce() -> T) -> T {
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
