//! A request that is ready to be issued.

use std::fmt;

use iolog::{Extent, Flags, Op};

use crate::request::buffer::Buffer;
use crate::request::expected::Expected;

/// An owned [`Op`], with what it writes or should read.
#[derive(Debug)]
pub(crate) enum Action {
    Read(Extent, Option<Box<Expected>>),
    /// Without data, it is made up.
    Write(Extent, Option<Box<Buffer>>),
    Flush,
    Discard(Vec<Extent>),
    WriteZeroes {
        extent: Extent,
        may_unmap: bool,
    },
    Resize {
        size_bytes: u64,
    },
}

impl Action {
    /// The operation without any payload.
    #[inline]
    pub(crate) fn of(op: &Op<'_>) -> Self {
        match *op {
            Op::Read(extent) => Self::Read(extent, None),
            Op::Write(extent) => Self::Write(extent, None),
            Op::Flush => Self::Flush,
            Op::Discard(ranges) => Self::Discard(ranges.to_vec()),
            Op::WriteZeroes { extent, may_unmap } => Self::WriteZeroes { extent, may_unmap },
            Op::Resize { size_bytes } => Self::Resize { size_bytes },
        }
    }

    #[inline]
    pub(crate) fn op(&self) -> Op<'_> {
        match *self {
            Self::Read(extent, _) => Op::Read(extent),
            Self::Write(extent, _) => Op::Write(extent),
            Self::Flush => Op::Flush,
            Self::Discard(ref ranges) => Op::Discard(ranges),
            Self::WriteZeroes { extent, may_unmap } => Op::WriteZeroes { extent, may_unmap },
            Self::Resize { size_bytes } => Op::Resize { size_bytes },
        }
    }

    #[inline]
    pub(crate) fn extents_mut(&mut self) -> &mut [Extent] {
        match self {
            Self::Read(extent, _) | Self::Write(extent, _) | Self::WriteZeroes { extent, .. } => {
                std::slice::from_mut(extent)
            }
            Self::Discard(ranges) => ranges,
            Self::Flush | Self::Resize { .. } => &mut [],
        }
    }

    /// The memory that it holds while it waits.
    #[inline]
    pub(crate) fn held_bytes(&self) -> usize {
        match self {
            Self::Read(_, Some(expected)) => expected.size_bytes(),
            Self::Write(_, Some(data)) => data.bytes().len(),
            Self::Discard(ranges) => size_of_val(&**ranges),
            _ => 0,
        }
    }
}

/// An `Option<u64>` in half the room. It keeps a job small enough to move without a call.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Maybe(u64);

impl Maybe {
    #[inline]
    pub(crate) fn get(self) -> Option<u64> {
        self.0.checked_sub(1)
    }
}

impl From<Option<u64>> for Maybe {
    #[inline]
    fn from(value: Option<u64>) -> Self {
        Self(value.map_or(0, |value| value.saturating_add(1)))
    }
}

/// What the log says of a request, beside its operation.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct LoggedRequest {
    pub(crate) id: u64,
    /// The number of its start event.
    pub(crate) number: u64,
    /// The number of its completion, if it has one. Where that is unknown it is `number`, which
    /// orders the request ahead of all that could depend on it.
    pub(crate) completed_at: Maybe,
    pub(crate) flags: Flags,
    /// On a schedule, the time since the first request. In a closed loop, its think time.
    pub(crate) due_ns: Maybe,
    pub(crate) recorded_latency_ns: Maybe,
    /// A failure in the replay would not be news.
    pub(crate) may_fail: bool,
    pub(crate) raced: bool,
    pub(crate) unfinished: bool,
    pub(crate) time_went_back: bool,
    /// The replay's own request, which is not counted: a growth, or a read repeated to judge it.
    pub(crate) is_extra: bool,
}

#[derive(Debug)]
pub(crate) struct Job {
    pub(crate) logged: LoggedRequest,
    pub(crate) action: Action,
    /// A request may be issued in several pieces. This is the piece's index, and their number.
    pub(crate) piece: (u32, u32),
}

impl Job {
    #[inline]
    pub(crate) fn whole(logged: LoggedRequest, action: Action) -> Self {
        Self { logged, action, piece: (0, 1) }
    }

    #[inline]
    pub(crate) fn device(&self) -> usize {
        self.logged.flags.device as usize
    }

    pub(crate) fn name(&self) -> RequestName<'_> {
        RequestName { id: self.logged.id, number: self.logged.number, op: self.action.op() }
    }
}

/// A request as messages name it.
#[derive(Clone, Copy)]
pub(crate) struct RequestName<'a> {
    pub(crate) id: u64,
    pub(crate) number: u64,
    pub(crate) op: Op<'a>,
}

impl fmt::Display for RequestName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "request {} (", self.id)?;
        match self.op {
            Op::Discard(ranges) if ranges.len() > 4 => {
                write!(f, "discard of {} ranges", ranges.len())?
            }
            op => write!(f, "{op}")?,
        }
        write!(f, ", event {})", self.number)
    }
}

/// What the planner hands to the scheduler, in log order.
#[derive(Debug)]
pub(crate) enum Planned {
    Job(Job),
    Note(Note),
}

/// Things to count when the replay comes to them, and not when the planner does.
#[derive(Debug)]
pub(crate) enum Note {
    SkippedAsFailed,
    SkippedByChoice {
        is_change: bool,
    },
    Gap,
    Mark(String),
    /// A change that was applied whole turned out to have failed or been short.
    WronglyApplied {
        id: u64,
    },
    /// A write reached past the recorded size, and the target grew.
    Extended,
}

impl Planned {
    #[inline]
    pub(crate) fn held_bytes(&self) -> usize {
        match self {
            Self::Job(job) => job.action.held_bytes(),
            Self::Note(Note::Mark(name)) => name.len(),
            Self::Note(_) => 0,
        }
    }
}
