//! Listening and stopping.

use std::net::TcpStream;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::{fs, thread};

use iolog::{ErrorKind, MemDisk};
use iolog_capture::NbdServer;
use iolog_formats::nbd_wire::command::*;
use iolog_formats::nbd_wire::{SimpleReply, bytes_of};

use crate::client::{Client, request};
use crate::fixture::{Probe, Server};

#[test]
fn the_socket_is_private_and_is_removed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a b&c,%é");
    let server = NbdServer::unix(&path).unwrap();
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o7777, 0o600);
    assert!(server.uri().starts_with("nbd+unix:///?socket=/"));
    assert!(server.uri().ends_with("/a%20b%26c%2C%25%C3%A9"));
    drop(server);
    assert!(!path.exists());
}

#[test]
fn only_a_dead_socket_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let [dead, file, link] = ["dead", "file", "link"].map(|name| folder.path().join(name));
    drop(UnixListener::bind(&dead).unwrap());
    fs::write(&file, "precious").unwrap();
    symlink(&dead, &link).unwrap();
    let live = Server::start(Probe::new());
    for path in [&file, &link, &live.path] {
        assert_eq!(NbdServer::unix(path).unwrap_err().kind(), ErrorKind::Refused);
    }
    assert_eq!(live.client().read(0, 1), [0]);
    assert_eq!(live.finish(), [""; 0]);

    let server = NbdServer::unix(&dead).unwrap();
    fs::rename(&file, &dead).unwrap();
    drop(server);
    assert_eq!(fs::read(&dead).unwrap(), b"precious");
}

#[test]
fn impossible_paths_are_explained() {
    let folder = tempfile::tempdir().unwrap();
    let error = NbdServer::unix(folder.path().join("x".repeat(108))).unwrap_err();
    assert!(error.to_string().contains("107 bytes"), "{error}");
    assert_eq!(NbdServer::unix("").unwrap_err().kind(), ErrorKind::Invalid);
}

#[test]
fn tcp_works_on_the_port_in_the_uri() {
    let server = NbdServer::tcp("127.0.0.1:0".parse().unwrap(), false).unwrap();
    let (disk, handle) = (MemDisk::new(4096), server.handle());
    let stream = TcpStream::connect(server.uri().strip_prefix("nbd://").unwrap()).unwrap();
    let thread = thread::spawn(move || server.serve(&disk));
    let mut client = Client(stream).greet(3).go();
    client.write(1, b"tcp");
    assert_eq!(client.read(0, 4), b"\0tcp");
    handle.stop();
    thread.join().unwrap().unwrap();
    assert!(client.is_closed());
}

#[test]
fn a_server_that_was_stopped_takes_no_clients() {
    let folder = tempfile::tempdir().unwrap();
    let server = NbdServer::unix(folder.path().join("s")).unwrap();
    let mut early = Client::connect(&folder.path().join("s"));
    server.handle().stop();
    server.serve(&MemDisk::new(1)).unwrap();
    assert!(early.is_closed());
    assert!(UnixStream::connect(folder.path().join("s")).is_err());
}

#[test]
fn stopping_awaits_the_disk_but_not_stuck_clients() {
    let (disk, gate) = Probe::gated(|op| op == iolog::Op::Flush);
    let server = Server::start(disk.clone());
    let (mut silent, mut idle) = (server.greeted(), server.client());
    let [mut deaf, mut mute, mut patient] = [(); 3].map(|()| server.client());
    mute.put(&bytes_of(&request(WRITE, 0, 32 << 20)));
    deaf.send(&request(READ, 0, 32 << 20));
    patient.send(&request(FLUSH, 0, 0));
    disk.calls.wait_for(2);
    server.handle.stop();
    assert!(silent.is_closed() && idle.is_closed());
    assert!(!server.thread.is_finished());
    gate.add(());
    assert_eq!(patient.answer_to(&request(FLUSH, 0, 0)), 0);
    assert_eq!(server.finish(), [""; 0]);
    assert_eq!(disk.ops().len(), 2);
}

#[test]
fn requests_that_have_not_begun_fail_when_stopping() {
    let (disk, gate) = Probe::gated(|_| true);
    let server = Server::start(disk.clone());
    let mut client = server.client();
    (0..20).for_each(|at| client.send(&request(WRITE, at, 1)));
    disk.calls.wait_for(16);
    server.handle.stop();
    gate.add(());
    let mut errors: Vec<_> = (0..20).map(|_| client.get::<SimpleReply>().error).collect();
    errors.sort_unstable();
    assert_eq!(errors, [&[0; 16][..], &[108; 4]].concat());
    server.finish();
    assert_eq!(disk.ops().len(), 16);
}
