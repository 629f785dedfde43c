//! The disk that fails on purpose.

use std::time::{Duration, Instant};

use iolog::{Disk, Errno, Extent, Flags, MemDisk, OpKind};
use iolog_formats::Trace;
use iolog_replay::{Faulty, Rule};

use crate::logging::disks::contents;
use crate::support::jsonl;

fn errno(result: std::io::Result<()>) -> u32 {
    result.err().map_or(0, |error| Errno::from(&error).get())
}

#[test]
fn rules_pick_their_requests_and_a_failed_write_changes_nothing() {
    let rule = Rule::fail(Errno::ENOSPC)
        .on(&[OpKind::Write])
        .touching(Extent::new(2, 6))
        .after(1)
        .times(2);
    let disk = Faulty::new(MemDisk::new(8), 0).rule(rule);
    assert_eq!(
        (0..8).map(|at| errno(disk.write_at(at, &[1], Flags::NONE))).collect::<Vec<_>>(),
        [0, 0, 0, 28, 28, 0, 0, 0]
    );
    assert_eq!(contents(&disk), [1, 1, 1, 0, 0, 1, 1, 1]);
}

#[test]
fn chance_follows_the_seed() {
    let failures = |seed| {
        let disk = Faulty::new(MemDisk::new(0), seed).rule(Rule::fail(Errno::EIO).chance(0.25));
        (0..4000).filter(|_| disk.flush(Flags::NONE).is_err()).collect::<Vec<_>>()
    };
    assert!(failures(1) == failures(1) && failures(1) != failures(2));
    assert!(failures(1).len().abs_diff(1000) < 100);
}

#[test]
fn a_tear_keeps_leading_sectors() {
    let kept = (0..40).map(|seed| {
        let disk = Faulty::new(MemDisk::new(2048), seed).rule(Rule::tear(Errno::EIO));
        assert_eq!(errno(disk.write_at(0, &[1; 2048], Flags::NONE)), 5);
        let bytes = contents(disk.inner());
        assert!(bytes.is_sorted_by(|a, b| a >= b));
        bytes.iter().filter(|&&byte| byte == 1).count()
    });
    assert_eq!(
        Vec::from_iter(kept.collect::<std::collections::BTreeSet<_>>()),
        [0, 512, 1024, 1536]
    );
}

#[test]
fn errors_and_latency_come_as_a_log_recorded_them() {
    let log = jsonl(
        "start 1 read offset=0 length=4 time_ns=0; start 2 read offset=0 length=4; start 3 flush
        complete 2 error=5; complete 3 error=28; complete 1 time_ns=30000000",
    );
    let mut trace = Trace::options().read(std::io::Cursor::new(log), "log").unwrap();
    let disk = Faulty::new(MemDisk::new(8), 0)
        .as_recorded(&mut trace)
        .unwrap()
        .rule(Rule::delay(Duration::from_millis(5)));
    let (read, began) = (|at| errno(disk.read_at(at, &mut [0; 4], Flags::NONE)), Instant::now());
    assert_eq!(
        [read(4), read(0), errno(disk.flush(Flags::NONE)), read(0), read(0)],
        [0, 0, 28, 5, 0]
    );
    assert!(began.elapsed() >= Duration::from_millis(30 + 5 * 5));
}
