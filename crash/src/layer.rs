//! Changes laid over an image, which stays as it is.

use std::io;
use std::sync::{Arc, OnceLock};

use iolog::{DeferredData, Disk, Error, Extent, Flags, RangeMap, Result};
use iolog_support::Spool;

use super::hash;

const CHUNK_BYTES: u64 = 1 << 20;

/// A write's data, shared by every image that holds some of it.
#[derive(Clone)]
pub(super) struct Bytes {
    offset_bytes: u64,
    data: Arc<[u8]>,
}

impl Bytes {
    /// `None` stands for zeros, here and wherever `Bytes` is optional.
    pub(super) fn new(offset_bytes: u64, data: &[u8]) -> Option<Self> {
        data.iter().any(|&byte| byte != 0).then(|| Self { offset_bytes, data: data.into() })
    }

    pub(super) fn at(&self, extent: Extent) -> &[u8] {
        &self.data[extent.within(Extent::new(self.offset_bytes, 0))]
    }
}

impl PartialEq for Bytes {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.data, &other.data)
    }
}

/// Where the bytes of a run are to be had.
#[derive(Clone)]
pub(super) enum Patch {
    Held(Bytes),
    /// With the offset on the disk at which it begins.
    Logged(DeferredData, u64),
    /// With what to add to an offset on the disk, wrapping.
    Spooled(Arc<Spool>, u64),
}

impl Patch {
    fn read(&self, run: Extent, buffer: &mut [u8]) -> Result<()> {
        match self {
            Self::Held(bytes) => buffer.copy_from_slice(bytes.at(run)),
            Self::Logged(data, first_bytes) => {
                data.read_at(run.offset_bytes - first_bytes, buffer)?
            }
            Self::Spooled(spool, shift) => {
                spool.read_at(run.offset_bytes.wrapping_add(*shift), buffer)?
            }
        }
        Ok(())
    }
}

impl PartialEq for Patch {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Held(one), Self::Held(two)) => one == two,
            (Self::Logged(one, _), Self::Logged(two, _)) => one == two,
            (Self::Spooled(one, first), Self::Spooled(two, second)) => {
                Arc::ptr_eq(one, two) && first == second
            }
            _ => false,
        }
    }
}

#[derive(Clone)]
enum Under {
    Disk(Arc<dyn Disk>),
    Layer(Arc<Layer>),
}

/// Everything past its end reads as zeros.
#[derive(Clone)]
pub(super) struct Layer {
    under: Under,
    size_bytes: u64,
    patches: RangeMap<Option<Patch>>,
    /// The first read that failed in any layer on this disk. Whoever asked may take it for damage to the image.
    pub(super) error: Arc<OnceLock<Error>>,
}

impl Layer {
    pub(super) fn on_disk(disk: Arc<dyn Disk>) -> Self {
        let (size_bytes, mut patches) = (disk.size_bytes(), RangeMap::new());
        patches.insert(Extent::between(size_bytes, u64::MAX), None);
        Self { under: Under::Disk(disk), size_bytes, patches, error: Arc::default() }
    }

    pub(super) fn on(layer: Arc<Self>) -> Self {
        Self::patched(layer.size_bytes, layer, RangeMap::new())
    }

    /// The patches must zero whatever `layer` has past this size.
    pub(super) fn patched(
        size_bytes: u64,
        layer: Arc<Self>,
        patches: RangeMap<Option<Patch>>,
    ) -> Self {
        Self { size_bytes, error: Arc::clone(&layer.error), under: Under::Layer(layer), patches }
    }

    pub(super) fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    pub(super) fn overwrite(&mut self, extent: Extent, bytes: Option<Bytes>) {
        self.patch(extent, bytes.map(Patch::Held));
    }

    pub(super) fn patch(&mut self, extent: Extent, patch: Option<Patch>) {
        self.patches.insert(extent, patch);
    }

    pub(super) fn resize(&mut self, size_bytes: u64) {
        self.overwrite(Extent::between(size_bytes, self.size_bytes), None);
        self.size_bytes = size_bytes;
    }

    pub(super) fn read(&self, offset_bytes: u64, buffer: &mut [u8]) -> io::Result<()> {
        let extent = Extent::new(offset_bytes, buffer.len() as u64);
        for (run, patch) in self.patches.cover(extent) {
            let target = &mut buffer[run.within(extent)];
            match (patch, &self.under) {
                (Some(Some(patch)), _) => patch.read(run, target)?,
                (Some(None), _) => target.fill(0),
                (None, Under::Disk(disk)) => disk.read_at(run.offset_bytes, target, Flags::NONE)?,
                (None, Under::Layer(layer)) => layer.read(run.offset_bytes, target)?,
            }
        }
        Ok(())
    }

    pub(super) fn find_data(&self, extent: Extent) -> io::Result<Option<Extent>> {
        for (run, patch) in self.patches.cover(extent) {
            let found = match (patch, &self.under) {
                (Some(bytes), _) => bytes.as_ref().map(|_| run),
                (None, Under::Disk(disk)) => disk.find_data(run)?,
                (None, Under::Layer(layer)) => layer.find_data(run)?,
            };
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    pub(super) fn hash(&self, mut extent: Extent) -> io::Result<u64> {
        let (mut sum, mut buffer) = (0u64, Vec::new());
        while let Some(data) = self.find_data(extent)? {
            for chunk in data.blocks(CHUNK_BYTES) {
                buffer.resize(chunk.length_bytes as usize, 0);
                self.read(chunk.offset_bytes, &mut buffer)?;
                sum = sum.wrapping_add(hash::of_bytes(chunk.offset_bytes, &buffer));
            }
            extent = Extent::between(data.end_bytes(), extent.end_bytes());
        }
        Ok(sum)
    }

    /// Where it may differ from the disk at the bottom.
    pub(super) fn changes(&self) -> RangeMap<()> {
        let mut changes = match &self.under {
            Under::Disk(_) => RangeMap::new(),
            Under::Layer(layer) => layer.changes(),
        };
        self.patches.iter().for_each(|(run, _)| changes.insert(run, ()));
        changes
    }
}

/// An image with the [hash](super::hash) of its bytes, less that of the log's base.
#[derive(Clone)]
pub(super) struct HashedImage {
    pub(super) layer: Arc<Layer>,
    pub(super) sum: u64,
}

impl HashedImage {
    pub(super) fn overwrite(&mut self, extent: Extent, bytes: Option<&Bytes>) -> io::Result<()> {
        let new = bytes.map_or(0, |bytes| hash::of_bytes(extent.offset_bytes, bytes.at(extent)));
        self.sum = self.sum.wrapping_add(new).wrapping_sub(self.layer.hash(extent)?);
        Arc::make_mut(&mut self.layer).overwrite(extent, bytes.cloned());
        Ok(())
    }

    pub(super) fn resize(&mut self, size_bytes: u64) -> io::Result<()> {
        if size_bytes != self.layer.size_bytes {
            let dropped = Extent::between(size_bytes, self.layer.size_bytes);
            self.sum = self.sum.wrapping_sub(self.layer.hash(dropped)?);
            Arc::make_mut(&mut self.layer).resize(size_bytes);
        }
        Ok(())
    }
}
