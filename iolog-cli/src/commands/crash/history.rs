//! The part of a log that leads up to a cause's power cut, with what became of each step.

use std::collections::{BTreeMap, HashMap};

use iolog::state::Outcome;
use iolog::{Body, Event, OpKind, Result, Source, Window};
use iolog_analysis::{Action, Seen};
use iolog_crash::{Cause, FolderCause, Report};

/// So many steps are shown on either side of one that matters.
const NEIGHBOURS: usize = 4;
/// Of more losses, only the first have their neighbours.
const MAX_LOSSES: usize = 40;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Change,
    Sync,
    /// A mark or some output, which the checker takes as a promise.
    Promise,
    /// A request that changes nothing, such as a close.
    Other,
}

#[derive(Clone)]
pub(super) struct Step {
    pub(super) kind: Kind,
    pub(super) id: Option<u64>,
    pub(super) text: String,
    /// The event that ends it, and whether it succeeded, once that is known.
    pub(super) end: Option<(u64, bool)>,
}

/// The steps of one cause's picture.
#[derive(Default)]
pub(super) struct History {
    /// The last event before the power cut, unless that comes before any.
    pub(super) cut: Option<u64>,
    /// By event, the word for what happened to it.
    pub(super) losses: BTreeMap<u64, &'static str>,
    /// The ids of the requests that overtook earlier ones.
    pub(super) reordered: Vec<u64>,
    /// By event, the syncs that belong after it.
    pub(super) missing_syncs: BTreeMap<u64, Vec<String>>,
    /// By event, each with its place among all of the log's.
    pub(super) steps: BTreeMap<u64, (u64, Step)>,
    /// The events that are shown with their neighbours.
    anchors: Vec<u64>,
    /// The last few steps, which go unless an anchor comes soon.
    unsure: Vec<u64>,
    wanted_count: usize,
    /// Of a disk, a lost request that a flush would have saved, and whether it has completed.
    unflushed: Option<(u64, bool)>,
}

fn word_for(is_torn: bool) -> &'static str {
    if is_torn { "torn" } else { "lost" }
}

