//! The events that a log is made of.

use std::fmt;

use crate::{Errno, Extent, Mapping, Payload, Registers, Result, Stack, limits, named};

/// One thing that happened. It borrows its payload from the source that gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event<'a> {
    /// Its place in the log, from 0. Order is the truth, not the clock.
    pub number: u64,
    /// Time since the log's start, if the source knew it.
    pub time_ns: Option<u64>,
    /// What happened.
    pub body: Body<'a>,
}

impl<'a> Event<'a> {
    /// An event that gets its number when it is written or [admitted](crate::Sequencer::admit).
    #[inline]
    pub fn new(time_ns: Option<u64>, body: Body<'a>) -> Self {
        Self { number: 0, time_ns, body }
    }

    /// How long the request took, if this is a completion and both times are known and in order.
    #[inline]
    pub fn duration_ns(&self) -> Option<u64> {
        match &self.body {
            Body::Complete(complete) => self.time_ns?.checked_sub(complete.start?.time_ns?),
            _ => None,
        }
    }

    /// The payload of a write's start or a read's completion.
    #[inline]
    pub fn content(&self) -> Content<'a> {
        match &self.body {
            Body::Start(start) => start.content,
            Body::Complete(complete) => complete.content,
            _ => Content::None,
        }
    }
}

/// What an event says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Body<'a> {
    /// A request is about to be submitted.
    Start(Start<'a>),
    /// A request has ended, and its caller has not yet heard.
    Complete(Complete<'a>),
    /// A name that the user gave to this moment.
    Mark(&'a str),
    /// Events were lost here.
    Gap(Gap),
    /// A process or thread that later starts name as their origin.
    Context(&'a Context),
    /// A call stack that later starts name.
    Stack(&'a Stack),
    /// A recorded process ended.
    Exit(Exit),
    /// A record from a later release that is safe to pass over.
    Unknown(Unknown<'a>),
}

/// A [`Body`] without its contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant mirrors one of Body")]
pub enum EventKind {
    Start,
    Complete,
    Mark,
    Gap,
    Context,
    Exit,
    Unknown,
    Stack,
}
named!(
    EventKind,
    "event",
    Start = "start",
    Complete = "complete",
    Mark = "mark",
    Gap = "gap",
    Context = "context",
    Stack = "stack",
    Exit = "exit",
    Unknown = "unknown"
);

impl Body<'_> {
    /// Which kind of event this is.
    pub fn kind(&self) -> EventKind {
        match self {
            Self::Start(_) => EventKind::Start,
            Self::Complete(_) => EventKind::Complete,
            Self::Mark(_) => EventKind::Mark,
            Self::Gap(_) => EventKind::Gap,
            Self::Context(_) => EventKind::Context,
            Self::Stack(_) => EventKind::Stack,
            Self::Exit(_) => EventKind::Exit,
            Self::Unknown(_) => EventKind::Unknown,
        }
    }
}

/// What a request asks of the disk.
///
/// The list is closed on purpose: a consumer that passed over an operation would give a wrong
/// image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op<'a> {
    /// Read these bytes.
    Read(Extent),
    /// Write these bytes.
    Write(Extent),
    /// Make every change that has completed durable.
    Flush,
    /// These bytes are no longer needed.
    Discard(&'a [Extent]),
    /// Make these bytes read as zeros.
    WriteZeroes {
        /// The bytes.
        extent: Extent,
        /// Whether the disk may free their space.
        may_unmap: bool,
    },
    /// Grow or shrink the disk.
    Resize {
        /// The new size.
        size_bytes: u64,
    },
}

/// An [`Op`] without its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[expect(missing_docs, reason = "each variant mirrors one of Op")]
pub enum OpKind {
    Read,
    Write,
    Flush,
    Discard,
    WriteZeroes,
    Resize,
}
named!(
    OpKind,
    "operation",
    Read = "read",
    Write = "write",
    Flush = "flush",
    Discard = "discard",
    WriteZeroes = "write_zeroes",
    Resize = "resize"
);

impl OpKind {
    /// Every kind, in the order of `kind as usize`.
    pub const ALL: [Self; 6] =
        [Self::Read, Self::Write, Self::Flush, Self::Discard, Self::WriteZeroes, Self::Resize];

    /// Whether it can change what a read returns.
    #[inline]
    pub fn is_change(self) -> bool {
        !matches!(self, Self::Read | Self::Flush)
    }
}

impl Op<'_> {
    /// Which kind of operation this is.
    #[inline]
    pub fn kind(&self) -> OpKind {
        match self {
            Self::Read(_) => OpKind::Read,
            Self::Write(_) => OpKind::Write,
            Self::Flush => OpKind::Flush,
            Self::Discard(_) => OpKind::Discard,
            Self::WriteZeroes { .. } => OpKind::WriteZeroes,
            Self::Resize { .. } => OpKind::Resize,
        }
    }

    /// The bytes that it names. A flush and a resize name none.
    #[inline]
    pub fn extents(&self) -> &[Extent] {
        match self {
            Self::Read(extent) | Self::Write(extent) | Self::WriteZeroes { extent, .. } => {
                std::slice::from_ref(extent)
            }
            Self::Discard(ranges) => ranges,
            Self::Flush | Self::Resize { .. } => &[],
        }
    }

    /// The total length of its extents, saturating.
    #[inline]
    pub fn length_bytes(&self) -> u64 {
        self.extents().iter().fold(0, |sum, extent| sum.saturating_add(extent.length_bytes))
    }

    #[inline]
    pub(crate) fn validate(&self) -> Result<()> {
        limits::check_ranges(self.extents().len() as u64)?;
        self.extents().iter().try_for_each(|extent| extent.validate())
    }
}

impl fmt::Display for Op<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.kind())?;
        if let Self::Resize { size_bytes } = self {
            write!(f, " to {size_bytes}")?;
        }
        self.extents().iter().try_for_each(|extent| write!(f, " {extent}"))
    }
}

