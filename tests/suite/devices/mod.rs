//! Logs of several disks.

mod commands;
mod crash;
mod imports;
mod logger;
mod record;

use iolog::{Disk, Flags, Logged, Logger, MemDisk, Payload};
use iolog_tests::scratch::Scratch;

const DISK_BYTES: u64 = 64 << 10;

/// Writes a table's page on `data`, and then its commit record on `wal`.
fn log_commit(scratch: &Scratch, name: &str, flushes_data_first: bool) -> [Vec<u8>; 2] {
    let builder = Logger::builder().write_payload(Payload::Data).read_payload(Payload::Digest);
    let logger = builder.create(scratch.path(name)).unwrap();
    let [wal, data] = ["wal", "data"]
        .map(|name| Logged::new(MemDisk::new(DISK_BYTES), logger.device(name).unwrap()));
    data.write_at(0, &[b'd'; 1024], Flags::NONE).unwrap();
    if flushes_data_first {
        data.flush(Flags::NONE).unwrap();
    }
    logger.mark("committing").unwrap();
    wal.write_at(0, &[b'c'; 512], Flags::NONE).unwrap();
    wal.flush(Flags::NONE).unwrap();
    let images = [wal, data].map(|disk| {
        let mut image = vec![0; DISK_BYTES as usize];
        disk.read_at(0, &mut image, Flags::NONE).unwrap();
        image
    });
    logger.close().unwrap();
    images
}
