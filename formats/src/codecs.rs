//! Which code recognises, reads and writes each format.

use std::io::Write;

use iolog::{Error, Header, Reader, Result, Sink, Source, Writer};

use crate::fio::{self, Version};
use crate::input::Input;
use crate::{
    Format, Hint, TimeUnit, TraceOptions, block, jsonl, lines, log_writes, nbdkit, perfetto, table,
    vbox,
};

/// Keeps a format of one disk from mixing several.
struct OneDisk<'a>(Box<dyn Sink + 'a>);

impl Sink for OneDisk<'_> {
    fn write_event(&mut self, event: &iolog::Event<'_>) -> Result<()> {
        iolog::state::require_one_disk(event)?;
        self.0.write_event(event)
    }

    fn finish(&mut self) -> Result<Vec<String>> {
        self.0.finish()
    }
}

impl Format {
    /// Begins a log with this header in `out`, which should be buffered.
    pub fn writer<'a>(self, out: impl Write + 'a, header: &Header) -> Result<Box<dyn Sink + 'a>> {
        let sink = self.exporter(out, header)?;
        Ok(if self.can_write_devices() { sink } else { Box::new(OneDisk(sink)) })
    }

    fn exporter<'a>(self, out: impl Write + 'a, header: &Header) -> Result<Box<dyn Sink + 'a>> {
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
            Self::Native => match input.file().map(std::fs::File::try_clone).transpose()? {
                Some(file) => Box::new(Reader::seekable(input)?.lying_in(file)),
                None => Box::new(Reader::seekable(input)?),
            },
            Self::Jsonl => Box::new(jsonl::Importer::new(input)?),
            Self::LogWrites => log_writes::open(input)?,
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
                    Self::Native => iolog::is_native(head),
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
                 traces; fio's write_iolog option records a trace").with_hint(Hint::Format(Some(Self::Tencent))));
        }
        found.copied().ok_or_else(|| match head {
            [] => Error::invalid("it is empty"),
            _ => Error::invalid(format_args!(
                "it is not a log in any known format ({}); a CSV table needs the columns op, offset and length",
                Self::ALL
                    .iter()
                    .filter(|format| format.can_read())
                    .map(|format| format.name())
                    .collect::<Vec<_>>()
                    .join(", "))).with_hint(Hint::Format(None)),
        })
    }
}
