//! Finds the classic mistakes in the log of a folder, without a checker to say whether they matter.

use std::collections::{BTreeMap, HashMap, HashSet};

use iolog::names::{Base, Entry, NameOpKind, NameRequest};
use iolog::state::Tree;
use iolog::{Body, Durability, Event, Header, Op, Ordering, Promise, Source, Start};

use super::Lint;
use super::finding::{FindingKind, Findings, Severity};
use crate::Action;
use crate::request::Attribution;

/// A process's copies are looked for among so many of the files that it wrote last.
const MAX_COPIES: usize = 16;

/// A change, and what it needs in order to be durable.
#[derive(Clone)]
struct Change {
    action: Action,
    promise: Promise,
    inside: bool,
}

#[derive(Default)]
struct File {
    /// Its last change without FUA.
    last_change: Option<Change>,
    /// Those of its first bytes that were there before the program, or that it has synced.
    settled_bytes: u64,
    size_bytes: u64,
    is_new: bool,
    was_overwritten: bool,
}

#[derive(Default)]
struct Process {
    /// By file, when it first read that.
    first_reads: HashMap<u32, u64>,
    /// The new files that it wrote last, each with when.
    copies: Vec<(u32, u64)>,
}

#[derive(Default)]
struct Linter {
    findings: Findings,
    by_object: HashMap<u32, Durability>,
    of_all: Durability,
    files: HashMap<u32, File>,
    /// What the program has named, and has not removed since.
    names: HashMap<Entry, Change>,
    processes: HashMap<Option<u32>, Process>,
    /// By start event, with whether it is a sync of everything.
    open: BTreeMap<u64, (Action, bool, bool)>,
}

pub(super) struct FolderLinter {
    linter: Linter,
    attribution: Attribution,
    ordering: Ordering,
    gaps: u64,
}

impl FolderLinter {
    pub(super) fn new(header: &Header, max_each: usize) -> Self {
        Self {
            linter: Linter { findings: Findings::new(max_each), ..Linter::default() },
            attribution: Attribution::of_folder(),
            ordering: header.ordering,
            gaps: 0,
        }
    }

    pub(super) fn observe(&mut self, event: &Event<'_>, inside: bool) {
        let Self { linter, attribution, ordering, gaps } = self;
        match (event.body, &attribution.tree) {
            _ if *ordering == Ordering::StartsOnly => {}
            (Body::Base(Base::Bytes { object, extent, .. }), _) => {
                let file = linter.files.entry(object).or_default();
                (file.settled_bytes, file.size_bytes) = (extent.end_bytes(), extent.end_bytes());
            }
            (Body::Start(start), _) => {
                linter.start(event, &start, Action::of_start(event, &start, attribution), inside)
            }
            (Body::Complete(_), _) => linter.complete(event, *ordering),
            (Body::Name(request), Some(tree)) if request.status.is_ok() => linter.name(
                event,
                request,
                tree,
                Action::of_name(event, request, attribution),
                inside,
            ),
            (Body::Gap(_), _) => {
                *linter =
                    Linter { findings: std::mem::take(&mut linter.findings), ..Linter::default() };
                *gaps += u64::from(inside);
            }
            _ => {}
        }
        attribution.observe(event);
    }

    pub(super) fn finish(self, source: &dyn Source) -> Lint {
        let Self { mut linter, attribution, ordering, gaps } = self;
        linter.end(&attribution.tree.unwrap_or_default());
        let kinds = [
            FindingKind::UnsyncedRename,
            FindingKind::UnsyncedName,
            FindingKind::EarlyRemoval,
            FindingKind::OverwriteInPlace,
            FindingKind::NeverFlushed,
        ];
        let unknown =
            Vec::from_iter(kinds.into_iter().filter(|_| ordering == Ordering::StartsOnly));
        Lint { gaps, unknown, doubts: source.doubts().to_vec(), ..Lint::default() }
            .with(linter.findings)
    }
}

impl Linter {
    fn is_durable(&self, object: u32, change: &Change) -> bool {
        self.of_all.is_durable(change.promise)
            || self.by_object.get(&object).is_some_and(|own| own.is_durable(change.promise))
    }

    fn unsynced_data(&self, object: u32) -> Option<Change> {
        self.files
            .get(&object)?
            .last_change
            .clone()
            .filter(|change| !self.is_durable(object, change))
    }

    fn unsynced_name(&self, entry: &Entry) -> Option<Change> {
        self.names.get(entry).cloned().filter(|change| !self.is_durable(entry.folder, change))
    }

    fn add(&mut self, sort: (Severity, FindingKind), actions: &[&Action], fault: &str) {
        let named = |action: &Action| {
            let site = action.stack.as_ref().map(|stack| format!(" in {}", stack.site));
            format!("#{} {action}{}", action.id, site.unwrap_or_default())
        };
        let message = || {
            Vec::from_iter(
                [named(actions[0]), fault.into()]
                    .into_iter()
                    .chain(actions.get(1).map(|other| named(other))),
            )
            .join(" ")
        };
        if let Some(finding) = self.findings.add(sort, &[], None, message) {
            finding.requests = actions.iter().map(|action| action.id).collect();
            finding.actions = actions.iter().copied().cloned().collect();
        }
    }

