//! `iolog replay` beside fio: the same fio log, in the same run, timed as whole processes.
//!
//! Name parts to run only those: tmpfs, direct, schedule, nbd, idle, pipe, growth.

use std::fmt::Write as _;
use std::time::{Duration, Instant};

use iolog_tests::figures::{Goal, is_benchmark, is_chosen, medians, report};
use iolog_tests::growth::{self, cost, report_growth};
use iolog_tests::outside::{has, nbd_server};
use iolog_tests::scratch::{Finished, Scratch};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, RngExt, SeedableRng};

const IOLOG: &str = env!("CARGO_BIN_EXE_iolog-under-test");
const DISK_BYTES: u64 = 256 << 20;
const REPLAY: &str = "iolog replay log disk.raw --fill random --json";
/// fio has been seen to spin for good.
const FIO: &str = "timeout -s KILL 120 fio --name=replay --thread --read_iolog=log";
const FIO_HEADER: &str = "fio version 3 iolog\n1 disk.raw add\n1 disk.raw open\n";

/// Random 4 KiB reads and writes with Poisson arrivals: each line's time in microseconds, and its text.
fn requests(per_second: f64) -> impl Iterator<Item = (u64, String)> {
    let (mut rng, mut time_us) = (Xoshiro256PlusPlus::seed_from_u64(1), 1.0);
    std::iter::repeat_with(move || {
        let (op, offset) = (
            if rng.random() { "read" } else { "write" },
            rng.random_range(0..DISK_BYTES / 4096) * 4096,
        );
        let at_us = time_us as u64;
        time_us -= (1.0 - rng.random::<f64>()).ln() * 1e6 / per_second;
        (at_us, format!("{at_us} disk.raw {op} {offset} 4096\n"))
    })
}

/// Writes the log, and returns when each request is due, in seconds from the first.
fn write_log(scratch: &Scratch, per_second: f64, count: usize) -> Vec<f64> {
    let (times_us, lines): (Vec<_>, String) = requests(per_second).take(count).unzip();
    scratch.write("log", format!("{FIO_HEADER}{lines}"));
    times_us.iter().map(|time_us| (time_us - times_us[0]) as f64 / 1e6).collect()
}

/// A folder with a disk that has no holes.
fn with_disk(parent: &str) -> Scratch {
    let (scratch, mut bytes) = (Scratch::new(parent, IOLOG), vec![0; DISK_BYTES as usize]);
    Xoshiro256PlusPlus::seed_from_u64(2).fill_bytes(&mut bytes);
    scratch.write("disk.raw", bytes);
    std::fs::File::open(scratch.path("disk.raw")).unwrap().sync_all().unwrap();
    scratch
}

fn timed(scratch: &Scratch, line: &str) -> (f64, Finished) {
    let (seconds, run) = growth::timed(scratch, line);
    (seconds, run.status(0))
}

fn p99(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() * 99 / 100]
}

fn tmpfs() {
    let scratch = with_disk("/dev/shm");
    write_log(&scratch, 1e6, 1_000_000);
    // Its mmap engine cannot replay a log.
    let engines = ["psync", "io_uring --iodepth=32", "libaio --iodepth=32"];
    let fio = |engine| format!("{FIO} --replay_no_stall=1 --ioengine={engine}");
    let lines =
        [format!("{REPLAY} --speed max"), fio(engines[0]), fio(engines[1]), fio(engines[2])];
    // iolog reads the log on a second thread, and fio does not.
    for (cores, pinning, least) in
        [("both on one core", "taskset -c 0", 1.0), ("two threads against one", "", 2.0)]
    {
        let [ours, theirs @ ..] = medians(|| {
            lines.each_ref().map(|line| timed(&scratch, &format!("{pinning} {line}")).0)
        });
        let mut detail = format!("iolog {ours:.2} s");
        engines
            .iter()
            .zip(theirs)
            .for_each(|(engine, seconds)| write!(detail, ", fio {engine} {seconds:.2} s").unwrap());
        let best = theirs.into_iter().fold(f64::MAX, f64::min);
        let name = format!("1,000,000 requests on tmpfs, {cores}, times as fast as fio's best");
        report(&name, best / ours, Goal::AtLeast(least), &detail);
    }
}

