//! Watches and stops a running replay from another thread.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

/// How far a replay has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Requests issued.
    pub requests: u64,
    /// Requests in all, unless the log is a pipe.
    pub total_requests: Option<u64>,
    /// The length of the schedule, if there is one and it is known.
    pub schedule: Option<Duration>,
    /// While a prefill runs, the bytes that it has written and will have written.
    pub prefill_bytes: Option<(u64, u64)>,
}

/// Watches and stops a replay from another thread or a signal handler.
#[derive(Debug, Default)]
pub struct Control {
    stop: Arc<AtomicBool>,
    pub(crate) requests: AtomicU64,
    pub(crate) prefilled_bytes: AtomicU64,
    pub(crate) prefill_bytes: AtomicU64,
    pub(crate) total_requests: Option<u64>,
    pub(crate) schedule: Option<Duration>,
}

impl Control {
    pub(crate) fn new(total_requests: Option<u64>, schedule: Option<Duration>) -> Self {
        Self { total_requests, schedule, ..Self::default() }
    }

    /// Once this is true, the replay issues nothing more, waits for what is in flight, and returns.
    pub fn stop_flag(&self) -> Arc<AtomicBool> {
        Arc::clone(&self.stop)
    }

    /// How far it has come.
    pub fn progress(&self) -> Progress {
        let prefill_bytes = (self.prefilled_bytes.load(Relaxed), self.prefill_bytes.load(Relaxed));
        Progress {
            requests: self.requests.load(Relaxed),
            total_requests: self.total_requests,
            schedule: self.schedule,
            prefill_bytes: (prefill_bytes.0 < prefill_bytes.1).then_some(prefill_bytes),
        }
    }

    #[inline]
    pub(crate) fn should_stop(&self) -> bool {
        self.stop.load(Relaxed)
    }
}
