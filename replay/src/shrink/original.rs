//! A log in memory, with where each recorded read got its bytes from.

use std::collections::HashMap;

use iolog::state::{DefinedBytes, Footprint, LastWriters, OpenRequest, Outcome, SizeTracker};
use iolog::{
    Body, Complete, Content, Context, Event, Exit, Extent, Fingerprint, Flags, Gap, Header, Op,
    Ordering, Pairing, RangeMap, Result, Source,
};

use crate::request::job::Action;

/// An owned [`Content`].
pub(super) enum Kept {
    None,
    Digests(Vec<u64>),
    Data(Vec<u8>),
}

impl Kept {
    fn of(content: Content<'_>) -> Self {
        match content {
            Content::Digests(digests) => Self::Digests(digests.to_vec()),
            Content::Data(data) => Self::Data(data.to_vec()),
            _ => Self::None,
        }
    }
}

pub(super) struct Request {
    pub(super) id: u64,
    pub(super) action: Action,
    pub(super) flags: Flags,
    pub(super) stack: Option<u32>,
    /// Without its payload.
    pub(super) completion: Option<Complete<'static>>,
    pub(super) payload: Kept,
    /// Whether it lay within the disk.
    pub(super) did_fit: bool,
    pub(super) disk_size_bytes: Option<u64>,
    /// For a read: the bytes that the recording defines, each with the entry that last changed it.
    pub(super) sources: RangeMap<Option<usize>>,
}

/// What can be dropped.
pub(super) enum Entry {
    Request(Box<Request>),
    Mark(String),
}

impl Entry {
    pub(super) fn request(&self) -> Option<&Request> {
        if let Self::Request(request) = self { Some(request) } else { None }
    }

    /// The steps in which it can be shortened, if it can. Whole sectors stay whole sectors.
    pub(super) fn unit_bytes(&self) -> Option<u64> {
        let request = self.request()?;
        let is_short =
            request.completion.is_some_and(|complete| complete.transferred_bytes.is_some());
        let is_digested_write =
            matches!((&request.action, &request.payload), (Action::Write(..), Kept::Digests(_)));
        let bits = request
            .action
            .op()
            .extents()
            .iter()
            .fold(0, |bits, extent| bits | extent.offset_bytes | extent.length_bytes);
        (!is_short && !is_digested_write).then_some(if bits.is_multiple_of(512) { 512 } else { 1 })
    }
}

/// An event, which names its entry if it has one.
pub(super) enum Line {
    Start(usize),
    Complete(usize),
    Mark(usize),
    Gap(Gap),
    Context(Context),
    Stack(iolog::Stack),
    Exit(Exit),
    Doubt(String),
}

pub(super) struct Original {
    pub(super) header: Header,
    pub(super) entries: Vec<Entry>,
    pub(super) lines: Vec<(Option<u64>, Line)>,
    /// Whether bytes that nothing has written can be taken for zeros.
    pub(super) is_base_blank: bool,
}

/// What a log has made of the disk so far, for the original and for each smaller one alike.
#[derive(Default)]
pub(super) struct DiskState {
    /// By entry.
    pub(super) last: LastWriters<usize>,
    pub(super) size: SizeTracker,
    pub(super) defined_bytes: DefinedBytes,
    has_completions: bool,
    open: HashMap<usize, OpenRequest>,
}

impl DiskState {
    pub(super) fn new(header: &Header) -> Self {
        let has_completions = header.ordering != Ordering::StartsOnly;
        Self { size: SizeTracker::new(header), has_completions, ..Self::default() }
    }

    /// Returns whether the request lies within the disk.
    pub(super) fn start(&mut self, entry: usize, number: u64, op: &Op<'_>) -> bool {
        let size_bytes = self.size.size_bytes().unwrap_or(u64::MAX);
        self.size.start(entry as u64, op);
        if self.has_completions {
            self.open.insert(entry, self.defined_bytes.start(number, op));
        }
        op.extents().iter().all(|extent| extent.end_bytes() <= size_bytes)
    }

