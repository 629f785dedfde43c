//! Reaches programs that do not link the library, by serving them a disk.
//!
//! Each front end serves any [`iolog::Disk`]. Recording is serving an [`iolog::Logged`] one.

mod origins;

pub use origins::Origins;
