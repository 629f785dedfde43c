//! What lets a virtual machine monitor leave its logger on.

use std::io::{self, IoSlice, IoSliceMut, Write};
use std::sync::mpsc;

use iolog::{
    Body, Buffer, Completion, Content, Disk, Flags, GuestBuffer, Logged, Logger, MemDisk, Mode,
    Payload, Reader, Request, Source,
};
use vm_memory::{Bytes, GuestAddress, GuestMemoryMmap};

use crate::support::{SharedBytes, scratch};

/// Runs `work` in each mode, and gives the events in short. They must be the same in all.
fn logged(work: impl Fn(&Logger)) -> Vec<String> {
    let all = [Mode::Background, Mode::Direct, Mode::Memory, Mode::Ring].map(|mode| {
        let out = SharedBytes::default();
        let builder =
            Logger::builder().mode(mode).write_payload(Payload::Data).read_payload(Payload::Data);
        let logger = builder.writer(out.clone()).unwrap();
        work(&logger);
        logger.close().unwrap();
        let log = out.bytes();
        let (mut reader, mut events) = (Reader::new(&log[..]).unwrap(), Vec::<String>::new());
        while let Some(event) = reader.next_event().unwrap() {
            let data = if let Content::Data(data) = event.content() {
                format!(" {data:?}")
            } else {
                String::new()
            };
            events.push(match event.body {
                Body::Start(start) => format!("{} {}{data}", start.id, start.op),
                Body::Complete(end) => format!(
                    "{} {}{data}",
                    end.id,
                    end.status.map_or_else(|errno| errno.to_string(), |()| "ok".into())
                ),
                body => body.kind().to_string(),
            });
        }
        // A mode may join the gaps of one pause.
        events.dedup();
        events
    });
    assert!(all.iter().all(|events| *events == all[0]), "{all:#?}");
    all[0].clone()
}

#[test]
fn a_pause_is_a_gap_and_what_was_logged_still_completes() {
    let events = logged(|logger| {
        let before = logger.start(Request::flush());
        logger.set_enabled(false);
        let during = logger.start(Request::write(0, &[1]));
        assert_eq!((during.id(), logger.is_enabled()), (None, false));
        logger.complete(before, Ok(()));
        logger.set_enabled(true);
        logger.complete(logger.start(Request::flush()), Ok(()));
        logger.complete(during, Ok(()));
    });
    assert_eq!(events, ["1 flush", "gap", "1 ok", "gap", "2 flush", "2 ok", "0 ok", "gap"]);
}

#[test]
fn whatever_is_logged_in_a_pause_stands_between_gaps() {
    let events = logged(|logger| {
        let before = logger.start(Request::flush());
        logger.set_enabled(false);
        logger.mark("a").unwrap();
        logger.complete(before, Ok(()));
    });
    assert_eq!(events, ["1 flush", "gap", "mark", "gap", "1 ok", "gap"]);
}

#[test]
fn a_write_that_outlasts_its_pause_makes_no_read_stale() {
    let scratch = scratch();
    let builder = Logger::builder().write_payload(Payload::Data).read_payload(Payload::Data);
    let logger = builder.create(scratch.path("log")).unwrap();
    logger.set_enabled(false);
    let unseen = logger.start(Request::write(0, &[2; 512]));
    logger.set_enabled(true);
    logger.complete(logger.start(Request::write(0, &[1; 512])), Ok(()));
    logger.complete_with(logger.start(Request::read(0, 512)), Completion::read(&[2; 512]));
    logger.complete(unseen, Ok(()));
    logger.close().unwrap();
    assert_eq!(scratch.ok("iolog lint log --json").json()["errors"], 0);
}

#[test]
fn requests_and_completions_cross_threads_but_a_plain_callback_is_not_called_there() {
    let events = logged(|logger| {
        let fill = |data: &mut [u8]| data.fill(3);
        let writes = [Request::write(0, &[1]), Request::write(0, Buffer::callback(1, &fill))];
        let (token, read) = (logger.start(Request::read(0, 1)), Completion::read(&[7]));
        let work = move || {
            logger.complete_with(token, read);
            writes.into_iter().for_each(|write| logger.complete(logger.start(write), Ok(())));
        };
        std::thread::scope(|scope| _ = scope.spawn(work));
    });
    assert_eq!(
        events,
        ["1 read 0+1", "1 ok [7]", "2 write 0+1 [1]", "2 ok", "doubt", "3 write 0+1", "3 ok"]
    );
}

#[test]
fn a_read_whose_callback_panics_is_abandoned() {
    let events = logged(|logger| {
        let read = Completion::read(Buffer::try_callback(1, &|_| panic!("as the test wants")));
        let work = move || logger.complete_with(logger.start(Request::read(0, 1)), read);
        std::thread::scope(|scope| scope.spawn(work).join().unwrap_err());
    });
    assert_eq!(events, ["1 read 0+1", "1 abandoned"]);
}

#[test]
fn a_cancelled_request_is_no_failure_that_saves_a_ring() {
    let scratch = scratch();
    let builder = Logger::builder().mode(Mode::Ring).save_on_failure(true);
    let logger = builder.create(scratch.path("log")).unwrap();
    logger.cancel(logger.start(Request::flush()));
    assert_eq!(logger.last_save(), None);
    logger.complete(logger.start(Request::flush()), Err(iolog::Errno::EIO));
    assert_eq!(logger.last_save(), Some(scratch.path("log")));
}

