//! Inputs that once got further than they should.

use std::io::Cursor;

use iolog::Source;
use iolog_formats::{Format, Trace};

/// Counts the bytes of payload.
fn read(format: Format, bytes: impl Into<Vec<u8>>) -> iolog::Result<u64> {
    let options = Trace::options().format(Some(format));
    let (mut trace, mut total_bytes) = (options.read(Cursor::new(bytes.into()), "log")?, 0);
    while let Some(event) = trace.next_event()? {
        total_bytes += event.content().size_bytes();
    }
    Ok(total_bytes)
}

#[track_caller]
fn assert_refused(format: Format, bytes: impl Into<Vec<u8>>, cause: &str) {
    let error = read(format, bytes).unwrap_err().to_string();
    assert!(error.starts_with("log: ") && error.contains(cause), "{error}");
}

#[test]
fn only_data_can_make_a_json_line_long() {
    let start = r#"{"event":"start","id":1,"offset":0"#;
    for (key, item) in [("ranges", "[0,0]"), ("digests", r#""""#), ("extra", r#"["",""]"#)] {
        let items = format!("{item},").repeat((17 << 20) / (item.len() + 1));
        assert_refused(Format::Jsonl, format!("{start},\"{key}\":[{items}{item}]}}"), "data aside");
    }
    let write = format!(r#"{start},"op":"write","data":"{}"}}"#, "AQID".repeat(5 << 20));
    assert_eq!(read(Format::Jsonl, write).unwrap(), 15 << 20);
}

#[test]
fn a_context_that_no_log_can_hold_is_refused_where_it_stands() {
    let mapping = r#""address":"0x0","length":1,"module_address":"0x0","path":"a""#;
    for (keys, cause) in [
        (r#""extra":[["pid","x"]]"#.to_owned(), "cannot be an extra key"),
        (format!(r#""name":"{}""#, "a".repeat(2 << 20)), "bytes of metadata"),
        (format!(r#""mappings":[{{{mapping},"build_id":"a b"}}]"#), "has a space"),
    ] {
        assert_refused(Format::Jsonl, format!(r#"{{"event":"context","id":1,{keys}}}"#), cause);
    }
}

#[test]
fn an_unknown_record_that_no_reader_would_pass_over_is_refused() {
    let record =
        |kind, data: &str| format!(r#"{{"event":"unknown","type":{kind},"data":"{data}"}}"#);
    for kind in [101, 2] {
        assert_refused(Format::Jsonl, record(kind, "AQID"), "not a free, optional record type");
    }
    assert_refused(Format::Jsonl, record(100, &"AQID".repeat(1 << 19)), "over the limit");
    read(Format::Jsonl, record(100, "AQID")).unwrap();
}
