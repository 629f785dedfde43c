//! `iolog info`

use std::io::{self, Write};

use clap::Args;
use iolog::{Header, OpKind, Result, Source};
use iolog_formats::Format;
use iolog_formats::internal::{Inventory, write_json};
use serde_json::{Value, json};

use super::{Status, end_name};
use crate::args::LogArgs;
use crate::console::{self, Bar, row};
use crate::units;

/// The text shows no more marks than this.
const MARKS_SHOWN: usize = 20;

#[derive(Args)]
pub(crate) struct Arguments {
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    log: LogArgs,
}

pub(super) fn run(arguments: &Arguments) -> Result<Status> {
    let mut trace = arguments.log.open()?;
    let bar = Bar::reading(trace.progress());
    let inventory = Inventory::take(&mut trace)?;
    drop(bar);
    console::warn_all(&trace.take_warnings());
    console::report(|out| match arguments.json {
        true => write_json(out, &as_json(trace.format(), trace.header(), &inventory)),
        false => print(out, trace.format(), trace.header(), &inventory),
    })?;
    Ok(Status::Done)
}

fn duration_ns(inventory: &Inventory) -> Option<u64> {
    inventory.times_ns.map(|(earliest, latest)| latest - earliest)
}

fn as_json(format: Format, header: &Header, inventory: &Inventory) -> Value {
    let requests = OpKind::ALL.map(|kind| (kind.name(), inventory.requests(kind)));
    let requests = requests
        .map(|(name, amount)| (name, json!({"count": amount.count, "bytes": amount.bytes})));
    let marks =
        inventory.first_marks.iter().map(|(event, name)| json!({"event": event, "name": name}));
    json!({
        "format": format.name(),
        "ordering": header.ordering.name(),
        "mode": header.mode.map(iolog::Mode::name),
        "read_payload": header.read_payload.name(),
        "write_payload": header.write_payload.name(),
        "digest_block": header.digest_block.size_bytes(),
        "compression": header.compression.name(),
        "disk_size": header.disk_size_bytes,
        "sector_size": header.sector_size_bytes,
        "start_unix_ns": header.start_unix_ns,
        "cut": header.cut,
        "metadata": header.metadata,
        "events": inventory.events,
        "duration_ns": duration_ns(inventory),
        "requests": Value::from_iter(requests),
        "failed": inventory.failed,
        "unfinished": inventory.unfinished,
        "writes_with_data": inventory.writes_with_data,
        "reads_with_payload": inventory.reads_with_payload,
        "highest_byte": inventory.highest_byte,
        "gaps": inventory.gaps,
        "doubts": inventory.doubts,
        "mark_count": inventory.marks,
        "marks": Value::from_iter(marks),
        "end": end_name(inventory.end),
    })
}

fn print(
    out: &mut dyn Write,
    format: Format,
    header: &Header,
    inventory: &Inventory,
) -> io::Result<()> {
    let or_unknown = |value: Option<String>| value.unwrap_or_else(|| "unknown".into());
    let size = |count: u64| format!("{count} ({})", units::bytes(count));
    row(out, "format", format)?;
    row(out, "ordering", header.ordering)?;
    header.mode.map(|mode| row(out, "mode", mode)).transpose()?;
    row(out, "compression", header.compression)?;
    row(
        out,
        "write payload",
        format_args!("{} (writes with data: {})", header.write_payload, inventory.writes_with_data),
    )?;
    row(
        out,
        "read payload",
        format_args!("{} (reads with one: {})", header.read_payload, inventory.reads_with_payload),
    )?;
    row(out, "digest block", header.digest_block.size_bytes())?;
    row(out, "disk size", or_unknown(header.disk_size_bytes.map(size)))?;
    row(out, "highest byte", size(inventory.highest_byte))?;
    row(out, "sector size", or_unknown(header.sector_size_bytes.map(|bytes| bytes.to_string())))?;
    row(out, "started", or_unknown(header.start_unix_ns.map(units::date)))?;
    row(out, "duration", or_unknown(duration_ns(inventory).map(units::time)))?;
    header
        .metadata
        .iter()
        .try_for_each(|(key, value)| row(out, "metadata", format_args!("{key} = {value}")))?;
    row(
        out,
        "events",
        format_args!(
            "{}{}",
            inventory.events,
            if header.cut { " (cut from a longer log)" } else { "" }
        ),
    )?;
    for (kind, amount) in OpKind::ALL.map(|kind| (kind, inventory.requests(kind))) {
        match amount.bytes {
            0 if amount.count == 0 => {}
            0 => row(out, kind.name(), amount.count)?,
            bytes => {
                row(out, kind.name(), format_args!("{} ({})", amount.count, units::bytes(bytes)))?
            }
        }
    }
    row(out, "failed", or_unknown(inventory.unfinished.map(|_| inventory.failed.to_string())))?;
    row(out, "unfinished", or_unknown(inventory.unfinished.map(|count| count.to_string())))?;
    row(out, "gaps", inventory.gaps)?;
    row(out, "doubts", inventory.doubts.len())?;
    row(out, "marks", inventory.marks)?;
    for (event, name) in inventory.first_marks.iter().take(MARKS_SHOWN) {
        row(out, "", format_args!("{name} (event {event})"))?;
    }
    if inventory.marks > MARKS_SHOWN as u64 {
        row(out, "", "and more, which iolog dump lists")?;
    }
    row(out, "end", end_name(inventory.end).replace('_', " "))
}
