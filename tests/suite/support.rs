//! Small things that many tests use.

use std::io::{self, Cursor, Write};
use std::sync::{Arc, Mutex};

use iolog::{Body, Event, Reader, Source};
use iolog_formats::Trace;
use iolog_replay::{Options, Replay};
use iolog_tests::scratch::Scratch;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

pub(crate) fn scratch() -> Scratch {
    Scratch::new(std::env::temp_dir(), env!("CARGO_BIN_EXE_iolog-under-test"))
}

pub(crate) fn rng(seed: u64) -> Xoshiro256PlusPlus {
    Xoshiro256PlusPlus::seed_from_u64(seed)
}

/// All that an event says itself, without its time or what a reader adds.
pub(crate) fn describe(event: &Event<'_>) -> String {
    let mut body = event.body;
    if let Body::Complete(complete) = &mut body {
        complete.start = None;
    }
    format!("{body:?}")
}

pub(crate) fn describe_all(source: &mut impl Source) -> iolog::Result<Vec<String>> {
    let mut all = Vec::new();
    while let Some(event) = source.next_event()? {
        all.push(describe(&event));
    }
    Ok(all)
}

pub(crate) fn events_of(log: &[u8]) -> Vec<String> {
    describe_all(&mut Reader::new(log).unwrap()).unwrap()
}

/// A writer whose bytes can be looked at while a logger holds it.
#[derive(Clone, Default)]
pub(crate) struct SharedBytes(Arc<Mutex<Vec<u8>>>);

impl SharedBytes {
    pub(crate) fn bytes(&self) -> Vec<u8> {
        self.0.lock().unwrap().clone()
    }
}

impl Write for SharedBytes {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(data)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// JSON Lines from short lines such as `start 1 write offset=0 data="AQ=="` and `complete 1`.
pub(crate) fn jsonl(lines: &str) -> String {
    let line = |line: &str| {
        let mut words = line.split_whitespace();
        let event = words.next()?;
        let keys = words.map(|word| match word.split_once('=') {
            Some((key, value)) => format!(",\"{key}\":{value}"),
            None if word.parse::<u64>().is_ok() => format!(",\"id\":{word}"),
            None => format!(",\"{}\":\"{word}\"", if event == "mark" { "name" } else { "op" }),
        });
        Some(format!("{{\"event\":\"{event}\"{}}}\n", keys.collect::<String>()))
    };
    lines.split(['\n', ';']).filter_map(line).collect()
}

/// A log in memory, scanned as a file is or streamed as a pipe is.
pub(crate) fn prepare(
    log: impl Into<Vec<u8>>,
    scan: bool,
    options: Options,
) -> iolog::Result<Replay> {
    let log: Arc<[u8]> = log.into().into();
    let open = || Trace::options().read(Cursor::new(Arc::clone(&log)), "log");
    if scan { Replay::scan(open()?, |_| open(), options) } else { Replay::stream(open()?, options) }
}

/// Where each frame of a native log ends, read as `docs/format.md` says, with its number of events.
/// The first entry is the header.
pub(crate) fn frame_ends(log: &[u8]) -> Vec<(usize, usize)> {
    let word = |at: usize| u32::from_le_bytes(log[at..at + 4].try_into().unwrap()) as usize;
    let mut ends = vec![(48 + word(12), 0)];
    while let Some(&(at, _)) = ends.last().filter(|end| end.0 < log.len()) {
        ends.push((at + 60 + word(at + 32) + word(at + 44), word(at + 12)));
    }
    ends
}

/// Unlike `Iterator::all`, it fails when there are no items.
#[track_caller]
pub(crate) fn assert_all<T: std::fmt::Debug>(
    items: impl IntoIterator<Item = T>,
    holds: impl Fn(&T) -> bool,
) {
    let checked = items.into_iter().inspect(|item| assert!(holds(item), "{item:?}")).count();
    assert!(checked > 0, "there was nothing to check");
}
