//! Opens what the command line calls an image.

mod sniff;

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use iolog::{Disk, Error, FileDisk, FileOptions, Result};

/// How a file holds a disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ImageFormat {
    /// Byte for byte.
    Raw,
}

impl fmt::Display for ImageFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Raw => "raw",
        })
    }
}

impl FromStr for ImageFormat {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "raw" => Ok(Self::Raw),
            _ => Err(Error::invalid(format_args!("unknown image format {name:?}: use raw"))),
        }
    }
}

/// How to open an [`Image`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ImageOptions {
    format: Option<ImageFormat>,
    read_only: bool,
    direct: bool,
}

impl ImageOptions {
    /// Sets the format. Otherwise the name decides, and never the content, which a guest can forge.
    pub fn format(self, format: Option<ImageFormat>) -> Self {
        Self { format, ..self }
    }

    /// Opens it for reading alone, without locks.
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// Goes past the page cache.
    pub fn direct(self, direct: bool) -> Self {
        Self { direct, ..self }
    }

    /// Whether `name` stands for something that is there already.
    pub fn exists(&self, name: &Path) -> bool {
        !matches!(name.symlink_metadata(), Err(error) if error.kind() == std::io::ErrorKind::NotFound)
    }

    /// Opens an image. Unless it is read-only, one that is in use is refused and others are kept out.
    pub fn open(&self, name: &Path) -> Result<Image> {
        let file = self.file_options().open(name)?;
        if self.format_of(name).is_none() {
            sniff::refuse_if_not_raw(name).map_err(|error| error.at(name.display()))?;
        }
        Ok(Image(Kind::File(file)))
    }

    /// Makes a sparse image of zeros, which only its owner can read. It fails if one is there.
    pub fn create(&self, name: &Path, size_bytes: u64) -> Result<Image> {
        let absolute = std::path::absolute(name)?;
        if absolute.starts_with("/dev") && !absolute.starts_with("/dev/shm") {
            return Err(Error::refused("there is no such device").at(name.display()));
        }
        if self.format_of(name).is_none() {
            sniff::refuse_foreign_name(name).map_err(|error| error.at(name.display()))?;
        }
        Ok(Image(Kind::File(self.file_options().create(name, size_bytes)?)))
    }

    fn format_of(&self, name: &Path) -> Option<ImageFormat> {
        self.format.or_else(|| name.extension()?.to_str()?.to_ascii_lowercase().parse().ok())
    }

    fn file_options(&self) -> FileOptions {
        FileDisk::options()
            .read_only(self.read_only)
            .direct(self.direct)
            .exclusive(true)
            .private(true)
    }
}

/// A disk that was opened by name.
pub struct Image(Kind);

enum Kind {
    File(FileDisk),
}

impl Image {
    /// Begins to open or create one.
    pub fn options() -> ImageOptions {
        ImageOptions::default()
    }

    /// The disk.
    pub fn disk(&self) -> &dyn Disk {
        match &self.0 {
            Kind::File(file) => file,
        }
    }

    /// The same disk, if it is a raw file or a block device.
    pub fn as_file(&self) -> Option<&FileDisk> {
        match &self.0 {
            Kind::File(file) => Some(file),
        }
    }

    /// Whether its size can change.
    pub fn can_resize(&self) -> bool {
        self.as_file().is_some_and(|file| file.sector_size_bytes().is_none())
    }

    /// Whether discarded bytes are sure to read as zeros.
    pub fn discard_zeroes(&self) -> bool {
        self.as_file().is_some_and(|file| file.sector_size_bytes().is_none())
    }

    /// What offsets and lengths must be multiples of.
    pub fn alignment_bytes(&self) -> u32 {
        self.as_file().map_or(1, FileDisk::alignment_bytes)
    }

    /// Lets go of it, and reports what a drop could not.
    pub fn close(self) -> Result<()> {
        match self.0 {
            Kind::File(_) => Ok(()),
        }
    }
}
