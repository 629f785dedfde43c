//! What logging costs, beside the bare operations that it is made of.

use std::fs::File;
use std::hint::black_box;
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use criterion::Criterion;
use iolog::{Logger, Mode, Payload, Reader, Request, Source};
use iolog_tests::figures::{Goal, is_benchmark, is_chosen, median, medians, report};
use iolog_tests::growth::{asked_size, own_cost, report_growth};
use iolog_tests::outside::has;
use iolog_tests::scratch::Scratch;

const BLOCK_BYTES: usize = 4096;
const REQUESTS: u64 = 1_000_000;
/// Everything is measured this often, in turn, so that a slow spell hits both sides of a ratio.
const ROUNDS: usize = 5;

/// Has Criterion measure `step`, on a new state for each sample. Returns the median time of a step.
fn measure<S>(
    criterion: &mut Criterion,
    name: &str,
    mut setup: impl FnMut() -> S,
    mut step: impl FnMut(&mut S, u64),
) -> Option<f64> {
    let mut samples_ns = Vec::new();
    criterion.bench_function(name, |bencher| {
        bencher.iter_custom(|steps| {
            let (mut state, began) = (setup(), Instant::now());
            (0..steps).for_each(|number| step(&mut state, number));
            let elapsed = began.elapsed();
            samples_ns.push(elapsed.as_nanos() as f64 / steps as f64);
            elapsed
        });
    });
    // The first half is the warm-up.
    (!samples_ns.is_empty()).then(|| median(&samples_ns[samples_ns.len() / 2..]))
}

/// Ends each sample as a logger does, so that both leave the file system in the same state.
struct Synced(File);

impl Drop for Synced {
    fn drop(&mut self) {
        self.0.sync_data().unwrap();
    }
}

/// A scattered 4 KiB block of a 1 TiB disk.
fn offset_bytes(number: u64) -> u64 {
    (number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 36) * BLOCK_BYTES as u64
}

fn round(criterion: &mut Criterion, round: usize) -> Option<[f64; 7]> {
    let folder = tempfile::tempdir().unwrap();
    let (path, block) = (folder.path().join("log"), vec![0xa5; BLOCK_BYTES]);
    let request = |logger: &mut Logger, number| {
        logger.complete(
            logger.start(Request::write(offset_bytes(number), black_box(&block))),
            Ok(()),
        );
    };
    let to_file = |mode, payload| {
        Logger::builder().mode(mode).write_payload(payload).overwrite(true).create(&path).unwrap()
    };
    let to_sink = |payload| Logger::builder().write_payload(payload).writer(io::sink()).unwrap();
    let switched_off = || {
        let logger = to_sink(Payload::Data);
        logger.set_enabled(false);
        logger
    };
    let copy_and_crc = |copy: &mut Vec<u8>, _| {
        copy.copy_from_slice(black_box(&block));
        black_box(crc32fast::hash(copy));
    };
    let name = |name: &str| format!("logger/{name}/{round}");
    let figures = [
        measure(criterion, &name("clock"), || (), |(), _| _ = black_box(Instant::now())),
        measure(
            criterion,
            &name("background"),
            || to_file(Mode::Background, Payload::None),
            request,
        ),
        measure(criterion, &name("switched off"), switched_off, request),
        measure(criterion, &name("copy and crc"), || block.clone(), copy_and_crc),
        measure(criterion, &name("no payload, to a sink"), || to_sink(Payload::None), request),
        measure(criterion, &name("payload, to a sink"), || to_sink(Payload::Data), request),
        measure(
            criterion,
            &name("payload, to a file"),
            || to_file(Mode::Background, Payload::Data),
            request,
        ),
    ];
    figures.iter().all(Option::is_some).then(|| figures.map(Option::unwrap))
}

fn log_requests(path: &Path, requests: u64) {
    let logger = Logger::builder().overwrite(true).create(path).unwrap();
    for number in 0..requests {
        logger.complete(
            logger.start(Request::read(offset_bytes(number), BLOCK_BYTES as u64)),
            Ok(()),
        );
    }
    logger.close().unwrap();
}

/// Has `thread_count` threads share `count` steps, and returns the time that passes for each step.
fn shared_step_ns(thread_count: u64, count: u64, step: impl Fn(u64) + Sync) -> f64 {
    let began = Instant::now();
    std::thread::scope(|scope| {
        (0..thread_count)
            .for_each(|_| _ = scope.spawn(|| (0..count / thread_count).for_each(&step)))
    });
    began.elapsed().as_nanos() as f64 / count as f64
}

