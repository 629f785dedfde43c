//! Logs a virtio-blk device that is built on `virtio-queue` and `vm-memory`. The lines that end in
//! `// log` are all that logging adds.
//!
//! `cargo run -p iolog --features vm-memory --example virtio_blk -- trace.log`

use std::error::Error;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};

use iolog::{Completion, Errno, GuestBuffer, Logger, Payload, Request}; // log
use virtio_queue::desc::split::Descriptor;
use virtio_queue::mock::MockSplitQueue;
use virtio_queue::{Queue, QueueT};
use vm_memory::{Bytes, GuestAddress, GuestMemoryMmap};

const READ: u32 = 0;
const WRITE: u32 = 1;
const FLUSH: u32 = 4;
const STATUS_OK: u8 = 0;
const STATUS_ERROR: u8 = 1;
const SECTOR_BYTES: u64 = 512;
const DISK_BYTES: u64 = 1 << 20;

type Segment = (GuestAddress, u32);

struct Device {
    disk: File,
    logger: Logger, // log
}

impl Device {
    fn handle_queue(
        &mut self,
        queue: &mut Queue,
        memory: &GuestMemoryMmap,
    ) -> Result<(), Box<dyn Error>> {
        let mut segments = Vec::new();
        while let Some(chain) = queue.pop_descriptor_chain(memory) {
            let head = chain.head_index();
            segments.splice(.., chain.map(|part| (part.addr(), part.len())));
            let [header, data @ .., status] = &segments[..] else {
                return Err("a request is too short".into());
            };
            let [kind, sector] = memory.read_obj::<[u64; 2]>(header.0)?.map(u64::from_le);
            let (kind, at) = (kind as u32, sector.saturating_mul(SECTOR_BYTES));
            let length: u32 = data.iter().map(|part| part.1).sum();

            let guest = GuestBuffer::new(memory, data); // log
            let moves = [Request::read(at, length.into()), Request::write(at, &guest)]; // log
            let token = self.logger.start(*moves.get(kind as usize).unwrap_or(&Request::flush())); // log
            let result = self.execute(kind, at, memory, data);
            let plain = Completion::new(result.as_ref().copied().map_err(Errno::from)); // log
            let read = (kind == READ && result.is_ok()).then(|| Completion::read(&guest)); // log
            self.logger.complete_with(token, read.unwrap_or(plain)); // log

            memory.write_obj(if result.is_ok() { STATUS_OK } else { STATUS_ERROR }, status.0)?;
            queue.add_used(memory, head, if kind == READ { length + 1 } else { 1 })?;
        }
        Ok(())
    }

    /// The device offers no feature but flush, so there is no other kind of request.
    fn execute(
        &mut self,
        kind: u32,
        at: u64,
        memory: &GuestMemoryMmap,
        data: &[Segment],
    ) -> io::Result<()> {
        if kind > WRITE {
            return self.disk.sync_data();
        }
        self.disk.seek(SeekFrom::Start(at))?;
        let moved = data.iter().try_for_each(|&(address, length)| match kind {
            READ => memory.read_exact_volatile_from(address, &mut self.disk, length as usize),
            _ => memory.write_all_volatile_to(address, &mut self.disk, length as usize),
        });
        moved.map_err(io::Error::other)
    }
}

/// Plays the guest: it writes two scattered pages, flushes, and reads them back in one piece.
fn main() -> Result<(), Box<dyn Error>> {
    const NEXT: u16 = 1;
    const FROM_DEVICE: u16 = 2;
    let path = std::env::args_os().nth(1).ok_or("usage: virtio_blk LOG")?;
    let memory = GuestMemoryMmap::from_ranges(&[(GuestAddress(0), 1 << 20)])?;
    let (driver, disk) = (MockSplitQueue::new(&memory, 16), tempfile::tempfile()?);
    disk.set_len(DISK_BYTES)?;
    let settings = Logger::builder().write_payload(Payload::Data).read_payload(Payload::Digest); // log
    let mut device = Device { disk, logger: settings.disk_size_bytes(DISK_BYTES).create(path)? }; // log
    let mut queue: Queue = driver.create_queue()?;

    memory.write_slice(&[0xaa; 4096], GuestAddress(0x1_0000))?;
    memory.write_slice(&[0xbb; 4096], GuestAddress(0x3_0000))?;
    let (header, status) = (0x8000, 0x9000);
    let writing = [(0x1_0000, 4096, 0), (0x3_0000, 4096, 0)];
    for (kind, data) in
        [(WRITE, &writing[..]), (FLUSH, &[]), (READ, &[(0x5_0000, 8192, FROM_DEVICE)])]
    {
        memory.write_obj([u64::from(kind), 16].map(u64::to_le), GuestAddress(header))?;
        let parts = [&[(header, 16, 0)], data].concat().into_iter().zip(1..);
        let parts = parts.map(|((address, length, flags), next)| {
            Descriptor::new(address, length, flags | NEXT, next)
        });
        let chain = parts.chain([Descriptor::new(status, 1, FROM_DEVICE, 0)]);
        driver.add_desc_chains(&Vec::from_iter(chain.map(Into::into)), 0)?;
        device.handle_queue(&mut queue, &memory)?;
        assert_eq!(memory.read_obj::<u8>(GuestAddress(status))?, STATUS_OK);
    }
    assert_eq!(memory.read_obj::<[u8; 2]>(GuestAddress(0x5_0fff))?, [0xaa, 0xbb]);
    Ok(())
}
