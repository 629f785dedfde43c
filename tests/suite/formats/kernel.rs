//! Block-layer traces in the shapes that filters, wrappers and Android give them.

use super::rules::{assert_has, blkparse, read};
use crate::support::scratch;

fn ftrace(cpu: u64, time_us: u64, event: &str) -> String {
    format!(
        "   app-7 ( 7) [{cpu:03}] d..2 {}.{:06}: {event}\n",
        10 + time_us / 1_000_000,
        time_us % 1_000_000
    )
}

#[test]
fn blkparse_is_read_behind_a_prefix_and_without_brackets() {
    let plain = blkparse("Q W 1 + 1; D W 1 + 1; C W 1 + 1");
    for prefix in ["2026-01-01 12:00:00,123   ", "[  12.345678] ", "1798260316.5:", "12:00 host: "]
    {
        let text = String::from_iter(plain.lines().map(|line| format!("{prefix}{line}\n")));
        assert_eq!(read(text), "1 write 512+512; 2 #1", "{prefix}");
    }
    let bare = plain.replace(" [0]", "");
    assert_has(&read(bare.clone()), "1 write 512+512; 2 #1; t: its completions have no [ERROR]");
    assert_has(&read(bare.trim_end()), "line 3: it does not end in");
    assert_has(&read(plain + "8,0 0 4 0.1 7 D W 1 + 1\n"), "error: t: line 4: it does not end in");
}

#[test]
fn other_events_stand_in_for_missing_issues() {
    for (events, expected) in [
        (
            "C W 1 + 1 [65531]; C WS 0; C FN 0",
            "0 write 512+512; 2 flush; t: it has only completions",
        ),
        ("C W 1 + 1 [65531]", "t: requests that failed, which now look like any other: 1"),
        (
            "I W 1 + 1; M W 2 + 1; C W 1 + 2",
            "0 write 512+512; 2 #1; t: it has no issue events, so requests start",
        ),
        ("I W 1 + 1; D W 1 + 1; C W 1 + 1", "1 write 512+512; 2 #1"),
        (
            ";D R 1 + 1;; D R 2 + 1;; D R 3 + 1;; D R 4 + 1",
            "4 read 1536+512; 6 read 2048+512; t: lines seem to have been filtered",
        ),
    ] {
        assert_has(&read(blkparse(events)), expected);
    }
    let events = [
        "start: 8,0 FWS 0 () 0 + 0",
        "start: 8,0 FWS 512 () 8 + 1",
        "done: 8,0 FWS 0 () 8 + 0",
        "done: 8,0 FWS 0 () 0 + 0",
    ];
    let text = String::from_iter(
        (0..).zip(events).map(|(at, event)| ftrace(0, at, &format!("block_io_{event} [a]"))),
    );
    assert_has(
        &read(text),
        "0 flush; 1000 flush; 1000 write 4096+512; 2000 #2; 2000 #3; 3000 #1; t: ",
    );
}

#[test]
fn the_blk_tracer_beside_the_tracepoints_counts_nothing_twice() {
    let events =
        ["block_rq_issue: 8,0 W 512 () 8 + 1 [a]", "  8,0 D W 8 + 1 [a]", "  8,0 C W 8 + 1 [0]"];
    let text = String::from_iter((0..).zip(events).map(|(at, event)| ftrace(0, at, event)));
    assert_has(
        &read(text),
        "0 write 4096+512; 2000 #1; t: left out events that the blk tracer and a tracepoint both gave: 1",
    );
}

#[test]
fn a_garbled_event_is_an_error_and_not_a_remark() {
    for line in [
        ftrace(0, 0, "8,0 D W 8 + 1 [a]"),
        "8,0 0 1 0.1 7 D W 8 + 1\n".into(),
        "blk_co_preadv blk 0x1 offset 0 bytes 512 flags 0x0\n".into(),
    ] {
        assert_has(&read(line.clone() + &line.replace(' ', "\u{a0}")), "error: t: line 2: ");
    }
}

#[test]
fn fields_may_be_named_or_stand_behind_a_period() {
    let named = "block_rq_issue: dev=8388608 sector=8 nr_sector=1 bytes=512 rwbs=WS comm=a cmd=";
    let text =
        ftrace(0, 0, named) + &ftrace(0, 1, "   1 block:block_rq_complete: 8,0 WS () 8 + 1 [-5]");
    assert_eq!(read(text), "0 write 4096+512; 1000 #1 EIO");
}

