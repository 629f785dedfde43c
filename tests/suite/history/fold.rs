//! A ring or a rotation whose base follows what it lets go.

use iolog::{
    Body, Disk, Errno, Flags, Logged, Logger, LoggerBuilder, MemDisk, Mode, Payload, Point,
    Request, Source,
};
use iolog_formats::Trace;
use iolog_tests::scratch::{Scratch, wait_for};
use rand::RngExt;

use super::disk_at;
use crate::logging::disks::contents;
use crate::record::commands::{connect, serve, stop};
use crate::support::{rng, scratch};

const DISK_BYTES: usize = 256 << 10;

/// What the write with this number puts where.
fn write_of(number: u64) -> (u64, Vec<u8>) {
    let mut rng = rng(number);
    (
        rng.random_range(0..DISK_BYTES as u64 - 8000),
        number.to_le_bytes().repeat(rng.random_range(1..1000)),
    )
}

/// Holds every write that the log offers to the numbered writes up to it. Returns their numbers.
#[track_caller]
fn assert_exact(scratch: &Scratch, log: &str, base: &str) -> Vec<u64> {
    let (mut trace, mut writes) = (Trace::open(scratch.path(log)).unwrap(), Vec::new());
    let first_exact = trace.header().folded_events().unwrap_or(0);
    while let Some(event) = trace.next_event().unwrap() {
        if let iolog::Content::Data(data) = event.content()
            && event.number >= first_exact
        {
            writes.push((event.number, u64::from_le_bytes(*data.first_chunk().unwrap())));
        }
    }
    let (mut wanted, mut applied) = (vec![0xbb; DISK_BYTES], 0);
    for &(event, number) in &writes {
        for (offset_bytes, data) in
            (std::mem::replace(&mut applied, number) + 1..=number).map(write_of)
        {
            wanted[offset_bytes as usize..][..data.len()].copy_from_slice(&data);
        }
        if event % 7 == 0 || Some(&(event, number)) == writes.last() {
            assert!(
                disk_at(&scratch.path(log), Some(&scratch.path(base)), Point::Event(event))
                    .unwrap()
                    == wanted,
                "{log}: write {number}"
            );
        }
    }
    if !writes.is_empty() {
        scratch.ok(&format!("cp {base} copy.raw"));
        scratch.ok(&format!("iolog replay {log} copy.raw --speed max"));
        assert!(scratch.read("copy.raw") == wanted);
    }
    writes.into_iter().map(|write| write.1).collect()
}

fn with_disk() -> Scratch {
    let scratch = scratch();
    scratch.write("disk.raw", vec![0xbb; DISK_BYTES]);
    scratch
}

fn write_all(disk: &dyn Disk, numbers: std::ops::RangeInclusive<u64>) -> std::io::Result<()> {
    numbers
        .map(write_of)
        .try_for_each(|(offset_bytes, data)| disk.write_at(offset_bytes, &data, Flags::NONE))
}

#[test]
fn every_kept_point_is_exact_and_no_other_base_or_point_passes() {
    for flags in ["--rotate 64k --keep 3", "--mode ring --ring-size 128k"] {
        let scratch = with_disk();
        scratch.ok("cp disk.raw first.raw");
        let (recorder, uri) =
            serve(&scratch, &format!("-o log --socket sock --save-base base.raw {flags}"));
        write_all(&connect(&uri), 1..=500).unwrap();
        stop(recorder).status(0);
        let kept = assert_exact(&scratch, "log", "base.raw");
        assert!((20..80).contains(&kept.len()) && kept.last() == Some(&500), "{kept:?}");
        scratch.run("iolog serve log first.raw -- true {}").status(2).says("was folded into");
        scratch.run("iolog serve log -- true {}").status(2).says("base.raw");
        scratch.run("iolog serve log base.raw --at 1us -- true {}").status(2).says("was let go");
        scratch.run("iolog replay log first.raw").status(2).says("not the image");
        scratch.run("iolog replay log new.raw --speed max").status(1).says("not exact");
        scratch.run("iolog replay log base.raw --until 1us").status(1).says("not exact");
    }
}

#[test]
fn without_a_base_that_follows_no_image_passes_for_exact() {
    for flags in ["--rotate 64k --keep 3", "--mode ring --ring-size 128k"] {
        let scratch = with_disk();
        scratch.ok("cp disk.raw base.raw");
        let (recorder, uri) = serve(&scratch, &format!("-o log --socket sock {flags}"));
        write_all(&connect(&uri), 1..=200).unwrap();
        stop(recorder).status(0);
        scratch.run("iolog serve log base.raw -- true {}").status(2).says("--save-base");
        assert_eq!(
            scratch.run("iolog replay log base.raw --speed max --json").status(1).json()["lacks_beginning"],
            true
        );
        scratch.ok("iolog replay log base.raw --speed max --any-base").says("not exact");
    }
}

