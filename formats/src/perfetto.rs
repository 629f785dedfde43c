//! Writes Chrome's trace JSON, which Perfetto opens.

use std::collections::HashSet;
use std::io::Write;

use iolog::{Body, Event, Header, Ordering, Pairing, Result, Sink, Start, limits};
use serde_json::{Value, json};

use crate::losses::{Loss, Losses};
use crate::write_json;

const MAX_QUEUES: u64 = 1 << 20;

pub(crate) struct Exporter<W> {
    out: W,
    has_completions: bool,
    is_first: bool,
    time_ns: u64,
    queues: HashSet<u32>,
    /// What the end of each open slice must repeat: its track, name and id.
    open: Pairing<(u64, &'static str, u64)>,
    slices: u64,
    losses: Losses,
}

impl<W: Write> Exporter<W> {
    pub(crate) fn new(mut out: W, header: &Header) -> Result<Self> {
        writeln!(out, r#"{{"displayTimeUnit":"ns","traceEvents":["#)?;
        Ok(Self {
            out,
            has_completions: header.ordering != Ordering::StartsOnly,
            is_first: true,
            time_ns: 0,
            queues: HashSet::new(),
            open: Pairing::new(),
            slices: 0,
            losses: Losses::new("Perfetto trace"),
        })
    }

    fn entry(&mut self, track: u64, mut entry: Value) -> Result<()> {
        (entry["pid"], entry["tid"]) = (track.into(), track.into());
        entry["ts"] = (self.time_ns as f64 / 1000.0).into();
        if !std::mem::take(&mut self.is_first) {
            self.out.write_all(b",")?;
        }
        Ok(write_json(&mut self.out, &entry)?)
    }

    fn start(&mut self, start: &Start<'_>) -> Result<()> {
        let (queue, name) = (start.flags.queue, start.op.kind().name());
        let track = u64::from(queue) + 1;
        if self.queues.insert(queue) {
            limits::check(self.queues.len() as u64, MAX_QUEUES, "queues")?;
            for label in ["process_name", "thread_name"] {
                let args = json!({"name": format!("queue {queue}")});
                self.entry(track, json!({"ph": "M", "name": label, "args": args}))?;
            }
        }
        let args = json!({
            "id": start.id,
            "offset": start.op.extents().first().map(|extent| extent.offset_bytes),
            "length": start.op.length_bytes(),
            "fua": start.flags.fua,
            "origin": start.flags.origin,
        });
        if !self.has_completions {
            return self.entry(track, json!({"ph": "i", "s": "t", "name": name, "args": args}));
        }
        // Requests overlap without nesting, which only asynchronous slices may.
        self.slices += 1;
        self.open.start(start.id, (track, name, self.slices))?;
        self.entry(track, json!({"ph": "b", "cat": "io", "id2": local_id(self.slices), "name": name, "args": args}))
    }
}

/// With a plain `id`, Perfetto puts every slice in one global group and not under its queue.
fn local_id(slice: u64) -> Value {
    json!({"local": format!("{slice:#x}")})
}

impl<W: Write> Sink for Exporter<W> {
    fn write_event(&mut self, event: &Event<'_>) -> Result<()> {
        self.losses.count_payload(event);
        let unknown = Loss("events without a time, drawn 1 us after the one before");
        self.losses.count(unknown, event.time_ns.is_none());
        self.time_ns = event.time_ns.unwrap_or(self.time_ns.saturating_add(1000));
        let instant = |kind, name| json!({"ph": "i", "s": "g", "cat": kind, "name": name});
        match &event.body {
            Body::Start(start) => self.start(start)?,
            Body::Complete(complete) => match self.open.complete(complete.id) {
                Some((track, name, id)) => {
                    let error = complete.status.err().map_or(0, |errno| errno.get());
                    let args = json!({"error": error, "transferred": complete.transferred_bytes});
                    let id = local_id(id);
                    let end =
                        json!({"ph": "e", "cat": "io", "id2": id, "name": name, "args": args});
                    self.entry(track, end)?;
                }
                None => self.losses.note(Loss::COMPLETION),
            },
            Body::Mark(name) => self.entry(0, instant("mark", *name))?,
            Body::Doubt(text) => self.entry(0, instant("doubt", *text))?,
            Body::Gap(_) => self.entry(0, instant("gap", "events lost"))?,
            _ => self.losses.note(Loss("contexts, stacks, exits and unknown records dropped")),
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<Vec<String>> {
        writeln!(self.out, "]}}")?;
        self.out.flush()?;
        Ok(self.losses.warnings())
    }
}
