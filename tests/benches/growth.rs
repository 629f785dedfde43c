//! Every command on a log of a disk and of a folder, and on one that is ten times as long, as a Markdown table.
//!
//! Name parts to run only those: disk, folder.

use std::fmt::Write;

use iolog_tests::figures::{is_benchmark, is_chosen};
use iolog_tests::growth::{Cost, MAX_SLOWDOWN, cost};
use iolog_tests::outside::has;
use iolog_tests::scratch::Scratch;

/// In this order, since later ones use what earlier ones made. `{size}` is the number of requests.
const DISK: &[&str] = &[
    "generate -o log --requests {size} --size 64MiB --lengths 512 --mix read=3,write=6,flush=1 --depth 4",
    "replay log disk.raw --speed max --skip flush",
    "record copy.raw --size 64MiB -o again.log -- iolog replay log {} --speed max",
    "verify log disk.raw",
    "map log --count",
    "blame log 1M+4k",
    "diff log again.log",
    "merge again.log twin.log -o both.log",
    "shrink log -o small.log -- false {}",
];
const FOLDER: &[&str] = &[
    "convert calls.jsonl log",
    "replay log tree/ --speed max",
    "record copy/ -o again.log --trace -- sh -c 'cd $0; for n in $(seq $(({size}/20))); do echo $n >$((n%1000)); done' {}",
    "verify log tree/",
    "stats log --by path",
    "blame log 7",
    "map log --device 7",
    "shrink log -o small.log -- false {}",
];
const BOTH: &[&str] = &[
    "info log",
    "check log",
    "dump log --op discard",
    "convert log log.jsonl",
    "stats log",
    "lint log",
    "report log -o page.html",
    "serve log --at end -- true {}",
    "bisect log -- true {}",
    "crash log --at end --max-states 10 -- true {}",
];

/// Replaces 1,000 files over and over, each time with five calls.
fn write_calls(scratch: &Scratch, count: u64) {
    let mut text = String::from(
        r#"{"event":"header","ordering":"paired","write_payload":"data","folder":true}
{"event":"base","op":"chmod","object":0,"path":".","mode":"755"}
"#,
    );
    for object in 1..=count / 5 {
        let (id, name) = (5 * object, object % 1000);
        let name_op =
            |id: u64, fields: String| format!(r#"{{"event":"name","id":{id},{fields},"error":0}}"#);
        let request = |id: u64, fields: String| {
            format!(
                "{{\"event\":\"start\",\"id\":{id},{fields}}}\n{{\"event\":\"complete\",\"id\":{id},\"error\":0}}"
            )
        };
        let calls = [
            name_op(id, format!(r#""op":"create","object":{object},"path":"new","mode":"644""#)),
            request(
                id + 1,
                format!(
                    r#""op":"write","object":{object},"offset":0,"length":6,"data":"{object:08}""#
                ),
            ),
            request(id + 2, format!(r#""op":"flush","object":{object}"#)),
            name_op(id + 3, format!(r#""op":"rename","path":"new","to":"{name}""#)),
            request(id + 4, r#""op":"flush","object":0"#.into()),
        ];
        writeln!(text, "{}", calls.join("\n")).unwrap();
    }
    scratch.write("calls.jsonl", text);
}

fn costs(commands: &[&str], size: u64, is_folder: bool) -> Vec<Cost> {
    let scratch = Scratch::new("/dev/shm", env!("CARGO_BIN_EXE_iolog-under-test"));
    if is_folder {
        write_calls(&scratch, size);
        scratch.ok("mkdir copy");
    }
    scratch.ok("ln -s again.log twin.log");
    let run = |command: &&str| {
        let (cost, run) =
            cost(&scratch, &format!("iolog {}", command.replace("{size}", &size.to_string())));
        assert!(matches!(run.code, Some(0 | 1)), "{command}: {}", run.stderr);
        cost
    };
    commands.iter().map(run).collect()
}

fn main() {
    if !is_benchmark() || !has(&["time"]) {
        return;
    }
    println!("| Log | Command | Seconds | Growth for each request | MiB |\n|---|---|---|---|---|");
    for (kind, own, size) in [("disk", DISK, 100_000), ("folder", FOLDER, 50_000)] {
        let commands = if is_chosen(kind) { [own, BOTH].concat() } else { continue };
        let [short, long] = [size, 10 * size].map(|size| costs(&commands, size, kind == "folder"));
        for ((command, short), long) in commands.iter().zip(short).zip(long) {
            let growth = long.seconds / short.seconds / 10.0;
            println!(
                "| {kind} | `{}` | {:.2}, {:.2} | {growth:.2}{} | {:.0}, {:.0} |",
                command.split(' ').next().unwrap(),
                short.seconds,
                long.seconds,
                if growth > MAX_SLOWDOWN { ", **missed**" } else { "" },
                short.peak_mib,
                long.peak_mib,
            );
        }
    }
}
