//! Makes requests of block-layer records, which have no ids and are matched by their ranges.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use iolog::{Extent, Flags, OpKind, Pairing, Result, limits};

use super::pieces::{Key, Piece, Pieces, slot_of};
use super::unissued::Unissued;
use super::{Level, Name, Record, Step, context_of};
use crate::assembly::{Decoded, Found, Request, status};

/// How many events a repeated issue may wait for a completion of its own.
const MAX_WAIT_EVENTS: u64 = 1 << 15;
/// A request whose range is asked for again has lost its completion if it is this many times older
/// than the slowest so far, or this old in any case.
const OVERDUE_FACTOR: u64 = 10;
const OVERDUE_NS: u64 = 1_000_000_000;
/// A requeued request can wait this long for a fast device that is busy.
const REQUEUE_NS: u64 = 50_000_000;
const MAX_CPUS: u64 = 1 << 16;
const MAX_CONTEXTS: usize = 1 << 16;
const SUBMITTER_SLOTS: usize = 1 << 10;

/// The kind and offset of what was queued, and the pid and name of who did.
type Submitter = (OpKind, u64, Option<u32>, Name);

struct Open {
    left_bytes: u64,
    errno: u16,
    /// Whether the request before it is the flush that it asked for.
    flushes_first: bool,
    fua: bool,
}

#[derive(Default)]
struct Counts {
    unmatched: u64,
    repeats: u64,
    commands: u64,
    gaps: u64,
    unnamed: u64,
    late_completions: u64,
    unissued: u64,
    overdue: u64,
}

/// What the pairers of a trace's devices have in common.
#[derive(Default)]
pub(super) struct Common {
    last_id: u64,
    contexts: HashMap<u32, Name>,
    last_context: Option<(u32, Name)>,
    counts: Counts,
}

/// Pairs the records of one device.
pub(super) struct Pairer {
    /// The one that is at work has it.
    pub(super) common: Common,
    device: u32,
    level: Level,
    is_paired: bool,
    has_issues: bool,
    has_requeues: bool,
    last_id_before_gap: u64,
    open: Pairing<Open>,
    pieces: Pieces,
    /// Ranges that get a completion only if no other wants it.
    overdue: BTreeMap<Key, Piece>,
    slowest_ns: Option<u64>,
    unissued: Unissued,
    /// Requests whose data is written, but whose emulated flush has not ended, by offset and id.
    flushing: BTreeSet<(u64, u64)>,
    /// How many issues to pass over, for each kind and offset.
    requeued: HashMap<(OpKind, u64), u64>,
    undecided: VecDeque<(u64, Key)>,
    /// For each CPU, its last sequence number and the remaps since.
    sequences: Vec<(u32, u32)>,
    /// Who last queued an offset. An issue often runs in a kernel worker instead.
    submitters: Vec<Option<Submitter>>,
}

impl Pairer {
    pub(super) fn new(level: Level, is_paired: bool, has_issues: bool, device: u32) -> Self {
        Self {
            common: Common::default(),
            device,
            level,
            is_paired,
            has_issues,
            has_requeues: false,
            last_id_before_gap: 0,
            open: Pairing::new(),
            pieces: Pieces::new(),
            overdue: BTreeMap::new(),
            slowest_ns: None,
            unissued: Unissued::new(is_paired, device),
            flushing: BTreeSet::new(),
            requeued: HashMap::new(),
            undecided: VecDeque::new(),
            sequences: Vec::new(),
            submitters: vec![None; SUBMITTER_SLOTS],
        }
    }

    /// Whether this record can end a request of that level.
    #[inline]
    pub(super) fn is_completion(record: &Record, level: Level) -> bool {
        let is_device_flush = record.kind == Some(OpKind::Flush) && !record.is_write;
        match (record.step, level) {
            (Step::Complete | Step::Done, Level::Device) => record.is_request(),
            (Step::Complete | Step::CompleteBio, Level::Queue) => {
                record.kind.is_some() && !is_device_flush
            }
            _ => false,
        }
    }

