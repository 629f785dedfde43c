//! Variable-length integers: seven bits a byte, lowest first.

use crate::{Error, Result};

#[inline(always)]
pub(super) fn put(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline(always)]
pub(super) fn take(input: &mut &[u8]) -> Result<u64> {
    let mut value = 0;
    for (i, &byte) in input.iter().take(10).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * i);
        if byte < 0x80 && (i < 9 || byte < 2) {
            *input = &input[i + 1..];
            return Ok(value);
        }
    }
    Err(Error::damaged("a number is cut short or has more than 64 bits"))
}

/// Takes `count` bytes.
#[inline]
pub(super) fn take_bytes<'a>(input: &mut &'a [u8], count: u64) -> Result<&'a [u8]> {
    let taken = usize::try_from(count).ok().and_then(|count| input.split_off(..count));
    taken.ok_or_else(|| Error::damaged("a length reaches past the end of its section"))
}

/// Maps a wrapping difference to a number that is small when the difference is, either way.
#[inline(always)]
pub(super) fn zigzag(difference: u64) -> u64 {
    (difference << 1) ^ (difference.cast_signed() >> 63).cast_unsigned()
}

#[inline(always)]
pub(super) fn unzigzag(value: u64) -> u64 {
    (value >> 1) ^ (value & 1).wrapping_neg()
}
