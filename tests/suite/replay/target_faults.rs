//! Targets with limits or habits of their own, and files that must survive a power cut.

use std::os::unix::fs::MetadataExt;

use iolog::{Disk, Flags};
use iolog_formats::Image;
use iolog_tests::outside::{has, loop_device, mount, nbd_server};
use iolog_tests::scratch::wait_for;
use serde_json::json;

use crate::support::{jsonl, scratch};

#[test]
fn a_direct_replay_can_check_its_base() {
    if !has(&["qemu-io", "root", "/dev/loop-control", "mkfs.ext4"]) {
        return;
    }
    let scratch = scratch();
    scratch.ok("mkfs.ext4 -q fs.raw 16M");
    let _mounted = mount(&scratch, "-o loop fs.raw", "fs");
    scratch.write("disk.raw", vec![7; 1 << 20]);
    scratch.write("fs/odd.raw", vec![7; (1 << 20) + 5]);
    let (device, _attached) = loop_device(&scratch, "disk.raw");
    for image in [&device, "fs/odd.raw"] {
        scratch.ok(&format!("cp {image} copy.raw"));
        scratch
            .ok("iolog record copy.raw -o log --force -- qemu-io -f raw {} -c 'write -P 1 0 4k'");
        scratch.ok(&format!("iolog replay log {image} --direct"));
        scratch.ok(&format!("cmp {image} copy.raw"));
    }
}

