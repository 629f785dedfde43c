//! Opens a trace in any format.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::num::NonZeroU32;
use std::path::Path;
use std::sync::Arc;

use iolog::{End, Error, Event, Header, Result, Segments, Source};

use crate::block::parts::Parts;
use crate::block::{LEVEL_KEY, OTHER_LEVEL_KEY};
use crate::input::{Input, Progress, Raw};
use crate::{FioWait, Format, Level, TimeUnit};

/// How to open a [`Trace`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TraceOptions {
    pub(crate) format: Option<Format>,
    spool: bool,
    pub(crate) device: Option<String>,
    pub(crate) fio_wait: FioWait,
    pub(crate) level: Option<Level>,
    pub(crate) time_unit: Option<TimeUnit>,
    pub(crate) block_bytes: Option<NonZeroU32>,
}

/// Where a trace's bytes come from.
pub(crate) struct Origin {
    pub(crate) name: String,
    /// The file, if it can be read again.
    file: Option<File>,
    /// The files, if it is a rotated log.
    segments: Option<Segments>,
    /// The files, if blktrace wrote one for each CPU.
    parts: Option<Parts>,
    identities: Vec<Identity>,
    progress: Arc<Progress>,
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
        if let Some(segments) = rotated(path.as_ref())? {
            let (name, identities) = (
                path.as_ref().display().to_string(),
                segments.paths().filter_map(identity).collect(),
            );
            return self.begin_segments(Origin {
                name,
                file: None,
                segments: Some(segments),
                parts: None,
                identities,
                progress: Arc::default(),
            });
        }
        let (origin, raw) = self.locate(path.as_ref())?;
        self.begin(origin, raw)
    }

    /// Reads a trace from any stream. Errors call it `name`.
    pub fn read(&self, stream: impl Read + Send + 'static, name: &str) -> Result<Trace> {
        let (origin, raw) =
            self.of_stream(Box::new(stream), name.to_owned()).map_err(|e| e.at(name))?;
        self.begin(origin, raw)
    }

    pub(crate) fn locate(&self, path: &Path) -> Result<(Origin, Raw)> {
        if path == Path::new("-") {
            let name = "standard input";
            let (origin, raw) =
                self.of_stream(Box::new(io::stdin()), name.to_owned()).map_err(|e| e.at(name))?;
            return Ok((
                Origin { identities: Vec::from_iter(identity(Path::new("/dev/stdin"))), ..origin },
                raw,
            ));
        }
        let name = path.display().to_string();
        let open = || {
            if matches!(self.format, None | Some(Format::Blktrace))
                && let Some(parts) = Parts::find(path)?
            {
                return of_parts(parts, path, name.clone());
            }
            let mut file = File::open(path)?;
            if file.metadata()?.is_dir() {
                return Err(Error::invalid("it is a folder"));
            }
            let (origin, raw) = match file.stream_position() {
                Ok(0) => of_file(file, name.clone())?,
                _ => self.of_stream(Box::new(file), name.clone())?,
            };
            Ok((Origin { identities: Vec::from_iter(identity(path)), ..origin }, raw))
        };
        open().map_err(|error| error.at(&name))
    }

    fn of_stream(&self, mut stream: Box<dyn Read + Send>, name: String) -> Result<(Origin, Raw)> {
        if self.spool {
            let mut file = tempfile::tempfile()?;
            io::copy(&mut stream, &mut file)
                .map_err(|e| Error::from(e).at("cannot copy it to a temporary file"))?;
            return of_file(file, name);
        }
        Ok((
            Origin {
                name,
                file: None,
                segments: None,
                parts: None,
                identities: Vec::new(),
                progress: Arc::default(),
            },
            Raw::Stream(stream),
        ))
    }

    /// Undoes gzip and tells the format.
    pub(crate) fn recognise(&self, origin: &Origin, raw: Raw) -> Result<(Format, Input)> {
        let input = Input::new(raw, origin.progress())?;
        let format = self.format.map_or_else(|| Format::detect(input.head()), Ok)?;
        if self.device.is_some() && !format.names_devices() {
            return Err(Error::invalid(format_args!(
                "a {format} log holds one disk and does not name it; leave out --device"
            )));
        }
        let misplaced = [
            ("--level", self.level.is_some() && !format.has_levels()),
            ("--time-unit", self.time_unit.is_some() && !format.has_time_unit()),
            ("--block-size", self.block_bytes.is_some() && !format.has_blocks()),
        ];
        match misplaced.iter().find(|option| option.1) {
            Some((flag, _)) => {
                Err(Error::invalid(format_args!("{flag} means nothing for the {format} format")))
            }
            None => Ok((format, input)),
        }
    }

    fn begin_segments(&self, origin: Origin) -> Result<Trace> {
        let segments =
            origin.segments.as_ref().ok_or_else(|| Error::invalid("a pipe cannot be read twice"));
        let source =
            Box::new(segments.and_then(Segments::reopen).map_err(|error| origin.explain(error))?);
        Ok(Trace {
            options: self.clone(),
            origin,
            format: Format::Native,
            source,
            told_of_end: false,
            is_left_unread: false,
        })
    }

    fn begin(&self, origin: Origin, raw: Raw) -> Result<Trace> {
        let opened = self
            .recognise(&origin, raw)
            .and_then(|(format, input)| Ok((format, format.reader(input, self)?)));
        let (format, source) = opened.map_err(|error| origin.explain(error))?;
        Ok(Trace {
            options: self.clone(),
            origin,
            format,
            source,
            told_of_end: false,
            is_left_unread: false,
        })
    }
}

