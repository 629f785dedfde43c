//! Makes any calls to the C library, with any numbers and sound pointers, and then reads their log, whole and damaged.
#![no_main]

use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::null_mut;

use libfuzzer_sys::arbitrary::{Result, Unstructured};

/// It is built only as a C library, so its source is taken in here.
#[path = "../../capi/src"]
#[allow(
    non_camel_case_types,
    clippy::missing_safety_doc,
    dead_code,
    reason = "as in its own crate"
)]
mod library {
    pub mod arguments;
    pub mod entry;
    pub mod error;
    pub mod events;
    pub mod fork;
    pub mod logger;
    pub mod options;
    pub mod reader;
    pub mod requests;
}
use library::*;

type Handle = *mut c_void;
/// Room for any struct, which begins with its size.
type Room = [u64; 12];

unsafe extern "C" {
    fn iolog_create(path: *const c_char, options: *const Room, logger: *mut Handle) -> c_int;
    fn iolog_add_device(
        logger: Handle,
        name: *const c_char,
        size: u64,
        device: *mut Handle,
    ) -> c_int;
    fn iolog_destroy(logger: Handle) -> c_int;
    fn iolog_commit(logger: Handle) -> c_int;
    fn iolog_mark(logger: Handle, name: *const c_char) -> c_int;
    fn iolog_set_enabled(logger: Handle, is_enabled: bool) -> c_int;
    fn iolog_get_counters(logger: Handle, counters: *mut Room) -> c_int;
    fn iolog_start_request(
        logger: Handle,
        op: u32,
        flags: u32,
        queue: u32,
        offset: u64,
        length: u64,
        iov: *const libc::iovec,
        count: usize,
        entry: *mut Room,
    ) -> c_int;
    fn iolog_start_discard(
        logger: Handle,
        flags: u32,
        queue: u32,
        ranges: *const [u64; 2],
        count: usize,
        entry: *mut Room,
    ) -> c_int;
    fn iolog_complete(
        logger: Handle,
        entry: *mut Room,
        status: c_int,
        iov: *const libc::iovec,
        count: usize,
    ) -> c_int;
    fn iolog_complete_short(
        logger: Handle,
        entry: *mut Room,
        status: c_int,
        moved: u64,
        iov: *const libc::iovec,
        count: usize,
    ) -> c_int;
    fn iolog_cancel(logger: Handle, entry: *mut Room) -> c_int;
    fn iolog_abandon(entry: *mut Room) -> c_int;
    fn iolog_open(path: *const c_char, reader: *mut Handle) -> c_int;
    fn iolog_close(reader: Handle) -> c_int;
    fn iolog_peek_event(reader: Handle) -> c_int;
    fn iolog_skip(reader: Handle) -> c_int;
    fn iolog_get_start(
        reader: Handle,
        start: *mut Room,
        payload: *mut u64,
        capacity: usize,
    ) -> c_int;
    fn iolog_get_discard(
        reader: Handle,
        start: *mut Room,
        ranges: *mut u64,
        capacity: usize,
    ) -> c_int;
    fn iolog_get_completion(
        reader: Handle,
        completion: *mut Room,
        payload: *mut u64,
        capacity: usize,
    ) -> c_int;
    fn iolog_get_note(reader: Handle, note: *mut Room, text: *mut u64, capacity: usize) -> c_int;
}

fn sized<T>() -> Room {
    std::array::from_fn(|place| if place == 0 { size_of::<T>() as u64 } else { 0 })
}

/// Mostly small, so that it often fits its buffer.
fn number(input: &mut Unstructured<'_>) -> Result<u64> {
    if input.ratio(1, 16)? {
        input.arbitrary()
    } else {
        Ok(u64::from(input.arbitrary::<u8>()? % 4) * 8)
    }
}

