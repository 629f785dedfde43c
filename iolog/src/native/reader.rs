//! Reads the events of a native log.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;
use std::sync::Arc;

use super::decode::{Cursor, Scratch};
use super::deferred::{DeferredData, StoredSection};
use super::file_header::ORDERINGS;
use super::frames_in::{FramesIn, Seeker, Step};
use super::index::Totals;
use super::tags;
use crate::{
    Body, DigestBlock, End, Error, ErrorKind, Event, EventKind, Gap, Header, OpKind, Payload,
    Point, Result, Sequencer, Source,
};

/// A salvaging reader describes only the first damaged places, to keep its memory bounded.
const MAX_DAMAGE_KEPT: usize = 100;

/// Streams the events of a native log, without allocating for each.
///
/// There are three ways to run out of events. A clean end and a cut-off end both give `None`,
/// and [`Source::end`] tells them apart. Damage gives an [`ErrorKind::Damaged`] error, and goes on
/// giving it; a reader made by [`Reader::salvage`] gives a gap instead and carries on.
pub struct Reader<R> {
    frames: FramesIn<R>,
    header: Header,
    first_frame_at_bytes: u64,
    sequencer: Sequencer,
    cursor: Cursor,
    scratch: Scratch,
    wants_payloads: bool,
    has_payloads: bool,
    /// The file that holds the input, if that is known.
    file: Option<Arc<File>>,
    defers: bool,
    /// This frame's payloads, if they were deferred.
    deferred: Option<Arc<StoredSection>>,
    state: State,
    /// `Some` when salvaging.
    damage: Option<Vec<Error>>,
}

enum State {
    Reading,
    /// Salvaging: a gap is due in place of what was damaged.
    Lost {
        gap: Event<'static>,
        at_end: bool,
    },
    Ended(End),
    Failed(Error),
}

/// What the next event will be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Peek {
    /// Its type.
    pub kind: EventKind,
    /// The operation that it starts or completes.
    pub op: Option<OpKind>,
}

impl Reader<File> {
    /// Opens the log at `path`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let open = |file: File| Ok(Self::seekable(file.try_clone()?)?.lying_in(file));
        File::open(path).map_err(Error::from).and_then(open).map_err(|e| e.at(path.display()))
    }
}

impl<R: Read + Seek> Reader<R> {
    /// Reads a log from an input that can seek, which [`seek`](Self::seek) and a fast
    /// [`skip_payloads`](Source::skip_payloads) need.
    pub fn seekable(mut input: R) -> Result<Self> {
        let seeker = Seeker::of(&mut input)?;
        Self::begin(FramesIn::new(input, seeker), false)
    }

    /// Says that the input is all of this file, so that payloads can be [deferred](Source::defer_payloads).
    #[must_use]
    pub fn lying_in(self, file: File) -> Self {
        Self { file: self.frames.can_seek().then(|| Arc::new(file)), ..self }
    }

    /// Like [`salvage`](Self::salvage), and also finds frames that a shortened one swallowed.
    pub fn salvage_seekable(mut input: R) -> Result<Self> {
        let seeker = Seeker::of(&mut input)?;
        Self::begin(FramesIn::new(input, seeker), true)
    }

    /// The totals of the closing record, if the log has one. It reads no events.
    pub fn totals(&mut self) -> Result<Option<Totals>> {
        Ok(self.frames.index()?.map(|index| index.totals))
    }

    /// Moves so that the next event is the first one at `point`, backwards or forwards.
    ///
    /// It uses the index where there is one, and otherwise reads from the beginning. Afterwards a
    /// completion may lack its start. After an error the position is unspecified.
    pub fn seek(&mut self, point: &Point) -> Result<()> {
        let spans = match self.frames.index()?.filter(|index| index.totals.events > 0) {
            Some(index) => (index.candidates(point).into_iter())
                .map(|(span, end)| (span.file_offset_bytes, span.first_event..end))
                .collect(),
            None => vec![(self.first_frame_at_bytes, 0..u64::MAX)],
        };
        for (file_offset_bytes, events) in spans {
            self.frames.seek(file_offset_bytes)?;
            (self.cursor, self.state) = (Cursor::default(), State::Reading);
            let earlier = std::mem::replace(&mut self.sequencer, Sequencer::new(&self.header));
            self.sequencer.doubts = earlier.doubts;
            if events.start > 0 {
                self.sequencer.skip_to(events.start);
            }
            while self.sequencer.next_number() < events.end || *point == Point::End {
                match self.look(|event, _| point.is_reached_by(event))? {
                    Some(true) => return Ok(()),
                    Some(false) => drop(self.next_event()?),
                    None if *point == Point::End => return Ok(()),
                    None => break,
                }
            }
        }
        Err(point.missing("it was not found before the end"))
    }
}

impl<R: Read> Reader<R> {
    /// Reads a log from any input. The reader does its own buffering.
    pub fn new(input: R) -> Result<Self> {
        Self::begin(FramesIn::new(input, None), false)
    }

