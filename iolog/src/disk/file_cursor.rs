//! A disk that behaves as a `File` does.

use std::io::{self, Read, Seek, SeekFrom, Write};

use super::{Disk, DiskCursor};
use crate::Flags;

/// Stands in for a [`File`](std::fs::File), on any [`Disk`].
///
/// A write past the end makes the disk grow. As with a file, `flush` makes nothing durable, so a
/// crash test finds a missing [`sync_all`](Self::sync_all) or [`sync_data`](Self::sync_data).
#[derive(Debug)]
pub struct FileCursor<D>(DiskCursor<D>);

impl<D: Disk> FileCursor<D> {
    /// A cursor at the first byte.
    pub fn new(disk: D) -> Self {
        Self(DiskCursor::new(disk))
    }

    /// Unwraps the disk.
    pub fn into_inner(self) -> D {
        self.0.into_inner()
    }

    /// Flushes the disk.
    pub fn sync_all(&self) -> io::Result<()> {
        self.0.disk.flush(Flags::NONE)
    }

    /// The same as [`sync_all`](Self::sync_all).
    pub fn sync_data(&self) -> io::Result<()> {
        self.sync_all()
    }

    /// Resizes the disk. The position stays where it is.
    pub fn set_len(&self, size_bytes: u64) -> io::Result<()> {
        self.0.disk.resize(size_bytes, Flags::NONE)
    }
}

impl<D: Disk> Read for FileCursor<D> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl<D: Disk> Write for FileCursor<D> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let end_bytes = self.0.position_bytes.checked_add(data.len() as u64);
        let end_bytes = end_bytes.ok_or(io::ErrorKind::FileTooLarge)?;
        if !data.is_empty() && end_bytes > self.0.disk.size_bytes() {
            self.set_len(end_bytes)?;
        }
        self.0.write(data)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<D: Disk> Seek for FileCursor<D> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }
}
