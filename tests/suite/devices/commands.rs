//! Each command handles a log of two disks, or asks which is meant.

use iolog::{Disk, Flags, Logged, Logger, MemDisk, Mode, Payload};
use serde_json::json;

use super::{DISK_BYTES, log_commit};
use crate::support::{jsonl, scratch};

const BOTH: &str = "--image wal=wal.raw --image data=data.raw";

#[test]
fn both_disks_replay_and_verify_by_name() {
    let scratch = scratch();
    let [wal, data] = log_commit(&scratch, "log", true);
    for engine in ["sync", "threads"] {
        let line =
            format!("iolog replay log {BOTH} --engine {engine} --json --record again.log --force");
        assert_eq!(scratch.ok(&line).json()["verified_reads"], 2);
        assert_eq!([scratch.read("wal.raw"), scratch.read("data.raw")], [&wal[..], &data]);
    }
    scratch.ok("iolog info again.log").says("data: size 65536 (64");
    scratch.ok(&format!("iolog verify log {BOTH}"));
    scratch.ok(&format!("iolog verify log {BOTH} --until mark:committing"));
    let swapped = scratch
        .run("iolog verify log --image wal=data.raw --image data=data.raw --json")
        .status(1)
        .json();
    assert_eq!(swapped["differences"][0]["device"], "wal");
    scratch.pipe("log", "iolog replay - --image data=d.raw --image wal=w.raw").status(0);
    assert_eq!(scratch.read("d.raw"), data);
    scratch.ok("iolog replay log only.raw --device data");
    assert_eq!(scratch.read("only.raw"), data);
}

#[test]
fn images_that_do_not_fit_the_disks_are_refused_and_none_is_made() {
    let scratch = scratch();
    log_commit(&scratch, "log", true);
    for (images, cause) in [
        (
            "one.raw",
            "2 devices: data (3 requests), wal (3 requests); choose one with --device, or give --image",
        ),
        ("--image wal=wal.raw", "2 disks (wal, data), and \"data\" has no image"),
        ("--image wal=wal.raw --image wal=other.raw", "\"wal\" is given twice"),
        ("--image wal=wal.raw --image dat=data.raw", "none is called \"dat\""),
        ("--image wal=same.raw --image data=same.raw", "same.raw"),
        ("--image wal.raw", "is not NAME=PATH"),
        ("one.raw --device root", "it has no device \"root\"; it has wal, data"),
    ] {
        scratch.run(&format!("iolog replay log {images}")).status(2).says(cause);
        assert_eq!(scratch.names(), ["log"], "{images}");
    }
}

#[test]
fn combined_disks_lie_side_by_side_or_on_top_of_each_other() {
    let scratch = scratch();
    let images = log_commit(&scratch, "log", true);
    scratch
        .ok("iolog replay log both.raw --combine concat")
        .says("data lies at 65536+65536")
        .says("2 verified");
    assert_eq!(scratch.read("both.raw"), images.concat());
    scratch.ok("iolog replay log over.raw --combine overlay").says("0 verified, 0 mismatched");
    assert_eq!(scratch.read("over.raw"), [&images[0][..512], &images[1][512..]].concat());

    let shrinking = r#"device name="a" disk_size=8; device name="b" disk_size=2
        start 1 write device="a" offset=4 data="AQEBAQ=="; complete 1; start 2 write device="b" offset=0 data="AgI="; complete 2
        start 3 resize device="a" size=6; complete 3"#;
    scratch.write("shrinks.jsonl", jsonl(shrinking));
    scratch.ok("iolog replay shrinks.jsonl s.raw --combine concat");
    assert_eq!(scratch.read("s.raw"), [&[0, 0, 0, 0, 1, 1][..], &[0; 4090], &[2, 2]].concat());
}

#[test]
fn what_is_about_the_bytes_of_one_disk_asks_which() {
    let scratch = scratch();
    log_commit(&scratch, "log", false);
    for command in [
        "blame log 0",
        "map log",
        "convert log out.csv",
        "convert log out.fio",
        "shrink log -o small.log",
    ] {
        let end = if command.starts_with("shrink") { "-- sh -c 'exit 1' {}" } else { "" };
        scratch
            .run(&format!("iolog {command} {end}"))
            .status(2)
            .says("wal (3 requests), data (2 requests); choose one with --device");
        scratch.ok(&format!("iolog {command} --device data {end}"));
    }
    scratch.copy_data("ext4.log", "other");
    for (pair, expected) in [("log other", [1, 71]), ("other log", [71, 1]), ("log log", [1, 1])] {
        let report = scratch.ok(&format!("iolog report {pair} --device data --json")).json();
        assert_eq!(
            [0, 1].map(|log| &report["logs"][log]["stats"]["requests"]["write"]["count"]),
            expected
        );
    }
    scratch.ok("iolog blame log 600 --device data").says("write #1 0+1024");
    assert!(!scratch.ok("iolog blame log 600 --device wal").stdout.contains("write #"));
}

