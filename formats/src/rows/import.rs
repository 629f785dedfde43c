//! Turns rows into events in time order.

use std::collections::HashMap;

use iolog::{Context, End, Error, Header, Ordering, Result, Source, Warning, limits};

use super::due::{Due, DueCompletions};
use super::{Pending, Row, Rows, Setup, What};
use crate::assembly::{Decoded, Decoder, Found, status};
use crate::reorder::WINDOW;

const MAX_CONTEXTS: usize = 1 << 14;
/// An event that is read back just after it was stored stalls the processor.
const STEP_ROWS: usize = 32;
/// Times before 1990 are no Unix times.
const EARLIEST_UNIX_NS: u64 = 631_152_000_000_000_000;

struct Importer<R> {
    rows: R,
    is_drained: bool,
    pending: Pending,
    events: Events,
    /// It waits until the events before it have been given.
    failure: Option<Error>,
}

#[derive(Default)]
struct Events {
    ordering: Ordering,
    origin_ns: u64,
    latest_ns: u64,
    last_id: u64,
    due: DueCompletions,
    contexts: HashMap<u32, Option<Box<str>>>,
    late_rows: u64,
    unused_outcomes: u64,
}

pub(crate) fn open(
    rows: impl Rows,
    setup: Setup,
    warnings: Vec<Warning>,
) -> Result<Box<dyn Source + Send>> {
    let (pending, events) = Default::default();
    let mut importer = Importer { rows, is_drained: false, pending, events, failure: None };
    let (mut header, mut found) = (Header::default(), Found::default());
    found.warnings = warnings;
    importer.fill(&mut found)?;
    let rows = || importer.pending.sorted.iter().map(|row| &row.1);
    let ahead = || rows().filter(|row| matches!(row.what, What::Request(_)));
    header.ordering = if ahead().any(|row| row.time_ns.and(row.duration_ns).is_some()) {
        Ordering::Paired
    } else if ahead().next().is_some()
        && ahead().all(|row| row.errno.is_some() && row.time_ns.is_none())
    {
        Ordering::Serial
    } else {
        Ordering::StartsOnly
    };
    let first_ns = rows().find_map(|row| row.time_ns);
    header.start_unix_ns =
        first_ns.and_then(|ns| ns.checked_sub(setup.bias_ns)).filter(|&ns| ns > EARLIEST_UNIX_NS);
    let keeps_zero = setup.counts_from_start && header.start_unix_ns.is_none();
    importer.events.origin_ns = first_ns.filter(|_| !keeps_zero).unwrap_or(0);
    importer.events.ordering = header.ordering;
    if setup.lacks_flushes {
        header.metadata.push((Header::NO_FLUSHES_KEY.into(), "yes".into()));
    }
    let is_long_file = !(setup.is_pipe || importer.is_drained);
    crate::ahead::assemble(importer, header, found, is_long_file)
}

impl<R: Rows> Importer<R> {
    /// Reads until the window is full or the rows end.
    #[inline(always)]
    fn fill(&mut self, found: &mut Found) -> Result<()> {
        while !self.is_drained && !self.pending.sorted.is_full() {
            self.is_drained = !self.rows.read(&mut self.pending)?;
        }
        if !self.pending.described.is_empty() {
            self.pending
                .described
                .drain(..)
                .for_each(|device| found.push(None, Decoded::Device(device.into())));
        }
        Ok(())
    }

    #[inline(always)]
    fn take_rows(&mut self, found: &mut Found) -> Result<Option<End>> {
        for _ in 0..STEP_ROWS {
            self.fill(found)?;
            let Some((_, row)) = self.pending.sorted.pop() else {
                self.events.finish(found);
                return self.rows.finish(&mut found.warnings).map(Some);
            };
            self.events.take(row, found)?;
        }
        Ok(None)
    }
}