#[test]
fn block_events_are_found_however_late_and_in_a_page() {
    let others = ftrace(1, 0, "ext4_free_blocks: dev 8,0 block 12 + 3").repeat(3000);
    let trace = others.clone() + &ftrace(0, 1, "block_rq_issue: 8,0 W 0 () 8 + 1 [a]");
    let viewer = format!(
        "<!DOCTYPE html>\n<script>{}\nparse('block_rq_issue', /(\\d+,\\d+) [LOST + /);</script>\n",
        "x".repeat(99_000)
    );
    let quoted =
        format!("{viewer}var linuxPerfData = \"\\\n{}\";\n", trace.replace('\n', "\\n\\\n"));
    for text in [
        trace.clone(),
        format!("{viewer}<script class=\"trace-data\">\n{trace}</script>\n"),
        quoted,
    ] {
        let found = read(text);
        assert!(
            found.starts_with("0 write 4096+512; t: left out lines") && found.ends_with(": 3000"),
            "{found}"
        );
    }
    for text in [others, viewer] {
        assert_has(&read(text), "error: t: it has no block events");
    }
}

#[test]
fn per_cpu_streams_of_any_length_read_as_the_merged_trace() {
    let scratch = scratch();
    let line = |n: u64| match (n / 2 * 8, n % 2) {
        (sector, 0) => ftrace(
            1 + n / 2 % 2,
            n,
            &format!("block_rq_issue: 8,0 WF 0 () {sector} + 8 [a{}]", n % 3),
        ),
        (sector, _) => {
            ftrace(0, n + 2, &format!("block_rq_complete: 8,0 WF () {sector} + 8 [-{}]", n % 3 * 5))
        }
    };
    let mut lines = Vec::from_iter((0..140_000).map(line));
    lines.sort_by(|a, b| a[25..34].cmp(&b[25..34]));
    scratch.write("merged", lines.concat());
    lines.sort_by_key(|line| line.as_bytes()[17]);
    assert!(lines[69_999].contains("[000]") && lines[70_000].contains("[001]"));
    scratch.write("joined", lines.concat());
    let expected = scratch.ok("iolog dump merged --json").stdout;
    assert_eq!(expected.matches("\"complete\"").count(), 70_000);
    for run in
        [scratch.ok("iolog dump joined --json"), scratch.pipe("joined", "iolog dump - --json")]
    {
        assert!(run.stdout == expected && run.stderr.is_empty(), "{}", run.stderr);
    }
    scratch.run("env TMPDIR=missing iolog stats joined").status(2).says("cannot sort");
    scratch.write("one", lines[..70_000].concat());
    scratch.ok("env TMPDIR=missing iolog stats one");
    scratch.ok("env TMPDIR=missing iolog stats merged");
    scratch.write("twice", lines[70_000..75_000].concat().repeat(2));
    scratch.ok("iolog stats twice").says("as if recordings were joined");
    // What lies before a bad line can still be saved.
    scratch.write("bad", lines[70_000..].concat() + &ftrace(2, 0, "block_rq_issue: 8,0 W x"));
    scratch.run("iolog check bad --repair saved").says("line 70001");
    assert!(
        scratch.ok("iolog stats saved --json").json()["requests"]["write"]["count"].as_u64()
            > Some(30_000)
    );
}

/// Only a file is paired on another thread.
#[test]
fn a_long_file_gives_the_events_that_a_pipe_does() {
    let scratch = crate::support::scratch();
    let mut text = String::new();
    for number in 0..30_000u64 {
        // Some are issued twice or never complete, which holds up the events behind them.
        let steps = match number % 5000 {
            7 => "DDC",
            9 => "D",
            _ => "DC",
        };
        for (step, letter) in (0..).zip(steps.chars()) {
            let (sector, ns) = (number * 7919 % 100_003 * 8, number * 1000 + step);
            text += &format!(
                "db-1 [000] ..... 1.{ns:09}: block_rq_{} 8,0 W {}() {sector} + 8 [0]\n",
                if letter == 'D' { "issue:" } else { "complete:" },
                if letter == 'D' { "4096 " } else { "" }
            );
        }
    }
    scratch.write("trace", text);
    let from_file = scratch.ok("iolog dump trace").says("repeated issues").stdout;
    assert_eq!(from_file.matches(" start ").count(), 30_000);
    assert!(from_file == scratch.pipe("trace", "iolog dump -").status(0).stdout);
}
