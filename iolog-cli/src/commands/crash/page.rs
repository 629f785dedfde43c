//! A crash test's causes as a page, which has no script.

use std::io::Write;
use std::path::Path;

use iolog::{Error, Result, Source};
use iolog_formats::OutputFile;

use super::history::{self, History, Kind, Step};
use super::markup::{self, escaped};
use super::summary::Summary;
use crate::args::LogArgs;
use crate::units::counted;

const BEGINNING: &str = "<!doctype html>";
const LEGEND: &str = r#"<p class="later">A step that is kept has reached the disk, but cannot be seen there if the name that leads to it is lost.
    A write that failed may have reached a disk too, unless it is shown as lost.</p>"#;

pub(super) struct Page {
    file: OutputFile,
    title: String,
    body: String,
}

impl Page {
    pub(super) fn create(path: &Path, log: &LogArgs) -> Result<Self> {
        if log.is_pipe() {
            return Err(Error::refused("--report reads the log again; give a file and not a pipe"));
        }
        let title = escaped(format_args!("iolog crash: {}", log.log.display()));
        Ok(Self { file: markup::create(path, "HTML page", BEGINNING)?, title, body: String::new() })
    }

    pub(super) fn draw(&mut self, summary: &Summary<'_>, log: &mut dyn Source) -> Result<()> {
        let verdict = match summary.findings.len() as u64 {
            0 if summary.report.is_pass() => "No state that was checked fails.".into(),
            0 => "The test did not pass.".into(),
            count => format!("The failures have {}.", counted(count, "cause")),
        };
        self.body = format!("<p><b>{verdict}</b> It {}.</p>", escaped(summary.coverage()));
        let warnings = summary.report.typed_warnings.iter().map(crate::advice::of_warning);
        for warning in warnings {
            self.body += &format!(r#"<p class="torn">Warning: {}</p>"#, escaped(warning));
        }
        if !summary.findings.is_empty() {
            self.body += LEGEND;
        }
        for (finding, history) in summary.findings.iter().zip(history::read(summary.report, log)?) {
            let [title, paragraph] = [&finding.title, &finding.paragraph].map(escaped);
            self.body += &format!(
                "\n<section><h2>{title}</h2>\n<ol>{}</ol>\n<pre>{paragraph}</pre></section>",
                items(&history)
            );
        }
        Ok(())
    }

    /// Trouble goes on the page too, or that of an earlier run would be believed.
    pub(super) fn keep(mut self, trouble: Option<&Error>) -> Result<()> {
        let trouble = trouble.map(|error| {
            format!(r#"<p class="lost">The test ran into trouble: {}</p>"#, escaped(error))
        });
        let body = trouble.unwrap_or_default() + &self.body;
        write!(
            self.file,
            include_str!("page.html"),
            title = self.title,
            style = include_str!("page.css"),
            body = body
        )?;
        self.file.keep()
    }
}

fn fate(history: &History, event: u64, step: &Step) -> &'static str {
    let is_ok = step.end.filter(|&(end, _)| Some(end) <= history.cut).map(|(_, is_ok)| is_ok);
    match (step.kind, history.losses.get(&event), is_ok) {
        (_, Some(loss), _) => loss,
        _ if Some(event) > history.cut => "later",
        (Kind::Promise, ..) => "seen",
        (.., Some(false)) => "failed",
        (Kind::Change, ..) => "kept",
        (Kind::Sync, _, Some(true)) => "synced",
        (Kind::Sync, _, None) => "unfinished",
        (Kind::Other, ..) => "done",
    }
}

fn items(history: &History) -> String {
    const CUT: &str = r#"<li class="cut">power cut</li>"#;
    let (mut items, mut next_place, mut cut) = (Vec::new(), 0, Some(CUT.to_owned()));
    let mut syncs = history.missing_syncs.iter().peekable();
    let mut add_syncs = |items: &mut Vec<String>, before: u64| {
        while let Some((_, advice)) = syncs.next_if(|(after, _)| **after < before) {
            items.extend(
                advice.iter().map(|text| format!(r#"<li class="missing">{}</li>"#, escaped(text))),
            );
        }
    };
    for (&event, (place, step)) in &history.steps {
        add_syncs(&mut items, event);
        items.extend(cut.take_if(|_| Some(event) > history.cut));
        if let count @ 1.. = place - std::mem::replace(&mut next_place, place + 1) {
            items.push(format!(r#"<li class="skipped">{} not shown</li>"#, counted(count, "step")));
        }
        let number = step.id.map_or(format!("event {event}"), |id| format!("request {id}"));
        let overtakes =
            step.id.is_some_and(|id| history.reordered.contains(&id)) && Some(event) <= history.cut;
        let order = if overtakes { ", which reached the disk before an earlier one" } else { "" };
        let (fate, text) = (fate(history, event, step), escaped(&step.text) + order);
        let class = if fate == "cut short" { "torn" } else { fate };
        items.push(format!(
            r#"<li class="{class}"><b>{fate}</b><code>{text}</code><small>{number}</small></li>"#
        ));
    }
    add_syncs(&mut items, u64::MAX);
    items.extend(cut);
    items.join("\n")
}
