//! Compares payloads of different shapes and forms through their digests.

use iolog::{Content, Extent, digest};

/// As long as the largest digest block.
static ZEROS: [u8; 1 << 20] = [0; 1 << 20];

/// The digest of as many zeros as `cell` has bytes. It must lie within one digest block.
pub(crate) fn zero_digest(cell: Extent) -> u64 {
    digest(&ZEROS[..cell.length_bytes as usize])
}

/// What is known of the bytes of one request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bytes<'a> {
    pub(crate) extent: Extent,
    /// The size of the disk-aligned blocks that digests cover.
    pub(crate) unit_bytes: u64,
    pub(crate) content: Content<'a>,
}

impl Bytes<'_> {
    /// The part of its extent that shares a block with this byte.
    pub(crate) fn cell_at(&self, offset_bytes: u64) -> Extent {
        let block = Extent::new(offset_bytes - offset_bytes % self.unit_bytes, self.unit_bytes);
        block.overlap(self.extent).unwrap_or_default()
    }

    /// The digest of `part`, which lies within its extent, if that can be told.
    pub(crate) fn digest_of(&self, part: Extent) -> Option<u64> {
        match self.content {
            Content::Data(data) => Some(digest(&data[part.within(self.extent)])),
            Content::Digests(digests) => {
                let cell = self.cell_at(part.offset_bytes);
                let first = self.extent.offset_bytes / self.unit_bytes;
                let whole = *digests.get((part.offset_bytes / self.unit_bytes - first) as usize)?;
                if cell == part {
                    return Some(whole);
                }
                // Only of zeros is every part known.
                let is_zeros = part.end_bytes() <= cell.end_bytes() && whole == zero_digest(cell);
                is_zeros.then(|| zero_digest(part))
            }
            _ => None,
        }
    }
}

/// A payload that outlives its event.
#[derive(Debug)]
pub(crate) struct Kept {
    extent: Extent,
    unit_bytes: u64,
    digests: Box<[u64]>,
}

impl Kept {
    /// Data gets a digest for every `unit_bytes`. Digests stay as they are.
    pub(crate) fn of(bytes: Bytes<'_>, unit_bytes: u64) -> Option<Self> {
        let extent = bytes.extent;
        match bytes.content {
            Content::Data(_) => {
                let digests = extent.blocks(unit_bytes).map(|cell| bytes.digest_of(cell));
                Some(Self { extent, unit_bytes, digests: digests.collect::<Option<_>>()? })
            }
            Content::Digests(digests) => {
                Some(Self { extent, unit_bytes: bytes.unit_bytes, digests: digests.into() })
            }
            _ => None,
        }
    }

    pub(crate) fn bytes(&self) -> Bytes<'_> {
        let content = Content::Digests(&self.digests);
        Bytes { extent: self.extent, unit_bytes: self.unit_bytes, content }
    }

    pub(crate) fn cells(&self) -> impl Iterator<Item = (Extent, u64)> {
        self.extent.blocks(self.unit_bytes).zip(self.digests.iter().copied())
    }
}
