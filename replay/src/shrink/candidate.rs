//! A smaller log: some of the original's entries, with shorter ranges.

use std::collections::{HashMap, HashSet};

use iolog::{Body, Content, Event, Extent, Op, OpKind, RangeMap, Result, Sink, Start, Writer};

use super::original::{DiskState, Entry, Kept, Line, Original, Request};
use crate::request::job::Action;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Choice {
    pub(super) entry: usize,
    /// Parts of the entry's own.
    pub(super) extents: Vec<Extent>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Candidate {
    pub(super) kept: Vec<Choice>,
}

impl Choice {
    fn op<'a>(&'a self, request: &'a Request) -> Op<'a> {
        match request.action.op() {
            Op::Read(_) => Op::Read(self.extents[0]),
            Op::Write(_) => Op::Write(self.extents[0]),
            Op::Discard(_) => Op::Discard(&self.extents),
            Op::WriteZeroes { may_unmap, .. } => {
                Op::WriteZeroes { extent: self.extents[0], may_unmap }
            }
            op @ (Op::Flush | Op::Resize { .. }) => op,
        }
    }
}

impl Candidate {
    pub(super) fn whole(original: &Original) -> Self {
        let extents = |entry: &Entry| {
            entry.request().map_or(Vec::new(), |request| request.action.op().extents().to_vec())
        };
        Self {
            kept: original
                .entries
                .iter()
                .enumerate()
                .map(|(entry, own)| Choice { entry, extents: extents(own) })
                .collect(),
        }
    }

    pub(super) fn requests(&self, original: &Original) -> u64 {
        self.kept.iter().filter_map(|choice| original.entries[choice.entry].request()).count()
            as u64
    }

    /// The native log, or `None` if a dropped resize has left a request outside the disk.
    pub(super) fn write(&self, original: &Original) -> Result<Option<Vec<u8>>> {
        let choices: HashMap<_, _> =
            self.kept.iter().map(|choice| (choice.entry, choice)).collect();
        let chosen =
            |entry: &usize| Some((*choices.get(entry)?, original.entries[*entry].request()?));
        let origins: HashSet<_> =
            choices.keys().filter_map(|entry| chosen(entry)?.1.flags.origin).collect();
        let stacks: HashSet<_> =
            choices.keys().filter_map(|entry| chosen(entry)?.1.stack).collect();
        let mut writer = Writer::new(Vec::new(), &original.header)?;
        let mut disk = DiskState::new(&original.header);
        for (number, (time_ns, line)) in (0..).zip(&original.lines) {
            let payload;
            let body = match line {
                Line::Start(entry) => {
                    let Some((choice, request)) = chosen(entry) else { continue };
                    let op = choice.op(request);
                    let fits = disk.start(*entry, number, &op);
                    // A read that met the end must meet it in the same place.
                    let moves_end = !request.did_fit
                        && op.kind() == OpKind::Read
                        && disk.size.size_bytes() != request.disk_size_bytes;
                    if (!fits && request.did_fit) || moves_end {
                        return Ok(None);
                    }

                    let content = match (&request.action, &request.payload) {
                        (Action::Write(whole, _), Kept::Data(data)) => {
                            Content::Data(&data[choice.extents[0].within(*whole)])
                        }
                        (Action::Write(..), Kept::Digests(digests)) => Content::Digests(digests),
                        _ => Content::None,
                    };
                    let mut start = Start::new(request.id, op, request.flags, content);
                    start.stack = request.stack;
                    Body::Start(start)
                }
                Line::Complete(entry) => {
                    let Some(((choice, request), mut complete)) =
                        chosen(entry).and_then(|found| Some((found, found.1.completion?)))
                    else {
                        continue;
                    };
                    let runs = disk.complete(*entry, number, &choice.op(request), &complete);
                    if let Action::Read(whole, _) = request.action {
                        let moved = |extent: Extent| {
                            Extent::new(
                                extent.offset_bytes,
                                complete.transferred_bytes.unwrap_or(extent.length_bytes),
                            )
                        };
                        let mut defined = RangeMap::new();
                        runs.into_iter().for_each(|run| defined.insert(run, ()));
                        payload = Reread {
                            defined,
                            original,
                            writers: disk.last.ranges(),
                            read: request,
                            recorded: moved(whole),
                        }
                        .payload(moved(choice.extents[0]));
                        complete.content = match &payload {
                            Some(Kept::Data(data)) => Content::Data(data),
                            Some(Kept::Digests(digests)) => Content::Digests(digests),
                            _ => Content::None,
                        };
                    }

                    Body::Complete(complete)
                }
                Line::Mark(entry) => match &original.entries[*entry] {
                    Entry::Mark(name) if choices.contains_key(entry) => Body::Mark(name),
                    _ => continue,
                },
                Line::Context(context) if !origins.contains(&context.id) => continue,
                Line::Context(context) => Body::Context(context),
                Line::Stack(stack) if !stacks.contains(&stack.id) => continue,
                Line::Stack(stack) => Body::Stack(stack),
                // It stays, because reads after it may be of bytes that the log cannot account for.
                Line::Gap(gap) => {
                    disk.defined_bytes.forget(number);
                    Body::Gap(*gap)
                }
                Line::Exit(exit) => Body::Exit(*exit),
                Line::Doubt(text) => Body::Doubt(text),
            };
            writer.write_event(&Event::new(*time_ns, body))?;
        }
        writer.finish()?;
        Ok(Some(writer.into_inner()))
    }
}

/// Works out what a recorded read would have returned among the writes that are left.
struct Reread<'a> {
    original: &'a Original,
    writers: &'a RangeMap<usize>,
    read: &'a Request,
    /// What its payload covers.
    recorded: Extent,
    /// Elsewhere it could have returned anything, so what it recorded stands.
    defined: RangeMap<()>,
}

