//! The user's choices of how to read a trace.

use std::num::NonZeroU32;

use crate::{FioWait, Format, Level, TimeUnit};

/// How to open a [`Trace`](super::Trace).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TraceOptions {
    pub(crate) format: Option<Format>,
    pub(super) spool: bool,
    /// Whether another trace may be the one that a choice is meant for.
    pub(super) is_shared: bool,
    pub(crate) device: Option<String>,
    pub(super) all_devices: bool,
    pub(crate) fio_wait: FioWait,
    pub(crate) level: Option<Level>,
    pub(crate) time_unit: Option<TimeUnit>,
    pub(crate) block_bytes: Option<NonZeroU32>,
}

impl TraceOptions {
    iolog::setters! {
        /// Reads it as this format, whatever it looks like.
        format: Option<Format>,
        /// Copies a pipe to a nameless temporary file first, so that it can be [reopened](super::Trace::reopen).
        spool: bool,
        /// Reads only the requests for this disk or file, named as the trace names it.
        ///
        /// A trace that lacks it is an error, which may come only when that has been read to its end.
        device: Option<String>,
        /// Reads every disk of a trace that has several. Without this or a `device`, such a trace is an error.
        all_devices: bool,
        /// Says what the `wait` lines of a version 2 fio log mean.
        fio_wait: FioWait,
        /// Takes a block-layer trace's requests at this level. The default is the device's, if it has one.
        level: Option<Level>,
        /// Says what times count where the format does not: in CSV and ftrace, and SYSTOR's durations.
        time_unit: Option<TimeUnit>,
        /// Says how large the blocks of an SPC or Tencent trace are. The default is 512 bytes.
        block_bytes: Option<NonZeroU32>,
    }
}
