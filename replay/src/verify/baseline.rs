//! Compares the image that a fresh recording builds with the real one, to catch what a recorder missed.

use iolog::sparse::{self, is_zero};
use iolog::state::SizeTracker;
use iolog::{Body, Disk, Extent, Flags, Op, Pairing, Payload, RangeMap, Result, Source, digest};

use super::verify;

const SECTOR_BYTES: u64 = 512;
const PIECE_BYTES: u64 = 1 << 20;
/// Of a disk with more data than this, only the holes are remembered.
const MAX_DIGESTED_BYTES: u64 = 256 << 20;

/// What a disk held when its recording began, without its bytes.
#[derive(Debug)]
pub struct Baseline {
    size_bytes: u64,
    data: RangeMap<()>,
    /// The offset and digest of each sector that is not zeros, in order.
    digests: Option<Vec<(u64, u64)>>,
}

/// What the requests of a log leave alone.
struct Reach {
    named: RangeMap<()>,
    /// Whatever lies past this and is not named is zeros.
    min_size_bytes: u64,
    /// `None` if a change failed or did not finish, which may have changed it.
    size_bytes: Option<u64>,
}

fn data_of(disk: &dyn Disk) -> Result<RangeMap<()>> {
    let (mut data, mut rest) = (RangeMap::new(), Extent::new(0, disk.size_bytes()));
    while let Some(run) = disk.find_data(rest)? {
        data.insert(run, ());
        rest = Extent::between(run.end_bytes(), rest.end_bytes());
    }
    Ok(data)
}

/// The first sector of `runs`, or part of one, for which `test` holds.
fn find_sector(
    disk: &dyn Disk,
    runs: &RangeMap<()>,
    mut test: impl FnMut(Extent, &[u8]) -> bool,
) -> Result<Option<Extent>> {
    let mut buffer = Vec::new();
    for piece in runs.iter().flat_map(|run| run.0.blocks(PIECE_BYTES)) {
        buffer.resize(piece.length_bytes as usize, 0);
        disk.read_at(piece.offset_bytes, &mut buffer, Flags::NONE)?;
        let found =
            piece.blocks(SECTOR_BYTES).find(|&part| test(part, &buffer[part.within(piece)]));
        if found.is_some() {
            return Ok(found);
        }
    }
    Ok(None)
}

impl Baseline {
    /// Reads `disk`.
    pub fn of(disk: &dyn Disk) -> Result<Self> {
        let (size_bytes, data, mut digests) = (disk.size_bytes(), data_of(disk)?, None);
        if sparse::has_at_most(disk, Extent::new(0, size_bytes), MAX_DIGESTED_BYTES)? {
            let digests = digests.insert(Vec::new());
            find_sector(disk, &data, |sector, bytes| {
                digests.extend((!is_zero(bytes)).then(|| (sector.offset_bytes, digest(bytes))));
                false
            })?;
        }
        Ok(Self { size_bytes, data, digests })
    }

    /// Says how `disk` differs from what the log makes of the baseline, if it can be seen to.
    /// A log with a gap promises nothing, so nothing differs from it.
    pub fn difference<S: Source>(
        &self,
        open_log: impl Fn() -> Result<S>,
        disk: &dyn Disk,
    ) -> Result<Option<String>> {
        let Some(reach) = self.reach(&mut open_log()?)? else { return Ok(None) };
        let real_bytes = disk.size_bytes();
        if let Some(size_bytes) = reach.size_bytes.filter(|&size_bytes| size_bytes != real_bytes) {
            return Ok(Some(format!("it has {real_bytes} bytes and not {size_bytes}")));
        }
        let (log, mut differing) = (open_log()?, self.changed_unnamed(&reach, disk)?);
        if differing.is_none() && log.header().write_payload > Payload::None {
            differing =
                verify(log, |_| open_log(), disk, None)?.stale.first().map(|stale| stale.extent);
        }
        Ok(differing.map(|extent| format!("it holds other bytes at {extent}")))
    }

    fn reach(&self, log: &mut impl Source) -> Result<Option<Reach>> {
        if log.header().cut {
            return Ok(None);
        }
        log.skip_payloads();
        let (mut size, mut open, mut is_size_sure) =
            (SizeTracker::new(log.header()), Pairing::new(), true);
        let (mut named, mut min_size_bytes) = (RangeMap::new(), self.size_bytes);
        while let Some(event) = log.next_event()? {
            iolog::state::require_one_disk(&event)?;
            size.observe(&event);
            match event.body {
                Body::Gap(_) => return Ok(None),
                Body::Start(start) if start.op.kind().is_change() => {
                    start.op.extents().iter().for_each(|&extent| named.insert(extent, ()));
                    let kept_bytes = if let Op::Resize { size_bytes } = start.op {
                        size_bytes
                    } else {
                        u64::MAX
                    };
                    open.start(start.id, kept_bytes)?;
                }
                Body::Complete(complete) => match (open.complete(complete.id), complete.status) {
                    (Some(size_bytes), Ok(())) => min_size_bytes = min_size_bytes.min(size_bytes),
                    (Some(_), Err(_)) => is_size_sure = false,
                    (None, _) => {}
                },
                _ => {}
            }
        }
        let size_bytes = size.size_bytes().filter(|_| is_size_sure && open.is_empty());
        open.drain()
            .for_each(|(_, size_bytes)| named.insert(Extent::between(size_bytes, u64::MAX), ()));
        Ok(Some(Reach { named, min_size_bytes, size_bytes }))
    }

    /// The first bytes that have changed although no request names them.
    fn changed_unnamed(&self, reach: &Reach, disk: &dyn Disk) -> Result<Option<Extent>> {
        let mut suspects = data_of(disk)?;
        for (run, ()) in
            self.data.overlapping(Extent::new(0, reach.min_size_bytes.min(disk.size_bytes())))
        {
            if self.digests.is_some() { suspects.insert(run, ()) } else { suspects.remove(run) }
        }
        reach.named.iter().for_each(|run| suspects.remove(run.0));
        let digests = self.digests.as_deref().unwrap_or_default();
        find_sector(disk, &suspects, |part, bytes| {
            let first_byte = part.offset_bytes - part.offset_bytes % SECTOR_BYTES;
            let sector =
                Extent::between(first_byte, self.size_bytes.min(first_byte + SECTOR_BYTES));
            match digests.binary_search_by_key(&first_byte, |known| known.0) {
                Ok(index) if part.offset_bytes < reach.min_size_bytes => {
                    part == sector
                        && part.fits(reach.min_size_bytes)
                        && digest(bytes) != digests[index].1
                }
                _ => !is_zero(bytes),
            }
        })
    }
}
