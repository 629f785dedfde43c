//! Writes VDIOLOG.

use std::io::{self, Read, Write};

use iolog::{
    Body, Complete, Content, Error, Event, Extent, Header, Op, OpKind, Ordering, Pairing, Payload,
    Result, Sink, Start, limits,
};

use super::{COMPLETE, KINDS, MAGIC, READ_DATA, START, WRITE_DATA, code_of, status_of};
use crate::losses::{Loss, Losses, MOST_ZERO_BYTES, is_short};

/// The length of a discard's range has 32 bits.
const MOST_RANGE_BYTES: u64 = 1 << 31;

pub(crate) struct Exporter<W> {
    out: W,
    ordering: Ordering,
    has_write_data: bool,
    size_bytes: Option<u64>,
    next_id: u64,
    /// The ids that each open request was written under.
    open: Pairing<std::ops::Range<u64>>,
    losses: Losses,
}

fn wrong_image(id: u64, cause: &str) -> Error {
    Error::refused(format_args!(
        "request {id} {cause}, so VDIOLOG would give a wrong image; --payloads none exports the requests alone"
    ))
}

impl<W: Write> Exporter<W> {
    pub(crate) fn new(mut out: W, header: &Header) -> Result<Self> {
        let flag = |payload, flag| if payload == Payload::Data { flag } else { 0 };
        let flags = flag(header.write_payload, WRITE_DATA) | flag(header.read_payload, READ_DATA);
        // The next free id is 0, as in any log that was not committed. No reader needs it.
        out.write_all(&[MAGIC, &flags.to_le_bytes(), &[0; 8]].concat())?;
        Ok(Self {
            out,
            ordering: header.ordering,
            has_write_data: flags & WRITE_DATA != 0,
            size_bytes: header.disk_size_bytes,
            next_id: 0,
            open: Pairing::new(),
            losses: Losses::new("VDIOLOG"),
        })
    }

    fn write_start(&mut self, kind: OpKind, is_async: bool, extent: Extent) -> Result<()> {
        let number = KINDS.iter().take_while(|&&other| other != kind).count() as u32 + 1;
        let fields: [&[u8]; 6] = [
            &START.to_le_bytes(),
            &number.to_le_bytes(),
            &[is_async.into()],
            &self.next_id.to_le_bytes(),
            &extent.offset_bytes.to_le_bytes(),
            &extent.length_bytes.to_le_bytes(),
        ];
        self.next_id += 1;
        Ok(self.out.write_all(&fields.concat())?)
    }

    fn write_complete(&mut self, id: u64, code: i32, duration_ms: u64, data: &[u8]) -> Result<()> {
        let fields: [&[u8]; 6] = [
            &COMPLETE.to_le_bytes(),
            &id.to_le_bytes(),
            &code.to_le_bytes(),
            &duration_ms.to_le_bytes(),
            &(data.len() as u64).to_le_bytes(),
            data,
        ];
        Ok(fields.iter().try_for_each(|field| self.out.write_all(field))?)
    }

    fn discard(&mut self, ranges: &[Extent], is_async: bool) -> Result<()> {
        let pieces = |range: &Extent| range.length_bytes.div_ceil(MOST_RANGE_BYTES).max(1);
        let count = ranges.iter().map(pieces).sum();
        limits::check(count, limits::DISCARD_RANGES, "ranges in one discard")?;
        self.write_start(OpKind::Discard, is_async, Extent::new(count, 0))?;
        for range in ranges {
            for done_bytes in (0..pieces(range)).map(|piece| piece * MOST_RANGE_BYTES) {
                let length_bytes = (range.length_bytes - done_bytes).min(MOST_RANGE_BYTES) as u32;
                self.out.write_all(&(range.offset_bytes + done_bytes).to_le_bytes())?;
                self.out.write_all(&length_bytes.to_le_bytes())?;
            }
        }
        Ok(())
    }

