//! Reads VDIOLOG.

use iolog::{
    End, Error, ErrorKind, Extent, Flags, Header, OpKind, Pairing, Payload, Result, Source, limits,
};

use super::{COMPLETE, KINDS, MAGIC, READ_DATA, START, WRITE_DATA, status_of};
use crate::assembly::{Assembly, Decoded, Decoder, Found, Request};
use crate::bytes::{Bytes, Fields};
use crate::input::Input;

const HEADER_BYTES: usize = 20;
const START_BYTES: usize = 33;
const COMPLETE_BYTES: usize = 32;
const RANGE_BYTES: usize = 12;

struct Importer {
    bytes: Bytes,
    flags: u32,
    open: Pairing<()>,
    durations: u64,
    unmatched: u64,
}

pub(crate) fn open(input: Input) -> Result<Box<dyn Source + Send>> {
    let mut bytes = Bytes::new(input);
    if !bytes.has(HEADER_BYTES)? || !bytes.unread().starts_with(MAGIC) {
        return Err(Error::invalid("it does not begin with a whole VDIOLOG header"));
    }
    let flags = Fields::little(bytes.unread()).u32(8);
    if flags > 7 {
        return Err(Error::damaged(format_args!("its header has the unknown flags {flags:#x}")));
    }
    bytes.pass(HEADER_BYTES);
    if bytes.has(8)? && matches!(bytes.unread(), [1, _, _, _, 0, 0, 0, 0, ..]) {
        let message = "it has the VDIOLOG layout of 2011, which cannot be read";
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    let payload = |flag| if flags & flag == 0 { Payload::None } else { Payload::Data };
    let mut header = Header::default();
    (header.write_payload, header.read_payload) = (payload(WRITE_DATA), payload(READ_DATA));
    let importer = Importer { bytes, flags, open: Pairing::new(), durations: 0, unmatched: 0 };
    Ok(Assembly::boxed(importer, header, Found::default()))
}

impl Importer {
    /// Passes a record, and puts the bytes that follow it in `found`. `false` if they are cut off.
    fn take_tail(
        &mut self,
        record_bytes: usize,
        tail_bytes: u64,
        found: &mut Found,
    ) -> Result<bool> {
        limits::check(tail_bytes, limits::PAYLOAD_BYTES, "bytes of payload in one request")?;
        let end = record_bytes + tail_bytes as usize;
        if !self.bytes.has(end)? {
            return Ok(false);
        }
        found.data.clear();
        found.data.extend_from_slice(&self.bytes.unread()[record_bytes..end]);
        self.bytes.pass(end);
        Ok(true)
    }

    fn start(&mut self, found: &mut Found) -> Result<bool> {
        let fields = Fields::little(self.bytes.unread());
        let (number, id) = (fields.u32(4), fields.u64(9));
        let kind = *KINDS
            .get((number as usize).wrapping_sub(1))
            .ok_or_else(|| Error::damaged(format_args!("the request type {number} is unknown")))?;
        let mut request =
            Request::new(kind, Extent::new(fields.u64(17), fields.u64(25)), Flags::NONE);
        request.flags.asynchronous = fields.bytes[8] != 0;
        let tail_bytes = match kind {
            OpKind::Write if self.flags & WRITE_DATA != 0 => Some(request.extent.length_bytes),
            OpKind::Discard => {
                limits::check(fields.uint(17, 4), limits::DISCARD_RANGES, "ranges in one discard")?;
                Some(fields.uint(17, 4) * RANGE_BYTES as u64)
            }
            _ => None,
        };
        if !self.take_tail(START_BYTES, tail_bytes.unwrap_or(0), found)? {
            return Ok(false);
        }
        if kind == OpKind::Discard {
            let ranges = found.data.chunks_exact(RANGE_BYTES).map(Fields::little);
            found.ranges =
                ranges.map(|range| Extent::new(range.u64(0), range.uint(8, 4))).collect();
        }
        self.open.start(id, ())?;
        let item = if tail_bytes.is_some() { Decoded::StartWithTail } else { Decoded::Start };
        found.push(None, item(id, request));
        Ok(true)
    }

    fn complete(&mut self, found: &mut Found) -> Result<bool> {
        let fields = Fields::little(self.bytes.unread());
        let (id, code) = (fields.u64(4), fields.u32(12).cast_signed());
        let (duration_ms, data_bytes) = (fields.u64(16), fields.u64(24));
        if !self.take_tail(COMPLETE_BYTES, data_bytes, found)? {
            return Ok(false);
        }
        self.durations += u64::from(duration_ms > 0);
        // A failed read has whatever its buffer held.
        let has_data = data_bytes > 0 && code >= 0;
        if self.open.complete(id).is_some() {
            found.push(None, Decoded::CompleteForeign(id, status_of(code), code, has_data));
        } else {
            self.unmatched += 1;
            found.push(None, Decoded::Gap(Some(1)));
        }
        Ok(true)
    }

    /// `false` if no whole record is left.
    fn record(&mut self, found: &mut Found) -> Result<bool> {
        if !self.bytes.has(4)? {
            return Ok(false);
        }
        match Fields::little(self.bytes.unread()).u32(0) {
            START => Ok(self.bytes.has(START_BYTES)? && self.start(found)?),
            COMPLETE => Ok(self.bytes.has(COMPLETE_BYTES)? && self.complete(found)?),
            other => Err(Error::damaged(format_args!("the event type {other} is unknown"))),
        }
    }
}

impl Decoder for Importer {
    fn step(&mut self, found: &mut Found) -> Result<Option<End>> {
        let at_bytes = self.bytes.position_bytes;
        if self.record(found).map_err(|error| error.at(format_args!("byte {at_bytes}")))? {
            return Ok(None);
        }
        found.warn_of("left out durations, because VDIOLOG has no start times", self.durations);
        found.warn_of("completions without a start, which are now gaps", self.unmatched);
        Ok(Some(self.bytes.how_it_ended()))
    }
}
