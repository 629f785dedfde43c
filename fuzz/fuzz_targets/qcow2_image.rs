//! Opens any bytes as a qcow2 image, to read and then to write. It may name the raw file `b`.
#![no_main]

mod exercise;

use iolog_formats::Image;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.qcow2");
    std::fs::write(&path, bytes).unwrap();
    std::fs::write(folder.path().join("b"), [1; 2000]).unwrap();
    for read_only in [true, false] {
        let Ok(image) = Image::options().read_only(read_only).open(&path) else { return };
        exercise::exercise(image);
    }
});
