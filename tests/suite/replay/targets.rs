//! Replay against real servers and programs, and targets that go wrong.

use std::process::Stdio;

use iolog_tests::history::{History, Shape};
use iolog_tests::outside::{has, mount, nbd_server};
use iolog_tests::scratch::wait_for;

use crate::replay::engines::engines;
use crate::support::{jsonl, scratch};

#[test]
fn vdi_vmdk_and_vhdx_are_reached_through_qemu_nbd() {
    if !has(&["qemu-nbd", "qemu-img"]) {
        return;
    }
    let scratch = scratch();
    let history = History::new(
        1,
        Shape { size_bytes: 4 << 20, unit_bytes: 512, requests: 200, resizes: false },
    );
    scratch.write("log", &history.log);
    scratch.write("expected.raw", &history.image);
    for format in ["vdi", "vmdk", "vhdx"] {
        scratch.ok(&format!("qemu-img create -f {format} disk.{format} 4M"));
        let (uri, server) = nbd_server(
            &scratch,
            &format!("qemu-nbd --format={format} --discard=unmap --socket={{}} disk.{format}"),
        );
        scratch.ok(&format!("iolog replay log {uri} --zero-discards"));
        server.wait().status(0);
        scratch.ok(&format!("qemu-img compare -f {format} -F raw disk.{format} expected.raw"));
    }
}

#[test]
fn nbd_works_over_tcp_with_fua_and_many_requests_in_flight() {
    if !has(&["nbdkit"]) {
        return;
    }
    let scratch = scratch();
    let write =
        |id: u64| format!("start {id} write offset={} length=512 fua={};", id * 512, id == 3);
    scratch.write("log", jsonl(&(0..8).map(write).collect::<String>()));
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let line = format!(
        "nbdkit -f -i 127.0.0.1 -p {port} -P ready --filter=log --filter=delay memory 1M logfile=seen wdelay=1"
    );
    let _server = scratch.spawn(&line, Stdio::null());
    wait_for("nbdkit", || scratch.path("ready").exists());
    scratch.ok(&format!("iolog replay log nbd://127.0.0.1:{port} --fill random"));
    let seen = String::from_utf8(scratch.read("seen")).unwrap();
    assert_eq!(
        (
            seen.matches(" fua=1 ...").count(),
            seen.matches("offset=0x600 count=0x200 fua=1").count()
        ),
        (1, 1)
    );
    assert!(seen[..seen.find("...Write").unwrap()].matches(" Write id=").count() > 1, "{seen}");
}

#[test]
fn a_server_that_fails_or_goes_away_gives_an_error_naming_the_request() {
    if !has(&["nbdkit"]) {
        return;
    }
    let scratch = scratch();
    scratch.write("log", jsonl("start 41 write offset=512 length=512"));
    let (uri, _failing) = nbd_server(
        &scratch,
        "nbdkit -f -U {} --filter=error memory 1M error=ENOSPC error-pwrite-rate=100%",
    );
    scratch
        .run(&format!("iolog replay log {uri} --fill zero"))
        .status(1)
        .says("request 41 (write 512+512, event 0) failed")
        .says("space");

    let (uri, stuck) = nbd_server(
        &scratch,
        "nbdkit -f -U {} --filter=log --filter=delay memory 1M logfile=seen wdelay=900",
    );
    scratch
        .run(&format!("iolog replay log {uri} --fill zero --nbd-timeout 3s"))
        .status(1)
        .says("request 41");
    let replay = scratch
        .spawn(&format!("iolog replay log {uri} --fill zero --nbd-timeout 1h"), Stdio::null());
    wait_for("the write", || {
        String::from_utf8(scratch.read("seen")).unwrap().matches(" Write id=").count() == 2
    });
    drop(stuck);
    replay.wait().status(1).says("request 41");
}

