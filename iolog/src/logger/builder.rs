//! A logger's settings.

use std::io::Write;
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::Logger;
use super::output::Output;
use super::rotation::Limits;
use crate::native::FramesOut;
use crate::{Compression, DigestBlock, Error, Fingerprint, Header, Mode, Payload, Result};

/// What a background logger does with an event when its buffer is full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhenFull {
    /// Holds the request up until there is room, or until the
    /// [stall limit](LoggerBuilder::stall_limit).
    #[default]
    Wait,
    /// Drops new requests and records a gap. Requests already in the log still get their
    /// completion, without its payload.
    Drop,
}

/// Sets up a [`Logger`]. The defaults are background mode, no payloads and no compression.
#[derive(Clone, Debug)]
#[must_use]
pub struct LoggerBuilder {
    pub(super) header: Header,
    pub(super) buffer_bytes: usize,
    pub(super) when_full: WhenFull,
    pub(super) stall_limit: Duration,
    pub(super) overwrite: bool,
    pub(super) save_on_failure: bool,
    pub(super) rotation: Option<Limits>,
    #[cfg(all(feature = "stacks", target_os = "linux"))]
    pub(super) takes_stacks: bool,
}

impl LoggerBuilder {
    pub(super) fn new() -> Self {
        Self {
            header: Header { mode: Some(Mode::default()), ..Header::default() },
            buffer_bytes: 16 << 20,
            when_full: WhenFull::default(),
            stall_limit: Duration::from_secs(30),
            overwrite: false,
            save_on_failure: false,
            rotation: None,
            #[cfg(all(feature = "stacks", target_os = "linux"))]
            takes_stacks: false,
        }
    }

    /// When events reach the file.
    pub fn mode(mut self, mode: Mode) -> Self {
        self.header.mode = Some(mode);
        self
    }

    /// What to keep of the bytes that reads return.
    pub fn read_payload(mut self, payload: Payload) -> Self {
        self.header.read_payload = payload;
        self
    }

    /// What to keep of the bytes written.
    pub fn write_payload(mut self, payload: Payload) -> Self {
        self.header.write_payload = payload;
        self
    }

    /// The blocks that digests cover.
    pub fn digest_block(mut self, block: DigestBlock) -> Self {
        self.header.digest_block = block;
        self
    }

    /// How frames are stored.
    pub fn compression(mut self, compression: Compression) -> Self {
        self.header.compression = compression;
        self
    }

    /// The size of the disk. [`Logged`](crate::Logged) fills this in by itself.
    pub fn disk_size_bytes(mut self, size_bytes: u64) -> Self {
        self.header.disk_size_bytes = Some(size_bytes);
        self
    }

    /// The disk's logical sector size.
    pub fn sector_size_bytes(mut self, size_bytes: u32) -> Self {
        self.header.sector_size_bytes = Some(size_bytes);
        self
    }

    /// Adds a key and a value to the header.
    pub fn metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.header.metadata.push((key.into(), value.into()));
        self
    }

    /// The size of the background buffer, or of the ring: 16 MiB unless set. The newest event is
    /// always taken, however large.
    pub fn buffer_bytes(mut self, size_bytes: usize) -> Self {
        self.buffer_bytes = size_bytes.max(1);
        self
    }

    /// What to do when the background buffer is full.
    pub fn when_full(mut self, when_full: WhenFull) -> Self {
        self.when_full = when_full;
        self
    }

    /// How long requests wait for a writer that makes no progress: 30 s unless set. After that the
    /// logger keeps an error, and drops events until there is room again.
    pub fn stall_limit(mut self, limit: Duration) -> Self {
        self.stall_limit = limit;
        self
    }

    /// Notes what the disk holds now, so that a replay can tell whether it begins from the same.
    pub fn base(self, fingerprint: &Fingerprint) -> Self {
        self.metadata(crate::fingerprint::METADATA_KEY, fingerprint.to_string())
    }

    /// Has a ring save itself when a request fails, before that request's completion returns. It
    /// does so at most once a minute and 16 times in all.
    pub fn save_on_failure(mut self, save_on_failure: bool) -> Self {
        self.save_on_failure = save_on_failure;
        self
    }

    /// Writes a direct or background log as `path.000001`, `path.000002` and so on, beginning the
    /// next once one has `segment_bytes`, and keeps the newest `keep`.
    ///
    /// Numbering goes on after the segments that are there, and those count among the kept.
    /// [`Segments`](crate::Segments) reads them as one log, and each is also a log by itself.
    pub fn rotate(mut self, segment_bytes: u64, keep: usize) -> Self {
        self.rotation = Some(Limits { segment_bytes, keep });
        self
    }

    /// Attaches the caller's stack to each request, which takes some microseconds. It needs the
    /// `stacks` feature, and Linux.
    #[cfg(all(feature = "stacks", target_os = "linux"))]
    pub fn stacks(mut self, takes_stacks: bool) -> Self {
        self.takes_stacks = takes_stacks;
        self
    }

    /// Lets [`create`](Self::create) replace an existing file.
    pub fn overwrite(mut self, overwrite: bool) -> Self {
        self.overwrite = overwrite;
        self
    }

    /// Logs to a new file, which only its owner can read if there are payloads.
    ///
    /// In ring mode the first save goes to `path`, and later ones to `path.2`, `path.3` and so on.
    pub fn create(self, path: impl AsRef<Path>) -> Result<Logger> {
        self.start(|settings| Output::create(path.as_ref(), settings))
    }

    /// Logs to any writer. A commit flushes it but cannot sync it.
    ///
    /// In ring mode each save goes on with the same log, after a gap if events were lost.
    pub fn writer(self, writer: impl Write + Send + 'static) -> Result<Logger> {
        if self.rotation.is_some() {
            return Err(Error::invalid("only a log in files can rotate"));
        }
        self.start(|settings| Ok(Output::stream(Box::new(writer), settings)))
    }

    fn start(mut self, output: impl FnOnce(&Self) -> Result<Output>) -> Result<Logger> {
        let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).ok();
        self.header.start_unix_ns = now.and_then(|now| now.as_nanos().try_into().ok());
        FramesOut::header_bytes(&self.header)?;
        if self.rotation.is_some()
            && !matches!(self.header.mode, Some(Mode::Direct | Mode::Background))
        {
            return Err(Error::invalid("only a direct or background log can rotate"));
        }
        if self.rotation.is_some_and(|limits| limits.keep == 0 || limits.segment_bytes == 0) {
            return Err(Error::invalid(
                "a rotating log must keep at least one segment of at least one byte",
            ));
        }
        Logger::new(output(&self)?, self)
    }
}
