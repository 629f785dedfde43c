//! What a replay refuses before its first write.

use std::process::Stdio;

use iolog_tests::outside::{has, loop_device, mount, nbd_server};
use iolog_tests::scratch::{Scratch, wait_for};

use crate::support::{jsonl, scratch};

const WRITE: &str = r#"start 1 write offset=0 data="AQID"; complete 1"#;

/// The folder has `log`, which begins with a good write, and `disk.raw`.
fn prepared(later: &str) -> Scratch {
    let scratch = scratch();
    scratch.write("log", jsonl(&format!("{WRITE}; {later}")));
    scratch.write("disk.raw", [7; 4096]);
    scratch
}

#[track_caller]
fn refuses(scratch: &Scratch, arguments: &str, cause: &str) {
    let before = (scratch.names(), scratch.read("log"));
    scratch.run(&format!("iolog replay {arguments}")).status(2).says(cause);
    assert_eq!(scratch.read("disk.raw"), [7; 4096]);
    assert_eq!((scratch.names(), scratch.read("log")), before);
}

#[test]
fn a_target_that_is_the_log_too_small_or_of_another_kind() {
    let scratch = prepared("start 2 read offset=4096 length=1; complete 2");
    std::os::unix::fs::symlink("log", scratch.path("link.raw")).unwrap();
    scratch.write("sized", jsonl(&format!("header disk_size=8192; {WRITE}")));
    scratch.write("disk.img", [b"QFI\xfb".as_slice(), &[0; 8000]].concat());
    scratch.ok("iolog convert log native");
    refuses(&scratch, "log link.raw", "log being read");
    refuses(&scratch, "log disk.raw", "request 2 (read 4096+1, event 2) needs 4097");
    refuses(&scratch, "log new.raw --size 4k", "too small");
    refuses(&scratch, "sized disk.raw", "--size 4096");
    refuses(&scratch, "log disk.img", "--image-format");
    refuses(&scratch, "log native", "looks like an iolog log");
    refuses(&scratch, "log .", "neither a regular file");
    refuses(&scratch, "log new.raw --record native", "--force");
    refuses(&scratch, "sized disk.raw --size 4k --record disk.raw --force", "it is the image");
    refuses(&scratch, "log new.raw --depth 0", "depth");
    refuses(&scratch, "log new.raw --speed 0", "speed");
    scratch.ok("iolog replay log disk.img --image-format raw");
}

#[test]
fn a_log_with_damage_or_without_the_point() {
    let scratch = prepared("mark a");
    scratch.ok("iolog convert log damaged");
    let mut damaged = scratch.read("damaged");
    *damaged.last_mut().unwrap() ^= 1;
    scratch.write("damaged", damaged);
    for image in ["disk.raw", "new.raw"] {
        refuses(&scratch, &format!("damaged {image}"), "damage at byte");
        refuses(&scratch, &format!("log {image} --until mark:b"), "no mark \"b\"");
        refuses(&scratch, &format!("log {image} --from 1s"), "no times");
        scratch.pipe("damaged", &format!("iolog replay - {image}")).status(2);
    }
    refuses(&scratch, "log disk.raw --until event:3", "3 events");
}

#[test]
fn writes_without_data_onto_an_existing_target() {
    let scratch = prepared("start 2 write offset=512 length=512; complete 2");
    refuses(&scratch, "log disk.raw", "--fill");
    scratch.pipe("log", "iolog replay - disk.raw").status(2).says("--fill");
    assert_eq!(
        scratch.ok("iolog replay log disk.raw --read-only --json").json()["skipped"]["by_choice"],
        2
    );
    refuses(&scratch, "log new.raw --read-only", "No such file");
    scratch.ok("iolog replay log disk.raw --fill zero");
    assert_eq!(scratch.read("disk.raw")[511..513], [7, 0]);
}

#[test]
fn offsets_near_the_top_never_wrap() {
    let scratch = prepared(r#"start 2 write offset=18446744073709551000 data="AQID"; complete 2"#);
    refuses(&scratch, "log disk.raw", "too small");
    refuses(&scratch, "log new.raw", "18446744073709551003 bytes");
    scratch.write("log", jsonl(&format!(r#"header disk_size=4096; {WRITE}; start 2 write offset=18446744073709551000 data="AQID""#)));
    refuses(&scratch, "log disk.raw", "too small");
}

#[test]
fn a_target_under_flock() {
    let scratch = prepared("");
    let holder = std::fs::File::open(scratch.path("disk.raw")).unwrap();
    holder.lock_shared().unwrap();
    refuses(&scratch, "log disk.raw", "locked");
}

#[test]
fn a_target_that_qemu_has_and_qemu_is_kept_out_in_turn() {
    if !has(&["qemu-nbd", "qemu-io"]) {
        return;
    }
    let scratch = prepared("start 2 flush time_ns=0; start 3 flush time_ns=900000000000");
    let (uri, server) = nbd_server(&scratch, "qemu-nbd --persistent -f raw -k {} disk.raw");
    // It has its locks by the time it answers.
    scratch.ok(&format!("qemu-io -f raw {uri} -c flush"));
    refuses(&scratch, "log disk.raw", "locked");
    drop(server);

    let _replay = scratch.spawn("iolog replay log disk.raw", Stdio::null());
    wait_for("the first write", || scratch.read("disk.raw")[0] == 1);
    scratch.run("qemu-io -f raw disk.raw -c flush").status(1).says("lock");
    assert!(std::fs::File::open(scratch.path("disk.raw")).unwrap().try_lock_shared().is_err());
}

#[test]
fn a_mounted_device_or_the_file_behind_it() {
    if !has(&["root", "/dev/loop-control", "losetup", "mkfs.ext4", "mount"]) {
        return;
    }
    let scratch = prepared("start 2 resize size=0; complete 2");
    scratch.ok("mkfs.ext4 -q fs.raw 4M");
    let (device, _attached) = loop_device(&scratch, "fs.raw");
    refuses(&scratch, &format!("log {device}"), "--skip resize");
    let _mounted = mount(&scratch, &format!("-o ro {device}"), "mounted");
    let before = scratch.sha256("fs.raw");
    refuses(&scratch, &format!("log {device} --skip resize"), "mounted or busy");
    refuses(&scratch, "log fs.raw", &format!("in use by {device}"));
    assert_eq!(scratch.sha256("fs.raw"), before);
}
