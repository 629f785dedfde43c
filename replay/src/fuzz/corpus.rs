//! Cuts a recording into seeds for a fuzzer.

use std::fs;
use std::path::Path;

use iolog::{Body, Error, Extent, Op, Place, Result, Source, Window};

use super::Settings;
use super::encoding::{RECORD_BYTES, encode};

/// Adds one [`Workload`](super::Workload) to `folder` for each run of requests in `window`, and
/// returns how many were not there yet.
///
/// Offsets wrap at the settings' size and count in sectors, and lengths stop at 128 KiB. Operations
/// that the settings do not allow are left out. No data of the recording gets into a seed.
pub fn write_seeds(
    source: &mut dyn Source,
    window: Window,
    settings: &Settings,
    folder: &Path,
) -> Result<u64> {
    let mut added = 0;
    cut_into_seeds(source, window, settings, |seed| {
        // Named by content, so no other file is replaced and equal seeds are one.
        let path = folder.join(format!("{:016x}", iolog::digest(seed)));
        if path.exists() {
            return Ok(());
        }
        added += 1;
        let written = fs::create_dir_all(folder).and_then(|()| fs::write(path, seed));
        written.map_err(|error| Error::from(error).at(folder.display()))
    })?;
    Ok(added)
}

fn cut_into_seeds(
    source: &mut dyn Source,
    mut window: Window,
    settings: &Settings,
    mut keep: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let mut seed = Vec::new();
    source.skip_payloads();
    while !window.is_closed()
        && let Some(event) = source.next_event()?
    {
        iolog::state::require_one_disk(&event)?;
        let (Place::Inside, Body::Start(start)) = (window.place(&event)?, event.body) else {
            continue;
        };
        let (extents, may_unmap) = match start.op {
            op if !settings.allows(op.kind()) => continue,
            Op::Flush => (&[Extent::default()][..], false),
            Op::Resize { size_bytes } => (&[Extent::new(size_bytes, 0)][..], false),
            ref op => (op.extents(), matches!(op, Op::WriteZeroes { may_unmap: true, .. })),
        };
        for &extent in extents {
            seed.extend(encode(start.op.kind(), extent, may_unmap, start.flags.fua, settings));
            if seed.len() == settings.most_requests * RECORD_BYTES {
                keep(&seed)?;
                seed.clear();
            }
        }
    }
    window.finish().and_then(|()| source.stop_early())?;
    if seed.is_empty() { Ok(()) } else { keep(&seed) }
}