    #[inline]
    pub(super) fn take(&mut self, record: &Record, found: &mut Found) -> Result<()> {
        self.check_sequence(record, found)?;
        self.expire_old(found);
        if self.level == Level::Device
            && self.unissued.take(record, &mut self.common.last_id, found)
        {
            return Ok(());
        }
        match (record.step, self.level, record.kind) {
            (Step::Lost, ..) => self.gap(record, record.extent.length_bytes, found),
            (Step::Issue, Level::Device, None) | (Step::Queue, Level::Queue, None) => {
                self.common.counts.commands += 1;
            }
            (_, _, Some(kind)) if Self::is_completion(record, self.level) => {
                self.complete(record, kind, found)?;
            }
            _ if !record.is_request() => {}
            (Step::Issue, Level::Device, Some(kind)) | (Step::Queue, Level::Queue, Some(kind)) => {
                self.start(record, kind, found)?;
            }
            (Step::Queue, Level::Device, Some(kind)) => {
                let offset_bytes = record.extent.offset_bytes;
                *self.submitter(offset_bytes) = Some((kind, offset_bytes, record.pid, record.name));
            }
            (Step::Requeue, Level::Device, Some(kind)) => self.requeue(record, kind)?,
            _ => {}
        }
        Ok(())
    }

    /// Settles what has held up the events behind it for too long.
    #[inline]
    pub(super) fn expire_old(&mut self, found: &mut Found) {
        let too_old = found.next_place().saturating_sub(MAX_WAIT_EVENTS);
        if !self.undecided.is_empty() {
            self.expire(too_old, found);
        }
        self.unissued.expire(too_old, &mut self.common.last_id, found);
    }

    /// Events were lost, and this device's may be among them.
    pub(super) fn distrust_open(&mut self) {
        self.last_id_before_gap = self.common.last_id;
        self.requeued.clear();
    }

    #[inline(always)]
    fn submitter(&mut self, offset_bytes: u64) -> &mut Option<Submitter> {
        &mut self.submitters[slot_of(offset_bytes, SUBMITTER_SLOTS)]
    }

    #[inline(always)]
    fn check_sequence(&mut self, record: &Record, found: &mut Found) -> Result<()> {
        if record.sequence == 0 {
            return Ok(());
        }
        let cpu = record.cpu as usize;
        if cpu >= self.sequences.len() {
            limits::check(cpu as u64 + 1, MAX_CPUS, "CPUs")?;
            self.sequences.resize(cpu + 1, (0, 0));
        }
        let (last, remaps) = self.sequences[cpu];
        let ahead = record.sequence.wrapping_sub(last);
        if record.step == Step::Remap {
            self.sequences[cpu].1 = remaps.saturating_add(1);
        } else if last == 0 || ahead.cast_signed() > 0 {
            self.sequences[cpu] = (record.sequence, 0);
            if last != 0 && ahead - 1 > remaps {
                self.gap(record, (ahead - 1 - remaps).into(), found);
            }
        }
        Ok(())
    }

    #[cold]
    fn gap(&mut self, record: &Record, lost_events: u64, found: &mut Found) {
        self.distrust_open();
        self.common.counts.gaps += 1;
        found.push(Some(record.time_ns), Decoded::Gap((lost_events > 0).then_some(lost_events)));
    }

    #[cold]
    fn requeue(&mut self, record: &Record, kind: OpKind) -> Result<()> {
        self.has_requeues = true;
        let offset_bytes = record.extent.offset_bytes;
        // If its first issue came before the capture, the next one is the first that is seen.
        if !self.is_paired || self.pieces.oldest_at(kind, offset_bytes).is_some() {
            limits::check(self.requeued.len() as u64, limits::OPEN_REQUESTS, "requeued requests")?;
            *self.requeued.entry((kind, offset_bytes)).or_default() += 1;
        }
        Ok(())
    }

