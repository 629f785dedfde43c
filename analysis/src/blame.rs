//! Everything that touched some bytes.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use iolog::state::SizeTracker;
use iolog::{
    Body, Complete, Durability, Event, Extent, Header, Op, OpKind, Ordering, Pairing, Promise,
    Result, Source, Window,
};
use serde::Serialize;

use crate::request::{Attribution, Request};
use crate::walk::{tells_durability, walk_one_disk};

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// It succeeded.
    Ok,
    /// It failed.
    Failed,
    /// It was still in flight at the window's end.
    Unfinished,
    /// The log has no completions, or may have lost this one.
    Unknown,
}

/// The completion that made a change durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Durable {
    /// The id of the flush, or of the change itself if it had FUA.
    pub id: u64,
    /// The completion's event number.
    pub event: u64,
    /// Its time.
    pub time_ns: Option<u64>,
    /// Whether a gap came first, in which an earlier flush may have been lost.
    pub after_gap: bool,
}

/// A request that named the bytes, and what became of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Touch {
    /// Which.
    #[serde(flatten)]
    pub request: Request,
    /// The first mark after its start.
    pub next_mark: Option<Arc<str>>,
    /// How it ended.
    pub status: Outcome,
    /// The name of its error.
    pub error: Option<String>,
    /// The bytes moved, if the log gives a number. A short transfer may have missed the bytes.
    #[serde(rename = "transferred")]
    pub transferred_bytes: Option<u64>,
    /// How long it took.
    pub latency_ns: Option<u64>,
    /// Whether it is durable at the window's end. `None` for a read, or if the log cannot tell.
    pub durable: Option<bool>,
    /// When it became so.
    pub durable_at: Option<Durable>,
    /// The id of a flush that failed before it was durable, after which no flush can make it so.
    pub failed_flush: Option<u64>,
}

/// The history of some bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Blame {
    /// The requests that name them and are in flight at any time in the window, in log order.
    pub history: Vec<Touch>,
    /// Places where events were lost, which may have touched them too.
    pub gaps: u64,
}

impl Blame {
    /// Reads `source`, without its payloads.
    pub fn of(source: &mut dyn Source, window: Window, bytes: Extent) -> Result<Self> {
        source.skip_payloads();
        let header = source.header();
        let (ordering, tells_durability) = (header.ordering, tells_durability(header));
        let mut size = SizeTracker::new(header);
        let mut sizeless = Header::default();
        sizeless.ordering = ordering;
        let mut attribution = Attribution::default();
        let mut tracker =
            Tracker { durability: Durability::forgetful(false), ..Tracker::default() };
        walk_one_disk(source, window, |event, inside| {
            if inside && !tracker.earlier.is_empty() {
                let mut open = std::mem::take(&mut tracker.earlier).into_values();
                open.try_for_each(|touch| tracker.start(touch))?;
            }
            match &event.body {
                Body::Start(start) if touches(&start.op, bytes, &size) => {
                    let touch =
                        Touch::new(attribution.request(event, start), ordering, tells_durability);
                    if inside {
                        tracker.start(touch)?;
                    } else if touch.status == Outcome::Unfinished {
                        tracker.earlier.insert(event.number, touch);
                    }
                }
                Body::Start(_) => {}
                Body::Complete(complete) => {
                    tracker.lacks_starts |= inside && complete.start.is_none();
                    tracker.complete(event, complete, ordering);
                }
                Body::Gap(_) => {
                    tracker.blame.gaps += u64::from(inside);
                    (tracker.last_gap_event, size) = (event.number, SizeTracker::new(&sizeless));
                }
                Body::Mark(_) => {
                    attribution.observe(event);
                    let all = tracker.earlier.values_mut().chain(&mut tracker.blame.history);
                    for touch in all.rev().take_while(|touch| touch.next_mark.is_none()) {
                        touch.next_mark.clone_from(&attribution.mark);
                    }
                }
                _ => attribution.observe(event),
            }
            size.observe(event);
            Ok(())
        })?;
        Ok(tracker.finish())
    }
}