#[test]
fn the_other_commands_take_all_disks_and_name_them() {
    let scratch = scratch();
    log_commit(&scratch, "log", false);
    let disk = |name, requests| json!({"name": name, "disk_size": DISK_BYTES, "requests": requests, "highest_byte": DISK_BYTES});
    assert_eq!(
        scratch.ok("iolog info log --json").json()["devices"],
        json!([disk("wal", 3), disk("data", 2)])
    );
    let stats = scratch.ok("iolog stats log --by device --json").json();
    assert_eq!([&stats["groups"][0]["name"], &stats["groups"][1]["name"]], ["data", "wal"]);
    assert_eq!(stats["working_set"]["written_bytes"], 1024 + 512);
    // The flush of wal does not cover it, and wal's write does not make its read stale.
    let lint = scratch.ok("iolog lint log --json").json();
    assert_eq!([&lint["errors"], &lint["warnings"]], [0, 1]);
    assert_eq!(lint["findings"][0]["details"][0]["device"], "data");
    scratch.ok("iolog dump log").says("#2 write 0+512 on wal");
    scratch.ok("iolog check log");
    scratch.run("iolog check log --device root").status(2).says("no device");

    let lines = scratch.ok("iolog dump log --json").json_lines();
    assert_eq!(
        [&lines[2]["event"], &lines[2]["name"], &lines[3]["device"]],
        ["device", "data", "data"]
    );
    scratch.ok("iolog convert log log.jsonl");
    scratch.ok("iolog convert log.jsonl back.log");
    assert_eq!(scratch.ok("iolog dump back.log --json").json_lines(), lines);
    // Event 4 is the mark, and the write to wal follows it.
    assert!(!scratch.ok("iolog dump log --device wal --until event:3").stdout.contains("write"));
}

