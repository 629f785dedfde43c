//! Turns a state into its image, or into that image's hash without copying the bytes.

use std::sync::Arc;

use iolog::Extent;

use super::hash;
use super::layer::Layer;
use super::pending::Effect;
use super::point::{CrashPoint, Piece, State, Unit};

/// What the steps in one order come to.
#[derive(Clone, Copy)]
struct Sizes {
    last_bytes: u64,
    /// The durable bytes from here on are dropped.
    end_bytes: u64,
}

/// A piece that applies, up to the smallest size that it meets.
type Part<'a> = (&'a Piece, u64);

impl CrashPoint {
    /// Follows the size through `order`, and tells `limit` how far each change's bytes survive.
    fn follow(
        &self,
        order: impl DoubleEndedIterator<Item = usize> + Clone,
        lost: &[bool],
        mut limit: impl FnMut(usize, u64),
    ) -> Sizes {
        let first_bytes = self.durable.layer.size_bytes();
        let (mut last_bytes, mut trail) = (first_bytes, Vec::new());
        for change in order.clone() {
            match self.changes[change].effect {
                Effect::Overwrite { .. } => {}
                _ if lost[self.bits[change].clone()] == [true] => {}
                Effect::Resize(size_bytes) => last_bytes = size_bytes,
                Effect::Grow(size_bytes) => last_bytes = last_bytes.max(size_bytes),
            }
            trail.push(last_bytes);
        }
        let mut min_bytes = u64::MAX;
        for (change, size_bytes) in order.rev().zip(trail.into_iter().rev()) {
            min_bytes = min_bytes.min(size_bytes);
            limit(change, min_bytes);
        }
        Sizes { last_bytes, end_bytes: if min_bytes < first_bytes { min_bytes } else { u64::MAX } }
    }

