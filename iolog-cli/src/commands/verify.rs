//! `iolog verify`

use std::process::ExitCode;

use clap::Args;
use iolog::{Point, Result};
use iolog_formats::Trace;
use iolog_replay::StaleBlocks;

use crate::args::{ImageArgs, LogArgs};
use crate::console::{self, Bar};
use crate::units;

#[derive(Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    log: LogArgs,
    #[command(flatten)]
    image: ImageArgs,
    /// Compare with the disk as it was just after this point
    #[arg(long, value_name = "POINT")]
    until: Option<Point>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let image = arguments.image.options().read_only(true).open(&arguments.image.image)?;
    let trace = arguments.log.open_with(&arguments.log.options().spool(true))?;
    let bar = Bar::reading(trace.progress());
    let found = iolog_replay::verify(trace, Trace::reopen, &image, arguments.until.clone())?;
    drop(bar);
    image.close()?;
    console::warn_all(&found.typed_warnings);
    let differing_bytes = found.differing_bytes();
    console::answer(arguments.json, &found.to_json(), |out| {
        for StaleBlocks { extent, id, event_number, op, written, difference, .. } in &found.stale {
            writeln!(
                out,
                "{extent} differs from request {id} ({op} {written}, event {event_number}) {difference}"
            )?;
        }
        let [judged, differing, unjudged] =
            [found.judged_bytes, differing_bytes, found.unjudged_bytes].map(units::bytes);
        let verdict = match found.stale.is_empty() {
            true => "no block differs".to_owned(),
            false => format!("{differing} in blocks that differ"),
        };
        writeln!(out, "compared {judged}: {verdict}; {unjudged} more could not be judged")?;
        found.stale.first().map_or(Ok(()), |first| {
            writeln!(out, "to see what else touched a block: iolog blame LOG {}", first.extent)
        })
    })?;
    Ok(console::finding_if(!found.stale.is_empty()))
}
