//! A disk's size after some of a log's requests.

use std::collections::BTreeMap;

use crate::Extent;

/// Far more writes than are ever open around one resize.
const MOST_ENDS: usize = 4096;

/// The size that resizes and extending writes leave when they are applied in start order, whatever
/// the order in which it hears of them.
#[derive(Clone, Debug)]
pub struct SizeTracker {
    /// The last resize's start event and size, or the first size.
    set: (Option<u64>, Option<u64>),
    /// By start event, the ends of writes since then that no later write has reached. A resize that
    /// is heard of late can make any of them the highest.
    ends: BTreeMap<u64, u64>,
}

impl SizeTracker {
    pub fn new(size_bytes: Option<u64>) -> Self {
        Self { set: (None, size_bytes), ends: BTreeMap::new() }
    }

    pub fn resize(&mut self, start_number: u64, size_bytes: u64) {
        if Some(start_number) > self.set.0 {
            self.set = (Some(start_number), Some(size_bytes));
            self.ends = self.ends.split_off(&start_number);
        }
    }

    pub fn write(&mut self, start_number: u64, extent: Extent) {
        let end_bytes = extent.end_bytes();
        let is_reached =
            self.ends.range(start_number..).next().is_some_and(|later| *later.1 >= end_bytes);
        if extent.is_empty() || is_reached || Some(start_number) < self.set.0 {
            return;
        }
        while let Some((&earlier, _)) =
            self.ends.range(..start_number).next_back().filter(|earlier| *earlier.1 <= end_bytes)
        {
            self.ends.remove(&earlier);
        }
        self.ends.insert(start_number, end_bytes);
        if self.ends.len() > MOST_ENDS
            && let Some(&second) = self.ends.keys().nth(1)
        {
            self.ends.remove(&second);
        }
    }

    /// `None` while the log has not told it.
    pub fn size_bytes(&self) -> Option<u64> {
        Some(self.set.1?.max(self.ends.first_key_value().map_or(0, |first| *first.1)))
    }
}
