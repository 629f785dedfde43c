//! Gives a disk the manners of a regular file, whose end moves.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use iolog::state::Access;
use iolog::{Disk, Extent, Flags};

use super::options::Warn;
use crate::range_lock::{Claim, RangeLock};

/// What `fallocate` is to do with a range.
#[derive(Clone, Copy)]
pub(super) enum Space {
    Allocate,
    Zero,
    Punch,
    Discard,
}

/// A resize claims every byte, so the size holds still under any claim.
pub(super) struct DiskFile {
    disk: Arc<dyn Disk>,
    ranges: RangeLock,
    warn: Warn,
}

impl DiskFile {
    pub(super) fn new(disk: Arc<dyn Disk>, warn: Warn) -> Self {
        Self { disk, ranges: RangeLock::default(), warn }
    }

    pub(super) fn size_bytes(&self) -> io::Result<u64> {
        self.call(|disk| Ok(disk.size_bytes()))
    }

    pub(super) fn read(&self, extent: Extent, flags: Flags) -> io::Result<Vec<u8>> {
        let _claim = self.ranges.acquire(Access { extent, is_change: false });
        let Some(extent) = self.clip(extent)? else { return Ok(Vec::new()) };
        let mut data = vec![0; extent.length_bytes as usize];
        self.call(|disk| disk.read_at(extent.offset_bytes, &mut data, flags))?;
        Ok(data)
    }

    pub(super) fn write(&self, offset_bytes: u64, data: &[u8], flags: Flags) -> io::Result<()> {
        if data.is_empty() {
            return Ok(());
        }
        let _claim = self.claim_and_grow(Extent::new(offset_bytes, data.len() as u64), flags)?;
        self.call(|disk| disk.write_at(offset_bytes, data, flags))
    }

    /// It claims nothing: it promises only what has already completed.
    pub(super) fn flush(&self, flags: Flags) -> io::Result<()> {
        self.call(|disk| disk.flush(flags))
    }

    pub(super) fn resize(&self, size_bytes: u64, flags: Flags) -> io::Result<()> {
        let _claim = self.ranges.acquire(Access { extent: Extent::ALL, is_change: true });
        self.call(|disk| disk.resize(size_bytes, flags))
    }

    pub(super) fn fallocate(
        &self,
        extent: Extent,
        space: Space,
        keep_size: bool,
        flags: Flags,
    ) -> io::Result<()> {
        let _claim = if keep_size {
            self.ranges.acquire(Access { extent, is_change: true })
        } else {
            self.claim_and_grow(extent, flags)?
        };
        let Some(extent) = self.clip(extent)? else { return Ok(()) };
        self.call(|disk| match space {
            Space::Allocate => Ok(()),
            Space::Zero => disk.write_zeroes(extent, false, flags),
            Space::Punch => disk.write_zeroes(extent, true, flags),
            Space::Discard => disk.discard(&[extent], flags),
        })
    }

    /// Where data next begins, or `None` if there is no more.
    pub(super) fn seek_data(&self, offset_bytes: u64) -> io::Result<Option<u64>> {
        let rest = Extent::between(offset_bytes, u64::MAX);
        let _claim = self.ranges.acquire(Access { extent: rest, is_change: false });
        Ok(self.find_data(rest)?.map(|data| data.offset_bytes))
    }

    /// Where a hole next begins, the end being one, or `None` from the end on.
    pub(super) fn seek_hole(&self, offset_bytes: u64) -> io::Result<Option<u64>> {
        let _claim = self
            .ranges
            .acquire(Access { extent: Extent::between(offset_bytes, u64::MAX), is_change: false });
        if offset_bytes >= self.size_bytes()? {
            return Ok(None);
        }
        let mut at_bytes = offset_bytes;
        // A disk may give one run of data in several pieces.
        while let Some(data) = self.find_data(Extent::between(at_bytes, u64::MAX))?
            && data.offset_bytes == at_bytes
        {
            at_bytes = data.end_bytes();
        }
        Ok(Some(at_bytes))
    }

    fn find_data(&self, extent: Extent) -> io::Result<Option<Extent>> {
        let Some(extent) = self.clip(extent)? else { return Ok(None) };
        Ok(self.call(|disk| disk.find_data(extent))?.and_then(|data| data.overlap(extent)))
    }

    fn clip(&self, extent: Extent) -> io::Result<Option<Extent>> {
        Ok(extent.overlap(Extent::new(0, self.size_bytes()?)))
    }

    fn claim_and_grow(&self, extent: Extent, flags: Flags) -> io::Result<Claim<'_>> {
        let claim = self.ranges.acquire(Access { extent, is_change: true });
        if extent.fits(self.size_bytes()?) {
            return Ok(claim);
        }
        drop(claim);
        let claim = self.ranges.acquire(Access { extent: Extent::ALL, is_change: true });
        if !extent.fits(self.size_bytes()?) {
            // The new size becomes durable with a FUA write, and not ahead of it.
            self.call(|disk| disk.resize(extent.end_bytes(), flags.with_fua(false)))?;
        }
        Ok(claim)
    }

    /// A panic would end a serving thread, and without those every caller waits for ever.
    fn call<T>(&self, run: impl FnOnce(&dyn Disk) -> io::Result<T>) -> io::Result<T> {
        catch_unwind(AssertUnwindSafe(|| run(&*self.disk))).unwrap_or_else(|_| {
            (self.warn)("the disk panicked, so a request failed with EIO");
            Err(io::Error::other("the disk panicked"))
        })
    }
}
