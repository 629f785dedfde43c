//! Decodes a log ahead of the replay, and holds each request until its outcome is known.

mod emit;
mod fit;
mod gate;
mod look_ahead;
pub(crate) mod prepare;
pub(crate) mod survey;
mod timeline;

use std::collections::VecDeque;

use emit::Borrowed;
pub(crate) use emit::{Emitter, Growth};
pub(crate) use gate::Gate;
use iolog::state::{DefinedBytes, OpenRequest, Outcome, PerDevice};
use iolog::{
    Body, Complete, Content, DigestBlock, Error, Event, Header, OpKind, Ordering, Pairing, Payload,
    Place, Result, Source, Start,
};
use look_ahead::{Held, LOOK_AHEAD_BYTES, Waiting, cost_bytes, is_large};
use survey::{FarOutcomes, Survey};
use timeline::Timeline;

use crate::Options;
use crate::request::buffer::Buffer;
use crate::request::expected::Expected;
use crate::request::job::{Action, Job, LoggedRequest, Note};
struct Open {
    number: u64,
    defined_bytes: OpenRequest,
    /// Its place among all that has been held, if it is inside the window.
    serial: Option<u64>,
    /// Whether the target gets the bytes that the recorded disk got, if it succeeds.
    is_exact: bool,
}

struct Disk {
    defined_bytes: DefinedBytes,
    /// Whether the target lacks what the recorded disk held where the window begins.
    lacks_base: bool,
}

pub(crate) struct Planner {
    options: Options,
    ordering: Ordering,
    block: DigestBlock,
    /// From a scan: the number of events it saw, and the outcomes beyond the look-ahead.
    scanned: Option<(u64, FarOutcomes)>,
    gate: Gate,
    timeline: Timeline,
    disks: PerDevice<Disk>,

    open: Pairing<Open>,
    /// How many of those started inside the window.
    open_inside: u64,
    held: VecDeque<Held>,
    released: u64,
    position_bytes: u64,
}

impl Planner {
    pub(crate) fn new(
        header: &Header,
        options: Options,
        scan: Option<&mut Survey>,
        gate: Gate,
    ) -> Self {
        let has_payloads = scan
            .as_ref()
            .map_or(header.read_payload != Payload::None, |scan| scan.has_read_payloads);
        let judges = has_payloads && !options.remap.moves_requests();
        let (is_new, is_prefilled) = (options.new_target, options.prefill);
        let disk = move |header: &Header| {
            let has_base = iolog::Fingerprint::of_base(header).is_some_and(|base| !base.is_blank());
            Disk {
                defined_bytes: if judges {
                    DefinedBytes::default()
                } else {
                    DefinedBytes::only_races()
                },
                lacks_base: is_prefilled || (is_new && (header.cut || has_base)),
            }
        };
        Self {
            ordering: header.ordering,
            block: header.digest_block,
            scanned: scan.map(|scan| (scan.events, std::mem::take(&mut scan.far_outcomes))),
            gate,
            timeline: Timeline::new(&options),
            disks: PerDevice::new(header, disk),
            options,
            open: Pairing::new(),
            open_inside: 0,
            held: VecDeque::new(),
            released: 0,
            position_bytes: 0,
        }
    }

    /// The planning thread's whole life.
    pub(crate) fn run(mut self, mut source: impl Source) {
        let result = self.plan(&mut source);
        self.gate.finish(result, source.take_typed_warnings());
    }

    fn plan(&mut self, source: &mut impl Source) -> Result<()> {
        // A log that is still being written is replayed only as far as it was checked.
        let scanned_events = self.scanned.as_ref().map(|scanned| scanned.0);
        let (mut events, mut wants_more) = (0, scanned_events != Some(0));
        if wants_more {
            iolog_support::try_visit(source, |event| {
                self.take(event)?;
                events += 1;
                wants_more = Some(events) != scanned_events
                    && !(self.options.window.is_closed() && self.open_inside == 0);
                Ok(wants_more)
            })?;
        }
        if wants_more && scanned_events.is_some() {
            return Err(Error::damaged("the log has shrunk since it was scanned"));
        }
        self.options.window.finish()?;
        if scanned_events.is_none() {
            source.stop_early()?;
        }
        self.gate.end_survey(true);
        while let Some(held) = self.held.pop_front() {
            self.release(held.waiting, Some(Outcome::Unfinished), Borrowed::default())?;
        }
        Ok(())
    }

