//! Shrinks against a command.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use iolog::{Error, Result, Source};
use iolog_support::command::{self, Ending};

use super::{Shrinker, Shrunk};

impl Shrinker {
    /// Shrinks for as long as the command that `command_for` makes ends as it does for the whole
    /// log: with the same exit status, by the same signal, or by running past `timeout`. With
    /// `must_print`, that text must be in its output too.
    ///
    /// Each log lies in a new folder of its own, so the command can make files beside it.
    pub fn shrink_with_command(
        &self,
        source: &mut dyn Source,
        command_for: impl Fn(&Path) -> Command,
        timeout: Duration,
        must_print: Option<&str>,
    ) -> Result<Shrunk> {
        let mut first = None;
        self.shrink(source, |log| {
            let folder = command::private_folder()?;
            let path = folder.path().join("try.log");
            std::fs::write(&path, log).map_err(|error| Error::from(error).at(path.display()))?;
            let Some((ending, printed)) =
                command::run(&mut command_for(&path), timeout, &self.stop)?
            else {
                return Ok(false);
            };
            let lacks = must_print.filter(|text| !printed.contains(text));
            match (first, lacks) {
                (Some(first), _) => Ok(ending == first && lacks.is_none()),
                (None, _) if ending == Ending::Code(0) => Err(Error::refused(
                    "the command does not fail on the whole log, so there is nothing to shrink",
                )),
                (None, Some(text)) => Err(Error::refused(format_args!(
                    "the command ends with {ending} on the whole log, but does not print {text:?}"
                ))),
                (None, None) => Ok(*first.insert(ending) == ending),
            }
        })
    }
}
