//! `iolog shrink`

use std::process::Stdio;

use iolog::{MemDisk, Reader};
use iolog_replay::{Engine, Options, Pace, Shrinker, Target};
use iolog_tests::history::{History, Shape};
use iolog_tests::scratch::wait_for;
use rand::RngExt;

use crate::support::{jsonl, prepare, rng, scratch};

#[test]
fn every_log_that_is_tried_is_paired_and_truthful() {
    let (mut verified, mut tries) = (0, 0);
    for seed in 0..16 {
        let shape = Shape {
            size_bytes: 1 << 15,
            unit_bytes: [1, 512][seed as usize % 2],
            requests: 60,
            resizes: true,
        };
        let (log, mut rng, shrinker) = (History::new(seed, shape).log, rng(seed), Shrinker::new());
        let shrunk = shrinker.shrink(&mut Reader::new(&log[..]).unwrap(), |log| {
            let (disk, options) = (
                MemDisk::new(shape.size_bytes),
                Options::new().engine(Engine::Sync).pace(Pace::Max),
            );
            let summary = prepare(log, true, options)?.onto(Target::disk(&disk))?.run()?;
            assert!(summary.is_faithful(), "seed {seed}: {summary:?}");
            verified += summary.verified_reads;
            shrinker
                .stop_flag()
                .store(shrinker.progress().0 > 400, std::sync::atomic::Ordering::Relaxed);
            Ok(shrinker.progress().0 == 1 || (summary.requests >= 25 && rng.random_ratio(2, 3)))
        });
        tries += shrunk.unwrap().tries;
    }
    assert!(tries > 2000 && verified > 3 * tries, "{tries} {verified}");
}

#[test]
fn a_read_that_was_wrong_in_the_recording_stays_the_evidence() {
    let scratch = scratch();
    let noise: String = (10..40)
        .map(|id| format!(r#"start {id} write offset={} data="BQUFBQ=="; complete {id};"#, id * 4))
        .collect();
    scratch.write("log", jsonl(&format!(
        r#"header disk_size=4096; start 1 write offset=0 data="AQEBAQ=="; complete 1; {noise} mark noise
        start 2 read offset=0 length=4; complete 2 data="AQEHAQ=="; start 3 flush; complete 3"#
    )));
    let result = scratch.ok("iolog shrink log -o small --json -- iolog replay {} {}.raw").json();
    assert_eq!([&result["original_requests"], &result["requests"]], [33, 2]);
    let dump = scratch
        .ok("iolog dump small")
        .says("#1 write 2+1")
        .says("#2 read 2+1")
        .says("data 07")
        .stdout;
    assert_eq!(dump.lines().count(), 4);
    assert_eq!(scratch.names(), ["log", "small"]);
}

#[test]
fn only_the_same_failure_counts_and_a_command_that_passes_is_refused() {
    let scratch = scratch();
    scratch
        .write("log", jsonl(&(1..=8).map(|id| format!("start {id} flush;")).collect::<String>()));
    scratch.write("script", r##"text=$($IOLOG dump "$1"); case $text in *#3*#6*) echo both; exit 4;; *#3*) exit 4;; esac; exit 5"##);
    scratch.ok("iolog shrink log -o one -- sh script {}").says("1 of 8");
    scratch.ok("iolog dump one").says("#3");
    scratch.ok("iolog shrink log -o two --match both -- sh script {}").says("2 of 8");
    for (command, cause) in [
        ("-- true {}", "does not fail"),
        ("--match never -- false {}", "does not print"),
        ("-- false", "{}"),
        ("-- no-such-program {}", "cannot run"),
    ] {
        scratch.run(&format!("iolog shrink log -o never {command}")).status(2).says(cause);
    }
    scratch.run("iolog shrink log -o log --force -- false {}").status(2).says("log being read");
    assert_eq!(scratch.names(), ["log", "one", "script", "two"]);
    scratch.ok("iolog shrink log -o none -- false {}").says("no requests too");
}

#[test]
fn a_hang_is_a_failure_and_its_processes_are_ended() {
    let scratch = scratch();
    scratch.write("log", jsonl("start 1 flush; start 2 read offset=0 length=0"));
    scratch.write(
        "script",
        r#"if $IOLOG dump "$1" | grep -q flush; then sleep 900 & echo $! >> pids; wait; fi"#,
    );
    scratch.ok("iolog shrink log -o small --timeout 3s -- sh script {}").says("1 of 2");
    for pid in String::from_utf8(scratch.read("pids")).unwrap().lines() {
        wait_for("its end", || {
            !std::fs::read_to_string(format!("/proc/{pid}/stat"))
                .is_ok_and(|stat| stat.contains("(sleep) S"))
        });
    }
}

#[test]
fn ctrl_c_keeps_the_best_log_so_far() {
    let scratch = scratch();
    scratch
        .write("log", jsonl(&(1..=16).map(|id| format!("start {id} flush;")).collect::<String>()));
    scratch.write(
        "script",
        r#"if [ "$($IOLOG dump "$1" | wc -l)" -lt 8 ]; then : > stuck; sleep 900; fi; exit 1"#,
    );
    let shrinking =
        scratch.spawn("iolog shrink log -o small --timeout 1h -- sh script {}", Stdio::null());
    wait_for("a try that hangs", || scratch.path("stuck").exists());
    shrinking.signal("INT");
    shrinking.wait().status(130).says("8 of 16").says("stopped");
    assert_eq!(scratch.ok("iolog info small --json").json()["events"], 8);
}

#[test]
fn no_read_is_invented_for_an_unknown_base_a_moved_end_or_a_gap() {
    let scratch = scratch();
    scratch.write("script", r#"$IOLOG dump "$1" | grep -q 'read ok.*data'"#);
    let write = r#"start 1 write offset=0 data="AQ=="; complete 1"#;
    for (lines, requests, data) in [
        (format!(r#"{write}; start 2 read offset=0 length=1; complete 2 data="AQ==""#), 2, "01"),
        (
            format!(
                r#"header disk_size=0 metadata=[["iolog.fuzz",""]]; {write}; start 2 read offset=0 length=9; complete 2 transferred=1 data="AQ==""#
            ),
            2,
            "01",
        ),
        (
            format!(r#"{write}; gap; start 2 read offset=0 length=1; complete 2 data="Ag==""#),
            1,
            "02",
        ),
    ] {
        scratch.write("log", jsonl(&lines));
        scratch
            .ok("iolog shrink log -o small --force -- sh -c '! sh script $0' {}")
            .says(&format!("{requests} of 2"));
        assert!(
            scratch.ok("iolog dump small").stdout.trim_end().ends_with(&format!("data {data}")),
            "{lines}"
        );
    }
}

#[test]
fn a_command_that_fails_only_once_gets_a_warning() {
    let scratch = scratch();
    scratch.write("log", jsonl("start 1 flush; start 2 flush"));
    scratch.write("script", "test -e tried && exit 2; : > tried; exit 1");
    scratch.ok("iolog shrink log -o one -- sh script {}").says("2 of 2").says("tried again");
    let steady =
        scratch.ok("iolog shrink log -o two -- sh -c '! $IOLOG dump $0 | grep -q .2.f' {}");
    assert_eq!(steady.says("1 of 2").stderr, "");
}
