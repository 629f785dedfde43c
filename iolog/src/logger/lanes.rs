//! Lets threads queue events without sharing a lock, and puts those events back in one order.
//!
//! A start takes the next request id, and a completion reads the last one. So a completion is sorted
//! ahead of a start exactly if it looked before that start had its id. `tests/order.rs` checks this with loom.

use super::sync::{AtomicU64, Mutex, MutexGuard, SeqCst, lock};

/// Keeps what different cores write off each other's cache lines.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Padded<T>(pub(super) T);

/// A start's id and 0. For a completion, the last id and more than its time.
type Place = (u64, u64);

/// Entries in the order of their places, and their payloads one after the other.
pub(super) struct Lane<E> {
    pub(super) entries: Vec<(Place, E)>,
    pub(super) bytes: Vec<u8>,
}

impl<E> Default for Lane<E> {
    fn default() -> Self {
        Self { entries: Vec::new(), bytes: Vec::new() }
    }
}

impl<E> Lane<E> {
    #[inline]
    pub(super) fn size_bytes(&self) -> usize {
        size_of_val(&self.entries[..]) + self.bytes.len()
    }
}

pub(super) struct Lanes<E> {
    last_id: Padded<AtomicU64>,
    lanes: Box<[Padded<Mutex<Lane<E>>>]>,
}

impl<E> Lanes<E> {
    pub(super) fn new(count: usize) -> Self {
        Self { last_id: Padded::default(), lanes: (0..count).map(|_| Padded::default()).collect() }
    }

    pub(super) fn last_id(&self) -> u64 {
        self.last_id.0.load(SeqCst)
    }

    /// Takes a free lane, and notes which in `usual` for the thread's next time.
    #[inline(always)]
    pub(super) fn enter(&self, usual: &mut usize) -> MutexGuard<'_, Lane<E>> {
        for _ in 0..self.lanes.len() {
            if let Ok(lane) = self.lanes[*usual].0.try_lock() {
                return lane;
            }
            *usual = (*usual + 1) % self.lanes.len();
        }
        lock(&self.lanes[*usual].0)
    }

    /// Returns the request's id.
    #[inline(always)]
    pub(super) fn push_start(&self, lane: &mut Lane<E>, entry: E) -> u64 {
        let id = self.last_id.0.fetch_add(1, SeqCst) + 1;
        lane.entries.push(((id, 0), entry));
        id
    }

    #[inline(always)]
    pub(super) fn push_completion(&self, lane: &mut Lane<E>, time_ns: u64, entry: E) {
        let place = (self.last_id(), time_ns.saturating_add(1));
        lane.entries.push((place, entry));
    }

    /// Gives `take` all that is queued, in order: each entry with the id of the last start up to it,
    /// and its lane's bytes from which to take its own. Then `new_ids` more ids follow, of which the
    /// last is returned. `spare` is room that the caller keeps between calls.
    pub(super) fn drain(
        &self,
        spare: &mut Vec<Lane<E>>,
        new_ids: u64,
        mut take: impl FnMut(u64, &E, &mut &[u8]),
    ) -> u64 {
        spare.resize_with(self.lanes.len(), Lane::default);
        let last_id = self.swap(&self.lanes, spare, new_ids);
        let mut rests = [(&spare[0].entries[..0], &[][..]); MAX_LANES];
        let used = spare.iter().filter(|lane| !lane.entries.is_empty());
        let count = rests
            .iter_mut()
            .zip(used)
            .map(|(rest, lane)| *rest = (&lane.entries, &lane.bytes))
            .count();
        while let Some((entries, bytes)) = rests[..count]
            .iter_mut()
            .filter(|rest| !rest.0.is_empty())
            .min_by_key(|rest| rest.0[0].0)
            && let Some(((id, _), entry)) = entries.split_off_first()
        {
            take(*id, entry, bytes);
        }
        for lane in spare {
            lane.entries.clear();
            lane.bytes.clear();
        }
        last_id
    }

    /// All lanes are held at once, so that none has an id that is given out and not yet queued.
    fn swap(&self, lanes: &[Padded<Mutex<Lane<E>>>], spare: &mut [Lane<E>], new_ids: u64) -> u64 {
        let Some((first, others)) = lanes.split_first() else {
            return self.last_id.0.fetch_add(new_ids, SeqCst) + new_ids;
        };
        let mut lane = lock(&first.0);
        std::mem::swap(&mut *lane, &mut spare[0]);
        self.swap(others, &mut spare[1..], new_ids)
    }
}

pub(super) const MAX_LANES: usize = 8;
