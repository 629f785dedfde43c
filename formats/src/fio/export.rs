//! Writes fio logs.

use std::fmt;
use std::io::Write;

use iolog::state::Outcome;
use iolog::{Body, Event, Extent, Op, Result, Sink, Start, limits};

use super::line::{HEADER_START, Version};
use crate::losses::{Loss, Losses};

/// Relative, so that fio run without `replay_redirect` cannot reach a real device.
const FILE_NAME: &str = "disk.img";
/// fio reads lengths as 32 bits.
const MAX_TRIM_BYTES: u64 = 1 << 31;
/// fio moves each request with one system call, which stops short of 2 GiB.
const MAX_TRANSFER_BYTES: u64 = 1 << 30;
const MAX_LINES_PER_RANGE: u64 = 1 << 20;

pub(crate) struct Exporter<W> {
    out: W,
    version: Version,
    /// Never 0, because fio does not wait after a line stamped 0.
    stamp_us: u64,
    is_open: bool,
    has_transfer: bool,
    losses: Losses,
}

impl<W: Write> Exporter<W> {
    pub(crate) fn new(mut out: W, version: Version) -> Result<Self> {
        writeln!(out, "{HEADER_START}{} iolog", version as u8)?;
        let losses = Losses::new("fio log");
        Ok(Self { out, version, stamp_us: 1, is_open: false, has_transfer: false, losses })
    }

    fn line(&mut self, action: fmt::Arguments<'_>) -> Result<()> {
        // Opened at the first request's time, so that fio does not sleep until then.
        if !std::mem::replace(&mut self.is_open, true) {
            self.line(format_args!("add"))?;
            self.line(format_args!("open"))?;
        }
        if self.version == Version::Three {
            write!(self.out, "{} ", self.stamp_us)?;
        }
        Ok(writeln!(self.out, "{FILE_NAME} {action}")?)
    }

    fn set_time(&mut self, time_ns: Option<u64>) {
        match (self.version, time_ns) {
            (Version::Two, _) => self.losses.count(Loss::TIME_DROPPED, time_ns.is_some()),
            (Version::Three, None) => self.losses.count(Loss::TIME_UNKNOWN, true),
            (Version::Three, Some(time_ns)) => {
                let stamp_us = (time_ns / 1000).max(1);
                self.losses.count(Loss::TIME_ROUNDED, stamp_us * 1000 != time_ns);
                self.losses.count(Loss::TIME_BACKWARDS, stamp_us < self.stamp_us);
                self.stamp_us = self.stamp_us.max(stamp_us);
            }
        }
    }

    fn request(&mut self, start: &Start<'_>, time_ns: Option<u64>) -> Result<()> {
        let (action, max_bytes) = match start.op {
            Op::Read(_) => ("read", MAX_TRANSFER_BYTES),
            Op::Write(_) | Op::WriteZeroes { .. } => ("write", MAX_TRANSFER_BYTES),
            Op::Discard(_) => ("trim", MAX_TRIM_BYTES),
            Op::Flush => {
                self.set_time(time_ns);
                return self.line(format_args!("sync 0 0"));
            }
            Op::Resize { .. } => {
                self.losses.count(Loss::RESIZE, true);
                return Ok(());
            }
        };
        if start.op.length_bytes() == 0 {
            self.losses.count(Loss::EMPTY, true);
            return Ok(());
        }
        self.set_time(time_ns);
        self.has_transfer = true;
        let mut lines = 0;
        for &extent in start.op.extents() {
            lines += self.range(action, extent, max_bytes)?;
        }
        self.losses.count(Loss::SPLIT, lines > 1);
        self.losses.count(Loss::FUA, start.flags.fua);
        self.losses.count(Loss::QUEUE, start.flags.queue != 0);
        self.losses.count(Loss::TRIM, matches!(start.op, Op::Discard(_)));
        self.losses.count(Loss::WRITE_ZEROES, matches!(start.op, Op::WriteZeroes { .. }));
        Ok(())
    }

    /// Returns how many lines it took.
    fn range(&mut self, action: &str, extent: Extent, max_bytes: u64) -> Result<u64> {
        let lines = extent.length_bytes.div_ceil(max_bytes);
        limits::check(lines, MAX_LINES_PER_RANGE, "fio lines for one range")?;
        for done_bytes in (0..lines).map(|line| line * max_bytes) {
            let offset_bytes = extent.offset_bytes.saturating_add(done_bytes);
            let length_bytes = max_bytes.min(extent.length_bytes - done_bytes);
            self.line(format_args!("{action} {offset_bytes} {length_bytes}"))?;
        }
        Ok(lines)
    }
}

impl<W: Write> Sink for Exporter<W> {
    fn write_event(&mut self, event: &Event<'_>) -> Result<()> {
        self.losses.count_payload(event);
        match &event.body {
            Body::Start(start) => self.request(start, event.time_ns)?,
            Body::Complete(complete) => {
                self.losses.count(Loss::COMPLETION, true);
                self.losses.count(Loss::FAILED, Outcome::of(complete) != Outcome::Done);
            }
            Body::Gap(_) => self.losses.count(Loss::GAP, true),
            _ => self.losses.count(Loss::OTHER_EVENT, true),
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<Vec<String>> {
        self.line(format_args!("close"))?;
        self.out.flush()?;
        let mut warnings = self.losses.warnings();
        if !self.has_transfer {
            warnings.push("fio log: fio refuses it, as it has no read, write or trim".into());
        }
        Ok(warnings)
    }
}