/// Threads that share a logger, beside one thread alone.
fn report_threads(payload: Payload) {
    let (folder, block) = (tempfile::tempdir().unwrap(), vec![0xa5; BLOCK_BYTES]);
    let path = folder.path().join("log");
    // Many times what the buffer holds, so that the writer's share counts.
    let count = if payload == Payload::Data { REQUESTS / 8 } else { 4 * REQUESTS };
    let logged_ns = |thread_count| {
        let logger = Logger::builder().write_payload(payload).create(&path).unwrap();
        let step_ns = shared_step_ns(thread_count, count, |number| {
            logger.complete(
                logger.start(Request::write(offset_bytes(number), black_box(&block))),
                Ok(()),
            );
        });
        logger.close().unwrap();
        assert_eq!(logger.requests(), count / thread_count * thread_count);
        std::fs::remove_file(&path).unwrap();
        step_ns
    };
    let appended_ns = || {
        let (file, blocks) = (Synced(File::create(&path).unwrap()), block.repeat(256));
        let step_ns = shared_step_ns(1, count / 256, |_| (&file.0).write_all(&blocks).unwrap());
        std::fs::remove_file(&path).unwrap();
        step_ns / 256.0
    };
    let [one, two, sixteen, appended] = medians(|| {
        [
            logged_ns(1),
            logged_ns(2),
            logged_ns(16),
            if payload == Payload::Data { appended_ns() } else { 0.0 },
        ]
    });
    let detail = format!("{:.0} ns against {one:.0} ns", 2.0 * two);
    report(
        &format!("payload {payload}: a request's cost with 2 threads, over 1"),
        2.0 * two / one,
        Goal::AtMost(1.5),
        &detail,
    );
    let detail = format!("{:.2} against {:.2} million a second", 1e3 / sixteen, 1e3 / one);
    report(
        &format!("payload {payload}: throughput of 16 threads, over 1"),
        one / sixteen,
        Goal::AtLeast(1.0),
        &detail,
    );
    if payload == Payload::Data {
        println!(
            "       2 threads log a block in {two:.0} ns, and a bare append takes {appended:.0} ns"
        );
    }
}

/// How far a start's time of day, by its log, lies outside the call that logged it.
fn clock_error_ns() -> f64 {
    let folder = tempfile::tempdir().unwrap();
    let error_ns = |number: u32| {
        let path = folder.path().join(number.to_string());
        let logger = Logger::builder().create(&path).unwrap();
        let now_ns = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
        let (before_ns, token, after_ns) = (now_ns(), logger.start(Request::flush()), now_ns());
        logger.complete(token, Ok(()));
        logger.close().unwrap();
        let mut reader = Reader::open(&path).unwrap();
        let start_ns = reader.header().start_unix_ns.unwrap();
        let logged_ns = start_ns + reader.next_event().unwrap().unwrap().time_ns.unwrap();
        logged_ns.abs_diff(logged_ns.clamp(before_ns, after_ns))
    };
    (0..200).map(error_ns).max().unwrap() as f64
}

fn bytes_per_request() -> f64 {
    let folder = tempfile::tempdir().unwrap();
    log_requests(&folder.path().join("log"), REQUESTS);
    folder.path().join("log").metadata().unwrap().len() as f64 / REQUESTS as f64
}

fn main() {
    if let Some(requests) = asked_size() {
        return log_requests("log".as_ref(), requests);
    }
    if is_benchmark() && is_chosen("growth") && has(&["time"]) {
        let scratch = Scratch::new(std::env::temp_dir(), env!("CARGO_BIN_EXE_iolog-under-test"));
        let costs = [REQUESTS, 10 * REQUESTS].map(|requests| own_cost(&scratch, requests));
        report_growth("background mode", costs, 1.5);
    }
    if is_benchmark() && is_chosen("threads") {
        [Payload::None, Payload::Digest, Payload::Data].into_iter().for_each(report_threads);
        report(
            "error of the wall clock, in ns",
            clock_error_ns(),
            Goal::AtMost(10_000.0),
            "the worst of 200 logs",
        );
    }
    let criterion = Criterion::default()
        .sample_size(20)
        .nresamples(2000)
        .warm_up_time(Duration::from_millis(100));
    let mut criterion =
        criterion.measurement_time(Duration::from_millis(500)).configure_from_args();
    let Some(rounds) =
        (0..ROUNDS).map(|number| round(&mut criterion, number)).collect::<Option<Vec<_>>>()
    else {
        return;
    };
    let [clock, background, off, copy_and_crc, bare, with_payload, payload_to_file] =
        std::array::from_fn(|index| {
            median(&rounds.iter().map(|round| round[index]).collect::<Vec<_>>())
        });
    let ratio = |name, ours_ns: f64, peer_ns: f64, most| {
        report(
            name,
            ours_ns / peer_ns,
            Goal::AtMost(most),
            &format!("{ours_ns:.0} ns against {peer_ns:.0} ns"),
        );
    };
    ratio("start and complete in background mode, in clock readings", background, clock, 4.0);
    println!("       switched off, they take {off:.1} ns");
    ratio(
        "what a 4 KiB payload adds, in copies with a CRC",
        with_payload - bare,
        copy_and_crc,
        1.5,
    );
    println!(
        "       with the file system's share, a request with a payload takes {payload_to_file:.0} ns"
    );

    report(
        "bytes of log for a request",
        bytes_per_request(),
        Goal::AtMost(16.0),
        "4 KiB at random on 1 TiB",
    );
}
