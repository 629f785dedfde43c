//! What logging costs, beside the bare operations that it is made of.

use std::fs::File;
use std::hint::black_box;
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use criterion::Criterion;
use iolog::{Logger, Mode, Payload, Request};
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

fn round(criterion: &mut Criterion, round: usize) -> Option<[f64; 8]> {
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
    let new_file =
        || Synced(std::fs::remove_file(&path).and_then(|()| File::create(&path)).unwrap());
    // As long as the two frames of a direct-mode request.
    let two_writes = |Synced(file): &mut Synced, _| {
        [70, 64].into_iter().for_each(|length| file.write_all(&block[..length]).unwrap())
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
        measure(criterion, &name("two writes"), new_file, two_writes),
        measure(criterion, &name("direct"), || to_file(Mode::Direct, Payload::None), request),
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

/// The time that each of `thread_count` threads spends on a request, when all share one logger.
fn shared_request_ns(thread_count: usize) -> f64 {
    let folder = tempfile::tempdir().unwrap();
    let (logger, began) =
        (Logger::builder().create(folder.path().join("log")).unwrap(), Instant::now());
    let request = |number| {
        logger
            .complete(logger.start(Request::read(offset_bytes(number), BLOCK_BYTES as u64)), Ok(()))
    };
    std::thread::scope(|scope| {
        (0..thread_count).for_each(|_| _ = scope.spawn(|| (0..REQUESTS).for_each(request)))
    });
    began.elapsed().as_nanos() as f64 / REQUESTS as f64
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
    let [clock, background, two_writes, direct, copy_and_crc, bare, with_payload, payload_to_file] =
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
    ratio("start and complete in background mode, in clock readings", background, clock, 5.0);
    ratio("direct mode, in pairs of bare writes", direct, two_writes, 1.3);
    ratio(
        "what a 4 KiB payload adds, in copies with a CRC",
        with_payload - bare,
        copy_and_crc,
        1.5,
    );
    println!(
        "       with the file system's share, a request with a payload takes {payload_to_file:.0} ns"
    );
    let [alone, two, eight] = medians(|| [1, 2, 8].map(shared_request_ns));
    println!(
        "       a request takes its thread {alone:.0} ns alone, {two:.0} ns among two and {eight:.0} ns among eight"
    );
    report(
        "bytes of log for a request",
        bytes_per_request(),
        Goal::AtMost(16.0),
        "4 KiB at random on 1 TiB",
    );
}
