//! `iolog merge`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use iolog::Result;
use iolog_formats::{Conversion, Merged, Trace};

use crate::console;

#[derive(Args)]
pub(crate) struct Arguments {
    /// Logs or traces of one disk each. A disk is named by its file, without the extension
    #[arg(required = true, num_args = 2.., value_name = "LOG")]
    logs: Vec<PathBuf>,
    /// The log to write, which is JSON Lines if its extension says so; - is standard output
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// Replace an existing file
    #[arg(long)]
    force: bool,
}

pub(super) fn run(Arguments { logs, output, force }: &Arguments) -> Result<ExitCode> {
    let open = |path: &PathBuf| {
        let trace = Trace::open(path)?;
        trace.refuse_as_output(if output == "-" { Path::new("/dev/stdout") } else { output })?;
        Ok((path.file_stem().unwrap_or_default().to_string_lossy().into_owned(), trace))
    };
    let merge = || {
        let mut merged = Merged::new(logs.iter().map(open).collect::<Result<_>>()?)?;
        super::convert::write_out(Conversion::default(), &mut merged, output, None, *force)
    };
    // This command has no --device.
    console::warn_all(&merge().map_err(|error| match error.hint() {
        Some(iolog_formats::Hint::Device) => iolog::Error::invalid(format_args!(
            "{error}; take each out with iolog convert --device"
        )),
        _ if error.hint::<iolog::state::OfFolder>().is_some() => iolog::Error::invalid(
            format_args!("{error}; take a file out with iolog convert --device"),
        ),
        _ => error,
    })?);
    Ok(ExitCode::SUCCESS)
}