    /// Uses up a requeue of this range, if there is one.
    #[inline]
    fn was_requeued(&mut self, place: (OpKind, u64)) -> bool {
        let Some(count) = self.requeued.get_mut(&place) else { return false };
        *count -= 1;
        if *count == 0 {
            self.requeued.remove(&place);
        }
        true
    }

    #[inline]
    fn start(&mut self, record: &Record, kind: OpKind, found: &mut Found) -> Result<()> {
        let (extent, time_ns) = (record.extent, Some(record.time_ns));
        if self.was_requeued((kind, extent.offset_bytes)) {
            return Ok(());
        }
        self.common.counts.unnamed += u64::from(record.is_unnamed && kind == OpKind::WriteZeroes);
        let may_be_repeat = self.may_be_repeat(record, kind);
        let flags =
            Flags::ASYNC.with_device(self.device).with_origin(self.origin(record, kind, found));
        if record.flushes_first {
            self.common.last_id += 1;
            let flush = Request::new(OpKind::Flush, Extent::default(), flags);
            found.push(time_ns, Decoded::Start(self.common.last_id, flush));
        }
        self.common.last_id += 1;
        let (id, fua) = (self.common.last_id, record.fua && kind != OpKind::Flush);
        let request = Request::new(kind, extent, flags.with_fua(fua));
        let key = (kind, extent.offset_bytes, id);
        let undecided_at = may_be_repeat.then(|| found.next_place());
        self.undecided.extend(undecided_at.map(|place| (place, key)));
        match may_be_repeat {
            true => found.push(time_ns, Decoded::Undecided(id, request)),
            false => found.push(time_ns, Decoded::Start(id, request)),
        }
        if self.is_paired {
            let (left_bytes, flushes_first) = (extent.length_bytes, record.flushes_first);
            self.open.start(id, Open { left_bytes, errno: 0, flushes_first, fua })?;
            self.pieces.push(
                key,
                Piece { started_ns: record.time_ns, length_bytes: left_bytes, undecided_at },
            );
        }
        Ok(())
    }

    /// Whether this start may be only another issue of an open request. One with the same range that
    /// has probably lost its completion is set aside, so that it does not take this request's.
    #[inline(always)]
    fn may_be_repeat(&mut self, record: &Record, kind: OpKind) -> bool {
        let Extent { offset_bytes, length_bytes } = record.extent;
        let is_twin =
            |_, piece: Piece| piece.length_bytes == length_bytes && piece.undecided_at.is_none();
        loop {
            let Some((key, twin)) = self.pieces.find(kind, offset_bytes, is_twin) else {
                return false;
            };
            // A repeat is not queued again.
            let is_queued = kind != OpKind::Flush
                && self.submitter(offset_bytes).is_some_and(|s| (s.0, s.1) == (kind, offset_bytes));
            let may_be_repeat = self.level == Level::Device
                && self.has_issues
                && !(is_queued || self.has_requeues || record.flushes_first);
            let usual_ns = self.slowest_ns.map_or(u64::MAX, |ns| ns.saturating_mul(OVERDUE_FACTOR));
            let min_ns = if may_be_repeat { REQUEUE_NS } else { 0 };
            // Flushes have no range, so a second one is no sign that the first has ended.
            let max_ns =
                if kind == OpKind::Flush { OVERDUE_NS } else { usual_ns.clamp(min_ns, OVERDUE_NS) };
            if key.2 > self.last_id_before_gap {
                if record.time_ns - twin.started_ns <= max_ns {
                    return may_be_repeat;
                }
                self.overdue.insert(key, twin);
            }
            self.pieces.remove(key);
        }
    }

