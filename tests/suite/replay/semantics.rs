//! What a replay applies, what it judges and what it says.

use iolog::{Completion, Disk, Errno, Flags, Logger, MemDisk, Payload, Request};
use iolog_replay::{Options, Pace, Target};
use serde_json::{Value, json};

use crate::logging::disks::contents;
use crate::support::{SharedBytes, jsonl, prepare, scratch};

/// Four bytes of 1, 2 and 3.
const DATA: [(&str, &str); 3] =
    [("ONES", "AQEBAQ=="), ("TWOS", "AgICAg=="), ("THREES", "AwMDAw==")];

fn log(lines: &str) -> String {
    jsonl(&DATA.iter().fold(format!("header disk_size=8\n{lines}"), |text, (name, data)| {
        text.replace(name, &format!("data=\"{data}\""))
    }))
}

/// The image and the summary.
fn replay(lines: &str, flags: &str, status: i32) -> (Vec<u8>, Value) {
    let scratch = scratch();
    scratch.write("log", log(lines));
    let summary =
        scratch.run(&format!("iolog replay log disk.raw --json {flags}")).status(status).json();
    (scratch.read("disk.raw"), summary)
}

#[test]
fn failed_requests_are_skipped_and_unfinished_and_short_ones_applied() {
    let lines = "start 1 write offset=0 ONES; complete 1 error=5; start 2 write offset=2 TWOS; complete 2 transferred=1
        start 3 write offset=4 THREES; start 4 read offset=100 length=1; complete 4 error=22";
    let (image, summary) = replay(lines, "", 0);
    assert_eq!(image, [0, 0, 2, 0, 3, 3, 3, 3]);
    assert_eq!(
        json!([summary["requests"], summary["skipped"]["failed"], summary["unfinished"]]),
        json!([2, 2, 1])
    );
    assert_eq!(replay(lines, "--include-failed", 0).0, [1, 1, 2, 1, 3, 3, 3, 3]);
    assert_eq!(replay(lines, "--skip write,flush", 0).0, [0; 8]);
}

#[test]
fn racing_writes_are_applied_in_start_order_and_counted() {
    let (image, summary) = replay(
        "start 1 write offset=0 ONES; start 2 write offset=2 TWOS; complete 2; complete 1",
        "",
        0,
    );
    assert_eq!((image, &summary["races"]), (vec![1, 1, 2, 2, 2, 2, 0, 0], &json!(1)));
}

