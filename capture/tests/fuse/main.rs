//! The FUSE file, through the real kernel.
#![cfg(all(feature = "fuse", target_os = "linux"))]

mod large_writes;
mod lifetime;
mod ordering;
mod programs;
mod requests;
mod rig;
