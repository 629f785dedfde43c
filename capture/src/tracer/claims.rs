//! Which calls must not be in the kernel together, if the log is to tell what they did.

use iolog::Extent;
use iolog::state::Access;

use super::sys::{self, Tid};

#[derive(Clone, Default)]
pub(super) struct Claims {
    /// Each with its image.
    pub(super) ranges: Vec<(usize, Access)>,
    /// A descriptor whose cursor it uses. The kernel picks the offset only once the call runs.
    pub(super) cursor: Option<(Tid, i32)>,
}

impl Claims {
    pub(super) fn is_empty(&self) -> bool {
        self.ranges.is_empty() && self.cursor.is_none()
    }

    /// Bytes that they share and that one of them changes.
    pub(super) fn clash(&self, other: &Self) -> Option<Extent> {
        let clash = |&(device, ours): &(usize, Access)| {
            other
                .ranges
                .iter()
                .filter(|theirs| theirs.0 == device)
                .find_map(|theirs| ours.conflict(theirs.1))
        };
        self.ranges.iter().find_map(clash)
    }

    pub(super) fn shares_cursor(&self, other: &Self) -> bool {
        self.cursor.zip(other.cursor).is_some_and(|(one, two)| sys::may_share_cursor(one, two))
    }

    /// Whether it depends on the size or sets it, and so waits for everything.
    pub(super) fn is_total(&self) -> bool {
        self.ranges.iter().any(|range| range.1.extent == Extent::ALL)
    }
}
