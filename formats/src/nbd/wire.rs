//! NBD's constants and messages, for both ends of a connection.
//!
//! This is shared between iolog's own crates, and may change in any release.
//!
//! Each message has `encode`, which appends it to a buffer, and `read`, which fails with
//! [`io::ErrorKind::InvalidData`] if the bytes are not that message.
#![allow(missing_docs, reason = "the names are those of the protocol's specification")]

use std::io::{self, Read};

use iolog::Errno;

pub const TCP_PORT: u16 = 10809;
pub const MAX_STRING_BYTES: usize = 4096;
/// The most data in an option or its reply that is read.
pub const MAX_OPTION_BYTES: u32 = 64 << 10;
/// The largest payload that every peer should take.
pub const MAX_PAYLOAD_BYTES: u32 = 32 << 20;
/// The zeros after the answer to `EXPORT_NAME`, unless `NO_ZEROES` was agreed.
pub const PADDING_BYTES: usize = 124;
pub const REQUEST_BYTES: usize = 28;

pub mod magic {
    pub const GREETING: u64 = u64::from_be_bytes(*b"NBDMAGIC");
    pub const OPTION: u64 = u64::from_be_bytes(*b"IHAVEOPT");
    pub const OPTION_REPLY: u64 = 0x0003_e889_0455_65a9;
    pub const REQUEST: u32 = 0x2560_9513;
    pub const SIMPLE_REPLY: u32 = 0x6744_6698;
    pub const CHUNK: u32 = 0x668e_33ef;
}

/// The bits of the greeting's flags, and of the client's.
pub mod handshake_flag {
    pub const FIXED_NEWSTYLE: u16 = 1;
    pub const NO_ZEROES: u16 = 1 << 1;
}

pub mod option {
    pub const EXPORT_NAME: u32 = 1;
    pub const ABORT: u32 = 2;
    pub const LIST: u32 = 3;
    pub const INFO: u32 = 6;
    pub const GO: u32 = 7;
    pub const STRUCTURED_REPLY: u32 = 8;
    pub const LIST_META_CONTEXT: u32 = 9;
    pub const SET_META_CONTEXT: u32 = 10;
}

pub mod reply {
    pub const ACK: u32 = 1;
    pub const SERVER: u32 = 2;
    pub const INFO: u32 = 3;
    pub const META_CONTEXT: u32 = 4;
    /// Set in every error.
    pub const ERROR: u32 = 1 << 31;
    pub const ERR_UNSUP: u32 = ERROR | 1;
    pub const ERR_POLICY: u32 = ERROR | 2;
    pub const ERR_INVALID: u32 = ERROR | 3;
    pub const ERR_TLS_REQD: u32 = ERROR | 5;
    pub const ERR_UNKNOWN: u32 = ERROR | 6;
    pub const ERR_SHUTDOWN: u32 = ERROR | 7;
}

pub mod info {
    pub const EXPORT: u16 = 0;
    pub const BLOCK_SIZE: u16 = 3;
}

pub mod export_flag {
    pub const HAS_FLAGS: u16 = 1;
    pub const READ_ONLY: u16 = 1 << 1;
    pub const SEND_FLUSH: u16 = 1 << 2;
    pub const SEND_FUA: u16 = 1 << 3;
    pub const SEND_TRIM: u16 = 1 << 5;
    pub const SEND_WRITE_ZEROES: u16 = 1 << 6;
    pub const SEND_DF: u16 = 1 << 7;
    pub const CAN_MULTI_CONN: u16 = 1 << 8;
    pub const SEND_CACHE: u16 = 1 << 10;
}

pub mod command {
    pub const READ: u16 = 0;
    pub const WRITE: u16 = 1;
    pub const DISC: u16 = 2;
    pub const FLUSH: u16 = 3;
    pub const TRIM: u16 = 4;
    pub const CACHE: u16 = 5;
    pub const WRITE_ZEROES: u16 = 6;
    pub const BLOCK_STATUS: u16 = 7;
}

pub mod command_flag {
    pub const FUA: u16 = 1;
    pub const NO_HOLE: u16 = 1 << 1;
    pub const DF: u16 = 1 << 2;
    pub const REQ_ONE: u16 = 1 << 3;
}

/// The kinds of chunk in a structured reply.
pub mod chunk {
    pub const OFFSET_DATA: u16 = 1;
    pub const BLOCK_STATUS: u16 = 5;
    pub const ERROR: u16 = 1 << 15 | 1;
}

