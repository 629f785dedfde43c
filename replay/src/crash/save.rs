//! Writes an image to a raw file.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::Path;

use iolog::{Error, Extent, Result};

use super::image::Crash;
use super::layer::Layer;

const BLOCK_BYTES: u64 = 4096;

impl Crash {
    /// Saves the image, without any changes made through [`disk`](Self::disk), as a sparse raw
    /// file that only its owner can read. The file appears whole or not at all.
    pub fn save(&self, path: &Path, overwrite: bool) -> Result<()> {
        let save = || {
            if path.metadata().is_ok_and(|existing| !existing.is_file()) {
                return Err(Error::refused("it is not a regular file"));
            }
            // A link stays, and what it leads to is replaced.
            let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
            let folder = path.parent().unwrap_or(&path);
            let file = tempfile::Builder::new().prefix(".iolog-").tempfile_in(folder)?;
            copy(&self.case.layer(), file.as_file())?;
            file.as_file().sync_all()?;
            let kept = if overwrite { file.persist(&path) } else { file.persist_noclobber(&path) };
            kept.map(drop).map_err(|failure| failure.error.into())
        };
        save().map_err(|error: Error| error.at(path.display()))
    }
}

/// Fills an empty file.
pub(super) fn copy(layer: &Layer, file: &File) -> io::Result<()> {
    file.set_len(layer.size_bytes())?;
    copy_data(layer, Extent::new(0, layer.size_bytes()), file)
}

/// Writes the blocks within `extent` that are not zeros.
pub(super) fn copy_data(layer: &Layer, extent: Extent, mut file: &File) -> io::Result<()> {
    layer.scan(extent, |chunk, bytes| {
        let has_data = |block: &Extent| {
            bytes[block.within(chunk)] != [0; BLOCK_BYTES as usize][..block.length_bytes as usize]
        };
        let blocks: Vec<_> = chunk.blocks(BLOCK_BYTES).filter(has_data).collect();
        blocks.chunk_by(|a, b| a.end_bytes() == b.offset_bytes).try_for_each(|run| {
            let run = Extent::between(run[0].offset_bytes, run[run.len() - 1].end_bytes());
            file.seek(SeekFrom::Start(run.offset_bytes))?;
            file.write_all(&bytes[run.within(chunk)])
        })
    })
}
