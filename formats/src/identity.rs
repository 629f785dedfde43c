//! Tells whether two names lead to one file.

use std::fs;
use std::path::Path;

#[cfg(unix)]
pub(crate) type Identity = (u64, u64);
#[cfg(not(unix))]
pub(crate) type Identity = std::path::PathBuf;

/// The same for every name of one file or block device, and `None` for anything else.
#[cfg(unix)]
pub(crate) fn identity(path: &Path) -> Option<Identity> {
    use std::os::unix::fs::{FileTypeExt, MetadataExt};
    let metadata = fs::metadata(path).ok()?;
    let device = metadata.file_type().is_block_device().then(|| (metadata.rdev(), 0));
    device.or(metadata.is_file().then(|| (metadata.dev(), metadata.ino())))
}

#[cfg(not(unix))]
pub(crate) fn identity(path: &Path) -> Option<Identity> {
    fs::canonicalize(path).ok()
}
