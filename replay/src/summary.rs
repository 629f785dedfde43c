//! What a replay did and found.

use std::fmt;

use iolog::{Errno, OpKind};

use crate::{Engine, Mismatch};

/// A distribution of times, to three significant digits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Percentiles {
    /// How many times it is made from.
    pub count: u64,
    /// The median.
    pub p50_ns: u64,
    /// The 90th percentile.
    pub p90_ns: u64,
    /// The 99th percentile.
    pub p99_ns: u64,
    /// The 99.9th percentile.
    pub p999_ns: u64,
    /// The longest.
    pub max_ns: u64,
}

/// The requests of one kind that were issued.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct OpSummary {
    /// How many.
    pub count: u64,
    /// The bytes that they named.
    pub bytes: u64,
    /// Their latency in the recording, if the log tells.
    pub recorded_latency: Option<Percentiles>,
    /// Their latency now. That of one in several pieces runs from the first piece to the last.
    pub replayed_latency: Option<Percentiles>,
}

/// A request that failed in the replay but not in the recording.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// Its id.
    pub id: u64,
    /// The number of its start event.
    pub event_number: u64,
    /// Its disk, if the log names that.
    pub device: Option<String>,
    /// How it failed.
    pub errno: Errno,
    pub(crate) message: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.device.iter().try_for_each(|name| write!(f, "disk {name}: "))?;
        f.write_str(&self.message)
    }
}

/// What a replay did and found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[must_use = "it holds the mismatches and failures"]
pub struct Summary {
    /// Requests issued.
    pub requests: u64,
    pub(crate) ops: [OpSummary; OpKind::ALL.len()],
    /// From the first request to the last completion.
    pub elapsed_ns: u64,
    /// How late requests were issued, if they had times to keep.
    pub lateness: Option<Percentiles>,
    /// Reads that returned what the recording has, in every byte that could be judged.
    pub verified_reads: u64,
    /// Reads that returned something else.
    pub mismatches: u64,
    /// The first hundred of those, in log order.
    pub first_mismatches: Vec<Mismatch>,
    /// Reads with no payload, or with no byte that the recording defines.
    pub unjudged_reads: u64,
    /// Requests that failed only now. The first one stops the replay.
    pub failures: Vec<Failure>,
    /// Changes that overlapped another in flight in the recording. They were applied in start order.
    pub races: u64,
    /// Requests that never completed in the recording, and were issued.
    pub unfinished: u64,
    /// Requests left out because they failed in the recording.
    pub skipped_failed: u64,
    /// Requests left out by the options.
    pub skipped_by_choice: u64,
    /// Writes whose data was made up.
    pub filled_writes: u64,
    /// Gaps passed.
    pub gaps: u64,
    /// Whether the image is wrong because a ring or a rotation has let go of the log's beginning.
    pub lacks_beginning: bool,
    /// If it ended early, the first event that it did not come to: every request that starts before
    /// it was replayed or skipped.
    pub stopped_at_event: Option<u64>,
    /// The engine that was used.
    pub engine: Engine,
    /// The most requests that could be in flight.
    pub depth: usize,
    /// Reasons to doubt the image or the timing.
    pub warnings: Vec<String>,
    /// What the latencies measure, where that is not the device.
    pub notes: Vec<String>,
    /// The warnings and the notes, each with its kind and its hint.
    pub typed_warnings: Vec<iolog::Warning>,
}

impl Summary {
    /// The requests of one kind.
    pub fn op(&self, kind: OpKind) -> &OpSummary {
        &self.ops[kind as usize]
    }

    /// Whether it ran to its end with no mismatch and no failure.
    pub fn is_faithful(&self) -> bool {
        self.mismatches == 0
            && self.failures.is_empty()
            && self.stopped_at_event.is_none()
            && !self.lacks_beginning
    }

    /// For the message of an error that takes the summary's place.
    pub(crate) fn what_was_done(&self) -> String {
        let written_bytes = self.op(OpKind::Write).bytes;
        let mut text = format!(
            "by then {} requests had been replayed and {written_bytes} bytes written",
            self.requests
        );
        if let Some(first) = self.first_mismatches.first() {
            text += &format!(", and {} reads had differed, first {first}", self.mismatches);
        }
        self.failures.first().map_or(text.clone(), |failure| format!("{text}, and {failure}"))
    }
}
