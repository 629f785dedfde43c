//! Plugs fuzz workloads in among the trace formats, which know nothing of them.

use std::fs::{self, File};
use std::io::{Cursor, Read};
use std::path::Path;
use std::str::FromStr;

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
    pub(crate) fn input(name: &str) -> Result<Self> {
        Self::parse(name, "fuzz")
    }

    pub(crate) fn output(name: &str) -> Result<Self> {
        Self::parse(name, "corpus")
    }

    fn parse(name: &str, own_name: &str) -> Result<Self> {
        if name == own_name {
            return Ok(Self::Fuzz);
        }
        Format::from_str(name)
            .map(Self::Trace)
            .map_err(|error| Error::invalid(format_args!("{error}, {own_name}")))
    }

    pub(crate) fn trace(self) -> Option<Format> {
        if let Self::Trace(format) = self { Some(format) } else { None }
    }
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
    let (mut bytes, mut log) = (Vec::new(), Vec::new());
    let input = if path == "-" {
        Ok(Box::new(std::io::stdin()) as Box<dyn Read>)
    } else {
        File::open(path).map(|file| Box::new(file) as _)
    };
    let read =
        input.and_then(|input| input.take(Workload::MOST_BYTES as u64).read_to_end(&mut bytes));
    read.map_err(|error| Error::from(error).at(path.display()))?;
    Workload::from_bytes(&bytes).write_log(&or_default(settings), &mut log)?;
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
    let (named, mut seeds) = (|error| Error::from(error).at(folder.display()), 0);
    fuzz::seeds(trace, window, &or_default(settings), |seed| {
        // Named by content, so no other file is replaced and equal seeds are one.
        let path = folder.join(format!("{:016x}", iolog::digest(seed)));
        seeds += u64::from(!path.exists());
        fs::create_dir_all(folder)
            .and_then(|()| if path.exists() { Ok(()) } else { fs::write(path, seed) })
            .map_err(named)
    })?;
    console::warn_all(&trace.take_warnings());
    console::tell("done", format_args!("added {seeds} seeds to {}", folder.display()));
    Ok(())
}
