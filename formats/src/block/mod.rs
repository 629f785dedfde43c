//! Traces of Linux's block layer: blktrace, blkparse's text, ftrace and `perf script`.
//!
//! Each parser gives the same [`Record`]s, from which `import` and `pairer` make requests.

pub(crate) mod binary;
pub(crate) mod export;
mod import;
mod pairer;
pub(crate) mod parts;
mod selection;
pub(crate) mod text;
mod unissued;

pub(crate) use import::{LEVEL_KEY, OTHER_LEVEL_KEY, open};
use iolog::{Context, End, Error, Extent, OpKind, Result};

use crate::assembly::{Decoded, Found};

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

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Step {
    Queue,
    Issue,
    Requeue,
    Complete,
    /// A completion that only the queue level has.
    CompleteBio,
    /// blkparse shows it under another device than the one that numbered it.
    Remap,
    /// The length is how many events were lost, or 0 if that is unknown.
    Lost,
    #[default]
    Other,
}

/// A task's name, padded with zeros.
type Name = [u8; 16];

#[inline]
fn name_of(text: &[u8]) -> Name {
    let (mut name, length) = (Name::default(), text.len().min(size_of::<Name>()));
    name[..length].copy_from_slice(&text[..length]);
    name
}

fn context_of(pid: u32, name: &Name) -> Decoded {
    let text = name.split(|&byte| byte == 0).next().filter(|text| !text.is_empty());
    let mut context = Context::default();
    (context.id, context.pid) = (pid, Some(pid));
    context.name = text.map(|text| String::from_utf8_lossy(text).into_owned());
    Decoded::Context(Box::new(context))
}

/// One event of the block layer.
#[derive(Clone, Copy, Default)]
pub(crate) struct Record {
    /// It wraps below zero, for an event before the one that blkparse took for the first.
    time_ns: u64,
    extent: Extent,
    name: Name,
    device: u32,
    pid: u32,
    cpu: u32,
    /// 0 where the format has none.
    sequence: u32,
    errno: u16,
    step: Step,
    /// `None` for a passthrough or zone command. Without bytes, only a flush is a request.
    kind: Option<OpKind>,
    /// Whether it has the flag for a flush before its data.
    flushes_first: bool,
    /// Tells a submitter's empty flush from the one that the block layer makes of it.
    is_write: bool,
    fua: bool,
    /// Whether the text says `N`, for an operation that it has no letter for.
    is_unnamed: bool,
}

impl Record {
    /// Sets the range, and settles what a record without bytes is.
    #[inline]
    fn place(&mut self, sector: u64, length_bytes: u64) -> Result<()> {
        if self.kind.is_none() {
            return Ok(());
        }
        if length_bytes == 0 && self.flushes_first {
            (self.kind, self.flushes_first) = (Some(OpKind::Flush), false);
        }
        if self.kind == Some(OpKind::Flush) {
            return Ok(());
        }
        // Records without bytes may have the sector 2^64 - 1.
        self.extent = Extent::new(sector.saturating_mul(SECTOR_BYTES), length_bytes);
        if self.extent.fits(u64::MAX) {
            return Ok(());
        }
        Err(Error::invalid(format_args!("sector {sector} and its length overflow 2^64 bytes")))
    }

    #[inline]
    fn is_request(&self) -> bool {
        self.kind.is_some_and(|kind| kind == OpKind::Flush || !self.extent.is_empty())
    }
}

pub(crate) trait Records {
    /// The next record, in the file's order.
    fn next(&mut self) -> Result<Option<Record>>;

    /// Says how the trace ended, and gives the parser's warnings.
    fn finish(&mut self, found: &mut Found) -> End;

    /// What to add to a record's time to get Unix time, if the trace has said.
    fn clock_offset_ns(&self) -> Option<u64> {
        None
    }
}

/// The kernel's number for `MAJOR,MINOR` at the front of `text`, and what follows it.
#[inline]
fn leading_device(text: &[u8]) -> Option<(u32, &[u8])> {
    let (major, count) = crate::words::leading_number(text)?;
    let [b',' | b':', rest @ ..] = &text[count..] else { return None };
    let (minor, count) = crate::words::leading_number(rest)?;
    (major < 1 << 12 && minor < 1 << 20).then(|| ((major << 20 | minor) as u32, &rest[count..]))
}

fn device_name(device: u32) -> String {
    format!("{},{}", device >> 20, device & 0xf_ffff)
}
