//! What the iolog crates share with each other. It is no part of the API, and can change in any
//! release, which is why they depend on exact versions of each other.

mod size_tracker;
pub mod sparse;

pub use size_tracker::SizeTracker;
