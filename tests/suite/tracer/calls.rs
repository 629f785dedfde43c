//! What the tracer makes of each system call, and what it says of those it cannot follow.

use std::io::Write;
use std::process::Stdio;

use iolog_tests::outside::{Cleanup, has, loop_device};
use iolog_tests::scratch::{Scratch, wait_for};
use serde_json::Value;

use crate::tracer::support::{assert_exact, events, trace, with_calls};

/// Each request in a few words, with what its completion adds.
fn requests(scratch: &Scratch) -> Vec<String> {
    let completions = events(scratch, "complete");
    let describe = |start: &Value| {
        let end = completions.iter().find(|end| end["id"] == start["id"]).unwrap();
        let mut words = vec![start["op"].as_str().unwrap().to_owned()];
        let numbers = ["offset", "length", "size", "ranges"].map(|key| &start[key]);
        words.extend(numbers.iter().filter(|value| !value.is_null()).map(ToString::to_string));
        words.extend(
            ["fua", "may_unmap"].into_iter().filter(|&key| start[key] == true).map(String::from),
        );
        words.extend(end["transferred"].as_u64().map(|moved| format!("moved {moved}")));
        words.extend((end["error"] != 0).then(|| format!("errno {}", end["error"])));
        words.join(" ")
    };
    events(scratch, "start").iter().map(describe).collect()
}

#[test]
fn each_family_of_calls_is_logged_as_it_happened() {
    let Some(scratch) = with_calls() else { return };
    assert!(!trace(&scratch, "./calls families {}").stderr.contains("warning"));
    let wanted = "write 100 5, write 200 2, write 202 5, write 300 5, write 207 5 fua, read 100 5, \
        read 300 5, read 200 2, read 202 5, flush, flush, flush, write 400 1 fua, write 65536 3, \
        read 65536 100 moved 3, read 1048576 100 moved 0, write 500 2 errno 9, \
        write_zeroes 101 2 may_unmap, resize 70000, resize 1000, resize 2000, write 4000 200 moved 96";
    assert_eq!(requests(&scratch).join(", "), wanted);
    assert!(assert_exact(&scratch)["verified_reads"].as_u64() >= Some(5));

    trace(&scratch, "./calls emptied {}");
    assert_eq!(requests(&scratch), ["resize 0", "write 0 3", "resize 0", "write 0 3", "resize 2"]);
    assert_exact(&scratch);
}

#[test]
fn threads_and_forks_that_share_a_cursor_and_race_replay_exactly() {
    let Some(scratch) = with_calls() else { return };
    trace(&scratch, "./calls shared_cursor {}");
    assert_eq!(assert_exact(&scratch)["requests"], 2400);
    assert_eq!(events(&scratch, "exit").len(), 2);
}

#[test]
fn a_context_is_renewed_when_any_thread_runs_another_program() {
    let Some(scratch) = with_calls() else { return };
    trace(&scratch, "./calls thread_execs {}");
    assert!(scratch.read("disk.raw").starts_with(b"first shell"));
    assert_exact(&scratch);
    let contexts = events(&scratch, "context");
    let (first, last) = (&contexts[0], contexts.last().unwrap());
    assert_eq!([&first["name"], &last["name"], &last["abi"]], ["calls", "sh", "x86-64"]);
    assert_eq!([&first["id"], &first["pid"]], [&last["id"], &events(&scratch, "exit")[0]["pid"]]);
}

#[test]
fn a_write_larger_than_any_payload_is_kept_whole() {
    let Some(scratch) = with_calls() else { return };
    trace(&scratch, "./calls huge {}");
    assert_eq!(assert_exact(&scratch)["requests"], 5);
}

#[test]
fn aio_completions_that_are_taken_without_a_call_are_seen() {
    let Some(scratch) = with_calls() else { return };
    trace(&scratch, "./calls aio_ring {}");
    let requests = requests(&scratch);
    assert_eq!(requests[..3], ["write 0 4096", "write 1048576 4096 errno 125", "read 0 4096"]);
    assert_eq!(requests.len(), 301);
    assert_exact(&scratch);
    trace(&scratch, "./calls aio_appends {}");
    assert_exact(&scratch);
}

#[test]
fn a_device_is_matched_by_its_number_and_its_ioctls_are_logged() {
    let Some(scratch) = with_calls().filter(|_| has(&["root", "/dev/loop-control", "losetup"]))
    else {
        return;
    };
    let (device, _detach) = loop_device(&scratch, "disk.raw");
    scratch.ok(&format!(
        "iolog record {device} -o log --save-base base.raw --trace -- ./calls device {{}}"
    ));
    let wanted = [
        "write 0 8192",
        "write 16384 8192",
        "flush",
        "discard [[4096,4096]]",
        "write_zeroes 16384 512",
    ];
    assert_eq!(requests(&scratch), wanted);
    assert_exact(&scratch);
}

