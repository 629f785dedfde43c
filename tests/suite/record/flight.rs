//! Recording for a long time in bounded space: rotation and the ring.

use iolog::{
    Body, Context, Disk, Errno, Flags, Logged, Logger, MemDisk, Mode, Payload, Reader, Request,
    Segments, Source,
};
use iolog_tests::scratch::wait_for;

use crate::logging::logger_modes::log_random_events;
use crate::record::commands::{connect, serve, stop};
use crate::support::{describe_all, scratch};

#[test]
fn segments_read_back_as_one_log_and_each_by_itself() {
    for (seed, mode) in [(1, Mode::Direct), (2, Mode::Background)] {
        let scratch = scratch();
        let builder =
            Logger::builder().mode(mode).write_payload(Payload::Data).read_payload(Payload::Digest);
        let logger = builder.rotate(20_000, usize::MAX).create(scratch.path("log")).unwrap();
        let mut expected = log_random_events(&logger, seed, 2000, 3000);
        logger.close().unwrap();
        assert!(scratch.names().len() > 5);
        for name in scratch.names() {
            scratch.ok(&format!("iolog check {name}"));
            assert!(scratch.read(&name).len() < 30_000);
        }
        let mut events =
            describe_all(&mut Segments::open(scratch.path("log")).unwrap().unwrap()).unwrap();
        // Each segment repeats them.
        for all in [&mut events, &mut expected] {
            all.retain(|event| !event.starts_with("Context"));
        }
        assert!(events == expected);
        scratch.ok("iolog check log");
    }
}

#[test]
fn the_newest_segments_are_kept_and_know_the_disk_and_the_contexts() {
    let scratch = scratch();
    let logger = Logger::builder()
        .mode(Mode::Direct)
        .write_payload(Payload::Data)
        .rotate(10_000, 3)
        .create(scratch.path("log"))
        .unwrap();
    let disk = Logged::new(MemDisk::new(4096), logger.clone());
    let flags = Flags::NONE.with_origin(Some(logger.context(Context::default())));
    disk.resize(8192, flags).unwrap();
    (1..=30).for_each(|byte| disk.write_at(4096, &[byte; 4096], flags).unwrap());
    logger.close().unwrap();
    assert_eq!(scratch.names(), ["log.000009", "log.000010", "log.000011"]);
    let lines = scratch.ok("iolog dump log --json").json_lines();
    assert_eq!(
        (&lines[0]["disk_size"], [&lines[1]["event"], &lines[2]["event"]] == ["gap", "context"]),
        (&8192.into(), true)
    );
    scratch.run("iolog replay log copy.raw").status(1).says("not exact");
    assert_eq!(scratch.read("copy.raw"), crate::logging::disks::contents(disk.inner()));
    scratch.run("iolog replay log ./log").status(2).says("log being read");
    scratch.run("iolog convert log log.000010 --force").status(2).says("log being read");
}

#[test]
fn numbering_ids_and_times_go_on_after_a_restart_and_a_gap_marks_it() {
    let scratch = scratch();
    for is_killed in [true, false] {
        let (recorder, uri) =
            serve(&scratch, "--size 1M -o log --rotate 64k --keep 100 --mode direct --socket sock");
        let client = connect(&uri);
        (0..5).for_each(|_| client.write_at(0, &[1; 32_768], Flags::NONE).unwrap());
        if !is_killed {
            stop(recorder).status(0);
        }
    }
    assert_eq!(
        scratch.names()[1..],
        (1..=6).map(|number| format!("log.{number:06}")).collect::<Vec<_>>()
    );
    let mut segments = Segments::open(scratch.path("log")).unwrap().unwrap();
    let (mut seen, mut latest_ns) = (Vec::new(), None);
    while let Some(event) = segments.next_event().unwrap() {
        match event.body {
            Body::Start(start) => {
                assert!(std::mem::replace(&mut latest_ns, event.time_ns) < event.time_ns);
                seen.push(start.id);
            }
            Body::Gap(_) => seen.push(0),
            _ => {}
        }
    }
    assert_eq!(seen, [1, 2, 3, 4, 5, 0, 6, 7, 8, 9, 10]);
    std::fs::remove_file(scratch.path("log.000005")).unwrap();
    assert_eq!(scratch.ok("iolog info log --json").json()["gaps"], 2);
}

#[test]
fn a_ring_is_saved_on_sigusr1_without_stopping() {
    let scratch = scratch();
    let (recorder, uri) =
        serve(&scratch, "--size 1M -o log --mode ring --ring-size 64k --socket sock");
    let client = connect(&uri);
    (0..100).for_each(|block| client.write_at(block * 4096, &[1; 4096], Flags::NONE).unwrap());
    recorder.signal("USR1");
    wait_for("the save", || recorder.printed()[1].contains("saved"));
    client.flush(Flags::NONE).unwrap();
    stop(recorder).status(0).says("log.2");
    assert!(
        !scratch
            .ok("iolog dump log")
            .says("events lost")
            .says("write 405504+4096")
            .stdout
            .contains("flush")
    );
    scratch.ok("iolog dump log.2").says("flush ok");
    assert!(scratch.read("log").len() < 80_000);
}

#[test]
fn a_ring_is_saved_when_a_request_fails_but_not_for_each_of_many() {
    let scratch = scratch();
    let builder = Logger::builder()
        .mode(Mode::Ring)
        .buffer_bytes(1000)
        .disk_size_bytes(1)
        .save_on_failure(true);
    let logger = builder.create(scratch.path("log")).unwrap();
    logger.complete(logger.start(Request::resize(4096)), Ok(()));
    (0..1000).for_each(|_| logger.complete(logger.start(Request::flush()), Ok(())));
    (0..1000).for_each(|_| logger.complete(logger.start(Request::flush()), Err(Errno::EIO)));
    assert_eq!(scratch.names(), ["log"]);
    assert_eq!(Reader::open(scratch.path("log")).unwrap().header().disk_size_bytes, Some(4096));
    assert_eq!(scratch.ok("iolog info log --json").json()["failed"], 1);
}
