//! Turns a state into its image, or into that image's hash without copying the bytes.

use std::sync::Arc;

use iolog::Extent;

use super::hash;
use super::item::Effect;
use super::layer::Layer;
use super::scene::{Piece, Scene, State, Unit};

/// What the steps in one order come to.
#[derive(Clone, Copy)]
struct Sizes {
    last_bytes: u64,
    /// The durable bytes from here on are dropped.
    cut_bytes: u64,
}

/// A piece that applies, up to the smallest size that it meets.
type Stroke<'a> = (&'a Piece, u64);

impl Scene {
    /// Follows the size through `order`, and tells `limit` how far each item's bytes survive.
    fn follow(
        &self,
        order: impl DoubleEndedIterator<Item = usize> + Clone,
        lost: &[bool],
        mut limit: impl FnMut(usize, u64),
    ) -> Sizes {
        let first_bytes = self.durable.layer.size_bytes();
        let (mut last_bytes, mut trail) = (first_bytes, Vec::new());
        for item in order.clone() {
            match self.items[item].effect {
                Effect::Paint { .. } => {}
                _ if lost[self.bits[item].clone()] == [true] => {}
                Effect::Resize(size_bytes) => last_bytes = size_bytes,
                Effect::Grow(size_bytes) => last_bytes = last_bytes.max(size_bytes),
            }
            trail.push(last_bytes);
        }
        let mut least_bytes = u64::MAX;
        for (item, size_bytes) in order.rev().zip(trail.into_iter().rev()) {
            least_bytes = least_bytes.min(size_bytes);
            limit(item, least_bytes);
        }
        Sizes {
            last_bytes,
            cut_bytes: if least_bytes < first_bytes { least_bytes } else { u64::MAX },
        }
    }

    /// Finds a unit's strokes under an order of its own.
    fn strokes_in<'a>(
        &'a self,
        unit: &Unit,
        order: &[usize],
        lost: &[bool],
        strokes: &mut Vec<Stroke<'a>>,
    ) -> Sizes {
        let pieces = self.pieces_of(unit);
        let sizes = self.follow(order.iter().copied(), lost, |item, limit_bytes| {
            let found = pieces.binary_search_by_key(&item, |piece| piece.item);
            strokes.extend(found.map(|index| (&pieces[index], limit_bytes)));
        });
        strokes.retain(|stroke| applies(*stroke, unit, lost));
        strokes.reverse();
        sizes
    }

    /// Calls `take` with each unit's strokes in order. Items that `state.order` lacks do not apply.
    fn each_unit(&self, state: &State, mut take: impl FnMut(&Unit, &[Stroke<'_>], Sizes)) -> Sizes {
        let (mut limits, mut ranks) = (vec![0; self.items.len()], Vec::new());
        let limit = |item: usize, limit_bytes| limits[item] = limit_bytes;
        let sizes = if state.order.is_empty() {
            self.follow(0..self.items.len(), &state.lost, limit)
        } else {
            ranks.resize(self.items.len(), 0);
            state.order.iter().enumerate().for_each(|(rank, &item)| ranks[item] = rank);
            self.follow(state.order.iter().copied(), &state.lost, limit)
        };
        let (mut strokes, mut own_orders) = (Vec::new(), state.unit_orders.iter().peekable());
        for (index, unit) in self.units.iter().enumerate() {
            strokes.clear();
            if let Some((_, order)) = own_orders.next_if(|own| *own.0 == index) {
                self.strokes_in(unit, order, &state.lost, &mut strokes);
            } else {
                let all = self.pieces_of(unit).iter().map(|piece| (piece, limits[piece.item]));
                strokes.extend(all.filter(|stroke| applies(*stroke, unit, &state.lost)));
                if !ranks.is_empty() {
                    strokes.sort_by_key(|stroke| ranks[stroke.0.item]);
                }
            }
            take(unit, &strokes, sizes);
        }
        sizes
    }

    #[inline]
    fn unit_sum(&self, unit: &Unit, strokes: &[Stroke<'_>], cut_bytes: u64) -> u64 {
        let extent = unit.extent;
        match strokes.last() {
            None if extent.fits(cut_bytes) => unit.old_sum,
            None if extent.offset_bytes >= cut_bytes => 0,
            Some(&(&Piece { whole_sum: Some(sum), .. }, limit)) if extent.fits(limit) => sum,
            _ => self.mixed_sum(unit, strokes, cut_bytes),
        }
    }

    fn mixed_sum(&self, unit: &Unit, strokes: &[Stroke<'_>], cut_bytes: u64) -> u64 {
        let extent = unit.extent;
        let mut buffer =
            self.old[unit.old_at..][..below(extent, cut_bytes).length_bytes as usize].to_vec();
        buffer.resize(extent.length_bytes as usize, 0);
        for &(piece, limit_bytes) in strokes {
            let item = &self.items[piece.item];
            for part in item.within(below(extent, limit_bytes)) {
                let target = &mut buffer[part.within(extent)];
                match item.bytes() {
                    Some(bytes) => target.copy_from_slice(bytes.at(part)),
                    None => target.fill(0),
                }
            }
        }
        hash::of_bytes(extent.offset_bytes, &buffer)
    }

    /// The hash of one unit after the items in `order` alone.
    pub(super) fn unit_sum_in(&self, unit: &Unit, order: &[usize], lost: &[bool]) -> u64 {
        let mut strokes = Vec::new();
        let sizes = self.strokes_in(unit, order, lost, &mut strokes);
        self.unit_sum(unit, &strokes, sizes.cut_bytes)
    }

    /// The hash of the image's bytes, and its size.
    pub(super) fn sum_and_size(&self, state: &State) -> (u64, u64) {
        let mut sum = self.durable.sum;
        let sizes = self.each_unit(state, |unit, strokes, sizes| {
            let [new, old] = [strokes, &[]].map(|some| self.unit_sum(unit, some, sizes.cut_bytes));
            sum = sum.wrapping_add(new).wrapping_sub(old);
        });
        let dropped = self.dropped_sums.get(&sizes.cut_bytes).copied().unwrap_or(0);
        (sum.wrapping_sub(dropped), sizes.last_bytes)
    }

    pub(super) fn hash(&self, state: &State) -> u64 {
        let (sum, size_bytes) = self.sum_and_size(state);
        hash::pair(sum, size_bytes)
    }

    pub(super) fn layer(&self, state: &State) -> Layer {
        let mut parts = Vec::new();
        let sizes = self.each_unit(state, |unit, strokes, _| {
            for &(piece, limit_bytes) in strokes {
                for part in self.items[piece.item].within(below(unit.extent, limit_bytes)) {
                    parts.push((piece.item, part));
                }
            }
        });
        let mut layer = Layer::on(Arc::clone(&self.durable.layer));
        layer.resize(sizes.cut_bytes.min(layer.size_bytes()));
        layer.resize(sizes.last_bytes);
        for run in parts.chunk_by(|a, b| a.0 == b.0 && a.1.end_bytes() == b.1.offset_bytes) {
            let extent = Extent::between(run[0].1.offset_bytes, run[run.len() - 1].1.end_bytes());
            layer.paint(extent, self.items[run[0].0].bytes().cloned());
        }
        layer
    }
}

fn applies((piece, limit_bytes): Stroke<'_>, unit: &Unit, lost: &[bool]) -> bool {
    limit_bytes > unit.extent.offset_bytes && piece.bit.is_none_or(|bit| !lost[bit])
}

fn below(extent: Extent, limit_bytes: u64) -> Extent {
    Extent::between(extent.offset_bytes, extent.end_bytes().min(limit_bytes))
}