#[test]
fn a_device_that_is_reached_through_a_mount_or_a_partition_has_gaps() {
    let needs = ["root", "/dev/loop-control", "losetup", "mkfs.ext4", "mount", "addpart", "dd"];
    let Some(scratch) = with_calls().filter(|_| has(&needs)) else { return };
    scratch.write("disk.raw", vec![0; 8 << 20]);
    scratch.ok("mkfs.ext4 -q disk.raw");
    let (device, _detach) = loop_device(&scratch, "disk.raw");
    let record = format!("iolog record {device} -o log --force --trace --");
    scratch.ok(&format!("{record} sh -c 'mkdir m; mount {{}} m && umount m'")).says("is mounted");
    assert!(!events(&scratch, "gap").is_empty());

    scratch.ok(&format!("addpart {device} 1 2048 2048"));
    let _remove = Cleanup(&scratch, format!("delpart {device} 1"));
    let numbers = std::fs::read_to_string(format!("/sys/class/block/{}p1/dev", &device[5..]));
    scratch.ok(&format!("mknod part b {}", numbers.unwrap().replace(':', " ")));
    scratch.ok(&format!("{record} dd if=calls of=part count=1")).says("shares sectors");
    assert!(!events(&scratch, "gap").is_empty());
}

#[test]
fn a_traced_fuse_server_is_never_waited_for() {
    let Some(scratch) = with_calls().filter(|_| has(&["root", "/dev/fuse"])) else { return };
    let inner = "$IOLOG record inner.raw --size 4k -o inner.log --mount dir -- tee dir/disk.raw";
    trace(&scratch, &format!("sh -c 'mkdir dir; echo x | {inner}'")).says("no traced process");
    assert_eq!(scratch.read("inner.raw"), b"x\n");
}

#[test]
fn what_cannot_be_seen_makes_a_gap_and_a_warning() {
    let Some(scratch) = with_calls() else { return };
    for (name, deed, abi) in [
        ("copies", "has the kernel copy", "x86-64"),
        ("uring_thread", "uses io_uring", "x86-64"),
        ("i386_call", "makes i386 system calls", "i386"),
        ("x32_call", "makes x32 system calls", "x32"),
        ("maps_to_write", "shared writable mapping", "x86-64"),
    ] {
        trace(&scratch, &format!("./calls {name} {{}}"))
            .says(deed)
            .says("--mount")
            .says("not complete");
        assert!(!events(&scratch, "gap").is_empty(), "{name}");
        assert_eq!(events(&scratch, "context").last().unwrap()["abi"], abi);
    }
    // No part of the log that follows the mapping looks whole.
    let all = scratch.ok("iolog dump log --json").json_lines();
    let kinds = all
        .iter()
        .map(|event| event["event"].as_str().unwrap())
        .filter(|&kind| !["context", "doubt"].contains(&kind));
    assert_eq!(
        Vec::from_iter(kinds).join(" "),
        "header start complete gap start complete gap start complete gap exit"
    );
    scratch.run("iolog crash log base.raw -- true {}").status(2).says("gap");
}

#[test]
fn what_cannot_change_the_image_makes_no_gap() {
    let Some(scratch) = with_calls() else { return };
    assert!(!trace(&scratch, "./calls uring_polls {}").stderr.contains("warning"));
    assert_exact(&scratch);
    trace(&scratch, "./calls maps_to_read {}").says("what it reads that way is not logged");
    assert_exact(&scratch);
}

#[test]
fn files_beside_the_image_get_a_warning_and_others_none() {
    let Some(scratch) = with_calls() else { return };
    let told = trace(
        &scratch,
        "sh -c 'echo a > {}-wal; echo a >> {}-wal; echo b > $TMPDIR/far; echo c | tee {}'",
    );
    assert_eq!(told.says("disk.raw-wal is written too").stderr.matches("warning").count(), 1);
    trace(&scratch, "sh -c 'mv {} old.raw'").says("removed or replaced");
}

#[test]
fn a_change_from_outside_makes_a_gap() {
    let Some(scratch) = with_calls() else { return };
    let mut outside = std::fs::File::options().append(true).open(scratch.path("disk.raw")).unwrap();
    let mut recorder =
        scratch.spawn("iolog record disk.raw -o log --trace -- ./calls pauses {}", Stdio::piped());
    wait_for("the first write", || recorder.printed()[0].contains("waiting"));
    outside.write_all(b"!").unwrap();
    drop(recorder.child.stdin.take());
    recorder
        .wait()
        .status(0)
        .says("open for writing too")
        .says("changed by something that is not traced");
    assert_eq!(events(&scratch, "gap").len(), 1);
}

#[test]
fn a_buffer_that_changes_during_its_write_is_not_passed_off_as_the_data() {
    let Some(scratch) = with_calls() else { return };
    trace(&scratch, "./calls unstable {}").says("changed its buffer");
    assert!(!events(&scratch, "gap").is_empty());
}
