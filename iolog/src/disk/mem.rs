//! A sparse disk in memory.

use std::collections::BTreeMap;
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::{fmt, io};

use super::{Disk, extent_of, is_zero};
use crate::{Extent, Flags};

const PAGE_BYTES: u64 = 4096;

/// A sparse disk in memory: only pages that hold data take room. A discard zeroes.
#[derive(Default)]
pub struct MemDisk(RwLock<Pages>);

#[derive(Clone, Default)]
struct Pages {
    size_bytes: u64,
    /// By offset. Bytes past the disk's end are always zero.
    by_offset: BTreeMap<u64, Box<[u8]>>,
}

/// The page that holds the first byte of `extent`.
fn page_of(extent: Extent) -> Extent {
    Extent::new(extent.offset_bytes - extent.offset_bytes % PAGE_BYTES, PAGE_BYTES)
}

impl Pages {
    fn zero(&mut self, extent: Extent) {
        let mut from = page_of(extent).offset_bytes;
        while from < extent.end_bytes()
            && let Some((&offset, bytes)) =
                self.by_offset.range_mut(from..extent.end_bytes()).next()
        {
            let page = Extent::new(offset, PAGE_BYTES);
            match page.overlap(extent) {
                Some(part) if Some(part) == page.overlap(Extent::ALL) => {
                    drop(self.by_offset.remove(&offset))
                }
                Some(part) => bytes[part.within(page)].fill(0),
                None => {}
            }
            from = page.end_bytes();
        }
    }
}

impl MemDisk {
    /// A disk of zeros.
    pub fn new(size_bytes: u64) -> Self {
        Self(RwLock::new(Pages { size_bytes, by_offset: BTreeMap::new() }))
    }

    fn pages(&self) -> RwLockReadGuard<'_, Pages> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn pages_mut(&self) -> RwLockWriteGuard<'_, Pages> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Clone for MemDisk {
    /// A separate disk with the same contents.
    fn clone(&self) -> Self {
        Self(RwLock::new(self.pages().clone()))
    }
}

impl PartialEq for MemDisk {
    /// Whether both have the same size and read the same.
    fn eq(&self, other: &Self) -> bool {
        fn data(pages: &Pages) -> impl Iterator<Item = (&u64, &Box<[u8]>)> {
            pages.by_offset.iter().filter(|page| !is_zero(page.1))
        }
        std::ptr::eq(self, other) || {
            let (ours, theirs) = (self.pages(), other.pages());
            ours.size_bytes == theirs.size_bytes && data(&ours).eq(data(&theirs))
        }
    }
}

impl fmt::Debug for MemDisk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemDisk").field("size_bytes", &self.size_bytes()).finish_non_exhaustive()
    }
}

impl Disk for MemDisk {
    fn size_bytes(&self) -> u64 {
        self.pages().size_bytes
    }

    fn read_at(&self, offset_bytes: u64, buffer: &mut [u8], _: Flags) -> io::Result<()> {
        let (pages, extent) = (self.pages(), extent_of(offset_bytes, buffer));
        extent.check_on_disk(pages.size_bytes)?;
        for part in extent.blocks(PAGE_BYTES) {
            let (page, target) = (page_of(part), &mut buffer[part.within(extent)]);
            match pages.by_offset.get(&page.offset_bytes) {
                Some(bytes) => target.copy_from_slice(&bytes[part.within(page)]),
                None => target.fill(0),
            }
        }
        Ok(())
    }

    fn write_at(&self, offset_bytes: u64, data: &[u8], _: Flags) -> io::Result<()> {
        let (mut pages, extent) = (self.pages_mut(), extent_of(offset_bytes, data));
        extent.check_on_disk(pages.size_bytes)?;
        for part in extent.blocks(PAGE_BYTES) {
            let (page, source) = (page_of(part), &data[part.within(extent)]);
            if is_zero(source) {
                pages.zero(part);
            } else {
                let blank = || vec![0; PAGE_BYTES as usize].into();
                let bytes = pages.by_offset.entry(page.offset_bytes).or_insert_with(blank);
                bytes[part.within(page)].copy_from_slice(source);
            }
        }
        Ok(())
    }

    fn flush(&self, _: Flags) -> io::Result<()> {
        Ok(())
    }

    fn discard(&self, ranges: &[Extent], _: Flags) -> io::Result<()> {
        let mut pages = self.pages_mut();
        ranges.iter().try_for_each(|range| range.check_on_disk(pages.size_bytes))?;
        ranges.iter().for_each(|&range| pages.zero(range));
        Ok(())
    }

    fn write_zeroes(&self, extent: Extent, _: bool, flags: Flags) -> io::Result<()> {
        self.discard(&[extent], flags)
    }

    fn resize(&self, size_bytes: u64, _: Flags) -> io::Result<()> {
        let mut pages = self.pages_mut();
        pages.zero(Extent::between(size_bytes, u64::MAX));
        pages.size_bytes = size_bytes;
        Ok(())
    }

    fn find_data(&self, extent: Extent) -> io::Result<Option<Extent>> {
        let pages = self.pages();
        let mut offsets = pages
            .by_offset
            .range(page_of(extent).offset_bytes..extent.end_bytes())
            .map(|page| *page.0);
        let Some(first) = offsets.next() else { return Ok(None) };
        let more = offsets
            .zip(1..)
            .take_while(|(offset, index)| offset - first == index * PAGE_BYTES)
            .count();
        Ok(Extent::new(first, (more as u64 + 1) * PAGE_BYTES).overlap(extent))
    }
}
