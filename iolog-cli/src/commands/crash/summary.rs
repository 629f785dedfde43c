//! What `iolog crash` prints at its end.

use std::io::{self, Write};

use iolog::Result;
use iolog_analysis::{CallStack, Symbols};
use iolog_formats::internal::{Plain, write_json};
use iolog_replay::crash::{Cause, Loss, Report};
use serde_json::{Value, json};

use crate::console;
use crate::units::counted;

/// How many of the last lines that a checker printed are shown.
const OUTPUT_LINES: usize = 8;

pub(super) fn tell(report: &Report, json: bool) -> Result<()> {
    console::warn_all(&report.warnings);
    let mut symbols = Symbols::default();
    let names = &mut |loss: &Loss| symbols.resolve(loss.stack.as_ref()?);
    console::report(|out| match json {
        true => write_json(out, &report_json(report, names)),
        false => print(out, report, names),
    })
}

/// Gives the code behind a lost request.
type Names<'a> = &'a mut dyn FnMut(&Loss) -> Option<CallStack>;

fn print(out: &mut dyn Write, report: &Report, names: Names<'_>) -> io::Result<()> {
    for cause in &report.failures {
        console::row(
            out,
            "failure",
            format_args!("{} ({})", cause.reason, counted(cause.states, "state")),
        )?;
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
    report.doubts.iter().try_for_each(|doubt| console::row(out, "doubt", doubt))?;
    let Report { states_checked, states_failed, points, exhaustive_points, .. } = report;
    let coverage = match (report.is_exhaustive(), report.ended_early) {
        (true, _) => "exhaustive".to_owned(),
        (_, true) => "not exhaustive: it ended early".to_owned(),
        _ => format!(
            "not exhaustive: there are more at {}",
            counted(points - exhaustive_points, "point")
        ),
    };
    let (states, points) = (counted(*states_checked, "state"), counted(*points, "point"));
    writeln!(out, "checked {states} at {points} ({coverage}): {states_failed} failed")?;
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
        "doubts": report.doubts,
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