impl Events {
    #[inline(always)]
    fn complete_until(&mut self, time_ns: u64, found: &mut Found) {
        while let Some(due) = self.due.pop_until(time_ns) {
            found.push(Some(due.time_ns), Decoded::Complete(due.id, status(due.errno)));
        }
    }

    fn name_origin(
        &mut self,
        pid: u32,
        name: Option<Box<str>>,
        time_ns: Option<u64>,
        found: &mut Found,
    ) {
        if self.contexts.get(&pid) == Some(&name) {
            return;
        }
        if self.contexts.len() == MAX_CONTEXTS {
            self.contexts.clear();
        }
        let mut context = Context::default();
        (context.id, context.pid, context.name) =
            (pid, Some(pid), name.as_deref().map(String::from));
        self.contexts.insert(pid, name);
        found.push(time_ns, Decoded::Context(Box::new(context)));
    }

    #[inline(always)]
    fn take(&mut self, row: Row, found: &mut Found) -> Result<()> {
        let Row { what, time_ns, duration_ns, errno, name } = row;
        let since_origin = |ns: u64| ns.checked_sub(self.origin_ns).ok_or_else(too_early);
        let time_ns = time_ns.map(since_origin).transpose()?;
        if let Some(time_ns) = time_ns {
            self.late_rows += u64::from(time_ns < self.latest_ns);
            self.latest_ns = self.latest_ns.max(time_ns);
            self.complete_until(time_ns, found);
        }
        let What::Request(request) = what else {
            let text = name.unwrap_or_default();
            let other = match what {
                What::Gap(lost_events) => Decoded::Gap(lost_events),
                What::Doubt => Decoded::Doubt(text),
                _ => Decoded::Mark(text),
            };
            found.push(time_ns, other);
            return Ok(());
        };
        if let Some(pid) = request.flags.origin {
            self.name_origin(pid, name, time_ns, found);
        }
        self.last_id += 1;
        found.push(time_ns, Decoded::Start(self.last_id, request));
        match (self.ordering, time_ns.zip(duration_ns)) {
            (Ordering::Paired, Some((time_ns, duration_ns))) => {
                let due_ns = time_ns.checked_add(duration_ns);
                let due_ns =
                    due_ns.ok_or_else(|| Error::invalid("a duration overflows 2^64 ns"))?;
                limits::check(self.due.len() as u64, limits::OPEN_REQUESTS, "requests in flight")?;
                self.due.push(Due { time_ns: due_ns, id: self.last_id, errno: errno.unwrap_or(0) });
            }
            (Ordering::Serial, _) => {
                self.unused_outcomes += u64::from(duration_ns.is_some());
                found.push(None, Decoded::Complete(self.last_id, status(errno.unwrap_or(0))));
            }
            (Ordering::Paired, None) if errno.is_some_and(|errno| errno != 0) => {
                found.push(None, Decoded::Complete(self.last_id, status(errno.unwrap_or(0))));
            }
            _ => self.unused_outcomes += u64::from(duration_ns.or(errno.map(u64::from)).is_some()),
        }
        Ok(())
    }

    fn finish(&mut self, found: &mut Found) {
        self.complete_until(u64::MAX, found);
        found.warn_of(
            "rows too far out of time order to be sorted, read where they stand",
            self.late_rows,
        );
        found.warn_of(
            "left out outcomes, for lack of a time and a duration here or in the first rows",
            self.unused_outcomes,
        );
    }
}

#[cold]
fn too_early() -> Error {
    Error::invalid(format_args!(
        "a later row is earlier than all of the first {WINDOW}; sort the table by time"
    ))
}

impl<R: Rows> Decoder for Importer<R> {
    #[inline(never)]
    fn step(&mut self, found: &mut Found) -> Result<Option<End>> {
        self.failure.take().map_or(Ok(()), Err)?;
        self.take_rows(found).or_else(|error| {
            self.failure = Some(error);
            Ok(None)
        })
    }
}