/// The segments that `path` stands for, if no file has that very name.
pub(crate) fn rotated(path: &Path) -> Result<Option<Segments>> {
    let is_missing = path != Path::new("-") && path.symlink_metadata().is_err();
    let has_folder =
        std::path::absolute(path).is_ok_and(|path| path.parent().is_some_and(Path::is_dir));
    if is_missing && has_folder { Segments::open(path) } else { Ok(None) }
}

fn of_parts(parts: Parts, path: &Path, name: String) -> Result<(Origin, Raw)> {
    let progress = Arc::new(parts.progress()?);
    let raw = parts.merge(Arc::clone(&progress))?;
    let identities = parts.paths().chain([path]).filter_map(identity).collect();
    Ok((Origin { name, file: None, segments: None, parts: Some(parts), identities, progress }, raw))
}

fn of_file(mut file: File, name: String) -> Result<(Origin, Raw)> {
    let progress = Arc::new(Progress::of_file(file.seek(io::SeekFrom::End(0))?));
    file.rewind()?;
    Ok((
        Origin {
            name,
            file: Some(file.try_clone()?),
            segments: None,
            parts: None,
            identities: Vec::new(),
            progress,
        },
        Raw::File(file),
    ))
}

impl Origin {
    /// Adds the file's name to an error, and for damage the way out.
    #[cold]
    fn explain(&self, error: Error) -> Error {
        match error.kind() {
            iolog::ErrorKind::Damaged => {
                Error::damaged(format_args!("{error}; iolog check --repair saves what is whole"))
            }
            _ => error,
        }
        .at(&self.name)
    }

    pub(crate) fn progress(&self) -> Arc<Progress> {
        Arc::clone(&self.progress)
    }

    /// How the trace ended, given what its reader saw.
    pub(crate) fn end(&self, seen: Option<End>) -> Option<End> {
        seen.map(|end| if self.progress.ends_early() { End::CutOff } else { end })
    }

    pub(crate) fn refuse_as_output(&self, path: &Path) -> Result<()> {
        let absolute = |path: &Path| std::path::absolute(path).ok();
        let is_stem = self.segments.is_some() && absolute(path) == absolute(self.name.as_ref());
        if is_stem || identity(path).is_some_and(|output| self.identities.contains(&output)) {
            let message = "it is the log being read, which is never overwritten; name another file";
            return Err(Error::refused(message).at(path.display()));
        }
        Ok(())
    }
}

#[cfg(unix)]
pub(crate) type Identity = (u64, u64);
#[cfg(not(unix))]
pub(crate) type Identity = std::path::PathBuf;

/// The same for every name of one file or block device, and `None` for anything else.
#[cfg(unix)]
pub(crate) fn identity(path: &Path) -> Option<Identity> {
    use std::os::unix::fs::{FileTypeExt, MetadataExt};
    let metadata = fs::metadata(path).ok()?;
    let device = metadata.file_type().is_block_device().then(|| (metadata.rdev(), 0));
    device.or(metadata.is_file().then(|| (metadata.dev(), metadata.ino())))
}

