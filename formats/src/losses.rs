//! Counts what an export drops or rounds, so that each kind is told once.

use std::collections::BTreeMap;

use iolog::state::Outcome;
use iolog::{Complete, Content, Event};

/// The longest write-zeroes that an export spells out as data.
pub(crate) const MAX_ZERO_BYTES: u64 = 16 << 30;

/// A way in which the output differs from the log.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Loss(pub(crate) &'static str);

/// Those that several formats have.
impl Loss {
    pub(crate) const COMPLETION: Self = Self("completions dropped");
    pub(crate) const FAILED: Self =
        Self("requests that failed or fell short, written like any other");
    pub(crate) const PAYLOAD: Self = Self("payloads dropped");
    pub(crate) const FUA: Self = Self("FUA flags dropped");
    pub(crate) const QUEUE: Self = Self("requests moved to the only queue");
    pub(crate) const WRITE_ZEROES: Self = Self("write-zeroes written as plain writes");
    pub(crate) const RESIZE: Self = Self("resizes dropped");
    pub(crate) const OVERLAP: Self =
        Self("requests in flight together, written one after the other");
    pub(crate) const EMPTY: Self = Self("requests for no bytes dropped");
    pub(crate) const SPLIT: Self = Self("requests split over several lines");
    pub(crate) const TRIM: Self =
        Self("discards written as trim lines, which fio before 3.34 skips");
    pub(crate) const GAP: Self = Self("gaps dropped, where the log had lost events");
    pub(crate) const OTHER_EVENT: Self =
        Self("marks and other events that are not requests dropped");
    pub(crate) const TIME_DROPPED: Self = Self("times dropped, which only version 3 keeps");
    pub(crate) const TIME_UNKNOWN: Self = Self("unknown times written as the time before");
    pub(crate) const TIME_ROUNDED: Self = Self("times rounded to whole microseconds, from 1");
    pub(crate) const TIME_BACKWARDS: Self =
        Self("times that went backwards written as the time before");
}

pub(crate) struct Losses {
    /// What the warnings call the output.
    label: &'static str,
    counts: BTreeMap<Loss, u64>,
}

impl Losses {
    pub(crate) fn new(label: &'static str) -> Self {
        Self { label, counts: BTreeMap::new() }
    }

    pub(crate) fn note(&mut self, loss: Loss) {
        *self.counts.entry(loss).or_default() += 1;
    }

    #[inline]
    pub(crate) fn count(&mut self, loss: Loss, happened: bool) {
        if happened {
            self.note(loss);
        }
    }

    pub(crate) fn count_payload(&mut self, event: &Event<'_>) {
        self.count(Loss::PAYLOAD, event.content() != Content::None);
    }

    /// For a format that keeps only the errno of a completion.
    pub(crate) fn count_details(&mut self, complete: &Complete<'_>) {
        let is_short = matches!(Outcome::of(complete), Outcome::Short(_));
        self.count(Loss("short transfers written as whole ones"), is_short);
        self.count(Loss("foreign status codes dropped"), complete.foreign_status.is_some());
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        let describe = |(loss, count): (&Loss, _)| format!("{}: {}: {count}", self.label, loss.0);
        self.counts.iter().map(describe).collect()
    }
}
