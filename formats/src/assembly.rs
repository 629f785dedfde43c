//! Turns what a decoder finds into a [`Source`], for formats whose records are not one event each.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Display;

use iolog::{
    Body, Complete, Content, Context, Device, End, Errno, Event, Extent, Flags, Gap, Header, Op,
    OpKind, Result, Sequencer, Source, Start,
};

/// What a start asks. A resize has its size as the length.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Request {
    pub(crate) kind: OpKind,
    pub(crate) extent: Extent,
    pub(crate) flags: Flags,
    pub(crate) may_unmap: bool,
}

impl Request {
    #[inline]
    pub(crate) fn new(kind: OpKind, extent: Extent, flags: Flags) -> Self {
        Self { kind, extent, flags, may_unmap: false }
    }
}

/// An event that borrows nothing.
pub(crate) enum Decoded {
    Start(u64, Request),
    /// Its data or its discard ranges are in [`Found`], so a step can give only one.
    StartWithTail(u64, Request),
    /// It may turn out to be no request. Nothing behind it is given until that is settled.
    Undecided(u64, Request),
    /// A place that may yet get an event. Nothing behind it is given until it is filled.
    Reserved,
    Withdrawn,
    Complete(u64, Result<(), Errno>),
    /// Id, status, the source's own status, and whether its data is in [`Found`].
    CompleteForeign(u64, Result<(), Errno>, i32, bool),
    Gap(Option<u64>),
    Mark(Box<str>),
    Doubt(Box<str>),
    Context(Box<Context>),
    Device(Box<Device>),
}

impl Decoded {
    #[inline]
    fn is_settled(&self) -> bool {
        !matches!(self, Self::Undecided(..) | Self::Reserved)
    }
}

/// The status that an errno stands for, where 0 is success.
#[inline]
pub(crate) fn status(errno: u32) -> Result<(), Errno> {
    Errno::new(errno).map_or(Ok(()), Err)
}

/// Linux's number for an error's name. One that is not listed is taken for `EIO`.
#[cold]
pub(crate) fn errno_named(name: &[u8]) -> u32 {
    match name {
        b"EPERM" => 1,
        b"EBADF" => 9,
        b"ENOMEM" => 12,
        b"EINVAL" => 22,
        b"EFBIG" => 27,
        b"ENOSPC" => 28,
        b"EROFS" => 30,
        b"EOVERFLOW" => 75,
        b"ENOTSUP" | b"EOPNOTSUPP" => 95,
        b"ESHUTDOWN" => 108,
        b"EDQUOT" => 122,
        _ => Errno::EIO.get(),
    }
}

/// What a decoder has found and the reader has not yet taken.
#[derive(Default)]
pub(crate) struct Found {
    items: VecDeque<(Option<u64>, Decoded)>,
    taken: u64,
    pub(crate) data: Vec<u8>,
    pub(crate) ranges: Vec<Extent>,
    pub(crate) warnings: Vec<iolog::Warning>,
    /// Whether the times only stand in for ones that the trace lacks.
    pub(crate) is_untimed: bool,
}

impl Found {
    /// Takes the warnings, and the items before the first that is not settled.
    pub(crate) fn take_settled(&mut self) -> Self {
        let count = self.items.iter().take_while(|item| item.1.is_settled()).count();
        let mut rest = VecDeque::with_capacity(self.items.len() * 9 / 8);
        rest.extend(self.items.drain(count..));
        self.taken += count as u64;
        Self {
            items: std::mem::replace(&mut self.items, rest),
            warnings: std::mem::take(&mut self.warnings),
            is_untimed: self.is_untimed,
            ..Self::default()
        }
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, time_ns: Option<u64>, item: Decoded) {
        self.items.push_back((time_ns, item));
    }

    /// The place that the next item gets.
    #[inline]
    pub(crate) fn next_place(&self) -> u64 {
        self.taken + self.items.len() as u64
    }

    fn slot(&mut self, place: u64) -> Option<&mut Decoded> {
        Some(&mut self.items.get_mut(place.checked_sub(self.taken)? as usize)?.1)
    }

    /// Decides the undecided start at `place`.
    pub(crate) fn settle(&mut self, place: u64, is_request: bool) {
        if let Some(item) = self.slot(place)
            && let Decoded::Undecided(id, request) = *item
        {
            *item = if is_request { Decoded::Start(id, request) } else { Decoded::Withdrawn };
        }
    }

    /// Puts `item` in the reserved `place`.
    pub(crate) fn fill(&mut self, place: u64, item: Decoded) {
        if let Some(slot) = self.slot(place) {
            *slot = item;
        }
    }

    /// Adds the descriptions that are due.
    #[inline(always)]
    pub(crate) fn describe(&mut self, devices: &mut crate::devices::Devices) {
        while let Some(device) = devices.describe() {
            self.push(None, Decoded::Device(device));
        }
    }

    pub(crate) fn warn(&mut self, message: impl Display) {
        self.warnings.push(message.to_string().into());
    }

    /// Warns of something that happened `count` times, unless that is never.
    pub(crate) fn warn_of(&mut self, what: impl Display, count: u64) {
        if count > 0 {
            self.warn(format_args!("{what}: {count}"));
        }
    }
}