pub mod chunk_flag {
    pub const DONE: u16 = 1;
}

/// The metadata context that tells holes from data.
pub mod allocation {
    pub const NAMESPACE: &[u8] = b"base:";
    pub const NAME: &[u8] = b"base:allocation";
    pub const HOLE: u32 = 1;
    pub const ZERO: u32 = 1 << 1;
}

pub mod error {
    pub const EPERM: u32 = 1;
    pub const EIO: u32 = 5;
    pub const EINVAL: u32 = 22;
    pub const ENOSPC: u32 = 28;
    pub const EOVERFLOW: u32 = 75;
    pub const ESHUTDOWN: u32 = 108;
}

/// The error field for a disk's failure.
pub fn error_of(errno: Errno) -> u32 {
    const EFBIG: u32 = 27;
    const EROFS: u32 = 30;
    const EDQUOT: u32 = 122;
    match errno.get() {
        error::EPERM | EROFS => error::EPERM,
        error::ENOSPC | EFBIG | EDQUOT => error::ENOSPC,
        error::EINVAL => error::EINVAL,
        _ => error::EIO,
    }
}

/// What a reply's error field means. The protocol's few numbers are Linux's.
pub fn status_of(error: u32) -> Result<(), Errno> {
    match Errno::new(error) {
        None => Ok(()),
        Some(errno) if matches!(error, 1 | 5 | 12 | 22 | 28 | 75 | 95 | 108) => Err(errno),
        Some(_) => Err(Errno::EINVAL),
    }
}

/// The error for a peer that breaks the protocol.
pub fn violation(what: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what.into())
}

/// Something with a fixed place in a message.
pub trait Field: Sized {
    fn encode(&self, out: &mut Vec<u8>);
    fn read(input: &mut impl Read) -> io::Result<Self>;
}

macro_rules! big_endian {
    ($($type:ty),+) => {$(
        impl Field for $type {
            fn encode(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(&self.to_be_bytes());
            }

            fn read(input: &mut impl Read) -> io::Result<Self> {
                let mut bytes = [0; size_of::<Self>()];
                input.read_exact(&mut bytes).map(|()| Self::from_be_bytes(bytes))
            }
        }
    )+};
}
big_endian!(u16, u32, u64);

/// Bytes after their 32-bit length.
impl Field for Vec<u8> {
    fn encode(&self, out: &mut Vec<u8>) {
        (self.len() as u32).encode(out);
        out.extend_from_slice(self);
    }

    fn read(input: &mut impl Read) -> io::Result<Self> {
        let length_bytes = u32::read(input)?;
        if length_bytes > MAX_OPTION_BYTES {
            return Err(violation(format!("{length_bytes} bytes are too many for an option")));
        }
        let mut data = vec![0; length_bytes as usize];
        input.read_exact(&mut data).map(|()| data)
    }
}

/// Numbers after their 16-bit count.
impl Field for Vec<u16> {
    fn encode(&self, out: &mut Vec<u8>) {
        (self.len() as u16).encode(out);
        self.iter().for_each(|number| number.encode(out));
    }

    fn read(input: &mut impl Read) -> io::Result<Self> {
        (0..u16::read(input)?).map(|_| u16::read(input)).collect()
    }
}

/// Strings after their 32-bit count.
impl Field for Vec<Vec<u8>> {
    fn encode(&self, out: &mut Vec<u8>) {
        (self.len() as u32).encode(out);
        self.iter().for_each(|string| string.encode(out));
    }

    fn read(input: &mut impl Read) -> io::Result<Self> {
        (0..u32::read(input)?).map(|_| Field::read(input)).collect()
    }
}

fn expect<T: Field + PartialEq + std::fmt::LowerHex>(
    input: &mut impl Read,
    magic: T,
) -> io::Result<()> {
    match T::read(input)? {
        found if found == magic => Ok(()),
        found => Err(violation(format!("found {found:#x} where the magic {magic:#x} belongs"))),
    }
}

