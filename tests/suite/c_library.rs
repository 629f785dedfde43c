//! The C library, from an installed prefix.

use iolog::{Completion, Errno, Extent, Logger, Payload, Request};
use iolog_tests::c_library::{Linking, compile, install, shell};
use iolog_tests::outside::{can_run, has};
use iolog_tests::scratch::{Scratch, wait_for};
use rand::RngExt;

use crate::support::{rng, scratch};

const TESTS: &str =
    "c/main.c c/round_trip.c c/settings.c c/threads.c c/bad_input.c c/process.c -o tests";

fn installed(needs: &[&str]) -> Option<Scratch> {
    Some(scratch()).filter(|scratch| has(needs) && install(scratch))
}

fn run_tests(linking: Linking, runner: &str) {
    let Some(scratch) = installed(&[runner.split(' ').next().unwrap()]) else { return };
    compile(&scratch, &format!("-pedantic {TESTS}"), linking);
    let needs_library = scratch.ok("objdump -p tests").stdout.contains("libiolog.so.1");
    assert_eq!(needs_library, matches!(linking, Linking::Shared));
    shell(&scratch, &format!("{runner} ./tests")).status(0).says("all passed");
    scratch.ok("iolog check threads.log");
    scratch.ok("iolog dump ops.log").says("discard 512+1 1024+2");
}

/// Unlike AddressSanitizer, it sees into the library. A writer thread may still be ending at the exit.
const VALGRIND: &str = "valgrind -q --error-exitcode=9 --fair-sched=yes --leak-check=full \
    --show-leak-kinds=definite,indirect --errors-for-leak-kinds=definite,indirect";

#[test]
fn the_c_tests_pass_on_all_cores() {
    run_tests(Linking::Shared, "env");
}

#[test]
fn the_c_tests_are_clean_under_valgrind_with_the_shared_library() {
    run_tests(Linking::Shared, VALGRIND);
}

#[test]
fn the_c_tests_are_clean_under_valgrind_with_the_static_library() {
    run_tests(Linking::Static, VALGRIND);
}

#[test]
fn the_header_compiles_cleanly_and_both_libraries_export_just_its_calls() {
    let Some(scratch) = installed(&["c++"]) else { return };
    scratch.write(
        "use.c",
        "#include <iolog.h>\n#include <iolog.h>\nint main(void) { return iolog_destroy(NULL); }\n",
    );
    for compiler in ["cc -std=c99", "c++ -std=c++17 -x c++"] {
        let line =
            "-Wall -Wextra -pedantic -Werror use.c $(pkg-config --cflags --libs iolog); ./a.out";
        shell(&scratch, &format!("{compiler} {line}")).status(0);
    }
    let header = String::from_utf8(scratch.read(".local/include/iolog.h")).unwrap();
    let calls =
        header.lines().filter(|line| line.starts_with("int ") || line.starts_with("const char *"));
    let mut calls = Vec::from_iter(
        calls.map(|line| &line[line.find("iolog_").unwrap()..line.find('(').unwrap()]),
    );
    calls.sort_unstable();
    for library in ["--dynamic .local/lib/libiolog.so", ".local/lib/libiolog.a"] {
        let listed =
            scratch.ok(&format!("nm --extern-only --defined-only --just-symbols {library}")).stdout;
        let mut exported = Vec::from_iter(listed.lines());
        exported.sort_unstable();
        assert_eq!(exported, calls, "{library}");
    }
}

#[test]
fn no_request_allocates() {
    let Some(scratch) = installed(&[]) else { return };
    compile(&scratch, "-DCOUNTS_ALLOCATIONS c/cost.c", Linking::Shared);
    for payload in 0..3 {
        let allocations = shell(&scratch, &format!("./a.out {payload} 100000")).status(0).json()[1]
            .as_u64()
            .unwrap();
        // Its buffers grow to their size, and those of a writer that lags are made anew.
        assert!((1..25_000).contains(&allocations), "{allocations} with payload {payload}");
    }
}

