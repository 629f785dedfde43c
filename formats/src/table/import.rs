//! Turns rows into events in time order.

use std::collections::HashMap;

use iolog::{Context, End, Error, Header, Ordering, Result, Source, limits};

use super::cells::{Cells, DELIMITERS};
use super::due::{Due, DueCompletions};
use super::layout::{Layout, Role};
use super::quick::QuickRows;
use super::row::{Grouping, Row, RowText, Texts, What};
use crate::assembly::{Assembly, Decoder, Found, Item, status};
use crate::devices::Devices;
use crate::input::Input;
use crate::lines::{Lines, MOST_LINE_BYTES, Passed, is_spreadsheet_error};
use crate::reorder::{Reorder, WINDOW};
use crate::words::{SCIENTIFIC, quote, scaled};
use crate::{Format, TraceOptions};

const MOST_CONTEXTS: usize = 1 << 14;
/// An event that is read back just after it was stored stalls the processor.
const STEP_ROWS: usize = 32;

/// Gives the rows of one device.
struct Rows {
    lines: Lines,
    layout: Layout,
    /// Whether the current line is data that has not been read.
    is_pending: bool,
    is_drained: bool,
    quick: QuickRows,
    cells: Cells,
    last_place: usize,
    block_bytes: u64,
    gate: Gate,
    passed: Passed,
    untyped: u64,
    commented: u64,
}

/// What is asked of a row once its cells are read, whichever way that was.
struct Gate {
    devices: Devices,
    device: Vec<u8>,
    latest_ns: u64,
    groupings: [Grouping; 2],
}

impl Gate {
    #[inline(always)]
    fn check_times(&mut self, layout: &Layout, texts: &Texts<'_>) -> Result<()> {
        if layout.format == Format::Csv {
            self.groupings[0].check(texts.time)?;
            self.groupings[1].check(texts.duration)?;
        }
        Ok(())
    }

    /// The time to sort the row by, unless it is another device's.
    #[inline(always)]
    fn admit(&mut self, layout: &Layout, row: &Row, texts: &Texts<'_>) -> Result<Option<u64>> {
        if layout.has(Role::Device) && matches!(row.what, What::Request(_)) {
            let mut device = texts.device;
            if device.is_empty() {
                return Err(Error::invalid("the device is missing"));
            }
            if layout.has(Role::Host) {
                self.device.clear();
                self.device.extend(texts.host.iter().map(u8::to_ascii_lowercase));
                self.device.push(b'_');
                self.device.extend_from_slice(device);
                device = &self.device;
            }
            if !self.devices.admit(device)? {
                return Ok(None);
            }
        }
        // A row without a time keeps its place.
        self.latest_ns = row.time_ns.unwrap_or(self.latest_ns);
        Ok(Some(self.latest_ns))
    }
}

/// Whether a line before the table has the look of a row that went wrong.
fn looks_like_data(line: &[u8]) -> bool {
    let cells = line.split(|byte| DELIMITERS.contains(byte));
    cells.filter(|cell| scaled(cell.trim_ascii(), 1).is_some()).count() >= 3
}

impl Rows {
    fn new(input: Input, format: Format, options: &TraceOptions) -> Result<Self> {
        let (mut lines, mut passed) = (Lines::new(input, MOST_LINE_BYTES), Passed::default());
        let (mut commented, mut named, mut is_pending) = (0, None, false);
        let mut unknown_header = Vec::new();
        let mut layout = loop {
            let see_comment = |text: &[u8]| {
                commented += u64::from(looks_like_data(text));
                // NumPy writes the header as a comment.
                named = Layout::of_line(format, &text[1..]).filter(|l| l.is_named).or(named.take());
            };
            if !lines.advance_past(see_comment)? {
                let csv = "; it needs a header with the columns op, offset and length";
                let need = if format == Format::Csv { csv } else { "" };
                return Err(Error::invalid(format_args!("no line is a row of {format}{need}")));
            }
            match Layout::of_line(format, lines.indented_line()) {
                Some(layout) if layout.is_named => break layout,
                Some(layout) => {
                    if named.is_none() {
                        layout
                            .check_header(&unknown_header, options.format.is_some())
                            .map_err(|error| lines.locate(error))?;
                    }
                    is_pending = true;
                    break named.unwrap_or(layout);
                }
                // SYSTOR has rows without an operation, which do not show the layout.
                None if looks_like_data(lines.line()) && !is_untyped(format, lines.line()) => {
                    let cause = format!("{} is not a row of {format}", quote(lines.line()));
                    return Err(lines.locate(Error::invalid(cause)));
                }
                None => {
                    unknown_header = lines.indented_line().to_vec();
                    passed.pass(&lines);
                }
            }
        };
        layout.settle(options.time_unit).map_err(|error| lines.locate(error))?;
        let block_bytes = options.block_bytes.map_or(512, |bytes| bytes.get().into());
        Ok(Self {
            lines,
            is_pending,
            is_drained: false,
            last_place: layout.last_place(),
            quick: QuickRows::new(&layout, block_bytes),
            layout,
            cells: Cells::default(),
            block_bytes,
            gate: Gate {
                devices: Devices::new("device", options.device.as_deref()),
                device: Vec::new(),
                latest_ns: 0,
                groupings: Default::default(),
            },
            passed,
            untyped: 0,
            commented,
        })
    }

