//! Writes log-writes logs: the changes that took effect, in the order of their starts.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};

use iolog::state::{Outcome, SizeTracker};
use iolog::{
    Body, Content, Error, Event, Extent, Header, Op, Payload, Result, Sink, Start, limits,
};

use super::{DISCARD, FIELDS_BYTES, FLUSH, FUA, MAGIC, MARK};
use crate::Hint;
use crate::losses::{Loss, Losses, MAX_ZERO_BYTES};
use crate::outcomes::Outcomes;

/// An entry, or one for each range.
struct Entry {
    id: u64,
    flags: u64,
    ranges: Vec<Extent>,
    /// A mark's name or a write's data. A write without any is zeros.
    bytes: Vec<u8>,
    /// Why it cannot be written, which does not matter if it fails.
    obstacle: Option<&'static str>,
}

pub(crate) struct Exporter<W> {
    out: W,
    /// The entries wait here, because the superblock before them holds their count.
    spool: BufWriter<Spool>,
    sector_bytes: u64,
    size: SizeTracker,
    entry_count: u64,
    waiting: Outcomes<Entry>,
    losses: Losses,
}

/// A temporary file whose errors say where it is.
struct Spool(File);

impl Write for Spool {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        Ok(self.0.write(data).map_err(Error::in_temporary_folder)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn wrong_image(id: u64, cause: &str) -> Error {
    Error::refused(format_args!(
        "request {id} {cause}, so a log-writes log would give a wrong image"
    ))
}

fn write_zeros(out: &mut impl Write, count: u64) -> Result<()> {
    Ok(io::copy(&mut io::repeat(0).take(count), out).map(drop)?)
}

fn write_sector(
    out: &mut impl Write,
    fields: [u64; 4],
    inline: &[u8],
    sector_bytes: u64,
) -> Result<()> {
    out.write_all(fields.map(u64::to_le_bytes).as_flattened())?;
    out.write_all(inline)?;
    write_zeros(out, sector_bytes - (FIELDS_BYTES + inline.len()) as u64)
}

impl<W: Write> Exporter<W> {
    pub(crate) fn new(out: W, header: &Header) -> Result<Self> {
        let sector_bytes = header.sector_size_bytes.unwrap_or(512);
        if !sector_bytes.is_power_of_two() || !(512..1 << 24).contains(&sector_bytes) {
            return Err(Error::invalid(format_args!(
                "log-writes cannot have sectors of {sector_bytes} bytes"
            ))
            .with_hint(Hint::SectorSize));
        }
        Ok(Self {
            out,
            spool: BufWriter::with_capacity(
                64 << 10,
                Spool(tempfile::tempfile().map_err(Error::in_temporary_folder)?),
            ),
            sector_bytes: sector_bytes.into(),
            size: SizeTracker::new(header),
            entry_count: 0,
            waiting: Outcomes::new(header.ordering),
            losses: Losses::new("log-writes"),
        })
    }

    fn start(&mut self, start: &Start<'_>) -> Result<()> {
        let fua = if start.flags.fua { FUA } else { 0 };
        let ranges = start.op.extents().to_vec();
        let mut entry =
            Entry { id: start.id, flags: fua, ranges, bytes: Vec::new(), obstacle: None };
        match (start.op, start.content) {
            (Op::Read(_), _) => {
                self.losses.note(Loss("reads dropped"));
                return Ok(());
            }
            (Op::Write(_), Content::Data(data)) => entry.bytes = data.to_vec(),
            (Op::Write(extent), _) if extent.is_empty() => {}
            (Op::Write(_), _) => entry.obstacle = Some("is a write without its data"),
            (Op::WriteZeroes { extent, .. }, _) => {
                limits::check(extent.length_bytes, MAX_ZERO_BYTES, "zeros to write out")?;
                self.losses.note(Loss::WRITE_ZEROES);
                entry.ranges = extent.blocks(limits::PAYLOAD_BYTES).collect();
            }
            (Op::Discard(ranges), _) => {
                self.losses.count(Loss("discards split into one for each range"), ranges.len() > 1);
                entry.flags |= DISCARD;
            }
            (Op::Flush, _) => entry.flags = FLUSH,
            (Op::Resize { size_bytes }, _) => {
                self.losses.note(Loss::RESIZE);
                entry.obstacle =
                    (self.size.size_bytes() != Some(size_bytes)).then_some("resizes the disk");
            }
        }
        self.losses.count(Loss::EMPTY, start.op.extents().iter().any(|range| range.is_empty()));
        self.losses.count(Loss::QUEUE, start.flags.queue != 0);
        self.losses.count(Loss::OVERLAP, self.waiting.is_busy());
        let size_bytes = entry.bytes.len() + size_of_val(&entry.ranges[..]);
        self.waiting.push(Some(start.id), entry, size_bytes as u64)
    }

    fn write_entry(&mut self, entry: &Entry) -> Result<()> {
        let (sector_bytes, flags) = (self.sector_bytes, entry.flags);
        if let Some(cause) = entry.obstacle {
            return Err(wrong_image(entry.id, cause));
        }
        if flags & (FLUSH | MARK) != 0 {
            self.entry_count += 1;
            let fields = [0, 0, flags, entry.bytes.len() as u64];
            return write_sector(&mut self.spool, fields, &entry.bytes, sector_bytes);
        }
        for range in entry.ranges.iter().filter(|range| !range.is_empty()) {
            let Extent { offset_bytes, length_bytes } = *range;
            if !(offset_bytes | length_bytes).is_multiple_of(sector_bytes) {
                let cause =
                    format!("changes {range}, which is not whole sectors of {sector_bytes} bytes");
                return Err(wrong_image(entry.id, &cause));
            }
            self.entry_count += 1;
            let fields = [offset_bytes / sector_bytes, length_bytes / sector_bytes, flags, 0];
            write_sector(&mut self.spool, fields, &[], sector_bytes)?;
            match &entry.bytes[..] {
                _ if flags & DISCARD != 0 => {}
                [] => write_zeros(&mut self.spool, length_bytes)?,
                data => self.spool.write_all(&data[..length_bytes as usize])?,
            }
        }
        Ok(())
    }

    fn write_ready(&mut self, is_at_end: bool) -> Result<()> {
        while let Some((mut entry, outcome)) = self.waiting.pop(is_at_end) {
            if outcome.is_some_and(|outcome| outcome.status.is_err()) {
                self.losses.note(Loss("failed requests dropped"));
                continue;
            }
            if let Some(mut left_bytes) = outcome.and_then(|outcome| outcome.short_bytes) {
                for range in &mut entry.ranges {
                    range.length_bytes = range.length_bytes.min(left_bytes);
                    left_bytes -= range.length_bytes;
                }
            }
            let is_unknown = outcome.is_none() && entry.flags != MARK;
            self.losses
                .count(Loss("requests of unknown outcome, written as successes"), is_unknown);
            self.write_entry(&entry)?;
        }
        Ok(())
    }
}

impl<W: Write> Sink for Exporter<W> {
    fn write_event(&mut self, event: &Event<'_>) -> Result<()> {
        self.losses.count(Loss("times dropped"), event.time_ns.is_some());
        match &event.body {
            Body::Start(start) => self.start(start)?,
            Body::Complete(complete) => {
                let is_change = complete.start.is_some_and(|start| start.op.is_change());
                self.losses.count(Loss::PAYLOAD, complete.content.form() > Payload::None);
                if !self.waiting.complete(event, complete)
                    && is_change
                    && Outcome::of(complete) != Outcome::Done
                {
                    return Err(wrong_image(complete.id, "failed too long after it started"));
                }
            }
            Body::Mark(name) => {
                let kept = &name
                    [..name.floor_char_boundary(self.sector_bytes as usize - FIELDS_BYTES - 1)];
                self.losses.count(Loss("marks cut to fit a sector"), kept != *name);
                let entry = Entry {
                    id: 0,
                    flags: MARK,
                    ranges: Vec::new(),
                    bytes: kept.into(),
                    obstacle: None,
                };
                self.waiting.push(None, entry, kept.len() as u64)?;
            }
            Body::Gap(_) => {
                return Err(Error::refused(format_args!(
                    "events were lost at event {}, so a log-writes log would give a wrong image",
                    event.number
                ))
                .with_hint(Hint::Window));
            }
            _ => self
                .losses
                .note(Loss("contexts, stacks, exits, doubts and unknown records dropped")),
        }
        self.size.observe(event);
        self.write_ready(false)
    }

    fn finish(&mut self) -> Result<Vec<String>> {
        self.write_ready(true)?;
        let superblock = [u64::from_le_bytes(MAGIC), 1, self.entry_count, self.sector_bytes];
        write_sector(&mut self.out, superblock, &[], self.sector_bytes)?;
        self.spool.flush()?;
        let Spool(entries) = self.spool.get_mut();
        entries.rewind()?;
        io::copy(entries, &mut self.out)?;
        self.out.flush()?;
        Ok(self.losses.warnings())
    }
}
