//! An NBD export as a disk.

use std::io;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use iolog::{Disk, Errno, Error, Extent, Flags, Result};

use super::connection::Connection;
use super::handshake::{self, Terms};
use super::socket;
use super::uri::Uri;
use super::wire::export_flag::{READ_ONLY, SEND_FLUSH, SEND_FUA, SEND_TRIM, SEND_WRITE_ZEROES};
use super::wire::{Request, command, command_flag, error};

/// The longest request without a payload. Some servers take lengths as signed 32-bit numbers.
const MAX_RANGE_BYTES: u64 = 1 << 30;
/// A server that refuses one of this length has another reason. No block is larger.
const MIN_RANGE_BYTES: u64 = 64 << 10;
/// Zeros are written in pieces of this size.
const ZEROS_BYTES: u64 = 1 << 20;

/// Takes any request, and makes up for what the server cannot do.
pub(crate) struct NbdDisk {
    connection: Connection,
    terms: Terms,
    /// Lowered when the server refuses more, since it has no way to announce this limit.
    max_range_bytes: AtomicU64,
    read_only: bool,
    /// Held while part of a block is rewritten, since another request may want the rest of it.
    patching: Mutex<()>,
}

impl NbdDisk {
    pub(crate) fn connect(uri: &Path, read_only: bool, timeout: Duration) -> Result<Self> {
        let Uri { address, export } = Uri::parse(uri)?;
        if timeout.is_zero() {
            return Err(Error::invalid("the timeout must be more than zero"));
        }
        let explain = |error| Error::from(socket::explain(&error, timeout));
        let mut socket =
            socket::connect(address, timeout).map_err(|e| explain(e).at("cannot connect"))?;
        let terms = handshake::negotiate(&mut socket, &export).map_err(explain)?;
        let connection = Connection::new(socket, timeout)?;
        if terms.has(READ_ONLY) && !read_only {
            return Err(Error::refused("the export is read-only, so it cannot be written to"));
        }
        Ok(Self {
            connection,
            terms,
            max_range_bytes: MAX_RANGE_BYTES.into(),
            read_only,
            patching: Mutex::new(()),
        })
    }

    pub(crate) fn close(self) -> io::Result<()> {
        self.connection.close()
    }

    pub(crate) fn has_flush(&self) -> bool {
        self.terms.has(SEND_FLUSH)
    }

    pub(crate) fn has_fua(&self) -> bool {
        self.terms.has(SEND_FUA)
    }

    /// The whole blocks of `extent`, and what is left before and after them.
    /// A last block that the export's end cuts short counts as whole.
    fn split(&self, extent: Extent) -> (Extent, impl Iterator<Item = Extent>) {
        let (block_bytes, end) = (self.terms.block_bytes, extent.end_bytes());
        let first = extent.offset_bytes.next_multiple_of(block_bytes).min(end);
        let last = if end == self.terms.size_bytes { end } else { end - end % block_bytes };
        let middle = Extent::between(first, last);
        let edges =
            [Extent::between(extent.offset_bytes, first), Extent::between(middle.end_bytes(), end)];
        (middle, edges.into_iter().filter(|edge| !edge.is_empty()))
    }

    /// The block that holds `edge`, and its bytes.
    fn read_block(&self, edge: Extent) -> io::Result<(Extent, Vec<u8>)> {
        let first = edge.offset_bytes - edge.offset_bytes % self.terms.block_bytes;
        let block =
            Extent::between(first, (first + self.terms.block_bytes).min(self.terms.size_bytes));
        let mut bytes = vec![0; block.length_bytes as usize];
        self.connection.call(request(command::READ, 0, block), &[], &mut bytes)?;
        Ok((block, bytes))
    }

    fn write(&self, extent: Extent, data: &[u8], wire_flags: u16) -> io::Result<()> {
        let send = |part, data: &[u8]| {
            self.connection.call(request(command::WRITE, wire_flags, part), data, &mut [])
        };
        let (middle, mut edges) = self.split(extent);
        pieces(middle, self.terms.max_payload_bytes)
            .try_for_each(|piece| send(piece, &data[piece.within(extent)]))?;
        edges.try_for_each(|edge| {
            let _patching = self.patching.lock().unwrap_or_else(PoisonError::into_inner);
            let (block, mut bytes) = self.read_block(edge)?;
            bytes[edge.within(block)].copy_from_slice(&data[edge.within(extent)]);
            send(block, &bytes)
        })
    }

    /// Sends `shortcut` for the whole blocks of `extent`, or zeros without one, and zeros for the rest.
    fn clear(&self, extent: Extent, shortcut: Option<u16>, wire_flags: u16) -> io::Result<()> {
        let write_zeros = |part: Extent| {
            let zeros = vec![0; part.length_bytes.min(ZEROS_BYTES) as usize];
            pieces(part, ZEROS_BYTES).try_for_each(|piece| {
                let zeros = &zeros[..piece.length_bytes as usize];
                self.write(piece, zeros, wire_flags & command_flag::FUA)
            })
        };
        let (middle, mut edges) = self.split(extent);
        match shortcut {
            Some(command) => self.send_range(command, wire_flags, middle)?,
            None => write_zeros(middle)?,
        }
        edges.try_for_each(write_zeros)
    }

