//! What all connections share.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use iolog::{Capabilities, Disk};

use super::memory::Memory;
use crate::Origins;
use crate::range_lock::RangeLock;

type Notify = Box<dyn Fn(&str) + Send + Sync>;

#[derive(Default)]
pub(super) struct Settings {
    pub(super) read_only: bool,
    pub(super) origins: Option<Arc<Origins>>,
    pub(super) on_warning: Option<Notify>,
}

#[derive(Debug, Default)]
pub(super) struct Status {
    pub(super) stopping: AtomicBool,
    pub(super) clients_served: AtomicU64,
}

/// A disk under a name. If it is the only one, it answers to any.
pub(crate) struct Export<'a> {
    pub(crate) name: &'a str,
    pub(crate) disk: &'a dyn Disk,
    pub(crate) capabilities: Capabilities,
    pub(crate) had_client: AtomicBool,
}

pub(super) struct Service<'a> {
    pub(super) exports: &'a [Export<'a>],
    /// One for each export.
    pub(super) ranges: Vec<RangeLock>,
    pub(super) memory: Memory,
    pub(super) settings: &'a Settings,
    pub(super) status: &'a Status,
}

impl<'a> Service<'a> {
    pub(super) fn new(
        exports: &'a [Export<'a>],
        settings: &'a Settings,
        status: &'a Status,
    ) -> Self {
        let ranges = exports.iter().map(|_| RangeLock::default()).collect();
        Self { exports, ranges, memory: Memory::default(), settings, status }
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.status.stopping.load(Relaxed)
    }

    pub(super) fn stop(&self) {
        self.status.stopping.store(true, Relaxed);
    }

    pub(super) fn warn(&self, message: &str) {
        if let Some(notify) = &self.settings.on_warning {
            // Printing to a closed pipe panics, which must not cost the clients their disk.
            let _ = catch_unwind(AssertUnwindSafe(|| notify(message)));
        }
    }
}
