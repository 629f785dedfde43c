//! The table of trace formats.

use std::path::Path;

use iolog::{Error, Result};

iolog::named! {
    /// A way to store a trace.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    #[non_exhaustive]
    pub enum Format as "format" {
        /// iolog's own.
        #[default]
Native = "native",
        /// JSON Lines, one event a line.
        Jsonl = "jsonl",
        /// Linux's dm-log-writes and QEMU's blklogwrites.
        LogWrites = "logwrites",
        /// fio's log, written as version 3. Either version is read.
        Fio = "fio",
        /// fio's log, written as version 2, which has no times. Either version is read.
        Fio2 = "fio2",
        /// blktrace's binary records.
        Blktrace = "blktrace",
        /// blkparse's default text.
        Blkparse = "blkparse",
        /// The block events of ftrace and `perf script`, as text.
        Ftrace = "ftrace",
        /// VirtualBox's VDIOLOG.
        Vdiolog = "vdiolog",
        /// The trace log that current VirtualBox writes.
        VboxTrace = "vboxtrace",
        /// The log of nbdkit's log filter.
        Nbdkit = "nbdkit",
        /// The MSR Cambridge traces.
        Msr = "msr",
        /// The SYSTOR '17 traces.
        Systor = "systor",
        /// Alibaba's block traces.
        Alibaba = "alibaba",
        /// The SPC format, as in the UMass traces.
        Spc = "spc",
        /// Tencent's block traces.
        Tencent = "tencent",
        /// One request a row, with named columns.
        Csv = "csv",
        /// Chrome's trace JSON, for Perfetto. It is only written.
        Perfetto = "perfetto",
    }
}

impl Format {
    /// Every format.
    pub const ALL: &[Self] = Self::VARIANTS;

    /// Whether a [`Trace`](crate::Trace) can have it.
    pub fn can_read(self) -> bool {
        self != Self::Perfetto
    }

    /// Whether it has a [`writer`](Self::writer).
    pub fn can_write(self) -> bool {
        use Format::*;
        matches!(
            self,
            Native | Jsonl | Fio | Fio2 | Blktrace | LogWrites | Vdiolog | Csv | Perfetto
        )
    }

    /// The format to write to `path`: the one `chosen`, or that of its extension, or else native.
    ///
    /// A name that promises something else than it would hold is refused.
    pub fn for_output(path: &Path, chosen: Option<Self>) -> Result<Self> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let fault = match chosen.or(Self::of_extension(path)) {
            _ if extension == "gz" => {
                "the output is never gzipped; write to - and pipe that to gzip"
            }
            Some(format) => return Ok(format),
            None if extension == "json" => {
                "name it .jsonl for JSON Lines, or .perfetto for Perfetto"
            }
            None => return Ok(Self::Native),
        };
        Err(Error::invalid(fault).at(path.display()))
    }

    fn of_extension(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "jsonl" | "ndjson" => Some(Self::Jsonl),
            "logwrites" => Some(Self::LogWrites),
            "blktrace" => Some(Self::Blktrace),
            "vdiolog" => Some(Self::Vdiolog),
            "fio" => Some(Self::Fio),
            "csv" => Some(Self::Csv),
            "perfetto" => Some(Self::Perfetto),
            cpu if cpu.parse::<u32>().is_ok() => Self::of_extension(&path.with_extension(""))
                .filter(|&format| format == Self::Blktrace),
            _ => None,
        }
    }

    /// Whether it can be shown on a terminal.
    pub fn is_text(self) -> bool {
        !matches!(
            self,
            Self::Native | Self::LogWrites | Self::Blktrace | Self::Vdiolog | Self::VboxTrace
        )
    }

    /// Whether its [`writer`](Self::writer) takes a log of several disks.
    pub fn can_write_devices(self) -> bool {
        matches!(self, Self::Native | Self::Jsonl)
    }

    /// Whether one trace can hold several disks.
    pub(crate) fn names_devices(self) -> bool {
        !matches!(self, Self::LogWrites | Self::Vdiolog | Self::VboxTrace)
    }

    /// What it calls a disk.
    pub(crate) fn device_noun(self) -> &'static str {
        match self {
            Self::Fio | Self::Fio2 => "file",
            Self::Nbdkit => "export",
            _ => "device",
        }
    }

    pub(crate) fn has_levels(self) -> bool {
        matches!(self, Self::Blktrace | Self::Blkparse | Self::Ftrace)
    }

    pub(crate) fn has_time_unit(self) -> bool {
        matches!(self, Self::Ftrace | Self::Systor | Self::Csv)
    }

    pub(crate) fn has_waits(self) -> bool {
        matches!(self, Self::Fio | Self::Fio2)
    }

    pub(crate) fn has_blocks(self) -> bool {
        matches!(self, Self::Spc | Self::Tencent)
    }
}
