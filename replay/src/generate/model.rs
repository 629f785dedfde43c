//! What a disk should hold after patterned writes. It keeps who wrote each range, not the bytes.

use iolog::{Extent, Op, RangeMap};

use crate::request::pattern;

/// The last change to a byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    Written {
        id: u64,
    },
    Zeroed {
        id: u64,
    },
    /// The byte is zero, or still what the write `over` left.
    Discarded {
        id: u64,
        over: Option<u64>,
    },
}

impl Change {
    pub(crate) fn id(self) -> u64 {
        let (Self::Written { id } | Self::Zeroed { id } | Self::Discarded { id, .. }) = self;
        id
    }

    /// The write whose data the byte may hold.
    pub(crate) fn writer(self) -> Option<u64> {
        match self {
            Self::Written { id } => Some(id),
            Self::Zeroed { .. } => None,
            Self::Discarded { over, .. } => over,
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Model {
    pub(crate) changes: RangeMap<Change>,
}

impl Model {
    pub(crate) fn apply(&mut self, id: u64, op: &Op<'_>) {
        match *op {
            Op::Read(_) | Op::Flush => {}
            Op::Write(extent) => self.changes.insert(extent, Change::Written { id }),
            Op::WriteZeroes { extent, .. } => self.changes.insert(extent, Change::Zeroed { id }),
            Op::Discard(ranges) => {
                for &range in ranges {
                    self.changes.update(range, |_, old| {
                        Some(Change::Discarded { id, over: old.and_then(|old| old.writer()) })
                    });
                }
            }
            Op::Resize { size_bytes } => {
                self.changes.update(Extent::between(size_bytes, u64::MAX), |_, old| {
                    old.map(|_| Change::Zeroed { id })
                });
            }
        }
    }

    /// What a read of `extent` returns from a disk whose discards zero.
    pub(crate) fn read(&self, extent: Extent, bytes: &mut Vec<u8>) {
        bytes.clear();
        bytes.resize(extent.length_bytes as usize, 0);
        for (run, change) in self.changes.overlapping(extent) {
            if let Change::Written { id } = *change {
                pattern::fill(&mut bytes[run.within(extent)], id, run.offset_bytes);
            }
        }
    }
}
