//! The closing record: totals, doubts, and an index that stays small however long the log is.

use super::decode::doubt_text;
use super::varint;
use crate::doubts::Doubts;
use crate::{Error, Point, Result};

/// When the index has this many spans, neighbours are merged in pairs.
const MAX_SPANS: usize = 8192;
const FIRST_SPAN_BYTES: u64 = 64 << 10;

/// What a cleanly closed log holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Totals {
    /// Events of all kinds.
    pub events: u64,
    /// Requests started.
    pub starts: u64,
    /// Requests completed.
    pub completions: u64,
    /// Marks.
    pub marks: u64,
    /// Gaps.
    pub gaps: u64,
}

/// What a search needs to know of a run of events without reading it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Summary {
    pub(super) totals: Totals,
    pub(super) latest_time_ns: u64,
    pub(super) mark_filter: u64,
}

/// The two bits that a mark sets in its span's filter.
pub(super) fn mark_bits(name: &str) -> u64 {
    let crc = crc32fast::hash(name.as_bytes());
    1 << (crc & 63) | 1 << (crc >> 6 & 63)
}

/// A run of whole frames.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub(super) file_offset_bytes: u64,
    pub(super) first_event: u64,
    latest_time_ns: u64,
    mark_filter: u64,
}

impl Span {
    fn absorb(&mut self, latest_time_ns: u64, mark_filter: u64) {
        self.latest_time_ns = self.latest_time_ns.max(latest_time_ns);
        self.mark_filter |= mark_filter;
    }
}

#[derive(Debug, Default)]
pub(super) struct Index {
    pub(super) totals: Totals,
    /// Repeated here for a reader that stops before them.
    pub(super) doubts: Doubts,
    spans: Vec<Span>,
    halvings: u32,
}

impl Index {
    #[inline]
    pub(super) fn add_frame(&mut self, file_offset_bytes: u64, frame: &Summary) {
        let Summary { totals, latest_time_ns, mark_filter } = *frame;
        let span_bytes = FIRST_SPAN_BYTES << self.halvings;
        match self.spans.last_mut() {
            Some(last) if file_offset_bytes - last.file_offset_bytes < span_bytes => {
                last.absorb(latest_time_ns, mark_filter);
            }
            _ => {
                let first_event = self.totals.events;
                self.push(Span { file_offset_bytes, first_event, latest_time_ns, mark_filter });
            }
        }
        self.totals.events += totals.events;
        self.totals.starts += totals.starts;
        self.totals.completions += totals.completions;
        self.totals.marks += totals.marks;
        self.totals.gaps += totals.gaps;
    }

    fn push(&mut self, span: Span) {
        if self.spans.len() == MAX_SPANS {
            let merge = |pair: &[Span]| {
                let mut merged = pair[0];
                merged.absorb(pair[1].latest_time_ns, pair[1].mark_filter);
                merged
            };
            self.spans = self.spans.chunks_exact(2).map(merge).collect();
            self.halvings += 1;
        }
        self.spans.push(span);
    }

    /// The spans that may hold `point`, in log order, each with the number of the event after it.
    pub(super) fn candidates(&self, point: &Point) -> Vec<(Span, u64)> {
        let ends =
            self.spans.iter().skip(1).map(|span| span.first_event).chain([self.totals.events]);
        let may_hold = |(span, end): &(Span, u64)| match point {
            Point::Mark(name) => span.mark_filter & mark_bits(name) == mark_bits(name),
            Point::Event(number) => number < end,
            Point::Time(time) => u128::from(span.latest_time_ns) >= time.as_nanos(),
            Point::End => *end == self.totals.events,
            Point::Start => span.first_event == 0,
            Point::BeforeEnd(_) => false,
        };
        self.spans.iter().copied().zip(ends).filter(may_hold).collect()
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let Totals { events, starts, completions, marks, gaps } = self.totals;
        let mut bytes = Vec::new();
        let counts = [events, starts, completions, marks, gaps, self.spans.len() as u64];
        let spans = self.spans.iter().flat_map(|span| {
            [span.file_offset_bytes, span.first_event, span.latest_time_ns, span.mark_filter]
        });
        counts.into_iter().chain(spans).for_each(|value| varint::put(&mut bytes, value));
        for text in self.doubts.texts().iter().filter(|text| !text.is_empty()) {
            varint::put(&mut bytes, text.len() as u64);
            bytes.extend_from_slice(text.as_bytes());
        }
        // An empty text ends the list, so that a later release can add more after it.
        bytes.extend((!self.doubts.texts().is_empty()).then_some(0));
        bytes
    }

    pub(super) fn decode(mut bytes: &[u8]) -> Result<Self> {
        let mut next = || varint::take(&mut bytes);
        let totals = Totals {
            events: next()?,
            starts: next()?,
            completions: next()?,
            marks: next()?,
            gaps: next()?,
        };
        let mut spans: Vec<Span> = Vec::new();
        for _ in 0..next()? {
            let span = Span {
                file_offset_bytes: next()?,
                first_event: next()?,
                latest_time_ns: next()?,
                mark_filter: next()?,
            };
            if spans.last().is_some_and(|last| last.file_offset_bytes >= span.file_offset_bytes) {
                return Err(Error::damaged("its index is out of order"));
            }
            spans.push(span);
        }
        let mut doubts = Doubts::default();
        while let Ok(length_bytes @ 1..) = varint::take(&mut bytes) {
            doubt_text(varint::take_bytes(&mut bytes, length_bytes)?)
                .inspect(|text| doubts.add(text));
        }
        Ok(Self { totals, doubts, spans, halvings: 0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_log_keeps_a_bounded_index_that_still_finds_everything() {
        let mut index = Index::default();
        for frame in 0..100_000 {
            let totals = Totals { events: 10, ..Totals::default() };
            let mark_filter = if frame == 77_777 { mark_bits("here") } else { 0 };
            index.add_frame(frame << 16, &Summary { totals, latest_time_ns: frame, mark_filter });
        }
        let index = Index::decode(&index.encode()).unwrap();
        assert!(index.spans.len() <= MAX_SPANS);
        for point in ["mark:here", "event:777770", "77777ns"] {
            let (span, end) = index.candidates(&point.parse().unwrap())[0];
            assert!((span.first_event..end).contains(&777_770), "{point}");
            assert!(end - span.first_event <= 320, "{point}");
        }
    }
}
