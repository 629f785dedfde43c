//! Digests: what a log keeps of a payload when it does not keep the data.

use crate::{Error, Extent, Result};

/// The digest of one block, or of the part of it that a request covers: XXH3-64 with seed 0.
///
/// It finds accidents. It does not resist forgery, nor hide data that can be guessed.
pub fn digest(data: &[u8]) -> u64 {
    twox_hash::XxHash3_64::oneshot(data)
}

/// The size of the disk-aligned blocks that each get one digest.
///
/// Blocks follow the disk and not the request, so that a read can be compared with writes of
/// another shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DigestBlock {
    shift: u8,
}

impl Default for DigestBlock {
    /// 4 KiB.
    fn default() -> Self {
        Self { shift: 12 }
    }
}

impl DigestBlock {
    /// Blocks of this size, which must be a power of two from 512 bytes to 1 MiB.
    pub fn new(size_bytes: u64) -> Result<Self> {
        let shift = size_bytes.is_power_of_two().then(|| size_bytes.ilog2() as u8);
        shift.and_then(Self::from_shift).ok_or_else(|| {
            Error::invalid(format_args!(
                "a digest block must be a power of two from 512 to 1048576 bytes, not {size_bytes}"
            ))
        })
    }

    pub(crate) fn from_shift(shift: u8) -> Option<Self> {
        (9..=20).contains(&shift).then_some(Self { shift })
    }

    pub(crate) fn shift(self) -> u8 {
        self.shift
    }

    /// The size of a block.
    pub fn size_bytes(self) -> u64 {
        1 << self.shift
    }

    /// How many digests a payload for `extent` has.
    pub fn count(self, extent: Extent) -> u64 {
        if extent.is_empty() {
            return 0;
        }
        ((extent.end_bytes() - 1) >> self.shift) - (extent.offset_bytes >> self.shift) + 1
    }

    /// The digests of `data` that lies at `offset_bytes` on the disk.
    pub fn digests(self, offset_bytes: u64, data: &[u8]) -> impl Iterator<Item = u64> {
        let extent = Extent::new(offset_bytes, data.len() as u64);
        extent.blocks(self.size_bytes()).map(move |block| digest(&data[block.within(extent)]))
    }
}
