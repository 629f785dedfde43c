//! Real programs with two disks, through each front end.

use iolog_tests::outside::has;
use iolog_tests::scratch::Scratch;

use crate::support::scratch;

const RECORD: &str = "iolog record --image wal=wal.raw --image data=data.raw -o log --force \
    --save-base wal=wal0.raw --save-base data=data0.raw";
const BASES: &str = "--image wal=wal0.raw --image data=data0.raw";

/// Each front end's flags, with what it needs.
fn front_ends() -> impl Iterator<Item = &'static str> {
    let traced = cfg!(target_arch = "x86_64").then_some("--trace");
    has(&["/dev/fuse", "fusermount3"]).then_some("--mount dir").into_iter().chain(traced)
}

fn with_images(first: &[u8]) -> Scratch {
    let scratch = scratch();
    scratch.write("wal.raw", [first, &vec![0; (1 << 20) - first.len()]].concat());
    scratch.write("data.raw", vec![b'x'; 2 << 20]);
    scratch
}

#[track_caller]
fn assert_replays_exactly(scratch: &Scratch) {
    let summary = scratch.ok(&format!("iolog replay log {BASES} --speed max --json")).json();
    assert_eq!([&summary["gaps"], &summary["mismatches"], &summary["unfinished"]], [0; 3]);
    for name in ["wal", "data"] {
        assert_eq!(scratch.sha256(&format!("{name}0.raw")), scratch.sha256(&format!("{name}.raw")));
    }
}

/// Has the BIOS write this very sector to sectors 16 down to 2 of both disks in turn, and then stops QEMU.
fn boot_sector() -> Vec<u8> {
    let code: [&[u8]; 12] = [
        &[0x31, 0xc0, 0x8e, 0xc0, 0x8e, 0xd8], // ax = es = ds = 0
        &[0xb9, 0x10, 0x00],                   // cx = sector 16
        &[0xba, 0x80, 0x00],                   // again: dx = the first disk
        &[0xfe, 0x06, 0x00, 0x7d], // write: count up a byte, so that no two writes agree
        &[0xb8, 0x01, 0x03, 0xbb, 0x00, 0x7c], // one sector, from 0x7c00
        &[0x60, 0xcd, 0x13, 0x61], // int 13h
        &[0x42, 0x80, 0xfa, 0x82], // the next disk, if there is one
        &[0x75, 0xec],             // to write
        &[0x49, 0x83, 0xf9, 0x01], // the sector before, unless that is this one
        &[0x75, 0xe3],             // to again
        &[0xb0, 0x00, 0xe6, 0xf4], // isa-debug-exit, which exits with 1
        &[0xf4],
    ];
    let mut sector = code.concat();
    sector.resize(510, 0);
    [&sector[..], &[0x55, 0xaa]].concat()
}

#[test]
fn a_real_qemu_with_two_disks_replays_byte_for_byte() {
    if !has(&["qemu-system-x86_64"]) {
        return;
    }
    let qemu = "qemu-system-x86_64 -nodefaults -display none -accel tcg -device isa-debug-exit,iobase=0xf4 \
        -drive file={wal},format=raw,if=virtio -drive file={data},format=raw,if=virtio";
    for front_end in front_ends().chain([""]) {
        let scratch = with_images(&boot_sector());
        scratch.run(&format!("{RECORD} {front_end} -- {qemu}")).status(1).says("recorded");
        let lines = scratch.ok("iolog dump log --op write --json").json_lines();
        let disks = Vec::from_iter(
            lines
                .iter()
                .filter(|line| line["event"] == "start")
                .map(|line| line["device"].as_str().unwrap()),
        );
        assert_eq!(disks, ["wal", "data"].repeat(15), "{front_end}");
        assert_ne!(scratch.sha256("data0.raw"), scratch.sha256("data.raw"));
        assert_replays_exactly(&scratch);
    }
}

