//! Reads the self-describing trace log that VirtualBox's disk driver writes today.

use std::collections::{HashMap, VecDeque};

use iolog::{End, Error, ErrorKind, Extent, Flags, Header, OpKind, Result, Source, limits};

use super::status_of;
use crate::assembly::{Assembly, Decoded, Decoder, Found, Request};
use crate::bytes::{Bytes, Fields};
use crate::input::Input;

pub(crate) const MAGIC: &[u8] = b"GOLECART";
const HEADER_BYTES: usize = 64;
const DESCRIPTOR_BYTES: usize = 32;
const EVENT_BYTES: usize = 64;
const MAX_RECORD_BYTES: u64 = 1 << 20;
const MAX_DESCRIPTORS: u64 = 1 << 12;

#[derive(Clone, Copy, Default)]
enum Meaning {
    Start(OpKind),
    Complete,
    #[default]
    Other,
}

/// A kind of event, with the offset and width of the items that matter.
#[derive(Clone, Copy, Default)]
struct Descriptor {
    meaning: Meaning,
    is_async: Option<(usize, usize)>,
    offset: Option<(usize, usize)>,
    size: Option<(usize, usize)>,
    status: Option<(usize, usize)>,
}

struct Importer {
    bytes: Bytes,
    is_big_endian: bool,
    pointer_bytes: usize,
    size_bytes: usize,
    origin_ns: u64,
    descriptors: HashMap<u32, Descriptor>,
    /// The open requests of each group. Synchronous ones share theirs.
    open: HashMap<u64, VecDeque<u64>>,
    last_id: u64,
    unmatched: u64,
    others: u64,
}

