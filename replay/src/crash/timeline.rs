//! Follows a log, and stops wherever the power is to be cut.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use iolog::internal::StackTable;
use iolog::{
    Body, Content, Context, Durability, Error, Event, Extent, Op, OpKind, Promise, RangeMap,
    Result, Source, Stack, Start,
};

use super::fold::fold;
use super::item::{Effect, Item, OPEN};
use super::layer::{Bytes, Hashed};
use super::survey::Survey;

/// Where to cut, as counts of the events that have happened: at each point that matters, and the last.
pub(super) type Cuts = RangeInclusive<u64>;

pub(super) struct Timeline {
    pub(super) image: Hashed,
    /// What is not yet in `image`, in start order.
    pub(super) items: Vec<Item>,
    pub(super) events: u64,
    pub(super) mark: Option<Arc<str>>,
    pub(super) discards_are_zeroes: bool,
    durability: Durability,
    /// The size that the program has been told of.
    size_bytes: u64,
    contexts: HashMap<u32, Arc<Context>>,
    stacks: StackTable<Arc<Stack>>,
}

impl Timeline {
    pub(super) fn new(image: Hashed, discards_are_zeroes: bool) -> Self {
        Self {
            size_bytes: image.layer.size_bytes(),
            image,
            items: Vec::new(),
            events: 0,
            mark: None,
            discards_are_zeroes,
            durability: Durability::forgetful(discards_are_zeroes),
            contexts: HashMap::new(),
            stacks: StackTable::default(),
        }
    }

    /// Calls `visit` at each cut, for as long as it returns true.
    pub(super) fn run(
        mut self,
        source: &mut dyn Source,
        survey: &Survey,
        cuts: Cuts,
        visit: &mut dyn FnMut(&Self) -> Result<bool>,
    ) -> Result<()> {
        let mut follows_mark = false;
        while self.events < *cuts.end() {
            let Some(event) = source.next_event()? else {
                return Err(Error::damaged("the log became shorter while it was being read"));
            };
            let promise = self.durability.observe(&event);
            let settles = self.settles(&event, promise);
            // Just before a mark too, since a checker may forbid what the mark would allow.
            let is_mark = matches!(event.body, Body::Mark(_));
            if (settles || is_mark || follows_mark) && cuts.contains(&self.events) && !visit(&self)?
            {
                return Ok(());
            }
            follows_mark = is_mark;
            self.take(&event, promise, survey);
            if settles {
                for item in &mut self.items {
                    item.is_durable = self.durability.is_durable(item.promise);
                    item.is_dormant &= !item.is_durable;
                }
                fold(&mut self.items, &mut self.image)?;
            }
        }
        visit(&self).map(drop)
    }

    /// Whether this event, which `durability` has seen, makes something durable.
    fn settles(&self, event: &Event<'_>, promise: Option<Promise>) -> bool {
        let is_flush = matches!(&event.body, Body::Complete(complete)
            if complete.start.is_some_and(|start| start.op == OpKind::Flush));
        let is_due = |item: &Item| !item.is_durable && self.durability.is_durable(item.promise);
        promise == Some(Promise::Kept) || (is_flush && self.items.iter().any(is_due))
    }

    fn take(&mut self, event: &Event<'_>, promise: Option<Promise>, survey: &Survey) {
        self.events = event.number.saturating_add(1);
        match &event.body {
            Body::Start(start) if start.op.kind().is_change() => {
                self.start(event.number, start, survey.short_bytes.get(&event.number).copied());
            }
            Body::Complete(complete) if complete.is_failed_flush() => {
                for item in self.items.iter_mut().filter(|item| item.completed != OPEN) {
                    item.promise = self.durability.settle(item.promise);
                    if item.is_dormant && item.promise == Promise::Never {
                        item.cancel_growth();
                    }
                }
            }
            Body::Complete(complete) => {
                let Some((start, promise)) = complete.start.zip(promise) else { return };
                let first = self.items.partition_point(|item| item.started < start.number);
                let own = self.items[first..].iter_mut();
                for item in own.take_while(|item| item.started == start.number) {
                    (item.completed, item.promise) = (event.number, promise);
                    match item.effect {
                        Effect::Grow(_) if complete.status.is_err() && item.is_dormant => {
                            item.cancel_growth()
                        }
                        _ if complete.status.is_err() => {}
                        Effect::Resize(size_bytes) => self.size_bytes = size_bytes,
                        Effect::Grow(size_bytes) if !item.is_dormant => {
                            self.size_bytes = self.size_bytes.max(size_bytes);
                        }
                        _ => {}
                    }
                }
            }
            Body::Mark(name) => self.mark = Some((*name).into()),
            Body::Context(context) => {
                self.contexts.insert(context.id, Arc::new((*context).clone()));
            }
            Body::Stack(stack) => self.stacks.insert(stack.id, Arc::new((*stack).clone())),
            Body::Exit(exit) => self.contexts.retain(|_, context| context.pid != Some(exit.pid)),
            _ => {}
        }
    }

    fn start(&mut self, number: u64, start: &Start<'_>, short_bytes: Option<u64>) {
        let mut ranges = RangeMap::new();
        for extent in start.op.extents() {
            let moved_bytes = extent.length_bytes.min(short_bytes.unwrap_or(u64::MAX));
            ranges.insert(Extent::new(extent.offset_bytes, moved_bytes), ());
        }
        let extents: Vec<Extent> = ranges.iter().map(|run| run.0).collect();
        let span = match (start.op, extents.first().zip(extents.last())) {
            (Op::Resize { size_bytes }, _) => Extent::new(size_bytes, 0),
            (_, Some((first, last))) => Extent::between(first.offset_bytes, last.end_bytes()),
            (_, None) => return,
        };
        let origin = start.flags.origin.and_then(|id| self.contexts.get(&id));
        let stack = self.stacks.get(start.stack);
        let item = |effect, is_dormant| Item {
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
                return self.items.push(item(Effect::Resize(size_bytes), false));
            }
            Op::Discard(_) => {}
            _ => self.items.push(item(Effect::Grow(span.end_bytes()), span.fits(self.size_bytes))),
        }
        let bytes = match start.content {
            Content::Data(data) => Bytes::new(span.offset_bytes, data),
            _ => None,
        };
        self.items.push(item(Effect::Paint { extents, bytes }, false));
    }
}
