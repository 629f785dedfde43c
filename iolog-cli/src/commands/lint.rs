//! `iolog lint`

use std::io::{self, Write};

use clap::Args;
use iolog::internal::caution_about_flushes;
use iolog::{Result, Source};
use iolog_analysis::{FindingKind, Lint};
use iolog_formats::internal::{Plain, write_json};

use super::{Status, analyse};
use crate::args::{LogArgs, WindowArgs};
use crate::console::{self, row};

#[derive(Args)]
pub(crate) struct Arguments {
    /// List this many findings of each kind; all are counted [default: 20, or 1000 with --json]
    #[arg(long, value_name = "N")]
    max_findings: Option<usize>,
    #[command(flatten)]
    window: WindowArgs,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    log: LogArgs,
}

pub(super) fn run(arguments: &Arguments) -> Result<Status> {
    let most_each = arguments.max_findings.unwrap_or(if arguments.json { 1000 } else { 20 });
    let window = arguments.window.window();
    let mut trace = arguments.log.open()?;
    let lint = analyse(&mut trace, |trace| Lint::of(trace, window, most_each))?;
    if lint
        .counts
        .iter()
        .any(|sort| matches!(sort.kind, FindingKind::NeverFlushed | FindingKind::FlushMissesWrite))
    {
        console::warn_all(caution_about_flushes(trace.header()).as_slice());
    }
    console::report(|out| if arguments.json { write_json(out, &lint) } else { print(out, &lint) })?;
    Ok(Status::finding_if(lint.errors > 0))
}

fn print(out: &mut dyn Write, lint: &Lint) -> io::Result<()> {
    for finding in &lint.findings {
        writeln!(out, "{}: {}: {}", finding.severity, finding.kind, Plain(&finding.message))?;
    }
    row(out, "errors", lint.errors)?;
    row(out, "warnings", lint.warnings)?;
    for sort in &lint.counts {
        row(out, "", format_args!("{} {} ({})", sort.count, sort.kind, sort.severity))?;
    }
    let unlisted = lint.errors + lint.warnings - lint.findings.len() as u64;
    if unlisted > 0 {
        row(out, "not listed", format_args!("{unlisted}; raise --max-findings to see them"))?;
    }
    let (judged, unjudged) = (lint.judged_bytes, lint.unjudged_bytes);
    row(out, "reads", format_args!("{judged} bytes judged, {unjudged} could not be"))?;
    if !lint.unknown.is_empty() {
        let kinds: Vec<_> = lint.unknown.iter().map(|kind| kind.name()).collect();
        row(out, "unknown", format_args!("this log cannot show {}", kinds.join(", ")))?;
    }
    if lint.gaps > 0 {
        row(out, "gaps", format_args!("{}; nothing is concluded across one", lint.gaps))?;
    }
    lint.doubts.iter().try_for_each(|doubt| row(out, "doubt", doubt))?;
    if lint.crowded_requests > 0 {
        let count = lint.crowded_requests;
        row(out, "crowded", format_args!("{count} requests have more races than were examined"))?;
    }
    Ok(())
}
