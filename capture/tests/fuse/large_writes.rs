//! Writes that the kernel cuts.

use std::fs::{self, File};
use std::io::{ErrorKind, IoSlice};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::sync::{Arc, Mutex};

use iolog::{Extent, Op};
use iolog_capture::fuse::Mount;
use rustix::io::pwritev;

use crate::rig::{MIB, Rig, Spy, lacks, noise, wait_until};

/// The most that one request holds.
fn request_bytes() -> u64 {
    let limit = fs::read_to_string("/proc/sys/fs/fuse/max_pages_limit");
    let pages = limit.map_or(256, |text| text.trim().parse().unwrap());
    (pages * rustix::param::page_size() as u64).min(16 * MIB)
}

/// Room for a buffer of `length_bytes` that begins `skew_bytes` into a page.
fn room(length_bytes: u64) -> Vec<u8> {
    noise(length_bytes, length_bytes + 2 * rustix::param::page_size() as u64)
}

fn skewed(room: &[u8], skew_bytes: usize, length_bytes: u64) -> &[u8] {
    let aligned = room.as_ptr().align_offset(rustix::param::page_size());
    &room[aligned + skew_bytes..][..length_bytes as usize]
}

/// Has too many buffers to be sure of, so its last 88 bytes wait.
fn write_in_doubt(file: &File) {
    let mut buffers = vec![IoSlice::new(&[]); 1024];
    buffers[0] = IoSlice::new(&[7; 600]);
    assert_eq!(pwritev(file, &buffers, 0), Ok(600));
}

#[test]
fn cuts_fall_between_sectors_and_all_is_written_on_return() {
    if lacks(&[]) {
        return;
    }
    let most = request_bytes();
    let cases = [
        (16, 0, 3 * most),
        (1, 512, most),
        (0, 77, 2 * most),
        (4095, 300, 2 * most + 5),
        // These fill their last request, and so look as if more would come.
        (16, 0, most - 16),
        (16, 0, 2 * most - 16),
    ];
    for (skew_bytes, offset_bytes, length_bytes) in cases {
        for flag in [0, libc::O_DSYNC] {
            let ends = Arc::<Mutex<Vec<u64>>>::default();
            let seen = ends.clone();
            let spy = Spy::with_hook(0, move |op| {
                seen.lock().unwrap().push(match op {
                    Op::Resize { size_bytes } => size_bytes,
                    _ => op.extents()[0].end_bytes(),
                });
                Ok(())
            });
            let rig = Rig::with(spy, Mount::options());
            let file = File::options().write(true).custom_flags(flag).open(rig.mount.path());
            let room = room(length_bytes);
            let data = skewed(&room, skew_bytes, length_bytes);
            assert_eq!(file.unwrap().write_at(data, offset_bytes).unwrap(), data.len());

            assert!(rig.spy.bytes(offset_bytes, length_bytes) == data);
            let requests = rig.spy.requests();
            let is_fair =
                |end: &u64| end.is_multiple_of(512) || *end == offset_bytes + length_bytes;
            let ends = ends.lock().unwrap();
            assert!(
                ends.contains(&(offset_bytes + length_bytes)) && ends.iter().all(is_fair),
                "{requests:?}"
            );
            let mut writes =
                requests.iter().filter(|request| request.starts_with("write")).peekable();
            assert!(writes.peek().is_some());
            assert!(writes.all(|write| write.ends_with("fua") == (flag != 0)), "{requests:?}");
        }
    }
}

#[test]
fn calls_that_meet_in_mid_sector_stay_apart() {
    if lacks(&[]) {
        return;
    }
    let length_bytes = request_bytes() - 16;
    let rig = Rig::new(32 * MIB);
    let (file, room) = (rig.open(), room(length_bytes));
    file.write_all_at(skewed(&room, 16, length_bytes), 0).unwrap();
    file.write_all_at(&[1; 16], length_bytes).unwrap();
    let expected = [format!("write 0+{length_bytes}"), format!("write {length_bytes}+16")];
    assert_eq!(rig.spy.requests(), expected);
}

#[test]
fn a_tail_in_doubt_goes_ahead_of_what_follows() {
    if lacks(&[]) {
        return;
    }
    type Next = fn(&File);
    let followers: [(Next, &str); 4] = [
        (|file| file.sync_all().unwrap(), "flush"),
        (|file| file.set_len(520).unwrap(), "resize to 520"),
        (|file| file.write_all_at(b"x", 599).unwrap(), "write 599+1"),
        (|file| file.read_exact_at(&mut [0], 599).unwrap(), "read 599+1"),
    ];
    for (follow, request) in followers {
        let rig = Rig::new(MIB);
        let file = rig.open();
        write_in_doubt(&file);
        std::thread::scope(|scope| scope.spawn(|| follow(&file)).join().unwrap());
        assert_eq!(rig.spy.requests(), ["write 0+512", "write 512+88", request]);
    }
}

#[test]
fn a_tail_in_doubt_counts_in_the_size_and_arrives_by_itself() {
    if lacks(&[]) {
        return;
    }
    let rig = Rig::new(0);
    let file = rig.open();
    write_in_doubt(&file);
    assert_eq!(file.metadata().unwrap().len(), 600);
    wait_until(|| rig.spy.requests().contains(&"write 512+88".into()));
}

#[test]
fn a_tail_in_doubt_survives_the_unmount() {
    if lacks(&[]) {
        return;
    }
    let rig = Rig::new(MIB);
    write_in_doubt(&rig.open());
    rig.mount.unmount().unwrap();
    assert_eq!(rig.spy.bytes(0, 600), [7; 600]);
}

#[test]
fn a_fua_write_in_doubt_does_not_wait() {
    if lacks(&[]) {
        return;
    }
    let rig = Rig::new(MIB);
    let file = File::options().write(true).custom_flags(libc::O_DSYNC).open(rig.mount.path());
    write_in_doubt(&file.unwrap());
    assert_eq!(rig.spy.requests(), ["write 0+600 fua"]);
}

#[test]
fn a_lost_tail_fails_the_next_flush() {
    if lacks(&[]) {
        return;
    }
    let spy = Spy::with_hook(MIB, |op| match op {
        Op::Write(Extent { offset_bytes: 512, .. }) => Err(ErrorKind::StorageFull.into()),
        _ => Ok(()),
    });
    let rig = Rig::with(spy, Mount::options());
    let file = rig.open();
    write_in_doubt(&file);
    assert_eq!(file.sync_all().unwrap_err().kind(), ErrorKind::StorageFull);
    assert!(rig.warnings.lock().unwrap()[0].contains("512+88, was lost"));
}
