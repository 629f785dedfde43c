//! Real programs under the tracer.

use std::process::Stdio;

use iolog_tests::outside::has;
use iolog_tests::scratch::{Scratch, wait_for};

use crate::support::scratch;
use crate::tracer::support::{assert_exact, events, trace};

const FIO: &str = "fio --name=job --filename={} --size=4M --rw=randrw --bsrange=4k-64k";

fn blank(size_bytes: u64) -> Scratch {
    let scratch = scratch();
    std::fs::File::create(scratch.path("disk.raw")).unwrap().set_len(size_bytes).unwrap();
    scratch
}

#[test]
fn qemu_io_mkfs_and_dd_replay_to_identical_images() {
    if !has(&["qemu-io", "mkfs.ext4", "dd", "cmp"]) {
        return;
    }
    let scratch = blank(32 << 20);
    let work = "-c 'write -P 1 0 1M' -c 'aio_write -P 2 2M 64k' -c 'write -z 4k 8k' -c 'discard 512k 64k' \
        -c 'write -f -P 3 3M 4k' -c flush -c 'read -P 1 64k 4k' -c 'truncate 33M'";
    for command in [
        &format!("qemu-io -f raw -d unmap {{}} {work}"),
        "mkfs.ext4 -q -F {}",
        &format!("qemu-io -f raw -d unmap -n -i native {{}} {work}"),
        "dd if=/dev/urandom of={} bs=5000 count=100 seek=7 conv=notrunc,fsync",
        "dd if=/dev/urandom of={} bs=64k count=20 oflag=dsync",
    ] {
        let told = trace(&scratch, command).stderr;
        assert!(!told.contains("iolog: warning"), "{told}");
        assert!(assert_exact(&scratch)["requests"].as_u64() > Some(7), "{command}");
        let unfinished = scratch.ok("iolog stats log --json").json()["unfinished"].as_u64();
        assert_eq!(unfinished, Some(0), "{command}");
    }
}

#[test]
fn a_qcow2_file_is_traced_as_its_own_bytes() {
    if !has(&["qemu-io", "qemu-img", "cmp"]) {
        return;
    }
    let scratch = scratch();
    scratch.ok("qemu-img create -f qcow2 vm.qcow2 8M");
    scratch.ok("iolog record vm.qcow2 -o log --save-base base.raw --trace -- qemu-io {} -c 'write 1M 8k'").says("own bytes");
    scratch.ok("iolog replay log base.raw");
    scratch.ok("cmp base.raw vm.qcow2");
}

#[test]
fn threads_of_fio_that_race_replay_to_identical_images() {
    if !has(&["fio", "cmp"]) {
        return;
    }
    for engine in
        ["psync", "sync", "pvsync2", "libaio --iodepth=16 --direct=1", "libaio --iodepth=8"]
    {
        let scratch = blank(4 << 20);
        trace(
            &scratch,
            &format!("{FIO} --thread --numjobs=4 --refill_buffers --fsync=50 --ioengine={engine}"),
        );
        let (stats, replay) = (scratch.ok("iolog stats log --json").json(), assert_exact(&scratch));
        let reads = &stats["requests"]["read"]["count"];
        assert!(reads.as_u64() > Some(100) && stats["unfinished"] == 0, "{engine}: {stats}");
        assert_eq!(&replay["verified_reads"], reads, "{engine}");
    }
}

#[test]
fn fio_with_io_uring_or_mmap_gets_the_warning() {
    if !has(&["fio"]) {
        return;
    }
    let scratch = blank(4 << 20);
    for (engine, deed) in [
        ("io_uring", "uses io_uring"),
        ("io_uring --registerfiles", "uses io_uring"),
        ("mmap", "shared writable mapping"),
    ] {
        trace(&scratch, &format!("{FIO} --ioengine={engine}")).says(deed).says("--mount");
        assert!(!events(&scratch, "gap").is_empty());
    }
}

#[test]
fn a_busy_verifying_fio_is_unharmed_by_a_hundred_attaches() {
    if !has(&["fio"]) {
        return;
    }
    let scratch = blank(2 << 20);
    // Its first job is a process of its own, with AIO in flight whenever we come.
    let fio = scratch.spawn(
        "fio --filename=disk.raw --size=1M --rw=randwrite --verify=crc32c --verify_fatal=1 --verify_backlog=16 \
         --verify_state_save=0 --time_based --runtime=170 --output-format=json \
         --name=aio --ioengine=libaio --iodepth=8 --direct=1 --name=plain --ioengine=psync --offset=1M",
        Stdio::null(),
    );
    wait_for("both jobs", || {
        scratch.read("disk.raw").chunks(1 << 20).all(|half| half.iter().any(|&byte| byte != 0))
    });
    let mut exact = 0;
    for _ in 0..100 {
        let line = format!(
            "iolog record disk.raw -o log --force --save-base base.raw --pid {}",
            fio.child.id()
        );
        let recorder = scratch.spawn(&line, Stdio::null());
        wait_for("the attach", || recorder.printed()[1].contains("ready"));
        wait_for("some requests", || scratch.path("log").metadata().unwrap().len() > 32 << 10);
        recorder.signal("INT");
        let told = recorder.wait().status(0).says("runs on").stderr;
        // The reads that fio verifies are right in a replay too, from a base copied in mid-run.
        scratch.ok("iolog replay log base.raw --speed max");
        exact += u32::from(!told.contains("gap"));
    }
    assert!(exact >= 50, "only {exact} logs were without a gap");
    fio.signal("TERM");
    let printed = fio.wait().stdout;
    let report: serde_json::Value =
        serde_json::from_str(&printed[printed.find('{').unwrap()..]).unwrap();
    for job in [&report["jobs"][0], &report["jobs"][1]] {
        assert!(job["error"] == 0 && job["read"]["total_ios"].as_u64() > Some(100), "{job}");
    }
}
