//! `record --trace` and `--pid` on rarely used calls, and on file systems with habits of their own.

use std::process::Stdio;

use iolog_tests::outside::{Cleanup, has, loop_device, mount};
use iolog_tests::scratch::{Finished, Scratch, wait_for};
use serde_json::Value;

use crate::support::scratch;
use crate::tracer::support::events;

/// A folder with the program `./rare`.
fn with_rare(needs: &[&str]) -> Option<Scratch> {
    (has(&["cc", "root", "/dev/loop-control"]) && has(needs)).then(|| {
        let scratch = scratch();
        scratch.copy_data("traced/rare.c", "rare.c");
        scratch.ok("cc -o rare rare.c");
        scratch
    })
}

/// Mounts a new file system on `fs`, with `fs/disk.raw` full of sevens.
fn file_system<'a>(scratch: &'a Scratch, kind: &str) -> Cleanup<'a> {
    scratch.ok("truncate -s 300M fs.raw");
    scratch.ok(&format!("mkfs.{kind} -q fs.raw"));
    let mounted = mount(scratch, "-o loop fs.raw", "fs");
    scratch.write("fs/disk.raw", [7; 65536]);
    mounted
}

fn trace(scratch: &Scratch, image: &str, command: &str) -> Finished {
    scratch.ok(&format!("iolog record {image} -o log --force --trace -- {command}"))
}

/// The starts in short, and then `gap` if there is one.
fn logged(scratch: &Scratch) -> String {
    let describe = |start: Value| {
        let place = start.get("offset").map(|offset| format!(" {offset}+{}", start["length"]));
        let fua = if start["fua"] == true { " fua" } else { "" };
        format!("{}{}{fua}", start["op"].as_str().unwrap(), place.unwrap_or_default())
    };
    let gap = events(scratch, "gap").pop().map(|_| "gap".to_owned());
    Vec::from_iter(events(scratch, "start").into_iter().map(describe).chain(gap)).join(", ")
}

#[test]
fn old_ioctls_and_odd_opens_and_attributes() {
    let Some(scratch) = with_rare(&["mkfs.xfs", "chattr"]) else { return };
    let _mounted = file_system(&scratch, "xfs");
    trace(&scratch, "fs/disk.raw", "./rare ioctls {}");
    assert_eq!(
        logged(&scratch),
        "write_zeroes 4096+4096, write_zeroes 12288+100, write_zeroes 61440+4096"
    );
    trace(&scratch, "fs/disk.raw", "./rare no-truncation {}");
    assert_eq!(logged(&scratch), "");
    scratch.write("fs/other.raw", [8; 65536]);
    for (one, other) in [("{}", "fs/other.raw"), ("fs/other.raw", "{}")] {
        trace(&scratch, "fs/disk.raw", &format!("./rare swap {one} {other}"))
            .says("swaps the image's blocks");
        assert!(logged(&scratch).ends_with("gap"));
    }
    let write = "printf x 1<>$0";
    trace(&scratch, "fs/disk.raw", &format!("sh -c '{write}; chattr +S $0; {write}' {{}}"));
    assert_eq!(logged(&scratch), "write 0+1, write 0+1 fua");
    scratch.ok("mount -o remount,sync fs");
    trace(&scratch, "fs/other.raw", &format!("sh -c '{write}' {{}}"));
    assert_eq!(logged(&scratch), "write 0+1 fua");
}

#[test]
fn a_hole_punched_through_a_mapping_is_logged_or_else_found_at_the_end() {
    let Some(scratch) = with_rare(&[]) else { return };
    scratch.write("disk.raw", [7; 65536]);
    let (device, _attached) = loop_device(&scratch, "disk.raw");
    trace(&scratch, &device, "./rare remove {}");
    assert_eq!(logged(&scratch), "write_zeroes 8192+8192");
    // The tracer does not follow this call, and a device has no time to give it away.
    for write in ["true", "printf x | dd of=$0 bs=1 seek=9000"] {
        scratch.ok(&format!("sh -c 'yes | head -c 65536 >{device}'"));
        let run =
            trace(&scratch, &device, &format!("sh -c '{write}; ./rare remove-unseen $0' {{}}"));
        run.says("the image is not what the log builds (it holds other bytes at 8192+512)");
        scratch.run("iolog crash log -- true {}").status(2).says("not what the log builds");
    }
}

