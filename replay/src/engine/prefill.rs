//! Writes every range that a replay will read, so that no read finds a hole.

use std::sync::atomic::Ordering::Relaxed;

use iolog::{Disk, Error, Extent, Flags, RangeMap, Result};

use crate::remap::{self, Remap};
use crate::request::buffer::{Buffer, make_up};
use crate::target::Geometry;
use crate::{Control, Fill};

const PIECE_BYTES: u64 = 1 << 20;

pub(crate) fn prefill(
    disk: &dyn Disk,
    reads: &RangeMap<()>,
    geometry: Geometry,
    remap: Remap,
    control: &Control,
) -> Result<()> {
    let mut ranges = RangeMap::new();
    for (read, ()) in reads.iter() {
        if remap.wrap {
            remap::wrap(read, geometry.wrap_bytes(&remap)).for_each(|part| ranges.insert(part, ()));
        } else if let Some(part) =
            read.overlap(Extent::new(0, geometry.size_bytes & !(geometry.alignment_bytes - 1)))
        {
            ranges.insert(part, ());
        }
    }
    control.prefill_bytes.fetch_add(ranges.iter().map(|range| range.0.length_bytes).sum(), Relaxed);
    let mut buffer = Buffer::default();
    for piece in ranges
        .iter()
        .flat_map(|range| range.0.blocks(PIECE_BYTES))
        .take_while(|_| !control.should_stop())
    {
        // Never zeros, whatever the fill: a target may store those as holes.
        let bytes = buffer.resize(piece.length_bytes as usize, geometry.alignment_bytes as usize);
        make_up(bytes, Fill::Random, u64::MAX, piece.offset_bytes);
        let written = disk.write_at(piece.offset_bytes, bytes, Flags::NONE);
        written.map_err(|error| Error::from(error).at(format_args!("cannot prefill {piece}")))?;
        control.prefilled_bytes.fetch_add(piece.length_bytes, Relaxed);
    }
    // Or its writeback would compete with the replay.
    disk.flush(Flags::NONE).map_err(|error| Error::from(error).at("cannot flush the prefill"))
}
