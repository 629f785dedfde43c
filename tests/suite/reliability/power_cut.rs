//! `iolog crash` on recordings of the logger's own writes: all that was committed reads back.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use iolog::{Disk, Flags, Logged, Logger, MemDisk, Mode, Payload};
use iolog_tests::outside::{has, mount};
use iolog_tests::scratch::Scratch;
use iolog_tests::steady::{self, Setup};

use crate::record::commands::{serve, stop};
use crate::support::scratch;

const COMMITS: u64 = 3;
/// Together they fill more than a segment, and less than the ring.
const WRITES_A_COMMIT: u64 = 5;
const IMAGE_BYTES: usize = 160 << 10;

/// A shell function which checks that a log rebuilds the image as it was at the last commit.
const REBUILD: &str = r#"
set -eu
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
rebuild() {
    "$IOLOG" replay "$1" "$folder/disk.raw" --until "mark:$IOLOG_MARK" --speed max --engine threads
    cmp "$folder/disk.raw" "expected.$IOLOG_MARK"
}
"#;

/// Logs writes, and after each commit saves the image that the log must give, and calls `committed`.
fn work(scratch: &Scratch, logger: &Logger, mut committed: impl FnMut(u64)) {
    let image = MemDisk::new(IMAGE_BYTES as u64);
    let disk = Logged::new(&image, logger.clone());
    for commit in 1..=COMMITS {
        for number in (commit - 1) * WRITES_A_COMMIT..commit * WRITES_A_COMMIT {
            let (offset_bytes, data) = steady::write_of(0, number);
            disk.write_at(offset_bytes, &data, Flags::NONE).unwrap();
        }
        logger.mark(&commit.to_string()).unwrap();
        logger.commit().unwrap();
        committed(commit);
        let mut bytes = vec![0; IMAGE_BYTES];
        image.read_at(0, &mut bytes, Flags::NONE).unwrap();
        scratch.write(&format!("expected.{commit}"), bytes);
    }
    logger.close().unwrap();
}

/// `IOLOG_CUTS` is the most states at each point.
fn crash(scratch: &Scratch, flags: &str) -> serde_json::Value {
    let states = std::env::var("IOLOG_CUTS").unwrap_or("3".into());
    let line = format!("iolog crash {flags} --max-states {states} --json");
    let run = scratch.run(&format!("{line} -- sh check {{}}"));
    assert!(matches!(run.code, Some(0 | 1)), "{run:?}");
    println!("{flags}: {} states", run.json()["states_checked"]);
    run.json()
}

/// A file with no file system to put its writes in order, so that any of its sectors can be lost.
struct BareFile(Arc<Logged<MemDisk>>);

impl Write for BareFile {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let end_bytes = self.0.size_bytes();
        self.0.resize(end_bytes + data.len() as u64, Flags::NONE)?;
        self.0.write_at(end_bytes, data, Flags::NONE).map(|()| data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn whichever_later_sectors_are_lost() {
    for (mode, syncs) in
        [(Mode::Direct, true), (Mode::Memory, true), (Mode::Background, true), (Mode::Ring, true)]
            .into_iter()
            .chain([(Mode::Memory, false)])
    {
        let scratch = scratch();
        let outer = Logger::builder().write_payload(Payload::Data);
        let outer = outer.create(scratch.path("outer")).unwrap();
        let file = Arc::new(Logged::new(MemDisk::new(0), outer.clone()));
        let inner = Logger::builder().mode(mode).write_payload(Payload::Data);
        work(&scratch, &inner.writer(BareFile(file.clone())).unwrap(), |commit| {
            // A logger cannot sync a mere writer.
            if syncs {
                file.flush(Flags::NONE).unwrap();
            }
            outer.mark(&commit.to_string()).unwrap();
        });
        outer.close().unwrap();
        // A hole after the last commit is damage.
        let repair = r#"
            "$IOLOG" check "$1" --repair "$folder/log" || [ $? = 1 ]
            rebuild "$folder/log"
        "#;
        scratch.write("check", [REBUILD, repair].concat());
        let report = crash(&scratch, "outer --from mark:1 --fail-fast");
        assert_eq!(report["states_failed"] == 0, syncs, "{mode}: {report:#}");
    }
}

/// Runs loggers one after the other on a recorded ext4, and cuts its power.
fn crash_ext4(loggers: &[impl Fn(&Path) -> Logger]) -> serde_json::Value {
    let scratch = scratch();
    scratch.ok("mkfs.ext4 -q -b 4096 disk.raw 8M");
    let flags = "-o outer --save-base base.raw --mount dir --control control";
    let (recorder, path) = serve(&scratch, flags);
    let mounted = mount(&scratch, &format!("-o loop {path}"), "fs");
    for (number, create) in loggers.iter().enumerate() {
        let path = scratch.path(&format!("fs/log{number}"));
        let logger = create(&path);
        work(&scratch, &logger, |commit| {
            let log = logger.last_save().unwrap_or(path.clone());
            let name = log.file_name().unwrap().display();
            scratch.ok(&format!("iolog mark --control control {commit}/{name}"));
        });
    }
    drop(mounted);
    stop(recorder).status(0);
    let recover = r#"
        e2fsck -y -E journal_only "$1" || [ $? = 1 ]
        debugfs -R "rdump / $folder" "$1"
        log=${IOLOG_MARK#*/} IOLOG_MARK=${IOLOG_MARK%/*}
        rebuild "$folder/$log"
    "#;
    scratch.write("check", [REBUILD, recover].concat());
    crash(&scratch, "outer base.raw --atomic 4096 --from mark:1/log0 --fail-fast")
}

#[test]
fn on_ext4_with_its_folders_and_syncs() {
    if !has(&["root", "/dev/fuse", "/dev/loop-control", "mount", "mkfs.ext4", "debugfs"]) {
        return;
    }
    let setups = Setup::ALL.into_iter().filter(|setup| setup.keep.is_none() || !setup.forgets());
    let loggers = setups
        .map(|setup| move |path: &Path| setup.logger().buffer_bytes(1 << 20).create(path).unwrap());
    let report = crash_ext4(&Vec::from_iter(loggers));
    assert_eq!(report["states_failed"], 0, "{report:#}");

    let unsynced =
        |path: &Path| Setup::ALL[0].logger().writer(File::create(path).unwrap()).unwrap();
    assert_ne!(crash_ext4(&[unsynced])["states_failed"], 0);
}
