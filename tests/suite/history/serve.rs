//! `iolog serve`, and the view behind it.

use iolog::{Disk, Flags, Logged, Logger, MemDisk, Payload, Point, Reader, Window};
use iolog_replay::{Options, Pace, Target};
use iolog_tests::history::{History, Shape};
use iolog_tests::outside::has;
use iolog_tests::scratch::Scratch;
use rand::RngExt;

use super::disk_at;
use crate::logging::disks::contents;
use crate::support::{jsonl, prepare, rng, scratch};

#[test]
fn a_view_is_what_a_replay_leaves_at_random_points_of_random_histories() {
    let scratch = scratch();
    for seed in 0..40 {
        let shape = Shape {
            size_bytes: 1 << 16,
            unit_bytes: [1, 512][seed as usize % 2],
            requests: 300,
            resizes: seed % 4 > 1,
        };
        let (log, mut rng) = (History::new(seed, shape).log, rng(seed));
        scratch.write("log", &log);
        // The data of another format is copied aside, and that of a native log is not.
        let name = if seed % 8 == 0 { "log.jsonl" } else { "log" };
        (name != "log").then(|| scratch.ok("iolog convert log log.jsonl --force"));
        let events = Reader::open(scratch.path("log")).unwrap().totals().unwrap().unwrap().events;
        let time = Point::Time(std::time::Duration::from_nanos(rng.random_range(0..500_000)));
        for point in [0; 3]
            .map(|_| Point::Event(rng.random_range(0..events)))
            .into_iter()
            .chain([time, Point::End])
        {
            let (options, disk) = (Options::new().pace(Pace::Max), MemDisk::new(shape.size_bytes));
            let replay =
                prepare(log.clone(), true, options.window(Window::new(None, Some(point.clone()))))
                    .unwrap();
            assert!(
                replay
                    .onto(Target::new(&disk, None, Default::default()))
                    .unwrap()
                    .run()
                    .unwrap()
                    .is_faithful()
            );
            assert!(
                disk_at(&scratch.path(name), None, point.clone()).unwrap() == contents(&disk),
                "seed {seed}, {point}"
            );
        }
    }
}

#[test]
fn a_served_ext4_is_mounted_and_recovered_while_the_log_stays_as_it_is() {
    if !has(&["root", "/dev/fuse", "mount", "e2fsck"]) {
        return;
    }
    let scratch = scratch();
    scratch.copy_data("ext4.log", "log");
    let before = scratch.sha256("log");
    scratch.ok("iolog replay log end.raw --speed max");
    let script = "mkdir files; mount -o loop $0 files; ls files; echo new >files/new; umount files; e2fsck -fn $0";
    scratch
        .ok(&format!("iolog serve log --mount then -- sh -ec '{script}' {{}}"))
        .says("lost+found");
    scratch.ok("iolog serve log --mount then -- cmp {} end.raw");
    assert_eq!(scratch.sha256("log"), before);
}

/// A base of `b`s, and a log that writes `1` and then `2` at 1 MiB of 64.
fn recorded() -> Scratch {
    let scratch = scratch();
    let base = iolog::FileDisk::create(scratch.path("base.raw"), 64 << 20).unwrap();
    base.write_at(0, &[b'b'; 4096], Flags::NONE).unwrap();
    let builder = Logger::builder()
        .write_payload(Payload::Data)
        .base(&iolog::Fingerprint::of(&base, None).unwrap());
    let logger = builder.create(scratch.path("log")).unwrap();
    let disk = Logged::new(MemDisk::new(64 << 20), logger.clone());
    disk.write_at(1 << 20, &[b'1'; 4096], Flags::NONE).unwrap();
    logger.mark("one").unwrap();
    disk.write_at(1 << 20, &[b'2'; 4096], Flags::NONE).unwrap();
    logger.close().unwrap();
    scratch
}

