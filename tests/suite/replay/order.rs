//! The order that a replay promises, seen from inside the target.

use std::io;
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use iolog::{Body, Disk, Extent, FileDisk, Flags, Logger, MemDisk, OpKind, Reader, Source};
use iolog_replay::{Engine, Options, Pace, Target};
use iolog_tests::history::{History, Shape};

use crate::replay::engines::engines;
use crate::support::{SharedBytes, jsonl, prepare, scratch};

/// A disk that calls `hook` inside each request.
pub(crate) struct Hooked<F>(pub(crate) MemDisk, pub(crate) F);

impl<F: Fn() -> io::Result<()> + Send + Sync> Disk for Hooked<F> {
    fn size_bytes(&self) -> u64 {
        self.0.size_bytes()
    }

    fn read_at(&self, offset_bytes: u64, buffer: &mut [u8], flags: Flags) -> io::Result<()> {
        self.1().and_then(|()| self.0.read_at(offset_bytes, buffer, flags))
    }

    fn write_at(&self, offset_bytes: u64, data: &[u8], flags: Flags) -> io::Result<()> {
        self.1().and_then(|()| self.0.write_at(offset_bytes, data, flags))
    }

    fn flush(&self, _: Flags) -> io::Result<()> {
        self.1()
    }

    fn discard(&self, ranges: &[Extent], flags: Flags) -> io::Result<()> {
        self.1().and_then(|()| self.0.discard(ranges, flags))
    }

    fn write_zeroes(&self, extent: Extent, may_unmap: bool, flags: Flags) -> io::Result<()> {
        self.1().and_then(|()| self.0.write_zeroes(extent, may_unmap, flags))
    }

    fn resize(&self, size_bytes: u64, flags: Flags) -> io::Result<()> {
        self.1().and_then(|()| self.0.resize(size_bytes, flags))
    }
}

#[derive(Debug)]
struct Span {
    kind: OpKind,
    extents: Vec<Extent>,
    flags: Flags,
    started: u64,
    completed: u64,
}

/// The requests that did not fail, in start order.
fn spans(log: &[u8]) -> Vec<Span> {
    let (mut reader, mut spans) = (Reader::new(log).unwrap(), std::collections::BTreeMap::new());
    while let Some(event) = reader.next_event().unwrap() {
        match event.body {
            Body::Start(start) => {
                let (kind, extents) = (start.op.kind(), start.op.extents().to_vec());
                spans.insert(
                    event.number,
                    Span {
                        kind,
                        extents,
                        flags: start.flags,
                        started: event.number,
                        completed: u64::MAX,
                    },
                );
            }
            Body::Complete(complete) if complete.status.is_err() => {
                drop(spans.remove(&complete.start.unwrap().number))
            }
            Body::Complete(complete) => {
                let span = spans.get_mut(&complete.start.unwrap().number).unwrap();
                span.completed = event.number;
                span.extents = complete.extent().map_or(span.extents.clone(), |moved| vec![moved]);
            }
            _ => {}
        }
    }
    spans.into_values().collect()
}

/// The same log with a queue for each request, by which it can be told in a replay's log. A third
/// share queue 0 and are synchronous, so their order tells them.
fn labelled(log: &[u8]) -> Vec<u8> {
    let mut reader = Reader::new(log).unwrap();
    let mut writer = iolog::Writer::new(Vec::new(), reader.header()).unwrap();
    while let Some(mut event) = reader.next_event().unwrap() {
        if let Body::Start(start) = &mut event.body {
            start.flags = if start.flags.queue == 0 {
                Flags::NONE
            } else {
                start.flags.with_queue(start.id as u32 + 1)
            };
        }
        iolog::Sink::write_event(&mut writer, &event).unwrap();
    }
    iolog::Sink::finish(&mut writer).unwrap();
    writer.into_inner()
}

