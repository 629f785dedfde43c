//! How time and memory grow when a benchmark's size is multiplied by ten.

use std::process::Stdio;
use std::time::Instant;

use crate::figures::{Goal, report};
use crate::scratch::{Finished, Scratch};

/// Each size is run once, and single runs differ by a third.
pub const MAX_SLOWDOWN: f64 = 1.5;
const SIZE_FLAG: &str = "--size=";

/// What one run took.
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    /// Its wall time.
    pub seconds: f64,
    /// Its highest resident memory.
    pub peak_mib: f64,
}

/// Runs a command line and times it. It waits without polling, which would disturb it.
pub fn timed(scratch: &Scratch, line: &str) -> (f64, Finished) {
    let began = Instant::now();
    let mut running = scratch.spawn(line, Stdio::null());
    running.child.wait().unwrap();
    (began.elapsed().as_secs_f64(), running.wait())
}

/// The same for one that must succeed.
#[track_caller]
pub fn timed_ok(scratch: &Scratch, line: &str) -> (f64, Finished) {
    let (seconds, run) = timed(scratch, line);
    (seconds, run.status(0))
}

/// Runs a command line under GNU time.
pub fn cost(scratch: &Scratch, line: &str) -> (Cost, Finished) {
    let (seconds, run) = timed(scratch, &format!("time -q -o peak -f %M {line}"));
    (Cost { seconds, peak_mib: scratch.numbers("peak")[0] / 1024.0 }, run)
}

/// The cost of this very program when it does the work that [`asked_size`] tells it of.
pub fn own_cost(scratch: &Scratch, size: u64) -> Cost {
    let program = std::env::current_exe().unwrap();
    let (cost, run) = cost(scratch, &format!("'{}' {SIZE_FLAG}{size}", program.display()));
    run.status(0);
    cost
}

/// The size to run once and no more, if [`own_cost`] started this process.
pub fn asked_size() -> Option<u64> {
    std::env::args().find_map(|word| word.strip_prefix(SIZE_FLAG)?.parse().ok())
}

/// Prints whether ten times the work took ten times as long, and at most `max_growth` times
/// the memory.
pub fn report_growth(name: &str, [small, large]: [Cost; 2], max_growth: f64) {
    report(
        &format!("{name}, ten times the size, growth of the time for each unit"),
        large.seconds / small.seconds / 10.0,
        Goal::AtMost(MAX_SLOWDOWN),
        &format!("{:.3} s, then {:.3} s", small.seconds, large.seconds),
    );
    report(
        &format!("{name}, ten times the size, growth of memory"),
        large.peak_mib / small.peak_mib,
        Goal::AtMost(max_growth),
        &format!("{:.1} MiB, then {:.1} MiB", small.peak_mib, large.peak_mib),
    );
}