fn direct() {
    let scratch = with_disk(env!("CARGO_TARGET_TMPDIR"));
    write_log(&scratch, 1e6, 200_000);
    let fio = format!("{FIO} --replay_no_stall=1 --ioengine=io_uring --iodepth=32 --direct=1");
    let [ours, theirs] = medians(|| {
        [&format!("{REPLAY} --speed max --direct --depth 32"), &fio]
            .map(|line| timed(&scratch, line).0)
    });
    let detail = format!("iolog {ours:.2} s, fio {theirs:.2} s");
    report(
        "200,000 direct requests at depth 32, times as fast as fio",
        theirs / ours,
        Goal::AtLeast(1.0),
        &detail,
    );
}

/// The p99 lateness of a loop that only spins until each request is due and makes its call.
fn bare_spin_loop_s(scratch: &Scratch, due_s: &[f64]) -> f64 {
    use std::os::unix::fs::FileExt;
    let disk =
        std::fs::File::options().read(true).write(true).open(scratch.path("disk.raw")).unwrap();
    let calls = requests(1.0)
        .map(|(_, line)| (line.contains("read"), line.split(' ').nth(3).unwrap().parse().unwrap()));
    let calls: Vec<(bool, u64)> = calls.take(due_s.len()).collect();
    let (mut block, mut late_s, began) =
        ([1; 4096], Vec::with_capacity(calls.len()), Instant::now());
    for (&due_s, (is_read, offset)) in due_s.iter().zip(calls) {
        let due = began + Duration::from_secs_f64(due_s);
        late_s.push(
            std::iter::repeat_with(Instant::now)
                .find_map(|now| now.checked_duration_since(due))
                .unwrap()
                .as_secs_f64(),
        );
        if is_read {
            disk.read_exact_at(&mut block, offset)
        } else {
            disk.write_all_at(&block, offset)
        }
        .unwrap();
    }
    p99(late_s)
}

fn schedule() {
    let scratch = with_disk("/dev/shm");
    for per_second in [10_000, 50_000] {
        let due_s = write_log(&scratch, per_second as f64, 4 * per_second);
        let late_percent = |seconds: f64| (seconds / due_s[due_s.len() - 1] - 1.0) * 100.0;
        let [ours, process, theirs, their_process, our_p99_s, bare_p99_s] = medians(|| {
            let (process_s, run) = timed(&scratch, REPLAY);
            let [elapsed_s, p99_s] = ["/elapsed_ns", "/lateness_ns/p99"]
                .map(|key| run.json().pointer(key).unwrap().as_f64().unwrap() / 1e9);
            let (fio_process_s, fio) =
                timed(&scratch, &format!("{FIO} --ioengine=psync --output-format=json"));
            let fio_s = fio.json()["jobs"][0]["job_runtime"].as_f64().unwrap() / 1e3;
            let [a, b, c, d] = [elapsed_s, process_s, fio_s, fio_process_s].map(late_percent);
            let bare_s = (per_second == 10_000).then(|| bare_spin_loop_s(&scratch, &due_s));
            [a, b, c, d, p99_s, bare_s.unwrap_or(f64::NAN)]
        });
        let name = format!("{per_second}/s for 4 s, percent over the schedule");
        report(
            &format!("{name}, first request to last"),
            ours,
            Goal::AtMost(0.1),
            &format!("fio {theirs:.2}"),
        );
        report(
            &format!("{name}, whole process"),
            process,
            Goal::AtMost(0.1),
            &format!("fio {their_process:.2}"),
        );
        if per_second == 10_000 {
            let detail =
                format!("iolog {:.1} us, the loop {:.1} us", our_p99_s * 1e6, bare_p99_s * 1e6);
            report(
                "10000/s, p99 lateness in times a bare spin loop's",
                our_p99_s / bare_p99_s,
                Goal::AtMost(3.0),
                &detail,
            );
        }
    }
}

/// The p99 distance between when nbdkit saw each request and when it was due.
fn error_seen_by_nbdkit_s(
    scratch: &Scratch,
    due_s: &[f64],
    client: impl Fn(&str) -> String,
) -> f64 {
    let (uri, _server) = nbd_server(scratch, "nbdkit -f -U {} --filter=log null 256M logfile=seen");
    timed(scratch, &client(&uri));
    let seen = String::from_utf8(scratch.read("seen")).unwrap();
    let starts =
        seen.lines().filter(|line| line.contains(" Read id=") || line.contains(" Write id="));
    let of_day_s = |line: &str| {
        line[11..26].split(':').fold(0.0, |sum, part| sum * 60.0 + part.parse::<f64>().unwrap())
    };
    let times_s: Vec<_> = starts.map(of_day_s).collect();
    assert_eq!(times_s.len(), due_s.len());
    let since_first_s = |time_s: f64| (time_s - times_s[0] + 1.0).rem_euclid(86_400.0) - 1.0;
    p99(times_s
        .iter()
        .zip(due_s)
        .map(|(&time_s, due_s)| (since_first_s(time_s) - due_s).abs())
        .collect())
}

