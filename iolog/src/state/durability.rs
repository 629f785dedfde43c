//! When a change is sure to survive a power cut.

use crate::{Body, Event, OpKind};

/// What a completed change needs in order to be durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Promise {
    /// Nothing will do: it failed, or it is a discard, which a device may ignore, or a flush that
    /// had to cover it failed.
    Never,
    /// Nothing more: it had FUA.
    Kept,
    /// A flush that starts after this event, its completion, and succeeds.
    AfterFlush(u64),
}

/// Follows a log's flushes, and tells which changes are durable by now.
///
/// A write, write-zeroes or resize is durable if it has succeeded, and either it had FUA or a flush
/// that started after its completion has succeeded. FUA says nothing of any other request.
///
/// A failed flush may have dropped any change that had completed and was not durable yet, so no later
/// flush makes such a change durable. To remember that and stay `Copy`, it takes 24 bytes for good
/// each time that a flush fails again after one has succeeded.
#[derive(Clone, Copy, Debug, Default)]
pub struct Durability {
    discards_are_zeroes: bool,
    /// The start of the latest flush that has succeeded.
    flushed_before: u64,
    lost: LostRun,
    forgets_earlier_runs: bool,
}

/// A run of events whose completions a failed flush has lost.
#[derive(Clone, Copy, Default)]
struct LostRun {
    first: u64,
    past_last: u64,
    earlier: Option<&'static LostRun>,
}

impl std::fmt::Debug for LostRun {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        (self.first..self.past_last).fmt(f)
    }
}

impl Durability {
    /// For a log's beginning. With `discards_are_zeroes`, a discard counts as a write-zeroes.
    pub fn new(discards_are_zeroes: bool) -> Self {
        Self { discards_are_zeroes, ..Self::default() }
    }

    /// Takes no memory, for a caller that [settles](Self::settle) all its promises at each failed flush.
    pub fn forgetful(discards_are_zeroes: bool) -> Self {
        Self { forgets_earlier_runs: true, ..Self::new(discards_are_zeroes) }
    }

    /// Takes the next event. If that completes a change, it returns what the change is promised.
    #[inline]
    pub fn observe(&mut self, event: &Event<'_>) -> Option<Promise> {
        let Body::Complete(complete) = &event.body else { return None };
        let start = complete.start?;
        if start.op == OpKind::Flush && complete.status.is_ok() {
            self.flushed_before = self.flushed_before.max(start.number);
        } else if complete.is_failed_flush() {
            self.lose_until(event.number);
        }
        start.op.is_change().then_some(match start.op {
            _ if complete.status.is_err() => Promise::Never,
            OpKind::Discard if !self.discards_are_zeroes => Promise::Never,
            _ if start.fua => Promise::Kept,
            _ => Promise::AfterFlush(event.number),
        })
    }

    #[cold]
    fn lose_until(&mut self, number: u64) {
        if self.flushed_before > self.lost.past_last {
            let is_kept = self.lost.past_last > 0 && !self.forgets_earlier_runs;
            self.lost.earlier = is_kept.then(|| &*Box::leak(Box::new(self.lost)));
            self.lost.first = self.flushed_before;
        }
        self.lost.past_last = number;
    }

    /// Whether a change with this promise is durable after the events so far.
    #[inline]
    pub fn is_durable(&self, promise: Promise) -> bool {
        self.settle(promise) == Promise::Kept
    }

    /// What the events so far have made of a promise: it is kept, is broken for good, or still waits.
    #[inline]
    pub fn settle(&self, promise: Promise) -> Promise {
        let Promise::AfterFlush(completion) = promise else { return promise };
        let runs = std::iter::successors(Some(&self.lost), |run| run.earlier);
        match runs.take_while(|run| completion < run.past_last).any(|run| run.first <= completion) {
            true => Promise::Never,
            false if completion < self.flushed_before => Promise::Kept,
            false => promise,
        }
    }
}
