//! The `iolog` command: arguments, wiring and printing. The work is done in the library crates.

mod args;
mod commands;
mod console;
mod fuzzing;
mod signals;
#[cfg(target_os = "linux")]
mod template;
mod units;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::Parser;

/// Records, inspects and replays disk I/O.
#[derive(Parser)]
#[command(name = "iolog", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

const AFTER_HELP: &str = "\
LOG is a trace in any known format, plain or gzipped: a file, a pipe, or - for standard input.
POINT is mark:NAME, event:N, a time such as 1.5s, or end. Sizes take 4096, 0x1000, 4k or 64MiB.

Exit status: 0 done, 1 a finding, 2 trouble.";

/// The whole command. It is public only so that the tests can build a copy of the program.
#[doc(hidden)]
pub fn main() -> ExitCode {
    match Cli::parse().command.run() {
        Ok(status) => status.into(),
        Err(error)
            if error.io_error().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
                && console::is_closed() =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            console::tell("error", &error);
            ExitCode::from(2)
        }
    }
}