unsafe fn call(
    input: &mut Unstructured<'_>,
    loggers: &mut Vec<Handle>,
    entries: &mut [Room],
) -> Result<()> {
    let (logger, entry) =
        (*input.choose(loggers)?, &raw mut entries[input.choose_index(entries.len())?]);
    let (mut data, small) = ([input.arbitrary::<u8>()?; 16], input.arbitrary::<u8>()?);
    let parts =
        [0, 8, 16].map(|iov_len| libc::iovec { iov_base: data.as_mut_ptr().cast(), iov_len });
    let (iov, count, flags) = (parts.as_ptr(), usize::from(small % 4), u32::from(small >> 5));
    let (first, second, status) = (number(input)?, number(input)?, -c_int::from(small / 4 % 8));
    let name = CString::new(&data[..count]).unwrap_or_default();
    unsafe {
        match input.int_in_range(0..=12)? {
            op @ 0..=6 => {
                iolog_abandon(entry);
                iolog_start_request(
                    logger,
                    op,
                    flags,
                    small.into(),
                    first,
                    second,
                    iov,
                    count,
                    entry,
                )
            }
            7 => {
                iolog_abandon(entry);
                iolog_start_discard(logger, flags, 0, [[first, second]; 3].as_ptr(), count, entry)
            }
            8 | 9 => iolog_complete(logger, entry, status, iov, count),
            10 => iolog_complete_short(logger, entry, status, first, iov, count),
            _ => match small >> 2 & 7 {
                0 => iolog_cancel(logger, entry),
                1 => iolog_commit(logger),
                2 => iolog_set_enabled(logger, first > 0),
                3 => iolog_get_counters(logger, &mut sized::<logger::iolog_counters>()),
                4 => {
                    let mut device = null_mut();
                    let status = iolog_add_device(logger, name.as_ptr(), first, &mut device);
                    loggers.extend((status == 0).then_some(device));
                    status
                }
                _ => iolog_mark(logger, name.as_ptr()),
            },
        };
    }
    Ok(())
}

/// Whether it reads to the end without an error. Each event is first offered to getters with little room.
unsafe fn read(path: &CString, capacity: usize) -> bool {
    let (mut reader, mut room) = (null_mut(), [0; 64]);
    unsafe {
        if iolog_open(path.as_ptr(), &mut reader) != 0 {
            return false;
        }
        let (out, start) = (room.as_mut_ptr(), sized::<events::iolog_start>);
        let mut kind = iolog_peek_event(reader);
        while kind > 0 && kind != events::IOLOG_EVENT_END {
            let is_taken = iolog_get_start(reader, &mut start(), out, capacity) == 0
                || iolog_get_discard(reader, &mut start(), out, capacity) == 0
                || iolog_get_completion(
                    reader,
                    &mut sized::<events::iolog_completion>(),
                    out,
                    capacity,
                ) == 0
                || iolog_get_note(reader, &mut sized::<events::iolog_note>(), out, capacity) == 0;
            kind = if is_taken || iolog_skip(reader) == 0 { iolog_peek_event(reader) } else { -1 };
        }
        iolog_close(reader);
        kind > 0
    }
}

fn run(input: &mut Unstructured<'_>) -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("log");
    let path = CString::new(file.to_str().unwrap()).unwrap();
    let [mode, flags, writes, reads, capacity] = input.arbitrary::<[u8; 5]>()?.map(u64::from);
    let (mut options, damage) =
        (sized::<options::iolog_options>(), input.arbitrary::<(u16, u8)>()?);
    options[1..4].copy_from_slice(&[
        (mode % 5) | (flags % 8) << 32,
        (writes % 4) | (reads % 4) << 32,
        number(input)?,
    ]);
    let (mut loggers, mut entries) = (vec![null_mut()], [Room::default(); 4]);
    unsafe {
        if iolog_create(path.as_ptr(), &options, &mut loggers[0]) != 0 {
            return Ok(());
        }
        while !input.is_empty() && call(input, &mut loggers, &mut entries).is_ok() {}
        entries.iter_mut().for_each(|entry| _ = iolog_abandon(entry));
        loggers.into_iter().rev().for_each(|logger| _ = iolog_destroy(logger));
        assert!(read(&path, capacity as usize % 32), "its own log does not read");
        let mut bytes = std::fs::read(&file).unwrap();
        let place = usize::from(damage.0) % bytes.len();
        bytes[place] ^= damage.1;
        std::fs::write(&file, bytes).unwrap();
        read(&path, 8);
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // It fails only when the bytes run out.
    let _ = run(&mut Unstructured::new(bytes));
});
