//! Every command agrees on a disk's size, and on how a request at the edge of a part ended.

use iolog::{Completion, Errno, Logger, Mode, Reader, Request, Source};
use rand::RngExt;
use serde_json::json;

use crate::support::{jsonl, rng, scratch};

#[test]
fn a_segment_or_a_ring_begins_with_the_size_that_writes_left() {
    let scratch = scratch();
    let builder = || Logger::builder().disk_size_bytes(100);
    let rotated = builder().mode(Mode::Direct).rotate(4096, 99).create(scratch.path("rotated"));
    let ring = builder().mode(Mode::Ring).buffer_bytes(4096).create(scratch.path("ring"));
    for (logger, name) in [(rotated.unwrap(), "rotated.000002"), (ring.unwrap(), "ring")] {
        let start = |offset_bytes| logger.start(Request::write(offset_bytes, &[1; 10]));
        logger.complete(start(200), Ok(()));
        logger.complete_with(start(300), Completion::new(Ok(())).transferred(5));
        logger.complete(start(400), Err(Errno::EIO));
        logger.complete(logger.start(Request::resize(7)), Err(Errno::EIO));
        (0..2000).for_each(|_| logger.complete(logger.start(Request::flush()), Ok(())));
        logger.close().unwrap();
        assert_eq!(Reader::open(scratch.path(name)).unwrap().header().disk_size_bytes, Some(305));
    }
}

#[test]
fn a_part_begins_with_the_size_that_start_order_gives() {
    for seed in 0..300 {
        let (mut rng, mut lines, mut open) =
            (rng(seed), "header disk_size=50;".to_owned(), Vec::new());
        let mut size_bytes = 50u64;
        for id in 0..12 {
            let (at, fails) = (rng.random_range(0..100), rng.random_bool(0.3));
            let (mut ending, moved) =
                (format!("complete {id} error={}", u8::from(fails)), rng.random_range(0..=10));
            if rng.random_bool(0.3) {
                lines += &format!("start {id} resize size={at};");
                size_bytes = if fails { size_bytes } else { at };
            } else {
                lines += &format!("start {id} write offset={at} length=10;");
                ending += &format!(" transferred={moved}");
                size_bytes = size_bytes.max(if fails || moved == 0 { 0 } else { at + moved });
            }
            open.push(ending + ";");
            while !open.is_empty() && (id == 11 || rng.random_bool(0.4)) {
                lines += &open.swap_remove(rng.random_range(0..open.len()));
            }
        }
        let log = std::io::Cursor::new(jsonl(&format!("{lines} mark cut")));
        let (mut trace, mut part) =
            (iolog_formats::Trace::options().read(log, "log").unwrap(), Vec::new());
        let window = iolog::Window::new("mark:cut".parse().ok(), None);
        let conversion = iolog_formats::Conversion::default().window(window);
        conversion
            .run(&mut trace, |header| iolog_formats::Format::Native.writer(&mut part, header))
            .unwrap();
        assert_eq!(
            Reader::new(&part[..]).unwrap().header().disk_size_bytes,
            Some(size_bytes),
            "{lines}"
        );
    }
}

#[test]
fn a_failed_write_is_no_growth() {
    let scratch = scratch();
    let lines =
        r#"header disk_size=512; start 1 write offset=1024 data="eA=="; complete 1 error=28"#;
    scratch.write("log", jsonl(&format!("{lines}; start 2 resize size=2048; complete 2")));
    assert_eq!(scratch.ok("iolog blame log 600 --json").json()["history"][0]["id"], 2);
    scratch.write("log", jsonl(&format!("{lines}; start 2 resize size=512; complete 2")));
    for format in ["logwrites", "vdiolog"] {
        scratch.ok(&format!("iolog convert log out.{format}"));
    }
}

#[test]
fn a_shrunk_log_does_not_lean_on_a_failed_resize() {
    let scratch = scratch();
    scratch.write("log", jsonl("header disk_size=512; start 1 resize size=4096; complete 1
        start 2 resize size=4096; complete 2 error=28; start 3 read offset=1024 length=512; complete 3"));
    scratch.write(
        "check",
        "! ($IOLOG dump $1 --failed | grep -q resize && $IOLOG dump $1 | grep -q read)",
    );
    let shrunk = scratch.ok("iolog shrink log -o small --json -- sh check {}").json();
    assert_eq!(shrunk["requests"], 3);
    scratch.ok("iolog replay small disk.raw");
}

#[test]
fn a_part_replays_as_the_whole_does_up_to_the_same_point() {
    let scratch = scratch();
    scratch.write(
        "log",
        jsonl(
            r#"header disk_size=12; start 1 write offset=0 data="AQID"
        start 2 write offset=4 data="BAUG"; start 3 write offset=8 data="BwgJ"; mark cut
        start 4 write offset=3 data="AQ=="; complete 4 error=5
        complete 3; complete 1 error=5; complete 2 transferred=1"#,
        ),
    );
    scratch.ok("iolog replay log whole.raw --until mark:cut");
    scratch.ok("iolog convert log part --until mark:cut");
    scratch.ok("iolog replay part part.raw");
    assert_eq!(scratch.read("whole.raw"), [0, 0, 0, 0, 4, 0, 0, 0, 7, 8, 9, 0]);
    assert_eq!(scratch.read("part.raw"), scratch.read("whole.raw"));
    assert_eq!(
        scratch.ok("iolog dump log --until mark:cut").says("still open").stdout.lines().count(),
        4
    );

    scratch.write(
        "log",
        jsonl("header disk_size=4; start 1 resize size=9; mark cut; complete 1 error=28"),
    );
    scratch.ok("iolog convert log later --from mark:cut");
    scratch.ok("iolog info later").says("the disk had 4 bytes there");
}

#[test]
fn a_request_that_is_replayed_in_pieces_has_one_latency() {
    let scratch = scratch();
    scratch.write(
        "log",
        jsonl("start 1 write offset=768 length=512 time_ns=0; complete 1 time_ns=700"),
    );
    let summary = scratch.ok("iolog replay log disk.raw --size 1024 --wrap --json").json();
    let write = &summary["operations"]["write"];
    assert_eq!(
        [&write["replayed_latency_ns"]["count"], &write["recorded_latency_ns"]["max"]],
        [&json!(1), &json!(700)],
        "{summary}"
    );
}
