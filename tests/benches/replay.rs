//! `iolog replay` beside fio: the same fio log, in the same run, timed as whole processes.
//!
//! Name parts to run only those: schedule, nbd, idle, pipe, growth.

use std::time::{Duration, Instant};

use iolog_tests::figures::{Goal, is_benchmark, is_chosen, medians, report};
use iolog_tests::growth::{cost, report_growth, timed_ok};
use iolog_tests::outside::{has, nbd_server};
use iolog_tests::scratch::Scratch;
use iolog_tests::workloads::{FIO, REPLAY, random_requests, with_disk, write_fio_log};

const IOLOG: &str = env!("CARGO_BIN_EXE_iolog-under-test");

fn p99(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() * 99 / 100]
}

/// The p99 lateness of a loop that only spins until each request is due and makes its call.
fn bare_spin_loop_s(scratch: &Scratch, due_s: &[f64]) -> f64 {
    use std::os::unix::fs::FileExt;
    let disk =
        std::fs::File::options().read(true).write(true).open(scratch.path("disk.raw")).unwrap();
    let calls = random_requests(1.0).map(|request| (request.is_read, request.offset_bytes));
    let calls = Vec::from_iter(calls.take(due_s.len()));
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
    let scratch = with_disk("/dev/shm", IOLOG);
    for per_second in [10_000, 50_000] {
        let due_s = write_fio_log(&scratch, per_second as f64, 4 * per_second);
        let late_percent = |seconds: f64| (seconds / due_s[due_s.len() - 1] - 1.0) * 100.0;
        let [ours, theirs, our_p99_s, bare_p99_s] = medians(|| {
            let run = timed_ok(&scratch, REPLAY).1;
            let [elapsed_s, p99_s] = ["/elapsed_ns", "/lateness_ns/p99"]
                .map(|key| run.json().pointer(key).unwrap().as_f64().unwrap() / 1e9);
            let fio = timed_ok(&scratch, &format!("{FIO} --ioengine=psync --output-format=json")).1;
            let fio_s = fio.json()["jobs"][0]["job_runtime"].as_f64().unwrap() / 1e3;
            let bare_s = (per_second == 10_000).then(|| bare_spin_loop_s(&scratch, &due_s));
            [late_percent(elapsed_s), late_percent(fio_s), p99_s, bare_s.unwrap_or(f64::NAN)]
        });
        let name = format!("{per_second}/s for 4 s, percent over the schedule");
        report(
            &format!("{name}, first request to last"),
            ours,
            Goal::AtMost(0.1),
            &format!("fio {theirs:.2}"),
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
    timed_ok(scratch, &client(&uri));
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
    let scratch = with_disk("/dev/shm", IOLOG);
    let due_s = write_fio_log(&scratch, 10_000.0, 40_000);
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

fn idle() {
    let scratch = with_disk(env!("CARGO_TARGET_TMPDIR"), IOLOG);
    write_fio_log(&scratch, 10.0, 20);
    let [percent] = medians(|| {
        let seconds = timed_ok(&scratch, &format!("time -o usage -f '%U %S' {REPLAY}")).0;
        [scratch.numbers("usage").iter().sum::<f64>() / seconds * 100.0]
    });
    report(
        "10 requests/s, percent of one core",
        percent,
        Goal::AtMost(5.0),
        "user and system time, to 10 ms",
    );
}

fn pipe() {
    let scratch = with_disk("/dev/shm", IOLOG);
    let run = |count: usize| {
        write_fio_log(&scratch, 1e6, count);
        let line = "sh -c 'cat log | time -o usage -f %M $IOLOG replay - disk.raw --fill random --speed max --json'";
        let once = || {
            let (seconds, run) = timed_ok(&scratch, line);
            assert_eq!(run.json()["requests"], count);
            [seconds, scratch.numbers("usage")[0] / 1024.0]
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
        let scratch = with_disk(parent, IOLOG);
        let costs = [count, 10 * count].map(|count| {
            write_fio_log(&scratch, per_second, count);
            std::fs::File::open(scratch.path("log")).unwrap().sync_all().unwrap();
            let (cost, run) = cost(&scratch, &format!("{REPLAY} {flags}"));
            assert_eq!(run.status(0).json()["requests"], count);
            cost
        });
        report_growth(name, costs, 1.5);
    }
}

fn main() {
    let parts: [(&str, fn()); 5] =
        [("schedule", schedule), ("nbd", nbd), ("idle", idle), ("pipe", pipe), ("growth", growth)];
    if is_benchmark() && has(&["fio", "nbdkit", "time", "timeout"]) {
        parts.into_iter().filter(|part| is_chosen(part.0)).for_each(|part| part.1());
    }
}
