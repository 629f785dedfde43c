//! Follows each request from start to completion, and applies the checks.

use std::rc::Rc;

use iolog::state::{Footprint, OpenRanges, OpenRequest, Outcome, PerDevice, SizeTracker};
use iolog::{
    Body, Complete, Content, Durability, Event, Extent, Header, Op, OpKind, Ordering, Pairing,
    Payload, Promise, Result, Source, Start,
};

use super::Lint;
use super::contents::{Contents, KnownBytes};
use super::finding::{FindingKind, Findings, Severity};
use super::stale::{self, STALE};
use super::unflushed::{RESIZE_PLACE, Unflushed};
use crate::bytes::{Bytes, Kept, zero_digest};
use crate::request::Attribution;
use crate::walk::tells_durability;

/// Comparing each of many overlapping requests with all the others would take quadratic time.
const MAX_PARTNERS: usize = 16;
/// How much data of open writes is held, to tell whether racing ones agree byte for byte.
const MAX_HELD_BYTES: usize = 32 << 20;
const SECTOR_BYTES: u64 = 512;

struct Open {
    known: Rc<KnownBytes>,
    inside: bool,
    footprint: Footprint,
    /// For a resize, the bytes that come back if it is lost.
    dropped: Option<Extent>,
    /// Unless no read can be judged.
    followed: Option<OpenRequest>,
    data: Vec<u8>,
}

impl Open {
    fn digest_of(&self, cell: Extent) -> Option<u64> {
        if self.known.is_zeros() {
            return Some(zero_digest(cell));
        }
        let bytes = self.known.kept.as_ref()?.bytes();
        let content = if self.data.is_empty() { bytes.content } else { Content::Data(&self.data) };
        Bytes { content, ..bytes }.digest_of(cell)
    }

    /// Whether the order of the two cannot matter for the bytes that they share.
    fn agrees(&self, other: &Self, shared: Extent) -> bool {
        let [one, two] = [self, other].map(|open| &open.known);
        if one.request.op == two.request.op && one.request.op != OpKind::Write {
            return true;
        }
        let units = [one, two].map(|by| by.kept.as_ref().map(|kept| kept.bytes().unit_bytes));
        units[0].max(units[1]).is_some_and(|unit_bytes| {
            shared.blocks(unit_bytes).all(|cell| {
                self.digest_of(cell).is_some_and(|digest| other.digest_of(cell) == Some(digest))
            })
        })
    }
}

/// The open requests, by id and by range.
#[derive(Default)]
struct InFlight {
    open: Pairing<Open>,
    reads: OpenRanges,
    changes: OpenRanges,
    held_bytes: usize,
}

impl InFlight {
    /// A resize races with nothing that the user could order.
    fn ranges(&mut self, kind: OpKind) -> Option<&mut OpenRanges> {
        let ranges = if kind == OpKind::Read { &mut self.reads } else { &mut self.changes };
        (kind != OpKind::Resize).then_some(ranges)
    }
}

#[derive(Default)]
struct Disk {
    tells_durability: bool,
    in_flight: InFlight,
    contents: Contents,
    size: SizeTracker,
    durability: Durability,
    unflushed: Unflushed,
}

impl Disk {
    fn new(header: &Header) -> Self {
        let (size, durability) = (SizeTracker::new(header), Durability::forgetful(false));
        let mut disk = Self {
            tells_durability: tells_durability(header),
            size,
            durability,
            ..Self::default()
        };
        if header.cut {
            disk.contents.forget(0);
        }
        disk
    }
}

pub(super) struct DiskLinter {
    disks: PerDevice<Disk>,
    checks: Checks,
}

/// What all disks have in common.
#[derive(Default)]
struct Checks {
    ordering: Ordering,
    /// Whether reads can carry anything to judge.
    judging: bool,
    block_bytes: u64,
    /// How finely data is fingerprinted: as finely as reads can be compared.
    unit_bytes: u64,
    attribution: Attribution,
    findings: Findings,
    /// The stale reads and the judged bytes as of the last gap.
    before_gap: (u64, u64),
    lint: Lint,
}

impl DiskLinter {
    pub(super) fn new(header: &Header, max_each: usize) -> Self {
        let block_bytes = header.digest_block.size_bytes();
        let checks = Checks {
            ordering: header.ordering,
            judging: header.read_payload != Payload::None,
            block_bytes,
            unit_bytes: if header.read_payload == Payload::Data {
                SECTOR_BYTES
            } else {
                block_bytes
            },
            findings: Findings::new(max_each),
            ..Checks::default()
        };
        Self { disks: PerDevice::new(header, Disk::new), checks }
    }

