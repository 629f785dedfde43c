//! A qcow2 image as a disk.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::{fs, io};

use imago::format::PreallocateMode;
use imago::qcow2::Qcow2;
use imago::{FormatCreateBuilder, Mapping, StorageExt};
use iolog::{Disk, Error, Extent, FileDisk, FileOptions, Flags, Result};

use super::Layer;
use super::chain::{self, Chain};
use super::header::Header;
use super::ordered::OrderedFile;

/// Zeros are written in pieces of this size.
const ZEROS_BYTES: u64 = 1 << 20;

pub(crate) struct Qcow2Disk {
    /// Shared to move data, and held alone to change the tables: a cluster that is freed must not
    /// be in use by another request.
    image: RwLock<Layer>,
    size_bytes: AtomicU64,
    header: Header,
    read_only: bool,
}

impl Qcow2Disk {
    pub(crate) fn open(
        path: &Path,
        options: FileOptions,
        read_only: bool,
        allow_any_backing: bool,
    ) -> Result<Self> {
        let file = options.open(path)?;
        Chain::new(path, options, allow_any_backing)
            .and_then(|chain| Self::of_file(&file, path, chain, read_only))
            .map_err(|error| error.at(path.display()))
    }

    pub(crate) fn create(
        path: &Path,
        options: FileOptions,
        read_only: bool,
        size_bytes: u64,
    ) -> Result<Self> {
        let options = options.read_only(false);
        let file = options.create(path, 0)?;
        let format = || {
            Qcow2::<OrderedFile>::create_builder(chain::storage(&file)?)
                .size(size_bytes)
                .create()?;
            file.flush(Flags::NONE)?;
            Self::of_file(&file, path, Chain::new(path, options, false)?, read_only)
        };
        format().map_err(|error: Error| {
            // The first error is the one worth reporting.
            let _ = fs::remove_file(path);
            error.at(path.display())
        })
    }

    fn of_file(file: &FileDisk, path: &Path, mut chain: Chain, read_only: bool) -> Result<Self> {
        let (image, header) = chain.open(chain::storage(file)?, path, !read_only)?;
        let size_bytes = image.size().into();
        Ok(Self { image: RwLock::new(image), size_bytes, header, read_only })
    }

    pub(crate) fn can_resize(&self) -> bool {
        !self.header.has_fixed_size
    }

    /// Writes out the tables, as a drop does.
    pub(crate) fn close(self) -> io::Result<()> {
        if self.read_only { Ok(()) } else { self.alone()?.flush() }
    }

    fn shared(&self) -> io::Result<RwLockReadGuard<'_, Layer>> {
        self.image.read().map_err(|_| poisoned())
    }

    fn alone(&self) -> io::Result<RwLockWriteGuard<'_, Layer>> {
        if self.read_only {
            let message = "the image was opened read-only";
            return Err(io::Error::new(io::ErrorKind::ReadOnlyFilesystem, message));
        }
        self.image.write().map_err(|_| poisoned())
    }

    fn settle(&self, flags: Flags) -> io::Result<()> {
        if flags.fua { self.flush(flags) } else { Ok(()) }
    }

    /// Makes `extent` read as zeros. What does so already is left alone, and gets no tables.
    fn clear(&self, image: &mut Layer, extent: Extent) -> io::Result<()> {
        let mut rest = extent;
        while let Some(data) = next_data(image, rest)? {
            before_change(image, data.offset_bytes)?;
            let whole = self.whole_clusters(image, data);
            if whole.is_empty() {
                write_zeros(image, data)?;
            } else {
                write_zeros(image, Extent::between(data.offset_bytes, whole.offset_bytes))?;
                image.discard_to_zero(whole.offset_bytes, whole.length_bytes)?;
                write_zeros(image, Extent::between(whole.end_bytes(), data.end_bytes()))?;
            }
            rest = Extent::between(data.end_bytes(), extent.end_bytes());
        }
        Ok(())
    }

    /// The part of `extent` that the tables can mark as zeros. In version 2 there is none.
    fn whole_clusters(&self, image: &Layer, extent: Extent) -> Extent {
        if image.inner().zero_granularity().is_none() {
            return Extent::default();
        }
        let cluster_bytes = self.header.cluster_bytes;
        let first = extent.offset_bytes.next_multiple_of(cluster_bytes);
        Extent::between(first, extent.end_bytes() / cluster_bytes * cluster_bytes)
    }
}

fn poisoned() -> io::Error {
    io::Error::other("an earlier request left the image's tables in an unknown state")
}

/// A new table may take a cluster that was freed, to which no table in the file must still point.
fn before_change(image: &Layer, offset_bytes: u64) -> io::Result<()> {
    if lacks_l2_table(image, offset_bytes) { image.flush() } else { Ok(()) }
}

fn lacks_l2_table(image: &Layer, offset_bytes: u64) -> bool {
    image
        .inner()
        .collect_storage_dependencies()
        .iter()
        .any(|file| file.lacks_l2_table(offset_bytes))
}

