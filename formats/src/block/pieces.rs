//! The ranges of a device that have been issued and have not completed.

use std::collections::BTreeMap;

use iolog::{Extent, OpKind};

const SLOTS: usize = 256;
/// How many open ranges one search looks at.
const MAX_CANDIDATES: usize = 256;

/// A range's kind, offset and request.
pub(super) type Key = (OpKind, u64, u64);

#[derive(Clone, Copy)]
pub(super) struct Piece {
    pub(super) started_ns: u64,
    pub(super) length_bytes: u64,
    /// Where its start is held, while it may be only another issue of an open request.
    pub(super) undecided_at: Option<u64>,
}

pub(super) struct Pieces {
    /// By a hash of the offset, the newest request's range. Most complete before they need sorting.
    newest: Box<[Option<(Key, Piece)>; SLOTS]>,
    sorted: BTreeMap<Key, Piece>,
}

/// A place for this offset in a table whose size is a power of two, up to 2^16.
#[inline]
pub(super) fn slot_of(offset_bytes: u64, slot_count: usize) -> usize {
    (offset_bytes.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as usize * slot_count / (1 << 16)
}

impl Pieces {
    pub(super) fn new() -> Self {
        Self { newest: Box::new([None; SLOTS]), sorted: BTreeMap::new() }
    }

    /// Leaves out a few hundred at most.
    pub(super) fn rough_count(&self) -> u64 {
        self.sorted.len() as u64
    }

    /// For a request that is newer than all others.
    #[inline(always)]
    pub(super) fn push(&mut self, key: Key, piece: Piece) {
        if let Some((key, piece)) = self.newest[slot_of(key.1, SLOTS)].replace((key, piece)) {
            self.sorted.insert(key, piece);
        }
    }

    /// For any request. It replaces a range with the same key.
    pub(super) fn insert(&mut self, key: Key, piece: Piece) {
        self.sorted.extend(self.newest[slot_of(key.1, SLOTS)].take());
        self.sorted.insert(key, piece);
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, key: Key) -> Option<Piece> {
        let newest = self.newest[slot_of(key.1, SLOTS)].take_if(|slot| slot.0 == key);
        newest.map(|slot| slot.1).or_else(|| self.sorted.remove(&key))
    }

    /// The oldest range that begins at this offset and `is_wanted`.
    #[inline(always)]
    pub(super) fn find(
        &self,
        kind: OpKind,
        offset_bytes: u64,
        mut is_wanted: impl FnMut(Key, Piece) -> bool,
    ) -> Option<(Key, Piece)> {
        let is_here = |key: &Key| (key.0, key.1) == (kind, offset_bytes);
        if !self.sorted.is_empty() {
            let here = self.sorted.range((kind, offset_bytes, 0)..).take_while(|at| is_here(at.0));
            for (&key, &piece) in here.take(MAX_CANDIDATES) {
                if is_wanted(key, piece) {
                    return Some((key, piece));
                }
            }
        }
        self.newest[slot_of(offset_bytes, SLOTS)]
            .filter(|&(key, piece)| is_here(&key) && is_wanted(key, piece))
    }

    pub(super) fn oldest_at(&self, kind: OpKind, offset_bytes: u64) -> Option<(Key, Piece)> {
        self.find(kind, offset_bytes, |_, _| true)
    }

    /// The nearest range that overlaps `extent` from before it, or else the first that begins within it.
    #[cold]
    pub(super) fn near(&mut self, kind: OpKind, extent: Extent) -> Option<(Key, Piece)> {
        self.sorted.extend(self.newest.iter_mut().filter_map(Option::take));
        let here = (kind, extent.offset_bytes, 0);
        let before = self.sorted.range((kind, 0, 0)..here).rev().take(MAX_CANDIDATES);
        let mut near = before.chain(self.sorted.range(here..(kind, extent.end_bytes(), 0)).take(1));
        let found = near.find(|(key, piece)| key.1 + piece.length_bytes > extent.offset_bytes);
        found.map(|(&key, &piece)| (key, piece))
    }
}
