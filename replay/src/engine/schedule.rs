//! Decides when the next job may be issued. Every engine obeys this one set of rules.
//!
//! Jobs are issued in log order, so each needs comparing only with those in flight.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use iolog::state::Access;
use iolog::{Extent, Header, Logger, OpKind, Payload, Result};

use super::execute::Report;
use super::tally::{Setting, Tally};
use crate::request::feed::{Ending, Received, Receiver};
use crate::request::job::{Job, Note, Planned};
use crate::{Control, Pace, Summary};

/// What may be in flight for a replay to stay under 64 MiB: less if data fills the look-ahead too.
const IN_FLIGHT_BYTES: u64 = 34 << 20;
const IN_FLIGHT_BYTES_WITH_DATA: u64 = 16 << 20;
/// Far enough to be never, and near enough for any clock to add.
const NEVER: Duration = Duration::from_secs(100 * 365 * 86_400);

/// What the rules need to know of a job.
#[derive(Clone, Copy)]
struct Constraints {
    kind: OpKind,
    /// From its lowest byte to its highest.
    span: Extent,
    number: u64,
    completed_at: u64,
    device: u32,
    queue: u32,
    is_sync: bool,
    memory_bytes: u64,
}

impl Constraints {
    /// A free slot's. It holds up only a resize, which waits for any job in flight anyway.
    const NONE: Self = Self {
        kind: OpKind::Read,
        span: Extent::new(0, 0),
        number: 0,
        completed_at: u64::MAX,
        device: 0,
        queue: 0,
        is_sync: false,
        memory_bytes: 0,
    };

    #[inline]
    fn is_barrier(&self) -> bool {
        self.is_sync || matches!(self.kind, OpKind::Flush | OpKind::Resize)
    }

    #[inline(always)]
    fn of(job: &Job) -> Self {
        let (op, logged) = (job.action.op(), &job.logged);
        let join = |a: Extent, b: Extent| {
            Extent::between(a.offset_bytes.min(b.offset_bytes), a.end_bytes().max(b.end_bytes()))
        };
        let (kind, span) =
            (op.kind(), op.extents().iter().copied().reduce(join).unwrap_or_default());
        let read_bytes = if kind == OpKind::Read { span.length_bytes } else { 0 };
        Self {
            kind,
            span,
            number: logged.number,
            completed_at: logged.completed_at.get().unwrap_or(u64::MAX),
            device: logged.flags.device,
            queue: logged.flags.queue,
            is_sync: !logged.flags.asynchronous,
            memory_bytes: if kind == OpKind::Write {
                span.length_bytes
            } else {
                read_bytes + job.action.held_bytes() as u64
            },
        }
    }

    /// The span, rounded outwards to numbers that the processor compares four at a time.
    #[inline]
    fn pages(&self) -> [i32; 2] {
        let page = |page: u64| page.min(i32::MAX as u64 - 1) as i32;
        [
            page(self.span.offset_bytes / 4096),
            page(self.span.end_bytes().saturating_sub(1) / 4096) + 1,
        ]
    }

    #[inline]
    fn access(&self) -> Access {
        Access { extent: self.span, is_change: self.kind.is_change() }
    }

    /// Whether `next` must wait for this, which is in flight.
    #[inline]
    fn holds_up(&self, next: &Self, closed_loop: bool) -> bool {
        let either = |kind| self.kind == kind || next.kind == kind;
        let either_changes = self.kind.is_change() || next.kind.is_change();
        let completed_first = self.completed_at < next.number;
        let is_same_disk = self.device == next.device;
        (is_same_disk && self.access().conflict(next.access()).is_some())
            || (completed_first && (closed_loop || (either_changes && either(OpKind::Flush))))
            || either(OpKind::Resize)
            || (self.is_sync && self.queue == next.queue && (is_same_disk || completed_first))
    }
}

/// Goes back to the scheduler with a job's report.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    slot: usize,
}