#[test]
fn every_promised_order_holds_in_the_replays_own_log() {
    let (scratch, mut concurrent_pairs) = (scratch(), 0);
    for (seed, engine) in
        (0..24).zip(engines(&scratch).into_iter().filter(|&engine| engine != Engine::Sync).cycle())
    {
        let shape = Shape { size_bytes: 1 << 18, unit_bytes: 512, requests: 200, resizes: true };
        let (log, out, closed_loop) =
            (labelled(&History::new(seed, shape).log), SharedBytes::default(), seed % 5 == 0);
        let slow = Hooked(MemDisk::new(shape.size_bytes), || {
            std::thread::sleep(Duration::from_micros(100));
            Ok(())
        });
        let file = FileDisk::create(scratch.path(&seed.to_string()), shape.size_bytes).unwrap();
        let target =
            if engine == Engine::Threads { Target::disk(&slow) } else { Target::file(&file) };
        let options = Options::new().engine(engine).depth(8).pace(if closed_loop {
            Pace::ClosedLoop(None)
        } else {
            Pace::Max
        });
        let run = prepare(log.clone(), true, options).unwrap().onto(target).unwrap();
        assert!(
            run.record(Logger::builder().writer(out.clone()).unwrap()).run().unwrap().is_faithful()
        );

        let (recorded, mut unmatched) = (spans(&log), spans(&out.bytes()));
        let in_flight = |at: &Span| {
            unmatched
                .iter()
                .filter(|span| (span.started..span.completed).contains(&at.started))
                .count()
        };
        assert!(unmatched.iter().all(|span| in_flight(span) <= 8));
        let mut twin = |span: &Span| {
            unmatched.remove(unmatched.iter().position(|twin| twin.flags == span.flags).unwrap())
        };
        let pairs: Vec<_> = recorded.iter().map(|span| (span, twin(span))).collect();
        for (index, (a, a_replayed)) in pairs.iter().enumerate() {
            assert_eq!(a.kind, a_replayed.kind);
            for (b, b_replayed) in &pairs[index + 1..] {
                let overlap =
                    a.extents.iter().any(|x| b.extents.iter().any(|y| x.overlap(*y).is_some()));
                let a_was_done = a.completed < b.started;
                let is_promised = (overlap && (a.kind.is_change() || b.kind.is_change()))
                    || (a_was_done && a.kind.is_change() && b.kind == OpKind::Flush)
                    || (a_was_done && a.kind == OpKind::Flush && b.kind.is_change())
                    || (a_was_done && closed_loop)
                    || [a.kind, b.kind].contains(&OpKind::Resize)
                    || (!a.flags.asynchronous && a.flags.queue == b.flags.queue);
                let is_ordered = a_replayed.completed < b_replayed.started;
                assert!(is_ordered || !is_promised, "seed {seed}, {engine}: {a:?} then {b:?}");
                concurrent_pairs += u32::from(!is_ordered);
            }
        }
    }
    assert!(concurrent_pairs > 2000, "{concurrent_pairs}");
}

#[test]
fn all_else_is_in_flight_together() {
    // Each request waits inside the disk until all four have come.
    let (inside, changed) = (Mutex::new(0), Condvar::new());
    let disk = Hooked(MemDisk::new(100), || {
        let mut count = inside.lock().unwrap();
        *count += 1;
        changed.notify_all();
        let waited = changed
            .wait_timeout_while(count, Duration::from_secs(60), |count| *count < 4)
            .unwrap()
            .1;
        if waited.timed_out() { Err(io::ErrorKind::TimedOut.into()) } else { Ok(()) }
    });
    let log = jsonl(
        "start 1 read offset=0 length=9; complete 1; start 2 read offset=0 length=9; complete 2
        start 3 write_zeroes offset=9 length=9; start 4 flush; complete 3; complete 4",
    );
    assert!(
        prepare(log, true, Options::new())
            .unwrap()
            .onto(Target::disk(&disk))
            .unwrap()
            .run()
            .unwrap()
            .is_faithful()
    );
}

#[test]
fn a_disk_that_panics_fails_the_request_and_stops_the_replay() {
    let disk = Hooked(MemDisk::new(100), || panic!("on purpose"));
    let log = jsonl("mark a; start 7 flush async=false; complete 7; start 8 flush");
    let summary = prepare(log, true, Options::new())
        .unwrap()
        .onto(Target::disk(&disk))
        .unwrap()
        .run()
        .unwrap();
    assert_eq!(
        summary.failures[0].to_string(),
        "request 7 (flush, event 1) failed: the disk panicked"
    );
    assert_eq!((summary.requests, summary.stopped_at_event), (1, Some(1)));
}
