//! Walks the data of a disk and passes over its holes.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};

pub use crate::disk::is_zero;
use crate::{Disk, Extent, Flags};

const PIECE_BYTES: u64 = 1 << 20;
const BLOCK_BYTES: u64 = 4096;

/// Whether `extent` holds no more data than this. It stops looking once it holds more.
pub fn has_at_most(disk: &dyn Disk, mut extent: Extent, max_bytes: u64) -> io::Result<bool> {
    let mut data_bytes = 0;
    while data_bytes <= max_bytes
        && let Some(data) = disk.find_data(extent)?
    {
        data_bytes += data.length_bytes;
        extent = Extent::between(data.end_bytes(), extent.end_bytes());
    }
    Ok(data_bytes <= max_bytes)
}

/// Makes an empty file a sparse copy of `disk`.
pub fn copy(disk: &dyn Disk, file: &File) -> io::Result<()> {
    file.set_len(disk.size_bytes())?;
    copy_data(disk, Extent::new(0, disk.size_bytes()), file)
}

/// Writes the blocks within `extent` that are not zeros to the same place in `file`.
pub fn copy_data(disk: &dyn Disk, mut extent: Extent, mut file: &File) -> io::Result<()> {
    let mut buffer = Vec::new();
    while let Some(data) = disk.find_data(extent)? {
        for piece in data.blocks(PIECE_BYTES) {
            buffer.resize(piece.length_bytes as usize, 0);
            disk.read_at(piece.offset_bytes, &mut buffer, Flags::NONE)?;
            let has_data = |block: &Extent| !is_zero(&buffer[block.within(piece)]);
            let blocks: Vec<_> = piece.blocks(BLOCK_BYTES).filter(has_data).collect();
            for run in blocks.chunk_by(|a, b| a.end_bytes() == b.offset_bytes) {
                let run = Extent::between(run[0].offset_bytes, run[run.len() - 1].end_bytes());
                file.seek(SeekFrom::Start(run.offset_bytes))?;
                file.write_all(&buffer[run.within(piece)])?;
            }
        }
        extent = Extent::between(data.end_bytes(), extent.end_bytes());
    }
    Ok(())
}
