//! Logs writes in direct mode, and prints the number of events after each call has returned.

use iolog::{Logger, Mode, Payload, Request};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("usage: log-until-killed LOG")?;
    let logger = Logger::builder().mode(Mode::Direct).write_payload(Payload::Data).create(path)?;
    for number in 0..1_000_000u64 {
        let token = logger.start(Request::write(number * 4096, &number.to_le_bytes().repeat(512)));
        println!("{}", 2 * number + 1);
        logger.complete(token, Ok(()));
        println!("{}", 2 * number + 2);
    }
    Ok(())
}
