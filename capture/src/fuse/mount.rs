//! The life of a mount, from the first request to the last.

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io, thread};

use fuser::{Config, MountOption, Notifier, Session};
use iolog::{Disk, Error, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::MountOptions;
use super::filesystem::{FILE, OneFile};
use super::folder::{self, Folder};
use super::loops::LoopDevice;
use super::options::Warn;
use super::service::Service;
use super::split::Capacity;
use crate::mount_table::{self, Entry};

/// The kernel sends one write call or fsync at a time. The others serve reads and writeback.
const THREADS: usize = 4;
/// A loop device that was just detached, or a process that is ending, lets go a little later.
const GRACE: Duration = Duration::from_secs(1);

/// A disk that shows as a file. Dropping it unmounts, with any error as a warning.
#[must_use = "dropping it unmounts"]
pub struct Mount {
    path: PathBuf,
    service: Arc<Service>,
    warn: Warn,
    /// `None` once it is unmounted.
    connection: Option<Connection>,
    /// Kept to be removed after the unmount.
    _folder: Folder,
}

struct Connection {
    device: OwnedFd,
    notifier: Notifier,
    entry: Entry,
}

impl Mount {
    /// The way to make one.
    pub fn options() -> MountOptions {
        MountOptions::default()
    }

    pub(super) fn start(options: &MountOptions, disk: Arc<dyn Disk>, at: &Path) -> Result<Self> {
        let folder = Folder::prepare(at)?;
        let capacity = Capacity::of_kernel();
        let service = Arc::new(Service::start(disk, options, capacity)?);
        let filesystem = OneFile::new(service.clone(), options, capacity);
        let connection = Connection::open(filesystem, folder.path(), options.read_only);
        let connection = connection.inspect_err(|_| drop(service.close()))?;
        Ok(Self {
            path: folder.path().join(&options.file_name),
            service,
            warn: options.warn.clone(),
            connection: Some(connection),
            _folder: folder,
        })
    }

    /// The file's absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether the file is still there. Someone else can unmount it.
    pub fn is_mounted(&self) -> bool {
        self.connection.as_ref().is_some_and(|connection| {
            // A table that cannot be read just now is no sign of an unmount.
            !matches!(connection.folder(), Ok(None)) && !connection.ends_within(Duration::ZERO)
        })
    }

    /// Does for the file what the thread's `sync` would, or its `syncfs` of this device. The kernel
    /// tells a FUSE server of neither.
    pub(crate) fn sync(&self, tid: u32, device: Option<(u32, u32)>) -> io::Result<()> {
        let is_meant = |connection: &&Connection| {
            device.is_none_or(|device| device == connection.entry.device)
        };
        let Some(connection) = self.connection.as_ref().filter(is_meant) else { return Ok(()) };
        connection.write_dirty_pages();
        self.service.serve(|backend| backend.flush(tid))
    }

    /// Unmounts. Afterwards, even after an error, no call into the disk is running or will start,
    /// and the mount holds no reference to it. The disk is not flushed.
    ///
    /// If the file is still in use, what shared mappings, loop devices and the file systems on
    /// those have cached is written out first. Its users get a second to let go; then there is a
    /// warning, and their requests fail with `EIO`.
    pub fn unmount(mut self) -> Result<()> {
        self.finish()
    }

    fn finish(&mut self) -> Result<()> {
        let Some(connection) = self.connection.take() else { return Ok(()) };
        let loops = self.sync_loop_devices(&connection);
        let detached = connection.detach();
        let is_held = !connection.ends_within(GRACE) && self.service.is_in_use();
        if is_held {
            connection.write_dirty_pages();
        }
        let closed = self.service.close();
        if is_held {
            let users: Vec<_> = loops.iter().map(|path| path.to_string_lossy()).collect();
            let users = if users.is_empty() { "a program".into() } else { users.join(" and ") };
            let path = self.path.display();
            (self.warn)(&format!("{path}: still in use by {users}, whose requests now fail"));
        }
        closed.and(detached).map_err(|error| error.at(self.path.display()))
    }

    /// Gives their paths.
    fn sync_loop_devices(&self, connection: &Connection) -> Vec<PathBuf> {
        // Once it is unmounted, the path may name someone else's file.
        if !self.service.is_in_use() || !matches!(connection.folder(), Ok(Some(_))) {
            return Vec::new();
        }
        let devices = LoopDevice::all_on(&self.path);
        for device in &devices {
            if let Err(error) = device.sync() {
                (self.warn)(&format!("{}: cannot sync it: {error}", device.path().display()));
            }
        }
        devices.iter().map(LoopDevice::path).collect()
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        if let Err(error) = self.finish() {
            (self.warn)(&error.to_string());
        }
    }
}

impl fmt::Debug for Mount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mount").field("path", &self.path).finish_non_exhaustive()
    }
}

