//! The disk as runs of bytes that were read or changed.

mod file;
mod layers;
mod mapper;

use serde::Serialize;

iolog::named! {
    /// What happened to some bytes, by the change that started last.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
    #[serde(rename_all = "snake_case")]
    #[non_exhaustive]
    pub enum State as "state" {
        /// Read, and never changed.
        Read = "read",
        /// Written.
        Written = "written",
        /// Zeroed, or dropped by a resize and added again.
        Zeroed = "zeroed",
        /// Discarded.
        Discarded = "discarded",
    }
}

impl State {
    /// Every state.
    pub const ALL: &[Self] = &[Self::Read, Self::Written, Self::Zeroed, Self::Discarded];
}

/// Neighbouring bytes in the same state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Run {
    /// The first byte.
    #[serde(rename = "offset")]
    pub offset_bytes: u64,
    /// How many bytes.
    #[serde(rename = "length")]
    pub length_bytes: u64,
    /// What happened to them.
    pub state: State,
    /// Whether that change is durable. `None` if they were only read, or if the log cannot tell.
    pub durable: Option<bool>,
}

/// What was done to a disk within a window: a changed-block list.
///
/// It includes the changes that were in flight at either end, and those that failed, because any
/// of them may have reached the disk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct DiskMap {
    /// The fewest runs, in disk order. Untouched bytes have none.
    pub extents: Vec<Run>,
    /// False if the log lost events, so that more bytes may have changed.
    pub complete: bool,
}

impl DiskMap {
    /// How many runs are in this state, and their bytes.
    pub fn total(&self, state: State) -> (u64, u64) {
        let runs = self.extents.iter().filter(|run| run.state == state);
        runs.fold((0, 0), |(count, bytes), run| (count + 1, run.length_bytes.saturating_add(bytes)))
    }
}
