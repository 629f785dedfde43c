//! Random histories give the same image and no false mismatch on every engine, depth and target.

use std::path::Path;

use iolog::{Disk, FileDisk, MemDisk};
use iolog_formats::Image;
use iolog_replay::{Engine, Options, Pace, Speed, Target};
use iolog_tests::history::{History, Shape};
use iolog_tests::outside::{can_run, has, loop_device, nbd_server};
use iolog_tests::scratch::Scratch;

use crate::logging::disks::contents;
use crate::support::{prepare, scratch};

const DEPTHS: [usize; 4] = [1, 2, 7, 64];
const ANY_BYTE: Shape = Shape { size_bytes: 1 << 17, unit_bytes: 1, requests: 250, resizes: true };
const SECTORS: Shape = Shape { unit_bytes: 512, ..ANY_BYTE };
const FIXED: Shape = Shape { resizes: false, ..ANY_BYTE };

/// Those that work on a file here.
pub(crate) fn engines(scratch: &Scratch) -> Vec<Engine> {
    let file = FileDisk::create(scratch.path("probe"), 0).unwrap();
    let works = prepare("{\"event\":\"header\"}", true, Options::new().engine(Engine::IoUring))
        .unwrap()
        .onto(Target::file(&file))
        .is_ok();
    let uring = can_run(works, "io_uring for part of it").then_some(Engine::IoUring);
    [Engine::Auto, Engine::Sync, Engine::Threads].into_iter().chain(uring).collect()
}

