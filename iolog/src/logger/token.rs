//! A request between its start and its completion.

use std::fmt;
use std::num::NonZeroU64;
use std::sync::Arc;

use super::lanes::Padded;
use super::shared::Shared;
use super::state::Ending;
use crate::{Errno, Extent, OpKind};

/// A way to the logger. Each lane has its own, so that threads do not share one count of references.
pub(super) type Anchor = Arc<Padded<Arc<Shared>>>;

/// Stands for a request between its start and its completion. It can go to any thread.
///
/// If it is dropped, the request ends with [`Errno::ABANDONED`]: it is no longer in flight, and may or
/// may not have taken effect.
#[must_use = "if it is dropped, the request is logged as abandoned"]
pub struct Token {
    pub(super) op: OpKind,
    pub(super) device: u32,
    /// `None` when the start is not in the log.
    pub(super) id: Option<NonZeroU64>,
    pub(super) extent: Extent,
    /// `None` once it has ended, or if the logger was switched off.
    pub(super) anchor: Option<Anchor>,
}

impl Token {
    /// The request's id in the log, or `None` if its start was not logged.
    pub fn id(&self) -> Option<u64> {
        self.id.map(u64::from)
    }
}

impl Drop for Token {
    #[inline]
    fn drop(&mut self) {
        match (self.anchor.take(), self.id) {
            (Some(anchor), Some(id)) => {
                anchor.0.abandon(Ending::new(id, self.device, Err(Errno::ABANDONED)))
            }
            (Some(anchor), None) => anchor.0.end_unlogged(self.op, Err(Errno::ABANDONED), Some(1)),
            (None, _) => {}
        }
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").field("id", &self.id).field("op", &self.op).finish_non_exhaustive()
    }
}
