//! Turns recorded times into the times at which requests are due.

use crate::{Options, Pace};

#[derive(Debug)]
pub(crate) struct Timeline {
    /// Replay time for each unit of recorded time. `None` when time plays no part.
    stretch: Option<f64>,
    closed_loop: bool,
    /// In recorded time.
    longest_gap_ns: u64,
    /// The latest time so far. Measuring from it keeps a step back from becoming a long sleep.
    latest_ns: Option<u64>,
    previous_start_ns: u64,
    /// Recorded time since the first request, less what was cut from gaps. It is summed before it
    /// is scaled, so that rounding never adds up.
    elapsed_ns: u64,
}

impl Timeline {
    pub(crate) fn new(options: &Options) -> Self {
        let speed = match options.pace {
            Pace::Schedule(speed) => Some(speed.factor()),
            Pace::ClosedLoop(speed) => speed.map(crate::Speed::factor),
            Pace::Max => None,
        };
        let longest_gap_ns = options
            .max_idle
            .zip(speed)
            .map(|(idle, speed)| (idle.as_nanos() as f64 * speed) as u64);
        Self {
            stretch: speed.map(f64::recip),
            closed_loop: options.is_closed_loop(),
            longest_gap_ns: longest_gap_ns.unwrap_or(u64::MAX),
            latest_ns: None,
            previous_start_ns: 0,
            elapsed_ns: 0,
        }
    }

    /// A request's [`due_ns`](crate::request::job::LoggedRequest::due_ns), and whether its time went backwards.
    #[inline]
    pub(crate) fn start(&mut self, time_ns: Option<u64>) -> (Option<u64>, bool) {
        let Some(time_ns) = time_ns else { return (None, false) };
        let went_back = time_ns < std::mem::replace(&mut self.previous_start_ns, time_ns);
        let gap_ns =
            time_ns.saturating_sub(self.latest_ns.unwrap_or(time_ns)).min(self.longest_gap_ns);
        self.latest_ns = self.latest_ns.max(Some(time_ns));
        self.elapsed_ns = self.elapsed_ns.saturating_add(gap_ns);
        (self.scale(if self.closed_loop { gap_ns } else { self.elapsed_ns }), went_back)
    }

    /// In a closed loop, thinking begins when the last completion came.
    #[inline]
    pub(crate) fn complete(&mut self, time_ns: Option<u64>) {
        if self.closed_loop && self.latest_ns.is_some() {
            self.latest_ns = self.latest_ns.max(time_ns);
        }
    }

    /// How long the schedule is so far.
    pub(crate) fn elapsed_ns(&self) -> u64 {
        self.scale(self.elapsed_ns).filter(|_| !self.closed_loop).unwrap_or(0)
    }

    #[inline]
    fn scale(&self, recorded_ns: u64) -> Option<u64> {
        self.stretch.map(|stretch| (recorded_ns as f64 * stretch) as u64)
    }
}