    #[inline]
    fn take(&mut self, event: &Event<'_>) -> Result<()> {
        let place = self.options.window.place(event)?;
        self.gate.observe(event, place)?;
        if let Some(disk) = self.disks.observe(event)
            && place == Place::Inside
            && std::mem::take(&mut disk.lacks_base)
        {
            disk.defined_bytes.forget(event.number);
        }
        let position_bytes = self.position_bytes;
        self.position_bytes = position_bytes.saturating_add(cost_bytes(event));
        self.release_ready()?;
        let note = match &event.body {
            Body::Start(start) => return self.start(event, start, place, position_bytes),
            Body::Complete(complete) => return self.complete(event, complete),
            Body::Mark(name) => Note::Mark((*name).to_owned()),
            Body::Gap(_) => {
                self.forget(event.number);
                Note::Gap
            }
            _ => return Ok(()),
        };
        if place == Place::Inside {
            self.held.push_back(Held { position_bytes, waiting: Waiting::Note(note) });
        }
        Ok(())
    }

    #[inline]
    fn start(
        &mut self,
        event: &Event<'_>,
        start: &Start<'_>,
        place: Place,
        position_bytes: u64,
    ) -> Result<()> {
        let (number, kind, is_inside) = (event.number, start.op.kind(), place == Place::Inside);
        let data = if let Content::Data(data) = start.content { Some(data) } else { None };
        let mut flags = start.flags;
        // It is made for real now.
        flags.injected = false;
        let mut logged = LoggedRequest {
            id: start.id,
            number,
            completed_at: Some(number).into(),
            flags,
            ..LoggedRequest::default()
        };
        if self.ordering != Ordering::StartsOnly {
            self.open_inside += u64::from(is_inside);
            let defined_bytes =
                self.disks.get(start.flags.device).defined_bytes.start(number, &start.op);
            logged.raced = defined_bytes.races();
            let is_known = kind != OpKind::Write || data.is_some();
            let is_applied =
                if is_inside { !self.options.skips(kind) } else { place == Place::Before };
            let serial = is_inside.then_some(self.released + self.held.len() as u64);
            self.open.start(
                start.id,
                Open { number, defined_bytes, serial, is_exact: is_known && is_applied },
            )?;
        }
        if !is_inside {
            self.disks.get(start.flags.device).lacks_base |=
                place == Place::Before && kind.is_change() && self.options.new_target;
            return Ok(());
        }
        let (due_ns, time_went_back) = self.timeline.start(event.time_ns);
        (logged.due_ns, logged.time_went_back) = (due_ns.into(), time_went_back);
        let mut job = Job::whole(logged, Action::of(&start.op));
        let outcome = (self.ordering == Ordering::StartsOnly).then_some(Outcome::Done);
        if is_large(event) {
            let borrowed = Borrowed { content: start.content, ..Borrowed::default() };
            return self.release(Waiting::Request(job, outcome), None, borrowed);
        }
        if let Action::Write(_, owned) = &mut job.action {
            *owned = data.filter(|_| !self.options.skips(kind)).map(Buffer::copy_of);
        }
        if outcome.is_some() && self.held.is_empty() && !self.gate.is_surveying() {
            return self.release(Waiting::Request(job, outcome), None, Borrowed::default());
        }
        self.held.push_back(Held { position_bytes, waiting: Waiting::Request(job, outcome) });
        Ok(())
    }

