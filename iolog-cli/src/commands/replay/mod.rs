//! `iolog replay`

#[cfg(target_os = "linux")]
mod folder;
pub(super) mod summary;
mod targets;

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::Args;
use iolog::{Disk, Logger, OpKind, Result, Source};
use iolog_formats::{OutputFile, Trace};
use iolog_replay::{Combine, Combined, Control, Engine, Fill, Options, Pace, Replay, Run, Shifted};

use self::targets::Targets;
use crate::args::{ImageArgs, LogArgs, WindowArgs, one_of};
use crate::console::{self, Bar};
use crate::signals::Interrupt;
use crate::units::{self, parse_duration, parse_shift, parse_size};

#[derive(Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    log: LogArgs,
    #[command(flatten)]
    image: ImageArgs,
    #[command(flatten)]
    window: WindowArgs,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// Log the replay itself to this file, to compare two devices
    #[arg(long, value_name = "LOG")]
    record: Option<PathBuf>,
    /// Accept an image that is not the recording's base
    #[arg(long)]
    any_base: bool,
    /// Let --record replace an existing file
    #[arg(long, requires = "record")]
    overwrite: bool,
    /// Both --any-base and --overwrite
    #[arg(long)]
    force: bool,

    /// How many times as fast as the recording, or max
    #[arg(long, value_name = "FACTOR|max", default_value = "1", help_heading = "Pace")]
    speed: Pace,
    /// Wait for all that had completed before each request, plus the recorded think time
    #[arg(long, help_heading = "Pace")]
    closed_loop: bool,
    /// Wait no longer than this between two requests
    #[arg(long, value_name = "TIME", value_parser = parse_duration, help_heading = "Pace")]
    max_idle: Option<Duration>,
    /// Replay the whole log this many times, one pass straight after the other
    #[arg(long = "loop", value_name = "N", default_value = "1", conflicts_with_all = ["from", "until"], help_heading = "Pace")]
    passes: NonZeroU64,
    /// The most requests in flight at once
    #[arg(long, value_name = "N", default_value_t = 32, help_heading = "Pace")]
    depth: usize,
    /// How requests reach the image
    #[arg(long, value_parser = one_of::<Engine>(Engine::NAMES), default_value_t = Engine::Auto, help_heading = "Pace")]
    engine: Engine,

    /// The disk's size, in place of the recorded one; a missing image is created with it
    #[arg(long, value_name = "BYTES", value_parser = parse_size, help_heading = "Image")]
    size: Option<u64>,
    /// Put all the log's disks on IMAGE: side by side, or at their own offsets
    #[arg(long, value_name = "HOW", value_parser = one_of::<Combine>(Combine::NAMES), conflicts_with = "images", help_heading = "Image")]
    combine: Option<Combine>,
    /// Go past the page cache
    #[arg(long, help_heading = "Image")]
    direct: bool,
    /// Open the image read-only and skip every change
    #[arg(long, conflicts_with_all = ["fill", "prefill"], help_heading = "Image")]
    read_only: bool,
    /// First write every range that will be read, so that no read finds a hole
    #[arg(long, help_heading = "Image")]
    prefill: bool,

    /// What to write where the log has no data [default for a new image: random]
    #[arg(long, value_parser = one_of::<Fill>(Fill::NAMES), help_heading = "Requests")]
    fill: Option<Fill>,
    /// Leave out these operations, such as flush,discard
    #[arg(long, value_parser = one_of::<OpKind>(OpKind::NAMES), value_name = "OPS", value_delimiter = ',', help_heading = "Requests")]
    skip: Vec<OpKind>,
    /// Also issue the requests that failed in the recording
    #[arg(long, help_heading = "Requests")]
    include_failed: bool,
    /// Issue discards as write-zeroes, for a target that may ignore them
    #[arg(long, help_heading = "Requests")]
    zero_discards: bool,
    /// Add this to every offset: a partition's start to replay onto the whole disk, or its negative for the way back
    #[arg(long, value_name = "BYTES", value_parser = parse_shift, allow_hyphen_values = true, conflicts_with_all = ["images", "wrap", "scale"], help_heading = "Requests")]
    offset: Option<i64>,
    /// Take offsets modulo the image's size
    #[arg(long, help_heading = "Requests")]
    wrap: bool,
    /// Divide offsets by N
    #[arg(long, value_name = "N", help_heading = "Requests")]
    scale: Option<u64>,
    /// Round offsets down and lengths up to this power of two
    #[arg(long, value_name = "BYTES", value_parser = parse_size, help_heading = "Requests")]
    align: Option<u64>,
}

