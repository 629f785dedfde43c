//! Going back in time: serving a point, bisecting, comparing layers, and bases that follow a flight recorder.

mod bisect;
mod diff;
mod fold;
mod serve;

use std::path::Path;
use std::sync::Arc;

use iolog::{FileDisk, Point, Result};
use iolog_crash::History;
use iolog_formats::Trace;

use crate::logging::disks::contents;

/// The only disk's bytes at a point.
fn disk_at(log: &Path, base: Option<&Path>, point: Point) -> Result<Vec<u8>> {
    let mut history = History::new(Trace::open(log)?);
    if let Some(base) = base {
        history = history.base("", Arc::new(FileDisk::open(base)?), None);
    }
    Ok(contents(&history.at(point)?.disk("")?))
}
