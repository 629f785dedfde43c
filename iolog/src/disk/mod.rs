//! Anything that executes requests.

mod cursor;
mod file;
mod file_cursor;
mod logged;
mod mem;
mod stream;
mod sys;

use std::io::{self, IoSlice, IoSliceMut};
use std::sync::Arc;

pub use cursor::DiskCursor;
pub use file::{FileDisk, FileOptions};
pub use file_cursor::FileCursor;
pub use logged::Logged;
pub use mem::MemDisk;
pub use stream::StreamDisk;
pub(crate) use sys::{file_number, open_unnamed, read_exact_at};
pub use sys::{give_name, is_stream, keep_private, share_blocks};

use crate::{Extent, Flags};

/// Anything that executes requests: a file, memory, a network export, an image format.
///
/// Requests carry their own offsets and may come from many threads at once. Each succeeds whole
/// or fails. One that reaches past the end fails: only [`resize`](Self::resize) changes the size.
///
/// No operation has a default, so a wrapper cannot miss one. The vectored forms default to the plain ones.
pub trait Disk: Send + Sync {
    /// The current size.
    fn size_bytes(&self) -> u64;

    /// Fills `buffer` from the disk.
    fn read_at(&self, offset_bytes: u64, buffer: &mut [u8], flags: Flags) -> io::Result<()>;

    /// Writes all of `data`.
    fn write_at(&self, offset_bytes: u64, data: &[u8], flags: Flags) -> io::Result<()>;

    /// Fills `buffers` one after the other, in one request.
    fn read_vectored_at(
        &self,
        offset_bytes: u64,
        buffers: &mut [IoSliceMut<'_>],
        flags: Flags,
    ) -> io::Result<()> {
        let mut whole = vec![0; buffers.iter().map(|buffer| buffer.len()).sum()];
        self.read_at(offset_bytes, &mut whole, flags)?;
        io::Read::read_vectored(&mut &whole[..], buffers).map(drop)
    }

    /// Writes `parts` one after the other, in one request.
    fn write_vectored_at(
        &self,
        offset_bytes: u64,
        parts: &[IoSlice<'_>],
        flags: Flags,
    ) -> io::Result<()> {
        let mut whole = Vec::new();
        parts.iter().for_each(|part| whole.extend_from_slice(part));
        self.write_at(offset_bytes, &whole, flags)
    }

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

/// What cannot be learnt of a disk through [`Disk`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// Whether its size can change.
    pub can_resize: bool,
    /// Whether discarded bytes are sure to read as zeros.
    pub discard_zeroes: bool,
    /// The power of two that offsets, lengths and buffers must be multiples of.
    pub alignment_bytes: u32,
    /// Whether a flush reaches it. If not, a flush succeeds and does nothing.
    pub has_flush: bool,
    /// Whether FUA reaches it. If not, a flush stands in.
    pub has_fua: bool,
}

impl Default for Capabilities {
    /// Those of a disk that can do everything.
    fn default() -> Self {
        Self {
            can_resize: true,
            discard_zeroes: true,
            alignment_bytes: 1,
            has_flush: true,
            has_fua: true,
        }
    }
}

/// The methods of [`Disk`] for a type that passes every request to `$disk`. It is shared by the
/// iolog crates and not for others.
#[doc(hidden)]
#[macro_export]
macro_rules! forward_disk {
    ($this:ident => $disk:expr) => {
        $crate::forward_disk! { $this => $disk;
            size_bytes() -> u64;
            read_at(offset_bytes: u64, buffer: &mut [u8], flags: $crate::Flags) -> std::io::Result<()>;
            write_at(offset_bytes: u64, data: &[u8], flags: $crate::Flags) -> std::io::Result<()>;
            read_vectored_at(offset_bytes: u64, buffers: &mut [std::io::IoSliceMut<'_>], flags: $crate::Flags) -> std::io::Result<()>;
            write_vectored_at(offset_bytes: u64, parts: &[std::io::IoSlice<'_>], flags: $crate::Flags) -> std::io::Result<()>;
flush(flags: $crate::Flags) -> std::io::Result<()>;
            discard(ranges: &[$crate::Extent], flags: $crate::Flags) -> std::io::Result<()>;
            write_zeroes(extent: $crate::Extent, may_unmap: bool, flags: $crate::Flags) -> std::io::Result<()>;
            resize(size_bytes: u64, flags: $crate::Flags) -> std::io::Result<()>;
            find_data(extent: $crate::Extent) -> std::io::Result<Option<$crate::Extent>>;
        }
    };
    ($this:ident => $disk:expr; $($method:ident($($name:ident: $type:ty),*) -> $result:ty;)+) => {
        $(fn $method(&$this, $($name: $type),*) -> $result { $disk.$method($($name),*) })+
    };
}

impl<D: Disk + ?Sized> Disk for &D {
    forward_disk!(self => **self);
}

impl<D: Disk + ?Sized> Disk for Box<D> {
    forward_disk!(self => **self);
}

impl<D: Disk + ?Sized> Disk for Arc<D> {
    forward_disk!(self => **self);
}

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
