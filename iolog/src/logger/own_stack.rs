//! The stack of the thread that is calling the logger.

use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::modules::{Modules, Region};
use crate::{Frame, Mapping, limits};

/// A library can be unloaded and another put in its place, and nothing tells us.
const FRESH_FOR: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct OwnStack(Mutex<Layout>);

#[derive(Default)]
struct Layout {
    modules: Modules,
    mappings: Vec<Mapping>,
    read_at: Option<Instant>,
    /// Whether the stack that it was read for had code outside any file, so that reading it again
    /// for the next such stack is useless.
    has_loose_code: bool,
}

impl OwnStack {
    pub(super) fn take(&self) -> Vec<Frame> {
        let mut addresses = Vec::with_capacity(32);
        backtrace::trace(|frame| {
            // A return address lies just after its call.
            addresses.extend((frame.ip() as u64).checked_sub(1));
            addresses.len() < limits::STACK_FRAMES as usize
        });
        let mut layout = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let frames = layout.frames(&addresses);
        let is_fresh = layout.read_at.is_some_and(|then| then.elapsed() < FRESH_FOR);
        if is_fresh && (frames.len() == addresses.len() || layout.has_loose_code) {
            return frames;
        }
        let (process, Layout { modules, mappings, .. }) = (Path::new("/proc/self"), &mut *layout);
        let regions = Region::all(process).unwrap_or_default();
        *mappings = regions.iter().filter_map(|region| modules.mapping(process, region)).collect();
        let frames = layout.frames(&addresses);
        layout.read_at = Some(Instant::now());
        layout.has_loose_code = frames.len() < addresses.len();
        frames
    }
}

impl Layout {
    fn frames(&self, addresses: &[u64]) -> Vec<Frame> {
        addresses.iter().map_while(|&address| Frame::find(&self.mappings, address)).collect()
    }
}