    /// Finds a unit's parts under an order of its own.
    fn parts_in<'a>(
        &'a self,
        unit: &Unit,
        order: &[usize],
        lost: &[bool],
        parts_in_order: &mut Vec<Part<'a>>,
    ) -> Sizes {
        let pieces = self.pieces_of(unit);
        let sizes = self.follow(order.iter().copied(), lost, |change, limit_bytes| {
            let found = pieces.binary_search_by_key(&change, |piece| piece.change);
            parts_in_order.extend(found.map(|index| (&pieces[index], limit_bytes)));
        });
        parts_in_order.retain(|applied_part| applies(*applied_part, unit, lost));
        parts_in_order.reverse();
        sizes
    }

    /// Calls `take` with each unit's parts in order. changes that `state.order` lacks do not apply.
    fn each_unit(&self, state: &State, mut take: impl FnMut(&Unit, &[Part<'_>], Sizes)) -> Sizes {
        let (mut limits, mut ranks) = (vec![0; self.changes.len()], Vec::new());
        let limit = |change: usize, limit_bytes| limits[change] = limit_bytes;
        let sizes = if state.order.is_empty() {
            self.follow(0..self.changes.len(), &state.lost, limit)
        } else {
            ranks.resize(self.changes.len(), 0);
            state.order.iter().enumerate().for_each(|(rank, &change)| ranks[change] = rank);
            self.follow(state.order.iter().copied(), &state.lost, limit)
        };
        let (mut parts_in_order, mut own_orders) =
            (Vec::new(), state.unit_orders.iter().peekable());
        for (index, unit) in self.units.iter().enumerate() {
            parts_in_order.clear();
            if let Some((_, order)) = own_orders.next_if(|own| *own.0 == index) {
                self.parts_in(unit, order, &state.lost, &mut parts_in_order);
            } else {
                let all = self.pieces_of(unit).iter().map(|piece| (piece, limits[piece.change]));
                parts_in_order
                    .extend(all.filter(|applied_part| applies(*applied_part, unit, &state.lost)));
                if !ranks.is_empty() {
                    parts_in_order.sort_by_key(|applied_part| ranks[applied_part.0.change]);
                }
            }
            take(unit, &parts_in_order, sizes);
        }
        sizes
    }

    #[inline]
    fn unit_sum(&self, unit: &Unit, parts_in_order: &[Part<'_>], end_bytes: u64) -> u64 {
        let extent = unit.extent;
        match parts_in_order.last() {
            None if extent.fits(end_bytes) => unit.old_sum,
            None if extent.offset_bytes >= end_bytes => 0,
            Some(&(&Piece { whole_sum: Some(sum), .. }, limit)) if extent.fits(limit) => sum,
            _ => self.mixed_sum(unit, parts_in_order, end_bytes),
        }
    }

    fn mixed_sum(&self, unit: &Unit, parts_in_order: &[Part<'_>], end_bytes: u64) -> u64 {
        let extent = unit.extent;
        let mut buffer =
            self.old[unit.old_at..][..below(extent, end_bytes).length_bytes as usize].to_vec();
        buffer.resize(extent.length_bytes as usize, 0);
        for &(piece, limit_bytes) in parts_in_order {
            let change = &self.changes[piece.change];
            for part in change.within(below(extent, limit_bytes)) {
                let target = &mut buffer[part.within(extent)];
                match change.bytes() {
                    Some(bytes) => target.copy_from_slice(bytes.at(part)),
                    None => target.fill(0),
                }
            }
        }
        hash::of_bytes(extent.offset_bytes, &buffer)
    }

    /// The hash of one unit after the changes in `order` alone.
    pub(super) fn unit_sum_in(&self, unit: &Unit, order: &[usize], lost: &[bool]) -> u64 {
        let mut parts_in_order = Vec::new();
        let sizes = self.parts_in(unit, order, lost, &mut parts_in_order);
        self.unit_sum(unit, &parts_in_order, sizes.end_bytes)
    }

    /// The hash of the image's bytes, and its size.
    pub(super) fn sum_and_size(&self, state: &State) -> (u64, u64) {
        let mut sum = self.durable.sum;
        let sizes = self.each_unit(state, |unit, parts_in_order, sizes| {
            let [new, old] =
                [parts_in_order, &[]].map(|some| self.unit_sum(unit, some, sizes.end_bytes));
            sum = sum.wrapping_add(new).wrapping_sub(old);
        });
        let dropped = self.dropped_sums.get(&sizes.end_bytes).copied().unwrap_or(0);
        (sum.wrapping_sub(dropped), sizes.last_bytes)
    }

    pub(super) fn hash(&self, state: &State) -> u64 {
        let (sum, size_bytes) = self.sum_and_size(state);
        hash::pair(sum, size_bytes)
    }

    pub(super) fn layer(&self, state: &State) -> Layer {
        let mut parts = Vec::new();
        let sizes = self.each_unit(state, |unit, parts_in_order, _| {
            for &(piece, limit_bytes) in parts_in_order {
                for part in self.changes[piece.change].within(below(unit.extent, limit_bytes)) {
                    parts.push((piece.change, part));
                }
            }
        });
        let mut layer = Layer::on(Arc::clone(&self.durable.layer));
        layer.resize(sizes.end_bytes.min(layer.size_bytes()));
        layer.resize(sizes.last_bytes);
        for run in parts.chunk_by(|a, b| a.0 == b.0 && a.1.end_bytes() == b.1.offset_bytes) {
            let extent = Extent::between(run[0].1.offset_bytes, run[run.len() - 1].1.end_bytes());
            layer.overwrite(extent, self.changes[run[0].0].bytes().cloned());
        }
        layer
    }
}

fn applies((piece, limit_bytes): Part<'_>, unit: &Unit, lost: &[bool]) -> bool {
    limit_bytes > unit.extent.offset_bytes && piece.bit.is_none_or(|bit| !lost[bit])
}

fn below(extent: Extent, limit_bytes: u64) -> Extent {
    Extent::between(extent.offset_bytes, extent.end_bytes().min(limit_bytes))
}
