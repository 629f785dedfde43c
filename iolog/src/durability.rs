//! When a change is sure to survive a power cut.

use crate::{Body, Event, OpKind};

/// What a completed change needs in order to be durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Promise {
    /// Nothing will do: it failed, or it is a discard, which a device may ignore.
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
#[derive(Clone, Copy, Debug, Default)]
pub struct Durability {
    discards_are_zeroes: bool,
    /// The start of the latest flush that has succeeded.
    flushed_before: u64,
}

impl Durability {
    /// For a log's beginning. With `discards_are_zeroes`, a discard counts as a write-zeroes.
    pub fn new(discards_are_zeroes: bool) -> Self {
        Self { discards_are_zeroes, flushed_before: 0 }
    }

    /// Takes the next event. If that completes a change, it returns what the change is promised.
    #[inline]
    pub fn observe(&mut self, event: &Event<'_>) -> Option<Promise> {
        let Body::Complete(complete) = &event.body else { return None };
        let start = complete.start?;
        if start.op == OpKind::Flush && complete.status.is_ok() {
            self.flushed_before = self.flushed_before.max(start.number);
        }
        start.op.is_change().then_some(match start.op {
            _ if complete.status.is_err() => Promise::Never,
            OpKind::Discard if !self.discards_are_zeroes => Promise::Never,
            _ if start.fua => Promise::Kept,
            _ => Promise::AfterFlush(event.number),
        })
    }

    /// Whether a change with this promise is durable after the events so far.
    #[inline]
    pub fn is_durable(&self, promise: Promise) -> bool {
        match promise {
            Promise::Never => false,
            Promise::Kept => true,
            Promise::AfterFlush(completion) => completion < self.flushed_before,
        }
    }
}
