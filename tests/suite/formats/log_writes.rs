//! Real recordings replay to the images that the real programs made.

use std::io::Write;

use crate::support::scratch;

#[expect(dead_code, reason = "its main is for users")]
#[path = "../../../iolog/examples/fatfs_image.rs"]
mod fatfs_example;

/// Linux 6.1 making and using ext4: the SHA-256 of the disk at each mark. The last is the real disk's.
const EXT4_MARKS: [(&str, &str); 5] = [
    ("mark:mkfs", "bc2607640c409c7f52b0085025f006e4a8d74cc6e31f82788aa06279f1f21608"),
    ("mark:fsync1", "4d92a138d63d2cac82a15f872d7baac8710e73c678b15cf8b504b4e0e734796e"),
    ("mark:fsync2", "d886eadb9833d863ae5f6f5a1b42b01ba71fadd62e92679e50a9616739e6399e"),
    ("mark:fsync3", "57202bb7b6436624927f714f25279cfc7077a4cde71d3ccb73a8ccd5a5451cf3"),
    ("mark:dm-log-writes-end", EXT4_END),
];
const EXT4_END: &str = "bc412c53b3ec16c03d2dbf7cc2df1cc88853f36e331f501af6847512168512d6";
const QEMU_END: &str = "055276e2a4cc5b6eba79a720668a96acb8f036be6ff62b021bbd933494cbbe69";

#[test]
fn ext4_replays_to_the_real_disk_at_each_mark_directly_and_converted() {
    let scratch = scratch();
    scratch.copy_data("ext4.logwrites.gz", "gzipped");
    scratch.ok("iolog convert gzipped native --compression lz4");
    for log in ["gzipped", "native"] {
        for (point, sha256) in EXT4_MARKS.into_iter().chain([("end", EXT4_END)]) {
            scratch.ok(&format!("iolog replay {log} disk.raw --until {point}"));
            assert_eq!(scratch.sha256("disk.raw"), sha256, "{log} at {point}");
            scratch.ok(&format!("iolog verify {log} disk.raw --until {point}"));
            std::fs::remove_file(scratch.path("disk.raw")).unwrap();
        }
        let info = scratch.ok(&format!("iolog info {log} --json")).json();
        let counts =
            ["write", "flush", "discard"].map(|op| info["requests"][op]["count"].as_u64().unwrap());
        assert_eq!(
            (counts, &info["requests"]["write"]["bytes"]),
            ([1238, 112, 35], &16_897_024.into())
        );
    }
    assert_eq!(scratch.ok("iolog dump native").stdout.matches(" fua").count(), 100);
}

#[test]
fn ext4_replays_through_a_pipe_and_in_stages() {
    let scratch = scratch();
    scratch.copy_data("ext4.logwrites.gz", "log");
    scratch.pipe("log", "iolog replay - piped.raw").status(0);
    scratch.ok("iolog replay log staged.raw --until mark:fsync1");
    scratch.ok("iolog replay log staged.raw --from mark:fsync1 --until mark:fsync2");
    scratch.ok("iolog convert log rest.jsonl --from mark:fsync2");
    scratch.ok("iolog replay rest.jsonl staged.raw");
    assert_eq!([scratch.sha256("piped.raw"), scratch.sha256("staged.raw")], [EXT4_END; 2]);
}

#[test]
fn qemu_logs_replay_to_the_image_that_qemu_made() {
    let scratch = scratch();
    for sector_bytes in [512, 4096] {
        scratch.copy_data(&format!("gen-qemu-10.0-ss{sector_bytes}.logwrites"), "log");
        scratch.ok(&format!("iolog replay log {sector_bytes}.raw --size 1MiB"));
        assert_eq!(scratch.sha256(&format!("{sector_bytes}.raw")), QEMU_END);
    }
}

#[test]
fn a_log_writes_log_that_is_not_whole_says_so() {
    let scratch = scratch();
    scratch.copy_data("gen-qemu-10.0-ss512.logwrites", "log");
    let log = scratch.read("log");
    let changed = |at: usize, bytes: &[u8]| [&log[..at], bytes, &log[at + bytes.len()..]].concat();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    gzip.write_all(&log).unwrap();
    let mut gzip = gzip.finish().unwrap();
    gzip[1500] ^= 1;
    for (bytes, status, text) in [
        (log[..10_000].to_vec(), 0, "of the 9 entries"),
        (changed(16, &[3]), 0, "more entries seem to follow"),
        (changed(24, &[3]), 2, "sector size"),
        (changed(512 + 7, &[0xff]), 2, "overflow"),
        (changed(512 + 11, &[1]), 2, "over the limit"),
        (changed(512 + 17, &[1]), 2, "unknown flags"),
        (gzip, 2, "gzip data is damaged"),
    ] {
        scratch.write("changed", bytes);
        scratch.run("iolog info changed").status(status).says(text);
        assert_ne!(scratch.run("iolog check changed").code, Some(0));
    }
}

#[test]
fn the_fatfs_recording_replays_to_an_identical_image_with_every_read_verified() {
    let scratch = scratch();
    fatfs_example::record(&scratch.path("log"), &scratch.path("fat.raw")).unwrap();
    let summary = scratch.ok("iolog replay log copy.raw --json").json();
    assert!(scratch.read("copy.raw") == scratch.read("fat.raw"));
    let reads = &scratch.ok("iolog info log --json").json()["requests"]["read"]["count"];
    assert!(reads.as_u64().unwrap() > 1000);
    assert_eq!((&summary["verified_reads"], &summary["mismatches"]), (reads, &0.into()));
    assert_eq!(scratch.ok("iolog verify log fat.raw --json").json()["unjudged_bytes"], 0);
}

#[test]
fn the_readmes_first_command_rebuilds_the_recorded_disk() {
    let readme = include_str!("../../../README.md");
    let arguments = readme
        .lines()
        .find_map(|line| line.strip_prefix("cargo run --release --bin iolog -- "))
        .unwrap();
    let scratch = scratch();
    std::os::unix::fs::symlink(env!("CARGO_MANIFEST_DIR"), scratch.path("tests")).unwrap();
    scratch.ok(&format!("iolog {arguments}")).says("29 verified, 0 mismatched");
    assert_eq!(
        scratch.sha256("disk.raw"),
        "0a6acfbd0934499cda8c9cd96153535fc904646276dc54483443b0feb338750e"
    );
}
