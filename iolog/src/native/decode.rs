//! Turns the two sections of a frame back into events.

use super::varint::{take, take_bytes, unzigzag};
use super::{field, names, needs_later_release, pairs, samples, tags};
use crate::names::{Base, NameOp, NameRequest};
use crate::{
    Body, Complete, Content, Context, Device, Errno, Error, Event, Exit, ExitStatus, Extent, Flags,
    Gap, Op, Result, Stack, Start, SyncKind, Unknown, limits,
};

/// Where in a frame the next event lies. Decoding with a copy is a peek.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cursor {
    pub(super) events_left: u32,
    event_at: usize,
    pub(super) payload_at: usize,
    previous_time_ns: u64,
    previous_id: u64,
    /// The field that described the last event's payload, if that was passed over.
    pub(super) skipped: Option<u64>,
}

/// Space for the parts of an event that cannot be borrowed from the frame as they are.
#[derive(Debug, Default)]
pub(super) struct Scratch {
    ranges: Vec<Extent>,
    digests: Vec<u64>,
    zeros: Vec<u8>,
    records: Records,
    registers: Vec<u64>,
}

#[derive(Debug, Default)]
struct Records {
    context: Context,
    stack: Stack,
    device: Device,
    base_name: Option<NameOp>,
    name: Option<NameRequest>,
}

/// The optional fields that this release knows, by bit.
type Fields = [Option<u64>; tags::KNOWN_FIELDS];

impl Cursor {
    pub(super) fn new(event_count: u32, base_time_ns: u64) -> Self {
        Self { events_left: event_count, previous_time_ns: base_time_ns, ..Self::default() }
    }

    /// The next event's kind. If the section ends first, decoding will say so.
    #[inline(always)]
    pub(super) fn kind(&self, events: &[u8]) -> u8 {
        events.get(self.event_at).map_or(tags::RECORD, |tag| tag & tags::KIND_BITS)
    }

