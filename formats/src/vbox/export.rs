//! Writes VDIOLOG as VirtualBox can replay it: each request synchronous, and completed before the next.

use std::io::{self, Read, Write};

use iolog::state::{Outcome, SizeTracker};
use iolog::{
    Body, Complete, Content, Error, Event, Extent, Header, Op, OpKind, Payload, Result, Sink,
    Start, limits,
};

use super::{COMPLETE, KINDS, MAGIC, READ_DATA, START, WRITE_DATA, code_of, status_of};
use crate::Hint;
use crate::losses::{Loss, Losses, MAX_ZERO_BYTES};
use crate::outcomes::{Completed, Outcomes};

/// The length of a discard's range has 32 bits.
const MAX_RANGE_BYTES: u64 = 1 << 31;

struct Entry {
    id: u64,
    kind: OpKind,
    ranges: Vec<Extent>,
    /// What a write gave, or a read got.
    data: Vec<u8>,
    foreign_status: Option<i64>,
    /// For a read, how many changes had completed at its start, unless one was open.
    changes_before: Option<u64>,
    /// Why it cannot be written, which does not matter if it fails.
    obstacle: Option<&'static str>,
}

pub(crate) struct Exporter<W> {
    out: W,
    has_write_data: bool,
    has_read_data: bool,
    size: SizeTracker,
    next_id: u64,
    started_changes: u64,
    completed_changes: u64,
    waiting: Outcomes<Entry>,
    losses: Losses,
}

fn wrong_image(id: u64, cause: &str) -> Error {
    Error::refused(format_args!("request {id} {cause}, so VDIOLOG would give a wrong image"))
        .with_hint(Hint::NoPayloads)
}

impl<W: Write> Exporter<W> {
    pub(crate) fn new(mut out: W, header: &Header) -> Result<Self> {
        let flag = |payload, flag| if payload == Payload::Data { flag } else { 0 };
        let flags = flag(header.write_payload, WRITE_DATA) | flag(header.read_payload, READ_DATA);
        // The next free id is 0, as in any log that was not committed. No reader needs it.
        out.write_all(&[MAGIC, &flags.to_le_bytes(), &[0; 8]].concat())?;
        Ok(Self {
            out,
            has_write_data: flags & WRITE_DATA != 0,
            has_read_data: flags & READ_DATA != 0,
            size: SizeTracker::new(header),
            next_id: 0,
            started_changes: 0,
            completed_changes: 0,
            waiting: Outcomes::new(header.ordering),
            losses: Losses::new("VDIOLOG"),
        })
    }

    fn write_start(&mut self, kind: OpKind, extent: Extent) -> Result<()> {
        let number = KINDS.iter().take_while(|&&other| other != kind).count() as u32 + 1;
        let fields: [&[u8]; 6] = [
            &START.to_le_bytes(),
            &number.to_le_bytes(),
            &[0],
            &self.next_id.to_le_bytes(),
            &extent.offset_bytes.to_le_bytes(),
            &extent.length_bytes.to_le_bytes(),
        ];
        Ok(self.out.write_all(&fields.concat())?)
    }

    fn write_complete(&mut self, code: i32, duration_ms: u64, data: &[u8]) -> Result<()> {
        let fields: [&[u8]; 6] = [
            &COMPLETE.to_le_bytes(),
            &self.next_id.to_le_bytes(),
            &code.to_le_bytes(),
            &duration_ms.to_le_bytes(),
            &(data.len() as u64).to_le_bytes(),
            data,
        ];
        self.next_id += 1;
        Ok(fields.iter().try_for_each(|field| self.out.write_all(field))?)
    }

    fn write_discard(&mut self, ranges: &[Extent]) -> Result<()> {
        let pieces = |range: &Extent| range.length_bytes.div_ceil(MAX_RANGE_BYTES).max(1);
        let count = ranges.iter().map(pieces).sum();
        limits::check(count, limits::DISCARD_RANGES, "ranges in one discard")?;
        self.write_start(OpKind::Discard, Extent::new(count, 0))?;
        for range in ranges {
            for done_bytes in (0..pieces(range)).map(|piece| piece * MAX_RANGE_BYTES) {
                let length_bytes = (range.length_bytes - done_bytes).min(MAX_RANGE_BYTES) as u32;
                self.out.write_all(&(range.offset_bytes + done_bytes).to_le_bytes())?;
                self.out.write_all(&length_bytes.to_le_bytes())?;
            }
        }
        Ok(())
    }

    fn start(&mut self, start: &Start<'_>) -> Result<()> {
        let kind = start.op.kind();
        let mut entry = Entry {
            id: start.id,
            kind,
            ranges: start.op.extents().to_vec(),
            data: Vec::new(),
            foreign_status: None,
            changes_before: (self.started_changes == self.completed_changes)
                .then_some(self.started_changes),
            obstacle: None,
        };
        let mut size_bytes = size_of_val(&entry.ranges[..]) as u64;
        match (start.op, start.content) {
            (Op::Read(extent), _) if self.has_read_data => {
                size_bytes += extent.length_bytes.min(limits::PAYLOAD_BYTES)
            }
            _ if !self.has_write_data => {}
            (Op::Write(_), Content::Data(data)) => {
                (entry.data, size_bytes) = (data.to_vec(), size_bytes + data.len() as u64)
            }
            (Op::Write(_), _) => return Err(wrong_image(start.id, "has no data")),
            (Op::WriteZeroes { extent, .. }, _) => {
                limits::check(extent.length_bytes, MAX_ZERO_BYTES, "zeros to write out")?
            }
            (Op::Resize { size_bytes }, _) => {
                entry.obstacle =
                    (self.size.size_bytes() != Some(size_bytes)).then_some("resizes the disk");
            }
            _ => {}
        }
        self.started_changes += u64::from(kind.is_change());
        self.losses.count(Loss::WRITE_ZEROES, kind == OpKind::WriteZeroes);
        self.losses.count(Loss::RESIZE, kind == OpKind::Resize);
        self.losses.count(Loss::FUA, start.flags.fua);
        self.losses.count(Loss::QUEUE, start.flags.queue != 0);
        self.losses.count(Loss("requests marked as synchronous"), start.flags.asynchronous);
        self.losses.count(Loss::OVERLAP, self.waiting.is_busy());
        self.waiting.push(Some(start.id), entry, size_bytes)
    }

