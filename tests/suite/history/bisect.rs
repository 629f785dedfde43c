//! `iolog bisect`

use iolog::{Disk, Flags, Logged, Logger, MemDisk, Payload, Point, Reader};
use iolog_crash::{Bisect, History, Verdict};
use iolog_tests::outside::has;
use iolog_tests::scratch::Scratch;
use rand::RngExt;
use serde_json::json;

use crate::support::{rng, scratch};

#[test]
fn a_stray_write_in_a_real_ext4_is_found_with_e2fsck() {
    if !has(&["/dev/fuse", "fusermount3", "mke2fs", "debugfs", "e2fsck"]) {
        return;
    }
    let scratch = scratch();
    scratch.ok("mke2fs -q -t ext4 -b 4096 disk.raw 64M");
    let script = r#"update() { for n in $1; do debugfs -w -R "mkdir d$n" $0; debugfs -w -R "write /etc/passwd f$n" $0; done; }
        update "1 2 3 4 5 6 7"; "$IOLOG" mark before
        block=$(debugfs -R "blocks d3" $0)
        dd if=/dev/urandom of=$0 bs=4096 seek=$((block)) count=1 conv=notrunc,fsync
        "$IOLOG" mark after; update "8 9 10 11""#;
    scratch.ok(&format!(
        "iolog record disk.raw -o log --save-base base.raw --mount dir -- sh -ec '{script}' {{}}"
    ));
    let stray = &scratch
        .ok("iolog dump log --json --op write --from mark:before --until mark:after")
        .json_lines();
    let stray = stray.iter().find(|event| event["event"] == "start").unwrap();
    let bisect = "iolog bisect log base.raw --step flush";
    let found = scratch.run(&format!("{bisect} --json -- e2fsck -fn {{}}")).status(1).json();
    assert_eq!(found["requests"], json!([stray["id"]]));
    assert_eq!(
        [&found["changes"][0]["origin"]["name"], &found["mark"], &found["next_mark"]],
        ["dd", "before", "after"]
    );
    assert!(found["checks"].as_u64().unwrap() <= 10, "{found}");

    let told = scratch
        .run(&format!("{bisect} -- e2fsck -fn {{}}"))
        .status(1)
        .says("may lie elsewhere")
        .stdout;
    for (label, status) in [("before", 0), ("after", 12)] {
        let line = told.lines().find_map(|line| line.strip_prefix(label)).unwrap();
        assert_eq!(
            scratch.run(&format!("{line} -- e2fsck -fn {{}}")).code == Some(0),
            status == 0,
            "{line}"
        );
    }
}

/// Request N writes N at the disk's beginning.
fn counting(requests: u8) -> Scratch {
    let scratch = scratch();
    let logger =
        Logger::builder().write_payload(Payload::Data).create(scratch.path("log")).unwrap();
    let disk = Logged::new(MemDisk::new(512), logger.clone());
    (1..=requests).for_each(|count| disk.write_at(0, &[count], Flags::NONE).unwrap());
    logger.close().unwrap();
    scratch
}

#[test]
fn it_takes_few_checks_on_private_disks_and_skipped_points_leave_a_range() {
    let scratch = counting(200);
    for seed in 0..300 {
        let (mut rng, mut checked) = (rng(seed), Vec::new());
        let (first_bad, skips) = (rng.random_range(1..=200), if seed % 2 == 0 { 0 } else { 120 });
        let skipped = Vec::from_iter((0..skips).map(|_| rng.random_range(1..200)));
        let check = |_: &Point, disks: iolog_crash::Snapshot| {
            let (disk, mut bytes) = (disks.disk("")?, [0; 2]);
            disk.read_at(0, &mut bytes, Flags::NONE)?;
            assert!(bytes[1] == 0 && !checked.contains(&bytes[0]));
            disk.write_at(1, &[9], Flags::NONE)?;
            checked.push(bytes[0]);
            Ok(match bytes[0] {
                count if skipped.contains(&count) => Verdict::Skip,
                count if count < first_bad => Verdict::Good,
                _ => Verdict::Bad(String::new()),
            })
        };
        let found = History::new(Reader::open(scratch.path("log")).unwrap())
            .bisect(Bisect::default(), check)
            .unwrap();
        let is_judged = |count: &u8| !skipped.contains(count);
        let (good, bad) =
            ((0..first_bad).rfind(is_judged).unwrap(), (first_bad..=200).find(is_judged).unwrap());
        assert!(
            found.changes.iter().map(|change| change.id).eq(u64::from(good) + 1..=bad.into()),
            "seed {seed}"
        );
        assert_eq!(
            (found.skipped_points, found.checks),
            (u64::from(bad - good - 1), checked.len() as u64)
        );
        assert!(checked[..2] == [0, 200] && (skips > 0 || found.checks <= 10));
    }
}

#[test]
fn it_says_when_there_is_nothing_to_find_or_only_a_range() {
    let scratch = counting(9);
    let bisect = |flags: &str, script: &str| {
        scratch.run(&format!(
            "iolog bisect log {flags} -- sh -c 'n=$(od -An -tu1 -N1 $0); {script}' {{}}"
        ))
    };
    bisect("", "true").status(0).says("after 2 checks: the checker passes at the last point");
    bisect("", "false")
        .status(0)
        .says("after 1 check: the checker fails at the first point already");
    bisect("", "exit 125").status(2).says("cannot tell");
    bisect("", "test $n != 4 || exit 125; test $n -lt 5")
        .status(1)
        .says("could not tell at 1 point")
        .says("suspect");
    let found = bisect("--json", "test $n = 0").status(1).json();
    assert_eq!(
        json!([found["last_good"], found["first_bad"], found["requests"]]),
        json!(["start", "event:0", [1]])
    );
    let found =
        bisect("--json --from event:5 --until event:13", "test $n -ge 3 -a $n -lt 6 -o $n = 9")
            .status(1)
            .json();
    assert_eq!(found["requests"], json!([6]));
}
