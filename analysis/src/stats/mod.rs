//! How much was asked of a disk, in what pattern, and how long it took.

mod bitmap;
mod coverage;
mod distribution;
mod groups;
mod open;
mod runs;
mod tally;

use std::collections::{BTreeMap, HashMap};

use iolog::state::{Outcome, PerDevice};
use iolog::{
    Body, Complete, Errno, Error, Event, Header, Op, OpKind, Ordering, Result, Source, Start,
    Window,
};
use iolog_support::Histogram;
use serde::Serialize;

use self::bitmap::Allowance;
use self::coverage::Coverage;
pub use self::distribution::{Bucket, Distribution};
use self::groups::Groups;
pub use self::groups::{Group, GroupBy};
use self::open::OpenRequests;
pub use self::tally::{Operation, Operations};
use self::tally::{Span, Tally};
use crate::aside::walk_aside;
use crate::request::{Attribution, Request};

const SLOWEST_KEPT: usize = 10;

/// The distinct bytes that reads and writes name.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct WorkingSet {
    /// Of reads.
    pub read_bytes: u64,
    /// Of writes.
    pub written_bytes: u64,
    /// Of both.
    pub total_bytes: u64,
    /// The share of the writes' bytes that an earlier write had named, from 0 to 1.
    pub overwrite_ratio: Option<f64>,
}

/// One of the slowest requests.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Slow {
    /// Which.
    #[serde(flatten)]
    pub request: Request,
    /// How long it took.
    pub latency_ns: u64,
}

/// Figures for the requests that start within a window.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// By operation.
    pub requests: Operations,
    /// In a folder, how many name operations of each kind there were. No other figure counts them, but for `failed` and `errors`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub name_ops: BTreeMap<&'static str, u64>,
    /// How many failed.
    pub failed: Option<u64>,
    /// How many have no completion in the window.
    pub unfinished: Option<u64>,
    /// How many failed with each error.
    pub errors: BTreeMap<String, u64>,
    /// Events of all kinds.
    pub events: u64,
    /// Places where events were lost. No figure includes those events.
    pub gaps: u64,
    /// From the earliest time to the latest.
    pub duration_ns: Option<u64>,
    /// Of all operations together.
    pub latency_ns: Option<Distribution>,
    /// Requests in flight at each start, itself included.
    pub queue_depth: Option<Distribution>,
    /// Completed requests in flight, averaged over time. It needs all their latencies.
    pub mean_in_flight: Option<f64>,
    /// The bytes touched.
    pub working_set: WorkingSet,
    /// From one flush's start to the next's on the same disk.
    pub flush_interval_ns: Option<Distribution>,
    /// The ten slowest requests, slowest first.
    pub slowest: Vec<Slow>,
    /// In order of first appearance, if asked for.
    pub groups: Vec<Group>,
}

impl Stats {
    /// Reads `source`, without its payloads.
    pub fn of(source: &mut dyn Source, window: Window, by: Option<GroupBy>) -> Result<Self> {
        source.skip_payloads();
        match (by, source.header().is_folder) {
            (Some(GroupBy::Path), false) => {
                return Err(Error::invalid("only the log of a folder has paths"));
            }
            (Some(GroupBy::Device), true) => {
                return Err(Error::invalid("the log of a folder has paths, and no devices"));
            }
            _ => {}
        }
        let mut counter = Counter::new(source.header(), by);
        walk_aside(source, window, |event, inside| counter.observe(event, inside))?;
        counter.finish()
    }
}

#[derive(Default)]
struct Disk {
    read: Coverage,
    written: Coverage,
    last_flush_ns: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Counter {
    ordering: Ordering,
    pub(crate) attribution: Attribution,
    /// Those that started inside the window.
    open: OpenRequests,
    tally: Tally,
    groups: Option<Groups>,
    span: Span,
    events: u64,
    gaps: u64,
    completed: u64,
    errors: BTreeMap<Errno, u64>,
    /// Requests in flight that started after the last gap, which may have hidden the others' end.
    pub(crate) depth: u64,
    last_gap_event: u64,
    depths: Histogram,
    disks: PerDevice<Disk>,
    /// In a folder, each object's place among those.
    places: HashMap<u32, u32>,
    allowance: Allowance,
    flush_intervals: Histogram,
    slowest: Vec<Slow>,
}

impl Counter {
    pub(crate) fn new(header: &Header, by: Option<GroupBy>) -> Self {
        let attribution =
            if header.is_folder { Attribution::of_folder() } else { Attribution::default() };
        Self {
            attribution,
            ordering: header.ordering,
            groups: by.map(Groups::new),
            ..Self::default()
        }
    }

    #[inline]
    pub(crate) fn observe(&mut self, event: &Event<'_>, inside: bool) -> Result<()> {
        if inside {
            self.events += 1;
            self.span.add(event.time_ns);
        }
        match &event.body {
            Body::Start(start) => {
                self.depth += 1;
                if inside {
                    self.start(event, start)?;
                }
            }
            Body::Complete(complete) => self.complete(event, complete),
            Body::Gap(_) => {
                self.gaps += u64::from(inside);
                (self.depth, self.last_gap_event) = (0, event.number);
                self.disks.gap(|disk| disk.last_flush_ns = None);
            }
            _ => {
                self.open.attribute_all(&self.attribution)?;
                if let (Body::Name(request), true) = (&event.body, inside) {
                    self.name(event, request);
                }
                self.disks.observe(event);
                self.attribution.observe(event)
            }
        }
        Ok(())
    }

