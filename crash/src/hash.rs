//! An image's hash is a sum over its bytes, so a change costs only the bytes that it touches.
//!
//! State ids and shards depend on these values, which must therefore never change.

pub(super) fn mix(word: u64) -> u64 {
    let word = (word ^ (word >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ (word >> 31)
}

/// Hashes two words, in order.
pub(super) fn pair(first: u64, second: u64) -> u64 {
    mix(mix(first.wrapping_add(0x9e37_79b9_7f4a_7c15)).wrapping_add(second))
}

/// What these bytes add to an image's hash. Zeros add nothing, so holes can be skipped.
pub(super) fn of_bytes(offset_bytes: u64, bytes: &[u8]) -> u64 {
    let places = bytes.iter().zip(0..).filter(|(byte, _)| **byte != 0);
    places.fold(0, |sum, (&byte, index)| {
        sum.wrapping_add(mix((offset_bytes + index).rotate_left(8) ^ u64::from(byte)))
    })
}
