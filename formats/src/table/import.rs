//! Turns rows into events in time order.

use std::collections::HashMap;

use iolog::{Context, End, Error, Header, Ordering, Result, Source, limits};

use super::due::{Due, DueCompletions};
use super::row::{Row, What};
use super::rows::Rows;
use crate::assembly::{Assembly, Decoded, Decoder, Found, status};
use crate::input::Input;
use crate::reorder::{Reorder, WINDOW};
use crate::{Format, Hint, TraceOptions};

const MAX_CONTEXTS: usize = 1 << 14;
/// An event that is read back just after it was stored stalls the processor.
const STEP_ROWS: usize = 32;

struct Importer {
    rows: Rows,
    sorted: Reorder<Row>,
    ordering: Ordering,
    origin_ns: u64,
    latest_ns: u64,
    last_id: u64,
    due: DueCompletions,
    contexts: HashMap<u32, Option<Box<str>>>,
    late_rows: u64,
    unused_outcomes: u64,
    /// It waits until the events before it have been given.
    failure: Option<Error>,
}

pub(crate) fn open(
    input: Input,
    format: Format,
    options: &TraceOptions,
) -> Result<Box<dyn Source + Send>> {
    let (mut rows, mut sorted) = (Rows::new(input, format, options)?, Reorder::new());
    rows.fill(&mut sorted)?;
    let ahead =
        || sorted.iter().map(|row| &row.1).filter(|row| matches!(row.what, What::Request(_)));
    let mut header = Header::default();
    header.ordering = if ahead().any(|row| row.time_ns.and(row.duration_ns).is_some()) {
        Ordering::Paired
    } else if ahead().next().is_some()
        && ahead().all(|row| row.errno.is_some() && row.time_ns.is_none())
    {
        Ordering::Serial
    } else {
        Ordering::StartsOnly
    };
    // Times before 1990 are taken to count from the trace's start.
    let first_ns = sorted.iter().find_map(|row| row.1.time_ns);
    header.start_unix_ns = first_ns.filter(|&ns| ns > 631_152_000_000_000_000);
    let mut found = Found::default();
    found.warnings.extend(
        match format {
            Format::Spc if options.block_bytes.is_none() => {
                Some(("SPC leaves the block size open; 512 bytes were assumed", Hint::BlockBytes))
            }
            Format::Systor if options.time_unit.is_none() => {
                Some(("response times were read as seconds", Hint::TimeUnit))
            }
            _ => None,
        }
        .map(|(text, hint)| iolog::Warning::from(text.to_owned()).with_hint(hint)),
    );
    if matches!(format, Format::Msr | Format::Systor) {
        header.metadata.push((iolog::Header::NO_FLUSHES_KEY.into(), "yes".into()));
    }
    if !rows.layout.ignored.is_empty() {
        found.warn(format!("left out the columns {:.300}", rows.layout.ignored.join(", ")));
    }
    let importer = Importer {
        rows,
        sorted,
        ordering: header.ordering,
        origin_ns: header.start_unix_ns.unwrap_or(0),
        latest_ns: 0,
        last_id: 0,
        due: DueCompletions::default(),
        contexts: HashMap::new(),
        late_rows: 0,
        unused_outcomes: 0,
        failure: None,
    };
    Ok(Assembly::boxed(importer, header, found))
}

impl Importer {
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
        let since_origin = |ns: u64| ns.checked_sub(self.origin_ns).ok_or_else(|| too_early(ns));
        let time_ns = time_ns.map(since_origin).transpose()?;
        if let Some(time_ns) = time_ns {
            self.late_rows += u64::from(time_ns < self.latest_ns);
            self.latest_ns = self.latest_ns.max(time_ns);
            self.complete_until(time_ns, found);
        }
        let What::Request(request) = what else {
            let is_gap = matches!(what, What::Gap);
            found.push(
                time_ns,
                if is_gap { Decoded::Gap(None) } else { Decoded::Mark(name.unwrap_or_default()) },
            );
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

    #[inline(always)]
    fn take_rows(&mut self, found: &mut Found) -> Result<Option<End>> {
        for _ in 0..STEP_ROWS {
            self.rows.fill(&mut self.sorted)?;
            let Some((_, row)) = self.sorted.pop() else { return self.finish(found).map(Some) };
            found.describe(&mut self.rows.gate.devices);
            self.take(row, found)?;
        }
        Ok(None)
    }

    fn finish(&mut self, found: &mut Found) -> Result<End> {
        found.warnings.extend(self.rows.gate.devices.finish()?);
        self.complete_until(u64::MAX, found);
        found.warn_of("left out rows without an operation", self.rows.untyped);
        found.warn_of(
            "left out lines that look like requests but begin with #",
            self.rows.commented,
        );
        found.warn_of(
            "rows too far out of time order to be sorted, read where they stand",
            self.late_rows,
        );
        found.warn_of(
            "left out outcomes, for lack of a time and a duration here or in the first rows",
            self.unused_outcomes,
        );
        Ok(self.rows.passed.finish(&mut found.warnings))
    }
}

#[cold]
fn too_early(time_ns: u64) -> Error {
    Error::invalid(format_args!(
        "the row at {time_ns} ns is earlier than the first {WINDOW}; sort the table by time"
    ))
}

impl Decoder for Importer {
    #[inline(never)]
    fn step(&mut self, found: &mut Found) -> Result<Option<End>> {
        self.failure.take().map_or(Ok(()), Err)?;
        self.take_rows(found).or_else(|error| {
            self.failure = Some(error);
            Ok(None)
        })
    }
}