    fn start(&mut self, start: &Start<'_>) -> Result<()> {
        // VirtualBox replays only synchronous requests, which those of a serial log can be.
        let is_async = start.flags.asynchronous && self.ordering == Ordering::Paired;
        if let Op::Write(extent) = start.op {
            // A later resize to the old size would cut this off.
            self.size_bytes = self.size_bytes.map(|size| size.max(extent.end_bytes()));
        }
        let first_id = self.next_id;
        match (start.op, start.content) {
            (Op::Write(extent), Content::Data(data)) if self.has_write_data => {
                self.write_start(OpKind::Write, is_async, extent)?;
                self.out.write_all(data)?;
            }
            (Op::Write(_), _) if self.has_write_data => {
                return Err(wrong_image(start.id, "has no data"));
            }
            (Op::WriteZeroes { extent, .. }, _) if self.has_write_data => {
                limits::check(extent.length_bytes, MOST_ZERO_BYTES, "zeros to write out")?;
                for piece in extent.blocks(limits::PAYLOAD_BYTES) {
                    self.write_start(OpKind::Write, is_async, piece)?;
                    io::copy(&mut io::repeat(0).take(piece.length_bytes), &mut self.out)?;
                }
            }
            (Op::Write(extent) | Op::WriteZeroes { extent, .. }, _) => {
                self.write_start(OpKind::Write, is_async, extent)?;
            }
            (Op::Read(extent), _) => self.write_start(OpKind::Read, is_async, extent)?,
            (Op::Flush, _) => self.write_start(OpKind::Flush, is_async, Extent::default())?,
            (Op::Discard(ranges), _) => self.discard(ranges, is_async)?,
            (Op::Resize { size_bytes }, _) => {
                if self.has_write_data && self.size_bytes != Some(size_bytes) {
                    return Err(wrong_image(start.id, "resizes the disk"));
                }
                self.losses.note(Loss::Resize);
            }
        }
        self.losses.count(Loss::WriteZeroes, matches!(start.op, Op::WriteZeroes { .. }));
        self.losses.count(Loss::Fua, start.flags.fua);
        self.losses.count(Loss::Queue, start.flags.queue != 0);
        self.losses.count(
            Loss::Own("requests marked as synchronous"),
            is_async != start.flags.asynchronous,
        );
        if self.ordering != Ordering::StartsOnly {
            return self.open.start(start.id, first_id..self.next_id).map(drop);
        }
        self.losses.note(Loss::Own("requests of unknown outcome, written as succeeding at once"));
        (first_id..self.next_id).try_for_each(|id| self.write_complete(id, 0, 0, &[]))
    }

    fn complete(&mut self, complete: &Complete<'_>, duration_ns: Option<u64>) -> Result<()> {
        let Some(mut ids) = self.open.complete(complete.id) else {
            self.losses.note(Loss::Completion);
            return Ok(());
        };
        let is_change = complete.start.is_some_and(|start| start.op.is_change());
        if is_short(complete) && is_change && self.has_write_data {
            return Err(wrong_image(complete.id, "wrote only a part of its data"));
        }
        let foreign = complete.foreign_status.and_then(|code| i32::try_from(code).ok());
        let code = foreign.filter(|&code| status_of(code) == complete.status);
        let code = code.unwrap_or_else(|| code_of(complete.status));
        let is_whole = complete
            .extent()
            .zip(complete.start)
            .is_some_and(|(moved, start)| moved.length_bytes == start.length_bytes);
        let data = match complete.content {
            Content::Data(data) if is_whole => data,
            Content::Data(_) => {
                self.losses.note(Loss::Payload);
                &[]
            }
            _ => &[],
        };
        self.losses.count(Loss::Own("short transfers written as whole ones"), is_short(complete));
        self.losses.count(
            Loss::Own("errors written as a disk I/O error"),
            status_of(code) != complete.status,
        );
        ids.try_for_each(|id| {
            self.write_complete(id, code, duration_ns.unwrap_or(0) / 1_000_000, data)
        })
    }
}

impl<W: Write> Sink for Exporter<W> {
    fn write_event(&mut self, event: &Event<'_>) -> Result<()> {
        self.losses.count(Loss::Own("digests dropped"), event.content().form() == Payload::Digest);
        let times = Loss::Own("times dropped, except durations in whole milliseconds");
        self.losses.count(times, event.time_ns.is_some());
        match &event.body {
            Body::Start(start) => self.start(start)?,
            Body::Complete(complete) => self.complete(complete, event.duration_ns())?,
            Body::Gap(_) if self.has_write_data => {
                return Err(Error::refused(format_args!(
                    "events were lost at event {}, so VDIOLOG would give a wrong image; --payloads none exports the requests alone",
                    event.number
                )));
            }
            Body::Gap(_) => self.losses.note(Loss::Gap),
            _ => self.losses.note(Loss::OtherEvent),
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<Vec<String>> {
        self.out.flush()?;
        Ok(self.losses.warnings())
    }
}