#[test]
fn a_target_that_fills_up_gives_an_error_naming_the_request() {
    if !has(&["root", "mount"]) {
        return;
    }
    let scratch = scratch();
    let _mounted = mount(&scratch, "-t tmpfs -o size=1m tmpfs", "small");
    let write = |id: u64| format!("start {id} write offset={} length=300000;", id * 300_000);
    scratch.write("log", jsonl(&(0..100).map(write).collect::<String>()));
    let settings = engines(&scratch).into_iter().map(|engine| (engine, "small/disk.raw"));
    for (engine, image) in settings.chain([(iolog_replay::Engine::Threads, "small/disk.qcow2")]) {
        let run = scratch
            .run(&format!("iolog replay log {image} --engine {engine} --json"))
            .says("No space left")
            .says("error: request ");
        assert!(
            matches!(run.code, Some(1 | 2)) && run.json()["stopped_at_event"].is_u64(),
            "{run:?}"
        );
        std::fs::remove_file(scratch.path(image)).unwrap();
    }
}

#[test]
fn fua_reaches_a_file_as_a_synchronous_write() {
    if !has(&["strace"]) {
        return;
    }
    let scratch = scratch();
    scratch.write(
        "log",
        jsonl("start 1 write offset=0 length=5 fua=true; start 2 write offset=9 length=5"),
    );
    scratch.ok("strace -f -o calls -e pwritev2,pwrite64,fdatasync,fsync iolog replay log disk.raw --engine sync");
    let calls = String::from_utf8(scratch.read("calls")).unwrap();
    assert_eq!(
        ["RWF_DSYNC", "pwrite64(", "sync("].map(|call| calls.matches(call).count()),
        [1, 1, 0],
        "{calls}"
    );
}

#[test]
fn without_io_uring_threads_take_over() {
    if !has(&["strace"]) {
        return;
    }
    let scratch = iolog_tests::scratch::Scratch::new(
        env!("CARGO_TARGET_TMPDIR"),
        env!("CARGO_BIN_EXE_iolog-under-test"),
    );
    scratch.write("log", jsonl("start 1 write offset=0 length=4096"));
    for call in ["io_uring_setup", "io_uring_enter"] {
        let line = format!(
            "strace -f -o calls -e inject={call}:error=EPERM iolog replay log disk.raw --direct --fill zero"
        );
        assert_eq!(scratch.ok(&format!("{line} --json")).json()["engine"], "threads");
        scratch
            .run(&format!("{line} --engine io_uring"))
            .status(2)
            .says("io_uring is not available");
    }
}

#[test]
fn interrupted_calls_are_repeated() {
    if !has(&["strace"]) {
        return;
    }
    let scratch = scratch();
    let history =
        History::new(3, Shape { size_bytes: 1 << 17, unit_bytes: 1, requests: 100, resizes: true });
    scratch.write("log", &history.log);
    let calls = "pread64,pwrite64,pwritev2,fallocate,fdatasync,ftruncate";
    scratch.ok(&format!("strace -f -o calls -e inject={calls}:error=EINTR:when=5+2 iolog replay log disk.raw --engine sync"));
    assert!(scratch.read("disk.raw") == history.image);
    assert!(String::from_utf8(scratch.read("calls")).unwrap().matches("INJECTED").count() > 50);
}

#[test]
fn fio_and_iolog_replay_each_others_logs() {
    if !has(&["fio"]) {
        return;
    }
    let scratch = scratch();
    let counts = |arguments: &str| {
        let report =
            scratch.ok(&format!("fio --name=job --thread --output-format=json {arguments}")).json();
        ["read", "write"].map(|op| report["jobs"][0][op]["io_bytes"].as_u64().unwrap())
    };
    let made = counts(
        "--filename=disk.raw --size=4M --rw=randrw --bsrange=512-16k --fsync=20 --write_iolog=theirs",
    );
    let summary = scratch.ok("iolog replay theirs disk.raw --fill random --json").json();
    assert_eq!(
        ["read", "write"].map(|op| summary["operations"][op]["bytes"].as_u64().unwrap()),
        made
    );
    scratch.ok("iolog convert theirs native");
    for format in ["fio", "fio2"] {
        scratch.ok(&format!("iolog convert native {format}.log --to {format}"));
        assert_eq!(counts(&format!("--read_iolog={format}.log --replay_redirect=disk.raw")), made);
    }
}
