//! Events, as C gets them.

use std::ffi::c_int;

use iolog::{Body, Complete, Content, Errno, Event, Op, Start};

use crate::options::{IOLOG_UNKNOWN, PAYLOADS, number_of};
use crate::requests::{IOLOG_REQUEST_ASYNC, IOLOG_REQUEST_FUA, IOLOG_REQUEST_MAY_UNMAP, OPS};

/// A request starts. Take it with iolog_get_start() or iolog_get_discard().
pub const IOLOG_EVENT_START: c_int = 1;
/// A request ends. Take it with iolog_get_completion().
pub const IOLOG_EVENT_COMPLETION: c_int = 2;
/// The log has ended, and was closed by its writer.
pub const IOLOG_EVENT_END: c_int = 3;
/// A note that names a moment. Take this and the types below with iolog_get_note().
pub const IOLOG_EVENT_MARK: c_int = 4;
/// A note that events were lost here.
pub const IOLOG_EVENT_GAP: c_int = 5;
/// A note that says why the log may not be the whole truth.
pub const IOLOG_EVENT_DOUBT: c_int = 6;
/// A note that names a disk.
pub const IOLOG_EVENT_DEVICE: c_int = 7;

/// The status of a request that was abandoned. It may or may not have taken effect.
pub const IOLOG_STATUS_ABANDONED: i32 = -4096;
const _: () = assert!(IOLOG_STATUS_ABANDONED.unsigned_abs() == Errno::ABANDONED.get());

/// `None` for what C is not told of: processes, stacks and the records of later releases.
pub(crate) fn type_of(body: &Body<'_>) -> Option<c_int> {
    match body {
        Body::Start(_) => Some(IOLOG_EVENT_START),
        Body::Complete(_) => Some(IOLOG_EVENT_COMPLETION),
        Body::Mark(_) => Some(IOLOG_EVENT_MARK),
        Body::Gap(_) => Some(IOLOG_EVENT_GAP),
        Body::Doubt(_) => Some(IOLOG_EVENT_DOUBT),
        Body::Device(_) => Some(IOLOG_EVENT_DEVICE),
        _ => None,
    }
}

/// The start of a request.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct iolog_start {
    struct_size: usize,
    /// Its number in the log, as the iolog command shows it.
    event: u64,
    /// The time since the log began, or IOLOG_UNKNOWN.
    time_ns: u64,
    /// No other open request has this.
    id: u64,
    /// For a discard, that of its first range.
    offset_bytes: u64,
    /// For a discard, the sum of its ranges.
    length_bytes: u64,
    /// The room that its payload takes.
    payload_bytes: u64,
    /// An IOLOG_PAYLOAD_ value. Only a write has one, and it can be less than the header says.
    payload: u32,
    /// An IOLOG_OP_ value.
    op: u32,
    /// IOLOG_REQUEST_ bits.
    flags: u32,
    /// Its submission queue.
    queue: u32,
    /// The number of its disk, which is 0 in a log of one.
    device: u32,
    /// How many ranges a discard has.
    range_count: u32,
}

impl iolog_start {
    pub(crate) fn new(event: &Event<'_>, Start { id, op, flags, content, .. }: &Start<'_>) -> Self {
        let may_unmap = matches!(op, Op::WriteZeroes { may_unmap: true, .. });
        Self {
            struct_size: 0,
            event: event.number,
            time_ns: event.time_ns.unwrap_or(IOLOG_UNKNOWN),
            id: *id,
            offset_bytes: op.extents().first().map_or(0, |extent| extent.offset_bytes),
            length_bytes: if let Op::Resize { size_bytes } = op {
                *size_bytes
            } else {
                op.length_bytes()
            },
            payload_bytes: content.size_bytes(),
            payload: number_of(&PAYLOADS, content.form()),
            op: number_of(&OPS, op.kind()),
            flags: (u32::from(flags.asynchronous) * IOLOG_REQUEST_ASYNC)
                | (u32::from(flags.fua) * IOLOG_REQUEST_FUA)
                | (u32::from(may_unmap) * IOLOG_REQUEST_MAY_UNMAP),
            queue: flags.queue,
            device: flags.device,
            range_count: if let Op::Discard(ranges) = op { ranges.len() as u32 } else { 0 },
        }
    }
}