#[test]
fn a_kill_at_any_moment_leaves_every_kept_point_exact() {
    let (mut checked, mut interrupted) = (0, 0);
    for round in 0.. {
        let scratch = with_disk();
        let (recorder, uri) = serve(
            &scratch,
            "-o log --socket sock --save-base base.raw --rotate 32k --keep 2 --mode direct",
        );
        let client = connect(&uri);
        std::thread::scope(|scope| {
            scope.spawn(|| write_all(&client, 1..=100_000).unwrap_err());
            wait_for("a fold", || scratch.path("log.folded").exists());
            std::thread::sleep(std::time::Duration::from_micros(
                rng(round).random_range(0..20_000),
            ));
            drop(recorder);
        });
        checked += assert_exact(&scratch, "log", "base.raw").len();
        interrupted += usize::from(
            Trace::open(scratch.path("log")).unwrap().header().folded_events() > Some(0),
        );
        if round >= 15 && interrupted > 0 && checked > 0 {
            return;
        }
        assert!(round < 300, "no kill has met a fold");
    }
}

#[test]
fn each_save_of_a_ring_keeps_a_base_of_its_own() {
    let scratch = with_disk();
    let (recorder, uri) =
        serve(&scratch, "-o log --socket sock --save-base base.raw --mode ring --ring-size 64k");
    for (saves, numbers) in [(1, 1..=100), (2, 101..=200)] {
        write_all(&connect(&uri), numbers).unwrap();
        recorder.signal("USR1");
        wait_for("the save", || recorder.printed()[1].matches("saved").count() == saves);
    }
    stop(recorder).status(0);
    assert_eq!(scratch.names(), ["base.raw", "base.raw.2", "disk.raw", "log", "log.2"]);
    assert_eq!(assert_exact(&scratch, "log", "base.raw").last(), Some(&100));
    assert_eq!(assert_exact(&scratch, "log.2", "base.raw.2").last(), Some(&200));
    scratch.run("iolog serve log.2 base.raw -- true {}").status(2).says("base.raw.2");
}

#[test]
fn a_base_that_is_being_served_stands_still_while_the_recording_goes_on() {
    let scratch = with_disk();
    let (recorder, uri) = serve(
        &scratch,
        "-o log --socket sock --save-base base.raw --rotate 32k --keep 2 --mode direct",
    );
    let client = connect(&uri);
    write_all(&client, 1..=100).unwrap();
    let (server, then) = (
        scratch.spawn("iolog serve log base.raw", std::process::Stdio::null()),
        scratch.read("disk.raw"),
    );
    wait_for("the server", || server.printed()[0].ends_with('\n'));
    write_all(&client, 101..=300).unwrap();
    assert!(contents(&connect(server.printed()[0].trim())) == then);
    stop(server).status(0);
    stop(recorder).status(0);
    assert!(assert_exact(&scratch, "log", "base.raw").len() < 30);
}

#[test]
fn several_disks_resizes_and_late_failures_are_folded_as_a_replay_applies_them() {
    let settings: [fn(LoggerBuilder) -> LoggerBuilder; 2] = [
        |builder| builder.mode(Mode::Direct).rotate(4096, 2),
        |builder| builder.mode(Mode::Ring).buffer_bytes(8192),
    ];
    for setting in settings {
        let (scratch, mut builder) =
            (scratch(), setting(Logger::builder().write_payload(Payload::Data)));
        for name in ["a", "b"] {
            scratch.write(name, [0; 2048]);
            builder = builder.fold_into(name, scratch.path(name));
        }
        let logger = builder.create(scratch.path("log")).unwrap();
        let [b, a] =
            ["b", "a"].map(|name| Logged::new(MemDisk::new(2048), logger.device(name).unwrap()));
        b.write_at(0, &[1; 2048], Flags::NONE).unwrap();
        b.discard(&[iolog::Extent::new(10, 10)], Flags::NONE).unwrap();
        [1000, 4096].into_iter().for_each(|size_bytes| b.resize(size_bytes, Flags::NONE).unwrap());
        let failing = b.logger().start(Request::write(500, &[9]));
        logger.complete(failing, Err(Errno::EIO));
        (1..=50).for_each(|byte| a.write_at(byte.into(), &[byte; 1000], Flags::NONE).unwrap());
        logger.close().unwrap();

        let mut trace = Trace::options().all_devices(true).open(scratch.path("log")).unwrap();
        while let Some(event) = trace.next_event().unwrap() {
            assert!(
                event.device() != Some(0) && !matches!(event.body, Body::Gap(_)),
                "all of b must have been let go"
            );
        }
        scratch.ok("iolog replay log --image a=a --image b=b");
        assert!(
            scratch.read("a") == contents(a.inner()) && scratch.read("b") == contents(b.inner())
        );
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_traced_program_is_not_blamed_for_what_was_folded_and_a_restart_is_warned_of() {
    let scratch = with_disk();
    let record = "iolog record disk.raw -o log --trace --rotate 16k --keep 2 --save-base base.raw --force -- \
        dd if=/dev/urandom of=disk.raw bs=4k count=50 conv=notrunc";
    scratch.ok(record);
    assert!(
        disk_at(&scratch.path("log"), Some(&scratch.path("base.raw")), Point::End).unwrap()
            == scratch.read("disk.raw")
    );
    scratch.ok(record).says("segments of an earlier run");
    assert!(
        disk_at(&scratch.path("log"), Some(&scratch.path("base.raw")), Point::End).unwrap()
            == scratch.read("disk.raw")
    );
}
