//! `iolog record`: its command, its signals, its marks, its refusals and the base image.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Stdio;

use iolog::{Disk, FileDisk, Fingerprint, Flags, MemDisk};
use iolog_formats::Image;
use iolog_tests::outside::{Cleanup, has, mount};
use iolog_tests::scratch::{Running, Scratch, wait_for};
use serde_json::json;

use crate::support::scratch;

/// Starts a recorder without a command, and returns the address that it prints.
pub(crate) fn serve(scratch: &Scratch, flags: &str) -> (Running, String) {
    let mut recorder = scratch.spawn(&format!("iolog record disk.raw {flags}"), Stdio::null());
    wait_for("the recorder", || {
        assert!(recorder.child.try_wait().unwrap().is_none(), "{:?}", recorder.printed());
        recorder.printed()[0].ends_with('\n')
    });
    let address = recorder.printed()[0].trim().to_owned();
    (recorder, address)
}

pub(crate) fn connect(uri: &str) -> Image {
    Image::options().open(uri.as_ref()).unwrap()
}

pub(crate) fn stop(recorder: Running) -> iolog_tests::scratch::Finished {
    recorder.signal("TERM");
    recorder.wait()
}

#[test]
fn the_commands_end_is_logged_and_is_the_recorders_status() {
    let scratch = scratch();
    for (script, status, key, value) in [("exit 7", 7, "code", 7), ("kill -9 $$", 137, "signal", 9)]
    {
        scratch
            .run(&format!("iolog record disk.raw --size 4k -o log --force -- sh -c '{script}'"))
            .status(status)
            .says("--mount");
        assert_eq!(scratch.ok("iolog dump log --json").json_lines().last().unwrap()[key], value);
        scratch.ok("iolog check log");
    }
    let echoed =
        scratch.ok("iolog record disk.raw -o log --force -- echo a={},b={} '$HOME;'").stdout;
    assert_eq!(
        (echoed.matches("=nbd+unix:///?socket=/").count(), echoed.ends_with(" $HOME;\n")),
        (2, true)
    );
}

#[test]
fn signals_reach_the_command_and_the_recorder_outlives_it() {
    let scratch = scratch();
    scratch.write(
        "script",
        "trap '$IOLOG mark leaving; exit 3' INT TERM; : > ready; while :; do sleep 0.05; done",
    );
    for signal in ["INT", "TERM"] {
        let recorder = scratch
            .spawn("iolog record disk.raw --size 4k -o log --force -- sh script", Stdio::null());
        wait_for("the command", || std::fs::remove_file(scratch.path("ready")).is_ok());
        recorder.signal(signal);
        recorder.wait().status(3);
        scratch.ok("iolog info log").says("leaving").says("clean");
    }
}

#[test]
fn without_a_command_it_serves_until_stopped_and_takes_marks_from_outside() {
    let scratch = scratch();
    for (front_end, signal) in [("--socket disk.sock", "INT"), ("--listen 127.0.0.1:0", "TERM")] {
        let (recorder, uri) =
            serve(&scratch, &format!("--size 1M -o log --force --control control {front_end}"));
        for socket in
            ["disk.sock", "control"].map(|name| scratch.path(name).metadata()).into_iter().flatten()
        {
            assert_eq!(socket.permissions().mode() & 0o777, 0o600);
        }
        let client = connect(&uri);
        client.write_at(0, &[1; 512], Flags::NONE).unwrap();
        scratch.ok("iolog mark --control control 'first done'");
        client.flush(Flags::NONE).unwrap();
        scratch.run("iolog record disk.raw -o other -- true").status(2).says("locked");
        scratch
            .run(&format!("iolog mark --control control {}", "x".repeat(5000)))
            .status(2)
            .says("limit");
        recorder.signal(signal);
        recorder.wait().status(0).says("recorded 2 requests");

        let lines = scratch.ok("iolog dump log --json").json_lines();
        let kinds: Vec<_> =
            lines.iter().map(|line| &line["event"]).filter(|kind| *kind != "context").collect();
        assert_eq!(
            json!(kinds),
            json!(["header", "start", "complete", "mark", "start", "complete"])
        );
        assert_eq!(lines[1]["pid"] == std::process::id(), front_end.contains("socket"));
        assert_eq!([&lines[0]["read_payload"], &lines[0]["write_payload"]], ["digest", "data"]);
        assert_eq!(scratch.names(), ["disk.raw", "log"]);
    }
    scratch.run("iolog mark --control control late").status(2).says("no recorder");
    scratch.run("env -u IOLOG_CONTROL iolog mark lost").status(2).says("--control");
}