impl Connection {
    fn open(filesystem: OneFile, folder: &Path, read_only: bool) -> Result<Self> {
        let mut config = Config::default();
        config.n_threads = Some(THREADS);
        config.mount_options = vec![
            MountOption::FSName("iolog".into()),
            MountOption::DefaultPermissions,
            MountOption::NoAtime,
            if read_only { MountOption::RO } else { MountOption::RW },
        ];
        // Dropping the session unmounts, which covers the failures below.
        let session = Session::new(filesystem, folder, &config).map_err(explain)?;
        let device = session.as_fd().try_clone_to_owned()?;
        let notifier = session.notifier();
        let entry = mount_table::top_at(folder)?;
        let entry = entry.ok_or_else(|| io::Error::other("someone unmounted it at once"))?;
        // Never joined: it lives as long as anyone holds the file, to tell them that it is gone.
        thread::Builder::new().name("iolog-fuse".into()).spawn(move || session.run())?;
        Ok(Self { device, notifier, entry })
    }

    /// The kernel writes a dirty page before it drops it, and unlike fsync asks for no flush.
    fn write_dirty_pages(&self) {
        // This fails only if nobody uses the file.
        let _ = self.notifier.inval_inode(FILE, 0, 0);
    }

    /// Where it is mounted now.
    fn folder(&self) -> Result<Option<PathBuf>> {
        let is_ours =
            |entry: &Entry| entry.id == self.entry.id && entry.device == self.entry.device;
        let found = mount_table::read()?.into_iter().find(is_ours);
        // After our connection has ended, a later mount can have the same numbers. Ours then stays
        // in the table only if it was aborted, and that shows.
        let is_dead = |folder: &PathBuf| {
            *folder == self.entry.folder
                && rustix::fs::statfs(folder)
                    .is_err_and(|errno| errno == rustix::io::Errno::NOTCONN)
        };
        let folder = found.map(|entry| entry.folder);
        Ok(folder.filter(|folder| !self.ends_within(Duration::ZERO) || is_dead(folder)))
    }

    /// Unmounting goes by path, so it must be sure whose mount is there.
    fn detach(&self) -> Result<()> {
        let Some(folder) = self.folder()? else { return Ok(()) };
        if mount_table::top_at(&folder)?.is_some_and(|top| top.id != self.entry.id) {
            return Err(Error::refused("another mount covers its folder; unmount both by hand"));
        }
        // Someone else may have been quicker.
        folder::detach(&folder).or_else(|error| self.folder()?.map_or(Ok(()), |_| Err(error)))
    }

    /// The kernel ends it when the mount is gone and nobody holds the file.
    fn ends_within(&self, wait: Duration) -> bool {
        let wait = Timespec::try_from(wait).unwrap_or_default();
        let mut device = [PollFd::new(&self.device, PollFlags::empty())];
        let polled = rustix::io::retry_on_intr(|| poll(&mut device, Some(&wait)));
        polled.is_ok() && device[0].revents().contains(PollFlags::ERR)
    }
}

fn explain(error: io::Error) -> Error {
    let error = match error.raw_os_error() {
        Some(_) => error,
        // The helper's own words end in a new line.
        None => io::Error::new(error.kind(), error.to_string().trim()),
    };
    Error::from(error).at("cannot mount (it takes access to /dev/fuse, and root or fusermount3)")
}

impl MountOptions {
    /// Shows `disk` in `folder`. The file is ready when this returns.
    ///
    /// The folder must be empty and no mount point. A missing one is made, though not its parents,
    /// and removed at the end.
    pub fn mount(&self, disk: Arc<dyn Disk>, folder: impl AsRef<Path>) -> Result<Mount> {
        let folder = folder.as_ref();
        self.check_file_name()?;
        Mount::start(self, disk, folder).map_err(|error| error.at(folder.display()))
    }
}