/// Gives all of `extent` room of its own in the file, and fills that with zeros.
fn allocate_zeros(image: &Layer, mut extent: Extent) -> io::Result<()> {
    while !extent.is_empty() {
        before_change(image, extent.offset_bytes)?;
        let room = image.prepare_data_mapping(extent.offset_bytes, extent.length_bytes, true)?;
        room.storage().write_allocated_zeroes(room.offset(), room.length())?;
        extent = Extent::between(extent.offset_bytes + room.length(), extent.end_bytes());
        image.commit_data_mapping(room)?;
    }
    Ok(())
}

fn write_zeros(image: &Layer, extent: Extent) -> io::Result<()> {
    let zeros = vec![0; extent.length_bytes.min(ZEROS_BYTES) as usize];
    extent
        .blocks(ZEROS_BYTES)
        .try_for_each(|part| image.write(&zeros[..part.length_bytes as usize], part.offset_bytes))
}

/// The first run of `extent` that some file of the chain stores.
fn next_data(image: &Layer, mut extent: Extent) -> io::Result<Option<Extent>> {
    while !extent.is_empty() {
        match image.get_mapping(extent.offset_bytes, extent.length_bytes)? {
            (_, 0) => break,
            (Mapping::Zero { .. }, length_bytes) => {
                extent = Extent::between(extent.offset_bytes + length_bytes, extent.end_bytes());
            }
            (_, length_bytes) => return Ok(Some(Extent::new(extent.offset_bytes, length_bytes))),
        }
    }
    Ok(None)
}

/// Whether `extent` can be written without a change to the tables.
fn is_in_place(image: &Layer, mut extent: Extent) -> io::Result<bool> {
    while !extent.is_empty() {
        match image.get_mapping(extent.offset_bytes, extent.length_bytes)? {
            (Mapping::Raw { writable: true, .. }, length_bytes @ 1..) => {
                extent = Extent::between(extent.offset_bytes + length_bytes, extent.end_bytes());
            }
            _ => return Ok(false),
        }
    }
    Ok(true)
}

impl Disk for Qcow2Disk {
    fn size_bytes(&self) -> u64 {
        self.size_bytes.load(Ordering::Acquire)
    }

    fn read_at(&self, offset_bytes: u64, buffer: &mut [u8], _: Flags) -> io::Result<()> {
        let image = self.shared()?;
        Extent::new(offset_bytes, buffer.len() as u64).check_on_disk(image.size())?;
        image.read(buffer, offset_bytes)
    }

    fn write_at(&self, offset_bytes: u64, data: &[u8], flags: Flags) -> io::Result<()> {
        let extent = Extent::new(offset_bytes, data.len() as u64);
        let image = self.shared()?;
        extent.check_on_disk(image.size())?;
        if !self.read_only && is_in_place(&image, extent)? {
            image.write(data, offset_bytes)?;
            drop(image);
        } else {
            drop(image);
            let image = self.alone()?;
            for piece in extent.blocks(self.header.l2_span_bytes) {
                before_change(&image, piece.offset_bytes)?;
                image.write(&data[piece.within(extent)], piece.offset_bytes)?;
            }
        }
        self.settle(flags)
    }

    fn flush(&self, _: Flags) -> io::Result<()> {
        if self.read_only {
            return Ok(());
        }
        self.alone()?.flush()?;
        self.shared()?.sync()
    }

    fn discard(&self, ranges: &[Extent], flags: Flags) -> io::Result<()> {
        let mut image = self.alone()?;
        ranges.iter().try_for_each(|range| range.check_on_disk(image.size()))?;
        ranges.iter().try_for_each(|&range| self.clear(&mut image, range))?;
        drop(image);
        self.settle(flags)
    }

    fn write_zeroes(&self, extent: Extent, may_unmap: bool, flags: Flags) -> io::Result<()> {
        let mut image = self.alone()?;
        extent.check_on_disk(image.size())?;
        if may_unmap {
            self.clear(&mut image, extent)?;
        } else {
            allocate_zeros(&image, extent)?;
        }
        drop(image);
        self.settle(flags)
    }

    fn resize(&self, size_bytes: u64, flags: Flags) -> io::Result<()> {
        let mut image = self.alone()?;
        if !self.can_resize() && size_bytes != image.size() {
            let message = "a version 2 qcow2 image with snapshots cannot be resized";
            return Err(io::Error::new(io::ErrorKind::Unsupported, message));
        }
        let grown = Extent::between(image.size(), size_bytes);
        // A resize makes tables too, so whatever it would free is freed and written out first.
        for part in Extent::between(size_bytes, image.size()).blocks(self.header.l2_span_bytes) {
            if !lacks_l2_table(&image, part.offset_bytes) {
                image.discard_to_backing(part.offset_bytes, part.length_bytes)?;
            }
        }
        image.flush()?;
        image.resize(size_bytes, PreallocateMode::None)?;
        self.size_bytes.store(size_bytes, Ordering::Release);
        // The new part can show a longer backing file, or what a shrink left in the last cluster.
        self.clear(&mut image, grown)?;
        drop(image);
        self.settle(flags)
    }

    fn find_data(&self, extent: Extent) -> io::Result<Option<Extent>> {
        let image = self.shared()?;
        next_data(&image, extent.overlap(Extent::new(0, image.size())).unwrap_or_default())
    }
}
