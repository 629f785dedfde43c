//! The table of trace formats.

use std::io::Write;
use std::path::Path;

use iolog::{Error, Header, Reader, Result, Sink, Source, Writer};

use crate::fio::{self, Version};
use crate::input::Input;
use crate::{
    TimeUnit, TraceOptions, block, jsonl, lines, log_writes, nbdkit, perfetto, table, vbox,
};

/// A way to store a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// iolog's own.
    Native,
    /// JSON Lines, one event a line.
    Jsonl,
    /// Linux's dm-log-writes and QEMU's blklogwrites.
    LogWrites,
    /// fio's log, written as version 3. Either version is read.
    Fio,
    /// fio's log, written as version 2, which has no times. Either version is read.
    Fio2,
    /// blktrace's binary records.
    Blktrace,
    /// blkparse's default text.
    Blkparse,
    /// The block events of ftrace and `perf script`, as text.
    Ftrace,
    /// VirtualBox's VDIOLOG.
    Vdiolog,
    /// The trace log that current VirtualBox writes.
    VboxTrace,
    /// The log of nbdkit's log filter.
    Nbdkit,
    /// The MSR Cambridge traces.
    Msr,
    /// The SYSTOR '17 traces.
    Systor,
    /// Alibaba's block traces.
    Alibaba,
    /// The SPC format, as in the UMass traces.
    Spc,
    /// Tencent's block traces.
    Tencent,
    /// One request a row, with named columns.
    Csv,
    /// Chrome's trace JSON, for Perfetto. It is only written.
    Perfetto,
}
iolog::named!(
    Format,
    "format",
    Native = "native",
    Jsonl = "jsonl",
    LogWrites = "logwrites",
    Fio = "fio",
    Fio2 = "fio2",
    Blktrace = "blktrace",
    Blkparse = "blkparse",
    Ftrace = "ftrace",
    Vdiolog = "vdiolog",
    VboxTrace = "vboxtrace",
    Nbdkit = "nbdkit",
    Msr = "msr",
    Systor = "systor",
    Alibaba = "alibaba",
    Spc = "spc",
    Tencent = "tencent",
    Csv = "csv",
    Perfetto = "perfetto"
);

impl Format {
    /// Every format.
    pub const ALL: &[Self] = &[
        Self::Native,
        Self::LogWrites,
        Self::Jsonl,
        Self::Fio,
        Self::Fio2,
        Self::Blktrace,
        Self::Blkparse,
        Self::Ftrace,
        Self::Vdiolog,
        Self::VboxTrace,
        Self::Nbdkit,
        Self::Msr,
        Self::Systor,
        Self::Alibaba,
        Self::Spc,
        Self::Tencent,
        Self::Csv,
        Self::Perfetto,
    ];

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
    #[doc(hidden)]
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
    #[doc(hidden)]
    pub fn is_text(self) -> bool {
        !matches!(
            self,
            Self::Native | Self::LogWrites | Self::Blktrace | Self::Vdiolog | Self::VboxTrace
        )
    }

