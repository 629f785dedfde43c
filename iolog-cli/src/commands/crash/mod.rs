//! `iolog crash`

mod findings;
mod history;
mod junit;
pub(super) mod keep;
mod markup;
mod page;
pub(super) mod search;
pub(super) mod summary;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{ArgGroup, Args};
use iolog::{Error, Result, Source};
use iolog_crash::{FolderCrashTest, Settings, Watch};
use iolog_formats::{OutputFile, Trace, write_json};
use serde_json::json;

pub(super) use self::junit::Junit;
use self::keep::KeepArgs;
use self::page::Page;
use self::search::SearchArgs;
pub(super) use self::search::{Fuse, checker_for};
use self::summary::Summary;
use crate::args::split_name;
use crate::bases::BaseArgs;
use crate::console;
use crate::signals::Interrupt;
use crate::template::CommandArgs;

#[derive(Args)]
#[command(group = ArgGroup::new("use").args(["output", "command"]))]
pub(crate) struct Arguments {
    #[command(flatten)]
    bases: BaseArgs,
    #[command(flatten)]
    search: SearchArgs,
    /// Only count the points and the states, and estimate the time from one check
    #[arg(long, conflicts_with_all = ["state", "junit", "keep_failures"], help_heading = "Search")]
    dry_run: bool,
    #[command(flatten)]
    keep: KeepArgs,
    /// Write a page that draws each cause: what was kept, what was lost, and where a sync belongs
    #[arg(long, value_name = "FILE.html", conflicts_with_all = ["dry_run", "output"], help_heading = "Results")]
    report: Option<PathBuf>,

    /// Search nothing: run the checker once on the state with this id, or build that with --output
    #[arg(long, value_name = "ID", requires = "use", help_heading = "One state")]
    state: Option<String>,
    /// The raw file to write it to, or NAME=PATH for each of several disks, or a new folder
    #[arg(short, long, value_name = "IMAGE|DIR", requires = "state", conflicts_with_all = ["junit", "keep_failures"], help_heading = "One state")]
    output: Vec<PathBuf>,
    /// Replace an existing file
    #[arg(long, requires = "output", help_heading = "One state")]
    force: bool,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    command: CommandArgs,
}

pub(super) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let Arguments { bases, search, keep, state, command, .. } = arguments;
    match state {
        Some(state) if !command.is_given() => return rebuild(arguments, state),
        None if !command.is_given() && !arguments.dry_run => {
            return Err(Error::invalid(
                "give a checker after --, with {} where the image's path goes, or --state ID -o IMAGE",
            ));
        }
        _ => {}
    }
    crate::allocator::keep_mapping_large_blocks();
    let watch = Watch::default();
    let interrupt = Interrupt::sets(&watch.stop_flag())?;
    let mut page =
        arguments.report.as_deref().map(|path| Page::create(path, &bases.log)).transpose()?;
    let is_pass = keep.with_junit(&bases.log.log, |junit| {
        search.check_checker(command)?;
        let settings = search.settings(bases)?.dry_run(arguments.dry_run).state(state.clone());
        let (report, subject) = search.run((bases, command), settings, &watch)?;
        let summary = Summary::new(&report, subject, state.is_some()).of_shard(search.is_sharded());
        summary.tell(arguments.json, command.is_given())?;
        junit.add("power loss", &summary);
        keep.save(Path::new(""), &summary, &own_words())?;
        page.as_mut().map(|page| page.draw(&summary, &mut bases.trace()?)).transpose()?;
        Ok(report.is_pass() || arguments.dry_run)
    });
    let kept = page.map(|page| page.keep(is_pass.as_ref().err())).transpose();
    let is_pass = is_pass.and_then(|is_pass| kept.map(|_| is_pass))?;
    Ok(interrupt.exit_code().map_or(console::finding_if(!is_pass), ExitCode::from))
}

/// What follows `iolog crash`, without the flags that a run of one state must not have.
fn own_words() -> Vec<OsString> {
    let (mut words, mut kept) = (std::env::args_os().skip(2), Vec::new());
    while let Some(word) = words.next() {
        let text = word.to_string_lossy();
        match text.split('=').next().unwrap_or_default() {
            "--" => kept.extend([word].into_iter().chain(&mut words)),
            "--junit" | "--report" | "--keep-failures" | "--state" | "--budget" => {
                (!text.contains('=')).then(|| words.next());
            }
            _ => kept.push(word),
        }
    }
    kept
}

fn rebuild(arguments: &Arguments, state: &str) -> Result<ExitCode> {
    let trace = arguments.bases.trace()?;
    let mark = match (trace.header().is_folder, &arguments.output[..]) {
        (false, _) => rebuild_images(arguments, trace, state)?,
        (true, [folder]) => {
            let (mark, warnings) =
                FolderCrashTest::new(trace, Settings::new()).rebuild(state, folder)?;
            console::warn_all(&warnings);
            mark
        }
        (true, _) => return Err(Error::invalid("a state of a folder takes only one --output")),
    };
    if arguments.json {
        console::report(|out| write_json(out, &json!({"state": state, "mark": mark})))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Gives the last mark before the cut.
fn rebuild_images(arguments: &Arguments, trace: Trace, state: &str) -> Result<Option<String>> {
    // Only the id of several disks has dots, and only there can a path's = not be meant as part of it.
    let named = |output: &PathBuf| {
        if state.contains('.') { split_name(output) } else { Ok((String::new(), output.clone())) }
    };
    let outputs = arguments.output.iter().map(named).collect::<Result<Vec<_>>>()?;
    for (_, output) in &outputs {
        let mut bases = arguments.bases.paths().map(|base| base.1).chain([Path::new("")]);
        bases.try_for_each(|base| OutputFile::check_name(output, arguments.force, base))?;
    }
    crate::args::check_distinct(outputs.iter().map(|output| &output.1))?;
    outputs.iter().try_for_each(|(_, output)| trace.refuse_as_output(output))?;
    let (crash, warnings) = search::test_of_disks(&arguments.bases, trace, Settings::new())?
        .rebuild_with_warnings(state)?;
    console::warn_all(&warnings);
    iolog::state::match_devices(&crash.device_names(), outputs.iter().cloned())
        .map_err(|error| Error::invalid(error).at("--output"))?;
    for (name, output) in &outputs {
        iolog_formats::save_raw(&crash.device(name)?, output, arguments.force)?;
    }
    Ok(crash.mark().map(str::to_owned))
}
