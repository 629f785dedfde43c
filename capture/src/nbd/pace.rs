//! Guesses from recent requests whether the next will be slow.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::command::{Command, Kind};

/// About what it costs to have another thread take over the reading.
const SLOW_NS: u32 = 30_000;
/// Each request makes up this fraction of the average.
const WEIGHT: u32 = 16;
/// Low enough that one request that lost its processor does not make the disk look slow.
const MAX_COUNTED: Duration = Duration::from_micros(400);

/// A moving average for each kind of command, without and with FUA.
#[derive(Default)]
pub(super) struct Pace([[AtomicU32; 2]; Kind::COUNT]);

impl Pace {
    pub(super) fn is_slow(&self, command: Command) -> bool {
        self.average_ns(command).load(Relaxed) > SLOW_NS
    }

    pub(super) fn note(&self, command: Command, took: Duration) {
        // A race loses a sample, which does no harm.
        let average_ns = self.average_ns(command);
        let (old_ns, new_ns) = (average_ns.load(Relaxed), took.min(MAX_COUNTED).subsec_nanos());
        average_ns.store((old_ns * (WEIGHT - 1) + new_ns) / WEIGHT, Relaxed);
    }

    fn average_ns(&self, command: Command) -> &AtomicU32 {
        &self.0[command.kind as usize][usize::from(command.is_fua())]
    }
}
