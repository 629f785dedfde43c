//! The file systems that a process sees.

use std::collections::HashSet;
use std::path::Path;

use super::status;
use super::sys::Tid;

struct Mount<'a> {
    /// Major and minor.
    device: (u32, u32),
    kind: &'a str,
    source: &'a str,
}

fn mounts(table: &str) -> impl Iterator<Item = Mount<'_>> {
    table.lines().filter_map(|line| {
        let (major, minor) = line.split(' ').nth(2)?.split_once(':')?;
        let mut last = line.split_once(" - ")?.1.split(' ');
        let device = (major.parse().ok()?, minor.parse().ok()?);
        Some(Mount { device, kind: last.next()?, source: last.next()? })
    })
}

/// The block devices that are mounted. Btrfs names its own only as the source.
pub(super) fn devices(tid: Tid) -> Vec<u64> {
    let table = status::read(tid, "mountinfo");
    Vec::from_iter(mounts(&table).map(|Mount { device: (major, minor), source, .. }| {
        let node = source.starts_with("/dev/").then(|| rustix::fs::stat(source).ok()).flatten();
        node.filter(|_| major == 0).map_or(rustix::fs::makedev(major, minor), |node| node.st_rdev)
    }))
}

/// Those whose files we must not read, because one of `traced` may be their server.
pub(super) fn served_by(tid: Tid, mut traced: impl Iterator<Item = Tid>) -> HashSet<(u32, u32)> {
    let table = status::read(tid, "mountinfo");
    let fuse =
        mounts(&table).filter(|mount| mount.kind.starts_with("fuse") && mount.kind != "fusectl");
    let fuse = HashSet::from_iter(fuse.map(|mount| mount.device));
    let is_server = |pid| {
        let folder = status::folder(pid).join("fd");
        let mut links = status::numbers_in(folder.clone()).map(|fd| folder.join(fd.to_string()));
        links.any(|link| link.read_link().is_ok_and(|file| file == Path::new("/dev/fuse")))
    };
    if !fuse.is_empty() && traced.any(is_server) { fuse } else { HashSet::new() }
}
