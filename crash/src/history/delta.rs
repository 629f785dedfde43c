//! What a run of changes does to the disks, whatever they held before.

use std::sync::Arc;

use iolog::{Extent, OpKind, RangeMap};

use super::changes::Change;
use crate::layer::{Layer, Patch};

/// Patches go into the map this many at a time and in disk order, which spares most cache misses.
const BATCH_PATCHES: usize = 1 << 17;

#[derive(Default)]
struct Delta {
    /// Each with its place in time.
    batch: Vec<(Extent, usize, Option<Patch>)>,
    patches: RangeMap<Option<Patch>>,
    /// The last resize, and how far writes have reached since.
    set_bytes: Option<u64>,
    min_bytes: u64,
}

impl Delta {
    fn patch(&mut self, extent: Extent, patch: Option<Patch>) {
        self.batch.push((extent, self.batch.len(), patch));
        if self.batch.len() == BATCH_PATCHES {
            self.take_batch();
        }
    }

    fn take_batch(&mut self) {
        self.batch.sort_unstable_by_key(|patch| patch.0.offset_bytes);
        // Only among those that overlap does time matter.
        let mut end_bytes = 0;
        let overlapping = self.batch.chunk_by_mut(|before, next| {
            end_bytes = before.0.end_bytes().max(end_bytes);
            next.0.offset_bytes < end_bytes
        });
        overlapping.for_each(|group| group.sort_unstable_by_key(|patch| patch.1));
        self.batch.drain(..).for_each(|(extent, _, patch)| self.patches.insert(extent, patch));
    }
}

/// By device id.
#[derive(Default)]
pub(super) struct Deltas(Vec<Delta>);

impl Deltas {
    pub(super) fn apply(&mut self, change: &Change) {
        let id = change.device_id as usize;
        if id >= self.0.len() {
            self.0.resize_with(id + 1, Delta::default);
        }
        let (delta, extent) = (&mut self.0[id], change.extent);
        match (change.op, &change.ranges) {
            (OpKind::Resize, _) => {
                (delta.set_bytes, delta.min_bytes) = (Some(extent.offset_bytes), 0);
                delta.patch(Extent::between(extent.offset_bytes, u64::MAX), None);
            }
            (_, Some(ranges)) => ranges.iter().for_each(|&range| delta.patch(range, None)),
            (op, None) => {
                if op == OpKind::Write && !extent.is_empty() {
                    delta.min_bytes = delta.min_bytes.max(extent.end_bytes());
                }
                delta.patch(extent, change.patch.clone());
            }
        }
    }

    pub(super) fn onto(self, layers: &[Arc<Layer>]) -> Vec<Arc<Layer>> {
        let deltas = self.0.into_iter().chain(std::iter::repeat_with(Delta::default));
        let lay = |(under, mut delta): (&Arc<Layer>, Delta)| {
            delta.take_batch();
            let size_bytes = delta.set_bytes.unwrap_or(under.size_bytes()).max(delta.min_bytes);
            Arc::new(Layer::patched(size_bytes, Arc::clone(under), delta.patches))
        };
        layers.iter().zip(deltas).map(lay).collect()
    }
}
