//! The usual way of a request in background mode: into a lane, and from there into a frame.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use super::lanes::MAX_LANES;
use super::queued::Queued;
use super::request::Staged;
use super::shared::Shared;
use super::state::State;
use crate::{Mode, limits};

pub(super) const MAX_LANE_BYTES: usize = 1 << 20;
/// More requests than all lanes can hold, so that they cannot pass the limit on open ones unseen.
const MAX_QUEUED_REQUESTS: u64 = (MAX_LANES * MAX_LANE_BYTES / size_of::<Queued>()) as u64;

thread_local!(static USUAL_LANE: Cell<usize> = const { Cell::new(0) });

#[inline(always)]
pub(super) fn usual_lane() -> usize {
    USUAL_LANE.get()
}

impl Shared {
    /// Queues a start or a completion, and returns the id of a start. `None` if it must take the
    /// logger's lock instead: when something is amiss, or the writer lags, or its payload is large.
    #[inline(always)]
    pub(super) fn queue(
        &self,
        time_ns: u64,
        event: Queued,
        (payload, max_bytes): (Staged<'_>, u64),
    ) -> Option<u64> {
        let mut usual = USUAL_LANE.get();
        let mut lane = self.lanes.enter(&mut usual);
        USUAL_LANE.set(usual);
        let (before_bytes, first) = (lane.size_bytes(), lane.bytes.len());
        // Asked inside the lane, so that a close cannot come between the question and the entry.
        if !self.lanes_are_open.load(Relaxed)
            || before_bytes as u64 + max_bytes >= self.lane_bytes as u64
        {
            return None;
        }
        let field = payload.encode(&mut lane.bytes).ok()?.unwrap_or(0);
        let (event, mut id) =
            (event.with(time_ns, field as u32, (lane.bytes.len() - first) as u32), 0);
        if event.is_start() {
            id = self.lanes.push_start(&mut lane, event);
        } else {
            self.lanes.push_completion(&mut lane, time_ns, event);
        }
        let is_filling = (before_bytes..lane.size_bytes()).contains(&(self.lane_bytes / 4));
        drop(lane);
        if is_filling {
            self.wake_writer();
        }
        Some(id)
    }

    /// Moves what the lanes hold into frames. Then `new_ids` more ids follow, of which the last is returned.
    #[inline(always)]
    pub(super) fn drain_lanes(&self, state: &mut State, new_ids: u64) -> u64 {
        match self.mode {
            Mode::Background => self.drain(state, new_ids),
            _ => state.counters.requests + new_ids,
        }
    }

    fn drain(&self, state: &mut State, new_ids: u64) -> u64 {
        let mut spare = std::mem::take(&mut state.spare_lanes);
        let last_id = self.lanes.drain(&mut spare, new_ids, |id, queued, bytes| {
            queued.log(state, id, bytes);
            self.pass_frame_if_full(state);
        });
        state.spare_lanes = spare;
        self.open_lanes_if_well(state);
        last_id
    }

    /// For after each change of what this depends on.
    #[inline(always)]
    pub(super) fn open_lanes_if_well(&self, state: &State) {
        let is_well = self.mode == Mode::Background
            && !(state.stopped || state.closed || state.is_paused)
            && state.lost_events.is_none()
            && state.ready_bytes < self.settings.buffer_bytes
            && state.counters.open_requests < limits::OPEN_REQUESTS - 2 * MAX_QUEUED_REQUESTS;
        // Every thread reads it for each event, so it is not written needlessly.
        if is_well != self.lanes_are_open.load(Relaxed) {
            self.lanes_are_open.store(is_well, Relaxed);
        }
    }
}