    #[inline]
    fn complete(&mut self, event: &Event<'_>, complete: &Complete<'_>) -> Result<()> {
        self.timeline.complete(event.time_ns);
        let Some(open) = self.open.complete(complete.id) else {
            // What it changed is unknown, unless its payload shows that it was a read.
            if complete.start.is_none() && complete.content == Content::None {
                self.forget(event.number);
            }
            return Ok(());
        };
        let device = event.device().unwrap_or(0);
        let defined_bytes = &mut self.disks.get(device).defined_bytes;
        self.open_inside -= u64::from(open.serial.is_some());
        let (outcome, kind) =
            (Outcome::of(complete), complete.start.map_or(OpKind::Flush, |start| start.op));
        let read = complete
            .extent()
            .filter(|_| complete.content != Content::None && outcome != Outcome::Failed);
        let defined =
            read.map_or_else(Vec::new, |read| defined_bytes.defined_for(&open.defined_bytes, read));
        let may_fail = kind == OpKind::Read && defined_bytes.met_resize(&open.defined_bytes);
        let held = open
            .serial
            .and_then(|serial| self.held.get_mut(serial.checked_sub(self.released)? as usize));
        let was_guessed = held.is_none() && open.serial.is_some() && self.scanned.is_none();
        // A short write that was not ours to issue, or was issued whole, leaves other bytes here.
        let is_followed = outcome == Outcome::Done || (open.serial.is_some() && !was_guessed);
        let is_exact = open.is_exact && is_followed;
        defined_bytes.complete(&open.defined_bytes, event.number, outcome, is_exact);

        if let Some(Held { waiting: Waiting::Request(job, known), .. }) = held {
            *known = Some(outcome);
            job.logged.completed_at = Some(event.number).into();
            job.logged.recorded_latency_ns = event.duration_ns().into();
            job.logged.may_fail = may_fail;
            if let (Action::Read(_, expected), Some(read)) = (&mut job.action, read) {
                *expected = Expected::new(complete.content, self.block, read, read, &defined);
            }
        } else if was_guessed
            && kind.is_change()
            && outcome != Outcome::Done
            && !self.options.skips(kind)
        {
            self.hold(Waiting::Note(Note::WronglyApplied { id: complete.id }));
        } else if let Some(read) = read
            .filter(|_| open.serial.is_some() && !defined.is_empty() && !self.options.skips(kind))
        {
            // It was issued before its payload came. The bytes that can be judged have not changed
            // since, so reading them again here gives the same answer.
            let logged = LoggedRequest {
                id: complete.id,
                number: open.number,
                is_extra: true,
                may_fail,
                flags: iolog::Flags::ASYNC.with_device(device),
                ..LoggedRequest::default()
            };
            let borrowed =
                Borrowed { content: complete.content, block: self.block, defined: &defined };
            let job = |expected| Job::whole(logged, Action::Read(read, expected));
            if is_large(event) {
                return self.gate.emitter()?.job(job(None), borrowed);
            }
            self.hold(Waiting::Request(job(borrowed.expected(read, read)), Some(Outcome::Done)));
        }
        Ok(())
    }

    fn forget(&mut self, number: u64) {
        self.disks.gap(move |disk| disk.defined_bytes.forget(number));
    }

    fn hold(&mut self, waiting: Waiting) {
        self.held.push_back(Held { position_bytes: self.position_bytes, waiting });
    }

    /// Lets go of what is settled or too far behind. A pipe's beginning is kept for as long as it
    /// can be, so that a short log is known whole before the target is touched.
    #[inline]
    fn release_ready(&mut self) -> Result<()> {
        while let Some(oldest) = self.held.front() {
            let is_settled =
                !matches!(oldest.waiting, Waiting::Request(_, None)) && !self.gate.is_surveying();
            if !is_settled && self.position_bytes - oldest.position_bytes <= LOOK_AHEAD_BYTES {
                break;
            }
            if let Some(oldest) = self.held.pop_front() {
                self.release(oldest.waiting, None, Borrowed::default())?;
            }
        }
        Ok(())
    }

    /// Issues or skips a request. If it has no outcome, it gets `fallback` or the scan's.
    #[inline]
    fn release(
        &mut self,
        waiting: Waiting,
        fallback: Option<Outcome>,
        borrowed: Borrowed<'_>,
    ) -> Result<()> {
        self.released += 1;
        let emitter = self.gate.emitter()?;
        let (mut job, outcome) = match waiting {
            Waiting::Note(note) => return emitter.note(note),
            Waiting::Request(job, outcome) => (job, outcome.or(fallback)),
        };
        let far = || self.scanned.as_ref()?.1.get(job.logged.number);
        let (outcome, kind) =
            (outcome.or_else(far).unwrap_or(Outcome::Done), job.action.op().kind());
        if self.options.skips(kind) {
            return emitter
                .skip(&job.logged, Note::SkippedByChoice { is_change: kind.is_change() });
        }
        match outcome {
            Outcome::Done => {}
            Outcome::Failed if !self.options.include_failed => {
                return emitter.skip(&job.logged, Note::SkippedAsFailed);
            }
            Outcome::Failed => job.logged.may_fail = true,
            Outcome::Unfinished => {
                (job.logged.unfinished, job.logged.completed_at) = (true, None.into());
                job.logged.may_fail = kind == OpKind::Read;
            }
            Outcome::Short(transferred_bytes) => {
                job.action
                    .extents_mut()
                    .iter_mut()
                    .for_each(|extent| extent.length_bytes = transferred_bytes);
            }
        }
        emitter.job(job, borrowed)
    }
}
