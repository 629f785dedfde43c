//! Follows a log, and stops wherever the power is to be cut.

use std::ops::RangeInclusive;
use std::sync::Arc;

use iolog::state::{Footprint, LiveContexts, Outcome};
use iolog::{
    Body, Content, Context, Durability, Error, Event, Extent, Op, OpKind, Promise, Result, Source,
    Stack, Start,
};

use super::compact::compact;
use super::layer::{Bytes, HashedImage};
use super::pending::{Effect, OPEN, PendingChange};
use super::survey::Survey;

/// Where to cut, as counts of the events that have happened: at each point that matters, and the last.
pub(super) type PointRange = RangeInclusive<u64>;

pub(super) struct Timeline {
    pub(super) image: HashedImage,
    /// What is not yet in `image`, in start order.
    pub(super) changes: Vec<PendingChange>,
    pub(super) events: u64,
    pub(super) mark: Option<Arc<str>>,
    pub(super) discards_are_zeroes: bool,
    durability: Durability,
    /// The size that the program has been told of.
    size_bytes: u64,
    live: LiveContexts<Arc<Context>, Arc<Stack>>,
}

impl Timeline {
    pub(super) fn new(image: HashedImage, discards_are_zeroes: bool) -> Self {
        Self {
            size_bytes: image.layer.size_bytes(),
            image,
            changes: Vec::new(),
            events: 0,
            mark: None,
            discards_are_zeroes,
            durability: Durability::forgetful(discards_are_zeroes),
            live: LiveContexts::default(),
        }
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
            let promise = self.durability.observe(&event);
            let settles = self.settles(&event, promise);
            // Just before a mark too, since a checker may forbid what the mark would allow.
            let is_mark = matches!(event.body, Body::Mark(_));
            if (settles || is_mark || follows_mark)
                && points.contains(&self.events)
                && !visit(&self)?
            {
                return Ok(());
            }
            follows_mark = is_mark;
            self.take(&event, promise, survey);
            if settles {
                for change in &mut self.changes {
                    change.is_durable = self.durability.is_durable(change.promise);
                    change.is_dormant &= !change.is_durable;
                }
                compact(&mut self.changes, &mut self.image)?;
            }
        }
        visit(&self).map(drop)
    }

    /// Whether this event, which `durability` has seen, makes something durable.
    fn settles(&self, event: &Event<'_>, promise: Option<Promise>) -> bool {
        let is_flush = matches!(&event.body, Body::Complete(complete)
            if complete.start.is_some_and(|start| start.op == OpKind::Flush));
        let is_due = |change: &PendingChange| {
            !change.is_durable && self.durability.is_durable(change.promise)
        };
        promise == Some(Promise::Kept) || (is_flush && self.changes.iter().any(is_due))
    }

    fn take(&mut self, event: &Event<'_>, promise: Option<Promise>, survey: &Survey) {
        self.events = event.number.saturating_add(1);
        match &event.body {
            Body::Start(start) if start.op.kind().is_change() => {
                self.start(event.number, start, survey.short_bytes.get(&event.number).copied());
            }
            Body::Complete(complete) if complete.is_failed_flush() => {
                for change in self.changes.iter_mut().filter(|change| change.completed != OPEN) {
                    change.promise = self.durability.settle(change.promise);
                    if change.is_dormant && change.promise == Promise::Never {
                        change.cancel_growth();
                    }
                }
            }
            Body::Complete(complete) => {
                let Some((start, promise)) = complete.start.zip(promise) else { return };
                let first = self.changes.partition_point(|change| change.started < start.number);
                let own = self.changes[first..].iter_mut();
                for change in own.take_while(|change| change.started == start.number) {
                    (change.completed, change.promise) = (event.number, promise);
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
            Body::Mark(name) => self.mark = Some((*name).into()),
            other => self.live.observe(
                other,
                |context| Arc::new(context.clone()),
                |stack| Arc::new(stack.clone()),
            ),
        }
    }

    fn start(&mut self, number: u64, start: &Start<'_>, short_bytes: Option<u64>) {
        let footprint = Footprint::of(&start.op);
        let moved = footprint.moved(short_bytes.map_or(Outcome::Done, Outcome::Short));
        let extents: Vec<Extent> = moved.filter(|extent| !extent.is_empty()).collect();
        let span = match (start.op, extents.first().zip(extents.last())) {
            (Op::Resize { size_bytes }, _) => Extent::new(size_bytes, 0),
            (_, Some((first, last))) => Extent::between(first.offset_bytes, last.end_bytes()),
            (_, None) => return,
        };
        let (origin, stack) = (self.live.context_of(start), self.live.stack_of(start));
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
