//! Keeps overlapping requests apart.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use iolog::Extent;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    Change,
}

/// Grants claims that conflict in the order in which they were made, so that none starves.
#[derive(Default)]
pub(super) struct RangeLock {
    queue: Mutex<Queue>,
    released: Condvar,
}

#[derive(Default)]
struct Queue {
    next_ticket: u64,
    /// Granted and waiting alike, oldest first. There is at most one for each thread.
    claims: Vec<(u64, Extent, Access)>,
}

pub(super) struct Claim<'a> {
    lock: &'a RangeLock,
    ticket: u64,
}

impl RangeLock {
    pub(super) fn claim(&self, extent: Extent, access: Access) -> Claim<'_> {
        let mut queue = self.queue();
        let ticket = queue.next_ticket;
        queue.next_ticket += 1;
        queue.claims.push((ticket, extent, access));
        let is_blocked = |queue: &mut Queue| {
            queue.claims.iter().any(|&(their_ticket, their_extent, their_access)| {
                their_ticket < ticket
                    && (access == Access::Change || their_access == Access::Change)
                    && their_extent.overlap(extent).is_some()
            })
        };
        drop(self.released.wait_while(queue, is_blocked));
        Claim { lock: self, ticket }
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut queue = self.lock.queue();
        queue.claims.retain(|claim| claim.0 != self.ticket);
        if !queue.claims.is_empty() {
            self.lock.released.notify_all();
        }
    }
}