#[test]
fn a_data_file_is_the_one_that_qemu_would_use() {
    if !has(&["qemu-img", "qemu-io"]) {
        return;
    }
    let scratch = scratch();
    scratch.ok("mkdir -p sub/sub");
    scratch.ok("qemu-img create -f qcow2 -o data_file=sub/data sub/disk.qcow2 1M");
    scratch.write("sub/sub/data", "unrelated");
    scratch.write("log", jsonl(r#"start 1 write offset=0 data="AQ=="; complete 1"#));
    scratch.ok("iolog replay log sub/disk.qcow2 --allow-backing");
    scratch.ok("qemu-io sub/disk.qcow2 -c 'read -P 1 0 1'");
    assert_eq!(scratch.read("sub/sub/data"), b"unrelated");
    scratch.run("env -C sub iolog replay ../log disk.qcow2").status(2).says("current folder");
}

#[test]
fn zeros_that_may_not_be_a_hole_take_room_in_a_qcow2_image() {
    let scratch = scratch();
    for may_unmap in [true, false] {
        let zeroes = format!("start 2 write_zeroes offset=1 length=4194304 may_unmap={may_unmap}");
        scratch.write("log", jsonl(&format!(r#"header disk_size=8388608; start 1 write offset=0 data="AQID"; complete 1; {zeroes}; complete 2"#)));
        scratch.ok(&format!("iolog replay log {may_unmap}.qcow2"));
        scratch.ok(&format!("iolog verify log {may_unmap}.qcow2"));
        let taken_bytes =
            scratch.path(&format!("{may_unmap}.qcow2")).metadata().unwrap().blocks() * 512;
        assert_eq!(taken_bytes < 4 << 20, may_unmap, "{taken_bytes}");
    }
}

/// Our own crash test, on a recording of what a replay does to the qcow2 file.
#[test]
fn a_power_cut_in_a_replay_leaves_a_qcow2_image_with_leaks_at_worst() {
    if !has(&["qemu-img", "qemu-io"])
        || !iolog_tests::outside::can_run(cfg!(target_arch = "x86_64"), "x86-64")
    {
        return;
    }
    let scratch = scratch();
    let write = |offset: u64, length: u64| format!("write offset={offset} length={length}");
    // With these clusters an L2 table maps 32 KiB, and a refcount block of 64 bits covers as much.
    let requests = [
        write(0, 2048),
        write(65_000, 1000),
        "flush".into(),
        "discard offset=0 length=2048".into(),
        write(131_072, 512),
        write(0, 36_864),
        "write_zeroes offset=200000 length=1000".into(),
        "resize size=4194304".into(),
        write(4_000_000, 512),
        "discard offset=0 length=1024".into(),
        "resize size=100000".into(),
    ];
    let mut lines =
        String::from_iter(requests.iter().map(|op| format!("start 1 {op}; complete 1;")));
    scratch.write("small", jsonl(&format!("header disk_size=262144; {lines}")));
    // More than one cluster of the refcount table can count.
    lines = format!(
        "header disk_size=262144; start 1 resize size=4194304; complete 1; start 1 {}; complete 1",
        write(0, 2_200_000)
    );
    scratch.write("large", jsonl(&lines));
    scratch.write("check", "qemu-img check -f qcow2 $1 || [ $? = 3 ]");
    for (log, refcount_bits, has_snapshot, states) in
        [("small", 64, false, 20), ("small", 2, true, 10), ("large", 64, false, 2)]
    {
        scratch.ok(&format!("qemu-img create -f qcow2 -o cluster_size=512,refcount_bits={refcount_bits} disk.qcow2 256k"));
        if has_snapshot {
            scratch.ok("qemu-io disk.qcow2 -c 'write 0 4k'");
            scratch.ok("qemu-img snapshot -c old disk.qcow2");
        }
        scratch.ok(&format!("iolog record disk.qcow2 -o outer --force --save-base base.raw --trace -- iolog replay {log} {{}} --depth 1 --fill random"));
        scratch.ok("qemu-img check disk.qcow2");
        let report = scratch.run(&format!("iolog crash outer base.raw --max-states {states} --fail-fast --json -- sh check {{}}")).json();
        assert_eq!(report["failures"], json!([]), "{log} {refcount_bits}");
        assert!(report["states_checked"].as_u64() > Some(50), "{report}");
    }
}

#[test]
fn a_trim_that_is_too_long_for_the_server_is_sent_in_pieces() {
    if !has(&["nbdkit"]) {
        return;
    }
    let scratch = scratch();
    let limit = "[ $3 -le 300000000 ] || { echo EINVAL >&2; exit 1; }; echo $3 $4 >>ranges";
    let line = format!(
        "nbdkit -f -U {{}} eval 'get_size=echo 2G' pread=false pwrite=false 'trim={limit}' 'zero={limit}'"
    );
    let (uri, _server) = nbd_server(&scratch, &line);
    scratch.write("log", jsonl("start 1 discard offset=512 length=1073741824; complete 1"));
    scratch.ok(&format!("iolog replay log {uri}"));
    let expected =
        String::from_iter((0..4).map(|index| format!("{} {}\n", 1 << 28, (index << 28) + 512)));
    assert_eq!(String::from_utf8(scratch.read("ranges")).unwrap(), expected);
}

#[test]
fn a_server_that_is_shutting_down_is_left_at_once() {
    if !has(&["nbdkit"]) {
        return;
    }
    let scratch = scratch();
    let fail = "echo >>reads; echo ESHUTDOWN >&2; exit 1";
    let (uri, _server) = nbd_server(
        &scratch,
        &format!("nbdkit -f -U {{}} eval 'get_size=echo 1M' 'pread={fail}' 'close=touch closed'"),
    );
    let image = Image::options().read_only(true).open(uri.as_ref()).unwrap();
    image.read_at(0, &mut [0; 512], Flags::NONE).unwrap_err();
    let error = image.read_at(0, &mut [0; 512], Flags::NONE).unwrap_err();
    assert!(error.to_string().contains("shutting down"), "{error}");
    wait_for("the disconnection", || scratch.path("closed").exists());
    assert_eq!(scratch.read("reads"), b"\n");
}

#[test]
fn a_proxy_offers_only_the_flush_and_fua_that_its_server_has() {
    if !has(&["nbdkit", "nbdinfo"]) {
        return;
    }
    let scratch = scratch();
    for (methods, has_flush) in [("", false), ("flush=true 'can_fua=echo none'", true)] {
        let plugin =
            "eval 'get_size=echo 4096' 'pread=head -c $3 /dev/zero' 'pwrite=cat >/dev/null'";
        let (uri, _server) = nbd_server(&scratch, &format!("nbdkit -f -U {{}} {plugin} {methods}"));
        let info =
            scratch.ok(&format!("iolog record {uri} -o log --force -- nbdinfo --json {{}}")).json();
        assert_eq!(
            [&info["exports"][0]["can_flush"], &info["exports"][0]["can_fua"]],
            [has_flush, false]
        );
        assert_eq!(scratch.ok("iolog lint log").stderr.contains("has no flush"), !has_flush);
        assert_eq!(
            scratch.ok(&format!("iolog replay log {uri}")).stderr.contains("flushes do nothing"),
            !has_flush
        );
    }
}

#[test]
fn the_name_of_a_new_file_is_made_durable() {
    if !has(&["strace"]) {
        return;
    }
    let scratch = scratch();
    scratch.write("log", jsonl("header disk_size=512"));
    scratch.ok("mkdir new");
    for line in ["convert log new/log", "record new/disk.raw --size 512 -o made -- true"] {
        let calls =
            scratch.ok(&format!("strace -f -y -e trace=fsync,renameat2 iolog {line}")).stderr;
        let after_naming = calls.rsplit("renameat2(").next().unwrap();
        assert!(
            after_naming.lines().any(|call| call.contains("fsync(") && call.contains("/new>")),
            "{calls}"
        );
    }
}

#[test]
fn a_full_temporary_folder_is_named_and_is_no_finding() {
    if !has(&["root", "mount"]) {
        return;
    }
    let scratch = scratch();
    let _mounted = mount(&scratch, "-t tmpfs -o size=64k tmpfs", "full");
    scratch.write("big", jsonl(&"mark m;".repeat(10_000)));
    scratch.write(
        "log",
        jsonl(r#"header disk_size=1048576; start 1 write offset=0 data="eA=="; complete 1"#),
    );
    scratch.write("zeroes", jsonl("start 1 write_zeroes offset=0 length=1048576; complete 1"));
    scratch.write("check", "grep -q x $1 || dd if=/dev/urandom of=$1 bs=1M count=1");
    let runs = [
        scratch.run("env TMPDIR=full iolog convert zeroes out.logwrites"),
        scratch.run("env TMPDIR=full iolog crash log -j 1 -- sh check {}"),
        scratch.pipe("big", "env TMPDIR=full iolog crash - -- true {}"),
    ];
    for run in runs {
        run.status(2).says("the temporary folder full (TMPDIR)").says("No space");
    }
}
