//! Every request as a row of numbers, kept aside until the log has shown which of them matter.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::fmt::{Display, Write as _};
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};

use iolog::state::{Outcome, PerDevice};
use iolog::{Body, Errno, Error, Event, Header, Ordering, Pairing, Result};
use tempfile::SpooledTempFile;

use crate::Action;
use crate::request::Attribution;

/// More rows than this move to a nameless temporary file.
const MAX_MEMORY_BYTES: usize = 8 << 20;
const UNFINISHED: &str = "unfinished";
const SLOWEST_KEPT: usize = 2000;

/// A text's place in [`Names`]. The first is empty.
pub(super) type Name = u64;

/// The numbers in the order in which `data.js` reads them. An optional one is stored as one more, or as 0.
macro_rules! row {
    ($($plain:ident),+; $($optional:ident),+) => {
        #[derive(Clone, Copy, Debug, Default)]
        pub(super) struct Row {
            $(pub(super) $plain: u64,)+
            $(pub(super) $optional: Option<u64>,)+
        }

        impl Row {
            pub(super) fn write(&self, out: &mut impl Write) -> io::Result<()> {
                put([$(self.$plain,)+ $(self.$optional.map_or(0, |value| value.saturating_add(1)),)+], out)
            }

            fn read(input: &mut impl io::Read) -> io::Result<Self> {
                let mut next = || leb128::read::unsigned(input).map_err(io::Error::other);
                Ok(Self { $($plain: next()?,)+ $($optional: next()?.checked_sub(1),)+ })
            }
        }
    };
}

// `place` is a disk or a path, `status` is empty if it is unknown, and `note` is whatever else there is to say.
row!(event, id, place, op, process, status, note, site, queue, depth; time_ns, latency_ns, events_to_end, offset_bytes, length_bytes);

pub(super) fn put(numbers: impl IntoIterator<Item = u64>, out: &mut impl Write) -> io::Result<()> {
    numbers.into_iter().try_for_each(|number| leb128::write::unsigned(out, number).map(drop))
}

impl Row {
    pub(super) fn names(&self) -> [Name; 6] {
        [self.place, self.op, self.process, self.status, self.note, self.site]
    }
}

/// Each text once.
#[derive(Default)]
struct Names {
    places: HashMap<String, Name>,
    all: Vec<String>,
    text: String,
}

impl Names {
    fn of(&mut self, text: impl Display) -> Name {
        self.text.clear();
        // A string takes whatever is written to it.
        let _ = write!(self.text, "{text}");
        self.places.get(&self.text).copied().unwrap_or_else(|| {
            self.places.insert(self.text.clone(), self.all.len() as Name);
            self.all.push(self.text.clone());
            self.all.len() as Name - 1
        })
    }

    fn of_any(&mut self, text: Option<impl Display>) -> Name {
        text.map_or(0, |text| self.of(text))
    }

    /// A place for a text that comes later.
    fn reserve(&mut self) -> Name {
        self.all.push(String::new());
        self.all.len() as Name - 1
    }
}

pub(super) struct RowWriter {
    ordering: Ordering,
    is_folder: bool,
    names: Names,
    disks: PerDevice<Option<Name>>,
    open: Pairing<Row>,
    spool: BufWriter<SpooledTempFile>,
    /// Each with its first and last event. The top is the fastest, and of equals the latest.
    slowest: BinaryHeap<(Reverse<u64>, [u64; 2])>,
    totals: Totals,
}

#[derive(Default)]
pub(super) struct Totals {
    pub(super) count: u64,
    /// From the first start to the last completion.
    pub(super) times_ns: Option<[u64; 2]>,
    pub(super) events: Option<[u64; 2]>,
    pub(super) end_bytes: u64,
    /// For each name, how many requests have it as their place, and as their process.
    pub(super) uses: Vec<[u64; 2]>,
}

pub(super) fn widen(range: &mut Option<[u64; 2]>, [from, to]: [u64; 2]) {
    *range = Some(range.map_or([from, to], |[low, high]| [low.min(from), high.max(to)]));
}

pub(super) struct Rows {
    pub(super) names: Vec<String>,
    /// The first and last event of each, slowest first.
    pub(super) slowest: Vec<[u64; 2]>,
    pub(super) totals: Totals,
    pub(super) size_bytes: u64,
    spool: BufReader<SpooledTempFile>,
}

#[cold]
fn explain(error: io::Error) -> Error {
    Error::in_temporary_folder(error).at("cannot keep the requests")
}

impl RowWriter {
    pub(super) fn new(header: &Header) -> Self {
        let mut names = Names::default();
        names.of("");
        Self {
            ordering: header.ordering,
            is_folder: header.is_folder,
            names,
            disks: PerDevice::default(),
            open: Pairing::new(),
            spool: BufWriter::with_capacity(64 << 10, SpooledTempFile::new(MAX_MEMORY_BYTES)),
            slowest: BinaryHeap::new(),
            totals: Totals::default(),
        }
    }

