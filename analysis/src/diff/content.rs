//! What a request put on a disk or found there, and whether two agree.

use std::cell::Cell;
use std::ops::Deref;
use std::rc::Rc;

use iolog::{Content, Extent, Promise, Result, digest};
use iolog_support::Spool;

use crate::bytes::{Bytes, zero_digest};

pub(super) const SECTOR_BYTES: u64 = 512;
/// As long as the largest digest block.
const CHUNK_BYTES: u64 = 1 << 20;

pub(super) enum Kept {
    Zeros,
    /// A discard, a race or a failure has left them undefined.
    Anything,
    /// The log lacks them.
    Unknown,
    /// At this offset in the spool.
    Data(u64),
    Digests {
        block_bytes: u64,
        own_offset_bytes: u64,
        digests: Box<[u64]>,
    },
}

pub(super) struct Written {
    pub(super) id: u64,
    pub(super) number: u64,
    /// Shifted so that both disks line up.
    pub(super) extent: Extent,
    pub(super) kept: Kept,
    pub(super) is_open: Cell<bool>,
    pub(super) has_failed: Cell<bool>,
    pub(super) promise: Cell<Promise>,
}

/// Equal only to its clones.
#[derive(Clone)]
pub(super) struct Writer(Rc<Written>);

impl PartialEq for Writer {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

impl Deref for Writer {
    type Target = Written;

    fn deref(&self) -> &Written {
        &self.0
    }
}

pub(super) enum Agreement {
    Same,
    /// From the first byte that differs to the last, as far as that shows.
    Differs(Extent),
    Unknown,
}

impl Writer {
    pub(super) fn new(id: u64, number: u64, extent: Extent, kept: Kept) -> Self {
        let (is_open, has_failed, promise) = (false.into(), false.into(), Promise::Never.into());
        Self(Rc::new(Written { id, number, extent, kept, is_open, has_failed, promise }))
    }

    pub(super) fn has_digests(&self) -> bool {
        matches!(self.kept, Kept::Digests { .. })
    }

    fn bytes(&self, spool: &Spool, part: Extent) -> Result<Vec<u8>> {
        let mut bytes = vec![0; part.length_bytes as usize];
        if let Kept::Data(at_bytes) = self.kept {
            spool.read_at(at_bytes + (part.offset_bytes - self.extent.offset_bytes), &mut bytes)?;
        }
        Ok(bytes)
    }

    /// `part` must be one of its [cells](Self::cells), or one of another's.
    pub(super) fn digest(&self, spool: &Spool, part: Extent) -> Result<Option<u64>> {
        Ok(match &self.kept {
            _ if part.overlap(self.extent) != Some(part) => None,
            Kept::Zeros if part.length_bytes > CHUNK_BYTES => Some(0),
            Kept::Zeros => Some(zero_digest(part)),
            _ if part.length_bytes > CHUNK_BYTES => None,
            Kept::Data(_) => Some(digest(&self.bytes(spool, part)?)),
            &Kept::Digests { block_bytes, own_offset_bytes, ref digests } => {
                let own = |extent: Extent| {
                    Extent::new(
                        own_offset_bytes + (extent.offset_bytes - self.extent.offset_bytes),
                        extent.length_bytes,
                    )
                };
                Bytes {
                    extent: own(self.extent),
                    unit_bytes: block_bytes,
                    content: Content::Digests(digests),
                }
                .digest_of(own(part))
            }
            Kept::Anything | Kept::Unknown => None,
        })
    }

    /// The finest pieces of `part` that it can tell apart.
    pub(super) fn cells(&self, part: Extent) -> impl Iterator<Item = Extent> + use<> {
        let (unit_bytes, shift_bytes) = match self.kept {
            Kept::Digests { block_bytes, own_offset_bytes, .. } => {
                (block_bytes, self.extent.offset_bytes - own_offset_bytes)
            }
            Kept::Data(_) => (SECTOR_BYTES, 0),
            _ => (u64::MAX, 0),
        };
        let own = Extent::new(part.offset_bytes - shift_bytes, part.length_bytes);
        own.blocks(unit_bytes)
            .map(move |cell| Extent::new(cell.offset_bytes + shift_bytes, cell.length_bytes))
    }

    /// Tells `visit` how each piece of `part` compares with the bytes of `other` from `other_offset_bytes` on.
    pub(super) fn compare(
        &self,
        spool: &Spool,
        part: Extent,
        (other, other_offset_bytes): (&Self, u64),
        mut visit: impl FnMut(Extent, Agreement),
    ) -> Result<()> {
        let moved = |piece: Extent, from: u64, to: u64| {
            Extent::new(to + (piece.offset_bytes - from), piece.length_bytes)
        };
        let theirs = |piece| moved(piece, part.offset_bytes, other_offset_bytes);
        match (&self.kept, &other.kept) {
            (Kept::Zeros, Kept::Zeros) => visit(part, Agreement::Same),
            (Kept::Anything | Kept::Unknown, _)
            | (_, Kept::Unknown)
            | (Kept::Zeros, Kept::Anything) => visit(part, Agreement::Unknown),
            (_, Kept::Anything) => {
                for cell in self.cells(part) {
                    let may_be_zeros =
                        self.digest(spool, cell)?.is_none_or(|digest| digest == zero_digest(cell));
                    visit(
                        cell,
                        if may_be_zeros { Agreement::Unknown } else { Agreement::Differs(cell) },
                    );
                }
            }
            (Kept::Data(_) | Kept::Zeros, Kept::Data(_) | Kept::Zeros) => {
                for chunk in part.blocks(CHUNK_BYTES) {
                    let (ours, others) =
                        (self.bytes(spool, chunk)?, other.bytes(spool, theirs(chunk))?);
                    for cell in
                        chunk.blocks(if ours == others { CHUNK_BYTES } else { SECTOR_BYTES })
                    {
                        let [one, two] = [&ours, &others].map(|bytes| &bytes[cell.within(chunk)]);
                        visit(
                            cell,
                            if one == two {
                                Agreement::Same
                            } else {
                                Agreement::Differs(differing(cell, one, two))
                            },
                        );
                    }
                }
            }
            _ => {
                let back = |cell| moved(cell, other_offset_bytes, part.offset_bytes);
                let cells = if self.has_digests() {
                    Vec::from_iter(self.cells(part))
                } else {
                    other.cells(theirs(part)).map(back).collect()
                };
                for cell in cells {
                    visit(
                        cell,
                        match self.digest(spool, cell)?.zip(other.digest(spool, theirs(cell))?) {
                            Some((one, two)) if one == two => Agreement::Same,
                            Some(_) => Agreement::Differs(cell),
                            None => Agreement::Unknown,
                        },
                    );
                }
            }
        }
        Ok(())
    }
}

fn differing(cell: Extent, one: &[u8], two: &[u8]) -> Extent {
    let mut places = (0..one.len())
        .filter(|&place| one[place] != two[place])
        .map(|place| cell.offset_bytes + place as u64);
    let first = places.next().unwrap_or(cell.offset_bytes);
    Extent::between(first, places.next_back().unwrap_or(first) + 1)
}
