//! A log's settings, as C gives and gets them.

use iolog::{Compression, Error, Header, Logger, LoggerBuilder, Mode, Ordering, Payload, Result};

/// Stands for a number that the log does not have.
pub const IOLOG_UNKNOWN: u64 = u64::MAX;

/// A thread writes events within 100 ms. Only this mode lets threads log side by side.
pub const IOLOG_MODE_BACKGROUND: u32 = 0;
/// Each event is written before its call returns, so kill -9 loses nothing.
pub const IOLOG_MODE_DIRECT: u32 = 1;
/// Events stay in memory until a commit.
pub const IOLOG_MODE_MEMORY: u32 = 2;
/// Only the newest buffer_bytes are kept. Each commit saves them in a new file: PATH, PATH.2 and so on.
pub const IOLOG_MODE_RING: u32 = 3;
const MODES: [(u32, Mode); 4] = [
    (IOLOG_MODE_BACKGROUND, Mode::Background),
    (IOLOG_MODE_DIRECT, Mode::Direct),
    (IOLOG_MODE_MEMORY, Mode::Memory),
    (IOLOG_MODE_RING, Mode::Ring),
];

/// Nothing of a request's bytes.
pub const IOLOG_PAYLOAD_NONE: u32 = 0;
/// A uint64_t from iolog_digest() for each block of the disk that the bytes touch.
pub const IOLOG_PAYLOAD_DIGEST: u32 = 1;
/// The bytes.
pub const IOLOG_PAYLOAD_DATA: u32 = 2;
pub(crate) const PAYLOADS: [(u32, Payload); 3] = [
    (IOLOG_PAYLOAD_NONE, Payload::None),
    (IOLOG_PAYLOAD_DIGEST, Payload::Digest),
    (IOLOG_PAYLOAD_DATA, Payload::Data),
];

/// Replace the file if it exists.
pub const IOLOG_CREATE_OVERWRITE: u32 = 1 << 0;
/// Compress with LZ4.
pub const IOLOG_CREATE_COMPRESS: u32 = 1 << 1;
/// In background mode, drop requests and log a gap when the buffer is full, instead of waiting.
pub const IOLOG_CREATE_NEVER_WAIT: u32 = 1 << 2;
/// In ring mode, save when a request fails: at most once a minute, and 16 times in all.
pub const IOLOG_CREATE_SAVE_ON_FAILURE: u32 = 1 << 3;

/// The log is a later part of a longer one, so its first completions may lack their starts.
pub const IOLOG_HEADER_PART: u32 = 1 << 0;
/// The log was made from a trace without completions.
pub const IOLOG_HEADER_STARTS_ONLY: u32 = 1 << 1;

/// How to make a log. Zero is the default for each field but the first.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct iolog_options {
    struct_size: usize,
    /// An IOLOG_MODE_ value.
    mode: u32,
    /// IOLOG_CREATE_ bits.
    flags: u32,
    /// An IOLOG_PAYLOAD_ value. A replay needs the data of writes.
    write_payload: u32,
    /// The same for reads. Digests are enough to check a replay.
    read_payload: u32,
    /// The disk's size, if known. Give it, so that a replay can make an image of that size.
    disk_size_bytes: u64,
    /// The size of the background buffer or the ring. The default is 16 MiB.
    buffer_bytes: u64,
    /// Rotates a background or direct log: PATH.000001 and so on each get this much.
    segment_bytes: u64,
    /// How many of those segments to keep. The default is all.
    keep_segments: u32,
    /// The disk's logical sector size, if known.
    sector_size_bytes: u32,
}

/// What a log says of itself.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct iolog_header {
    struct_size: usize,
    /// An IOLOG_MODE_ value, or UINT32_MAX if no logger made it.
    mode: u32,
    /// IOLOG_HEADER_ bits.
    flags: u32,
    /// An IOLOG_PAYLOAD_ value: the most that a write has.
    write_payload: u32,
    /// The same for reads.
    read_payload: u32,
    /// The first disk's size at the beginning, or IOLOG_UNKNOWN.
    disk_size_bytes: u64,
    /// Its logical sector size, or IOLOG_UNKNOWN.
    sector_size_bytes: u64,
    /// The size of the blocks that digests cover.
    digest_block_bytes: u64,
    /// The time of day from which the times of events count, or IOLOG_UNKNOWN.
    start_unix_ns: u64,
}

