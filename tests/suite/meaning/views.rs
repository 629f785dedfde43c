//! Every command's view of a random history agrees with one small model.

use std::sync::Mutex;

use iolog::{Disk, Extent, Flags, MemDisk, OpKind, Point, Reader, Source, Window};
use iolog_analysis::{Blame, DiskMap, FindingKind, Lint, State, Stats};
use iolog_formats::{Conversion, Format, Inventory};
use iolog_replay::crash::{CrashTest, Settings};
use iolog_replay::{Options, Pace, Shrinker, Target, verify};

use super::model::{FIRST_SIZE_BYTES, History, MAX_SIZE_BYTES, Request};
use crate::support::prepare;

fn open(log: &[u8]) -> Reader<&[u8]> {
    Reader::new(log).unwrap()
}

fn bytes_of(disk: &dyn Disk) -> Vec<u8> {
    let mut bytes = vec![0; disk.size_bytes() as usize];
    disk.read_at(0, &mut bytes, Flags::NONE).unwrap();
    bytes
}

fn replayed(log: &[u8], window: Window) -> Vec<u8> {
    let (options, disk) = (Options::new().pace(Pace::Max).depth(1), MemDisk::new(FIRST_SIZE_BYTES));
    let replay = prepare(log, true, options.window(window)).unwrap();
    assert!(replay.onto(Target::disk(&disk)).unwrap().run().unwrap().is_faithful());
    bytes_of(&disk)
}

fn counts(history: &History, log: &[u8]) {
    let count = |test: fn(&Request) -> bool| Some(history.ids(test).len() as u64);
    let expected =
        (count(|it| it.has_failed), count(Request::is_unfinished), history.gaps.len() as u64);
    let stats = Stats::of(&mut open(log), Window::default(), None).unwrap();
    assert_eq!((stats.failed, stats.unfinished, stats.gaps), expected);
    let info = Inventory::take(&mut open(log)).unwrap();
    assert_eq!((Some(info.failed), info.unfinished, info.gaps), expected);
}

fn replay_and_convert(history: &History, log: &[u8]) {
    assert_eq!(replayed(log, Window::default()), history.image_before(history.events));
    let event = history.events / 2;
    let part = |window: Window| {
        let mut part = Vec::new();
        let conversion = Conversion::default().window(window);
        conversion.run(&mut open(log), |header| Format::Native.writer(&mut part, header)).unwrap();
        part
    };
    let (until, expected) =
        (Window::new(None, Some(Point::Event(event - 1))), history.image_before(event));
    assert_eq!(replayed(log, until.clone()), expected);
    assert_eq!(replayed(&part(until), Window::default()), expected);
    // The header cannot wait for the outcome of what is open there, so a doubt then says that it is wrong.
    let rest = part(Window::new(Some(Point::Event(event)), None));
    let is_doubted = !Inventory::take(&mut open(&rest)).unwrap().doubts.is_empty();
    assert_eq!(open(&rest).header().disk_size_bytes != Some(expected.len() as u64), is_doubted);
}

fn verify_blames_the_sure_writer(history: &History, log: &[u8]) {
    let wrong = MemDisk::new(MAX_SIZE_BYTES);
    wrong.write_at(0, &[0xff; MAX_SIZE_BYTES as usize], Flags::NONE).unwrap();
    let found = verify(open(log), |_| Ok(open(log)), &wrong, None).unwrap();
    for byte in 0..MAX_SIZE_BYTES {
        let blamed =
            found.stale.iter().find(|stale| stale.extent.overlap(Extent::new(byte, 1)).is_some());
        let writer = history.sure_writer(byte).filter(|writer| writer.kind != OpKind::Resize);
        // A short write that raced here may or may not have left the byte in doubt.
        if history.changes().all(|change| change.names(byte) == change.moves(byte)) {
            assert_eq!(blamed.map(|stale| stale.id), writer.map(|writer| writer.id), "byte {byte}");
        } else if let Some(blamed) = blamed {
            assert_eq!(Some(blamed.id), writer.map(|writer| writer.id), "byte {byte}");
        }
    }
}

