//! What to assume, how hard to look and how to run the checker; and a search with all that.

use std::num::NonZero;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::Args;
use iolog::{Disk, Error, Point, Result, Source};
use iolog_capture::fuse::Mount;
use iolog_crash::{
    CrashTest, Delivery, FolderCrashTest, Model, Mounter, Report, Settings, Shard, Tear, Watch,
};
use iolog_formats::Trace;

use super::summary::Subject;
use crate::args::one_of;
use crate::bases::BaseArgs;
use crate::console::{self, Bar};
use crate::template::CommandArgs;
use crate::units::{parse_duration, parse_size};

#[derive(Args)]
pub(crate) struct SearchArgs {
    /// What a power cut can do to a folder [default: posix]
    #[arg(long, value_parser = one_of::<Model>(Model::NAMES), help_heading = "Model")]
    model: Option<Model>,
    /// What can survive of a request that is not durable
    #[arg(long, value_name = "HOW", value_parser = one_of::<Tear>(Tear::NAMES), default_value_t = Tear::Any, help_heading = "Model")]
    tear: Tear,
    /// The aligned unit that the disk writes whole or not at all
    #[arg(long, value_name = "BYTES", default_value = "512", value_parser = parse_size, help_heading = "Model")]
    atomic: u64,
    /// Treat a discard as a write-zeroes, which a flush makes durable
    #[arg(long, help_heading = "Model")]
    discard_zeroes: bool,

    /// Cut the power only just after this point
    #[arg(long, value_name = "POINT", help_heading = "Search")]
    at: Option<Point>,
    /// Never cut the power before this point
    #[arg(long, value_name = "POINT", help_heading = "Search")]
    pub(crate) from: Option<Point>,
    /// Cut the power for the last time just after this point
    #[arg(long, value_name = "POINT", conflicts_with = "at", help_heading = "Search")]
    until: Option<Point>,
    /// The most states to check at each point
    #[arg(long, value_name = "N", default_value_t = 1000, help_heading = "Search")]
    max_states: usize,
    /// Spread this much time over the whole log, likeliest states first
    #[arg(long, value_name = "TIME", value_parser = parse_duration, help_heading = "Search")]
    budget: Option<Duration>,
    /// Cut the power up to this many more times, while the checker recovers a disk; it needs FUSE
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Search")]
    recovery_depth: u32,
    /// The most states to check at each point of a recovery
    #[arg(
        long,
        value_name = "N",
        default_value_t = 8,
        requires = "recovery_depth",
        help_heading = "Search"
    )]
    recovery_states: usize,
    /// Chooses the random states
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Search")]
    seed: u64,
    /// Check only part I of N, counting from 1
    #[arg(long, value_name = "I/N", help_heading = "Search")]
    shard: Option<Shard>,
    /// Stop at the first failure
    #[arg(long, help_heading = "Search")]
    pub(crate) fail_fast: bool,

    /// How many checkers run at once [default: one for each processor]
    #[arg(short, long, value_name = "N", help_heading = "Checker")]
    jobs: Option<NonZero<usize>>,
    /// A checker that takes longer is killed, and has failed
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = parse_duration, help_heading = "Checker")]
    timeout: Duration,
    /// An exit status that passes a state, as 0 does; it can be repeated
    #[arg(long, value_name = "N", help_heading = "Checker")]
    ok_exit: Vec<u8>,
    /// Start the checker once for each job, and hand it the states as lines of JSON
    #[arg(long, conflicts_with = "ok_exit", help_heading = "Checker")]
    persistent: bool,
    /// How a checker gets its image
    #[arg(long, value_name = "HOW", value_parser = one_of::<Delivery>(Delivery::NAMES), default_value_t = Delivery::Auto, help_heading = "Checker")]
    deliver: Delivery,
}

impl SearchArgs {
    pub(super) fn is_sharded(&self) -> bool {
        self.shard.is_some()
    }

    pub(crate) fn settings(&self, bases: &BaseArgs) -> Result<Settings> {
        Ok(Settings::new()
            .at(bases.log.last_point(self.at.as_ref())?)
            .from(bases.log.first_point(self.from.as_ref())?)
            .until(bases.log.last_point(self.until.as_ref())?)
            .model(self.model)
            .tear(self.tear)
            .atomic_bytes(self.atomic)
            .discards_are_zeroes(self.discard_zeroes)
            .max_states(self.max_states)
            .budget(self.budget)
            .crash_recovery(self.recovery_depth, self.recovery_states)
            .seed(self.seed)
            .shard(self.shard)
            .jobs(self.jobs)
            .ok_exits(self.ok_exit.iter().map(|&status| status.into()).collect())
            .persistent(self.persistent)
            .fail_fast(self.fail_fast))
    }

