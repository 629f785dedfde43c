//! Fingerprints of what the disk must hold, and the judging of reads against them.

use std::collections::HashMap;
use std::rc::Rc;

use iolog::state::{DefinedBytes, Footprint, LastWriters, OpenRequest, Outcome};
use iolog::{Extent, Op, OpKind, RangeMap};

use crate::Request;
use crate::bytes::{Bytes, Kept, zero_digest};

/// At least half this many blocks of recent writes can explain a stale read.
const RECENT_KEYS: usize = 200_000;
/// How far from wrong zeros a discard is still worth naming.
const NEAR_BYTES: u64 = 1 << 20;

/// A request and the fingerprints of its bytes.
#[derive(Debug)]
pub(super) struct KnownBytes {
    pub(super) request: Request,
    pub(super) kept: Option<Kept>,
}

impl KnownBytes {
    pub(super) fn is_zeros(&self) -> bool {
        matches!(self.request.op, OpKind::WriteZeroes | OpKind::Resize)
    }
}

impl PartialEq for KnownBytes {
    fn eq(&self, other: &Self) -> bool {
        self.request.event == other.request.event
    }
}

/// The first part of a read that contradicts one earlier request.
pub(super) struct Conflict {
    pub(super) expected: Rc<KnownBytes>,
    pub(super) cell: Extent,
    pub(super) found_digest: u64,
}

#[derive(Default)]
pub(super) struct Contents {
    defined: DefinedBytes,
    /// Each with the event of its completion.
    last: LastWriters<(Rc<KnownBytes>, u64)>,
    /// What reads returned where no change's fingerprints could judge them.
    seen: RangeMap<Rc<KnownBytes>>,
    /// By [`keys`]: a write and where it put those bytes. The older half is dropped in one go.
    recent: [HashMap<u64, (Rc<Request>, u64)>; 2],
}

impl Contents {
    /// Nothing is known from event `number` on, not even which requests are open.
    pub(super) fn forget(&mut self, number: u64) {
        (self.defined, self.last, self.seen) = Default::default();
        self.defined.forget(number);
    }

    pub(super) fn spoil(&mut self, number: u64, extent: Extent) {
        self.defined.spoil(number, extent);
        self.seen.remove(extent);
    }

    pub(super) fn start(&mut self, number: u64, op: &Op<'_>, footprint: &Footprint) -> OpenRequest {
        footprint
            .extents()
            .iter()
            .filter(|_| op.kind().is_change())
            .for_each(|&extent| self.seen.remove(extent));
        self.defined.start(number, op)
    }

    pub(super) fn complete(
        &mut self,
        open: &OpenRequest,
        number: u64,
        outcome: Outcome,
        footprint: &Footprint,
        by: &Rc<KnownBytes>,
    ) {
        // Bytes whose data the log lacks count too, since a read can tell what they are.
        self.defined.complete(open, number, outcome, true);
        if by.request.op.is_change() {
            self.last.complete(footprint, outcome, (Rc::clone(by), number));
            if let (Outcome::Short(moved_bytes), [asked]) = (outcome, footprint.extents()) {
                self.spoil(
                    number,
                    Extent::between(asked.offset_bytes + moved_bytes, asked.end_bytes()),
                );
            }
        }
        if outcome != Outcome::Failed {
            self.remember(by);
        }
    }

    fn remember(&mut self, write: &KnownBytes) {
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
        let discards = (self.last.ranges().overlapping(near))
            .filter(|(_, (by, ended))| by.request.op == OpKind::Discard && *ended > event);
        let nearest = discards
            .min_by_key(|(run, _)| run.offset_bytes.abs_diff(at).min(run.end_bytes().abs_diff(at)));
        nearest.map(|(_, (by, _))| &by.request)
    }

    /// Returns how many bytes could be judged, and learns the others where they are defined.
    pub(super) fn judge(
        &mut self,
        read: &Request,
        open: &OpenRequest,
        found: Bytes<'_>,
        unit_bytes: u64,
        conflicts: &mut Vec<Conflict>,
    ) -> u64 {
        let (calm, mut judged, mut known) =
            (self.defined.defined_for(open, found.extent), RangeMap::new(), None);
        for (run, (by, _)) in calm.iter().flat_map(|&run| self.last.ranges().overlapping(run)) {
            compare(run, by, found, &mut judged, conflicts);
        }
        for calm in calm {
            for (run, by) in self.seen.overlapping(calm) {
                compare(run, by, found, &mut judged, conflicts);
            }
            for (open, _) in judged.cover(calm).filter(|(_, judged)| judged.is_none()) {
                let known = known.get_or_insert_with(|| {
                    Rc::new(KnownBytes { request: read.clone(), kept: Kept::of(found, unit_bytes) })
                });
                let Some(cells) = known.kept.as_ref().map(Kept::bytes) else { continue };
                // A digest is of use only if all its bytes are there.
                let first = cells.cell_at(open.offset_bytes).offset_bytes;
                let last = cells.cell_at(open.end_bytes() - 1).end_bytes();
                let whole_cells = Extent::between(first, last).overlap(calm).unwrap_or_default();
                self.seen.insert(whole_cells, Rc::clone(known));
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
    by: &Rc<KnownBytes>,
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
