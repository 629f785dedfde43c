//! An NBD server for one client, which a test can make misbehave.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::thread::{self, JoinHandle};

use iolog::{Disk, Extent, Flags, MemDisk};
use iolog_formats::nbd_wire::export_flag::*;
use iolog_formats::nbd_wire::*;

pub(crate) const SIZE_BYTES: u64 = 2 << 20;
pub(crate) const ALL_FEATURES: u16 = SEND_FLUSH | SEND_FUA | SEND_TRIM | SEND_WRITE_ZEROES;

pub(crate) struct Peer<S = TcpStream> {
    pub(crate) stream: S,
    pub(crate) disk: MemDisk,
    flags: u16,
    sizes: BlockSizes,
}

/// Runs `script` on the first connection to the URI that it returns.
pub(crate) fn listen<T: Send + 'static>(
    script: impl FnOnce(Peer) -> T + Send + 'static,
) -> (PathBuf, JoinHandle<T>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let uri = format!("nbd://{}/disk", listener.local_addr().unwrap());
    let server = thread::spawn(move || {
        let stream = listener.accept().unwrap().0;
        stream.set_nodelay(true).unwrap();
        script(Peer::new(stream))
    });
    (uri.into(), server)
}

impl<S: Read + Write> Peer<S> {
    pub(crate) fn new(stream: S) -> Self {
        let sizes = BlockSizes { min_bytes: 512, preferred_bytes: 512, max_bytes: 32 << 20 };
        Self { stream, disk: MemDisk::new(SIZE_BYTES), flags: 0, sizes }
    }

    pub(crate) fn send(&mut self, message: &impl Field) {
        self.stream.write_all(&bytes_of(message)).unwrap();
    }

    pub(crate) fn reply(&mut self, kind: u32, data: Vec<u8>) {
        self.send(&OptionReply { option: option::GO, kind, data });
    }

    /// Returns the client's first option.
    pub(crate) fn greet(&mut self, flags: u16) -> OptionRequest {
        self.send(&Greeting { flags });
        assert_eq!(u32::read(&mut self.stream).unwrap(), u32::from(flags));
        OptionRequest::read(&mut self.stream).unwrap()
    }

    pub(crate) fn offer(&mut self, flags: u16, min_bytes: u32, max_bytes: u32) {
        let query: ExportQuery = decode(&self.greet(3).data).unwrap();
        assert_eq!(query, ExportQuery { name: b"disk".into(), infos: vec![info::BLOCK_SIZE] });
        self.flags = flags | HAS_FLAGS;
        self.sizes = BlockSizes { min_bytes, preferred_bytes: 4096, max_bytes };
        let export = Export { size_bytes: SIZE_BYTES, flags: self.flags };
        self.reply(reply::INFO, b"\0\x63of an unknown type".into());
        self.reply(reply::INFO, [bytes_of(&info::BLOCK_SIZE), bytes_of(&self.sizes)].concat());
        self.reply(reply::INFO, [bytes_of(&info::EXPORT), bytes_of(&export)].concat());
        self.reply(reply::ACK, Vec::new());
    }

    /// Executes the next request, which must keep to the offer. Returns it and its unsent reply.
    pub(crate) fn execute(&mut self) -> (Request, Vec<u8>) {
        let request = Request::read(&mut self.stream).unwrap();
        let extent = Extent::new(request.offset_bytes, request.length_bytes.into());
        assert_eq!(
            (extent.offset_bytes | extent.length_bytes) % u64::from(self.sizes.min_bytes),
            0
        );
        assert_eq!(extent.is_empty(), matches!(request.command, command::DISC | command::FLUSH));
        assert!(request.flags & command_flag::FUA == 0 || self.flags & SEND_FUA != 0);
        assert!(request.flags < command_flag::NO_HOLE || request.command == command::WRITE_ZEROES);
        let mut answer = bytes_of(&SimpleReply { error: 0, cookie: request.cookie });
        let mut data = vec![0; request.length_bytes as usize];
        match request.command {
            command::READ | command::WRITE if request.length_bytes > self.sizes.max_bytes => {
                panic!("{request:?} is too long")
            }
            command::READ => {
                self.disk.read_at(extent.offset_bytes, &mut data, Flags::NONE).unwrap();
                answer.extend(data);
            }
            command::WRITE => {
                self.stream.read_exact(&mut data).unwrap();
                self.disk.write_at(extent.offset_bytes, &data, Flags::NONE).unwrap();
            }
            command::DISC => {}
            command::FLUSH => assert_ne!(self.flags & SEND_FLUSH, 0),
            other => {
                let needed = if other == command::TRIM { SEND_TRIM } else { SEND_WRITE_ZEROES };
                assert_ne!(self.flags & needed, 0);
                self.disk.discard(&[extent], Flags::NONE).unwrap();
            }
        }
        (request, answer)
    }

    /// Behaves until the client says goodbye. Returns the requests before that.
    pub(crate) fn serve(&mut self) -> Vec<Request> {
        let mut seen = Vec::new();
        loop {
            let (request, answer) = self.execute();
            if request.command == command::DISC {
                return seen;
            }
            self.stream.write_all(&answer).unwrap();
            seen.push(request);
        }
    }
}
