//! Finds a table's layout, and tells its rows from its other lines.

use iolog::{Error, Result};

use super::cells::{Cells, DELIMITERS};
use super::layout::{Layout, Role};
use super::quick::QuickRows;
use super::row::{Grouping, Row, RowText, Texts, What};
use crate::devices::Devices;
use crate::input::Input;
use crate::lines::{Lines, MAX_LINE_BYTES, Passed, is_spreadsheet_error};
use crate::reorder::Reorder;
use crate::words::{SCIENTIFIC, quote, scaled};
use crate::{Format, TraceOptions};

/// Gives the rows of the devices that are wanted.
pub(super) struct Rows {
    lines: Lines,
    pub(super) layout: Layout,
    /// Whether the current line is data that has not been read.
    is_pending: bool,
    is_drained: bool,
    quick: QuickRows,
    cells: Cells,
    last_place: usize,
    block_bytes: u64,
    pub(super) gate: Gate,
    pub(super) passed: Passed,
    pub(super) untyped: u64,
    pub(super) commented: u64,
}

/// What is asked of a row once its cells are read, whichever way that was.
pub(super) struct Gate {
    pub(super) devices: Devices,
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
    fn admit(&mut self, layout: &Layout, row: &mut Row, texts: &Texts<'_>) -> Result<Option<u64>> {
        if layout.has(Role::Device)
            && let What::Request(request) = &mut row.what
        {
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
            let Some(id) = self.devices.admit(device)? else { return Ok(None) };
            request.flags.device = id;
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
    pub(super) fn new(input: Input, format: Format, options: &TraceOptions) -> Result<Self> {
        let (mut lines, mut passed) = (Lines::new(input, MAX_LINE_BYTES), Passed::default());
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
                devices: Devices::new(format.device_noun(), options.device.as_deref()),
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
    pub(super) fn fill(&mut self, sorted: &mut Reorder<Row>) -> Result<()> {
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
        let Some((mut row, texts)) = self.quick.parse(text, length) else {
            return self.take_line_carefully(sorted);
        };
        self.gate.check_times(&self.layout, &texts)?;
        if let Some(time_ns) = self.gate.admit(&self.layout, &mut row, &texts)? {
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
        let (mut row, texts) = (text.parse(self.block_bytes)?, text.texts());
        self.gate.check_times(layout, &texts)?;
        // Tabs at a line's end are lost with the space there.
        if self.cells.len() <= self.last_place
            && !self.lines.has_newline()
            && layout.delimiter != b'\t'
        {
            return Err(Error::invalid("it lacks its last cells"));
        }
        if let Some(time_ns) = self.gate.admit(layout, &mut row, &texts)? {
            sorted.push(time_ns, row);
        }
        Ok(())
    }
}

fn is_untyped(format: Format, line: &[u8]) -> bool {
    format == Format::Systor && line.split(|byte| DELIMITERS.contains(byte)).nth(2) == Some(b"")
}
