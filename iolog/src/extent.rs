//! A run of bytes on a disk.

use std::ops::Range;
use std::{fmt, io};

use crate::{Error, Result};

/// A run of bytes on a disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Extent {
    /// The first byte.
    pub offset_bytes: u64,
    /// How many bytes.
    pub length_bytes: u64,
}

impl Extent {
    /// Puts it at the end of `runs`, as part of the last one if that ends where it begins.
    pub fn append_to(self, runs: &mut Vec<Self>) {
        let last = runs.pop_if(|last| last.end_bytes() == self.offset_bytes);
        runs.push(Self::between(last.unwrap_or(self).offset_bytes, self.end_bytes()));
    }
    /// Every byte that a disk can have.
    pub const ALL: Self = Self::new(0, u64::MAX);

    /// The run of `length_bytes` that begins at `offset_bytes`.
    #[inline]
    pub const fn new(offset_bytes: u64, length_bytes: u64) -> Self {
        Self { offset_bytes, length_bytes }
    }

    /// The run from `start_bytes` up to `end_bytes`; empty if the end is not past the start.
    #[inline]
    pub const fn between(start_bytes: u64, end_bytes: u64) -> Self {
        Self::new(start_bytes, end_bytes.saturating_sub(start_bytes))
    }

    /// The byte after the last one. It saturates, but no extent in a log is that long.
    #[inline]
    pub const fn end_bytes(self) -> u64 {
        self.offset_bytes.saturating_add(self.length_bytes)
    }

    /// Whether it has no bytes.
    #[inline]
    pub const fn is_empty(self) -> bool {
        self.length_bytes == 0
    }

    /// The bytes that both hold, if any.
    #[inline]
    pub fn overlap(self, other: Self) -> Option<Self> {
        let start = self.offset_bytes.max(other.offset_bytes);
        let end = self.end_bytes().min(other.end_bytes());
        (start < end).then(|| Self::between(start, end))
    }

    /// Whether it lies wholly on a disk of this size.
    #[inline]
    pub fn fits(self, size_bytes: u64) -> bool {
        self.offset_bytes.checked_add(self.length_bytes).is_some_and(|end| end <= size_bytes)
    }

    /// The error that a [`Disk`](crate::Disk) of this size gives if the extent does not fit.
    #[inline]
    pub fn check_on_disk(self, size_bytes: u64) -> io::Result<()> {
        if self.fits(size_bytes) {
            return Ok(());
        }
        let message = format!("{self} reaches past the end of the disk, at {size_bytes}");
        Err(io::Error::new(io::ErrorKind::InvalidInput, message))
    }

    /// Where it lies in a buffer that holds `outer`, of which it must be a part.
    #[inline]
    pub fn within(self, outer: Self) -> Range<usize> {
        let start = (self.offset_bytes - outer.offset_bytes) as usize;
        start..start + self.length_bytes as usize
    }

    /// Its pieces when cut at every multiple of `block_bytes`, which must not be 0.
    pub fn blocks(self, block_bytes: u64) -> impl Iterator<Item = Self> + Clone {
        let (mut at, end) = (self.offset_bytes, self.end_bytes());
        std::iter::from_fn(move || {
            (at < end).then(|| {
                let piece = Self::new(at, (block_bytes - at % block_bytes).min(end - at));
                at = piece.end_bytes();
                piece
            })
        })
    }

    #[inline]
    pub(crate) fn validate(self) -> Result<()> {
        if self.fits(u64::MAX) {
            return Ok(());
        }
        Err(Error::invalid(format_args!("the range {self} overflows: it must end below 2^64")))
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}+{}", self.offset_bytes, self.length_bytes)
    }
}
