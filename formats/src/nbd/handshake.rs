//! The client's side of the negotiation that opens an export.

use std::io::{self, Read, Write};

use super::socket::Socket;
use super::wire::handshake_flag::{FIXED_NEWSTYLE, NO_ZEROES};
use super::wire::{
    self, BlockSizes, Export, ExportQuery, Field, Greeting, OptionReply, OptionRequest, bytes_of,
    export_flag, info, option, reply, violation,
};
use crate::Escaped;

/// A server has only a handful of things to say about an export.
const MAX_REPLIES: usize = 256;
/// What the protocol tells a client to assume of a server that states no sizes.
const ASSUMED_SIZES: BlockSizes =
    BlockSizes { min_bytes: 512, preferred_bytes: 4096, max_bytes: wire::MAX_PAYLOAD_BYTES };

/// What the server offers.
pub(super) struct Terms {
    pub(super) size_bytes: u64,
    flags: u16,
    /// What offsets and lengths must be multiples of.
    pub(super) block_bytes: u64,
    /// A multiple of `block_bytes`.
    pub(super) max_payload_bytes: u64,
}

impl Terms {
    fn new(export: Export, sizes: BlockSizes) -> io::Result<Self> {
        let BlockSizes { min_bytes, max_bytes, .. } = sizes;
        if !min_bytes.is_power_of_two() || min_bytes > max_bytes.min(64 << 10) {
            return Err(violation(format!("block sizes from {min_bytes} to {max_bytes}")));
        }
        if i64::try_from(export.size_bytes).is_err() {
            return Err(violation(format!("an export of {} bytes", export.size_bytes)));
        }
        let max_bytes = max_bytes.min(wire::MAX_PAYLOAD_BYTES);
        Ok(Self {
            size_bytes: export.size_bytes,
            flags: if export.flags & export_flag::HAS_FLAGS == 0 { 0 } else { export.flags },
            block_bytes: min_bytes.into(),
            max_payload_bytes: (max_bytes - max_bytes % min_bytes).into(),
        })
    }

    /// Whether the export has this [`export_flag`].
    pub(super) fn has(&self, flag: u16) -> bool {
        self.flags & flag != 0
    }
}

pub(super) fn negotiate(socket: &mut Socket, name: &[u8]) -> io::Result<Terms> {
    let greeting = Greeting::read(socket).map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => violation("its greeting is not that of newstyle NBD"),
        _ => error,
    })?;
    let agreed = greeting.flags & (FIXED_NEWSTYLE | NO_ZEROES);
    socket.write_all(&bytes_of(&u32::from(agreed)))?;
    // Any other server hangs up on an option that it does not know.
    if agreed & FIXED_NEWSTYLE != 0
        && let Some(terms) = go(socket, name)?
    {
        return Ok(terms);
    }
    send(socket, option::EXPORT_NAME, name.to_vec())?;
    let export = Export::read(socket).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => refusal(reply::ERR_UNKNOWN, name, b""),
        _ => error,
    })?;
    if agreed & NO_ZEROES == 0 {
        socket.read_exact(&mut [0; wire::PADDING_BYTES])?;
    }
    Terms::new(export, ASSUMED_SIZES)
}

fn send(socket: &mut Socket, option: u32, data: Vec<u8>) -> io::Result<()> {
    socket.write_all(&bytes_of(&OptionRequest { option, data }))
}

/// `None` if the server lacks the option.
fn go(socket: &mut Socket, name: &[u8]) -> io::Result<Option<Terms>> {
    let query = ExportQuery { name: name.to_vec(), infos: vec![info::BLOCK_SIZE] };
    send(socket, option::GO, bytes_of(&query))?;
    let (mut export, mut sizes) = (None, ASSUMED_SIZES);
    for _ in 0..MAX_REPLIES {
        let OptionReply { option, kind, data } = OptionReply::read(socket)?;
        match kind {
            _ if option != option::GO => return Err(violation("a reply to an option not sent")),
            reply::INFO => {
                let (which, rest) = data.split_at(data.len().min(2));
                match wire::decode(which)? {
                    info::EXPORT => export = Some(wire::decode(rest)?),
                    info::BLOCK_SIZE => sizes = wire::decode(rest)?,
                    _ => {}
                }
            }
            reply::ACK => {
                let export = export.ok_or_else(|| violation("it gave no size for the export"))?;
                return Terms::new(export, sizes).map(Some);
            }
            reply::ERR_UNSUP => return Ok(None),
            _ if kind & reply::ERROR != 0 => {
                // The refusal is worth reporting, and a failure to say goodbye is not.
                let _ = send(socket, option::ABORT, Vec::new());
                return Err(refusal(kind, name, &data));
            }
            _ => return Err(violation(format!("an option reply of the unknown type {kind}"))),
        }
    }
    Err(violation("its replies to an option do not end"))
}

fn refusal(kind: u32, name: &[u8], words: &[u8]) -> io::Error {
    let name = String::from_utf8_lossy(name);
    let cause = match kind {
        reply::ERR_UNKNOWN => format!("has no export named {name:?}"),
        reply::ERR_TLS_REQD => "requires TLS, which is not supported".into(),
        reply::ERR_POLICY => "forbids access to the export".into(),
        reply::ERR_SHUTDOWN => "is shutting down".into(),
        _ => format!("refused the export with error {}", kind & !reply::ERROR),
    };
    let words = String::from_utf8_lossy(words);
    let said = if words.is_empty() { String::new() } else { format!(" (it says: {words:.200})") };
    io::Error::other(format!("the NBD server {cause}{}", Escaped(said)))
}
