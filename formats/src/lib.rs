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
//!
//! [`check`] finds damage in a log, and saves what is whole:
//!
//! ```no_run
//! use std::path::Path;
//! let (options, overwrite) = (iolog_formats::Trace::options(), false);
//! let repaired = Some((Path::new("repaired.log"), overwrite));
//! let health = iolog_formats::check(Path::new("trace.log"), &options, repaired, |_| {})?;
//! println!("{} events are whole, and {} places damaged", health.events, health.damage.len());
//! # Ok::<(), iolog::Error>(())
//! ```

mod ahead;
mod assembly;
mod background;
mod block;
mod bytes;
mod check;
mod clock;
mod codecs;
mod convert;
mod devices;
mod escaped;
mod fio;
mod format;
mod hint;
mod identity;
mod image;
mod input;
mod inventory;
mod jsonl;
mod lines;
mod log_writes;
mod losses;
mod merge;
mod nbd;
mod nbdkit;
mod outcomes;
mod output;
#[cfg(feature = "parquet")]
mod parquet;
mod perfetto;
#[cfg(feature = "qcow2")]
mod qcow2;
mod qemu;
mod reorder;
mod rows;
mod scsi;
mod strace;
mod table;
mod trace;
mod units;
mod vbox;
mod words;

pub use block::Level;
pub use check::{Health, check};
pub use convert::Conversion;
pub use escaped::{Escaped, write_json};
pub use fio::FioWait;
pub use format::Format;
pub use hint::{Choice, Hint};
pub use image::{Image, ImageFormat, ImageOptions, save_raw};
pub use input::Progress;
pub use inventory::{Amount, DeviceInventory, Inventory};
pub use merge::Merged;
pub use nbd::wire as nbd_wire;
pub use output::OutputFile;
pub use table::{Columns, OpCodes, Preview};
pub use trace::{Trace, TraceOptions};
pub use units::TimeUnit;
