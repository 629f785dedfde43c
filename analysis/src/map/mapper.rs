//! Turns events into the layers of a map.

use iolog::state::{Footprint, Outcome, SizeTracker};
use iolog::{
    Body, Complete, Durability, Event, Extent, Header, OpKind, Ordering, Pairing, Promise, Result,
    Source, Start, Window,
};

use super::layers::{Layer, Layers};
use super::{DiskMap, Run, State};
use crate::walk::{tells_durability, walk_one_disk};

struct Open {
    event: u64,
    kind: OpKind,
    footprint: Footprint,
    /// For a resize, the size before it, if the log tells.
    old_bytes: Option<u64>,
}
#[derive(Default)]
pub(super) struct Mapper {
    completes: bool,
    tells_durability: bool,
    size: SizeTracker,
    is_size_stale: bool,
    /// Once a resize has succeeded, how far the changes since then that did not succeed reach.
    unsure_end_bytes: Option<u64>,
    open: Pairing<Open>,
    layers: Layers,
    durability: Durability,
    event: u64,
    /// Changes that started before this event may have been flushed in a gap.
    last_gap_event: u64,
    lost_events: bool,
}

impl Mapper {
    pub(super) fn new(header: &Header) -> Self {
        let completes = header.ordering != Ordering::StartsOnly;
        let tells_durability = tells_durability(header);
        Self {
            completes,
            tells_durability,
            size: SizeTracker::new(header),
            durability: Durability::forgetful(false),
            ..Self::default()
        }
    }

    #[inline]
    pub(super) fn observe(&mut self, event: &Event<'_>, inside: bool) -> Result<()> {
        self.event = event.number;
        match &event.body {
            Body::Start(start) => self.start(start, inside)?,
            Body::Complete(complete) => self.complete(event, complete, inside),
            Body::Gap(_) => {
                self.lost_events |= inside;
                self.last_gap_event = event.number;
                // The size may have changed unseen, so the next resize drops all that is past it.
                self.is_size_stale = true;
            }
            _ => {}
        }
        self.size.observe(event);
        if self.layers.is_due(self.open.len()) {
            self.flatten()?;
        }
        Ok(())
    }

    #[inline]
    fn start(&mut self, start: &Start<'_>, inside: bool) -> Result<()> {
        let (kind, footprint) = (start.op.kind(), Footprint::of(&start.op));
        let old_bytes = (kind == OpKind::Resize).then(|| self.size.size_bytes()).flatten();
        let open = Open { event: self.event, kind, footprint, old_bytes };
        if !self.completes {
            self.apply(&open, Promise::Never, Outcome::Done, inside);
        } else if let Some(lost) = self.open.start(start.id, open)? {
            self.apply(&lost, Promise::Never, Outcome::Unfinished, inside);
        }
        Ok(())
    }

    #[inline]
    fn complete(&mut self, event: &Event<'_>, complete: &Complete<'_>, inside: bool) {
        let promise = self.durability.observe(event).unwrap_or(Promise::Never);
        if complete.is_failed_flush() {
            self.layers.decide_all(|promise| self.durability.settle(promise));
        }
        let Some(open) = self.open.complete(complete.id) else {
            // Its start is not in the log, so neither are its bytes.
            self.lost_events |= inside;
            return;
        };
        if complete.status.is_ok() || open.kind != OpKind::Resize {
            self.apply(&open, promise, Outcome::of(complete), inside);
        }
    }