fn with_examples(needs: &[&str]) -> Option<Scratch> {
    let scratch = installed(needs)?;
    can_run(scratch.run("pkg-config nbdkit").code == Some(0), "nbdkit's headers").then_some(())?;
    compile(&scratch, "-shared -fPIC capi/examples/nbdkit-plugin.c -o plugin.so", Linking::Static);
    compile(&scratch, "-pedantic capi/examples/replay.c -o replay", Linking::Static);
    Some(scratch)
}

#[track_caller]
fn assert_both_replay_to(scratch: &Scratch, image: &str) {
    scratch.ok("iolog replay log rust.raw --speed max");
    shell(scratch, "./replay log c.raw").status(0);
    assert_eq!(
        ["rust.raw", "c.raw"].map(|name| scratch.sha256(name)),
        [image; 2].map(|name| scratch.sha256(name))
    );
    scratch.ok("rm rust.raw c.raw");
}

#[test]
fn an_ext4_image_that_is_converted_through_the_plugin_replays_to_the_same_bytes() {
    let Some(scratch) = with_examples(&["nbdkit", "qemu-img", "qemu-io", "mke2fs"]) else { return };
    scratch.ok("mke2fs -q -t ext4 -d capi/ ext4.raw 32M");
    scratch.ok("truncate -s 32M served.raw");
    // As a daemon, so it forks.
    scratch.ok("nbdkit -U socket -P pid ./plugin.so served.raw log=log");
    wait_for("nbdkit", || std::fs::read(scratch.path("pid")).is_ok_and(|pid| pid.ends_with(b"\n")));
    let stop = iolog_tests::outside::Cleanup(&scratch, "sh -c 'kill $(cat pid)'".into());
    let uri = "nbd+unix:///?socket=socket";
    scratch.ok(&format!("qemu-io -f raw {uri} -c 'write -f 0 32M' -c 'discard 1M 1M' -c 'write -z 3M 1M' -c 'read 0 4k'"));
    scratch.ok(&format!("qemu-img convert -n -W -f raw -O raw ext4.raw {uri}"));
    drop(stop);
    wait_for("the log's end", || scratch.run("iolog check log").code == Some(0));
    assert_eq!(scratch.sha256("served.raw"), scratch.sha256("ext4.raw"));
    assert_both_replay_to(&scratch, "ext4.raw");
    scratch.run("nbdkit -U other ./plugin.so served.raw log=log").status(1).says("exists");
}

#[test]
fn the_c_replayer_agrees_with_iolog_replay_on_races_and_failures() {
    let Some(scratch) = with_examples(&[]) else { return };
    for seed in 0..10 {
        let builder =
            Logger::builder().write_payload(Payload::Data).disk_size_bytes(1 << 16).overwrite(true);
        let (logger, mut rng, mut open) =
            (builder.create(scratch.path("log")).unwrap(), rng(seed), Vec::new());
        for byte in 1..=100 {
            let extent = [Extent::new(rng.random_range(0..60_000), rng.random_range(2..5000))];
            let (data, kind) =
                (vec![byte; extent[0].length_bytes as usize], rng.random_range(0..6));
            let request = match kind {
                0 => Request::discard(&extent),
                1 => Request::write_zeroes(extent[0], false),
                _ => Request::write(extent[0].offset_bytes, &data),
            };
            open.push((logger.start(request), kind));
            let (ended, Some(_)) = (rng.random_range(0..6), open.get(3)) else { continue };
            let (token, kind) = open.swap_remove(rng.random_range(0..4));
            match ended {
                0 => drop(token),
                1 => logger.complete(token, Err(Errno::EIO)),
                2 if kind > 0 => {
                    logger.complete_with(token, Completion::new(Ok(())).transferred(1))
                }
                _ => logger.complete(token, Ok(())),
            }
        }
        logger.close().unwrap();
        assert_both_replay_to(&scratch, "rust.raw");
    }
}
