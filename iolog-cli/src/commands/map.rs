//! `iolog map`

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use iolog::{Header, Result, Source};
use iolog_analysis::{DiskMap, State};
use iolog_formats::{OutputFile, write_json};
use serde_json::{Value, json};

use crate::args::QueryArgs;
use crate::console::{self, row};

#[derive(Args)]
pub(crate) struct Arguments {
    /// Print only how many extents and bytes are in each state
    #[arg(long)]
    count: bool,
    /// Write the extents to a compact binary file, and print only their count
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace an existing file
    #[arg(long, requires = "output")]
    force: bool,
    #[command(flatten)]
    query: QueryArgs,
}

pub(super) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let mut trace = arguments.query.log.open()?;
    let file = arguments.output.as_deref().map(|path| {
        trace.refuse_as_output(path)?;
        OutputFile::create(path, arguments.force, &Header::default())
    });
    let file = file.transpose()?;
    let map = console::analyse(&mut trace, |trace| DiskMap::of(trace, arguments.query.window()?))?;
    if !map.complete {
        console::tell("warning", "the log lacks events, so more may have changed than is listed");
    }
    if map.extents.iter().any(|run| run.durable == Some(false)) {
        console::warn_all(trace.header().caution_about_flushes().as_slice());
    }
    let only_count = arguments.count || file.is_some();
    if let Some(mut file) = file {
        map.save(&mut file)?;
        file.keep()?;
    }
    console::report(|out| match (only_count, arguments.query.json) {
        (true, true) => write_json(out, &count_as_json(&map)),
        (true, false) => print_count(out, &map),
        (false, true) => write_json(out, &map),
        (false, false) => print_table(out, &map),
    })?;
    Ok(ExitCode::SUCCESS)
}

fn count_as_json(map: &DiskMap) -> Value {
    let states = State::ALL.iter().map(|&state| {
        let (count, bytes) = map.total(state);
        (state.name(), json!({"count": count, "bytes": bytes}))
    });
    json!({"count": map.extents.len(), "states": Value::from_iter(states), "complete": map.complete})
}

fn print_count(out: &mut dyn Write, map: &DiskMap) -> io::Result<()> {
    row(out, "extents", map.extents.len())?;
    State::ALL.iter().try_for_each(|&state| {
        let (count, bytes) = map.total(state);
        row(out, state.name(), format_args!("{count} ({bytes} bytes)"))
    })
}

fn print_table(out: &mut dyn Write, map: &DiskMap) -> io::Result<()> {
    writeln!(out, "{:>15} {:>15}  {:<10} durable", "offset", "length", "state")?;
    map.extents.iter().try_for_each(|run| {
        let durable = match run.durable {
            Some(true) => "yes",
            Some(false) => "no",
            None if run.state == State::Read => "-",
            None => "unknown",
        };
        let (offset, length) = (run.offset_bytes, run.length_bytes);
        writeln!(out, "{offset:>15} {length:>15}  {:<10} {durable}", run.state)
    })
}