    #[inline(always)]
    fn origin(&mut self, record: &Record, kind: OpKind, found: &mut Found) -> Option<u32> {
        let offset_bytes = record.extent.offset_bytes;
        let queued = self.submitter(offset_bytes).take_if(|s| (s.0, s.1) == (kind, offset_bytes));
        let (pid, name) = queued.map_or((record.pid, record.name), |queued| (queued.2, queued.3));
        let pid = pid?;
        if self.common.last_context.replace((pid, name)) == Some((pid, name)) {
            return Some(pid);
        }
        if self.common.contexts.len() == MAX_CONTEXTS {
            self.common.contexts.clear();
        }
        if self.common.contexts.insert(pid, name) != Some(name) {
            found.push(Some(record.time_ns), context_of(pid, &name));
        }
        Some(pid)
    }

    /// Settles the repeated issues before `place` that got no completion of their own.
    #[cold]
    fn expire(&mut self, place: u64, found: &mut Found) {
        while let Some((at, key)) = self.undecided.pop_front_if(|oldest| oldest.0 < place) {
            let Some(piece) = self.pieces.remove(key) else { continue };
            // While the first is unfinished too, nothing suggests that they are one request.
            let is_request = piece.undecided_at.is_none()
                || self.pieces.oldest_at(key.0, key.1).is_some_and(|first| first.0 < key);
            found.settle(at, is_request);
            if is_request {
                self.pieces.insert(key, Piece { undecided_at: None, ..piece });
            } else {
                self.open.complete(key.2);
                self.common.counts.repeats += 1;
            }
        }
    }

    /// The open range that a completion of `done` most likely begins in.
    #[inline(always)]
    fn find(&mut self, kind: OpKind, done: Extent) -> Option<(Key, Piece)> {
        let mut best = None;
        let exact = self.pieces.find(kind, done.offset_bytes, |key, piece| {
            let rank = (piece.length_bytes != done.length_bytes, piece.undecided_at.is_some());
            // What is not yet issued can still grow by a merge.
            let fits = self.level == Level::Queue
                || !self.has_issues
                || piece.length_bytes >= done.length_bytes;
            if rank != (false, false) && fits && best.is_none_or(|(best, _)| rank < best) {
                best = Some((rank, (key, piece)));
            }
            rank == (false, false)
        });
        match exact.or(best.map(|best| best.1)) {
            // The parts of a split request complete in any order.
            None if self.level == Level::Queue && !done.is_empty() => self.pieces.near(kind, done),
            found => found,
        }
    }

