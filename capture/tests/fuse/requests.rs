//! What each system call becomes.

use std::fs::{self, File};
use std::io::{self, ErrorKind, IoSlice, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::sync::Arc;

use iolog::{Body, Logger, Op, Reader, Source};
use iolog_capture::Origins;
use iolog_capture::fuse::Mount;
use rustix::fs::{FallocateFlags, SeekFrom, fallocate, seek};
use rustix::io::{Errno, ReadWriteFlags, pwritev2};

use crate::rig::{MIB, Rig, Spy, lacks};

const KEEP: FallocateFlags = FallocateFlags::KEEP_SIZE;
const PUNCH: FallocateFlags = FallocateFlags::PUNCH_HOLE.union(KEEP);

#[test]
fn no_call_is_cached_or_merged_and_a_close_is_no_flush() {
    if lacks(&[]) {
        return;
    }
    let rig = Rig::new(MIB);
    let mut file = rig.open();
    file.write_all(b"ab").unwrap();
    file.write_all(b"cd").unwrap();
    for _ in 0..2 {
        let mut data = [0; 4];
        file.read_exact_at(&mut data, 0).unwrap();
        assert_eq!(&data, b"abcd");
    }
    file.sync_data().unwrap();
    file.sync_all().unwrap();
    drop(file);
    rig.mount.unmount().unwrap();
    let expected = ["write 0+2", "write 2+2", "read 0+4", "read 0+4", "flush", "flush"];
    assert_eq!(rig.spy.requests(), expected);
    let flags =
        Vec::from_iter(rig.spy.flags().iter().map(|flags| (flags.asynchronous, flags.origin)));
    assert_eq!(flags, [(true, None); 6]);
}

#[test]
fn synchronous_writes_are_fua_and_flush_nothing() {
    if lacks(&[]) {
        return;
    }
    let rig = Rig::new(512);
    for flag in [libc::O_DSYNC, libc::O_SYNC, libc::O_DSYNC | libc::O_DIRECT] {
        let file = File::options().write(true).custom_flags(flag).open(rig.mount.path()).unwrap();
        file.write_all_at(&[1; 512], 0).unwrap();
    }
    let file = rig.open();
    for flag in [ReadWriteFlags::DSYNC, ReadWriteFlags::SYNC, ReadWriteFlags::empty()] {
        pwritev2(&file, &[IoSlice::new(b"x")], 512, flag).unwrap();
    }
    let requests = rig.spy.requests();
    assert_eq!(requests[..3], ["write 0+512 fua"; 3]);
    assert_eq!(
        requests[3..],
        ["resize to 513", "write 512+1 fua", "write 512+1 fua", "write 512+1"]
    );
}

#[test]
fn the_end_moves() {
    if lacks(&[]) {
        return;
    }
    let rig = Rig::new(100);
    let file = rig.open();
    assert_eq!(file.read_at(&mut [0; 64], 90).unwrap(), 10);
    assert_eq!(file.read_at(&mut [0; 64], 100).unwrap(), 0);
    file.write_all_at(b"end", 200).unwrap();
    assert_eq!(file.metadata().unwrap().len(), 203);
    file.set_len(50).unwrap();
    File::options().append(true).open(rig.mount.path()).unwrap().write_all(b"!").unwrap();
    File::create(rig.mount.path()).unwrap();
    let expected = [
        "read 90+10",
        "resize to 203",
        "write 200+3",
        "resize to 50",
        "resize to 51",
        "write 50+1",
        "resize to 0",
    ];
    assert_eq!(rig.spy.requests(), expected);
}

#[test]
fn fallocate_follows_keep_size() {
    if lacks(&[]) {
        return;
    }
    let rig = Rig::new(1000);
    let file = rig.open();
    fallocate(&file, PUNCH, 900, 500).unwrap();
    fallocate(&file, PUNCH, 1000, 500).unwrap();
    fallocate(&file, FallocateFlags::ZERO_RANGE | KEEP, 800, 500).unwrap();
    fallocate(&file, KEEP, 0, 5000).unwrap();
    fallocate(&file, FallocateFlags::empty(), 0, 500).unwrap();
    fallocate(&file, FallocateFlags::ZERO_RANGE, 800, 500).unwrap();
    fallocate(&file, FallocateFlags::empty(), 0, 2000).unwrap();
    assert_eq!(fallocate(&file, FallocateFlags::COLLAPSE_RANGE, 0, 512), Err(Errno::OPNOTSUPP));
    let expected = [
        "write_zeroes 900+100 unmap",
        "write_zeroes 800+200",
        "resize to 1300",
        "write_zeroes 800+500",
        "resize to 2000",
    ];
    assert_eq!(rig.spy.requests(), expected);
}

#[test]
fn a_punch_can_be_a_discard() {
    if lacks(&[]) {
        return;
    }
    let rig = Rig::with(Spy::new(MIB), Mount::options().punch_is_discard(true));
    fallocate(rig.open(), PUNCH, 4096, 8192).unwrap();
    fallocate(rig.open(), FallocateFlags::ZERO_RANGE, 0, 512).unwrap();
    assert_eq!(rig.spy.requests(), ["discard 4096+8192", "write_zeroes 0+512"]);
}

#[test]
fn seeks_find_data_and_holes() {
    if lacks(&[]) {
        return;
    }
    let rig = Rig::new(4 * MIB);
    let file = rig.open();
    file.write_all_at(&vec![1; MIB as usize], MIB).unwrap();
    assert_eq!(seek(&file, SeekFrom::Data(0)), Ok(MIB));
    assert_eq!(seek(&file, SeekFrom::Data(MIB + 5)), Ok(MIB + 5));
    assert_eq!(seek(&file, SeekFrom::Data(2 * MIB)), Err(Errno::NXIO));
    assert_eq!(seek(&file, SeekFrom::Hole(7)), Ok(7));
    assert_eq!(seek(&file, SeekFrom::Hole(MIB)), Ok(2 * MIB));
    assert_eq!(seek(&file, SeekFrom::Hole(4 * MIB)), Err(Errno::NXIO));
    file.set_len(MIB + 9).unwrap();
    assert_eq!(seek(&file, SeekFrom::Hole(MIB)), Ok(MIB + 9));
}

#[test]
fn the_folder_holds_one_file_and_stays_so() {
    if lacks(&[]) {
        return;
    }
    let rig = Rig::with(Spy::new(MIB), Mount::options().file_name("a b.img"));
    let (path, folder) = (rig.mount.path(), rig.mount.path().parent().unwrap());
    let other = folder.join("other");
    let changes = [
        File::create(&other).map(drop),
        fs::create_dir(&other),
        fs::rename(path, &other),
        fs::remove_file(path),
    ];
    for change in changes {
        assert_eq!(change.unwrap_err().kind(), ErrorKind::PermissionDenied);
    }
    let names: Vec<_> = fs::read_dir(folder).unwrap().map(|e| e.unwrap().file_name()).collect();
    assert_eq!(names, ["a b.img"]);
}

#[test]
fn a_read_only_mount_refuses_writers() {
    if lacks(&[]) {
        return;
    }
    let rig = Rig::with(Spy::new(8), Mount::options().read_only(true));
    assert!(File::options().write(true).open(rig.mount.path()).is_err());
    assert_eq!(fs::read(rig.mount.path()).unwrap(), [0; 8]);
    assert_eq!(rig.spy.requests(), ["read 0+8"]);
}

#[test]
fn failures_and_panics_reach_the_caller_and_the_mount_goes_on() {
    if lacks(&[]) {
        return;
    }
    let spy = Spy::with_hook(MIB, |op| match op {
        Op::Write(extent) if extent.length_bytes == 1 => panic!("on purpose"),
        Op::Write(_) => Err(ErrorKind::StorageFull.into()),
        Op::Flush => Err(Errno::NOSYS.into()),
        _ => Ok(()),
    });
    let rig = Rig::with(spy, Mount::options());
    let file = rig.open();
    let errno = |result: io::Result<()>| Errno::from_io_error(&result.unwrap_err()).unwrap();
    // More often than there are threads to lose.
    for _ in 0..8 {
        assert_eq!(errno(file.write_all_at(b"1", 0)), Errno::IO);
        assert_eq!(errno(file.write_all_at(b"22", 0)), Errno::NOSPC);
        assert_eq!(errno(file.sync_all()), Errno::IO);
    }
    file.read_exact_at(&mut [0; 2], 0).unwrap();
    assert!(rig.warnings.lock().unwrap()[0].contains("panicked"));
}

#[test]
fn a_request_names_its_thread() {
    if lacks(&[]) {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("log");
    let logger = Logger::builder().create(&log).unwrap();
    let origins = Arc::new(Origins::new(logger.clone()));
    let rig = Rig::with(Spy::new(MIB), Mount::options().origins(origins));
    let file = rig.open();
    let writer = std::thread::Builder::new().name("the writer".into());
    writer.spawn(move || file.write_all_at(b"x", 0).unwrap()).unwrap().join().unwrap();
    logger.close().unwrap();

    let mut reader = Reader::open(&log).unwrap();
    let Body::Context(context) = reader.next_event().unwrap().unwrap().body else {
        panic!("no context");
    };
    assert_eq!(context.name.as_deref(), Some("the writer"));
    assert_eq!(context.pid, Some(std::process::id()));
    assert_eq!(rig.spy.flags()[0].origin, Some(context.id));
}