    /// Decodes one event. `payloads` is `None` when that section was skipped.
    pub(super) fn next<'a>(
        &mut self,
        events: &'a [u8],
        payloads: Option<&'a [u8]>,
        scratch: &'a mut Scratch,
    ) -> Result<Event<'a>> {
        self.next_of(self.kind(events), events, payloads, scratch)
    }

    /// The same for a caller that knows its [kind](Self::kind).
    #[inline(always)]
    pub(super) fn next_of<'a>(
        &mut self,
        kind: u8,
        events: &'a [u8],
        payloads: Option<&'a [u8]>,
        scratch: &'a mut Scratch,
    ) -> Result<Event<'a>> {
        let input = &mut &events[self.event_at..];
        let tag = take_bytes(input, 1)?[0];
        let mut time_ns = None;
        if tag & tags::NO_TIME == 0 {
            self.previous_time_ns = self.previous_time_ns.wrapping_add(unzigzag(take(input)?));
            time_ns = Some(self.previous_time_ns);
        }
        let (fields, register_bytes) =
            if tag & tags::HAS_FIELDS == 0 { Default::default() } else { take_fields(input)? };
        let get = |bit: u32| fields[bit as usize];
        let Scratch { ranges, digests, zeros, records, registers } = scratch;
        self.skipped = get(tags::PAYLOAD).filter(|_| payloads.is_none());
        let content = match (get(tags::PAYLOAD), payloads) {
            (Some(described), Some(payloads)) => {
                self.content(described, payloads, digests, zeros)?
            }
            (Some(described), None) => {
                let unit_bytes = match described & 3 {
                    tags::FORM_DATA => 1,
                    tags::FORM_DIGESTS => 8,
                    _ => 0,
                };
                self.payload_at = self
                    .payload_at
                    .saturating_add(((described >> 2) as usize).saturating_mul(unit_bytes));
                Content::None
            }
            (None, _) => Content::None,
        };
        let body = match kind {
            tags::COMPLETE => Body::Complete(Complete {
                id: self.previous_id.wrapping_sub(unzigzag(take(input)?)),
                status: Errno::new(narrow(get(tags::COMPLETE_ERRNO).unwrap_or(0))?)
                    .map_or(Ok(()), Err),
                foreign_status: get(tags::COMPLETE_FOREIGN).map(|s| unzigzag(s).cast_signed()),
                transferred_bytes: get(tags::COMPLETE_TRANSFERRED),
                content,
                start: None,
            }),
            tags::RECORD => take_record(input, records)?,
            _ => {
                let hints = get(tags::START_HINTS).unwrap_or(0);
                let flags = Flags {
                    fua: tag & tags::FUA != 0,
                    asynchronous: tag & tags::ASYNC != 0,
                    writeback: hints & tags::HINT_WRITEBACK != 0,
                    injected: hints & tags::HINT_INJECTED != 0,
                    sync: SyncKind::ALL[(hints >> tags::HINT_SYNC_SHIFT & 3) as usize],
                    queue: narrow(get(tags::START_QUEUE).unwrap_or(0))?,
                    origin: get(tags::START_ORIGIN).map(narrow).transpose()?,
                    device: narrow(get(tags::START_DEVICE).unwrap_or(0))?,
                };
                let op = take_op(input, kind, hints & tags::HINT_MAY_UNMAP != 0, ranges)?;
                self.previous_id =
                    self.previous_id.wrapping_add(get(tags::START_ID).map_or(1, unzigzag));
                let mut start = Start::new(self.previous_id, op, flags, content);
                start.stack = get(tags::START_STACK).map(narrow).transpose()?;
                if let Some(bytes) = register_bytes {
                    start.registers = samples::decode_registers(bytes, registers)?;
                }
                Body::Start(start)
            }
        };
        self.event_at = events.len() - input.len();
        self.events_left -= 1;
        if self.events_left == 0
            && (!input.is_empty() || payloads.is_some_and(|all| all.len() != self.payload_at))
        {
            return Err(Error::damaged("the frame holds more than its events use"));
        }
        Ok(Event::new(time_ns, body))
    }

    #[inline(always)]
    fn content<'a>(
        &mut self,
        described: u64,
        payloads: &'a [u8],
        digests: &'a mut Vec<u64>,
        zeros: &'a mut Vec<u8>,
    ) -> Result<Content<'a>> {
        let count = described >> 2;
        limits::check_payload(count)?;
        let rest = &mut &payloads[self.payload_at..];
        let content = match described & 3 {
            tags::FORM_DATA => Content::Data(take_bytes(rest, count)?),
            tags::FORM_ZEROS => {
                if zeros.len() < count as usize {
                    // Fresh zeroed memory that is only ever read takes no room.
                    *zeros = vec![0; (count as usize).next_power_of_two()];
                }
                Content::Data(&zeros[..count as usize])
            }
            tags::FORM_DIGESTS => {
                let words = take_bytes(rest, count * 8)?.chunks_exact(8);
                digests.clear();
                digests.extend(words.map(|word| u64::from_le_bytes(field(word, 0))));
                Content::Digests(digests)
            }
            _ => return Err(needs_later_release("a form of payload")),
        };
        self.payload_at = payloads.len() - rest.len();
        Ok(content)
    }
}

/// Also gives the bytes of the one known field that has any.
#[inline(always)]
fn take_fields<'a>(input: &mut &'a [u8]) -> Result<(Fields, Option<&'a [u8]>)> {
    let (mut fields, mut register_bytes, mut mask) = (Fields::default(), None, take(input)?);
    if mask >> tags::FIRST_REQUIRED_FIELD != 0 {
        return Err(needs_later_release("a field of an event"));
    }
    while mask != 0 {
        let (bit, value) = (mask.trailing_zeros(), take(input)?);
        if let Some(known) = fields.get_mut(bit as usize) {
            *known = Some(value);
        } else if bit >= tags::FIRST_BYTES_FIELD {
            let bytes = take_bytes(input, value)?;
            if bit == tags::START_REGISTERS {
                register_bytes = Some(bytes);
            }
        }
        mask &= mask - 1;
    }
    Ok((fields, register_bytes))
}