/// Calls `replay` with a new history for each engine and depth, `rounds` times over. It is given a
/// function that replays onto a blank target and checks the image that it then reads.
fn for_each_setting(
    engines: &[Engine],
    shape: Shape,
    rounds: usize,
    mut replay: impl FnMut(&History, &mut dyn FnMut(Target<'_>, &dyn Fn() -> Vec<u8>)),
) {
    let settings = engines.iter().flat_map(|&engine| DEPTHS.map(|depth| (engine, depth)));
    let (mut verified, mut races, mut runs) = (0, 0, 0);
    for (seed, (engine, depth)) in (0..).zip(std::iter::repeat_n(settings, rounds).flatten()) {
        let history = History::new(seed, shape);
        let pace =
            [Pace::Max, Pace::Schedule(Speed::RECORDED), Pace::ClosedLoop(Some(Speed::RECORDED))]
                [seed as usize % 3];
        replay(&history, &mut |target, image| {
            let options = Options::new().engine(engine).depth(depth).pace(pace);
            let summary = prepare(history.log.clone(), seed % 5 != 0, options)
                .unwrap()
                .onto(target)
                .unwrap()
                .run()
                .unwrap();
            let setting = format!("seed {seed}, {engine}, depth {depth}");
            assert!(summary.is_faithful(), "{setting}: {summary:?}");
            assert_eq!(
                (summary.requests, summary.skipped_failed),
                (shape.requests - history.failed, history.failed)
            );
            assert!(image() == history.image, "{setting}");
            (verified, races, runs) =
                (verified + summary.verified_reads, races + summary.races, runs + 1);
        });
    }
    assert!(
        verified > 10 * runs && races > 10 * runs,
        "{verified} verified and {races} races in {runs} runs"
    );
}

fn blank(path: &Path, shape: Shape) {
    std::fs::File::create(path).unwrap().set_len(shape.size_bytes).unwrap();
}

#[test]
fn in_memory() {
    for_each_setting(&[Engine::Sync, Engine::Threads], ANY_BYTE, 30, |_, check| {
        let disk = MemDisk::new(ANY_BYTE.size_bytes);
        check(Target::disk(&disk), &|| contents(&disk));
    });
}

#[test]
fn on_a_file() {
    let scratch = scratch();
    for_each_setting(&engines(&scratch), ANY_BYTE, 2, |_, check| {
        blank(&scratch.path("disk"), ANY_BYTE);
        let file = FileDisk::open(scratch.path("disk")).unwrap();
        check(Target::file(&file), &|| scratch.read("disk"));
    });
}

#[test]
fn on_a_file_with_direct_io() {
    let scratch = Scratch::new(env!("CARGO_TARGET_TMPDIR"), env!("CARGO_BIN_EXE_iolog-under-test"));
    let (path, direct) = (scratch.path("disk"), FileDisk::options().direct(true));
    let alignment_bytes = direct.create(&path, 0).map(|file| file.alignment_bytes());
    if !can_run(alignment_bytes.is_ok(), "a file system with direct I/O") {
        return;
    }
    let shape = Shape { unit_bytes: alignment_bytes.unwrap().into(), ..ANY_BYTE };
    for_each_setting(&engines(&scratch), shape, 1, |_, check| {
        blank(&path, shape);
        check(Target::file(&direct.open(&path).unwrap()), &|| scratch.read("disk"));
    });
    scratch.write("log", History::new(1, ANY_BYTE).log);
    scratch
        .run("iolog replay log new.raw --direct")
        .status(2)
        .says("takes only multiples of")
        .says("--align");
    assert!(!scratch.path("new.raw").exists());
    scratch.ok("iolog replay log new.raw --direct --align 4k --wrap");
}

#[test]
fn on_a_block_device() {
    if !has(&["root", "/dev/loop-control", "losetup"]) {
        return;
    }
    let scratch = scratch();
    blank(&scratch.path("backing"), FIXED);
    let ((device, _attached), engines) = (loop_device(&scratch, "backing"), engines(&scratch));
    for (direct, shape) in [(false, FIXED), (true, Shape { unit_bytes: 512, ..FIXED })] {
        for_each_setting(&engines, shape, 1, |_, check| {
            let (cached, all) =
                (FileDisk::open(&device).unwrap(), iolog::Extent::new(0, shape.size_bytes));
            cached.write_at(0, &vec![1; shape.size_bytes as usize], iolog::Flags::FUA).unwrap();
            cached.discard(&[all], iolog::Flags::FUA).unwrap();
            let backing = FileDisk::open(scratch.path("backing")).unwrap();
            assert_eq!(backing.find_data(all).unwrap(), None, "the discard was a real one");
            let file = FileDisk::options().direct(direct).open(&device).unwrap();
            check(Target::file(&file), &|| contents(&cached));
        });
    }
}

#[test]
fn on_qcow2_which_qemu_accepts() {
    let (scratch, has_qemu) = (scratch(), has(&["qemu-img"]));
    for shape in [SECTORS, FIXED] {
        for_each_setting(
            &[Engine::Sync, Engine::Threads],
            Shape { size_bytes: 1 << 18, ..shape },
            2,
            |history, check| {
                let image = Image::options().create(&scratch.path("disk.qcow2"), 1 << 18).unwrap();
                check(Target::disk(&image), &|| contents(&image));
                image.close().unwrap();
                if has_qemu {
                    scratch.write("expected.raw", &history.image);
                    scratch.ok("qemu-img check disk.qcow2");
                    scratch
                        .ok("qemu-img compare -f qcow2 -F raw disk.qcow2 expected.raw")
                        .says("identical");
                }
                std::fs::remove_file(scratch.path("disk.qcow2")).unwrap();
            },
        );
    }
}

#[test]
fn on_nbd_servers() {
    if !has(&["nbdkit", "qemu-nbd"]) {
        return;
    }
    let scratch = scratch();
    for server in ["nbdkit -f -U {} memory 128K", "qemu-nbd -f raw --discard=unmap -k {} disk.raw"]
    {
        for_each_setting(&[Engine::Sync, Engine::Threads], FIXED, 1, |_, check| {
            blank(&scratch.path("disk.raw"), FIXED);
            let (uri, _server) = nbd_server(&scratch, server);
            let image = Image::options().open(uri.as_ref()).unwrap();
            check(Target::disk(&image).can_resize(false), &|| contents(&image));
        });
    }
}
