//! The handshake.

use iolog_formats::nbd_wire::option::*;
use iolog_formats::nbd_wire::reply::{ACK, ERR_INVALID, ERR_UNSUP, META_CONTEXT, SERVER};
use iolog_formats::nbd_wire::{
    Export, ExportQuery, OptionRequest, bytes_of, chunk, command, reply,
};

use crate::client::{contexts, request};
use crate::fixture::{DISK_BYTES, Probe, Server};

#[test]
fn export_name_pads_unless_told_not_to() {
    let server = Server::start(Probe::new());
    for (flags, padding_bytes) in [(0, 124), (1, 124), (3, 0)] {
        let mut client = crate::client::Client::connect(&server.path).greet(flags);
        client.put(&bytes_of(&OptionRequest { option: EXPORT_NAME, data: b"any".into() }));
        assert_eq!(client.get::<Export>(), Export { size_bytes: DISK_BYTES, flags: 0x56d });
        assert_eq!(client.bytes(padding_bytes), vec![0; padding_bytes as usize]);
        assert_eq!(client.read(0, 2), [0, 0]);
    }
    assert_eq!(server.finish(), [""; 0]);
}

#[test]
fn info_and_go_agree_and_only_go_counts() {
    let server = Server::start_with(Probe::new(), |server| server.read_only(true));
    let mut client = server.greeted();
    assert_eq!(client.option(STRUCTURED_REPLY, &[]), [(ACK, vec![])]);
    let query = bytes_of(&ExportQuery { name: b"any".into(), infos: vec![3, 999] });
    let expected = [
        (reply::INFO, b"\0\0\0\0\0\0\x04\0\0\0\x05\x8f".to_vec()),
        (reply::INFO, b"\0\x03\0\0\0\x01\0\0\x10\0\x02\0\0\0".to_vec()),
        (ACK, vec![]),
    ];
    assert_eq!(client.option(INFO, &query), expected);
    assert_eq!(server.handle.clients_served(), 0);
    assert_eq!(client.option(GO, &query), expected);
    assert_eq!(server.handle.clients_served(), 1);
    assert_eq!(server.finish(), [""; 0]);
}

#[test]
fn list_names_one_export_and_abort_closes() {
    let server = Server::start(Probe::new());
    let mut client = server.greeted();
    assert_eq!(client.option(LIST, &[]), [(SERVER, vec![0; 4]), (ACK, vec![])]);
    assert_eq!(client.option(ABORT, b"ignored"), [(ACK, vec![])]);
    assert!(client.is_closed());
    assert_eq!(server.finish(), [""; 0]);
}

#[test]
fn bad_options_are_refused_and_the_handshake_goes_on() {
    let server = Server::start(Probe::new());
    let mut client = server.greeted();
    let long_name = bytes_of(&ExportQuery { name: vec![b'a'; 4097], infos: vec![] });
    for (option, data, error) in [
        (5, &[][..], ERR_UNSUP),
        (11, &[], ERR_UNSUP),
        (u32::MAX, &[1; 5000], ERR_UNSUP),
        (LIST, &[0], ERR_INVALID),
        (STRUCTURED_REPLY, &[0], ERR_INVALID),
        (GO, &[], ERR_INVALID),
        (GO, &long_name, ERR_INVALID),
        (INFO, &[255; 6], ERR_INVALID),
        (LIST_META_CONTEXT, &[0, 0, 0, 0, 255, 255, 255, 255], ERR_INVALID),
        (SET_META_CONTEXT, &contexts(&["base:allocation"]), ERR_INVALID),
    ] {
        assert_eq!(client.option(option, data), [(error, vec![])], "option {option}");
    }
    assert_eq!(client.go().read(0, 1), [0]);
    assert_eq!(server.finish(), [""; 0]);
}

#[test]
fn contexts_are_listed_and_each_choice_replaces_the_last() {
    let server = Server::start(Probe::new());
    let mut client = server.greeted();
    client.option(STRUCTURED_REPLY, &[]);
    let listed = [(META_CONTEXT, b"\0\0\0\0base:allocation".to_vec()), (ACK, vec![])];
    for queries in [&[][..], &["base:"], &["other:", "base:allocation"]] {
        assert_eq!(client.option(LIST_META_CONTEXT, &contexts(queries)), listed);
    }
    assert_eq!(client.option(LIST_META_CONTEXT, &contexts(&["base:x"])), [(ACK, vec![])]);
    assert_eq!(client.option(SET_META_CONTEXT, &contexts(&["base:allocation"])).len(), 2);
    assert_eq!(client.option(SET_META_CONTEXT, &contexts(&["base:"])), [(ACK, vec![])]);
    let refused = client.go().ask_for_chunk(&request(command::BLOCK_STATUS, 0, 512));
    assert_eq!(refused, (chunk::ERROR, vec![0, 0, 0, 22, 0, 0]));
    assert_eq!(server.finish().len(), 1);
}
