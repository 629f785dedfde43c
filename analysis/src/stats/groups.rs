//! Sorts requests by queue, process or mark.

use std::collections::HashMap;

use serde::Serialize;

use super::distribution::Distribution;
use super::tally::{Operations, Span, Tally};
use crate::Request;

/// Each group has histograms, so their number is bounded.
const MOST_GROUPS: usize = 1000;

/// What the requests of a [`Group`] have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupBy {
    /// Their queue.
    Queue,
    /// The process and name of their origin.
    Process,
    /// The name of the last mark before them.
    Mark,
}
iolog::named!(GroupBy, "grouping", Queue = "queue", Process = "process", Mark = "mark");

/// The requests of one queue, process or mark.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Group {
    /// What they share: `None` for no origin or no mark. Groups past the 1000th are `(others)`.
    pub name: Option<String>,
    /// From its first event to its last. Its rates refer to this.
    pub duration_ns: Option<u64>,
    /// By operation.
    pub requests: Operations,
    /// Of all operations together.
    pub latency_ns: Option<Distribution>,
}

#[derive(Debug)]
pub(super) struct Groups {
    by: GroupBy,
    indices: HashMap<Option<String>, usize>,
    /// The last request and its group, which the next one usually shares.
    last: Option<(Request, usize)>,
    pub(super) all: Vec<(Option<String>, Tally, Span)>,
}

impl Groups {
    pub(super) fn new(by: GroupBy) -> Self {
        Self { by, indices: HashMap::new(), last: None, all: Vec::new() }
    }

    pub(super) fn index_of(&mut self, request: &Request) -> usize {
        let known = self.last.as_ref().filter(|(last, _)| match self.by {
            GroupBy::Queue => last.queue == request.queue,
            GroupBy::Process => last.origin == request.origin,
            GroupBy::Mark => last.mark == request.mark,
        });
        if let Some(&(_, index)) = known {
            return index;
        }
        let name = match self.by {
            GroupBy::Queue => Some(request.queue.to_string()),
            GroupBy::Process => request.origin.as_ref().map(ToString::to_string),
            GroupBy::Mark => request.mark.as_deref().map(str::to_owned),
        };
        let index = self.indices.get(&name).copied().unwrap_or_else(|| self.add(name));
        self.last = Some((request.clone(), index));
        index
    }

    fn add(&mut self, name: Option<String>) -> usize {
        let index = self.all.len();
        if index < MOST_GROUPS {
            self.indices.insert(name.clone(), index);
            self.all.push((name, Tally::new(2), Span::EMPTY));
        } else if index == MOST_GROUPS {
            self.all.push((Some("(others)".into()), Tally::new(2), Span::EMPTY));
        }
        index.min(MOST_GROUPS)
    }

    pub(super) fn finish(self, completes: bool) -> Vec<Group> {
        let group = |(name, tally, span): (_, Tally, Span)| Group {
            name,
            duration_ns: span.duration_ns(),
            requests: tally.summary(span.duration_ns(), completes),
            latency_ns: tally.latencies().summary(),
        };
        self.all.into_iter().map(group).collect()
    }
}
