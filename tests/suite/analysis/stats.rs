//! `stats` on logs whose figures are known, and the filters of `dump`.

use serde_json::{Value, json};

use crate::support::{jsonl, scratch};

const LOG: &str = r#"context 1 pid=7 name="db";
    start 1 write offset=0 length=4096 origin=1 time_ns=0;
    start 2 write offset=4096 length=512 queue=1 time_ns=100;
    complete 2 time_ns=300; complete 1 time_ns=1000; mark later;
    start 3 flush time_ns=1000; complete 3 error=5 time_ns=1100;
    start 4 write offset=0 length=512 time_ns=1500; complete 4 time_ns=1400;
    start 5 flush time_ns=1700; start 6 read offset=4000 length=1000 time_ns=2000"#;

#[track_caller]
fn assert_has(stats: &Value, expected: Value) {
    for (path, value) in expected.as_object().unwrap() {
        assert_eq!(stats.pointer(path), Some(value), "{path}");
    }
}

#[test]
fn every_figure_of_a_small_log() {
    let scratch = scratch();
    scratch.write("log", jsonl(LOG));
    let stats = |flags: &str| scratch.ok(&format!("iolog stats log --json {flags}")).json();
    let expected = json!({
        "/requests/write/count": 3, "/requests/write/bytes": 5120, "/requests/write/iops": 1.5e6,
        "/requests/write/sequential": 1, "/requests/write/aligned_4096": 1,
        "/requests/write/aligned_512": 3, "/requests/write/size_bytes/p50": 512,
        // The write whose times go backwards has no latency.
        "/requests/write/latency_ns/count": 2, "/requests/write/latency_ns/mean": 600.0,
        "/mean_in_flight": null, "/requests/read/latency_ns": null, "/queue_depth/max": 2,
        "/failed": 1, "/errors/EIO": 1, "/unfinished": 2, "/flush_interval_ns/max": 700,
        "/working_set/total_bytes": 5000, "/working_set/overwrite_ratio": 0.1,
        "/slowest/0/id": 1, "/slowest/0/origin/name": "db",
    });
    assert_has(&stats(""), expected);
    assert_has(&stats("--until mark:later"), json!({"/mean_in_flight": 1.2, "/unfinished": 0}));
    assert_has(
        &stats("--from event:2"),
        json!({"/requests/write/count": 2, "/queue_depth/max": 2}),
    );
    for (by, name, writes) in
        [("queue", json!("1"), 1), ("mark", json!("later"), 1), ("process", json!(null), 2)]
    {
        let expected = json!({"/groups/1/name": name, "/groups/1/requests/write/count": writes});
        assert_has(&stats(&format!("--by {by}")), expected);
    }
    scratch.ok("iolog stats log --by process").says("process db[7]");
}

#[test]
fn what_a_log_lacks_is_unknown_and_extremes_are_no_trouble() {
    let scratch = scratch();
    scratch.write("log", jsonl(r#"header ordering="starts_only"; start 1 read offset=0 length=1"#));
    let unknown = json!({"/failed": null, "/unfinished": null, "/queue_depth": null, "/requests/read/iops": null});
    assert_has(&scratch.ok("iolog stats log --json").json(), unknown);
    scratch.run("iolog dump log --failed").status(2).says("unknown");
    scratch.run("iolog dump log --slower-than 1ms").status(2).says("unknown");

    let most = u64::MAX;
    let huge = |id| {
        format!("start {id} write offset=0 length={most} time_ns=0; complete {id} time_ns={most};")
    };
    scratch.write(
        "log",
        jsonl(&(huge(1) + &huge(2) + &format!("start 3 read offset={most} length=0"))),
    );
    assert_has(
        &scratch.ok("iolog stats log --json").json(),
        json!({"/latency_ns/p50": most, "/requests/write/bytes": most}),
    );
    for command in ["stats log", "lint log", "map log", "blame log 5", "report log -o page"] {
        scratch.ok(&format!("iolog {command}"));
    }
}

#[test]
fn dump_filters_keep_whole_requests_in_log_order() {
    let scratch = scratch();
    scratch.write("log", jsonl(LOG));
    let cases: [(_, &[u64]); 8] = [
        ("--op flush,read", &[3, 3, 5, 6]),
        ("--range 4k+1", &[2, 2, 6]),
        ("--queue 1", &[2, 2]),
        ("--process db", &[1, 1]),
        ("--process 7 --queue 1", &[]),
        ("--failed", &[3, 3]),
        ("--slower-than 100ns", &[1, 2, 2, 1]),
        ("--op write --from mark:later", &[4, 4]),
    ];
    for (flags, expected) in cases {
        let lines =
            scratch.pipe("log", &format!("iolog dump - --json {flags}")).status(0).json_lines();
        let requests = lines.iter().filter(|line| line["event"] != "context");
        assert_eq!(
            requests.filter_map(|line| line["id"].as_u64()).collect::<Vec<_>>(),
            expected,
            "{flags}"
        );
    }
}

#[test]
fn a_large_working_set_is_exact_and_needs_a_temporary_folder() {
    let (scratch, count) = (scratch(), 600_000);
    // The factor is prime to the count, so each block comes once. Whole sectors would fit a bitmap.
    let rows = (0..count).map(|row: u64| format!("write,{},511\n", row * 7919 % count * 1024));
    scratch.write("log", format!("op,offset,length\n{}", String::from_iter(rows)));
    let stats = scratch.ok("iolog stats log --json").json();
    assert_eq!(stats["working_set"]["total_bytes"], count * 511);
    scratch.run("env TMPDIR=missing iolog stats log").status(2).says("folder missing (TMPDIR)");
}

#[test]
fn a_slow_request_keeps_the_mark_and_process_of_its_start_on_any_number_of_cores() {
    let scratch = crate::support::scratch();
    let quick = |id: u64| {
        format!("start {id} read offset=0 length=1 time_ns={id}; complete {id} time_ns={id}; ")
    };
    let [before, after] = [2..6000, 6000..12_000].map(|ids| ids.map(quick).collect::<String>());
    let log = format!(
        r#"context 1 name="early"; mark name="first"; start 1 write offset=0 length=1 origin=1 time_ns=0; {before}context 1 name="late"; mark name="second"; {after}complete 1 time_ns=20000"#
    );
    scratch.write("log", crate::support::jsonl(&log));
    let stats = scratch.ok("iolog stats log --json").json();
    let slowest = &stats["slowest"][0];
    assert_eq!([&slowest["mark"], &slowest["origin"]["name"]], ["first", "early"]);
    assert_eq!([&slowest["latency_ns"], &stats["requests"]["read"]["count"]], [20_000, 11_998]);
    if iolog_tests::outside::has(&["taskset"]) {
        assert_eq!(scratch.ok("taskset -c 0 iolog stats log --json").json(), stats);
    }
}
