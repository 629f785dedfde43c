//! `iolog report`

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use iolog::{Header, Result};
use iolog_analysis::Report;
use iolog_formats::{Format, OutputFile, write_json};
use serde_json::json;

use crate::args::{LogArgs, QueryArgs};
use crate::console;

#[derive(Args)]
pub(crate) struct Arguments {
    /// The page to write
    #[arg(short, long, value_name = "FILE.html", required_unless_present = "json")]
    output: Option<PathBuf>,
    /// Replace an existing file
    #[arg(long, requires = "output")]
    force: bool,
    #[command(flatten)]
    query: QueryArgs,
    /// A second log to compare with, such as a recording of the first one's replay
    other: Option<PathBuf>,
}

pub(super) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let mut traces = match &arguments.other {
        Some(other) => Vec::from(arguments.query.log.open_beside(other, true)?),
        None => vec![arguments.query.log.open_all()?],
    };
    let file = arguments.output.as_deref().map(|path| {
        traces.iter().try_for_each(|trace| trace.refuse_as_output(path))?;
        OutputFile::create(path, arguments.force, &Header::default())
    });
    let file = file.transpose()?;
    let paths = [&arguments.query.log.log].into_iter().chain(&arguments.other);
    let reports = traces.iter_mut().zip(paths).enumerate().map(|(place, (trace, path))| {
        let mut log = arguments.query.log.clone();
        log.log.clone_from(path);
        let window = arguments.query.window.window(&log)?;
        let name = trace.name().to_owned();
        let is_only_for_first =
            |flag: &String| flag.starts_with("--format=") || flag.starts_with("--columns=");
        let mut words = LogArgs::given_flags();
        words.retain(|flag| place == 0 || !is_only_for_first(flag));
        words.insert(0, if log.is_pipe() { "LOG".into() } else { path.display().to_string() });
        let report = console::analyse(trace, |trace| Report::of(trace, window, &name))?;
        Ok(report.read_with(&words, matches!(trace.format(), Format::Native | Format::Jsonl)))
    });
    let reports = reports.collect::<Result<Vec<_>>>()?;
    if let Some(mut file) = file {
        reports[0].write_html(reports.get(1), &mut file)?;
        file.keep()?;
    }
    if arguments.query.json {
        console::report(|out| write_json(out, &json!({"logs": reports})))?;
    }
    Ok(ExitCode::SUCCESS)
}