fn nbd() {
    let scratch = with_disk("/dev/shm");
    let due_s = write_log(&scratch, 10_000.0, 40_000);
    let [ours, theirs] = medians(|| {
        let ours = error_seen_by_nbdkit_s(&scratch, &due_s, |uri| {
            format!("iolog replay log {uri} --fill random")
        });
        [
            ours,
            error_seen_by_nbdkit_s(&scratch, &due_s, |uri| {
                format!("{FIO} --ioengine=nbd --uri={uri} --iodepth=32")
            }),
        ]
    });
    let detail = format!("iolog {:.2} ms, fio {:.0} ms", ours * 1e3, theirs * 1e3);
    report(
        "10000/s into nbdkit, fio's p99 error in times ours",
        theirs / ours,
        Goal::AtLeast(50.0),
        &detail,
    );
}

/// What GNU time wrote to `usage`.
fn usage(scratch: &Scratch) -> Vec<f64> {
    String::from_utf8(scratch.read("usage"))
        .unwrap()
        .split_whitespace()
        .map(|word| word.parse().unwrap())
        .collect()
}

fn idle() {
    let scratch = with_disk(env!("CARGO_TARGET_TMPDIR"));
    write_log(&scratch, 10.0, 20);
    let [percent] = medians(|| {
        let seconds = timed(&scratch, &format!("time -o usage -f '%U %S' {REPLAY}")).0;
        [usage(&scratch).iter().sum::<f64>() / seconds * 100.0]
    });
    report(
        "10 requests/s, percent of one core",
        percent,
        Goal::AtMost(5.0),
        "user and system time, to 10 ms",
    );
}

fn pipe() {
    let scratch = with_disk("/dev/shm");
    let run = |count: usize| {
        write_log(&scratch, 1e6, count);
        let line = "sh -c 'cat log | time -o usage -f %M $IOLOG replay - disk.raw --fill random --speed max --json'";
        let once = || {
            let (seconds, run) = timed(&scratch, line);
            assert_eq!(run.json()["requests"], count);
            [seconds, usage(&scratch)[0] / 1024.0]
        };
        // The long run is its own average.
        if count > 1_000_000 { once() } else { medians(once) }
    };
    let ([short_s, short_mib], [long_s, long_mib]) = (run(1_000_000), run(10_000_000));
    report(
        "10,000,000 requests through a pipe, MiB",
        long_mib,
        Goal::AtMost(64.0),
        &format!("{short_mib:.1} for 1,000,000"),
    );
    let detail = format!("{long_s:.2} s against {short_s:.2} s");
    report(
        "the same, time for each request in times that for 1,000,000",
        long_s / short_s / 10.0,
        Goal::AtMost(1.2),
        &detail,
    );
}

fn growth() {
    for (name, parent, flags, per_second, count) in [
        ("tmpfs", "/dev/shm", "--speed max", 1e6, 1_000_000),
        ("direct", env!("CARGO_TARGET_TMPDIR"), "--speed max --direct --depth 32", 1e6, 200_000),
        ("50000/s", "/dev/shm", "", 5e4, 200_000),
    ] {
        let scratch = with_disk(parent);
        let costs = [count, 10 * count].map(|count| {
            write_log(&scratch, per_second, count);
            std::fs::File::open(scratch.path("log")).unwrap().sync_all().unwrap();
            let (cost, run) = cost(&scratch, &format!("{REPLAY} {flags}"));
            assert_eq!(run.status(0).json()["requests"], count);
            cost
        });
        report_growth(name, costs, 1.5);
    }
}

fn main() {
    let parts: [(&str, fn()); 7] = [
        ("tmpfs", tmpfs),
        ("direct", direct),
        ("schedule", schedule),
        ("nbd", nbd),
        ("idle", idle),
        ("pipe", pipe),
        ("growth", growth),
    ];
    if is_benchmark() && has(&["fio", "nbdkit", "time", "timeout"]) {
        parts.into_iter().filter(|part| is_chosen(part.0)).for_each(|part| part.1());
    }
}
