//! A full disk gives an error that names the file, and leaves nothing that looks whole.

use std::os::unix::fs::FileExt;

use iolog::{Disk, Flags};
use iolog_tests::outside::{Cleanup, has, mount};
use iolog_tests::scratch::{Scratch, wait_for};

use crate::record::commands::{connect, serve, stop};
use crate::support::scratch;

const NO_SPACE: &str = "No space left";
const BLOCK_BYTES: usize = 48 << 10;

fn small_disk(scratch: &Scratch) -> Option<Cleanup<'_>> {
    has(&["root", "mount"]).then(|| mount(scratch, "-t tmpfs -o size=512k tmpfs", "small"))
}

fn names_on_it(scratch: &Scratch) -> Vec<std::ffi::OsString> {
    let entries = std::fs::read_dir(scratch.path("small")).unwrap();
    entries.map(|entry| entry.unwrap().file_name()).collect()
}

fn empty_it(scratch: &Scratch) {
    for name in names_on_it(scratch) {
        std::fs::remove_file(scratch.path("small").join(name)).unwrap();
    }
}

/// Writes four times what the small disk holds, and returns the first failure and its block.
fn write_blocks(
    write: impl Fn(u64, &[u8]) -> std::io::Result<()>,
) -> Option<(usize, std::io::Error)> {
    (0..42).find_map(|block| {
        let written = write((block * BLOCK_BYTES) as u64, &[block as u8 + 1; BLOCK_BYTES]);
        Some(block).zip(written.err())
    })
}

#[test]
fn an_output_is_whole_or_absent_and_an_old_one_stays() {
    let scratch = scratch();
    let Some(_mounted) = small_disk(&scratch) else { return };
    scratch.copy_data("ext4.log", "log");
    scratch.ok("iolog replay log disk.raw --speed max");
    scratch.ok("iolog crash log --at end --max-states 1 -- sh -c 'printf $IOLOG_STATE >state'");
    let state = String::from_utf8(scratch.read("state")).unwrap();
    scratch.write("small/out", "old");
    std::fs::write(scratch.path("small/filler"), vec![1; 508 << 10]).unwrap();
    let converts = ["native", "jsonl", "logwrites", "fio", "blktrace", "csv", "perfetto"]
        .map(|format| format!("convert log small/out --to {format}"));
    let others = [
        "check log --repair small/out",
        "generate -o small/out",
        "report log -o small/out",
        &format!("crash log --state {state} -o small/out"),
        "record disk.raw -o trace --save-base small/out -- true",
    ];
    for line in converts.iter().map(String::as_str).chain(others) {
        let line = line.replacen(' ', " --force ", 1);
        scratch.run(&format!("iolog {line}")).status(2).says(NO_SPACE).says("small/out");
        assert_eq!(scratch.read("small/out"), b"old", "{line}");
        assert_eq!(names_on_it(&scratch).len(), 2, "{line}");
    }
}

#[test]
fn a_recorder_serves_on_in_every_mode_and_its_log_opens() {
    let scratch = scratch();
    let Some(_mounted) = small_disk(&scratch) else { return };
    for flags in ["direct", "memory", "background", "ring", "direct --rotate 128k"] {
        let line = format!("--size 2M -o small/log --socket sock --mode {flags}");
        let (recorder, uri) = serve(&scratch, &line);
        let client = connect(&uri);
        assert!(write_blocks(|at, data| client.write_at(at, data, Flags::NONE)).is_none());
        recorder.signal("USR1");
        wait_for("the warning", || recorder.printed()[1].contains(NO_SPACE));
        client.write_at(0, &[1], Flags::NONE).unwrap();
        stop(recorder).status(2).says("small/log");
        scratch.ok("iolog info small/log").says("cut off");
        empty_it(&scratch);
    }
}

#[test]
fn a_log_without_room_for_its_header_is_refused_and_not_left() {
    let scratch = scratch();
    let Some(_mounted) = small_disk(&scratch) else { return };
    scratch.write("small/filler", vec![1; 512 << 10]);
    for flags in ["", "--rotate 1M"] {
        let line = format!("iolog record disk.raw --size 1M -o small/log {flags} -- true");
        scratch.run(&line).status(2).says(NO_SPACE);
        assert_eq!(names_on_it(&scratch), ["filler"]);
    }
}

#[test]
fn a_recorded_image_fails_the_write_and_the_log_says_so() {
    let scratch = scratch();
    let Some(_mounted) = small_disk(&scratch).filter(|_| has(&["/dev/fuse"])) else { return };
    for image in ["raw", "qcow2"] {
        for front_end in ["--socket sock", "--mount dir"] {
            let line = format!("iolog record small/disk.{image} --size 2M -o log --force");
            let mut recorder =
                scratch.spawn(&format!("{line} {front_end}"), std::process::Stdio::null());
            wait_for("the recorder", || {
                assert!(recorder.child.try_wait().unwrap().is_none(), "{:?}", recorder.printed());
                recorder.printed()[0].ends_with('\n')
            });
            let address = recorder.printed()[0].trim().to_owned();
            let failure = if address.starts_with("nbd") {
                let client = connect(&address);
                write_blocks(|at, data| client.write_at(at, data, Flags::FUA))
            } else {
                let file = std::fs::File::options().write(true).open(address).unwrap();
                write_blocks(|at, data| file.write_all_at(data, at).and_then(|()| file.sync_data()))
            };
            let (blocks, error) = failure.unwrap();
            assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
            stop(recorder).status(0);
            assert_eq!(scratch.ok("iolog stats log --json").json()["failed"], 1);
            scratch.ok("iolog dump log").says("ENOSPC");
            scratch.ok(&format!("iolog verify log small/disk.{image}"));
            assert!(blocks > 0);
            empty_it(&scratch);
        }
    }
}

#[test]
fn a_crash_test_without_room_for_its_images_is_trouble_and_no_finding() {
    let scratch = scratch();
    let Some(_mounted) = small_disk(&scratch) else { return };
    scratch.copy_data("ext4.log", "log");
    std::fs::write(scratch.path("small/filler"), vec![1; 500 << 10]).unwrap();
    let line = "env TMPDIR=small iolog crash log --at end --deliver copy -- true";
    scratch.run(line).status(2).says(NO_SPACE).says("small");
    assert_eq!(names_on_it(&scratch), ["filler"]);
}
