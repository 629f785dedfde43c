//! Writes blktrace's binary records: version 7, little-endian, all on CPU 0.

use std::io::Write;

use iolog::state::LiveContexts;
use iolog::{Body, Context, Event, Extent, Op, Pairing, Result, Sink, Start, limits};

use super::binary::{DISCARD, FLUSH, FUA, MAGIC, NOTE, READ, WRITE};
use super::{SECTOR_BYTES, name_of};
use crate::losses::{Loss, Losses};

/// No driver can have this major number, so a replayer cannot reach a real device by it.
const DEVICE: u32 = 4095 << 20;
/// Lengths have 32 bits.
const MAX_RECORD_BYTES: u64 = 1 << 31;
const MAX_RECORDS_PER_REQUEST: u64 = 1 << 20;

// Each event's code with its categories.
const QUEUE: u64 = 0x0010_0001;
const ISSUE: u64 = 0x0140_0007;
const COMPLETE: u64 = 0x0180_0008;

struct Open {
    categories: u64,
    ranges: Vec<Extent>,
}

pub(crate) struct Exporter<W> {
    out: W,
    has_completions: bool,
    time_ns: u64,
    sequence: u32,
    /// Whether no record has yet shown the last gap.
    ends_in_gap: bool,
    open: Pairing<Open>,
    pids: LiveContexts<u32, ()>,
    losses: Losses,
}

/// The records' ranges for one range: whole sectors, and none too long.
fn cover(extent: Extent) -> impl Iterator<Item = Extent> {
    let start = extent.offset_bytes / SECTOR_BYTES * SECTOR_BYTES;
    let end = extent.end_bytes().div_ceil(SECTOR_BYTES).saturating_mul(SECTOR_BYTES);
    let starts = (start..end).step_by(MAX_RECORD_BYTES as usize);
    starts.map(move |at| Extent::new(at, (end - at).min(MAX_RECORD_BYTES)))
}

impl<W: Write> Exporter<W> {
    pub(crate) fn new(out: W, header: &iolog::Header) -> Self {
        Self {
            out,
            has_completions: header.ordering != iolog::Ordering::StartsOnly,
            time_ns: 0,
            sequence: 0,
            ends_in_gap: false,
            open: Pairing::new(),
            pids: LiveContexts::default(),
            losses: Losses::new("blktrace"),
        }
    }

    fn record(&mut self, action: u64, at: Extent, pid: u32, errno: u16, tail: &[u8]) -> Result<()> {
        let is_note = action & NOTE != 0;
        self.sequence = self.sequence.wrapping_add((!is_note).into());
        self.ends_in_gap &= is_note;
        let fields: [&[u8]; 12] = [
            &(MAGIC | 7).to_le_bytes(),
            &(if is_note { 0 } else { self.sequence }).to_le_bytes(),
            &self.time_ns.to_le_bytes(),
            &(at.offset_bytes / SECTOR_BYTES).to_le_bytes(),
            &(at.length_bytes as u32).to_le_bytes(),
            &(action as u32).to_le_bytes(),
            &pid.to_le_bytes(),
            &DEVICE.to_le_bytes(),
            &[0; 4],
            &errno.wrapping_neg().to_le_bytes(),
            &(tail.len() as u16).to_le_bytes(),
            tail,
        ];
        Ok(fields.iter().try_for_each(|field| self.out.write_all(field))?)
    }

    fn set_time(&mut self, time_ns: Option<u64>) {
        self.losses.count(Loss::TIME_UNKNOWN, time_ns.is_none());
        self.losses.count(Loss::TIME_BACKWARDS, time_ns.is_some_and(|ns| ns < self.time_ns));
        self.time_ns = self.time_ns.max(time_ns.unwrap_or(0));
    }

    fn start(&mut self, start: &Start<'_>, time_ns: Option<u64>) -> Result<()> {
        let (op, extents) = (start.op, start.op.extents());
        let categories = match op {
            Op::Flush => WRITE | FLUSH,
            _ if op.length_bytes() == 0 => {
                self.losses.note(if matches!(op, Op::Resize { .. }) {
                    Loss::RESIZE
                } else {
                    Loss::EMPTY
                });
                return Ok(());
            }
            Op::Read(_) => READ,
            Op::Discard(_) => WRITE | DISCARD,
            _ => WRITE,
        } | if start.flags.fua { FUA } else { 0 };
        let records = op.length_bytes() / MAX_RECORD_BYTES;
        limits::check(records, MAX_RECORDS_PER_REQUEST, "blktrace records for one request")?;
        let ranges: Vec<_> = match op {
            Op::Flush => vec![Extent::default()],
            _ => extents.iter().filter(|e| !e.is_empty()).flat_map(|&e| cover(e)).collect(),
        };
        let is_aligned =
            |e: &Extent| (e.offset_bytes | e.length_bytes).is_multiple_of(SECTOR_BYTES);
        self.losses.count(Loss("ranges widened to whole sectors"), !extents.iter().all(is_aligned));
        self.losses.count(Loss("requests split over several records"), ranges.len() > 1);
        self.losses.count(Loss::WRITE_ZEROES, matches!(op, Op::WriteZeroes { .. }));
        self.losses.count(Loss::QUEUE, start.flags.queue != 0);
        self.set_time(time_ns);
        let pid = self.pids.context_of(start).copied().unwrap_or(0);
        for &range in &ranges {
            self.record(QUEUE | categories, range, pid, 0, &[])?;
            self.record(ISSUE | categories, range, pid, 0, &[])?;
        }
        if self.has_completions {
            self.open.start(start.id, Open { categories, ranges })?;
        }
        Ok(())
    }

    fn context(&mut self, context: &Context) -> Result<()> {
        let pid = context.tid.or(context.pid).unwrap_or(0);
        self.pids.observe(&Body::Context(context), |_| pid, |_| ());
        let Some(name) = &context.name else { return Ok(()) };
        let kept = &name[..name.floor_char_boundary(15)];
        self.losses.count(Loss("process names cut to 15 bytes"), kept != name);
        self.record(NOTE, Extent::default(), pid, 0, &name_of(kept.as_bytes()))
    }
}

impl<W: Write> Sink for Exporter<W> {
    fn write_event(&mut self, event: &Event<'_>) -> Result<()> {
        self.losses.count_payload(event);
        match &event.body {
            Body::Start(start) => self.start(start, event.time_ns)?,
            Body::Complete(complete) => {
                let Some(open) = self.open.complete(complete.id) else {
                    self.losses.count(Loss::COMPLETION, complete.start.is_none());
                    return Ok(());
                };
                self.losses.count_details(complete);
                self.set_time(event.time_ns);
                let errno = complete.status.err().map_or(0, |errno| errno.get().min(4095) as u16);
                for range in open.ranges {
                    self.record(COMPLETE | open.categories, range, 0, errno, &[])?;
                }
            }
            Body::Context(context) => self.context(context)?,
            // Skipped numbers are how blktrace shows lost events.
            Body::Gap(gap) if self.sequence > 0 => {
                let lost = gap.lost_events.unwrap_or(1).clamp(1, 1 << 20);
                self.sequence = self.sequence.wrapping_add(lost as u32);
                self.ends_in_gap = true;
            }
            Body::Gap(_) => self.losses.note(Loss::GAP),
            _ => self.losses.note(Loss::OTHER_EVENT),
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<Vec<String>> {
        self.losses.count(Loss::GAP, self.ends_in_gap);
        self.out.flush()?;
        Ok(self.losses.warnings())
    }
}
