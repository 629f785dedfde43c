//! A disk that records what is done to another.

use std::io::{self, IoSlice, IoSliceMut};

use super::Disk;
use crate::logger::Wrapper;
use crate::{Buffer, Completion, Errno, Extent, Flags, Logger, Request};

/// Passes every request on to a disk, and logs its start and its completion.
#[derive(Debug)]
pub struct Logged<D> {
    disk: D,
    logger: Logger,
    _wrapper: Wrapper,
}

impl<D: Disk> Logged<D> {
    /// Wraps `disk`. If nothing has been logged yet, its size goes into the log's header.
    ///
    /// Each of several disks needs a logger from [`Logger::device`]. A second wrapper on one logger
    /// puts a doubt in the log.
    pub fn new(disk: D, logger: Logger) -> Self {
        Self { _wrapper: logger.wrap(disk.size_bytes()), disk, logger }
    }

    /// The logger, for marks and commits.
    pub fn logger(&self) -> &Logger {
        &self.logger
    }

    /// The wrapped disk. What is done through this is not logged.
    pub fn inner(&self) -> &D {
        &self.disk
    }

    /// Unwraps the disk.
    pub fn into_inner(self) -> D {
        self.disk
    }

    #[inline]
    fn log(&self, request: Request<'_>, run: impl FnOnce(&D) -> io::Result<()>) -> io::Result<()> {
        let token = self.logger.start(request);
        let result = run(&self.disk);
        self.logger.complete(token, result.as_ref().copied().map_err(Errno::from));
        result
    }
}

impl<D: Disk> Disk for Logged<D> {
    fn size_bytes(&self) -> u64 {
        self.disk.size_bytes()
    }

    fn read_at(&self, offset_bytes: u64, buffer: &mut [u8], flags: Flags) -> io::Result<()> {
        let token =
            self.logger.start(Request::read(offset_bytes, buffer.len() as u64).flags(flags));
        let result = self.disk.read_at(offset_bytes, buffer, flags);
        match &result {
            Ok(()) => self.logger.complete_with(token, Completion::read(&*buffer)),
            Err(error) => self.logger.complete(token, Err(error.into())),
        }
        result
    }

    fn write_at(&self, offset_bytes: u64, data: &[u8], flags: Flags) -> io::Result<()> {
        self.log(Request::write(offset_bytes, data).flags(flags), |disk| {
            disk.write_at(offset_bytes, data, flags)
        })
    }

    fn read_vectored_at(
        &self,
        offset_bytes: u64,
        buffers: &mut [IoSliceMut<'_>],
        flags: Flags,
    ) -> io::Result<()> {
        let length_bytes = buffers.iter().map(|buffer| buffer.len() as u64).sum();
        let token = self.logger.start(Request::read(offset_bytes, length_bytes).flags(flags));
        let result = self.disk.read_vectored_at(offset_bytes, buffers, flags);
        match &result {
            Ok(()) => {
                self.logger.complete_with(token, Completion::read(Buffer::vectored_mut(buffers)))
            }
            Err(error) => self.logger.complete(token, Err(error.into())),
        }
        result
    }

    fn write_vectored_at(
        &self,
        offset_bytes: u64,
        parts: &[IoSlice<'_>],
        flags: Flags,
    ) -> io::Result<()> {
        self.log(Request::write(offset_bytes, Buffer::vectored(parts)).flags(flags), |disk| {
            disk.write_vectored_at(offset_bytes, parts, flags)
        })
    }

    fn flush(&self, flags: Flags) -> io::Result<()> {
        self.log(Request::flush().flags(flags), |disk| disk.flush(flags))
    }

    fn discard(&self, ranges: &[Extent], flags: Flags) -> io::Result<()> {
        self.log(Request::discard(ranges).flags(flags), |disk| disk.discard(ranges, flags))
    }

    fn write_zeroes(&self, extent: Extent, may_unmap: bool, flags: Flags) -> io::Result<()> {
        let request = Request::write_zeroes(extent, may_unmap).flags(flags);
        self.log(request, |disk| disk.write_zeroes(extent, may_unmap, flags))
    }

    fn resize(&self, size_bytes: u64, flags: Flags) -> io::Result<()> {
        self.log(Request::resize(size_bytes).flags(flags), |disk| disk.resize(size_bytes, flags))
    }

    fn find_data(&self, extent: Extent) -> io::Result<Option<Extent>> {
        self.disk.find_data(extent)
    }
}