#[test]
fn syncfs_reaches_across_subvolumes_and_overlays() {
    let Some(scratch) = with_rare(&["mkfs.btrfs"]) else { return };
    let _mounted = file_system(&scratch, "btrfs");
    scratch.ok("btrfs subvolume create fs/sub");
    scratch.ok("mkdir fs/upper fs/work lower");
    let [lower, fs] = ["lower", "fs"].map(|name| scratch.path(name).display().to_string());
    let options = format!("lowerdir={lower},upperdir={fs}/upper,workdir={fs}/work");
    let _overlay = mount(&scratch, &format!("-t overlay -o {options} overlay"), "merged");
    scratch.write("merged/disk.raw", [7; 512]);
    for (image, synced, expected) in [
        ("fs/disk.raw", "fs/sub", "flush"),
        ("fs/disk.raw", "merged", "flush"),
        ("merged/disk.raw", "merged", "flush"),
        ("merged/disk.raw", "fs", "flush"),
        ("fs/disk.raw", "/proc", ""),
    ] {
        trace(&scratch, image, &format!("sync -f {synced}"));
        assert_eq!(logged(&scratch), expected, "{image} {synced}");
    }
}

#[test]
fn an_older_mapping_is_found_on_btrfs_after_a_chroot_and_without_openat2() {
    let Some(scratch) = with_rare(&["mkfs.btrfs", "strace"]) else { return };
    let _mounted = file_system(&scratch, "btrfs");
    for (jail, kernel) in
        [("fs", ""), ("", "strace -f -b execve -o calls -e inject=openat2:error=ENOSYS")]
    {
        let program = scratch.spawn(&format!("./rare jailed fs/disk.raw {jail}"), Stdio::null());
        wait_for("the mapping", || program.printed()[0].contains("ready"));
        let line = format!(
            "{kernel} iolog record fs/disk.raw -o log --force --pid {}",
            program.child.id()
        );
        let recorder = scratch.spawn(&line, Stdio::null());
        wait_for("the attach", || recorder.printed()[1].contains("ready"));
        program.signal("KILL");
        recorder.wait().status(0).says("has a shared writable mapping");
    }
}

#[test]
fn a_side_file_is_remembered_but_a_log_or_a_fork_is_no_news() {
    let Some(scratch) = with_rare(&[]) else { return };
    scratch.write("disk.raw", [0; 4096]);
    trace(&scratch, "disk.raw", "sh -c 'echo >journal; echo 1<>$0' {}");
    let report =
        scratch.ok("iolog crash log --json -- true {}").says("journal is written too").json();
    assert_eq!(report["doubts"].as_array().unwrap().len(), 1);
    scratch.ok("cp log inner");
    let run = trace(
        &scratch,
        "disk.raw",
        "iolog replay inner {} --force --record own.log --engine threads",
    );
    assert!(
        !run.stderr.contains("own.log is written") && !run.stderr.contains("(deleted)"),
        "{run:?}"
    );
    let run = trace(&scratch, "disk.raw", "./rare forks {}");
    assert_eq!(run.stderr.matches("shared writable mapping").count(), 1, "{run:?}");
}

#[test]
fn a_mount_hears_of_sync_or_its_log_says_that_it_did_not() {
    if !has(&["root", "/dev/fuse"]) {
        return;
    }
    let scratch = scratch();
    scratch.write("disk.raw", [0; 512]);
    let record = |flags: &str, sync: &str| {
        scratch.ok(&format!("iolog record disk.raw -o log --force --mount dir {flags} -- sh -c 'printf x 1<>$0; {sync}' {{}}"));
        (logged(&scratch), scratch.ok("iolog lint log").stderr.contains("record with --watch-sync"))
    };
    assert_eq!(record("", "sync -f $0"), ("write 0+1, flush".into(), false));
    assert_eq!(record("", "sync"), ("write 0+1, flush".into(), false));
    assert_eq!(record("", "sync -f /proc"), ("write 0+1".into(), false));
    assert_eq!(record("--watch-sync=false", "sync -f $0"), ("write 0+1".into(), true));
    assert_eq!(record("--watch-sync=false", "sync $0"), ("write 0+1, flush".into(), false));
}

#[test]
fn a_btrfs_that_is_left_on_a_loop_device_is_synced_at_the_end() {
    if !has(&["root", "/dev/fuse", "/dev/loop-control", "mkfs.btrfs"]) {
        return;
    }
    let scratch = scratch();
    scratch.ok("truncate -s 120M disk.raw");
    scratch.ok("mkfs.btrfs -q disk.raw");
    scratch.ok("mkdir fs");
    let left = Cleanup(&scratch, "umount fs".into());
    scratch.ok("iolog record disk.raw -o log --mount dir -- sh -c 'mount -o loop $0 fs; echo kept >fs/file' {}");
    drop(left);
    let _mounted = mount(&scratch, "-o loop disk.raw", "fs");
    assert_eq!(scratch.read("fs/file"), b"kept\n");
}