    /// The flags that a checker needs in order to judge one state again.
    pub(crate) fn checker_flags(&self) -> Vec<String> {
        let statuses = self.ok_exit.iter().map(|status| format!("--ok-exit={status}"));
        let timeout = format!("--timeout={}ms", self.timeout.as_millis());
        statuses.chain([timeout]).chain(self.persistent.then(|| "--persistent".into())).collect()
    }

    pub(crate) fn check_checker(&self, checker: &CommandArgs) -> Result<()> {
        if self.persistent && checker.mentions("") {
            return Err(Error::invalid(
                "with --persistent the checker reads each path from its input, so leave out {}",
            ));
        }
        checker.check_program()
    }

    /// For a search of each of several runs, which are recorded anew each time and may end anywhere.
    pub(crate) fn check_for_runs(&self) -> Result<()> {
        match self.at.is_some() || self.until.is_some() || self.shard.is_some() {
            true => Err(Error::invalid(
                "each run is new and is tested to its end, so leave out --at, --until and --shard",
            )),
            false => Ok(()),
        }
    }

    /// Without a checker, every state passes.
    pub(crate) fn run(
        &self,
        (bases, checker): (&BaseArgs, &CommandArgs),
        settings: Settings,
        watch: &Watch,
    ) -> Result<(Report, Subject)> {
        let (trace, settings, _bar) =
            (bases.trace()?, settings.watch(watch.clone()), self.bar(watch));
        let with_paths = checker_for(bases, checker);
        let command_for = |paths: &[(&str, &Path)]| match self.persistent {
            true => Ok(checker.for_paths(&[])),
            false => with_paths(paths),
        };
        if trace.header().is_folder {
            crate::folder::refuse_flags(&[
                ("--tear", self.tear != Tear::Any),
                ("--discard-zeroes", self.discard_zeroes),
                ("--recovery-depth", self.recovery_depth > 0),
                ("--deliver", !matches!(self.deliver, Delivery::Auto | Delivery::Copy)),
            ])?;
            let test = FolderCrashTest::new(trace, settings);
            let report = match checker.is_given() {
                true => test.check_with_command(|path| command_for(&[("", path)]), self.timeout),
                false => test.check(|_| Ok(())),
            };
            return Ok((report?, Subject::Folder(self.model.unwrap_or_default())));
        }
        let test = test_of_disks(bases, trace, settings)?;
        let report = match checker.is_given() {
            true => test.check_devices_with_command(
                command_for,
                self.timeout,
                self.deliver,
                Some(&Fuse),
            ),
            false => test.check(|_| Ok(())),
        };
        Ok((report?, if bases.log.device.is_some() { Subject::Device } else { Subject::Disks }))
    }

    fn bar(&self, watch: &Watch) -> Bar {
        let (watch, budget, began) = (watch.clone(), self.budget, Instant::now());
        Bar::new(move || {
            let of_budget =
                |budget: Duration| [began.elapsed(), budget].map(|it| it.as_millis() as u64);
            let [done, all] = budget.map_or_else(|| watch.events().into(), of_budget);
            (format!("{} states checked", watch.states_checked()), done, (all > 0).then_some(all))
        })
    }
}

pub(super) fn test_of_disks(
    bases: &BaseArgs,
    trace: Trace,
    settings: Settings,
) -> Result<CrashTest<'static, Trace>> {
    let opened = bases.open(trace.header())?.into_iter();
    let test = CrashTest::new(trace, Trace::reopen, settings);
    Ok(opened.fold(test, |test, (name, disk, file)| test.device_base(name, disk, file)))
}

/// Gives the checker for some images, and warns once of those that it is not told of.
pub(crate) fn checker_for<'a>(
    bases: &'a BaseArgs,
    command: &'a CommandArgs,
) -> impl Fn(&[(&str, &Path)]) -> Result<Command> + Sync + 'a {
    let warned = std::sync::Once::new();
    move |images| {
        let images = bases.renamed(images);
        let unmentioned =
            command.unmentioned(&Vec::from_iter(images.iter().map(|image| image.0)))?;
        warned.call_once(|| {
            for name in unmentioned {
                console::tell(
                    "warning",
                    format_args!(
                        "the checker has no {{{name}}}, so it is not told where the image is"
                    ),
                );
            }
        });
        Ok(command.for_paths(&images))
    }
}

pub(crate) struct Fuse;

impl Mounter for Fuse {
    fn mount(&self, disk: Arc<dyn Disk>, folder: &Path, user: &mut dyn FnMut(&Path)) -> Result<()> {
        let options = Mount::options().on_warning(|warning| console::tell("warning", warning));
        let mount = options.mount(disk, folder)?;
        user(mount.path());
        mount.unmount()
    }
}
