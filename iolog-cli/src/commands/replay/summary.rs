//! What `iolog replay` prints at its end.

use std::io::{self, Write};

use iolog::{OpKind, Result, WarningKind};
use iolog_replay::{Percentiles, Summary};

use crate::console::{self, row};
use crate::{advice, units};

/// The text names no more mismatches than this.
const MISMATCHES_SHOWN: usize = 10;

pub(super) fn tell(summary: &Summary, json: bool) -> Result<()> {
    let (notes, warnings): (Vec<_>, Vec<_>) = summary
        .typed_warnings
        .iter()
        .cloned()
        .partition(|warning| warning.kind() == WarningKind::Latency);
    console::warn_all(&warnings);
    let [notes, warnings] =
        [notes, warnings].map(|all| Vec::from_iter(all.iter().map(advice::of_warning)));
    let mut as_json = summary.to_json();
    (as_json["warnings"], as_json["notes"]) = (warnings.into(), notes.clone().into());
    summary.failures.iter().for_each(|failure| console::tell("error", failure));
    summary
        .first_mismatches
        .iter()
        .take(MISMATCHES_SHOWN)
        .for_each(|mismatch| console::tell("mismatch", mismatch));
    console::answer(json, &as_json, |out| print(out, summary, &notes))
}

fn spread(times: Option<Percentiles>) -> String {
    let shown =
        times.map(|times| [times.p50_ns, times.p99_ns, times.max_ns].map(units::time).join(" / "));
    shown.unwrap_or_else(|| "unknown".into())
}

fn print(out: &mut dyn Write, summary: &Summary, notes: &[String]) -> io::Result<()> {
    let Summary { requests, engine, depth, verified_reads, mismatches, unjudged_reads, .. } =
        summary;
    writeln!(
        out,
        "replayed {requests} requests in {} ({engine}, depth {depth})",
        units::time(summary.elapsed_ns)
    )?;
    let mut table = |cells: [&str; 5]| {
        let [op, count, bytes, recorded, replayed] = cells;
        writeln!(out, "{op:<12} {count:>9} {bytes:>10}  {recorded:<30}  {replayed}")
    };
    table(["operation", "count", "bytes", "recorded p50 / p99 / max", "replayed p50 / p99 / max"])?;
    for (kind, op) in
        OpKind::ALL.map(|kind| (kind, summary.op(kind))).into_iter().filter(|op| op.1.count > 0)
    {
        let (recorded, replayed) = (spread(op.recorded_latency), spread(op.replayed_latency));
        table([kind.name(), &op.count.to_string(), &units::bytes(op.bytes), &recorded, &replayed])?;
    }
    if summary.lateness.is_some() {
        row(out, "lateness", format_args!("{} (p50 / p99 / max)", spread(summary.lateness)))?;
    }
    let reads =
        format!("{verified_reads} verified, {mismatches} mismatched, {unjudged_reads} not judged");
    row(out, "reads", reads)?;
    row(out, "races", summary.races)?;
    row(out, "unfinished", format_args!("{} (issued)", summary.unfinished))?;
    let (failed, chosen) = (summary.skipped_failed, summary.skipped_by_choice);
    row(out, "skipped", format_args!("{failed} that had failed, {chosen} by choice"))?;
    notes.iter().try_for_each(|note| row(out, "note", note))?;
    summary.stopped_at_event.map_or(Ok(()), |event| {
        row(out, "stopped", format_args!("at event {event}, before the end"))
    })
}
