//! Power cuts that leave two disks at odds.

use iolog::{Disk, Flags, Logged, Logger, MemDisk, Payload};
use iolog_replay::crash::{Crash, CrashTest, Settings};

use super::log_commit;
use crate::support::scratch;

const CHECKER: &str =
    r#"sh -c '! grep -q c "$0" || [ $(tr -cd d <"$1" | wc -c) = 1024 ]' {wal} {data}"#;

#[test]
fn a_commit_that_overtakes_the_other_disks_flush_is_caught_and_passes_once_mended() {
    let scratch = scratch();
    log_commit(&scratch, "faulty.log", false);
    log_commit(&scratch, "mended.log", true);
    scratch.ok(&format!("iolog crash mended.log -- {CHECKER}")).says("(exhaustive): 0 failed");
    scratch
        .run(&format!("iolog crash faulty.log -- {CHECKER}"))
        .status(1)
        .says("write 0+1024 on data, lost");
    let report =
        scratch.run(&format!("iolog crash faulty.log --json -- {CHECKER}")).status(1).json();
    let [cause] = &report["failures"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!(cause["lost"], serde_json::json!([1]));
    let rebuild = format!("iolog crash faulty.log --state {}", cause["state"].as_str().unwrap());
    scratch.ok(&format!("{rebuild} -o wal=wal.raw -o data=data.raw"));
    assert_eq!([scratch.read("wal.raw")[0], scratch.read("data.raw")[0]], [b'c', 0]);
    scratch.run(&format!("{rebuild} -o one.raw")).status(2).says("NAME=PATH");
    scratch.run("iolog crash faulty.log -- true {}").status(2).says("write {wal} or {data}");
    scratch.run("iolog crash faulty.log wal.raw -- true {wal}").status(2).says("--image NAME=PATH");
    scratch.ok("iolog crash faulty.log --device data -- test -f {}").says("(exhaustive)");
}

fn first_byte(crash: &Crash, name: &str, offset_bytes: u64) -> u8 {
    let mut byte = [0];
    crash.device(name).unwrap().read_at(offset_bytes, &mut byte, Flags::NONE).unwrap();
    byte[0]
}

#[test]
fn sampling_reaches_each_disk_however_much_is_at_risk_on_the_first() {
    let scratch = scratch();
    let logger =
        Logger::builder().write_payload(Payload::Data).create(scratch.path("log")).unwrap();
    let [busy, quiet] = ["busy", "quiet"]
        .map(|name| Logged::new(MemDisk::new(1 << 20), logger.device(name).unwrap()));
    (0..200).for_each(|page| busy.write_at(page * 4096, &[1; 4096], Flags::NONE).unwrap());
    (0..2).for_each(|page| quiet.write_at(page * 4096, &[1; 4096], Flags::NONE).unwrap());
    logger.close().unwrap();
    let test = CrashTest::open(scratch.path("log"), Settings::new().max_states(100)).unwrap();
    let report = test.check(|crash| {
        let has_all = (0..200).all(|page| first_byte(crash, "busy", page * 4096) == 1);
        let is_odd = has_all && [0, 4096].map(|at| first_byte(crash, "quiet", at)) == [0, 1];
        if is_odd { Err("odd".into()) } else { Ok(()) }
    });
    let report = report.unwrap();
    assert!(!report.is_exhaustive());
    assert_eq!(report.failures[0].lost[0].device.as_deref(), Some("quiet"));
}

#[test]
fn a_recovery_that_spans_disks_is_crashed_too() {
    let scratch = scratch();
    log_commit(&scratch, "log", true);
    let test =
        CrashTest::open(scratch.path("log"), Settings::new().crash_recovery(1, 100)).unwrap();
    // It notes on wal that data is checked, and does not wait for its own note on data.
    let report = test.check(|crash| {
        if [first_byte(crash, "wal", 4096), first_byte(crash, "data", 4096)] == [1, 0] {
            return Err("noted too early".into());
        }
        ["data", "wal"]
            .iter()
            .try_for_each(|name| Ok(crash.device(name)?.write_at(4096, &[1], Flags::NONE)?))
    });
    let loss = &report.unwrap().failures[0].lost[0];
    assert_eq!((loss.recovery_depth, loss.device.as_deref()), (1, Some("data")));
}
