//! The file or device that is being watched.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use iolog::modules::Region;
use iolog::{Error, Result};
use rustix::fs::{IFlags, StatVfsMountFlags, fstatvfs, ioctl_getflags};

use super::descriptors::{Description, Identity};
use super::mounts::FileSystem;
use super::sys::Tid;
use super::{mounts, paths, status};

/// Longer than a tick of the clock that gives files their times.
const TICK: Duration = Duration::from_millis(20);

/// A file's size and the time of its last change.
type Stamp = Option<(u64, i64, i64)>;

pub(super) struct Image {
    /// Held open, so that no other file can get its inode.
    file: File,
    path: PathBuf,
    pub(super) identity: Identity,
    pub(super) file_system: FileSystem,
    is_mounted_sync: bool,
    has_attributes: bool,
    /// Taken when no change that we know of was in flight.
    stamp: Stamp,
    /// Known changes in flight.
    changes: u64,
}

impl Image {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let open = || {
            let (path, identity) = (fs::canonicalize(path)?, Identity::of_path(path));
            if !matches!(identity, Identity::File { .. } | Identity::Device(_)) {
                return Err(Error::refused("only a file or a block device can be traced"));
            }
            let (file, is_file) = (File::open(&path)?, matches!(identity, Identity::File { .. }));
            let mut image = Self {
                file_system: FileSystem::of_own(&file),
                is_mounted_sync: is_file
                    && fstatvfs(&file)
                        .is_ok_and(|found| found.f_flag.contains(StatVfsMountFlags::SYNCHRONOUS)),
                has_attributes: is_file && ioctl_getflags(&file).is_ok(),
                file,
                path,
                identity,
                stamp: None,
                changes: 0,
            };
            image.stamp = image.stamp_now();
            Ok(image)
        };
        open().map_err(|error| error.at(path.display()))
    }

    pub(super) fn is_device(&self) -> bool {
        matches!(self.identity, Identity::Device(_))
    }

    pub(super) fn folder(&self) -> Option<&Path> {
        self.path.parent().filter(|_| !self.is_device())
    }

    pub(super) fn size_bytes(&self) -> std::io::Result<u64> {
        (&self.file).seek(SeekFrom::End(0))
    }

    /// As after `mount -o sync` or `chattr +S`. The attribute can be set at any time.
    pub(super) fn syncs_every_write(&self) -> bool {
        self.is_mounted_sync
            || (self.has_attributes
                && ioctl_getflags(&self.file).is_ok_and(|flags| flags.contains(IFlags::SYNC)))
    }

    /// Whether any change from now on is sure to show in [`has_changed_unseen`](Self::has_changed_unseen).
    pub(super) fn would_show_changes(&self) -> bool {
        let age = self
            .file
            .metadata()
            .and_then(|file| file.modified())
            .ok()
            .and_then(|time| time.elapsed().ok());
        !self.is_device() && self.changes == 0 && age > Some(TICK)
    }

    /// A device's node does not show writes.
    fn stamp_now(&self) -> Stamp {
        let metadata = (!self.is_device()).then(|| self.file.metadata().ok())??;
        Some((metadata.len(), metadata.mtime(), metadata.mtime_nsec()))
    }

    pub(super) fn change_begins(&mut self) {
        self.changes += 1;
    }

    pub(super) fn change_ends(&mut self) {
        self.changes -= 1;
        if self.changes == 0 {
            self.stamp = self.stamp_now();
        }
    }

    /// Whether it has visibly changed since we last knew of a change. Each change is told once.
    pub(super) fn has_changed_unseen(&mut self) -> bool {
        self.changes == 0 && {
            let now = self.stamp_now();
            std::mem::replace(&mut self.stamp, now) != now
        }
    }

    /// Whether its name now leads to another file, or to none.
    pub(super) fn is_replaced(&self) -> bool {
        Identity::of_path(&self.path) != self.identity
    }

    /// On Btrfs and overlays, the list of mappings has another device than `stat` gives. Its paths
    /// begin at our root if they can, and otherwise at that of the process's mounts.
    pub(super) fn backs(&self, tid: Tid, region: &Region) -> bool {
        let (device, inode) = (rustix::fs::makedev(region.device.0, region.device.1), region.inode);
        let path = Path::new(&region.path);
        let is_likely = match self.identity {
            // Each subvolume has its own inode numbers, so it can still be another file.
            Identity::File { inode: ours, .. }
                if ours == inode && self.file_system.has_device(region.device) =>
            {
                !matches!(Identity::of_path(path), other @ Identity::File { inode, .. } if inode == ours && other != self.identity)
            }
            Identity::Device(_) => {
                path.starts_with("/dev") && Identity::of_path(path) == self.identity
            }
            _ => path == self.path && self.file_system.has_device(region.device),
        };
        is_likely
            || self.identity == Identity::File { device, inode }
            || paths::look_up(tid, libc::AT_FDCWD, path) == Some(self.identity)
    }

    /// Whether this is a partition of it, the disk that holds it, or a device stacked on it.
    pub(super) fn is_kin(&self, other: Identity) -> bool {
        let (Identity::Device(ours), Identity::Device(theirs)) = (self.identity, other) else {
            return false;
        };
        let folder = |device| {
            let (major, minor) = (rustix::fs::major(device), rustix::fs::minor(device));
            fs::canonicalize(format!("/sys/dev/block/{major}:{minor}")).ok()
        };
        folder(ours)
            .zip(folder(theirs))
            .is_some_and(|(ours, theirs)| ours.starts_with(&theirs) || lies_on(&theirs, &ours))
    }

    /// The kernel then writes to it on its own.
    pub(super) fn is_mounted(&self, tid: Tid) -> bool {
        self.is_device() && mounts::devices(tid).any(|device| self.is_kin(Identity::Device(device)))
    }

    /// The processes that have it open for writing, of those that we may look at.
    pub(super) fn writers(&self) -> impl Iterator<Item = Tid> {
        status::numbers_in("/proc".into()).filter(|&pid| {
            let folder = status::folder(pid).join("fd");
            status::numbers_in(folder.clone()).any(|fd| {
                Identity::of_path(&folder.join(fd.to_string())) == self.identity
                    && Description::parse(&status::read(pid, &format!("fdinfo/{fd}")))
                        .is_some_and(|open| open.flags & libc::O_ACCMODE != libc::O_RDONLY)
            })
        })
    }
}

/// For the folders of two devices under `/sys`.
fn lies_on(upper: &Path, lower: &Path) -> bool {
    let beneath = fs::read_dir(upper.join("slaves")).into_iter().flatten().flatten();
    upper.starts_with(lower)
        || beneath
            .filter_map(|link| fs::canonicalize(link.path()).ok())
            .any(|next| lies_on(&next, lower))
}
