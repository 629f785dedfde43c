//! A command line in which `{}` stands for a path.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use clap::Args;
use iolog::{Error, Result};

#[derive(Args)]
pub(crate) struct CommandArgs {
    /// A program and its arguments, in which {} stands for the path or URI. No shell is involved
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl CommandArgs {
    pub(crate) fn is_given(&self) -> bool {
        !self.command.is_empty()
    }

    pub(crate) fn has_placeholder(&self) -> bool {
        self.command.iter().any(|word| fill_in(word, Path::new("")) != *word)
    }

    /// Fails if the program is sure not to start.
    pub(crate) fn check_program(&self) -> Result<()> {
        let Some(program) = self.command.first().filter(|_| std::env::var_os("PATH").is_some())
        else {
            return Ok(());
        };
        let missing =
            |_| Error::invalid(format_args!("cannot run {}: no such program", program.display()));
        which::which(program).map(drop).map_err(missing)
    }

    pub(crate) fn for_path(&self, path: &Path) -> Command {
        let mut words = self.command.iter().map(|word| fill_in(word, path));
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words);
        command
    }
}

fn fill_in(word: &OsStr, path: &Path) -> OsString {
    let (mut filled, mut rest) = (OsString::new(), word.as_bytes());
    while let Some(at) = rest.windows(2).position(|pair| pair == b"{}") {
        filled.extend([OsStr::from_bytes(&rest[..at]), path.as_os_str()]);
        rest = &rest[at + 2..];
    }
    filled.push(OsStr::from_bytes(rest));
    filled
}
