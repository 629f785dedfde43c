//! What one request does to the bytes or to the size.

use std::sync::Arc;

use iolog::{Context, Extent, OpKind, Promise, RangeMap, Stack};

use super::layer::Bytes;

/// The completion of a request that has none yet.
pub(super) const OPEN: u64 = u64::MAX;

#[derive(Clone)]
pub(super) enum Effect {
    /// The extents are sorted and apart, and lack what a durable request has since covered.
    Overwrite {
        extents: Vec<Extent>,
        bytes: Option<Bytes>,
    },
    Resize(u64),
    /// What a write does to the size. It stands just before that write's `Overwrite`.
    Grow(u64),
}

#[derive(Clone)]
pub(super) struct PendingChange {
    pub(super) id: u64,
    pub(super) op: OpKind,
    /// All that the request named.
    pub(super) span: Extent,
    pub(super) origin: Option<Arc<Context>>,
    pub(super) stack: Option<Arc<Stack>>,
    /// Event numbers.
    pub(super) started: u64,
    pub(super) completed: u64,
    pub(super) promise: Promise,
    pub(super) is_durable: bool,
    /// For the growth of a write that fitted: it counts only once the write is durable.
    pub(super) is_dormant: bool,
    pub(super) effect: Effect,
}

impl PendingChange {
    /// Whether every order has it ahead of `other`.
    pub(super) fn precedes(&self, other: &Self) -> bool {
        self.completed < other.started
            || (self.started == other.started
                && self.size_bytes().is_some()
                && other.is_overwrite())
    }

    /// For a dormant growth that can never wake, and must not hold up a resize for good.
    pub(super) fn cancel_growth(&mut self) {
        self.effect = Effect::Overwrite { extents: Vec::new(), bytes: None };
    }

    pub(super) fn is_overwrite(&self) -> bool {
        matches!(self.effect, Effect::Overwrite { .. })
    }

    pub(super) fn size_bytes(&self) -> Option<u64> {
        match self.effect {
            Effect::Overwrite { .. } => None,
            Effect::Resize(size_bytes) | Effect::Grow(size_bytes) => Some(size_bytes),
        }
    }

    pub(super) fn extents(&self) -> &[Extent] {
        match &self.effect {
            Effect::Overwrite { extents, .. } => extents,
            _ => &[],
        }
    }

    pub(super) fn bytes(&self) -> Option<&Bytes> {
        match &self.effect {
            Effect::Overwrite { bytes, .. } => bytes.as_ref(),
            _ => None,
        }
    }

    pub(super) fn end_bytes(&self) -> u64 {
        self.extents().last().map_or(0, |last| last.end_bytes())
    }

    pub(super) fn within(&self, outer: Extent) -> impl Iterator<Item = Extent> {
        let extents = self.extents();
        let first = extents.partition_point(|extent| extent.end_bytes() <= outer.offset_bytes);
        extents[first..].iter().map_while(move |extent| extent.overlap(outer))
    }

    pub(super) fn trim(&mut self, hidden: &RangeMap<()>) {
        if let Effect::Overwrite { extents, .. } = &mut self.effect {
            let runs = extents.iter().flat_map(|&extent| hidden.cover(extent));
            *extents = runs.filter(|run| run.1.is_none()).map(|run| run.0).collect();
        }
    }

    /// Whether both can come first, and that could matter.
    pub(super) fn races(&self, other: &Self) -> bool {
        !self.precedes(other)
            && !other.precedes(self)
            && match (&self.effect, &other.effect) {
                (Effect::Overwrite { extents, .. }, Effect::Overwrite { .. }) => {
                    extents.iter().any(|&extent| other.within(extent).next().is_some())
                }
                _ => true,
            }
    }
}
