//! What `FileDisk` and log files need of the operating system.
//!
//! A function that returns `Ok(false)` found that the file cannot do that, and did nothing.
#![cfg_attr(not(unix), expect(unused_variables, reason = "only Unix has these kinds and modes"))]

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "portable.rs")]
mod platform;

use std::fs::{File, FileType, Metadata, OpenOptions};
use std::io;
#[cfg(unix)]
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};

pub use platform::*;

pub(super) fn is_block_device(kind: FileType) -> bool {
    cfg_select! { unix => kind.is_block_device(), _ => false }
}

/// Whether it is a pipe or a character device, so that writing to it replaces nothing.
pub fn is_stream(kind: FileType) -> bool {
    cfg_select! { unix => kind.is_fifo() || kind.is_char_device(), _ => false }
}

/// Has a new file be readable by its owner alone, where files have modes.
pub fn keep_private(options: &mut OpenOptions) {
    #[cfg(unix)]
    options.mode(0o600);
}

pub(crate) fn file_number(metadata: &Metadata) -> u64 {
    cfg_select! { unix => metadata.ino(), _ => 0 }
}

/// Repeats `transfer`, which is told how much is done, through interruptions and short transfers.
#[inline(always)]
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

#[inline(always)]
pub(crate) fn read_exact_at(file: &File, offset_bytes: u64, buffer: &mut [u8]) -> io::Result<()> {
    transfer_all(buffer.len(), |done| {
        read_at(file, &mut buffer[done..], offset_bytes + done as u64)
    })
}

#[inline(always)]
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