    pub(super) fn observe(&mut self, event: &Event<'_>, inside: bool) -> Result<()> {
        let (checks, number) = (&mut self.checks, event.number);
        match (&event.body, self.disks.observe(event)) {
            (Body::Start(start), _) if checks.ordering == Ordering::StartsOnly => {
                if inside && start.op.kind() == OpKind::Read {
                    checks.count_read(start.op.length_bytes(), 0);
                }
            }
            (Body::Start(start), Some(disk)) => {
                checks.start(disk, event, start, inside)?;
                disk.size.observe(event);
            }
            (Body::Complete(complete), Some(disk)) => {
                checks.complete(disk, event, complete, inside);
                disk.size.observe(event);
            }
            (Body::Complete(complete), None) => {
                checks.complete_unseen(self.disks.iter_mut(), event, complete, inside)
            }
            // Any open request may have ended in it, and any change may have been flushed.
            (Body::Gap(_), _) => {
                checks.lint.gaps += u64::from(inside);
                checks.before_gap = (checks.findings.count(STALE), checks.lint.judged_bytes);
                self.disks.gap(move |disk| {
                    (disk.in_flight, disk.unflushed) = Default::default();
                    disk.contents.forget(number);
                });
            }
            _ => checks.attribution.observe(event),
        }
        Ok(())
    }

    pub(super) fn finish(mut self, source: &dyn Source) -> Lint {
        let mut tells_durability = true;
        for (_, disk) in self.disks.into_named() {
            tells_durability &= disk.tells_durability;
            self.checks.wind_up(disk);
        }
        self.checks.finish(source, tells_durability)
    }
}

impl Checks {
    fn start(
        &mut self,
        disk: &mut Disk,
        event: &Event<'_>,
        start: &Start<'_>,
        inside: bool,
    ) -> Result<()> {
        let (request, kind) = (self.attribution.request(event, start), start.op.kind());
        let (footprint, mut kept, mut dropped) = (Footprint::of(&start.op), None, None);
        match start.op {
            Op::Resize { size_bytes } => {
                let old_bytes = disk.size.size_bytes().filter(|&old| size_bytes < old);
                dropped =
                    Some(old_bytes.map_or(RESIZE_PLACE, |old| Extent::between(size_bytes, old)));
            }
            Op::Flush => disk.unflushed.flush_starts(&request),
            Op::Write(extent) => {
                let bytes = Bytes { extent, unit_bytes: self.block_bytes, content: start.content };
                kept = Kept::of(bytes, self.unit_bytes);
            }
            _ => {}
        }
        let data = match start.content {
            Content::Data(data) if disk.in_flight.held_bytes + data.len() <= MAX_HELD_BYTES => data,
            _ => &[],
        };
        disk.in_flight.held_bytes += data.len();
        let followed =
            self.judging.then(|| disk.contents.start(event.number, &start.op, &footprint));
        let known = Rc::new(KnownBytes { request, kept });
        let open = Open { known, inside, followed, footprint, dropped, data: data.to_vec() };
        if inside && kind != OpKind::Resize {
            self.find_races(disk, &open);
        }
        if let Some(ranges) = disk.in_flight.ranges(kind) {
            open.footprint.extents().iter().for_each(|&extent| ranges.insert(start.id, extent));
        }
        disk.in_flight.open.start(start.id, open).map(drop)
    }

    fn find_races(&mut self, disk: &Disk, open: &Open) {
        let (request, mut partners, mut crowded) = (&open.known.request, Vec::new(), false);
        let reads = Some(&disk.in_flight.reads).filter(|_| request.op != OpKind::Read);
        for ranges in reads.into_iter().chain([&disk.in_flight.changes]) {
            for &extent in open.footprint.extents() {
                let mut found = ranges.overlapping(extent);
                partners.extend(found.by_ref().take(MAX_PARTNERS));
                crowded |= found.next().is_some();
            }
        }
        self.lint.crowded_requests += u64::from(crowded);
        partners.sort_unstable();
        partners.dedup_by_key(|partner| partner.0);
        for (id, shared) in partners {
            let Some(other) = disk.in_flight.open.get(id) else { continue };
            let earlier = &other.known.request;
            let (sort, ending) = if [earlier.op, request.op].contains(&OpKind::Read) {
                ((Severity::Warning, FindingKind::ReadRace), "the read may get old or new data")
            } else if open.agrees(other, shared) {
                ((Severity::Warning, FindingKind::WriteRace), "both leave the same bytes")
            } else {
                ((Severity::Error, FindingKind::WriteRace), "either may win")
            };
            self.findings.add(sort, &[earlier, request], Some(shared), || {
                format!("{earlier} and {request} were in flight together at {shared}; {ending}")
            });
        }
    }

