//! Reads the text of blkparse, ftrace and `perf script`.

use iolog::{End, Error, OpKind, Result};
use memchr::memmem::{self, Finder};

use super::{Record, Records, SECTOR_BYTES, Step, leading_device, name_of};
use crate::Hint;
use crate::assembly::Found;
use crate::input::Input;
use crate::lines::{Lines, MAX_LINE_BYTES, Passed};
use crate::words::{SECOND_NS, Words, bad_number, leading_number, number, quote, scaled};

/// How the lines of blkparse's summary begin.
const SUMMARY: [&str; 11] = [
    "CPU",
    "Total",
    "Read",
    "Write",
    "IO unplugs",
    "Throughput",
    "Events",
    "Skips",
    "Input file",
    "PC ",
    "Allocation",
];

/// How blkparse prints 2^64 ns, with its seconds cut to 32 bits. A time just below is negative.
const WRAP_NS: u64 = 1_266_874_889_709_551_616;
const WRAPPED_NS: std::ops::Range<u64> = WRAP_NS - 86_400 * SECOND_NS..WRAP_NS;

pub(crate) fn is_blkparse(lines: &[String]) -> bool {
    lines.iter().any(|line| matches!(blkparse(line.as_bytes()), Ok(Some(_))))
}

pub(crate) fn is_ftrace(lines: &[String]) -> bool {
    let finder = Finder::new("block_");
    lines.iter().any(|line| event_of(&finder, line.as_bytes()).is_some())
}

/// Reads the letters for operation and flags, such as `FWS`.
#[inline]
fn take_letters(record: &mut Record, word: &[u8]) -> Result<()> {
    let (flushes_first, letters) = match word {
        [b'F', rest @ ..] if matches!(rest, [b'R' | b'W' | b'D' | b'N' | b'F' | b'Z', ..]) => {
            (true, rest)
        }
        _ => (false, word),
    };
    let (kind, flags) = match letters {
        [b'W', b'Z', flags @ ..] => (Some(OpKind::WriteZeroes), flags),
        [b'D', b'E', flags @ ..] | [b'D', flags @ ..] => (Some(OpKind::Discard), flags),
        [b'W', flags @ ..] => (Some(OpKind::Write), flags),
        [b'R', flags @ ..] => (Some(OpKind::Read), flags),
        [b'F', flags @ ..] => (Some(OpKind::Flush), flags),
        [b'N', flags @ ..] if flushes_first => (Some(OpKind::Flush), flags),
        [b'N', flags @ ..] => (Some(OpKind::WriteZeroes), flags),
        [b'Z', ..] => (None, &[][..]),
        _ => (None, &b"?"[..]),
    };
    if !flags.iter().all(|flag| b"FASMUEB".contains(flag)) {
        return Err(Error::invalid(format_args!("the operation {} is unknown", quote(word))));
    }
    record.kind = kind;
    record.flushes_first = flushes_first && kind != Some(OpKind::Flush);
    record.is_write = kind == Some(OpKind::Write);
    record.fua = flags.contains(&b'F');
    record.is_unnamed = word.starts_with(b"N");
    Ok(())
}

/// Reads `SECTOR + COUNT`, `SECTOR` or nothing, and then the name or the error in brackets.
#[inline]
fn take_tail(record: &mut Record, mut words: Words<'_>) -> Result<()> {
    let (mut sector, mut count) = (0, 0u32);
    if !matches!(words.rest(), [b'[' | b'(', ..]) {
        sector = words.number("sector")?;
        match words.rest() {
            [b'+', rest @ ..] => {
                words = Words(rest);
                count = words.number("sector count")?;
            }
            // blkparse gives a passthrough command's bytes where others have a sector.
            [b'[' | b'(', ..] if matches!(record.step, Step::Queue | Step::Issue) => {
                record.kind = record.kind.filter(|&kind| kind == OpKind::Flush);
            }
            [b'[' | b'(', ..] => {}
            _ => return Err(Error::invalid("its range is not \"SECTOR + COUNT\"")),
        }
    }
    let rest = words.rest();
    let opening = rest.iter().position(|&byte| byte == b'[');
    let inner = opening.and_then(|at| rest[at + 1..].strip_suffix(b"]"));
    let inner = inner.ok_or_else(|| Error::invalid("it does not end in [PROCESS] or [ERROR]"))?;
    if matches!(record.step, Step::Queue | Step::Issue) {
        record.name = name_of(inner);
    } else {
        // blkparse prints a negative errno as 16 unsigned bits.
        let errno = number(inner.strip_prefix(b"-").unwrap_or(inner));
        let errno = errno.and_then(|errno| u16::try_from(errno).ok());
        record.errno =
            errno.ok_or_else(|| bad_number("error", inner))?.cast_signed().unsigned_abs();
    }
    // Only a write-zeroes has both no letter and sectors of a disk.
    if record.is_unnamed && (count == 0 || sector == u64::MAX || record.device == 0) {
        record.kind = record.kind.filter(|&kind| kind != OpKind::WriteZeroes);
    }
    record.place(sector, u64::from(count) * SECTOR_BYTES)
}

