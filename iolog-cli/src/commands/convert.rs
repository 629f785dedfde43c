//! `iolog convert`

use std::io::IsTerminal;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use clap::Args;
use iolog::{Compression, Error, Payload, Result};
use iolog_formats::{Conversion, Format, OutputFile};

use super::Status;
use crate::args::{LogArgs, WindowArgs, parse_block_size};
use crate::console::{self, Bar};

#[derive(Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    log: LogArgs,
    /// The file to write; - is standard output
    out: PathBuf,
    /// The format to write [default: by the file's extension, else native]
    #[arg(long, value_name = "FORMAT")]
    to: Option<Format>,
    #[command(flatten)]
    window: WindowArgs,
    /// Keep no more than this of each payload, to share a trace without its data: none or digest
    #[arg(long, value_name = "LEVEL")]
    payloads: Option<Payload>,
    /// How a native log's frames are stored: none or lz4 [default: as in the input]
    #[arg(long, value_name = "METHOD")]
    compression: Option<Compression>,
    /// The sector size to write in a log-writes or native log [default: as in the input]
    #[arg(long, value_name = "BYTES", value_parser = parse_block_size)]
    sector_size: Option<NonZeroU32>,
    /// Replace an existing file
    #[arg(long)]
    force: bool,
}

pub(super) fn run(arguments: &Arguments) -> Result<Status> {
    let out = arguments.out.as_path();
    let format = arguments.to.or(Format::of_extension(out)).unwrap_or(Format::Native);
    let to_stdout = out == Path::new("-");
    if to_stdout && !format.is_text() && std::io::stdout().is_terminal() {
        return Err(Error::refused(format_args!(
            "the {format} format is not text; name a file, or use --to jsonl"
        )));
    }
    let mut trace = arguments.log.open()?;
    trace.refuse_as_output(if to_stdout { Path::new("/dev/stdout") } else { out })?;
    let conversion = Conversion::default()
        .window(arguments.window.window())
        .payloads(arguments.payloads)
        .compression(arguments.compression)
        .sector_size_bytes(arguments.sector_size.map(NonZeroU32::get));
    let bar = Bar::reading(trace.progress());
    let mut file = None;
    let warnings = conversion.run(&mut trace, |header| match to_stdout {
        true => format.writer(console::stdout(), header),
        false => {
            format.writer(file.insert(OutputFile::create(out, arguments.force, header)?), header)
        }
    })?;
    file.map(OutputFile::keep).transpose()?;
    drop(bar);
    console::warn_all(&warnings);
    Ok(Status::Done)
}
