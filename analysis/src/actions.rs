//! What a program did to a folder, call by call and by path.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::Arc;

use iolog::names::{NameOpKind, NameRequest, path_text};
use iolog::state::Tree;
use iolog::{Body, Error, Event, Extent, Op, Ordering, Result, Source, Start, SyncKind, Window};
use serde::Serialize;

use crate::request::Attribution;
use crate::walk::walk;
use crate::{CallStack, Origin, Outcome};

/// A request of any kind in the log of a folder, with how it ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Action {
    /// Its id.
    pub id: u64,
    /// Its operation, or its name operation.
    pub op: &'static str,
    /// The call behind a flush or a FUA write.
    pub sync: Option<&'static str>,
    /// What it concerns, by the path that this had at the time.
    pub path: String,
    /// The new name of a rename, an exchange or a link, or what a symlink says.
    pub to: Option<String>,
    /// Where its first range begins. For a resize, the new size.
    #[serde(rename = "offset")]
    pub offset_bytes: Option<u64>,
    /// The length of its ranges.
    #[serde(rename = "length")]
    pub length_bytes: Option<u64>,
    /// The permission bits that it gives, in octal.
    pub mode: Option<String>,
    /// Whether it is what was stored through a shared mapping.
    pub writeback: bool,
    /// Whether it was failed on purpose.
    pub injected: bool,
    /// The number of its first event.
    pub event: u64,
    /// When it started.
    pub time_ns: Option<u64>,
    /// How it ended.
    pub status: Outcome,
    /// The name of its error.
    pub error: Option<String>,
    /// The bytes moved, if the log gives a number.
    #[serde(rename = "transferred")]
    pub transferred_bytes: Option<u64>,
    /// How long it took.
    pub latency_ns: Option<u64>,
    /// Who asked.
    pub origin: Option<Arc<Origin>>,
    /// The code that asked.
    pub stack: Option<Arc<CallStack>>,
    /// The last mark before it.
    pub mark: Option<Arc<str>>,
    /// The number of the event that ends it, if it has ended.
    #[serde(skip)]
    pub end_event: Option<u64>,
    #[serde(skip)]
    pub(crate) queue: Option<u32>,
    /// With the folders whose names it changes. `None` for all.
    #[serde(skip)]
    objects: Option<Vec<u32>>,
}

/// What [`Action::each`] gives.
#[derive(Debug)]
pub enum Seen<'a> {
    /// A request has ended, or the window has.
    Action(Box<Action>),
    /// An event that belongs to no request, with the tree as it is after it.
    Event(&'a Event<'a>, &'a Tree),
}

