//! What callers hand to a logger.

use std::cell::RefCell;
use std::fmt;
use std::io::{self, IoSlice, IoSliceMut};

use super::callback::ThreadBound;
use crate::native::Stored;
use crate::{Content, DigestBlock, Errno, Extent, Flags, Op, Payload, Result, limits};

/// The bytes of a request. Any `&[u8]`, `&Vec<u8>` or `&[u8; N]` converts into one.
#[derive(Clone, Copy)]
pub struct Buffer<'a> {
    pub(super) length_bytes: u64,
    pub(super) bytes: Bytes<'a>,
}

/// Memory that can be copied from without running any of the user's code.
pub(super) trait Gather: Sync {
    /// Appends its first bytes, and says whether they could all be read.
    fn append(&self, length_bytes: usize, out: &mut Vec<u8>) -> bool;
}

#[derive(Clone, Copy)]
pub(super) enum Bytes<'a> {
    Absent,
    Slice(&'a [u8]),
    Parts(&'a [IoSlice<'a>]),
    ReadParts(&'a [IoSliceMut<'a>]),
    Callback(ThreadBound<'a>),
    TryCallback(&'a (dyn Fn(&mut [u8]) -> io::Result<()> + Sync)),
    #[cfg_attr(not(feature = "vm-memory"), expect(dead_code))]
    Guest(&'a dyn Gather),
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
    pub(super) data: Vec<u8>,
    digests: Vec<u64>,
}

/// A thread keeps this much of it for its next payload.
const MAX_KEPT_BYTES: usize = 1 << 20;

impl Staging {
    /// A use within another gets room of its own.
    pub(super) fn with<T>(work: impl FnOnce(&mut Self) -> T) -> T {
        thread_local!(static KEPT: RefCell<Vec<Staging>> = RefCell::default());
        let mut staging =
            KEPT.try_with(|kept| kept.borrow_mut().pop()).ok().flatten().unwrap_or_default();
        let result = work(&mut staging);
        if staging.data.capacity() <= MAX_KEPT_BYTES {
            // It fails only while the thread is ending.
            let _ = KEPT.try_with(|kept| kept.borrow_mut().push(staging));
        }
        result
    }
}

/// A payload that is ready to be copied.
#[derive(Clone, Copy)]
pub(super) enum Staged<'a> {
    Stored(Stored<'a>),
    Guest(&'a dyn Gather, usize),
    Missing,
}

impl Staged<'_> {
    pub(super) const NONE: Self = Self::Stored(Stored::NONE);

    /// Appends it to a payload section, and returns the field that describes it, unless it is missing.
    #[inline(always)]
    pub(super) fn encode(self, out: &mut Vec<u8>) -> Result<Option<u64>, ()> {
        let first = out.len();
        match self {
            Self::Stored(stored) => Ok(stored.encode(out)),
            Self::Guest(guest, length) if guest.append(length, out) => {
                Ok(Some(Stored::appended(out, first)))
            }
            _ => {
                out.truncate(first);
                Err(())
            }
        }
    }
}

impl<'a> Buffer<'a> {
    /// A scatter/gather list.
    pub fn vectored(parts: &'a [IoSlice<'a>]) -> Self {
        let length_bytes = parts.iter().map(|part| part.len() as u64).sum();
        Self { length_bytes, bytes: Bytes::Parts(parts) }
    }

    /// A scatter/gather list that a read has filled.
    pub fn vectored_mut(parts: &'a [IoSliceMut<'a>]) -> Self {
        let length_bytes = parts.iter().map(|part| part.len() as u64).sum();
        Self { length_bytes, bytes: Bytes::ReadParts(parts) }
    }

    /// Bytes that `fill` copies into the slice it is given, for memory that cannot soundly be a
    /// `&[u8]`, such as a guest's.
    ///
    /// It is called at most once, with no lock held, and not at all when payloads are off. If another thread
    /// logs the buffer, the payload is missing; [`try_callback`](Self::try_callback) works on any.
    pub fn callback(length_bytes: u64, fill: &'a dyn Fn(&mut [u8])) -> Self {
        Self { length_bytes, bytes: Bytes::Callback(ThreadBound::new(fill)) }
    }

    /// Like [`callback`](Self::callback). If `fill` fails, the request is logged without its payload,
    /// and a doubt in the log says that payloads are missing.
    pub fn try_callback(
        length_bytes: u64,
        fill: &'a (dyn Fn(&mut [u8]) -> io::Result<()> + Sync),
    ) -> Self {
        Self { length_bytes, bytes: Bytes::TryCallback(fill) }
    }

    /// A length alone: the request is logged without a payload.
    pub const fn absent(length_bytes: u64) -> Self {
        Self { length_bytes, bytes: Bytes::Absent }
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
    ) -> Result<Staged<'b>> {
        let (Staging { data, digests }, length) = (staging, extent.length_bytes as usize);
        limits::check_payload(self.length_bytes)?;
        data.clear();
        let is_there = match self.bytes {
            Bytes::Absent => return Ok(Staged::NONE),
            Bytes::Slice(_) => true,
            Bytes::Parts(parts)
                if setting == Payload::Data && extent.length_bytes == self.length_bytes =>
            {
                return Ok(Staged::Stored(Stored::Parts(parts)));
            }
            Bytes::Guest(guest) if setting == Payload::Data => {
                return Ok(Staged::Guest(guest, length));
            }
            Bytes::Guest(guest) => guest.append(length, data),
            Bytes::Parts(parts) => io::Write::write_vectored(data, parts).is_ok(),
            Bytes::ReadParts(parts) => {
                parts.iter().all(|part| io::Write::write_all(data, part).is_ok())
            }
            Bytes::Callback(fill) => {
                data.resize(self.length_bytes as usize, 0);
                fill.call(data)
            }
            Bytes::TryCallback(fill) => {
                data.resize(self.length_bytes as usize, 0);
                fill(data).is_ok()
            }
        };
        if !is_there {
            return Ok(Staged::Missing);
        }
        let used =
            if let Bytes::Slice(slice) = self.bytes { &slice[..length] } else { &data[..length] };
        if setting == Payload::Data {
            return Ok(Staged::Stored(Stored::Whole(Content::Data(used))));
        }
        digests.clear();
        digests.extend(block.digests(extent.offset_bytes, used));
        Ok(Staged::Stored(Stored::Whole(Content::Digests(digests))))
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