#[test]
fn a_refusal_makes_and_replaces_nothing() {
    let scratch = scratch();
    scratch.write("disk.raw", [1; 512]);
    scratch.write("old", "evidence");
    for (arguments, cause) in [
        ("disk.raw -o log", "--socket"),
        ("disk.raw -o old -- true", "--force"),
        ("disk.raw -o disk.raw --force -- true", "it is the image"),
        ("disk.raw -o log --save-base disk.raw --force -- true", "it is the image"),
        ("disk.raw -o log --save-base old -- true", "--force"),
        ("disk.raw -o old --force -- no-such-program", "no such program"),
        ("disk.raw -o old --force --socket disk.raw", "not a socket"),
        ("disk.raw -o old --force --listen 0.0.0.0:0", "--allow-remote"),
        ("disk.raw -o old --force --mount .", "not empty"),
        ("disk.raw -o old --force --ring-size 1M -- true", "--mode ring"),
        ("disk.raw -o log --rotate 1M --mode ring -- true", "can rotate"),
        ("disk.raw -o old --force --rotate 1M -- true", "not rotated"),
        ("missing.raw -o log -- true", "--size"),
    ] {
        scratch.run(&format!("iolog record {arguments}")).status(2).says(cause);
        assert_eq!(scratch.names(), ["disk.raw", "old"], "{arguments}");
        assert_eq!(
            (scratch.read("disk.raw"), scratch.read("old")),
            (vec![1; 512], b"evidence".to_vec())
        );
    }
}

#[test]
fn a_replay_needs_the_base_and_spares_the_evidence() {
    let scratch = scratch();
    FileDisk::create(scratch.path("disk.raw"), 1 << 30)
        .unwrap()
        .write_at(1 << 29, &[5; 512], Flags::NONE)
        .unwrap();
    let (recorder, uri) = serve(&scratch, "-o log --socket sock --save-base base.raw");
    let client = connect(&uri);
    client.read_at(1 << 29, &mut [0; 512], Flags::NONE).unwrap();
    client.write_at(123 << 20, &[6; 512], Flags::NONE).unwrap();
    stop(recorder).status(0);

    let base = scratch.path("base.raw").metadata().unwrap();
    assert_eq!((base.len(), base.blocks() < 100, base.mode() & 0o777), (1 << 30, true, 0o600));
    scratch
        .run("iolog replay log disk.raw")
        .status(2)
        .says("not the image that the recording began with");
    scratch.ok("iolog replay log disk.raw --read-only");
    scratch.ok("iolog replay log disk.raw --from event:4");
    scratch.ok("iolog replay log disk.raw --force");
    scratch
        .ok("iolog replay log new.raw")
        .says("did not begin with a blank disk")
        .says("1 not judged");
    assert_eq!(scratch.ok("iolog replay log base.raw").says("1 verified").stderr, "");
}

