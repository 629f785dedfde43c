//! The command that a recorder runs.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use iolog::{Error, Exit, ExitStatus, Result};
use rustix::process::{Pid, Signal, kill_process};

use crate::trace::SyncWatch;

pub(super) struct Child(std::process::Child);

impl Child {
    pub(super) fn spawn(mut command: Command, syncs: Option<&SyncWatch>) -> Result<Self> {
        let program = command.get_program().to_owned();
        let spawned = if let Some(syncs) = syncs { syncs.spawn(command) } else { command.spawn() };
        spawned.map(Self).map_err(|error| {
            Error::from(error).at(format_args!("cannot run {}", program.display()))
        })
    }

    /// Only [`exit`](Self::exit) reaps it, so its pid cannot yet be another's.
    pub(super) fn signal(&self, signal: i32) {
        // It fails if the command has become another user, and then nothing can be done.
        let _ = Signal::from_named_raw(signal)
            .map(|signal| kill_process(Pid::from_child(&self.0), signal));
    }

    /// How it ended, if it has.
    pub(super) fn exit(&mut self) -> Result<Option<Exit>> {
        Ok(self.0.try_wait()?.map(|status| {
            let code = status.code().map(|code| ExitStatus::Code(code.unsigned_abs()));
            let signal = status.signal().map(|signal| ExitStatus::Signal(signal.unsigned_abs()));
            Exit::new(self.0.id(), code.or(signal).unwrap_or(ExitStatus::Unknown))
        }))
    }
}
