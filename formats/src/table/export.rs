//! Writes CSV, one request a row in the order of their starts.

use std::fmt;
use std::io::Write;
use std::rc::Rc;

use iolog::state::LiveContexts;
use iolog::{Body, Event, Extent, Flags, Header, Op, Ordering, Result, Sink, Start};

use super::GUARDED_STARTS;
use crate::Escaped;
use crate::losses::{Loss, Losses};
use crate::outcomes::{Completed, Outcomes};

const COLUMNS: &str =
    "id,time_ns,op,offset,length,duration_ns,error,fua,async,may_unmap,queue,pid,name";

#[derive(Default)]
struct Row {
    id: Option<u64>,
    time_ns: Option<u64>,
    op: &'static str,
    /// A row is written for each.
    ranges: Vec<(Option<u64>, u64)>,
    flags: Option<Flags>,
    may_unmap: bool,
    pid: Option<u32>,
    name: Option<Rc<str>>,
}

/// Shows nothing for `None`.
struct Cell<T>(Option<T>);

impl<T: fmt::Display> fmt::Display for Cell<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.as_ref().map_or(Ok(()), |value| value.fmt(f))
    }
}

pub(crate) struct Exporter<W> {
    out: W,
    is_paired: bool,
    /// The last start's time and id.
    last_start: Option<(u64, u64)>,
    rows: Outcomes<Row>,
    contexts: LiveContexts<(Option<u32>, Option<Rc<str>>), ()>,
    losses: Losses,
}

impl<W: Write> Exporter<W> {
    pub(crate) fn new(mut out: W, header: &Header) -> Result<Self> {
        writeln!(out, "{COLUMNS}")?;
        Ok(Self {
            out,
            is_paired: header.ordering == Ordering::Paired,
            last_start: None,
            rows: Outcomes::new(header.ordering),
            contexts: LiveContexts::default(),
            losses: Losses::new("CSV"),
        })
    }

    /// A cell that no spreadsheet runs and no terminal acts on.
    fn text(&mut self, text: &str) -> Rc<str> {
        let plain = Escaped(text).to_string();
        self.losses.count(Loss("names whose control characters became escapes"), plain != text);
        let guard = if plain.trim_start().starts_with(GUARDED_STARTS) { "'" } else { "" };
        format!("\"{guard}{}\"", plain.replace('"', "\"\"")).into()
    }

    fn start(&mut self, start: &Start<'_>, time_ns: Option<u64>) -> Result<()> {
        let range = |extent: &Extent| (Some(extent.offset_bytes), extent.length_bytes);
        let ranges: Vec<_> = match start.op {
            Op::Resize { size_bytes } => vec![(None, size_bytes)],
            Op::Discard([]) => vec![(Some(0), 0)],
            op => op.extents().iter().map(range).collect(),
        };
        self.last_start = time_ns.map(|time_ns| (time_ns, start.id));
        self.losses.count(Loss::SPLIT, ranges.len() > 1);
        let is_hidden = self.is_paired && time_ns.is_none() && self.rows.is_busy();
        self.losses.count(Loss("overlaps of requests without times dropped"), is_hidden);
        let (pid, name) = self.contexts.context_of(start).cloned().unwrap_or_default();
        let row = Row {
            id: Some(start.id),
            time_ns,
            op: start.op.kind().name(),
            flags: Some(start.flags),
            may_unmap: matches!(start.op, Op::WriteZeroes { may_unmap: true, .. }),
            ranges,
            pid,
            name,
        };
        let size_bytes = size_of_val(&row.ranges[..]) as u64;
        self.rows.push(Some(start.id), row, size_bytes)
    }

    fn write_row(&mut self, row: &Row, outcome: Option<Completed>) -> Result<()> {
        let flag = |get: fn(Flags) -> bool| Cell(row.flags.map(|flags| u8::from(get(flags))));
        for index in 0..row.ranges.len().max(1) {
            let range = row.ranges.get(index);
            writeln!(
                self.out,
                "{},{},{},{},{},{},{},{},{},{},{},{},{}",
                Cell(row.id),
                Cell(row.time_ns),
                row.op,
                Cell(range.and_then(|range| range.0)),
                Cell(range.map(|range| range.1)),
                Cell(outcome.and_then(|outcome| outcome.duration_ns)),
                Cell(outcome.map(|outcome| outcome.status.err().map_or(0, |errno| errno.get()))),
                flag(|flags| flags.fua),
                flag(|flags| flags.asynchronous),
                Cell(row.flags.map(|_| u8::from(row.may_unmap))),
                Cell(row.flags.map(|flags| flags.queue)),
                Cell(row.pid),
                Cell(row.name.as_deref()),
            )?;
        }
        Ok(())
    }

    fn write_ready(&mut self, is_at_end: bool) -> Result<()> {
        while let Some((row, outcome)) = self.rows.pop(is_at_end) {
            self.write_row(&row, outcome)?;
        }
        Ok(())
    }
}

impl<W: Write> Sink for Exporter<W> {
    fn write_event(&mut self, event: &Event<'_>) -> Result<()> {
        self.losses.count_payload(event);
        let time_ns = event.time_ns;
        match &event.body {
            Body::Start(start) => self.start(start, time_ns)?,
            Body::Complete(complete) => {
                let is_kept = self.rows.complete(event, complete) && complete.start.is_some();
                self.losses.count(Loss::COMPLETION, !is_kept);
                self.losses.count_details(complete);
                let is_tied = self
                    .last_start
                    .is_some_and(|(at_ns, id)| Some(at_ns) == time_ns && id != complete.id);
                self.losses.count(
                    Loss("completions that will read as before a start at the same time"),
                    is_tied,
                );
            }
            Body::Mark(name) => {
                let row =
                    Row { time_ns, op: "mark", name: Some(self.text(name)), ..Row::default() };
                self.rows.push(None, row, name.len() as u64)?;
            }
            Body::Gap(_) => {
                self.rows.push(None, Row { time_ns, op: "gap", ..Row::default() }, 0)?
            }
            Body::Context(context) => {
                let name = context.name.as_deref().map(|name| self.text(name));
                self.contexts.observe(&event.body, |by| (by.pid.or(by.tid), name), |_| ());
            }
            _ => self.losses.note(Loss("exits, stacks and unknown records dropped")),
        }
        self.write_ready(false)
    }

    fn finish(&mut self) -> Result<Vec<String>> {
        self.write_ready(true)?;
        self.out.flush()?;
        Ok(self.losses.warnings())
    }
}
