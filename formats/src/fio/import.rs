//! Reads fio logs.

use std::collections::HashSet;

use iolog::{
    Body, Content, End, Error, Event, Extent, Flags, Header, Op, Ordering, Result, Sequencer,
    Source, Start, limits,
};

use super::clock::Clock;
use super::line::{self, Action, Line};
use super::{FioWait, Version};
use crate::devices::Devices;
use crate::input::Input;
use crate::lines::{self, Lines};
use crate::words::quote;
use crate::{TimeUnit, TraceOptions};

/// Twice what fio itself reads.
const MAX_LINE_BYTES: u64 = 8192;
const MAX_SPACED_NAMES: u64 = 4096;

pub(crate) struct Importer {
    lines: Lines,
    header: Header,
    sequencer: Sequencer,
    state: State,
    last_id: u64,
    extent: [Extent; 1],
    /// It waits while its file is described.
    pending: Option<Request>,
    device: Box<iolog::Device>,
    end: Option<End>,
}

/// What the lines so far have set up.
struct State {
    version: Version,
    clock: Clock,
    /// What the stamps of version 3 count.
    unit_ns: u64,
    wait: FioWait,
    /// Whether a wait was seen ahead, so that the requests before it are known to be at time 0.
    begins_with_waits: bool,
    devices: Devices,
    spaced_names: HashSet<Vec<u8>>,
    runs: u64,
    waits: u64,
    range_syncs: u64,
    commented_requests: u64,
    warnings: Vec<iolog::Warning>,
}

struct Request {
    time_ns: Option<u64>,
    action: Action,
    extent: Extent,
    device: u32,
}

impl Importer {
    pub(crate) fn new(input: Input, options: &TraceOptions) -> Result<Self> {
        let begins_with_waits = lines::head_lines(input.head(), usize::MAX).iter().any(|text| {
            line::parse(text.as_bytes(), Version::Two).is_some_and(|l| l.action == Action::Wait)
        });
        let mut lines = Lines::new(input, MAX_LINE_BYTES);
        lines.advance()?;
        let version = line::header(lines.line()).unwrap_or_else(|| {
            Err(Error::invalid("a fio log begins with \"fio version 3 iolog\", or the same with 2"))
        });
        let mut state = State {
            version: version.map_err(|error| lines.locate(error))?,
            clock: Clock::default(),
            unit_ns: options.time_unit.unwrap_or(TimeUnit::Microseconds).ns(),
            wait: options.fio_wait,
            begins_with_waits,
            devices: Devices::new(crate::Format::Fio.device_noun(), options.device.as_deref()),
            spaced_names: HashSet::new(),
            runs: 0,
            waits: 0,
            range_syncs: 0,
            commented_requests: 0,
            warnings: Vec::new(),
        };
        state.begin_run(state.version);
        let mut header = Header::default();
        header.ordering = Ordering::StartsOnly;
        let sequencer = Sequencer::new(&header);
        let (extent, pending, device) = Default::default();
        Ok(Self { lines, header, sequencer, state, last_id: 0, extent, pending, device, end: None })
    }

    #[inline(always)]
    fn next_request(&mut self) -> Result<Option<Request>> {
        if let Some((text, real_bytes)) = self.lines.ahead()
            && let Some((line, length)) = line::parse_usual(text, self.state.version)
            && length <= real_bytes
        {
            let request = self.state.take(&line);
            self.lines.pass_ahead(length);
            if let Some(request) = request.map_err(|error| self.lines.locate(error))? {
                return Ok(Some(request));
            }
        }
        self.next_request_carefully()
    }

    #[inline(never)]
    fn next_request_carefully(&mut self) -> Result<Option<Request>> {
        let (lines, state) = (&mut self.lines, &mut self.state);
        while self.end.is_none() {
            if !lines.advance_past(|comment| state.note_comment(comment))? {
                self.end = Some(state.finish(End::Clean)?);
                break;
            }
            let parsed = line::parse(lines.line(), state.version);
            if !lines.has_newline() && may_be_cut(lines, parsed.as_ref()) {
                let warning = format_args!(
                    "{} was left out: it has no newline, so it may be cut short; \
                     add one if the line is whole",
                    quote(lines.line())
                );
                state.warnings.push(lines.locate(Error::invalid(warning)).to_string().into());
                self.end = Some(state.finish(End::CutOff)?);
                break;
            }
            let request = match parsed {
                Some(line) => state.check_name(&line).and_then(|()| state.take(&line)),
                None => state.take_header(lines.line()).map(|()| None),
            };
            if let Some(request) = request.map_err(|error| lines.locate(error))? {
                return Ok(Some(request));
            }
        }
        Ok(None)
    }
}

/// Whether more bytes could have given this last line another meaning.
fn may_be_cut(lines: &Lines, parsed: Option<&Line<'_>>) -> bool {
    match parsed.map(|line| line.action) {
        Some(Action::Read | Action::Write | Action::Trim) => !lines.ends_in_space(),
        // Their last number means nothing.
        Some(Action::File | Action::Sync | Action::SyncFileRange | Action::Wait) => false,
        None => !matches!(line::header(lines.line()), Some(Ok(_))),
    }
}

