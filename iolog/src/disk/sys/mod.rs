//! What `FileDisk` and log files need of the operating system.
//!
//! A function that returns `Ok(false)` found that the file cannot do that, and did nothing.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod portable;

use std::fs::{File, FileType, OpenOptions};
use std::io;
#[cfg(unix)]
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};

#[cfg(target_os = "linux")]
pub(crate) use linux::*;
#[cfg(not(target_os = "linux"))]
pub(crate) use portable::*;

#[cfg(unix)]
pub(super) fn is_block_device(kind: FileType) -> bool {
    kind.is_block_device()
}

/// Whether writing to it replaces nothing.
#[cfg(unix)]
pub(crate) fn is_stream(kind: FileType) -> bool {
    kind.is_fifo() || kind.is_char_device()
}

#[cfg(unix)]
pub(crate) fn keep_private(options: &mut OpenOptions) {
    options.mode(0o600);
}

#[cfg(unix)]
pub(crate) fn file_number(metadata: &std::fs::Metadata) -> u64 {
    std::os::unix::fs::MetadataExt::ino(metadata)
}

#[cfg(not(unix))]
pub(crate) fn file_number(_: &std::fs::Metadata) -> u64 {
    0
}

#[cfg(not(unix))]
pub(super) fn is_block_device(_: FileType) -> bool {
    false
}

#[cfg(not(unix))]
pub(crate) fn is_stream(_: FileType) -> bool {
    false
}

#[cfg(not(unix))]
pub(crate) fn keep_private(_: &mut OpenOptions) {}

/// Repeats `transfer`, which is told how much is done, through interruptions and short transfers.
#[inline]
fn transfer_all(
    length: usize,
    mut transfer: impl FnMut(usize) -> io::Result<usize>,
) -> io::Result<()> {
    let mut done = 0;
    while done < length {
        match transfer(done) {
            Ok(0) => {
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the file ends early"));
            }
            Ok(count) => done += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

pub(super) fn read_exact_at(file: &File, offset_bytes: u64, buffer: &mut [u8]) -> io::Result<()> {
    transfer_all(buffer.len(), |done| {
        read_at(file, &mut buffer[done..], offset_bytes + done as u64)
    })
}

pub(super) fn write_all_at(
    file: &File,
    offset_bytes: u64,
    data: &[u8],
    durable: bool,
) -> io::Result<()> {
    if durable && write_durably(file, offset_bytes, data)? {
        return Ok(());
    }
    transfer_all(data.len(), |done| write_at(file, &data[done..], offset_bytes + done as u64))?;
    if durable { file.sync_data() } else { Ok(()) }
}