/// How a request was issued, and by whom. A backend need only obey `fua`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Flags {
    /// Force unit access: the change is durable when the request completes.
    pub fua: bool,
    /// The caller may start more requests on this queue before this one completes.
    pub asynchronous: bool,
    /// The kernel wrote this back from a shared mapping, later than the program stored it.
    pub writeback: bool,
    /// The submission queue or connection.
    pub queue: u32,
    /// The [`Context::id`] of whoever asked.
    pub origin: Option<u32>,
}

impl Flags {
    /// A synchronous request on queue 0.
    pub const NONE: Self =
        Self { fua: false, asynchronous: false, writeback: false, queue: 0, origin: None };
    /// A synchronous request with force unit access.
    pub const FUA: Self = Self::NONE.with_fua(true);
    /// An asynchronous request.
    pub const ASYNC: Self = Self { asynchronous: true, ..Self::NONE };

    /// The same with force unit access on or off.
    #[must_use]
    pub const fn with_fua(self, fua: bool) -> Self {
        Self { fua, ..self }
    }

    /// The same on another queue.
    #[must_use]
    pub const fn with_queue(self, queue: u32) -> Self {
        Self { queue, ..self }
    }

    /// The same from another origin.
    #[must_use]
    pub const fn with_origin(self, origin: Option<u32>) -> Self {
        Self { origin, ..self }
    }
}

/// What the log kept of a request's bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Content<'a> {
    /// Nothing.
    #[default]
    None,
    /// A digest for each [block](crate::DigestBlock) that the bytes touch.
    Digests(&'a [u64]),
    /// The bytes.
    Data(&'a [u8]),
}

impl Content<'_> {
    /// Which form it has.
    #[inline]
    pub fn form(&self) -> Payload {
        match self {
            Self::None => Payload::None,
            Self::Digests(_) => Payload::Digest,
            Self::Data(_) => Payload::Data,
        }
    }

    /// The memory that it takes.
    #[inline]
    pub fn size_bytes(&self) -> u64 {
        match self {
            Self::None => 0,
            Self::Digests(digests) => size_of_val(*digests) as u64,
            Self::Data(data) => data.len() as u64,
        }
    }
}