impl State {
    fn begin_run(&mut self, version: Version) {
        self.version = version;
        self.runs += 1;
        self.clock.begin_run(self.begins_with_waits || self.waits > 0);
    }

    #[cold]
    fn take_header(&mut self, text: &[u8]) -> Result<()> {
        let version = line::header(text).ok_or_else(|| line::explain(text, self.version))??;
        self.begin_run(version);
        Ok(())
    }

    #[inline(always)]
    fn take(&mut self, line: &Line<'_>) -> Result<Option<Request>> {
        let &Line { stamp, file, action, extent } = line;
        let time_ns = self.clock.time_ns(stamp, self.unit_ns)?;
        match action {
            Action::File => {}
            Action::Wait => self.take_wait(extent.offset_bytes)?,
            _ => match self.devices.admit(file)? {
                None => {}
                Some(_) if action == Action::SyncFileRange => self.range_syncs += 1,
                Some(device) => return Ok(Some(Request { time_ns, action, extent, device })),
            },
        }
        Ok(None)
    }

    /// Keeps stray fields, and lines that ran together, from passing for a file's name.
    fn check_name(&mut self, line: &Line<'_>) -> Result<()> {
        if !line.file.iter().any(u8::is_ascii_whitespace) || self.devices.is_known(line.file) {
            return Ok(());
        }
        if self.version == Version::Two && line::first_number(line.file).is_some() {
            return Err(Error::invalid("it begins with a time, but the header says version 2"));
        }
        if line.action == Action::File {
            self.spaced_names.insert(line.file.to_vec());
            let count = self.spaced_names.len() as u64;
            return limits::check(count, MAX_SPACED_NAMES, "file names with spaces");
        }
        if self.spaced_names.contains(line.file) {
            return Ok(());
        }
        Err(Error::invalid(format_args!(
            "it has too many fields, and no file {} was added; jobs that share a log can mix lines",
            quote(line.file)
        )))
    }

    fn take_wait(&mut self, amount: u64) -> Result<()> {
        if self.version == Version::Three {
            return Err(Error::invalid("only version 2 has wait lines; use the times instead"));
        }
        if self.waits == 0 {
            let (meaning, other) = self.wait.meaning();
            let warning = iolog::Warning::from(format!("wait lines were read as {meaning}"));
            self.warnings.push(warning.with_hint(crate::Hint::FioWait(other)));
        }
        self.waits += 1;
        self.clock.wait(amount, self.wait)
    }

    /// fio has no comments, and in version 2 a file's name can begin with `#`.
    #[cold]
    fn note_comment(&mut self, comment: &[u8]) {
        let is_request = |text: &[u8]| {
            line::parse(text, self.version).is_some_and(|line| line.action != Action::File)
        };
        let found = is_request(comment) || is_request(comment[1..].trim_ascii_start());
        self.commented_requests += u64::from(found);
    }

    fn finish(&mut self, end: End) -> Result<End> {
        self.warnings.extend(self.devices.finish()?);
        if self.runs > 1 {
            let runs = self.runs;
            self.warnings
                .push(format!("it holds {runs} runs, which were read one after another").into());
        }
        let left_out = [
            (self.range_syncs, "sync_file_range lines, which make nothing durable"),
            (self.commented_requests, "lines that look like requests but begin with #"),
        ];
        for (count, what) in left_out.into_iter().filter(|pair| pair.0 > 0) {
            self.warnings.push(format!("left out {what}: {count}").into());
        }
        Ok(end)
    }
}

impl Source for Importer {
    fn header(&self) -> &Header {
        &self.header
    }

    fn next_event(&mut self) -> Result<Option<Event<'_>>> {
        let request =
            if self.pending.is_some() { self.pending.take() } else { self.next_request()? };
        if let Some(device) = self.state.devices.describe() {
            (self.pending, self.device) = (request, device);
            let mut event = Event::new(None, Body::Device(&self.device));
            return self.sequencer.admit(&mut event).map(|()| Some(event));
        }
        let Some(Request { time_ns, action, extent, device }) = request else { return Ok(None) };
        (self.extent, self.last_id) = ([extent], self.last_id + 1);
        let mut admit = std::convert::identity(
            #[inline(always)]
            |op| {
                let start =
                    Start::new(self.last_id, op, Flags::ASYNC.with_device(device), Content::None);
                let mut event = Event::new(time_ns, Body::Start(start));
                self.sequencer.admit(&mut event).map_err(|error| self.lines.locate(error))?;
                Ok(Some(event))
            },
        );
        // Each has its own way out, so that it is built in place.
        match action {
            Action::Read => admit(Op::Read(extent)),
            Action::Write => admit(Op::Write(extent)),
            Action::Trim => admit(Op::Discard(&self.extent)),
            _ => admit(Op::Flush),
        }
    }

    fn end(&self) -> Option<End> {
        self.end
    }

    fn take_typed_warnings(&mut self) -> Vec<iolog::Warning> {
        std::mem::take(&mut self.state.warnings)
    }
}
