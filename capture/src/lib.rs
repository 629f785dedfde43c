//! Reaches programs that do not link the library, by serving them a disk.
//!
//! Each front end serves any [`iolog::Disk`]. Recording is serving an [`iolog::Logged`] one. The
//! crate is empty except on Linux.
//!
//! ```
//! use iolog::{Disk, Flags, Logged, Logger, MemDisk};
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let logger = Logger::builder().create(folder.path().join("trace.log"))?;
//! let disk = Logged::new(MemDisk::new(1 << 20), logger.clone());
//! let server = iolog_capture::NbdServer::unix(folder.path().join("disk.sock"))?;
//! let (uri, handle) = (server.uri().to_owned(), server.handle());
//! let serving = std::thread::spawn(move || server.serve(&disk));
//!
//! // QEMU, fio or any other NBD client could be here instead.
//! let client = iolog_formats::Image::options().open(uri.as_ref())?;
//! client.write_at(4096, b"hello", Flags::FUA)?;
//! client.close()?;
//!
//! handle.stop();
//! serving.join().unwrap()?;
//! logger.close()?;
//! assert_eq!(logger.requests(), 1);
//! # Ok(()) }
//! ```
#![cfg(target_os = "linux")]

#[cfg(feature = "fuse")]
pub mod fuse;
mod mount_table;
mod nbd;
mod origins;
mod ranges;
mod recorder;
mod status;
mod sync;
#[cfg_attr(not(target_arch = "x86_64"), path = "trace/elsewhere.rs")]
mod trace;

pub use nbd::{NbdHandle, NbdServer};
pub use origins::Origins;
use recorder::{Notice, Order};

/// A whole recording, as the command makes one. It is no part of the API, and can change in any
/// release.
#[doc(hidden)]
pub mod internal {
    pub use crate::recorder::{CONTROL_VARIABLE, FrontEnd, Notice, Order, Recorder, send_mark};
    pub use crate::trace::TraceOptions;
}
