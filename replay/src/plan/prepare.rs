//! A replay from the reading of its log to the acceptance of its target.

use std::sync::mpsc;

use iolog::{
    Error, ErrorKind, Extent, Fingerprint, Header, Ordering, Result, Source, Warning, WarningKind,
};

use crate::plan::survey::{Survey, Surveyor, follows_recorded_size};
use crate::plan::{Emitter, Gate, Growth, Planner};
use crate::target::{self, Geometry};
use crate::{Hint, Options, Target};

/// A log that has been looked over and is ready to be replayed. No target has been touched.
pub struct Replay {
    pub(crate) header: Header,
    pub(crate) options: Options,
    pub(crate) survey: Survey,
    pub(crate) go: mpsc::Sender<Emitter>,
    pub(crate) warnings: Vec<Warning>,
}

impl Replay {
    /// Reads all of `source` first, so that damage or a missing point is found before any write.
    /// `again` is given the used source and returns the same log from its beginning.
    pub fn scan<S: Source + Send + 'static>(
        mut source: S,
        again: impl FnOnce(S) -> Result<S>,
        options: Options,
    ) -> Result<Self> {
        let header = check(&source, &options)?;
        let (mut window, mut surveyor) = (options.window.clone(), Surveyor::new(&header, &options));
        while let Some(event) = source.next_event()? {
            surveyor.observe(&event, window.place(&event)?)?;
        }
        window.finish()?;
        let (mut survey, warnings) = (surveyor.finish(true), source.take_typed_warnings());
        let (go, gate) = mpsc::channel();
        spawn(
            Planner::new(&header, options.clone(), Some(&mut survey), Gate::new(None, gate)),
            again(source)?,
        )?;
        Self { header, options, survey, go, warnings }.checked()
    }

    /// Reads `source` once, as a pipe must be, with a look-ahead of 16 MiB in place of a scan.
    ///
    /// A request whose outcome lies further ahead is applied, and trouble further ahead stops the
    /// replay when part of it has been written.
    pub fn stream(source: impl Source + Send + 'static, options: Options) -> Result<Self> {
        let header = check(&source, &options)?;
        let ((go, gate), (report, survey)) = (mpsc::channel(), mpsc::channel());
        let gate = Gate::new(Some((Surveyor::new(&header, &options), report)), gate);
        spawn(Planner::new(&header, options.clone(), None, gate), source)?;
        let survey =
            survey.recv().map_err(|_| Error::new(ErrorKind::Io, "the log's reader panicked"))??;
        Self { header, options, survey, go, warnings: Vec::new() }.checked()
    }

    /// The refusals that need no target.
    fn checked(self) -> Result<Self> {
        if let Some(write) = self.survey.without_data.filter(|_| !self.options.may_fill()) {
            return Err(target::without_data(write.name()));
        }
        if self.options.prefill && !self.survey.is_whole {
            return Err(Error::refused(
                "a prefill needs the whole log first; give a file and not a pipe",
            ));
        }
        if self.options.new_target {
            if self.options.remap.wrap && self.survey.size_bytes.is_none() {
                return Err(Error::refused("there is no size to wrap offsets at")
                    .with_hint(Hint::Size(None)));
            }
            self.check_size(self.new_target_size_bytes())?;
        }
        Ok(self)
    }

    /// The log's header.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The size to give a new target: the chosen one, the recorded one, or the highest byte touched.
    pub fn new_target_size_bytes(&self) -> u64 {
        let highest_bytes = self.survey.farthest.map_or(0, |request| request.end_bytes());
        match self.survey.size_bytes {
            // Lengths are not scaled, so the last request may end past the scaled size.
            Some(size_bytes)
                if self.options.size_bytes.is_none() && self.options.remap.moves_requests() =>
            {
                size_bytes.max(highest_bytes)
            }
            size_bytes => size_bytes.unwrap_or(highest_bytes),
        }
    }

    /// Refuses a target with the reason, or says how it may grow.
    pub(crate) fn accept(&mut self, target: &Target<'_>) -> Result<Growth> {
        let (survey, geometry) = (&self.survey, target.geometry());
        self.check_size(geometry.size_bytes)?;
        if let Some(request) = survey.first_unaligned(geometry.alignment_bytes) {
            return Err(target::unaligned(request.name(), geometry.alignment_bytes));
        }
        if !geometry.can_resize {
            if let Some(resize) = survey.resize {
                return Err(target::cannot_resize(resize.name()));
            }
            if let Some(write) =
                survey.extending.filter(|write| write.end_bytes() > geometry.size_bytes)
            {
                return Err(target::too_small(
                    write.name(),
                    write.end_bytes(),
                    geometry.size_bytes,
                ));
            }
        }
        if self.options.remap.wrap && geometry.wrap_bytes(&self.options.remap) == 0 {
            return Err(Error::refused("the target is too small to wrap offsets at"));
        }
        self.check_base(target).map(|()| self.growth(geometry))
    }

    /// Refuses a target that holds something else than the recorded disk did, as far as that shows.
    fn check_base(&mut self, target: &Target<'_>) -> Result<()> {
        let (options, survey, geometry) = (&self.options, &self.survey, target.geometry());
        let is_late = self.header.cut || survey.has_earlier_changes;
        let base = Fingerprint::of_base(&self.header).filter(|_| !is_late);
        if options.new_target {
            let lack = match base {
                _ if is_late => {
                    "it is new, and lacks what was written before the replay's first event"
                }
                Some(base) if !base.is_blank() => {
                    "the recording did not begin with a blank disk, so replay onto a copy of its base"
                }
                _ => return Ok(()),
            };
            self.warnings
                .push(Warning::new(WarningKind::Result, lack).at("the image is not exact"));
            return Ok(());
        }
        if options.read_only {
            return Ok(());
        }
        // A resize would cut these bytes off, or show them where zeros should be.
        let beyond = Extent::between(survey.size_bytes.unwrap_or(u64::MAX), geometry.size_bytes);
        let minds_size = geometry.can_resize
            && options.size_bytes.is_none()
            && (base.is_some() || survey.resize.is_some());
        let file = target.file.map(|file| file.file());
        let fault = if minds_size && target.disk.find_data(beyond)?.is_some() {
            "it has data past the end of the recorded disk"
        } else if base.map(|base| base.matches(target.disk, file)).transpose()? == Some(false) {
            "it is not the image that the recording began with, or has been written to since"
        } else {
            return Ok(());
        };
        if !options.any_base {
            return Err(Error::refused(format_args!("{fault}, and may be your only evidence"))
                .with_hint(Hint::AnyBase));
        }
        self.warnings
            .push(Warning::new(WarningKind::Result, fault).at("the image may not be exact"));
        Ok(())
    }

    fn check_size(&self, size_bytes: u64) -> Result<()> {
        if let Some(request) =
            self.survey.farthest.filter(|request| request.end_bytes() > size_bytes)
        {
            return Err(target::too_small(request.name(), request.end_bytes(), size_bytes));
        }
        if let Some(write) =
            self.survey.extending.filter(|write| write.end_bytes() > i64::MAX.cast_unsigned())
        {
            return Err(target::too_small(write.name(), write.end_bytes(), size_bytes));
        }
        let wanted_bytes = if follows_recorded_size(&self.options) {
            self.survey.size_bytes
        } else {
            self.options.size_bytes
        };
        match wanted_bytes.filter(|&wanted_bytes| wanted_bytes > size_bytes) {
            Some(wanted_bytes) => Err(Error::refused(format_args!(
                "the target is too small: it has {size_bytes} bytes and the disk had {wanted_bytes}"
            ))
            .with_hint(Hint::Size(Some(size_bytes)))),
            None => Ok(()),
        }
    }

    fn growth(&self, geometry: Geometry) -> Growth {
        let (survey, options) = (&self.survey, &self.options);
        match survey.size_bytes {
            _ if !geometry.can_resize || options.read_only => Growth::Never,
            Some(_) if follows_recorded_size(options) => Growth::ForWrites,
            None if options.new_target && !survey.is_whole => Growth::ForAll { highest_bytes: 0 },
            _ => Growth::Never,
        }
    }
}

fn check(source: &impl Source, options: &Options) -> Result<Header> {
    options.validate()?;
    if options.is_closed_loop() && source.header().ordering == Ordering::StartsOnly {
        return Err(Error::refused(
            "a closed loop follows completions, and this log has only starts",
        ));
    }
    Ok(source.header().clone())
}

/// The thread is never joined: it may be waiting on a pipe, and it ends once its work is unwanted.
fn spawn(planner: Planner, source: impl Source + Send + 'static) -> Result<()> {
    std::thread::Builder::new().name("iolog-planner".into()).spawn(move || planner.run(source))?;
    Ok(())
}
