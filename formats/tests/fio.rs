//! fio logs, in and out.

use std::io::Cursor;

use iolog::{
    Body, Complete, Content, End, Errno, Event, Extent, Flags, Header, Op, Ordering, Result,
    Source, Start,
};
use iolog_formats::{FioWait, Format, Trace, TraceOptions};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const APPENDED: &str = include_str!("data/fio-appended.iolog");
const V2: &str = "fio version 2 iolog\n";
const V3: &str = "fio version 3 iolog\n";

#[derive(Debug)]
struct Log {
    ops: Vec<String>,
    times_ns: Vec<Option<u64>>,
    warnings: String,
    end: Option<End>,
}

fn read_with(options: TraceOptions, text: impl Into<Vec<u8>>) -> Result<Log> {
    let mut trace = options.read(Cursor::new(text.into()), "log")?;
    assert_eq!(trace.header().ordering, Ordering::StartsOnly);
    let (mut ops, mut times_ns) = (Vec::new(), Vec::new());
    while let Some(event) = trace.next_event()? {
        if let Body::Device(_) = event.body {
            continue;
        }
        let Body::Start(start) = event.body else { panic!("{event:?} is not a start") };
        assert_eq!(start.flags, Flags::ASYNC);
        ops.push(start.op.to_string());
        times_ns.push(event.time_ns);
    }
    Ok(Log { ops, times_ns, warnings: trace.take_warnings().join("\n"), end: trace.end() })
}

fn read(text: impl Into<Vec<u8>>) -> Result<Log> {
    read_with(Trace::options(), text)
}

