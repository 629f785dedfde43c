//! The analyses beside blkparse and btt, and on recordings of real programs.

use std::collections::{BTreeMap, HashMap};

use iolog_tests::outside::has;
use iolog_tests::scratch::Scratch;

use crate::support::scratch;

fn nanoseconds(seconds: &str) -> u64 {
    seconds.replace('.', "").parse().unwrap()
}

#[test]
fn counts_and_latencies_agree_with_blkparse_and_btt() {
    if !has(&["blkparse", "btt"]) {
        return;
    }
    let scratch = scratch();
    ["ext4.blktrace.0", "ext4.blktrace.1"].iter().for_each(|name| scratch.copy_data(name, name));
    let stats = scratch.ok("iolog stats ext4 --json").json();
    let listing = scratch.ok(r"blkparse -q -i ext4 -d merged -f '%a %d %T.%9t %S %N\n'").stdout;
    let (mut issued, mut done) = (HashMap::new(), BTreeMap::<_, (u64, Vec<u64>)>::new());
    for line in listing.lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        let [action @ ("D" | "C"), letters, time, sector, bytes] = words[..] else { continue };
        let key = match bytes {
            "0" if letters.starts_with('F') => ("flush", ""),
            "0" => continue,
            _ if letters.contains('D') => ("discard", sector),
            _ if letters.contains('W') => ("write", sector),
            _ => ("read", sector),
        };
        if action == "D" {
            issued.insert(key, nanoseconds(time));
        } else if let Some(began_ns) = issued.remove(&key) {
            let (all_bytes, latencies) = done.entry(key.0).or_default();
            *all_bytes += bytes.parse::<u64>().unwrap();
            latencies.push(nanoseconds(time) - began_ns);
        }
    }
    assert_eq!(done.len(), 4);
    for (op, (bytes, mut latencies)) in done {
        let (ours, count) = (&stats["requests"][op], latencies.len());
        assert_eq!([&ours["count"], &ours["bytes"]], [count as u64, bytes], "{op}");
        latencies.sort_unstable();
        let ours = |key: &str| ours["latency_ns"][key].as_f64().unwrap();
        assert_eq!([ours("min"), ours("max")], [latencies[0] as f64, latencies[count - 1] as f64]);
        assert!((ours("mean") - latencies.iter().sum::<u64>() as f64 / count as f64).abs() < 0.01);
        for (key, percent) in [("p50", 50), ("p90", 90), ("p99", 99)] {
            let theirs = latencies[(count * percent).div_ceil(100) - 1] as f64;
            assert!((ours(key) / theirs - 1.0).abs() <= 0.001, "{op} {key}");
        }
    }

    // btt leaves out flushes, and counts a merged request once for each of its parts, so only its
    // extremes are those of requests.
    let summary = scratch.ok("btt -i merged").stdout;
    let line = summary.lines().find(|line| line.starts_with("D2C ")).unwrap();
    let theirs: Vec<_> = line.split_whitespace().skip(1).map(nanoseconds).collect();
    let ours = |key| {
        ["read", "write", "discard"]
            .map(|op| stats["requests"][op]["latency_ns"][key].as_u64().unwrap())
    };
    assert_eq!(
        [ours("min").iter().min(), ours("max").iter().max()],
        [Some(&theirs[0]), Some(&theirs[2])]
    );
}

#[track_caller]
fn assert_records_clean(scratch: &Scratch, arguments: &str) {
    scratch.ok(&format!("iolog record disk.raw -o log --size 32M {arguments}"));
    scratch.ok("iolog convert log digests --payloads digest");
    for log in ["log", "digests"] {
        let lint = scratch.ok(&format!("iolog lint {log} --json")).json();
        assert!(lint["errors"] == 0 && lint["judged_bytes"].as_u64() > Some(0), "{lint}");
    }
}

#[test]
fn lint_finds_no_error_in_fio() {
    if has(&["fio"]) {
        let job = "--thread --ioengine=nbd --uri={} --iodepth=16 --bsrange=512-64k --size=8M";
        assert_records_clean(
            &scratch(),
            &format!("-- fio --name=job {job} --rw=randwrite --verify=crc32c"),
        );
    }
}

#[test]
fn lint_finds_no_error_in_qemu_writing_qcow2() {
    if has(&["qemu-img", "qemu-io"]) {
        let scratch = scratch();
        scratch.ok("qemu-img create -f qcow2 disk.raw 16M");
        scratch.ok("truncate -s 32M disk.raw");
        let script = r#"qemu-io -f qcow2 -d unmap "$1" -c 'aio_write -P 1 0 1M' -c 'aio_write -P 2 2M 70k' \
            -c aio_flush -c 'discard 0 128k' -c 'write -z 256k 64k' -c 'read -P 2 2M 70k'
            qemu-img check -f qcow2 "$1""#;
        scratch.write("script", script);
        assert_records_clean(&scratch, "--image-format raw -- sh -e script {}");
    }
}

#[test]
fn lint_finds_no_error_in_ext4() {
    let scratch = scratch();
    for name in ["ext4.blktrace.0", "ext4.logwrites.gz"] {
        let log = iolog_tests::scratch::data(name);
        assert_eq!(
            scratch.ok(&format!("iolog lint '{}' --json", log.display())).json()["errors"],
            0
        );
    }
    if has(&["root", "/dev/fuse", "/dev/loop-control", "mkfs.ext4", "sqlite3", "fstrim"]) {
        scratch.copy_data("ext4-workload.sh", "script");
        assert_records_clean(&scratch, "--mount dir --punch-as-discard -- sh script {} iolog");
    }
}