    /// Sends a trim or a write-zeroes, in pieces as long as the server takes.
    fn send_range(&self, command: u16, wire_flags: u16, mut rest: Extent) -> io::Result<()> {
        let mut max_bytes = self.max_range_bytes.load(Relaxed);
        while !rest.is_empty() {
            let piece = Extent::new(rest.offset_bytes, rest.length_bytes.min(max_bytes));
            match self.connection.call(request(command, wire_flags, piece), &[], &mut []) {
                Ok(()) => {
                    self.max_range_bytes.fetch_min(max_bytes, Relaxed);
                    rest = Extent::between(piece.end_bytes(), rest.end_bytes());
                }
                Err(refusal)
                    if piece.length_bytes > MIN_RANGE_BYTES
                        && matches!(
                            Errno::from(&refusal).get(),
                            error::EINVAL | error::EOVERFLOW
                        ) =>
                {
                    max_bytes = piece.length_bytes.next_power_of_two() / 2;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Checks a change, runs it with the flags for the wire, and sees to its FUA.
    fn change(
        &self,
        ranges: &[Extent],
        flags: Flags,
        mut run: impl FnMut(Extent, u16) -> io::Result<()>,
    ) -> io::Result<()> {
        if self.read_only {
            let message = "the export was opened read-only";
            return Err(io::Error::new(io::ErrorKind::ReadOnlyFilesystem, message));
        }
        ranges.iter().try_for_each(|range| range.check_on_disk(self.terms.size_bytes))?;
        let wire_flags = if flags.fua && self.has_fua() { command_flag::FUA } else { 0 };
        ranges.iter().try_for_each(|&range| run(range, wire_flags))?;
        if flags.fua && wire_flags == 0 { self.flush(flags) } else { Ok(()) }
    }

    fn zero_command(&self) -> Option<u16> {
        self.terms.has(SEND_WRITE_ZEROES).then_some(command::WRITE_ZEROES)
    }
}

fn request(command: u16, flags: u16, extent: Extent) -> Request {
    let Extent { offset_bytes, length_bytes } = extent;
    Request { flags, command, cookie: 0, offset_bytes, length_bytes: length_bytes as u32 }
}

/// Counted from the extent's start, so that a request which fits stays one request.
fn pieces(extent: Extent, max_bytes: u64) -> impl Iterator<Item = Extent> {
    let from_zero = Extent::new(0, extent.length_bytes).blocks(max_bytes);
    from_zero
        .map(move |piece| Extent::new(extent.offset_bytes + piece.offset_bytes, piece.length_bytes))
}

impl Disk for NbdDisk {
    fn size_bytes(&self) -> u64 {
        self.terms.size_bytes
    }

    fn read_at(&self, offset_bytes: u64, buffer: &mut [u8], _: Flags) -> io::Result<()> {
        let extent = Extent::new(offset_bytes, buffer.len() as u64);
        extent.check_on_disk(self.terms.size_bytes)?;
        let (middle, mut edges) = self.split(extent);
        pieces(middle, self.terms.max_payload_bytes).try_for_each(|piece| {
            let part = &mut buffer[piece.within(extent)];
            self.connection.call(request(command::READ, 0, piece), &[], part)
        })?;
        edges.try_for_each(|edge| {
            let (block, bytes) = self.read_block(edge)?;
            buffer[edge.within(extent)].copy_from_slice(&bytes[edge.within(block)]);
            Ok(())
        })
    }

    fn write_at(&self, offset_bytes: u64, data: &[u8], flags: Flags) -> io::Result<()> {
        let extent = Extent::new(offset_bytes, data.len() as u64);
        self.change(&[extent], flags, |extent, wire_flags| self.write(extent, data, wire_flags))
    }

    fn flush(&self, _: Flags) -> io::Result<()> {
        if !self.has_flush() {
            return self.connection.check_open();
        }
        self.connection.call(request(command::FLUSH, 0, Extent::default()), &[], &mut [])
    }

    fn discard(&self, ranges: &[Extent], flags: Flags) -> io::Result<()> {
        let shortcut = self.terms.has(SEND_TRIM).then_some(command::TRIM).or(self.zero_command());
        self.change(ranges, flags, |range, wire_flags| self.clear(range, shortcut, wire_flags))
    }

    fn write_zeroes(&self, extent: Extent, may_unmap: bool, flags: Flags) -> io::Result<()> {
        let no_hole = if may_unmap { 0 } else { command_flag::NO_HOLE };
        self.change(&[extent], flags, |extent, wire_flags| {
            self.clear(extent, self.zero_command(), wire_flags | no_hole)
        })
    }

    fn resize(&self, size_bytes: u64, _: Flags) -> io::Result<()> {
        if size_bytes == self.terms.size_bytes {
            return Ok(());
        }
        Err(io::Error::new(io::ErrorKind::Unsupported, "an NBD export cannot be resized"))
    }
}