fn write(format: Format, events: &[Event<'_>]) -> (String, String) {
    let mut out = Vec::new();
    let mut sink = format.writer(&mut out, &Header::default()).unwrap();
    events.iter().for_each(|event| sink.write_event(event).unwrap());
    let warnings = sink.finish().unwrap().join("\n");
    drop(sink);
    (String::from_utf8(out).unwrap(), warnings)
}

fn start(time_ns: Option<u64>, op: Op<'_>) -> Event<'_> {
    Event::new(time_ns, Body::Start(Start::new(1, op, Flags::ASYNC, Content::None)))
}

#[test]
fn appended_runs_follow_each_other() {
    let log = read(APPENDED).unwrap();
    assert_eq!(log.ops.iter().filter(|op| op.starts_with("write")).count(), 12);
    assert_eq!(log.ops.iter().filter(|op| *op == "flush").count(), 5);
    assert!(log.times_ns.is_sorted());
    assert_eq!(log.times_ns[6], Some((1462 + 190) * 1000));
    assert_eq!(log.times_ns[16], Some((1462 + 1433 + 602) * 1000));
    assert!(log.warnings.contains("3 runs") && log.warnings.contains("sync_file_range"));
    assert_eq!(log.end, Some(End::Clean));
}

#[test]
fn other_ways_to_save_text_read_the_same() {
    let plain = read(APPENDED).unwrap();
    let utf16 = format!("\u{feff}{APPENDED}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        APPENDED.replace('\n', "\r\n"),
        APPENDED.replace(' ', " \t"),
        APPENDED.replace("d.img", "my disk 2"),
        APPENDED.trim_end().to_owned(),
        format!("\u{feff}# a note\n\n{APPENDED}"),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let log = read(bytes).unwrap();
        assert_eq!((&log.ops, &log.times_ns, log.end), (&plain.ops, &plain.times_ns, plain.end));
    }
}

#[test]
fn version_2_has_times_only_through_waits() {
    let log = read(format!("{V2}f add\nf open\nf read 0 512\nf trim 1 4294967296\n")).unwrap();
    assert_eq!(log.ops, ["read 0+512", "discard 1+4294967296"]);
    assert_eq!((log.times_ns, &*log.warnings), (vec![None, None], ""));

    let text = format!("{V2}f read 0 1\nf wait 900 0\nf read 0 1\nf wait 800 0\nf read 0 1\n");
    for (name, times_ns, stated) in [
        ("absolute-ms", [0, 900_000_000, 900_000_000], "as milliseconds"),
        ("relative-us", [0, 900_000, 1_700_000], "as microseconds"),
    ] {
        let reading: FioWait = name.parse().unwrap();
        assert_eq!(reading.to_string(), name);
        let log = read_with(Trace::options().fio_wait(reading), &*text).unwrap();
        assert_eq!(log.times_ns, times_ns.map(Some));
        assert!(log.warnings.contains(stated), "{log:?}");
    }
}

#[test]
fn several_files_need_a_choice() {
    let text = format!("{V3}1 c add\n1 a read 0 1\n2 b write 0 2\n3 b sync 9 0\n4 b read 0 3\n");
    let choose = |name: &str| read_with(Trace::options().device(Some(name.into())), &*text);
    let error = read(&*text).unwrap_err();
    assert_eq!(
        error.to_string(),
        "log: it has requests for 2 files: b (3 requests), a (1 request)"
    );
    assert_eq!(error.hint(), Some(&iolog_formats::Hint::Device));
    let log = choose("b").unwrap();
    assert_eq!(log.ops, ["write 0+2", "flush", "read 0+3"]);
    assert_eq!(log.warnings, "log: the choice of file left out a (1 request)");
    assert!(choose("c").unwrap_err().to_string().contains("no requests for the file \"c\""));

    let jsonl = read_with(Trace::options().device(Some("a".into())), r#"{"event":"gap"}"#);
    assert!(jsonl.unwrap_err().to_string().contains("holds one disk"));
}

#[test]
fn bad_lines_are_named() {
    for (header, line, cause) in [
        (V3, "f write 0 1", "the time \"f\""),
        (V3, "1 f erase 0 1", "the action \"erase\""),
        (V3, "1 f write 0x10 1", "the offset \"0x10\""),
        (V3, "1 f write -1 1", "the offset \"-1\""),
        (V3, "1 f write 0 4k", "the length \"4k\""),
        (V3, "1 f write 18446744073709551616 1", "below 2^64"),
        (V3, "1 f write 18446744073709551615 1", "overflows"),
        (V3, "18446744073709552 f write 0 1", "time overflows"),
        (V3, "1 f write 0", "neither"),
        (V3, "1 f sync", "neither"),
        (V3, "1 f open 0 1", "neither"),
        (V3, "1 f wri2 f write 0 1", "too many fields"),
        (V3, "1 f wait 5 0", "only version 2"),
        (V3, "fio version 4 iolog", "version 2 or 3"),
        (V2, "1 f add", "says version 2"),
    ] {
        let error = read(format!("{header}\n{line}\n")).unwrap_err().to_string();
        assert!(error.starts_with("log: line 3: ") && error.contains(cause), "{line}: {error}");
    }
}

#[test]
fn a_request_behind_a_hash_is_reported() {
    let log = read(format!("{V2}# a note\n#f write 0 1\n# f read 0 1\n")).unwrap();
    assert!(log.ops.is_empty() && log.warnings.ends_with("begin with #: 2"), "{log:?}");
}

#[test]
fn a_log_cut_at_any_byte_is_never_misread() {
    let whole = read(APPENDED).unwrap();
    for length in V3.len()..APPENDED.len() {
        let log = read(&APPENDED[..length]).unwrap();
        assert!(whole.ops.starts_with(&log.ops), "{length}: {log:?}");
        let last = APPENDED[..length].rsplit('\n').next().unwrap();
        if last.contains("write") {
            assert!(log.end == Some(End::CutOff) && log.warnings.contains("no newline"));
        }
    }
    for whole_line in ["1 f sync 0 0", "1 f write 0 512 "] {
        let log = read(format!("{V3}{whole_line}")).unwrap();
        assert_eq!((log.ops.len(), log.end), (1, Some(End::Clean)));
    }
}

#[test]
fn random_requests_survive_both_versions() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let ranges: Vec<_> = (0..5000)
        .map(|_| {
            let offset_bytes = rng.random::<u64>() >> rng.random_range(0..64);
            [Extent::new(offset_bytes, rng.random_range(1..=1 << 30))]
        })
        .collect();
    let (mut events, mut ops, mut time_ns) = (Vec::new(), Vec::new(), 1000);
    for range in &ranges {
        let choices = [Op::Read(range[0]), Op::Write(range[0]), Op::Discard(range), Op::Flush];
        let op = choices[rng.random_range(0..4)];
        time_ns += rng.random_range(0..5000) * 1000;
        events.push(start(Some(time_ns), op));
        ops.push(op.to_string());
    }
    for format in [Format::Fio, Format::Fio2] {
        let (text, _) = write(format, &events);
        let trace = Trace::options().read(Cursor::new(text.clone()), "log").unwrap();
        assert_eq!(trace.format(), format);
        let log = read(text).unwrap();
        assert_eq!(log.ops, ops);
        let times_ns = events.iter().map(|event| event.time_ns.filter(|_| format == Format::Fio));
        assert!(times_ns.eq(log.times_ns));
    }
}

#[test]
fn the_exporter_says_what_it_lost() {
    let extent = Extent::new(512, 1);
    let fua = Start::new(1, Op::Write(extent), Flags::FUA, Content::Data(b"x"));
    let (text, warnings) = write(
        Format::Fio,
        &[
            Event::new(Some(0), Body::Start(fua)),
            Event::new(Some(1), Body::Complete(Complete::new(1, Err(Errno::EIO)))),
            Event::new(None, Body::Mark("m")),
            start(Some(7500), Op::WriteZeroes { extent, may_unmap: true }),
            start(Some(3000), Op::Discard(&[Extent::new(1, (1 << 31) + 5)])),
            start(None, Op::Flush),
            start(Some(9000), Op::Resize { size_bytes: 0 }),
            start(Some(9000), Op::Read(Extent::new(0, 0))),
        ],
    );
    assert_eq!(
        text.replace("disk.img", "f"),
        "fio version 3 iolog\n1 f add\n1 f open\n1 f write 512 1\n7 f write 512 1\n\
         7 f trim 1 2147483648\n7 f trim 2147483649 5\n7 f sync 0 0\n7 f close\n"
    );
    let words = "FUA completions trim marks payloads bytes split failed resizes rounded backwards \
                 unknown write-zeroes";
    assert_eq!(warnings.lines().count(), words.split(' ').count());
    for (warning, word) in warnings.lines().zip(words.split(' ')) {
        assert!(warning.contains(word), "{warning}");
    }
    assert!(write(Format::Fio2, &[]).1.contains("fio refuses it"));
}
