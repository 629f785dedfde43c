//! Logs a steady stream of writes, and prints what has returned.

use iolog::Request;
use iolog_tests::steady::Setup;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, path, setup, commits] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: log-until-killed LOG SETUP_NUMBER true|false".into());
    };
    let (setup, commits) = (Setup::ALL[setup.parse::<usize>()?], commits.parse::<bool>()?);
    let logger = setup.logger().create(path)?;
    let write = |offset_bytes, data: &[u8]| {
        logger.complete(logger.start(Request::write(offset_bytes, data)), Ok(()));
        logger.error().is_none()
    };
    setup.run(write, commits.then_some(|_| logger.commit().is_ok()), |line| println!("{line}"));
    Ok(logger.close()?)
}
