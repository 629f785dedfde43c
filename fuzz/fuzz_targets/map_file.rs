//! Loads any bytes as the file of `iolog map -o`, with the right checksum. What loads must survive a save.
#![no_main]

use iolog_analysis::DiskMap;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut file = [b"IOLOGMAP\x01", bytes].concat();
    file.extend(crc32fast::hash(&file).to_le_bytes());
    let Ok(map) = DiskMap::load(&file[..]) else { return };
    let mut saved = Vec::new();
    map.save(&mut saved).unwrap();
    assert_eq!(DiskMap::load(&saved[..]).unwrap(), map);
});
