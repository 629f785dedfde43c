//! Other people's bytes: trace formats and disk images.
//!
//! [`Trace`] opens a log in any known format as an [`iolog::Source`], [`Format::writer`] makes an
//! [`iolog::Sink`], and [`ImageOptions`] opens an image as an [`iolog::Disk`].
//!
//! ```
//! use iolog::Source;
//! # fn main() -> iolog::Result<()> {
//! let text = r#"{"event":"start","id":1,"op":"flush"}"#;
//! let mut trace = iolog_formats::Trace::options().read(text.as_bytes(), "example")?;
//! assert_eq!(trace.format(), iolog_formats::Format::Jsonl);
//! assert!(trace.next_event()?.is_some());
//! # Ok(()) }
//! ```

mod assembly;
mod block;
mod bytes;
mod check;
mod convert;
mod devices;
mod fio;
mod format;
mod identity;
mod image;
mod input;
mod inventory;
mod jsonl;
mod lines;
mod log_writes;
mod losses;
mod nbd;
mod nbdkit;
mod outcomes;
mod output;
mod perfetto;
mod plain;
#[cfg(feature = "qcow2")]
mod qcow2;
mod reorder;
mod table;
mod trace;
mod units;
mod vbox;
mod words;

pub use block::Level;
pub use convert::Conversion;
pub use fio::FioWait;
pub use format::Format;
pub use image::{Image, ImageFormat, ImageOptions};
pub use input::Progress;
use output::OutputFile;
use plain::{Plain, write_json};
pub use trace::{Trace, TraceOptions};
pub use units::TimeUnit;

/// What the other iolog crates use. It is no part of the API, and can change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::check::{Health, check};
    pub use crate::image::save_raw;
    pub use crate::inventory::{Amount, Inventory};
    pub use crate::nbd::wire as nbd_wire;
    pub use crate::output::OutputFile;
    pub use crate::plain::{Plain, write_json};
}
