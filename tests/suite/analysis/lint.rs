//! Lint names the guilty request, and accuses no correct disk.

use std::io::Cursor;

use iolog::{Disk, Extent, Flags, Logged, Logger, Payload, Reader, Window};
use iolog_analysis::{FindingKind, Lint, Resemblance};
use iolog_formats::{Conversion, Format, Trace};
use iolog_replay::fuzz::{Settings, Workload};
use iolog_tests::history::{History, Shape};
use iolog_tests::planted::{Bug, CLUSTER_BYTES, Planted};

use crate::fuzzing::workloads::{SIZE_BYTES, random_bytes};
use crate::support::{SharedBytes, jsonl, scratch};

const HEADER: &str = r#"header read_payload="data" write_payload="data";"#;

fn lint_of(log: impl Into<Vec<u8>>) -> Lint {
    let mut trace = Trace::options().read(Cursor::new(log.into()), "log").unwrap();
    Lint::of(&mut trace, Window::default(), 100).unwrap()
}

/// In `lines`, `W` and `R` are a write and a read of byte 0, and `=1` and `=2` are their data.
fn expand(lines: &str) -> String {
    let lines =
        lines.replace('W', "write offset=0 length=1").replace('R', "read offset=0 length=1");
    let lines = lines.replace(" =1", r#" data="AQ==""#).replace(" =2", r#" data="Ag==""#);
    jsonl(&format!("{HEADER}{lines}"))
}

#[test]
fn each_kind_is_found_and_undefined_bytes_are_left_alone() {
    const READ_2: &str = "start 8 R; complete 8 =2";
    let written = |rest: &str| format!("start 1 W fua=true =1; complete 1; {rest}");
    let cases = [
        (written(READ_2), "error stale-read [8, 1]"),
        (format!("start 1 R; complete 1 =1; {READ_2}"), "error stale-read [8, 1]"),
        (written(&format!("start 2 discard ranges=[[0,1]]; complete 2; {READ_2}")), ""),
        (written(&format!("gap; {READ_2}")), ""),
        (written(&format!("start 2 W =1; complete 2 error=5; {READ_2}")), "warning failed [2]"),
        // Request 5 started in the gap, and may be what the read saw.
        (format!("gap; {}; complete 5", written(READ_2)), ""),
        ("start 1 W =1; gap; start 2 W fua=true =2; complete 2".into(), ""),
        (
            written("start 8 R; start 2 W fua=true =1; complete 2; complete 8 =2"),
            "warning read-race [8, 2]",
        ),
        (
            format!("start 2 W fua=true =2; {}; complete 2; {READ_2}", written("")),
            "error write-race [2, 1]",
        ),
        (
            format!("start 2 W fua=true =1; {}; complete 2", written("")),
            "warning write-race [2, 1]",
        ),
        (
            format!("start 2 discard ranges=[[9,1],[0,4]]; {}; complete 2", written("")),
            "error write-race [2, 1]",
        ),
        (
            "start 1 W; start 2 flush; complete 1; complete 2".into(),
            "warning flush-misses-write [1, 2]",
        ),
        ("start 1 W; start 2 flush; complete 1; complete 2; start 3 flush; complete 3".into(), ""),
        (
            "start 1 W; complete 1; start 2 flush".into(),
            "warning never-flushed [1], warning unfinished [2]",
        ),
    ];
    for (lines, expected) in cases {
        let lint = lint_of(expand(&lines));
        let found =
            lint.findings.iter().map(|it| format!("{} {} {:?}", it.severity, it.kind, it.requests));
        assert_eq!(found.collect::<Vec<_>>().join(", "), expected, "{lines}");
    }
}

#[test]
fn the_command_exits_1_only_for_errors_in_its_window() {
    let scratch = scratch();
    let lines =
        "start 1 W =2; complete 1; start 2 W =1; complete 2; mark m; start 3 R; complete 3 =2";
    scratch.write("log", expand(lines));
    scratch
        .run("iolog lint log")
        .status(1)
        .says("matches the older write #1")
        .says("1 bytes judged");
    let found = scratch.pipe("log", "iolog lint - --from mark:m --json").status(1).json();
    assert_eq!(found["findings"][0]["requests"], serde_json::json!([3, 2]));
    assert_eq!(found["warnings"], 0);
    scratch.ok("iolog lint log --until mark:m --max-findings 1").says("2 never-flushed");
    scratch.run("iolog lint log --until mark:none").status(2);
    scratch.write("starts", jsonl(r#"header ordering="starts_only"; start 1 flush"#));
    scratch.ok("iolog lint starts").says("cannot show stale-read, write-race");
}

#[test]
fn no_read_of_a_correct_disk_is_stale() {
    let mut judged_bytes = [0, 0];
    for seed in 0..150 {
        let unit_bytes = [1, 512, 4096][seed as usize % 3];
        let shape =
            Shape { size_bytes: 256 << 10, unit_bytes, requests: 200, resizes: seed % 2 == 0 };
        let (log, mut digests) = (History::new(seed, shape).log, Vec::new());
        let conversion = Conversion::default().payloads(Some(Payload::Digest));
        let window = Window::new(Some(iolog::Point::Event(seed % 4 * 30)), None);
        let mut reader = Reader::new(&log[..]).unwrap();
        conversion
            .window(window)
            .run(&mut reader, |it| Format::Native.writer(&mut digests, it))
            .unwrap();
        for (log, judged_bytes) in [log.clone(), digests].into_iter().zip(&mut judged_bytes) {
            let lint = lint_of(log);
            let stale = lint.findings.iter().find(|it| it.kind == FindingKind::StaleRead);
            assert_eq!(stale, None, "seed {seed}");
            *judged_bytes += lint.judged_bytes;
        }
    }
    assert!(judged_bytes.iter().all(|&bytes| bytes > 5 << 20), "{judged_bytes:?}");
}

fn recorded(payload: Payload, work: impl FnOnce(&Logger)) -> Lint {
    let bytes = SharedBytes::default();
    let builder = Logger::builder().write_payload(payload).read_payload(payload);
    let logger = builder.writer(bytes.clone()).unwrap();
    work(&logger);
    logger.close().unwrap();
    lint_of(bytes.bytes())
}

#[test]
fn each_planted_bug_is_pinned_on_its_request_from_data_or_digests() {
    const AT: u64 = CLUSTER_BYTES - 4096;
    for (bug, payload) in
        Bug::ALL.into_iter().flat_map(|bug| [(bug, Payload::Data), (bug, Payload::Digest)])
    {
        let lint = recorded(payload, |logger| {
            let disk = Logged::new(Planted::new(bug, SIZE_BYTES), logger.clone());
            let write = |at, byte| disk.write_at(at, &[byte; 8192], Flags::NONE).unwrap();
            let at = if matches!(bug, Bug::OffByOne) { AT } else { AT + 8192 };
            write(at, 1);
            match bug {
                Bug::WideDiscard => {
                    disk.discard(&[Extent::new(at - 512, 512)], Flags::NONE).unwrap()
                }
                Bug::NarrowOffset => write(at + (4 << 30), 2),
                Bug::StaleCache => {
                    disk.read_at(at, &mut [0; 8192], Flags::NONE).unwrap();
                    write(at, 2);
                }
                Bug::OffByOne | Bug::LostOnReopen => {}
            }
            let disk = disk.into_inner();
            let disk = if bug == Bug::LostOnReopen { disk.reopen().unwrap() } else { disk };
            Logged::new(disk, logger.clone()).read_at(at, &mut [0; 8192], Flags::NONE).unwrap();
        });
        let finding = &lint.findings[0];
        let other = match &finding.matches {
            Some(Resemblance::OlderWrite { request, .. }) => format!("older {}", request.event),
            Some(Resemblance::OtherOffset { request, .. }) => {
                format!("elsewhere {}", request.event)
            }
            Some(Resemblance::Zeros { discard, .. }) => {
                format!("zeros {:?}", discard.as_ref().map(|it| it.event))
            }
            _ => String::new(),
        };
        let expected = match bug {
            Bug::OffByOne => (2, 0, ""),
            Bug::WideDiscard => (4, 0, "zeros Some(2)"),
            // The block has one new sector and seven old ones, so its digest matches no write.
            Bug::StaleCache if payload == Payload::Digest => (6, 4, ""),
            Bug::StaleCache => (6, 4, "older 0"),
            Bug::NarrowOffset => (4, 0, "elsewhere 2"),
            Bug::LostOnReopen => (2, 0, "zeros None"),
        };
        let found = (finding.details[0].event, finding.details[1].event, other.as_str());
        assert_eq!((lint.errors, found), (1, expected), "{bug:?} {payload}: {}", finding.message);
    }
}

#[test]
fn in_fuzzed_workloads_it_blames_only_the_read_that_the_oracle_does() {
    for bug in Bug::ALL {
        let mut caught = 0;
        for seed in 0..60 {
            let mut wrong_byte = None;
            let lint = recorded(Payload::Data, |logger| {
                let logged = |disk| Logged::new(disk, logger.clone());
                let checked = Workload::from_bytes(&random_bytes(seed, 32)).check_reopening(
                    &Settings::new(SIZE_BYTES),
                    logged(Planted::new(bug, SIZE_BYTES)),
                    |disk| disk.into_inner().reopen().map(logged),
                );
                wrong_byte = checked.err().and_then(|divergence| divergence.offset_bytes());
            });
            for finding in lint.findings.iter().filter(|it| it.kind == FindingKind::StaleRead) {
                let read = &finding.details[0];
                let read = Extent::new(read.offset_bytes.unwrap(), read.length_bytes);
                assert!(
                    read.overlap(Extent::new(wrong_byte.unwrap(), 1)).is_some(),
                    "{bug:?} {seed}"
                );
                caught += 1;
            }
        }
        assert!(caught > 0, "{bug:?}");
    }
}

#[test]
fn a_crowd_of_nested_open_requests_is_examined_in_part_and_says_so() {
    let op = |id: u64| if id.is_multiple_of(2) { "write" } else { "read" };
    let starts = (0..20_000)
        .map(|id| format!("start {id} {} offset={id} length={};", op(id), 90_000 - 2 * id));
    let completions = (0..20_000).map(|id| format!("complete {id};"));
    let lint =
        lint_of(jsonl(&(HEADER.to_owned() + &starts.chain(completions).collect::<String>())));
    assert!(lint.crowded_requests > 19_900 && lint.errors <= 16 * 10_000, "{:?}", lint.counts);
    assert_eq!(lint.findings[0].requests, [0, 2]);
}