impl Action {
    /// Reads the log of a folder, and shows `visit` what starts within the window, in the order in which it ends.
    pub fn each(
        source: &mut dyn Source,
        window: Window,
        mut visit: impl FnMut(Seen<'_>) -> Result<()>,
    ) -> Result<()> {
        source.skip_payloads();
        let (ordering, mut open) = (source.header().ordering, BTreeMap::new());
        let mut attribution = Attribution::of_folder();
        walk(source, window, |event, inside| {
            let ended = match &event.body {
                Body::Start(start) if inside => {
                    let action = Self::of_start(event, start, &attribution);
                    match ordering {
                        Ordering::StartsOnly => Some(Self { status: Outcome::Unknown, ..action }),
                        _ => open.insert(event.number, action),
                    }
                }
                Body::Complete(complete) => {
                    let action = complete.start.and_then(|start| open.remove(&start.number));
                    action.map(|action| action.completed(event, complete, ordering))
                }
                Body::Name(request) if inside => Some(Self::of_name(event, request, &attribution)),
                _ => None,
            };
            attribution.observe(event);
            match (ended, &event.body, &attribution.tree) {
                (Some(action), ..) => visit(Seen::Action(action.into())),
                (_, Body::Start(_) | Body::Complete(_), _) | (.., None) => Ok(()),
                (.., Some(tree)) if inside => visit(Seen::Event(event, tree)),
                _ => Ok(()),
            }
        })?;
        open.into_values().try_for_each(|action| visit(Seen::Action(action.into())))
    }

    /// All that concerned `path`, or anything that ever had that path, in the order in which it started.
    /// It reads `source`, and then what `again` makes of that.
    pub fn history_of<S: Source>(
        path: &str,
        mut source: S,
        again: impl FnOnce(S) -> Result<S>,
        window: Window,
    ) -> Result<(Vec<Self>, S)> {
        let (mut tree, mut holders) = (Tree::default(), HashSet::new());
        // A folder on the way can be moved.
        let (mut holder, mut handovers) = (None, HashSet::new());
        source.skip_payloads();
        while let Some(event) = source.next_event()? {
            if Tree::change_of(&event).is_some() {
                tree.observe(&event);
                let earlier = std::mem::replace(&mut holder, tree.object_at(path).ok());
                handovers.extend((earlier != holder).then_some(event.number));
                holders.extend(holder);
            }
        }
        if holders.is_empty() {
            return Err(Error::invalid(format_args!("nothing in the log has the path {path}")));
        }
        let (mut source, mut history) = (again(source)?, Vec::new());
        Self::each(&mut source, window, |seen| {
            if let Seen::Action(action) = seen
                && (action
                    .objects
                    .as_ref()
                    .is_none_or(|all| all.iter().any(|it| holders.contains(it)))
                    || handovers.contains(&action.event)
                    || action.path == path)
            {
                history.push(*action);
            }
            Ok(())
        })?;
        history.sort_by_key(|action| action.event);
        Ok((history, source))
    }

    fn new(id: u64, op: &'static str, event: &Event<'_>, attribution: &Attribution) -> Self {
        let (origin, stack) = attribution.issuer(&event.body);
        Self {
            id,
            op,
            sync: None,
            path: attribution.path(&event.body).unwrap_or_default(),
            to: None,
            offset_bytes: None,
            length_bytes: None,
            mode: None,
            writeback: false,
            injected: false,
            event: event.number,
            time_ns: event.time_ns,
            status: Outcome::Unfinished,
            error: None,
            transferred_bytes: None,
            latency_ns: None,
            origin,
            stack,
            mark: attribution.mark.clone(),
            end_event: None,
            queue: None,
            objects: None,
        }
    }

    pub(crate) fn of_start(
        event: &Event<'_>,
        start: &Start<'_>,
        attribution: &Attribution,
    ) -> Self {
        let (flags, first) = (start.flags, start.op.extents().first());
        Self {
            sync: (flags.fua || start.op == Op::Flush).then_some(flags.sync.name()),
            offset_bytes: match start.op {
                Op::Resize { size_bytes } => Some(size_bytes),
                _ => first.map(|extent| extent.offset_bytes),
            },
            length_bytes: first.map(|_| start.op.length_bytes()),
            writeback: flags.writeback,
            injected: flags.injected,
            queue: Some(flags.queue),
            objects: (!flags.sync.covers_all()).then(|| vec![flags.device]),
            ..Self::new(start.id, start.op.kind().name(), event, attribution)
        }
    }

    pub(crate) fn of_name(
        event: &Event<'_>,
        request: &NameRequest,
        attribution: &Attribution,
    ) -> Self {
        let (op, tree) = (&request.op, attribution.tree.as_ref());
        let new_name = op.to.as_ref().or(op.at.as_ref().filter(|_| op.kind == NameOpKind::Link));
        let folders = op.at.iter().chain(&op.to).map(|entry| entry.folder);
        let action = Self {
            to: (op.target.as_deref().map(path_text)).or_else(|| Some(tree?.entry_path(new_name?))),
            mode: op.mode.map(|mode| format!("{mode:o}")),
            time_ns: event.time_ns.map(|ns| ns.saturating_sub(request.duration_ns.unwrap_or(0))),
            latency_ns: request.duration_ns,
            injected: request.injected,
            objects: tree.map(|tree| tree.subjects(op).chain(folders).collect()),
            ..Self::new(request.id, op.kind.name(), event, attribution)
        };
        action.ended(event, request.status)
    }

    pub(crate) fn completed(
        self,
        event: &Event<'_>,
        complete: &iolog::Complete<'_>,
        ordering: Ordering,
    ) -> Self {
        Self {
            transferred_bytes: complete.transferred_bytes,
            latency_ns: event.duration_ns().filter(|_| ordering == Ordering::Paired),
            ..self.ended(event, complete.status)
        }
    }

    fn ended(self, event: &Event<'_>, status: Result<(), iolog::Errno>) -> Self {
        let end_event = Some(event.number);
        match status {
            Ok(()) => Self { status: Outcome::Ok, end_event, ..self },
            Err(iolog::Errno::ABANDONED) => self,
            Err(errno) => Self {
                status: Outcome::Failed,
                error: Some(errno.name_in_folder()),
                end_event,
                ..self
            },
        }
    }

    /// Whether it can have changed what the folder holds.
    pub fn is_change(&self) -> bool {
        let is_change =
            self.op.parse().map_or(self.op != NameOpKind::Close.name(), iolog::OpKind::is_change);
        is_change && self.status != Outcome::Failed
    }

    /// The bytes that it names, or that a resize leaves the file without.
    pub(crate) fn extent(&self) -> Option<Extent> {
        let offset_bytes = self.offset_bytes?;
        Some(Extent::new(offset_bytes, self.length_bytes.unwrap_or(u64::MAX - offset_bytes)))
    }
}

/// The call and its result, as in `write app.db 0+4096`.
impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_flush = self.op == Op::Flush.kind().name();
        write!(f, "{} {}", self.sync.filter(|_| is_flush).unwrap_or(self.op), self.path)?;
        self.to.iter().try_for_each(|to| write!(f, " -> {to}"))?;
        match (self.offset_bytes, self.length_bytes) {
            (Some(offset), Some(length)) => write!(f, " {offset}+{length}")?,
            (Some(size), None) => write!(f, " to {size}")?,
            _ => {}
        }
        self.mode.iter().try_for_each(|mode| write!(f, " mode {mode}"))?;
        match self.sync.filter(|_| !is_flush) {
            Some(sync) if sync == SyncKind::Data.name() => f.write_str(" dsync")?,
            Some(_) => f.write_str(" sync")?,
            None => {}
        }
        f.write_str(if self.writeback { " mapped" } else { "" })?;
        match (&self.error, self.status, self.transferred_bytes) {
            (Some(error), ..) if self.injected => write!(f, " = {error} (injected)"),
            (Some(error), ..) => write!(f, " = {error}"),
            (_, Outcome::Unfinished, _) => f.write_str(" = unfinished"),
            (.., Some(moved_bytes)) => write!(f, " = {moved_bytes}"),
            _ => Ok(()),
        }
    }
}
