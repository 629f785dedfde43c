//! Other people's traces keep all their devices.

use iolog_tests::outside::has;
use iolog_tests::scratch::Scratch;
use serde_json::Value;

use crate::support::scratch;

/// What a disk's requests are, apart from their ids and the moment from which times count.
fn requests(scratch: &Scratch, log: &str) -> Vec<String> {
    let lines = scratch.ok(&format!("iolog dump {log} --json")).json_lines();
    let keys = |line: &Value| {
        ["event", "op", "offset", "length", "ranges", "fua", "error"]
            .map(|key| line[key].to_string())
            .join(" ")
    };
    lines
        .iter()
        .filter(|line| line["event"] == "start" || line["event"] == "complete")
        .map(keys)
        .collect()
}

#[test]
fn a_blktrace_of_two_devices_replays_to_two_targets() {
    let scratch = scratch();
    // The real trace once more, as that of another device with the very same sectors.
    for cpu in 0..2 {
        scratch.copy_data(&format!("ext4.blktrace.{cpu}"), &format!("one.blktrace.{cpu}"));
        let (mut records, mut at) = (scratch.read(&format!("one.blktrace.{cpu}")), 0);
        while at < records.len() {
            records[at + 36..at + 40].copy_from_slice(&(8u32 << 20 | 16).to_le_bytes());
            at += 48 + usize::from(u16::from_le_bytes([records[at + 46], records[at + 47]]));
        }
        scratch.write(&format!("two.blktrace.{cpu}"), records);
    }
    if !has(&["blkparse"]) {
        return;
    }
    scratch.ok("blkparse -i one -i two -d both.bin -o both.txt");
    scratch.ok("iolog replay one alone.raw --fill zero --speed max");
    let alone = requests(&scratch, "one");
    for trace in ["both.bin", "both.txt"] {
        let info = scratch.ok(&format!("iolog info {trace} --json")).json();
        assert_eq!([&info["gaps"], &info["unfinished"]], [0; 2], "{trace}");
        let names = Vec::from_iter(
            info["devices"].as_array().unwrap().iter().map(|disk| disk["name"].as_str().unwrap()),
        );
        assert!(names.len() == 2 && names.contains(&"8,16"), "{names:?}");
        scratch.ok(&format!("iolog convert {trace} both.log --force"));
        for name in &names {
            assert_eq!(
                requests(&scratch, &format!("both.log --device {name}")),
                alone,
                "{trace} {name}"
            );
        }
        let line = format!(
            "iolog replay {trace} --image {}={trace}.a --image {}={trace}.b --speed max --json",
            names[0], names[1]
        );
        assert_eq!(scratch.ok(&line).json()["requests"], alone.len());
        for image in ["a", "b"].map(|end| scratch.read(&format!("{trace}.{end}"))) {
            assert!(
                image.len() == scratch.read("alone.raw").len()
                    && image.iter().any(|&byte| byte != 0)
            );
        }
    }
}

#[test]
fn a_stacked_device_beside_a_real_one_is_read_at_its_own_level() {
    let scratch = scratch();
    let lines = [
        ("253,0", "Q", 100),
        ("8,0", "Q", 2148),
        ("8,0", "D", 2148),
        ("8,0", "C", 2148),
        ("253,0", "C", 100),
    ];
    let line = |(time, (device, step, sector)): (u32, &(&str, &str, u32))| {
        format!(
            "{device} 0 0 0.00000{time}000 7 {step} W {sector} + 8 [{}]\n",
            if *step == "C" { "0" } else { "dd" }
        )
    };
    scratch.write("trace", (0..).zip(&lines).map(line).collect::<String>());
    let dump = scratch.ok("iolog dump trace").says("the device 253,0 has no issue events");
    dump.says("#1 write 51200+4096 on 253,0")
        .says("#2 write 1099776+4096 on 8,0")
        .says("#1 write ok in 4.000us");
}

#[test]
fn each_text_format_keeps_a_device_that_first_shows_late() {
    let scratch = scratch();
    let rows = |row: fn(u32, &str) -> String| {
        String::from_iter((0..70_001).map(|at| row(at, if at < 70_000 { "a" } else { "b" })))
    };
    let nbdkit = |at: u32, name: &str| {
        let front = format!("2024-01-01 00:00:00.{at:06} connection={}", u32::from(name == "b"));
        let connect = if at.is_multiple_of(70_000) {
            format!("{front} Connect export={name} tls=0 size=0x1000\n")
        } else {
            String::new()
        };
        format!(
            "{connect}{front} Write id={at} offset=0x0 count=0x200 fua=0 ...\n{front} ...Write id={at} return=0\n"
        )
    };
    for text in [
        format!("fio version 3 iolog\n{}", rows(|at, name| format!("{at} {name} write 0 512\n"))),
        format!(
            "time_ns,device,op,offset,length\n{}",
            rows(|at, name| format!("{at},{name},write,0,512\n"))
        ),
        rows(nbdkit),
    ] {
        scratch.write("trace", text);
        scratch.ok("iolog convert trace log --force");
        for log in ["trace", "log"] {
            let stats = scratch.ok(&format!("iolog stats {log} --by device --json")).json();
            let group = |at: usize| {
                format!(
                    "{} {}",
                    stats["groups"][at]["name"], stats["groups"][at]["requests"]["write"]["count"]
                )
            };
            assert_eq!([group(0), group(1)], ["\"a\" 70000", "\"b\" 1"]);
            assert_eq!(stats["working_set"]["total_bytes"], 1024);
            for (name, count) in [("a", 70_000), ("b", 1)] {
                let info = scratch.ok(&format!("iolog info {log} --device {name} --json")).json();
                assert_eq!(info["requests"]["write"]["count"], count);
            }
            scratch
                .run(&format!("iolog map {log}"))
                .status(2)
                .says("a (70000 requests), b (1 request)");
        }
    }
}
