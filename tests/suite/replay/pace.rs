//! When requests are issued. These tests set only lower bounds on time, which no load can break,
//! and use gaps of years to show that there was no sleep.

use std::process::Stdio;
use std::time::Duration;

use iolog::MemDisk;
use iolog_replay::{Options, Pace, Speed, Summary, Target};
use iolog_tests::scratch::wait_for;

use crate::replay::order::Hooked;
use crate::support::{jsonl, prepare, scratch};

const MS: u64 = 1_000_000;
const YEAR: u64 = 365 * 86_400_000 * MS;

/// Flushes that start at these times and take 1 ms.
fn flushes(times_ns: &[u64]) -> String {
    let flush = |(id, time)| {
        format!("start {id} flush time_ns={time}; complete {id} time_ns={};", time + MS)
    };
    jsonl(&times_ns.iter().enumerate().map(flush).collect::<String>())
}

fn onto_slow_disk(log: String, options: Options, delay_ms: u64) -> Summary {
    let disk = Hooked(MemDisk::new(0), || {
        std::thread::sleep(Duration::from_millis(delay_ms));
        Ok(())
    });
    prepare(log, true, options).unwrap().onto(Target::disk(&disk)).unwrap().run().unwrap()
}

#[test]
fn no_request_is_early_on_any_engine() {
    let scratch = scratch();
    scratch.write("log", flushes(&[YEAR, YEAR + 20 * MS, YEAR + 21 * MS, YEAR + 100 * MS]));
    for engine in crate::replay::engines::engines(&scratch) {
        for (speed, min_ns) in [(2.0, 50 * MS), (0.5, 200 * MS)] {
            let summary = scratch
                .ok(&format!("iolog replay log disk.raw --speed {speed} --engine {engine} --json"))
                .json();
            assert!(summary["elapsed_ns"].as_u64().unwrap() >= min_ns, "{summary}");
            assert_eq!(summary["lateness_ns"]["count"], 4);
            assert_eq!(
                summary["operations"]["flush"]["recorded_latency_ns"]["p50"].as_u64().unwrap()
                    / 1000,
                1000
            );
        }
    }
}

#[test]
fn long_gaps_can_be_skipped_and_a_step_back_is_only_a_warning() {
    let scratch = scratch();
    scratch.write("idle", flushes(&[0, YEAR, 2 * YEAR]));
    scratch.ok("iolog replay idle disk.raw --speed max");
    scratch.ok("iolog replay idle disk.raw --speed 1e12");
    for pace in ["", "--closed-loop"] {
        let summary =
            scratch.ok(&format!("iolog replay idle disk.raw --max-idle 30ms --json {pace}")).json();
        assert!(summary["elapsed_ns"].as_u64().unwrap() >= 60 * MS);
    }
    scratch.write("back", flushes(&[YEAR, 0, YEAR + MS]));
    scratch.ok("iolog replay back disk.raw").says("time goes backwards");
}

#[test]
fn a_closed_loop_adds_the_think_time_to_the_targets_own_latency() {
    let closed = Options::new().pace(Pace::ClosedLoop(Some(Speed::RECORDED)));
    assert!(
        onto_slow_disk(flushes(&[0, 21 * MS, 42 * MS]), closed.clone(), 30).elapsed_ns
            >= (3 * 30 + 2 * 20) * MS
    );
    // The recorded device took a year, which a faster one does not wait for.
    let log = jsonl(&format!(
        "start 1 flush time_ns=0; complete 1 time_ns={YEAR}; start 2 flush time_ns={}",
        YEAR + 10 * MS
    ));
    assert!(onto_slow_disk(log, closed, 0).elapsed_ns >= 10 * MS);
}

#[test]
fn a_target_that_cannot_keep_up_is_pointed_out() {
    let summary = onto_slow_disk(flushes(&[0, 2 * MS, 4 * MS]), Options::new().depth(1), 30);
    assert!(summary.lateness.unwrap().max_ns >= 56 * MS);
    assert!(summary.warnings[0].contains("could not keep up"), "{summary:?}");
}

#[test]
fn ctrl_c_prints_the_summary_and_the_event_to_go_on_from() {
    let scratch = scratch();
    let write = |id: u64| {
        format!(r#"start {id} write offset={id} data="AQ==" time_ns={}; complete {id};"#, id * YEAR)
    };
    scratch.write("log", jsonl(&(write(0) + &write(1))));
    for engine in crate::replay::engines::engines(&scratch) {
        scratch.write("disk.raw", [0, 0]);
        let replay = scratch.spawn(
            &format!("iolog replay log disk.raw --engine {engine} --json --record own --force"),
            Stdio::null(),
        );
        wait_for("the first write", || scratch.read("disk.raw")[0] == 1);
        replay.signal("INT");
        let summary = replay.wait().status(130).json();
        assert_eq!((&summary["requests"], scratch.read("disk.raw")), (&1.into(), vec![1, 0]));
        scratch.ok("iolog check own");
        scratch
            .ok(&format!("iolog replay log disk.raw --from event:{}", summary["stopped_at_event"]));
        assert_eq!(scratch.read("disk.raw"), [1, 1]);
    }
}

#[test]
fn a_replays_log_has_its_requests_marks_and_settings() {
    let scratch = scratch();
    scratch.write(
        "log",
        jsonl(r#"start 5 write offset=3 data="AQ==" fua=true queue=2; complete 5; mark done"#),
    );
    scratch.ok("iolog replay log disk.raw --record own --depth 3 --engine threads --speed 2");
    scratch
        .ok("iolog dump own")
        .says("write 3+1 fua async queue 2")
        .says("write ok in")
        .says("done");
    scratch
        .ok("iolog info own")
        .says("iolog.replay.depth = 3")
        .says("iolog.replay.pace = speed 2")
        .says("target = disk.raw");
}
