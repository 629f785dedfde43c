//! Wraps a disk so that everything done to it is logged.
//!
//! `cargo run -p iolog --example wrap_disk -- trace.log`

use iolog::{Disk, Extent, Flags, Logged, Logger, MemDisk, Payload};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("usage: wrap_disk LOG")?;
    let logger = Logger::builder()
        .write_payload(Payload::Data)
        .read_payload(Payload::Digest)
        .create(path)?;
    let disk = Logged::new(MemDisk::new(1 << 20), logger.clone());

    disk.write_at(4096, &[0xab; 8192], Flags::NONE)?;
    disk.flush(Flags::NONE)?;
    disk.write_at(0, b"commit record", Flags::FUA)?;
    logger.mark("committed")?;
    disk.read_at(4096, &mut [0; 4096], Flags::NONE)?;
    disk.discard(&[Extent::new(8192, 4096)], Flags::NONE)?;

    // Logging never fails the I/O, so this is where a full log disk shows.
    Ok(logger.close()?)
}
