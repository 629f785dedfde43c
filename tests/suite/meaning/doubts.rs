//! What a recorder was unsure of stays in the log, and every command repeats it.

use iolog::{Logger, Mode, Request};
use iolog_tests::outside::has;
use serde_json::json;

use crate::support::{jsonl, scratch};

#[test]
fn every_command_repeats_a_doubt_even_from_outside_its_window() {
    let scratch = scratch();
    scratch.write(
        "text",
        jsonl(
            r#"header disk_size=1; start 1 write offset=0 data="eA=="; complete 1
        mark a; doubt text="odd\u001b"; mark b; doubt text="odd\u001b"; mark c"#,
        ),
    );
    scratch.ok("iolog convert text log");
    scratch.write("disk.raw", "x");
    for log in ["text", "log"] {
        for line in [
            "info LOG",
            "check LOG",
            "stats LOG --until mark:a",
            "lint LOG --until mark:a",
            "map LOG --until mark:a",
            "blame LOG 0 --until mark:a",
            "dump LOG --until mark:a",
            "report LOG -o page --force",
            "replay LOG disk.raw --until mark:a",
            "verify LOG disk.raw --until mark:a",
            "crash LOG --until mark:a -- true {}",
            "crash LOG --state STATE -o state.raw --force",
            "convert LOG before --force --until mark:a",
            "convert LOG after --force --from mark:c --payloads none",
            "shrink LOG -o small --force -- false {}",
            "info before",
            "info after",
            "info small",
        ] {
            let state = || {
                scratch.ok("iolog crash log --at end -j 1 -- sh -c 'echo $IOLOG_STATE >state' {}");
                String::from_utf8(scratch.read("state")).unwrap()
            };
            let line =
                if line.contains("STATE") { line.replace("STATE", &state()) } else { line.into() };
            let told = scratch.ok(&format!("iolog {}", line.replace("LOG", log))).stderr;
            assert_eq!(
                told.matches("the recording is in doubt: odd\\u{1b}").count(),
                1,
                "{line}: {told}"
            );
        }
        for line in [
            "info LOG --json",
            "check LOG --json",
            "lint LOG --json",
            "crash LOG --json -- true {}",
        ] {
            let result = scratch.ok(&format!("iolog {}", line.replace("LOG", log))).json();
            assert_eq!(result["doubts"], json!(["odd\u{1b}"]), "{line}");
        }
    }
    assert!(String::from_utf8(scratch.read("page")).unwrap().contains(r#""doubts":["odd"#));
    scratch.run("iolog crash log -- false {}").status(2).says("in doubt");
}

#[test]
fn a_loggers_error_outlives_the_frames_before_it() {
    let scratch = scratch();
    let rotated =
        Logger::builder().mode(Mode::Direct).rotate(4096, 2).create(scratch.path("rotated"));
    let ring = Logger::builder().mode(Mode::Ring).buffer_bytes(4096).create(scratch.path("ring"));
    for (logger, name) in [(rotated.unwrap(), "rotated"), (ring.unwrap(), "ring.2")] {
        logger.complete(logger.start(Request::read(u64::MAX, 2)), Ok(()));
        logger.commit().unwrap_err();
        (0..2000).for_each(|_| logger.complete(logger.start(Request::flush()), Ok(())));
        logger.close().unwrap_err();
        scratch
            .ok(&format!("iolog stats {name}"))
            .says("in doubt: the logger reported: a request was not logged");
    }
}

#[test]
fn a_recording_that_never_began_cannot_pass_a_crash_test() {
    let scratch = scratch();
    scratch.write("disk.raw", [0; 512]);
    scratch.ok("iolog record disk.raw -o idle -- true");
    scratch.ok("iolog crash idle -- true {}").says("in doubt: the command never connected");
    if has(&["/dev/fuse", "root", "setpriv"]) {
        // Without this right, the mount fails once the log has been made.
        let record =
            "setpriv --bounding-set -sys_admin iolog record disk.raw --mount dir -o log -- true";
        scratch.run(record).status(2).says("cannot mount");
        scratch.run("iolog crash log -- true {}").status(2).says("the recording failed");
    }
}
