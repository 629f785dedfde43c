//! qcow2 images.

use std::fs;
use std::path::Path;

use imago::FormatCreateBuilder;
use iolog::{Disk, Extent, Flags, MemDisk};
use iolog_formats::Image;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::workload::{self, assert_same, contents};

const SIZE_BYTES: u64 = 1 << 20;
type Builder = imago::qcow2::Qcow2CreateBuilder<imago::file::File>;

fn new_file(path: &Path) -> imago::file::File {
    let mut options = fs::File::options();
    options
        .read(true)
        .write(true)
        .create(true)
        .truncate(true)
        .open(path)
        .unwrap()
        .try_into()
        .unwrap()
}

fn build(path: &Path, adjust: impl FnOnce(Builder) -> Builder) {
    adjust(Builder::new(new_file(path)).size(SIZE_BYTES)).create().unwrap();
}

fn overlay(path: &Path, backing: &str, format: &str) {
    build(path, |builder| builder.backing(backing.into(), format.into()));
}

fn patch(path: &Path, at: usize, new: &[u8]) {
    let mut bytes = fs::read(path).unwrap();
    bytes[at..at + new.len()].copy_from_slice(new);
    fs::write(path, bytes).unwrap();
}

#[track_caller]
fn assert_refused(path: &Path, cause: &str) {
    let before = fs::read(path).unwrap();
    let error = Image::options().open(path).err().expect("it was opened").to_string();
    assert!(error.contains(cause), "{error}");
    assert!(fs::read(path).unwrap() == before, "it was changed");
}

/// Runs requests and resizes, and reopens the image between rounds.
fn exercise(path: &Path, model: &MemDisk, seed: u64) {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    for _ in 0..4 {
        let image = Image::options().open(path).unwrap();
        assert_same(&image, model);
        for _ in 0..4 {
            let size_bytes = rng.random_range(0..3 * SIZE_BYTES);
            image.resize(size_bytes, Flags::NONE).unwrap();
            model.resize(size_bytes, Flags::NONE).unwrap();
            assert_same(&image, model);
            workload::run(&image, model, Extent::new(0, size_bytes), rng.random(), 80);
        }
        image.close().unwrap();
    }
    assert_same(&Image::options().read_only(true).open(path).unwrap(), model);
}

#[test]
fn random_requests_give_the_same_bytes_as_memory() {
    let folder = tempfile::tempdir().unwrap();
    let path = &folder.path().join("a.qcow2");
    drop(Image::options().create(path, 0).unwrap());
    exercise(path, &MemDisk::new(0), 1);

    build(path, |builder| builder.cluster_size(512));
    exercise(path, &MemDisk::new(SIZE_BYTES), 2);

    build(path, |builder| {
        builder.data_file(
            path.with_file_name("data").display().to_string(),
            new_file(&folder.path().join("data")),
        )
    });
    exercise(path, &MemDisk::new(SIZE_BYTES), 3);

    // As version 2, the zeros that follow the shorter header end its extensions.
    build(path, |builder| builder);
    patch(path, 7, &[2]);
    exercise(path, &MemDisk::new(SIZE_BYTES), 4);
}

#[test]
fn a_backing_file_never_shows_through_zeros_and_is_never_changed() {
    let folder = tempfile::tempdir().unwrap();
    let [base, middle, top] = ["base", "middle", "top.qcow2"].map(|name| folder.path().join(name));
    // It looks like a qcow2 image, but is recorded as raw.
    let bytes = b"QFI\xfb\0\0\0\x03".repeat(2 * SIZE_BYTES as usize / 8);
    fs::write(&base, &bytes).unwrap();
    overlay(&middle, "base", "raw");
    for (seed, (backing, format)) in (5..).zip([("base", "raw"), ("middle", "qcow2")]) {
        overlay(&top, backing, format);
        let model = MemDisk::new(SIZE_BYTES);
        model.write_at(0, &bytes[..SIZE_BYTES as usize], Flags::NONE).unwrap();
        exercise(&top, &model, seed);
    }
    assert!(fs::read(&base).unwrap() == bytes);
}

#[test]
fn many_threads_can_share_one_image() {
    let folder = tempfile::tempdir().unwrap();
    let path = &folder.path().join("a.qcow2");
    // The small clusters need more tables than are cached.
    for cluster_bytes in [512, 65536] {
        build(path, |builder| builder.cluster_size(cluster_bytes).size(8 * SIZE_BYTES));
        let (image, model) = (Image::options().open(path).unwrap(), MemDisk::new(8 * SIZE_BYTES));
        workload::run_together(&image, &model, 7, 300);
        drop(image);
        assert_same(&Image::options().open(path).unwrap(), &model);
    }
}

