//! The folders that hold what the iolog crates write.

use std::fs::File;
use std::io;
use std::path::Path;

use crate::Error;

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

/// Says where a temporary file failed, since it has no name that its user knows.
pub fn in_temporary_folder(error: impl Into<Error>) -> Error {
    let folder = std::env::temp_dir();
    error.into().at(format_args!("the temporary folder {} (TMPDIR)", folder.display()))
}
