//! `iolog convert`

use std::io::IsTerminal;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use iolog::{Compression, Error, Payload, Result, Source};
use iolog_formats::{Conversion, Format, OutputFile};

use crate::args::{LogArgs, WindowArgs, one_of, parse_block_size};
use crate::console::{self, Bar};
use crate::fuzzing::{self, AnyFormat};

#[derive(Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    log: LogArgs,
    /// The file to write; - is standard output
    #[arg(required_unless_present = "output")]
    out: Option<PathBuf>,
    /// The same as OUT, as other commands spell it
    #[arg(short, long, value_name = "OUT", conflicts_with = "out")]
    output: Option<PathBuf>,
    /// The format to write, or corpus for a folder of fuzzer seeds [default: by the file's extension, else native]
    #[arg(long, value_name = "FORMAT", value_parser = AnyFormat::output())]
    to: Option<AnyFormat>,
    #[command(flatten)]
    window: WindowArgs,
    /// Keep no more than this of each payload, to share a trace without its data
    #[arg(long, value_name = "FORM", value_parser = one_of::<Payload>(Payload::NAMES))]
    payloads: Option<Payload>,
    /// How a native log's frames are stored [default: as in the input]
    #[arg(long, value_name = "METHOD", value_parser = one_of::<Compression>(Compression::NAMES))]
    compression: Option<Compression>,
    /// The sector size to write in a log-writes or native log [default: as in the input]
    #[arg(long, value_name = "BYTES", value_parser = parse_block_size)]
    sector_size: Option<NonZeroU32>,
    /// Replace an existing file
    #[arg(long)]
    force: bool,
}

pub(super) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let out = arguments.out.as_deref().or(arguments.output.as_deref()).unwrap_or(Path::new("-"));
    if arguments.to == Some(AnyFormat::Fuzz) {
        let mut trace = arguments.log.open()?;
        let settings = arguments.log.fuzz_settings.as_ref();
        return fuzzing::write_corpus(
            &mut trace,
            arguments.window.window(&arguments.log)?,
            settings,
            out,
        )
        .map(|()| ExitCode::SUCCESS);
    }
    let format = Format::for_output(out, arguments.to.and_then(AnyFormat::trace))?;
    let mut trace = arguments
        .log
        .open_with(&arguments.log.options().all_devices(format.can_write_devices()))?;
    trace.refuse_as_output(if out == "-" { Path::new("/dev/stdout") } else { out })?;
    let conversion = Conversion::default()
        .window(arguments.window.window(&arguments.log)?)
        .payloads(arguments.payloads)
        .compression(arguments.compression)
        .sector_size_bytes(arguments.sector_size.map(NonZeroU32::get));
    let bar = Bar::reading(trace.progress());
    let warnings = write_out(conversion, &mut trace, out, Some(format), arguments.force)?;
    drop(bar);
    console::warn_all(&warnings);
    Ok(ExitCode::SUCCESS)
}

/// Writes to a file, whole or not at all, or for `-` to standard output. Returns the warnings.
pub(super) fn write_out(
    conversion: Conversion,
    source: &mut dyn Source,
    out: &Path,
    format: Option<Format>,
    force: bool,
) -> Result<Vec<iolog::Warning>> {
    let format = Format::for_output(out, format)?;
    if out == "-" && !format.is_text() && std::io::stdout().is_terminal() {
        return Err(Error::refused(format_args!(
            "the {format} format is not text; name a file, or use --to jsonl"
        )));
    }
    let mut file = None;
    let warnings = conversion.run_typed(source, |header| match out == "-" {
        true => format.writer(console::stdout(), header),
        false => format.writer(file.insert(OutputFile::create(out, force, header)?), header),
    })?;
    file.map(OutputFile::keep).transpose().map(|_| warnings)
}
