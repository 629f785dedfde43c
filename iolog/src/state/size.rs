//! A disk's size after some of a log's requests.

use std::collections::BTreeMap;

use super::Outcome;
use crate::{Body, Complete, Event, Extent, Header, Op, Ordering};

/// The size that resizes and extending writes leave when they are applied in start order.
///
/// One that failed does nothing, a short write reaches as far as it got, and one that is still open
/// counts as applied whole.
#[derive(Clone, Debug, Default)]
pub struct SizeTracker {
    has_completions: bool,
    /// The size before the first open step.
    settled_bytes: Option<u64>,
    /// By start number. Neighbours that have both ended are joined, so open requests bound these.
    steps: BTreeMap<u64, Step>,
    resize_count: usize,
}

/// Sets the size, if it says to what, and then makes it at least `min_bytes`.
#[derive(Clone, Copy, Debug, Default)]
struct Step {
    set_bytes: Option<u64>,
    min_bytes: u64,
    /// Where the request begins, for as long as it is open.
    open_at_bytes: Option<u64>,
}

impl Step {
    fn apply(&self, size_bytes: Option<u64>) -> Option<u64> {
        Some(self.set_bytes.or(size_bytes)?.max(self.min_bytes))
    }

    fn then(self, next: Self) -> Self {
        match next.set_bytes {
            Some(_) => next,
            None => Self { min_bytes: self.min_bytes.max(next.min_bytes), ..self },
        }
    }
}

impl SizeTracker {
    /// For the beginning of a log with this header.
    pub fn new(header: &Header) -> Self {
        Self {
            has_completions: header.ordering != Ordering::StartsOnly,
            settled_bytes: header.disk_size_bytes,
            steps: BTreeMap::new(),
            resize_count: 0,
        }
    }

    /// Takes the next event.
    #[inline]
    pub fn observe(&mut self, event: &Event<'_>) {
        match &event.body {
            Body::Start(start) => self.start(event.number, &start.op),
            Body::Complete(complete @ Complete { start: Some(start), .. }) => {
                self.complete(start.number, complete);
            }
            _ => {}
        }
    }

    /// Takes a start that is no event. `number` must be higher for each.
    #[inline]
    pub fn start(&mut self, number: u64, op: &Op<'_>) {
        let step = match *op {
            Op::Resize { size_bytes } => {
                Step { set_bytes: Some(size_bytes), min_bytes: 0, open_at_bytes: Some(0) }
            }
            Op::Write(extent) if self.may_grow(extent) => Step {
                set_bytes: None,
                min_bytes: extent.end_bytes(),
                open_at_bytes: Some(extent.offset_bytes),
            },
            _ => return,
        };
        if self.has_completions {
            self.insert(number, step);
        } else {
            self.settled_bytes = step.apply(self.settled_bytes);
        }
    }

    #[inline]
    fn may_grow(&self, write: Extent) -> bool {
        let is_past_end = self.settled_bytes.is_some_and(|size_bytes| !write.fits(size_bytes));
        !write.is_empty() && (is_past_end || self.resize_count > 0)
    }

    /// Takes the completion of the start that was given `number`.
    #[inline]
    pub fn complete(&mut self, number: u64, complete: &Complete<'_>) {
        if self.steps.get(&number).is_some_and(|step| step.open_at_bytes.is_some()) {
            self.end(number, complete);
        }
    }

    fn end(&mut self, number: u64, complete: &Complete<'_>) {
        let mut step = self.remove(number);
        let asked = Extent::between(step.open_at_bytes.take().unwrap_or(0), step.min_bytes);
        match Outcome::of(complete).moved(asked) {
            Some(moved) => step.min_bytes = if moved.is_empty() { 0 } else { moved.end_bytes() },
            None if Outcome::of(complete) == Outcome::Unfinished => {}
            None => step = Step::default(),
        }
        let if_ended = |(&at, step): (&u64, &Step)| step.open_at_bytes.is_none().then_some(at);
        if let Some(next) = self.steps.range(number..).next().and_then(if_ended) {
            step = step.then(self.remove(next));
        }
        match self.steps.range(..number).next_back().map(if_ended) {
            None => self.settled_bytes = step.apply(self.settled_bytes),
            Some(None) => self.insert(number, step),
            Some(Some(previous)) => {
                let step = self.remove(previous).then(step);
                self.insert(number, step);
            }
        }
    }

    fn insert(&mut self, number: u64, step: Step) {
        self.resize_count += usize::from(step.set_bytes.is_some());
        self.steps.insert(number, step);
    }

    fn remove(&mut self, number: u64) -> Step {
        let step = self.steps.remove(&number).unwrap_or_default();
        self.resize_count -= usize::from(step.set_bytes.is_some());
        step
    }

    /// The size by now, or `None` while the log has not told it.
    pub fn size_bytes(&self) -> Option<u64> {
        let mut all = Step::default();
        // From the back, since nothing before the last resize matters.
        for step in self.steps.values().rev() {
            all = step.then(all);
            if all.set_bytes.is_some() {
                break;
            }
        }
        all.apply(self.settled_bytes)
    }
}
