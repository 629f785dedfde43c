//! Fuzzes a disk backend: any bytes are a workload, and a model says what it must read.
//!
//! ```
//! use iolog::MemDisk;
//! use iolog_replay::fuzz::{Settings, Workload};
//!
//! # let bytes_from_the_fuzzer = b"any bytes at all";
//! let settings = Settings::new(16 << 20);
//! let workload = Workload::from_bytes(bytes_from_the_fuzzer);
//! if let Err(divergence) = workload.check(&settings, &MemDisk::new(settings.size_bytes())) {
//!     panic!("{divergence}");
//! }
//! ```

mod corpus;
mod encoding;
mod oracle;
mod settings;
mod workload;

pub use corpus::write_seeds;
pub use oracle::Divergence;
pub use settings::Settings;
pub use workload::Workload;

pub use crate::request::pattern::identify;
