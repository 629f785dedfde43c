//! `iolog generate`

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use iolog::{Compression, OpKind, Payload, Result};
use iolog_formats::{Conversion, Format};
use iolog_replay::{Offsets, Recipe};

use super::convert::write_out;
use crate::args::one_of;
use crate::console::{self, Bar};
use crate::fuzzing;
use crate::units::{parse_duration, parse_size};

#[derive(Args)]
pub(crate) struct Arguments {
    /// The log to write; - is standard output
    #[arg(short, long, value_name = "LOG")]
    output: PathBuf,
    /// The format to write [default: by the file's extension, else native]
    #[arg(long, value_name = "FORMAT", value_parser = parse_format())]
    to: Option<Format>,
    /// Replace an existing file
    #[arg(long)]
    force: bool,
    /// The same seed and options give the same log
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// How many requests
    #[arg(long, value_name = "N", default_value_t = 1000)]
    requests: u64,
    /// The disk's size
    #[arg(long, value_name = "BYTES", default_value = "64MiB", value_parser = parse_size)]
    size: u64,
    /// Operations with their weights, such as read=70,write=25,flush=5
    #[arg(long, value_name = "OPS", default_value = "read,write", value_delimiter = ',', value_parser = parse_op)]
    mix: Vec<(OpKind, u32)>,
    /// Request lengths with their weights, such as 4k=9,1M=1
    #[arg(long, value_name = "SIZES", default_value = "4k", value_delimiter = ',', value_parser = parse_length)]
    lengths: Vec<(u64, u32)>,
    /// Where requests go: sequential, uniform, zipf or zipf:EXPONENT
    #[arg(long, value_name = "PATTERN", default_value = "uniform")]
    offsets: Offsets,
    /// Poisson arrivals at this many a second [default: as soon as the depth allows]
    #[arg(long, value_name = "N")]
    rate: Option<f64>,
    /// The most requests in flight [default: 1, or 32 with --rate]
    #[arg(long, value_name = "N")]
    depth: Option<usize>,
    /// The mean latency of the made-up device
    #[arg(long, value_name = "TIME", default_value = "100us", value_parser = parse_duration)]
    latency: Duration,
    /// What reads carry
    #[arg(long, value_name = "FORM", value_parser = one_of::<Payload>(Payload::NAMES), default_value_t = Payload::Digest)]
    reads: Payload,
    /// What writes carry
    #[arg(long, value_name = "FORM", value_parser = one_of::<Payload>(Payload::NAMES), default_value_t = Payload::Data)]
    writes: Payload,
    /// How frames are stored [default: none]
    #[arg(long, value_name = "METHOD", value_parser = one_of::<Compression>(Compression::NAMES))]
    compression: Option<Compression>,
}

fn parse_format() -> impl TypedValueParser<Value = Format> {
    PossibleValuesParser::new(fuzzing::names(Format::can_write))
        .try_map(|name| name.parse::<Format>())
}

fn weighted<T>(text: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<(T, u32), String> {
    let (value, weight) = text.split_once('=').unwrap_or((text, "1"));
    Ok((parse(value)?, weight.parse().map_err(|_| "a weight is a whole number")?))
}

fn parse_op(text: &str) -> Result<(OpKind, u32), String> {
    weighted(text, |name| name.parse().map_err(|error: iolog::Error| error.to_string()))
}

fn parse_length(text: &str) -> Result<(u64, u32), String> {
    weighted(text, parse_size)
}

pub(super) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let mut generator = Recipe::new(arguments.seed)
        .requests(arguments.requests)
        .size_bytes(arguments.size)
        .mix(&arguments.mix)
        .lengths_bytes(&arguments.lengths)
        .offsets(arguments.offsets)
        .per_second(arguments.rate)
        .depth(arguments.depth.unwrap_or(if arguments.rate.is_some() { 32 } else { 1 }))
        .latency(arguments.latency)
        .payloads(arguments.reads, arguments.writes)
        .generate()?;
    let conversion = Conversion::default().compression(arguments.compression);
    let bar = Bar::new(|| ("generating".into(), 0, None));
    let warnings =
        write_out(conversion, &mut generator, &arguments.output, arguments.to, arguments.force)?;
    drop(bar);
    console::warn_all(&warnings);
    Ok(ExitCode::SUCCESS)
}