/// Declares a message from its magic numbers and fields, so that both directions agree.
macro_rules! message {
    ($(#[$doc:meta])* $name:ident [$($magic:expr),*] { $($field:ident: $type:ty),+ }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        pub struct $name {
            $(pub $field: $type),+
        }

        impl Field for $name {
            fn encode(&self, out: &mut Vec<u8>) {
                $($magic.encode(out);)*
                $(self.$field.encode(out);)+
            }

            fn read(input: &mut impl Read) -> io::Result<Self> {
                $(expect(input, $magic)?;)*
                Ok(Self { $($field: Field::read(input)?),+ })
            }
        }
    };
}

message! {
    /// The server's first words. The client answers with its flags as a `u32`.
    Greeting [magic::GREETING, magic::OPTION] { flags: u16 }
}
message! {
    OptionRequest [magic::OPTION] { option: u32, data: Vec<u8> }
}
message! {
    OptionReply [magic::OPTION_REPLY] { option: u32, kind: u32, data: Vec<u8> }
}
message! {
    /// The data of the options `INFO` and `GO`.
    ExportQuery [] { name: Vec<u8>, infos: Vec<u16> }
}
message! {
    /// The data of the options `LIST_META_CONTEXT` and `SET_META_CONTEXT`.
    ContextQuery [] { name: Vec<u8>, queries: Vec<Vec<u8>> }
}
message! {
    /// The answer to `EXPORT_NAME`, and what follows [`info::EXPORT`].
    Export [] { size_bytes: u64, flags: u16 }
}
message! {
    /// What follows [`info::BLOCK_SIZE`].
    BlockSizes [] { min_bytes: u32, preferred_bytes: u32, max_bytes: u32 }
}
message! {
    /// The data of a write follows it.
    Request [magic::REQUEST] {
        flags: u16, command: u16, cookie: u64, offset_bytes: u64, length_bytes: u32
    }
}
message! {
    /// The data of a successful read follows it.
    SimpleReply [magic::SIMPLE_REPLY] { error: u32, cookie: u64 }
}
message! {
    /// A part of a structured reply. Its payload follows it.
    Chunk [magic::CHUNK] { flags: u16, kind: u16, cookie: u64, length_bytes: u32 }
}

/// A message on its own.
pub fn bytes_of(message: &impl Field) -> Vec<u8> {
    let mut bytes = Vec::new();
    message.encode(&mut bytes);
    bytes
}

/// Reads a message that must fill `data`.
pub fn decode<T: Field>(mut data: &[u8]) -> io::Result<T> {
    let message = T::read(&mut data).ok().filter(|_| data.is_empty());
    message.ok_or_else(|| violation("an option's data has the wrong length"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check<T: Field + PartialEq + std::fmt::Debug>(message: T, bytes: &[u8]) {
        assert_eq!(bytes_of(&message), bytes);
        assert_eq!(decode::<T>(bytes).unwrap(), message);
        assert!((0..bytes.len()).all(|length| decode::<T>(&bytes[..length]).is_err()));
        assert!(decode::<T>(&[bytes, &[0]].concat()).is_err());
    }

    #[test]
    fn messages_have_the_protocols_bytes() {
        check(Greeting { flags: 3 }, b"NBDMAGICIHAVEOPT\0\x03");
        check(OptionRequest { option: 7, data: vec![9] }, b"IHAVEOPT\0\0\0\x07\0\0\0\x01\x09");
        check(
            OptionReply { option: 7, kind: reply::ERR_UNSUP, data: vec![] },
            b"\0\x03\xe8\x89\x04\x55\x65\xa9\0\0\0\x07\x80\0\0\x01\0\0\0\0",
        );
        check(ExportQuery { name: b"d".into(), infos: vec![3] }, b"\0\0\0\x01d\0\x01\0\x03");
        check(
            Request { flags: 1, command: 2, cookie: 3, offset_bytes: 4, length_bytes: 5 },
            b"\x25\x60\x95\x13\0\x01\0\x02\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0\x04\0\0\0\x05",
        );
        check(SimpleReply { error: 5, cookie: 6 }, b"\x67\x44\x66\x98\0\0\0\x05\0\0\0\0\0\0\0\x06");
        check(
            Chunk { flags: 1, kind: chunk::ERROR, cookie: 2, length_bytes: 3 },
            b"\x66\x8e\x33\xef\0\x01\x80\x01\0\0\0\0\0\0\0\x02\0\0\0\x03",
        );
        check(
            ContextQuery { name: vec![], queries: vec![b"q".into()] },
            b"\0\0\0\0\0\0\0\x01\0\0\0\x01q",
        );
    }
}
