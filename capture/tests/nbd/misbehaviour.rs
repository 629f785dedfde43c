//! Bad clients get an error or a disconnect, and others go on.

use std::net::{Shutdown, SocketAddr, TcpStream};

use iolog_formats::nbd_wire::command::*;
use iolog_formats::nbd_wire::command_flag::{DF, NO_HOLE};
use iolog_formats::nbd_wire::{MAX_PAYLOAD_BYTES, Request, bytes_of, chunk};
use rustix::net;

use crate::client::{Client, request, with_payload};
use crate::fixture::{DISK_BYTES, Probe, Server};

#[test]
fn refused_requests_never_reach_the_disk() {
    let disk = Probe::new();
    let server = Server::start(disk.clone());
    let mut client = server.client();
    let too_long = request(READ, 0, MAX_PAYLOAD_BYTES + 1);
    for (request, error) in [
        (request(READ, DISK_BYTES, 1), 22),
        (request(READ, u64::MAX, 2), 22),
        (request(WRITE, DISK_BYTES - 1, 1 << 20), 28),
        (request(WRITE_ZEROES, 1, u32::MAX), 28),
        (request(TRIM, DISK_BYTES, 1), 22),
        (request(CACHE, DISK_BYTES, 1), 22),
        (request(WRITE, 0, 0), 22),
        (request(FLUSH, 0, 1), 22),
        (request(BLOCK_STATUS, 0, 1), 22),
        (request(99, 0, 1), 22),
        (too_long.clone(), 22),
        (Request { flags: DF, ..request(READ, 0, 1) }, 22),
        (Request { flags: NO_HOLE, ..request(WRITE, 0, 1) }, 22),
        (Request { flags: 1 << 4, ..request(WRITE_ZEROES, 0, 1) }, 22),
    ] {
        assert_eq!(client.ask(&request), error, "{request:?}");
    }
    let refused = server.greeted().go_structured().ask_for_chunk(&too_long);
    assert_eq!(refused, (chunk::ERROR, vec![0, 0, 0, 75, 0, 0]));
    assert_eq!(client.read(0, 1), [0]);
    assert_eq!(disk.ops(), ["read 0+1"]);
    assert_eq!(server.finish().len(), 2, "one warning for each connection");
}

#[test]
fn a_read_only_disk_is_not_changed() {
    let disk = Probe::new();
    let server = Server::start_with(disk.clone(), |server| server.read_only(true));
    let mut client = server.client();
    for command in [WRITE, TRIM, WRITE_ZEROES] {
        assert_eq!(client.ask(&request(command, 0, 512)), 1);
    }
    assert_eq!(client.read(0, 1), [0]);
    assert_eq!(disk.ops(), ["read 0+1"]);
    assert!(server.finish()[0].contains("read-only"));
}

#[test]
fn garbage_and_half_messages_end_only_their_own_connection() {
    let disk = Probe::new();
    let server = Server::start(disk.clone());
    let mut good = server.client();
    let write = |length_bytes| with_payload(&request(WRITE, 0, length_bytes));
    let cases = [
        (Client::connect(&server.path).greet(4), vec![], "handshake flags"),
        (server.greeted(), b"GET / HTTP/1.1\r\n".into(), "magic"),
        (server.greeted(), b"IHAVEOPT\0\0\0\x07\xff\xff\xff\xff".into(), "too many"),
        (server.greeted(), b"IHAVE".into(), "in the middle"),
        (server.client(), vec![0x55; 28], "magic"),
        (server.client(), bytes_of(&request(WRITE, 0, MAX_PAYLOAD_BYTES + 1)), "32 MiB"),
        (server.client(), write(512)[..27].into(), "in the middle"),
        (server.client(), write(512)[..539].into(), "in the middle"),
        (server.client(), write(1 << 20)[..1 << 19].into(), "in the middle"),
    ];
    for (index, (mut client, bytes, warning)) in cases.into_iter().enumerate() {
        client.put(&bytes);
        if warning == "in the middle" {
            client.0.shutdown(Shutdown::Write).unwrap();
        }
        assert!(client.is_closed());
        let warnings = server.warnings.wait_for(0);
        assert!(warnings.iter().any(|heard| heard.contains(warning)), "{index}: {warnings:?}");
    }
    assert_eq!(good.read(0, 1), [0]);
    assert_eq!(disk.ops(), ["read 0+1"]);
    assert_eq!(server.finish().len(), 9);
}

