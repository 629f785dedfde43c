//! The newest frames of a ring logger.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::native::FrameBuilder;
use crate::preamble::Preamble;
use crate::{Body, Event, Gap, Result};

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
    pub(super) fn push(&mut self, frame: FrameBuilder, capacity_bytes: usize) -> FrameBuilder {
        self.size_bytes += frame.size_bytes();
        self.frames.push_back(Arc::new(frame));
        let mut spare = FrameBuilder::default();
        while self.size_bytes > capacity_bytes && self.frames.len() > 1 {
            spare = self.pop().and_then(Arc::into_inner).unwrap_or(spare);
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

    /// Gives `write` a gap and the contexts in use, if events were lost, and then every frame.
    pub(super) fn save(&self, mut write: impl FnMut(&FrameBuilder) -> Result<()>) -> Result<()> {
        if self.lost_events > 0 {
            let gap = Event::new(None, Body::Gap(Gap::new(Some(self.lost_events))));

            FrameBuilder::pack(std::iter::once(gap).chain(self.preamble.events()), &mut write)?;
        }
        self.frames.iter().try_for_each(|frame| write(frame))
    }
}