    #[cold]
    fn name(&mut self, event: &Event<'_>, request: &iolog::names::NameRequest) {
        let name = request.op.kind.name();
        *self.tally.name_ops.entry(name).or_default() += 1;
        if let Err(errno) = request.status {
            *self.errors.entry(errno).or_default() += 1;
        }
        if let Some(groups) = &mut self.groups {
            // It is grouped as a flush of the same path by the same code would be.
            let mut like = Start::new(
                request.id,
                Op::Flush,
                iolog::Flags::NONE.with_origin(request.origin),
                Default::default(),
            );
            like.stack = request.stack;
            let path = self.attribution.path(&event.body).map(Into::into);
            let index =
                groups.index_of(&Request { path, ..self.attribution.request(event, &like) }, 0);
            let (_, tally, span) = &mut groups.all[index];
            *tally.name_ops.entry(name).or_default() += 1;
            span.add(event.time_ns);
        }
    }

    #[inline]
    fn start(&mut self, event: &Event<'_>, start: &Start<'_>) -> Result<()> {
        self.tally.start(start);
        let (mut place, next_place) = (start.flags.device, self.places.len() as u32);
        if self.attribution.tree.is_some() {
            place = *self.places.entry(place).or_insert(next_place);
        }
        let disk = self.disks.get(place);
        match start.op {
            Op::Read(extent) => disk.read.add(extent, &mut self.allowance)?,
            Op::Write(extent) => disk.written.add(extent, &mut self.allowance)?,
            Op::Flush => {
                let last_ns = std::mem::replace(&mut disk.last_flush_ns, event.time_ns);
                if let Some(ns) = last_ns.and_then(|last_ns| event.time_ns?.checked_sub(last_ns)) {
                    self.flush_intervals.add(ns);
                }
            }
            _ => {}
        }
        if self.ordering == Ordering::Paired {
            self.depths.add(self.depth);
        }
        match (&mut self.groups, self.ordering != Ordering::StartsOnly) {
            (None, false) => Ok(()),
            (None, true) => self.open.start(event, start, &self.attribution),
            (Some(groups), completes) => {
                let request = self.attribution.request(event, start);
                let index = groups.index_of(&request, start.flags.device);
                let (_, tally, span) = &mut groups.all[index];
                tally.start(start);
                span.add(event.time_ns);
                if completes { self.open.start_in_group(request, index) } else { Ok(()) }
            }
        }
    }

    #[inline]
    fn complete(&mut self, event: &Event<'_>, complete: &Complete<'_>) {
        let Some(started) = &complete.start else { return };
        self.depth = self.depth.saturating_sub((started.number >= self.last_gap_event).into());
        let latency_ns = event.duration_ns().filter(|_| self.ordering == Ordering::Paired);
        let is_slow = latency_ns > self.slowest.get(SLOWEST_KEPT - 1).map(|last| last.latency_ns);
        let open = self.open.complete(complete.id, is_slow, &self.attribution);
        let Some((group, slow)) = open.filter(|_| Outcome::of(complete) != Outcome::Unfinished)
        else {
            return;
        };
        self.completed += 1;
        if let Err(errno) = complete.status {
            *self.errors.entry(errno).or_default() += 1;
        }
        self.tally.complete(started.op, complete.status.is_err(), latency_ns);
        if let Some(groups) = &mut self.groups {
            let (_, tally, span) = &mut groups.all[group];
            tally.complete(started.op, complete.status.is_err(), latency_ns);
            span.add(event.time_ns);
        }
        if let Some((request, latency_ns)) = slow.zip(latency_ns) {
            let place = self.slowest.partition_point(|slow| slow.latency_ns >= latency_ns);
            self.slowest.insert(place, Slow { request: *request, latency_ns });
            self.slowest.truncate(SLOWEST_KEPT);
        }
    }

    pub(crate) fn finish(mut self) -> Result<Stats> {
        let (completes, duration_ns) =
            (self.ordering != Ordering::StartsOnly, self.span.duration_ns());
        let requests = self.tally.summary(duration_ns, completes);
        let started: u64 = OpKind::ALL.iter().map(|&kind| requests[kind].count).sum();
        let (mut sizes_bytes, device_names) = ([0u64; 3], self.disks.names());
        for (_, disk) in self.disks.into_named() {
            let own = disk.read.sizes_bytes(disk.written, &mut self.allowance)?;
            sizes_bytes =
                std::array::from_fn(|index| sizes_bytes[index].saturating_add(own[index]));
        }
        let [read_bytes, written_bytes, total_bytes] = sizes_bytes;
        let all_written_bytes = Some(requests[OpKind::Write].bytes).filter(|&bytes| bytes > 0);
        let name_of = |errno: Errno| {
            if self.attribution.tree.is_some() { errno.name_in_folder() } else { errno.to_string() }
        };
        let latencies = self.tally.latencies();
        let latency_ns = Distribution::of(&latencies);
        let all_timed = latency_ns.as_ref().is_some_and(|known| known.count == self.completed);
        Ok(Stats {
            failed: completes.then(|| self.errors.values().sum()),
            unfinished: completes.then_some(started - self.completed),
            errors: self.errors.iter().map(|(errno, &count)| (name_of(*errno), count)).collect(),
            name_ops: self.tally.name_ops,
            events: self.events,
            gaps: self.gaps,
            duration_ns,
            latency_ns,
            queue_depth: Distribution::of(&self.depths),
            mean_in_flight: duration_ns
                .filter(|&ns| ns > 0 && all_timed)
                .map(|ns| latencies.sum as f64 / ns as f64),
            working_set: WorkingSet {
                read_bytes,
                written_bytes,
                total_bytes,
                overwrite_ratio: all_written_bytes
                    .map(|all| (all - written_bytes) as f64 / all as f64),
            },
            flush_interval_ns: Distribution::of(&self.flush_intervals),
            slowest: self.slowest,
            groups: self
                .groups
                .map(|groups| groups.finish(completes, &device_names))
                .unwrap_or_default(),
            requests,
        })
    }
}
