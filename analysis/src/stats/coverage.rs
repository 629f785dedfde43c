//! How many distinct bytes a stream of ranges covers.

use iolog::Extent;

const LEAST_BATCH: usize = 1 << 15;

/// A union of ranges. It sorts them in batches, which for scattered ranges is several times as
/// fast as a `RangeMap`, and can do so because nothing is looked up on the way.
#[derive(Debug, Default)]
pub(super) struct Coverage {
    /// Starts and ends. The first `merged` are in order and apart.
    ranges: Vec<(u64, u64)>,
    merged: usize,
}

impl Coverage {
    #[inline]
    pub(super) fn add(&mut self, extent: Extent) {
        match self.ranges.last_mut() {
            Some(last) if last.1 == extent.offset_bytes => last.1 = extent.end_bytes(),
            _ => self.ranges.push((extent.offset_bytes, extent.end_bytes())),
        }
        if self.ranges.len() >= 2 * self.merged + LEAST_BATCH {
            self.merge();
        }
    }

    fn merge(&mut self) {
        self.ranges[self.merged..].sort_unstable_by_key(|range| range.0);
        // The stable sort finds the two sorted runs and only merges them.
        self.ranges.sort_by_key(|range| range.0);
        self.ranges.dedup_by(|next, last| {
            let joins = next.0 <= last.1;
            if joins {
                last.1 = last.1.max(next.1);
            }
            joins
        });
        self.merged = self.ranges.len();
    }

    pub(super) fn size_bytes(&mut self) -> u64 {
        self.merge();
        self.ranges.iter().map(|range| range.1 - range.0).sum()
    }

    pub(super) fn absorb(&mut self, other: Self) {
        self.ranges.extend(other.ranges);
    }
}
