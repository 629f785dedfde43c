//! The logs of Linux's dm-log-writes and QEMU's blklogwrites.

mod export;
mod import;

pub(crate) use export::Exporter;
pub(crate) use import::open;

pub(crate) const MAGIC: [u8; 8] = *b"rhswfsj\0";
/// The superblock and each entry use this much of their sector.
const FIELDS_BYTES: usize = 32;

const FLUSH: u64 = 1;
const FUA: u64 = 2;
const DISCARD: u64 = 4;
const MARK: u64 = 8;
const METADATA: u64 = 16;
