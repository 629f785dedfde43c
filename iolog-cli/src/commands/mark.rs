//! `iolog mark`

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use iolog::{Error, Result};
use iolog_capture::CONTROL_VARIABLE;

#[derive(Args)]
pub(crate) struct Arguments {
    /// What to call this moment; points name it as mark:NAME
    name: String,
    /// The recorder's --control socket [default: that of the recorder that runs this command]
    #[arg(long, value_name = "PATH")]
    control: Option<PathBuf>,
}

pub(super) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let control =
        arguments.control.clone().or(std::env::var_os(CONTROL_VARIABLE).map(PathBuf::from));
    let control = control.ok_or_else(|| {
        Error::invalid(
            "this is not inside a recorded command; name the recorder's socket with --control",
        )
    })?;
    iolog_capture::send_mark(&control, &arguments.name).map(|()| ExitCode::SUCCESS)
}
