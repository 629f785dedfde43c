//! A regular file or a block device as a disk.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Seek, SeekFrom};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Capabilities, Disk, ZEROS_BYTES, extent_of, sys};
use crate::{Error, Extent, Flags, Result};

/// How to open a [`FileDisk`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct FileOptions {
    read_only: bool,
    exclusive: bool,
    direct: bool,
    private: bool,
}

impl FileOptions {
    crate::setters! {
        /// Opens it for reading alone.
        read_only: bool,
        /// Refuses a disk that is mounted or locked, and keeps others out while it is open.
        ///
        /// It tests and holds both `flock` and the byte locks that QEMU uses, which ignore each other.
        /// A disk that is opened read-only takes no locks.
        exclusive: bool,
        /// Goes past the page cache. The buffer, offset and length of a write must then be multiples of
        /// [`FileDisk::alignment_bytes`], and a read for which they are not is slower. Linux only.
        direct: bool,
        /// Lets only its owner read a file that [`create`](Self::create) makes.
        private: bool,
    }

    /// Opens an existing file or block device.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<FileDisk> {
        let path = path.as_ref();
        self.open_existing(path).map_err(|error| error.at(path.display()))
    }

    /// Makes a sparse file of zeros. It fails if the file exists.
    pub fn create(&self, path: impl AsRef<Path>, size_bytes: u64) -> Result<FileDisk> {
        let path = path.as_ref();
        let mut options = OpenOptions::new();
        if self.private {
            sys::keep_private(&mut options);
        }
        let file = options.write(true).create_new(true).open(path);
        let file = file.map_err(|error| Error::from(error).at(path.display()))?;
        let sized = file.set_len(size_bytes);
        let sized = sized.map_err(|error| {
            Error::from(error).at(format_args!("cannot make it {size_bytes} bytes long"))
        });
        sized.and_then(|()| self.open_existing(path)).map_err(|error| {
            // The first error is the one worth reporting.
            let _ = fs::remove_file(path);
            error.at(path.display())
        })
    }

    fn open_existing(&self, path: &Path) -> Result<FileDisk> {
        // Looked at first, because opening a named pipe would wait.
        let kind = fs::metadata(path)?.file_type();
        let is_device = sys::is_block_device(kind);
        if !kind.is_file() && !is_device {
            return Err(Error::refused("it is neither a regular file nor a block device"));
        }
        let exclusive = self.exclusive && !self.read_only;
        let mut options = OpenOptions::new();
        options.read(true).write(!self.read_only);
        sys::set_open_flags(&mut options, self.direct, exclusive && is_device)?;
        let mut file = options.open(path).map_err(|error| match error.kind() {
            io::ErrorKind::ResourceBusy => {
                Error::refused("the device is mounted or busy; release it first")
            }
            io::ErrorKind::InvalidInput if self.direct => {
                Error::refused("its file system has no direct I/O")
            }
            _ => error.into(),
        })?;
        if exclusive {
            lock(&file)?;
        }
        let size_bytes = AtomicU64::new(file.seek(SeekFrom::End(0))?);
        let sector_size_bytes = is_device.then(|| sys::sector_size_bytes(&file)).transpose()?;
        let alignment_bytes =
            if self.direct { sys::direct_alignment_bytes(&file, sector_size_bytes) } else { 1 };
        Ok(FileDisk {
            file,
            size_bytes,
            sector_size_bytes,
            alignment_bytes,
            is_writable: !self.read_only,
        })
    }
}

fn lock(file: &File) -> Result<()> {
    // A file system without locks cannot be helped, and is no reason to refuse.
    if matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock)) || !sys::lock_all_bytes(file) {
        return Err(Error::refused(
            "it is locked by another program, such as a running VM; stop that first",
        ));
    }
    match sys::loop_device_on(file) {
        Some(name) => {
            Err(Error::refused(format_args!("it is in use by /dev/{name}; detach that first")))
        }
        None => Ok(()),
    }
}

/// A regular file or a block device as a [`Disk`].
///
/// On a file a discard punches a hole, or writes zeros if the file system cannot. On a device it
/// is a real discard of whole sectors.
#[derive(Debug)]
pub struct FileDisk {
    file: File,
    size_bytes: AtomicU64,
    /// `Some` for a block device.
    sector_size_bytes: Option<u32>,
    alignment_bytes: u32,
    is_writable: bool,
}

