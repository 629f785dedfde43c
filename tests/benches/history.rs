//! Serving and bisecting a log with 4 GiB of payloads, beside a replay and nbdkit.

use std::process::Stdio;
use std::time::Instant;

use iolog::{Logger, Payload, Request};
use iolog_tests::figures::{Goal, is_benchmark, medians, report};
use iolog_tests::outside::{has, nbd_server};
use iolog_tests::scratch::{Scratch, wait_for};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, RngExt, SeedableRng};

const PAYLOAD_BYTES: u64 = 4 << 30;
const DISK_BYTES: u64 = 1 << 30;

fn write_log(scratch: &Scratch, write_bytes: u64) {
    let builder = Logger::builder().write_payload(Payload::Data).disk_size_bytes(DISK_BYTES);
    let logger = builder.overwrite(true).create(scratch.path("log")).unwrap();
    let (mut rng, mut data) = (Xoshiro256PlusPlus::seed_from_u64(1), vec![0; write_bytes as usize]);
    rng.fill_bytes(&mut data);
    for _ in 0..PAYLOAD_BYTES / write_bytes {
        let offset_bytes = rng.random_range(0..DISK_BYTES / write_bytes) * write_bytes;
        logger.complete(logger.start(Request::write(offset_bytes, &data)), Ok(()));
    }
    logger.close().unwrap();
}

fn seconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

/// How long it takes to be ready, and its peak memory by then in MiB.
fn serve(scratch: &Scratch) -> [f64; 2] {
    let (began, server) = (Instant::now(), scratch.spawn("iolog serve log", Stdio::null()));
    wait_for("the server", || server.printed()[0].ends_with('\n'));
    [began.elapsed().as_secs_f64(), server.peak_mib()]
}

fn reads_per_second(scratch: &Scratch, server: &str) -> f64 {
    let (uri, _server) = nbd_server(scratch, server);
    let work =
        format!("--size={DISK_BYTES} --rw=randread --bs=4k --iodepth=16 --time_based --runtime=3");
    scratch.ok(&format!("timeout -s KILL 60 fio --name=job --thread --ioengine=nbd --uri={uri} {work} --output=report --output-format=json"));
    scratch.fio_job("report")["read"]["iops"].as_f64().unwrap()
}

fn main() {
    if !is_benchmark() || !has(&["fio", "nbdkit", "/dev/fuse"]) {
        return;
    }
    let scratch = Scratch::new(std::env::temp_dir(), env!("CARGO_BIN_EXE_iolog-under-test"));
    for write_bytes in [64 << 10, 4 << 10] {
        write_log(&scratch, write_bytes);
        // It fails from the middle on, and never reads its image.
        let checker = format!(
            "sh -c 'n=${{IOLOG_POINT#event:}}; test $n = start || test $n -lt {}' {{}}",
            PAYLOAD_BYTES / write_bytes
        );
        let [replay, ready, peak_mib, bisect] = medians(|| {
            scratch.ok("rm -f image.raw");
            let replay =
                seconds(|| _ = scratch.ok("iolog replay log image.raw --speed max --until end"));
            let [ready, peak_mib] = serve(&scratch);
            [
                replay,
                ready,
                peak_mib,
                seconds(|| _ = scratch.run(&format!("iolog bisect log -- {checker}")).status(1)),
            ]
        });
        let name = |what| format!("writes of {} KiB: {what}", write_bytes >> 10);
        let detail = format!("{ready:.3} s and {peak_mib:.0} MiB against {replay:.2} s");
        report(
            &name("a replay's time over that until serve is ready"),
            replay / ready,
            Goal::AtLeast(10.0),
            &detail,
        );
        report(
            &name("a bisection's time over a replay's"),
            bisect / replay,
            Goal::AtMost(1.0),
            &format!("{bisect:.2} s"),
        );
        let [ours, peer] = medians(|| {
            ["iolog serve log --socket {}", "nbdkit -f -U {} file image.raw"]
                .map(|server| reads_per_second(&scratch, server))
        });
        report(
            &name("random 4 KiB reads over nbdkit's"),
            ours / peer,
            Goal::AtLeast(0.7),
            &format!("{ours:.0} against {peer:.0} a second"),
        );
    }
}
