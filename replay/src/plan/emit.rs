//! Fits planned requests to the target: moves, checks, grows and splits them.

use iolog::{Content, DigestBlock, Error, Extent, Flags, OpKind, Result};

use super::look_ahead::LARGE_BYTES;
use crate::Options;
use crate::remap::{self, Remap};
use crate::request::buffer::Buffer;
use crate::request::expected::Expected;
use crate::request::feed;
use crate::request::job::{Action, Job, LoggedRequest, Note, Planned};
use crate::target::{self, Geometry};

/// A large request is issued in pieces of this size. Every digest block divides it.
const PIECE_BYTES: u64 = 2 << 20;
/// Each growth waits for everything in flight, so a target of unknown size grows in long steps.
const GROWTH_BYTES: u64 = 256 << 20;

/// A payload that was too large to copy whole, and is still in the source.
#[derive(Clone, Copy, Default)]
pub(super) struct Borrowed<'a> {
    pub(super) content: Content<'a>,
    pub(super) block: DigestBlock,
    /// For a read, the runs that can be judged.
    pub(super) defined: &'a [Extent],
}

impl Borrowed<'_> {
    pub(super) fn expected(&self, recorded: Extent, piece: Extent) -> Option<Box<Expected>> {
        Expected::new(self.content, self.block, recorded, piece, self.defined)
    }
}

/// What to do about a request that reaches past the target's end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Growth {
    Never,
    /// The target follows the recorded disk, which a write can extend.
    ForWrites,
    /// The size is unknown, and will be the highest byte touched.
    ForAll {
        highest_bytes: u64,
    },
}

pub(crate) struct Emitter {
    sender: feed::Sender,
    /// By device id.
    targets: Vec<(Geometry, Growth)>,
    remap: Remap,
    may_fill: bool,
    closed_loop: bool,
    /// Think time of skipped requests, which the next one waits for instead.
    owed_ns: u64,
}

impl Emitter {
    pub(crate) fn new(
        sender: feed::Sender,
        targets: Vec<(Geometry, Growth)>,
        options: &Options,
    ) -> Self {
        let (may_fill, closed_loop) = (options.may_fill(), options.is_closed_loop());
        Self { sender, targets, remap: options.remap, may_fill, closed_loop, owed_ns: 0 }
    }

    pub(super) fn note(&mut self, note: Note) -> Result<()> {
        self.sender.send(Planned::Note(note))
    }

    pub(super) fn skip(&mut self, logged: &LoggedRequest, why: Note) -> Result<()> {
        if self.closed_loop {
            self.owed_ns = self.owed_ns.saturating_add(logged.due_ns.get().unwrap_or(0));
        }
        self.note(why)
    }

    #[inline]
    pub(super) fn job(&mut self, mut job: Job, borrowed: Borrowed<'_>) -> Result<()> {
        let recorded = job.action.op().extents().first().copied().unwrap_or_default();
        let (mut end_bytes, mut low_bits) = (0, 0);
        let device = job.logged.flags.device as usize;
        let Some(&(Geometry { alignment_bytes, .. }, _)) = self.targets.get(device) else {
            return Err(Error::refused(format_args!(
                "{} is for a disk that has no target",
                job.name()
            )));
        };
        for extent in job.action.extents_mut() {
            *extent = if extent.is_empty() { Extent::default() } else { self.remap.apply(*extent) };
            end_bytes = end_bytes.max(extent.end_bytes());
            low_bits |= extent.offset_bytes | extent.length_bytes;
        }
        if low_bits & (alignment_bytes - 1) != 0 {
            return Err(target::unaligned(job.name(), alignment_bytes));
        }
        if matches!(job.action, Action::Write(_, None))
            && !self.may_fill
            && end_bytes > 0
            && borrowed.content == Content::None
        {
            return Err(target::without_data(job.name()));
        }
        if !self.remap.wrap && !self.make_room(&job, end_bytes)? {
            return if job.logged.is_extra {
                Ok(())
            } else {
                self.skip(&job.logged, Note::SkippedAsFailed)
            };
        }
        if self.owed_ns > 0 {
            let due_ns = job.logged.due_ns.get().unwrap_or(0);
            job.logged.due_ns =
                Some(due_ns.saturating_add(std::mem::take(&mut self.owed_ns))).into();
        }
        let geometry = self.targets[device].0;
        let (size_bytes, alignment) = (geometry.size_bytes, alignment_bytes as usize);
        let wrap_bytes = self.remap.wrap.then(|| geometry.wrap_bytes(&self.remap));
        match &mut job.action {
            Action::Discard(ranges) => {
                if let Some(wrap_bytes) = wrap_bytes {
                    *ranges =
                        ranges.iter().flat_map(|&range| remap::wrap(range, wrap_bytes)).collect();
                }
            }
            Action::Read(extent, _)
            | Action::Write(extent, _)
            | Action::WriteZeroes { extent, .. } => {
                let whole = *extent;
                let parts = remap::wrap(whole, wrap_bytes.unwrap_or(size_bytes).max(1));
                if let Some(first) = wrap_bytes.and_then(|_| parts.clone().next()) {
                    *extent = first;
                }
                if *extent != Extent::new(extent.offset_bytes, whole.length_bytes)
                    || whole.length_bytes > LARGE_BYTES
                {
                    return self.split(&job, parts, recorded, borrowed);
                }
            }
            Action::Flush | Action::Resize { .. } => {}
        }
        if let Action::Write(extent, data) = &mut job.action {
            let length = extent.length_bytes as usize;
            let unfit = |bytes: &&[u8]| {
                bytes.len() != length || bytes.as_ptr().align_offset(alignment) != 0
            };
            let lent = if let Content::Data(lent) = borrowed.content { Some(lent) } else { None };
            if let Some(bytes) = lent.or(data.as_deref().map(Buffer::bytes).filter(unfit)) {
                *data = Some(Buffer::aligned_copy_of(bytes, length, alignment));
            }
        } else if let Action::Read(extent, expected @ None) = &mut job.action {
            *expected = borrowed.expected(recorded, *extent);
        }
        self.sender.send(Planned::Job(job))
    }

