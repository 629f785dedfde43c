//! The calls that start and end requests.

use std::ffi::c_int;
use std::mem::offset_of;

use iolog::{Completion, Errno, Error, Extent, Flags, Op, OpKind, Request, Result};
use libc::iovec;

use crate::arguments::{List, array};
use crate::entry::{Entry, Started, iolog_entry};
use crate::error::call;
use crate::logger::iolog_logger;
use crate::options::{flags_of, value_of};

/// Read length_bytes at offset_bytes.
pub const IOLOG_OP_READ: u32 = 1;
/// Write them.
pub const IOLOG_OP_WRITE: u32 = 2;
/// Make every change that has completed durable. Its offset and length are not logged.
pub const IOLOG_OP_FLUSH: u32 = 3;
/// The bytes are no longer needed.
pub const IOLOG_OP_DISCARD: u32 = 4;
/// Make the bytes read as zeros.
pub const IOLOG_OP_WRITE_ZEROES: u32 = 5;
/// Make length_bytes the disk's size. Its offset is 0.
pub const IOLOG_OP_RESIZE: u32 = 6;
pub(crate) const OPS: [(u32, OpKind); 6] = [
    (IOLOG_OP_READ, OpKind::Read),
    (IOLOG_OP_WRITE, OpKind::Write),
    (IOLOG_OP_FLUSH, OpKind::Flush),
    (IOLOG_OP_DISCARD, OpKind::Discard),
    (IOLOG_OP_WRITE_ZEROES, OpKind::WriteZeroes),
    (IOLOG_OP_RESIZE, OpKind::Resize),
];

/// More requests may start on its queue before this one completes.
pub const IOLOG_REQUEST_ASYNC: u32 = 1 << 0;
/// Force unit access: the change is durable when it completes.
pub const IOLOG_REQUEST_FUA: u32 = 1 << 1;
/// For IOLOG_OP_WRITE_ZEROES: the disk may free the space.
pub const IOLOG_REQUEST_MAY_UNMAP: u32 = 1 << 2;

/// The kernel's limit.
const MAX_ERRNO: u32 = 4095;

/// A run of bytes on a disk.
#[repr(C)]
pub struct iolog_range {
    offset_bytes: u64,
    length_bytes: u64,
}

// So that a list of ranges needs no copy.
const _: () = assert!(
    size_of::<Extent>() == size_of::<iolog_range>()
        && offset_of!(Extent, length_bytes) == offset_of!(iolog_range, length_bytes)
);

/// Logs the start of a request, before you submit it. op is an IOLOG_OP_ value, flags has IOLOG_REQUEST_
/// bits, and queue is any number of yours for the submission queue.
///
/// Only a write needs iov, and only if the log keeps its payload. The list must hold at least length_bytes.
/// A call that is refused leaves a gap in the log. Once the log cannot be written, starts fail with its
/// first error. Your I/O can go on in either case. A payload over 256 MiB is left out, and a commit then fails with -E2BIG.
///
/// The data is copied, and the entry stays yours. Any threads may call this at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn iolog_start_request(
    logger: Option<&iolog_logger>,
    op: u32,
    flags: u32,
    queue: u32,
    offset_bytes: u64,
    length_bytes: u64,
    iov: *const iovec,
    iov_count: usize,
    entry: *mut iolog_entry,
) -> c_int {
    let log_start = move |log: &iolog_logger, entry: &mut Entry| {
        let (kind, extent) = (value_of(&OPS, op, "op")?, Extent::new(offset_bytes, length_bytes));
        let (flags, may_unmap) = request_flags(kind, flags, queue)?;
        // The usual two have calls of their own, which the compiler strips down to what they need.
        let op = match kind {
            OpKind::Read => {
                return entry.start(log, Op::Read(extent), |op| Request::new(op).flags(flags));
            }
            OpKind::Write => {
                // SAFETY: The caller's promise.
                let list = unsafe { List::new((iov, iov_count), length_bytes, log.keeps_writes) }?;
                return list.lend(
                    #[inline(always)]
                    |data| {
                        entry.start(log, Op::Write(extent), |_| {
                            Request::write(offset_bytes, data).flags(flags)
                        })
                    },
                );
            }
            OpKind::Flush => Op::Flush,
            OpKind::Discard => Op::Discard(std::slice::from_ref(&extent)),
            OpKind::WriteZeroes => Op::WriteZeroes { extent, may_unmap },
            OpKind::Resize if offset_bytes == 0 => Op::Resize { size_bytes: length_bytes },
            OpKind::Resize => {
                return Err(Error::invalid("a resize takes its size as the length, and no offset"));
            }
        };
        entry.start(log, op, |op| Request::new(op).flags(flags))
    };
    // SAFETY: The caller's promise.
    call(|| start(logger, unsafe { Entry::new(entry) }, log_start))
}

/// Like iolog_start_request(), for a discard of up to 65,536 ranges.
///
/// The ranges are copied, and the entry stays yours. Any threads may call this at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn iolog_start_discard(
    logger: Option<&iolog_logger>,
    flags: u32,
    queue: u32,
    ranges: *const iolog_range,
    range_count: usize,
    entry: *mut iolog_entry,
) -> c_int {
    let log_start = move |log: &iolog_logger, entry: &mut Entry| {
        // SAFETY: The caller's promise, and the two are laid out alike.
        let op = Op::Discard(unsafe { array(ranges.cast(), range_count, "ranges") }?);
        let (flags, _) = request_flags(op.kind(), flags, queue)?;
        entry.start(log, op, |op| Request::new(op).flags(flags))
    };
    // SAFETY: The caller's promise.
    call(|| start(logger, unsafe { Entry::new(entry) }, log_start))
}

