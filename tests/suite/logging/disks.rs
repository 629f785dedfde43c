//! Every kind of disk in the library behaves as an array of bytes does.

use std::io::{Cursor, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::MetadataExt;

use iolog::{Disk, DiskCursor, Extent, FileDisk, Flags, MemDisk, StreamDisk};
use rand::{Rng, RngExt};

use crate::support::{rng, scratch};

pub(crate) fn contents(disk: &dyn Disk) -> Vec<u8> {
    let mut bytes = vec![0xee; disk.size_bytes() as usize];
    disk.read_at(0, &mut bytes, Flags::NONE).unwrap();
    bytes
}

fn agrees_with_an_array(disk: &dyn Disk, can_shrink: bool) {
    let (mut rng, mut array) = (rng(1), vec![0; disk.size_bytes() as usize]);
    for _ in 0..1500 {
        let offset = if rng.random_ratio(1, 20) {
            u64::MAX - 5
        } else {
            rng.random_range(0..array.len() as u64)
        };
        let mut data = vec![0; rng.random_range(0..10_000)];
        rng.fill_bytes(&mut data);
        let (extent, flags) =
            (Extent::new(offset, data.len() as u64), Flags::NONE.with_fua(rng.random_ratio(1, 50)));
        let (result, zeroes) = match rng.random_range(0..6) {
            0 => (disk.discard(&[extent], flags), true),
            1 => (disk.write_zeroes(extent, rng.random(), flags), true),
            2 => {
                array.resize(
                    if can_shrink { rng.random_range(20_000..60_000) } else { array.len() + 9 },
                    0,
                );
                disk.resize(array.len() as u64, flags).unwrap();
                continue;
            }
            _ => (disk.write_at(offset, &data, flags), false),
        };
        assert_eq!(result.is_ok(), extent.fits(array.len() as u64));
        assert_eq!(disk.read_at(offset, &mut data.clone(), flags).is_ok(), result.is_ok());
        if result.is_ok() {
            data.iter_mut().for_each(|byte| *byte *= u8::from(!zeroes));
            array[extent.within(Extent::ALL)].copy_from_slice(&data);
        }
        assert!(contents(disk) == array);
        let rest = Extent::between(offset, array.len() as u64);
        let hole_end =
            disk.find_data(rest).unwrap().map_or(array.len() as u64, |data| data.offset_bytes);
        assert!((offset..hole_end).all(|at| array[at as usize] == 0));
    }
}

#[test]
fn disks_agree_with_an_array() {
    let scratch = scratch();
    agrees_with_an_array(&MemDisk::new(40_000), true);
    agrees_with_an_array(&FileDisk::create(scratch.path("disk"), 40_000).unwrap(), true);
    agrees_with_an_array(&StreamDisk::new(Cursor::new(vec![0; 40_000])).unwrap(), false);
}

#[test]
fn disks_are_sparse_whatever_their_size() {
    let (memory, all) = (MemDisk::new(u64::MAX), Extent::ALL);
    memory.write_at(u64::MAX - 3, b"end", Flags::NONE).unwrap();
    assert_eq!(memory.find_data(all).unwrap(), Some(Extent::between(u64::MAX - 4095, u64::MAX)));
    memory.discard(&[all], Flags::NONE).unwrap();
    assert_eq!(memory.find_data(all).unwrap(), None);

    let scratch = scratch();
    let file = FileDisk::create(scratch.path("disk"), 1 << 40).unwrap();
    file.write_at(1 << 39, &[1; 1 << 20], Flags::NONE).unwrap();
    file.discard(&[Extent::new(0, 1 << 40)], Flags::NONE).unwrap();
    assert!(file.file().metadata().unwrap().blocks() < 100);
}

#[test]
fn a_cursor_stops_at_the_end() {
    let mut cursor = DiskCursor::new(MemDisk::new(10));
    assert_eq!(cursor.seek(SeekFrom::End(-3)).unwrap(), 7);
    assert_eq!((cursor.write(b"abcde").unwrap(), cursor.write(b"de").unwrap()), (3, 0));
    assert!(cursor.seek(SeekFrom::Current(-11)).is_err());
    let mut bytes = Vec::new();
    cursor.rewind().and_then(|()| cursor.read_to_end(&mut bytes)).unwrap();
    assert_eq!(bytes, b"\0\0\0\0\0\0\0abc");
}

#[test]
fn a_file_cursor_does_what_a_file_does_and_flushes_only_at_a_sync() {
    use std::io::{Read, Seek, SeekFrom, Write};
    fn work(file: &mut (impl Read + Write + Seek)) -> Vec<u8> {
        for (to, data) in
            [(SeekFrom::Start(3), &b"abc"[..]), (SeekFrom::End(-1), b"de"), (SeekFrom::End(9), b"")]
        {
            file.seek(to).and_then(|_| file.write(data)).and_then(|_| file.flush()).unwrap();
        }
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
        bytes
    }
    let log = crate::support::SharedBytes::default();
    let logger = iolog::Logger::builder().mode(iolog::Mode::Direct).writer(log.clone()).unwrap();
    let mut cursor = iolog::FileCursor::new(iolog::Logged::new(MemDisk::new(0), logger));
    let flush_count = || {
        crate::support::events_of(&log.bytes())
            .iter()
            .filter(|event| event.contains("op: Flush"))
            .count()
    };
    assert_eq!((work(&mut cursor), flush_count()), (work(&mut tempfile::tempfile().unwrap()), 0));
    cursor.set_len(2).and_then(|()| cursor.sync_all()).unwrap();
    assert_eq!((cursor.into_inner().size_bytes(), flush_count()), (2, 1));
}