#[test]
fn connections_are_limited() {
    let server = Server::start(Probe::new());
    let mut clients: Vec<_> = (0..64).map(|_| server.client()).collect();
    assert!(Client::connect(&server.path).is_closed());
    assert!(server.warnings.wait_for(1)[0].contains("64 are connected"));
    assert!(clients.iter_mut().all(|client| client.read(0, 1) == [0]));
    clients.clear();
    // The server takes a moment to notice that they have left.
    assert!((0..1000).any(|_| !Client::connect(&server.path).is_closed()));
    server.finish();
}

#[test]
fn hosts_have_a_share_each_of_a_limited_whole() {
    let server = iolog_capture::NbdServer::tcp(([127, 0, 0, 1], 0).into(), false).unwrap();
    let address: SocketAddr = server.uri().strip_prefix("nbd://").unwrap().parse().unwrap();
    let handle = server.handle();
    let serving = std::thread::spawn(move || server.serve(&Probe::new()));
    let from = |host| {
        let socket = net::socket(net::AddressFamily::INET, net::SocketType::STREAM, None).unwrap();
        net::bind(&socket, &SocketAddr::from(([127, 0, 0, host], 0))).unwrap();
        net::connect(&socket, &address).unwrap();
        Client(TcpStream::from(socket))
    };
    let mut clients = Vec::new();
    for host in 1..=4 {
        clients.extend((0..64).map(|_| from(host).greet(3).go()));
        assert!(from(host).is_closed());
    }
    assert!(from(5).is_closed());
    handle.stop();
    serving.join().unwrap().unwrap();
}

/// One test for all stalls, since it has to sit out the server's patience.
#[test]
fn stalled_clients_are_cut_off_when_they_are_in_the_way() {
    let disk = Probe::new();
    let server = Server::start(disk.clone());
    let (mut silent, mut idle, mut paused) = (server.greeted(), server.client(), server.client());
    let small = with_payload(&request(WRITE, 60 << 20, 512));
    paused.put(&small[..100]);
    // Together these borrow all the memory. The first three never read their replies.
    let mut hogs: Vec<_> = (0..5).map(|_| server.client()).collect();
    for hog in &mut hogs[..3] {
        hog.put(&bytes_of(&request(READ, 0, MAX_PAYLOAD_BYTES)).repeat(2));
        hog.bytes(1);
    }
    for hog in &mut hogs[3..] {
        // More than the socket holds, so the server has begun to take it.
        hog.put(&with_payload(&request(WRITE, 0, MAX_PAYLOAD_BYTES))[..16 << 20]);
    }
    // Each takes what is left, and keeps it.
    let mut others: Vec<_> = (0..4).map(|_| server.client()).collect();
    for other in &mut others {
        assert_eq!(other.ask(&request(READ, 0, MAX_PAYLOAD_BYTES)), 0);
    }
    assert!(silent.is_closed());
    idle.write(0, &[1; 1 << 20]);
    paused.put(&small[100..]);
    assert_eq!(paused.answer_to(&request(WRITE, 60 << 20, 512)), 0);
    drop((hogs, others));

    let warnings = server.finish().join("\n");
    assert!(warnings.contains("handshake") && warnings.contains("held memory"), "{warnings}");
    let writes: Vec<_> = disk.ops().into_iter().filter(|op| op.starts_with("write")).collect();
    assert_eq!(writes, ["write 0+1048576", "write 62914560+512"]);
}