/// `None` unless the line begins with a device.
#[inline]
fn blkparse(line: &[u8]) -> Result<Option<Record>> {
    let Some((device, rest @ [b' ' | b'\t', ..])) = leading_device(line) else { return Ok(None) };
    let (mut words, mut record) = (Words(rest), Record { device, ..Record::default() });
    record.cpu = words.number("CPU")?;
    record.sequence = words.number("sequence number")?;
    let time = words.word();
    record.time_ns = scaled(time, SECOND_NS).ok_or_else(|| bad_number("time", time))?;
    if WRAPPED_NS.contains(&record.time_ns) {
        record.time_ns = record.time_ns.wrapping_sub(WRAP_NS);
    }
    record.pid = words.number("pid")?;
    record.step = match words.word() {
        b"Q" => Step::Queue,
        b"D" => Step::Issue,
        b"C" => Step::Complete,
        b"R" => Step::Requeue,
        b"A" => return Ok(Some(Record { step: Step::Remap, ..record })),
        [b'G' | b'I' | b'M' | b'F' | b'P' | b'U' | b'X' | b'S' | b'B' | b'T' | b'm']
        | [b'U', b'T']
        | [b'Z', _] => return Ok(Some(record)),
        word => return Err(Error::invalid(format_args!("the event {} is unknown", quote(word)))),
    };
    let letters = words.word();
    take_letters(&mut record, letters)?;
    if record.step == Step::Complete && record.kind != Some(OpKind::Flush) {
        match words.rest() {
            // Only a passthrough command completes without a sector.
            [b'[' | b'(', ..] => record.kind = None,
            // `N` is a read of no bytes here, which can end a submitter's flush.
            rest if letters[0] == b'N' && !rest.contains(&b'+') => record.kind = Some(OpKind::Read),
            _ => {}
        }
    }
    take_tail(&mut record, words).map(|()| Some(record))
}

/// What comes before a block event's name, its step, and what comes after.
#[inline]
fn event_of<'a>(finder: &Finder<'_>, line: &'a [u8]) -> Option<(&'a [u8], Step, Words<'a>)> {
    let mut from = 0;
    loop {
        let at = from + finder.find(&line[from..])?;
        from = at + 1;
        let front = line[..at].strip_suffix(b"block:").unwrap_or(&line[..at]).trim_ascii_end();
        let mut words = Words(&line[at..]);
        // A task's name may have "block_" in it too.
        if let (Some(front), Some(name)) =
            (front.strip_suffix(b":"), words.word().strip_suffix(b":"))
        {
            let step = match name {
                b"block_rq_issue" => Step::Issue,
                b"block_rq_complete" => Step::Complete,
                b"block_rq_requeue" => Step::Requeue,
                b"block_bio_queue" => Step::Queue,
                b"block_bio_complete" => Step::CompleteBio,
                b"block_rq_insert" | b"block_rq_error" | b"block_rq_merge" | b"block_rq_remap"
                | b"block_rq_abort" => Step::Other,
                // It would be a request, were it spelt right.
                _ if name.starts_with(b"block_rq_") => return None,
                _ => Step::Other,
            };
            return Some((front, step, words));
        }
    }
}

/// The pid in `NAME-PID [CPU]`, `NAME-PID (TGID) [CPU]`, `NAME PID [CPU]` or `NAME PID`.
#[inline]
fn pid_of(front: &[u8]) -> Option<u32> {
    let before = |text: &[u8], byte: u8| text.iter().rposition(|&other| other == byte);
    let mut task = front[..before(front, b'[').unwrap_or(front.len())].trim_ascii_end();
    if task.ends_with(b")") {
        task = task[..before(task, b'(')?].trim_ascii_end();
    }
    let start = task.iter().rposition(|byte| !byte.is_ascii_digit()).map_or(0, |at| at + 1);
    number(&task[start..])?.try_into().ok()
}

