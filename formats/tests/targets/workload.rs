//! Seeded requests that a disk must answer as a `MemDisk` does.

use iolog::{Disk, Extent, Flags, MemDisk};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

pub(crate) fn contents(disk: &dyn Disk, extent: Extent) -> Vec<u8> {
    let mut bytes = vec![0xee; extent.length_bytes as usize];
    disk.read_at(extent.offset_bytes, &mut bytes, Flags::NONE).unwrap();
    bytes
}

#[track_caller]
pub(crate) fn assert_same(disk: &dyn Disk, model: &MemDisk) {
    assert_eq!(disk.size_bytes(), model.size_bytes());
    let all = Extent::new(0, model.size_bytes());
    let expected = contents(model, all);
    assert!(contents(disk, all) == expected, "the contents differ");

    let (mut rest, mut found) = (all, vec![0; expected.len()]);
    while let Some(data) = disk.find_data(rest).unwrap() {
        found[data.within(all)].copy_from_slice(&expected[data.within(all)]);
        rest = Extent::between(data.end_bytes(), all.end_bytes());
    }
    assert!(found == expected, "find_data passed over data");
}

/// Runs `count` requests within `area` on both.
pub(crate) fn run(disk: &dyn Disk, model: &MemDisk, area: Extent, seed: u64, count: u32) {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    for step in 0..count {
        let unit = [1, 512, 4096, 65536][rng.random_range(0..4)];
        let first = rng.random_range(area.offset_bytes..=area.end_bytes()) / unit * unit;
        let length = (rng.random_range(0..300_000) >> rng.random_range(0..12)) / unit * unit;
        let extent = Extent::new(first, length).overlap(area);
        let extent = extent.unwrap_or(Extent::new(area.offset_bytes, 0));
        let flags = Flags::NONE.with_fua(rng.random_ratio(1, 50));
        let both = [disk, model];
        match rng.random_range(0..100) {
            0..40 => {
                let mut data = vec![0; extent.length_bytes as usize];
                rng.fill(&mut data[..]);
                both.iter()
                    .for_each(|disk| disk.write_at(extent.offset_bytes, &data, flags).unwrap());
            }
            40..55 => both.iter().for_each(|disk| disk.discard(&[extent], flags).unwrap()),
            kind @ 55..70 => {
                both.iter()
                    .for_each(|disk| disk.write_zeroes(extent, kind % 2 == 0, flags).unwrap());
            }
            70 => disk.flush(flags).unwrap(),
            _ => assert!(
                contents(disk, extent) == contents(model, extent),
                "seed {seed}, step {step}: {extent} differs"
            ),
        }
    }
}

/// Gives each of several threads its own area. Neighbours share a block.
pub(crate) fn run_together(disk: &dyn Disk, model: &MemDisk, seed: u64, count: u32) {
    let areas = Extent::new(0, model.size_bytes()).blocks(model.size_bytes() / 8 + 77);
    std::thread::scope(|scope| {
        for area in areas {
            scope.spawn(move || run(disk, model, area, seed + area.offset_bytes, count));
        }
    });
}
