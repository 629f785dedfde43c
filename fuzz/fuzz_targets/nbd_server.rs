//! Sends any bytes to an NBD server, which must hang up in the end and pass on no forbidden request.
//! The first byte is not sent: it picks a read-only server, and zeros to follow the rest.
#![no_main]

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::LazyLock;

use iolog::{Disk, Extent, Flags};
use iolog_capture::NbdServer;

/// Large enough for requests that borrow memory, and no whole number of sectors.
const DISK_BYTES: u64 = (128 << 10) + 3;
/// All that is sent fits in a socket's buffer, so it can be sent before any reply is read.
const MAX_INPUT_BYTES: usize = 16 << 10;
const ZEROS: &[u8] = &[0; 70 << 10];

/// Stores nothing, fails requests at odd offsets, and panics at those that it must never get.
struct Strict {
    read_only: bool,
}

impl Strict {
    fn take(&self, extent: Extent, is_change: bool) -> io::Result<()> {
        assert!(!extent.is_empty() && extent.fits(DISK_BYTES), "{extent:?}");
        assert!(!(is_change && self.read_only));
        if extent.offset_bytes % 2 == 1 { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }
}

impl Disk for Strict {
    fn size_bytes(&self) -> u64 {
        DISK_BYTES
    }

    fn read_at(&self, offset_bytes: u64, buffer: &mut [u8], _: Flags) -> io::Result<()> {
        self.take(Extent::new(offset_bytes, buffer.len() as u64), false)
    }

    fn write_at(&self, offset_bytes: u64, data: &[u8], _: Flags) -> io::Result<()> {
        self.take(Extent::new(offset_bytes, data.len() as u64), true)
    }

    fn flush(&self, _: Flags) -> io::Result<()> {
        Ok(())
    }

    fn discard(&self, ranges: &[Extent], _: Flags) -> io::Result<()> {
        ranges.iter().try_for_each(|&range| self.take(range, true))
    }

    fn write_zeroes(&self, extent: Extent, _: bool, _: Flags) -> io::Result<()> {
        self.take(extent, true)
    }

    fn resize(&self, _: u64, _: Flags) -> io::Result<()> {
        panic!("NBD has no resize");
    }

    fn find_data(&self, extent: Extent) -> io::Result<Option<Extent>> {
        self.take(extent, false)?;
        Ok(Extent::new(extent.offset_bytes.next_multiple_of(5000), 700).overlap(extent))
    }
}

static SOCKETS: LazyLock<[PathBuf; 2]> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap().keep();
    [false, true].map(|read_only| {
        let path = folder.join(read_only.to_string());
        let server = NbdServer::unix(&path).unwrap().read_only(read_only);
        std::thread::spawn(move || server.serve(&Strict { read_only }).unwrap());
        path
    })
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choice, bytes @ ..] = &input[..input.len().min(MAX_INPUT_BYTES)] else { return };
    let mut socket = UnixStream::connect(&SOCKETS[usize::from(choice & 1)]).unwrap();
    let zeros = if choice & 2 == 0 { &[] } else { ZEROS };
    // The server may hang up at any time.
    let _ = socket.write_all(&[bytes, zeros].concat());
    let _ = socket.shutdown(Shutdown::Write);
    let _ = io::copy(&mut socket, &mut io::sink());
});
