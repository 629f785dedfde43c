//! The first Ctrl-C asks for an orderly stop, and the second ends the process.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use iolog::Result;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

/// Remembers which signal came.
pub(crate) struct Interrupt(Arc<AtomicUsize>);

impl Interrupt {
    /// From now on, SIGINT and SIGTERM set `stop`.
    pub(crate) fn sets(stop: &Arc<AtomicBool>) -> Result<Self> {
        let number = Arc::default();
        for signal in [SIGINT, SIGTERM] {
            // First, so that it sees the flag as the previous signal left it.
            flag::register_conditional_default(signal, Arc::clone(stop))?;
            flag::register_usize(signal, Arc::clone(&number), signal as usize)?;
            flag::register(signal, Arc::clone(stop))?;
        }
        Ok(Self(number))
    }

    /// The status that a shell gives for the signal, if one came.
    pub(crate) fn exit_code(&self) -> Option<u8> {
        Some(self.0.load(Ordering::SeqCst) as u8)
            .filter(|&signal| signal > 0)
            .map(|signal| 128 + signal)
    }
}
