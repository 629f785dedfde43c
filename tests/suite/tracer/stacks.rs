//! Who issued a request: stacks and registers, from the tracer and from the library.

use std::collections::BTreeSet;
use std::sync::Arc;

use iolog::{Disk, Flags, Frame, Logged, Logger, MemDisk, Module, Registers, Request, limits};
use iolog_tests::outside::has;
use iolog_tests::scratch::{Scratch, data};
use serde_json::Value;

use crate::support::scratch;
use crate::tracer::support::events;

const BUILD: &str = "cc -O2 -g -fomit-frame-pointer store.c";

fn recorded(flags: &str, options: &str) -> Option<Scratch> {
    has(&["cc"]).then(|| {
        let scratch = scratch();
        scratch.copy_data("traced/store.c", "store.c");
        scratch.ok(&format!("{BUILD} -o store {flags}"));
        scratch.ok(&format!("{BUILD} -o plugin.so -DPLUGIN -shared -fPIC"));
        scratch.ok(&format!(
            "iolog record disk.raw --size 64k -o log {options} --trace -- ./store {{}} ./plugin.so"
        ));
        scratch
    })
}

fn line_of(tag: &str) -> usize {
    let source = std::fs::read_to_string(data("traced/store.c")).unwrap();
    1 + source.lines().position(|line| line.ends_with(&format!("/* {tag} */"))).unwrap()
}

fn site(scratch: &Scratch, arguments: &str) -> Value {
    scratch.ok(&format!("iolog blame {arguments} --json")).json()["history"][0]["stack"]["site"]
        .clone()
}

#[test]
fn blame_names_the_function_and_line_in_an_optimised_program() {
    for flags in ["", "-no-pie", "-static -DALONE", "-Wl,--build-id=none", "-gz"] {
        let Some(scratch) = recorded(flags, "--sample stack") else { return };
        for (offset, function, tag) in
            [(4608, "write_record", "record"), (0, "put_header", "header")]
        {
            let site = site(&scratch, &format!("log {offset}"));
            assert_eq!(
                (&site["function"], &site["line"]),
                (&function.into(), &line_of(tag).into()),
                "{flags}"
            );
        }
        let caller =
            format!("from commit at {}:{}", scratch.path("store.c").display(), line_of("loop"));
        scratch.ok("iolog blame log 4096").says(&caller).says("from main at");
    }
}

#[test]
fn a_stack_ends_where_its_tables_do() {
    let Some(scratch) = recorded("-fno-asynchronous-unwind-tables -g0", "--sample stack") else {
        return;
    };
    let stack = scratch.ok("iolog blame log 4096 --json").json()["history"][0]["stack"].clone();
    assert_eq!(stack["calls"].as_array().unwrap().last().unwrap()["function"], "write_record");
}

#[test]
fn every_analysis_shows_the_code_and_each_stack_is_stored_once() {
    let Some(scratch) = recorded("", "--sample regs,stack") else { return };
    let stacks = events(&scratch, "stack");
    assert_eq!(
        BTreeSet::from_iter(stacks.iter().map(|stack| stack["frames"].to_string())).len(),
        stacks.len()
    );
    assert_eq!(site(&scratch, "log 8192")["function"], "from_plugin");
    let mappings = events(&scratch, "context").last().unwrap()["mappings"].clone();
    let plugin = mappings
        .as_array()
        .unwrap()
        .iter()
        .find(|mapping| mapping["path"].to_string().contains("plugin.so"));
    assert_eq!(plugin.unwrap()["build_id"].as_str().unwrap().len(), 40);

    scratch.ok("iolog lint log").says("in write_record at");
    let groups = scratch.ok("iolog stats log --by site --json").json()["groups"].clone();
    assert!(groups[0]["name"].as_str().unwrap().starts_with("write_record at"), "{groups}");
    assert_eq!(
        (&groups[0]["requests"]["write"]["count"], groups.as_array().unwrap().len()),
        (&3.into(), 3)
    );
    scratch.ok("iolog stats log --by stack").says("< commit at");
    let checker = "-- sh -c '! grep -qa H {} || grep -qa R {}'";
    scratch
        .run(&format!("iolog crash log {checker}"))
        .status(1)
        .says("issued in      write_record at");
    let failures = scratch.run(&format!("iolog crash log --json {checker}")).status(1).json();
    assert_eq!(failures["failures"][0]["requests"][0]["stack"]["site"]["function"], "write_record");

    // Nothing is lost in JSON Lines, a cut or a shrink.
    scratch.ok("iolog convert log log.jsonl");
    scratch.ok("iolog convert log.jsonl again.log");
    assert_eq!(
        scratch.ok("iolog dump again.log --json").stdout,
        scratch.ok("iolog dump log --json").stdout
    );
    let last = scratch.ok("iolog blame log 5120 --json").json()["history"][0]["event"].clone();
    scratch.ok(&format!("iolog convert log cut.log --from event:{last}"));
    scratch
        .ok("iolog shrink log -o small.log -- sh -c '$IOLOG blame {} 5120 | grep -q no.request'");
    for log in ["cut.log", "small.log"] {
        assert_eq!(site(&scratch, &format!("{log} 5120"))["function"], "write_record");
    }
}