    /// Whether one trace can hold several disks.
    pub(crate) fn names_devices(self) -> bool {
        !matches!(
            self,
            Self::Native | Self::Jsonl | Self::LogWrites | Self::Vdiolog | Self::VboxTrace
        )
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

    /// Begins a log with this header in `out`, which should be buffered.
    pub fn writer<'a>(self, out: impl Write + 'a, header: &Header) -> Result<Box<dyn Sink + 'a>> {
        match self {
            Self::Native => Ok(Box::new(Writer::new(out, header)?)),
            Self::Jsonl => Ok(Box::new(jsonl::Exporter::new(out, header)?)),
            Self::Fio => Ok(Box::new(fio::Exporter::new(out, Version::Three)?)),
            Self::Fio2 => Ok(Box::new(fio::Exporter::new(out, Version::Two)?)),
            Self::Blktrace => Ok(Box::new(block::export::Exporter::new(out, header))),
            Self::LogWrites => Ok(Box::new(log_writes::Exporter::new(out, header)?)),
            Self::Vdiolog => Ok(Box::new(vbox::export::Exporter::new(out, header)?)),
            Self::Csv => Ok(Box::new(table::export::Exporter::new(out, header)?)),
            Self::Perfetto => Ok(Box::new(perfetto::Exporter::new(out, header)?)),
            _ => Err(Error::invalid(format_args!("the {self} format can only be read"))),
        }
    }

    pub(crate) fn reader(
        self,
        input: Input,
        options: &TraceOptions,
    ) -> Result<Box<dyn Source + Send>> {
        Ok(match self {
            Self::Native => Box::new(Reader::seekable(input)?),
            Self::Jsonl => Box::new(jsonl::Importer::new(input)?),
            Self::LogWrites => Box::new(log_writes::Importer::new(input)?),
            Self::Fio | Self::Fio2 => Box::new(fio::Importer::new(input, options)?),
            Self::Vdiolog => vbox::import::open(input)?,
            Self::VboxTrace => vbox::trace_log::open(input)?,
            Self::Nbdkit => nbdkit::open(input, options)?,
            Self::Msr | Self::Systor | Self::Alibaba | Self::Spc | Self::Tencent | Self::Csv => {
                table::open(input, self, options)?
            }
            Self::Perfetto => {
                return Err(Error::invalid("the perfetto format can only be written"));
            }
            Self::Blktrace => block::open(block::binary::Parser::new(input), options)?,
            Self::Blkparse => block::open(block::text::Parser::blkparse(input), options)?,
            Self::Ftrace => {
                let unit_ns = options.time_unit.map(TimeUnit::ns);
                block::open(block::text::Parser::ftrace(input, unit_ns), options)?
            }
        })
    }

    pub(crate) fn detect(head: &[u8]) -> Result<Self> {
        let all_text = lines::head_lines(head, 1024);
        let text = &all_text[..all_text.len().min(32)];
        // Binary formats come first, because a payload can hold any text.
        let table = table::detect(text);
        let found =
            Self::ALL.iter().filter(|format| !format.is_text()).chain(Self::ALL).find(|format| {
                match format {
                    Self::Native => iolog::internal::is_native(head),
                    Self::LogWrites => head.starts_with(&log_writes::MAGIC),
                    Self::Jsonl => jsonl::is_jsonl(text),
                    Self::Fio => fio::version_of(text) == Some(Version::Three),
                    Self::Fio2 => fio::version_of(text) == Some(Version::Two),
                    Self::Blktrace => block::binary::is_blktrace(head),
                    Self::Blkparse => block::text::is_blkparse(&all_text),
                    Self::Ftrace => block::text::is_ftrace(&all_text),
                    Self::Vdiolog => head.starts_with(vbox::MAGIC),
                    Self::VboxTrace => head.starts_with(vbox::trace_log::MAGIC),
                    Self::Nbdkit => nbdkit::is_nbdkit(text),
                    Self::Msr
                    | Self::Systor
                    | Self::Alibaba
                    | Self::Spc
                    | Self::Tencent
                    | Self::Csv => table == Some(**format),
                    Self::Perfetto => false,
                }
            });
        if matches!(found, None | Some(Self::Tencent)) && fio::is_measurements(text) {
            return Err(Error::invalid(
                "it is one of fio's bandwidth, IOPS or latency logs, which hold measurements and are not \
                 traces; fio's write_iolog option records a trace, and a Tencent trace that only \
                 looks like this opens with --format tencent",
            ));
        }
        found.copied().ok_or_else(|| match head {
            [] => Error::invalid("it is empty"),
            _ => Error::invalid(format_args!(
                "it is not a log in any known format ({}); if it is one, name it with --format; \
                 a CSV table needs the columns op, offset and length",
                Self::ALL
                    .iter()
                    .filter(|format| format.can_read())
                    .map(|format| format.name())
                    .collect::<Vec<_>>()
                    .join(", ")
            )),
        })
    }
}
