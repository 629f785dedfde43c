//! The logger never fails, stops or panics the I/O that it watches.

use std::io::{self, Write};
use std::sync::mpsc;
use std::time::Duration;

use iolog::{
    Body, Buffer, Completion, Disk, End, ErrorKind, Extent, Flags, Logged, Logger, MemDisk, Mode,
    Payload, Reader, Request, Source, WhenFull, limits,
};
use iolog_tests::outside::{has, mount};

use crate::logging::logger_modes::MODES;
use crate::support::{SharedBytes, describe_all, events_of, scratch};

/// Calls `before` ahead of each write that comes once `after_bytes` have been written.
struct Troubled<F> {
    out: SharedBytes,
    after_bytes: usize,
    before: F,
}

impl<F: FnMut() -> io::Result<()>> Write for Troubled<F> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        if self.after_bytes == 0 {
            (self.before)()?;
            return self.out.write(data);
        }
        let count = data.len().min(self.after_bytes);
        self.after_bytes -= count;
        self.out.write(&data[..count])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_blocks(logger: &Logger, count: u64) {
    let disk = Logged::new(MemDisk::new(1 << 20), logger.clone());
    for number in 0..count {
        disk.write_at(number % 256 * 4096, &[1; 4096], Flags::NONE).unwrap();
    }
}

#[test]
fn a_writer_that_fails_or_panics_is_reported_and_leaves_a_readable_log() {
    for (mode, panics) in MODES.into_iter().flat_map(|mode| [(mode, false), (mode, true)]) {
        let out = SharedBytes::default();
        let before = move || {
            if panics { panic!("on purpose") } else { Err(io::ErrorKind::StorageFull.into()) }
        };
        let writer = Troubled { out: out.clone(), after_bytes: 30_000, before };
        let logger = Logger::builder()
            .mode(mode)
            .write_payload(Payload::Data)
            .buffer_bytes(64 << 10)
            .writer(writer)
            .unwrap();
        write_blocks(&logger, 2000);
        let error = logger.commit().unwrap_err().to_string();
        assert!(error.contains(if panics { "panicked" } else { "no storage space" }), "{error}");
        write_blocks(&logger, 10);
        assert_eq!(
            [logger.error().unwrap(), logger.close().unwrap_err()].map(|e| e.to_string()),
            [&*error; 2]
        );
        let log = out.bytes();
        let mut reader = Reader::new(&log[..]).unwrap();
        assert!(describe_all(&mut reader).unwrap().len() > 8);
        assert_eq!(reader.end(), Some(End::CutOff));
    }
}

#[test]
fn a_full_log_disk_is_reported() {
    if !has(&["root", "mount"]) {
        return;
    }
    let scratch = scratch();
    let _mounted = mount(&scratch, "-t tmpfs -o size=1m tmpfs", "small");
    for mode in MODES {
        let logger = Logger::builder()
            .mode(mode)
            .write_payload(Payload::Data)
            .overwrite(true)
            .create(scratch.path("small/log"))
            .unwrap();
        write_blocks(&logger, 10_000);
        assert_eq!(
            logger.close().unwrap_err().io_error().unwrap().kind(),
            io::ErrorKind::StorageFull
        );
        scratch.ok("iolog info small/log").says("cut off");
    }
}

#[test]
fn a_stuck_writer_costs_events_that_gaps_count_exactly() {
    for when_full in [WhenFull::Drop, WhenFull::Wait] {
        let (out, (release, stuck)) = (SharedBytes::default(), mpsc::channel::<()>());
        let writer =
            Troubled { out: out.clone(), after_bytes: 0, before: move || stuck.recv().or(Ok(())) };
        let builder = Logger::builder()
            .write_payload(Payload::Data)
            .buffer_bytes(64 << 10)
            .when_full(when_full);
        let logger = builder
            .disk_size_bytes(1 << 20)
            .stall_limit(Duration::from_millis(50))
            .writer(writer)
            .unwrap();
        let early = logger.start(Request::flush());
        write_blocks(&logger, 1000);
        logger.complete(early, Ok(()));
        drop(release);
        assert_eq!(
            logger.commit().is_err(),
            when_full == WhenFull::Wait,
            "waiting was asked for and given up"
        );
        write_blocks(&logger, 1);
        drop(logger);

        let log = out.bytes();
        let (mut reader, mut counts) = (Reader::new(&log[..]).unwrap(), [0; 3]);
        while let Some(event) = reader.next_event().unwrap() {
            match event.body {
                Body::Start(_) => counts[0] += 1,
                Body::Complete(_) => counts[1] += 1,
                Body::Gap(gap) => counts[2] += gap.lost_events.unwrap(),
                Body::Doubt(text) => assert!(text.contains("stuck"), "{text}"),
                _ => unreachable!(),
            }
        }
        assert!(counts[0] == counts[1] && counts[2] > 1900, "{counts:?}");
        assert_eq!(counts.iter().sum::<u64>(), 2004);
    }
}

