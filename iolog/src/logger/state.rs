//! What a logger keeps under its lock, and how a request changes that.

use std::collections::VecDeque;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Instant;

use super::Counters;
use super::lanes::Lane;
use super::queued::Queued;
use super::ring::Ring;
use crate::native::{FrameBuilder, Stored};
use crate::preamble::PreambleChange;
use crate::state::{PerDevice, SizeTracker};
use crate::{Complete, Errno, Error, Op, Start};

/// A completion without its payload.
#[derive(Clone, Copy)]
pub(super) struct Ending {
    pub(super) id: u64,
    pub(super) device: u32,
    pub(super) status: Result<(), Errno>,
    pub(super) foreign_status: Option<i64>,
    pub(super) transferred_bytes: Option<u64>,
}

impl Ending {
    #[inline(always)]
    pub(super) fn new(id: NonZeroU64, device: u32, status: Result<(), Errno>) -> Self {
        Self { id: id.get(), device, status, foreign_status: None, transferred_bytes: None }
    }
}

#[derive(Default)]
pub(super) struct State {
    pub(super) frame: FrameBuilder,
    pub(super) counters: Counters,
    pub(super) last_context_id: u32,
    /// Threads read the clock before they take their place, so times are held to that order.
    latest_ns: u64,
    pub(super) disk_size_bytes: Option<u64>,
    /// Only where later frames can come to stand alone, under a header of their own.
    pub(super) sizes: Option<PerDevice<SizeTracker>>,
    pub(super) error: Option<Error>,
    pub(super) is_error_logged: bool,
    pub(super) last_save: Option<PathBuf>,
    /// Nothing more can be logged: the output has failed or been closed.
    pub(super) stopped: bool,
    pub(super) closed: bool,
    pub(super) is_paused: bool,
    /// Events lost since the last one logged, if any: `Some(None)` for an unknown number.
    pub(super) lost_events: Option<Option<u64>>,
    pub(super) ready: VecDeque<FrameBuilder>,
    /// Of the frames that are ready or being written.
    pub(super) ready_bytes: usize,
    pub(super) spare: Vec<FrameBuilder>,
    pub(super) spare_lanes: Vec<Lane<Queued>>,
    pub(super) waiting_threads: usize,
    pub(super) stalled: bool,
    pub(super) ring: Ring,
    pub(super) frames_passed: u64,
    /// `frames_passed` at a ring's last good save.
    pub(super) saved_at: Option<u64>,
    pub(super) saves_tried: u64,
    /// How many saves failed requests have set off, and when the last was.
    pub(super) failure_saves: (u32, Option<Instant>),
}

impl State {
    #[cold]
    pub(super) fn keep_error(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }

    #[cold]
    pub(super) fn stop(&mut self, error: Error) {
        self.keep_error(error);
        self.stopped = true;
        (self.ready, self.spare, self.ready_bytes) = Default::default();
    }

    #[inline(always)]
    pub(super) fn in_order(&mut self, time_ns: u64) -> Option<u64> {
        self.latest_ns = self.latest_ns.max(time_ns);
        Some(self.latest_ns)
    }

    #[inline(always)]
    pub(super) fn start(&mut self, time_ns: u64, start: &Start<'_>, payload: Stored<'_>) {
        let counters = &mut self.counters;
        (counters.requests, counters.open_requests) = (start.id, counters.open_requests + 1);
        match start.op {
            Op::Read(extent) => {
                counters.read_bytes = counters.read_bytes.saturating_add(extent.length_bytes)
            }
            Op::Write(extent) => {
                counters.written_bytes = counters.written_bytes.saturating_add(extent.length_bytes)
            }
            _ => {}
        }
        if let Some(sizes) = &mut self.sizes {
            sizes.get(start.flags.device).start(start.id, &start.op);
        }
        let time_ns = self.in_order(time_ns);
        self.frame.start(time_ns, start, payload);
    }

    #[inline(always)]
    pub(super) fn complete(&mut self, time_ns: u64, ending: &Ending, payload: Stored<'_>) {
        let Ending { id, device, status, foreign_status, transferred_bytes } = *ending;
        let complete = Complete { foreign_status, transferred_bytes, ..Complete::new(id, status) };
        self.counters.open_requests = self.counters.open_requests.saturating_sub(1);
        self.counters.abandoned_requests += u64::from(status == Err(Errno::ABANDONED));
        if let Some(sizes) = &mut self.sizes {
            sizes.get(device).complete(id, &complete);
        }
        let time_ns = self.in_order(time_ns);
        self.frame.complete(time_ns, &complete, payload);
    }

    /// Notes in the frame what sizes it leaves.
    #[inline(always)]
    pub(super) fn note_sizes(&mut self) {
        let Some(sizes) = &mut self.sizes else { return };
        for (device, size) in (0..).zip(sizes.iter_mut()) {
            let change =
                size.size_bytes().map(|size_bytes| PreambleChange::Resized { device, size_bytes });
            self.frame.changes.extend(change);
        }
    }
}
