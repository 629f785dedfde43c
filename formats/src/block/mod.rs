//! Traces of Linux's block layer: blktrace, btrecord, blkparse's text, ftrace and `perf script`.
//!
//! Each parser gives the same [`Record`]s, from which `import` and `pairer` make requests.

pub(crate) mod binary;
pub(crate) mod blkparse;
pub(crate) mod btrecord;
pub(crate) mod export;
pub(crate) mod ftrace;
mod import;
mod letters;
pub(crate) mod notices;
mod order;
mod pairer;
pub(crate) mod parts;
mod pieces;
mod record;
mod selection;
mod spool;
mod survey;
pub(crate) mod text;
mod unissued;

pub(crate) use import::{LEVEL_KEY, OTHER_LEVEL_KEY, open};
use iolog::{End, Result};
pub(crate) use letters::Letters;
pub(crate) use order::Ending;
use record::{Name, context_of, device_name};
pub(crate) use record::{Record, Step, errno_of, leading_device, name_of};

use crate::assembly::Found;

const SECTOR_BYTES: u64 = 512;

iolog::named! {
    /// Where in Linux's block layer a trace's requests are taken.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    #[non_exhaustive]
    pub enum Level as "level" {
        /// As the driver got them: merged, split, and with FUA emulated where the device lacks it.
        Device = "device",
        /// As the file system or program submitted them.
        Queue = "queue",
    }
}

pub(crate) trait Records {
    /// The next record, in the file's order.
    fn next(&mut self) -> Result<Option<Record>>;

    /// Says how the trace ended, and gives the parser's warnings.
    fn finish(&mut self, found: &mut Found) -> Result<End>;

    /// What to add to a record's time to get Unix time, if the trace has said.
    fn clock_offset_ns(&self) -> Option<u64> {
        None
    }
}
