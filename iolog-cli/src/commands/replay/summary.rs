//! What `iolog replay` prints at its end.

use std::io::{self, Write};

use iolog::{OpKind, Result};
use iolog_formats::internal::write_json;
use iolog_replay::{Difference, Percentiles, Summary};
use serde_json::{Value, json};

use crate::console::{self, row};
use crate::units;

/// The text names no more mismatches than this.
const MISMATCHES_SHOWN: usize = 10;

pub(super) fn tell(summary: &Summary, json: bool) -> Result<()> {
    console::warn_all(&summary.warnings);
    summary.failures.iter().for_each(|failure| console::tell("error", failure));
    summary
        .first_mismatches
        .iter()
        .take(MISMATCHES_SHOWN)
        .for_each(|mismatch| console::tell("mismatch", mismatch));
    console::report(
        |out| if json { write_json(out, &as_json(summary)) } else { print(out, summary) },
    )
}

pub(crate) fn difference_json(difference: &Difference) -> Value {
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let (kind, expected, found) = match difference {
        Difference::Bytes { expected, found, .. } => {
            ("bytes", Some(hex(expected)), Some(hex(found)))
        }
        Difference::Digest { expected, found, .. } => {
            ("digest", Some(format!("{expected:016x}")), Some(format!("{found:016x}")))
        }
        _ => ("missing", None, None),
    };
    json!({"kind": kind, "offset": difference.offset_bytes(), "expected": expected, "found": found})
}

fn percentiles_json(times: Percentiles) -> Value {
    let Percentiles { count, p50_ns, p90_ns, p99_ns, p999_ns, max_ns, .. } = times;
    json!({"count": count, "p50": p50_ns, "p90": p90_ns, "p99": p99_ns, "p999": p999_ns, "max": max_ns})
}

fn as_json(summary: &Summary) -> Value {
    let operations = OpKind::ALL.map(|kind| {
        let op = summary.op(kind);
        (
            kind.name(),
            json!({
                "count": op.count,
                "bytes": op.bytes,
                "recorded_latency_ns": op.recorded_latency.map(percentiles_json),
                "replayed_latency_ns": op.replayed_latency.map(percentiles_json),
            }),
        )
    });
    let mismatches = summary.first_mismatches.iter().map(|read| {
        json!({
            "id": read.id,
            "event": read.event_number,
            "offset": read.extent.offset_bytes,
            "length": read.extent.length_bytes,
            "difference": difference_json(&read.difference),
        })
    });
    let failures = summary.failures.iter().map(|failure| json!({
        "id": failure.id, "event": failure.event_number, "error": failure.errno.get(), "message": failure.to_string(),
    }));
    json!({
        "requests": summary.requests,
        "verified_reads": summary.verified_reads,
        "mismatches": summary.mismatches,
        "unjudged_reads": summary.unjudged_reads,
        "elapsed_ns": summary.elapsed_ns,
        "lateness_ns": percentiles_json(summary.lateness.unwrap_or_default()),
        "operations": Value::from_iter(operations),
        "races": summary.races,
        "unfinished": summary.unfinished,
        "skipped": {"failed": summary.skipped_failed, "by_choice": summary.skipped_by_choice},
        "filled_writes": summary.filled_writes,
        "gaps": summary.gaps,
        "stopped_at_event": summary.stopped_at_event,
        "first_mismatches": Value::from_iter(mismatches),
        "failures": Value::from_iter(failures),
        "engine": summary.engine.name(),
        "depth": summary.depth,
        "warnings": summary.warnings,
        "notes": summary.notes,
    })
}

fn spread(times: Option<Percentiles>) -> String {
    let shown =
        times.map(|times| [times.p50_ns, times.p99_ns, times.max_ns].map(units::time).join(" / "));
    shown.unwrap_or_else(|| "unknown".into())
}

fn print(out: &mut dyn Write, summary: &Summary) -> io::Result<()> {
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
    row(
        out,
        "reads",
        format_args!(
            "{verified_reads} verified, {mismatches} mismatched, {unjudged_reads} not judged"
        ),
    )?;
    row(out, "races", summary.races)?;
    row(out, "unfinished", format_args!("{} (issued)", summary.unfinished))?;
    row(
        out,
        "skipped",
        format_args!(
            "{} that had failed, {} by choice",
            summary.skipped_failed, summary.skipped_by_choice
        ),
    )?;
    summary.notes.iter().try_for_each(|note| row(out, "note", note))?;
    summary.stopped_at_event.map_or(Ok(()), |event| {
        row(out, "stopped", format_args!("at event {event}, before the end"))
    })
}
