//! A log in any format, as a source of events.

mod open;
mod options;
mod origin;

use std::path::Path;
use std::sync::Arc;

use iolog::{End, Event, Header, Result, Source, Warning};

pub use self::options::TraceOptions;
use self::origin::Store;
pub(crate) use self::origin::{Origin, rotated};
use crate::block::{LEVEL_KEY, OTHER_LEVEL_KEY};
use crate::devices::Census;
use crate::identity::identity;
use crate::input::Progress;
use crate::{Choice, Format, Level};

/// A log in any known format, plain, compressed or in a tar archive. Its errors and warnings name the file.
pub struct Trace {
    options: TraceOptions,
    origin: Origin,
    format: Format,
    source: Box<dyn Source + Send>,
    /// Unless all disks are wanted.
    census: Option<Census>,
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
        level.filter(|_| self.options.fits(Choice::Level, self.format))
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
        !matches!(self.origin.store, Store::Pipe)
    }

    /// The same trace from its beginning, even if its name has since gone to another file.
    pub fn reopen(self) -> Result<Self> {
        let Self { options, origin, source, .. } = self;
        drop(source);
        if let Store::Segments(segments) = &origin.store {
            let source = segments.reopen();
            return options.begin_segments(origin, source);
        }
        let raw = origin.rewind().map_err(|error| error.at(&origin.name))?;
        options.begin(origin, raw)
    }

    /// Reads to the end, so that it can list them all.
    #[cold]
    fn refuse_several(&mut self) -> iolog::Error {
        let census = self.census.get_or_insert_default();
        while let Ok(Some(event)) = self.source.next_event() {
            census.observe(&event);
        }
        self.origin.explain(census.refusal(self.format.device_noun()))
    }

    /// Any error is left for the next reading to find.
    fn reads_to_second_disk(&mut self) -> bool {
        self.skip_payloads();
        while !self.has_unwanted_disks() && matches!(self.next_event(), Ok(Some(_))) {}
        self.has_unwanted_disks()
    }

    #[inline]
    fn has_unwanted_disks(&self) -> bool {
        self.census.as_ref().is_some_and(|census| census.has_several)
    }
}

impl Source for Trace {
    fn header(&self) -> &Header {
        self.source.header()
    }

    #[inline]
    fn next_event(&mut self) -> Result<Option<Event<'_>>> {
        if self.has_unwanted_disks() {
            return Err(self.refuse_several());
        }
        // Changed in place, because `map_err` would copy every event.
        let mut next = self.source.next_event();
        match (&mut next, &mut self.census) {
            (Err(error), _) => *error = self.origin.explain(error.clone()),
            (Ok(Some(event)), Some(census)) => census.observe(event),
            _ => {}
        }
        next
    }

    fn visit_events(&mut self, visit: &mut dyn FnMut(&Event<'_>) -> bool) -> Result<()> {
        let mut wants_more = true;
        let visited = match &mut self.census {
            None => self.source.visit_events(visit),
            Some(census) if census.has_several => Ok(()),
            Some(census) => self.source.visit_events(&mut |event| {
                census.observe(event);
                wants_more = visit(event);
                wants_more && !census.has_several
            }),
        };
        visited.map_err(|error| self.origin.explain(error))?;
        if wants_more && self.has_unwanted_disks() { Err(self.refuse_several()) } else { Ok(()) }
    }

    fn has_own_thread(&self) -> bool {
        self.source.has_own_thread()
    }

    fn end(&self) -> Option<End> {
        self.origin.end(self.source.end())
    }

    fn take_warnings(&mut self) -> Vec<String> {
        Warning::messages(&self.take_typed_warnings())
    }

    fn take_typed_warnings(&mut self) -> Vec<Warning> {
        let mut warnings = Vec::<String>::new();
        if std::mem::take(&mut self.is_left_unread) {
            warnings.push("the pipe was not read to its end, where other disks and lines that were left out are reported".into());
        }
        let has_ended = self.end().is_some();
        if has_ended && !self.told_of_end {
            warnings.extend(self.progress().warnings());
        }
        if !std::mem::replace(&mut self.told_of_end, has_ended) && self.end() == Some(End::CutOff) {
            warnings.push(
                "the log is cut off, as when its writer is killed; all that is whole was read"
                    .into(),
            );
        }
        let all = self
            .source
            .take_typed_warnings()
            .into_iter()
            .chain(warnings.into_iter().map(Warning::from));
        all.map(|warning| warning.at(&self.origin.name)).collect()
    }

    fn doubts(&self) -> &[String] {
        self.source.doubts()
    }

    fn skip_payloads(&mut self) {
        self.source.skip_payloads();
    }

    fn defer_payloads(&mut self) {
        self.source.defer_payloads();
    }

    fn deferred_data(&self) -> Option<iolog::DeferredData> {
        self.source.deferred_data()
    }

    fn stop_early(&mut self) -> Result<()> {
        match self.format {
            _ if self.has_unwanted_disks() => return Err(self.refuse_several()),
            _ if self.end().is_some() => return Ok(()),
            Format::Native | Format::LogWrites => {
                return self.source.stop_early().map_err(|error| self.origin.explain(error));
            }
            // Only its doubts matter, and a bad line there spoils nothing that was wanted.
            Format::Jsonl => {
                while self.can_reopen() && matches!(self.next_event(), Ok(Some(_))) {}
                return Ok(());
            }
            _ => {}
        }
        // A pipe may never end.
        self.is_left_unread = !self.can_reopen();
        while !self.is_left_unread && self.next_event()?.is_some() {}
        Ok(())
    }
}
