//! The folder that a mount covers.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use iolog::{Error, ErrorKind, Result};
use rustix::io::Errno;
use rustix::mount::UnmountFlags;

use crate::mount_table;

/// A folder that is fit to mount on. One that was made for this is removed on drop.
pub(super) struct Folder {
    path: PathBuf,
    made: bool,
}

impl Folder {
    pub(super) fn prepare(given: &Path) -> Result<Self> {
        // Without a trailing slash, resolving the path does not enter what is mounted there.
        let given: PathBuf = given.components().collect();
        let made = match fs::create_dir(&given) {
            Ok(()) => true,
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => false,
            Err(error) => return Err(Error::from(error).at("cannot make the folder")),
        };
        let mut folder = Self { path: given, made };
        folder.path = folder.path.canonicalize()?;
        if mount_table::top_at(&folder.path)?.is_some() {
            return Err(folder.occupied());
        }
        if fs::read_dir(&folder.path)?.next().is_some() {
            return Err(Error::refused(
                "the folder is not empty, and a mount would hide its files; choose another",
            ));
        }
        Ok(folder)
    }

    /// Its canonical path.
    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    fn occupied(&self) -> Error {
        // No cache answers this call, so it shows whether a server is there.
        if !matches!(rustix::fs::statfs(&self.path), Err(Errno::NOTCONN | Errno::CONNABORTED)) {
            return Error::refused("it is already a mount point; choose another folder");
        }
        Error::refused(format_args!(
            "it holds a stale mount, left by a program that was killed; clear it with: {}",
            unmount_command(&self.path)
        ))
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if self.made {
            // It fails if someone else has put the folder to use, and then it should stay.
            let _ = fs::remove_dir(&self.path);
        }
    }
}

/// Takes the mount off `folder` at once, even if it is in use or its connection is dead.
pub(super) fn detach(folder: &Path) -> Result<()> {
    let detached = match rustix::mount::unmount(folder, UnmountFlags::DETACH) {
        Err(Errno::PERM) => detach_with_helper(folder),
        other => other.map_err(|errno| io::Error::from(errno).into()),
    };
    detached.map_err(|error| error.at(format_args!("`{}` failed", unmount_command(folder))))
}

fn detach_with_helper(folder: &Path) -> Result<()> {
    // The same helpers, in the same order, as `fuser` mounts with.
    let run = |helper| Command::new(helper).args(["-u", "-z", "--"]).arg(folder).output();
    let output = match std::env::var_os("FUSERMOUNT_PATH") {
        Some(helper) => run(helper),
        None => run("fusermount3".into()).or_else(|_| run("fusermount".into())),
    }?;
    if output.status.success() {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Io, String::from_utf8_lossy(&output.stderr).trim()))
}

fn unmount_command(folder: &Path) -> String {
    // Root can mount without the helper, so it may not be installed.
    let program =
        if rustix::process::geteuid().is_root() { "umount -l" } else { "fusermount3 -uz" };
    let folder = folder.to_string_lossy();
    if folder.chars().all(|letter| letter.is_alphanumeric() || "/._-".contains(letter)) {
        return format!("{program} {folder}");
    }
    format!("{program} '{}'", folder.replace('\'', r"'\''"))
}
