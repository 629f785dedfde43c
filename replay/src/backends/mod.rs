//! Adapters that put a disk under a test: one that injects faults, and one for redb.

pub(crate) mod faulty;
#[cfg(feature = "redb")]
pub(crate) mod redb;
