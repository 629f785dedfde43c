//! `iolog diff`

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use iolog::{Result, Source};
use iolog_analysis::Diff;

use crate::args::LogArgs;
use crate::console::{self, row};
use crate::units::{self, parse_shift};

#[derive(Args)]
#[command(override_usage = "iolog diff [OPTIONS] <UPPER> <LOWER>
       iolog diff [OPTIONS] <LOG> --between <UPPER,LOWER>")]
pub(crate) struct Arguments {
    #[command(flatten)]
    log: LogArgs,
    /// The log of the disk below the layer, where LOG is that of the disk above it
    #[arg(required_unless_present = "between")]
    lower: Option<PathBuf>,
    /// Compare these two disks of one log
    #[arg(long, value_name = "UPPER,LOWER", value_parser = parse_names, conflicts_with_all = ["lower", "device"])]
    between: Option<(String, String)>,
    /// How much higher the layer is meant to make each offset; it may be negative
    #[arg(long, alias = "shift", value_name = "BYTES", default_value = "0", value_parser = parse_shift, allow_hyphen_values = true)]
    offset: i64,
    /// The most findings to print, except in JSON
    #[arg(long, value_name = "N", default_value_t = 50)]
    max_findings: usize,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

fn parse_names(text: &str) -> Result<(String, String), String> {
    // The names of a block trace's disks have a comma of their own.
    let commas = Vec::from_iter(text.match_indices(',').map(|found| found.0));
    let middle = commas.get(commas.len() / 2).ok_or("give two names, such as guest,host")?;
    Ok((text[..*middle].to_owned(), text[middle + 1..].to_owned()))
}

pub(super) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let diff = match (&arguments.between, &arguments.lower) {
        (Some((upper, lower)), _) => console::analyse(&mut arguments.log.open_all()?, |trace| {
            Diff::of_devices(trace, [upper, lower], arguments.offset)
        })?,
        (None, lower) => {
            let [mut upper, mut lower] =
                arguments.log.open_beside(&lower.clone().unwrap_or_default(), false)?;
            let diff = console::analyse(&mut upper, |upper| {
                Diff::of_logs(upper, &mut lower, arguments.offset)
            })?;
            console::warn_all(&lower.take_typed_warnings());
            if diff
                .findings
                .iter()
                .any(|finding| finding.kind == iolog_analysis::DifferenceKind::NotDurable)
            {
                console::warn_all(lower.header().caution_about_flushes().as_slice());
            }
            diff
        }
    };
    diff.notes.iter().for_each(|note| console::tell("note", note));
    if diff.judged_bytes == 0 {
        console::tell("warning", "no byte could be compared");
    }
    console::answer(arguments.json, &diff, |out| {
        let shown = &diff.findings[..diff.findings.len().min(arguments.max_findings)];
        shown.iter().try_for_each(|finding| row(out, finding.kind.name(), &finding.message))?;
        let [judged, unjudged] = [diff.judged_bytes, diff.unjudged_bytes].map(units::bytes);
        let found = units::counted(diff.findings.len() as u64, "finding");
        let some = if shown.len() < diff.findings.len() {
            format!(", of which {} are shown", shown.len())
        } else {
            String::new()
        };
        writeln!(out, "compared {judged}: {found}{some}; {unjudged} more could not be judged")
    })?;
    Ok(console::finding_if(!diff.findings.is_empty()))
}
