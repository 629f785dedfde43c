//! Follows a log, and stops wherever the power is to be cut.

use std::ops::RangeInclusive;
use std::sync::Arc;

use iolog::state::{Footprint, LiveContexts, Outcome};
use iolog::{
    Body, Complete, Content, Context, Durability, Error, Event, Extent, Op, OpKind, Promise,
    Result, Source, Stack, Start,
};

use super::compact::compact;
use super::layer::{Bytes, HashedImage};
use super::pending::{Effect, OPEN, PendingChange};
use super::survey::Survey;

/// Where to cut, as counts of the events that have happened: at each point that matters, and the last.
pub(super) type PointRange = RangeInclusive<u64>;

type Live = LiveContexts<Arc<Context>, Arc<Stack>>;

pub(super) struct Timeline {
    /// By device id.
    pub(super) disks: Vec<DiskTimeline>,
    pub(super) events: u64,
    pub(super) mark: Option<Arc<str>>,
    pub(super) discards_are_zeroes: bool,
    live: Live,
}

/// A flush covers its own disk alone, so each has its own changes at risk.
pub(super) struct DiskTimeline {
    pub(super) name: Arc<str>,
    pub(super) image: HashedImage,
    /// What is not yet in `image`, in start order.
    pub(super) changes: Vec<PendingChange>,
    durability: Durability,
    /// The size that the program has been told of.
    size_bytes: u64,
}

/// Each disk's name and contents, by device id.
pub(super) type Images = Vec<(Arc<str>, HashedImage)>;

impl Timeline {
    pub(super) fn new(images: Images, discards_are_zeroes: bool) -> Self {
        let disk = |(name, image): (_, HashedImage)| DiskTimeline {
            name,
            size_bytes: image.layer.size_bytes(),
            image,
            changes: Vec::new(),
            durability: Durability::forgetful(discards_are_zeroes),
        };
        let disks = images.into_iter().map(disk).collect();
        Self { disks, events: 0, mark: None, discards_are_zeroes, live: Live::default() }
    }

    /// Calls `visit` at each cut, for as long as it returns true.
    pub(super) fn run(
        mut self,
        source: &mut dyn Source,
        survey: &Survey,
        points: PointRange,
        visit: &mut dyn FnMut(&Self) -> Result<bool>,
    ) -> Result<()> {
        let mut follows_mark = false;
        while self.events < *points.end() {
            let Some(event) = source.next_event()? else {
                return Err(Error::damaged("the log became shorter while it was being read"));
            };
            let id = event.device().unwrap_or(0) as usize;
            let disk = self
                .disks
                .get_mut(id)
                .ok_or_else(|| Error::damaged("the log changed while it was being read"))?;
            let promise = disk.durability.observe(&event);
            let settles = disk.settles(&event, promise);
            // Just before a mark too, since a checker may forbid what the mark would allow.
            let is_mark = matches!(event.body, Body::Mark(_));
            if (settles || is_mark || follows_mark)
                && points.contains(&self.events)
                && !visit(&self)?
            {
                return Ok(());
            }
            (follows_mark, self.events) = (is_mark, event.number.saturating_add(1));
            let disk = &mut self.disks[id];
            match &event.body {
                Body::Start(start) if start.op.kind().is_change() => {
                    disk.start(
                        event.number,
                        start,
                        survey.short_bytes.get(&event.number).copied(),
                        &self.live,
                    );
                }
                Body::Complete(complete) => disk.complete(event.number, complete, promise),
                Body::Mark(name) => self.mark = Some((*name).into()),
                other => self.live.observe(
                    other,
                    |context| Arc::new(context.clone()),
                    |stack| Arc::new(stack.clone()),
                ),
            }
            if settles {
                for change in &mut disk.changes {
                    change.is_durable = disk.durability.is_durable(change.promise);
                    change.is_dormant &= !change.is_durable;
                }
                compact(&mut disk.changes, &mut disk.image)?;
            }
        }
        visit(&self).map(drop)
    }
}

impl DiskTimeline {
    /// Whether this event, which `durability` has seen, makes something durable.
    fn settles(&self, event: &Event<'_>, promise: Option<Promise>) -> bool {
        let is_flush = matches!(&event.body, Body::Complete(complete)
            if complete.start.is_some_and(|start| start.op == OpKind::Flush));
        let is_due = |change: &PendingChange| {
            !change.is_durable && self.durability.is_durable(change.promise)
        };
        promise == Some(Promise::Kept) || (is_flush && self.changes.iter().any(is_due))
    }

    fn complete(&mut self, number: u64, complete: &Complete<'_>, promise: Option<Promise>) {
        if complete.is_failed_flush() {
            for change in self.changes.iter_mut().filter(|change| change.completed != OPEN) {
                change.promise = self.durability.settle(change.promise);
                if change.is_dormant && change.promise == Promise::Never {
                    change.cancel_growth();
                }
            }
        }
        let Some((start, promise)) = complete.start.zip(promise) else { return };
        let first = self.changes.partition_point(|change| change.started < start.number);
        let own = self.changes[first..].iter_mut();
        for change in own.take_while(|change| change.started == start.number) {
            (change.completed, change.promise) = (number, promise);
            match change.effect {
                Effect::Grow(_) if complete.status.is_err() && change.is_dormant => {
                    change.cancel_growth()
                }
                _ if complete.status.is_err() => {}
                Effect::Resize(size_bytes) => self.size_bytes = size_bytes,
                Effect::Grow(size_bytes) if !change.is_dormant => {
                    self.size_bytes = self.size_bytes.max(size_bytes);
                }
                _ => {}
            }
        }
    }

    fn start(&mut self, number: u64, start: &Start<'_>, short_bytes: Option<u64>, live: &Live) {
        let footprint = Footprint::of(&start.op);
        let moved = footprint.moved(short_bytes.map_or(Outcome::Done, Outcome::Short));
        let extents: Vec<Extent> = moved.filter(|extent| !extent.is_empty()).collect();
        let span = match (start.op, extents.first().zip(extents.last())) {
            (Op::Resize { size_bytes }, _) => Extent::new(size_bytes, 0),
            (_, Some((first, last))) => Extent::between(first.offset_bytes, last.end_bytes()),
            (_, None) => return,
        };
        let (origin, stack) = (live.context_of(start), live.stack_of(start));
        let change = |effect, is_dormant| PendingChange {
            id: start.id,
            op: start.op.kind(),
            span,
            origin: origin.cloned(),
            stack: stack.cloned(),
            started: number,
            completed: OPEN,
            promise: Promise::Never,
            is_durable: false,
            is_dormant,
            effect,
        };
        match start.op {
            Op::Resize { size_bytes } => {
                return self.changes.push(change(Effect::Resize(size_bytes), false));
            }
            Op::Discard(_) => {}
            _ => self
                .changes
                .push(change(Effect::Grow(span.end_bytes()), span.fits(self.size_bytes))),
        }
        let bytes = match start.content {
            Content::Data(data) => Bytes::new(span.offset_bytes, data),
            _ => None,
        };
        self.changes.push(change(Effect::Overwrite { extents, bytes }, false));
    }
}
