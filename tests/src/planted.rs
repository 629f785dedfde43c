//! Backends with one bug each, of kinds that real ones have had.

use std::collections::HashMap;
use std::io;
use std::sync::Mutex;

use iolog::{Disk, Extent, Flags, MemDisk};

/// The planted backends' unit of allocation.
pub const CLUSTER_BYTES: u64 = 64 << 10;
const CACHED_BYTES: u64 = 512;

/// What is wrong with a [`Planted`] backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    /// A write that crosses into the next cluster loses the last byte before the edge.
    OffByOne,
    /// A discard goes on to the end of its last cluster.
    WideDiscard,
    /// A write forgets to drop any but its first sector from the read cache.
    StaleCache,
    /// Offsets are cut to 32 bits.
    NarrowOffset,
    /// A write that allocates a cluster beyond the first is gone after reopening, unless it had FUA.
    LostOnReopen,
}

impl Bug {
    /// All five.
    pub const ALL: [Self; 5] = [
        Self::OffByOne,
        Self::WideDiscard,
        Self::StaleCache,
        Self::NarrowOffset,
        Self::LostOnReopen,
    ];
}

/// A backend that is right but for one bug.
pub struct Planted {
    bug: Bug,
    disk: MemDisk,
    cache: Mutex<HashMap<u64, Vec<u8>>>,
    unrecorded: Mutex<Vec<Extent>>,
}

impl Planted {
    /// A blank one. The size must be whole clusters.
    pub fn new(bug: Bug, size_bytes: u64) -> Self {
        Self {
            bug,
            disk: MemDisk::new(size_bytes),
            cache: Mutex::default(),
            unrecorded: Mutex::default(),
        }
    }

    /// Closes it and opens it again.
    pub fn reopen(self) -> io::Result<Self> {
        self.disk.discard(&self.unrecorded.lock().unwrap(), Flags::NONE)?;
        Ok(Self { disk: self.disk, ..Self::new(self.bug, 0) })
    }

    fn place(&self, offset_bytes: u64) -> u64 {
        if self.bug == Bug::NarrowOffset { u64::from(offset_bytes as u32) } else { offset_bytes }
    }

    fn forget(&self, extent: Extent) {
        self.cache
            .lock()
            .unwrap()
            .retain(|&at, _| Extent::new(at, CACHED_BYTES).overlap(extent).is_none());
    }
}

impl Disk for Planted {
    fn size_bytes(&self) -> u64 {
        self.disk.size_bytes()
    }

    fn read_at(&self, offset_bytes: u64, buffer: &mut [u8], flags: Flags) -> io::Result<()> {
        if self.bug != Bug::StaleCache {
            return self.disk.read_at(self.place(offset_bytes), buffer, flags);
        }
        let (extent, mut cache) =
            (Extent::new(offset_bytes, buffer.len() as u64), self.cache.lock().unwrap());
        for part in extent.blocks(CACHED_BYTES) {
            let sector = Extent::new(part.offset_bytes / CACHED_BYTES * CACHED_BYTES, CACHED_BYTES);
            let bytes = cache.entry(sector.offset_bytes).or_insert_with(|| {
                let mut bytes = vec![0; CACHED_BYTES as usize];
                self.disk.read_at(sector.offset_bytes, &mut bytes, flags).map(|()| bytes).unwrap()
            });
            buffer[part.within(extent)].copy_from_slice(&bytes[part.within(sector)]);
        }
        Ok(())
    }

    fn write_at(&self, offset_bytes: u64, data: &[u8], flags: Flags) -> io::Result<()> {
        let extent = Extent::new(self.place(offset_bytes), data.len() as u64);
        self.forget(Extent::new(offset_bytes, 1));
        if self.bug == Bug::LostOnReopen
            && !flags.fua
            && offset_bytes >= CLUSTER_BYTES
            && self.disk.find_data(extent)?.is_none()
        {
            self.unrecorded.lock().unwrap().push(extent);
        }
        extent.blocks(CLUSTER_BYTES).try_for_each(|part| {
            let lost_bytes =
                usize::from(self.bug == Bug::OffByOne && part.end_bytes() < extent.end_bytes());
            let bytes = &data[part.within(extent)];
            self.disk.write_at(part.offset_bytes, &bytes[..bytes.len() - lost_bytes], flags)
        })
    }

    fn flush(&self, _: Flags) -> io::Result<()> {
        Ok(())
    }

    fn discard(&self, ranges: &[Extent], flags: Flags) -> io::Result<()> {
        let unit_bytes = if self.bug == Bug::WideDiscard { CLUSTER_BYTES } else { 1 };
        let mut wiped = ranges.iter().map(|range| {
            Extent::between(range.offset_bytes, range.end_bytes().next_multiple_of(unit_bytes))
        });
        wiped.try_for_each(|range| self.write_zeroes(range, true, flags))
    }

    fn write_zeroes(&self, extent: Extent, may_unmap: bool, flags: Flags) -> io::Result<()> {
        self.forget(extent);
        self.disk.write_zeroes(
            Extent::new(self.place(extent.offset_bytes), extent.length_bytes),
            may_unmap,
            flags,
        )
    }

    fn resize(&self, size_bytes: u64, flags: Flags) -> io::Result<()> {
        self.forget(Extent::ALL);
        self.disk.resize(size_bytes, flags)
    }
}
