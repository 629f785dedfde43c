//! Opens what the command line calls an image.

mod copy;
mod sniff;

use std::io;
use std::path::Path;
use std::time::Duration;

use iolog::{Disk, Error, Extent, FileDisk, FileOptions, Flags, Result};

pub use self::copy::save_raw;
use crate::nbd::{self, NbdDisk};
#[cfg(feature = "qcow2")]
use crate::qcow2::Qcow2Disk;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// How a file holds a disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ImageFormat {
    /// Byte for byte.
    Raw,
    /// QEMU's format, versions 2 and 3. Opening one needs the `qcow2` feature.
    Qcow2,
}
iolog::named!(ImageFormat, "image format", Raw = "raw", Qcow2 = "qcow2");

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
    /// Sets the format. Otherwise the name decides, and never the content, which a guest can forge.
    pub fn format(self, format: Option<ImageFormat>) -> Self {
        Self { format, ..self }
    }

    /// Opens it for reading alone, without locks.
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// Goes past the page cache. An NBD export is then refused, since its server decides that.
    pub fn direct(self, direct: bool) -> Self {
        Self { direct, ..self }
    }

    /// Lets a qcow2 image name backing and data files outside its own folder.
    ///
    /// An image from a stranger can then read any file, and write to any as its data file.
    pub fn allow_any_backing(self, allow_any_backing: bool) -> Self {
        Self { allow_any_backing, ..self }
    }

    /// Sets how long an NBD server may take to answer, which is 60 s otherwise.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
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
            return Err(Error::invalid("its server decides on caching; leave out --direct"));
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

    /// Whether its size can change.
    pub fn can_resize(&self) -> bool {
        match &self.0 {
            Kind::File(file) => file.sector_size_bytes().is_none(),
            #[cfg(feature = "qcow2")]
            Kind::Qcow2(image) => image.can_resize(),
            Kind::Nbd(_) => false,
        }
    }

    /// Whether a flush reaches it. One that an NBD server does not offer succeeds and does nothing.
    pub fn has_flush(&self) -> bool {
        !matches!(&self.0, Kind::Nbd(export) if !export.has_flush())
    }

    /// Whether FUA reaches it. Where an NBD server does not offer that, a flush stands in.
    pub fn has_fua(&self) -> bool {
        !matches!(&self.0, Kind::Nbd(export) if !export.has_fua())
    }

    /// Whether discarded bytes are sure to read as zeros.
    pub fn discard_zeroes(&self) -> bool {
        match &self.0 {
            Kind::File(file) => file.sector_size_bytes().is_none(),
            #[cfg(feature = "qcow2")]
            Kind::Qcow2(_) => true,
            Kind::Nbd(_) => false,
        }
    }

    /// What offsets and lengths must be multiples of.
    pub fn alignment_bytes(&self) -> u32 {
        self.as_file().map_or(1, FileDisk::alignment_bytes)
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
    fn size_bytes(&self) -> u64 {
        self.disk().size_bytes()
    }

    fn read_at(&self, offset_bytes: u64, buffer: &mut [u8], flags: Flags) -> io::Result<()> {
        self.disk().read_at(offset_bytes, buffer, flags)
    }

    fn write_at(&self, offset_bytes: u64, data: &[u8], flags: Flags) -> io::Result<()> {
        self.disk().write_at(offset_bytes, data, flags)
    }

    fn flush(&self, flags: Flags) -> io::Result<()> {
        self.disk().flush(flags)
    }

    fn discard(&self, ranges: &[Extent], flags: Flags) -> io::Result<()> {
        self.disk().discard(ranges, flags)
    }

    fn write_zeroes(&self, extent: Extent, may_unmap: bool, flags: Flags) -> io::Result<()> {
        self.disk().write_zeroes(extent, may_unmap, flags)
    }

    fn resize(&self, size_bytes: u64, flags: Flags) -> io::Result<()> {
        self.disk().resize(size_bytes, flags)
    }

    fn find_data(&self, extent: Extent) -> io::Result<Option<Extent>> {
        self.disk().find_data(extent)
    }
}
