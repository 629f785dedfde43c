//! `iolog record --trace` and `--pid` beside `strace -f`, with the image and the logs on tmpfs.
//!
//! The traced program is this one again. It times its own calls, so start-up does not count.
//! Name parts to run only those: speed, growth.

use std::io::Write;
use std::os::unix::fs::FileExt;
use std::process::Stdio;
use std::time::Instant;

use iolog_tests::figures::{Goal, is_benchmark, is_chosen, medians, report};
use iolog_tests::growth::{cost, report_growth};
use iolog_tests::outside::has;
use iolog_tests::scratch::{Scratch, wait_for};

const IOLOG: &str = "iolog record disk.raw -o log --force";
const STRACE: &str = "strace -f -o log -e trace=pread64,pwrite64";

/// Prints the nanoseconds that a call takes, once its input has ended.
fn work(name: &str) {
    let image = std::fs::File::options().read(true).write(true).open("disk.raw").unwrap();
    let null = std::fs::File::create("/dev/null").unwrap();
    std::io::stdin().read_line(&mut String::new()).unwrap();
    let (threads, calls) = match name {
        "getppid" | "stat" => (1, 1_000_000),
        "tenfold" => (1, 200_000),
        "threads" => (4, 5000),
        _ => (1, 20_000),
    };
    let call = |number: u64, block: &mut [u8]| match name {
        "getppid" => drop(std::hint::black_box(std::os::unix::process::parent_id())),
        "stat" => drop(std::fs::metadata("disk.raw").unwrap()),
        "null" => (&null).write_all(b"x").unwrap(),
        _ if number.is_multiple_of(2) => {
            image.write_all_at(block, number * 7919 % 4096 * 4096).unwrap()
        }
        _ => image.read_exact_at(block, number * 7919 % 4096 * 4096).unwrap(),
    };
    let began = Instant::now();
    std::thread::scope(|scope| {
        for thread in 0..threads {
            scope.spawn(move || {
                let mut block = [1; 4096];
                (thread * calls..(thread + 1) * calls).for_each(|number| call(number, &mut block));
            });
        }
    });
    println!("{}", began.elapsed().as_nanos() as f64 / (threads * calls) as f64);
}

fn launched_ns(scratch: &Scratch, tracer: &str, work: &str) -> f64 {
    let program = std::env::current_exe().unwrap();
    scratch
        .ok(&format!("{tracer} '{}' --work {work}", program.display()))
        .stdout
        .trim()
        .parse()
        .unwrap()
}

fn attached_ns(scratch: &Scratch, tracer: &str) -> f64 {
    let line = format!("'{}' --work single", std::env::current_exe().unwrap().display());
    let mut program = scratch.spawn(&line, Stdio::piped());
    let tracer = scratch.spawn(&format!("{tracer} {}", program.child.id()), Stdio::null());
    wait_for("the attach", || tracer.printed()[1].contains("attached"));
    drop(program.child.stdin.take());
    let call_ns = program.wait().status(0).stdout.trim().parse().unwrap();
    tracer.wait().status(0);
    call_ns
}

fn speed(scratch: &Scratch) {
    let beside = |name: &str, goal, [ours, theirs]: [f64; 2]| {
        let detail = format!("{ours:.0} ns a call against {theirs:.0}");
        match goal {
            Some(most) => report(name, ours / theirs, Goal::AtMost(most), &detail),
            None => println!("       {name}: {:.3}; {detail}", ours / theirs),
        }
    };
    let (ours, sampled) =
        (format!("{IOLOG} --trace --"), format!("{IOLOG} --sample regs,stack --trace --"));
    for (name, goal, work, tracers) in [
        ("launched, over strace -f", Some(1.0), "single", [&*ours, STRACE]),
        ("launched with 4 threads, over strace -f", Some(1.0), "threads", [&ours, STRACE]),
        (
            "launched, over strace -f --seccomp-bpf",
            None,
            "single",
            [&ours, &format!("{STRACE} --seccomp-bpf")],
        ),
        ("with registers and stacks, over strace -f", None, "single", [&sampled, STRACE]),
        ("getppid, over no tracer", Some(1.1), "getppid", [&ours, ""]),
        ("stat, over no tracer", Some(1.1), "stat", [&ours, ""]),
        ("a write to another file, over no tracer", None, "null", [&ours, ""]),
    ] {
        beside(name, goal, medians(|| tracers.map(|tracer| launched_ns(scratch, tracer, work))));
    }
    let tracers = [format!("{IOLOG} --pid"), format!("{STRACE} -p")];
    let times = medians(|| tracers.each_ref().map(|tracer| attached_ns(scratch, tracer)));
    beside("attached, over strace -f -p", Some(1.0), times);
}

fn growth(scratch: &Scratch) {
    let program = std::env::current_exe().unwrap();
    let costs = ["single", "tenfold"].map(|work| {
        let line = format!("{IOLOG} --trace -- '{}' --work {work}", program.display());
        let (cost, run) = cost(scratch, &line);
        run.status(0);
        cost
    });
    report_growth("launched", costs, 1.5);
}

fn main() {
    let words = Vec::from_iter(std::env::args());
    if let [_, flag, name] = &words[..]
        && flag == "--work"
    {
        return work(name);
    }
    if !is_benchmark() || !has(&["strace"]) {
        return;
    }
    let scratch = Scratch::new("/dev/shm", env!("CARGO_BIN_EXE_iolog-under-test"));
    scratch.write("disk.raw", vec![1; 16 << 20]);
    if is_chosen("speed") {
        speed(&scratch);
    }
    if is_chosen("growth") && has(&["time"]) {
        growth(&scratch);
    }
}