    /// `attribution` and `depth` are as they were before the event.
    pub(super) fn observe(
        &mut self,
        event: &Event<'_>,
        inside: bool,
        attribution: &Attribution,
        depth: u64,
    ) -> Result<()> {
        match &event.body {
            Body::Device(_) => _ = self.disks.observe(event),
            _ if !inside => {}
            Body::Start(start) => {
                let ranges = start.op.extents().len();
                let note = match (start.flags.fua, ranges) {
                    (fua, 2..) => self
                        .names
                        .of(format_args!("{}{ranges} ranges", if fua { "FUA, " } else { "" })),
                    (fua, _) => self.names.of_any(fua.then_some("FUA")),
                };
                let mut row = Row {
                    note,
                    depth: depth + 1,
                    ..self.row(&Action::of_start(event, start, attribution))
                };
                if !self.is_folder {
                    row.place = *self
                        .disks
                        .get(start.flags.device)
                        .get_or_insert_with(|| self.names.reserve());
                }
                if self.ordering == Ordering::StartsOnly {
                    return self.add(row);
                }
                if let Some(lost) = self.open.start(start.id, row)? {
                    return self.add_unended(lost, UNFINISHED);
                }
            }
            Body::Complete(complete) if let Some(row) = self.open.complete(complete.id) => {
                if Outcome::of(complete) == Outcome::Unfinished || complete.start.is_none() {
                    return self.add_unended(row, UNFINISHED);
                }
                let status = match (complete.status, Outcome::of(complete)) {
                    (_, Outcome::Short(bytes)) => {
                        self.names.of(format_args!("short: {bytes} bytes"))
                    }
                    (status, _) => self.status(status),
                };
                let latency_ns = event.duration_ns().filter(|_| self.ordering == Ordering::Paired);
                return self.add(Row {
                    status,
                    latency_ns,
                    events_to_end: event.number.checked_sub(row.event),
                    ..row
                });
            }
            Body::Name(request) => {
                let action = Action::of_name(event, request, attribution);
                let note = self.names.of_any(action.to.as_ref().map(|to| format!("to {to}")));
                let row =
                    Row { status: self.status(request.status), note, depth, ..self.row(&action) };
                return self.add(row);
            }
            _ => {}
        }
        Ok(())
    }

    fn row(&mut self, action: &Action) -> Row {
        Row {
            event: action.event,
            id: action.id,
            place: self.names.of_any(self.is_folder.then_some(&action.path)),
            op: self.names.of(action.op),
            process: self.names.of_any(action.origin.as_ref()),
            site: self.names.of_any(action.stack.as_ref().map(|stack| &stack.site)),
            queue: action.queue.unwrap_or(0).into(),
            time_ns: action.time_ns,
            latency_ns: action.latency_ns,
            offset_bytes: action.offset_bytes,
            length_bytes: action.length_bytes,
            ..Row::default()
        }
    }

    fn status(&mut self, status: Result<(), Errno>) -> Name {
        match status {
            Ok(()) => self.names.of("ok"),
            Err(errno) if self.is_folder => {
                self.names.of(format_args!("failed: {}", errno.name_in_folder()))
            }
            Err(errno) => self.names.of(format_args!("failed: {errno}")),
        }
    }

    fn add_unended(&mut self, row: Row, status: &str) -> Result<()> {
        let status = self.names.of(status);
        self.add(Row { status, ..row })
    }

    fn add(&mut self, row: Row) -> Result<()> {
        let (totals, last_event) = (&mut self.totals, row.event + row.events_to_end.unwrap_or(0));
        totals.count += 1;
        widen(&mut totals.events, [row.event, last_event]);
        row.time_ns.inspect(|&ns| {
            widen(&mut totals.times_ns, [ns, ns.saturating_add(row.latency_ns.unwrap_or(0))])
        });
        if let Some((offset, length)) = row.offset_bytes.zip(row.length_bytes) {
            totals.end_bytes = totals.end_bytes.max(offset.saturating_add(length));
        }
        totals.uses.resize(self.names.all.len(), [0; 2]);
        totals.uses[row.place as usize][0] += 1;
        totals.uses[row.process as usize][1] += 1;
        if let Some(slow) = row.latency_ns.map(|ns| (Reverse(ns), [row.event, last_event])) {
            if self.slowest.len() < SLOWEST_KEPT {
                self.slowest.push(slow);
            } else if let Some(mut fastest) =
                self.slowest.peek_mut().filter(|fastest| slow < **fastest)
            {
                *fastest = slow;
            }
        }
        row.write(&mut self.spool).map_err(explain)
    }

    pub(super) fn finish(mut self, is_part: bool) -> Result<Rows> {
        let status = if is_part { "still in flight where this part ends" } else { UNFINISHED };
        let mut open = Vec::from_iter(self.open.drain().map(|(_, row)| row));
        open.sort_by_key(|row| row.event);
        open.into_iter().try_for_each(|row| self.add_unended(row, status))?;
        for (name, place) in self.disks.into_named() {
            place.inspect(|&place| self.names.all[place as usize] = name);
        }
        let mut spool = self.spool.into_inner().map_err(|error| explain(error.into()))?;
        let size_bytes = spool.stream_position().map_err(explain)?;
        spool.rewind().map_err(explain)?;
        let slowest = self.slowest.into_sorted_vec().into_iter().map(|(_, events)| events);
        Ok(Rows {
            names: self.names.all,
            slowest: slowest.collect(),
            totals: self.totals,
            size_bytes,
            spool: BufReader::new(spool),
        })
    }
}

impl Rows {
    pub(super) fn rewind(&mut self) -> Result<()> {
        self.spool.rewind().map_err(explain)
    }

    /// Where it is drawn: over times, or over events in a log that has none.
    pub(super) fn span_of(&self, row: &Row) -> Option<[u64; 2]> {
        let (from, length) = match self.totals.times_ns {
            Some(_) => (row.time_ns?, row.latency_ns),
            None => (row.event, row.events_to_end),
        };
        Some([from, from.saturating_add(length.unwrap_or(0))])
    }

    /// The next one, in the order of their ends.
    pub(super) fn next(&mut self) -> Result<Option<Row>> {
        let is_over = self.spool.fill_buf().map_err(explain)?.is_empty();
        (!is_over).then(|| Row::read(&mut self.spool)).transpose().map_err(explain)
    }
}
