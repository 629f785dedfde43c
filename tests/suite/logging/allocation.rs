//! Reading allocates nothing for each event, and memory does not follow a log's length.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use iolog::{Completion, Extent, Logger, Payload, Reader, Request, Source};
use iolog_tests::outside::has;
use vm_memory::{Bytes, GuestAddress};

use crate::support::{SharedBytes, scratch};

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: each call goes unchanged to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn reading_does_not_allocate_for_each_event() {
    let out = SharedBytes::default();
    let logger = Logger::builder()
        .write_payload(Payload::Data)
        .read_payload(Payload::Digest)
        .writer(out.clone())
        .unwrap();
    for offset in 0..20_000 {
        logger.complete(logger.start(Request::write(offset, &[offset as u8; 100])), Ok(()));
        logger.complete_with(logger.start(Request::read(offset, 100)), Completion::read(&[1; 100]));
        logger.complete(logger.start(Request::discard(&[Extent::new(offset, 1); 3])), Ok(()));
        logger.mark("mark").unwrap();
    }
    drop(logger);
    let log = out.bytes();
    let (mut reader, before, mut events) = (Reader::new(&log[..]).unwrap(), ALLOCATIONS.get(), 0);
    while reader.peek().unwrap().is_some() && reader.next_event().unwrap().is_some() {
        events += 1;
    }
    assert_eq!(events, 140_000);
    assert!((1..20).contains(&(ALLOCATIONS.get() - before)), "{}", ALLOCATIONS.get() - before);
}

#[test]
fn logging_from_guest_memory_does_not_allocate_for_each_request() {
    let memory =
        vm_memory::GuestMemoryMmap::<()>::from_ranges(&[(GuestAddress(0), 1 << 20)]).unwrap();
    memory.write_obj(1u8, GuestAddress(0)).unwrap();
    let guest =
        iolog::GuestBuffer::new(&memory, &[(GuestAddress(8192), 512), (GuestAddress(0), 512)]);
    let builder = Logger::builder().write_payload(Payload::Data).read_payload(Payload::Digest);
    let (logger, before) = (builder.writer(std::io::sink()).unwrap(), ALLOCATIONS.get());
    for _ in 0..100_000 {
        logger.complete(logger.start(Request::write(0, &guest)), Ok(()));
        logger.complete_with(logger.start(Request::read(0, 1024)), Completion::read(&guest));
    }
    // Its buffers grow to their size, and those of a writer that lags are made anew.
    assert!((1..10_000).contains(&(ALLOCATIONS.get() - before)), "{}", ALLOCATIONS.get() - before);
}

#[test]
fn replay_stays_under_64_mib_plus_the_largest_payload() {
    if !has(&["time"]) {
        return;
    }
    let scratch = scratch();
    for payload_bytes in [64 << 10, 1 << 20, 4 << 20, 8 << 20, 96 << 20] {
        let builder = Logger::builder().write_payload(Payload::Data).read_payload(Payload::Data);
        let logger = builder
            .compression(iolog::Compression::Lz4)
            .overwrite(true)
            .create(scratch.path("log"))
            .unwrap();
        let (data, flags) = (vec![7; payload_bytes as usize], iolog::Flags::ASYNC);
        // It keeps the look-ahead full.
        let unfinished = logger.start(Request::flush().flags(flags));
        for offset in
            (0..(192 << 20) / payload_bytes).map(|index| index * payload_bytes % (96 << 20))
        {
            logger.complete(logger.start(Request::write(offset, &data).flags(flags)), Ok(()));
            logger.complete_with(
                logger.start(Request::read(offset, payload_bytes).flags(flags)),
                Completion::read(&data),
            );
        }
        logger.close().unwrap();
        drop(unfinished);
        let summary = scratch
            .ok("time -f %M -o peak iolog replay log image.raw --size 96M --speed max --json")
            .json();
        assert_eq!(summary["verified_reads"], (192 << 20) / payload_bytes);
        let peak_kib: u64 =
            String::from_utf8(scratch.read("peak")).unwrap().trim().parse().unwrap();
        assert!(
            peak_kib << 10 < (64 << 20) + payload_bytes,
            "{peak_kib} KiB with payloads of {payload_bytes}"
        );
    }
}
