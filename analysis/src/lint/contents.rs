//! Fingerprints of what the disk must hold, and the judging of reads against them.

use std::collections::HashMap;
use std::rc::Rc;

use iolog::{Extent, OpKind, RangeMap};

use super::bytes::{Bytes, Kept, zero_digest};
use crate::Request;

/// At least half this many blocks of recent writes can explain a stale read.
const RECENT_KEYS: usize = 200_000;
/// How far from wrong zeros a discard is still worth naming.
const NEAR_BYTES: u64 = 1 << 20;

/// A request and the fingerprints of its bytes.
#[derive(Debug)]
pub(super) struct Witness {
    pub(super) request: Request,
    pub(super) kept: Option<Kept>,
}

impl Witness {
    pub(super) fn is_zeros(&self) -> bool {
        matches!(self.request.op, OpKind::WriteZeroes | OpKind::Resize)
    }
}

impl PartialEq for Witness {
    fn eq(&self, other: &Self) -> bool {
        self.request.event == other.request.event
    }
}

/// What some bytes hold. Bytes that never changed have no entry.
#[derive(Clone, Debug, PartialEq)]
enum Held {
    /// Anything: they raced, their change failed, or events were lost.
    Undefined,
    /// This change is in flight, and alone so far.
    Changing(u64),
    /// What this change left at this event. A discard leaves anything.
    Changed(Rc<Witness>, u64),
}

/// The first part of a read that contradicts one earlier request.
pub(super) struct Conflict {
    pub(super) expected: Rc<Witness>,
    pub(super) cell: Extent,
    pub(super) found_digest: u64,
}

#[derive(Default)]
pub(super) struct Contents {
    changed: RangeMap<Held>,
    /// What reads returned where no change's fingerprints could judge them.
    seen: RangeMap<Rc<Witness>>,
    /// By [`keys`]: a write and where it put those bytes. The older half is dropped in one go.
    recent: [HashMap<u64, (Rc<Request>, u64)>; 2],
}

impl Contents {
    pub(super) fn spoil(&mut self, extent: Extent) {
        self.changed.insert(extent, Held::Undefined);
        self.seen.remove(extent);
    }

    pub(super) fn begin_change(&mut self, extent: Extent, event: u64) {
        self.changed.insert(extent, Held::Changing(event));
        self.seen.remove(extent);
    }

    /// Gives the change those bytes of `extent` that no other has touched since it began.
    pub(super) fn end_change(&mut self, extent: Extent, witness: &Rc<Witness>, event: u64) {
        self.changed.update(extent, |_, held| match held {
            Some(&Held::Changing(began)) if began == witness.request.event => {
                Some(Held::Changed(Rc::clone(witness), event))
            }
            other => other.cloned(),
        });
    }

    pub(super) fn remember(&mut self, write: &Witness) {
        let Some(kept) = &write.kept else { return };
        let request = Rc::new(write.request.clone());
        for (cell, digest) in kept.cells() {
            if self.recent[0].len() >= RECENT_KEYS {
                self.recent.swap(0, 1);
                self.recent[0].clear();
            }
            for key in keys(digest, cell) {
                self.recent[0].insert(key, (Rc::clone(&request), cell.offset_bytes));
            }
        }
    }

    /// A recent write that had bytes with this digest, and where: at `cell` if any did.
    pub(super) fn writer_of(&self, digest: u64, cell: Extent) -> Option<(&Request, u64)> {
        let find = |key| self.recent.iter().find_map(|half| half.get(&key));
        let (request, offset_bytes) = keys(digest, cell).into_iter().find_map(find)?;
        Some((request, *offset_bytes))
    }

    /// The discard nearest to `cell` that came after `event`.
    pub(super) fn discard_near(&self, cell: Extent, event: u64) -> Option<&Request> {
        let at = cell.offset_bytes;
        let near = Extent::between(at.saturating_sub(NEAR_BYTES), at.saturating_add(NEAR_BYTES));
        let discards = self.changed.overlapping(near).filter_map(|(run, held)| match held {
            Held::Changed(by, ended) if by.request.op == OpKind::Discard && *ended > event => {
                Some((run.offset_bytes.abs_diff(at).min(run.end_bytes().abs_diff(at)), &by.request))
            }
            _ => None,
        });
        discards.min_by_key(|discard| discard.0).map(|discard| discard.1)
    }

    /// Returns how many bytes could be judged, and learns the others where they are defined.
    pub(super) fn judge(
        &mut self,
        read: &Request,
        found: Bytes<'_>,
        unit_bytes: u64,
        conflicts: &mut Vec<Conflict>,
    ) -> u64 {
        let (mut calm, mut judged) = (RangeMap::new(), RangeMap::new());
        for (run, held) in self.changed.cover(found.extent) {
            match held {
                Some(Held::Changed(by, ended))
                    if *ended < read.event && by.request.op != OpKind::Discard =>
                {
                    compare(run, by, found, &mut judged, conflicts);
                }
                None => {}
                Some(_) => continue,
            }
            calm.insert(run, ());
        }
        let mut witness = None;
        for (calm, ()) in calm.iter() {
            for (run, by) in self.seen.overlapping(calm) {
                compare(run, by, found, &mut judged, conflicts);
            }
            for (open, _) in judged.cover(calm).filter(|(_, judged)| judged.is_none()) {
                let witness = witness.get_or_insert_with(|| {
                    Rc::new(Witness { request: read.clone(), kept: Kept::of(found, unit_bytes) })
                });
                let Some(cells) = witness.kept.as_ref().map(Kept::bytes) else { continue };
                // A digest is of use only if all its bytes are there.
                let first = cells.cell_at(open.offset_bytes).offset_bytes;
                let last = cells.cell_at(open.end_bytes() - 1).end_bytes();
                let whole_cells = Extent::between(first, last).overlap(calm).unwrap_or_default();
                self.seen.insert(whole_cells, Rc::clone(witness));
            }
        }
        judged.iter().map(|(run, ())| run.length_bytes).sum()
    }
}

/// One for these bytes in this place and one for them anywhere, since a pattern is in many places.
fn keys(digest: u64, cell: Extent) -> [u64; 2] {
    [digest ^ !cell.offset_bytes, digest]
}

/// Compares the cells of `run` for which both sides have a digest.
fn compare(
    run: Extent,
    by: &Rc<Witness>,
    found: Bytes<'_>,
    judged: &mut RangeMap<()>,
    conflicts: &mut Vec<Conflict>,
) {
    let expected = by.kept.as_ref().map(Kept::bytes);
    if expected.is_none() && !by.is_zeros() {
        return;
    }
    let mut is_told = false;
    for cell in run.blocks(expected.unwrap_or(found).unit_bytes) {
        let expected_digest = match expected {
            Some(expected) => expected.digest_of(cell),
            None => Some(zero_digest(cell)),
        };
        let Some(expected_digest) = expected_digest else { continue };
        let Some(found_digest) = found.digest_of(cell) else { continue };
        judged.insert(cell, ());
        if found_digest != expected_digest && !std::mem::replace(&mut is_told, true) {
            conflicts.push(Conflict { expected: Rc::clone(by), cell, found_digest });
        }
    }
}
