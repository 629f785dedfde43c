//! `convert`, `dump` and JSON Lines.

use std::os::unix::fs::PermissionsExt;

use iolog::{Logger, Payload};
use serde_json::{Value, json};

use crate::logging::logger_modes::log_random_events;
use crate::support::{events_of, jsonl, scratch};

#[test]
fn json_lines_lose_nothing() {
    let scratch = scratch();
    for seed in 0..6 {
        let builder = Logger::builder()
            .write_payload(Payload::Data)
            .read_payload(Payload::Digest)
            .metadata("a\n\"", "\u{9b}");
        let logger =
            builder.sector_size_bytes(512).overwrite(true).create(scratch.path("log")).unwrap();
        let events = log_random_events(&logger, seed, 300, 5000);
        drop(logger);
        scratch.ok("iolog convert log text.jsonl --force");
        scratch.pipe("text.jsonl", "iolog convert - back --force").status(0);
        assert!(events_of(&scratch.read("back")) == events);
        scratch.ok("iolog convert log copy --force");
        assert!(scratch.read("back") == scratch.read("copy"), "times or the header differ");
        assert_eq!(
            scratch.ok("iolog dump log --json").stdout.as_bytes(),
            scratch.read("text.jsonl")
        );
    }
}

#[test]
fn json_lines_read_the_same_however_they_were_saved() {
    let scratch = scratch();
    let text =
        jsonl(r#"header disk_size=4096; start 1 write offset=1 data="AQID"; complete 1; mark é"#);
    let utf16: Vec<u8> =
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let others = [
        text.replace('\n', "\r\n"),
        format!("\u{feff}\n# note\n  {text}\n\n"),
        text.trim_end().to_owned(),
    ];
    scratch.write("plain", &text);
    let expected = scratch.ok("iolog dump plain").says("#1 write 1+3 async data 010203").stdout;
    for bytes in others.map(String::into_bytes).into_iter().chain([utf16]) {
        scratch.write("saved", bytes);
        assert_eq!(scratch.ok("iolog dump saved").stdout, expected);
    }
    scratch.write("torn", &text[..text.len() - 9]);
    assert_eq!(scratch.ok("iolog dump torn").says("cut off").stdout.lines().count(), 2);
}

#[test]
fn a_bad_line_is_refused_with_its_number_and_cause() {
    let scratch = scratch();
    let ranges = format!("start 2 discard ranges=[{}[0,1]]", "[0,1],".repeat(65_536));
    for (line, cause) in [
        ("start 2 read offset=0", "\"length\" is missing"),
        ("start 2 read offset=0 lenght=1", "unknown field `lenght`"),
        ("start 2 flush offset=0", "\"offset\" does not belong"),
        ("start 2 trim", "unknown operation"),
        ("start 2 read offset=-1 length=1", "expected u64"),
        ("start 2 read offset=18446744073709551615 length=1", "overflows"),
        (r#"start 2 write offset=0 length=5 data="AQID""#, "has 3 bytes"),
        (r#"start 2 write offset=0 data="!""#, "not base64"),
        ("start 1 flush", "still open"),
        ("complete 2", "never started"),
        (r#"complete 1 data="AQID""#, "is not a read"),
        ("header", "first line"),
        (&format!("mark {}", "x".repeat(4097)), "limit of 4096"),
        (&ranges, "limit of 65536"),
    ] {
        scratch.write("bad.jsonl", jsonl(&format!("start 1 flush; {line}")));
        scratch
            .run("iolog convert bad.jsonl out")
            .status(2)
            .says("bad.jsonl: line 2: ")
            .says(cause);
        assert_eq!(scratch.names(), ["bad.jsonl"], "nothing is left behind");
    }
    scratch.write("bad.jsonl", "hello");
    scratch.run("iolog info bad.jsonl").status(2).says("known format").says("native");
}

#[test]
fn a_cut_keeps_its_points_the_contexts_in_use_and_the_size() {
    let scratch = scratch();
    scratch.write(
        "log",
        jsonl(
            "header disk_size=100; context 1 pid=5; context 2 pid=6; exit pid=5 code=0
        start 1 resize size=200; complete 1; start 2 flush time_ns=10 origin=2
        mark a time_ns=20; complete 2 time_ns=30; mark b time_ns=30; mark a time_ns=40",
        ),
    );
    let cut =
        |points: &str| scratch.ok(&format!("iolog convert log - --to jsonl {points}")).json_lines();
    let kinds = |lines: &[Value]| {
        lines[1..].iter().map(|line| line["event"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    let part = cut("--from mark:a --until 30ns");
    assert_eq!(kinds(&part), "context mark complete mark");
    assert_eq!(
        [&part[0]["disk_size"], &part[0]["cut"], &part[1]["pid"]],
        [&json!(200), &json!(true), &json!(6)]
    );
    assert_eq!(kinds(&cut("--from mark:b --until mark:a")), "context mark mark");
    assert_eq!(kinds(&cut("--until event:1")), "context context");
    assert_eq!(kinds(&cut("--from 21ns --until 22ns")), "context");
    scratch.ok("iolog convert log part --from mark:a");
    scratch.ok("iolog dump part").says("#2 (start not in log) ok");
    for (points, cause) in [
        ("--until mark:c", r#"its first marks are "a", "b""#),
        ("--from event:10", "it has 10 events"),
        ("--until 41ns", "it ends at 40ns"),
        ("--from event:5 --until event:4", "comes before"),
        ("--from mark:b --until 15ns", "comes before"),
        ("--from event:9 --until mark:b", "comes before"),
    ] {
        scratch.run(&format!("iolog convert log never {points}")).status(2).says(cause);
    }
    assert_eq!(scratch.names(), ["log", "part"]);
}

#[test]
fn payloads_can_be_reduced_for_sharing() {
    let scratch = scratch();
    let secret = r#"data="c2VjcmV0IHRleHQ=""#;
    scratch.write("log", jsonl(&format!("start 1 write offset=4090 {secret}; complete 1; start 2 read offset=4090 length=11; complete 2 {secret}")));
    for level in ["data", "digest", "none"] {
        scratch.ok(&format!("iolog convert log {level} --payloads {level}"));
        assert_eq!(scratch.read(level).windows(6).any(|bytes| bytes == b"secret"), level == "data");
    }
    assert_eq!(scratch.path("data").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let lines = scratch.ok("iolog dump digest --json").json_lines();
    let digests =
        json!([b"secret".as_slice(), b" text"].map(|part| format!("{:016x}", iolog::digest(part))));
    assert_eq!([&lines[1]["digests"], &lines[4]["digests"]], [&digests; 2]);
    // The published value for no bytes, which shows that this is XXH3-64.
    assert_eq!(iolog::digest(b""), 0x2d06_8005_38d3_94c2);
}

#[test]
fn no_file_is_replaced_unasked_and_the_input_never() {
    let (scratch, log) = (scratch(), jsonl("mark a"));
    scratch.write("log", &log);
    scratch.write("other", "evidence");
    std::fs::hard_link(scratch.path("log"), scratch.path("link")).unwrap();
    scratch.run("iolog convert log other").status(2).says("--force");
    scratch.run("iolog convert log link --force").status(2).says("log being read");
    scratch.run("sh -c '$IOLOG convert - log --force < log'").status(2).says("log being read");
    assert_eq!(
        (scratch.read("log"), scratch.read("other")),
        (log.into_bytes(), b"evidence".to_vec())
    );
}

#[test]
fn text_from_a_log_stays_text() {
    let scratch = scratch();
    let text = r#""\u001b[2J\u009b\u202e\n""#;
    scratch.write(
        "log",
        jsonl(&format!(
            "header metadata=[[{text},{text}]]; mark name={text}; context 1 name={text}"
        )),
    );
    for line in
        ["dump log", "dump log --json", "info log", "info log --json", "dump log --until mark:none"]
    {
        let run = scratch.run(&format!("iolog {line}")).says("[2J");
        assert!(
            (run.stdout + &run.stderr).chars().all(|c| c == '\n' || matches!(c, ' '..='~')),
            "{line}"
        );
    }
    assert_eq!(
        scratch.ok("iolog dump log --json").json_lines()[1]["name"],
        "\u{1b}[2J\u{9b}\u{202e}\n"
    );
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let scratch = scratch();
    scratch.copy_data("ext4.logwrites.gz", "log");
    let run = scratch.ok("sh -c '($IOLOG dump log --json; echo status $? >&2) | head -n 1'");
    assert_eq!(run.stderr, "status 0\n");
}
