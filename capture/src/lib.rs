//! Reaches programs that do not link the library, by serving them a disk.
//!
//! Each front end serves any [`iolog::Disk`]. Recording is serving an [`iolog::Logged`] one, which
//! [`Recorder`] does from beginning to end. The crate is empty except on Linux.
#![cfg(target_os = "linux")]

#[cfg(feature = "fuse")]
pub mod fuse;
mod nbd;
mod origins;
mod ranges;
mod recorder;
mod sync;

pub use nbd::{NbdHandle, NbdServer};
pub use origins::Origins;
pub use recorder::{CONTROL_VARIABLE, FrontEnd, Notice, Order, Recorder, send_mark};
