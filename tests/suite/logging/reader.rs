//! Peeking and seeking.

use std::io::{self, Cursor, Read, Seek};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use iolog::{
    Body, Complete, Content, ErrorKind, Event, EventKind, Extent, Flags, Header, Op, OpKind,
    Payload, Reader, Sink, Source, Start, Writer,
};

/// Request `n` is events `3n` and `3n + 2`, with a mark between, at `1000n` ns.
fn long_log() -> Vec<u8> {
    let mut header = Header::default();
    header.write_payload = Payload::Data;
    let mut writer = Writer::new(Vec::new(), &header).unwrap();
    for n in 0..5000 {
        let start =
            Start::new(n, Op::Write(Extent::new(n, 4096)), Flags::NONE, Content::Data(&[7; 4096]));
        let name = if n % 1000 == 700 { format!("rare {n}") } else { "often".into() };
        for (delay_ns, body) in [
            (0, Body::Start(start)),
            (0, Body::Mark(&name)),
            (250, Body::Complete(Complete::new(n, Ok(())))),
        ] {
            writer.write_event(&Event::new(Some(n * 1000 + delay_ns), body)).unwrap();
        }
    }
    writer.finish().unwrap();
    writer.into_inner()
}

struct Counted(Cursor<Vec<u8>>, Arc<AtomicUsize>);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| _ = self.1.fetch_add(count, Relaxed))
    }
}

impl Seek for Counted {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }
}

#[test]
fn a_peek_consumes_nothing_and_a_completion_gives_its_duration() {
    let log = long_log();
    let (mut reader, mut events) = (Reader::new(&log[..]).unwrap(), 0);
    while let Some(peek) = reader.peek().unwrap() {
        assert_eq!(reader.peek().unwrap(), Some(peek));
        let event = reader.next_event().unwrap().unwrap();
        assert_eq!((event.number, event.body.kind()), (events, peek.kind));
        assert_eq!(peek.op, (peek.kind != EventKind::Mark).then_some(OpKind::Write));
        assert_eq!(event.duration_ns(), (peek.kind == EventKind::Complete).then_some(250));
        events += 1;
    }
    assert_eq!(events, 15_000);
}

#[test]
fn seeks_find_events_times_and_marks_and_the_index_spares_the_reading() {
    let log = long_log();
    for has_index in [true, false] {
        let read_bytes = Arc::new(AtomicUsize::new(0));
        let bytes = log[..log.len() - usize::from(!has_index)].to_vec();
        let mut reader =
            Reader::seekable(Counted(Cursor::new(bytes), Arc::clone(&read_bytes))).unwrap();
        assert_eq!(
            reader.totals().unwrap().map(|totals| (totals.starts, totals.marks)),
            has_index.then_some((5000, 5000))
        );
        for (point, number) in [
            ("event:14000", 14_000),
            ("mark:rare 3700", 11_101),
            ("4000100ns", 12_002),
            ("mark:often", 1),
            ("event:0", 0),
        ] {
            reader.seek(&point.parse().unwrap()).unwrap();
            assert_eq!(reader.next_event().unwrap().unwrap().number, number, "{point}");
        }
        assert_eq!(read_bytes.load(Relaxed) < log.len() / 4, has_index);
        for point in ["event:15000", "mark:never", "1s"] {
            assert_eq!(
                reader.seek(&point.parse().unwrap()).unwrap_err().kind(),
                ErrorKind::MissingPoint
            );
        }
        reader.seek(&iolog::Point::End).unwrap();
        assert!(reader.next_event().unwrap().is_none());
    }
}

#[test]
fn a_scan_that_needs_no_payloads_does_not_read_them() {
    let (log, read_bytes) = (long_log(), Arc::new(AtomicUsize::new(0)));
    let mut reader =
        Reader::seekable(Counted(Cursor::new(log.clone()), Arc::clone(&read_bytes))).unwrap();
    reader.skip_payloads();
    assert_eq!(crate::support::describe_all(&mut reader).unwrap().len(), 15_000);
    assert!(read_bytes.load(Relaxed) < log.len() / 5);
}