#[test]
fn a_request_ends_when_it_is_cancelled_or_its_token_is_dropped() {
    let events = logged(|logger| {
        logger.cancel(logger.start(Request::write(0, &[1])));
        let token = logger.start(Request::write(0, &[2]));
        std::thread::spawn(move || drop(token)).join().unwrap();
        let counters = logger.counters();
        assert_eq!(
            [
                counters.requests,
                counters.open_requests,
                counters.abandoned_requests,
                counters.written_bytes
            ],
            [2, 0, 1, 2]
        );
    });
    assert_eq!(events, ["1 write 0+1 [1]", "1 ECANCELED", "2 write 0+1 [2]", "2 abandoned"]);
}

#[test]
fn abandoned_requests_race_with_nothing_and_never_fill_the_log() {
    let scratch = scratch();
    let logger =
        Logger::builder().write_payload(Payload::Data).create(scratch.path("log")).unwrap();
    drop(logger.start(Request::write(0, &[1])));
    logger.complete(logger.start(Request::write(0, &[2]).flags(Flags::FUA)), Ok(()));
    logger.close().unwrap();
    let lint = scratch.ok("iolog lint log --json").json();
    assert_eq!(
        lint["counts"],
        serde_json::json!([{"kind": "unfinished", "severity": "warning", "count": 1}])
    );
    for command in ["info", "stats"] {
        let counts = scratch.ok(&format!("iolog {command} log --json")).json();
        assert_eq!([&counts["unfinished"], &counts["failed"]], [1, 0], "{command}");
    }

    let logger = Logger::builder().writer(io::sink()).unwrap();
    (0..iolog::limits::OPEN_REQUESTS + 1).for_each(|_| drop(logger.start(Request::flush())));
    assert!(logger.start(Request::flush()).id().is_some() && logger.close().is_ok());
}

#[test]
fn a_batch_is_logged_in_its_order() {
    let events = logged(|logger| {
        let mut tokens = Vec::new();
        logger.start_batch([Request::write(0, &[1]), Request::read(8, 1)], &mut tokens);
        logger.complete_batch(
            tokens.into_iter().rev().zip([Completion::read(&[7]), Completion::new(Ok(()))]),
        );
    });
    assert_eq!(events, ["1 write 0+1 [1]", "2 read 8+1", "2 ok [7]", "1 ok"]);
}

#[test]
fn a_vectored_request_is_one_request() {
    let events = logged(|logger| {
        let (disk, mut front, mut back) =
            (Logged::new(MemDisk::new(8), logger.clone()), [0; 1], [0; 2]);
        disk.write_vectored_at(1, &[IoSlice::new(&[1, 2]), IoSlice::new(&[3])], Flags::NONE)
            .unwrap();
        disk.read_vectored_at(
            1,
            &mut [IoSliceMut::new(&mut front), IoSliceMut::new(&mut back)],
            Flags::NONE,
        )
        .unwrap();
        assert_eq!((front, back), ([1], [2, 3]));
    });
    assert_eq!(events, ["1 write 1+3 [1, 2, 3]", "1 ok", "2 read 1+3", "2 ok [1, 2, 3]"]);
}

#[test]
fn a_payload_that_cannot_be_fetched_is_missing_and_not_zeros() {
    let memory = GuestMemoryMmap::<()>::from_ranges(&[(GuestAddress(0), 4096)]).unwrap();
    memory.write_slice(&[1, 2, 3, 4], GuestAddress(4092)).unwrap();
    let events = logged(|logger| {
        let write =
            |data: Buffer<'_>| logger.complete(logger.start(Request::write(0, data)), Ok(()));
        write(
            (&GuestBuffer::new(&memory, &[(GuestAddress(4095), 1), (GuestAddress(4092), 2)]))
                .into(),
        );
        write((&GuestBuffer::new(&memory, &[(GuestAddress(4095), 2)])).into());
        write(Buffer::try_callback(2, &|_| Err(io::ErrorKind::InvalidInput.into())));
        assert_eq!(logger.counters().missing_payloads, 2);
    });
    assert_eq!(
        events,
        ["1 write 0+3 [4, 1, 2]", "1 ok", "doubt", "2 write 0+2", "2 ok", "3 write 0+2", "3 ok"]
    );
}

/// Takes nothing until its channel is closed.
struct Stuck(mpsc::Receiver<()>);

impl Write for Stuck {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.0.recv().unwrap_err();
        Ok(data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_logger_that_never_waits_drops_what_a_stuck_disk_cannot_take() {
    let (hold, held) = mpsc::channel();
    let builder = Logger::builder().never_wait().stall_limit(std::time::Duration::from_secs(3600));
    let logger =
        builder.buffer_bytes(64 << 10).write_payload(Payload::Data).writer(Stuck(held)).unwrap();
    let working = std::thread::spawn(move || {
        (0..1000)
            .for_each(|_| logger.complete(logger.start(Request::write(0, &[1; 4096])), Ok(())));
        logger
    });
    iolog_tests::scratch::wait_for("the requests", || working.is_finished());
    let logger = working.join().unwrap();
    drop(hold);
    let counters = logger.counters();
    assert!(
        counters.lost_events > 0 && counters.lost_events == 2 * (1000 - counters.requests),
        "{counters:?}"
    );
    logger.close().unwrap();
}

#[test]
fn the_counters_know_the_size_of_the_log() {
    let scratch = scratch();
    let logger = Logger::builder().create(scratch.path("log")).unwrap();
    logger.complete(logger.start(Request::read(0, 4096)), Ok(()));
    logger.close().unwrap();
    assert_eq!(
        (logger.counters().read_bytes, logger.counters().log_bytes),
        (4096, scratch.read("log").len() as u64)
    );
}
