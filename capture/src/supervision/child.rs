//! The command that a recorder runs.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use iolog::{Error, Exit, ExitStatus, Result};
use rustix::process::{Pid, Signal, kill_process};

pub(crate) struct Child(std::process::Child);

impl Child {
    pub(crate) fn spawn(
        command: Command,
        spawn: impl FnOnce(Command) -> std::io::Result<std::process::Child>,
    ) -> Result<Self> {
        let program = command.get_program().to_owned();
        spawn(command).map(Self).map_err(|error| {
            Error::from(error).at(format_args!("cannot run {}", program.display()))
        })
    }

    /// Only [`exit`](Self::exit) reaps it, so its pid cannot yet be another's.
    pub(crate) fn signal(&self, signal: i32) {
        // It fails if the command has become another user, and then nothing can be done.
        let _ = Signal::from_named_raw(signal)
            .map(|signal| kill_process(Pid::from_child(&self.0), signal));
    }

    /// How it ended, if it has.
    pub(crate) fn exit(&mut self) -> Result<Option<Exit>> {
        Ok(self.0.try_wait()?.map(|status| {
            let code = status.code().map(|code| ExitStatus::Code(code.unsigned_abs()));
            let signal = status.signal().map(|signal| ExitStatus::Signal(signal.unsigned_abs()));
            Exit::new(self.0.id(), code.or(signal).unwrap_or(ExitStatus::Unknown))
        }))
    }
}