/// What C's number stands for.
#[inline(always)]
pub(crate) fn value_of<T: Copy>(table: &[(u32, T)], number: u32, name: &str) -> Result<T> {
    let found = table.iter().find(|row| row.0 == number).map(|row| row.1);
    found.ok_or_else(|| Error::invalid(format_args!("{name} cannot be {number}")))
}

pub(crate) fn number_of<T: PartialEq>(table: &[(u32, T)], value: T) -> u32 {
    table.iter().find(|row| row.1 == value).map_or(u32::MAX, |row| row.0)
}

/// Which of `bits` are set. No other may be.
#[inline(always)]
pub(crate) fn flags_of<const N: usize>(flags: u32, bits: [u32; N]) -> Result<[bool; N]> {
    match bits.iter().fold(flags, |others, bit| others & !bit) {
        0 => Ok(bits.map(|bit| flags & bit != 0)),
        others => Err(Error::invalid(format_args!("flags has the unknown bits {others:#x}"))),
    }
}

pub(crate) fn known(size_bytes: u64) -> Option<u64> {
    Some(size_bytes).filter(|size_bytes| ![0, IOLOG_UNKNOWN].contains(size_bytes))
}

impl iolog_options {
    pub(crate) fn never_waits(self) -> bool {
        self.flags & IOLOG_CREATE_NEVER_WAIT != 0
    }

    pub(crate) fn builder(self) -> Result<LoggerBuilder> {
        let mode = value_of(&MODES, self.mode, "mode")?;
        let [overwrites, compresses, never_waits, saves_on_failure] = flags_of(
            self.flags,
            [
                IOLOG_CREATE_OVERWRITE,
                IOLOG_CREATE_COMPRESS,
                IOLOG_CREATE_NEVER_WAIT,
                IOLOG_CREATE_SAVE_ON_FAILURE,
            ],
        )?;
        if never_waits && mode != Mode::Background {
            return Err(Error::invalid("IOLOG_CREATE_NEVER_WAIT needs IOLOG_MODE_BACKGROUND"));
        }
        if saves_on_failure && mode != Mode::Ring {
            return Err(Error::invalid("IOLOG_CREATE_SAVE_ON_FAILURE needs IOLOG_MODE_RING"));
        }
        let mut builder = Logger::builder()
            .mode(mode)
            .write_payload(value_of(&PAYLOADS, self.write_payload, "write_payload")?)
            .read_payload(value_of(&PAYLOADS, self.read_payload, "read_payload")?)
            .compression(if compresses { Compression::Lz4 } else { Compression::None })
            .overwrite(overwrites)
            .save_on_failure(saves_on_failure);
        if never_waits {
            builder = builder.never_wait();
        }
        if let Some(size_bytes) = known(self.disk_size_bytes) {
            builder = builder.disk_size_bytes(size_bytes);
        }
        if self.sector_size_bytes != 0 {
            builder = builder.sector_size_bytes(self.sector_size_bytes);
        }
        if self.buffer_bytes != 0 {
            builder = builder.buffer_bytes(self.buffer_bytes.try_into().unwrap_or(usize::MAX));
        }
        if self.segment_bytes != 0 || self.keep_segments != 0 {
            let keep =
                if self.keep_segments == 0 { usize::MAX } else { self.keep_segments as usize };
            builder = builder.rotate(self.segment_bytes, keep);
        }
        Ok(builder)
    }
}

impl From<&Header> for iolog_header {
    fn from(header: &Header) -> Self {
        Self {
            struct_size: 0,
            mode: header.mode.map_or(u32::MAX, |mode| number_of(&MODES, mode)),
            flags: (u32::from(header.cut) * IOLOG_HEADER_PART)
                | (u32::from(header.ordering == Ordering::StartsOnly) * IOLOG_HEADER_STARTS_ONLY),
            write_payload: number_of(&PAYLOADS, header.write_payload),
            read_payload: number_of(&PAYLOADS, header.read_payload),
            disk_size_bytes: header.disk_size_bytes.unwrap_or(IOLOG_UNKNOWN),
            sector_size_bytes: header.sector_size_bytes.map_or(IOLOG_UNKNOWN, u64::from),
            digest_block_bytes: header.digest_block.size_bytes(),
            start_unix_ns: header.start_unix_ns.unwrap_or(IOLOG_UNKNOWN),
        }
    }
}
