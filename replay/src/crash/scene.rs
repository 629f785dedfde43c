//! All that a power cut at one point leaves open, cut into pieces.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use iolog::{Error, ErrorKind, Extent, RangeMap, Result};

use super::hash;
use super::item::{Effect, Item};
use super::layer::Hashed;
use super::timeline::Timeline;

/// Keeps a scene within about a gigabyte.
const MOST_PIECES: usize = 1 << 23;
const READ_AHEAD_BYTES: u64 = 4096;

pub(super) struct Piece {
    pub(super) item: usize,
    /// Its place in [`State::lost`], unless it is durable.
    pub(super) bit: Option<usize>,
    /// The hash of its bytes, if it covers its unit's extent.
    pub(super) whole_sum: Option<u64>,
}

pub(super) struct Unit {
    /// From the first to the last byte that any piece touches.
    pub(super) extent: Extent,
    pub(super) pieces: Range<usize>,
    /// Where its durable bytes lie in [`Scene::old`], and their hash.
    pub(super) old_at: usize,
    pub(super) old_sum: u64,
}

pub(super) struct Scene {
    pub(super) events: u64,
    pub(super) mark: Option<Arc<str>>,
    pub(super) atomic_bytes: u64,
    pub(super) discards_are_zeroes: bool,
    pub(super) durable: Hashed,
    pub(super) items: Vec<Item>,
    /// For each item, its places in [`State::lost`]: none if it is durable.
    pub(super) bits: Vec<Range<usize>>,
    /// The items that change the size.
    pub(super) steps: Vec<usize>,
    /// The disk is never smaller than this.
    pub(super) floor_bytes: u64,
    /// For each size that it can shrink to, the hash of the durable bytes that this drops.
    pub(super) dropped_sums: BTreeMap<u64, u64>,
    pub(super) units: Vec<Unit>,
    /// By unit, and then in start order.
    pub(super) pieces: Vec<Piece>,
    pub(super) old: Vec<u8>,
}

/// One way for a scene to turn out.
#[derive(Clone, Default, PartialEq)]
pub(super) struct State {
    pub(super) lost: Vec<bool>,
    /// The items in the order in which they apply. Empty means start order.
    pub(super) order: Vec<usize>,
    /// Units with an order of their own, which has every step that can affect them.
    pub(super) unit_orders: BTreeMap<usize, Vec<usize>>,
    /// What [`sample::random`](super::sample::random) made it from, which is shorter to name.
    pub(super) seed: Option<u64>,
}

impl Scene {
    pub(super) fn new(timeline: &Timeline, atomic_bytes: u64) -> Result<Self> {
        let layer = &timeline.image.layer;
        let (size_bytes, mut dropped_sums) = (layer.size_bytes(), BTreeMap::new());
        for item in &timeline.items {
            if let Effect::Resize(new_bytes) = item.effect
                && new_bytes < size_bytes
            {
                dropped_sums.insert(new_bytes, layer.hash(Extent::between(new_bytes, size_bytes))?);
            }
        }
        let floor_bytes = dropped_sums.keys().next().copied().unwrap_or(size_bytes);
        let is_idle = |item: &&Item| {
            item.is_dormant || matches!(item.effect, Effect::Grow(to) if to <= floor_bytes)
        };
        let items: Vec<Item> =
            timeline.items.iter().filter(|item| !is_idle(item)).cloned().collect();
        let mut scene = Self {
            events: timeline.events,
            mark: timeline.mark.clone(),
            atomic_bytes,
            discards_are_zeroes: timeline.discards_are_zeroes,
            durable: timeline.image.clone(),
            steps: (0..items.len()).filter(|&item| !items[item].is_paint()).collect(),
            items,
            bits: Vec::new(),
            floor_bytes,
            dropped_sums,
            units: Vec::new(),
            pieces: Vec::new(),
            old: Vec::new(),
        };
        scene.skip_holes()?;
        scene.cut_into_pieces()?;
        scene.number_pieces();
        Ok(scene)
    }

    /// Narrows zeros to where there can be anything else, so that a huge discard costs little.
    fn skip_holes(&mut self) -> Result<()> {
        let mut written = RangeMap::new();
        for item in self.items.iter().filter(|item| item.bytes().is_some()) {
            item.extents().iter().for_each(|&extent| written.insert(extent, ()));
        }
        for item in &mut self.items {
            let Effect::Paint { extents, bytes: None } = &mut item.effect else { continue };
            let mut used = RangeMap::new();
            for mut rest in extents.iter().copied() {
                written.overlapping(rest).for_each(|(run, ())| used.insert(run, ()));
                while let Some(data) = self.durable.layer.find_data(rest)? {
                    used.insert(data, ());
                    rest = Extent::between(data.end_bytes(), rest.end_bytes());
                }
            }
            *extents = used.iter().map(|run| run.0).collect();
        }
        Ok(())
    }

