//! The speed of `blame` and `map` beside `stats`, as whole processes on one core.

use iolog_tests::figures::{Goal, is_benchmark, medians, report};
use iolog_tests::growth::timed_ok;
use iolog_tests::scratch::Scratch;
use iolog_tests::workloads::write_native_log;

fn main() {
    if !is_benchmark() {
        return;
    }
    let scratch = Scratch::new(std::env::temp_dir(), env!("CARGO_BIN_EXE_iolog-under-test"));
    write_native_log(&scratch, 5_000_000);
    let seconds = |command| timed_ok(&scratch, &format!("taskset -c 0 iolog {command}")).0;
    let [stats, blame, map] =
        medians(|| ["stats log", "blame log 1M+4k", "map log --count"].map(seconds));
    for (name, took) in [("blame", blame), ("map", map)] {
        let name = format!("{name}, times as long as stats");
        report(&name, took / stats, Goal::AtMost(2.0), &format!("{took:.3} s"));
    }
}