pub(crate) enum Next {
    Issue(Job, Ticket),
    WaitUntil(Instant),
    WaitForCompletion,
    WaitForInput,
    Done,
}

pub(crate) struct Scheduler<'a> {
    pub(crate) feed: &'a Receiver,
    pub(crate) control: &'a Control,
    logger: Option<&'a Logger>,
    closed_loop: bool,
    batch: VecDeque<Planned>,
    ending: Option<Ending>,
    /// As many as the depth.
    slots: Vec<Constraints>,
    /// When each slot's job was due.
    dues: Vec<Option<Instant>>,
    /// For each slot, its [first page and its end](Constraints::pages), which is 0 while it is free.
    pages: [Vec<i32>; 2],
    free_slots: Vec<usize>,
    /// How many jobs in flight can hold up one that they do not overlap.
    barriers: usize,
    in_flight_bytes: u64,
    max_in_flight_bytes: u64,

    epoch: Option<Instant>,
    /// In a closed loop, the moment from which the next job's think time counts.
    thinking_since: Option<Instant>,
    /// In a closed loop, jobs that nothing has waited for yet: recorded completion and real finish.
    finished: BinaryHeap<Reverse<(u64, Instant)>>,
    tally: Tally,
}

impl<'a> Scheduler<'a> {
    pub(crate) fn new(
        feed: &'a Receiver,
        control: &'a Control,
        logger: Option<&'a Logger>,
        pace: Pace,
        depth: usize,
        header: &Header,
    ) -> Self {
        let has_data = header.read_payload.max(header.write_payload) == Payload::Data;
        Self {
            max_in_flight_bytes: if has_data { IN_FLIGHT_BYTES_WITH_DATA } else { IN_FLIGHT_BYTES },
            feed,
            control,
            logger,
            closed_loop: matches!(pace, Pace::ClosedLoop(_)),
            batch: VecDeque::new(),
            ending: None,
            slots: vec![Constraints::NONE; depth],
            dues: vec![None; depth],
            pages: [vec![0; depth], vec![0; depth]],
            free_slots: (0..depth).rev().collect(),
            barriers: 0,
            in_flight_bytes: 0,

            epoch: None,
            thinking_since: None,
            finished: BinaryHeap::new(),
            tally: Tally::default(),
        }
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.slots.len() - self.free_slots.len()
    }

    pub(crate) fn has_room(&self) -> bool {
        !self.free_slots.is_empty()
    }

    /// Once the target has failed a request, the rest of the log would be replayed on a wrong image.
    #[inline]
    pub(crate) fn is_halted(&self) -> bool {
        self.tally.has_failure() || self.control.should_stop()
    }

    #[inline(always)]
    pub(crate) fn next(&mut self) -> Next {
        while !self.is_halted() {
            match self.batch.front() {
                Some(Planned::Job(job)) => {
                    let (constraints, due_ns) = (Constraints::of(job), job.logged.due_ns.get());
                    if self.must_wait(&constraints) {
                        return Next::WaitForCompletion;
                    }
                    let due = self.due(constraints.number, due_ns);
                    if let Some(due) = due.filter(|&due| Instant::now() < due) {
                        return Next::WaitUntil(due);
                    }
                    if let Some(Planned::Job(job)) = self.batch.pop_front() {
                        return self.issue(job, constraints, due);
                    }
                }
                Some(Planned::Note(_)) => {
                    if let Some(Planned::Note(note)) = self.batch.pop_front() {
                        self.pass(&note);
                    }
                }
                None if self.ending.is_some() => break,
                None => match self.feed.try_receive(&mut self.batch) {
                    Received::Batch => {}
                    Received::End(ending) => self.ending = Some(ending),
                    Received::NotYet => return Next::WaitForInput,
                },
            }
        }
        if self.in_flight() == 0 { Next::Done } else { Next::WaitForCompletion }
    }