    /// Reads a log that may be damaged: it gives every whole frame, and a gap wherever damage was.
    pub fn salvage(input: R) -> Result<Self> {
        Self::begin(FramesIn::new(input, None), true)
    }

    /// What a salvaging reader has found so far: the first hundred damaged places.
    pub fn damage(&self) -> &[Error] {
        self.damage.as_deref().unwrap_or_default()
    }

    fn begin(mut frames: FramesIn<R>, salvage: bool) -> Result<Self> {
        let mut damage = salvage.then(Vec::new);
        let header = match (frames.header(), &mut damage) {
            (Err(error), Some(damage)) if is_damage(&error) => {
                let Some(head) = frames.find_frame(0)? else { return Err(error) };
                damage.push(error.at("at byte 0, where the disk's size and the metadata were"));
                Header {
                    ordering: ORDERINGS
                        .get(usize::from(head.ordering_code))
                        .copied()
                        .unwrap_or_default(),
                    digest_block: DigestBlock::from_shift(head.digest_shift).unwrap_or_default(),
                    read_payload: Payload::Data,
                    write_payload: Payload::Data,
                    cut: true,
                    is_folder: head.required_flags & super::frame::OF_FOLDER != 0,
                    ..Header::default()
                }
            }
            (header, _) => header?,
        };
        Ok(Self {
            first_frame_at_bytes: frames.position_bytes(),
            frames,
            sequencer: Sequencer::new(&header),
            header,
            cursor: Cursor::default(),
            scratch: Scratch::default(),
            wants_payloads: true,
            has_payloads: false,
            file: None,
            defers: false,
            deferred: None,
            state: State::Reading,
            damage,
        })
    }

    /// The type and operation of the next event, which stays the next event.
    pub fn peek(&mut self) -> Result<Option<Peek>> {
        self.look(|event, sequencer| Peek {
            kind: event.body.kind(),
            op: match &event.body {
                Body::Start(start) => Some(start.op.kind()),
                Body::Complete(complete) => sequencer.started(complete.id).map(|start| start.op),
                _ => None,
            },
        })
    }

    fn look<T>(&mut self, at: impl FnOnce(&Event<'_>, &Sequencer) -> T) -> Result<Option<T>> {
        if self.cursor.events_left == 0 && !self.next_frame()? {
            let State::Lost { gap, .. } = &self.state else { return Ok(None) };
            return Ok(Some(at(gap, &self.sequencer)));
        }
        let payloads = self.has_payloads.then(|| self.frames.payloads.bytes());
        let number = self.sequencer.next_number();
        let event =
            match { self.cursor }.next(self.frames.events.bytes(), payloads, &mut self.scratch) {
                Ok(event) => Event { number, ..event },
                Err(error) if self.damage.is_some() && is_damage(&error) => gap(number, None),
                Err(error) => return Err(locate(&error, self.frames.frame_at_bytes, number)),
            };
        Ok(Some(at(&event, &self.sequencer)))
    }

    #[inline(never)]
    fn decode_rare(&mut self, kind: u8) -> Result<Option<Event<'_>>> {
        self.decode(kind)
    }

    #[inline(always)]
    fn decode(&mut self, kind: u8) -> Result<Option<Event<'_>>> {
        let (number, events_left) = (self.sequencer.next_number(), self.cursor.events_left);
        let payloads = self.has_payloads.then(|| self.frames.payloads.bytes());
        let (error, lost_events) = match self.cursor.next_of(
            kind,
            self.frames.events.bytes(),
            payloads,
            &mut self.scratch,
        ) {
            Ok(mut event) => match self.sequencer.admit(&mut event) {
                Ok(()) => return Ok(Some(event)),
                Err(error) => (error, 1),
            },
            // The rest of the frame cannot be told apart.
            Err(error) => (error, events_left),
        };
        let salvageable = self.damage.is_some() && is_damage(&error);
        let error = locate(&error, self.frames.frame_at_bytes, number);
        if salvageable {
            keep(&mut self.damage, error);
            self.cursor.events_left = events_left - lost_events;
            self.sequencer.skip_to(number.saturating_add(lost_events.into()));
            return Ok(Some(gap(number, Some(lost_events.into()))));
        }
        (self.cursor.events_left, self.state) = (0, State::Failed(error.clone()));
        Err(error)
    }

    /// Whether there is one. If not, the state says why.
    fn next_frame(&mut self) -> Result<bool> {
        match &self.state {
            State::Reading => {}
            State::Failed(error) => return Err(error.clone()),
            State::Lost { .. } | State::Ended(_) => return Ok(false),
        }
        let number = self.sequencer.next_number();
        let outcome = match self.frames.next(number, self.wants_payloads) {
            Ok(Step::Frame(head)) => {
                self.cursor = Cursor::new(head.event_count, head.base_time_ns);
                self.has_payloads = self.wants_payloads;
                let at_bytes = self.frames.position_bytes() - u64::from(head.payloads.stored_bytes);
                let file = self.file.as_ref().filter(|_| self.defers);
                self.deferred = file.map(|file| StoredSection::new(file, at_bytes, head.payloads));
                return Ok(true);
            }
            Ok(Step::End(End::CutOff)) if self.damage.is_some() => self.recover(None),
            Ok(Step::End(end)) => Ok(State::Ended(end)),
            Err(error) if self.damage.is_some() && is_damage(&error) => self.recover(Some(error)),
            Err(error) => Err(error),
        };
        let outcome = outcome.map_err(|error| locate(&error, self.frames.frame_at_bytes, number));
        self.state =
            outcome.as_ref().map_or_else(|error| State::Failed(error.clone()), |_| State::Reading);
        self.state = outcome?;
        Ok(false)
    }

    /// Looks for more frames after damage, or after what seemed to be a cut.
    fn recover(&mut self, error: Option<Error>) -> Result<State> {
        let (number, at_bytes) = (self.sequencer.next_number(), self.frames.frame_at_bytes);
        let next_event = self.frames.find_frame(number)?.map(|head| head.first_event);
        if error.is_none() && next_event.is_none() {
            return Ok(State::Ended(End::CutOff));
        }
        let error = error.unwrap_or_else(|| Error::damaged("bytes are missing from a frame"));
        keep(&mut self.damage, locate(&error, at_bytes, number));
        self.sequencer.skip_to(next_event.unwrap_or(number));
        let gap = gap(number, next_event.map(|next| next - number));
        Ok(State::Lost { gap, at_end: next_event.is_none() })
    }
}

