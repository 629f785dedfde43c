//! What runs together, and what must not.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::Duration;

use iolog::{
    Body, Content, Disk, Extent, Flags, Logged, Logger, MemDisk, Op, Payload, Reader, Source,
};
use iolog_formats::nbd_wire::command::*;
use iolog_formats::nbd_wire::{Request, SimpleReply};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::client::{Client, request, with_payload};
use crate::fixture::{Probe, Server};

fn send_together(client: &mut Client, requests: &[Request]) {
    client.put(&requests.iter().flat_map(with_payload).collect::<Vec<_>>());
}

#[test]
fn sixteen_requests_run_together_when_a_fast_disk_turns_slow() {
    let (disk, gate) = Probe::gated(|op| op.extents()[0].offset_bytes > 0);
    let server = Server::start(disk.clone());
    let mut client = server.client();
    (0..100).for_each(|_| client.write(0, b"fast"));
    let writes: Vec<_> = (1..=40).map(|block| request(WRITE, block * 512, 512)).collect();
    send_together(&mut client, &writes);
    assert_eq!(disk.calls.wait_for(116).len(), 116);
    gate.add(());
    assert!(writes.iter().all(|_| client.get::<SimpleReply>().error == 0));
    assert_eq!(server.finish(), [""; 0]);
}

#[test]
fn a_stuck_request_holds_up_no_reply_before_or_after_it() {
    for stuck in [request(FLUSH, 0, 0), request(TRIM, 0, 1)] {
        let (disk, gate) = Probe::gated(|op| !matches!(op, Op::Write(_)));
        let server = Server::start(disk);
        let mut client = server.client();
        let before = request(WRITE, 512, 512);
        send_together(&mut client, &[before.clone(), stuck.clone()]);
        assert_eq!(client.answer_to(&before), 0);
        client.write(1024, b"after");
        gate.add(());
        assert_eq!(client.answer_to(&stuck), 0);
        server.finish();
    }
}

#[test]
fn a_change_waits_for_the_reads_before_it_and_later_reads_wait_for_the_change() {
    let (disk, gate) = Probe::gated(|op| op == Op::Read(Extent::new(0, 4)));
    let server = Server::start(disk.clone());
    let (mut first, mut second) = (server.client(), server.client());
    first.send(&request(READ, 0, 4));
    disk.calls.wait_for(1);
    assert_eq!(second.read(1, 1), [0]);
    let (write, read) = (request(WRITE, 3, 2), request(READ, 4, 1));
    send_together(&mut second, &[write.clone(), read.clone()]);
    second.write(5, b"beside them");
    assert_eq!(disk.ops(), ["read 0+4", "read 1+1", "write 5+11"]);
    gate.add(());
    assert_eq!(disk.calls.wait_for(5)[3].0, "write 3+2");
    for _ in 0..2 {
        if second.get::<SimpleReply>().cookie == read.cookie {
            assert_eq!(second.bytes(1), [write.cookie as u8]);
        }
    }
    server.finish();
}

#[test]
fn a_client_that_reads_no_replies_blocks_no_range() {
    let disk = Probe::new();
    let server = Server::start(disk.clone());
    let mut deaf = server.client();
    send_together(&mut deaf, &vec![request(READ, 0, 65536); 200]);
    disk.calls.wait_for(4);
    let mut other = server.client();
    other.write(0, b"mine");
    assert_eq!(other.read(0, 4), b"mine");
    drop(deaf);
    assert_eq!(server.finish(), [""; 0]);
}

const SPAN_BYTES: u32 = 64 << 10;
const REQUESTS_A_CLIENT: u64 = 1500;

fn bombard(mut client: Client, seed: u64) {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut next = |cookie| {
        let command = [READ, READ, WRITE, WRITE, WRITE, TRIM, WRITE_ZEROES, FLUSH];
        let (offset_bytes, length_bytes) =
            (random.random_range(0..SPAN_BYTES - 8192), random.random_range(1..8192));
        match command[random.random_range(0..command.len())] {
            FLUSH => Request { cookie, ..request(FLUSH, 0, 0) },
            command => Request { cookie, ..request(command, offset_bytes.into(), length_bytes) },
        }
    };
    let requests: Vec<_> = (0..REQUESTS_A_CLIENT).map(&mut next).collect();
    let mut sender = Client(client.0.try_clone().unwrap());
    thread::scope(|scope| {
        scope.spawn(|| send_together(&mut sender, &requests));
        for _ in &requests {
            let SimpleReply { error, cookie } = client.get();
            assert_eq!(error, 0);
            if let Request { command: READ, length_bytes, .. } = requests[cookie as usize] {
                client.bytes(length_bytes);
            }
        }
    });
}

#[test]
fn the_log_of_overlapping_requests_has_no_races_and_replays_exactly() {
    let folder = tempfile::tempdir().unwrap();
    let logger = Logger::builder().write_payload(Payload::Data).read_payload(Payload::Data);
    let logger = logger.create(folder.path().join("log")).unwrap();
    // Slow and fast by turns, so that the server works in both of its ways.
    let calls = AtomicU32::new(0);
    let disk = Probe::with(move |_| {
        if calls.fetch_add(1, Ordering::Relaxed) % 1000 < 400 {
            thread::sleep(Duration::from_micros(200));
        }
        Ok(())
    });
    let server = Server::start(Arc::new(Logged::new(disk.clone(), logger.clone())));
    thread::scope(|scope| {
        for (seed, client) in (0..4).map(|seed| (seed, server.client())) {
            scope.spawn(move || bombard(client, seed));
        }
    });
    assert_eq!(server.finish(), [""; 0]);
    logger.close().unwrap();

    let contents = |disk: &MemDisk, extent: Extent| {
        let mut bytes = vec![0; extent.length_bytes as usize];
        disk.read_at(extent.offset_bytes, &mut bytes, Flags::NONE).map(|()| bytes).unwrap()
    };
    let (copy, mut open, mut started) = (MemDisk::new(SPAN_BYTES.into()), HashMap::new(), 0);
    let mut reader = Reader::open(folder.path().join("log")).unwrap();
    while let Some(event) = reader.next_event().unwrap() {
        match (event.body, event.content()) {
            (Body::Start(start), content) => {
                let extent = start.op.extents().first().copied().unwrap_or_default();
                let changes = start.op.kind().is_change();
                for &(other, other_changes) in open.values() {
                    assert!(!(changes || other_changes) || extent.overlap(other).is_none());
                }
                open.insert(start.id, (extent, changes));
                started += 1;
                if let Content::Data(data) = content {
                    copy.write_at(extent.offset_bytes, data, Flags::NONE).unwrap();
                } else if changes {
                    copy.write_zeroes(extent, true, Flags::NONE).unwrap();
                }
            }
            (Body::Complete(complete), content) => {
                let (extent, _) = open.remove(&complete.id).unwrap();
                if let Content::Data(data) = content {
                    assert!(data == contents(&copy, extent));
                }
            }
            _ => {}
        }
    }
    assert_eq!((started, open.len()), (4 * REQUESTS_A_CLIENT, 0));
    let all = Extent::new(0, SPAN_BYTES.into());
    assert!(contents(&copy, all) == contents(&disk.memory, all));
}
