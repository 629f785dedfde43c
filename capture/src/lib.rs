//! Reaches programs that do not link the library, by serving them a disk.
//!
//! Each front end serves any [`iolog::Disk`]. Recording is serving an [`iolog::Logged`] one.

#[cfg(all(feature = "fuse", target_os = "linux"))]
pub mod fuse;
#[cfg(target_os = "linux")]
mod nbd;
mod origins;

#[cfg(target_os = "linux")]
pub use nbd::{NbdHandle, NbdServer};
pub use origins::Origins;
