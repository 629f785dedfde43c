//! What a request asks, and how it is issued.

use std::fmt;

use crate::{Extent, Result, limits, named};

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

named! {
    /// An [`Op`] without its arguments.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
    #[expect(missing_docs, reason = "each variant mirrors one of Op")]
    pub enum OpKind as "operation" {
        Read = "read",
        Write = "write",
        Flush = "flush",
        Discard = "discard",
        WriteZeroes = "write_zeroes",
        Resize = "resize",
    }
}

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

    /// The same, except that a discard has no ranges, so that it borrows nothing.
    #[inline]
    pub(crate) fn without_ranges(self) -> Op<'static> {
        match self {
            Self::Read(extent) => Op::Read(extent),
            Self::Write(extent) => Op::Write(extent),
            Self::Flush => Op::Flush,
            Self::Discard(_) => Op::Discard(&[]),
            Self::WriteZeroes { extent, may_unmap } => Op::WriteZeroes { extent, may_unmap },
            Self::Resize { size_bytes } => Op::Resize { size_bytes },
        }
    }

    /// The total length of its extents, saturating.
    #[inline(always)]
    pub fn length_bytes(&self) -> u64 {
        match *self {
            Self::Discard(ranges) => {
                ranges.iter().fold(0, |sum, range| sum.saturating_add(range.length_bytes))
            }
            _ => self.extents().first().map_or(0, |extent| extent.length_bytes),
        }
    }

    /// Fails if no log can hold it.
    #[inline(always)]
    pub fn validate(&self) -> Result<()> {
        let Self::Discard(ranges) = *self else {
            return self.extents().first().map_or(Ok(()), |extent| extent.validate());
        };
        limits::check_ranges(ranges.len() as u64)?;
        ranges.iter().try_for_each(|range| range.validate())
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

named! {
    /// What a flush or a FUA write covers in the log of a folder. The order gives each its number in a native log.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    #[non_exhaustive]
    pub enum SyncKind as "kind of sync" {
        /// Its object, as `fsync` and `O_SYNC` do.
        #[default]
        Object = "fsync",
        /// Its object but for the mode, as `fdatasync` and `O_DSYNC` do.
        Data = "fdatasync",
        /// The whole file system.
        FileSystem = "syncfs",
        /// All file systems.
        System = "sync",
    }
}

impl SyncKind {
    pub(crate) const ALL: [Self; 4] = [Self::Object, Self::Data, Self::FileSystem, Self::System];

    /// Whether it covers every object.
    pub fn covers_all(self) -> bool {
        matches!(self, Self::FileSystem | Self::System)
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
    /// It was failed on purpose, and never reached the disk.
    pub injected: bool,
    /// In a folder, the call behind a flush or a FUA write.
    pub sync: SyncKind,
    /// The submission queue or connection.
    pub queue: u32,
    /// The [`Context::id`](crate::Context::id) of whoever asked.
    pub origin: Option<u32>,
    /// The [`Device::id`](crate::Device::id) of its disk. A logger puts in that of its own device.
    /// In a folder, it is the number of its object.
    pub device: u32,
}

impl Flags {
    /// A synchronous request on queue 0.
    pub const NONE: Self = Self {
        fua: false,
        asynchronous: false,
        writeback: false,
        injected: false,
        sync: SyncKind::Object,
        queue: 0,
        origin: None,
        device: 0,
    };
    /// A synchronous request with force unit access.
    pub const FUA: Self = Self::NONE.with_fua(true);
    /// An asynchronous request.
    pub const ASYNC: Self = Self { asynchronous: true, ..Self::NONE };

    /// The same with force unit access on or off.
    #[must_use]
    pub const fn with_fua(self, fua: bool) -> Self {
        Self { fua, ..self }
    }

    /// The same for another kind of sync.
    #[must_use]
    pub const fn with_sync(self, sync: SyncKind) -> Self {
        Self { sync, ..self }
    }

    /// The same on another queue.
    #[must_use]
    pub const fn with_queue(self, queue: u32) -> Self {
        Self { queue, ..self }
    }

    /// The same on another disk.
    #[must_use]
    pub const fn with_device(self, device: u32) -> Self {
        Self { device, ..self }
    }

    /// The same from another origin.
    #[must_use]
    pub const fn with_origin(self, origin: Option<u32>) -> Self {
        Self { origin, ..self }
    }
}
