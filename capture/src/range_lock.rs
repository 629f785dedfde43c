//! Keeps requests that conflict out of the disk together, and runs them in order of arrival.

use std::sync::{Arc, Condvar, Mutex};

use iolog::state::Access;

use crate::sync::{lock, wait};

#[derive(Default)]
pub(crate) struct RangeLock(Mutex<Line>);

#[derive(Default)]
struct Line {
    /// Oldest first. A thread has at most one, so the list is short enough to search.
    entries: Vec<Entry>,
    next_ticket: u64,
}

struct Entry {
    ticket: u64,
    access: Access,
    /// The earlier entries that conflict with it.
    blockers: usize,
    /// Its own, so that the end of a request wakes only those that it frees.
    freed: Option<Arc<Condvar>>,
}

impl Entry {
    fn conflicts_with(&self, other: &Self) -> bool {
        self.access.conflict(other.access).is_some()
    }
}

impl Line {
    fn index_of(&self, ticket: u64) -> usize {
        self.entries.partition_point(|entry| entry.ticket < ticket)
    }
}

/// A place in line. Other clients may be behind it, so its holder must not wait for a client.
pub(crate) struct Claim<'a> {
    ranges: &'a RangeLock,
    ticket: u64,
    freed: Option<Arc<Condvar>>,
}

impl RangeLock {
    /// Takes a place in line and waits for its turn.
    #[cfg(feature = "fuse")]
    pub(crate) fn acquire(&self, access: Access) -> Claim<'_> {
        let claim = self.claim(access);
        claim.wait_until_free();
        claim
    }

    pub(crate) fn claim(&self, access: Access) -> Claim<'_> {
        let mut line = lock(&self.0);
        let ticket = line.next_ticket;
        line.next_ticket += 1;
        let mut entry = Entry { ticket, access, blockers: 0, freed: None };
        entry.blockers = line.entries.iter().filter(|other| other.conflicts_with(&entry)).count();
        let freed = (entry.blockers > 0).then(Arc::default);
        line.entries.push(Entry { freed: freed.clone(), ..entry });
        Claim { ranges: self, ticket, freed }
    }
}

impl Claim<'_> {
    pub(crate) fn may_have_to_wait(&self) -> bool {
        self.freed.is_some()
    }

    pub(crate) fn wait_until_free(&self) {
        let Some(freed) = &self.freed else { return };
        let mut line = lock(&self.ranges.0);
        while line.entries[line.index_of(self.ticket)].blockers > 0 {
            line = wait(freed, line);
        }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut line = lock(&self.ranges.0);
        let index = line.index_of(self.ticket);
        let ended = line.entries.remove(index);
        for later in line.entries[index..].iter_mut().filter(|later| later.conflicts_with(&ended)) {
            later.blockers -= 1;
            if let (0, Some(freed)) = (later.blockers, &later.freed) {
                freed.notify_one();
            }
        }
    }
}
