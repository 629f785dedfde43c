//! Compares the two disks wherever they have changed, at the moments when they must agree.

use iolog::{
    Body, Error, Event, Extent, Fingerprint, Header, OpKind, Promise, RangeMap, Result, Source,
};
use iolog_support::Spool;

use super::content::{Agreement, Kept, Writer};
use super::side::Side;
use super::{Diff, Layer, explain, is_cut_off};
use crate::walk::tells_durability;

/// Half a GiB of sectors.
const MAX_MISMATCHES: usize = 1 << 20;

/// A small piece in which the disks do not agree.
pub(super) struct Mismatch {
    pub(super) cell: Extent,
    /// The bytes in it that differ. `None` if they are right, but not durable.
    pub(super) differing: Option<Extent>,
    pub(super) upper: Option<Writer>,
    pub(super) lower: Option<Writer>,
    pub(super) at: Option<Acknowledgement>,
}

/// The completion of an upper flush or FUA write.
#[derive(Clone, Copy)]
pub(super) struct Acknowledgement {
    pub(super) id: u64,
    pub(super) number: u64,
    pub(super) op: OpKind,
}

pub(super) struct Judge {
    pub(super) upper: Side,
    pub(super) lower: Side,
    pub(super) spool: Spool,
    /// Whether the events of both disks are in one order.
    pub(super) is_one_log: bool,
    /// Stands for the lower disk's base, if that is known to be zeros.
    blank: Option<Writer>,
    tells_durability: bool,
    /// What has changed since it was last judged.
    changed: RangeMap<()>,
    /// What no flush will make due, and so waits for the end.
    left_over: RangeMap<()>,
    tally: Tally,
}

#[derive(Default)]
struct Tally {
    mismatches: Vec<Mismatch>,
    unlisted_bytes: u64,
    judged_bytes: u64,
    unjudged_bytes: u64,
}

impl Judge {
    pub(super) fn new(shift_bytes: i64, is_one_log: bool) -> Result<Self> {
        let (mut upper, mut lower) = (Side::default(), Side::default());
        (upper.is_upper, upper.shift_bytes, lower.shift_bytes) =
            (true, shift_bytes.max(0).unsigned_abs(), shift_bytes.min(0).unsigned_abs());
        let (changed, left_over, tally) = Default::default();
        Ok(Self {
            upper,
            lower,
            spool: Spool::new()?,
            is_one_log,
            blank: None,
            tells_durability: true,
            changed,
            left_over,
            tally,
        })
    }

    pub(super) fn describe(&mut self, layer: Layer, header: &Header) {
        self.tells_durability &= tells_durability(header);
        let side = if layer == Layer::Upper { &mut self.upper } else { &mut self.lower };
        side.block_bytes = header.digest_block.size_bytes();
        if layer == Layer::Lower && Fingerprint::of_base(header).is_some_and(|base| base.is_blank())
        {
            self.blank = Some(Writer::new(0, 0, Extent::ALL, Kept::Zeros));
        }
    }

    pub(super) fn observe(&mut self, layer: Layer, event: &Event<'_>) -> Result<()> {
        let side = if layer == Layer::Upper { &mut self.upper } else { &mut self.lower };
        match &event.body {
            Body::Gap(_) => Err(Error::refused(format_args!(
                "there is a gap at event {}, so any write may seem to be missing or extra",
                event.number
            ))),
            Body::Start(start) if start.op.kind().is_change() => {
                side.start(&self.spool, event.number, start, &mut self.changed)
            }
            Body::Complete(complete) => {
                side.complete(&self.spool, event, complete, &mut self.changed)?;
                let is_due = self.is_one_log && layer == Layer::Upper && complete.status.is_ok();
                let Some(start) = complete.start.filter(|_| is_due) else { return Ok(()) };
                let extent = match complete.extent() {
                    _ if start.op == OpKind::Flush => Extent::ALL,
                    Some(extent) if start.fua && start.op.is_change() => {
                        self.upper.shifted(extent)?
                    }
                    _ => return Ok(()),
                };
                self.judge_changes(
                    extent,
                    Some(Acknowledgement { id: complete.id, number: event.number, op: start.op }),
                    false,
                )
            }
            _ => Ok(()),
        }
    }

