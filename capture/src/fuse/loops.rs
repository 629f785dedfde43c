//! Loop devices on the file, which keep caches of their own above it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use iolog::Result;

use crate::mount_table;

const DEVICES: &str = "/sys/block";

pub(super) struct LoopDevice {
    name: OsString,
}

impl LoopDevice {
    /// Those on `file`, whose path must be canonical and still mounted.
    pub(super) fn all_on(file: &Path) -> Vec<Self> {
        let is_on_file = |device: &fs::DirEntry| {
            fs::read(device.path().join("loop/backing_file"))
                .is_ok_and(|line| line.strip_suffix(b"\n") == Some(file.as_os_str().as_bytes()))
        };
        let devices = fs::read_dir(DEVICES).into_iter().flatten().flatten();
        devices.filter(is_on_file).map(|device| Self { name: device.file_name() }).collect()
    }

    pub(super) fn path(&self) -> PathBuf {
        Path::new("/dev").join(&self.name)
    }

    /// Writes out the file systems on it and on its partitions, and then its own cache.
    pub(super) fn sync(&self) -> Result<()> {
        let ours = Path::new(DEVICES).join(&self.name).canonicalize()?;
        for mount in mount_table::read()? {
            let number = mount.block_device();
            let (major, minor) = (rustix::fs::major(number), rustix::fs::minor(number));
            let device = fs::canonicalize(format!("/sys/dev/block/{major}:{minor}"));
            if device.is_ok_and(|device| device.starts_with(&ours)) {
                rustix::fs::syncfs(File::open(&mount.folder)?).map_err(io::Error::from)?;
            }
        }
        Ok(File::open(self.path())?.sync_all()?)
    }
}