#[test]
fn registers_are_those_of_the_call_and_nothing_is_kept_unasked() {
    let Some(scratch) = recorded("", "--sample regs --regs r10,rdx,rax") else { return };
    // The call's number, its length and its offset.
    let wanted = serde_json::json!({"r10": "0x1000", "rax": "0x12", "rdx": "0x1"});
    assert_eq!(events(&scratch, "start")[0]["registers"], wanted);
    scratch.ok("iolog convert log bare.log --payloads none");
    assert!(!scratch.ok("iolog dump bare.log --json").stdout.contains("registers"));
    scratch.ok("iolog record disk.raw -o log --force --trace -- ./store {}");
    let dump = scratch.ok("iolog dump log --json").stdout;
    assert!(dump.contains("write") && !dump.contains("registers") && !dump.contains("\"stack\""));
}

#[test]
fn a_rebuilt_program_gives_no_names_rather_than_wrong_ones() {
    let Some(scratch) = recorded("", "--sample stack") else { return };
    scratch.ok("sh -c 'mkdir kept; mv store kept'");
    scratch.ok("iolog blame log 0").says("not here");
    scratch.ok("cc -g store.c -o store");
    let site = site(&scratch, "log 0");
    assert!(
        site["function"].is_null() && site["problem"].to_string().contains("rebuilt"),
        "{site}"
    );
    scratch.ok("sh -c 'IOLOG_SYMBOLS=kept $IOLOG blame log 0'").says("in put_header at");
}

#[inline(never)]
fn store_superblock(disk: &dyn Disk) -> u32 {
    (disk.write_at(512, b"super", Flags::NONE).unwrap(), line!()).1
}

#[test]
fn the_library_attaches_the_stack_of_its_caller() {
    let scratch = scratch();
    let logger = Logger::builder().stacks(true).create(scratch.path("log")).unwrap();
    let disk = Logged::new(MemDisk::new(4096), logger.clone());
    let line = store_superblock(&disk);
    logger.close().unwrap();
    let site = site(&scratch, "log 512");
    assert!(site["function"].as_str().unwrap().ends_with("store_superblock"), "{site}");
    assert_eq!(site["line"], line);
}

#[test]
fn every_start_finds_its_stack_however_many_there_are_and_in_any_segment() {
    let scratch = scratch();
    let logger = Logger::builder().rotate(256 << 10, 2).create(scratch.path("log")).unwrap();
    let module = Arc::new(Module::new("/nowhere/\x1b[2Jprogram", None));
    // The first comes back after all the others.
    for (offset_bytes, address) in (0..).zip((0..2 * limits::LIVE_STACKS).chain([0, 32_000])) {
        let stack = [Frame::new(Arc::clone(&module), address)];
        let token =
            logger.start_sampled(Request::write(offset_bytes, b"x"), &stack, Registers::default());
        logger.complete(token, Ok(()));
    }
    logger.close().unwrap();
    assert_eq!(site(&scratch, "log 32768")["address"], "0x0");
    assert_eq!(site(&scratch, "log 32769")["address"], "0x7d00");
    assert!(!scratch.ok("iolog blame log 32768").says("program+0x0").stdout.contains('\x1b'));
}
