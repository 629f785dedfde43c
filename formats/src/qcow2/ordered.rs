//! Keeps a qcow2 file sound at every instant, through a kill or a power cut.
//!
//! `imago` writes a table's entry before the refcount of the cluster that it names, and never syncs
//! between writes that depend on each other. This layer under it mends both. At worst clusters leak.
#![expect(unsafe_code, reason = "imago's trait has unsafe methods, but these do nothing unsafe")]

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fmt, io};

use imago::file::File;
use imago::io_buffers::{IoVector, IoVectorMut};
use imago::storage::PreallocateMode;
use imago::storage::drivers::CommonStorageHelper;
use imago::{Storage, StorageExt};
use iolog::Extent;

use super::header::{Layout, V3_HEADER_BYTES};

/// The bits of a table's entry that hold an offset.
const OFFSET_BITS: u64 = 0x00ff_ffff_ffff_fe00;
/// Set in an L1 entry whose table no snapshot shares.
const IS_OWNED: u64 = 1 << 63;

/// Writes of one role need no order among themselves, except pointers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    /// The header, the L1 table or the refcount table.
    Pointer,
    /// An L2 table that is in use.
    Mapping,
    /// Data, refcounts, and tables that nothing names yet.
    Content,
}

#[derive(Debug)]
struct Tables {
    layout: Layout,
    l1: Vec<u64>,
    l2_offsets: HashSet<u64>,
    /// What has been written since the last sync.
    unsynced: Option<Role>,
}

#[derive(Debug)]
pub(super) struct OrderedFile {
    file: File,
    helper: CommonStorageHelper,
    /// `None` for a file that holds no tables that we change.
    tables: Mutex<Option<Tables>>,
}

fn entries(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|entry| u64::from_be_bytes(*entry))
}

impl OrderedFile {
    pub(super) fn new(file: File) -> Self {
        Self { file, helper: CommonStorageHelper::default(), tables: Mutex::new(None) }
    }

    /// From now on it orders the writes to this file, whose header must have been checked.
    pub(super) fn follow_tables(&self) -> io::Result<()> {
        let layout = Layout::of(&self.bytes_at(Extent::new(0, V3_HEADER_BYTES))?);
        let l1: Vec<_> = entries(&self.bytes_at(layout.l1)?).collect();
        let l2_offsets = l1.iter().map(|entry| entry & OFFSET_BITS).collect();
        *self.tables() = Some(Tables { layout, l1, l2_offsets, unsynced: None });
        Ok(())
    }

    /// Whether a change at this offset of the disk needs a new L2 table in this file.
    pub(super) fn lacks_l2_table(&self, offset_bytes: u64) -> bool {
        self.tables().as_ref().is_some_and(|Tables { layout, l1, .. }| {
            l1.get((offset_bytes / layout.l2_span_bytes()) as usize)
                .is_none_or(|entry| entry & IS_OWNED == 0)
        })
    }