#[test]
fn json_lines_must_say_which_disk_a_start_is_for() {
    let scratch = scratch();
    for (lines, cause) in [
        (
            r#"device name="a"; device name="b"; start 1 flush"#,
            "line 3: the key \"device\" is missing",
        ),
        (
            r#"device name="a"; start 1 flush device="b""#,
            "no earlier line describes the device \"b\"",
        ),
        (r#"device name="""#, "needs a name"),
    ] {
        scratch.write("bad.jsonl", jsonl(lines));
        scratch.run("iolog info bad.jsonl").status(2).says(cause);
    }
}

#[test]
fn a_later_part_keeps_the_disks_with_the_sizes_that_they_have_there() {
    let scratch = scratch();
    let settings = || Logger::builder().write_payload(Payload::Data);
    for (name, builder) in [
        ("ring", settings().mode(Mode::Ring).buffer_bytes(16 << 10)),
        ("rotated", settings().rotate(16 << 10, 2)),
        ("whole", settings()),
    ] {
        let logger = builder.create(scratch.path(name)).unwrap();
        let disks = ["wal", "data"]
            .map(|name| Logged::new(MemDisk::new(4096), logger.device(name).unwrap()));
        disks[1].resize(8192, Flags::NONE).unwrap();
        logger.mark("grown").unwrap();
        (0..200).for_each(|turn| {
            disks[turn % 2].write_at(0, &[turn as u8 | 1; 1024], Flags::NONE).unwrap()
        });
        logger.close().unwrap();
    }
    scratch.ok("iolog convert whole part --from mark:grown");
    for name in ["ring", "rotated", "part"] {
        let info = scratch.ok(&format!("iolog info {name} --json")).json();
        let disks = info["devices"]
            .as_array()
            .unwrap()
            .iter()
            .map(|disk| json!([disk["name"], disk["disk_size"]]));
        assert_eq!(json!(Vec::from_iter(disks)), json!([["wal", 4096], ["data", 8192]]), "{name}");
        assert!(
            info["cut"] == true || info["gaps"] == 1,
            "{name} must have lost its beginning: {info}"
        );
        scratch.ok(&format!(
            "iolog replay {name} --any-base --image wal={name}.wal --image data={name}.data"
        ));
        assert_eq!(scratch.read(&format!("{name}.data")), [&[199; 1024][..], &[0; 7168]].concat());
    }
}

#[test]
fn a_repair_keeps_the_disks_apart_even_without_their_names() {
    let scratch = scratch();
    let logger = Logger::builder()
        .mode(Mode::Direct)
        .write_payload(Payload::Data)
        .create(scratch.path("log"))
        .unwrap();
    for (name, byte) in [("wal", 1), ("data", 2)] {
        Logged::new(MemDisk::new(4), logger.device(name).unwrap())
            .write_at(0, &[byte; 4], Flags::NONE)
            .unwrap();
    }
    logger.close().unwrap();
    let mut log = scratch.read("log");
    let at = log.windows(4).position(|bytes| bytes == b"data").unwrap();
    log[at] ^= 1;
    scratch.write("log", log);
    scratch.run("iolog check log --repair whole.log").status(1);
    scratch.ok("iolog replay whole.log --image wal=a.raw --image #1=b.raw");
    assert_eq!([scratch.read("a.raw"), scratch.read("b.raw")], [[1; 4], [2; 4]]);
}

#[test]
fn merged_logs_are_in_the_order_of_their_clocks() {
    let scratch = scratch();
    let logs = ["root.log", "data.log"].map(|name| {
        let logger =
            Logger::builder().write_payload(Payload::Data).create(scratch.path(name)).unwrap();
        Logged::new(MemDisk::new(512), logger)
    });
    for turn in 0..200u8 {
        logs[usize::from(turn % 2)].write_at(0, &[turn; 512], Flags::NONE).unwrap();
        // Two clocks that are each within 10 µs cannot then reverse a pair.
        std::thread::sleep(std::time::Duration::from_micros(20));
    }
    drop(logs);
    scratch.ok("iolog merge root.log data.log -o both.log");
    let lines = scratch.ok("iolog dump both.log --json").json_lines();
    let disks = Vec::from_iter(
        lines
            .iter()
            .filter(|line| line["event"] == "start")
            .map(|line| line["device"].as_str().unwrap()),
    );
    assert_eq!(disks, ["root", "data"].repeat(100));
    scratch.ok("iolog replay both.log --image root=root.raw --image data=data.raw --speed max");
    assert_eq!([scratch.read("root.raw"), scratch.read("data.raw")], [[198; 512], [199; 512]]);
    scratch.run("iolog crash both.log -- true {root} {data}").status(2).says("is a guess");
    scratch.run("iolog merge root.log both.log -o more.log").status(2).says("convert --device");
    scratch
        .run("iolog merge root.log ./root.log -o more.log")
        .status(2)
        .says("two logs have this name");
    scratch.write("timeless.jsonl", jsonl("start 1 flush"));
    scratch
        .run("iolog merge root.log timeless.jsonl -o more.log")
        .status(2)
        .says("timeless: it does not say when it began");
}

#[test]
fn a_restarted_recorder_may_have_other_disks_in_another_order() {
    let scratch = scratch();
    for (byte, names) in (1..).zip([&["a", "b"][..], &["b", "a"], &[""], &["c", "b"]]) {
        let builder = Logger::builder().write_payload(Payload::Data).rotate(1 << 20, 9);
        let logger = builder.create(scratch.path("log")).unwrap();
        let disks = Vec::from_iter(names.iter().map(|&name| {
            let own = if name.is_empty() { logger.clone() } else { logger.device(name).unwrap() };
            Logged::new(MemDisk::new(5), own)
        }));
        disks[0].write_at(byte.into(), &[byte], Flags::NONE).unwrap();
        logger.close().unwrap();
    }
    scratch.ok("iolog replay log --image a=a --image b=b --image #2=unnamed --image c=c");
    for (byte, name) in (1..).zip(["a", "b", "unnamed", "c"]) {
        let written = scratch.read(name).into_iter().filter(|&byte| byte != 0);
        assert_eq!(Vec::from_iter(written), [byte], "{name}");
    }
}

#[test]
fn no_image_goes_to_another_disk_than_it_is_given_for_or_to_two() {
    let scratch = scratch();
    log_commit(&scratch, "log", false);
    for line in ["replay log", "verify log", "crash log --state 0 -o out"] {
        let refused = scratch.run(&format!("iolog {line} --device wal --image data=log")).status(2);
        refused.says("--device chooses \"wal\", but an image is given for \"data\"");
    }
    let failed = scratch
        .run("iolog crash log --json -- sh -c '! grep -q c $0 || grep -q d $1' {wal} {data}")
        .status(1)
        .json();
    let state = failed["failures"][0]["state"].as_str().unwrap();
    for line in [
        "replay log --image wal=x --image data=./x",
        &format!("crash log --state {state} -o wal=x -o data=./x --force"),
    ] {
        scratch
            .run(&format!("iolog {line}"))
            .status(2)
            .says("./x: it is given for another disk too");
    }
    assert_eq!(scratch.names(), ["log"]);
    scratch.ok("iolog crash log --device wal -- test -f {wal}");
}

#[test]
fn a_copy_of_a_log_that_is_cut_off_says_so() {
    let scratch = scratch();
    for name in ["cut", "whole"] {
        let logger = Logger::builder().mode(Mode::Direct).create(scratch.path(name)).unwrap();
        Logged::new(MemDisk::new(1), logger.clone()).write_at(0, &[1], Flags::NONE).unwrap();
        (name == "cut").then(|| std::mem::forget(logger));
    }
    scratch.ok("iolog merge cut whole -o merged");
    scratch.ok("iolog convert cut copy");
    for log in ["merged --device cut", "copy"] {
        let map = scratch.ok(&format!("iolog map {log} --json")).says("a log that was cut off");
        assert_eq!(map.json()["complete"], false);
    }
}