#[test]
fn a_program_that_commits_before_it_flushes_the_other_disk_is_caught_and_passes_once_mended() {
    let checker = r#"sh -c '! grep -q commit "$0" || grep -q page "$1"' {wal} {data}"#;
    for front_end in front_ends() {
        for (sync, status) in [("", 1), (",fsync", 0)] {
            let scratch = with_images(&[]);
            let program = format!(
                r#"sh -c 'echo page | dd of=$1 conv=notrunc{sync}; echo commit | dd of=$0 conv=notrunc,fsync'"#
            );
            scratch.ok(&format!("{RECORD} {front_end} -- {program} {{wal}} {{data}}"));
            scratch
                .run(&format!("iolog crash log {BASES} -- {checker}"))
                .status(status)
                .says("(exhaustive)");
            scratch
                .run(&format!("iolog crash log -- {checker}"))
                .status(2)
                .says("disk data: the recording did not begin with a blank");
            assert_replays_exactly(&scratch);
            assert!(!scratch.path("dir").exists());
        }
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_tracer_gives_a_truncation_to_its_disk_and_a_syncfs_to_both() {
    let scratch = with_images(&[]);
    let run = scratch.ok(&format!(
        "{RECORD} --trace -- sh -c 'echo new >$1; echo more >>$0; sync -f $0' {{wal}} {{data}}"
    ));
    assert!(!run.stderr.contains("warning"), "{}", run.stderr);
    let dump =
        scratch.ok("iolog dump log").says("resize to 0 on data").says("write 1048576+5 on wal");
    dump.says("flush on wal").says("flush on data");
    assert_replays_exactly(&scratch);
}

#[test]
fn an_export_is_reached_by_its_name_alone() {
    if !has(&["nbdinfo", "qemu-io"]) {
        return;
    }
    let scratch = with_images(&[]);
    let script = r#"nbdinfo --list "nbd+unix:///?socket=sock"; qemu-io -f raw "nbd+unix:///?socket=sock" -c flush; nbdinfo --size $0"#;
    let run = scratch.ok(&format!("{RECORD} --socket sock -- sh -c '{script}' {{data}}"));
    run.says("export=\"wal\"").says("must be one of wal, data").says("\n2097152\n");
}

#[test]
fn a_recording_that_cannot_be_meant_is_refused_before_anything_is_made() {
    let scratch = scratch();
    for (words, cause) in [
        ("--image a=a.raw --image b=b.raw -- true {}", "write {a} or {b}"),
        ("--image a=a.raw --image a=b.raw -- true {a}", "two images have the name"),
        ("--image ../a=a.raw -- true {}", "cannot name a disk"),
        (
            "--image a=a.raw --image b=b.raw --save-base base.raw -- true {a}",
            "--save-base: \"base.raw\" is not NAME=PATH",
        ),
        (
            "--image a=a.raw --image b=b.raw --save-base c=base.raw -- true {a}",
            "none is called \"c\"",
        ),
    ] {
        scratch.run(&format!("iolog record -o log --size 1M {words}")).status(2).says(cause);
        assert!(scratch.names().is_empty());
    }
    scratch.write("a.raw", [0; 512]);
    for front_end in front_ends().chain([""]) {
        let line = format!(
            "iolog record -o log --image a=a.raw --image b=./a.raw {front_end} -- true {{a}}"
        );
        scratch.run(&line).status(2).says("a.raw");
        assert_eq!(scratch.names(), ["a.raw"]);
    }
}

#[test]
fn a_terminal_shows_the_counts_while_it_records() {
    if !has(&["script", "qemu-io"]) {
        return;
    }
    let scratch = scratch();
    scratch.write("run.sh", "stty cols 100; TERM=xterm $IOLOG record disk.raw --size 1M -o log -- qemu-io -f raw {} -c 'write 0 64k' -c 'sleep 1500'");
    scratch.ok("script -qec 'sh run.sh' /dev/null").says("64 KiB written; log ").says("0 dropped");
}

#[test]
fn a_disk_that_the_command_never_reaches_is_a_doubt() {
    if has(&["qemu-io"]) {
        let scratch = with_images(&[]);
        scratch.ok(&format!("{RECORD} -- qemu-io -f raw {{wal}} -c flush"));
        let doubts = &scratch.ok("iolog check log --json").json()["doubts"];
        assert_eq!(*doubts, serde_json::json!(["the command never connected to the disk data"]));
    }
}