    /// Judges what the upper disk has promised to be durable, and with `takes_all` all that it has completed.
    fn judge_changes(
        &mut self,
        within: Extent,
        at: Option<Acknowledgement>,
        takes_all: bool,
    ) -> Result<()> {
        let mut tally = std::mem::take(&mut self.tally);
        for run in Vec::from_iter(self.changed.overlapping(within).map(|run| run.0)) {
            self.changed.remove(run);
            for (part, upper) in self.upper.image.cover(run) {
                if let Some(newest) = upper.filter(|upper| {
                    self.tells_durability && !self.upper.durability.is_durable(upper.promise.get())
                }) {
                    self.judge_overwritten(&mut tally, part, newest, at)?;
                }
                match upper.map(|upper| (upper, self.upper.durability.settle(upper.promise.get())))
                {
                    Some((upper, _)) if matches!(upper.kept, Kept::Anything) => {}
                    Some((upper, _)) if upper.is_open.get() => self.changed.insert(part, ()),
                    Some((upper, Promise::Kept)) => {
                        self.judge_asked(&mut tally, part, upper, at, self.tells_durability)?
                    }
                    Some((upper, _)) if takes_all => {
                        self.judge_asked(&mut tally, part, upper, at, false)?
                    }
                    Some((_, Promise::Never)) => self.left_over.insert(part, ()),
                    Some(_) => self.changed.insert(part, ()),
                    None => self.judge_unasked(&mut tally, part)?,
                }
            }
        }

        self.tally = tally;
        Ok(())
    }

    fn judge_asked(
        &self,
        tally: &mut Tally,
        part: Extent,
        upper: &Writer,
        at: Option<Acknowledgement>,
        must_be_durable: bool,
    ) -> Result<()> {
        for (piece, lower) in self.lower.image.cover(part) {
            let mismatch = |cell, differing| Mismatch {
                cell,
                differing,
                upper: Some(upper.clone()),
                lower: lower.cloned(),
                at,
            };
            if at.is_none() && !must_be_durable && lower.is_some_and(|lower| lower.is_open.get()) {
                tally.count(piece, &Agreement::Unknown);
                continue;
            }
            let mut arrived = Vec::new();
            self.compare(piece, upper, lower, |cell, agreement| match agreement {
                Agreement::Differs(differing) => tally.add(mismatch(cell, Some(differing))),
                _ => {
                    tally.count(cell, &agreement);
                    cell.append_to(&mut arrived);
                }
            })?;
            let is_at_risk = |lower: &Writer| {
                !matches!(lower.kept, Kept::Anything)
                    && !self.lower.durability.is_durable(lower.promise.get())
            };
            // It may only have been written again, as by the read-modify-write of a neighbour.
            for run in
                arrived.into_iter().filter(|_| must_be_durable && lower.is_some_and(is_at_risk))
            {
                for (piece, durable) in self.lower.durable_image.cover(run) {
                    self.compare(piece, upper, durable, |cell, agreement| {
                        if let Agreement::Differs(_) = agreement {
                            tally.add(mismatch(cell, None));
                        }
                    })?;
                }
            }
        }
        Ok(())
    }

    /// A write that is promised to be durable must be so, unless the `newest` on its bytes has got there first.
    fn judge_overwritten(
        &self,
        tally: &mut Tally,
        part: Extent,
        newest: &Writer,
        at: Option<Acknowledgement>,
    ) -> Result<()> {
        let promises = self.upper.durable_image.overlapping(part);
        for (run, promised) in promises.filter(|run| {
            !matches!(run.1.kept, Kept::Anything) && !matches!(newest.kept, Kept::Anything)
        }) {
            for (piece, durable) in self.lower.durable_image.cover(run) {
                let mut suspects = Vec::new();
                self.compare(piece, promised, durable, |cell, agreement| {
                    suspects.extend(matches!(agreement, Agreement::Differs(_)).then_some(cell))
                })?;
                let is_between = |(extent, other): &(Extent, Writer)| {
                    other != newest
                        && other.number > promised.number
                        && extent.overlap(piece).is_some()
                };
                let has_third = !suspects.is_empty() && self.upper.unflushed.iter().any(is_between);
                for suspect in suspects {
                    self.compare(suspect, newest, durable, |cell, agreement| match agreement {
                        Agreement::Differs(_) if has_third => {
                            tally.count(cell, &Agreement::Unknown)
                        }
                        Agreement::Differs(_) => tally.add(Mismatch {
                            cell,
                            differing: None,
                            upper: Some(promised.clone()),
                            lower: None,
                            at,
                        }),
                        _ => tally.count(cell, &agreement),
                    })?;
                }
            }
        }
        Ok(())
    }

