//! Workloads, the oracle, and the way from a fuzzer's bytes to a small log.

use arbitrary::{Arbitrary, Unstructured};
use iolog::{
    Body, Disk, Extent, FileDisk, Flags, MemDisk, Op, OpKind, Point, Reader, Source, Window,
};
use iolog_formats::Image;
use iolog_replay::fuzz::{Divergence, Settings, Workload, identify};
use iolog_replay::{Engine, Options, Shrinker, Target};
use iolog_tests::planted::{Bug, CLUSTER_BYTES, Planted};
use rand::{Rng, RngExt};

use crate::support::{jsonl, prepare, rng, scratch};

pub(crate) const SIZE_BYTES: u64 = 8 << 30;

pub(crate) fn random_bytes(seed: u64, requests: usize) -> Vec<u8> {
    let mut bytes = vec![0; 8 * requests];
    rng(seed).fill_bytes(&mut bytes);
    bytes
}

fn log_of(bytes: &[u8], settings: &Settings) -> Vec<u8> {
    let mut log = Vec::new();
    Workload::from_bytes(bytes).write_log(settings, &mut log).unwrap();
    log
}

fn ops_of(log: &[u8]) -> Vec<(OpKind, Vec<Extent>)> {
    let (mut reader, mut ops) = (Reader::new(log).unwrap(), Vec::new());
    while let Some(event) = reader.next_event().unwrap() {
        if let Body::Start(start) = event.body {
            let new_size = if let Op::Resize { size_bytes } = start.op {
                Some(Extent::new(0, size_bytes))
            } else {
                None
            };
            ops.push((
                start.op.kind(),
                start.op.extents().iter().copied().chain(new_size).collect(),
            ));
        }
    }
    ops
}

/// The first seeded workload that shows the bug.
fn find(bug: Bug, first_seed: u64) -> (Vec<u8>, Divergence) {
    let mut workloads = (first_seed..first_seed + 100).map(|seed| random_bytes(seed, 32));
    let found = workloads.find_map(|bytes| {
        let checked = Workload::from_bytes(&bytes).check_reopening(
            &Settings::new(SIZE_BYTES),
            Planted::new(bug, SIZE_BYTES),
            Planted::reopen,
        );
        Some((bytes, checked.err()?))
    });
    found.unwrap_or_else(|| panic!("{bug:?} was not found"))
}

/// Replays a log as a user would, in two parts if it has a reopening. Returns the first wrong byte.
fn first_mismatch(log: &[u8], disk: Planted) -> Option<u64> {
    let part = |from, until, disk: &Planted| {
        let options = Options::new().engine(Engine::Sync).window(Window::new(from, until));
        let summary =
            prepare(log, true, options).ok()?.onto(Target::disk(disk)).unwrap().run().unwrap();
        Some(summary.first_mismatches.first().map(|mismatch| mismatch.difference.offset_bytes()))
    };
    let mark = || Some(Point::Mark("reopen".into()));
    match part(None, mark(), &disk) {
        Some(before) => before.or_else(|| part(mark(), None, &disk.reopen().unwrap())?),
        None => part(None, None, &disk)?,
    }
}

#[test]
fn each_planted_bug_is_caught_replayed_and_shrunk_to_at_most_five_requests() {
    for (bug, first_seed) in
        Bug::ALL.into_iter().flat_map(|bug| [(bug, 0), (bug, 1000), (bug, 2000)])
    {
        let (bytes, divergence) = find(bug, first_seed);
        assert_eq!(
            divergence.to_string().starts_with("after reopening"),
            bug == Bug::LostOnReopen,
            "{divergence}"
        );
        let log = log_of(&bytes, divergence.settings());
        let shows = |log: &[u8]| first_mismatch(log, Planted::new(bug, SIZE_BYTES));
        assert!(shows(&log).is_some(), "{divergence}");

        let shrunk = Shrinker::new()
            .shrink(&mut Reader::new(&log[..]).unwrap(), |log| Ok(shows(log).is_some()))
            .unwrap();
        let ops = ops_of(&shrunk.log);
        assert!(
            ops.len() <= 5 && ops.len() as u64 == shrunk.requests && shows(&shrunk.log).is_some(),
            "{bug:?}: {ops:?}"
        );
        crate::support::assert_all(ops.iter().flat_map(|op| &op.1), |extent| {
            extent.length_bytes <= 1024
        });
        let right = MemDisk::new(SIZE_BYTES);
        let summary = prepare(shrunk.log, true, Options::new())
            .unwrap()
            .onto(Target::disk(&right))
            .unwrap()
            .run()
            .unwrap();
        assert!(
            summary.is_faithful() && summary.verified_reads > 0,
            "{bug:?}: the reads must stay truthful"
        );
    }
}

