//! Which calls must not be in the kernel together, if the log is to tell what they did.

use iolog::Extent;

use super::sys::{self, Tid};

#[derive(Clone, Default)]
pub(super) struct Claims {
    /// Each with whether it is changed.
    pub(super) ranges: Vec<(Extent, bool)>,
    /// A descriptor whose cursor it uses. The kernel picks the offset only once the call runs.
    pub(super) cursor: Option<(Tid, i32)>,
}

impl Claims {
    pub(super) fn is_empty(&self) -> bool {
        self.ranges.is_empty() && self.cursor.is_none()
    }

    /// Bytes that they share and that one of them changes.
    pub(super) fn clash(&self, other: &Self) -> Option<Extent> {
        self.ranges.iter().find_map(|&(extent, is_change)| {
            let rivals = other.ranges.iter().filter(|theirs| is_change || theirs.1);
            rivals.filter_map(|theirs| theirs.0.overlap(extent)).next()
        })
    }

    pub(super) fn shares_cursor(&self, other: &Self) -> bool {
        self.cursor.zip(other.cursor).is_some_and(|(one, two)| sys::may_share_cursor(one, two))
    }

    /// Whether it depends on the size or sets it, and so waits for everything.
    pub(super) fn is_total(&self) -> bool {
        self.ranges.iter().any(|range| range.0 == Extent::ALL)
    }
}
