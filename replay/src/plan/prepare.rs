//! A replay from the reading of its log to the acceptance of its target.

use std::num::NonZeroU64;
use std::sync::mpsc;

use iolog::{Error, ErrorKind, Event, Header, Ordering, Result, Source, Warning};

use crate::plan::fit::Fit;
use crate::plan::survey::{DiskSurvey, Survey, Surveyor};
use crate::plan::{Emitter, Gate, Planner};
use crate::repeat::{Reach, Repeated};
use crate::{Hint, Options};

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
        let (header, survey) = survey(&mut source, &options, |_| {})?;
        let warnings = source.take_typed_warnings();
        Self::scanned(header, survey, warnings, again(source)?, options)
    }

    /// The same for the whole log several times over. Each pass begins at the time of the last one's last
    /// event, and only the first has its reads judged. The options must have no window.
    pub fn scan_to_repeat<S: Source + Send + 'static>(
        mut source: S,
        again: impl Fn(S) -> Result<S> + Send + 'static,
        passes: NonZeroU64,
        options: Options,
    ) -> Result<Self> {
        let mut reach = Reach::default();
        let (header, mut survey) = survey(&mut source, &options, |event| reach.observe(event))?;
        if survey.has_events_outside {
            return Err(Error::refused("only a whole log can be repeated"));
        } else if let Some(resize) = survey.disks.iter().find_map(|disk| disk.resize) {
            let error = Error::refused(format_args!(
                "{} resizes the disk, so the log cannot be repeated",
                resize.name()
            ));
            return Err(error.with_hint(Hint::LeaveOutResizes));
        }
        for count in [&mut survey.events, &mut survey.requests, &mut survey.duration_ns] {
            *count = count.saturating_mul(passes.get());
        }
        survey.far_outcomes.period = NonZeroU64::new(reach.numbers);
        let warnings = source.take_typed_warnings();
        Self::scanned(
            header,
            survey,
            warnings,
            Repeated::new(source, again, reach, passes)?,
            options,
        )
    }

    fn scanned(
        header: Header,
        mut survey: Survey,
        warnings: Vec<Warning>,
        source: impl Source + Send + 'static,
        options: Options,
    ) -> Result<Self> {
        let (go, gate) = mpsc::channel();
        spawn(
            Planner::new(&header, options.clone(), Some(&mut survey), Gate::new(None, gate)),
            source,
        )?;
        Self { header, options, survey, go, warnings }.checked()
    }

    /// Reads `source` once, as a pipe must be, with a look-ahead of 16 MiB in place of a scan.
    ///
    /// A request whose outcome lies further ahead is applied, and trouble further ahead stops the
    /// replay when part of it has been written. So does a disk that is first described further ahead.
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
        if self.options.prefill && !self.survey.is_whole {
            return Err(Error::refused(
                "a prefill needs the whole log first; give a file and not a pipe",
            ));
        }
        for disk in &self.survey.disks {
            self.fit(disk).check().map_err(|error| disk.explain(error, Error::at))?;
        }
        Ok(self)
    }

    pub(crate) fn fit<'a>(&'a self, survey: &'a DiskSurvey) -> Fit<'a> {
        Fit {
            survey,
            options: &self.options,
            is_cut: self.header.cut && self.header.folded_events().is_none(),
            is_whole: self.survey.is_whole,
        }
    }

    /// Whether the log has the data to rebuild the disk, but a ring or a rotation has let go of changes that the
    /// target lacks, or of the point that was asked for.
    pub(crate) fn lacks_beginning(&self) -> bool {
        let Self { header, options, survey, .. } = self;
        let has_data = |disk: &DiskSurvey| disk.base.as_ref().is_none_or(|base| !base.is_blank());
        let lacks_base = options.new_target && survey.disks.iter().any(has_data);
        let is_lacking = match header.folded_events() {
            Some(count) => {
                lacks_base
                    || (survey.is_whole
                        && survey.timed_until < count.max(1)
                        && survey.timed_until < survey.events)
            }
            None => survey.begins_with_gap && header.mode.is_some(),
        };
        is_lacking
            && header.write_payload == iolog::Payload::Data
            && !options.read_only
            && !options.any_base
    }

    /// The log's header.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The size to give a new target: the chosen one, the recorded one, or the highest byte touched.
    pub fn new_target_size_bytes(&self) -> u64 {
        self.fit(&self.survey.disks[0]).new_size_bytes()
    }

    /// Each disk's name, which is empty if the log names none, and the size to give a new target for it.
    pub fn devices(&self) -> Vec<(String, u64)> {
        self.survey
            .disks
            .iter()
            .map(|disk| (disk.name.clone(), self.fit(disk).new_size_bytes()))
            .collect()
    }
}

fn survey(
    source: &mut impl Source,
    options: &Options,
    mut see: impl FnMut(&Event<'_>),
) -> Result<(Header, Survey)> {
    let header = check(source, options)?;
    let (mut window, mut surveyor) = (options.window.clone(), Surveyor::new(&header, options));
    iolog_support::try_visit(source, |event| {
        see(event);
        surveyor.observe(event, window.place(event)?).map(|()| true)
    })?;
    window.finish().map(|()| (header, surveyor.finish(true)))
}

fn check(source: &impl Source, options: &Options) -> Result<Header> {
    options.validate()?;
    source.header().require_disks()?;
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