#[inline(always)]
fn take_op<'a>(
    input: &mut &[u8],
    kind: u8,
    may_unmap: bool,
    ranges: &'a mut Vec<Extent>,
) -> Result<Op<'a>> {
    Ok(match kind {
        tags::READ..tags::WRITE => Op::Read(take_extent(input, kind - tags::READ)?),
        tags::WRITE..tags::FLUSH => Op::Write(take_extent(input, kind - tags::WRITE)?),
        tags::FLUSH => Op::Flush,
        tags::DISCARD => {
            let count = take(input)?;
            limits::check_ranges(count)?;
            ranges.clear();
            for _ in 0..count {
                ranges.push(take_extent(input, 0)?);
            }
            Op::Discard(ranges)
        }
        tags::WRITE_ZEROES => Op::WriteZeroes { extent: take_extent(input, 0)?, may_unmap },
        tags::RESIZE => Op::Resize { size_bytes: take(input)? },
        _ => return Err(needs_later_release(format_args!("event kind {kind}"))),
    })
}

#[inline(always)]
fn take_extent(input: &mut &[u8], unit: u8) -> Result<Extent> {
    let shift = tags::UNIT_SHIFTS[usize::from(unit)];
    let (offset, length) = (take(input)?, take(input)?);
    if (offset | length).leading_zeros() < shift {
        return Err(Error::damaged("an offset or a length overflows 64 bits"));
    }
    Ok(Extent::new(offset << shift, length << shift))
}

fn take_record<'a>(input: &mut &'a [u8], records: &'a mut Records) -> Result<Body<'a>> {
    let Records { context, stack, device, base_name, name } = records;
    let (record_type, length) = (take(input)?, take(input)?);
    pairs::check_size(length)?;
    let data = &mut take_bytes(input, length)?;
    Ok(match record_type {
        tags::GAP => Body::Gap(Gap::new((!data.is_empty()).then(|| take(data)).transpose()?)),
        tags::MARK => {
            Body::Mark(str::from_utf8(data).map_err(|_| Error::damaged("a mark is not UTF-8"))?)
        }
        tags::CONTEXT => {
            *context = pairs::decode_context(data)?;
            Body::Context(context)
        }
        tags::STACK => {
            *stack = samples::decode_stack(data)?;
            Body::Stack(stack)
        }
        tags::EXIT => {
            let (pid, how, value) = (narrow(take(data)?)?, take(data)?, narrow(take(data)?)?);
            let status = match how {
                tags::EXIT_CODE => ExitStatus::Code(value),
                tags::EXIT_SIGNAL => ExitStatus::Signal(value),
                _ => ExitStatus::Unknown,
            };
            Body::Exit(Exit::new(pid, status))
        }
        tags::DEVICE | tags::FIRST_DEVICE if let Some(found) = pairs::decode_device(data) => {
            *device = found;
            Body::Device(device)
        }
        tags::DEVICE => return Err(Error::damaged("the description of a device is malformed")),
        tags::BASE_NAME => Body::Base(Base::Name(base_name.insert(names::take_op(data)?))),
        tags::BASE_BYTES => Body::Base(names::take_base_bytes(data)?),
        tags::NAME => Body::Name(name.insert(names::take_request(data)?)),
        tags::OUTPUT => Body::Output(data),
        // The first release let programs store any bytes under this type, and under the first device's.
        tags::DOUBT if let Some(text) = doubt_text(data) => Body::Doubt(text),
        _ if record_type % 2 == 0 => Body::Unknown(Unknown::new(record_type, data)),
        _ => return Err(needs_later_release(format_args!("record type {record_type}"))),
    })
}

pub(super) fn doubt_text(data: &[u8]) -> Option<&str> {
    str::from_utf8(data).ok().filter(|text| text.len() as u64 <= limits::DOUBT_BYTES)
}

#[inline]
pub(super) fn narrow(value: u64) -> Result<u32> {
    value.try_into().map_err(|_| Error::damaged("a 32-bit field holds a larger number"))
}