    fn cut_into_pieces(&mut self) -> Result<()> {
        let mut parts = Vec::new();
        for (index, item) in self.items.iter().enumerate() {
            for part in item.extents().iter().flat_map(|extent| extent.blocks(self.atomic_bytes)) {
                if parts.len() == MOST_PIECES {
                    let message = format_args!(
                        "more than {MOST_PIECES} pieces are at risk after {} events; \
                         use a larger --atomic, or --discard-zeroes if they are discards",
                        self.events
                    );
                    return Err(Error::new(ErrorKind::Limit, message));
                }
                parts.push((part.offset_bytes / self.atomic_bytes, index, part));
            }
        }
        parts.sort();
        let (mut held, mut buffer) = (Extent::default(), Vec::new());
        for parts in parts.chunk_by(|a, b| a.0 == b.0) {
            let extent = parts.iter().fold(parts[0].2, |hull, (_, _, part)| {
                let start_bytes = hull.offset_bytes.min(part.offset_bytes);
                Extent::between(start_bytes, hull.end_bytes().max(part.end_bytes()))
            });
            if held.overlap(extent) != Some(extent) {
                held = Extent::new(extent.offset_bytes, extent.length_bytes.max(READ_AHEAD_BYTES));
                buffer.resize(held.length_bytes as usize, 0);
                self.durable.layer.read(held.offset_bytes, &mut buffer)?;
            }
            self.add_unit(extent, &buffer[extent.within(held)], parts);
        }
        Ok(())
    }

    /// Leaves out the pieces that can only ever meet their own bytes.
    fn add_unit(&mut self, extent: Extent, old: &[u8], parts: &[(u64, usize, Extent)]) {
        let can_be_cut = extent.end_bytes() > self.floor_bytes && old.iter().any(|&byte| byte != 0);
        let differs = |&&(_, item, part): &&(u64, usize, Extent)| {
            let old = &old[part.within(extent)];
            can_be_cut
                || match self.items[item].bytes() {
                    Some(bytes) => bytes.at(part) != old,
                    None => old.iter().any(|&byte| byte != 0),
                }
        };
        let Some(&(_, first_change, _)) = parts.iter().find(differs) else { return };
        let first_piece = self.pieces.len();
        for parts in parts.chunk_by(|a, b| a.1 == b.1) {
            let (_, item, part) = parts[0];
            if !self.items[item].precedes(&self.items[first_change]) {
                let bytes = self.items[item].bytes();
                let sum = || bytes.map_or(0, |new| hash::of_bytes(part.offset_bytes, new.at(part)));
                self.pieces.push(Piece { item, bit: None, whole_sum: (part == extent).then(sum) });
            }
        }
        self.units.push(Unit {
            extent,
            pieces: first_piece..self.pieces.len(),
            old_at: self.old.len(),
            old_sum: hash::of_bytes(extent.offset_bytes, old),
        });
        self.old.extend_from_slice(old);
    }

    /// Numbers them request by request, so that a lost request or a tear is one run.
    fn number_pieces(&mut self) {
        let mut counts: Vec<_> =
            self.items.iter().map(|item| usize::from(!item.is_paint())).collect();
        self.pieces.iter().for_each(|piece| counts[piece.item] += 1);
        let mut next = 0;
        for (item, count) in self.items.iter().zip(counts) {
            let first = next;
            next += if item.is_durable { 0 } else { count };
            self.bits.push(first..next);
        }
        let mut free = self.bits.clone();
        self.pieces.iter_mut().for_each(|piece| piece.bit = free[piece.item].next());
    }

    /// The state in which every piece is lost, or none.
    pub(super) fn uniform(&self, is_lost: bool) -> State {
        let count = self.bits.last().map_or(0, |bits| bits.end);
        State { lost: vec![is_lost; count], ..State::default() }
    }

    /// The items of which something can be lost.
    pub(super) fn at_risk(&self) -> impl Iterator<Item = usize> {
        (0..self.items.len()).filter(|&item| !self.bits[item].is_empty())
    }

    pub(super) fn pieces_of(&self, unit: &Unit) -> &[Piece] {
        &self.pieces[unit.pieces.clone()]
    }

    /// The items that can affect a unit, in start order.
    pub(super) fn cast_of(&self, unit: &Unit) -> Vec<usize> {
        let mut cast: Vec<_> = self.pieces_of(unit).iter().map(|piece| piece.item).collect();
        if unit.extent.end_bytes() > self.floor_bytes {
            cast.extend(&self.steps);
            cast.sort_unstable();
        }
        cast
    }

    /// Whether any of these items, which are in start order, can apply in another.
    pub(super) fn has_race(&self, cast: &[usize]) -> bool {
        cast.iter().enumerate().any(|(place, &item)| {
            let item = &self.items[item];
            let later = cast[place + 1..].iter().map(|&other| &self.items[other]);
            later.take_while(|other| other.started < item.completed).any(|other| item.races(other))
        })
    }
}
