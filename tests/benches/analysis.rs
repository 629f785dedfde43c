//! The speed and memory of the analyses on native logs, as whole processes.
//!
//! Name parts to run only those: speed, growth.

use std::fs::File;
use std::io::BufWriter;

use iolog::{Body, Complete, Content, Event, Extent, Flags, Header, Op, Sink, Start, Writer};
use iolog_tests::figures::{Goal, is_benchmark, is_chosen, medians, report};
use iolog_tests::growth::{cost, report_growth, timed};
use iolog_tests::outside::has;
use iolog_tests::scratch::Scratch;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const DEPTH: u64 = 8;
const COMMANDS: [&str; 5] =
    ["stats log", "blame log 1M+4k", "map log --count", "lint log", "report log -o page --force"];

/// Reads and writes of 4 KiB at random places on a disk of 1 GiB, with a flush now and then.
fn write_log(scratch: &Scratch, requests: u64) {
    let file = BufWriter::new(File::create(scratch.path("log")).unwrap());
    let mut writer = Writer::new(file, &Header::default()).unwrap();
    let (mut rng, mut time_ns) = (Xoshiro256PlusPlus::seed_from_u64(1), 0);
    for id in 0..requests + DEPTH {
        let extent = Extent::new(rng.random_range(0..1 << 18) * 4096, 4096);
        let op = match id % 100 {
            0 => Op::Flush,
            _ if rng.random() => Op::Read(extent),
            _ => Op::Write(extent),
        };
        let complete = id.checked_sub(DEPTH).map(|id| Body::Complete(Complete::new(id, Ok(()))));
        let start = Body::Start(Start::new(id, op, Flags::ASYNC, Content::None));
        for body in complete.into_iter().chain((id < requests).then_some(start)) {
            time_ns += rng.random_range(0..10_000);
            writer.write_event(&Event::new(Some(time_ns), body)).unwrap();
        }
    }
    writer.finish().unwrap();
}

fn seconds(scratch: &Scratch, command: &str) -> f64 {
    let (seconds, run) = timed(scratch, &format!("iolog {command}"));
    run.status(0);
    seconds
}

fn speed(scratch: &Scratch) {
    const REQUESTS: u64 = 5_000_000;
    write_log(scratch, REQUESTS);
    let [stats, blame, map] = medians(|| [0, 1, 2].map(|index| seconds(scratch, COMMANDS[index])));
    let rate = 2.0 * REQUESTS as f64 / stats / 1e6;
    report("stats, million events a second", rate, Goal::AtLeast(10.0), &format!("{stats:.3} s"));
    for (name, took) in [("blame", blame), ("map", map)] {
        let name = format!("{name}, times as long as stats");
        report(&name, took / stats, Goal::AtMost(2.0), &format!("{took:.3} s"));
    }
}

fn growth(scratch: &Scratch) {
    let [short, long] = [1_000_000, 10_000_000].map(|requests| {
        write_log(scratch, requests);
        COMMANDS.map(|command| {
            let (cost, run) = cost(scratch, &format!("iolog {command}"));
            // Lint finds races, and so has status 1.
            assert!(matches!(run.code, Some(0 | 1)), "{}", run.stderr);
            cost
        })
    });
    for ((command, short), long) in COMMANDS.into_iter().zip(short).zip(long) {
        report_growth(command, [short, long], 1.5);
    }
}

fn main() {
    if !is_benchmark() {
        return;
    }
    let scratch = Scratch::new(std::env::temp_dir(), env!("CARGO_BIN_EXE_iolog-under-test"));
    if is_chosen("speed") {
        speed(&scratch);
    }
    if is_chosen("growth") && has(&["time"]) {
        growth(&scratch);
    }
}
