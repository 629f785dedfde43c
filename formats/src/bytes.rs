//! Reads binary records in place, from a stream that may end inside one.

use std::io::{ErrorKind, Read};

use iolog::{End, Result};

use crate::input::Input;

const READ_BYTES: usize = 64 << 10;

pub(crate) struct Bytes {
    input: Input,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// Where the unread bytes begin in the stream.
    pub(crate) position_bytes: u64,
}

impl Bytes {
    pub(crate) fn new(input: Input) -> Self {
        Self { input, buffer: Vec::new(), start: 0, end: 0, position_bytes: 0 }
    }

    /// Whether `count` more bytes are there. The buffer grows only as they really come.
    #[inline]
    pub(crate) fn has(&mut self, count: usize) -> Result<bool> {
        if self.end - self.start >= count { Ok(true) } else { self.fill(count) }
    }

    #[cold]
    fn fill(&mut self, count: usize) -> Result<bool> {
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        while self.end < count {
            self.buffer.resize(self.buffer.len().max(self.end + READ_BYTES), 0);
            match self.input.read(&mut self.buffer[self.end..self.end + READ_BYTES]) {
                Ok(0) => return Ok(false),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                got => self.end += got?,
            }
        }
        Ok(true)
    }

    #[inline]
    pub(crate) fn unread(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// Passes bytes that [`has`](Self::has) has found.
    #[inline]
    pub(crate) fn pass(&mut self, count: usize) {
        self.start += count;
        self.position_bytes += count as u64;
    }

    /// How the stream ended, once [`has`](Self::has) has said no.
    pub(crate) fn how_it_ended(&self) -> End {
        if self.start == self.end { End::Clean } else { End::CutOff }
    }
}

/// The fields of a record whose length has been checked.
#[derive(Clone, Copy)]
pub(crate) struct Fields<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) is_big_endian: bool,
}

impl<'a> Fields<'a> {
    pub(crate) fn little(bytes: &'a [u8]) -> Self {
        Self { bytes, is_big_endian: false }
    }

    /// The unsigned number of up to 8 bytes at `at`.
    #[inline(always)]
    pub(crate) fn uint(self, at: usize, width: usize) -> u64 {
        let mut word = [0; 8];
        word[..width].copy_from_slice(&self.bytes[at..at + width]);
        match self.is_big_endian {
            true => u64::from_be_bytes(word) >> (64 - 8 * width),
            false => u64::from_le_bytes(word),
        }
    }

    #[inline(always)]
    pub(crate) fn u32(self, at: usize) -> u32 {
        self.uint(at, 4) as u32
    }

    #[inline(always)]
    pub(crate) fn u64(self, at: usize) -> u64 {
        self.uint(at, 8)
    }
}