/// The completion of a request.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct iolog_completion {
    struct_size: usize,
    /// Its number in the log, as the iolog command shows it.
    event: u64,
    /// The time since the log began, or IOLOG_UNKNOWN.
    time_ns: u64,
    /// That of its start.
    id: u64,
    /// The time since its start, or IOLOG_UNKNOWN.
    duration_ns: u64,
    /// Where a read, write or write-zeroes began, or else IOLOG_UNKNOWN.
    offset_bytes: u64,
    /// The bytes that it moved. After a failure, that is often IOLOG_UNKNOWN.
    transferred_bytes: u64,
    /// The room that its payload takes.
    payload_bytes: u64,
    /// An IOLOG_PAYLOAD_ value. Only a read has one, and it can be less than the header says.
    payload: u32,
    /// An IOLOG_OP_ value, or 0 if its start was lost in a gap or lies before this part of the log.
    op: u32,
    /// 0, a negative errno, or IOLOG_STATUS_ABANDONED.
    status: i32,
    /// The number of its disk, or UINT32_MAX if op is 0.
    device: u32,
}

impl iolog_completion {
    pub(crate) fn new(event: &Event<'_>, complete: &Complete<'_>) -> Self {
        let Complete { id, status, transferred_bytes, content, start, .. } = *complete;
        let all_bytes = start.filter(|_| status.is_ok()).map(|start| start.length_bytes);
        Self {
            struct_size: 0,
            event: event.number,
            time_ns: event.time_ns.unwrap_or(IOLOG_UNKNOWN),
            id,
            duration_ns: event.duration_ns().unwrap_or(IOLOG_UNKNOWN),
            offset_bytes: start.and_then(|start| start.offset_bytes).unwrap_or(IOLOG_UNKNOWN),
            transferred_bytes: transferred_bytes.or(all_bytes).unwrap_or(IOLOG_UNKNOWN),
            payload_bytes: content.size_bytes(),
            payload: number_of(&PAYLOADS, content.form()),
            op: start.map_or(0, |start| number_of(&OPS, start.op)),
            status: status.map_or_else(|errno| 0_i32.saturating_sub_unsigned(errno.get()), |()| 0),
            device: event.device().unwrap_or(u32::MAX),
        }
    }
}

/// A mark, a gap, a doubt or a device.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct iolog_note {
    struct_size: usize,
    /// Its number in the log, as the iolog command shows it.
    event: u64,
    /// The time since the log began, or IOLOG_UNKNOWN.
    time_ns: u64,
    /// The room that its text takes, with the NUL that ends it. A gap's text is empty.
    text_bytes: u64,
    /// How many events a gap stands for, or else IOLOG_UNKNOWN.
    lost_events: u64,
    /// A device's size, or else IOLOG_UNKNOWN.
    disk_size_bytes: u64,
    /// The number by which requests name a device, or else IOLOG_UNKNOWN.
    device: u64,
}

impl iolog_note {
    /// With its text, if the event is a note.
    pub(crate) fn new<'a>(event: &Event<'a>) -> Option<(Self, &'a str)> {
        let (text, lost_events, device) = match event.body {
            Body::Mark(text) | Body::Doubt(text) => (text, None, None),
            Body::Gap(gap) => ("", gap.lost_events, None),
            Body::Device(device) => (&*device.name, None, Some(device)),
            _ => return None,
        };
        let note = Self {
            struct_size: 0,
            event: event.number,
            time_ns: event.time_ns.unwrap_or(IOLOG_UNKNOWN),
            text_bytes: text.len() as u64 + 1,
            lost_events: lost_events.unwrap_or(IOLOG_UNKNOWN),
            disk_size_bytes: device.and_then(|device| device.size_bytes).unwrap_or(IOLOG_UNKNOWN),
            device: device.map_or(IOLOG_UNKNOWN, |device| device.id.into()),
        };
        Some((note, text))
    }
}

pub(crate) fn bytes_of(content: Content<'_>) -> &[u8] {
    match content {
        Content::Data(data) => data,
        // SAFETY: Any integer can be read as bytes.
        Content::Digests(digests) => unsafe {
            std::slice::from_raw_parts(digests.as_ptr().cast(), size_of_val(digests))
        },
        _ => &[],
    }
}
