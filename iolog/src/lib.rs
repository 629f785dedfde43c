//! Records the start and completion of every disk request, and reads the log back.
//!
//! Wrap a backend in [`Logged`], or call [`Logger::start`] and [`Logger::complete`] yourself.
//! [`Reader`] gives the events back in the order in which they happened.
//!
//! ```
//! use iolog::{Body, Disk, Flags, Logged, Logger, MemDisk, Payload, Reader, Source};
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("trace.log");
//! let logger = Logger::builder().write_payload(Payload::Data).create(&path)?;
//! let disk = Logged::new(MemDisk::new(1 << 20), logger.clone());
//! disk.write_at(4096, b"hello", Flags::FUA)?;
//! logger.close()?;
//!
//! let mut reader = Reader::open(&path)?;
//! while let Some(event) = reader.next_event()? {
//!     if let Body::Complete(complete) = event.body {
//!         println!("request {} took {:?} ns", complete.id, event.duration_ns());
//!     }
//! }
//! # Ok(()) }
//! ```

mod carried;
mod digest;
mod disk;
mod doubts;
mod durability;
mod errno;
mod error;
mod event;
mod extent;
mod fingerprint;
mod header;
#[doc(hidden)]
pub mod internal;
pub mod limits;
mod logger;
mod named;
mod native;
mod op;
mod pairing;
mod point;
mod process;
mod range_map;
mod registers;
mod sequencer;
mod source;
mod stack;
mod window;

pub use digest::{DigestBlock, digest};
pub use disk::{Disk, DiskCursor, FileCursor, FileDisk, FileOptions, Logged, MemDisk, StreamDisk};
pub use durability::{Durability, Promise};
pub use errno::Errno;
pub use error::{Error, ErrorKind, Result};
pub use event::{Body, Complete, Content, Event, EventKind, Gap, Start, Started, Unknown};
pub use extent::Extent;
pub use fingerprint::Fingerprint;
pub use header::{Compression, Header, Mode, Ordering, Payload};
pub use logger::{Buffer, Completion, Logger, LoggerBuilder, Request, Token, WhenFull};
pub use native::{Peek, Reader, Segments, Totals, Writer};
pub use op::{Flags, Op, OpKind};
pub use pairing::Pairing;
pub use point::Point;
pub use process::{Context, Exit, ExitStatus};
pub use range_map::RangeMap;
pub use registers::{RegisterMask, Registers};
pub use sequencer::Sequencer;
pub use source::{End, Sink, Source};
pub use stack::{Frame, Mapping, Module, Stack};
pub use window::{Place, Window};
