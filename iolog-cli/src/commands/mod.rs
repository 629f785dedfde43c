//! One module for each command.

mod blame;
mod check;
mod completions;
mod convert;
#[cfg(target_os = "linux")]
mod crash;
mod dump;
mod generate;
mod info;
mod lint;
mod man;
mod map;
#[cfg(target_os = "linux")]
mod mark;
#[cfg(target_os = "linux")]
mod record;
mod replay;
mod report;
#[cfg(target_os = "linux")]
mod shrink;
mod stats;
mod verify;

use std::process::ExitCode;

use clap::Subcommand;
use iolog::{Result, Source};
use iolog_formats::Trace;

use crate::console::{self, Bar};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Log what a program does to an image, over NBD or FUSE or by tracing it
    #[cfg(target_os = "linux")]
    Record(record::Arguments),
    /// Name this moment in a running recording
    #[cfg(target_os = "linux")]
    Mark(mark::Arguments),
    /// Reproduce a log's data and timing on an image, and check its reads
    Replay(replay::Arguments),
    /// List the blocks of an image that differ from their last logged write
    Verify(verify::Arguments),
    /// Run a checker on the images that a power cut could have left
    #[cfg(target_os = "linux")]
    Crash(crash::Arguments),
    /// Show a log's settings and what it holds
    Info(info::Arguments),
    /// Show counts, rates, latencies and access patterns
    Stats(stats::Arguments),
    /// Find stale reads, races and writes that no flush covers
    Lint(lint::Arguments),
    /// List everything that touched some bytes
    Blame(blame::Arguments),
    /// List the ranges of the disk that were read or changed
    Map(map::Arguments),
    /// Write a page of charts and findings for one log, or compare two
    Report(report::Arguments),
    /// Print a log's events, as text or JSON Lines
    Dump(dump::Arguments),
    /// Look for damage in a log, and save what is whole
    Check(check::Arguments),
    /// Write a log, or a part of it, in another format
    Convert(convert::Arguments),
    /// Make up a workload from a seed
    Generate(generate::Arguments),
    /// Find the smallest log for which a command still fails
    #[cfg(target_os = "linux")]
    Shrink(shrink::Arguments),
    /// Print a completion script for a shell
    Completions(completions::Arguments),
    /// Write the manual pages
    Man(man::Arguments),
}

impl Command {
    pub(crate) fn run(self) -> Result<Status> {
        match self {
            #[cfg(target_os = "linux")]
            Self::Record(arguments) => record::run(&arguments),
            #[cfg(target_os = "linux")]
            Self::Mark(arguments) => mark::run(&arguments),
            Self::Replay(arguments) => replay::run(&arguments),
            Self::Verify(arguments) => verify::run(&arguments),
            #[cfg(target_os = "linux")]
            Self::Crash(arguments) => crash::run(&arguments),
            Self::Info(arguments) => info::run(&arguments),
            Self::Stats(arguments) => stats::run(&arguments),
            Self::Lint(arguments) => lint::run(&arguments),
            Self::Blame(arguments) => blame::run(&arguments),
            Self::Map(arguments) => map::run(&arguments),
            Self::Report(arguments) => report::run(&arguments),
            Self::Dump(arguments) => dump::run(&arguments),
            Self::Check(arguments) => check::run(&arguments),
            Self::Convert(arguments) => convert::run(&arguments),
            Self::Generate(arguments) => generate::run(&arguments),
            #[cfg(target_os = "linux")]
            Self::Shrink(arguments) => shrink::run(&arguments),
            Self::Completions(arguments) => completions::run(&arguments),
            Self::Man(arguments) => man::run(&arguments),
        }
    }
}

/// How a command ends when it had no trouble.
pub(crate) enum Status {
    Done,
    Finding,
    /// A signal's or a child's.
    Code(u8),
}

impl Status {
    fn finding_if(found: bool) -> Self {
        if found { Self::Finding } else { Self::Done }
    }
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> Self {
        Self::from(match status {
            Status::Done => 0,
            Status::Finding => 1,
            Status::Code(code) => code,
        })
    }
}

fn end_name(end: Option<iolog::End>) -> &'static str {
    match end {
        Some(iolog::End::Clean) => "clean",
        Some(_) => "cut_off",
        None => "unknown",
    }
}

/// Runs an analysis under a progress bar, and then gives the log's warnings.
fn analyse<T>(trace: &mut Trace, analysis: impl FnOnce(&mut Trace) -> Result<T>) -> Result<T> {
    let bar = Bar::reading(trace.progress());
    let result = analysis(trace)?;
    drop(bar);
    console::warn_all(&trace.take_warnings());
    Ok(result)
}