#[test]
fn a_fingerprint_follows_the_contents_and_not_how_they_are_stored() {
    let scratch = scratch();
    // The larger has too much data to be read whole.
    for size_bytes in [10_000_001, 300 << 20] {
        let (memory, file) = (
            MemDisk::new(size_bytes),
            FileDisk::create(scratch.path(&size_bytes.to_string()), size_bytes).unwrap(),
        );
        (0..size_bytes >> 20)
            .for_each(|mib| file.write_at(mib << 20, &vec![0; 1 << 20], Flags::NONE).unwrap());
        assert!(Fingerprint::of(&file, None).unwrap().is_blank());
        for disk in [&memory as &dyn Disk, &file] {
            disk.write_at(size_bytes - 3, b"end", Flags::NONE).unwrap();
        }
        file.file().set_modified(std::time::UNIX_EPOCH).unwrap();
        let fingerprint = Fingerprint::of(&file, Some(file.file())).unwrap();
        let logger = iolog::Logger::builder().base(&fingerprint).writer(std::io::sink()).unwrap();
        assert_eq!(Fingerprint::of_base(&logger.header()).as_ref(), Some(&fingerprint));
        assert!(
            !fingerprint.is_blank()
                && fingerprint.matches(&memory, None).unwrap()
                && fingerprint.matches(&file, Some(file.file())).unwrap()
        );

        // Between the samples of the larger.
        file.write_at(5_000_000, &[1], Flags::NONE).unwrap();
        assert_eq!(fingerprint.matches(&file, None).unwrap(), size_bytes > 256 << 20);
        assert!(!fingerprint.matches(&file, Some(file.file())).unwrap());
        memory.write_at(100, &[1], Flags::NONE).unwrap();
        assert!(!fingerprint.matches(&memory, None).unwrap());
    }
}

#[test]
fn a_read_only_recording_refuses_changes() {
    let scratch = scratch();
    scratch.write("disk.raw", [9; 512]);
    let (recorder, uri) = serve(&scratch, "-o log --socket sock --read-only");
    assert!(Image::options().open(uri.as_ref()).is_err());
    assert_eq!(
        crate::logging::disks::contents(
            &Image::options().read_only(true).open(uri.as_ref()).unwrap()
        ),
        [9; 512]
    );
    stop(recorder).status(0).says("recorded 1 requests");
}

#[test]
fn after_kill_9_of_a_direct_recorder_every_acknowledged_write_is_in_the_log() {
    let scratch = scratch();
    for round in 1..6u64 {
        let (mut recorder, uri) =
            serve(&scratch, "--size 64M -o log --force --socket sock --mode direct");
        let (client, acknowledged) = (connect(&uri), std::sync::Mutex::new(Vec::new()));
        let block = |number: u64| (number + (round << 32)).to_le_bytes().repeat(512);
        std::thread::scope(|scope| {
            for first in 0..4 {
                let (client, acknowledged) = (&client, &acknowledged);
                let write = move |number: &u64| {
                    client.write_at(number * 4096, &block(*number), Flags::NONE).is_ok()
                };
                scope.spawn(move || {
                    (first..16_384)
                        .step_by(4)
                        .take_while(write)
                        .for_each(|number| acknowledged.lock().unwrap().push(number))
                });
            }
            wait_for("some writes", || acknowledged.lock().unwrap().len() as u64 > 100 * round);
            recorder.child.kill().unwrap();
        });
        drop(recorder);
        scratch.ok(&format!("iolog replay log {round}.raw --speed max")).says("cut off");
        let image = scratch.read(&format!("{round}.raw"));
        assert!(
            acknowledged
                .into_inner()
                .unwrap()
                .into_iter()
                .all(|number| image[number as usize * 4096..][..4096] == block(number))
        );
    }
}

#[test]
fn when_the_logs_disk_fills_the_guest_runs_on_and_the_user_hears_at_once() {
    if !has(&["root", "mount"]) {
        return;
    }
    let scratch = scratch();
    let _mounted = mount(&scratch, "-t tmpfs -o size=1m tmpfs", "small");
    let (recorder, uri) = serve(&scratch, "--size 1M -o small/log --socket sock");
    let client = connect(&uri);
    (1..=64).for_each(|byte| client.write_at(0, &vec![byte; 1 << 19], Flags::NONE).unwrap());
    wait_for("the warning", || recorder.printed()[1].contains("No space left"));
    client.write_at(0, &[99; 512], Flags::NONE).unwrap();
    stop(recorder).status(2);
    assert_eq!(scratch.read("disk.raw")[511..513], [99, 64]);
    scratch.ok("iolog info small/log").says("cut off");
}

