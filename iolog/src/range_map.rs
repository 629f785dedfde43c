//! A value for each byte of a disk, kept as the fewest runs.

use std::collections::BTreeMap;

use crate::Extent;

/// A value for each byte of a disk. Neighbouring bytes with equal values share one run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RangeMap<V> {
    /// First byte to end and value.
    runs: BTreeMap<u64, (u64, V)>,
}

impl<V> Default for RangeMap<V> {
    fn default() -> Self {
        Self { runs: BTreeMap::new() }
    }
}

impl<V: Clone + PartialEq> RangeMap<V> {
    /// A map in which no byte has a value.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether no byte has a value.
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// Every run, in disk order.
    pub fn iter(&self) -> impl Iterator<Item = (Extent, &V)> {
        self.runs.iter().map(|(&start, (end, value))| (Extent::between(start, *end), value))
    }

    /// The runs within `extent`, cut to it, in disk order.
    pub fn overlapping(&self, extent: Extent) -> impl Iterator<Item = (Extent, &V)> {
        let before = self.runs.range(..extent.offset_bytes).next_back();
        let inside = self.runs.range(extent.offset_bytes..extent.end_bytes());
        before.into_iter().chain(inside).filter_map(move |(&start, (end, value))| {
            Some((Extent::between(start, *end).overlap(extent)?, value))
        })
    }

    /// All of `extent` in disk order: its runs, and with `None` the holes between them.
    pub fn cover(&self, extent: Extent) -> impl Iterator<Item = (Extent, Option<&V>)> {
        let mut runs = self.overlapping(extent).peekable();
        let mut at = extent.offset_bytes;
        std::iter::from_fn(move || {
            let next_run = runs.peek().map_or(extent.end_bytes(), |run| run.0.offset_bytes);
            let piece = if at < next_run {
                (Extent::between(at, next_run), None)
            } else {
                runs.next().map(|(run, value)| (run, Some(value)))?
            };
            at = piece.0.end_bytes();
            Some(piece)
        })
    }

    /// Gives every byte of `extent` this value.
    pub fn insert(&mut self, extent: Extent, value: V) {
        if extent.is_empty() {
            return;
        }
        let (start, mut end) = (extent.offset_bytes, extent.end_bytes());
        // Most runs fill a hole or replace their like, and join no neighbour. One search shows that.
        let mut near = self.runs.range_mut(..=end).rev().peekable();
        let after = near.next_if(|run| *run.0 == end);
        let same = near.next_if(|run| *run.0 == start && run.1.0 == end);
        let is_apart = |run: &(u64, V)| run.0 < start || (run.0 == start && run.1 != value);
        if after.is_none_or(|run| run.1.1 != value) && near.next().is_none_or(|run| is_apart(run.1))
        {
            return match same {
                Some((_, run)) => run.1 = value,
                None => drop(self.runs.insert(start, (end, value))),
            };
        }
        self.remove(extent);
        if self.runs.get(&end).is_some_and(|after| after.1 == value) {
            end = self.runs.remove(&end).map_or(end, |after| after.0);
        }
        match self.runs.range_mut(..start).next_back() {
            Some((_, before)) if before.0 == start && before.1 == value => before.0 = end,
            _ => drop(self.runs.insert(start, (end, value))),
        }
    }

    /// Takes the value from every byte of `extent`.
    pub fn remove(&mut self, extent: Extent) {
        let (start, end) = (extent.offset_bytes, extent.end_bytes());
        if start == end {
            return;
        }
        while let Some((&run_start, run)) = self.runs.range_mut(..end).next_back()
            && run.0 > start
        {
            let tail = (run.0 > end).then(|| run.clone());
            if run_start < start {
                run.0 = start;
            } else {
                self.runs.remove(&run_start);
            }
            self.runs.extend(tail.map(|tail| (end, tail)));
            if run_start <= start {
                break;
            }
        }
    }

    /// Replaces the value of each run and each hole of `extent` with what `change` makes of it.
    pub fn update(
        &mut self,
        extent: Extent,
        mut change: impl FnMut(Extent, Option<&V>) -> Option<V>,
    ) {
        let mut rest = extent;
        loop {
            let Some((piece, old)) = self.cover(rest).next() else { return };
            match change(piece, old) {
                new if new.as_ref() == old => {}
                Some(new) => self.insert(piece, new),
                None => self.remove(piece),
            }
            rest = Extent::between(piece.end_bytes(), extent.end_bytes());
            if rest.is_empty() {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn agrees_with_a_value_per_byte_and_keeps_the_fewest_runs() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        // At the very top, so that any wrap would show.
        let whole = Extent::between(u64::MAX - 64, u64::MAX);
        let (mut map, mut bytes) = (RangeMap::new(), [None::<u8>; 64]);
        for _ in 0..20_000 {
            let start = rng.random_range(0..64);
            let extent = Extent::new(whole.offset_bytes + start, rng.random_range(0..=64 - start));
            let (part, value) = (&mut bytes[extent.within(whole)], rng.random_range(0..3));
            let step = |old: Option<u8>| old.map_or(Some(2), |old| old.checked_sub(1));
            match rng.random_range(0..3) {
                0 => (map.insert(extent, value), part.fill(Some(value))),
                1 => (map.remove(extent), part.fill(None)),
                _ => (
                    map.update(extent, |_, old| step(old.copied())),
                    part.iter_mut().for_each(|byte| *byte = step(*byte)),
                ),
            };
            let spread = |(run, value): (Extent, Option<&u8>)| {
                std::iter::repeat_n(value.copied(), run.length_bytes as usize)
            };
            assert_eq!(map.cover(whole).flat_map(spread).collect::<Vec<_>>(), bytes);
            let fewest = bytes.chunk_by(|a, b| a == b).filter(|run| run[0].is_some()).count();
            assert_eq!(map.iter().count(), fewest);
        }
    }
}
