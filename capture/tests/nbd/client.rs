//! A client that sends whatever it is told to.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use iolog_formats::nbd_wire::{
    Chunk, ContextQuery, ExportQuery, Field, Greeting, OptionReply, OptionRequest, Request,
    SimpleReply, bytes_of, command, option, reply,
};

/// Only turns a hang into a failure.
pub(crate) const HANG: Duration = Duration::from_secs(120);

pub(crate) struct Client<S = UnixStream>(pub(crate) S);

pub(crate) fn request(command: u16, offset_bytes: u64, length_bytes: u32) -> Request {
    Request { flags: 0, command, cookie: offset_bytes ^ 0xc00c1e, offset_bytes, length_bytes }
}

pub(crate) fn contexts(queries: &[&str]) -> Vec<u8> {
    let queries = queries.iter().map(|query| query.as_bytes().into()).collect();
    bytes_of(&ContextQuery { name: vec![], queries })
}

impl Client {
    pub(crate) fn connect(path: &Path) -> Self {
        let stream = UnixStream::connect(path).unwrap();
        stream.set_read_timeout(Some(HANG)).unwrap();
        stream.set_write_timeout(Some(HANG)).unwrap();
        Self(stream)
    }
}

impl<S: Read + Write> Client<S> {
    pub(crate) fn greet(mut self, flags: u32) -> Self {
        assert_eq!(self.get::<Greeting>().flags, 3);
        self.put(&bytes_of(&flags));
        self
    }

    pub(crate) fn go(mut self) -> Self {
        let replies = self.option(option::GO, &bytes_of(&ExportQuery::default()));
        assert_eq!(replies.last().unwrap().0, reply::ACK);
        self
    }

    /// With structured replies and `base:allocation`.
    pub(crate) fn go_structured(mut self) -> Self {
        assert_eq!(self.option(option::STRUCTURED_REPLY, &[]), [(reply::ACK, vec![])]);
        let chosen = self.option(option::SET_META_CONTEXT, &contexts(&["base:allocation"]));
        assert_eq!(chosen[0], (reply::META_CONTEXT, b"\0\0\0\x01base:allocation".into()));
        self.go()
    }

    pub(crate) fn put(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).unwrap();
    }

    pub(crate) fn get<T: Field>(&mut self) -> T {
        T::read(&mut self.0).unwrap()
    }

    pub(crate) fn bytes(&mut self, length_bytes: u32) -> Vec<u8> {
        let mut bytes = vec![0; length_bytes as usize];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

    /// The kind and data of each reply.
    pub(crate) fn option(&mut self, option: u32, data: &[u8]) -> Vec<(u32, Vec<u8>)> {
        self.put(&bytes_of(&OptionRequest { option, data: data.into() }));
        let mut replies = Vec::new();
        loop {
            let OptionReply { option: echoed, kind, data } = self.get();
            assert_eq!(echoed, option);
            replies.push((kind, data));
            if kind == reply::ACK || kind & reply::ERROR != 0 {
                return replies;
            }
        }
    }

    /// A write is filled with the low byte of its cookie.
    pub(crate) fn send(&mut self, request: &Request) {
        self.put(&with_payload(request));
    }

    /// The error in the next reply, which must be a simple one to `request`.
    pub(crate) fn answer_to(&mut self, request: &Request) -> u32 {
        let SimpleReply { error, cookie } = self.get();
        assert_eq!(cookie, request.cookie);
        error
    }

    pub(crate) fn ask(&mut self, request: &Request) -> u32 {
        self.send(request);
        self.answer_to(request)
    }

    pub(crate) fn ask_for_chunk(&mut self, request: &Request) -> (u16, Vec<u8>) {
        self.send(request);
        let Chunk { flags, kind, cookie, length_bytes } = self.get();
        assert_eq!((flags, cookie), (1, request.cookie));
        (kind, self.bytes(length_bytes))
    }

    pub(crate) fn write(&mut self, offset_bytes: u64, data: &[u8]) {
        let request = request(command::WRITE, offset_bytes, data.len() as u32);
        self.put(&[&bytes_of(&request), data].concat());
        assert_eq!(self.answer_to(&request), 0);
    }

    pub(crate) fn read(&mut self, offset_bytes: u64, length_bytes: u32) -> Vec<u8> {
        assert_eq!(self.ask(&request(command::READ, offset_bytes, length_bytes)), 0);
        self.bytes(length_bytes)
    }

    pub(crate) fn is_closed(&mut self) -> bool {
        match self.0.read(&mut [0]) {
            Ok(count) => count == 0,
            Err(error) => error.kind() == std::io::ErrorKind::ConnectionReset,
        }
    }
}

pub(crate) fn with_payload(request: &Request) -> Vec<u8> {
    let payload_bytes = if request.command == command::WRITE { request.length_bytes } else { 0 };
    [bytes_of(request), vec![request.cookie as u8; payload_bytes as usize]].concat()
}
