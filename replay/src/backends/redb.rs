//! Runs a redb database on any disk.

use std::fmt;

use iolog::{Disk, Flags};
use redb::{BackendError, StorageBackend};

/// A [`Disk`] as the storage of a redb 5 database. It takes no locks.
pub struct RedbBackend<D>(D);

impl<D: Disk> RedbBackend<D> {
    /// Wraps `disk`. For a new database its size must be 0.
    pub fn new(disk: D) -> Self {
        Self(disk)
    }
}

impl<D> fmt::Debug for RedbBackend<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedbBackend").finish_non_exhaustive()
    }
}

impl<D: Disk + 'static> StorageBackend for RedbBackend<D> {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.size_bytes())
    }

    fn read(&self, offset_bytes: u64, buffer: &mut [u8]) -> Result<(), BackendError> {
        self.0.read_at(offset_bytes, buffer, Flags::NONE).map_err(BackendError::Io)
    }

    fn set_len(&self, size_bytes: u64) -> Result<(), BackendError> {
        self.0.resize(size_bytes, Flags::NONE).map_err(BackendError::Io)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.0.flush(Flags::NONE).map_err(BackendError::Io)
    }

    fn write(&self, offset_bytes: u64, data: &[u8]) -> Result<(), BackendError> {
        self.0.write_at(offset_bytes, data, Flags::NONE).map_err(BackendError::Io)
    }
}