    /// Reads until the window is full or the table ends.
    #[inline(always)]
    fn fill(&mut self, sorted: &mut Reorder<Row>) -> Result<()> {
        while !self.is_drained && !sorted.is_full() {
            let commented = &mut self.commented;
            if !std::mem::take(&mut self.is_pending)
                && !self
                    .lines
                    .advance_past(|text| *commented += u64::from(looks_like_data(text)))?
            {
                self.is_drained = true;
            } else if let Err(error) = self.take_line(sorted) {
                // Files that were joined repeat their header.
                match Layout::of_line(self.layout.format, self.lines.indented_line()) {
                    Some(again) if again.is_named && again.is_like(&self.layout) => {}
                    // No cut leaves a number like that behind.
                    _ if error.to_string().contains(SCIENTIFIC) => {
                        return Err(self.lines.locate(error));
                    }
                    _ => self.passed.refuse(&self.lines, error)?,
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn take_line(&mut self, sorted: &mut Reorder<Row>) -> Result<()> {
        let (text, length) = self.lines.line_and_more();
        let Some((row, texts)) = self.quick.parse(text, length) else {
            return self.take_line_carefully(sorted);
        };
        self.gate.check_times(&self.layout, &texts)?;
        if let Some(time_ns) = self.gate.admit(&self.layout, &row, &texts)? {
            sorted.push(time_ns, row);
        }
        Ok(())
    }

    #[inline(never)]
    fn take_line_carefully(&mut self, sorted: &mut Reorder<Row>) -> Result<()> {
        let (layout, line) = (&self.layout, self.lines.line());
        if line[0] == b'#' && is_spreadsheet_error(line) {
            return Err(Error::invalid(
                "a spreadsheet has put an error in place of its first cell",
            ));
        }
        // With tabs, the space before a line is its empty cells.
        let line = if layout.delimiter == b'\t' { self.lines.indented_line() } else { line };
        self.cells.split(line, layout.delimiter)?;
        let text = RowText { layout, cells: &self.cells, line };
        if text.cell(Role::Op).is_empty() {
            if self.cells.filled_len() == 0 {
                return Ok(());
            }
            if self.cells.filled_len() == 1
                && !line.iter().any(u8::is_ascii_digit)
                && layout.place(Role::Op) != 0
            {
                self.passed.pass(&self.lines);
                return Ok(());
            }
            if layout.format == Format::Systor && self.cells.len() == layout.width {
                self.untyped += 1;
                return Ok(());
            }
        }
        let (row, texts) = (text.parse(self.block_bytes)?, text.texts());
        self.gate.check_times(layout, &texts)?;
        // Tabs at a line's end are lost with the space there.
        if self.cells.len() <= self.last_place
            && !self.lines.has_newline()
            && layout.delimiter != b'\t'
        {
            return Err(Error::invalid("it lacks its last cells"));
        }
        if let Some(time_ns) = self.gate.admit(layout, &row, &texts)? {
            sorted.push(time_ns, row);
        }
        Ok(())
    }
}

fn is_untyped(format: Format, line: &[u8]) -> bool {
    format == Format::Systor && line.split(|byte| DELIMITERS.contains(byte)).nth(2) == Some(b"")
}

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
    found.warnings.extend(match format {
        Format::Spc if options.block_bytes.is_none() => {
            Some("SPC leaves the block size open; 512 bytes were assumed, which --block-size changes")
        }
        Format::Systor if options.time_unit.is_none() => {
            Some("response times were read as seconds, which --time-unit changes")
        }
        _ => None,
    }.map(String::from));
    if matches!(format, Format::Msr | Format::Systor) {
        header.metadata.push((iolog::internal::NO_FLUSHES_KEY.into(), "yes".into()));
    }
    if !rows.layout.ignored.is_empty() {
        found
            .warnings
            .push(format!("left out the columns {:.300}", rows.layout.ignored.join(", ")));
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
            found.push(Some(due.time_ns), Item::Complete(due.id, status(due.errno)));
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
        if self.contexts.len() == MOST_CONTEXTS {
            self.contexts.clear();
        }
        let mut context = Context::default();
        (context.id, context.pid, context.name) =
            (pid, Some(pid), name.as_deref().map(String::from));
        self.contexts.insert(pid, name);
        found.push(time_ns, Item::Context(Box::new(context)));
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
                if is_gap { Item::Gap(None) } else { Item::Mark(name.unwrap_or_default()) },
            );
            return Ok(());
        };
        if let Some(pid) = request.flags.origin {
            self.name_origin(pid, name, time_ns, found);
        }
        self.last_id += 1;
        found.push(time_ns, Item::Start(self.last_id, request));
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
                found.push(None, Item::Complete(self.last_id, status(errno.unwrap_or(0))));
            }
            (Ordering::Paired, None) if errno.is_some_and(|errno| errno != 0) => {
                found.push(None, Item::Complete(self.last_id, status(errno.unwrap_or(0))));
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
