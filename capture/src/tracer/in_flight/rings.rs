//! The requests that Linux AIO has in flight, which outlive the call that submitted them.

use std::collections::hash_map::Entry;
use std::time::{Duration, Instant};

use super::{CallsInFlight, Thread};
use crate::tracer::aio::{self, Ring};
use crate::tracer::call::Call;
use crate::tracer::call_logger::{NEVER_MADE, Open};
use crate::tracer::images::Images;
use crate::tracer::plan::AioKey;
use crate::tracer::sys::Tid;

const CLOSE_LIMIT: Duration = Duration::from_secs(1);

impl CallsInFlight<'_> {
    /// It is followed from the first time that it is asked for.
    pub(super) fn ring(&mut self, thread: Thread, context: u64) -> Option<&mut Ring> {
        Some(match self.rings.entry((thread.pid, context)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(Ring::new(thread.tid, context)?),
        })
    }

    pub(super) fn takes_off(&mut self, ring: (Tid, u64), key: AioKey, open: Open) {
        let (claims, Some(ring)) = (open.step.claims(), self.rings.get_mut(&ring)) else { return };
        if is_change_of(&open) {
            self.images.change_begins();
        }
        if let Some((earlier, _)) = ring.open.insert(key, (open, claims)) {
            self.blind_spots
                .gap_because("two AIO requests in flight have one control block and tag");
            has_landed(&mut self.images, &earlier);
        }
    }

    /// Fails the requests that the kernel did not take.
    pub(super) fn submitted(
        &mut self,
        thread: Thread,
        context: u64,
        names: &[(u64, AioKey)],
        result: Option<i64>,
    ) {
        let Some((ring, result)) = self.rings.get_mut(&(thread.pid, context)).zip(result) else {
            return;
        };
        for &(place, key) in names.iter().filter(|name| name.0.cast_signed() >= result) {
            let Some((open, _)) = ring.open.remove(&key) else { continue };
            has_landed(&mut self.images, &open);
            let result = if place == 0 && result < 0 { result } else { NEVER_MADE };
            self.call_logger.complete(thread.tid, open, result, || true, &mut self.blind_spots);
        }
        self.collect_completions(Some(thread));
    }

    /// From every ring, since any process may have heard of one and told another.
    pub(in crate::tracer) fn collect_completions(&mut self, stopped: Option<Thread>) {
        for (&(pid, _), ring) in &mut self.rings {
            ring.tid =
                stopped.filter(|thread| thread.pid == pid).map_or(ring.tid, |thread| thread.tid);
            for finished in ring.take_new() {
                let Some((open, _)) = ring.open.remove(&finished.key) else {
                    if ring.is_older
                        && let Some((_, Some(Call::Transfer(transfer)))) =
                            aio::control_block(ring.tid, finished.key.0)
                        && transfer.is_write
                        && self
                            .descriptors
                            .identity(ring.tid, transfer.fd)
                            .is_ok_and(|file| self.images.find(file).is_some())
                    {
                        self.blind_spots.gap_because(
                            "an AIO write was still in flight when the recording began",
                        );
                    }
                    continue;
                };
                has_landed(&mut self.images, &open);
                self.call_logger.complete(
                    ring.tid,
                    open,
                    finished.result,
                    || ring.is_unheard(&finished),
                    &mut self.blind_spots,
                );
            }
        }
    }

    /// The kernel would wait for its requests too, but takes the ring away first.
    pub(super) fn close_ring(&mut self, thread: Thread, context: u64) {
        let (key, began) = ((thread.pid, context), Instant::now());
        while self.rings.get(&key).is_some_and(|ring| !ring.open.is_empty())
            && began.elapsed() < CLOSE_LIMIT
        {
            std::thread::sleep(Duration::from_micros(200));
            self.collect_completions(Some(thread));
        }
        self.drop_rings(|other| *other == key);
    }

    /// What they have in flight stays unfinished.
    pub(super) fn drop_rings(&mut self, is_gone: impl Fn(&(Tid, u64)) -> bool) {
        for (_, ring) in self.rings.extract_if(|key, _| is_gone(key)) {
            ring.open.values().for_each(|(open, _)| has_landed(&mut self.images, open));
        }
    }
}

fn is_change_of(open: &Open) -> bool {
    open.step.action.op().kind().is_change()
}

/// For an AIO request that is no longer in flight.
fn has_landed(images: &mut Images, open: &Open) {
    if is_change_of(open) {
        images.change_ends();
    }
}