#[test]
fn over_nbd_it_is_sparse_and_writable_and_forgets_what_is_written() {
    if !has(&["qemu-img", "qemu-io"]) {
        return;
    }
    let (scratch, serve) = (recorded(), "iolog serve log base.raw --at mark:one --");
    let before = scratch.sha256("base.raw");
    scratch.ok(&format!("{serve} qemu-io -f raw {{}} -c 'write -P 7 0 2M' -c 'read -P 7 0 2M'"));
    scratch.ok(&format!("{serve} qemu-io -f raw {{}} -c 'read -P 0x62 0 4k' -c 'read -P 0x31 1M 4k' -c 'read -P 0 4k 8k'"));
    let runs = scratch.ok(&format!("{serve} qemu-img map -f raw --output=json {{}}")).json();
    let with_data = runs.as_array().unwrap().iter().filter(|run| run["data"] == true);
    assert_eq!(
        Vec::from_iter(with_data.map(|run| [&run["start"], &run["length"]])),
        [[0, 4096], [1 << 20, 4096]]
    );
    assert_eq!(scratch.sha256("base.raw"), before);
}

#[test]
fn what_cannot_give_the_true_disk_is_refused() {
    let scratch = recorded();
    scratch.ok("truncate -s 64M wrong.raw");
    scratch.ok("iolog convert log digests --payloads digest");
    scratch.ok("iolog convert log part --from mark:one");
    scratch.write(
        "gap",
        jsonl(r#"header disk_size=1; start 1 write offset=0 data="eA=="; complete 1; mark a; gap"#),
    );
    for (words, cause) in [
        ("log", "did not begin with a blank disk"),
        ("log wrong.raw", "not the image that the recording began with"),
        ("digests base.raw", "no write data for request 1"),
        ("part base.raw", "later part"),
        ("gap", "gap at event 3"),
        ("log base.raw --at mark:two", "no mark"),
        ("log base.raw --at end-1h", "not that long"),
    ] {
        for command in ["serve", "bisect"] {
            let words =
                if command == "bisect" { words.replace("--at", "--until") } else { words.into() };
            scratch.run(&format!("iolog {command} {words} -- true {{}}")).status(2).says(cause);
        }
    }
    assert_eq!(disk_at(&scratch.path("gap"), None, Point::Mark("a".into())).unwrap(), b"x");
}

#[test]
fn a_damaged_payload_is_an_error_and_no_verdict_on_the_disk() {
    if !has(&["qemu-io", "/dev/fuse"]) {
        return;
    }
    let scratch = recorded();
    let mut log = scratch.read("log");
    let place = log.windows(8).position(|bytes| bytes == b"22222222").unwrap();
    log[place + 100] ^= 1;
    scratch.write("log", log);
    scratch
        .run("iolog serve log base.raw -- qemu-io -f raw {} -c 'read 1M 512'")
        .status(2)
        .says("checksum does not match");
    scratch.run("iolog bisect log base.raw -- cksum {}").status(2).says("checksum does not match");
}

#[test]
fn every_command_counts_back_from_the_end() {
    let scratch = scratch();
    let request = |id, time_ns| {
        format!(
            r#"start {id} write offset={id} data="eA==" time_ns={time_ns}; complete {id} time_ns={time_ns};"#
        )
    };
    scratch.write(
        "log",
        jsonl(&format!(
            "header disk_size=4; {}",
            [(1, 1000), (2, 2000), (3, 9000)].map(|(id, ns)| request(id, ns)).concat()
        )),
    );
    scratch.ok("iolog replay log image --until end-7us");
    assert_eq!(scratch.read("image"), b"\0xx\0");
    for line in [
        "stats log --json --until",
        "lint log --json --until",
        "map log --json --until",
        "blame log 0+4 --json --until",
        "dump log --from",
        "report log log --json --until",
        "convert log - --to jsonl --from",
        "verify log image --json --until",
        "crash log --json --at",
        "bisect log --json --until",
    ] {
        let checker =
            if line.starts_with("crash") || line.starts_with("bisect") { "-- true {}" } else { "" };
        let [back, forth, whole] = ["end-7us", "2us", "9us"]
            .map(|point| scratch.run(&format!("iolog {line} {point} {checker}")).stdout);
        assert!(back == forth && back != whole, "{line}\n{back}\n{forth}\n{whole}");
    }
    assert_eq!(
        scratch.ok("iolog dump log --from end-1h").stdout,
        scratch.ok("iolog dump log").stdout
    );
    scratch.pipe("log", "iolog stats - --from end-1s").status(2).says("not a pipe");
}
