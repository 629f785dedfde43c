//! `iolog shrink`

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use iolog::{Error, Reader, Result, Source};
use iolog_formats::{Conversion, Format, OutputFile};
use iolog_replay::{Shrinker, Shrunk};
use serde_json::json;

use crate::args::LogArgs;
use crate::console::{self, Bar};
use crate::signals::Interrupt;
use crate::template::CommandArgs;
use crate::units::parse_duration;

#[derive(Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    log: LogArgs,
    /// The log to write, which is native unless its extension says otherwise
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// Replace an existing file
    #[arg(long)]
    force: bool,
    /// End a try that takes longer than this
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = parse_duration)]
    timeout: Duration,
    /// Count a try as the same failure only if it also prints this text
    #[arg(long = "match", value_name = "TEXT")]
    must_print: Option<String>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    command: CommandArgs,
}

pub(super) fn run(arguments: &Arguments) -> Result<ExitCode> {
    if !arguments.command.mentions("") {
        return Err(Error::invalid("give a command after --, with {} where the log's path goes"));
    }
    arguments.command.check_program()?;
    let mut trace = arguments.log.open()?;
    trace.refuse_as_output(&arguments.output)?;
    let format = Format::for_output(&arguments.output, None)?;
    // Begun first, so that hours of work do not end in a name that is taken.
    let mut output = OutputFile::create(&arguments.output, arguments.force, trace.header())?;
    let shrinker = Arc::new(Shrinker::new());
    let (interrupt, watched) = (Interrupt::sets(&shrinker.stop_flag())?, Arc::clone(&shrinker));
    let bar = Bar::new(move || {
        let (tries, requests) = watched.progress();
        (format!("{requests} requests left after {tries} tries"), 0, None)
    });
    let command_for = |log: &std::path::Path| arguments.command.for_paths(&[("", log)]);
    let (timeout, must_print) = (arguments.timeout, arguments.must_print.as_deref());
    let shrunk = shrinker.shrink_with_command(&mut trace, command_for, timeout, must_print);
    drop(bar);
    let Shrunk { log, original_requests, requests, tries, was_stopped, typed_warnings, .. } =
        shrunk?;
    let mut losses = Conversion::default()
        .run_typed(&mut Reader::new(&log[..])?, |header| format.writer(&mut output, header))?;
    output.keep()?;
    // The result has the input's doubts, which are told of once, with its name.
    losses.retain(|loss| loss.kind() != iolog::WarningKind::Doubt);
    console::warn_all(&[trace.take_typed_warnings(), typed_warnings, losses].concat());
    let counts = json!({"original_requests": original_requests, "requests": requests, "tries": tries, "stopped": was_stopped});
    console::answer(arguments.json, &counts, |out| {
        writeln!(
            out,
            "{requests} of {original_requests} requests are left after {tries} tries{}",
            if was_stopped { ", when it was stopped" } else { "" }
        )
    })?;
    Ok(interrupt.exit_code().filter(|_| was_stopped).map_or(ExitCode::SUCCESS, ExitCode::from))
}
