//! Logs an asynchronous backend, in which requests are submitted and later polled for.
//!
//! `cargo run -p iolog --example submit_poll -- trace.log`

use iolog::{Completion, Disk, Errno, Flags, Logger, MemDisk, Payload, Request, Token};

const BLOCK_BYTES: usize = 4096;

/// A request in flight carries its token.
struct InFlight {
    token: Token,
    is_write: bool,
    offset_bytes: u64,
    buffer: Vec<u8>,
}

struct Backend {
    disk: MemDisk,
    logger: Logger,
    in_flight: Vec<InFlight>,
}

impl Backend {
    /// The start is logged before the request is submitted.
    fn submit(&mut self, queue: u32, offset_bytes: u64, data: Option<Vec<u8>>) {
        let request = match &data {
            Some(data) => Request::write(offset_bytes, data),
            None => Request::read(offset_bytes, BLOCK_BYTES as u64),
        };
        let token = self.logger.start(request.flags(Flags::ASYNC.with_queue(queue)));
        let (is_write, buffer) = (data.is_some(), data.unwrap_or_else(|| vec![0; BLOCK_BYTES]));
        self.in_flight.push(InFlight { token, is_write, offset_bytes, buffer });
    }

    /// Finishes the newest request. The completion is logged before the caller hears of it.
    fn poll(&mut self) -> Option<std::io::Result<Vec<u8>>> {
        let InFlight { token, is_write, offset_bytes, mut buffer } = self.in_flight.pop()?;
        let result = match is_write {
            true => self.disk.write_at(offset_bytes, &buffer, Flags::NONE),
            false => self.disk.read_at(offset_bytes, &mut buffer, Flags::NONE),
        };
        match &result {
            Ok(()) if is_write => self.logger.complete(token, Ok(())),
            Ok(()) => self.logger.complete_with(token, Completion::read(&buffer)),
            Err(error) => self.logger.complete(token, Err(Errno::from(error))),
        }
        Some(result.map(|()| buffer))
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("usage: submit_poll LOG")?;
    let disk = MemDisk::new(1 << 20);
    let logger = Logger::builder()
        .disk_size_bytes(disk.size_bytes())
        .write_payload(Payload::Data)
        .read_payload(Payload::Data)
        .create(path)?;
    let mut backend = Backend { disk, logger, in_flight: Vec::new() };

    for writing in [true, false] {
        for block in 0..8u8 {
            let data = writing.then(|| vec![block + 1; BLOCK_BYTES]);
            backend.submit(u32::from(block % 2), u64::from(block) * BLOCK_BYTES as u64, data);
        }
        while let Some(result) = backend.poll() {
            result?;
        }
    }
    Ok(backend.logger.close()?)
}