    #[inline(always)]
    fn must_wait(&self, next: &Constraints) -> bool {
        if self.in_flight() == 0 {
            return false;
        }
        // Larger jobs get a smaller share, since the planner then holds more too.
        if !self.has_room()
            || self.in_flight_bytes + 3 * next.memory_bytes > self.max_in_flight_bytes
        {
            return true;
        }
        let ([start, end], [starts, ends]) = (next.pages(), &self.pages);
        // Without branches, since each would be a coin toss.
        let overlaps = (starts.iter().zip(ends)).fold(0, |any, (&other_start, &other_end)| {
            any | i32::from((other_start < end) & (start < other_end))
        }) != 0;
        (overlaps || self.closed_loop || self.barriers > 0 || next.is_barrier())
            && self.slots.iter().any(|issued| issued.holds_up(next, self.closed_loop))
    }

    #[inline(always)]
    fn due(&mut self, number: u64, due_ns: Option<u64>) -> Option<Instant> {
        let mut since = *self.epoch.get_or_insert_with(Instant::now);
        if self.closed_loop {
            while let Some(&Reverse((completed_at, finished))) = self.finished.peek()
                && completed_at < number
            {
                self.thinking_since = self.thinking_since.max(Some(finished));
                self.finished.pop();
            }
            since = self.thinking_since.unwrap_or(since);
        }
        Some(since + Duration::from_nanos(due_ns?).min(NEVER))
    }

    #[inline(always)]
    fn issue(&mut self, job: Job, constraints: Constraints, due: Option<Instant>) -> Next {
        let Some(slot) = self.free_slots.pop() else {
            unreachable!("a job waits until there is room")
        };
        (self.slots[slot], self.dues[slot]) = (constraints, due);
        [self.pages[0][slot], self.pages[1][slot]] = constraints.pages();
        self.barriers += usize::from(constraints.is_barrier());
        self.in_flight_bytes += constraints.memory_bytes;
        self.thinking_since = self.thinking_since.max(due);
        self.tally.issue(&job);
        self.control.requests.store(self.tally.requests(), Relaxed);
        Next::Issue(job, Ticket { slot })
    }

    fn pass(&mut self, note: &Note) {
        if let (Note::Mark(name), Some(logger)) = (note, self.logger) {
            // It came from a log, so it is within the limit.
            let _ = logger.mark(name);
        }
        self.tally.note(note);
    }

    #[inline(always)]
    pub(crate) fn finish(&mut self, job: &Job, ticket: Ticket, report: Report) {
        let constraints = std::mem::replace(&mut self.slots[ticket.slot], Constraints::NONE);
        self.pages[1][ticket.slot] = 0;
        self.free_slots.push(ticket.slot);
        self.barriers -= usize::from(constraints.is_barrier());
        self.in_flight_bytes -= constraints.memory_bytes;
        if let Some(completed_at) = job.logged.completed_at.get().filter(|_| self.closed_loop) {
            self.finished.push(Reverse((completed_at, report.finished)));
        }
        self.tally.finish(job, self.dues[ticket.slot], report);
    }

    /// `driven` is the engine's own result, and `warnings` are those from before the start.
    pub(crate) fn conclude(
        mut self,
        driven: Result<()>,
        setting: &Setting<'_>,
        mut warnings: Vec<iolog::Warning>,
    ) -> Result<Summary> {
        let is_whole = self.batch.is_empty() && self.ending.is_some();
        let (planned, later_warnings) = self.ending.take().unwrap_or((Ok(()), Vec::new()));
        // A log that was scanned gives the same warnings again.
        let told = iolog::Warning::messages(&warnings);
        warnings
            .extend(later_warnings.into_iter().filter(|later| !told.contains(&later.to_string())));
        let summary = self.tally.summarise(self.epoch, !is_whole, setting, warnings);
        match driven.and(planned) {
            Ok(()) => Ok(summary),
            Err(error) => Err(iolog::Error::new(
                error.kind(),
                format_args!("{error}; {}", summary.what_was_done()),
            )),
        }
    }
}
