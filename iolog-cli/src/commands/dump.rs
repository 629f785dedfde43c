//! `iolog dump`

use clap::Args;
use iolog::Result;
use iolog_formats::{Conversion, Format, Listing};

use super::Status;
use crate::args::{LogArgs, WindowArgs};
use crate::console;

#[derive(Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    window: WindowArgs,
    /// Print JSON Lines, which lose nothing and can be read as a log
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    log: LogArgs,
}

pub(super) fn run(arguments: &Arguments) -> Result<Status> {
    let conversion = Conversion::default().window(arguments.window.window());
    let warnings = conversion.run(&mut arguments.log.open()?, |header| match arguments.json {
        true => Format::Jsonl.writer(console::stdout(), header),
        false => Ok(Box::new(Listing::new(console::stdout()))),
    })?;
    console::warn_all(&warnings);
    Ok(Status::Done)
}
