//! What the user can choose about a replay.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use iolog::{Error, OpKind, Result, Window};

use crate::remap::Remap;

const MAX_DEPTH: usize = 4096;

/// How many times faster than the recording: a positive, finite number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Speed(f64);

impl Speed {
    /// As fast as the recording.
    pub const RECORDED: Self = Self(1.0);

    /// This many times as fast as the recording.
    pub fn new(factor: f64) -> Result<Self> {
        if factor.is_finite() && factor > 0.0 {
            return Ok(Self(factor));
        }
        Err(Error::invalid(format_args!("a speed must be a positive number, not {factor}")))
    }

    /// The factor.
    pub fn factor(self) -> f64 {
        self.0
    }
}

/// When requests are issued.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Pace {
    /// At their recorded times. The schedule is absolute, so lateness never adds up.
    Schedule(Speed),
    /// As soon as order and depth allow.
    Max,
    /// When all that had completed before them has completed, plus the recorded think time, which
    /// the speed scales. `None` leaves the think time out.
    ClosedLoop(Option<Speed>),
}

impl Pace {
    /// A closed loop at this pace's speed.
    #[must_use]
    pub fn in_closed_loop(self) -> Self {
        match self {
            Self::Schedule(speed) => Self::ClosedLoop(Some(speed)),
            Self::Max => Self::ClosedLoop(None),
            closed => closed,
        }
    }
}

impl fmt::Display for Pace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Schedule(speed) => write!(f, "speed {}", speed.0),
            Self::Max => write!(f, "speed max"),
            Self::ClosedLoop(Some(speed)) => write!(f, "closed loop, speed {}", speed.0),
            Self::ClosedLoop(None) => write!(f, "closed loop, speed max"),
        }
    }
}

iolog::named! {
    /// What to write where the log has no data.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    #[non_exhaustive]
    pub enum Fill as "fill" {
        /// Bytes that do not compress and differ in every block, the same in every run.
        Random = "random",
        /// Zeros.
        Zero = "zero",
    }
}

iolog::named! {
    /// How requests reach the target.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    #[non_exhaustive]
    pub enum Engine as "engine" {
        /// Whichever of the others suits the target and the pace.
        #[default]
        Auto = "auto",
        /// Plain calls, one at a time.
        Sync = "sync",
        /// Plain calls from as many threads as the depth.
        Threads = "threads",
        /// Linux's io_uring, for a raw file or a block device.
        IoUring = "io_uring",
    }
}

/// The settings of a replay. By default it keeps the recorded schedule, at a depth of 32.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) pace: Pace,
    pub(crate) window: Window,
    pub(crate) depth: usize,
    pub(crate) engine: Engine,
    pub(crate) fill: Option<Fill>,
    pub(crate) read_only: bool,
    pub(crate) new_target: bool,
    pub(crate) any_base: bool,
    pub(crate) size_bytes: Option<u64>,
    pub(crate) include_failed: bool,
    pub(crate) zero_discards: bool,
    pub(crate) prefill: bool,
    pub(crate) max_idle: Option<Duration>,
    pub(crate) remap: Remap,
    skipped: [bool; OpKind::ALL.len()],
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}

impl Options {
    /// The default settings.
    pub fn new() -> Self {
        Self {
            pace: Pace::Schedule(Speed::RECORDED),
            window: Window::default(),
            depth: 32,
            engine: Engine::Auto,
            fill: None,
            read_only: false,
            new_target: false,
            any_base: false,
            size_bytes: None,
            include_failed: false,
            zero_discards: false,
            prefill: false,
            max_idle: None,
            remap: Remap::default(),
            skipped: Default::default(),
        }
    }

    iolog::setters! {
        /// When requests are issued.
        pace: Pace,
        /// Issues only the requests that start in this part of the log.
        window: Window,
        /// The most requests in flight at once, from 1 to 4096.
        depth: usize,
        /// How requests reach the target.
        engine: Engine,
        /// What to write where the log has no data. Without it, such a log is refused, unless the
        /// target is [new](Self::new_target); then the fill is random.
        fill: Option<Fill>,
        /// Skips every change.
        read_only: bool,
        /// Says that the target is blank and made for this replay, so it holds nothing to lose, and
        /// nothing from before a late start.
        new_target: bool,
        /// Accepts a target that the log's [fingerprint](iolog::Fingerprint) shows is not the image that
        /// the recording began with.
        any_base: bool,
        /// Takes this as the disk's size, in place of the recorded one.
        size_bytes: Option<u64>,
        /// Also issues the requests that failed in the recording. They may fail again.
        include_failed: bool,
        /// Issues discards as write-zeroes, for the same image on a target that may ignore them.
        zero_discards: bool,
        /// First writes every range that will be read, so that no read finds a hole.
        prefill: bool,
        /// Waits no longer than this between two requests.
        max_idle: Option<Duration>,
        /// Skips these operations.
        skip: &[OpKind] => skipped = OpKind::ALL.map(|kind| skip.contains(&kind)),
        /// Divides offsets by this, keeping their alignment up to 4 KiB. Reads are then not judged.
        scale: u64 => remap.divisor = scale,
        /// Rounds offsets down and lengths up to this power of two. Reads are then not judged.
        align_bytes: u64 => remap.align_bytes = align_bytes,
        /// Takes offsets modulo the target's size. Reads are then not judged.
        wrap: bool => remap.wrap = wrap,
    }

    /// Whether requests of this kind are left out, whatever their outcome.
    #[inline]
    pub(crate) fn skips(&self, kind: OpKind) -> bool {
        self.skipped[kind as usize]
            || (self.read_only && kind.is_change())
            || (kind == OpKind::Resize && self.remap.moves_requests())
    }

    pub(crate) fn skipped_kinds(&self) -> impl Iterator<Item = OpKind> {
        OpKind::ALL.into_iter().filter(|&kind| self.skips(kind))
    }

    pub(crate) fn is_closed_loop(&self) -> bool {
        matches!(self.pace, Pace::ClosedLoop(_))
    }

    /// Whether a write without data may be made up.
    pub(crate) fn may_fill(&self) -> bool {
        self.fill.is_some() || self.new_target
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let fault = if !(1..=MAX_DEPTH).contains(&self.depth) {
            format!("the depth must be from 1 to {MAX_DEPTH}")
        } else if self.prefill && self.read_only {
            "a read-only replay cannot prefill".to_owned()
        } else if self.remap.divisor == 0 {
            "offsets cannot be divided by 0".to_owned()
        } else if !self.remap.align_bytes.is_power_of_two() || self.remap.align_bytes > 1 << 20 {
            "the alignment must be a power of two up to 1 MiB".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::invalid(fault))
    }
}

impl FromStr for Pace {
    type Err = Error;

    /// A speed such as `2` or `0.5`, or `max`.
    fn from_str(text: &str) -> Result<Self> {
        match (text, text.parse()) {
            ("max", _) => Ok(Self::Max),
            (_, Ok(factor)) => Speed::new(factor).map(Self::Schedule),
            _ => Err(Error::invalid(format_args!(
                "{text:?} is not a speed: use a factor such as 2 or 0.5, or max"
            ))),
        }
    }
}
