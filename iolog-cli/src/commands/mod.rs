//! One module for each command.

#[cfg(target_os = "linux")]
mod bisect;
mod blame;
mod check;
mod completions;
mod convert;
#[cfg(target_os = "linux")]
mod crash;
mod diff;
mod dump;
mod generate;
mod info;
#[cfg(target_os = "linux")]
mod inject;
mod lint;
mod man;
mod map;
#[cfg(target_os = "linux")]
mod mark;
mod merge;
#[cfg(target_os = "linux")]
mod record;
mod replay;
mod report;
#[cfg(target_os = "linux")]
mod serve;
#[cfg(target_os = "linux")]
mod shrink;
mod stats;
mod verify;

use std::process::ExitCode;

use clap::Subcommand;
use iolog::Result;

/// Each module has `Arguments` and `run`.
macro_rules! commands {
    ($(#[$help:meta] $name:ident($module:ident) $(on $system:literal)?,)+) => {
        #[derive(Subcommand)]
        pub(crate) enum Command {
            $(#[$help] $(#[cfg(target_os = $system)])? $name($module::Arguments),)+
        }

        impl Command {
            pub(crate) fn run(self) -> Result<ExitCode> {
                match self {
                    $($(#[cfg(target_os = $system)])? Self::$name(given) => $module::run(&given),)+
                }
            }
        }
    };
}

commands! {
    /// Log what a program does to an image or a folder, over NBD or FUSE or by tracing it
    Record(record) on "linux",
    /// Name this moment in a running recording
    Mark(mark) on "linux",
    /// Reproduce a log's data and timing on an image or in a folder, and check its reads
    Replay(replay),
    /// List where an image or a folder differs from its log
    Verify(verify),
    /// Offer the disk or the folder as it was at any point
    Serve(serve) on "linux",
    /// Find the request after which a checker first fails
    Bisect(bisect) on "linux",
    /// Compare what a layer was asked with what it did, if it keeps offsets
    Diff(diff),
    /// Run a checker on the images or the folders that a power cut could have left
    Crash(crash) on "linux",
    /// Fail each sync of a workload in turn, and test each run for power loss
    Inject(inject) on "linux",
    /// Show a log's settings and what it holds
    Info(info),
    /// Show counts, rates, latencies and access patterns
    Stats(stats),
    /// Find stale reads, races, and changes that no sync covers
    Lint(lint),
    /// List everything that touched some bytes, or a path
    Blame(blame),
    /// List the ranges of the disk that were read or changed
    Map(map),
    /// Write a page on which to explore one log, or compare two
    Report(report),
    /// Print a log's events, as text or JSON Lines
    Dump(dump),
    /// Look for damage in a log, and save what is whole
    Check(check),
    /// Write a log, or a part of it, in another format
    Convert(convert),
    /// Join separate logs by their wall clocks, each as a disk of one log
    Merge(merge),
    /// Make up a workload from a seed
    Generate(generate),
    /// Find the smallest log for which a command still fails
    Shrink(shrink) on "linux",
    /// Print a completion script for a shell
    Completions(completions),
    /// Write the manual pages
    Man(man),
}
