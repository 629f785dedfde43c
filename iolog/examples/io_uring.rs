//! Logs a backend on io_uring, in which one thread submits batches and another reaps them.
//!
//! `cargo run -p iolog --example io_uring -- trace.log`

#![allow(unsafe_code)]

#[cfg(target_os = "linux")]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    use std::os::fd::AsRawFd;

    use io_uring::{IoUring, opcode, types};
    use iolog::{Completion, Errno, Flags, Logger, Payload, Request, Token};

    const BLOCK_BYTES: u32 = 4096;
    const BATCH: u32 = 8;
    const BATCHES: u32 = 4;

    let path = std::env::args_os().nth(1).ok_or("usage: io_uring LOG")?;
    let (disk, size_bytes) = (tempfile::tempfile()?, u64::from(BATCH * BATCHES * BLOCK_BYTES));
    disk.set_len(size_bytes)?;
    let settings = Logger::builder().never_wait().write_payload(Payload::Data);
    let logger = settings.disk_size_bytes(size_bytes).create(path)?;
    // Never freed, since the kernel may read them for as long as a request is in flight.
    let blocks: &[_] = Vec::leak(
        (1..=BATCH * BATCHES).map(|number| [number as u8; BLOCK_BYTES as usize]).collect(),
    );
    let offset_of = |index: u32| u64::from(index * BLOCK_BYTES);
    let ring = IoUring::new(BATCH * BATCHES)?;
    let (submitted, reaped) = std::sync::mpsc::channel::<Token>();

    let submit = || -> std::io::Result<()> {
        let (submitted, mut tokens) = (submitted, Vec::new());
        for batch in (0..BATCHES).map(|number| number * BATCH..(number + 1) * BATCH) {
            // The starts are logged before the kernel hears of the requests.
            let request = |index| {
                Request::write(offset_of(index), &blocks[index as usize]).flags(Flags::ASYNC)
            };
            logger.start_batch(batch.clone().map(request), &mut tokens);
            for (index, token) in batch.zip(tokens.drain(..)) {
                submitted.send(token).map_err(std::io::Error::other)?;
                let write = opcode::Write::new(
                    types::Fd(disk.as_raw_fd()),
                    blocks[index as usize].as_ptr(),
                    BLOCK_BYTES,
                );
                let entry = write.offset(offset_of(index)).build().user_data(index.into());
                // SAFETY: only this thread submits, and the block lives for ever.
                unsafe { ring.submission_shared().push(&entry) }.map_err(std::io::Error::other)?;
            }
            ring.submit()?;
        }
        Ok(())
    };
    let reap = {
        let (ring, logger) = (&ring, &logger);
        move || -> std::io::Result<()> {
            let (mut tokens, mut left) = (Vec::new(), blocks.len());
            while left > 0 {
                ring.submit_and_wait(1)?;
                // SAFETY: only this thread reaps.
                let found = Vec::from_iter(unsafe { ring.completion_shared() });
                tokens.extend(reaped.try_iter().map(Some));
                left -= found.len();
                // The completions are logged before anyone else hears of them.
                logger.complete_batch(found.iter().filter_map(|entry| {
                    let completion = match u64::try_from(entry.result()) {
                        Ok(moved_bytes) => Completion::new(Ok(())).transferred(moved_bytes),
                        Err(_) => Completion::new(Err(Errno::new(entry.result().unsigned_abs())?)),
                    };
                    Some((tokens[entry.user_data() as usize].take()?, completion))
                }));
            }
            Ok(())
        }
    };
    std::thread::scope(|scope| {
        let reaper = scope.spawn(reap);
        submit().and_then(|()| reaper.join().expect("the reaper does not panic"))
    })?;
    Ok(logger.close()?)
}

#[cfg(not(target_os = "linux"))]
fn main() {
    eprintln!("io_uring needs Linux");
}
