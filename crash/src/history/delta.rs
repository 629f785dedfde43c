//! What a run of changes does to the disks, whatever they held before.

use std::sync::Arc;

use iolog::{Extent, OpKind, RangeMap};

use super::changes::Change;
use crate::layer::{Layer, Patch};

#[derive(Default)]
struct Delta {
    patches: RangeMap<Option<Patch>>,
    /// The last resize, and how far writes have reached since.
    set_bytes: Option<u64>,
    min_bytes: u64,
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
                delta.patches.insert(Extent::between(extent.offset_bytes, u64::MAX), None);
            }
            (_, Some(ranges)) => ranges.iter().for_each(|&range| delta.patches.insert(range, None)),
            (op, None) => {
                if op == OpKind::Write && !extent.is_empty() {
                    delta.min_bytes = delta.min_bytes.max(extent.end_bytes());
                }
                delta.patches.insert(extent, change.patch.clone());
            }
        }
    }

    pub(super) fn onto(self, layers: &[Arc<Layer>]) -> Vec<Arc<Layer>> {
        let deltas = self.0.into_iter().chain(std::iter::repeat_with(Delta::default));
        let lay = |(under, delta): (&Arc<Layer>, Delta)| {
            let size_bytes = delta.set_bytes.unwrap_or(under.size_bytes()).max(delta.min_bytes);
            Arc::new(Layer::patched(size_bytes, Arc::clone(under), delta.patches))
        };
        layers.iter().zip(deltas).map(lay).collect()
    }
}
