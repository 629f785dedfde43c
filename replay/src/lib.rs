//! Turns the events of a log into I/O on any [`iolog::Disk`], and checks what comes back.
//!
//! ```
//! use iolog::{Disk, Flags, Logged, Logger, MemDisk, Payload, Reader};
//! use iolog_replay::{Options, Pace, Replay, Target};
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("trace.log");
//! # let logger = Logger::builder().write_payload(Payload::Data).create(&path)?;
//! # let original = Logged::new(MemDisk::new(1 << 20), logger.clone());
//! # original.write_at(4096, b"hello", Flags::NONE)?;
//! # logger.close()?;
//! let options = Options::new().pace(Pace::Max).new_target(true);
//! let replay = Replay::scan(Reader::open(&path)?, |_| Reader::open(&path), options)?;
//! let disk = MemDisk::new(replay.new_target_size_bytes());
//! let summary = replay.onto(Target::disk(&disk))?.run()?;
//! assert!(summary.is_faithful());
//! assert_eq!(&disk, original.inner());
//! # Ok(()) }
//! ```

mod audit;
mod buffer;
mod certainty;
mod control;
pub mod crash;
mod dice;
mod engine;
mod execute;
mod expected;
mod faulty;
mod feed;
pub mod fuzz;
mod generate;
mod job;
mod model;
mod options;
mod pattern;
mod plan;
mod prefill;
#[cfg(target_os = "linux")]
mod process;
#[cfg(feature = "redb")]
mod redb_backend;
mod remap;
mod replay;
mod run;
mod schedule;
mod shrink;
mod summary;
mod survey;
mod tally;
mod target;
mod verify;

pub use control::{Control, Progress};
pub use expected::{Difference, Mismatch};
pub use faulty::{Faulty, Rule};
pub use generate::{Generator, Offsets, Recipe};
pub use options::{Engine, Fill, Options, Pace, Speed};
#[cfg(feature = "redb")]
pub use redb_backend::RedbBackend;
pub use replay::Replay;
pub use run::Run;
pub use shrink::{Shrinker, Shrunk};
pub use summary::{Failure, OpSummary, Percentiles, Summary};
pub use target::Target;
pub use verify::{StaleBlocks, Verification, verify};

/// What the command needs. It is no part of the API, and can change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::audit::Baseline;
}
