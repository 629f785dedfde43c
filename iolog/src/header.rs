//! What a log says about itself.

use crate::{DigestBlock, named};

/// How much of a request's bytes a log keeps, from least to most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Payload {
    /// Nothing.
    #[default]
    None,
    /// One [`digest`](crate::digest()) for each block.
    Digest,
    /// The bytes.
    Data,
}
named!(Payload, "payload setting", None = "none", Digest = "digest", Data = "data");

/// What the order of a log's events proves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ordering {
    /// Starts and completions stand where they happened.
    #[default]
    Paired,
    /// The source lists only requests that took effect. Each is given a completion before the
    /// next starts, and latency is unknown.
    Serial,
    /// There are no completions. Latency, races and durability are unknown.
    StartsOnly,
}
named!(Ordering, "ordering", Paired = "paired", Serial = "serial", StartsOnly = "starts_only");

/// When a logger's events reach the file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Before each call returns, so `kill -9` loses nothing.
    Direct,
    /// On commit or close, not before.
    Memory,
    /// From a writer thread, through a bounded buffer, within 100 ms.
    #[default]
    Background,
    /// On commit or close, and only the newest.
    Ring,
}
named!(
    Mode,
    "mode",
    Direct = "direct",
    Memory = "memory",
    Background = "background",
    Ring = "ring"
);

/// How the frames of a native log are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// As they are.
    #[default]
    None,
    /// With LZ4, wherever that makes them smaller.
    Lz4,
}
named!(Compression, "compression", None = "none", Lz4 = "lz4");

/// A log's settings, and what it knows of the disk.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Header {
    /// What the order of events proves.
    pub ordering: Ordering,
    /// The most that a read carries. A single read may carry less.
    pub read_payload: Payload,
    /// The most that a write carries. A single write may carry less.
    pub write_payload: Payload,
    /// The blocks that digests cover.
    pub digest_block: DigestBlock,
    /// How frames are stored when the log is written in the native format.
    pub compression: Compression,
    /// The mode of the logger that made the recording, if one did.
    pub mode: Option<Mode>,
    /// The size of the disk before the first event.
    pub disk_size_bytes: Option<u64>,
    /// The disk's logical sector size.
    pub sector_size_bytes: Option<u32>,
    /// The wall-clock time that event times count from.
    pub start_unix_ns: Option<u64>,
    /// Whether this is a later part of a longer log, so that a completion may lack its start.
    pub cut: bool,
    /// Free keys and values. Keys that begin with `iolog.` are reserved.
    pub metadata: Vec<(String, String)>,
}

impl Header {
    /// The first metadata value with this key.
    pub fn metadata_value(&self, key: &str) -> Option<&str> {
        self.metadata.iter().find(|pair| pair.0 == key).map(|pair| pair.1.as_str())
    }
}
