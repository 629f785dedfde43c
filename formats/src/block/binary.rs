//! Reads blktrace's binary records, in both layouts and both byte orders.

use std::collections::VecDeque;

use iolog::{End, Error, ErrorKind, OpKind, Result};

use super::{Name, Record, Records, SECTOR_BYTES, Step, name_of};
use crate::assembly::Found;
use crate::bytes::{Bytes, Fields};
use crate::input::Input;
use crate::words::SECOND_NS;

pub(super) const MAGIC: u32 = 0x6561_7400;
const OLD_BYTES: usize = 48;
const NEW_BYTES: usize = 64;
/// Further names before one event are dropped.
const MAX_WAITING_NAMES: usize = 1 << 18;

// The categories of the action word.
pub(super) const READ: u64 = 1 << 16;
pub(super) const WRITE: u64 = 1 << 17;
pub(super) const FLUSH: u64 = 1 << 18;
const PASSTHROUGH: u64 = 1 << 25;
pub(super) const NOTE: u64 = 1 << 26;
pub(super) const DISCARD: u64 = 1 << 29;
pub(super) const FUA: u64 = 1 << 31;
const ZONE_APPEND: u64 = 1 << 32;
const ZONE_COMMANDS: u64 = 0x1f << 33;
const WRITE_ZEROES: u64 = 1 << 38;
/// The bytes behind the record begin with a cgroup's id.
const CGROUP: u64 = 1 << 8;

/// The byte order and version of the record that `bytes` begin with.
#[inline]
fn magic(bytes: &[u8]) -> Option<(bool, u8)> {
    match *bytes {
        [version, 0x74, 0x61, 0x65, ..] => Some((false, version)),
        [0x65, 0x61, 0x74, version, ..] => Some((true, version)),
        _ => None,
    }
}

pub(crate) fn is_blktrace(head: &[u8]) -> bool {
    // Text can have "eat" at its start, but not a control character after it.
    magic(head).is_some_and(|(_, version)| version < b'\t')
}

/// What must be known of a record to merge it or pass it.
#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub(super) length_bytes: usize,
    pub(super) time_ns: u64,
    action: u64,
    is_big_endian: bool,
    is_new: bool,
}

impl Frame {
    /// The whole record that `bytes` stand at, if there is one.
    #[inline(always)]
    pub(super) fn peek(bytes: &mut Bytes) -> Result<Option<Self>> {
        if !bytes.has(OLD_BYTES)? {
            return Ok(None);
        }
        let (is_big_endian, is_new) = match magic(bytes.unread()) {
            Some((is_big_endian, version @ (7 | 8))) => (is_big_endian, version == 8),
            other => return Err(no_record(other, bytes.position_bytes)),
        };
        if is_new && !bytes.has(NEW_BYTES)? {
            return Ok(None);
        }
        let fields = Fields { bytes: bytes.unread(), is_big_endian };
        let (action, length_bytes) = match is_new {
            true => (fields.u64(32), NEW_BYTES + fields.uint(50, 2) as usize),
            false => (fields.uint(28, 4), OLD_BYTES + fields.uint(46, 2) as usize),
        };
        let frame = Self { length_bytes, time_ns: fields.u64(8), action, is_big_endian, is_new };
        Ok(bytes.has(length_bytes)?.then_some(frame))
    }

    #[inline]
    pub(super) fn is_note(&self) -> bool {
        self.action & NOTE != 0
    }
}

#[cold]
fn no_record(magic: Option<(bool, u8)>, at_bytes: u64) -> Error {
    match magic {
        Some((_, version)) => Error::new(
            ErrorKind::Unsupported,
            format_args!("blktrace version {version} is unknown"),
        ),
        None => Error::damaged("no blktrace record begins here"),
    }
    .at(format_args!("byte {at_bytes}"))
}

pub(crate) struct Parser {
    bytes: Bytes,
    /// They get the time of the next event, since their own cannot be trusted.
    names: VecDeque<(u32, Name)>,
    clock_offset_ns: Option<u64>,
}

