//! Plugs fuzz workloads in among the trace formats, which know nothing of them.

use std::fs::File;
use std::io::Cursor;
use std::path::Path;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use iolog::{Error, Result, Source, Window};
use iolog_formats::{Format, Trace};
use iolog_replay::fuzz::{self, Settings, Workload};

use crate::console;

/// A trace format, or the fuzzer's own: `fuzz` for input and `corpus` for output.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AnyFormat {
    Trace(Format),
    Fuzz,
}

impl AnyFormat {
    pub(crate) fn input() -> impl TypedValueParser<Value = Self> {
        Self::parser(Format::can_read, "fuzz")
    }

    pub(crate) fn output() -> impl TypedValueParser<Value = Self> {
        Self::parser(Format::can_write, "corpus")
    }

    fn parser(can: fn(Format) -> bool, own: &'static str) -> impl TypedValueParser<Value = Self> {
        PossibleValuesParser::new(names(can).chain([own]))
            .map(|name| name.parse().map_or(Self::Fuzz, Self::Trace))
    }

    pub(crate) fn trace(self) -> Option<Format> {
        if let Self::Trace(format) = self { Some(format) } else { None }
    }
}

pub(crate) fn names(can: fn(Format) -> bool) -> impl Iterator<Item = &'static str> {
    Format::ALL.iter().filter(move |&&format| can(format)).map(|format| format.name())
}

/// Other settings give another workload and no error, so the user hears which were assumed.
fn or_default(settings: Option<&Settings>) -> Settings {
    settings.cloned().unwrap_or_else(|| {
        let usual = Settings::default();
        console::tell(
            "warning",
            format_args!("assuming --fuzz-settings {usual}; they must be those of the fuzz target"),
        );
        usual
    })
}

pub(crate) fn open_artifact(path: &Path, settings: Option<&Settings>) -> Result<Trace> {
    let workload = match path == "-" {
        true => Workload::read(std::io::stdin()),
        false => File::open(path).and_then(Workload::read),
    };
    let workload = workload.map_err(|error| Error::from(error).at(path.display()))?;
    let mut log = Vec::new();
    workload.write_log(&or_default(settings), &mut log)?;
    Ok(Trace::options()
        .spool(true)
        .read(Cursor::new(log), &path.display().to_string())?
        .made_from(path))
}

pub(crate) fn write_corpus(
    trace: &mut Trace,
    window: Window,
    settings: Option<&Settings>,
    folder: &Path,
) -> Result<()> {
    let seeds = fuzz::write_seeds(trace, window, &or_default(settings), folder)?;
    console::warn_all(&trace.take_typed_warnings());
    console::tell("done", format_args!("added {seeds} seeds to {}", folder.display()));
    Ok(())
}
