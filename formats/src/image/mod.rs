//! Opens what the command line calls an image.

mod copy;
mod sniff;

use std::path::Path;
use std::time::Duration;

use iolog::{Capabilities, Disk, Error, FileDisk, FileOptions, Flags, Result};

pub use self::copy::save_raw;
use crate::Hint;
use crate::nbd::{self, NbdDisk};
#[cfg(feature = "qcow2")]
use crate::qcow2::Qcow2Disk;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

iolog::named! {
    /// How a file holds a disk.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    #[non_exhaustive]
    pub enum ImageFormat as "image format" {
        /// Byte for byte.
        Raw = "raw",
        /// QEMU's format, versions 2 and 3. Opening one needs the `qcow2` feature.
        Qcow2 = "qcow2",
    }
}

/// How to open an [`Image`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ImageOptions {
    format: Option<ImageFormat>,
    read_only: bool,
    direct: bool,
    #[cfg_attr(not(feature = "qcow2"), allow(dead_code))]
    allow_any_backing: bool,
    timeout: Option<Duration>,
}

impl ImageOptions {
    iolog::setters! {
        /// Sets the format. Otherwise the name decides, and never the content, which a guest can forge.
        format: Option<ImageFormat>,
        /// Opens it for reading alone, without locks.
        read_only: bool,
        /// Goes past the page cache. An NBD export is then refused, since its server decides that.
        direct: bool,
        /// Lets a qcow2 image name backing and data files outside its own folder.
        ///
        /// An image from a stranger can then read any file, and write to any as its data file.
        allow_any_backing: bool,
        /// Sets how long an NBD server may take to answer, which is 60 s otherwise.
        timeout: Duration => timeout = Some(timeout),
    }

    /// Whether `name` stands for something that is there already. An NBD URI always does.
    pub fn exists(&self, name: &Path) -> bool {
        nbd::is_uri(name)
            || !matches!(name.symlink_metadata(), Err(error) if error.kind() == std::io::ErrorKind::NotFound)
    }

    /// Opens a file, a block device or an NBD URI.
    ///
    /// Unless it is read-only, a file or device that is in use is refused and others are kept out.
    pub fn open(&self, name: &Path) -> Result<Image> {
        if nbd::is_uri(name) {
            return self.connect(name).map_err(|error| error.at(name.display()));
        }
        if self.format_of(name) == Some(ImageFormat::Qcow2) {
            return self.qcow2(name, None);
        }
        let file = self.file_options().open(name)?;
        if self.format_of(name).is_none() {
            sniff::refuse_if_not_raw(name).map_err(|error| error.at(name.display()))?;
        }
        Ok(Image(Kind::File(file)))
    }

    /// Makes a sparse image of zeros, which only its owner can read. It fails if one is there.
    pub fn create(&self, name: &Path, size_bytes: u64) -> Result<Image> {
        if nbd::is_uri(name) {
            return Err(Error::refused("only its server can make an export").at(name.display()));
        }
        let absolute = std::path::absolute(name)?;
        if absolute.starts_with("/dev") && !absolute.starts_with("/dev/shm") {
            return Err(Error::refused("there is no such device").at(name.display()));
        }
        if self.format_of(name) == Some(ImageFormat::Qcow2) {
            return self.qcow2(name, Some(size_bytes));
        }
        if self.format_of(name).is_none() {
            sniff::refuse_foreign_name(name).map_err(|error| error.at(name.display()))?;
        }
        Ok(Image(Kind::File(self.file_options().create(name, size_bytes)?)))
    }

    fn connect(&self, uri: &Path) -> Result<Image> {
        if self.format.is_some_and(|format| format != ImageFormat::Raw) {
            return Err(Error::invalid("an export is always raw; give the format to its server"));
        }
        if self.direct {
            return Err(Error::invalid("its server decides on caching").with_hint(Hint::NoDirect));
        }
        let disk = NbdDisk::connect(uri, self.read_only, self.timeout.unwrap_or(DEFAULT_TIMEOUT))?;
        Ok(Image(Kind::Nbd(Box::new(disk))))
    }

    /// Opens it, or with a size makes it.
    #[cfg(feature = "qcow2")]
    fn qcow2(&self, name: &Path, new_size_bytes: Option<u64>) -> Result<Image> {
        let (options, read_only) = (self.file_options(), self.read_only);
        Ok(Image(Kind::Qcow2(match new_size_bytes {
            Some(size_bytes) => Qcow2Disk::create(name, options, read_only, size_bytes)?,
            None => Qcow2Disk::open(name, options, read_only, self.allow_any_backing)?,
        })))
    }

    #[cfg(not(feature = "qcow2"))]
    fn qcow2(&self, name: &Path, _: Option<u64>) -> Result<Image> {
        let message = "this build lacks the qcow2 feature; serve it with qemu-nbd instead";
        Err(Error::new(iolog::ErrorKind::Unsupported, message).at(name.display()))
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
    #[cfg(feature = "qcow2")]
    Qcow2(Qcow2Disk),
    Nbd(Box<NbdDisk>),
}

impl Image {
    /// Begins to open or create one.
    pub fn options() -> ImageOptions {
        ImageOptions::default()
    }

    /// The disk.
    fn disk(&self) -> &dyn Disk {
        match &self.0 {
            Kind::File(file) => file,
            #[cfg(feature = "qcow2")]
            Kind::Qcow2(image) => image,
            Kind::Nbd(export) => export,
        }
    }

    /// The same disk, if it is a raw file or a block device.
    pub fn as_file(&self) -> Option<&FileDisk> {
        match &self.0 {
            Kind::File(file) => Some(file),
            _ => None,
        }
    }

    /// What it can do.
    pub fn capabilities(&self) -> Capabilities {
        let mut found = Capabilities::default();
        match &self.0 {
            Kind::File(file) => found = file.capabilities(),
            #[cfg(feature = "qcow2")]
            Kind::Qcow2(image) => found.can_resize = image.can_resize(),
            Kind::Nbd(export) => {
                (found.can_resize, found.discard_zeroes) = (false, false);
                (found.has_flush, found.has_fua) = (export.has_flush(), export.has_fua());
            }
        }
        found
    }

    /// Whether its size can change.
    pub fn can_resize(&self) -> bool {
        self.capabilities().can_resize
    }

    /// Whether discarded bytes are sure to read as zeros.
    pub fn discard_zeroes(&self) -> bool {
        self.capabilities().discard_zeroes
    }

    /// What offsets and lengths must be multiples of.
    pub fn alignment_bytes(&self) -> u32 {
        self.capabilities().alignment_bytes
    }

    /// Lets go of it, and reports what a drop could not.
    pub fn close(self) -> Result<()> {
        match self.0 {
            // Closing a device waits for its writeback anyway, but would hide that it failed.
            Kind::File(device) if device.sector_size_bytes().is_some() && device.is_writable() => {
                Ok(device.flush(Flags::NONE)?)
            }
            Kind::File(_) => Ok(()),
            #[cfg(feature = "qcow2")]
            Kind::Qcow2(image) => Ok(image.close()?),
            Kind::Nbd(export) => Ok(export.close()?),
        }
    }
}

impl Disk for Image {
    iolog::forward_disk!(self => self.disk());
}
