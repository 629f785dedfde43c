//! Changes laid over an image, which stays as it is.

use std::io;
use std::sync::{Arc, OnceLock};

use iolog::{DeferredData, Disk, Error, Extent, Flags, RangeMap, Result};
use iolog_support::Spool;

use super::hash;

const CHUNK_BYTES: u64 = 1 << 20;
/// After so many changes, an image's upper layer is merged into its lower one.
const MAX_UPPER_CHANGES: u32 = 1024;

/// A write's data, shared by every image that holds some of it.
#[derive(Clone)]
pub(super) struct Bytes {
    offset_bytes: u64,
    data: Arc<[u8]>,
}

impl Bytes {
    /// `None` stands for zeros, here and wherever `Bytes` is optional.
    pub(super) fn new(offset_bytes: u64, data: &[u8]) -> Option<Self> {
        (!iolog::sparse::is_zero(data)).then(|| Self { offset_bytes, data: data.into() })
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
    /// Puts a write's data at the end of a temporary file, which is made when it is first needed.
    pub(super) fn spooled(
        spool: &mut Option<Arc<Spool>>,
        offset_bytes: u64,
        data: &[u8],
    ) -> Result<Option<Self>> {
        if iolog::sparse::is_zero(data) {
            return Ok(None);
        }
        let file = spool.take().map_or_else(|| Spool::new().map(Arc::new), Ok)?;
        let shift = file.append(data)?.wrapping_sub(offset_bytes);
        Ok(Some(Self::Spooled(Arc::clone(spool.insert(file)), shift)))
    }

    pub(super) fn logged(data: DeferredData, offset_bytes: u64) -> Option<Self> {
        (!data.is_zeros()).then_some(Self::Logged(data, offset_bytes))
    }

    pub(super) fn load(&self, run: Extent) -> Result<Option<Bytes>> {
        if let Self::Held(bytes) = self {
            return Ok(Some(bytes.clone()));
        }
        let mut data = vec![0; run.length_bytes as usize];
        self.read(run, &mut data).map(|()| Bytes::new(run.offset_bytes, &data))
    }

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
        self.find_data_given(extent, None)
    }

    /// With `is_base_blank`, the disk at the bottom is not asked: all of it is data, or none.
    pub(super) fn find_data_given(
        &self,
        extent: Extent,
        is_base_blank: Option<bool>,
    ) -> io::Result<Option<Extent>> {
        for (run, patch) in self.patches.cover(extent) {
            let found = match (patch, &self.under) {
                (Some(bytes), _) => bytes.as_ref().map(|_| run),
                (None, Under::Disk(_)) if let Some(is_blank) = is_base_blank => {
                    (!is_blank).then_some(run)
                }
                (None, Under::Disk(disk)) => disk.find_data(run)?,
                (None, Under::Layer(layer)) => layer.find_data_given(run, is_base_blank)?,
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

    /// Leaves it without patches of its own.
    fn sink(self) -> Self {
        let Under::Layer(lower) = self.under else { return Self::on(Arc::new(self)) };
        let mut lower = Arc::unwrap_or_clone(lower);
        self.patches.iter().for_each(|(run, patch)| lower.patch(run, patch.clone()));
        Self::on(Arc::new(Self { size_bytes: self.size_bytes, ..lower }))
    }

    /// Where it may differ from the disk at the bottom.
    #[cfg(target_os = "linux")]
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
///
/// States share it while it goes on changing, so its new patches lie in a small layer, which is cheap to copy.
#[derive(Clone)]
pub(super) struct HashedImage {
    pub(super) layer: Arc<Layer>,
    pub(super) sum: u64,
    /// If it is not, a change only makes the sum another, and costs nothing for its bytes.
    pub(super) is_summing: bool,
    pub(super) is_base_blank: bool,
    upper_changes: u32,
}

impl HashedImage {
    pub(super) fn new(layer: Arc<Layer>, sum: u64) -> Self {
        Self { layer, sum, is_summing: true, is_base_blank: false, upper_changes: 0 }
    }

    fn change(&mut self, extent: Extent, change: impl FnOnce(&mut Layer)) -> io::Result<()> {
        self.upper_changes = (self.upper_changes + 1) % MAX_UPPER_CHANGES;
        if self.upper_changes == 0 {
            let blank = Arc::new(Layer::on_disk(Arc::new(iolog::MemDisk::new(0))));
            let old = std::mem::replace(&mut self.layer, blank);
            self.layer = Arc::new(Arc::unwrap_or_clone(old).sink());
        }
        let old_sum = if self.is_summing { self.layer.hash(extent)? } else { 0 };
        change(Arc::make_mut(&mut self.layer));
        self.sum = match self.is_summing {
            true => self.sum.wrapping_add(self.layer.hash(extent)?).wrapping_sub(old_sum),
            false => hash::pair(self.sum, extent.offset_bytes),
        };
        Ok(())
    }

    pub(super) fn overwrite(&mut self, extent: Extent, patch: Option<&Patch>) -> io::Result<()> {
        self.change(extent, |layer| layer.patch(extent, patch.cloned()))
    }

    pub(super) fn resize(&mut self, size_bytes: u64) -> io::Result<()> {
        match self.layer.size_bytes {
            old_bytes if old_bytes == size_bytes => Ok(()),
            old_bytes => self
                .change(Extent::between(size_bytes, old_bytes), |layer| layer.resize(size_bytes)),
        }
    }
}