    /// A change that did not succeed may still have taken effect, so a backup needs its bytes.
    #[inline]
    fn apply(&mut self, open: &Open, promise: Promise, outcome: Outcome, inside: bool) {
        const NOTHING: Extent = Extent::new(u64::MAX, 0);
        let (first, rest) = open.footprint.extents().split_first().unwrap_or((&NOTHING, &[]));
        let (moved, rank) = (outcome.moved(*first), open.event.saturating_add(1));
        let (mut extent, succeeded) = (moved.unwrap_or(*first), moved.is_some());
        let (state, rank) = match open.kind {
            OpKind::Read if succeeded => (State::Read, 0),
            OpKind::Read | OpKind::Flush => return,
            OpKind::Write => (State::Written, rank),
            OpKind::WriteZeroes => (State::Zeroed, rank),
            OpKind::Discard => (State::Discarded, rank),
            // What it drops reads as zeros if the disk grows again.
            OpKind::Resize => {
                let old_bytes = open.old_bytes.filter(|_| !self.is_size_stale);
                extent = Extent::between(extent.offset_bytes, old_bytes.unwrap_or(u64::MAX));
                if !succeeded && open.old_bytes.is_none() {
                    // Nothing tells which bytes it may have dropped.
                    self.lost_events |= inside;
                    return;
                }
                if succeeded {
                    (self.unsure_end_bytes, self.is_size_stale) = (Some(0), false);
                }
                (State::Zeroed, rank)
            }
        };
        if !succeeded && open.kind != OpKind::Discard {
            self.unsure_end_bytes = self.unsure_end_bytes.map(|end| end.max(extent.end_bytes()));
        }
        if inside {
            self.layers.add(Layer::new(rank, extent, state, promise));
            for &range in rest {
                self.layers.add(Layer::new(rank, range, state, promise));
            }
        }
    }

    /// Event numbers matter only beside the starts of open requests and the last gap, so all
    /// between two of those become one. Memory then follows the ranges and not the requests.
    fn flatten(&mut self) -> Result<()> {
        let open: Vec<_> = self.open.drain().collect();
        let mut fences: Vec<_> = open.iter().map(|(_, open)| open.event).collect();
        fences.push(self.last_gap_event);
        fences.sort_unstable();
        let latest_like = |event: u64| {
            let fence = fences.get(fences.partition_point(|&fence| fence <= event));
            fence.map_or(self.event, |fence| fence - 1)
        };
        self.layers.flatten(|layer| {
            let rank = layer.rank.checked_sub(1).map_or(0, |at| latest_like(at).saturating_add(1));
            layer.with_rank(rank).with_promise(match self.durability.settle(layer.promise()) {
                Promise::AfterFlush(event) => Promise::AfterFlush(latest_like(event)),
                promise => promise,
            })
        });
        open.into_iter().try_for_each(|(id, open)| self.open.start(id, open).map(drop))
    }

    pub(super) fn finish(mut self) -> Result<DiskMap> {
        for (_, open) in std::mem::take(&mut self.open).drain() {
            self.apply(&open, Promise::Never, Outcome::Unfinished, true);
        }
        self.flatten()?;
        let end_bytes = self
            .size
            .size_bytes()
            .zip(self.unsure_end_bytes)
            .map_or(u64::MAX, |(size, unsure)| size.max(unsure));
        let runs = self.layers.flat.into_iter().filter(|layer| layer.start_bytes < end_bytes);
        let mut extents: Vec<_> = runs
            .map(|layer| Run {
                offset_bytes: layer.start_bytes,
                length_bytes: layer.end_bytes.min(end_bytes) - layer.start_bytes,
                state: layer.state,
                durable: match layer.state {
                    State::Read => None,
                    _ if !self.tells_durability => None,
                    _ if self.durability.is_durable(layer.promise()) => Some(true),
                    State::Discarded => Some(false),
                    _ => (layer.rank > self.last_gap_event).then_some(false),
                },
            })
            .collect();
        extents.dedup_by(|next, last| {
            let joins = last.offset_bytes + last.length_bytes == next.offset_bytes
                && (last.state, last.durable) == (next.state, next.durable);
            last.length_bytes += if joins { next.length_bytes } else { 0 };
            joins
        });
        Ok(DiskMap { extents, complete: !self.lost_events })
    }
}

impl DiskMap {
    /// Reads `source`, without its payloads.
    pub fn of(source: &mut dyn Source, window: Window) -> Result<Self> {
        source.skip_payloads();
        let mut mapper = Mapper::new(source.header());
        walk_one_disk(source, window, |event, inside| mapper.observe(event, inside))?;
        let mut map = mapper.finish()?;
        map.complete &= source.end() != Some(iolog::End::CutOff) && source.doubts().is_empty();
        Ok(map)
    }
}
