//! The way from the serving threads to the disk, which can be shut while they live on.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, PoisonError, RwLock};
use std::thread::{self, JoinHandle};

use iolog::{Disk, Flags, Result};

use super::MountOptions;
use super::file::DiskFile;
use super::split::Capacity;
use super::write_tails::WriteTails;
use crate::Origins;

pub(super) struct Service {
    backend: RwLock<Option<Backend>>,
    open_files: AtomicU64,
}

/// Everything that touches the disk or the log.
pub(super) struct Backend {
    pub(super) file: Arc<DiskFile>,
    pub(super) write_tails: Arc<WriteTails>,
    origins: Option<Arc<Origins>>,
    watcher: JoinHandle<()>,
}

impl Backend {
    pub(super) fn flush(&self, tid: u32) -> io::Result<()> {
        self.write_tails.settle();
        self.write_tails.check()?;
        self.file.flush(self.flags(tid))
    }
    /// The kernel does not say whether a caller waits, so every request is asynchronous.
    pub(super) fn flags(&self, tid: u32) -> Flags {
        Flags::ASYNC.with_origin(self.origins.as_ref().and_then(|origins| origins.of_thread(tid)))
    }
}

impl Service {
    /// Its thread runs until [`close`](Self::close).
    pub(super) fn start(
        disk: Arc<dyn Disk>,
        options: &MountOptions,
        capacity: Capacity,
    ) -> io::Result<Self> {
        let file = Arc::new(DiskFile::new(disk, options.warn.clone()));
        let write_tails = Arc::new(WriteTails::new(file.clone(), capacity, options.warn.clone()));
        let watched = write_tails.clone();
        let watcher = thread::Builder::new().name("iolog-tails".into());
        let watcher = watcher.spawn(move || watched.watch())?;
        let backend = Backend { file, write_tails, origins: options.origins.clone(), watcher };
        Ok(Self { backend: RwLock::new(Some(backend)), open_files: AtomicU64::new(0) })
    }

    /// Runs a request, unless the service is closed.
    pub(super) fn serve<T>(&self, run: impl FnOnce(&Backend) -> io::Result<T>) -> io::Result<T> {
        let backend = self.backend.read().unwrap_or_else(PoisonError::into_inner);
        run(backend.as_ref().ok_or(rustix::io::Errno::IO)?)
    }

    /// Waits for the requests that are running, fails all later ones and lets go of the disk.
    pub(super) fn close(&self) -> Result<()> {
        let backend = self.backend.write().unwrap_or_else(PoisonError::into_inner).take();
        let Some(backend) = backend else { return Ok(()) };
        backend.write_tails.stop();
        // It panics only in the warning callback, after the failure was kept.
        let _ = backend.watcher.join();
        backend.write_tails.check()
    }

    pub(super) fn opened(&self) {
        self.open_files.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn released(&self) {
        self.open_files.fetch_sub(1, Ordering::Relaxed);
    }

    /// The kernel tells of a close late, so this can be true a moment too long.
    pub(super) fn is_in_use(&self) -> bool {
        self.open_files.load(Ordering::Relaxed) > 0
    }
}
