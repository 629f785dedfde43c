//! What a tracee's paths lead to.
//!
//! Only the kernel's cache is asked. A real lookup could wait for ever for a FUSE server that we
//! have stopped.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags, open, openat2};

use super::call::Span;
use super::descriptors::Identity;
use super::status;
use super::sys::{self, Tid};

/// The string at `address`.
pub(super) fn read(tid: Tid, address: u64) -> PathBuf {
    let mut bytes = [0; libc::PATH_MAX as usize];
    sys::read_memory(tid, &[Span { address, length_bytes: bytes.len() as u64 }], &mut bytes);
    OsStr::from_bytes(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into()
}

/// `None` if there is no such file, or the cache cannot tell.
pub(super) fn look_up(tid: Tid, folder_fd: i32, path: &Path) -> Option<Identity> {
    let (base, how) = match folder_fd {
        _ if path.is_absolute() => ("root".into(), ResolveFlags::IN_ROOT),
        libc::AT_FDCWD => ("cwd".into(), ResolveFlags::empty()),
        _ => (format!("fd/{folder_fd}"), ResolveFlags::empty()),
    };
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let base = open(status::folder(tid).join(base), flags, Mode::empty()).ok()?;
    // `/proc/self/fd` would be ours, and not the tracee's.
    let how = how | ResolveFlags::CACHED | ResolveFlags::NO_MAGICLINKS;
    Identity::at(openat2(base, path, flags, Mode::empty(), how).ok()?, "").ok()
}
