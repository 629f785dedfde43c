//! `iolog stats`

use std::io::{self, Write};

use clap::Args;
use iolog::{OpKind, Result, Source};
use iolog_formats::{Inventory, write_json};
use serde_json::{Value, json};

use super::Status;
use crate::args::LogArgs;
use crate::console::{self, Bar, row};
use crate::units;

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
    trace.skip_payloads();
    let bar = Bar::reading(trace.progress());
    let inventory = Inventory::take(&mut trace)?;
    drop(bar);
    console::warn_all(&trace.take_warnings());
    console::report(|out| match arguments.json {
        true => write_json(out, &as_json(&inventory)),
        false => print(out, &inventory),
    })?;
    Ok(Status::Done)
}

fn as_json(inventory: &Inventory) -> Value {
    let requests = OpKind::ALL.map(|kind| {
        let amount = inventory.requests(kind);
        (kind.name(), json!({"count": amount.count, "bytes": amount.bytes}))
    });
    json!({
        "requests": Value::from_iter(requests),
        "failed": inventory.failed,
        "unfinished": inventory.unfinished,
    })
}

fn print(out: &mut dyn Write, inventory: &Inventory) -> io::Result<()> {
    for kind in OpKind::ALL {
        let amount = inventory.requests(kind);
        match amount.bytes {
            0 => row(out, kind.name(), amount.count)?,
            bytes => row(out, kind.name(), format!("{} ({})", amount.count, units::bytes(bytes)))?,
        }
    }
    let known = |count: Option<u64>| count.map_or("unknown".into(), |count| count.to_string());
    row(out, "failed", known(inventory.unfinished.map(|_| inventory.failed)))?;
    row(out, "unfinished", known(inventory.unfinished))
}