impl Reread<'_> {
    fn payload(&self, extent: Extent) -> Option<Kept> {
        let block = self.original.header.digest_block;
        match &self.read.payload {
            Kept::None => None,
            Kept::Data(_) => self.bytes(extent).map(Kept::Data),
            Kept::Digests(digests) => {
                let size_bytes = block.size_bytes();
                let digest = |part: Extent| {
                    let index =
                        part.offset_bytes / size_bytes - self.recorded.offset_bytes / size_bytes;
                    let was = Extent::new(part.offset_bytes / size_bytes * size_bytes, size_bytes)
                        .overlap(self.recorded);
                    if was == Some(part) && self.runs(part).all(|run| run.2) {
                        return Some(digests[index as usize]);
                    }
                    self.bytes(part).map(|bytes| iolog::digest(&bytes))
                };
                extent.blocks(size_bytes).map(digest).collect::<Option<_>>().map(Kept::Digests)
            }
        }
    }

    /// Each run of `extent` with its last writer now, and whether what was recorded stands there.
    fn runs(&self, extent: Extent) -> impl Iterator<Item = (Extent, Option<usize>, bool)> {
        self.writers.cover(extent).flat_map(move |(run, writer)| {
            let writer = writer.copied();
            self.read.sources.cover(run).flat_map(move |(part, then)| {
                self.defined.cover(part).map(move |(piece, now)| {
                    (piece, writer, now.is_none() || then == Some(&writer))
                })
            })
        })
    }

    fn bytes(&self, extent: Extent) -> Option<Vec<u8>> {
        let mut bytes = vec![0; extent.length_bytes as usize];
        for (run, writer, is_as_recorded) in self.runs(extent) {
            let writer = writer.and_then(|entry| self.original.entries[entry].request());
            let source = match (
                &self.read.payload,
                writer.map(|writer| (&writer.action, &writer.payload)),
            ) {
                (Kept::Data(data), _) if is_as_recorded => &data[run.within(self.recorded)],
                (_, Some((Action::Write(whole, _), Kept::Data(data)))) => &data[run.within(*whole)],
                (_, Some((Action::Write(..), _))) => return None,
                (_, None) if !self.original.is_base_blank => return None,
                _ => continue,
            };
            bytes[run.within(extent)].copy_from_slice(source);
        }
        Some(bytes)
    }
}