    /// Sends `job` as `parts`, each in pieces that fit a buffer.
    #[cold]
    fn split(
        &mut self,
        job: &Job,
        parts: impl Iterator<Item = Extent> + Clone,
        recorded: Extent,
        borrowed: Borrowed<'_>,
    ) -> Result<()> {
        let piece_bytes =
            if job.action.op().kind() == OpKind::WriteZeroes { u64::MAX } else { PIECE_BYTES };
        let count = |part: Extent| {
            (part.end_bytes() - 1) / piece_bytes - part.offset_bytes / piece_bytes + 1
        };
        let pieces = u32::try_from(parts.clone().map(count).sum::<u64>());
        let pieces = pieces
            .map_err(|_| Error::refused(format_args!("{} is longer than 8 PiB", job.name())))?;
        let alignment = self.targets[job.logged.flags.device as usize].0.alignment_bytes as usize;
        let mut data = match (&job.action, borrowed.content) {
            (Action::Write(_, Some(data)), _) => Some(data.bytes()),
            (Action::Write(..), Content::Data(data)) => Some(data),
            _ => None,
        };
        let mut logged = job.logged;
        for (index, piece) in (0..).zip(parts.flat_map(|part| part.blocks(piece_bytes))) {
            let length = piece.length_bytes as usize;
            let action = match job.action {
                Action::WriteZeroes { may_unmap, .. } => {
                    Action::WriteZeroes { extent: piece, may_unmap }
                }
                Action::Write(..) => Action::Write(
                    piece,
                    data.map(|rest| Buffer::aligned_copy_of(rest, length, alignment)),
                ),
                _ => Action::Read(piece, borrowed.expected(recorded, piece)),
            };
            data = data.map(|rest| &rest[length.min(rest.len())..]);
            self.sender.send(Planned::Job(Job { logged, action, piece: (index, pieces) }))?;
            logged.due_ns = None.into();
        }
        Ok(())
    }

    /// Follows the target's size. `false` if the request does not fit, but may be left out.
    #[inline]
    fn make_room(&mut self, job: &Job, end_bytes: u64) -> Result<bool> {
        let (geometry, growth) = &mut self.targets[job.logged.flags.device as usize];
        if let Action::Resize { size_bytes } = job.action {
            if !geometry.can_resize {
                return Err(target::cannot_resize(job.name()));
            }
            if job.logged.may_fail {
                // Its success would leave every later request on a disk of the wrong size.
                return Ok(false);
            }
            (geometry.size_bytes, *growth) = (size_bytes, Growth::ForWrites);
        }
        if let Growth::ForAll { highest_bytes } = growth
            && !job.logged.may_fail
        {
            *highest_bytes = end_bytes.max(*highest_bytes);
        }
        match *growth {
            _ if end_bytes <= geometry.size_bytes => {}
            _ if job.logged.may_fail => return Ok(false),
            Growth::ForAll { .. } => self.resize(
                &job.logged,
                end_bytes.checked_next_multiple_of(GROWTH_BYTES).unwrap_or(end_bytes),
            )?,
            Growth::ForWrites if matches!(job.action, Action::Write(..)) => {
                self.note(Note::Extended)?;
                self.resize(&job.logged, end_bytes)?;
            }
            _ => return Err(target::too_small(job.name(), end_bytes, geometry.size_bytes)),
        }
        Ok(true)
    }

    fn resize(&mut self, cause: &LoggedRequest, size_bytes: u64) -> Result<()> {
        let LoggedRequest { id, number, flags, .. } = *cause;
        self.targets[flags.device as usize].0.size_bytes = size_bytes;
        let flags = Flags::NONE.with_device(flags.device);
        let logged =
            LoggedRequest { id, number, flags, is_extra: true, ..LoggedRequest::default() };
        self.sender.send(Planned::Job(Job::whole(logged, Action::Resize { size_bytes })))
    }

    pub(super) fn finish(mut self, mut result: Result<()>, warnings: Vec<iolog::Warning>) {
        for (device, (_, growth)) in (0..).zip(self.targets.clone()) {
            if let Growth::ForAll { highest_bytes } = growth {
                let cause = LoggedRequest {
                    flags: Flags::NONE.with_device(device),
                    ..LoggedRequest::default()
                };
                result = result.and(self.resize(&cause, highest_bytes));
            }
        }
        self.sender.finish((result, warnings));
    }
}
