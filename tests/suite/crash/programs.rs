//! Crash tests of ext4 and sqlite3.

use iolog_tests::outside;
use iolog_tests::scratch::Scratch;

use crate::support::scratch;

fn ext4() -> Option<Scratch> {
    let scratch = outside::has(&["e2fsck", "debugfs"]).then(scratch)?;
    scratch.copy_data("ext4.logwrites.gz", "log");
    scratch.copy_data("ext4-check.sh", "check");
    Some(scratch)
}

#[test]
fn ext4_survives_when_its_blocks_are_atomic() {
    let Some(scratch) = ext4() else { return };
    scratch.ok(
        "iolog crash log --from mark:mkfs --atomic 1024 --max-states 3 --shard 1/4 -- sh check {}",
    );
}

#[test]
fn ext4_has_a_superblock_that_sectors_can_tear() {
    let Some(scratch) = ext4() else { return };
    let found =
        scratch.run("iolog crash log --from mark:mkfs --max-states 8 --fail-fast -- sh check {}");
    found.status(1).says("write 1024+1024, torn");
}

#[test]
fn ext4_fails_without_flushes_and_fua() {
    let Some(scratch) = ext4() else { return };
    let mut events = scratch.ok("iolog dump log --json").json_lines();
    let (mut flush, mut is_set_up) = (None, false);
    events.retain_mut(|event| {
        is_set_up |= event["name"] == "mkfs";
        if is_set_up && event["event"] == "start" {
            event["fua"] = false.into();
            flush = (event["op"] == "flush").then(|| event["id"].clone());
        }
        flush.as_ref() != Some(&event["id"])
    });
    scratch.write("careless", events.iter().map(|event| format!("{event}\n")).collect::<String>());
    let line = "iolog crash careless --from mark:mkfs --atomic 1024 --max-states 4 --fail-fast -- sh check {}";
    scratch.run(line).status(1).says("fsync1");
}

#[test]
fn sqlite_keeps_its_commits_only_if_it_syncs() {
    if !outside::has(&["root", "/dev/fuse", "/dev/loop-control", "mkfs.ext4", "debugfs", "sqlite3"])
    {
        return;
    }
    for (sync, status) in [("extra", 0), ("off", 1)] {
        let scratch = scratch();
        scratch.copy_data("sqlite-workload.sh", "workload");
        scratch.copy_data("sqlite-check.sh", "check");
        scratch.ok("mkfs.ext4 -q -b 4096 disk.raw 16M");
        scratch.ok(&format!("iolog record disk.raw -o log --save-base base.raw --mount dir -- env SYNC={sync} sh workload {{}} iolog"));
        let line = "iolog crash log base.raw --from mark:0 --atomic 4096 --max-states 3 --fail-fast -- sh check {}";
        scratch.run(line).status(status);
    }
}