#[test]
fn a_mismatch_names_the_read_the_byte_and_both_values() {
    let scratch = scratch();
    scratch.write("log", log(r#"start 1 write offset=4 ONES; complete 1; start 9 read offset=4 length=4; complete 9 data="AQEHAQ==""#));
    let text = "request 9 (read 4+4, event 2) differs at byte 6: expected 07 01, found 01 01";
    assert_eq!(
        scratch.run("iolog replay log disk.raw --json").status(1).says(text).json()["mismatches"],
        1
    );
}

#[test]
fn undefined_bytes_are_not_judged_and_all_others_are() {
    let read = "start 9 read offset=0 length=4; complete 9 THREES";
    let redone = "start 5 write offset=3 ONES; complete 5";
    for before in [
        "start 1 discard ranges=[[0,4]]; complete 1",
        "start 1 write offset=0 ONES; start 2 write offset=0 TWOS; complete 1; complete 2",
        "start 1 write offset=0 ONES; complete 1 error=5",
        "start 1 write offset=0 length=4; complete 1",
        "gap",
        "start 1 write offset=0 ONES; gap; complete 1",
    ] {
        assert_eq!(replay(&format!("{before}; {read}"), "", 0).1["unjudged_reads"], 1, "{before}");
        let summary = replay(&format!("{before}; {redone}; {read}"), "", 1).1;
        assert_eq!(summary["first_mismatches"][0]["difference"]["offset"], 3, "{before}");
    }
    for (lines, flags) in [
        (format!("start 1 write offset=0 ONES; {read}"), ""),
        ("start 9 read offset=0 length=4; start 1 write offset=0 ONES; complete 1; complete 9 THREES".into(), ""),
        (format!("start 1 write offset=0 THREES; complete 1; {read}"), "--skip write"),
        (format!("start 1 write offset=0 THREES; complete 1; {read}"), "--from event:2"),
        ("start 9 read offset=0 length=4; start 1 write offset=0 THREES; complete 1; complete 9 THREES".into(), "--until event:0"),
    ] {
        assert_eq!(replay(&lines, flags, 0).1["unjudged_reads"], 1, "{lines} {flags}");
    }
    assert!(replay("gap lost=3", "", 0).1["warnings"][0].as_str().unwrap().contains("not exact"));
}

#[test]
fn a_missing_image_gets_the_chosen_the_recorded_or_the_touched_size() {
    let scratch = scratch();
    let requests = "start 1 write_zeroes offset=5000 length=24; complete 1; start 2 read offset=9000 length=1; complete 2 error=22";
    scratch.write("sized", jsonl(&format!("header disk_size=1099511627776; {requests}")));
    scratch.write("unsized", jsonl(requests));
    for (index, (arguments, size_bytes)) in
        [("sized", 1 << 40), ("sized --size 8k", 8192), ("unsized", 5024)].into_iter().enumerate()
    {
        scratch.ok(&format!("iolog replay {arguments} {index}.raw"));
        let metadata = scratch.path(&format!("{index}.raw")).metadata().unwrap();
        assert_eq!(metadata.len(), size_bytes);
        assert!(std::os::unix::fs::MetadataExt::blocks(&metadata) < 100);
    }
    assert_eq!(
        replay("start 1 write offset=6 ONES; complete 1", "", 0).0,
        [0, 0, 0, 0, 0, 0, 1, 1, 1, 1]
    );
}

#[test]
fn made_up_data_does_not_compress_and_differs_in_every_block() {
    let scratch = scratch();
    scratch.write(
        "log",
        jsonl("start 1 write offset=0 length=20971520; start 2 write offset=20971520 length=4096"),
    );
    scratch.ok("iolog replay log disk.raw").says("made up");
    let image = scratch.read("disk.raw");
    assert_eq!(
        image.chunks(512).collect::<std::collections::HashSet<_>>().len(),
        image.len() / 512
    );
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    std::io::copy(&mut &image[..1 << 20], &mut gzip).unwrap();
    assert!(gzip.finish().unwrap().len() >= 1 << 20);
    scratch.ok("iolog replay log disk.raw --fill zero");
    assert!(scratch.read("disk.raw") == vec![0; image.len()]);
}

#[test]
fn offsets_can_be_wrapped_scaled_and_aligned() {
    let far = "start 1 write offset=22 data=\"AQIDBA==\"; complete 1; start 2 read offset=0 length=4; complete 2 THREES";
    assert_eq!(replay(far, "--wrap", 0).0, [3, 4, 0, 0, 0, 0, 1, 2]);
    assert_eq!(replay(far, "--scale 7 --size 8", 0).0, [0, 0, 1, 2, 3, 4, 0, 0]);
    assert_eq!(replay(far, "--scale 7 --align 8 --size 8", 0).0, [1, 2, 3, 4, 0, 0, 0, 0]);
}

#[test]
fn a_prefill_writes_what_will_be_read_and_holes_are_pointed_out() {
    let scratch = scratch();
    scratch.write(
        "log",
        jsonl("header disk_size=65536; start 1 read offset=8192 length=4096; complete 1"),
    );
    scratch.ok("iolog replay log disk.raw").says("1 of 1 reads found zeros");
    assert!(!scratch.ok("iolog replay log disk.raw --prefill").stdout.contains("found zeros"));
    let written =
        scratch.read("disk.raw").chunks(4096).map(|block| block != [0; 4096]).collect::<Vec<_>>();
    assert_eq!(written, (0..16).map(|block| block == 2).collect::<Vec<_>>());
}

/// A write that fails and a read, both of which end only after more than the look-ahead.
fn far_log() -> Vec<u8> {
    let out = SharedBytes::default();
    let builder = Logger::builder().write_payload(Payload::Data).read_payload(Payload::Data);
    let logger = builder.compression(iolog::Compression::Lz4).writer(out.clone()).unwrap();
    let (write, read) =
        (logger.start(Request::write(0, &[9; 4])), logger.start(Request::read(4, 4)));
    (0..20).for_each(|index| {
        logger.complete(logger.start(Request::write(4096 + index, &vec![1; 1 << 20])), Ok(()))
    });
    logger.complete(write, Err(Errno::EIO));
    logger.complete_with(read, Completion::read(&[0; 4]));
    drop(logger);
    out.bytes()
}

#[test]
fn a_far_outcome_is_known_from_a_file_and_reported_from_a_pipe() {
    for scan in [true, false] {
        let replay =
            prepare(far_log(), scan, Options::new().pace(Pace::Max).new_target(true)).unwrap();
        let disk = MemDisk::new(replay.new_target_size_bytes());
        let summary = replay.onto(Target::disk(&disk)).unwrap().run().unwrap();
        assert_eq!(
            (disk.size_bytes(), contents(&disk)[0]),
            ((1 << 20) + 4096 + 19, if scan { 0 } else { 9 })
        );
        assert_eq!(summary.warnings.iter().any(|warning| warning.contains("not exact")), !scan);
        assert_eq!((summary.verified_reads, summary.requests), (1, if scan { 21 } else { 22 }));

        disk.write_at(5, &[1], Flags::NONE).unwrap();
        let replay = prepare(far_log(), scan, Options::new().pace(Pace::Max)).unwrap();
        assert_eq!(
            replay.onto(Target::disk(&disk)).unwrap().run().unwrap().first_mismatches[0]
                .difference
                .offset_bytes(),
            5
        );
    }
}

#[test]
fn trouble_far_into_a_pipe_says_how_much_was_written() {
    let (scratch, mut log) = (scratch(), far_log());
    scratch.write("log", &log);
    scratch
        .pipe("log", "iolog replay - a.raw --until mark:none")
        .status(2)
        .says("no mark")
        .says("bytes written");
    *log.last_mut().unwrap() ^= 1;
    scratch.write("log", &log);
    scratch
        .pipe("log", "iolog replay - b.raw")
        .status(2)
        .says("damage")
        .says("20971524 bytes written");
}

#[test]
fn a_huge_read_is_judged_in_pieces_and_counted_once() {
    for payload in [Payload::Data, Payload::Digest] {
        let (out, data) = (
            SharedBytes::default(),
            (0..9u32 << 20).map(|at| (at % 251) as u8).collect::<Vec<_>>(),
        );
        let logger = Logger::builder().read_payload(payload).writer(out.clone()).unwrap();
        logger.complete_with(
            logger.start(Request::read(100, data.len() as u64)),
            Completion::read(&data),
        );
        drop(logger);
        let disk = MemDisk::new(10 << 20);
        disk.write_at(100, &data, Flags::NONE).unwrap();
        let run = || {
            prepare(out.bytes(), true, Options::new())
                .unwrap()
                .onto(Target::disk(&disk))
                .unwrap()
                .run()
                .unwrap()
        };
        assert_eq!((run().verified_reads, run().requests), (1, 1));
        [3 << 20, 7 << 20]
            .into_iter()
            .for_each(|at| disk.write_at(at, &[255], Flags::NONE).unwrap());
        let summary = run();
        assert_eq!((summary.mismatches, summary.verified_reads), (1, 0));
        assert_eq!(summary.first_mismatches[0].difference.offset_bytes(), 3 << 20);
    }
}

#[test]
fn a_replay_goes_on_from_where_one_with_racing_sizes_stopped() {
    let scratch = scratch();
    for (first, second, size_bytes) in
        [("write offset=4 ONES", "resize size=2", 2), ("resize size=2", "write offset=1 ONES", 5)]
    {
        scratch.write(
            "log",
            log(&format!(
                "start 1 {first}; start 2 {second}; complete 2; complete 1; start 3 flush"
            )),
        );
        scratch.ok(&format!("iolog replay log {size_bytes}.raw --until event:3"));
        scratch.ok(&format!("iolog replay log {size_bytes}.raw --from event:4"));
        assert_eq!(scratch.read(&format!("{size_bytes}.raw")).len(), size_bytes);
        for from in [2, 4] {
            assert_eq!(
                scratch.ok(&format!("iolog dump log --json --from event:{from}")).json_lines()[0]["disk_size"],
                size_bytes
            );
        }
    }
}

#[test]
fn thousands_of_overlapping_open_requests_are_races_and_leave_no_false_mismatch() {
    let starts: String =
        (0..3000).map(|id| format!("start {id} write_zeroes offset={id} length=3000;")).collect();
    let (_, summary) = replay(
        &format!("{starts} start 5000 read offset=5990 length=4; complete 5000 THREES"),
        "--size 6000 --engine sync",
        0,
    );
    assert_eq!([&summary["races"], &summary["unjudged_reads"]], [2999, 1]);
}