impl Arguments {
    fn options(&self) -> Result<Options> {
        Ok(Options::new()
            .pace(if self.closed_loop { self.speed.in_closed_loop() } else { self.speed })
            .window(self.window.window(&self.log)?)
            .max_idle(self.max_idle)
            .depth(self.depth)
            .engine(self.engine)
            .size_bytes(self.size)
            .any_base(self.any_base || self.force)
            .read_only(self.read_only)
            .prefill(self.prefill)
            .fill(self.fill)
            .skip(&self.skip)
            .include_failed(self.include_failed)
            .zero_discards(self.zero_discards)
            .wrap(self.wrap)
            .scale(self.scale.unwrap_or(1))
            .align_bytes(self.align.unwrap_or(1)))
    }
}

pub(super) fn run(arguments: &Arguments) -> Result<ExitCode> {
    // All disks must be known before any is written, so a pipe is read to its end first.
    let takes_all = arguments.image.are_named() || arguments.combine.is_some();
    let trace = arguments.log.open_with(
        &arguments
            .log
            .options()
            .all_devices(takes_all)
            .spool(takes_all || arguments.passes.get() > 1),
    )?;
    #[cfg(target_os = "linux")]
    if trace.header().is_folder {
        return folder::run(arguments, trace);
    }
    let (given, file) =
        (arguments.image.all(), crate::folder::selected_file(&arguments.log, trace.header()));
    arguments.log.check_names(&given)?;
    crate::args::check_distinct(
        given.iter().map(|image| &image.1).filter(|_| !arguments.read_only),
    )?;
    given.iter().try_for_each(|(_, path)| trace.refuse_as_output(path))?;
    arguments.record.as_ref().map(|record| trace.refuse_as_output(record)).transpose()?;
    if arguments.log.level.is_none() && trace.other_level().is_some() {
        console::tell(
            "note",
            "these are the requests as the old device got them, with its merging and FUA \
             emulation; --level queue replays them as they were submitted",
        );
    }
    let image_options =
        arguments.image.options().read_only(arguments.read_only).direct(arguments.direct);
    let mut targets = Targets::open(given.clone(), image_options, arguments.read_only)?;
    let other_ways = "give --image NAME=PATH for each, or --combine";
    let are_new = targets.are_new();
    let replay = prepare(arguments, trace, are_new).map_err(crate::advice::offering(other_ways))?;
    targets.create(&replay)?;
    for ((_, image), file) in targets.images().zip(file.filter(|_| are_new)) {
        crate::folder::copy_base(&arguments.log, file, image)?;
    }
    let run = replay.onto_devices(targets.named());
    let run =
        run.map_err(
            |error| if let [(_, path)] = &given[..] { error.at(path.display()) } else { error },
        )?;
    let (run, logger) = record(arguments, &targets, run)?;
    if targets.images().any(|(_, image)| !image.capabilities().has_flush) && !arguments.read_only {
        console::tell(
            "warning",
            "the NBD server has no flush, so flushes do nothing and take no time",
        );
    }
    let interrupt = Interrupt::sets(&run.control().stop_flag())?;
    let bar = progress_bar(run.control());
    let summary = run.run();
    drop(bar);
    let closed = targets.keep().and(logger.map_or(Ok(()), |logger| logger.close()));
    let summary = summary?;
    summary::tell(&summary, arguments.json)?;
    match closed {
        // A target that has failed a request usually fails to close too, for the same reason.
        Err(error) if !summary.failures.is_empty() => console::tell("error", error),
        closed => closed?,
    }
    Ok(match interrupt.exit_code().filter(|_| summary.stopped_at_event.is_some()) {
        Some(code) => ExitCode::from(code),
        None => console::finding_if(!summary.is_faithful()),
    })
}

