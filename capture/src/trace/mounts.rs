//! The file systems that a process sees.

use std::collections::HashSet;
use std::path::Path;

use super::status;
use super::sys::Tid;
use crate::mount_table::{self, Entry};

fn mounts(tid: Tid) -> impl Iterator<Item = Entry> {
    mount_table::of(&status::folder(tid)).unwrap_or_default().into_iter()
}

/// The block devices that are mounted. Btrfs names its own only as the source.
pub(super) fn devices(tid: Tid) -> impl Iterator<Item = u64> {
    mounts(tid).map(|Entry { device: (major, minor), source, .. }| {
        let node =
            (major == 0 && source.starts_with("/dev")).then(|| rustix::fs::stat(source).ok());
        node.flatten().map_or(rustix::fs::makedev(major, minor), |node| node.st_rdev)
    })
}

/// Those whose files we must not read, because one of `traced` may be their server.
pub(super) fn served_by(tid: Tid, mut traced: impl Iterator<Item = Tid>) -> HashSet<(u32, u32)> {
    let fuse =
        mounts(tid).filter(|mount| mount.kind.starts_with("fuse") && mount.kind != "fusectl");
    let fuse = HashSet::from_iter(fuse.map(|mount| mount.device));
    let is_server = |pid| {
        let folder = status::folder(pid).join("fd");
        let mut links = status::numbers_in(folder.clone()).map(|fd| folder.join(fd.to_string()));
        links.any(|link| link.read_link().is_ok_and(|file| file == Path::new("/dev/fuse")))
    };
    if !fuse.is_empty() && traced.any(is_server) { fuse } else { HashSet::new() }
}