    #[inline]
    fn complete(&mut self, record: &Record, kind: OpKind, found: &mut Found) -> Result<()> {
        let (mut kind, mut done) = (kind, record.extent);
        if !self.is_paired {
            self.common.counts.late_completions += 1;
            return Ok(());
        }
        if !record.is_request() {
            // It ends a request that had flushes around its data, or else an empty flush.
            let waiting = (done.offset_bytes, 0)..=(done.offset_bytes, u64::MAX);
            if let Some(&key) = self.flushing.range(waiting).next() {
                self.flushing.remove(&key);
                return self.advance(key.1, 0, record, found);
            }
            (kind, done) = (OpKind::Flush, Extent::default());
        }
        if record.step == Step::Done {
            // Its flag for a flush says nothing of whether it had data.
            let kinds = [Some(kind), record.flushes_first.then_some(OpKind::Flush)];
            let place = |kind| (kind, if kind == OpKind::Flush { 0 } else { done.offset_bytes });
            let open = kinds
                .into_iter()
                .flatten()
                .map(place)
                .find_map(|(kind, at)| self.pieces.oldest_at(kind, at));
            open.inspect(|(key, piece)| {
                (kind, done) = (key.0, Extent::new(key.1, piece.length_bytes))
            });
        }
        // A requeued request can fail without being issued again.
        self.was_requeued((kind, done.offset_bytes));
        let mut is_matched = !record.is_request();
        if !self.overdue.is_empty() && self.find(kind, done).is_none() {
            let here = (kind, done.offset_bytes, 0)..=(kind, done.offset_bytes, u64::MAX);
            if let Some((key, piece)) = self.overdue.extract_if(here, |_, _| true).next() {
                self.pieces.insert(key, piece);
            }
        }
        while let Some((key, piece)) = self.find(kind, done) {
            is_matched = true;
            self.slowest_ns = self.slowest_ns.max(Some(record.time_ns - piece.started_ns));
            self.pieces.remove(key);
            piece.undecided_at.inspect(|&place| found.settle(place, true));
            let whole = Extent::new(key.1, piece.length_bytes);
            let part = whole.overlap(done).unwrap_or(whole);
            let before = Extent::between(whole.offset_bytes, part.offset_bytes);
            for rest in [before, Extent::between(part.end_bytes(), whole.end_bytes())] {
                if !rest.is_empty() {
                    limits::check(self.pieces.rough_count(), limits::OPEN_REQUESTS, "open ranges")?;
                    let piece =
                        Piece { length_bytes: rest.length_bytes, undecided_at: None, ..piece };
                    self.pieces.insert((kind, rest.offset_bytes, key.2), piece);
                }
            }
            self.advance(key.2, part.length_bytes, record, found)?;
            done = Extent::between(part.end_bytes(), done.end_bytes());
            if done.is_empty() {
                break;
            }
        }
        self.common.counts.unmatched += u64::from(!is_matched);
        Ok(())
    }

    /// Counts bytes of a request as done, and completes it when all are.
    #[inline(always)]
    fn advance(&mut self, id: u64, bytes: u64, record: &Record, found: &mut Found) -> Result<()> {
        let Some(mut open) = self.open.complete(id) else { return Ok(()) };
        open.left_bytes -= bytes;
        open.errno = if open.errno == 0 { record.errno } else { open.errno };
        // Flags that the driver never saw were emulated, and the submitter waits for that.
        let is_emulated = self.level == Level::Queue
            && self.has_issues
            && bytes > 0
            && ((open.fua && !record.fua) || (open.flushes_first && !record.flushes_first));
        if open.left_bytes == 0 && is_emulated {
            self.flushing.insert((record.extent.offset_bytes, id));
        }
        if open.left_bytes > 0 || is_emulated {
            return self.open.start(id, open).map(drop);
        }
        for id in id - u64::from(open.flushes_first)..=id {
            found.push(Some(record.time_ns), Decoded::Complete(id, status(open.errno.into())));
        }
        Ok(())
    }

    pub(super) fn finish(&mut self, found: &mut Found) {
        self.expire(u64::MAX, found);
        self.unissued.expire(u64::MAX, &mut self.common.last_id, found);
        self.common.counts.unissued += self.unissued.count;
        self.common.counts.overdue += self.overdue.len() as u64;
    }
}

impl Common {
    /// `early_completions` came before the first request of their device.
    pub(super) fn warn(&self, early_completions: u64, found: &mut Found) {
        let Counts {
            unmatched,
            repeats,
            commands,
            gaps,
            unnamed,
            late_completions,
            unissued,
            overdue,
        } = self.counts;
        found.warn_of(
            "flushes without an issue event, which start where they were queued",
            unissued,
        );
        found.warn_of(
            "requests printed as N, taken for write-zeroes (a zone append looks the same)",
            unnamed,
        );
        found.warn_of(
            "requests left unfinished, as their range was asked for again long after",
            overdue,
        );
        found.warn_of("places where events were lost, which are now gaps", gaps);
        found.warn_of(
            "left out completions whose start is not in the trace",
            unmatched + early_completions,
        );
        found.warn_of("repeated issues with one completion, counted once as requeues", repeats);
        found.warn_of("left out passthrough, zone and other commands", commands);
        found.warn_of("left out completions, as the trace begins without any", late_completions);
    }
}
