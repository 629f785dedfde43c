//! What a failed flush had to cover stays at risk until it is written again, in every command.

use serde_json::{Value, json};

use crate::support::{jsonl, scratch};

fn request(id: u64, op: &str, error: u32) -> String {
    format!("start {id} {op}; complete {id} error={error};")
}

fn write(id: u64, sector: u64) -> String {
    request(id, &format!(r#"write offset={} data="eA==""#, sector * 512), 0)
}

/// Which of the first sectors each command calls durable, and lint's count of the others.
fn verdicts(lines: &str, sector_count: usize) -> (Vec<bool>, Value) {
    let scratch = scratch();
    scratch.write("log", jsonl(&format!("header disk_size=65536; {lines}")));
    let map = scratch.ok("iolog map log --json").json();
    let durable =
        Vec::from_iter((0..sector_count).map(|sector| map["extents"][sector]["durable"] == true));
    for (sector, &durable) in durable.iter().enumerate() {
        let blame = scratch.ok(&format!("iolog blame log {} --json", sector * 512)).json();
        let last = blame["history"].as_array().unwrap().last().unwrap();
        assert_eq!((&last["durable"], last["failed_flush"].is_null()), (&json!(durable), durable));
        let crash = format!(
            "iolog crash log --at end --max-states 2 -- sh -c 'tail -c +{} $0 | head -c 1 | grep -q x' {{}}",
            sector * 512 + 1
        );
        scratch.run(&crash).status((!durable).into());
    }
    let lint = scratch.ok("iolog lint log --json").json();
    let never =
        lint["counts"].as_array().unwrap().iter().find(|sort| sort["kind"] == "never-flushed");
    (durable, never.map_or(json!(0), |sort| sort["count"].clone()))
}

#[test]
fn a_later_flush_does_not_make_up_for_a_failed_one() {
    let (good, bad) = (|id| request(id, "flush", 0), |id| request(id, "flush", 5));
    let lost = [write(1, 0), good(2), write(3, 1), bad(4), write(5, 2), good(6)].concat();
    assert_eq!(verdicts(&lost, 3), (vec![true, false, true], json!(1)));
    assert_eq!(verdicts(&[lost, write(7, 1), good(8)].concat(), 3), (vec![true; 3], json!(0)));
    // One that was cancelled never ran.
    let cancelled = [write(1, 0), request(2, "flush", 125), good(3)].concat();
    assert_eq!(verdicts(&cancelled, 1), (vec![true], json!(0)));

    let many = (0..40)
        .map(|at| [write(1, 2 * at), good(2), write(3, 2 * at + 1), bad(4), good(5)].concat());
    assert_eq!(verdicts(&String::from_iter(many), 4), (vec![true, false, true, false], json!(40)));
}

#[test]
fn a_lost_shrink_is_not_made_up_for_by_a_later_growth() {
    let never_flushed = |first_size: u64| {
        let log = crate::support::jsonl(&format!(
            "header disk_size=512; start 1 resize size={first_size}; complete 1; start 2 flush; complete 2 error=5
             start 3 resize size=4096; complete 3; start 4 flush; complete 4"
        ));
        let scratch = crate::support::scratch();
        scratch.write("log", log);
        scratch.ok("iolog lint log").stdout.contains("never-flushed")
    };
    assert_eq!([0, 1024].map(never_flushed), [true, false]);
}