#[test]
fn a_divergence_names_the_request_the_byte_and_its_writers() {
    // Writes of 1024 bytes at sectors 0 and 2^23, which is 4 GiB.
    let bytes = [[0, 0, 0, 0, 0, 0, 0, 1], [0, 0, 0, 0, 0x80, 0, 0, 1]].concat();
    let (workload, settings) = (Workload::from_bytes(&bytes), Settings::new(SIZE_BYTES));
    let divergence =
        workload.check(&settings, &Planted::new(Bug::NarrowOffset, SIZE_BYTES)).unwrap_err();
    assert_eq!(
        (divergence.request_id(), divergence.offset_bytes(), divergence.last_change_id()),
        (3, Some(0), Some(1))
    );
    assert_eq!(
        divergence.to_string(),
        "request 3 (read 0+1088) returned 0x2a at byte 0, which should be 0x15 after request 1 (write 0+1024); \
         it is what request 2 (write 4294967296+1024) wrote at byte 4294967296\n\
         to get it as a log: iolog convert ARTIFACT failure.log --format fuzz --fuzz-settings size=8589934592"
    );
    let (disk, mut found) = (MemDisk::new(SIZE_BYTES), [0; 31]);
    workload.check(&settings, &disk).unwrap();
    disk.read_at((1 << 32) + 101, &mut found, Flags::NONE).unwrap();
    assert_eq!(
        (identify(&found), identify(&[0; 31]), identify(&[0xa5; 31])),
        (Some((2, (1 << 32) + 101)), None, None)
    );
    assert!(
        workload
            .check(&settings, &MemDisk::new(5))
            .unwrap_err()
            .to_string()
            .contains("has 5 bytes")
    );
}

#[test]
fn correct_backends_pass() {
    let scratch = scratch();
    let all = Settings::new(SIZE_BYTES).operations(&OpKind::ALL).zero_lengths(true);
    for seed in 0..40 {
        let workload = Workload::from_bytes(&random_bytes(seed, 64));
        workload.check_reopening(&all, MemDisk::new(SIZE_BYTES), Ok).unwrap();
        let [raw, qcow2] = ["raw", "qcow2"].map(|format| scratch.path(&format!("{seed}.{format}")));
        workload
            .check_reopening(&all, FileDisk::create(&raw, SIZE_BYTES).unwrap(), |_| {
                Ok(FileDisk::open(&raw)?)
            })
            .unwrap();
        let reopen =
            |image: Image| Ok(image.close().and_then(|()| Image::options().open(&qcow2))?);
        workload
            .check_reopening(&all, Image::options().create(&qcow2, SIZE_BYTES).unwrap(), reopen)
            .unwrap();
    }
}

#[test]
fn discarded_bytes_may_be_old_or_zero_but_nothing_else() {
    /// Its discards write this byte, or for `None` do nothing.
    struct Discarding(MemDisk, Option<u8>);
    impl Disk for Discarding {
        fn size_bytes(&self) -> u64 {
            self.0.size_bytes()
        }
        fn read_at(
            &self,
            offset_bytes: u64,
            buffer: &mut [u8],
            flags: Flags,
        ) -> std::io::Result<()> {
            self.0.read_at(offset_bytes, buffer, flags)
        }
        fn write_at(&self, offset_bytes: u64, data: &[u8], flags: Flags) -> std::io::Result<()> {
            self.0.write_at(offset_bytes, data, flags)
        }
        fn flush(&self, _: Flags) -> std::io::Result<()> {
            Ok(())
        }
        fn discard(&self, ranges: &[Extent], flags: Flags) -> std::io::Result<()> {
            let mut halves = ranges.iter().filter_map(|range| {
                Some((range.offset_bytes, vec![self.1?; range.length_bytes as usize / 2]))
            });
            halves.try_for_each(|(offset_bytes, bytes)| self.write_at(offset_bytes, &bytes, flags))
        }
        fn write_zeroes(
            &self,
            extent: Extent,
            may_unmap: bool,
            flags: Flags,
        ) -> std::io::Result<()> {
            self.0.write_zeroes(extent, may_unmap, flags)
        }
        fn resize(&self, size_bytes: u64, flags: Flags) -> std::io::Result<()> {
            self.0.resize(size_bytes, flags)
        }
    }
    let failures = |byte| {
        let check = |seed| {
            Workload::from_bytes(&random_bytes(seed, 32))
                .check(&Settings::default(), &Discarding(MemDisk::new(16 << 20), byte))
        };
        (0..50).filter(|&seed| check(seed).is_err()).count()
    };
    assert_eq!([failures(None), failures(Some(0))], [0, 0]);
    assert!(failures(Some(0xff)) > 25);
}

