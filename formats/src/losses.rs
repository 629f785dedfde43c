//! Counts what an export drops or rounds, so that each kind is told once.

use std::collections::BTreeMap;

use iolog::{Complete, Content, Event};

/// The longest write-zeroes that an export spells out as data.
pub(crate) const MOST_ZERO_BYTES: u64 = 16 << 30;

/// A way in which the output differs from the log.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Loss {
    Completion,
    Failed,
    Payload,
    Fua,
    Queue,
    WriteZeroes,
    Resize,
    Overlap,
    Empty,
    Split,
    Trim,
    Gap,
    OtherEvent,
    TimeDropped,
    TimeUnknown,
    TimeRounded,
    TimeBackwards,
    /// One that only a single format has.
    Own(&'static str),
}

impl Loss {
    fn describe(self) -> &'static str {
        match self {
            Self::Completion => "completions dropped",
            Self::Failed => "requests that failed or fell short, written like any other",
            Self::Payload => "payloads dropped",
            Self::Fua => "FUA flags dropped",
            Self::Queue => "requests moved to the only queue",
            Self::WriteZeroes => "write-zeroes written as plain writes",
            Self::Resize => "resizes dropped",
            Self::Overlap => "requests in flight together, written one after the other",
            Self::Empty => "requests for no bytes dropped",
            Self::Split => "requests split over several lines",
            Self::Trim => "discards written as trim lines, which fio before 3.34 skips",
            Self::Gap => "gaps dropped, where the log had lost events",
            Self::OtherEvent => "marks and other events that are not requests dropped",
            Self::TimeDropped => "times dropped, which only version 3 (--to fio) keeps",
            Self::TimeUnknown => "unknown times written as the time before",
            Self::TimeRounded => "times rounded to whole microseconds, from 1",
            Self::Own(text) => text,
            Self::TimeBackwards => "times that went backwards written as the time before",
        }
    }
}

/// Whether a request succeeded without moving all its bytes.
pub(crate) fn is_short(complete: &Complete<'_>) -> bool {
    let sizes = complete.transferred_bytes.zip(complete.start);
    complete.status.is_ok() && sizes.is_some_and(|(moved, start)| moved < start.length_bytes)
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
        self.count(Loss::Payload, event.content() != Content::None);
    }

    /// For a format that keeps only the errno of a completion.
    pub(crate) fn count_details(&mut self, complete: &Complete<'_>) {
        self.count(Loss::Own("short transfers written as whole ones"), is_short(complete));
        self.count(Loss::Own("foreign status codes dropped"), complete.foreign_status.is_some());
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        let describe =
            |(loss, count): (&Loss, _)| format!("{}: {}: {count}", self.label, loss.describe());
        self.counts.iter().map(describe).collect()
    }
}
