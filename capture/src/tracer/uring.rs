//! Tells a harmless use of io_uring from one that may reach the image.
//!
//! QEMU and many servers use it only to wait for descriptors, and their logs should be whole.

use super::status;
use super::sys::{self, Tid};

const SETUP_SQPOLL: u64 = 1 << 1;
const ENTER_REGISTERED_RING: u32 = 1 << 4;
const SQE_FIXED_FILE: u32 = 1;

/// As the kernel's listing names them.
const WITHOUT_FILE_DATA: [&str; 17] = [
    "NOP",
    "POLL_ADD",
    "POLL_REMOVE",
    "TIMEOUT",
    "TIMEOUT_REMOVE",
    "LINK_TIMEOUT",
    "ASYNC_CANCEL",
    "EPOLL",
    "EPOLL_CTL",
    "ACCEPT",
    "CONNECT",
    "SHUTDOWN",
    "SEND",
    "SENDMSG",
    "RECV",
    "RECVMSG",
    "STATX",
];
const ON_ONE_DESCRIPTOR: [&str; 7] =
    ["READ", "READV", "READ_FIXED", "FSYNC", "WRITE", "WRITEV", "WRITE_FIXED"];

/// Whether the ring being set up will have a kernel thread that submits without any call.
pub(super) fn will_poll(tid: Tid, parameters_address: u64) -> bool {
    sys::read_words(tid, parameters_address).is_some_and(|[_, flags]| flags & SETUP_SQPOLL != 0)
}

/// Whether a process has such a thread.
pub(super) fn is_polled(pid: Tid) -> bool {
    let mut threads = status::numbers_in(status::folder(pid).join("task"));
    threads.any(|tid| status::read(tid, "comm").starts_with("iou-sqp"))
}

/// The descriptors whose data the next `count` entries reach, each with whether it is written.
/// `None` unless the kernel lists them all, and all are understood.
pub(super) fn descriptors(tid: Tid, fd: i32, count: u32, flags: u32) -> Option<Vec<(i32, bool)>> {
    (flags & ENTER_REGISTERED_RING == 0).then_some(())?;
    let text = status::read(tid, &format!("fdinfo/{fd}"));
    let (mut entries, mut reached) = (text.split_once("\nSQEs:")?.1.lines().skip(1), Vec::new());
    for _ in 0..count {
        let entry = entries.next()?;
        let field = |key| entry.split([' ', ',']).find_map(|word| word.strip_prefix(key));
        let operation = field("opcode:")?;
        if !WITHOUT_FILE_DATA.contains(&operation) {
            let is_plain = u32::from_str_radix(field("flags:")?, 16).ok()? & SQE_FIXED_FILE == 0;
            (is_plain && ON_ONE_DESCRIPTOR.contains(&operation)).then_some(())?;
            reached.push((field("fd:")?.parse().ok()?, operation.starts_with("WRITE")));
        }
    }
    Some(reached)
}
