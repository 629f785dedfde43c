//! `iolog verify`

use iolog_tests::history::{History, Shape};
use serde_json::json;

use crate::support::{jsonl, scratch};

#[test]
fn it_names_the_last_write_of_each_block_that_differs() {
    let scratch = scratch();
    let ones = format!(r#"data="{}""#, "AQEB".repeat(4096));
    scratch.write("log", jsonl(&format!(
        r#"header disk_size=20480; start 7 write offset=0 {ones}; complete 7; mark first
        start 8 write offset=5000 data="AgIC"; complete 8; start 9 write_zeroes offset=16384 length=4096; complete 9"#
    )));
    scratch.ok("iolog replay log disk.raw");
    assert_eq!(scratch.ok("iolog verify log disk.raw --json").json()["judged_bytes"], 16_384);
    scratch
        .run("iolog verify log disk.raw --until mark:first")
        .status(1)
        .says("4096+4096 differs from request 7");

    let mut image = scratch.read("disk.raw");
    // The one at 13,000 was never written, so the log says nothing of it.
    [100, 5001, 13_000, 17_000].into_iter().for_each(|at| image[at] = 0xee);
    scratch.write("disk.raw", &image);
    let found = scratch.pipe("log", "iolog verify - disk.raw --json").status(1).json();
    let brief = |found: &serde_json::Value| {
        let differences = found["differences"].as_array().unwrap().iter();
        json!(
            differences
                .map(|d| json!([d["offset"], d["length"], d["id"], d["difference"]["offset"]]))
                .collect::<Vec<_>>()
        )
    };
    assert_eq!(
        brief(&found),
        json!([[0, 4096, 7, 100], [5000, 3, 8, 5001], [16_384, 4096, 9, 17_000]])
    );
    assert_eq!(scratch.read("disk.raw"), image);

    scratch.ok("iolog convert log digests --payloads digest");
    let found = scratch.run("iolog verify digests disk.raw --json").status(1).json();
    assert_eq!(
        brief(&found),
        json!([[0, 4096, 7, 0], [5000, 3, 8, 5000], [16_384, 4096, 9, 17_000]])
    );
    assert_eq!(found["unjudged_bytes"], 4093, "the rest of a block that was partly written again");

    scratch.write("short.raw", &image[..50]);
    scratch.run("iolog verify log short.raw").status(1).says("from byte 50: the image has ended");
    scratch.ok("iolog convert log bare --payloads none");
    scratch.run("iolog verify bare disk.raw").status(2).says("nothing to compare");
}

#[test]
fn it_accepts_whatever_the_recorded_disk_may_hold() {
    let (scratch, mut judged_bytes, mut unlike) = (scratch(), 0, 0);
    for seed in 0..40 {
        let history = History::new(
            seed,
            Shape { size_bytes: 200_000, unit_bytes: 1, requests: 100, resizes: true },
        );
        scratch.write("log", &history.log);
        scratch.write("disk.raw", &history.recorded_image);
        judged_bytes +=
            scratch.ok("iolog verify log disk.raw --json").json()["judged_bytes"].as_u64().unwrap();
        unlike += u32::from(history.image != history.recorded_image);
    }
    assert!(judged_bytes > 40 * 20_000 && unlike > 20, "{judged_bytes} {unlike}");
}