#[test]
fn what_is_over_a_limit_is_refused_and_the_log_stays_readable() {
    let never = |_: &mut [u8]| unreachable!("refused before any allocation");
    let ranges = vec![Extent::new(0, 1); limits::DISCARD_RANGES as usize + 1];
    let cases = [
        (
            Request::write(0, Buffer::callback(limits::PAYLOAD_BYTES + 1, &never)),
            "payload",
            "content: None",
        ),
        (Request::discard(&ranges), "ranges", "Gap"),
        (Request::read(u64::MAX - 1, 2), "overflows", "Gap"),
    ];
    for (request, cause, logged) in cases {
        let out = SharedBytes::default();
        let logger = Logger::builder()
            .mode(Mode::Direct)
            .write_payload(Payload::Data)
            .writer(out.clone())
            .unwrap();
        logger.complete(logger.start(request), Ok(()));
        assert!(logger.close().unwrap_err().to_string().contains(cause));
        assert!(events_of(&out.bytes())[0].contains(logged));
    }
    let logger = Logger::builder().writer(io::sink()).unwrap();
    logger.mark(&"x".repeat(4096)).unwrap();
    assert_eq!(logger.mark(&"x".repeat(4097)).unwrap_err().kind(), ErrorKind::Limit);
    let too_much = Logger::builder().metadata("key", "x".repeat(1 << 20));
    assert_eq!(too_much.writer(io::sink()).unwrap_err().kind(), ErrorKind::Limit);
}

#[test]
fn a_log_with_the_most_open_requests_still_opens() {
    let out = SharedBytes::default();
    let logger = Logger::builder().writer(out.clone()).unwrap();
    let tokens =
        Vec::from_iter((0..limits::OPEN_REQUESTS + 5).map(|_| logger.start(Request::flush())));
    let logged = tokens.iter().filter_map(|token| token.id()).count();
    assert_eq!(
        (logged as u64, logger.close().unwrap_err().kind()),
        (limits::OPEN_REQUESTS, ErrorKind::Limit)
    );
    let log = out.bytes();
    let inventory = iolog_formats::Inventory::take(&mut Reader::new(&log[..]).unwrap()).unwrap();
    assert_eq!(inventory.unfinished, Some(limits::OPEN_REQUESTS));
    assert!(inventory.gaps > 0);
}

#[test]
fn misuse_is_an_error_and_never_a_broken_log() {
    let other = Logger::builder().writer(io::sink()).unwrap();
    let misuses: [&dyn Fn(&Logger); 3] = [
        &|logger| logger.complete(other.start(Request::flush()), Ok(())),
        &|logger| {
            logger.complete_with(logger.start(Request::read(0, 2)), Completion::read(&[1; 3]))
        },
        &|logger| {
            logger
                .complete_with(logger.start(Request::write(0, &[1; 3])), Completion::read(&[1; 3]))
        },
    ];
    for (misuse, events) in misuses.into_iter().zip([0, 2, 2]) {
        let out = SharedBytes::default();
        let logger = Logger::builder().read_payload(Payload::Data).writer(out.clone()).unwrap();
        misuse(&logger);
        assert_eq!(logger.close().unwrap_err().kind(), ErrorKind::Invalid);
        let mut logged = events_of(&out.bytes());
        assert!(logged.pop().unwrap().starts_with("Doubt"));
        assert_eq!(logged.len(), events);
    }
}
