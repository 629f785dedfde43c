//! Plumbing that several iolog crates need, and that a program which only logs should not link.
//!
//! It is no part of the API, and can change in any release.

#[cfg(target_os = "linux")]
pub mod command;
#[cfg(target_os = "linux")]
pub mod folder;
mod histogram;
#[cfg(target_os = "linux")]
pub mod lease;
mod rng;
mod spool;
mod visit;
#[cfg(target_os = "linux")]
pub mod worker;

pub use histogram::Histogram;
pub use rng::StableRng;
pub use spool::Spool;
pub use visit::try_visit;
