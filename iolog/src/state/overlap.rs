//! Finds the open requests that overlap a range, in logarithmic time however they nest.

use std::collections::BTreeMap;

use crate::Extent;

/// Some bytes that a request uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// Which.
    pub extent: Extent,
    /// Whether it changes them.
    pub is_change: bool,
}

impl Access {
    /// The bytes for which the order of the two matters: those that they share, if either is a change.
    #[inline]
    pub fn conflict(self, other: Self) -> Option<Extent> {
        (self.is_change || other.is_change).then(|| self.extent.overlap(other.extent))?
    }
}

/// The ranges of open requests, each with its request's id. They are classed by the power of two
/// below their length.
///
/// Within one such class, a range overlaps another exactly if its start lies in one interval or
/// its end in a second, so no search has to step over ranges that do not overlap.
#[derive(Debug, Default)]
pub struct OpenRanges {
    classes: BTreeMap<u32, Class>,
}

/// From one edge and the id to the other edge.
#[derive(Debug, Default)]
struct Class {
    by_start: BTreeMap<(u64, u64), u64>,
    by_end: BTreeMap<(u64, u64), u64>,
}

impl OpenRanges {
    /// The ranges of one request must not be empty or overlap each other.
    pub fn insert(&mut self, id: u64, extent: Extent) {
        let class = self.classes.entry(extent.length_bytes.ilog2()).or_default();
        class.by_start.insert((extent.offset_bytes, id), extent.end_bytes());
        class.by_end.insert((extent.end_bytes(), id), extent.offset_bytes);
    }

    /// Takes back what was inserted.
    pub fn remove(&mut self, id: u64, extent: Extent) {
        if let Some(class) = self.classes.get_mut(&extent.length_bytes.ilog2()) {
            class.by_start.remove(&(extent.offset_bytes, id));
            class.by_end.remove(&(extent.end_bytes(), id));
        }
    }

    /// Each range that overlaps `extent`, which must not be empty: its id and the shared bytes.
    pub fn overlapping(&self, extent: Extent) -> impl Iterator<Item = (u64, Extent)> {
        let (start, end) = (extent.offset_bytes, extent.end_bytes());
        let classes = self.classes.iter().filter(|(_, class)| !class.by_start.is_empty());
        classes.flat_map(move |(power, class)| {
            let min_bytes = 1u64 << power;
            let near = start.saturating_sub(min_bytes - 1);
            let starting_near = class.by_start.range((near, 0)..(end, 0));
            let last_end = (start.saturating_add(min_bytes), u64::MAX);
            let ending_near = class.by_end.range((start + 1, 0)..=last_end);
            // What this filter drops has been given already.
            let from_afar = ending_near.filter(move |(_, from)| **from < near);
            starting_near
                .map(|(&(from, id), &to)| (id, from, to))
                .chain(from_afar.map(|(&(to, id), &from)| (id, from, to)))
                .map(move |(id, from, to)| (id, Extent::between(from.max(start), to.min(end))))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_exactly_the_overlaps_among_all_small_ranges() {
        let all: Vec<_> =
            (0..20).flat_map(|at| (1..20).map(move |length| Extent::new(at, length))).collect();
        let mut open = OpenRanges::default();
        (0..).zip(&all).for_each(|(id, &extent)| open.insert(id, extent));
        for &asked in &all {
            let mut found: Vec<_> = open.overlapping(asked).collect();
            found.sort();
            let expected = (0..).zip(&all).filter_map(|(id, at)| Some((id, at.overlap(asked)?)));
            assert_eq!(found, expected.collect::<Vec<_>>(), "{asked}");
        }
    }
}
