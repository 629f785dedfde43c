//! `iolog stats` on each kind of trace, timed as whole processes, beside DuckDB for CSV.
//!
//! Name parts to run only those: duckdb, text, growth.

use std::fs::File;
use std::io::{BufWriter, Write};

use iolog_tests::figures::{Goal, is_benchmark, is_chosen, medians, report};
use iolog_tests::growth::{Cost, cost, report_growth, timed_ok};
use iolog_tests::outside::has;
use iolog_tests::scratch::Scratch;
use iolog_tests::workloads::{Lines, MSR, write_blktrace, write_text};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const IOLOG: &str = env!("CARGO_BIN_EXE_iolog-under-test");
const REQUESTS: u64 = 500_000;

fn seconds(us: u64) -> String {
    format!("{}.{:06}", us / 1_000_000, us % 1_000_000)
}

const TEXTS: [(&str, &str, Lines); 11] = [
    ("msr", "", MSR),
    ("msr with varied latencies", "", |_, us, at| {
        let (ticks, latency) = (128_166_000_000_000_000 + us * 10, 100 + at / 8 % 1400);
        format!("{ticks},hm,0,Write,{},4096,{latency}", at * 512)
    }),
    ("alibaba", "", |_, us, at| format!("7,W,{},4096,{}", at * 512, 1_577_808_000_000_000 + us)),
    ("tencent", "", |_, us, at| format!("{},{at},8,1,1234", 1_538_000_000 + us / 1_000_000)),
    ("spc", "", |_, us, at| format!("0,{at},4096,w,{}", seconds(us))),
    ("systor", "", |_, us, at| {
        format!("{}000,0.000080000,W,0,{},4096", seconds(1_456_000_000_000_000 + us), at * 512)
    }),
    ("csv", "id,time_ns,op,offset,length,duration_ns,error\n", |n, us, at| {
        format!("{n},{us}000,write,{},4096,80000,0", at * 512)
    }),
    ("fio", "fio version 3 iolog\n", |_, us, at| format!("{us} disk.img write {} 4096", at * 512)),
    ("blkparse", "", |n, us, at| {
        let line = |step, event, tail| {
            format!(
                "  8,0    0 {:8} {:>12}000  1867  {event}  WS {at} + 8 [{tail}]",
                n * 3 + step + 1,
                seconds(us + step)
            )
        };
        [line(0, 'Q', "postgres"), line(1, 'D', "postgres"), line(2, 'C', "0")].join("\n")
    }),
    ("ftrace", "", |_, us, at| {
        let front = format!("        postgres-1867    [000] ..... {:>12}: block_rq", seconds(us));
        format!(
            "{front}_issue: 8,0 WS 4096 () {at} + 8 [postgres]\n{front}_complete: 8,0 WS () {at} + 8 [0]"
        )
    }),
    ("nbdkit", "", |n, us, at| {
        let front = format!("2020-01-01 00:00:{:0>9} connection=1", seconds(us));
        format!(
            "{front} Write id={n} offset={:#x} count=0x1000 fua=0 ...\n{front} ...Write id={n} return=0",
            at * 512
        )
    }),
];

/// A CSV file of 1 GiB: reads and writes of five sizes, at random over 512 GiB.
fn write_large_csv(scratch: &Scratch, has_latencies: bool) {
    let mut out = BufWriter::new(File::create(scratch.path("large.csv")).unwrap());
    let (mut rng, mut time_us, mut size_bytes) =
        (Xoshiro256PlusPlus::seed_from_u64(1), 1_577_808_000_000_000u64, 0);
    let mut row =
        format!("time_us,op,offset,length{}\n", if has_latencies { ",duration_us" } else { "" });
    while size_bytes < 1 << 30 {
        out.write_all(row.as_bytes()).unwrap();
        (size_bytes, time_us) = (size_bytes + row.len(), time_us + rng.random_range(0..40));
        let op = if rng.random() { "read" } else { "write" };
        let (offset, length) =
            (rng.random_range(0..1u64 << 27) * 4096, 4096 << rng.random_range(0..5));
        let latency =
            if has_latencies { format!(",{}", rng.random_range(20..400)) } else { String::new() };
        row = format!("{time_us},{op},{offset},{length}{latency}\n");
    }
    out.flush().unwrap();
}

fn duckdb(scratch: &Scratch) {
    scratch.write(
        "query.sql",
        "select op, count(*) n, sum(length)::bigint b from 'large.csv' group by op",
    );
    for (name, has_latencies) in [("1 GiB of CSV", false), ("1 GiB of CSV with latencies", true)] {
        write_large_csv(scratch, has_latencies);
        let [ours, theirs, peak_mib] = medians(|| {
            let (ours, stats) = cost(scratch, "iolog stats large.csv --json");
            let (theirs, sums) = cost(scratch, "duckdb -json -f query.sql");
            let stats = stats.status(0).json();
            for sum in [0, 1].map(|index| sums.json()[index].clone()) {
                let own = &stats["requests"][sum["op"].as_str().unwrap()];
                assert_eq!([&own["count"], &own["bytes"]], [&sum["n"], &sum["b"]]);
            }
            [ours.seconds, theirs.seconds, ours.peak_mib]
        });
        let detail = format!("iolog {ours:.2} s, DuckDB {theirs:.2} s");
        report(
            &format!("{name}, times as long as DuckDB"),
            ours / theirs,
            Goal::AtMost(1.0),
            &detail,
        );
        report(&format!("{name}, MiB of memory"), peak_mib, Goal::AtMost(128.0), "");
    }
}

fn text(scratch: &Scratch) {
    for (name, header, lines) in TEXTS {
        write_text(scratch, header, lines, REQUESTS);
        let stats = scratch.ok("iolog stats text --json").json();
        assert_eq!(stats["requests"]["write"]["count"], REQUESTS);
        let megabytes = scratch.path("text").metadata().unwrap().len() as f64 / 1e6;
        let [elapsed] = medians(|| [timed_ok(scratch, "iolog stats text").0]);
        let detail = format!("{megabytes:.0} MB in {elapsed:.3} s");
        report(&format!("{name}, MB/s"), megabytes / elapsed, Goal::AtLeast(200.0), &detail);
    }
}

fn stats_cost(scratch: &Scratch, log: &str, requests: u64) -> Cost {
    let (cost, run) = cost(scratch, &format!("iolog stats {log} --json"));
    assert_eq!(run.status(0).json()["requests"]["write"]["count"], requests);
    cost
}

fn growth(scratch: &Scratch) {
    const SIZES: [u64; 2] = [REQUESTS, 10 * REQUESTS];
    let costs = SIZES.map(|requests| {
        write_blktrace(scratch, requests);
        stats_cost(scratch, "trace", requests)
    });
    report_growth("blktrace", costs, 1.1);
    for (name, header, lines) in TEXTS {
        let costs = SIZES.map(|requests| {
            write_text(scratch, header, lines, requests);
            stats_cost(scratch, "text", requests)
        });
        report_growth(name, costs, 1.1);
    }
}

fn main() {
    if !is_benchmark() {
        return;
    }
    let scratch = Scratch::new(std::env::temp_dir(), IOLOG);
    if is_chosen("duckdb") && has(&["duckdb", "time"]) {
        duckdb(&scratch);
    }
    if is_chosen("text") {
        text(&scratch);
    }
    if is_chosen("growth") && has(&["time"]) {
        // On a disk, the writing back of gigabytes would disturb what follows.
        growth(&Scratch::new("/dev/shm", IOLOG));
    }
}
