//! Real programs are recorded unmodified, and each recording replays to the very same image.

use iolog_tests::outside::{has, nbd_server};
use iolog_tests::scratch::Scratch;
use rand::Rng;
use serde_json::Value;

use crate::support::{rng, scratch};

/// Replays `log` onto a new image and compares it with `disk.raw`. Returns what the log holds.
#[track_caller]
fn assert_replays_exactly(scratch: &Scratch) -> Value {
    let summary = scratch.ok("iolog replay log copy.raw --speed max --json").json();
    assert_eq!(scratch.sha256("copy.raw"), scratch.sha256("disk.raw"));
    assert_eq!(
        [&summary["mismatches"], &summary["races"], &summary["unfinished"], &summary["gaps"]],
        [0; 4]
    );
    assert_eq!(
        summary["verified_reads"].as_u64() > Some(0),
        summary["operations"]["read"]["count"] != 0,
        "{summary}"
    );
    scratch.ok("iolog check log");
    scratch.ok("iolog verify log disk.raw");
    scratch.ok("iolog info log --json").json()["requests"].clone()
}

/// Data with holes and zeros in it.
fn write_source(scratch: &Scratch) -> Vec<u8> {
    let mut bytes = vec![0; 24 << 20];
    bytes
        .chunks_mut(3 << 20)
        .step_by(2)
        .zip(0..)
        .for_each(|(part, seed)| rng(seed).fill_bytes(&mut part[777..]));
    scratch.write("source.raw", &bytes);
    bytes
}

#[test]
fn qemu_io_with_every_operation() {
    if !has(&["qemu-io"]) {
        return;
    }
    let scratch = scratch();
    scratch.ok(
        "iolog record disk.raw -o log --size 1M -- qemu-io -f raw -t writeback -d unmap {} -c 'write -P 1 0 128k' \
         -c 'write -f -P 2 100 50' -c 'write -z 4k 4k' -c 'discard 64k 32k' -c flush -c 'read -P 1 8k 8k'",
    );
    let requests = assert_replays_exactly(&scratch);
    assert_eq!(["write", "write_zeroes", "discard"].map(|op| &requests[op]["count"]), [2, 1, 1]);
    scratch
        .ok("iolog dump log")
        .says("write 100+50 fua async origin 1")
        .says("name qemu-io")
        .says("status 0");
}

#[test]
fn qemu_img_convert() {
    if !has(&["qemu-img"]) {
        return;
    }
    let scratch = scratch();
    let source = write_source(&scratch);
    scratch.ok("iolog record disk.raw -o log --size 24M -- qemu-img convert -n -W -m 8 -f raw -O raw source.raw {}");
    assert_replays_exactly(&scratch);
    assert!(scratch.read("disk.raw") == source);
}

#[test]
fn nbdcopy_and_nbdinfo() {
    if !has(&["nbdcopy", "nbdinfo"]) {
        return;
    }
    let scratch = scratch();
    let source = write_source(&scratch);
    scratch.write("script", r#"nbdcopy -C 4 -T 4 source.raw "$1"; nbdinfo --json "$1" >about; nbdinfo --map --totals "$1" >map; nbdcopy "$1" back.raw"#);
    scratch.ok("iolog record disk.raw -o log --size 24M -- sh -e script {}");
    assert_replays_exactly(&scratch);
    assert!(scratch.read("disk.raw") == source && scratch.read("back.raw") == source);
    let about: Value = serde_json::from_slice(&scratch.read("about")).unwrap();
    assert_eq!(
        ["can_flush", "can_fua", "can_trim", "can_zero", "can_cache", "can_multi_conn"]
            .map(|key| &about["exports"][0][key]),
        [true; 6]
    );
    assert!(String::from_utf8(scratch.read("map")).unwrap().contains("hole,zero"));
    let lines = scratch.ok("iolog dump log --json").json_lines();
    let first = |op: &str| &lines.iter().find(|line| line["op"] == op).unwrap()["queue"];
    assert!(first("write").as_u64() < first("read").as_u64(), "each connection is a queue");
}

#[test]
fn fio_with_verification_and_with_clients_that_overlap() {
    if !has(&["fio"]) {
        return;
    }
    for work in [
        "--size=16M --rw=randwrite --verify=crc32c",
        "--size=256k --io_size=16M --rw=randrw --norandommap --numjobs=3 --randrepeat=0 --refill_buffers",
    ] {
        let scratch = scratch();
        scratch.ok(&format!(
            "iolog record disk.raw -o log --size 16M -- fio --name=job --thread --ioengine=nbd --uri={{}} --iodepth=16 --bsrange=512-64k {work}"
        ));
        assert!(assert_replays_exactly(&scratch)["read"]["count"].as_u64() > Some(300));
    }
}

#[test]
fn the_image_can_be_qcow2_or_another_server() {
    if !has(&["qemu-io", "qemu-img", "nbdkit"]) {
        return;
    }
    let scratch = scratch();
    let work = "-- qemu-io -f raw {} -c 'write -P 7 1000 70k' -c 'read 0 4k'";
    scratch.write("disk.raw", vec![0; 1 << 20]);
    let (uri, _server) = nbd_server(&scratch, "nbdkit -f -U {} file disk.raw");
    scratch.ok(&format!("iolog record {uri} -o log {work}"));
    assert_replays_exactly(&scratch);
    scratch.ok(&format!("iolog record disk.qcow2 --size 1M -o log --force {work}"));
    scratch.ok("qemu-img check disk.qcow2");
    scratch.ok("qemu-img compare -f qcow2 -F raw disk.qcow2 disk.raw");
}

#[test]
fn mkfs_on_the_fuse_file() {
    if !has(&["/dev/fuse", "fusermount3", "mkfs.ext4", "e2fsck"]) {
        return;
    }
    let scratch = scratch();
    scratch.ok("iolog record disk.raw -o log --size 16M --mount dir -- mkfs.ext4 -q {}");
    assert!(assert_replays_exactly(&scratch)["flush"]["count"].as_u64() > Some(0));
    scratch.ok("e2fsck -fn copy.raw");
    scratch.ok("iolog dump log").says("name mkfs.ext4");
    assert!(!scratch.path("dir").exists());
}

#[test]
fn ext4_on_a_loop_device_with_sqlite_and_fstrim() {
    if !has(&[
        "root",
        "/dev/fuse",
        "/dev/loop-control",
        "mkfs.ext4",
        "e2fsck",
        "debugfs",
        "sqlite3",
        "fstrim",
    ]) {
        return;
    }
    let scratch = scratch();
    scratch.copy_data("ext4-workload.sh", "script");
    scratch.ok("iolog record disk.raw -o log --size 32M --mount dir --punch-as-discard -- sh script {} iolog");
    assert!(assert_replays_exactly(&scratch)["discard"]["count"].as_u64() > Some(0));
    scratch.ok("e2fsck -fn copy.raw");

    // What was acknowledged at a mark is in the image at that mark.
    scratch.ok("iolog replay log marked.raw --speed max --until mark:commit-3");
    assert!(scratch.run("e2fsck -y -E journal_only marked.raw").code <= Some(1));
    scratch.ok("debugfs -R 'dump notes.db notes.db' marked.raw");
    assert_eq!(
        scratch.ok("sqlite3 notes.db 'pragma integrity_check; select count(*) from notes'").stdout,
        "ok\n3\n"
    );
}