    fn complete(&mut self, event: &Event<'_>, complete: &Complete<'_>) -> Result<()> {
        let is_change = complete.start.is_some_and(|start| start.op.is_change());
        self.completed_changes += u64::from(is_change);
        let mut has_lost_data = complete.content.form() == Payload::Data;
        match self.waiting.waiting_for(complete.id) {
            None => self.losses.note(Loss::COMPLETION),
            Some(entry) => {
                entry.foreign_status = complete.foreign_status;
                // Once it no longer races with a change, what it got could look like corruption.
                if let (Content::Data(data), Ok(())) = (complete.content, complete.status)
                    && entry.changes_before == Some(self.started_changes)
                {
                    (entry.data, has_lost_data) = (data.to_vec(), false);
                }
            }
        }
        self.losses.count(Loss::PAYLOAD, has_lost_data);
        let is_partial = Outcome::of(complete) != Outcome::Done;
        if !self.waiting.complete(event, complete) && is_change && is_partial && self.has_write_data
        {
            return Err(wrong_image(complete.id, "failed too long after it started"));
        }
        Ok(())
    }

    fn write_entry(&mut self, entry: &Entry, outcome: Option<Completed>) -> Result<()> {
        let status = outcome.map_or(Ok(()), |outcome| outcome.status);
        if entry.kind == OpKind::Resize {
            return entry
                .obstacle
                .filter(|_| status.is_ok())
                .map_or(Ok(()), |cause| Err(wrong_image(entry.id, cause)));
        }
        let foreign = entry.foreign_status.and_then(|code| i32::try_from(code).ok());
        let code =
            foreign.filter(|&code| status_of(code) == status).unwrap_or_else(|| code_of(status));
        let duration_ms = outcome.and_then(|outcome| outcome.duration_ns).unwrap_or(0) / 1_000_000;
        let short_bytes = outcome.and_then(|outcome| outcome.short_bytes);
        let mut extent = entry.ranges.first().copied().unwrap_or_default();
        extent.length_bytes = short_bytes.unwrap_or(extent.length_bytes);
        self.losses
            .count(Loss("requests of unknown outcome, written as successes"), outcome.is_none());
        self.losses
            .count(Loss("short transfers written as the part that moved"), short_bytes.is_some());
        self.losses.count(Loss("errors written as a disk I/O error"), status_of(code) != status);
        self.losses.count(
            Loss("failed changes, which VirtualBox replays like any other"),
            status.is_err() && entry.kind.is_change(),
        );
        match entry.kind {
            OpKind::Discard => self.write_discard(&entry.ranges)?,
            OpKind::WriteZeroes if self.has_write_data => {
                return extent.blocks(limits::PAYLOAD_BYTES).try_for_each(|piece| {
                    self.write_start(OpKind::Write, piece)?;
                    io::copy(&mut io::repeat(0).take(piece.length_bytes), &mut self.out)?;
                    self.write_complete(code, duration_ms, &[])
                });
            }
            OpKind::Write | OpKind::WriteZeroes => {
                self.write_start(OpKind::Write, extent)?;
                self.out.write_all(
                    entry.data.get(..extent.length_bytes as usize).unwrap_or_default(),
                )?;
            }
            kind => self.write_start(kind, extent)?,
        }
        self.write_complete(
            code,
            duration_ms,
            if entry.kind == OpKind::Read { &entry.data } else { &[] },
        )
    }

    fn write_ready(&mut self, is_at_end: bool) -> Result<()> {
        while let Some((entry, outcome)) = self.waiting.pop(is_at_end) {
            self.write_entry(&entry, outcome)?;
        }
        Ok(())
    }
}

impl<W: Write> Sink for Exporter<W> {
    fn write_event(&mut self, event: &Event<'_>) -> Result<()> {
        self.losses.count(Loss("digests dropped"), event.content().form() == Payload::Digest);
        let times = Loss("times dropped, except durations in whole milliseconds");
        self.losses.count(times, event.time_ns.is_some());
        match &event.body {
            Body::Start(start) => self.start(start)?,
            Body::Complete(complete) => self.complete(event, complete)?,
            Body::Gap(_) if self.has_write_data => {
                return Err(Error::refused(format_args!(
                    "events were lost at event {}, so VDIOLOG would give a wrong image",
                    event.number
                ))
                .with_hint(Hint::NoPayloads));
            }
            Body::Gap(_) => self.losses.note(Loss::GAP),
            _ => self.losses.note(Loss::OTHER_EVENT),
        }
        self.size.observe(event);
        self.write_ready(false)
    }

    fn finish(&mut self) -> Result<Vec<String>> {
        self.write_ready(true)?;
        self.out.flush()?;
        Ok(self.losses.warnings())
    }
}