impl Parser {
    pub(crate) fn new(input: Input) -> Self {
        let bytes = Bytes::new(input);
        Self { bytes, names: VecDeque::new(), clock_offset_ns: None }
    }

    #[cold]
    fn take_note(&mut self, frame: Frame, pid: u32) {
        let fixed_bytes = if frame.is_new { NEW_BYTES } else { OLD_BYTES };
        let start = fixed_bytes + if frame.action & CGROUP == 0 { 0 } else { 8 };
        let body = self.bytes.unread().get(start..frame.length_bytes).unwrap_or_default();
        match frame.action as u8 {
            0 if self.names.len() < MAX_WAITING_NAMES => {
                let name = body.split(|&byte| byte == 0).next().unwrap_or_default();
                self.names.push_back((pid, name_of(name)));
            }
            1 if body.len() >= 8 => {
                let clock = Fields { bytes: body, is_big_endian: frame.is_big_endian };
                let unix_ns = clock.uint(0, 4) * SECOND_NS + clock.uint(4, 4);
                self.clock_offset_ns = unix_ns.checked_sub(frame.time_ns);
            }
            _ => {}
        }
    }
}

#[inline]
fn kind_of(action: u64) -> Option<OpKind> {
    Some(match action {
        _ if action & (PASSTHROUGH | ZONE_COMMANDS | ZONE_APPEND) != 0 => return None,
        _ if action & DISCARD != 0 => OpKind::Discard,
        _ if action & WRITE_ZEROES != 0 => OpKind::WriteZeroes,
        _ if action & WRITE != 0 => OpKind::Write,
        _ => OpKind::Read,
    })
}

impl Records for Parser {
    #[inline(always)]
    fn next(&mut self) -> Result<Option<Record>> {
        while let Some(frame) = Frame::peek(&mut self.bytes)? {
            let Frame { action, is_big_endian, time_ns, .. } = frame;
            let fields = Fields { bytes: self.bytes.unread(), is_big_endian };
            let (pid, device_at) =
                if frame.is_new { (fields.u32(28), 40) } else { (fields.u32(32), 36) };
            if frame.is_note() {
                self.take_note(frame, pid);
                self.bytes.pass(frame.length_bytes);
                continue;
            }
            let cpu = fields.u32(device_at + 4);
            if let Some((pid, name)) = self.names.pop_front() {
                return Ok(Some(Record {
                    time_ns,
                    cpu,
                    pid: Some(pid),
                    name,
                    ..Record::new(Step::Name)
                }));
            }
            let step = match action as u8 {
                1 => Step::Queue,
                6 => Step::Requeue,
                7 => Step::Issue,
                8 => Step::Complete,
                12 => Step::Insert,
                15 => Step::Remap,
                _ => Step::Other,
            };
            let mut record = Record {
                time_ns,
                device: fields.u32(device_at),
                pid: Some(pid),
                cpu,
                sequence: fields.u32(4),
                errno: (fields.uint(device_at + 8, 2) as i16).unsigned_abs(),
                step,
                kind: kind_of(action).filter(|_| !matches!(step, Step::Remap | Step::Other)),
                flushes_first: action & FLUSH != 0,
                is_write: action & WRITE != 0,
                fua: action & FUA != 0,
                ..Record::default()
            };
            record
                .place(fields.u64(16).saturating_mul(SECTOR_BYTES), fields.uint(24, 4))
                .map_err(|error| error.at(format_args!("byte {}", self.bytes.position_bytes)))?;
            self.bytes.pass(frame.length_bytes);
            return Ok(Some(record));
        }
        Ok(None)
    }

    fn finish(&mut self, _: &mut Found) -> Result<End> {
        Ok(self.bytes.how_it_ended())
    }

    fn clock_offset_ns(&self) -> Option<u64> {
        self.clock_offset_ns
    }
}
