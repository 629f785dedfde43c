//! Data that tells which request wrote it, and where.
//!
//! Each 16 bytes of the disk hold a key made from the request's id, and then their own offset under
//! that key. Every byte thus differs between requests, so even a lost single byte shows.

const CELL_BYTES: usize = 16;
const FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;
/// Undoes `FACTOR`, modulo 2^64.
const INVERSE: u64 = 0xf1de_83e1_9937_733d;
const _: () = assert!(FACTOR.wrapping_mul(INVERSE) == 1);

/// Fills `bytes` with what request `id` writes from `offset_bytes` on.
pub(crate) fn fill(bytes: &mut [u8], id: u64, offset_bytes: u64) {
    let key = id.wrapping_mul(FACTOR);
    let cell = |at_bytes: u64| (u128::from(at_bytes ^ key) << 64 | u128::from(key)).to_le_bytes();
    let skipped = offset_bytes as usize % CELL_BYTES;
    let (head, rest) = bytes.split_at_mut(((CELL_BYTES - skipped) % CELL_BYTES).min(bytes.len()));
    head.copy_from_slice(&cell(offset_bytes - skipped as u64)[skipped..][..head.len()]);
    let mut at_bytes = offset_bytes + head.len() as u64;
    let (cells, tail) = rest.as_chunks_mut();
    for target in cells {
        *target = cell(at_bytes);
        at_bytes += CELL_BYTES as u64;
    }
    tail.copy_from_slice(&cell(at_bytes)[..tail.len()]);
}

/// Tells where bytes of a [workload](crate::fuzz::Workload) or of a generated log came from: the
/// id of the write, and the offset that it wrote the first of them to.
///
/// It looks at the first 31 bytes, and needs a whole aligned 16 of that write among them.
pub fn identify(bytes: &[u8]) -> Option<(u64, u64)> {
    bytes.windows(CELL_BYTES).take(CELL_BYTES).zip(0..).find_map(|(cell, skipped)| {
        let cell = u128::from_le_bytes(*cell.first_chunk()?);
        let (id, at_bytes) =
            ((cell as u64).wrapping_mul(INVERSE), cell as u64 ^ (cell >> 64) as u64);
        let is_ours = (1..1 << 36).contains(&id) && at_bytes.is_multiple_of(CELL_BYTES as u64);
        Some((id, at_bytes.checked_sub(skipped).filter(|_| is_ours)?))
    })
}
