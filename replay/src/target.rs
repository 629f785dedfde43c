//! What a replay is aimed at, and the reasons to refuse it.

use iolog::{Capabilities, Disk, Error, FileDisk};

use crate::Hint;
use crate::remap::Remap;
use crate::request::job::RequestName;

/// A disk to replay onto, with what the replay cannot learn through [`Disk`].
#[derive(Clone, Copy)]
#[must_use]
pub struct Target<'a> {
    pub(crate) disk: &'a dyn Disk,
    pub(crate) file: Option<&'a FileDisk>,
    pub(crate) capabilities: Capabilities,
}

impl<'a> Target<'a> {
    /// A disk that can do this much. Give `file` too if `disk` is that raw file or block device.
    pub fn new(disk: &'a dyn Disk, file: Option<&'a FileDisk>, capabilities: Capabilities) -> Self {
        Self { disk: file.map_or(disk, |file| file), file, capabilities }
    }

    /// Any disk. It is taken to resize, to take any alignment and to zero what is discarded.
    pub fn disk(disk: &'a dyn Disk) -> Self {
        Self::new(disk, None, Capabilities::default())
    }

    /// A raw file or a block device, which io_uring can also reach.
    pub fn file(file: &'a FileDisk) -> Self {
        Self::new(file, Some(file), file.capabilities())
    }

    iolog::setters! {
        /// Whether its size can change.
        can_resize: bool => capabilities.can_resize = can_resize,
        /// The power of two that offsets, lengths and buffers must be multiples of.
        alignment_bytes: u32 => capabilities.alignment_bytes = alignment_bytes,
        /// Whether discarded bytes are sure to read as zeros.
        discard_zeroes: bool => capabilities.discard_zeroes = discard_zeroes,
    }

    pub(crate) fn geometry(&self) -> Geometry {
        Geometry {
            size_bytes: self.disk.size_bytes(),
            alignment_bytes: u64::from(self.capabilities.alignment_bytes).next_power_of_two(),
            can_resize: self.capabilities.can_resize,
        }
    }

    pub(crate) fn is_direct(&self) -> bool {
        self.file.is_some_and(|file| file.alignment_bytes() > 1)
    }

    pub(crate) fn is_cached(&self) -> bool {
        self.file.is_some() && !self.is_direct() && !self.is_in_memory()
    }

    /// Judged by the space that a file takes, since looking for a hole can take a while.
    pub(crate) fn may_have_holes(&self) -> bool {
        #[cfg(unix)]
        if let Some(metadata) = self.file.and_then(|file| file.file().metadata().ok()) {
            return std::os::unix::fs::MetadataExt::blocks(&metadata)
                < self.disk.size_bytes() / 512;
        }
        true
    }

    /// Whether it is a file whose only home is memory, so that no call ever waits for a device.
    pub(crate) fn is_in_memory(&self) -> bool {
        #[cfg(target_os = "linux")]
        if let Some(file) = self.file.filter(|file| file.sector_size_bytes().is_none()) {
            const TMPFS: u32 = 0x0102_1994;
            const RAMFS: u32 = 0x8584_58f6;
            return rustix::fs::fstatfs(file.file())
                .is_ok_and(|fs| matches!(fs.f_type as u32, TMPFS | RAMFS));
        }
        false
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Geometry {
    pub(crate) size_bytes: u64,
    pub(crate) alignment_bytes: u64,
    pub(crate) can_resize: bool,
}

impl Geometry {
    /// Where offsets wrap: at a place that keeps them aligned.
    pub(crate) fn wrap_bytes(&self, remap: &Remap) -> u64 {
        let natural_bytes = if self.size_bytes >= 4096 { 4096 } else { 1 };
        self.size_bytes & !(self.alignment_bytes.max(remap.align_bytes).max(natural_bytes) - 1)
    }
}

pub(crate) fn too_small(request: RequestName<'_>, end_bytes: u64, size_bytes: u64) -> Error {
    Error::refused(format_args!(
        "the target is too small: it has {size_bytes} bytes and {request} needs {end_bytes}"
    ))
    .with_hint(Hint::FitOffsets)
}

pub(crate) fn unaligned(request: RequestName<'_>, alignment_bytes: u64) -> Error {
    Error::refused(format_args!(
        "the target takes only multiples of {alignment_bytes} bytes, which {request} is not"
    ))
    .with_hint(Hint::Align(alignment_bytes))
}

pub(crate) fn without_data(request: RequestName<'_>) -> Error {
    Error::refused(format_args!(
        "the log has no data for {request}, so made-up bytes would destroy what the target holds"
    ))
    .with_hint(Hint::Fill)
}

pub(crate) fn cannot_resize(request: RequestName<'_>) -> Error {
    Error::refused(format_args!("the target cannot change its size, as {request} asks"))
        .with_hint(Hint::SkipResizes)
}