/// The start of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Start<'a> {
    /// Names the request. No other open request has it.
    pub id: u64,
    /// What it asks.
    pub op: Op<'a>,
    /// How it was issued.
    pub flags: Flags,
    /// A write's payload.
    pub content: Content<'a>,
    /// The [`Stack::id`] of the code that issued it.
    pub stack: Option<u32>,
    /// The registers of the thread that issued it.
    pub registers: Registers<'a>,
}

impl<'a> Start<'a> {
    /// The start of a request.
    #[inline]
    pub fn new(id: u64, op: Op<'a>, flags: Flags, content: Content<'a>) -> Self {
        Self { id, op, flags, content, stack: None, registers: Registers::default() }
    }
}

/// The completion of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Complete<'a> {
    /// The id of its start.
    pub id: u64,
    /// Success, or how it failed.
    pub status: Result<(), Errno>,
    /// The status as the source gave it, if that was no errno.
    pub foreign_status: Option<i64>,
    /// The bytes moved. `None` means all on success, and unknown on failure.
    pub transferred_bytes: Option<u64>,
    /// A read's payload. It covers the bytes moved.
    pub content: Content<'a>,
    /// Its start. Sources fill this in; it is `None` only after a gap, a seek or a cut.
    pub start: Option<Started>,
}

impl Complete<'_> {
    /// A completion without payload.
    #[inline]
    pub fn new(id: u64, status: Result<(), Errno>) -> Self {
        let content = Content::None;
        Self { id, status, foreign_status: None, transferred_bytes: None, content, start: None }
    }

    /// The bytes that a read, write or write-zeroes moved, if its start is known.
    #[inline]
    pub fn extent(&self) -> Option<Extent> {
        let start = self.start?;
        Some(Extent::new(start.offset_bytes?, self.transferred_bytes.unwrap_or(start.length_bytes)))
    }
}

/// What a completion remembers of its start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Started {
    /// The start's event number.
    pub number: u64,
    /// The start's time.
    pub time_ns: Option<u64>,
    /// The operation.
    pub op: OpKind,
    /// Whether it had force unit access.
    pub fua: bool,
    /// Where a read, write or write-zeroes begins.
    pub offset_bytes: Option<u64>,
    /// The operation's [length](Op::length_bytes).
    pub length_bytes: u64,
}

/// A place where events were lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gap {
    /// How many, if known.
    pub lost_events: Option<u64>,
}

impl Gap {
    /// A gap of this many events.
    pub fn new(lost_events: Option<u64>) -> Self {
        Self { lost_events }
    }
}

/// A process or thread that issues requests.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Context {
    /// What starts give as their [`Flags::origin`]. A later context with the same id replaces it.
    pub id: u32,
    /// The process id.
    pub pid: Option<u32>,
    /// The thread id.
    pub tid: Option<u32>,
    /// The program's or thread's name.
    pub name: Option<String>,
    /// The system call convention, such as `x86-64`.
    pub abi: Option<String>,
    /// The files that it runs code from, in order of address.
    pub mappings: Vec<Mapping>,
    /// Further keys and values, including those of later releases.
    pub extra: Vec<(String, String)>,
}

/// The end of a recorded process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exit {
    /// The process.
    pub pid: u32,
    /// How it ended.
    pub status: ExitStatus,
}

impl Exit {
    /// The end of this process.
    pub fn new(pid: u32, status: ExitStatus) -> Self {
        Self { pid, status }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "process {} ", self.pid)?;
        match self.status {
            ExitStatus::Code(code) => write!(f, "exited with status {code}"),
            ExitStatus::Signal(signal) => write!(f, "was killed by signal {signal}"),
            ExitStatus::Unknown => write!(f, "was not seen to end"),
        }
    }
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExitStatus {
    /// It exited with this status.
    Code(u32),
    /// This signal killed it.
    Signal(u32),
    /// The recorder lost sight of it.
    Unknown,
}

/// A record of a type that this release does not know, kept so that copies lose nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unknown<'a> {
    /// Its type in the native format.
    pub record_type: u64,
    /// Its bytes.
    pub data: &'a [u8],
}

impl<'a> Unknown<'a> {
    /// A record of this type.
    pub fn new(record_type: u64, data: &'a [u8]) -> Self {
        Self { record_type, data }
    }
}
