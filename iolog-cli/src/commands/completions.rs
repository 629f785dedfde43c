//! `iolog completions`

use std::process::ExitCode;

use clap::Args;
use clap_complete::{Generator, Shell};
use iolog::Result;

use crate::console;

#[derive(Args)]
pub(crate) struct Arguments {
    /// The shell to write the script for
    shell: Shell,
}

pub(super) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let mut command = crate::command().bin_name("iolog");
    command.build();
    // Made in memory, because some generators panic if a write fails.
    let mut script = Vec::new();
    arguments.shell.try_generate(&command, &mut script)?;
    console::report(|out| out.write_all(&script)).map(|()| ExitCode::SUCCESS)
}
