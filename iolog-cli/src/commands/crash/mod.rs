//! `iolog crash`

use std::io::{self, Write};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use iolog::{Disk, Error, Point, Result};
use iolog_analysis::{CallStack, Symbols};
use iolog_capture::fuse::Mount;
use iolog_formats::internal::{OutputFile, Plain, write_json};
use iolog_formats::{Image, ImageFormat, Trace};
use iolog_replay::crash::{
    Cause, CrashTest, Delivery, Loss, Mounter, Report, Settings, Shard, Tear, Watch,
};
use serde_json::{Value, json};

use super::Status;
use crate::args::LogArgs;
use crate::console::{self, Bar};
use crate::signals::Interrupt;
use crate::template::CommandArgs;
use crate::units::{parse_duration, parse_size};

/// How many of the last lines that a checker printed are shown.
const OUTPUT_LINES: usize = 8;

#[derive(Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    log: LogArgs,
    /// The image that the recording began with, which is only read [default: zeros]
    base: Option<PathBuf>,
    /// What the base is, where its name does not say: raw or qcow2
    #[arg(long, value_name = "FORMAT", requires = "base", help_heading = "Input")]
    image_format: Option<ImageFormat>,
    /// Let a qcow2 base name backing and data files outside its own folder
    #[arg(long, requires = "base", help_heading = "Input")]
    allow_backing: bool,

    /// What can survive of a request that is not durable: any, prefix or none
    #[arg(long, value_name = "HOW", default_value_t = Tear::Any, help_heading = "Model")]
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
    from: Option<Point>,
    /// Cut the power for the last time just after this point
    #[arg(long, value_name = "POINT", conflicts_with = "at", help_heading = "Search")]
    until: Option<Point>,
    /// The most states to check at each point
    #[arg(long, value_name = "N", default_value_t = 1000, help_heading = "Search")]
    max_states: usize,
    /// Chooses the random states
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Search")]
    seed: u64,
    /// Check only part I of N, counting from 1
    #[arg(long, value_name = "I/N", help_heading = "Search")]
    shard: Option<Shard>,
    /// Stop at the first failure
    #[arg(long, help_heading = "Search")]
    fail_fast: bool,

    /// How many checkers run at once [default: one for each processor]
    #[arg(short, long, value_name = "N", help_heading = "Checker")]
    jobs: Option<NonZero<usize>>,
    /// A checker that takes longer is killed, and has failed
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = parse_duration, help_heading = "Checker")]
    timeout: Duration,
    /// How a checker gets its image: auto, reflink, fuse or copy
    #[arg(long, value_name = "HOW", default_value_t = Delivery::Auto, help_heading = "Checker")]
    deliver: Delivery,

    /// Check nothing, and build the image of the state with this id
    #[arg(
        long,
        value_name = "ID",
        requires = "output",
        conflicts_with = "command",
        help_heading = "One state"
    )]
    state: Option<String>,
    /// The raw file to write it to
    #[arg(
        short,
        long,
        value_name = "IMAGE",
        requires = "state",
        conflicts_with = "command",
        help_heading = "One state"
    )]
    output: Option<PathBuf>,
    /// Replace an existing file
    #[arg(long, requires = "output", help_heading = "One state")]
    force: bool,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    command: CommandArgs,
}

impl Arguments {
    fn settings(&self) -> Settings {
        Settings::new()
            .at(self.at.clone())
            .from(self.from.clone())
            .until(self.until.clone())
            .tear(self.tear)
            .atomic_bytes(self.atomic)
            .discards_are_zeroes(self.discard_zeroes)
            .max_states(self.max_states)
            .seed(self.seed)
            .shard(self.shard)
            .jobs(self.jobs)
            .fail_fast(self.fail_fast)
    }

    fn open(&self, watch: &Watch) -> Result<CrashTest<'static, Trace>> {
        let trace = self.log.open_with(&self.log.options().spool(true))?;
        self.output.iter().try_for_each(|output| trace.refuse_as_output(output))?;
        let test = CrashTest::new(trace, Trace::reopen, self.settings().watch(watch.clone()));
        let Some(base) = &self.base else { return Ok(test) };
        let options = Image::options().format(self.image_format).read_only(true);
        let image = options.allow_any_backing(self.allow_backing).open(base)?;
        let file = image.as_file().map(|disk| disk.file().try_clone()).transpose()?;
        Ok(test.base(Arc::new(image), file))
    }
}

struct Fuse;

impl Mounter for Fuse {
    fn mount(&self, disk: Arc<dyn Disk>, folder: &Path, user: &mut dyn FnMut(&Path)) -> Result<()> {
        let options = Mount::options().on_warning(|warning| console::tell("warning", warning));
        let mount = options.mount(disk, folder)?;
        user(mount.path());
        mount.unmount()
    }
}

