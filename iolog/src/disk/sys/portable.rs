//! Platforms other than Linux: no holes, no direct I/O and no byte locks, so plain writes do it all.

use std::fs::{File, OpenOptions};
use std::io;

pub(in crate::disk) use cannot as discard_sectors;
pub(in crate::disk) use cannot as punch_hole;
pub(in crate::disk) use cannot as zero_range;

use crate::Extent;

pub(in crate::disk) fn read_at(
    file: &File,
    buffer: &mut [u8],
    offset_bytes: u64,
) -> io::Result<usize> {
    #[cfg(unix)]
    return std::os::unix::fs::FileExt::read_at(file, buffer, offset_bytes);
    #[cfg(windows)]
    return std::os::windows::fs::FileExt::seek_read(file, buffer, offset_bytes);
}

pub(in crate::disk) fn write_at(file: &File, data: &[u8], offset_bytes: u64) -> io::Result<usize> {
    #[cfg(unix)]
    return std::os::unix::fs::FileExt::write_at(file, data, offset_bytes);
    #[cfg(windows)]
    return std::os::windows::fs::FileExt::seek_write(file, data, offset_bytes);
}

pub(in crate::disk) fn cannot(_: &File, _: Extent) -> io::Result<bool> {
    Ok(false)
}

pub(in crate::disk) fn set_open_flags(
    _: &mut OpenOptions,
    direct: bool,
    _: bool,
) -> io::Result<()> {
    if direct {
        return Err(io::Error::new(io::ErrorKind::Unsupported, "direct I/O needs Linux"));
    }
    Ok(())
}

pub(in crate::disk) fn write_durably(_: &File, _: u64, _: &[u8]) -> io::Result<bool> {
    Ok(false)
}

pub(in crate::disk) fn sector_size_bytes(_: &File) -> io::Result<u32> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "block devices need Linux"))
}

pub(in crate::disk) fn direct_alignment_bytes(_: &File, _: Option<u32>) -> u32 {
    1
}

pub(in crate::disk) fn next_data(_: &File, offset_bytes: u64) -> io::Result<Option<Extent>> {
    Ok(Some(Extent::between(offset_bytes, u64::MAX)))
}

pub(in crate::disk) fn lock_all_bytes(_: &File) -> bool {
    true
}

pub(in crate::disk) fn loop_device_on(_: &File) -> Option<String> {
    None
}

pub(crate) fn open_unnamed(_: &std::path::Path, _: OpenOptions) -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Fails, since only Linux has files without names.
pub fn give_name(_: &File, _: &std::path::Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Fails, since only Linux has reflinks here.
pub fn share_blocks(_: &File, _: &File) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
