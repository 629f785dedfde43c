//! The bytes of a trace, from a file or a pipe, plain or gzipped.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use flate2::read::MultiGzDecoder;
use iolog::{Error, Result};

/// How much of a trace is looked at to tell its format.
const HEAD_BYTES: u64 = 64 << 10;
const GZIP_MAGIC: [u8; 3] = [0x1f, 0x8b, 8];

/// How far a trace has been read. Another thread can watch it.
#[derive(Debug, Default)]
pub struct Progress {
    read_bytes: AtomicU64,
    total_bytes: Option<u64>,
    ends_early: AtomicBool,
}

impl Progress {
    /// The position in the file as it is stored.
    pub fn read_bytes(&self) -> u64 {
        self.read_bytes.load(Relaxed)
    }

    /// The size of the file, unless it is a pipe.
    pub fn total_bytes(&self) -> Option<u64> {
        self.total_bytes
    }

    pub(crate) fn of_file(total_bytes: u64) -> Self {
        Self { total_bytes: Some(total_bytes), ..Self::default() }
    }

    pub(crate) fn restart(&self) {
        self.read_bytes.store(0, Relaxed);
    }

    /// Notes that what the bytes were packed in is cut off, which their reader cannot see.
    pub(crate) fn note_early_end(&self) {
        self.ends_early.store(true, Relaxed);
    }

    pub(crate) fn ends_early(&self) -> bool {
        self.ends_early.load(Relaxed)
    }
}

pub(crate) enum Raw {
    File(File),
    Stream(Box<dyn Read + Send>),
}

/// Counts what is read, and lets the beginning be looked at first.
pub(crate) struct Input {
    raw: Raw,
    head: VecDeque<u8>,
    progress: Arc<Progress>,
    is_gzip: bool,
}

impl Input {
    pub(crate) fn new(raw: Raw, progress: Arc<Progress>) -> Result<Self> {
        let stored = Self { raw, head: VecDeque::new(), progress, is_gzip: false }.with_head()?;
        if !stored.head().starts_with(&GZIP_MAGIC) {
            return Ok(stored);
        }
        let progress = Arc::clone(&stored.progress);
        let raw = Raw::Stream(Box::new(Gunzip { decoder: MultiGzDecoder::new(stored), progress }));
        Self { raw, head: VecDeque::new(), progress: Arc::default(), is_gzip: true }.with_head()
    }

    fn with_head(mut self) -> Result<Self> {
        let mut head = Vec::new();
        (&mut self).take(HEAD_BYTES).read_to_end(&mut head)?;
        self.head = head.into();
        Ok(self)
    }

    /// The file, if that holds these very bytes.
    pub(crate) fn file(&self) -> Option<&File> {
        if let Raw::File(file) = &self.raw { Some(file) } else { None }
    }

    /// The first bytes, until any is read.
    pub(crate) fn head(&self) -> &[u8] {
        self.head.as_slices().0
    }

    /// Whether the bytes are only known to be right once all of them have been read.
    pub(crate) fn has_checksum_at_end(&self) -> bool {
        self.is_gzip
    }
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.head.is_empty() {
            return self.head.read(buffer);
        }
        let count = match &mut self.raw {
            Raw::File(file) => file.read(buffer)?,
            Raw::Stream(stream) => stream.read(buffer)?,
        };
        self.progress.read_bytes.fetch_add(count as u64, Relaxed);
        Ok(count)
    }
}

impl Seek for Input {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let Raw::File(file) = &mut self.raw else { return Err(io::ErrorKind::NotSeekable.into()) };
        let position = file.seek(match to {
            SeekFrom::Current(by) => {
                SeekFrom::Current(by.saturating_sub_unsigned(self.head.len() as u64))
            }
            to => to,
        })?;
        self.head.clear();
        self.progress.read_bytes.store(position, Relaxed);
        Ok(position)
    }
}

/// Makes a gzip file that stops early read as a cut-off trace, and a corrupt one as damage.
struct Gunzip {
    decoder: MultiGzDecoder<Input>,
    progress: Arc<Progress>,
}

impl Read for Gunzip {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.decoder.read(buffer) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                self.progress.note_early_end();
                Ok(0)
            }
            Err(error) if error.raw_os_error().is_none() => {
                Err(Error::damaged(error).at("the gzip data is damaged").into())
            }
            result => result,
        }
    }
}
