//! `Read + Write + Seek` as a disk.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::{Disk, extent_of};
use crate::{Extent, Flags};

/// Makes a [`Disk`] of anything that is `Read + Write + Seek`.
///
/// Requests take turns at the one cursor. A flush is only as durable as the stream's `flush`, so
/// use [`FileDisk`](crate::FileDisk) for a file. A discard writes zeros. It cannot shrink.
#[derive(Debug)]
pub struct StreamDisk<S>(Mutex<Sized<S>>);

#[derive(Debug)]
struct Sized<S> {
    stream: S,
    size_bytes: u64,
}

impl<S: Read + Write + Seek> Sized<S> {
    fn at(&mut self, extent: Extent) -> io::Result<&mut S> {
        extent.check_on_disk(self.size_bytes)?;
        self.stream.seek(SeekFrom::Start(extent.offset_bytes))?;
        Ok(&mut self.stream)
    }

    fn settle(&mut self, flags: Flags) -> io::Result<()> {
        if flags.fua { self.stream.flush() } else { Ok(()) }
    }
}

fn write_zeros(stream: &mut impl Write, length_bytes: u64) -> io::Result<()> {
    io::copy(&mut io::repeat(0).take(length_bytes), stream).map(drop)
}

impl<S: Read + Write + Seek + Send> StreamDisk<S> {
    /// A disk as long as the stream is now.
    pub fn new(mut stream: S) -> io::Result<Self> {
        let size_bytes = stream.seek(SeekFrom::End(0))?;
        Ok(Self(Mutex::new(Sized { stream, size_bytes })))
    }

    /// Unwraps the stream.
    pub fn into_inner(self) -> S {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner).stream
    }

    fn lock(&self) -> MutexGuard<'_, Sized<S>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<S: Read + Write + Seek + Send> Disk for StreamDisk<S> {
    fn size_bytes(&self) -> u64 {
        self.lock().size_bytes
    }

    fn read_at(&self, offset_bytes: u64, buffer: &mut [u8], _: Flags) -> io::Result<()> {
        self.lock().at(extent_of(offset_bytes, buffer))?.read_exact(buffer)
    }

    fn write_at(&self, offset_bytes: u64, data: &[u8], flags: Flags) -> io::Result<()> {
        let mut inner = self.lock();
        inner.at(extent_of(offset_bytes, data))?.write_all(data)?;
        inner.settle(flags)
    }

    fn flush(&self, _: Flags) -> io::Result<()> {
        self.lock().stream.flush()
    }

    fn discard(&self, ranges: &[Extent], flags: Flags) -> io::Result<()> {
        let mut inner = self.lock();
        ranges.iter().try_for_each(|range| range.check_on_disk(inner.size_bytes))?;
        ranges.iter().try_for_each(|&range| write_zeros(inner.at(range)?, range.length_bytes))?;
        inner.settle(flags)
    }

    fn write_zeroes(&self, extent: Extent, _: bool, flags: Flags) -> io::Result<()> {
        self.discard(&[extent], flags)
    }

    fn resize(&self, size_bytes: u64, flags: Flags) -> io::Result<()> {
        let mut inner = self.lock();
        let end = Extent::new(inner.size_bytes, 0);
        let Some(added_bytes) = size_bytes.checked_sub(inner.size_bytes) else {
            return Err(io::Error::new(io::ErrorKind::Unsupported, "a stream cannot shrink"));
        };
        write_zeros(inner.at(end)?, added_bytes)?;
        inner.size_bytes = size_bytes;
        inner.settle(flags)
    }
}
