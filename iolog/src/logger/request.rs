//! What callers hand to a logger.

use std::fmt;
use std::io::IoSlice;

use crate::native::Stored;
use crate::{Content, DigestBlock, Errno, Extent, Flags, Op, Payload, Result, limits};

/// The bytes of a request. Any `&[u8]`, `&Vec<u8>` or `&[u8; N]` converts into one.
#[derive(Clone, Copy)]
pub struct Buffer<'a> {
    length_bytes: u64,
    bytes: Bytes<'a>,
}

#[derive(Clone, Copy)]
enum Bytes<'a> {
    Absent,
    Slice(&'a [u8]),
    Parts(&'a [IoSlice<'a>]),
    Callback(&'a dyn Fn(&mut [u8])),
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Buffer<'a> {
    #[inline]
    fn from(bytes: &'a T) -> Self {
        let bytes = bytes.as_ref();
        Self { length_bytes: bytes.len() as u64, bytes: Bytes::Slice(bytes) }
    }
}

impl fmt::Debug for Buffer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("length_bytes", &self.length_bytes).finish_non_exhaustive()
    }
}

/// Space for a payload that cannot be stored straight from the caller's memory.
#[derive(Default)]
pub(super) struct Staging {
    data: Vec<u8>,
    digests: Vec<u64>,
}

impl<'a> Buffer<'a> {
    /// A scatter/gather list.
    pub fn vectored(parts: &'a [IoSlice<'a>]) -> Self {
        let length_bytes = parts.iter().map(|part| part.len() as u64).sum();
        Self { length_bytes, bytes: Bytes::Parts(parts) }
    }

    /// Bytes that `fill` copies into the slice it is given, for memory that cannot soundly be a
    /// `&[u8]`, such as a guest's.
    ///
    /// It is called at most once, with no lock held, and not at all when payloads are off.
    pub fn callback(length_bytes: u64, fill: &'a dyn Fn(&mut [u8])) -> Self {
        Self { length_bytes, bytes: Bytes::Callback(fill) }
    }

    /// A length alone: the request is logged without a payload.
    pub const fn absent(length_bytes: u64) -> Self {
        Self { length_bytes, bytes: Bytes::Absent }
    }

    pub(super) fn length_bytes(&self) -> u64 {
        self.length_bytes
    }

    #[inline]
    pub(super) fn is_absent(&self) -> bool {
        matches!(self.bytes, Bytes::Absent)
    }

    /// What the log keeps of the buffer, whose first bytes lie at `extent` on the disk.
    pub(super) fn stage<'b>(
        &'b self,
        setting: Payload,
        block: DigestBlock,
        extent: Extent,
        staging: &'b mut Staging,
    ) -> Result<Stored<'b>> {
        let Staging { data, digests } = staging;
        limits::check_payload(self.length_bytes)?;
        let whole: &[u8] = match self.bytes {
            Bytes::Absent => return Ok(Stored::NONE),
            Bytes::Slice(slice) => slice,
            Bytes::Parts(parts)
                if setting == Payload::Data && extent.length_bytes == self.length_bytes =>
            {
                return Ok(Stored::Parts(parts));
            }
            Bytes::Parts(parts) => {
                data.reserve_exact(self.length_bytes as usize);
                parts.iter().for_each(|part| data.extend_from_slice(part));
                data
            }
            Bytes::Callback(fill) => {
                data.resize(self.length_bytes as usize, 0);
                fill(data);
                data
            }
        };
        let used = &whole[..extent.length_bytes as usize];
        if setting == Payload::Data {
            return Ok(Stored::Whole(Content::Data(used)));
        }
        digests.extend(block.digests(extent.offset_bytes, used));
        Ok(Stored::Whole(Content::Digests(digests)))
    }
}

/// A request that is about to be submitted. It is synchronous and on queue 0 unless told otherwise.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Request<'a> {
    pub(super) op: Op<'a>,
    pub(super) flags: Flags,
    pub(super) data: Buffer<'a>,
}

impl<'a> Request<'a> {
    /// Any operation. A write made this way has no payload.
    #[inline]
    pub fn new(op: Op<'a>) -> Self {
        Self { op, flags: Flags::NONE, data: Buffer::absent(0) }
    }

    /// A read.
    #[inline]
    pub fn read(offset_bytes: u64, length_bytes: u64) -> Self {
        Self::new(Op::Read(Extent::new(offset_bytes, length_bytes)))
    }

    /// A write of `data`.
    #[inline]
    pub fn write(offset_bytes: u64, data: impl Into<Buffer<'a>>) -> Self {
        let data = data.into();
        Self { data, ..Self::new(Op::Write(Extent::new(offset_bytes, data.length_bytes))) }
    }

    /// A flush.
    pub fn flush() -> Self {
        Self::new(Op::Flush)
    }

    /// A discard of these ranges.
    pub fn discard(ranges: &'a [Extent]) -> Self {
        Self::new(Op::Discard(ranges))
    }

    /// A write of zeros.
    pub fn write_zeroes(extent: Extent, may_unmap: bool) -> Self {
        Self::new(Op::WriteZeroes { extent, may_unmap })
    }

    /// A change of the disk's size.
    pub fn resize(size_bytes: u64) -> Self {
        Self::new(Op::Resize { size_bytes })
    }

    /// Sets FUA, async, the queue and the origin.
    #[inline]
    pub fn flags(self, flags: Flags) -> Self {
        Self { flags, ..self }
    }
}

/// How a request ended, when there is more to say than its status.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Completion<'a> {
    pub(super) status: Result<(), Errno>,
    pub(super) foreign_status: Option<i64>,
    pub(super) transferred_bytes: Option<u64>,
    pub(super) data: Buffer<'a>,
}

impl<'a> Completion<'a> {
    /// A completion with this status.
    #[inline]
    pub fn new(status: Result<(), Errno>) -> Self {
        Self { status, foreign_status: None, transferred_bytes: None, data: Buffer::absent(0) }
    }

    /// A successful read that returned `data`. Less data than was asked for is a short read.
    #[inline]
    pub fn read(data: impl Into<Buffer<'a>>) -> Self {
        let data = data.into();
        Self { data, transferred_bytes: Some(data.length_bytes), ..Self::new(Ok(())) }
    }

    /// Says that only this many bytes were moved.
    pub fn transferred(self, transferred_bytes: u64) -> Self {
        Self { transferred_bytes: Some(transferred_bytes), ..self }
    }

    /// Adds the backend's own status code.
    pub fn foreign_status(self, code: i64) -> Self {
        Self { foreign_status: Some(code), ..self }
    }
}

/// Stands for a request between its start and its completion. It can go to any thread.
///
/// If it is dropped, the request stays unfinished in the log.
#[derive(Debug)]
#[must_use = "without a completion, the request stays unfinished in the log"]
pub struct Token {
    pub(super) logger_nonce: u32,
    pub(super) op: crate::OpKind,
    /// `None` when the start was lost.
    pub(super) id: Option<std::num::NonZeroU64>,

    pub(super) extent: Extent,
}

impl Token {
    /// The request's id in the log, or `None` if its start could not be logged.
    pub fn id(&self) -> Option<u64> {
        self.id.map(u64::from)
    }
}