#[test]
fn flushed_and_fua_writes_are_in_the_file_before_it_is_closed() {
    let folder = tempfile::tempdir().unwrap();
    let path = &folder.path().join("a.qcow2");
    let image = Image::options().create(path, SIZE_BYTES).unwrap();
    let stored = |offset_bytes| {
        let other = Image::options().read_only(true).open(path).unwrap();
        assert!(other.write_at(offset_bytes, &[9], Flags::NONE).is_err());
        contents(&other, Extent::new(offset_bytes, 1))
    };
    image.write_at(0, &[1], Flags::FUA).unwrap();
    assert_eq!(stored(0), [1]);
    image.write_at(500_000, &[2], Flags::NONE).unwrap();
    image.flush(Flags::NONE).unwrap();
    assert_eq!(stored(500_000), [2]);
}

#[test]
fn a_new_image_is_private_locked_and_stays_sparse() {
    let folder = tempfile::tempdir().unwrap();
    let path = &folder.path().join("a.qcow2");
    assert!(Image::options().create(path, u64::MAX).is_err() && !path.exists());
    let image = Image::options().create(path, 1 << 40).unwrap();
    assert!(image.can_resize() && image.discard_zeroes() && image.as_file().is_none());
    assert!(Image::options().create(path, 0).is_err());
    assert_refused(path, "locked");
    assert!(image.read_at(1 << 40, &mut [0], Flags::NONE).is_err());
    assert!(image.resize(u64::MAX, Flags::NONE).is_err());

    image.write_at(1 << 39, &[1], Flags::NONE).unwrap();
    assert_eq!(image.find_data(Extent::ALL).unwrap(), Some(Extent::new(1 << 39, 65536)));
    image.discard(&[Extent::new(0, 1 << 40)], Flags::NONE).unwrap();
    assert_eq!(image.find_data(Extent::ALL).unwrap(), None);
    let metadata = fs::metadata(path).unwrap();
    assert!(metadata.len() < 1 << 20);
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&metadata) & 0o777, 0o600);
}

#[cfg(unix)]
#[test]
fn files_outside_the_folder_need_permission() {
    let folder = tempfile::tempdir().unwrap();
    let (outside, path) = (&folder.path().join("outside"), &folder.path().join("in/a.qcow2"));
    fs::create_dir(folder.path().join("in")).unwrap();
    fs::write(outside, b"x").unwrap();
    std::os::unix::fs::symlink(outside, folder.path().join("in/link")).unwrap();
    overlay(&folder.path().join("in/middle"), "../outside", "raw");
    let absolute = outside.to_str().unwrap();
    for (backing, format) in
        [("../outside", "raw"), (absolute, "raw"), ("link", "raw"), ("middle", "qcow2")]
    {
        overlay(path, backing, format);
        assert_refused(path, "outside the image");
        let image = Image::options().allow_any_backing(true).open(path).unwrap();
        assert_eq!(contents(&image, Extent::new(0, 2)), b"x\0");
    }
    build(path, |builder| {
        builder.data_file(path.with_file_name("link").display().to_string(), new_file(outside))
    });
    assert_refused(path, "outside the image");
}

#[test]
fn bad_chains_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = &folder.path().join("a.qcow2");
    overlay(path, "b", "qcow2");
    assert_refused(path, "backing file b: ");
    overlay(&folder.path().join("b"), "a.qcow2", "qcow2");
    assert_refused(path, "loops");

    let extension = fs::read(path).unwrap().windows(4).position(|w| w == b"\xe2\x79\x2a\xca");
    patch(path, extension.unwrap(), b"none");
    assert_refused(path, "never guessed");
    overlay(path, "b", "vmdk");
    assert_refused(path, "not raw or qcow2");
}

#[test]
fn images_that_would_be_misread_or_spoiled_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = &folder.path().join("a.qcow2");
    for (at, byte, cause) in [
        (0, 0, "not a qcow2 image"),
        (7, 1, "version 1"),
        (23, 63, "cluster size"),
        (24, 1, "too small"),
        (35, 2, "encrypted"),
        (41, 1, "tables are missing"),
        (79, 1, "not closed cleanly"),
        (79, 2, "corrupt"),
        (79, 16, "extended L2"),
        (95, 1, "bitmaps"),
        (65536 + 5, 0, "refcounts are damaged"),
    ] {
        build(path, |builder| builder);
        patch(path, at, &[byte]);
        assert_refused(path, cause);
    }
}

#[test]
fn version_2_with_snapshots_keeps_its_size() {
    let folder = tempfile::tempdir().unwrap();
    let path = &folder.path().join("a.qcow2");
    build(path, |builder| builder);
    patch(path, 7, &[2]);
    patch(path, 63, &[1]);
    let image = Image::options().open(path).unwrap();
    assert!(!image.can_resize() && image.resize(512, Flags::NONE).is_err());
}

#[test]
fn a_torn_table_of_feature_names_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("disk.qcow2");
    Image::options().create(&path, 1 << 20).unwrap().close().unwrap();
    let mut bytes = std::fs::read(&path).unwrap();
    let extensions_at = usize::from(bytes[103]);
    bytes[extensions_at..][..9].copy_from_slice(b"\x68\x03\xf8\x57\0\0\0\x01\0");
    std::fs::write(&path, bytes).unwrap();
    let error = Image::options().open(&path).err().unwrap().to_string();
    assert!(error.contains("feature names"), "{error}");
}