/// Counts what was left out, by its description.
#[derive(Default)]
pub(crate) struct LeftOut(BTreeMap<&'static str, u64>);

impl LeftOut {
    pub(crate) fn count(&mut self, what: &'static str) {
        *self.0.entry(what).or_default() += 1;
    }

    pub(crate) fn warnings(&self) -> impl Iterator<Item = iolog::Warning> {
        self.0.iter().map(|(what, count)| format!("left out {what}: {count}").into())
    }
}

pub(crate) trait Decoder {
    const HAS_OWN_THREAD: bool = false;

    /// Reads a little, and returns how the trace ended once it has. Then nothing is undecided.
    fn step(&mut self, found: &mut Found) -> Result<Option<End>>;
}

pub(crate) struct Assembly<D> {
    decoder: D,
    found: Found,
    header: Header,
    sequencer: Sequencer,
    extent: [Extent; 1],
    text: Box<str>,
    context: Box<Context>,
    device: Box<Device>,
    end: Option<End>,
}

impl<D: Decoder + Send + 'static> Assembly<D> {
    pub(crate) fn boxed(decoder: D, header: Header, found: Found) -> Box<dyn Source + Send> {
        Box::new(Self {
            decoder,
            found,
            sequencer: Sequencer::new(&header),
            header,
            extent: Default::default(),
            text: Box::default(),
            context: Box::default(),
            device: Box::default(),
            end: None,
        })
    }
}

#[inline(always)]
fn op<'a>(request: &Request, ranges: &'a [Extent]) -> Op<'a> {
    let extent = request.extent;
    match request.kind {
        OpKind::Read => Op::Read(extent),
        OpKind::Write => Op::Write(extent),
        OpKind::Flush => Op::Flush,
        OpKind::Discard => Op::Discard(ranges),
        OpKind::WriteZeroes => Op::WriteZeroes { extent, may_unmap: request.may_unmap },
        OpKind::Resize => Op::Resize { size_bytes: extent.length_bytes },
    }
}

#[inline(always)]
fn admit<'a>(
    sequencer: &mut Sequencer,
    time_ns: Option<u64>,
    body: Body<'a>,
) -> Result<Option<Event<'a>>> {
    let mut event = Event::new(time_ns, body);
    let admitted = sequencer.admit(&mut event);
    let number = event.number;
    admitted.map_err(move |error| error.at(format!("event {number}")))?;
    Ok(Some(event))
}

impl<D: Decoder> Source for Assembly<D> {
    fn header(&self) -> &Header {
        &self.header
    }

    fn next_event(&mut self) -> Result<Option<Event<'_>>> {
        let found = &mut self.found;
        let (time_ns, body) = loop {
            let next = found.items.pop_front_if(|item| item.1.is_settled());
            let Some((time_ns, item)) = next else {
                if self.end.is_some() {
                    return Ok(None);
                }
                self.end = self.decoder.step(found)?;
                continue;
            };
            found.taken += 1;
            let time_ns = time_ns.filter(|_| !found.is_untimed);
            let body = match item {
                Decoded::Undecided(..) | Decoded::Reserved | Decoded::Withdrawn => continue,
                // The usual events have their own way out, so that they are built in place.
                Decoded::Start(id, Request { kind: OpKind::Read, extent, flags, .. }) => {
                    let start = Start::new(id, Op::Read(extent), flags, Content::None);
                    return admit(&mut self.sequencer, time_ns, Body::Start(start));
                }
                Decoded::Start(id, Request { kind: OpKind::Write, extent, flags, .. }) => {
                    let start = Start::new(id, Op::Write(extent), flags, Content::None);
                    return admit(&mut self.sequencer, time_ns, Body::Start(start));
                }
                Decoded::Complete(id, status) => {
                    let body = Body::Complete(Complete::new(id, status));
                    return admit(&mut self.sequencer, time_ns, body);
                }
                Decoded::Start(id, request) => {
                    self.extent = [request.extent];
                    let op = op(&request, &self.extent);
                    Body::Start(Start::new(id, op, request.flags, Content::None))
                }
                Decoded::StartWithTail(id, request) => {
                    let is_write = request.kind == OpKind::Write;
                    let content = if is_write { Content::Data(&found.data) } else { Content::None };
                    Body::Start(Start::new(id, op(&request, &found.ranges), request.flags, content))
                }
                Decoded::CompleteForeign(id, status, code, has_data) => {
                    let mut complete = Complete::new(id, status);
                    complete.foreign_status = (code != 0).then_some(code.into());
                    if has_data {
                        complete.content = Content::Data(&found.data);
                    }
                    Body::Complete(complete)
                }
                Decoded::Gap(lost_events) => Body::Gap(Gap::new(lost_events)),
                Decoded::Device(device) => {
                    self.device = device;
                    Body::Device(&self.device)
                }
                Decoded::Mark(name) => {
                    self.text = name;
                    Body::Mark(&self.text)
                }
                Decoded::Doubt(text) => {
                    self.text = text;
                    Body::Doubt(&self.text)
                }
                Decoded::Context(context) => {
                    self.context = context;
                    Body::Context(&self.context)
                }
            };
            break (time_ns, body);
        };
        admit(&mut self.sequencer, time_ns, body)
    }

    fn has_own_thread(&self) -> bool {
        D::HAS_OWN_THREAD
    }

    fn end(&self) -> Option<End> {
        self.end.filter(|_| self.found.items.is_empty())
    }

    fn take_typed_warnings(&mut self) -> Vec<iolog::Warning> {
        self.found.warnings.drain(..).chain(self.sequencer.take_warnings()).collect()
    }

    fn doubts(&self) -> &[String] {
        self.sequencer.doubts()
    }
}