fn blame_and_map(history: &History, log: &[u8]) {
    let map = DiskMap::of(&mut open(log), Window::default()).unwrap();
    let is_flush_seen = |request: &Request| history.gaps.iter().all(|&gap| gap < request.started);
    for byte in 0..history.image_before(history.events).len() as u64 {
        let blame = Blame::of(&mut open(log), Window::default(), Extent::new(byte, 1)).unwrap();
        let touches = || blame.history.iter().filter(|touch| touch.request.op != OpKind::Resize);
        let named = history.ids(|request| request.names(byte) && request.kind != OpKind::Resize);
        assert_eq!(Vec::from_iter(touches().map(|touch| touch.request.id)), named, "byte {byte}");
        for touch in &blame.history {
            let request = &history.requests[touch.request.id as usize - 1];
            let is_durable = request.kind.is_change() && history.is_durable(request);
            assert_eq!(touch.durable == Some(true), is_durable, "{request:?}");
        }
        let run = map
            .extents
            .iter()
            .find(|run| (run.offset_bytes..run.offset_bytes + run.length_bytes).contains(&byte));
        let last = history.changes().rfind(|change| change.moves(byte));
        let Some(last) = last.filter(|last| last.kind != OpKind::Resize && is_flush_seen(last))
        else {
            continue;
        };
        let state = match last.kind {
            OpKind::Write => State::Written,
            OpKind::Discard => State::Discarded,
            _ => State::Zeroed,
        };
        let expected = (state, Some(history.is_durable(last)));
        assert_eq!(run.map(|run| (run.state, run.durable)), Some(expected), "byte {byte}");
    }
}

fn lint(history: &History, log: &[u8]) {
    let lint = Lint::of(&mut open(log), Window::default(), usize::MAX).unwrap();
    let found = |kind| {
        let mut ids = Vec::from_iter(
            lint.findings.iter().filter(|it| it.kind == kind).map(|it| it.requests.clone()),
        );
        ids.sort();
        ids.concat()
    };
    let after_gaps = |request: &Request| history.gaps.iter().all(|&gap| gap < request.started);
    assert_eq!(found(FindingKind::Failed), history.ids(|request| request.has_failed));
    assert_eq!(
        found(FindingKind::Unfinished),
        history.ids(|it| it.is_unfinished() && after_gaps(it))
    );
    let changes = || history.changes().filter(|change| change.kind != OpKind::Resize);
    let races = |(first, second): &(&Request, &Request)| {
        let is_parted =
            history.gaps.iter().any(|gap| (first.started..second.started).contains(gap));
        first.id < second.id
            && first.is_in_flight_with(second)
            && first.extent.overlap(second.extent).is_some()
            && !is_parted
    };
    let pairs =
        changes().flat_map(|first| changes().map(move |second| (first, second))).filter(races);
    assert_eq!(
        found(FindingKind::WriteRace),
        Vec::from_iter(pairs.flat_map(|pair| [pair.0.id, pair.1.id]))
    );
    for id in found(FindingKind::NeverFlushed) {
        let change = &history.requests[id as usize - 1];
        assert!(change.has_succeeded() && !history.is_durable(change), "{change:?}");
    }
}

fn crash(history: &History, log: &[u8]) {
    let (images, settings) = (Mutex::new(Vec::new()), Settings::new().at(Some(Point::End)));
    let settings = settings.max_states(40).jobs(std::num::NonZero::new(1));
    let report = CrashTest::new(open(log), |_| Ok(open(log)), settings).check(|crash| {
        images.lock().unwrap().push(bytes_of(&crash.disk()));
        Ok(())
    });
    assert_eq!(report.is_ok(), history.gaps.is_empty());
    let expected = history.image_before(history.events);
    for byte in 0..8 {
        if history.sure_writer(byte).is_some_and(|writer| history.is_durable(writer)) {
            // What came before it and is not durable cannot come back over it.
            for image in images.lock().unwrap().iter() {
                assert_eq!(
                    image[byte as usize], expected[byte as usize],
                    "byte {byte} of {image:?}"
                );
            }
        }
    }
}

fn shrink(history: &History, log: &[u8]) {
    let expected = history.image_before(history.events);
    let Some(&id) = expected[..8].iter().find(|&&byte| byte != 0) else { return };
    let fails = |log: &[u8]| Ok(replayed(log, Window::default())[..8].contains(&id));
    let shrunk = Shrinker::new().shrink(&mut open(log), fails).unwrap();
    // Beside the write, only what makes the disk long enough for it can be left.
    let left = Inventory::take(&mut open(&shrunk.log)).unwrap();
    assert_eq!(
        left.requests(OpKind::Write).count + left.requests(OpKind::Resize).count,
        shrunk.requests
    );
    assert!(shrunk.requests <= 4 && fails(&shrunk.log).unwrap());
}

#[test]
fn every_command_agrees_with_the_model() {
    for seed in 0..500 {
        let (history, log) = History::random(seed);
        let views = [
            counts,
            replay_and_convert,
            verify_blames_the_sure_writer,
            blame_and_map,
            lint,
            crash,
            shrink,
        ];
        let agrees =
            std::panic::catch_unwind(|| views.iter().for_each(|view| view(&history, &log)));
        assert!(agrees.is_ok(), "seed {seed}: {:#?}", crate::support::events_of(&log));
    }
}
