//! What the tests of `record --trace` and `--pid` share.

use iolog_tests::outside::has;
use iolog_tests::scratch::{Finished, Scratch};
use serde_json::Value;

use crate::support::scratch;

/// A folder with a blank `disk.raw` of 64 KiB and the program `./calls`.
pub(crate) fn with_calls() -> Option<Scratch> {
    has(&["cc", "cmp"]).then(|| {
        let scratch = scratch();
        scratch.copy_data("traced/calls.c", "calls.c");
        scratch.ok("cc -pthread -o calls calls.c");
        scratch.write("disk.raw", [0; 65536]);
        scratch
    })
}

#[track_caller]
pub(crate) fn trace(scratch: &Scratch, command: &str) -> Finished {
    scratch.ok(&format!(
        "iolog record disk.raw -o log --force --save-base base.raw --trace -- {command}"
    ))
}

pub(crate) fn events(scratch: &Scratch, kind: &str) -> Vec<Value> {
    let mut events = scratch.ok("iolog dump log --json").json_lines();
    events.retain(|event| event["event"] == kind);
    events
}

/// Asserts that the log has no gap and turns `base.raw` into `disk.raw`. Returns the summary.
#[track_caller]
pub(crate) fn assert_exact(scratch: &Scratch) -> Value {
    assert_eq!(scratch.ok("iolog stats log --json").json()["gaps"], 0);
    let summary = scratch.ok("iolog replay log base.raw --speed max --json").json();
    scratch.ok("cmp base.raw disk.raw");
    summary
}
