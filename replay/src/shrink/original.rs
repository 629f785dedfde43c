//! A log in memory, with where each recorded read got its bytes from.

use iolog::internal::SizeTracker;
use iolog::{
    Body, Complete, Content, Context, Event, Exit, Extent, Fingerprint, Flags, Gap, Header, Op,
    Ordering, Pairing, RangeMap, Result, Source,
};

use crate::certainty::{Certainty, Effect};
use crate::job::Action;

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
    /// For a read: the bytes that the recording defines, each with the item that last changed it.
    pub(super) sources: RangeMap<Option<usize>>,
}

/// What can be dropped.
pub(super) enum Item {
    Request(Box<Request>),
    Mark(String),
}

impl Item {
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

/// An event, which names its item if it has one.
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
    pub(super) items: Vec<Item>,
    pub(super) lines: Vec<(Option<u64>, Line)>,
    /// Whether bytes that nothing has written can be taken for zeros.
    pub(super) is_base_blank: bool,
}

/// Follows a disk's size and who last changed each byte.
pub(super) struct Writers {
    pub(super) last: RangeMap<usize>,
    pub(super) size: SizeTracker,
}

impl Writers {
    pub(super) fn new(header: &Header) -> Self {
        Self { last: RangeMap::new(), size: SizeTracker::new(header) }
    }

    /// Returns whether the request lies within the disk.
    pub(super) fn start(&mut self, item: usize, op: &Op<'_>) -> bool {
        let size_bytes = self.size.size_bytes().unwrap_or(u64::MAX);
        self.size.start(item as u64, op);
        op.extents().iter().all(|extent| extent.end_bytes() <= size_bytes)
    }

    pub(super) fn complete(&mut self, item: usize, op: &Op<'_>, complete: &Complete<'_>) {
        self.size.complete(item as u64, complete);
        match (op, complete.transferred_bytes) {
            _ if complete.status.is_err() || !op.kind().is_change() => {}
            (Op::Resize { size_bytes }, _) => {
                self.last.insert(Extent::between(*size_bytes, u64::MAX), item)
            }
            (Op::Write(extent) | Op::WriteZeroes { extent, .. }, Some(moved_bytes)) => {
                self.last.insert(Extent::new(extent.offset_bytes, moved_bytes), item);
            }
            _ => op.extents().iter().for_each(|&extent| self.last.insert(extent, item)),
        }
    }
}

struct Loader {
    original: Original,
    writers: Writers,
    certainty: Certainty,
    open: Pairing<(usize, crate::certainty::Open)>,
}

impl Original {
    pub(super) fn load(source: &mut dyn Source) -> Result<Self> {
        let header = source.header().clone();
        let is_made_up = ["iolog.fuzz", "iolog.generate.seed"]
            .iter()
            .any(|key| header.metadata_value(key).is_some());
        let is_base_blank = !header.cut
            && (is_made_up || Fingerprint::of_base(&header).is_some_and(|base| base.is_blank()));
        let (writers, original) = (
            Writers::new(&header),
            Self { header, items: Vec::new(), lines: Vec::new(), is_base_blank },
        );
        let mut loader =
            Loader { original, writers, certainty: Certainty::new(true), open: Pairing::new() };
        while let Some(event) = source.next_event()? {
            let line = loader.take(&event)?;
            loader.original.lines.extend(line.map(|line| (event.time_ns, line)));
        }
        Ok(loader.original)
    }
}

impl Loader {
    fn take(&mut self, event: &Event<'_>) -> Result<Option<Line>> {
        let (items, index) = (&mut self.original.items, self.original.lines.len());
        Ok(Some(match event.body {
            Body::Start(start) => {
                if self.original.header.ordering != Ordering::StartsOnly {
                    self.open.start(
                        start.id,
                        (items.len(), self.certainty.start(index as u64, &start.op).0),
                    )?;
                }
                items.push(Item::Request(Box::new(Request {
                    id: start.id,
                    action: Action::of(&start.op),
                    flags: start.flags,
                    stack: start.stack,
                    completion: None,
                    payload: Kept::of(start.content),
                    did_fit: self.writers.start(items.len(), &start.op),
                    disk_size_bytes: self.writers.size.size_bytes(),
                    sources: RangeMap::new(),
                })));
                Line::Start(items.len() - 1)
            }
            Body::Complete(complete) => return Ok(self.complete(&complete, index as u64)),
            Body::Mark(name) => {
                items.push(Item::Mark(name.to_owned()));
                Line::Mark(items.len() - 1)
            }
            Body::Gap(gap) => {
                self.certainty.forget(index as u64);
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
        let (item, open) = self.open.complete(complete.id)?;
        let Item::Request(request) = &mut self.original.items[item] else { return None };
        if let Some(read) = complete
            .extent()
            .filter(|_| complete.content != Content::None && complete.status.is_ok())
        {
            request.payload = Kept::of(complete.content);
            for run in self.certainty.defined_for(&open, read) {
                self.writers
                    .last
                    .cover(run)
                    .for_each(|(part, writer)| request.sources.insert(part, writer.copied()));
            }
        }
        self.certainty.complete(&open, number, request.effect(complete));
        self.writers.complete(item, &request.action.op(), complete);
        let mut kept = Complete::new(complete.id, complete.status);
        (kept.transferred_bytes, kept.foreign_status) =
            (complete.transferred_bytes, complete.foreign_status);
        request.completion = Some(kept);
        Some(Line::Complete(item))
    }
}

impl Request {
    pub(super) fn effect(&self, complete: &Complete<'_>) -> Effect {
        match (&self.action, complete.status, complete.transferred_bytes) {
            (Action::Discard(_), ..) | (_, Err(_), _) => Effect::Unknown,
            (Action::Write(..) | Action::WriteZeroes { .. }, _, Some(length_bytes)) => {
                Effect::Known { length_bytes }
            }
            _ => Effect::Known { length_bytes: u64::MAX },
        }
    }
}