#[test]
fn a_mount_goes_on_every_exit_and_a_stale_one_is_explained() {
    if !has(&["/dev/fuse", "fusermount3"]) {
        return;
    }
    let scratch = scratch();
    let _unmount = Cleanup(&scratch, "fusermount3 -uz dir".into());
    let line = "--size 1M -o log --force --mount dir --mode direct";
    scratch.run(&format!("iolog record disk.raw {line} -- sh -c 'kill -9 $$'")).status(137);
    stop(serve(&scratch, line).0).status(0);
    assert_eq!(scratch.names(), ["disk.raw", "log"]);

    let (recorder, path) = serve(&scratch, line);
    std::os::unix::fs::FileExt::write_all_at(
        &std::fs::File::options().write(true).open(path).unwrap(),
        b"acknowledged",
        7,
    )
    .unwrap();
    drop(recorder);
    scratch.run(&format!("iolog record disk.raw {line} -- true")).status(2).says("stale mount");
    scratch.ok("iolog dump log").says("write 7+12").says("write ok");
}

#[test]
fn the_base_is_checked_however_the_beginning_is_named_and_whatever_the_size() {
    let scratch = scratch();
    let logger = iolog::Logger::builder()
        .write_payload(iolog::Payload::Data)
        .base(&Fingerprint::of(&MemDisk::new(0), None).unwrap());
    let disk = iolog::Logged::new(MemDisk::new(0), logger.create(scratch.path("log")).unwrap());
    disk.logger().mark("before").unwrap();
    disk.resize(3, Flags::NONE).and_then(|()| disk.write_at(0, b"new", Flags::NONE)).unwrap();
    drop(disk);
    scratch.write("other.raw", "someone's file");
    for flags in ["", "--from 0s", "--from event:1", "--until event:1"] {
        scratch
            .run(&format!("iolog replay log other.raw {flags}"))
            .status(2)
            .says("data past the end");
    }
    assert_eq!(scratch.read("other.raw"), b"someone's file");
    scratch.ok("iolog replay log other.raw --force").says("may not be exact");
    scratch.ok("iolog replay log late.raw --from event:3").says("lacks what was written before");
}

#[test]
fn a_signal_that_comes_twice_at_once_still_saves_the_ring() {
    let scratch = scratch();
    let (recorder, uri) = serve(&scratch, "--size 1M -o log --mode ring --socket sock");
    connect(&uri).flush(Flags::NONE).unwrap();
    scratch.ok(&format!(
        "sh -c 'for name in TERM HUP TERM HUP TERM; do kill -$name {}; done; true'",
        recorder.child.id()
    ));
    recorder.wait().status(0);
    scratch.ok("iolog dump log").says("flush ok");
}

#[test]
fn force_replaces_what_a_link_leads_to_and_never_a_backing_file() {
    let scratch = scratch();
    scratch.write("old", "old");
    scratch.write("base.raw", [3; 512]);
    std::os::unix::fs::symlink("old", scratch.path("link")).unwrap();
    scratch.ok("iolog record base.raw -o link --force -- true");
    assert!(scratch.path("link").is_symlink() && iolog::is_native(&scratch.read("old")));
    if has(&["qemu-img"]) {
        scratch.ok("qemu-img create -f qcow2 -b base.raw -F raw top.qcow2");
        scratch
            .run("iolog record top.qcow2 -o log --save-base base.raw --force -- true")
            .status(2)
            .says("the image uses it");
        assert_eq!(scratch.read("base.raw"), [3; 512]);
    }
}
