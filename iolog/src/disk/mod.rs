//! Anything that executes requests.

mod cursor;
mod file;
mod file_cursor;
mod logged;
mod mem;
mod stream;
mod sys;

use std::io;
use std::sync::Arc;

pub use cursor::DiskCursor;
pub use file::{FileDisk, FileOptions};
pub use file_cursor::FileCursor;
pub use logged::Logged;
pub use mem::MemDisk;
pub use stream::StreamDisk;
pub(crate) use sys::{create_holding, file_number, is_stream, keep_private};

use crate::{Extent, Flags};

/// Anything that executes requests: a file, memory, a network export, an image format.
///
/// Requests carry their own offsets and may come from many threads at once. Each succeeds whole
/// or fails. One that reaches past the end fails: only [`resize`](Self::resize) changes the size.
///
/// No operation has a default, so a wrapper cannot miss one.
pub trait Disk: Send + Sync {
    /// The current size.
    fn size_bytes(&self) -> u64;

    /// Fills `buffer` from the disk.
    fn read_at(&self, offset_bytes: u64, buffer: &mut [u8], flags: Flags) -> io::Result<()>;

    /// Writes all of `data`.
    fn write_at(&self, offset_bytes: u64, data: &[u8], flags: Flags) -> io::Result<()>;

    /// Makes every change that has completed durable.
    fn flush(&self, flags: Flags) -> io::Result<()>;

    /// Gives up these ranges. Afterwards each byte reads as it did, or as zero.
    fn discard(&self, ranges: &[Extent], flags: Flags) -> io::Result<()>;

    /// Makes `extent` read as zeros. With `may_unmap`, its space may be freed.
    fn write_zeroes(&self, extent: Extent, may_unmap: bool, flags: Flags) -> io::Result<()>;

    /// Shrinks the disk, or grows it with zeros.
    fn resize(&self, size_bytes: u64, flags: Flags) -> io::Result<()>;

    /// The first run within `extent` that may hold something other than zeros.
    ///
    /// This is a hint and not a request. The default, all of `extent`, is always right.
    fn find_data(&self, extent: Extent) -> io::Result<Option<Extent>> {
        Ok((!extent.is_empty()).then_some(extent))
    }
}

macro_rules! forward_disk {
    ($($pointer:ty),+) => {$(
        impl<D: Disk + ?Sized> Disk for $pointer {
            fn size_bytes(&self) -> u64 {
                (**self).size_bytes()
            }

            fn read_at(&self, offset_bytes: u64, buffer: &mut [u8], flags: Flags) -> io::Result<()> {
                (**self).read_at(offset_bytes, buffer, flags)
            }

            fn write_at(&self, offset_bytes: u64, data: &[u8], flags: Flags) -> io::Result<()> {
                (**self).write_at(offset_bytes, data, flags)
            }

            fn flush(&self, flags: Flags) -> io::Result<()> {
                (**self).flush(flags)
            }

            fn discard(&self, ranges: &[Extent], flags: Flags) -> io::Result<()> {
                (**self).discard(ranges, flags)
            }

            fn write_zeroes(&self, extent: Extent, may_unmap: bool, flags: Flags) -> io::Result<()> {
                (**self).write_zeroes(extent, may_unmap, flags)
            }

            fn resize(&self, size_bytes: u64, flags: Flags) -> io::Result<()> {
                (**self).resize(size_bytes, flags)
            }

            fn find_data(&self, extent: Extent) -> io::Result<Option<Extent>> {
                (**self).find_data(extent)
            }
        }
    )+};
}
forward_disk!(&D, Box<D>, Arc<D>);

/// Zeros are written in pieces of this size.
const ZEROS_BYTES: u64 = 1 << 20;

/// Whether every byte is 0.
#[inline]
pub fn is_zero(bytes: &[u8]) -> bool {
    // The inner fold has no early exit, which lets it compile to vector code.
    bytes.chunks(64).all(|chunk| chunk.iter().fold(0, |seen, byte| seen | byte) == 0)
}

#[inline]
fn extent_of(offset_bytes: u64, bytes: &[u8]) -> Extent {
    Extent::new(offset_bytes, bytes.len() as u64)
}
