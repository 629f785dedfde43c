//! The `iolog` command: arguments, wiring and printing. The work is done in the library crates.

mod advice;
#[cfg(target_os = "linux")]
mod allocator;
mod args;
#[cfg(target_os = "linux")]
mod bases;
mod calls;
mod commands;
mod console;
mod folder;
mod fuzzing;
mod help;
mod listing;
mod signals;

#[cfg(target_os = "linux")]
mod template;
mod units;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

/// Records, inspects and replays disk I/O.
#[derive(Parser)]
#[command(name = "iolog", version)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

/// The definition behind parsing, help, completions and manual pages. It is public only so that
/// the tests can parse the manual's examples.
#[doc(hidden)]
pub fn command() -> clap::Command {
    help::complete(Cli::command())
}

/// The whole command. It is public only so that the tests can build a copy of the program.
#[doc(hidden)]
pub fn main() -> ExitCode {
    let cli = Cli::from_arg_matches(&command().get_matches()).unwrap_or_else(|error| error.exit());
    match cli.command.run() {
        Ok(status) => status,
        Err(error)
            if error.io_error().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
                && console::is_closed() =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            console::tell("error", advice::of_error(&error));
            advice::below_error(&error).iter().for_each(console::add);
            ExitCode::from(2)
        }
    }
}
