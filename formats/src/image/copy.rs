//! Saves a disk as a raw file.

use std::fs::File;
use std::path::Path;

use iolog::{Disk, Error, FileDisk, Result, sparse};

use super::{Image, sniff};
use crate::OutputFile;

impl Image {
    /// Copies what it holds now to a new raw file, which only its owner can read. The copy shares
    /// the image's blocks where the file system can, and is otherwise sparse.
    pub fn save_raw(&self, path: &Path, overwrite: bool) -> Result<()> {
        save(self, self.as_file().map(FileDisk::file), path, overwrite)
    }
}

/// Copies any disk to a sparse raw file, which appears whole or not at all and which only its
/// owner can read.
pub fn save_raw(disk: &dyn Disk, path: &Path, overwrite: bool) -> Result<()> {
    save(disk, None, path, overwrite)
}

fn save(disk: &dyn Disk, source: Option<&File>, path: &Path, overwrite: bool) -> Result<()> {
    let copy = || {
        sniff::refuse_foreign_name(path)
            .map_err(|_| Error::refused("the copy is a raw image; give it a name that says so"))?;
        let output = OutputFile::open(path, overwrite, true)?;
        let file =
            output.regular_file().ok_or_else(|| Error::refused("it is not a regular file"))?;
        if source.is_none_or(|source| iolog::files::share_blocks(source, file).is_err()) {
            sparse::copy(disk, file)?;
        }
        Ok(output)
    };
    copy().map_err(|error: Error| error.at(path.display()))?.keep()
}
