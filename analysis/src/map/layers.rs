//! Lays ranges over each other, and keeps the top one at each byte.
//!
//! It works in sorted batches. A `RangeMap` would pay a tree search for every request, and nothing
//! here is looked up before the end.

use std::collections::BinaryHeap;

use iolog::Promise;

use super::State;

const MIN_BATCH: usize = 1 << 15;

/// What one request did to some bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Layer {
    /// The higher one is on top: 0 for a read, and for a change one more than its start event.
    /// It comes first so that it decides the order.
    pub(super) rank: u64,
    pub(super) start_bytes: u64,
    pub(super) end_bytes: u64,
    /// A [`Promise`] in half the room, which makes sorting faster.
    promise: u64,
    pub(super) state: State,
}

impl Layer {
    pub(super) fn new(rank: u64, bytes: iolog::Extent, state: State, promise: Promise) -> Self {
        let (start_bytes, end_bytes) = (bytes.offset_bytes, bytes.end_bytes());
        Self { rank, start_bytes, end_bytes, promise: 0, state }.with_promise(promise)
    }

    pub(super) fn with_rank(self, rank: u64) -> Self {
        Self { rank, ..self }
    }

    pub(super) fn with_promise(self, promise: Promise) -> Self {
        let promise = match promise {
            Promise::Never => u64::MAX,
            Promise::Kept => u64::MAX - 1,
            Promise::AfterFlush(event) => event,
        };
        Self { promise, ..self }
    }

    pub(super) fn promise(&self) -> Promise {
        match u64::MAX - self.promise {
            0 => Promise::Never,
            1 => Promise::Kept,
            _ => Promise::AfterFlush(self.promise),
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Layers {
    /// In disk order and apart.
    pub(super) flat: Vec<Layer>,
    fresh: Vec<Layer>,
    /// How many layers, counting the flat ones first, are known to wait for no flush.
    settled_count: usize,
}

impl Layers {
    #[inline]
    pub(super) fn add(&mut self, layer: Layer) {
        if layer.start_bytes < layer.end_bytes {
            self.fresh.push(layer);
        }
    }

    /// Whether enough has come to pay for flattening, which also visits each open request.
    #[inline]
    pub(super) fn is_due(&self, open_requests: usize) -> bool {
        self.fresh.len() >= self.flat.len() + open_requests + MIN_BATCH
    }

    /// For when a flush has failed, which decides every promise so far.
    pub(super) fn decide_all(&mut self, decide: impl Fn(Promise) -> Promise) {
        for layer in self.flat.iter_mut().chain(&mut self.fresh).skip(self.settled_count) {
            *layer = layer.with_promise(decide(layer.promise()));
        }
        self.settled_count = self.flat.len() + self.fresh.len();
    }

    /// `settle` takes from a layer what no longer matters, so that neighbours can merge.
    pub(super) fn flatten(&mut self, settle: impl Fn(Layer) -> Layer) {
        self.fresh.sort_unstable_by_key(|layer| layer.start_bytes);
        let old = std::mem::take(&mut self.flat);
        self.flat.reserve(old.len() + self.fresh.len());
        let (mut old, mut fresh) = (&old[..], &self.fresh[..]);
        let (mut covering, mut at_bytes) = (BinaryHeap::<Layer>::new(), 0);
        loop {
            let next = match (old.first(), fresh.first()) {
                (Some(a), Some(b)) if a.start_bytes <= b.start_bytes => old.split_off_first(),
                (_, Some(_)) => fresh.split_off_first(),
                (_, None) => old.split_off_first(),
            };
            let limit_bytes = next.map_or(u64::MAX, |next| next.start_bytes);
            while let Some(&top) = covering.peek() {
                let end_bytes = top.end_bytes.min(limit_bytes);
                if at_bytes < end_bytes {
                    append(
                        &mut self.flat,
                        Layer { start_bytes: at_bytes, end_bytes, ..settle(top) },
                    );
                    at_bytes = end_bytes;
                }
                if top.end_bytes > limit_bytes {
                    break;
                }
                covering.pop();
            }
            let Some(&next) = next else { break };
            at_bytes = next.start_bytes;
            covering.push(next);
        }
        self.fresh.clear();
        self.settled_count = 0;
    }
}

#[inline]
fn append(flat: &mut Vec<Layer>, layer: Layer) {
    let look = |layer: &Layer| (layer.rank, layer.promise, layer.state);
    match flat.last_mut() {
        Some(last) if last.end_bytes == layer.start_bytes && look(last) == look(&layer) => {
            last.end_bytes = layer.end_bytes;
        }
        _ => flat.push(layer),
    }
}
