//! What the iolog crates share with each other. It is no part of the API, and can change in any
//! release, which is why they depend on exact versions of each other.

#[cfg(feature = "modules")]
pub mod modules;
mod places;
mod size_tracker;
pub mod sparse;

pub use places::{in_temporary_folder, sync_folder_of};
pub use size_tracker::SizeTracker;

pub use crate::disk::is_zero;
pub use crate::native::is_native;
pub use crate::stack::StackTable;

/// A header has this key if its source could not record flushes, so that their absence proves nothing.
pub const NO_FLUSHES_KEY: &str = "iolog.no_flushes";

/// A header has this key if its recorder saw `fsync`, but could not see `sync` and `syncfs`.
pub const NO_SYNCS_KEY: &str = "iolog.no_syncs";

/// What to add to a finding that rests on the lack of a flush. Few programs rely on those two calls,
/// so it is no doubt about the whole log.
pub fn caution_about_flushes(header: &crate::Header) -> Option<String> {
    let caution = "the recorder could not see sync and syncfs, so these findings are false if the \
                   program relies on those; record it as a command with --watch-sync";
    header.metadata_value(NO_SYNCS_KEY).map(|_| caution.into())
}