impl FileDisk {
    /// Opens an existing file or block device for reading and writing, without locks.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::options().open(path)
    }

    /// Makes a sparse file of zeros. It fails if the file exists.
    pub fn create(path: impl AsRef<Path>, size_bytes: u64) -> Result<Self> {
        Self::options().create(path, size_bytes)
    }

    /// Other ways to open one.
    pub fn options() -> FileOptions {
        FileOptions::default()
    }

    /// The open file. Change its size only through [`Disk::resize`].
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Whether it was opened for writing.
    pub fn is_writable(&self) -> bool {
        self.is_writable
    }

    /// A block device's logical sector size, or `None` for a regular file.
    pub fn sector_size_bytes(&self) -> Option<u32> {
        self.sector_size_bytes
    }

    /// What reads and writes must be multiples of: 1 unless it was opened for direct I/O.
    pub fn alignment_bytes(&self) -> u32 {
        self.alignment_bytes
    }

    /// What it can do, which for a block device is less.
    pub fn capabilities(&self) -> Capabilities {
        let (is_regular, alignment_bytes) =
            (self.sector_size_bytes.is_none(), self.alignment_bytes);
        Capabilities {
            can_resize: is_regular,
            discard_zeroes: is_regular,
            alignment_bytes,
            ..Capabilities::default()
        }
    }

    /// Zeroes `extent` with `shortcut` where that works, and with plain writes elsewhere.
    fn clear(
        &self,
        extent: Extent,
        shortcut: impl Fn(Extent) -> io::Result<bool>,
    ) -> io::Result<()> {
        let unit = u64::from(self.sector_size_bytes.unwrap_or(1));
        let middle = Extent::between(
            extent.offset_bytes.next_multiple_of(unit),
            extent.end_bytes() / unit * unit,
        );
        if middle.is_empty() || !shortcut(middle)? {
            return self.write_zeros(extent);
        }
        self.write_zeros(Extent::between(extent.offset_bytes, middle.offset_bytes))?;
        self.write_zeros(Extent::between(middle.end_bytes(), extent.end_bytes()))
    }

    fn write_zeros(&self, extent: Extent) -> io::Result<()> {
        if extent.is_empty() {
            return Ok(());
        }
        let alignment = self.alignment_bytes as usize;
        let space = vec![0; extent.length_bytes.min(ZEROS_BYTES) as usize + alignment];
        let zeros = &space[space.as_ptr().align_offset(alignment)..];
        extent.blocks(ZEROS_BYTES).try_for_each(|part| {
            sys::write_all_at(
                &self.file,
                part.offset_bytes,
                &zeros[..part.length_bytes as usize],
                false,
            )
        })
    }

    /// Reads the whole units that hold the bytes. The file's last unit may be short.
    #[cold]
    fn read_unaligned(&self, offset_bytes: u64, buffer: &mut [u8]) -> io::Result<()> {
        let alignment = self.alignment_bytes as usize;
        let lead = offset_bytes as usize % alignment;
        let length = (lead + buffer.len()).next_multiple_of(alignment);
        let mut space = vec![0; length + alignment];
        let start = space.as_ptr().align_offset(alignment);
        let (units, mut filled) = (&mut space[start..start + length], 0);
        while filled < lead + buffer.len() {
            match sys::read_at(
                &self.file,
                &mut units[filled..],
                offset_bytes - lead as u64 + filled as u64,
            )? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => filled += count,
            }
        }
        buffer.copy_from_slice(&units[lead..lead + buffer.len()]);
        Ok(())
    }

    fn settle(&self, flags: Flags) -> io::Result<()> {
        if flags.fua { self.file.sync_data() } else { Ok(()) }
    }
}

impl Disk for FileDisk {
    #[inline]
    fn size_bytes(&self) -> u64 {
        self.size_bytes.load(Ordering::Acquire)
    }

    // Inlined, because each return that follows a system call is mispredicted.
    #[inline(always)]
    fn read_at(&self, offset_bytes: u64, buffer: &mut [u8], _: Flags) -> io::Result<()> {
        extent_of(offset_bytes, buffer).check_on_disk(self.size_bytes())?;
        let low_bits = offset_bytes as usize | buffer.len() | buffer.as_ptr().addr();
        if low_bits & (self.alignment_bytes as usize - 1) != 0 {
            return self.read_unaligned(offset_bytes, buffer);
        }
        sys::read_exact_at(&self.file, offset_bytes, buffer)
    }

    #[inline(always)]
    fn write_at(&self, offset_bytes: u64, data: &[u8], flags: Flags) -> io::Result<()> {
        extent_of(offset_bytes, data).check_on_disk(self.size_bytes())?;
        sys::write_all_at(&self.file, offset_bytes, data, flags.fua)
    }

    fn flush(&self, _: Flags) -> io::Result<()> {
        self.file.sync_data()
    }

    fn discard(&self, ranges: &[Extent], flags: Flags) -> io::Result<()> {
        ranges.iter().try_for_each(|range| range.check_on_disk(self.size_bytes()))?;
        let shortcut =
            if self.sector_size_bytes.is_some() { sys::discard_sectors } else { sys::punch_hole };
        ranges
            .iter()
            .try_for_each(|&range| self.clear(range, |part| shortcut(&self.file, part)))?;
        self.settle(flags)
    }

    fn write_zeroes(&self, extent: Extent, may_unmap: bool, flags: Flags) -> io::Result<()> {
        extent.check_on_disk(self.size_bytes())?;
        self.clear(extent, |part| {
            Ok((may_unmap && sys::punch_hole(&self.file, part)?)
                || sys::zero_range(&self.file, part)?)
        })?;
        self.settle(flags)
    }

    fn resize(&self, size_bytes: u64, flags: Flags) -> io::Result<()> {
        if self.sector_size_bytes.is_none() {
            self.file.set_len(size_bytes)?;
        } else if size_bytes != self.size_bytes() {
            return Err(io::Error::new(
                io::ErrorKind::Unsupported,
                "a block device cannot be resized",
            ));
        }
        self.size_bytes.store(size_bytes, Ordering::Release);
        self.settle(flags)
    }

    fn find_data(&self, extent: Extent) -> io::Result<Option<Extent>> {
        let Some(extent) = extent.overlap(Extent::new(0, self.size_bytes())) else {
            return Ok(None);
        };
        if self.sector_size_bytes.is_some() {
            return Ok(Some(extent));
        }
        Ok(sys::next_data(&self.file, extent.offset_bytes)?.and_then(|data| data.overlap(extent)))
    }
}