pub(super) fn run(arguments: &Arguments) -> Result<Status> {
    if let Some((state, output)) = arguments.state.as_ref().zip(arguments.output.as_ref()) {
        return rebuild(arguments, state, output);
    }
    if !arguments.command.is_given() {
        return Err(Error::invalid(
            "give a checker after --, with {} where the image's path goes, or --state ID -o IMAGE",
        ));
    }
    arguments.command.check_program()?;
    if !arguments.command.has_placeholder() {
        console::tell("warning", "the checker has no {}, so it is not told where the image is");
    }
    let watch = Watch::default();
    let test = arguments.open(&watch)?;
    let interrupt = Interrupt::sets(&watch.stop_flag())?;
    let bar = Bar::new(move || {
        let (done, all) = watch.events();
        (format!("{} states checked", watch.states_checked()), done, (all > 0).then_some(all))
    });
    let command_for = |image: &Path| arguments.command.for_path(image);
    let report =
        test.check_with_command(command_for, arguments.timeout, arguments.deliver, Some(&Fuse));
    drop(bar);
    let report = report?;
    console::warn_all(&report.warnings);
    let mut symbols = Symbols::default();
    let names = &mut |loss: &Loss| symbols.resolve(loss.stack.as_ref()?);
    console::report(|out| match arguments.json {
        true => write_json(out, &report_json(&report, names)),
        false => print(out, &report, names),
    })?;
    Ok(interrupt.exit_code().map_or(Status::finding_if(!report.is_pass()), Status::Code))
}

fn rebuild(arguments: &Arguments, state: &str, output: &Path) -> Result<Status> {
    let base = arguments.base.as_deref().unwrap_or(Path::new(""));
    OutputFile::check_name(output, arguments.force, base)?;
    let crash = arguments.open(&Watch::default())?.rebuild(state)?;
    iolog_formats::internal::save_raw(&crash.disk(), output, arguments.force)?;
    if arguments.json {
        console::report(|out| write_json(out, &json!({"state": state, "mark": crash.mark()})))?;
    }
    Ok(Status::Done)
}

/// Gives the code behind a lost request.
type Names<'a> = &'a mut dyn FnMut(&Loss) -> Option<CallStack>;

fn print(out: &mut dyn Write, report: &Report, names: Names<'_>) -> io::Result<()> {
    for cause in &report.failures {
        console::row(out, "failure", format_args!("{} ({} states)", cause.reason, cause.states))?;
        console::row(out, "state", &cause.state)?;
        let event = cause.event_number.map(|number| format!("after event {number}"));
        console::row(out, "power cut", event.as_deref().unwrap_or("before any event"))?;
        cause.mark.iter().try_for_each(|mark| console::row(out, "last mark", mark))?;
        if cause.lost.is_empty() {
            console::row(out, "damage", "nothing is lost")?;
        }
        for loss in &cause.lost {
            console::row(out, "damage", loss)?;
            names(loss).iter().try_for_each(|stack| console::row(out, "issued in", &stack.site))?;
        }
        for id in &cause.reordered {
            console::row(out, "order", format_args!("request {id} overtook an earlier one"))?;
        }
        let lines: Vec<_> = cause.output.lines().filter(|line| !line.trim().is_empty()).collect();
        for line in &lines[lines.len().saturating_sub(OUTPUT_LINES)..] {
            writeln!(out, "  | {}", Plain(line))?;
        }
        writeln!(out)?;
    }
    let Report { states_checked, states_failed, points, exhaustive_points, .. } = report;
    let coverage = match (report.is_exhaustive(), report.ended_early) {
        (true, _) => "exhaustive".to_owned(),
        (_, true) => "not exhaustive: it ended early".to_owned(),
        _ => format!("not exhaustive: {} points have more states", points - exhaustive_points),
    };
    writeln!(
        out,
        "checked {states_checked} states at {points} points ({coverage}): {states_failed} failed"
    )?;
    let unlisted = states_failed - report.failures.iter().map(|cause| cause.states).sum::<u64>();
    if unlisted > 0 {
        writeln!(out, "{unlisted} of them have other causes than those listed")?;
    }
    if !report.failures.is_empty() {
        writeln!(out, "to get an image: iolog crash LOG [BASE] --state ID -o IMAGE")?;
    }
    Ok(())
}

fn report_json(report: &Report, names: Names<'_>) -> Value {
    json!({
        "states_checked": report.states_checked,
        "states_failed": report.states_failed,
        "exhaustive": report.is_exhaustive(),
        "points": report.points,
        "exhaustive_points": report.exhaustive_points,
        "ended_early": report.ended_early,
        "failures": Value::from_iter(report.failures.iter().map(|cause| cause_json(cause, names))),
    })
}

fn cause_json(cause: &Cause, names: Names<'_>) -> Value {
    json!({
        "state": cause.state,
        "lost": Value::from_iter(cause.lost.iter().map(|loss| loss.id)),
        "requests": Value::from_iter(cause.lost.iter().map(|loss| loss_json(loss, names(loss)))),
        "reordered": cause.reordered,
        "event": cause.event_number,
        "mark": cause.mark,
        "reason": cause.reason,
        "output": cause.output,
        "states": cause.states,
    })
}

fn loss_json(loss: &Loss, stack: Option<CallStack>) -> Value {
    json!({
        "id": loss.id,
        "event": loss.event_number,
        "op": loss.op.name(),
        "offset": loss.extent.offset_bytes,
        "length": loss.extent.length_bytes,
        "torn": Value::from_iter(loss.torn.iter().map(|run| [run.offset_bytes, run.length_bytes])),
        "growth": loss.is_growth,
        "origin": loss.origin.as_ref().map(|by| json!({"name": by.name, "pid": by.pid, "tid": by.tid})),
        "stack": stack,
    })
}
