//! Stores and loads the body of a frame: checksums and compression.

use std::io::Read;

use super::frame::Section;
use super::read_fully;
use crate::{Compression, Error, Result};

/// Sections are compressed in blocks, so that a huge payload is never in memory twice.
const BLOCK_BYTES: usize = 1 << 20;
/// Below this, LZ4's set-up costs more than it could save.
const MIN_COMPRESSED_BYTES: usize = 64;

/// Describes `plain` and returns the bytes to store for it, which may lie in `scratch`.
#[inline(always)]
pub(super) fn store<'a>(
    plain: &'a [u8],
    compression: Compression,
    scratch: &'a mut Vec<u8>,
) -> (Section, &'a [u8]) {
    if plain.is_empty() {
        return (Section::default(), plain);
    }
    let worth_trying = compression == Compression::Lz4 && plain.len() >= MIN_COMPRESSED_BYTES;
    let stored = if worth_trying && compress(plain, scratch) { scratch } else { plain };
    let crc = crc32fast::hash(stored);
    (Section { stored_bytes: stored.len() as u32, plain_bytes: plain.len() as u32, crc }, stored)
}

/// Whether the result is smaller.
fn compress(plain: &[u8], out: &mut Vec<u8>) -> bool {
    out.clear();
    for block in plain.chunks(BLOCK_BYTES) {
        let at = out.len() + 4;
        out.resize(at + lz4_flex::block::get_maximum_output_size(block.len()), 0);
        let Ok(length) = lz4_flex::block::compress_into(block, &mut out[at..]) else {
            return false;
        };
        out[at - 4..at].copy_from_slice(&(length as u32).to_le_bytes());
        out.truncate(at + length);
    }
    out.len() < plain.len()
}

/// A section in memory. Its space is used again for the next.
#[derive(Debug, Default)]
pub(super) struct Loaded {
    space: Vec<u8>,
    length: usize,
    block: Vec<u8>,
}

impl Loaded {
    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        &self.space[..self.length]
    }

    /// Reads and checks a section whose sizes are within the limits. `false` if the input ends.
    pub(super) fn load(&mut self, input: &mut impl Read, section: Section) -> Result<bool> {
        self.length = section.plain_bytes as usize;
        if self.space.len() < self.length {
            // Freed first, so that the old and the new are never both held.
            self.space = Vec::new();
            self.space = vec![0; self.length.next_multiple_of(1 << 16)];
        }
        let plain = &mut self.space[..self.length];
        let mut crc = crc32fast::Hasher::new();
        if section.stored_bytes == section.plain_bytes {
            if read_fully(input, plain)? < plain.len() {
                return Ok(false);
            }
            crc.update(plain);
        } else {
            let mut input = input.take(section.stored_bytes.into());
            let mut intact = true;
            for target in plain.chunks_mut(BLOCK_BYTES) {
                intact = intact && decompress(&mut input, target, &mut self.block, &mut crc)?;
            }
            // A bad block and a cut-off file look alike until the section has been read out.
            intact &= std::io::copy(&mut input, &mut std::io::sink())? == 0;
            if input.limit() > 0 {
                return Ok(false);
            }
            if !intact {
                return Err(Error::damaged("its compressed data is malformed"));
            }
        }
        if crc.finalize() != section.crc {
            return Err(Error::damaged("its checksum does not match"));
        }
        Ok(true)
    }
}

/// Whether the next block was there and filled `target` exactly.
fn decompress(
    input: &mut impl Read,
    target: &mut [u8],
    block: &mut Vec<u8>,
    crc: &mut crc32fast::Hasher,
) -> Result<bool> {
    let mut prefix = [0; 4];
    let has_prefix = read_fully(input, &mut prefix)? == prefix.len();
    let length = u32::from_le_bytes(prefix) as usize;
    if !has_prefix || length > 2 * BLOCK_BYTES {
        return Ok(false);
    }
    block.resize(length, 0);
    let whole = read_fully(input, block)? == length;
    crc.update(&prefix);
    crc.update(block);
    Ok(whole && lz4_flex::block::decompress_into(block, target).ok() == Some(target.len()))
}