    fn complete(
        &mut self,
        disk: &mut Disk,
        event: &Event<'_>,
        complete: &Complete<'_>,
        inside: bool,
    ) {
        let promise = disk.durability.observe(event);
        disk.unflushed.settle(&disk.durability, complete.id);
        let Some(open) = disk.in_flight.open.complete(complete.id) else {
            return self.complete_unseen(std::iter::once(disk), event, complete, inside);
        };
        let request = &open.known.request;
        disk.in_flight.held_bytes -= open.data.len();
        if let Some(ranges) = disk.in_flight.ranges(request.op) {
            open.footprint.extents().iter().for_each(|&at| ranges.remove(request.id, at));
        }
        let (outcome, moved) =
            (Outcome::of(complete), open.dropped.or(complete.extent()).unwrap_or_default());
        if outcome == Outcome::Unfinished && inside {
            let sort = (Severity::Warning, FindingKind::Unfinished);
            self.findings.add(sort, &[request], None, || format!("{request} was abandoned"));
        } else if let (Err(errno), true) = (complete.status, inside) {
            let sort = (Severity::Warning, FindingKind::Failed);
            self.findings.add(sort, &[request], None, || format!("{request} failed: {errno}"));
        } else if request.op == OpKind::Read && complete.status.is_ok() {
            let (mut conflicts, mut judged_bytes) = (Vec::new(), 0);
            let (unit_bytes, content) = (self.block_bytes, complete.content);
            if let Some(followed) = open.followed.as_ref().filter(|_| content != Content::None) {
                let found = Bytes { extent: moved, unit_bytes, content };
                judged_bytes =
                    disk.contents.judge(request, followed, found, self.unit_bytes, &mut conflicts);
            }
            if inside {
                self.count_read(moved.length_bytes, judged_bytes);
                stale::report(request, conflicts, &disk.contents, &mut self.findings);
            }
        }
        if let Some(followed) = &open.followed {
            disk.contents.complete(followed, event.number, outcome, &open.footprint, &open.known);
        }
        let Some(promise) = promise.filter(|&promise| promise != Promise::Never) else { return };
        open.footprint.moved(outcome).for_each(|extent| disk.unflushed.rewrite(extent));
        if promise != Promise::Kept && inside && disk.tells_durability && !moved.is_empty() {
            disk.unflushed.add(request, moved, promise, self.findings.max_each);
        }
    }

    /// A request from before a gap or a cut has been in flight all this time.
    fn complete_unseen<'a>(
        &mut self,
        disks: impl Iterator<Item = &'a mut Disk>,
        event: &Event<'_>,
        complete: &Complete<'_>,
        inside: bool,
    ) {
        if let Err(errno) = complete.status
            && inside
        {
            let (sort, id) = ((Severity::Warning, FindingKind::Failed), complete.id);
            let message = || format!("request #{id} failed at event {}: {errno}", event.number);
            if let Some(finding) = self.findings.add(sort, &[], None, message) {
                finding.requests.push(id);
            }
        }
        match complete.start.map(|start| start.op) {
            Some(OpKind::Read) if inside && complete.status.is_ok() => {
                self.count_read(complete.extent().unwrap_or_default().length_bytes, 0);
            }
            Some(OpKind::Read | OpKind::Flush) => {}
            None if complete.content.form() != Payload::None => {}
            // It may have changed any byte at any moment since, so no verdict since then stands.
            _ => {
                disks.for_each(|disk| {
                    disk.contents.spoil(event.number, complete.extent().unwrap_or(Extent::ALL))
                });
                self.findings.retract(STALE, self.before_gap.0);
                let doubted_bytes = self.lint.judged_bytes - self.before_gap.1;
                self.lint.judged_bytes = self.before_gap.1;
                self.count_read(doubted_bytes, 0);
            }
        }
    }

    fn count_read(&mut self, length_bytes: u64, judged_bytes: u64) {
        let lint = &mut self.lint;
        lint.judged_bytes = lint.judged_bytes.saturating_add(judged_bytes);
        lint.unjudged_bytes = lint.unjudged_bytes.saturating_add(length_bytes - judged_bytes);
    }

    fn wind_up(&mut self, mut disk: Disk) {
        let mut open: Vec<_> = disk.in_flight.open.drain().map(|open| open.1).collect();
        open.sort_unstable_by_key(|open| open.known.request.event);
        for request in open.iter().filter(|open| open.inside).map(|open| &open.known.request) {
            let sort = (Severity::Warning, FindingKind::Unfinished);
            self.findings.add(sort, &[request], None, || format!("{request} has no completion"));
        }
        disk.unflushed.report(&mut self.findings);
    }

    fn finish(self, source: &dyn Source, tells_durability: bool) -> Lint {
        use FindingKind::*;
        let mut unknown = match self.ordering {
            Ordering::Paired if !tells_durability => vec![FlushMissesWrite, NeverFlushed],
            Ordering::Paired => Vec::new(),
            Ordering::Serial => vec![WriteRace, ReadRace, FlushMissesWrite],
            _ => vec![WriteRace, ReadRace, FlushMissesWrite, NeverFlushed, Unfinished, Failed],
        };
        if !self.judging || self.ordering == Ordering::StartsOnly {
            unknown.insert(0, StaleRead);
        }
        let doubts = source.doubts().to_vec();
        Lint { unknown, doubts, ..self.lint }.with(self.findings)
    }
}
