//! Random histories of a tiny disk, and what they mean, worked out byte by byte in the plainest way.

use iolog::{
    Body, Complete, Content, Errno, Event, Extent, Flags, Gap, Header, Op, OpKind, Payload, Sink,
    Start, Writer,
};
use rand::RngExt;

use crate::support::rng;

pub(super) const FIRST_SIZE_BYTES: u64 = 16;
/// No request reaches past this.
pub(super) const MAX_SIZE_BYTES: u64 = 24;
const NEVER: u64 = u64::MAX;

#[derive(Clone, Debug)]
pub(super) struct Request {
    pub(super) id: u64,
    pub(super) kind: OpKind,
    /// For a resize, it begins at the new size.
    pub(super) extent: Extent,
    pub(super) fua: bool,
    pub(super) started: u64,
    pub(super) completed: u64,
    pub(super) has_failed: bool,
    pub(super) short_bytes: Option<u64>,
}

impl Request {
    pub(super) fn has_succeeded(&self) -> bool {
        self.completed != NEVER && !self.has_failed
    }

    pub(super) fn is_unfinished(&self) -> bool {
        self.completed == NEVER
    }

    pub(super) fn names(&self, byte: u64) -> bool {
        (self.extent.offset_bytes..self.extent.end_bytes()).contains(&byte)
    }

    pub(super) fn moves(&self, byte: u64) -> bool {
        self.names(byte) && byte - self.extent.offset_bytes < self.short_bytes.unwrap_or(NEVER)
    }

    pub(super) fn is_in_flight_with(&self, other: &Self) -> bool {
        self.started < other.completed && other.started < self.completed
    }
}

#[derive(Debug)]
pub(super) struct History {
    /// In start order. A write's bytes are all its id.
    pub(super) requests: Vec<Request>,
    pub(super) gaps: Vec<u64>,
    pub(super) events: u64,
}

impl History {
    /// The history, and its log.
    pub(super) fn random(seed: u64) -> (Self, Vec<u8>) {
        use OpKind::{Discard, Flush, Read, Resize, Write, WriteZeroes};
        let (mut rng, mut header) = (rng(seed), Header::default());
        (header.disk_size_bytes, header.write_payload) = (Some(FIRST_SIZE_BYTES), Payload::Data);
        let mut log = Writer::new(Vec::new(), &header).unwrap();
        let (mut history, mut open) =
            (Self { requests: Vec::new(), gaps: Vec::new(), events: 0 }, Vec::<usize>::new());
        while history.requests.len() < 9 || (!open.is_empty() && rng.random_ratio(9, 10)) {
            let (number, id) = (history.events, history.requests.len() as u64 + 1);
            let mut write = |body: Body<'_>| log.write_event(&Event::new(None, body)).unwrap();
            if rng.random_ratio(1, 80) {
                history.gaps.push(number);
                write(Body::Gap(Gap::new(None)));
            } else if !open.is_empty() && (id > 9 || rng.random_ratio(3, 5)) {
                let request =
                    &mut history.requests[open.swap_remove(rng.random_range(..open.len()))];
                (request.completed, request.has_failed) = (number, rng.random_ratio(1, 8));
                if request.kind == Write && !request.has_failed && rng.random_ratio(1, 5) {
                    request.short_bytes = Some(rng.random_range(..request.extent.length_bytes));
                }
                let status = if request.has_failed { Err(Errno::EIO) } else { Ok(()) };
                let mut complete = Complete::new(request.id, status);
                complete.transferred_bytes = request.short_bytes;
                write(Body::Complete(complete));
            } else {
                let kinds =
                    [Read, Write, Write, Write, Write, Flush, Flush, Discard, WriteZeroes, Resize];
                let kind = kinds[rng.random_range(..kinds.len())];
                // Only a write may reach past the end, which is never below byte 8.
                let end_bytes = if kind == Write { MAX_SIZE_BYTES } else { 8 };
                let offset_bytes = rng.random_range(..end_bytes);
                let extent = match kind {
                    Flush => Extent::default(),
                    Resize => Extent::between(rng.random_range(8..MAX_SIZE_BYTES), NEVER),
                    _ => {
                        Extent::between(offset_bytes, rng.random_range(offset_bytes..end_bytes) + 1)
                    }
                };
                let (ranges, data) = ([extent], [id as u8; MAX_SIZE_BYTES as usize]);
                let (op, content) = match kind {
                    Read => (Op::Read(extent), Content::None),
                    Write => {
                        (Op::Write(extent), Content::Data(&data[..extent.length_bytes as usize]))
                    }
                    Flush => (Op::Flush, Content::None),
                    Discard => (Op::Discard(&ranges), Content::None),
                    WriteZeroes => (Op::WriteZeroes { extent, may_unmap: true }, Content::None),
                    Resize => (Op::Resize { size_bytes: extent.offset_bytes }, Content::None),
                };
                let fua = kind == Write && rng.random_ratio(1, 5);
                write(Body::Start(Start::new(id, op, Flags::ASYNC.with_fua(fua), content)));
                open.push(history.requests.len());
                let (started, completed) = (number, NEVER);
                let (has_failed, short_bytes) = (false, None);
                history.requests.push(Request {
                    id,
                    kind,
                    extent,
                    fua,
                    started,
                    completed,
                    has_failed,
                    short_bytes,
                });
            }
            history.events += 1;
        }
        log.finish().unwrap();
        (history, log.into_inner())
    }