pub(crate) fn open(input: Input) -> Result<Box<dyn Source + Send>> {
    let mut bytes = Bytes::new(input);
    if !bytes.has(HEADER_BYTES)? || !bytes.unread().starts_with(MAGIC) {
        return Err(Error::invalid("it does not begin with a whole trace log header"));
    }
    let is_big_endian = bytes.unread()[8] == 0xde && bytes.unread()[9] == 0xad;
    let fields = Fields { bytes: bytes.unread(), is_big_endian };
    let (pointer_bytes, size_bytes) = (fields.bytes[24].into(), fields.bytes[25].into());
    if fields.u32(8) != 0xdead_c0de || !matches!((pointer_bytes, size_bytes), (4 | 8, 4 | 8)) {
        return Err(Error::damaged("its header has no byte order mark or no word size"));
    }
    if fields.u32(12) != 1 {
        let message = format!("trace log version {} is unknown", fields.u32(12));
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    let (origin_ns, length) = (fields.u64(32), HEADER_BYTES as u64 + fields.uint(20, 4));
    let mut importer = Importer {
        bytes,
        is_big_endian,
        pointer_bytes,
        size_bytes,
        origin_ns,
        descriptors: HashMap::new(),
        open: HashMap::new(),
        last_id: 0,
        unmatched: 0,
        others: 0,
    };
    importer.peek(length)?.ok_or_else(|| Error::damaged("it ends inside its header"))?;
    importer.bytes.pass(length as usize);
    Ok(Assembly::boxed(importer, Header::default(), Found::default()))
}

impl Importer {
    /// The next bytes, unless the log ends first.
    fn peek(&mut self, count: u64) -> Result<Option<Fields<'_>>> {
        limits::check(count, MAX_RECORD_BYTES, "bytes in one record")?;
        let is_there = self.bytes.has(count as usize)?;
        Ok(is_there
            .then(|| Fields { bytes: self.bytes.unread(), is_big_endian: self.is_big_endian }))
    }

    fn descriptor(&mut self) -> Result<bool> {
        const FIXED: u64 = DESCRIPTOR_BYTES as u64;
        let Some(fields) = self.peek(FIXED)? else { return Ok(false) };
        let (id, name_bytes, items) = (fields.u32(8), fields.u32(16) as usize, fields.u32(24));
        let mut at = FIXED + fields.uint(16, 4) + fields.uint(20, 4);
        let Some(fields) = self.peek(at)? else { return Ok(false) };
        let meaning = match &fields.bytes[DESCRIPTOR_BYTES..][..name_bytes] {
            b"Read" => Meaning::Start(OpKind::Read),
            b"Write" => Meaning::Start(OpKind::Write),
            b"Flush" => Meaning::Start(OpKind::Flush),
            b"Complete" => Meaning::Complete,
            _ => Meaning::Other,
        };
        let (mut descriptor, mut place) =
            (Descriptor { meaning, ..Descriptor::default() }, Some(0usize));
        let (pointer_bytes, size_bytes) = (self.pointer_bytes, self.size_bytes);
        for _ in 0..items {
            let Some(fields) = self.peek(at + FIXED)? else { return Ok(false) };
            let item = Fields { bytes: &fields.bytes[at as usize..], ..fields };
            if !matches!(&item.bytes[..8], b"CSEDMETI" | b"ITEMDESC") {
                return Err(Error::damaged("an item of its descriptor is missing"));
            }
            let width = match item.u32(16) {
                1..=3 => 1,
                4 | 5 => 2,
                6 | 7 | 10 => 4,
                8 | 9 | 11 => 8,
                12 => item.u32(20) as usize,
                13 => pointer_bytes,
                14 => size_bytes,
                other => {
                    return Err(Error::damaged(format_args!("the item type {other} is unknown")));
                }
            };
            let (name_at, name_bytes) = ((at + FIXED) as usize, item.u32(8) as usize);
            at += FIXED + item.uint(8, 4) + item.uint(12, 4);
            let Some(fields) = self.peek(at)? else { return Ok(false) };
            let spot = place.filter(|_| (1..=8).contains(&width)).map(|place| (place, width));
            match &fields.bytes[name_at..][..name_bytes] {
                b"Async" => descriptor.is_async = spot,
                b"Offset" => descriptor.offset = spot,
                b"Size" => descriptor.size = spot,
                b"Status" => descriptor.status = spot,
                _ => {}
            }
            // What follows raw data of varying size has no fixed place.
            place = place.filter(|_| width > 0).and_then(|place| place.checked_add(width));
        }
        limits::check(self.descriptors.len() as u64, MAX_DESCRIPTORS, "kinds of event")?;
        self.descriptors.insert(id, descriptor);
        self.bytes.pass(at as usize);
        Ok(true)
    }

    fn event(&mut self, found: &mut Found) -> Result<bool> {
        let (size_bytes, origin_ns) = (self.size_bytes as u64, self.origin_ns);
        let Some(fields) = self.peek(EVENT_BYTES as u64)? else { return Ok(false) };
        let (time_ns, group, id) =
            (fields.u64(16).checked_sub(origin_ns), fields.u64(24), fields.u32(52));
        let data_at = EVENT_BYTES as u64 + fields.uint(44, 4) * size_bytes;
        let end = data_at + fields.uint(40, 4);
        let descriptor = self.descriptors.get(&id).copied();
        let descriptor = descriptor.ok_or_else(|| Error::damaged("its event has no descriptor"))?;
        let Some(fields) = self.peek(end)? else { return Ok(false) };
        let data = Fields { bytes: &fields.bytes[data_at as usize..end as usize], ..fields };
        let item = |spot: Option<(usize, usize)>, name: &str| {
            let spot = spot.filter(|&(at, width)| at + width <= data.bytes.len());
            let value = spot.map(|(at, width)| data.uint(at, width));
            value.ok_or_else(|| Error::damaged(format_args!("its event lacks the item {name}")))
        };
        match descriptor.meaning {
            Meaning::Start(kind) => {
                let mut request = Request::new(kind, Extent::default(), Flags::NONE);
                request.flags.asynchronous = item(descriptor.is_async, "Async")? != 0;
                if kind != OpKind::Flush {
                    request.extent = Extent::new(
                        item(descriptor.offset, "Offset")?,
                        item(descriptor.size, "Size")?,
                    );
                }
                self.last_id += 1;
                self.open.entry(group).or_default().push_back(self.last_id);
                found.push(time_ns, Decoded::Start(self.last_id, request));
            }
            Meaning::Complete => {
                let code = item(descriptor.status, "Status")? as i32;
                let mut ids = self.open.remove(&group).unwrap_or_default();
                match ids.pop_front() {
                    Some(id) => found
                        .push(time_ns, Decoded::CompleteForeign(id, status_of(code), code, false)),
                    None => self.unmatched += 1,
                }
                self.open.extend((!ids.is_empty()).then_some((group, ids)));
            }
            Meaning::Other => self.others += 1,
        }
        self.bytes.pass(end as usize);
        Ok(true)
    }

    /// `false` if no whole record is left.
    fn record(&mut self, found: &mut Found) -> Result<bool> {
        let Some(fields) = self.peek(8)? else { return Ok(false) };
        match &fields.bytes[..8] {
            b"\0CSEDTVE" | b"EVTDESC\0" => self.descriptor(),
            b"\0RKRMTVE" | b"EVTMRKR\0" => self.event(found),
            _ => Err(Error::damaged("no record begins here")),
        }
    }
}

impl Decoder for Importer {
    fn step(&mut self, found: &mut Found) -> Result<Option<End>> {
        let at_bytes = self.bytes.position_bytes;
        if self.record(found).map_err(|error| error.at(format_args!("byte {at_bytes}")))? {
            return Ok(None);
        }
        found.warn_of(
            "left out completions without a start, as discards leave them",
            self.unmatched,
        );
        found.warn_of("left out events that are not disk requests", self.others);
        Ok(Some(self.bytes.how_it_ended()))
    }
}
