//! Saves an image as a raw file.

use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::path::Path;

use iolog::{Disk, Error, Extent, Flags, Result};

use super::{Image, sniff};
use crate::OutputFile;

const PIECE_BYTES: u64 = 1 << 20;
const BLOCK_BYTES: u64 = 4096;

impl Image {
    /// Copies what it holds now to a new raw file, which only its owner can read. The copy shares
    /// the image's blocks where the file system can, and is otherwise sparse.
    pub fn save_raw(&self, path: &Path, overwrite: bool) -> Result<()> {
        let copy = || {
            sniff::refuse_foreign_name(path).map_err(|_| {
                Error::refused("the copy is a raw image; give it a name that says so")
            })?;
            let output = OutputFile::open(path, overwrite, true)?;
            let file =
                output.regular_file().ok_or_else(|| Error::refused("it is not a regular file"))?;
            if !self.as_file().is_some_and(|image| share_blocks(image.file(), file)) {
                copy_data(self, file)?;
            }
            Ok(output)
        };
        copy().map_err(|error: Error| error.at(path.display()))?.keep()
    }
}

#[cfg(target_os = "linux")]
fn share_blocks(from: &File, to: &File) -> bool {
    rustix::fs::ioctl_ficlone(to, from).is_ok()
}

#[cfg(not(target_os = "linux"))]
fn share_blocks(_: &File, _: &File) -> bool {
    false
}

fn copy_data(disk: &dyn Disk, mut file: &File) -> std::io::Result<()> {
    let (mut rest, mut buffer) = (Extent::new(0, disk.size_bytes()), Vec::new());
    file.set_len(rest.length_bytes)?;
    while let Some(data) = disk.find_data(rest)? {
        for piece in data.blocks(PIECE_BYTES) {
            buffer.resize(piece.length_bytes as usize, 0);
            disk.read_at(piece.offset_bytes, &mut buffer, Flags::NONE)?;
            let is_zero = |block: &Extent| {
                buffer[block.within(piece)]
                    == [0; BLOCK_BYTES as usize][..block.length_bytes as usize]
            };
            let blocks: Vec<_> =
                piece.blocks(BLOCK_BYTES).filter(|block| !is_zero(block)).collect();
            for run in blocks.chunk_by(|a, b| a.end_bytes() == b.offset_bytes) {
                let run = Extent::between(run[0].offset_bytes, run[run.len() - 1].end_bytes());
                file.seek(SeekFrom::Start(run.offset_bytes))?;
                file.write_all(&buffer[run.within(piece)])?;
            }
        }
        rest = Extent::between(data.end_bytes(), rest.end_bytes());
    }
    Ok(())
}
