//! `iolog man`

use std::path::PathBuf;

use clap::{Args, ValueHint};
use iolog::{Error, Result};

use super::Status;

#[derive(Args)]
pub(crate) struct Arguments {
    /// The folder for iolog.1, iolog-replay.1 and so on. It is made if missing, and older pages are replaced
    #[arg(value_name = "DIR", value_hint = ValueHint::DirPath)]
    folder: PathBuf,
}

pub(super) fn run(arguments: &Arguments) -> Result<Status> {
    let folder = &arguments.folder;
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(crate::command(), folder))
        .map_err(|error| Error::from(error).at(folder.display()))?;
    Ok(Status::Done)
}