    /// Where the lower disk was never changed, only what it is known to have held can agree.
    fn compare(
        &self,
        piece: Extent,
        upper: &Writer,
        lower: Option<&Writer>,
        mut visit: impl FnMut(Extent, Agreement),
    ) -> Result<()> {
        if let Some(lower) = lower {
            return upper.compare(&self.spool, piece, (lower, piece.offset_bytes), visit);
        }
        for (piece, first) in self.lower.first_image.cover(piece) {
            let mut unless_same = |run, agreement| match agreement {
                Agreement::Same => visit(run, agreement),
                _ => upper.cells(run).for_each(|cell| visit(cell, Agreement::Differs(cell))),
            };
            match self.blank.as_ref().or(first) {
                Some(first) => {
                    upper.compare(&self.spool, piece, (first, piece.offset_bytes), unless_same)?
                }
                None => unless_same(piece, Agreement::Unknown),
            }
        }
        Ok(())
    }

    /// A change that nobody asked for is harmless if it put back what was there.
    fn judge_unasked(&self, tally: &mut Tally, part: Extent) -> Result<()> {
        for (run, lower) in self.lower.image.overlapping(part) {
            let pads_a_write = self.upper.image.overlapping(lower.extent).next().is_some();
            for (piece, found) in self.lower.first_image.cover(run) {
                let mismatch = |cell, differing| Mismatch {
                    cell,
                    differing: Some(differing),
                    upper: None,
                    lower: Some(lower.clone()),
                    at: None,
                };
                let mut visit = |run, agreement| match agreement {
                    Agreement::Differs(differing) => tally.add(mismatch(run, differing)),
                    Agreement::Unknown if !(pads_a_write && found.is_some()) => {
                        lower.cells(run).for_each(|cell| tally.add(mismatch(cell, cell)))
                    }
                    _ => tally.count(run, &agreement),
                };
                match self.blank.as_ref().or(found) {
                    Some(first) => {
                        first.compare(&self.spool, piece, (lower, piece.offset_bytes), visit)?
                    }
                    None => visit(piece, Agreement::Unknown),
                }
            }
        }
        Ok(())
    }

    pub(super) fn finish(mut self, sources: &[&mut dyn Source]) -> Result<Diff> {
        let is_whole = !sources.iter().any(is_cut_off);
        self.left_over.iter().for_each(|(run, ())| self.changed.insert(run, ()));
        self.judge_changes(Extent::ALL, None, is_whole)?;
        let Tally { mismatches, unlisted_bytes, judged_bytes, unjudged_bytes } =
            std::mem::take(&mut self.tally);
        let findings = explain::findings(&self, &mismatches)?;
        let notes = [
            (!is_whole).then(|| "a log is cut off, so only what was promised to be durable is judged, and the lower log may lack its last writes".to_owned()),
            (!self.tells_durability).then(|| "a log could record no flushes, so durability is not judged".to_owned()),
            (unlisted_bytes > 0).then(|| format!("{unlisted_bytes} more bytes differ, and are in no finding")),
            (self.lower.race_count > self.upper.race_count).then(|| "lower writes raced, and are taken to have landed in start order; lint lists them".to_owned()),
explain::common_shift(&findings),
        ];
        let doubts = sources.iter().flat_map(|source| source.doubts()).cloned().collect();
        Ok(Diff {
            findings,
            judged_bytes,
            unjudged_bytes,
            notes: notes.into_iter().flatten().collect(),
            doubts,
        })
    }
}

impl Tally {
    fn count(&mut self, cell: Extent, agreement: &Agreement) {
        let sum = if let Agreement::Unknown = agreement {
            &mut self.unjudged_bytes
        } else {
            &mut self.judged_bytes
        };
        *sum = sum.saturating_add(cell.length_bytes);
    }

    fn add(&mut self, mismatch: Mismatch) {
        mismatch
            .differing
            .inspect(|&differing| self.count(mismatch.cell, &Agreement::Differs(differing)));
        if self.mismatches.len() < MAX_MISMATCHES {
            self.mismatches.push(mismatch);
        } else {
            self.unlisted_bytes = self.unlisted_bytes.saturating_add(mismatch.cell.length_bytes);
        }
    }
}
