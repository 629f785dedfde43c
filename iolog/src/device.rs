//! One of the several disks that a log can cover.

use crate::fingerprint::METADATA_KEY;
use crate::{Error, Fingerprint, Header, Result, limits};

const OF_FIRST_DISK: [&str; 3] = [METADATA_KEY, Header::BASE_FILE_KEY, "iolog.image"];

/// A named disk. Requests refer to it through [`Flags::device`](crate::Flags::device).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Device {
    /// Its number in the log. The first is 0, as is the only disk of a log that names none.
    pub id: u32,
    /// What users call it.
    pub name: String,
    /// Its size before its first request in this log.
    pub size_bytes: Option<u64>,
    /// Its logical sector size.
    pub sector_size_bytes: Option<u32>,
    /// Free keys and values, as in a [`Header`].
    pub metadata: Vec<(String, String)>,
}

impl Device {
    /// A disk of which only the name is known.
    pub fn new(id: u32, name: impl Into<String>) -> Self {
        Self { id, name: name.into(), ..Self::default() }
    }

    /// Stands for one whose description the log has lost, or never had.
    pub fn unnamed(id: u32) -> Self {
        Self::new(id, format!("#{id}"))
    }

    /// The disk that a log of one disk with this header describes.
    pub fn of_header(id: u32, name: impl Into<String>, header: &Header) -> Self {
        Self {
            size_bytes: header.disk_size_bytes,
            sector_size_bytes: header.sector_size_bytes,
            metadata: header.metadata.clone(),
            ..Self::new(id, name)
        }
    }

    /// Notes what the disk holds now, so that a replay can tell whether it begins from the same.
    #[must_use]
    pub fn base(mut self, fingerprint: &Fingerprint) -> Self {
        self.metadata.push((METADATA_KEY.into(), fingerprint.to_string()));
        self
    }

    /// The header that `log` would have if it held this disk alone.
    pub fn header(&self, log: &Header) -> Header {
        // What a header says of a disk, it says of the first.
        let is_first = self.id == 0;
        let shared =
            log.metadata.iter().filter(|pair| is_first || !OF_FIRST_DISK.contains(&&*pair.0));
        Header {
            disk_size_bytes: self.size_bytes.or(log.disk_size_bytes.filter(|_| is_first)),
            sector_size_bytes: self
                .sector_size_bytes
                .or(log.sector_size_bytes.filter(|_| is_first)),
            metadata: self.metadata.iter().chain(shared).cloned().collect(),
            ..log.clone()
        }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        limits::check_device(self.id)?;
        if self.name.is_empty() {
            return Err(Error::invalid("a device needs a name"));
        }
        limits::check(self.name.len() as u64, limits::MARK_BYTES, "bytes in a device's name")?;
        crate::native::check_device(self)
    }
}
