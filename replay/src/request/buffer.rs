//! Memory for a request, aligned for direct I/O where that is needed.

use std::sync::{LazyLock, Mutex, PoisonError};

use iolog_support::StableRng;

use crate::Fill;

/// A thread keeps a buffer of its own only up to this size.
const MAX_OWN_BYTES: usize = 128 << 10;
const RANDOM_WORDS: usize = 512;
/// A buffer that crosses a page needlessly costs a device one more segment.
const PAGE_BYTES: usize = 4096;

#[derive(Debug, Default)]
pub(crate) struct Buffer {
    space: Vec<u8>,
    start: usize,
    length: usize,
}

impl Buffer {
    pub(crate) fn copy_of(data: &[u8]) -> Box<Self> {
        Box::new(Self { space: data.to_vec(), start: 0, length: data.len() })
    }

    /// `data`, cut or padded with zeros to `length`, at an address that `alignment` divides.
    pub(crate) fn aligned_copy_of(data: &[u8], length: usize, alignment: usize) -> Box<Self> {
        let (mut buffer, kept) = (Box::<Self>::default(), data.len().min(length));
        buffer.resize(length, alignment)[..kept].copy_from_slice(&data[..kept]);
        buffer
    }

    /// Makes it `length` bytes long, with whatever contents.
    #[inline]
    pub(crate) fn resize(&mut self, length: usize, alignment: usize) -> &mut [u8] {
        if self.space.len() < self.start + length {
            let alignment = if alignment > 1 { alignment.max(PAGE_BYTES) } else { 1 };
            self.space = vec![0; length + alignment - 1];
            self.start = self.space.as_ptr().align_offset(alignment);
        }
        self.length = length;
        self.bytes_mut()
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.space[self.start..][..self.length]
    }

    #[inline]
    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.space[self.start..][..self.length]
    }
}

/// Large buffers, shared by all threads. If each made and freed its own, the allocator would keep
/// one for each.
#[derive(Debug, Default)]
pub(crate) struct Pool(Mutex<Vec<Buffer>>);

impl Pool {
    /// Makes `scratch` this long.
    #[inline]
    pub(crate) fn ready<'a>(
        &self,
        scratch: &'a mut Buffer,
        length: usize,
        alignment: usize,
    ) -> &'a mut [u8] {
        if length > MAX_OWN_BYTES {
            let mut spare = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            *scratch = spare.pop().unwrap_or_default();
            if scratch.space.len() < length {
                // Or all of them would come to be as large as the largest request.
                spare.clear();
            }
        }
        scratch.resize(length, alignment)
    }

    #[inline]
    pub(crate) fn take_back(&self, scratch: &mut Buffer) {
        if scratch.length > MAX_OWN_BYTES {
            self.0.lock().unwrap_or_else(PoisonError::into_inner).push(std::mem::take(scratch));
        }
    }
}

/// Makes up the data of a write. It depends only on the request's event number and offset.
///
/// A generator would cost a third as much as the write. So each block is one fixed random block
/// under two keys of its own, which leaves nothing for compression or deduplication to find.
pub(crate) fn make_up(bytes: &mut [u8], fill: Fill, event_number: u64, offset_bytes: u64) {
    static RANDOM: LazyLock<[u64; RANDOM_WORDS]> = LazyLock::new(|| {
        let mut rng = StableRng::new(0);
        std::array::from_fn(|_| rng.next_u64())
    });
    if fill == Fill::Zero {
        return bytes.fill(0);
    }
    let seed = event_number.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ offset_bytes;
    let mut keys = StableRng::new(seed);
    for block in bytes.chunks_mut(8 * RANDOM_WORDS) {
        let (first, second) = (keys.next_u64(), keys.next_u64());
        let (words, rest) = block.as_chunks_mut();
        for (word, random) in words.iter_mut().zip(RANDOM.iter()) {
            *word = (random ^ first).wrapping_add(second).to_le_bytes();
        }
        keys.fill_bytes(rest);
    }
}