#[inline]
fn ftrace(finder: &Finder<'_>, line: &[u8], whole_unit_ns: Option<u64>) -> Result<Option<Record>> {
    let Some((front, step, words)) = event_of(finder, line) else { return Ok(None) };
    let (task, time) =
        front.split_at(front.iter().rposition(|&b| b <= b' ').map_or(0, |at| at + 1));
    let unit_ns = whole_unit_ns.or(time.contains(&b'.').then_some(SECOND_NS)).ok_or_else(|| {
        Error::invalid(format_args!("the time {} has no known unit", quote(time)))
            .with_hint(Hint::TimeUnit)
    })?;
    let time_ns = scaled(time, unit_ns).ok_or_else(|| bad_number("time", time))?;
    let mut record = Record { time_ns, step, ..Record::default() };
    if step == Step::Other {
        return Ok(Some(record));
    }
    let (device, rest) = leading_device(words.rest())
        .ok_or_else(|| Error::invalid("the event does not begin with MAJOR,MINOR"))?;
    let mut words = Words(rest);
    record.device = device;
    if matches!(step, Step::Queue | Step::Issue) {
        record.pid = pid_of(task).ok_or_else(|| Error::invalid("it has no pid before its time"))?;
    }
    take_letters(&mut record, words.word())?;
    if step == Step::Issue {
        words.number::<u64>("byte count")?;
    }
    if let [b'(', rest @ ..] = words.rest() {
        let end = rest.iter().position(|&byte| byte == b')').unwrap_or(0);
        words = Words(rest.get(end + 1..).unwrap_or_default());
        record.kind = record.kind.filter(|&kind| end == 0 || kind == OpKind::Flush);
    }
    take_tail(&mut record, words).map(|()| Some(record))
}

/// How many events a line says were lost, with 0 for an unknown number.
#[cold]
fn lost_events(line: &[u8]) -> Option<u64> {
    let after = |text: &str| memmem::find(line, text.as_bytes()).map(|at| &line[at + text.len()..]);
    if let Some(counts) = after("entries-in-buffer/entries-written: ") {
        let (kept, length) = leading_number(counts)?;
        let (written, _) = leading_number(counts.get(length + 1..)?)?;
        return written.checked_sub(kept).filter(|&lost| lost > 0);
    }
    let rest = after("[LOST ").or_else(|| after("PERF_RECORD_LOST lost "));
    let rest = rest.or_else(|| after("EVENTS DROPPED]").map(|_| &[][..]))?;
    Some(leading_number(rest).map_or(0, |(count, _)| count))
}

pub(crate) struct Parser {
    lines: Lines,
    /// `None` for blkparse.
    finder: Option<Finder<'static>>,
    time_unit_ns: Option<u64>,
    latest_ns: u64,
    /// Whether the current line was put off, to give a loss first.
    is_pending: bool,
    passed: Passed,
}

impl Parser {
    pub(crate) fn blkparse(input: Input) -> Self {
        Self {
            lines: Lines::new(input, MAX_LINE_BYTES),
            finder: None,
            time_unit_ns: None,
            latest_ns: 0,
            is_pending: false,
            passed: Passed::default(),
        }
    }

    pub(crate) fn ftrace(input: Input, time_unit_ns: Option<u64>) -> Self {
        Self { finder: Some(Finder::new("block_")), time_unit_ns, ..Self::blkparse(input) }
    }

    fn lost(&self, count: u64) -> Option<Record> {
        let extent = iolog::Extent::new(0, count);
        Some(Record { time_ns: self.latest_ns, step: Step::Lost, extent, ..Record::default() })
    }

    /// Deals with a line that is no event.
    #[cold]
    fn pass(&mut self) -> Result<()> {
        let line = self.lines.line();
        if self.finder.is_none() && SUMMARY.iter().any(|start| line.starts_with(start.as_bytes())) {
            return Ok(());
        }
        let has = |text: &str| memmem::find(&line.to_ascii_lowercase(), text.as_bytes()).is_some();
        if has("+") && has("[") && has(",") && (self.finder.is_none() || has("block")) {
            let error = Error::invalid(format_args!("{} is a malformed event", quote(line)));
            return self.passed.refuse(&self.lines, error);
        }
        self.passed.pass(&self.lines);
        Ok(())
    }
}

impl Records for Parser {
    #[inline]
    fn next(&mut self) -> Result<Option<Record>> {
        loop {
            if !std::mem::take(&mut self.is_pending) {
                let mut lost = None;
                let has_line = self.lines.advance_past(|text| lost = lost.or(lost_events(text)))?;
                if let Some(count) = lost {
                    self.is_pending = has_line;
                    return Ok(self.lost(count));
                }
                if !has_line {
                    return Ok(None);
                }
            }
            let line = self.lines.line();
            let parsed = match &self.finder {
                Some(finder) => ftrace(finder, line, self.time_unit_ns),
                None => blkparse(line),
            };
            match parsed {
                // Without a number to check, it says nothing of requests.
                Ok(Some(record)) if record.step == Step::Other && record.sequence == 0 => {}
                Ok(Some(record)) => {
                    self.latest_ns = record.time_ns;
                    return Ok(Some(record));
                }
                Ok(None) => match lost_events(line) {
                    Some(count) => return Ok(self.lost(count)),
                    None => self.pass()?,
                },
                Err(error) => self.passed.refuse(&self.lines, error)?,
            }
        }
    }

    fn finish(&mut self, found: &mut Found) -> End {
        self.passed.finish(&mut found.warnings)
    }
}
