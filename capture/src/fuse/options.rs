//! The choices that a mount is made with.

use std::ffi::OsString;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use iolog::{Error, Result};

use crate::Origins;

pub(super) const NAME_BYTES: usize = 255;

pub(super) type Warn = Arc<dyn Fn(&str) + Send + Sync>;

/// How to make a [`Mount`](super::Mount).
#[derive(Clone)]
#[must_use]
pub struct MountOptions {
    pub(super) file_name: OsString,
    pub(super) read_only: bool,
    pub(super) punch_is_discard: bool,
    pub(super) origins: Option<Arc<Origins>>,
    pub(super) warn: Warn,
}

impl Default for MountOptions {
    fn default() -> Self {
        Self {
            file_name: "disk.raw".into(),
            read_only: false,
            punch_is_discard: false,
            origins: None,
            warn: Arc::new(|_| {}),
        }
    }
}

impl MountOptions {
    iolog::setters! {
        /// Names the file. It is `disk.raw` unless set.
        file_name: impl Into<OsString> => file_name = file_name.into(),
        /// Refuses every change.
        read_only: bool,
        /// Turns a hole punch into a discard, which is what a loop device made it from.
        ///
        /// Programs expect zeros from a hole, and a loop device also punches one to write zeros. So use
        /// this only on a disk whose discards leave zeros, as those of a regular file do.
        punch_is_discard: bool,
        /// Names the calling thread in each request's flags.
        origins: Arc<Origins> => origins = Some(origins),
        /// Hears of trouble that no result can carry. It is called from any thread, and must not use
        /// the mount or its file.
        on_warning: impl Fn(&str) + Send + Sync + 'static => warn = Arc::new(on_warning),
    }

    pub(super) fn check_file_name(&self) -> Result<()> {
        let name = self.file_name.as_bytes();
        let is_special = matches!(name, b"" | b"." | b"..");
        if is_special || name.len() > NAME_BYTES || name.contains(&b'/') || name.contains(&0) {
            return Err(Error::invalid(format_args!("{:?} cannot name a file", self.file_name)));
        }
        Ok(())
    }
}

impl fmt::Debug for MountOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MountOptions")
            .field("file_name", &self.file_name)
            .field("read_only", &self.read_only)
            .field("punch_is_discard", &self.punch_is_discard)
            .finish_non_exhaustive()
    }
}
