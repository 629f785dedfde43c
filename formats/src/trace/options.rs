//! Tells a trace's format, and opens it with the user's choices.

use std::io::Read;
use std::num::NonZeroU32;
use std::path::Path;

use iolog::{Error, Result, Source};

use super::{Origin, Trace, rotated};
use crate::input::{Input, Raw};
use crate::{FioWait, Format, Level, TimeUnit};

/// How to open a [`Trace`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TraceOptions {
    pub(crate) format: Option<Format>,
    pub(super) spool: bool,
    /// Whether another trace may be the one that a choice is meant for.
    is_shared: bool,
    pub(crate) device: Option<String>,
    pub(crate) fio_wait: FioWait,
    pub(crate) level: Option<Level>,
    pub(crate) time_unit: Option<TimeUnit>,
    pub(crate) block_bytes: Option<NonZeroU32>,
}

impl TraceOptions {
    /// Reads it as this format, whatever it looks like.
    pub fn format(self, format: Option<Format>) -> Self {
        Self { format, ..self }
    }

    /// Copies a pipe to a nameless temporary file first, so that it can be [reopened](Trace::reopen).
    pub fn spool(self, spool: bool) -> Self {
        Self { spool, ..self }
    }

    /// Reads only the requests for this disk or file, named as the trace names it.
    ///
    /// Without it a trace of several is an error, and with it so is a trace that lacks this one.
    /// Both errors come when the trace has been read to its end.
    pub fn device(self, device: Option<String>) -> Self {
        Self { device, ..self }
    }

    /// Says what the `wait` lines of a version 2 fio log mean.
    pub fn fio_wait(self, fio_wait: FioWait) -> Self {
        Self { fio_wait, ..self }
    }

    /// Takes a block-layer trace's requests at this level. The default is the device's, if it has one.
    pub fn level(self, level: Option<Level>) -> Self {
        Self { level, ..self }
    }

    /// Says what times count where the format does not: in CSV and ftrace, and SYSTOR's durations.
    pub fn time_unit(self, time_unit: Option<TimeUnit>) -> Self {
        Self { time_unit, ..self }
    }

    /// Says how large the blocks of an SPC or Tencent trace are. The default is 512 bytes.
    pub fn block_bytes(self, block_bytes: Option<NonZeroU32>) -> Self {
        Self { block_bytes, ..self }
    }

    /// Opens a file, a named pipe, the segments of a rotated log, or for `-` standard input.
    ///
    /// One of blktrace's per-CPU files, or their stem, stands for all of them.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Trace> {
        let path = path.as_ref();
        if let Some(segments) = rotated(path)? {
            let source = segments.reopen();
            let origin = Origin::of_segments(segments, path);
            let source = source.map_err(|error| origin.explain(error))?;
            return Ok(self.trace(origin, Format::Native, Box::new(source)));
        }
        let (origin, raw) = Origin::locate(path, self)?;
        self.begin(origin, raw)
    }

    /// Opens two traces that are to be compared, so that both are read in the same way.
    ///
    /// The format is the first one's, and the device is that of the first one that names devices.
    /// Each other choice goes to both, as far as it means something for their formats.
    #[doc(hidden)]
    pub fn open_pair(&self, first: &Path, second: &Path) -> Result<[Trace; 2]> {
        if first == "-" && second == "-" {
            return Err(Error::invalid("only one of the logs can come from standard input"));
        }
        let shared = Self { is_shared: true, ..self.clone() };
        let first = shared.open(first)?;
        let device = self.device.clone().filter(|_| !first.format.names_devices());
        let second = Self { format: None, device, ..shared }.open(second)?;
        self.check_fit(&[first.format, second.format]).map(|()| [first, second])
    }

    /// Reads a trace from any stream. Errors call it `name`.
    pub fn read(&self, stream: impl Read + Send + 'static, name: &str) -> Result<Trace> {
        let opened = Origin::of_stream(Box::new(stream), name.to_owned(), self.spool);
        let (origin, raw) = opened.map_err(|error| error.at(name))?;
        self.begin(origin, raw)
    }

    /// Undoes gzip and tells the format.
    pub(crate) fn recognise(&self, origin: &Origin, raw: Raw) -> Result<(Format, Input)> {
        let input = Input::new(raw, origin.progress())?;
        let format = self.format.map_or_else(|| Format::detect(input.head()), Ok)?;
        if !self.is_shared {
            self.check_fit(&[format])?;
        }
        Ok((format, input))
    }

    /// Refuses a choice that none of these formats would heed.
    fn check_fit(&self, formats: &[Format]) -> Result<()> {
        let (format, lack) =
            (formats[0], |has: fn(Format) -> bool| !formats.iter().any(|&f| has(f)));
        if self.device.is_some() && lack(Format::names_devices) {
            return Err(Error::invalid(format_args!(
                "a {format} log holds one disk and does not name it; leave out --device"
            )));
        }
        let misplaced = [
            ("--level", self.level.is_some() && lack(Format::has_levels)),
            ("--time-unit", self.time_unit.is_some() && lack(Format::has_time_unit)),
            ("--block-size", self.block_bytes.is_some() && lack(Format::has_blocks)),
            ("--fio-wait", self.fio_wait != FioWait::default() && lack(Format::has_waits)),
        ];
        misplaced.iter().find(|option| option.1).map_or(Ok(()), |(flag, _)| {
            Err(Error::invalid(format_args!("{flag} means nothing for the {format} format")))
        })
    }

    pub(super) fn begin(&self, origin: Origin, raw: Raw) -> Result<Trace> {
        let opened = self
            .recognise(&origin, raw)
            .and_then(|(format, input)| Ok((format, format.reader(input, self)?)));
        let (format, source) = opened.map_err(|error| origin.explain(error))?;
        Ok(self.trace(origin, format, source))
    }

    pub(super) fn trace(
        &self,
        origin: Origin,
        format: Format,
        source: Box<dyn Source + Send>,
    ) -> Trace {
        let options = self.clone();
        Trace { options, origin, format, source, told_of_end: false, is_left_unread: false }
    }
}
