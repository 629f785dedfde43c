//! Two random histories, shuffled into one log, mean for each disk what they meant alone.

use std::collections::BTreeSet;
use std::sync::Mutex;

use iolog::{
    Body, Device, Disk, Event, Flags, MemDisk, OwnedEvent, Point, Reader, Selected, Sink, Source,
    Window, Writer,
};
use iolog_analysis::{DiskMap, Lint, Stats};
use iolog_replay::crash::{CrashTest, Settings};
use iolog_replay::{Options, Pace, Target};
use rand::RngExt;

use super::model::{FIRST_SIZE_BYTES, History};
use crate::support::{prepare, rng};

const NAMES: [&str; 2] = ["a", "b"];

fn read(log: &[u8]) -> Reader<&[u8]> {
    Reader::new(log).unwrap()
}

fn shuffled(logs: &[Vec<u8>; 2], seed: u64) -> Vec<u8> {
    let (mut sources, mut rng) = (logs.each_ref().map(|log| read(log)), rng(seed));
    let mut out = Writer::new(Vec::new(), sources[0].header()).unwrap();
    for (id, name) in (0..).zip(NAMES) {
        out.write_event(&Event::new(
            None,
            Body::Device(&Device::of_header(id, name, sources[0].header())),
        ))
        .unwrap();
    }
    while sources.iter().any(|source| source.end().is_none()) {
        let disk = rng.random_range(0..2u32);
        let Some(owned) =
            sources[disk as usize].next_event().unwrap().as_ref().map(OwnedEvent::from)
        else {
            continue;
        };
        let mut event = owned.event();
        match &mut event.body {
            Body::Start(start) => {
                (start.id, start.flags.device) = (start.id + 100 * u64::from(disk), disk)
            }
            Body::Complete(complete) => complete.id += 100 * u64::from(disk),
            _ => {}
        }
        out.write_event(&event).unwrap();
    }
    out.finish().unwrap();
    out.into_inner()
}

/// Pairs without gaps, since a gap concerns both disks.
fn cases() -> impl Iterator<Item = (u64, [Vec<u8>; 2], Vec<u8>)> {
    (0..150).filter_map(|seed| {
        let [(one, first), (other, second)] = [2 * seed, 2 * seed + 1].map(History::random);
        let logs = (one.gaps.is_empty() && other.gaps.is_empty()).then_some([first, second])?;
        let both = shuffled(&logs, seed);
        Some((seed, logs, both))
    })
}

fn bytes_of(disk: &dyn Disk) -> Vec<u8> {
    let mut bytes = vec![0; disk.size_bytes() as usize];
    disk.read_at(0, &mut bytes, Flags::NONE).unwrap();
    bytes
}

#[test]
fn each_analysis_and_the_replay_keep_the_disks_apart() {
    let figures = |source: &dyn Fn() -> Box<dyn Source>| {
        let lint = Lint::of(&mut source(), Window::default(), 0).unwrap();
        let stats = Stats::of(&mut source(), Window::default(), None).unwrap();
        let sequential = stats.requests[iolog::OpKind::Write].sequential;
        [lint.errors, lint.warnings, stats.working_set.total_bytes, sequential]
    };
    let whole = |log: &[u8]| {
        Box::new(Reader::new(std::io::Cursor::new(log.to_vec())).unwrap()) as Box<dyn Source>
    };
    let options = || Options::new().pace(Pace::Max).new_target(true);
    let mut replayed = 0;
    for (seed, logs, both) in cases() {
        let [first, second] = logs.each_ref().map(|log| figures(&|| whole(log)));
        assert_eq!(
            figures(&|| whole(&both)),
            std::array::from_fn(|index| first[index] + second[index]),
            "{seed}"
        );
        for (name, log) in NAMES.iter().zip(&logs) {
            let map = |source: &mut dyn Source| {
                serde_json::json!(DiskMap::of(source, Window::default()).unwrap())
            };
            assert_eq!(
                map(&mut Selected::new(read(&both), name).unwrap()),
                map(&mut read(log)),
                "{seed}"
            );
        }
        let alone = logs.map(|log| {
            let disk = MemDisk::new(FIRST_SIZE_BYTES);
            let summary =
                prepare(log, true, options()).ok()?.onto(Target::disk(&disk)).ok()?.run().ok()?;
            summary.is_faithful().then_some((disk, summary.races))
        });
        let [Some(first), Some(second)] = alone else { continue };
        let disks = NAMES.map(|_| MemDisk::new(FIRST_SIZE_BYTES));
        let open = || Reader::new(std::io::Cursor::new(both.clone()));
        let replay = iolog_replay::Replay::scan(open().unwrap(), |_| open(), options()).unwrap();
        let summary = replay
            .onto_devices(NAMES.iter().zip(disks.each_ref().map(|disk| Target::disk(disk))))
            .unwrap()
            .run()
            .unwrap();
        assert_eq!((summary.races, &disks), (first.1 + second.1, &[first.0, second.0]), "{seed}");
        replayed += 1;
    }
    assert!(replayed > 20, "{replayed}");
}

#[test]
fn a_power_cut_leaves_each_disk_what_it_could_leave_it_alone() {
    let images = |log: &[u8]| {
        let (found, settings) = (
            Mutex::new(BTreeSet::new()),
            Settings::new().at(Some(Point::End)).atomic_bytes(8).max_states(2000),
        );
        let report = CrashTest::new(read(log), |_| Ok(read(log)), settings).check(|crash| {
            let disks = crash
                .device_names()
                .into_iter()
                .map(|name| bytes_of(&*crash.device(&name).unwrap()));
            found.lock().unwrap().insert(Vec::from_iter(disks));
            Ok(())
        });
        report.unwrap().is_exhaustive().then(|| found.into_inner().unwrap())
    };
    let mut compared = 0;
    for (seed, logs, both) in cases() {
        let [Some(first), Some(second), Some(found)] =
            [&logs[0], &logs[1], &both].map(|log| images(log))
        else {
            continue;
        };
        let pairs =
            first.iter().flat_map(|one| second.iter().map(move |other| [&one[..], other].concat()));
        assert_eq!(found, BTreeSet::from_iter(pairs), "{seed}");
        compared += u32::from(first.len() > 1 && second.len() > 1);
    }
    assert!(compared > 20, "{compared}");
}
