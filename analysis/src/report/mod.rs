//! One page to explore: figures, findings and charts of one log, or of two side by side.

mod digest;
mod rows;
mod stretches;
mod timeline;

use std::io::Write;

use iolog::{Body, End, Header, Ordering, Payload, Result, Source, Window};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use self::rows::RowWriter;
use self::timeline::Timeline;
use crate::lint::Linter;
use crate::stats::Counter;
use crate::walk::walk;

// These bound the page's size, whatever the log holds.
const FINDINGS_EACH: usize = 10;
const MAX_MARKS: usize = 1000;
const MAX_METADATA: usize = 32;
const MAX_ERRORS: usize = 32;
const NAME_BYTES: usize = 100;
const SENTENCE_BYTES: usize = 700;

const SCRIPTS: [&str; 6] = [
    include_str!("units.js"),
    include_str!("data.js"),
    include_str!("plot.js"),
    include_str!("charts.js"),
    include_str!("explorer.js"),
    include_str!("page.js"),
];

/// What a page shows of one log. The layout of its serialized form may change between releases.
#[derive(Debug)]
pub struct Report {
    figures: Value,
    /// What only the page needs.
    requests: Value,
}

impl Serialize for Report {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        self.figures.serialize(out)
    }
}

impl Report {
    /// Reads `source`, which the page calls `name`.
    pub fn of(source: &mut dyn Source, window: Window, name: &str) -> Result<Self> {
        let (header, is_part) = (source.header().clone(), !window.is_whole_log());
        let (mut counter, mut rows) = (Counter::new(&header, None), RowWriter::new(&header));
        let mut linter = Linter::new(source, FINDINGS_EACH);
        // The one by event number is for a log in which no request turns out to have a time.
        let (mut by_time, mut by_event) = (Timeline::new(), Timeline::new());
        let (mut marks, mut mark_count, mut untimed) = (Vec::new(), 0u64, 0u64);
        walk(source, window, |event, inside| {
            rows.observe(event, inside, &counter.attribution, counter.depth)?;
            counter.observe(event, inside)?;
            match (event.body, event.time_ns) {
                _ if !inside => {}
                (Body::Start(_) | Body::Complete(_), Some(time_ns)) => {
                    by_time.add(time_ns, event, counter.depth);
                }
                (Body::Start(_) | Body::Complete(_), None) => {
                    untimed += u64::from(matches!(event.body, Body::Start(_)));
                    by_event.add(event.number, event, counter.depth);
                }
                (Body::Mark(name), time_ns) => {
                    mark_count += 1;
                    if marks.len() < MAX_MARKS {
                        marks
                            .push(json!({"name": name, "event": event.number, "time_ns": time_ns}));
                    }
                }
                _ => {}
            }
            linter.observe(event, inside)
        })?;
        let (mut stats, mut lint) = (counter.finish()?, linter.finish(source));
        stats.errors = stats.errors.into_iter().take(MAX_ERRORS).collect();
        let finding_events = Vec::from_iter(lint.findings.iter_mut().map(|finding| {
            let actions = finding.actions.drain(..).map(|action| action.event);
            Vec::from_iter(finding.details.drain(..).map(|request| request.event).chain(actions))
        }));
        let mut requests = digest::digest(rows.finish(is_part)?, &finding_events)?;
        requests["finding_events"] = json!(finding_events);
        requests["is_part"] = is_part.into();
        requests["is_folder"] = header.is_folder.into();
        requests["has_data"] = (header.write_payload == Payload::Data).into();
        let mut figures = json!({
            "name": name,
            "settings": settings(&header),
            "paired": header.ordering == Ordering::Paired,
            "cut_off": source.end() == Some(End::CutOff),
            "stats": stats,
            "lint": lint,
            "marks": marks,
            "mark_count": mark_count,
            "timed": !by_time.is_empty(),
            "untimed_requests": untimed,
            "timeline": if by_time.is_empty() { by_event } else { by_time },
        });
        tame(&mut figures, NAME_BYTES);
        Ok(Self { figures, requests })
    }

    /// The words by which `iolog` reads the same log, for the commands that the page offers. The first is its path.
    /// `device_keeps_numbers` says whether its events keep their numbers when one of its disks is chosen.
    #[must_use]
    pub fn read_with(mut self, words: &[String], device_keeps_numbers: bool) -> Self {
        let are_plain = words.iter().all(|word| tamed(word, usize::MAX) == *word);
        self.requests["words"] = json!(are_plain.then_some(words));
        self.requests["device_keeps_numbers"] = device_keeps_numbers.into();
        self
    }

    /// Writes a page that needs no other file. With `other`, it compares them.
    pub fn write_html(&self, other: Option<&Self>, mut out: impl Write) -> Result<()> {
        let logs = Value::from_iter([self].into_iter().chain(other).map(|report| {
            let mut log = report.figures.clone();
            (log["timeline"], log["requests"]) = (Value::Null, report.requests.clone());
            log
        }));
        // Without this character, no text can end the element that holds it.
        let logs = logs.to_string().replace('<', "\\u003c");
        let (style, script) = (include_str!("page.css"), SCRIPTS.concat());
        Ok(write!(out, include_str!("page.html"), style = style, logs = logs, script = script)?)
    }
}

fn settings(header: &Header) -> Vec<(&str, String)> {
    let bytes = |size: Option<u64>| size.map_or("unknown".into(), |size| format!("{size} bytes"));
    let mut settings = vec![
        ("ordering", header.ordering.to_string()),
        ("read payload", header.read_payload.to_string()),
        ("write payload", header.write_payload.to_string()),
        ("disk size", bytes(header.disk_size_bytes)),
        ("sector size", bytes(header.sector_size_bytes.map(u64::from))),
    ];
    settings.extend(header.mode.map(|mode| ("logger mode", mode.to_string())));
    let metadata = header.metadata.iter().take(MAX_METADATA);
    settings.extend(metadata.map(|(key, value)| (key.as_str(), value.clone())));
    settings
}

fn spelled(c: char) -> impl Iterator<Item = char> {
    let is_quote = matches!(c, '"' | '\'' | '\\');
    c.escape_debug().skip(is_quote.into())
}

/// The room that it takes in the page's JSON.
fn page_bytes(c: char) -> usize {
    let in_json = |c: char| match c {
        '<' => r"\u003c".len(),
        '"' | '\\' => 2,
        _ => c.len_utf8(),
    };
    spelled(c).map(in_json).sum()
}

/// Shortens it, and spells out the characters that are invisible or reorder text.
fn tamed(text: &str, max_bytes: usize) -> String {
    let (mut tamed, mut size_bytes) = (String::new(), 0);
    for c in text.chars() {
        if size_bytes >= max_bytes {
            return tamed + "…";
        }
        size_bytes += page_bytes(c);
        tamed.extend(spelled(c));
    }
    tamed
}

/// The same for every string.
fn tame(value: &mut Value, max_bytes: usize) {
    match value {
        Value::String(text) => *text = tamed(text, max_bytes),
        Value::Array(items) => items.iter_mut().for_each(|item| tame(item, max_bytes)),
        Value::Object(fields) => fields.iter_mut().for_each(|(key, field)| {
            tame(
                field,
                if key == "message" || key == "doubts" { SENTENCE_BYTES } else { max_bytes },
            );
        }),
        _ => {}
    }
}
