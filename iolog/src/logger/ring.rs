//! The newest frames of a ring logger.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use super::sync::lock;
use crate::fold::{Folder, Rebase};

use crate::native::FrameBuilder;
use crate::preamble::Preamble;
use crate::{Body, Event, Gap, Result};

/// Past this many times its size, a ring holds requests up.
const MAX_GROWTH: usize = 4;

/// Cloning is a snapshot, so a save does not hold requests up.
#[derive(Clone, Default)]
pub(super) struct Ring {
    frames: VecDeque<Arc<FrameBuilder>>,
    size_bytes: usize,
    lost_events: u64,
    /// As it stood just before the oldest frame.
    pub(super) preamble: Preamble,
}

impl Ring {
    /// Adds a frame and lets the oldest go. Returns one of those, empty, to be used again.
    pub(super) fn push(
        &mut self,
        frame: FrameBuilder,
        capacity_bytes: usize,
        folder: Option<&Mutex<Folder>>,
    ) -> FrameBuilder {
        self.size_bytes += frame.size_bytes();
        self.frames.push_back(Arc::new(frame));
        let mut spare = FrameBuilder::default();
        while self.size_bytes > capacity_bytes && self.frames.len() > 1 {
            // A save has the folder while it copies the bases, and the ring may grow for that long.
            let mut folder = match folder {
                Some(folder) if self.size_bytes / MAX_GROWTH > capacity_bytes => Some(lock(folder)),
                Some(folder) if let Ok(folder) = folder.try_lock() => Some(folder),
                Some(_) => break,
                None => None,
            };
            let oldest = self.pop();
            if let Some((folder, oldest)) = folder.as_mut().zip(oldest.as_ref()) {
                let read = oldest.read(|event| folder.take(event));
                folder.note(read);
            }
            spare = oldest.and_then(Arc::into_inner).unwrap_or(spare);
        }
        spare.clear();
        spare
    }

    fn pop(&mut self) -> Option<Arc<FrameBuilder>> {
        let oldest = self.frames.pop_front()?;
        self.size_bytes -= oldest.size_bytes();
        self.lost_events += oldest.event_count();
        oldest.changes.iter().for_each(|change| self.preamble.apply(change));
        Some(oldest)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    /// Forgets the frames of a snapshot, for an output in which the next save follows this one.
    pub(super) fn mark_saved(&mut self) {
        while self.pop().is_some() {}
        self.lost_events = 0;
    }

    /// Brings the bases to the moment before the oldest frame. `None` if they never left, or cannot be exact.
    pub(super) fn settle(&self, folder: &mut Folder) -> Option<Rebase> {
        for frame in &self.frames {
            let read =
                folder.awaits_outcomes().then(|| frame.read(|event| folder.look_ahead(event)));
            folder.note(read.transpose());
        }
        (self.lost_events > 0).then(|| folder.settle())?
    }

    /// Gives `write` the contexts in use if events were lost, after a gap unless they were folded, and then every frame.
    pub(super) fn save(
        &self,
        rebase: Option<&Rebase>,
        mut write: impl FnMut(&FrameBuilder) -> Result<()>,
    ) -> Result<()> {
        if self.lost_events > 0 {
            let (gap, mut preamble) = (
                Event::new(None, Body::Gap(Gap::new(Some(self.lost_events)))),
                self.preamble.clone(),
            );
            rebase.inspect(|rebase| {
                preamble.devices_mut().for_each(|device| rebase.apply_to_device(device))
            });
            FrameBuilder::pack(
                rebase.is_none().then_some(gap).into_iter().chain(preamble.events()),
                &mut write,
            )?;
        }
        self.frames.iter().try_for_each(|frame| write(frame))
    }
}