    pub(super) fn ids(&self, test: impl Fn(&Request) -> bool) -> Vec<u64> {
        self.requests.iter().filter(|request| test(request)).map(|request| request.id).collect()
    }

    pub(super) fn changes(&self) -> impl DoubleEndedIterator<Item = &Request> {
        self.requests.iter().filter(|request| request.kind.is_change())
    }

    /// The disk after the requests that start before this event, in start order, less those that failed.
    pub(super) fn image_before(&self, event: u64) -> Vec<u8> {
        let mut image = vec![0; FIRST_SIZE_BYTES as usize];
        for change in self.changes().filter(|change| change.started < event && !change.has_failed) {
            if change.kind == OpKind::Resize {
                image.resize(change.extent.offset_bytes as usize, 0);
                continue;
            }
            for byte in (0..MAX_SIZE_BYTES).filter(|&byte| change.moves(byte)) {
                image.resize(image.len().max(byte as usize + 1), 0);
                image[byte as usize] =
                    if change.kind == OpKind::Write { change.id as u8 } else { 0 };
            }
        }
        image
    }

    /// It had FUA, or a flush that started after it succeeded before any flush failed.
    pub(super) fn is_durable(&self, change: &Request) -> bool {
        let flushes = || self.requests.iter().filter(|flush| flush.kind == OpKind::Flush);
        let failures =
            flushes().filter(|flush| flush.has_failed && flush.completed > change.completed);
        let lost_at = failures.map(|flush| flush.completed).min().unwrap_or(NEVER);
        let covers =
            |flush: &Request| flush.started > change.completed && flush.completed < lost_at;
        change.has_succeeded()
            && change.kind != OpKind::Discard
            && (change.fua || flushes().any(covers))
    }

    /// The change whose bytes the real disk is sure to hold here at the end, if there is one.
    pub(super) fn sure_writer(&self, byte: u64) -> Option<&Request> {
        let last = self.changes().rfind(|change| change.moves(byte))?;
        let is_alone = (self.changes()).all(|other| {
            other.id == last.id || !other.names(byte) || !other.is_in_flight_with(last)
        });
        let is_seen = self.gaps.iter().all(|&gap| gap < last.started);
        (last.has_succeeded() && last.kind != OpKind::Discard && is_alone && is_seen)
            .then_some(last)
    }
}