/// Also says whether it may unmap.
#[inline(always)]
fn request_flags(op: OpKind, bits: u32, queue: u32) -> Result<(Flags, bool)> {
    let [is_async, fua, may_unmap] =
        flags_of(bits, [IOLOG_REQUEST_ASYNC, IOLOG_REQUEST_FUA, IOLOG_REQUEST_MAY_UNMAP])?;
    if may_unmap && op != OpKind::WriteZeroes {
        return Err(Error::invalid("IOLOG_REQUEST_MAY_UNMAP needs IOLOG_OP_WRITE_ZEROES"));
    }
    let flags = if is_async { Flags::ASYNC } else { Flags::NONE };
    Ok((flags.with_fua(fua).with_queue(queue), may_unmap))
}

#[inline(always)]
fn start(
    logger: Option<&iolog_logger>,
    mut entry: Result<Entry>,
    log_start: impl FnOnce(&iolog_logger, &mut Entry) -> Result<()>,
) -> Result<()> {
    entry.iter_mut().for_each(Entry::clear);
    let refuse = |error: &Error| logger.iter().for_each(|log| log.note_refusal(error));
    let (log, mut entry) =
        (iolog_logger::usable(logger).inspect_err(refuse)?, entry.inspect_err(refuse)?);
    log_start(log, &mut entry).inspect_err(refuse)?;
    if entry.request()?.token.id().is_none()
        && log.logger.is_enabled()
        && let Some(error) = log.logger.error()
// One that was only dropped is not the fault of an earlier mistake.
&& (error.kind() == iolog::ErrorKind::Io || !log.may_drop)
    {
        return entry.take().and(Err(error));
    }
    Ok(())
}

/// Logs a request's completion, before its caller hears of it. status is 0 or a negative errno.
///
/// Only a read that succeeded needs iov, and only if the log keeps its payload. The list must hold at least
/// the request's length. If this call fails on an open entry, the entry stays open, and the log gets a doubt.
/// Trouble with the log's file is not told here, but by the next start or commit.
///
/// The data is copied, and the entry's memory is free again. Any threads may call this at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn iolog_complete(
    logger: Option<&iolog_logger>,
    entry: *mut iolog_entry,
    status: c_int,
    iov: *const iovec,
    iov_count: usize,
) -> c_int {
    // SAFETY: The caller's promise.
    call(|| unsafe { complete(logger, entry, status, None, (iov, iov_count)) })
}

/// Like iolog_complete(), for a read, write or write-zeroes that moved only its first transferred_bytes.
///
/// The data is copied, and the entry's memory is free again. Any threads may call this at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn iolog_complete_short(
    logger: Option<&iolog_logger>,
    entry: *mut iolog_entry,
    status: c_int,
    transferred_bytes: u64,
    iov: *const iovec,
    iov_count: usize,
) -> c_int {
    // SAFETY: The caller's promise.
    call(|| unsafe { complete(logger, entry, status, Some(transferred_bytes), (iov, iov_count)) })
}

/// Ends a request that will not be submitted after all, with -ECANCELED.
///
/// The entry's memory is free again. Any threads may call this at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn iolog_cancel(
    logger: Option<&iolog_logger>,
    entry: *mut iolog_entry,
) -> c_int {
    // SAFETY: The caller's promise.
    unsafe { iolog_complete(logger, entry, -libc::ECANCELED, std::ptr::null(), 0) }
}

/// Ends a request of which you will never learn whether it took effect. It also works after iolog_destroy().
///
/// The entry's memory is free again. Any threads may call this at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn iolog_abandon(entry: *mut iolog_entry) -> c_int {
    // SAFETY: The caller's promise.
    call(|| unsafe { Entry::new(entry) }?.take().map(drop))
}

#[inline(always)]
unsafe fn complete(
    logger: Option<&iolog_logger>,
    entry: *mut iolog_entry,
    status: c_int,
    transferred_bytes: Option<u64>,
    (iov, iov_count): (*const iovec, usize),
) -> Result<()> {
    let log = iolog_logger::usable(logger)?;
    // The request would otherwise pass for one that never ended.
    let refuse = |error: Error| {
        log.doubt_once("a completion", &error);
        error
    };
    // SAFETY: The caller's promise.
    let entry = unsafe { Entry::new(entry) }?;
    let Started { op, length_bytes: asked_bytes, log_id, .. } = entry.request()?.started;
    let moved_bytes = transferred_bytes.unwrap_or(asked_bytes);
    if log_id != log.log_id {
        return Err(Error::invalid("the entry was started on another log"));
    }
    if status > 0 || status.unsigned_abs() > MAX_ERRNO {
        return Err(refuse(Error::invalid(format_args!(
            "status must be 0 or a negative errno, and not {status}"
        ))));
    }
    if moved_bytes > asked_bytes
        || (moved_bytes < asked_bytes && op == OpKind::Discard && status == 0)
    {
        return Err(refuse(Error::invalid(format_args!(
            "a {op} of {asked_bytes} bytes cannot transfer {moved_bytes}"
        ))));
    }
    if op == OpKind::Read && status == 0 {
        // SAFETY: The caller's promise.
        let (list, token) = (
            unsafe { List::new((iov, iov_count), moved_bytes, log.keeps_reads) }.map_err(refuse)?,
            entry.take()?,
        );
        list.lend(|data| log.logger.complete_with(token, Completion::read(data)));
    } else {
        let plain = Completion::new(Errno::new(status.unsigned_abs()).map_or(Ok(()), Err));
        log.logger.complete_with(
            entry.take()?,
            transferred_bytes.map_or(plain, |bytes| plain.transferred(bytes)),
        );
    }
    Ok(())
}
