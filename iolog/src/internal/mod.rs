//! What the iolog crates share with each other. It is no part of the API, and can change in any
//! release, which is why they depend on exact versions of each other.

#[cfg(feature = "modules")]
pub mod modules;
mod size_tracker;
pub mod sparse;

pub use size_tracker::SizeTracker;

pub use crate::native::is_native;
pub use crate::stack::StackTable;

/// A header has this key if its source could not record flushes, so that their absence proves nothing.
pub const NO_FLUSHES_KEY: &str = "iolog.no_flushes";
