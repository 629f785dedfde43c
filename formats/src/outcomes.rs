//! Holds requests back until their outcome is known, for formats with one record a request.

use std::collections::VecDeque;

use iolog::state::Outcome;
use iolog::{Errno, Event, Ordering, Pairing, Result};

const MAX_ENTRIES: usize = 1 << 16;
const MAX_BYTES: u64 = 256 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Completed {
    pub(crate) status: Result<(), Errno>,
    pub(crate) duration_ns: Option<u64>,
    /// The bytes moved, if it succeeded without moving all.
    pub(crate) short_bytes: Option<u64>,
}

struct Entry<T> {
    value: T,
    size_bytes: u64,
    awaited_id: Option<u64>,
    outcome: Option<Completed>,
}

/// Gives entries back in the order of their starts. One that waits too long gets no outcome.
pub(crate) struct Outcomes<T> {
    has_completions: bool,
    entries: VecDeque<Entry<T>>,
    taken: u64,
    held_bytes: u64,
    places: Pairing<u64>,
}

impl<T> Outcomes<T> {
    pub(crate) fn new(ordering: Ordering) -> Self {
        let has_completions = ordering != Ordering::StartsOnly;
        let (entries, places) = (VecDeque::new(), Pairing::new());
        Self { has_completions, entries, taken: 0, held_bytes: 0, places }
    }

    /// Adds an entry, which waits for the request `id` if there is one.
    pub(crate) fn push(&mut self, id: Option<u64>, value: T, size_bytes: u64) -> Result<()> {
        let awaited_id = id.filter(|_| self.has_completions);
        if let Some(id) = awaited_id {
            self.places.start(id, self.taken + self.entries.len() as u64)?;
        }
        self.held_bytes += size_bytes;
        self.entries.push_back(Entry { value, size_bytes, awaited_id, outcome: None });
        Ok(())
    }

    /// Whether any request is open.
    pub(crate) fn is_busy(&self) -> bool {
        !self.places.is_empty()
    }

    /// The entry that waits for the request `id`.
    pub(crate) fn waiting_for(&mut self, id: u64) -> Option<&mut T> {
        let index = self.places.get(id)?.checked_sub(self.taken)?;
        Some(&mut self.entries.get_mut(index as usize)?.value)
    }

    /// Takes a completion. `false` if its request was added but has been given back already.
    pub(crate) fn complete(&mut self, event: &Event<'_>, complete: &iolog::Complete<'_>) -> bool {
        let Some(place) = self.places.complete(complete.id) else { return true };
        let Some(index) = place.checked_sub(self.taken) else { return false };
        let entry = &mut self.entries[index as usize];
        entry.awaited_id = None;
        let short_bytes =
            if let Outcome::Short(moved) = Outcome::of(complete) { Some(moved) } else { None };
        let (status, duration_ns) = (complete.status, event.duration_ns());
        entry.outcome = Some(Completed { status, duration_ns, short_bytes });
        true
    }

    /// The oldest entry, if it need not or cannot wait any longer.
    pub(crate) fn pop(&mut self, is_at_end: bool) -> Option<(T, Option<Completed>)> {
        let must = is_at_end || self.entries.len() > MAX_ENTRIES || self.held_bytes > MAX_BYTES;
        let entry = self.entries.pop_front_if(|entry| must || entry.awaited_id.is_none())?;
        self.taken += 1;
        self.held_bytes -= entry.size_bytes;
        Some((entry.value, entry.outcome))
    }
}