#[cfg(not(unix))]
pub(crate) fn identity(path: &Path) -> Option<Identity> {
    fs::canonicalize(path).ok()
}

/// A log in any known format, plain or gzipped. Its errors and warnings name the file.
pub struct Trace {
    options: TraceOptions,
    origin: Origin,
    format: Format,
    source: Box<dyn Source + Send>,
    told_of_end: bool,
    is_left_unread: bool,
}

impl Trace {
    /// Opens a file, a named pipe, or for `-` standard input, and tells its format by content.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::options().open(path)
    }

    /// Other ways to open one.
    pub fn options() -> TraceOptions {
        TraceOptions::default()
    }

    /// Its format.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The level at which a block-layer trace was read, also after conversion to a native log.
    pub fn level(&self) -> Option<Level> {
        self.header().metadata_value(LEVEL_KEY)?.parse().ok()
    }

    /// The other level at which this very trace can be [read](TraceOptions::level), if it has one.
    pub fn other_level(&self) -> Option<Level> {
        let level = self.header().metadata_value(OTHER_LEVEL_KEY)?.parse().ok();
        level.filter(|_| self.format.has_levels())
    }

    /// What errors call it.
    pub fn name(&self) -> &str {
        &self.origin.name
    }

    /// How far it has been read.
    pub fn progress(&self) -> Arc<Progress> {
        self.origin.progress()
    }

    /// Says that its bytes were made from the file at `path`, which is then never an output either.
    #[must_use]
    pub fn made_from(mut self, path: &Path) -> Self {
        self.origin.identities.extend(identity(path));
        self
    }

    /// Fails if `path` is another name for this trace.
    pub fn refuse_as_output(&self, path: impl AsRef<Path>) -> Result<()> {
        self.origin.refuse_as_output(path.as_ref())
    }

    /// Whether [`reopen`](Self::reopen) can work, which it cannot for a pipe.
    pub fn can_reopen(&self) -> bool {
        self.origin.file.is_some() || self.origin.segments.is_some() || self.origin.parts.is_some()
    }

    /// The same trace from its beginning, even if its name has since gone to another file.
    pub fn reopen(self) -> Result<Self> {
        let Self { options, origin, source, .. } = self;
        drop(source);
        if let Some(parts) = &origin.parts {
            let raw = parts.merge(origin.progress()).map_err(|error| error.at(&origin.name))?;
            return options.begin(origin, raw);
        }
        let Some(file) = &origin.file else { return options.begin_segments(origin) };
        let raw = file.try_clone().and_then(|mut file| file.rewind().map(|()| Raw::File(file)));
        let raw = raw.map_err(|error| Error::from(error).at(&origin.name))?;
        options.begin(origin, raw)
    }
}

impl Source for Trace {
    fn header(&self) -> &Header {
        self.source.header()
    }

    #[inline]
    fn next_event(&mut self) -> Result<Option<Event<'_>>> {
        // Changed in place, because `map_err` would copy every event.
        let mut next = self.source.next_event();
        if let Err(error) = &mut next {
            *error = self.origin.explain(error.clone());
        }
        next
    }

    fn end(&self) -> Option<End> {
        self.origin.end(self.source.end())
    }

    fn take_warnings(&mut self) -> Vec<String> {
        let mut warnings = self.source.take_warnings();
        if std::mem::take(&mut self.is_left_unread) {
            warnings.push("the pipe was not read to its end, where other disks and lines that were left out are reported".into());
        }
        if self.end().is_some() && !self.told_of_end {
            warnings.extend(self.origin.parts.as_ref().and_then(Parts::missing));
        }
        let has_ended = self.end().is_some();
        if !std::mem::replace(&mut self.told_of_end, has_ended) && self.end() == Some(End::CutOff) {
            warnings.push(
                "the log is cut off, as when its writer is killed; all that is whole was read"
                    .into(),
            );
        }
        warnings.into_iter().map(|warning| format!("{}: {warning}", self.origin.name)).collect()
    }

    fn skip_payloads(&mut self) {
        self.source.skip_payloads();
    }

    fn stop_early(&mut self) -> Result<()> {
        if self.end().is_some()
            || matches!(self.format, Format::Native | Format::Jsonl | Format::LogWrites)
        {
            return Ok(());
        }
        // A pipe may never end.
        self.is_left_unread = !self.can_reopen();
        while !self.is_left_unread && self.next_event()?.is_some() {}
        Ok(())
    }
}
