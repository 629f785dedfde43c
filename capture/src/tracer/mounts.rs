//! The file systems that a process sees.

use std::collections::HashSet;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;

use super::status;
use super::sys::Tid;
use crate::mount_table::{self, Entry};

fn mounts(tid: Tid) -> impl Iterator<Item = Entry> {
    mount_table::of(&status::folder(tid)).unwrap_or_default().into_iter()
}

/// The block devices that are mounted.
pub(super) fn devices(tid: Tid) -> impl Iterator<Item = u64> {
    mounts(tid).map(|mount| mount.block_device())
}

/// The file system that holds a file, by the device of its superblock. On Btrfs and overlays, `stat`
/// gives other devices.
#[derive(Clone, Copy, Default)]
pub(super) struct FileSystem {
    own: Option<(u32, u32)>,
    /// The one that takes its changes, which for an overlay is another and may be out of sight.
    written: Option<(u32, u32)>,
}

impl FileSystem {
    pub(super) fn of_own(file: &File) -> Self {
        Self::of(std::process::id(), file.as_raw_fd())
    }

    fn of(tid: Tid, fd: i32) -> Self {
        let id = status::word(&status::read(tid, &format!("fdinfo/{fd}")), "mnt_id")
            .and_then(|id| id.parse().ok());
        // After a chroot, its own table lacks the mounts outside.
        let ours = Vec::from_iter(mounts(std::process::id()));
        let theirs = Vec::from_iter(mounts(tid));
        let Some(mount) = theirs.iter().chain(&ours).find(|mount| Some(mount.id) == id) else {
            return Self::default();
        };
        let written = mount.upper_folder.as_ref().map_or(Some(mount), |upper| {
            let above = ours.iter().filter(|other| upper.starts_with(&other.folder));
            above
                .max_by_key(|other| other.folder.as_os_str().len())
                .filter(|other| other.upper_folder.is_none())
        });
        Self { own: Some(mount.device), written: written.map(|mount| mount.device) }
    }

    pub(super) fn has_device(self, device: (u32, u32)) -> bool {
        [self.own, self.written].contains(&Some(device))
    }

    /// Whether a `syncfs` of this descriptor reaches it, if that can be told.
    pub(super) fn is_synced_by(self, tid: Tid, fd: i32) -> Option<bool> {
        let other = Self::of(tid, fd);
        match other.own {
            None => Some(false),
            own if own == self.own => Some(true),
            _ => self.written.zip(other.written).map(|(ours, theirs)| ours == theirs),
        }
    }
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
