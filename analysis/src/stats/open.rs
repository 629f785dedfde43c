//! The requests in flight, of which few are ever named in a result.

use iolog::{Body, Content, Event, Extent, Flags, Op, OpKind, Pairing, Result, Start};

use crate::request::{Attribution, Request};

/// A read or a write as the log gave it, which is far cheaper to keep than a [`Request`].
#[derive(Clone, Copy)]
struct Bare {
    number: u64,
    time_ns: Option<u64>,
    is_write: bool,
    extent: Extent,
    flags: Flags,
    stack: Option<u32>,
}

impl Bare {
    #[cold]
    fn request(self, id: u64, attribution: &Attribution) -> Request {
        let op = if self.is_write { Op::Write(self.extent) } else { Op::Read(self.extent) };
        let mut start = Start::new(id, op, self.flags, Content::None);
        start.stack = self.stack;
        let mut event = Event::new(self.time_ns, Body::Start(start));
        event.number = self.number;
        attribution.request(&event, &start)
    }
}

#[derive(Default)]
pub(super) struct OpenRequests {
    /// Those that started since the attribution last changed.
    bare: Pairing<Bare>,
    /// The others, each with its group.
    attributed: Pairing<(Request, usize)>,
}

impl OpenRequests {
    #[inline(always)]
    pub(super) fn start(
        &mut self,
        event: &Event<'_>,
        start: &Start<'_>,
        attribution: &Attribution,
    ) -> Result<()> {
        let (Op::Read(extent) | Op::Write(extent)) = start.op else {
            return self.start_in_group(attribution.request(event, start), 0);
        };
        let (Event { number, time_ns, .. }, Start { flags, stack, .. }) = (*event, *start);
        let is_write = start.op.kind() == OpKind::Write;
        self.bare
            .start(start.id, Bare { number, time_ns, is_write, extent, flags, stack })
            .map(drop)
    }

    #[inline(never)]
    pub(super) fn start_in_group(&mut self, request: Request, group: usize) -> Result<()> {
        // A gap may have swallowed its completion.
        self.bare.complete(request.id);
        self.attributed.start(request.id, (request, group)).map(drop)
    }

    /// For before any change to `attribution`.
    pub(super) fn attribute_all(&mut self, attribution: &Attribution) -> Result<()> {
        if self.bare.is_empty() {
            return Ok(());
        }
        let mut all = self.bare.drain();
        all.try_for_each(|(id, bare)| {
            self.attributed.start(id, (bare.request(id, attribution), 0)).map(drop)
        })
    }

    /// Closes a request. If it was open, this gives its group, and the request too if that `is_wanted`.
    #[inline(always)]
    pub(super) fn complete(
        &mut self,
        id: u64,
        is_wanted: bool,
        attribution: &Attribution,
    ) -> Option<(usize, Option<Box<Request>>)> {
        if !is_wanted && self.bare.complete(id).is_some() {
            return Some((0, None));
        }
        self.complete_slowly(id, is_wanted, attribution)
    }

    #[inline(never)]
    fn complete_slowly(
        &mut self,
        id: u64,
        is_wanted: bool,
        attribution: &Attribution,
    ) -> Option<(usize, Option<Box<Request>>)> {
        let bare = self.bare.complete(id).map(|bare| (bare.request(id, attribution), 0));
        let (request, group) = bare.or_else(|| self.attributed.complete(id))?;
        Some((group, is_wanted.then(|| request.into())))
    }
}
