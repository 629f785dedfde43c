//! `iolog record` beside other logging NBD servers, under fio's nbd engine, all on tmpfs.
//!
//! Name parts to run only those: speed, growth.

use std::io::Write;
use std::time::Instant;

use iolog_tests::figures::{Goal, is_benchmark, is_chosen, medians, report};
use iolog_tests::growth::{Cost, report_growth};
use iolog_tests::outside::{has, nbd_server};
use iolog_tests::scratch::Scratch;

const IOLOG: &str = "iolog record disk.raw -o log --force --socket {}";
const QEMU: &str = "qemu-nbd --persistent -k {} --image-opts \
    driver=blklogwrites,file.driver=file,file.filename=disk.raw,log.driver=file,log.filename=log";
const NBDKIT: &str = "nbdkit -f -U {} --filter=log file disk.raw logfile=log";
const SMALL: &str = "--rw=randwrite --bs=4k --iodepth=16";
const LARGE: &str = "--rw=write --bs=1M --iodepth=4";
const DISK_BYTES: usize = 256 << 20;
const RUN_SECONDS: u64 = 2;

/// What fio says of its writes, and the server's highest memory in MiB.
fn serve(scratch: &Scratch, server: &str, work: &str) -> (serde_json::Value, f64) {
    scratch.write("log", "");
    let (uri, server) = nbd_server(scratch, server);
    let fio =
        format!("timeout -s KILL 60 fio --name=job --thread --ioengine=nbd --size={DISK_BYTES}");
    scratch.ok(&format!("{fio} --uri={uri} {work} --output=report --output-format=json"));
    (scratch.fio_job("report")["write"].take(), server.peak_mib())
}

fn iops(scratch: &Scratch, server: &str, work: &str) -> f64 {
    let work = format!("{work} --time_based --runtime={RUN_SECONDS}");
    serve(scratch, server, &work).0["iops"].as_f64().unwrap()
}

/// What no recorder can beat: 1 MiB appends to a log, with nothing else to do.
fn bare_appends_per_second(scratch: &Scratch) -> f64 {
    let (mut log, data) = (std::fs::File::create(scratch.path("log")).unwrap(), vec![1; 1 << 20]);
    let began = Instant::now();
    let appends = std::iter::repeat_with(|| log.write_all(&data).unwrap())
        .take_while(|()| began.elapsed().as_secs() < RUN_SECONDS);
    appends.count() as f64 / RUN_SECONDS as f64
}

fn speed(scratch: &Scratch) {
    let beside = |name, [ours, theirs]: [f64; 2], least| {
        let detail = format!("{ours:.0} IOPS against {theirs:.0}");
        report(name, ours / theirs, Goal::AtLeast(least), &detail);
    };
    // Like blklogwrites, direct mode has a write in the log before it answers.
    let direct = format!("{IOLOG} --mode direct");
    let [background, direct, theirs] =
        medians(|| [IOLOG, &direct, QEMU].map(|server| iops(scratch, server, SMALL)));
    beside("4 KiB random writes with data, direct mode, times blklogwrites", [direct, theirs], 1.0);
    beside("the same in background mode, which promises less", [background, theirs], 2.0);
    let [ours, theirs, bare] = medians(|| {
        [iops(scratch, IOLOG, LARGE), iops(scratch, QEMU, LARGE), bare_appends_per_second(scratch)]
    });
    beside("1 MiB sequential writes with data, times blklogwrites", [ours, theirs], 1.5);
    println!("       bare 1 MiB appends to a log there: {:.3}; {bare:.0} a second", bare / theirs);
    let servers = [&format!("{IOLOG} --writes none --reads none"), NBDKIT];
    let plain = medians(|| servers.map(|server| iops(scratch, server, SMALL)));
    beside("4 KiB random writes without payloads, times nbdkit", plain, 1.0);
}

fn growth(scratch: &Scratch) {
    for (name, work) in [("4 KiB random writes", SMALL), ("1 MiB sequential writes", LARGE)] {
        let costs = [1, 10].map(|loops| {
            let (writes, peak_mib) = serve(scratch, IOLOG, &format!("{work} --loops={loops}"));
            assert_eq!(writes["io_bytes"], loops * DISK_BYTES);
            Cost { seconds: writes["runtime"].as_f64().unwrap() / 1e3, peak_mib }
        });
        report_growth(name, costs, 1.5);
    }
}

fn main() {
    if !is_benchmark() || !has(&["fio", "nbdkit", "qemu-nbd", "timeout"]) {
        return;
    }
    let scratch = Scratch::new("/dev/shm", env!("CARGO_BIN_EXE_iolog-under-test"));
    scratch.write("disk.raw", vec![1; DISK_BYTES]);
    if is_chosen("speed") {
        speed(&scratch);
    }
    if is_chosen("growth") {
        growth(&scratch);
    }
}