    fn start(
        &mut self,
        event: &Event<'_>,
        &Start { op, flags, .. }: &Start<'_>,
        action: Action,
        inside: bool,
    ) {
        let (object, is_synced) = (flags.device, self.unsynced_data(flags.device).is_none());
        let process =
            self.processes.entry(action.origin.as_ref().and_then(|origin| origin.pid)).or_default();
        let file = self.files.entry(object).or_default();
        let first_changed_bytes = match op {
            Op::Read(_) => (process.first_reads.entry(object).or_insert(event.number), None).1,
            Op::Resize { size_bytes } => Some(size_bytes).filter(|&size_bytes| size_bytes == 0),
            _ => op.extents().first().map(|extent| extent.offset_bytes),
        };
        if op.kind().is_change() {
            file.settled_bytes = if is_synced { file.size_bytes } else { file.settled_bytes };
            file.size_bytes = match op {
                Op::Resize { size_bytes } => size_bytes,
                _ => op
                    .extents()
                    .iter()
                    .fold(file.size_bytes, |size_bytes, extent| size_bytes.max(extent.end_bytes())),
            };
            if file.is_new {
                process.copies.retain(|copy| copy.0 != object);
                process.copies.insert(0, (object, event.number));
                process.copies.truncate(MAX_COPIES);
            }
        }
        if inside
            && first_changed_bytes.is_some_and(|at_bytes| at_bytes < file.settled_bytes)
            && !std::mem::replace(&mut file.was_overwritten, true)
        {
            let fault = "changes durable data in place, so a crash can leave neither the old nor the new, unless the program can recover from that";
            // Its end has not been read yet.
            let mut action = action.clone();
            action.status = crate::Outcome::Unknown;
            self.add((Severity::Warning, FindingKind::OverwriteInPlace), &[&action], fault);
        }
        self.open.insert(event.number, (action, inside, flags.sync.covers_all()));
    }

    fn complete(&mut self, event: &Event<'_>, ordering: Ordering) {
        let Body::Complete(complete) = event.body else { return };
        let Some((start, (action, inside, covers_all))) =
            complete.start.and_then(|start| Some((start, self.open.remove(&start.number)?)))
        else {
            return;
        };
        let action = action.completed(event, &complete, ordering);
        let durability = if covers_all {
            &mut self.of_all
        } else {
            self.by_object.entry(start.device).or_default()
        };
        if let Some(promise @ Promise::AfterFlush(_)) = durability.observe(event) {
            self.files.entry(start.device).or_default().last_change =
                Some(Change { action, promise, inside });
        } else if inside && complete.is_failed_flush() {
            self.add(
                (Severity::Error, FindingKind::Failed),
                &[&action],
                "failed, so what it covered may never reach the disk",
            );
        }
    }

    fn name(
        &mut self,
        event: &Event<'_>,
        NameRequest { op, .. }: &NameRequest,
        tree: &Tree,
        action: Action,
        inside: bool,
    ) {
        let subject = op.object.or_else(|| tree.get(op.at.as_ref()?));
        let new_name = op.to.as_ref().or(op.at.as_ref().filter(|_| op.object.is_some()));
        match (op.kind, subject) {
            (NameOpKind::Create, Some(object)) => {
                self.files.entry(object).or_default().is_new = true
            }
            (NameOpKind::Rename | NameOpKind::Exchange | NameOpKind::Link, Some(object))
                if inside =>
            {
                let replaces = new_name.is_some_and(|entry| tree.get(entry).is_some());
                if let Some(change) = self.unsynced_data(object) {
                    let severity = if replaces { Severity::Error } else { Severity::Warning };
                    self.add(
                        (severity, FindingKind::UnsyncedRename),
                        &[&action, &change.action],
                        "names a file whose data is not durable; sync that first, after",
                    );
                }
            }
            (NameOpKind::Unlink, Some(object))
                if inside && tree.object(object).is_ok_and(|known| known.names.len() == 1) =>
            {
                let process =
                    self.processes.get(&action.origin.as_ref().and_then(|origin| origin.pid));
                let first_read = process.and_then(|process| process.first_reads.get(&object));
                let copies = process.iter().flat_map(|process| &process.copies).filter(|copy| {
                    copy.0 != object && first_read.is_some_and(|read| *read < copy.1)
                });
                let mut named =
                    copies.filter_map(|copy| Some((copy.0, tree.way_up(copy.0).next()?)));
                if let Some(change) = named.find_map(|(copy, entry)| {
                    self.unsynced_data(copy).or_else(|| self.unsynced_name(entry))
                }) {
                    let fault = "removes a file that was read, while what was made since is not durable; sync that file and its folder first, after";
                    self.add(
                        (Severity::Error, FindingKind::EarlyRemoval),
                        &[&action, &change.action],
                        fault,
                    );
                }
            }
            _ => {}
        }
        op.at
            .iter()
            .filter(|_| op.kind != NameOpKind::Exchange)
            .for_each(|at| drop(self.names.remove(at)));
        let change = Change { action, promise: Promise::AfterFlush(event.number), inside };
        self.names.extend(new_name.map(|entry| (entry.clone(), change)));
    }

    fn end(&mut self, tree: &Tree) {
        let (mut left, mut seen) = (Vec::new(), HashSet::new());
        for (entry, object) in tree.walk(iolog::names::ROOT) {
            let folder = tree.path(entry.folder);
            left.extend(self.unsynced_name(&entry).map(|change| {
                (
                    change,
                    FindingKind::UnsyncedName,
                    format!("is never made durable by a sync of the folder {folder:?}"),
                )
            }));
            let data = self.unsynced_data(object).filter(|_| seen.insert(object));
            left.extend(data.map(|change| {
                (
                    change,
                    FindingKind::NeverFlushed,
                    "is never made durable by a sync of its file".into(),
                )
            }));
        }
        left.sort_by_key(|found| found.0.action.event);
        for (change, kind, fault) in left.into_iter().filter(|found| found.0.inside) {
            self.add((Severity::Warning, kind), &[&change.action], &fault);
        }
    }
}
