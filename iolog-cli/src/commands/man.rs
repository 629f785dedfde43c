//! `iolog man`

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, ValueHint};
use clap_mangen::Man;
use iolog::{Error, Result};

#[derive(Args)]
pub(crate) struct Arguments {
    /// The folder for iolog.1, iolog-replay.1 and so on. It is made if missing, and older pages are replaced
    #[arg(value_name = "DIR", value_hint = ValueHint::DirPath)]
    folder: PathBuf,
}

pub(super) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let folder = &arguments.folder;
    write_pages(folder).map_err(|error| Error::from(error).at(folder.display()))?;
    Ok(ExitCode::SUCCESS)
}

fn write_pages(folder: &Path) -> io::Result<()> {
    let mut program = crate::command().disable_help_subcommand(true);
    program.build();
    std::fs::create_dir_all(folder)?;
    for command in program.get_subcommands().chain([&program]) {
        let source = concat!("iolog ", env!("CARGO_PKG_VERSION"));
        Man::new(command.clone()).source(source).generate_to(folder)?;
    }
    Ok(())
}
