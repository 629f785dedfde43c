//! What each command does to the disk, and what comes back.

use std::io;
use std::sync::Arc;

use iolog::{Body, Flags, Logged, Logger, MemDisk, Reader, Source};
use iolog_capture::Origins;
use iolog_formats::nbd_wire::command::*;
use iolog_formats::nbd_wire::command_flag::{DF, FUA, NO_HOLE, REQ_ONE};
use iolog_formats::nbd_wire::{Request, bytes_of, chunk};

use crate::client::{request, with_payload};
use crate::fixture::{DISK_BYTES, Probe, Server};

#[test]
fn commands_reach_the_disk_with_their_flags() {
    let disk = Probe::new();
    let server = Server::start(disk.clone());
    let mut clients = [server.client(), server.client()];
    let mut expected = Vec::new();
    for (queue, flags, request, op, fua) in [
        (0, 0, request(WRITE, 1, 2), "write 1+2", false),
        (1, FUA, request(WRITE, 3, 4), "write 3+4", true),
        (0, FUA, request(FLUSH, 0, 0), "flush", false),
        (1, FUA, request(TRIM, 0, 64 << 20), "discard 0+67108864", true),
        (0, 0, request(WRITE_ZEROES, 5, 6), "write_zeroes 5+6", false),
        (0, FUA | NO_HOLE, request(WRITE_ZEROES, 7, 8), "write_zeroes 7+8 no hole", true),
    ] {
        assert_eq!(clients[queue].ask(&Request { flags, ..request }), 0);
        expected.push((op.to_owned(), Flags::ASYNC.with_queue(queue as u32).with_fua(fua)));
    }
    assert_eq!(clients[0].ask(&request(CACHE, 0, 4096)), 0);
    assert_eq!(disk.calls.wait_for(0), expected);
    assert_eq!(server.finish(), [""; 0]);
}

#[test]
fn data_of_any_size_comes_back_in_both_kinds_of_reply() {
    let server = Server::start(Probe::new());
    let (mut simple, mut structured) = (server.client(), server.greeted().go_structured());
    for length_bytes in [1, 4096, 50_000, 65_536, 65_537, 1_000_003, 32 << 20] {
        let data: Vec<u8> = (length_bytes..2 * length_bytes).map(|at| (at % 251) as u8).collect();
        let offset_bytes = DISK_BYTES - u64::from(length_bytes);
        structured.write(offset_bytes, &data);
        assert!(simple.read(offset_bytes, length_bytes) == data);
        let read = Request { flags: DF, ..request(READ, offset_bytes, length_bytes) };
        let expected = (chunk::OFFSET_DATA, [bytes_of(&offset_bytes), data].concat());
        assert!(structured.ask_for_chunk(&read) == expected);
    }
    assert_eq!(server.finish(), [""; 0]);
}

#[test]
fn block_status_tells_holes_from_data() {
    let server = Server::start(Probe::new());
    let mut client = server.greeted().go_structured();
    client.write(8192, &[1; 4096]);
    for (flags, offset_bytes, length_bytes, runs) in [
        (0, 0, 1 << 20, &[8192u32, 3, 4096, 0, (1 << 20) - 12288, 3][..]),
        (REQ_ONE, 0, 1 << 20, &[8192, 3]),
        (REQ_ONE, 8200, 100, &[100, 0]),
        (0, 1 << 20, 63 << 20, &[63 << 20, 3]),
    ] {
        let request = Request { flags, ..request(BLOCK_STATUS, offset_bytes, length_bytes) };
        let payload = [1].iter().chain(runs).flat_map(|number| number.to_be_bytes()).collect();
        assert_eq!(client.ask_for_chunk(&request), (chunk::BLOCK_STATUS, payload));
    }
    assert_eq!(server.finish(), [""; 0]);
}

#[test]
fn failures_and_panics_become_the_protocols_errors() {
    let server = Server::start(Probe::with(|op| match op.extents()[0].offset_bytes {
        0 => panic!("the disk has a bug"),
        1000 => Ok(()),
        number => Err(io::Error::from_raw_os_error(number as i32)),
    }));
    let mut client = server.client();
    for (errno, error) in [(0, 5), (5, 5), (22, 22), (28, 28), (122, 28), (30, 1), (110, 5)] {
        assert_eq!(client.ask(&request(WRITE, errno, 1)), error);
        assert_eq!(client.ask(&request(READ, errno, 1)), error);
    }
    assert_eq!(client.read(1000, 1), [0]);
    let failed = server.greeted().go_structured().ask_for_chunk(&request(READ, 0, 1));
    assert_eq!(failed, (chunk::ERROR, vec![0, 0, 0, 5, 0, 0]));
    assert_eq!(server.finish(), [""; 0]);
}

#[test]
fn requests_before_a_disconnect_run_even_if_nobody_listens() {
    let disk = Probe::new();
    let server = Server::start(disk.clone());
    let mut client = server.client();
    client.0.shutdown(std::net::Shutdown::Read).unwrap();
    let writes = (0..100).map(|at| request(WRITE, at, 1));
    let all = writes.chain([request(DISC, 0, 0), request(FLUSH, 0, 0)]);
    client.put(&all.flat_map(|request| with_payload(&request)).collect::<Vec<_>>());
    disk.calls.wait_for(100);
    assert_eq!(server.finish(), [""; 0]);
    assert_eq!(disk.ops().len(), 100);
}

#[test]
fn the_peer_is_the_origin() {
    let folder = tempfile::tempdir().unwrap();
    let logger = Logger::builder().create(folder.path().join("log")).unwrap();
    let disk = Arc::new(Logged::new(MemDisk::new(4096), logger.clone()));
    let origins = Arc::new(Origins::new(logger.clone()));
    let server = Server::start_with(disk, |server| server.origins(origins));
    server.client().write(0, b"x");
    server.finish();
    logger.close().unwrap();

    let mut reader = Reader::open(folder.path().join("log")).unwrap();
    let Body::Context(context) = reader.next_event().unwrap().unwrap().body else { panic!() };
    let origin = context.id;
    assert_eq!(context.pid, Some(std::process::id()));
    let Body::Start(start) = reader.next_event().unwrap().unwrap().body else { panic!() };
    assert_eq!(start.flags.origin, Some(origin));
}