#[test]
fn any_bytes_are_a_valid_workload_under_any_settings() {
    let (mut rng, mut seen) = (rng(1), std::collections::HashSet::new());
    for seed in 0..400 {
        let size_bytes = [0, 1, 1000, 1 << 20, (1 << 40) + 5, u64::MAX][rng.random_range(0..6)];
        let (alignment_bytes, zero_lengths) =
            ([1, 512, 520, 4096][rng.random_range(0..4)], rng.random());
        let kinds: Vec<_> = OpKind::ALL.into_iter().filter(|_| rng.random_ratio(3, 4)).collect();
        let settings = Settings::new(size_bytes)
            .alignment_bytes(alignment_bytes)
            .operations(&kinds)
            .zero_lengths(zero_lengths);
        let settings =
            settings.cluster_bytes([1, 4096, 65_536][rng.random_range(0..3)]).most_requests(40);
        let bytes = &random_bytes(seed, 50)[..rng.random_range(0..400)];
        Workload::from_bytes(bytes).check(&settings, &MemDisk::new(settings.size_bytes())).unwrap();
        assert!(size_bytes == 0 || settings.to_string().parse::<Settings>().unwrap() == settings);
        let ops = ops_of(&log_of(bytes, &settings));
        assert!(ops.iter().filter(|op| op.0 != OpKind::Read).count() <= 40);
        for (kind, extent) in ops.iter().flat_map(|op| op.1.iter().map(|extent| (op.0, extent))) {
            assert!(kind == OpKind::Read || kinds.contains(&kind));
            assert!(
                [extent.offset_bytes, extent.length_bytes]
                    .iter()
                    .all(|bytes| bytes % alignment_bytes == 0)
            );
            assert!(zero_lengths || !extent.is_empty());
            let traits = [
                extent.is_empty(),
                extent.end_bytes() == size_bytes,
                extent.blocks(CLUSTER_BYTES).nth(1).is_some(),
                extent.offset_bytes % 2 == 1,
            ];
            seen.extend(
                (0..4)
                    .filter(|&index| traits[index] && kind != OpKind::Resize)
                    .map(|index| (kind, index)),
            );
        }
    }
    assert_eq!(
        seen.len(),
        4 * 4,
        "each operation is empty, at the end, across an edge and unaligned"
    );
    let bytes = random_bytes(1, 9);
    assert_eq!(
        Workload::arbitrary_take_rest(Unstructured::new(&bytes)).unwrap(),
        Workload::from_bytes(&bytes)
    );
}

#[test]
fn a_small_change_to_the_bytes_is_a_small_change_to_the_workload() {
    let (settings, mut rng, mut changed) = (Settings::default(), rng(2), 0);
    for seed in 0..200 {
        let mut bytes = random_bytes(seed, 32);
        let before = ops_of(&log_of(&bytes, &settings));
        bytes[rng.random_range(0..256)] = rng.random();
        changed += before
            .iter()
            .zip(&ops_of(&log_of(&bytes, &settings)))
            .take(32)
            .filter(|(a, b)| a != b)
            .count();
    }
    assert!((100..500).contains(&changed), "{changed} requests in 200 workloads");
}

#[test]
fn a_recording_becomes_seeds_and_an_artifact_a_log() {
    let scratch = scratch();
    let requests = "start 1 write offset=1024 length=4096 fua=true; start 2 flush; start 3 discard ranges=[[0,512],[65536,131072]]
        start 4 read offset=1049088 length=100; start 5 resize size=4096";
    scratch.write("log", jsonl(requests));
    let settings = "--fuzz-settings size=1048576";
    scratch.ok(&format!("iolog convert log corpus --to corpus {settings}")).says("added 1 seeds");
    let seed = std::fs::read_dir(scratch.path("corpus")).unwrap().next().unwrap().unwrap().path();
    let seed = seed.display();
    let dump = scratch.ok(&format!("iolog dump {seed} --format fuzz {settings}"));
    dump.says("#1 write 1024+4096 fua")
        .says("#2 flush")
        .says("#3 discard 0+512")
        .says("#4 discard 65536+131072")
        .says("#5 read 512+100");
    scratch
        .ok(&format!("iolog replay {seed} disk.qcow2 --format fuzz"))
        .says("assuming --fuzz-settings size=16777216")
        .says("2 verified");
    scratch
        .run(&format!("iolog convert {seed} {seed} --format fuzz --force"))
        .status(2)
        .says("log being read");
    scratch
        .run(&format!("iolog dump {seed} --format fuzz --fuzz-settings align=0"))
        .status(2)
        .says("align=0");

    scratch.copy_data("ext4.logwrites.gz", "ext4");
    scratch.ok("iolog convert ext4 many --to corpus").says("added 22 seeds");
    scratch.ok("iolog convert ext4 many --to corpus").says("added 0 seeds");
}

#[test]
fn what_the_bytes_mean_does_not_change() {
    let log = log_of(
        &(0..=255).cycle().step_by(37).take(512).collect::<Vec<u8>>(),
        &Settings::new(SIZE_BYTES).operations(&OpKind::ALL),
    );
    assert_eq!(format!("{:016x}", iolog::digest(&log)), "e1051a3a6fd3a76b");
}