impl History {
    fn new(
        cut: Option<u64>,
        losses: impl Iterator<Item = (u64, &'static str)>,
        others: impl Iterator<Item = u64>,
    ) -> Self {
        let losses = BTreeMap::from_iter(losses);
        let after_cut = cut.map_or(0, |event| event + 1);
        let mut anchors = Vec::from_iter(
            losses.keys().copied().take(MAX_LOSSES).chain(others).chain([after_cut]),
        );
        anchors.sort_by_key(|&event| std::cmp::Reverse(event));
        Self { cut, losses, anchors, ..Self::default() }
    }

    fn of_disks(cause: &Cause) -> Self {
        let losses = || cause.lost.iter().filter(|loss| loss.recovery_depth == 0);
        let unflushed =
            losses().find(|loss| loss.op != OpKind::Discard).map(|loss| (loss.event_number, false));
        let losses = losses().map(|loss| {
            (
                loss.event_number,
                if loss.is_growth { "cut short" } else { word_for(!loss.torn.is_empty()) },
            )
        });
        let (cut, others) = (cause.event_number, unflushed.map(|lost| lost.0));
        Self {
            unflushed,
            reordered: cause.reordered.clone(),
            ..Self::new(cut, losses, others.into_iter())
        }
    }

    fn of_folder(cause: &FolderCause) -> Self {
        let others = cause.kept.iter().chain(cause.missing_syncs.iter().map(|sync| &sync.after));
        let losses = cause.lost.iter().map(|step| (step.event_number, word_for(step.is_torn)));
        let mut history =
            Self::new(cause.event_number, losses, others.map(|step| step.event_number));
        for sync in &cause.missing_syncs {
            let path = if sync.is_folder {
                format!("the folder {:?}", sync.path)
            } else {
                sync.path.clone()
            };
            history
                .missing_syncs
                .entry(sync.after.event_number)
                .or_default()
                .push(format!("Add an fsync of {path} here."));
        }
        history
    }

    fn add(&mut self, event: u64, place: u64, step: &Step) {
        // A flush before the next thing that survives would have made the lost request durable first.
        if let Some((lost, true)) = self.unflushed
            && matches!(step.kind, Kind::Change | Kind::Promise)
            && Some(event) <= self.cut
            && !self.losses.contains_key(&event)
            && let Some(id) = self.steps.get(&lost).and_then(|(_, step)| step.id)
        {
            let advice = format!(
                "A flush that makes request {id} durable by here would rule out this state."
            );
            self.missing_syncs.entry(event - 1).or_default().push(advice);
            self.anchors.push(event);
            self.unflushed = None;
        }
        while self.anchors.pop_if(|anchor| *anchor <= event).is_some() {
            self.unsure.clear();
            self.wanted_count = NEIGHBOURS + 1;
        }
        if self.wanted_count > 0 {
            self.wanted_count -= 1;
        } else if self.anchors.is_empty() {
            return;
        } else {
            self.unsure.push(event);
            if self.unsure.len() > NEIGHBOURS {
                self.steps.remove(&self.unsure.remove(0));
            }
        }
        self.steps.insert(event, (place, step.clone()));
    }

    fn end(&mut self, start_event: u64, event: u64, outcome: Outcome) {
        let is_ok = outcome != Outcome::Failed;
        if let Some((_, step)) = self.steps.get_mut(&start_event) {
            step.end = Some((event, is_ok));
            match outcome {
                Outcome::Failed => step.text += ", which fails",
                Outcome::Short(bytes) => {
                    step.text += &format!(", of which {bytes} bytes are written")
                }
                _ => {}
            }
        }
        if let Some((lost, is_complete)) = &mut self.unflushed {
            *is_complete |= *lost == start_event && is_ok;
        }
    }
}

/// One for each cause, in the report's order.
pub(super) fn read(report: &Report, log: &mut dyn Source) -> Result<Vec<History>> {
    let of_disks = report.failures.iter().map(History::of_disks);
    let mut all =
        Vec::from_iter(of_disks.chain(report.folder_failures.iter().map(History::of_folder)));
    if all.is_empty() {
        return Ok(all);
    }
    let mut place = 0;
    let mut add = |all: &mut [History], event: u64, step: Step| {
        all.iter_mut().for_each(|history| history.add(event, place, &step));
        place += 1;
    };
    if log.header().is_folder {
        // A call is given at its end, and the picture has it at its start.
        let mut steps = BTreeMap::new();
        Action::each(log, Window::default(), |seen| {
            steps.extend(match seen {
                Seen::Action(action) => of_action(&action).map(|step| (action.event, step)),
                Seen::Event(event, _) => promise(event).map(|step| (event.number, step)),
            });
            Ok(())
        })?;
        steps.into_iter().for_each(|(event, step)| add(&mut all, event, step));
        return Ok(all);
    }
    let mut names = HashMap::new();
    log.skip_payloads();
    while let Some(event) = log.next_event()? {
        match event.body {
            Body::Device(device) => _ = names.insert(device.id, format!(" on {}", device.name)),
            Body::Start(start) if start.op.kind() != OpKind::Read => {
                let (fua, on) = (
                    if start.flags.fua { " with FUA" } else { "" },
                    names.get(&start.flags.device),
                );
                let kind = if start.op.kind() == OpKind::Flush { Kind::Sync } else { Kind::Change };
                let text =
                    format!("{:.300}{fua}{}", start.op.to_string(), on.map_or("", String::as_str));
                add(&mut all, event.number, Step { kind, id: Some(start.id), text, end: None });
            }
            Body::Complete(complete) if let Some(start) = complete.start => {
                let outcome = Outcome::of(&complete);
                for history in all.iter_mut().filter(|_| outcome != Outcome::Unfinished) {
                    history.end(start.number, event.number, outcome);
                    // What a failed flush covered must be written again.
                    history.unflushed.take_if(|lost| complete.is_failed_flush() && lost.1);
                }
            }
            _ => promise(&event).into_iter().for_each(|step| add(&mut all, event.number, step)),
        }
    }
    Ok(all)
}

fn promise(event: &Event<'_>) -> Option<Step> {
    let text = match event.body {
        Body::Mark(name) => format!("mark {name:?}"),
        Body::Output(bytes) => {
            format!("output \"{:.200}\"", String::from_utf8_lossy(bytes).trim_end())
        }
        _ => return None,
    };
    Some(Step { kind: Kind::Promise, id: None, text, end: None })
}

fn of_action(action: &Action) -> Option<Step> {
    let kind = match action.op.parse() {
        Ok(OpKind::Read) => return None,
        Ok(OpKind::Flush) => Kind::Sync,
        _ if action.is_change() => Kind::Change,
        _ => Kind::Other,
    };
    let end = action.end_event.map(|event| (event, action.error.is_none()));
    Some(Step { kind, id: Some(action.id), text: action.to_string(), end })
}
