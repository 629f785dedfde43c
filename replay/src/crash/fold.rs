//! Moves what every later crash image will hold out of the list of items and into one image.
//!
//! An item that stays in the list is never wrong, only slower. Items are in start order.

use std::io;

use iolog::{Extent, RangeMap};

use super::item::{Effect, Item};
use super::layer::Hashed;

pub(super) fn fold(items: &mut Vec<Item>, image: &mut Hashed) -> io::Result<()> {
    loop {
        let count = items.len();
        fold_sizes(items, image)?;
        fold_bytes(items, image)?;
        let can_go_on = items.iter().any(|item| item.is_durable && !item.is_paint());
        if items.len() == count || !can_go_on {
            return Ok(());
        }
    }
}

fn fold_sizes(items: &mut Vec<Item>, image: &mut Hashed) -> io::Result<()> {
    let mut is_gone = vec![false; items.len()];
    let sizes = items.iter().filter(|item| matches!(item.effect, Effect::Resize(_)));
    let floor_bytes = sizes.filter_map(Item::size_bytes).fold(image.layer.size_bytes(), u64::min);
    // Growth is held up only by these, and there is one growth for each write.
    let hazards: Vec<usize> = (0..items.len())
        .filter(|&index| match &items[index] {
            Item { effect: Effect::Resize(_), .. } => true,
            item => !item.is_durable && reaches(item, floor_bytes),
        })
        .collect();
    for index in 0..items.len() {
        let (step, old_bytes) = (&items[index], image.layer.size_bytes());
        if !step.is_durable || is_gone[index] {
            continue;
        }
        let is_rival = |other: &usize| *other != index && !is_gone[*other];
        let is_not_later = |other: &usize| items[*other].started < step.completed;
        match step.effect {
            Effect::Grow(size_bytes) => {
                let gained = Extent::between(old_bytes, size_bytes);
                let rivals = hazards.iter().copied().take_while(is_not_later).filter(is_rival);
                if !rivals.map(|other| &items[other]).any(|other| match other.effect {
                    Effect::Resize(other_bytes) => other_bytes < size_bytes,
                    _ => other.within(gained).next().is_some(),
                }) {
                    image.resize(size_bytes.max(old_bytes))?;
                    is_gone[index] = true;
                }
            }
            Effect::Resize(size_bytes) => {
                let rivals: Vec<_> =
                    (0..items.len()).take_while(is_not_later).filter(is_rival).collect();
                if !rivals.iter().all(|&other| yields(&items[other], step, old_bytes, size_bytes)) {
                    continue;
                }
                let mut dropped = RangeMap::new();
                dropped.insert(Extent::between(size_bytes, u64::MAX), ());
                for other in rivals {
                    if items[other].precedes(&items[index]) {
                        is_gone[other] = !items[other].is_paint() && !items[other].is_dormant;
                        if items[other].end_bytes() > size_bytes {
                            items[other].trim(&dropped);
                        }
                    }
                }
                image.resize(size_bytes)?;
                is_gone[index] = true;
            }
            Effect::Paint { .. } => {}
        }
    }
    let mut is_gone = is_gone.into_iter();
    items.retain(|_| is_gone.next() == Some(false));
    Ok(())
}

/// Whether it has data past this size, so that its fate depends on the size when it applies.
fn reaches(item: &Item, size_bytes: u64) -> bool {
    item.bytes().is_some() && item.end_bytes() > size_bytes
}

/// Whether a durable resize can be applied ahead of `other`, which does not follow it.
fn yields(other: &Item, resize: &Item, old_bytes: u64, new_bytes: u64) -> bool {
    let is_earlier = other.precedes(resize);
    match other.effect {
        Effect::Paint { .. } if is_earlier => new_bytes <= old_bytes || !reaches(other, old_bytes),
        Effect::Paint { .. } => !reaches(other, old_bytes.min(new_bytes)),
        Effect::Resize(other_bytes) => is_earlier && other_bytes >= old_bytes.min(new_bytes),
        // It may yet wake, and must then still stand ahead of the resize.
        Effect::Grow(other_bytes) if other.is_dormant => other_bytes <= old_bytes.min(new_bytes),
        Effect::Grow(other_bytes) => is_earlier || other_bytes <= old_bytes.min(new_bytes),
    }
}

fn fold_bytes(items: &mut Vec<Item>, image: &mut Hashed) -> io::Result<()> {
    // For each byte, the latest completion among the items so far.
    let mut busy_until = RangeMap::<u64>::new();
    let mut races_earlier = vec![false; items.len()];
    for (item, races) in items.iter().zip(&mut races_earlier) {
        for &extent in item.extents() {
            busy_until.update(extent, |_, until| {
                *races |= until.is_some_and(|&until| until > item.started);
                until.copied().max(Some(item.completed))
            });
        }
    }
    let resizes: Vec<(u64, u64)> = (items.iter())
        .filter_map(|item| match item.effect {
            Effect::Resize(size_bytes) => Some((item.started, size_bytes)),
            _ => None,
        })
        .collect();
    let (mut next_start, mut hidden) = (RangeMap::<u64>::new(), RangeMap::new());
    for (item, mut races) in items.iter_mut().zip(races_earlier).rev() {
        for &extent in item.extents() {
            races |= next_start.overlapping(extent).any(|run| *run.1 < item.completed);
            next_start.insert(extent, item.started);
        }
        item.trim(&hidden);
        let end_bytes = item.end_bytes();
        let can_be_cut = || {
            end_bytes > image.layer.size_bytes()
                || resizes.iter().any(|resize| resize.0 < item.completed && resize.1 < end_bytes)
        };
        if item.is_durable && item.is_paint() && !races && !can_be_cut() {
            for &extent in item.extents() {
                image.paint(extent, item.bytes())?;
                hidden.insert(extent, ());
            }
            item.trim(&hidden);
        }
    }
    items.retain(|item| !item.is_paint() || !item.extents().is_empty());
    Ok(())
}
