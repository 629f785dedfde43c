//! `iolog check`

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use iolog::{End, Error, Result};

use crate::args::LogArgs;
use crate::console::{self, Bar, row};

#[derive(Args)]
pub(crate) struct Arguments {
    /// Write every whole frame to this new log, with a gap wherever damage was
    #[arg(long, value_name = "OUT")]
    repair: Option<PathBuf>,
    /// Let --repair replace an existing file
    #[arg(long, requires = "repair")]
    force: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    log: LogArgs,
}

pub(super) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let repair = arguments.repair.as_deref();
    if arguments.log.is_artifact() {
        return Err(Error::invalid("any bytes are a workload, so there is nothing to check"));
    }
    let mut bar = None;
    let watch = |progress| bar = Some(Bar::reading(progress));
    let (log, output) = (&arguments.log, repair.map(|out| (out, arguments.force)));
    let health = iolog_formats::check(&log.log, &log.options(), output, watch);
    drop(bar);
    let health = health?;
    console::warn_all(&health.warnings);
    let damage = &health.damage;
    console::answer(arguments.json, &health.to_json(), |out| {
        row(out, "format", health.format)?;
        row(out, "whole events", health.events)?;
        row(out, "gaps", health.gaps)?;
        let end = match health.end {
            Some(End::Clean) => "clean",
            Some(_) => "cut off: the log was not closed, or has lost its end",
            None => "not reached",
        };
        row(out, "end", end)?;
        damage.iter().try_for_each(|place| row(out, "damage", place))?;
        match repair {
            Some(path) => row(out, "repaired", path.display()),
            None if damage.is_empty() => row(out, "damage", "none"),
            None => row(out, "next", "--repair OUT saves all that is whole"),
        }
    })?;
    Ok(console::finding_if(!health.is_sound()))
}
