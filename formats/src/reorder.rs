//! Sorts records that are slightly out of time order.

use std::collections::VecDeque;

/// How many places a record may be late.
pub(crate) const WINDOW: usize = 4096;

/// A stable sort within a sliding window.
pub(crate) struct Reorder<T>(VecDeque<(u64, T)>);

impl<T> Default for Reorder<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> Reorder<T> {
    /// The record has one way in, so that it can be built where it will lie.
    #[inline(always)]
    pub(crate) fn push(&mut self, time: u64, record: T) {
        let is_late = self.0.back().is_some_and(|last| last.0 > time);
        self.0.push_back((time, record));
        if is_late {
            self.move_back();
        }
    }

    #[inline(never)]
    fn move_back(&mut self) {
        if let Some(late) = self.0.pop_back() {
            self.0.insert(self.0.partition_point(|other| other.0 <= late.0), late);
        }
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.0.len() > WINDOW
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<(u64, T)> {
        self.0.pop_front()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &(u64, T)> {
        self.0.iter()
    }
}