impl Touch {
    fn new(request: Request, ordering: Ordering, tells_durability: bool) -> Self {
        let completes = ordering != Ordering::StartsOnly;
        Self {
            next_mark: None,
            status: if completes { Outcome::Unfinished } else { Outcome::Unknown },
            error: None,
            transferred_bytes: None,
            latency_ns: None,
            durable: (tells_durability && request.op.is_change()).then_some(false),
            durable_at: None,
            failed_flush: None,
            request,
        }
    }
}

/// A resize touches the bytes between two sizes.
#[inline]
fn touches(op: &Op<'_>, bytes: Extent, size: &SizeTracker) -> bool {
    if let Op::Resize { size_bytes: new } = *op {
        let old = size.size_bytes().unwrap_or(u64::MAX);
        return Extent::between(old.min(new), old.max(new)).overlap(bytes).is_some();
    }
    op.extents().iter().any(|extent| extent.overlap(bytes).is_some())
}

#[derive(Default)]
struct Tracker {
    blame: Blame,
    /// Until the window opens, the requests in flight by start event.
    earlier: BTreeMap<u64, Touch>,
    /// Whether a request completed whose start, and so whose bytes, the log lacks.
    lacks_starts: bool,
    /// Places in the history.
    open: Pairing<usize>,
    /// In order of completion, which is the order in which flushes reach them.
    unflushed: VecDeque<(usize, Promise)>,
    durability: Durability,
    last_gap_event: u64,
}

impl Tracker {
    fn start(&mut self, touch: Touch) -> Result<()> {
        if touch.status == Outcome::Unfinished {
            self.open.start(touch.request.id, self.blame.history.len())?;
        }
        self.blame.history.push(touch);
        Ok(())
    }

    #[inline]
    fn complete(&mut self, event: &Event<'_>, complete: &Complete<'_>, ordering: Ordering) {
        if let Some(start) = complete.start.filter(|_| !self.earlier.is_empty()) {
            self.earlier.remove(&start.number);
        }
        let promise = self.durability.observe(event);
        let keep = |touch: &mut Touch, after_gap| {
            let (id, time_ns) = (complete.id, event.time_ns);
            touch.durable_at = Some(Durable { id, event: event.number, time_ns, after_gap });
            touch.durable = Some(true);
        };
        while let Some(&(index, promise)) = self.unflushed.front()
            && self.durability.settle(promise) != promise
        {
            let touch = &mut self.blame.history[index];
            if self.durability.is_durable(promise) {
                keep(touch, touch.request.event < self.last_gap_event);
            } else {
                touch.failed_flush = Some(complete.id);
            }
            self.unflushed.pop_front();
        }
        let Some(index) = self.open.complete(complete.id) else { return };
        let touch = &mut self.blame.history[index];
        // After a gap the id may belong to another request.
        if complete.start.is_none_or(|start| start.number != touch.request.event) {
            return;
        }
        touch.status = if complete.status.is_ok() { Outcome::Ok } else { Outcome::Failed };
        touch.error = complete.status.err().map(|errno| errno.to_string());
        touch.transferred_bytes = complete.transferred_bytes;
        touch.latency_ns = event.duration_ns().filter(|_| ordering == Ordering::Paired);
        match promise {
            Some(Promise::Kept) => keep(touch, false),
            Some(waiting @ Promise::AfterFlush(_)) => self.unflushed.push_back((index, waiting)),
            _ => {}
        }
    }

    fn finish(mut self) -> Blame {
        self.blame.gaps = self.blame.gaps.max(self.lacks_starts.into());
        let history = self.blame.history.iter_mut();
        for touch in history.take_while(|touch| touch.request.event < self.last_gap_event) {
            if touch.status == Outcome::Unfinished {
                touch.status = Outcome::Unknown;
            }
            let is_lost = touch.status == Outcome::Failed || touch.failed_flush.is_some();
            if !is_lost && touch.request.op != OpKind::Discard {
                touch.durable = touch.durable.filter(|&durable| durable);
            }
        }
        self.blame
    }
}
