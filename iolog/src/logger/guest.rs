//! Payloads that lie in a virtual machine's memory.

use vm_memory::{Bytes as _, GuestAddress, GuestMemory};

use super::request::{Buffer, Bytes, Gather};

/// The segments of a request's data in guest memory, as a virtio descriptor chain lists them.
///
/// A reference to it converts into a [`Buffer`]. The logger copies from it without allocating. If a
/// segment is not in the guest's memory, the request is logged without its payload, and a doubt says so.
#[derive(Debug)]
pub struct GuestBuffer<'a, M> {
    memory: &'a M,
    segments: &'a [(GuestAddress, u32)],
}

impl<'a, M: GuestMemory> GuestBuffer<'a, M> {
    /// Each segment is an address and a length in bytes.
    pub fn new(memory: &'a M, segments: &'a [(GuestAddress, u32)]) -> Self {
        Self { memory, segments }
    }
}

impl<'a, M: GuestMemory + Sync> From<&'a GuestBuffer<'a, M>> for Buffer<'a> {
    fn from(guest: &'a GuestBuffer<'a, M>) -> Self {
        let length_bytes = guest.segments.iter().map(|segment| u64::from(segment.1)).sum();
        Self { length_bytes, bytes: Bytes::Guest(guest) }
    }
}

impl<M: GuestMemory + Sync> Gather for GuestBuffer<'_, M> {
    fn append(&self, mut left_bytes: usize, out: &mut Vec<u8>) -> bool {
        self.segments.iter().all(|&(address, length_bytes)| {
            let count = left_bytes.min(length_bytes as usize);
            left_bytes -= count;
            count == 0 || self.memory.write_all_volatile_to(address, out, count).is_ok()
        })
    }
}
