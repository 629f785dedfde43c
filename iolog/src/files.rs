//! What it takes to make a file appear whole, cheaply and for good.

use std::fs::{File, OpenOptions};
use std::io;
use std::path::Path;

pub use crate::disk::{give_name, is_stream, keep_private, share_blocks};

/// Makes the name of the file at `path` durable.
pub fn sync_folder_of(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    // Not every platform can open a folder, and a folder need not be readable.
    let Some(folder) = path.parent().and_then(|folder| File::open(folder).ok()) else {
        return Ok(());
    };
    match folder.sync_all() {
        // Its file system has no such operation.
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
        synced => synced,
    }
}

/// Makes a file without a name in the folder of `path`, where the system can, so that not even a
/// kill leaves it behind. [`give_name`] names it.
pub fn create_unnamed(path: &Path, options: &OpenOptions) -> Option<File> {
    let path = std::path::absolute(path).ok().filter(|_| Path::new("/proc/self/fd").exists())?;
    crate::disk::open_unnamed(path.parent()?, options.clone()).ok()
}