impl<R: Read> Source for Reader<R> {
    fn header(&self) -> &Header {
        &self.header
    }

    #[inline]
    fn next_event(&mut self) -> Result<Option<Event<'_>>> {
        if self.cursor.events_left == 0 && !self.next_frame()? {
            let State::Lost { gap, at_end } = self.state else { return Ok(None) };
            self.state = if at_end { State::Ended(End::CutOff) } else { State::Reading };
            return Ok(Some(gap));
        }
        // An event whose kind is known to the compiler is built in place. Moving one costs as much as decoding it.
        match self.cursor.kind(self.frames.events.bytes()) {
            tags::COMPLETE => self.decode(tags::COMPLETE),
            kind @ tags::READ..tags::WRITE => self.decode(kind),
            kind @ tags::WRITE..tags::FLUSH => self.decode(kind),
            kind => self.decode_rare(kind),
        }
    }

    fn end(&self) -> Option<End> {
        if let State::Ended(end) = self.state { Some(end) } else { None }
    }

    fn take_warnings(&mut self) -> Vec<String> {
        crate::Warning::messages(&self.take_typed_warnings())
    }

    fn take_typed_warnings(&mut self) -> Vec<crate::Warning> {
        self.sequencer.take_warnings()
    }

    fn doubts(&self) -> &[String] {
        self.sequencer.doubts()
    }

    fn skip_payloads(&mut self) {
        self.wants_payloads = false;
    }

    fn defer_payloads(&mut self) {
        self.defers = self.file.is_some();
        self.wants_payloads &= !self.defers;
    }

    fn deferred_data(&self) -> Option<DeferredData> {
        let (described, section) = self.cursor.skipped.zip(self.deferred.as_ref())?;
        let length_bytes = u32::try_from(described >> 2).ok()?;
        match described & 3 {
            tags::FORM_ZEROS => Some(DeferredData { section: None, at_bytes: 0, length_bytes }),
            tags::FORM_DATA => {
                let at_bytes = u32::try_from(self.cursor.payload_at).ok()? - length_bytes;
                Some(DeferredData { section: Some(Arc::clone(section)), at_bytes, length_bytes })
            }
            _ => None,
        }
    }

    fn stop_early(&mut self) -> Result<()> {
        if self.end().is_none()
            && let Some(index) = self.frames.index()?
        {
            index.doubts.texts().iter().for_each(|text| self.sequencer.doubts.add(text));
        }
        Ok(())
    }
}

fn gap(number: u64, lost_events: Option<u64>) -> Event<'static> {
    Event { number, time_ns: None, body: Body::Gap(Gap::new(lost_events)) }
}

fn keep(damage: &mut Option<Vec<Error>>, error: Error) {
    if let Some(damage) = damage.as_mut().filter(|damage| damage.len() < MAX_DAMAGE_KEPT) {
        damage.push(error);
    }
}

/// Whether the bytes are at fault, rather than the machine or this release's age.
fn is_damage(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Invalid | ErrorKind::Limit)
}

#[cold]
fn locate(error: &Error, frame_at_bytes: u64, number: u64) -> Error {
    let place = format!("at byte {frame_at_bytes}, event {number}");
    match error.kind() {
        ErrorKind::Damaged | ErrorKind::Invalid => {
            Error::damaged(error).at(format_args!("damage {place}"))
        }
        _ => error.clone().at(place),
    }
}
