//! `iolog record` beside other logging NBD servers, under fio's nbd engine, all on tmpfs.

use std::io::Write;
use std::time::Instant;

use iolog_tests::figures::{Goal, medians, report};
use iolog_tests::outside::{has, nbd_server};
use iolog_tests::scratch::Scratch;

const QEMU: &str = "qemu-nbd --persistent -k {} --image-opts \
    driver=blklogwrites,file.driver=file,file.filename=disk.raw,log.driver=file,log.filename=log";
const NBDKIT: &str = "nbdkit -f -U {} --filter=log file disk.raw logfile=log";
const SMALL: &str = "--rw=randwrite --bs=4k --iodepth=16";
const LARGE: &str = "--rw=write --bs=1M --iodepth=4";

fn iops(scratch: &Scratch, server: &str, work: &str) -> f64 {
    scratch.write("log", "");
    let (uri, _server) = nbd_server(scratch, server);
    let fio = "timeout -s KILL 60 fio --name=job --thread --ioengine=nbd --time_based --runtime=3 --size=256M";
    scratch.ok(&format!("{fio} --uri={uri} {work} --output=report --output-format=json"));
    // The engine prints a line of its own first.
    let report = String::from_utf8(scratch.read("report")).unwrap();
    let report: serde_json::Value =
        serde_json::from_str(&report[report.find('{').unwrap()..]).unwrap();
    report["jobs"][0]["write"]["iops"].as_f64().unwrap()
}

/// What no recorder can beat: 1 MiB appends to a log, with nothing else to do.
fn bare_appends_per_second(scratch: &Scratch) -> f64 {
    let (mut log, data) = (std::fs::File::create(scratch.path("log")).unwrap(), vec![1; 1 << 20]);
    let began = Instant::now();
    let appends = std::iter::repeat_with(|| log.write_all(&data).unwrap())
        .take_while(|()| began.elapsed().as_secs() < 3);
    appends.count() as f64 / 3.0
}

fn main() {
    // `cargo test --all-targets` runs this too, without the flag.
    if !std::env::args().any(|word| word == "--bench")
        || !has(&["fio", "nbdkit", "qemu-nbd", "timeout"])
    {
        return;
    }
    let scratch = Scratch::new("/dev/shm", env!("CARGO_BIN_EXE_iolog-under-test"));
    scratch.write("disk.raw", vec![1; 256 << 20]);
    for (name, work, flags, peer, least) in [
        ("4 KiB random writes with data, times blklogwrites", SMALL, "", QEMU, 2.0),
        ("1 MiB sequential writes with data, times blklogwrites", LARGE, "", QEMU, 1.5),
        (
            "4 KiB random writes without payloads, times nbdkit",
            SMALL,
            "--writes none --reads none",
            NBDKIT,
            1.0,
        ),
    ] {
        let ours = format!("iolog record disk.raw -o log --force --socket {{}} {flags}");
        let [ours, theirs] = medians(|| [&ours, peer].map(|server| iops(&scratch, server, work)));
        report(
            name,
            ours / theirs,
            Goal::AtLeast(least),
            &format!("{ours:.0} IOPS against {theirs:.0}"),
        );
    }
    let [bare] = medians(|| [bare_appends_per_second(&scratch)]);
    println!("       bare 1 MiB appends to a log there: {bare:.0} a second");
}
