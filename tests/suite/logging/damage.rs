//! A clean end, a cut and damage are three different answers, and all that is whole can be saved.

use std::io::Cursor;

use iolog::{Compression, End, ErrorKind, Logger, Mode, Payload, Reader, Request, Source};
use rand::RngExt;

use crate::logging::logger_modes::log_random_events;
use crate::support::{SharedBytes, describe, describe_all, events_of, frame_ends, rng, scratch};

/// A log of several small frames, and its events.
fn small_log(seed: u64) -> (Vec<u8>, Vec<String>) {
    let out = SharedBytes::default();
    let builder =
        Logger::builder().mode(Mode::Memory).buffer_bytes(4000).metadata("seed", seed.to_string());
    let builder = builder.compression([Compression::None, Compression::Lz4][seed as usize % 2]);
    let logger = builder
        .write_payload(Payload::Data)
        .read_payload(Payload::Digest)
        .writer(out.clone())
        .unwrap();
    let events = log_random_events(&logger, seed, 60, 150);
    drop(logger);
    assert!(frame_ends(&out.bytes()).len() > 5);
    (out.bytes(), events)
}

/// The events of every frame but the one that holds byte `at`.
fn events_around(log: &[u8], events: &[String], at: usize) -> Vec<String> {
    let ends = frame_ends(log);
    let hit = ends.iter().position(|end| at < end.0).unwrap();
    let first: usize = ends[..hit].iter().map(|end| end.1).sum();
    [&events[..first], &events[first + ends[hit].1..]].concat()
}

fn salvaged(reader: iolog::Result<Reader<impl std::io::Read>>) -> Vec<String> {
    let mut reader = reader.unwrap();
    let mut events = describe_all(&mut reader).unwrap();
    assert!(!reader.damage().is_empty());
    events.retain(|event| !event.starts_with("Gap"));
    events
}

#[test]
fn a_log_cut_at_any_byte_gives_its_whole_frames() {
    for seed in 0..4 {
        let (log, events) = small_log(seed);
        let ends = frame_ends(&log);
        for cut in 0..=log.len() {
            let Ok(mut reader) = Reader::new(&log[..cut]) else {
                assert!(cut < ends[0].0);
                continue;
            };
            let whole: usize = ends.iter().filter(|end| end.0 <= cut).map(|end| end.1).sum();
            assert!(
                describe_all(&mut reader).unwrap() == events[..whole],
                "seed {seed}, cut {cut}"
            );
            assert_eq!(reader.end(), Some(if cut == log.len() { End::Clean } else { End::CutOff }));
            let mut skipping = Reader::salvage_seekable(Cursor::new(&log[..cut])).unwrap();
            skipping.skip_payloads();
            assert_eq!(
                (describe_all(&mut skipping).unwrap().len(), skipping.damage().len()),
                (whole, 0)
            );
        }
    }
}

#[test]
fn any_flipped_bit_is_damage_and_costs_only_its_frame() {
    for seed in 0..2 {
        let (mut log, events) = small_log(seed);
        for bit in 0..log.len() * 8 {
            let survivors = (bit % 8 == bit / 8 % 8).then(|| events_around(&log, &events, bit / 8));
            log[bit / 8] ^= 1 << (bit % 8);
            let error = Reader::new(&log[..]).and_then(|mut reader| {
                while let Some(event) = reader.next_event()? {
                    assert!(
                        survivors.is_none() || describe(&event) == events[event.number as usize]
                    );
                }
                Ok(())
            });
            assert_eq!(
                error.map_err(|error| error.kind()),
                Err(ErrorKind::Damaged),
                "seed {seed}, bit {bit}"
            );
            if let Some(survivors) = survivors {
                assert!(salvaged(Reader::salvage(&log[..])) == survivors, "seed {seed}, bit {bit}");
                assert!(
                    salvaged(Reader::salvage_seekable(Cursor::new(&log))) == survivors,
                    "seed {seed}, bit {bit}"
                );
            }
            log[bit / 8] ^= 1 << (bit % 8);
        }
    }
}

#[test]
fn frames_are_found_again_after_bytes_go_missing_or_are_added() {
    let (log, events) = small_log(2);
    let (ends, mut rng) = (frame_ends(&log), rng(2));
    for frame in ends[..ends.len() - 1].windows(2) {
        let at = rng.random_range(frame[0].0 + 1..frame[1].0 - 9);
        let shorter = [&log[..at], &log[at + 7..]].concat();
        let longer = [&log[..at], &[0x55; 5000], &log[at..]].concat();
        let without = [&log[..frame[0].0], &log[frame[1].0..]].concat();
        for changed in [shorter, longer, without] {
            assert!(describe_all(&mut Reader::new(&changed[..]).unwrap()).is_err());
            assert!(
                salvaged(Reader::salvage_seekable(Cursor::new(changed)))
                    == events_around(&log, &events, at)
            );
        }
    }
}

#[test]
fn a_log_inside_a_payload_is_not_taken_for_the_log() {
    let (inner, _) = small_log(0);
    let out = SharedBytes::default();
    let logger = Logger::builder()
        .mode(Mode::Direct)
        .write_payload(Payload::Data)
        .writer(out.clone())
        .unwrap();
    logger.complete(logger.start(Request::write(0, &inner)), Ok(()));
    drop(logger);
    let mut log = out.bytes();
    let (events, first_frame_at) = (events_of(&log), frame_ends(&log)[0].0);
    log[first_frame_at] ^= 1;
    assert_eq!(salvaged(Reader::salvage(&log[..])), events[1..]);
}

#[test]
fn check_tells_the_three_ends_and_repairs() {
    let (scratch, (log, events)) = (scratch(), small_log(1));
    let ends = frame_ends(&log);
    let mut damaged = log.clone();
    damaged[ends[2].0 - 1] ^= 4;
    scratch.write("clean", &log);
    scratch.write("cut", &log[..ends[3].0 + 9]);
    scratch.write("damaged", &damaged);
    scratch.write("twice", log.repeat(2));

    assert_eq!(scratch.ok("iolog check clean --json").json()["events"], 60);
    scratch.run("iolog check cut").status(1).says("cut off");
    scratch.ok("iolog dump cut").says("warning");
    scratch.run("iolog check twice").status(1).says("follow the closing record");
    scratch
        .run("iolog info damaged")
        .status(2)
        .says(&format!("damaged: damage at byte {}", ends[1].0))
        .says("check --repair");
    scratch.run("iolog check damaged --repair damaged --force").status(2);
    scratch.run("iolog check damaged --repair clean").status(2).says("--force");
    scratch.run("iolog check damaged --repair repaired").status(1);
    assert_eq!(scratch.ok("iolog check repaired --json").json()["gaps"], 1);
    let mut expected = events_around(&log, &events, ends[1].0);
    expected.insert(ends[1].1, format!("Gap(Gap {{ lost_events: Some({}) }})", ends[2].1));
    assert_eq!(events_of(&scratch.read("repaired")), expected);
    assert_eq!((scratch.read("damaged"), scratch.read("clean")), (damaged, log));
}
