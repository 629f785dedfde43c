//! Linux: holes, discards, direct I/O and byte locks.
#![allow(unsafe_code)]

use std::fs::{self, File, OpenOptions};
use std::io::{self, IoSlice};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FallocateFlags, SeekFrom, StatxFlags};
use rustix::io::{Errno, ReadWriteFlags, retry_on_intr};
use rustix::ioctl::{Opcode, Setter, opcode};

use crate::Extent;

const BLKDISCARD: Opcode = opcode::none(0x12, 119);

/// `claim_device` makes the open fail while anything has the device mounted or claimed.
pub(in crate::disk) fn set_open_flags(
    options: &mut OpenOptions,
    direct: bool,
    claim_device: bool,
) -> io::Result<()> {
    options.custom_flags(
        (i32::from(direct) * libc::O_DIRECT) | (i32::from(claim_device) * libc::O_EXCL),
    );
    Ok(())
}

/// Straight to the kernel: the C library's wrapper adds a few percent to a cached read.
#[inline]
pub(in crate::disk) fn read_at(
    file: &File,
    buffer: &mut [u8],
    offset_bytes: u64,
) -> io::Result<usize> {
    Ok(rustix::io::pread(file, buffer, offset_bytes)?)
}

#[inline]
pub(in crate::disk) fn write_at(file: &File, data: &[u8], offset_bytes: u64) -> io::Result<usize> {
    Ok(rustix::io::pwrite(file, data, offset_bytes)?)
}

fn if_supported(result: io::Result<()>) -> io::Result<bool> {
    match result {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EOPNOTSUPP | libc::ENOSYS)) => {
            Ok(false)
        }
        result => result.map(|()| true),
    }
}

/// Makes these bytes durable without flushing any others, as FUA does.
pub(in crate::disk) fn write_durably(
    file: &File,
    offset_bytes: u64,
    data: &[u8],
) -> io::Result<bool> {
    if_supported(super::transfer_all(data.len(), |done| {
        let rest = [IoSlice::new(&data[done..])];
        Ok(rustix::io::pwritev2(file, &rest, offset_bytes + done as u64, ReadWriteFlags::DSYNC)?)
    }))
}

fn fallocate(file: &File, mode: FallocateFlags, extent: Extent) -> io::Result<bool> {
    let mode = mode | FallocateFlags::KEEP_SIZE;
    let call = || rustix::fs::fallocate(file, mode, extent.offset_bytes, extent.length_bytes);
    if_supported(retry_on_intr(call).map_err(Into::into))
}

/// On a block device, this is a zero-out that may unmap.
pub(in crate::disk) fn punch_hole(file: &File, extent: Extent) -> io::Result<bool> {
    fallocate(file, FallocateFlags::PUNCH_HOLE, extent)
}

/// On a block device, this is a zero-out that keeps the sectors mapped.
pub(in crate::disk) fn zero_range(file: &File, extent: Extent) -> io::Result<bool> {
    fallocate(file, FallocateFlags::ZERO_RANGE, extent)
}

pub(in crate::disk) fn discard_sectors(device: &File, extent: Extent) -> io::Result<bool> {
    let range = [extent.offset_bytes, extent.length_bytes];
    // SAFETY: BLKDISCARD reads two u64 through the pointer it is given, and writes nothing.
    let call =
        || unsafe { rustix::ioctl::ioctl(device, Setter::<BLKDISCARD, [u64; 2]>::new(range)) };
    if_supported(retry_on_intr(call).map_err(Into::into))
}

pub(in crate::disk) fn sector_size_bytes(device: &File) -> io::Result<u32> {
    Ok(rustix::fs::ioctl_blksszget(device)?)
}

pub(in crate::disk) fn direct_alignment_bytes(file: &File, sector_size_bytes: Option<u32>) -> u32 {
    let status = rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN).ok();
    let reported =
        status.map(|status| status.stx_dio_offset_align).filter(|bytes| bytes.is_power_of_two());
    // Where the kernel does not say, the smallest sector is tried and its EINVAL is the answer.
    reported.or(sector_size_bytes).unwrap_or(512)
}

/// The first run of data at or after `offset_bytes`.
pub(in crate::disk) fn next_data(file: &File, offset_bytes: u64) -> io::Result<Option<Extent>> {
    let run = rustix::fs::seek(file, SeekFrom::Data(offset_bytes)).and_then(|start| {
        Ok(Extent::between(start, rustix::fs::seek(file, SeekFrom::Hole(start))?))
    });
    match run {
        // Empty if a hole was punched between the two calls.
        Ok(run) if !run.is_empty() => Ok(Some(run)),
        Err(Errno::NXIO) => Ok(None),
        Ok(_) | Err(Errno::INVAL | Errno::OPNOTSUPP) => {
            Ok(Some(Extent::between(offset_bytes, u64::MAX)))
        }
        Err(errno) => Err(errno.into()),
    }
}

/// Takes an open-file-description lock on every byte. `false` if another has any byte locked.
///
/// QEMU holds shared locks on single bytes from 100 and from 200, so each side sees the other.
pub(in crate::disk) fn lock_all_bytes(file: &File) -> bool {
    // SAFETY: `flock` holds only integers. All zeros means the whole file, and the pid must be 0.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    lock.l_type = libc::F_WRLCK as _;
    // SAFETY: the descriptor is open, and F_OFD_SETLK only reads the `flock`.
    let result = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &raw const lock) };
    result == 0
        || !matches!(io::Error::last_os_error().raw_os_error(), Some(libc::EAGAIN | libc::EACCES))
}

/// The name of a loop device that is attached to this file. The kernel takes no lock for those.
pub(in crate::disk) fn loop_device_on(file: &File) -> Option<String> {
    let identity = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
    let ours = file.metadata().ok().map(identity)?;
    let name = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?;
    fs::read_dir("/sys/block").ok()?.flatten().find_map(|device| {
        let backing = fs::read_to_string(device.path().join("loop/backing_file")).ok()?;
        let backing = std::path::Path::new(backing.trim_end_matches('\n'));
        // Names first: looking at a stranger's file could wait on a dead mount.
        let same = backing == name && fs::metadata(backing).ok().map(identity) == Some(ours);
        same.then(|| device.file_name().to_string_lossy().into_owned())
    })
}

/// Makes a file that gets its name only once it holds `bytes`, and leaves its cursor at 0.
pub(crate) fn open_unnamed(folder: &Path, mut options: OpenOptions) -> io::Result<File> {
    options.custom_flags(libc::O_TMPFILE).open(folder)
}

/// Gives a file from [`create_unnamed`](crate::files::create_unnamed) a name that is not taken.
pub fn give_name(file: &File, path: &Path) -> io::Result<()> {
    let unnamed = format!("/proc/self/fd/{}", file.as_raw_fd());
    Ok(rustix::fs::linkat(CWD, unnamed, CWD, path, AtFlags::SYMLINK_FOLLOW)?)
}

/// Makes `to` a copy of `from` that shares its blocks (a reflink), where the file system can.
pub fn share_blocks(from: &File, to: &File) -> io::Result<()> {
    Ok(rustix::fs::ioctl_ficlone(to, from)?)
}
