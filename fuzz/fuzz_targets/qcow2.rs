//! Drives a qcow2 image, which is `imago` underneath, through the oracle. Copy this for your backend.
#![no_main]

use iolog::OpKind;
use iolog_formats::Image;
use iolog_replay::fuzz::{Settings, Workload};

libfuzzer_sys::fuzz_target!(|workload: Workload| {
    let settings = Settings::new(8 << 30).operations(&OpKind::ALL).zero_lengths(true);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("disk.qcow2");
    let image = Image::options().create(&path, settings.size_bytes()).unwrap();
    let reopen = |image: Image| Ok(image.close().and_then(|()| Image::options().open(&path))?);
    workload.check_reopening(&settings, image, reopen).unwrap();
});
