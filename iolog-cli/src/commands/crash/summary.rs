//! What `iolog crash` prints at its end.

use std::io::{self, Write};
use std::time::Duration;

use iolog::Result;
use iolog_analysis::Symbols;
use iolog_crash::{Cause, Estimate, Model, Report};
use iolog_formats::write_json;
use serde_json::Value;

use super::findings;
use crate::console;
use crate::units::counted;

pub(super) const FLAKY: &str = "the checker passed this state when it was run again";

/// What was tested.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Subject {
    Disks,
    /// One disk or file of a larger log.
    Device,
    Folder(Model),
}

/// One cause, of a disk or of a folder.
pub(crate) struct Finding<'a> {
    pub(super) state: &'a str,
    /// It is the same from run to run, as far as that can be.
    pub(super) title: String,
    pub(super) paragraph: String,
    pub(super) reason: &'a str,
    pub(super) output: &'a str,
    pub(super) is_flaky: bool,
}

pub(crate) struct Summary<'a> {
    pub(super) report: &'a Report,
    subject: Subject,
    is_rerun: bool,
    is_shard: bool,
    /// In the report's order.
    pub(super) findings: Vec<Finding<'a>>,
}

fn text_of(print: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> String {
    let mut bytes = Vec::new();
    // Memory takes whatever is written to it.
    let _ = print(&mut bytes);
    String::from_utf8_lossy(&bytes).into_owned()
}

impl<'a> Summary<'a> {
    pub(crate) fn new(report: &'a Report, subject: Subject, is_rerun: bool) -> Self {
        let (mut symbols, mut findings) = (Symbols::default(), Vec::new());
        for cause @ Cause { state, reason, output, is_flaky, .. } in &report.failures {
            let title = cause.lost.first().map_or("nothing is lost".into(), |loss| {
                format!("{} {} is lost or torn", loss.op, loss.extent)
            });
            let paragraph = text_of(|out| print_cause(out, cause, &mut symbols));
            findings.push(Finding { state, title, paragraph, reason, output, is_flaky: *is_flaky });
        }
        for cause in &report.folder_failures {
            let is_alone = (!is_rerun).then_some(report.folder_failures.len() == 1);
            findings.push(Finding {
                state: &cause.state,
                title: findings::headline(cause),
                paragraph: text_of(|out| findings::print(out, cause, is_alone, &mut symbols)),
                reason: &cause.reason,
                output: &cause.output,
                is_flaky: cause.is_flaky,
            });
        }
        Self { report, subject, is_rerun, is_shard: false, findings }
    }

    pub(super) fn of_shard(self, is_shard: bool) -> Self {
        Self { is_shard, ..self }
    }

    pub(super) fn tell(&self, json: bool, has_checker: bool) -> Result<()> {
        console::warn_all(&self.report.typed_warnings);
        console::report(|out| match (json, self.report.estimate) {
            (true, _) => write_json(out, &self.to_json()),
            (_, Some(estimate)) => print_estimate(out, self.report, estimate, has_checker),
            (_, None) => {
                self.print_findings(out)?;
                self.report
                    .doubts
                    .iter()
                    .try_for_each(|doubt| console::row(out, "doubt", doubt))?;
                writeln!(out, "{}", self.coverage())?;
                self.print_next_step(out)
            }
        })
    }

    pub(crate) fn to_json(&self) -> Value {
        let (report, mut symbols) = (self.report, Symbols::default());
        let mut names = |stack: &_| serde_json::json!(symbols.resolve(stack));
        let mut all = report.to_json(&mut |loss| loss.stack.as_ref().map(&mut names).into());
        if !report.folder_failures.is_empty() {
            all["failures"] =
                report.folder_failures.iter().map(|cause| cause.to_json(&mut names)).collect();
        }
        all
    }

    pub(crate) fn print_findings(&self, out: &mut dyn Write) -> io::Result<()> {
        self.findings.iter().try_for_each(|finding| writeln!(out, "{}", finding.paragraph))
    }

    pub(crate) fn coverage(&self) -> String {
        let report @ &Report { states_checked, states_failed, points, .. } = self.report;
        let states = counted(states_checked, "state");
        if self.is_rerun {
            return format!("checked {states}: {states_failed} failed");
        }
        let unlisted = counted(points - report.exhaustive_points, "point");
        let (mut at, mut of) = (counted(points, "point"), String::new());
        let coverage = match self.subject {
            _ if report.is_exhaustive() && self.is_shard => {
                "exhaustive within this shard".to_owned()
            }
            _ if report.is_exhaustive() => "exhaustive".to_owned(),
            _ if report.ended_early => "not exhaustive: it ended early".to_owned(),
            _ if report.is_out_of_time => {
                let percent = |count: u64| (10_000 * count / points.max(1)) as f64 / 100.0;
                let (reached, finished) =
                    (percent(report.reached_points), percent(report.finished_points));
                let tenths = report.states_by_tenth.iter().filter(|&&count| count > 0).count();
                at = format!("{} of {at}", report.reached_points);
                format!(
                    "the budget reached {reached}% of the points and {tenths} of the log's 10 tenths, and finished {finished}%"
                )
            }
            Subject::Folder(_) => {
                format!("not exhaustive: few losses first, then a sample, at {unlisted}")
            }
            _ => format!("not exhaustive: there are more at {unlisted}"),
        };
        if let Subject::Folder(model) = self.subject {
            of = format!(" of the {model} model");
        }
        let listed = report.failures.iter().map(|cause| cause.states);
        let listed: u64 =
            listed.chain(report.folder_failures.iter().map(|cause| cause.states)).sum();
        let others = match states_failed.saturating_sub(listed) {
            0 => String::new(),
            count => format!("\n{count} of them have other causes than those listed"),
        };
        format!("checked {states}{of} at {at} ({coverage}): {states_failed} failed{others}")
    }

    fn print_next_step(&self, out: &mut dyn Write) -> io::Result<()> {
        let &Self { report, subject, .. } = self;
        match report.failures.first().map(|cause| cause.crash().device_names().len()) {
            _ if report.failures.iter().any(|cause| cause.recovery_depth > 0) => writeln!(
                out,
                "to get an image: iolog crash LOG [BASE] --state ID --keep-failures DIR -- CHECKER"
            )?,
            Some(1) if subject == Subject::Device => writeln!(
                out,
                "to get an image: iolog crash LOG [BASE] --device NAME --state ID -o IMAGE"
            )?,
            Some(1) => {
                writeln!(out, "to get an image: iolog crash LOG [BASE] --state ID -o IMAGE")?
            }
            Some(_) => writeln!(
                out,
                "to get images: iolog crash LOG [--image NAME=BASE]... --state ID -o NAME=IMAGE..."
            )?,
            None if report.folder_failures.is_empty() => {}
            None => writeln!(out, "to look at a state: iolog crash LOG --state ID -o DIR")?,
        }
        Ok(())
    }
}

fn print_cause(out: &mut dyn Write, cause: &Cause, symbols: &mut Symbols) -> io::Result<()> {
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
        let stack = loss.stack.as_ref().and_then(|stack| symbols.resolve(stack));
        stack.iter().try_for_each(|stack| console::row(out, "issued in", &stack.site))?;
    }
    for id in &cause.reordered {
        console::row(out, "order", format_args!("request {id} overtook an earlier one"))?;
    }
    cause.is_flaky.then(|| console::row(out, "flaky", FLAKY)).transpose()?;
    console::quote(out, &cause.output)
}

fn print_estimate(
    out: &mut dyn Write,
    report: &Report,
    estimate: Estimate,
    has_checker: bool,
) -> io::Result<()> {
    console::row(out, "points", report.points)?;
    let about = if estimate.is_exact { "" } else { "about " };
    console::row(out, "states", format_args!("{about}{}", estimate.states))?;
    if has_checker {
        console::row(out, "one check", crate::units::time(estimate.check_time.as_nanos() as u64))?;
        let total = Duration::from_secs(estimate.total_time.as_secs() + 1);
        console::row(
            out,
            "all of them",
            format_args!("about {}", humantime::format_duration(total)),
        )?;
    }
    Ok(())
}
