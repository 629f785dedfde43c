//! A replay whose target has been accepted.

use std::sync::Arc;
use std::time::Duration;

use iolog::{Device, Error, Logger, OpKind, Result, Warning};

use super::driver::Driver;
use super::execute::Executor;
use super::prefill;
use super::schedule::Scheduler;
use super::tally::Setting;
use crate::plan::{Emitter, Growth};
use crate::request::feed;
use crate::{Control, Fill, Replay, Summary, Target};

/// A replay whose target has been accepted. Nothing is written before [`run`](Self::run).
#[must_use]
pub struct Run<'a> {
    replay: Replay,
    /// By device id, as are the next.
    targets: Vec<Target<'a>>,
    growths: Vec<Growth>,
    driver: Driver,
    control: Arc<Control>,
    logger: Option<Logger>,
}

impl Replay {
    /// Accepts a target, or refuses it with the reason. Nothing is written yet.
    pub fn onto(self, target: Target<'_>) -> Result<Run<'_>> {
        self.onto_devices([("", target)])
    }

    /// The same with a target for each disk of the log, by its name.
    pub fn onto_devices<'a>(
        mut self,
        targets: impl IntoIterator<Item = (impl AsRef<str>, Target<'a>)>,
    ) -> Result<Run<'a>> {
        let names = Vec::from_iter(self.survey.disks.iter().map(|disk| disk.name.clone()));
        let (targets, mut growths) =
            (iolog::state::match_all_devices(&names, targets)?, Vec::new());
        for (disk, target) in self.survey.disks.iter().zip(&targets) {
            let (growth, warning) =
                self.fit(disk).accept(target).map_err(|error| disk.explain(error, Error::at))?;
            growths.push(growth);
            self.warnings.extend(warning.map(|warning| disk.explain(warning, Warning::at)));
        }
        Run::new(self, targets, growths)
    }
}

impl<'a> Run<'a> {
    fn new(replay: Replay, targets: Vec<Target<'a>>, growths: Vec<Growth>) -> Result<Self> {
        let survey = &replay.survey;
        let schedule = (survey.is_whole && survey.duration_ns > 0)
            .then(|| Duration::from_nanos(survey.duration_ns));
        let control = Arc::new(Control::new(survey.is_whole.then_some(survey.requests), schedule));
        let driver = Driver::choose(&replay.options, &targets, survey.duration_ns > 0)?;
        Ok(Self { replay, targets, growths, driver, control, logger: None })
    }

    /// For watching and stopping it from another thread.
    pub fn control(&self) -> Arc<Control> {
        Arc::clone(&self.control)
    }

    /// What a comparison of two replays must know of this one, as metadata for its log.
    pub fn settings(&self) -> Vec<(String, String)> {
        let options = &self.replay.options;
        let skipped: Vec<_> = options.skipped_kinds().map(OpKind::name).collect();
        let yes = |on: bool| on.then(|| "yes".to_owned());
        let unless_one = |value: u64| (value != 1).then(|| value.to_string());
        let settings = [
            ("pace", Some(options.pace.to_string())),
            ("engine", Some(self.driver.engine().to_string())),
            ("depth", Some(self.driver.depth().to_string())),
            ("direct", yes(self.targets.iter().all(Target::is_direct))),
            ("in_memory", yes(self.targets.iter().all(Target::is_in_memory))),
            ("prefill", yes(options.prefill)),
            ("fill", options.fill.map(|fill| fill.to_string())),
            ("skip", (!skipped.is_empty()).then(|| skipped.join(","))),
            ("include_failed", yes(options.include_failed)),
            ("zero_discards", yes(options.zero_discards)),
            ("max_idle", options.max_idle.map(|idle| format!("{idle:?}"))),
            ("scale", unless_one(options.remap.divisor)),
            ("align", unless_one(options.remap.align_bytes)),
            ("wrap", yes(options.remap.wrap)),
        ];
        settings
            .into_iter()
            .filter_map(|(key, value)| Some((format!("iolog.replay.{key}"), value?)))
            .collect()
    }

    /// Logs the replay's own requests and the log's marks. The caller closes the logger.
    pub fn record(self, logger: Logger) -> Self {
        Self { logger: Some(logger), ..self }
    }

    /// Replays the log.
    ///
    /// Mismatches, and a request that fails only now, are findings in the summary. An error means
    /// that the log could not be followed; its message says how much had been written.
    pub fn run(self) -> Result<Summary> {
        let Self { replay, targets, growths, driver, control, logger } = self;
        let (options, disks) = (&replay.options, &replay.survey.disks);
        let (sender, receiver) = feed::channel();
        // A planner that has gone drops the emitter, and the feed then reports it.
        let _ = replay.go.send(Emitter::new(
            sender,
            targets.iter().map(Target::geometry).zip(growths).collect(),
            options,
        ));
        let mut loggers = Vec::new();
        for (disk, target) in disks.iter().zip(&targets) {
            if options.prefill {
                prefill::prefill(
                    target.disk,
                    &disk.read_ranges,
                    target.geometry(),
                    options.remap,
                    &control,
                )?;
            }
            let mut device = Device::new(0, &disk.name);
            device.size_bytes = Some(target.disk.size_bytes());
            let own = |logger: &Logger| {
                if disks.len() > 1 { logger.add_device(device) } else { Ok(logger.clone()) }
            };
            loggers.extend(logger.as_ref().map(own).transpose()?);
        }
        let setting = Setting {
            disks,
            options,
            first_event: replay.survey.first_event,
            engine: driver.engine(),
            depth: driver.depth(),
            targets: &targets,
            may_have_holes: targets.iter().any(Target::may_have_holes),
        };
        let executor = Executor {
            targets: &targets,
            loggers,
            fill: options.fill.unwrap_or(Fill::Random),
            alignment: targets
                .iter()
                .map(|target| target.geometry().alignment_bytes as usize)
                .fold(1, usize::max),
            zero_discards: options.zero_discards,
            pool: Default::default(),
        };
        let (pace, depth) = (options.pace, driver.depth());
        let mut scheduler =
            Scheduler::new(&receiver, &control, logger.as_ref(), pace, depth, &replay.header);
        let driven = driver.drive(&mut scheduler, &executor);
        let (lacks_beginning, mut warnings) = (replay.lacks_beginning(), replay.warnings);
        let lack = "the image is not exact: the log has lost its beginning, and no base stands in for that at this point";
        warnings.extend(lacks_beginning.then(|| {
            Warning::new(iolog::WarningKind::Result, lack).with_hint(crate::Hint::KeepBase)
        }));
        Ok(Summary { lacks_beginning, ..scheduler.conclude(driven, &setting, warnings)? })
    }
}
