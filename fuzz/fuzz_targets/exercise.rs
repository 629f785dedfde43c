//! Sends an image that may be broken one request of each kind. Any may fail, and none may panic.

use iolog::{Disk, Extent, Flags};
use iolog_formats::Image;

const LENGTH_BYTES: usize = 1500;

pub fn exercise(image: Image) {
    let size_bytes = image.size_bytes();
    for offset_bytes in [0, 1000, size_bytes / 2, size_bytes.saturating_sub(LENGTH_BYTES as u64)] {
        let extent = Extent::new(offset_bytes, LENGTH_BYTES as u64);
        let _ = image.read_at(offset_bytes, &mut [0; LENGTH_BYTES], Flags::NONE);
        if let Ok(Some(data)) = image.find_data(extent) {
            assert_eq!(data.overlap(extent), Some(data));
        }
        let _ = match offset_bytes % 3 {
            0 => image.discard(&[extent], Flags::NONE),
            other => image.write_zeroes(extent, other == 1, Flags::NONE),
        };
        let _ = image.write_at(offset_bytes, &[7; LENGTH_BYTES], Flags::FUA);
    }
    for size_bytes in [size_bytes.saturating_add(100_000), size_bytes.saturating_sub(100_000)] {
        let _ = image.resize(size_bytes, Flags::NONE);
    }
    let _ = image.close();
}
