//! A disk that shows an image and never changes it.

use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::{fmt, io};

use iolog::{Disk, Error, Extent, Flags, Result};
use iolog_support::Spool;

use super::layer::{Bytes, Layer, Patch};

/// A disk as it was at some point. What is written to it goes to an overlay, and is gone with the view.
pub struct View {
    layer: RwLock<Layer>,
    /// Without it, the overlay is in memory.
    spool: Option<Arc<Spool>>,
}

impl View {
    pub(super) fn new(layer: Layer) -> Self {
        Self { layer: RwLock::new(layer), spool: None }
    }

    /// For a user that may write more than memory holds.
    pub(super) fn spooling(layer: Layer) -> Result<Self> {
        Ok(Self { spool: Some(Arc::new(Spool::new()?)), ..Self::new(layer) })
    }

    /// Why a read failed, if the log or the base could not give its bytes.
    pub fn error(&self) -> Option<Error> {
        self.layer().error.get().cloned()
    }

    fn layer(&self) -> RwLockReadGuard<'_, Layer> {
        self.layer.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn layer_mut(&self) -> RwLockWriteGuard<'_, Layer> {
        self.layer.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("View").field("size_bytes", &self.size_bytes()).finish_non_exhaustive()
    }
}

impl Disk for View {
    fn size_bytes(&self) -> u64 {
        self.layer().size_bytes()
    }

    fn read_at(&self, offset_bytes: u64, buffer: &mut [u8], _: Flags) -> io::Result<()> {
        let layer = self.layer();
        Extent::new(offset_bytes, buffer.len() as u64).check_on_disk(layer.size_bytes())?;
        let keep = |error: io::Error| {
            let error = Error::from(error);
            layer.error.get_or_init(|| error.clone());
            error.into()
        };
        layer.read(offset_bytes, buffer).map_err(keep)
    }

    fn write_at(&self, offset_bytes: u64, data: &[u8], _: Flags) -> io::Result<()> {
        let (mut layer, extent) = (self.layer_mut(), Extent::new(offset_bytes, data.len() as u64));
        extent.check_on_disk(layer.size_bytes())?;
        match &self.spool {
            Some(spool) => {
                spool.write_at(offset_bytes, data)?;
                layer.patch(extent, Some(Patch::Spooled(Arc::clone(spool), 0)));
            }
            None => layer.overwrite(extent, Bytes::new(offset_bytes, data)),
        }
        Ok(())
    }

    fn flush(&self, _: Flags) -> io::Result<()> {
        Ok(())
    }

    fn discard(&self, ranges: &[Extent], _: Flags) -> io::Result<()> {
        let mut layer = self.layer_mut();
        ranges.iter().try_for_each(|range| range.check_on_disk(layer.size_bytes()))?;
        ranges.iter().for_each(|&range| layer.overwrite(range, None));
        Ok(())
    }

    fn write_zeroes(&self, extent: Extent, _: bool, flags: Flags) -> io::Result<()> {
        self.discard(&[extent], flags)
    }

    fn resize(&self, size_bytes: u64, _: Flags) -> io::Result<()> {
        self.layer_mut().resize(size_bytes);
        Ok(())
    }

    fn find_data(&self, extent: Extent) -> io::Result<Option<Extent>> {
        self.layer().find_data(extent)
    }
}