    /// For a read, returns the runs of what it moved that the log defines.
    pub(super) fn complete(
        &mut self,
        entry: usize,
        number: u64,
        op: &Op<'_>,
        complete: &Complete<'_>,
    ) -> Vec<Extent> {
        let Some(open) = self.open.remove(&entry) else { return Vec::new() };
        let (footprint, outcome) = (Footprint::of(op), Outcome::of(complete));
        let mut defined = Vec::new();
        if op.kind().is_change() {
            self.size.complete(entry as u64, complete);
            self.last.complete(&footprint, outcome, entry);
        } else {
            defined.extend(
                footprint
                    .moved(outcome)
                    .flat_map(|read| self.defined_bytes.defined_for(&open, read)),
            );
        }
        self.defined_bytes.complete(&open, number, outcome, true);
        defined
    }
}

struct Loader {
    original: Original,
    disk: DiskState,
    open: Pairing<usize>,
}

impl Original {
    pub(super) fn load(source: &mut dyn Source) -> Result<Self> {
        let header = source.header().clone();
        let is_made_up = ["iolog.fuzz", "iolog.generate.seed"]
            .iter()
            .any(|key| header.metadata_value(key).is_some());
        let is_base_blank = !header.cut
            && (is_made_up || Fingerprint::of_base(&header).is_some_and(|base| base.is_blank()));
        let (disk, open) = (DiskState::new(&header), Pairing::new());
        let original = Self { header, entries: Vec::new(), lines: Vec::new(), is_base_blank };
        let mut loader = Loader { original, disk, open };
        while let Some(event) = source.next_event()? {
            iolog::state::require_one_disk(&event)?;
            let line = loader.take(&event)?;
            loader.original.lines.extend(line.map(|line| (event.time_ns, line)));
        }
        Ok(loader.original)
    }
}

impl Loader {
    fn take(&mut self, event: &Event<'_>) -> Result<Option<Line>> {
        let (entries, index) = (&mut self.original.entries, self.original.lines.len());
        Ok(Some(match event.body {
            Body::Start(start) => {
                if self.original.header.ordering != Ordering::StartsOnly {
                    self.open.start(start.id, entries.len())?;
                }
                entries.push(Entry::Request(Box::new(Request {
                    id: start.id,
                    action: Action::of(&start.op),
                    flags: start.flags,
                    stack: start.stack,
                    completion: None,
                    payload: Kept::of(start.content),
                    did_fit: self.disk.start(entries.len(), index as u64, &start.op),
                    disk_size_bytes: self.disk.size.size_bytes(),
                    sources: RangeMap::new(),
                })));
                Line::Start(entries.len() - 1)
            }
            Body::Complete(complete) => return Ok(self.complete(&complete, index as u64)),
            Body::Mark(name) => {
                entries.push(Entry::Mark(name.to_owned()));
                Line::Mark(entries.len() - 1)
            }
            Body::Gap(gap) => {
                self.disk.defined_bytes.forget(index as u64);
                Line::Gap(gap)
            }
            Body::Context(context) => Line::Context(context.clone()),
            Body::Stack(stack) => Line::Stack(stack.clone()),
            Body::Exit(exit) => Line::Exit(exit),
            Body::Doubt(text) => Line::Doubt(text.to_owned()),
            _ => return Ok(None),
        }))
    }

    fn complete(&mut self, complete: &Complete<'_>, number: u64) -> Option<Line> {
        let entry = self.open.complete(complete.id)?;
        let Entry::Request(request) = &mut self.original.entries[entry] else { return None };
        let defined = self.disk.complete(entry, number, &request.action.op(), complete);
        if complete.content != Content::None && complete.status.is_ok() && complete.start.is_some()
        {
            request.payload = Kept::of(complete.content);
            for (part, writer) in
                defined.into_iter().flat_map(|run| self.disk.last.ranges().cover(run))
            {
                request.sources.insert(part, writer.copied());
            }
        }
        let mut kept = Complete::new(complete.id, complete.status);
        (kept.transferred_bytes, kept.foreign_status) =
            (complete.transferred_bytes, complete.foreign_status);
        request.completion = Some(kept);
        Some(Line::Complete(entry))
    }
}
