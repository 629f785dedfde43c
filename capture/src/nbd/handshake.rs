//! The server's side of the fixed newstyle handshake.

use std::io::{self, BufRead, Write};

use iolog::Capabilities;
use iolog_formats::nbd_wire::handshake_flag::{FIXED_NEWSTYLE, NO_ZEROES};
use iolog_formats::nbd_wire::{
    BlockSizes, ContextQuery, Export, ExportQuery, Field, Greeting, MAX_PAYLOAD_BYTES,
    MAX_STRING_BYTES, OptionReply, OptionRequest, PADDING_BYTES, allocation, bytes_of, decode,
    export_flag, info, option, reply, violation,
};

use super::service;
use super::socket::{has_more, is_hang_up};

/// Our number for `base:allocation`.
pub(super) const ALLOCATION_ID: u32 = 1;
const BLOCK_SIZES: BlockSizes =
    BlockSizes { min_bytes: 1, preferred_bytes: 4096, max_bytes: MAX_PAYLOAD_BYTES };

/// What was agreed with a client.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub(super) size_bytes: u64,
    /// Its place among the service's.
    pub(super) export: usize,
    pub(super) read_only: bool,
    pub(super) capabilities: Capabilities,
    pub(super) structured: bool,
    pub(super) allocation: bool,
}

/// Gives the terms and the reply that seals them, still unsent, or `None` if the client left.
pub(super) fn negotiate(
    input: &mut impl BufRead,
    output: &mut impl Write,
    exports: &[service::Export<'_>],
    read_only: bool,
) -> io::Result<Option<(Terms, Vec<u8>)>> {
    let offered = FIXED_NEWSTYLE | NO_ZEROES;
    if !say(output, &bytes_of(&Greeting { flags: offered }))? || !has_more(input)? {
        return Ok(None);
    }
    let flags = u32::read(input)?;
    if flags & !u32::from(offered) != 0 {
        return Err(violation(format!("it sent the unknown handshake flags {flags:#x}")));
    }
    let mut terms = Terms {
        size_bytes: 0,
        export: 0,
        read_only,
        capabilities: Capabilities::default(),
        structured: false,
        allocation: false,
    };
    while has_more(input)? {
        let OptionRequest { option, data } = OptionRequest::read(input)?;
        if option == option::EXPORT_NAME {
            let export =
                terms.choose(exports, &data).ok_or_else(|| violation(no_such_export(exports)))?;
            let mut bytes = bytes_of(&export);
            if flags & u32::from(NO_ZEROES) == 0 {
                bytes.extend([0; PADDING_BYTES]);
            }
            return Ok(Some((terms, bytes)));
        }
        let mut bytes = Vec::new();
        let mut add = |kind, data| OptionReply { option, kind, data }.encode(&mut bytes);
        let last = terms.answer(exports, option, &data, &mut add).err().unwrap_or(reply::ACK);
        add(
            last,
            if last == reply::ERR_UNKNOWN { no_such_export(exports).into() } else { Vec::new() },
        );
        if option == option::GO && last == reply::ACK {
            return Ok(Some((terms, bytes)));
        }
        if !say(output, &bytes)? || option == option::ABORT {
            break;
        }
    }
    Ok(None)
}

fn no_such_export(exports: &[service::Export<'_>]) -> String {
    format!(
        "the export's name must be one of {:.2000}",
        Vec::from_iter(exports.iter().map(|export| export.name)).join(", ")
    )
}

/// Whether the client was still there.
fn say(output: &mut impl Write, bytes: &[u8]) -> io::Result<bool> {
    match output.write_all(bytes) {
        Err(error) if is_hang_up(&error) => Ok(false),
        result => result.map(|()| true),
    }
}

impl Terms {
    /// Adds the replies that precede the acknowledgement, or fails with the kind of error reply.
    fn answer(
        &mut self,
        exports: &[service::Export<'_>],
        option: u32,
        data: &[u8],
        add: &mut impl FnMut(u32, Vec<u8>),
    ) -> Result<(), u32> {
        match option {
            option::ABORT => {}
            option::LIST => {
                require(data.is_empty())?;
                exports.iter().for_each(|export| {
                    add(reply::SERVER, bytes_of(&export.name.as_bytes().to_vec()))
                });
            }
            option::STRUCTURED_REPLY => {
                require(data.is_empty())?;
                self.structured = true;
            }
            option::INFO | option::GO => {
                let query: ExportQuery = decode(data).map_err(|_| reply::ERR_INVALID)?;
                require(query.name.len() <= MAX_STRING_BYTES)?;
                let export = self.choose(exports, &query.name).ok_or(reply::ERR_UNKNOWN)?;
                add(reply::INFO, [bytes_of(&info::EXPORT), bytes_of(&export)].concat());
                add(reply::INFO, [bytes_of(&info::BLOCK_SIZE), bytes_of(&BLOCK_SIZES)].concat());
            }
            option::LIST_META_CONTEXT => {
                let queries = context_queries(data)?;
                let fits = |query: &Vec<u8>| {
                    [allocation::NAMESPACE, allocation::NAME].contains(&&query[..])
                };
                if queries.is_empty() || queries.iter().any(fits) {
                    add(reply::META_CONTEXT, [&bytes_of(&0u32), allocation::NAME].concat());
                }
            }
            option::SET_META_CONTEXT => {
                self.allocation = false;
                require(self.structured)?;
                if context_queries(data)?.iter().any(|query| query == allocation::NAME) {
                    self.allocation = true;
                    add(
                        reply::META_CONTEXT,
                        [&bytes_of(&ALLOCATION_ID), allocation::NAME].concat(),
                    );
                }
            }
            _ => return Err(reply::ERR_UNSUP),
        }
        Ok(())
    }

    fn choose(&mut self, exports: &[service::Export<'_>], name: &[u8]) -> Option<Export> {
        use export_flag::*;
        self.export = exports
            .iter()
            .position(|export| exports.len() == 1 || export.name.as_bytes() == name)?;
        let service::Export { disk, capabilities: can, .. } = exports[self.export];
        (self.size_bytes, self.capabilities) = (disk.size_bytes(), can);
        let always = HAS_FLAGS | SEND_CACHE | CAN_MULTI_CONN;
        let syncs = (u16::from(can.has_flush) * SEND_FLUSH) | (u16::from(can.has_fua) * SEND_FUA);
        let changes = if self.read_only { READ_ONLY } else { SEND_TRIM | SEND_WRITE_ZEROES };
        let whole_reads = if self.structured { SEND_DF } else { 0 };
        Some(Export { size_bytes: self.size_bytes, flags: always | syncs | changes | whole_reads })
    }
}

fn context_queries(data: &[u8]) -> Result<Vec<Vec<u8>>, u32> {
    let query: ContextQuery = decode(data).map_err(|_| reply::ERR_INVALID)?;
    require(query.name.len() <= MAX_STRING_BYTES).map(|()| query.queries)
}

fn require(valid: bool) -> Result<(), u32> {
    if valid { Ok(()) } else { Err(reply::ERR_INVALID) }
}
