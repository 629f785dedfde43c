//! A disk as `Read + Write + Seek`.

use std::io::{self, Read, Seek, SeekFrom, Write};

use super::Disk;
use crate::Flags;

/// Lets code that expects `Read + Write + Seek` use a [`Disk`].
///
/// Each call is one request, and `flush` is a flush of the disk. As on a block device, reads and
/// writes stop at the end. For code that was written for a file, use a [`FileCursor`](super::FileCursor).
#[derive(Debug)]
pub struct DiskCursor<D> {
    pub(super) disk: D,
    pub(super) position_bytes: u64,
}

impl<D: Disk> DiskCursor<D> {
    /// A cursor at the first byte.
    pub fn new(disk: D) -> Self {
        Self { disk, position_bytes: 0 }
    }

    /// Unwraps the disk.
    pub fn into_inner(self) -> D {
        self.disk
    }

    /// Has `transfer` move as many of `wanted` bytes as lie before the end.
    fn advance(
        &mut self,
        wanted: usize,
        transfer: impl FnOnce(&D, u64, usize) -> io::Result<()>,
    ) -> io::Result<usize> {
        let count = self.disk.size_bytes().saturating_sub(self.position_bytes).min(wanted as u64);
        if count > 0 {
            transfer(&self.disk, self.position_bytes, count as usize)?;
        }
        self.position_bytes += count;
        Ok(count as usize)
    }
}

impl<D: Disk> Read for DiskCursor<D> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.advance(buffer.len(), |disk, at, count| {
            disk.read_at(at, &mut buffer[..count], Flags::NONE)
        })
    }
}

impl<D: Disk> Write for DiskCursor<D> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.advance(data.len(), |disk, at, count| disk.write_at(at, &data[..count], Flags::NONE))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.disk.flush(Flags::NONE)
    }
}

impl<D: Disk> Seek for DiskCursor<D> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position_bytes = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(by) => self.disk.size_bytes().checked_add_signed(by),
            SeekFrom::Current(by) => self.position_bytes.checked_add_signed(by),
        };
        self.position_bytes = position_bytes.ok_or_else(|| {
            io::Error::new(io::ErrorKind::InvalidInput, "a seek went below 0 or past 2^64")
        })?;
        Ok(self.position_bytes)
    }
}