fn prepare(arguments: &Arguments, trace: Trace, is_new: bool) -> Result<Replay> {
    let (_bar, options) = (Bar::reading(trace.progress()), arguments.options()?.new_target(is_new));
    let Some(how) = arguments.combine else {
        return match arguments.offset {
            _ if trace.can_reopen() => shift(arguments, trace, Trace::reopen, options),
            Some(by_bytes) if by_bytes != 0 => {
                Replay::stream(Shifted::new(trace, by_bytes, &options), options)
            }
            _ => Replay::stream(trace, options),
        };
    };
    let combined = Combined::new(trace, Trace::reopen, how)?;
    for (name, place) in
        combined.places().iter().filter(|_| how == Combine::Concat && combined.places().len() > 1)
    {
        console::tell("note", format_args!("the disk {name} lies at {place}"));
    }
    shift(arguments, combined, |combined| combined.reopen(Trace::reopen), options)
}

fn shift<S: Source + Send + 'static>(
    arguments: &Arguments,
    log: S,
    again: fn(S) -> Result<S>,
    options: Options,
) -> Result<Replay> {
    match arguments.offset.filter(|&by_bytes| by_bytes != 0) {
        Some(by_bytes) => repeat(
            arguments,
            Shifted::new(log, by_bytes, &options),
            move |log| log.reopen(again),
            options,
        ),
        None => repeat(arguments, log, again, options),
    }
}

fn repeat<S: Source + Send + 'static>(
    arguments: &Arguments,
    log: S,
    again: impl Fn(S) -> Result<S> + Send + 'static,
    options: Options,
) -> Result<Replay> {
    match arguments.passes {
        NonZeroU64::MIN => Replay::scan(log, again, options),
        passes => Replay::scan_to_repeat(log, again, passes, options),
    }
}

fn record<'a>(
    arguments: &Arguments,
    targets: &Targets,
    run: Run<'a>,
) -> Result<(Run<'a>, Option<Logger>)> {
    let Some(path) = &arguments.record else { return Ok((run, None)) };
    let overwrite = arguments.overwrite || arguments.force;
    let mut builder = Logger::builder()
        .overwrite(overwrite)
        .metadata("iolog.replay.log", arguments.log.log.display().to_string());
    for ((_, target), image) in targets.images() {
        OutputFile::check_name(path, overwrite, target)?;
        builder = builder.metadata("iolog.replay.target", target.display().to_string());
        if targets.images().count() == 1 {
            builder = builder.disk_size_bytes(image.size_bytes());
        }
    }
    let logger = run
        .settings()
        .into_iter()
        .fold(builder, |builder, (key, value)| builder.metadata(key, value))
        .create(path)?;
    Ok((run.record(logger.clone()), Some(logger)))
}

fn progress_bar(control: Arc<Control>) -> Bar {
    let mut began = Instant::now();
    Bar::new(move || {
        let progress = control.progress();
        if let Some((done_bytes, total_bytes)) = progress.prefill_bytes {
            began = Instant::now();
            return (
                format!("prefilled {}", units::bytes(done_bytes)),
                done_bytes,
                Some(total_bytes),
            );
        }
        let label = format!("replayed {} requests", progress.requests);
        let elapsed = began.elapsed();
        match progress.schedule.filter(|&schedule| elapsed < schedule) {
            // Requests come in bursts, so time is the better measure until the schedule runs out.
            Some(schedule) => {
                (label, elapsed.as_millis() as u64, Some(schedule.as_millis() as u64))
            }
            None => (label, progress.requests, progress.total_requests),
        }
    })
}
