//! Tells a trace's format, and opens it with the user's choices.

use std::io::Read;
use std::path::Path;

use iolog::{Error, FoundFile, Result, Segments, Selected, Source};

use super::{Origin, Trace, TraceOptions, rotated};
use crate::input::{Input, Raw};
use crate::{Choice, FioWait, Format, Hint};

impl TraceOptions {
    /// Opens a file, a named pipe, the segments of a rotated log, or for `-` standard input.
    ///
    /// One of blktrace's or btrecord's per-CPU files, or their stem, stands for all of them.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Trace> {
        let path = path.as_ref();
        if let Some(segments) = rotated(path)? {
            let source = segments.reopen();
            return self.begin_segments(Origin::of_segments(segments, path), source);
        }
        let (origin, raw) = Origin::locate(path, self)?;
        self.begin(origin, raw)
    }

    /// Opens two traces that are to be compared, so that both are read in the same way.
    ///
    /// The format and the columns are the first one's. The device is that of each one that has several, or else of the first.
    /// Each other choice goes to both, as far as it means something for their formats.
    pub fn open_pair(&self, first: &Path, second: &Path) -> Result<[Trace; 2]> {
        if first == "-" && second == "-" {
            return Err(Error::invalid("only one of the logs can come from standard input"));
        }
        let mut shared = Self { is_shared: true, device: None, ..self.clone() };
        if self.device.is_some() {
            (shared.spool, shared.all_devices) = (true, false);
        }
        let mut pair =
            [shared.open(first)?, Self { format: None, columns: None, ..shared }.open(second)?];
        self.check_fit(&[pair[0].format, pair[1].format])?;
        if self.device.is_none() {
            return Ok(pair);
        }
        let mut chosen =
            pair.each_mut().map(|trace| trace.header().is_folder || trace.reads_to_second_disk());
        if chosen == [false; 2] {
            let always_names =
                |trace: &Trace| trace.format.names_devices() && !trace.format.can_write_devices();
            chosen[pair.iter().position(always_names).unwrap_or(0)] = true;
        }
        for (trace, is_chosen) in pair.iter_mut().zip(chosen) {
            trace.options.device = self.device.clone().filter(|_| is_chosen);
        }
        let [first, second] = pair;
        Ok([first.reopen()?, second.reopen()?])
    }

    /// Reads a trace from any stream. Errors call it `name`.
    pub fn read(&self, stream: impl Read + Send + 'static, name: &str) -> Result<Trace> {
        let opened = Origin::of_stream(Box::new(stream), name.to_owned(), self.spool);
        let (origin, raw) = opened.map_err(|error| error.at(name))?;
        self.begin(origin, raw)
    }

    /// Unpacks it and tells the format.
    pub(crate) fn recognise(&self, origin: &Origin, raw: Raw) -> Result<(Format, Input)> {
        let input = Input::new(raw, origin.progress(), self)?;
        let format = self.format.map_or_else(|| Format::detect(input.head(), self), Ok)?;
        if !self.is_shared {
            self.check_fit(&[format])?;
        }
        Ok((format, input))
    }

    /// Refuses a choice that none of these formats would heed.
    fn check_fit(&self, formats: &[Format]) -> Result<()> {
        let made = [
            (Choice::Columns, "a list of columns", self.columns.is_some()),
            (Choice::Ops, "a list of codes", self.ops.is_some()),
            (Choice::Device, "a device", self.device.is_some()),
            (Choice::Level, "a level", self.level.is_some()),
            (Choice::TimeUnit, "a time unit", self.time_unit.is_some()),
            (Choice::BlockBytes, "a block size", self.block_bytes.is_some()),
            (Choice::FioWait, "a reading of waits", self.fio_wait != FioWait::default()),
        ];
        let is_unheeded = |choice| !formats.iter().any(|&format| self.fits(choice, format));
        let Some((choice, what, _)) = made.into_iter().find(|made| made.2 && is_unheeded(made.0))
        else {
            return Ok(());
        };
        let format = formats[0];
        let error = match choice {
            Choice::Device => format!("a {format} log holds one disk and does not name it"),
            _ if format == Format::Csv && self.columns.is_some() => {
                format!("{what} means nothing for these columns")
            }
            _ => format!("{what} means nothing for the {format} format"),
        };
        Err(Error::invalid(error).with_hint(Hint::LeaveOut(choice)))
    }

    pub(super) fn begin(&self, origin: Origin, raw: Raw) -> Result<Trace> {
        let opened = self
            .recognise(&origin, raw)
            .and_then(|(format, input)| Ok((format, format.reader(input, self)?)));
        let (format, source) = opened.map_err(|error| origin.explain(error))?;
        self.trace(origin, format, source)
    }

    pub(super) fn begin_segments(&self, origin: Origin, opened: Result<Segments>) -> Result<Trace> {
        let source = opened.map_err(|error| origin.explain(error))?;
        self.trace(origin, Format::Native, Box::new(source))
    }

    fn trace(
        &self,
        origin: Origin,
        format: Format,
        mut source: Box<dyn Source + Send>,
    ) -> Result<Trace> {
        let is_folder = source.header().is_folder;
        if let Some(path) = self.device.as_ref().filter(|_| is_folder) {
            let Some(file) = self.file else {
                let file =
                    Some(FoundFile::at(&mut source, path).map_err(|error| origin.explain(error))?);
                drop(source);
                let raw = origin.rewind().map_err(|error| error.at(&origin.name))?;
                return Self { file, ..self.clone() }.begin(origin, raw);
            };
            source = Box::new(file.select(source));
        // The importers of the other formats choose for themselves.
        } else if let Some(name) = self.device.as_ref().filter(|_| format.can_write_devices()) {
            source = Box::new(Selected::new(source, name).map_err(|error| origin.explain(error))?);
        }
        let (options, census) =
            (self.clone(), (!self.all_devices && !is_folder).then(Default::default));
        Ok(Trace {
            options,
            origin,
            format,
            source,
            census,
            told_of_end: false,
            is_left_unread: false,
        })
    }
}