    fn tables(&self) -> MutexGuard<'_, Option<Tables>> {
        self.tables.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn bytes_at(&self, extent: Extent) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; extent.length_bytes as usize];
        self.file.read(&mut bytes[..], extent.offset_bytes).map(|()| bytes)
    }

    /// Makes durable whatever a write of this role may depend on.
    fn begin(&self, tables: &mut Tables, role: Role) -> io::Result<()> {
        if tables.unsynced.is_some_and(|earlier| earlier != role || role == Role::Pointer) {
            self.file.sync()?;
        }
        tables.unsynced = Some(role);
        Ok(())
    }

    /// Runs `write` without the lock, so that data can be written from many threads.
    fn write_content(&self, write: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let begin =
            || self.tables().as_mut().map_or(Ok(()), |tables| self.begin(tables, Role::Content));
        // Again afterwards, since another thread's sync may have come too early for it.
        begin().and_then(|()| write()).and_then(|()| begin())
    }

    fn write_pointer(
        &self,
        tables: &mut Tables,
        offset_bytes: u64,
        bytes: &[u8],
    ) -> io::Result<()> {
        let (old, mut new) = (tables.layout, tables.layout);
        let cluster = |entry: u64| Extent::new(entry & OFFSET_BITS, old.cluster_bytes);
        let mut named = Vec::new();
        if offset_bytes < old.cluster_bytes {
            let mut header = self.bytes_at(Extent::new(0, old.cluster_bytes))?;
            header
                .iter_mut()
                .skip(offset_bytes as usize)
                .zip(bytes)
                .for_each(|(old, new)| *old = *new);
            new = Layout::of(&header);
            named.extend((new.l1 != old.l1).then_some(new.l1));
            if new.refcounts != old.refcounts {
                named.extend(
                    entries(&self.bytes_at(new.refcounts)?).map(cluster).chain([new.refcounts]),
                );
            }
        } else {
            named.extend(entries(bytes).map(cluster));
        }
        self.begin(tables, Role::Content)?;
        for extent in named.iter().filter(|extent| extent.offset_bytes > 0) {
            extent
                .blocks(old.cluster_bytes)
                .try_for_each(|part| self.count_as_used(&new, part.offset_bytes))?;
        }
        self.begin(tables, Role::Pointer)?;
        self.file.write(bytes, offset_bytes)?;
        tables.layout = new;
        tables.l1.resize(new.l1.length_bytes as usize / 8, 0);
        if let Some(written) = Extent::new(offset_bytes, bytes.len() as u64).overlap(new.l1) {
            for (slot, entry) in
                tables.l1[written.within(new.l1).start / 8..].iter_mut().zip(entries(bytes))
            {
                *slot = entry;
                tables.l2_offsets.insert(entry & OFFSET_BITS);
            }
        }
        Ok(())
    }

    /// Sets a refcount of 0 to 1 in the file. `imago` holds the same in memory, and writes it later.
    fn count_as_used(&self, layout: &Layout, offset_bytes: u64) -> io::Result<()> {
        let (block_bits, width_bits) = (layout.cluster_bytes * 8, layout.refcount_bits);
        let at_bits = offset_bytes / layout.cluster_bytes * width_bits;
        let entry = Extent::new(layout.refcounts.offset_bytes + at_bits / block_bits * 8, 8);
        let block_bytes = entries(&self.bytes_at(entry)?).sum::<u64>() & OFFSET_BITS;
        // Then it is a new refcount block that counts itself.
        if block_bytes == 0 || !entry.fits(layout.refcounts.end_bytes()) {
            return Ok(());
        }
        let place = Extent::new(block_bytes + at_bits % block_bits / 8, width_bits.div_ceil(8));
        let mut count = self.bytes_at(place)?;
        // Narrow counts fill a byte from its low end. Wide ones are big-endian.
        let mask = (0xff_u8 >> 8u64.saturating_sub(width_bits)) << (at_bits % 8);
        if count.iter().any(|byte| byte & mask != 0) {
            return Ok(());
        }
        count[place.length_bytes as usize - 1] |= 1 << (at_bits % 8);
        self.file.write(&count[..], place.offset_bytes)
    }
}

impl Tables {
    fn role_at(&self, offset_bytes: u64) -> Role {
        let Layout { cluster_bytes, l1, refcounts, .. } = self.layout;
        let byte = Extent::new(offset_bytes, 1);
        if [Extent::new(0, cluster_bytes), l1, refcounts]
            .iter()
            .any(|table| table.overlap(byte).is_some())
        {
            Role::Pointer
        } else if self.l2_offsets.contains(&(offset_bytes - offset_bytes % cluster_bytes)) {
            Role::Mapping
        } else {
            Role::Content
        }
    }
}

impl fmt::Display for OrderedFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.file.fmt(f)
    }
}

impl Storage for OrderedFile {
    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    unsafe fn pure_readv(&self, buffers: IoVectorMut<'_>, offset_bytes: u64) -> io::Result<()> {
        self.file.readv(buffers, offset_bytes)
    }

    unsafe fn pure_writev(&self, buffers: IoVector<'_>, offset_bytes: u64) -> io::Result<()> {
        if let Some(tables) = self.tables().as_mut() {
            match tables.role_at(offset_bytes) {
                Role::Pointer => {
                    let mut bytes = vec![0; buffers.len() as usize];
                    buffers.copy_into_slice(&mut bytes);
                    return self.write_pointer(tables, offset_bytes, &bytes);
                }
                Role::Mapping => {
                    self.begin(tables, Role::Mapping)?;
                    return self.file.writev(buffers, offset_bytes);
                }
                Role::Content => {}
            }
        }
        self.write_content(|| self.file.writev(buffers, offset_bytes))
    }

    unsafe fn pure_write_zeroes(&self, offset_bytes: u64, length_bytes: u64) -> io::Result<()> {
        self.write_content(|| self.file.write_zeroes(offset_bytes, length_bytes))
    }

    unsafe fn pure_write_allocated_zeroes(
        &self,
        offset_bytes: u64,
        length_bytes: u64,
    ) -> io::Result<()> {
        self.write_content(|| self.file.write_allocated_zeroes(offset_bytes, length_bytes))
    }

    unsafe fn pure_discard(&self, offset_bytes: u64, length_bytes: u64) -> io::Result<()> {
        self.write_content(|| self.file.discard(offset_bytes, length_bytes))
    }

    fn resize(&self, size_bytes: u64, mode: PreallocateMode) -> io::Result<()> {
        self.write_content(|| self.file.resize(size_bytes, mode))
    }

    fn flush(&self) -> io::Result<()> {
        self.file.flush()
    }

    fn sync(&self) -> io::Result<()> {
        let mut tables = self.tables();
        self.file.sync()?;
        tables.iter_mut().for_each(|tables| tables.unsynced = None);
        Ok(())
    }

    unsafe fn invalidate_cache(&self) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn get_storage_helper(&self) -> &CommonStorageHelper {
        &self.helper
    }
}
