//! Makes a call go on that failed only because its thread is traced: by our stopping it, or by a
//! signal that it ignores and would otherwise never have heard of.

use std::collections::HashMap;
use std::io;
use std::time::Instant;

use super::aio;
use super::arch::{self, WaitLimit};
use super::sys::Tid;

/// The kernel's own code for "call again, unless a handler runs".
const RESTART: i64 = -514;

/// Has an `io_getevents` that our stop has cut short begin again. Some programs, such as fio 3.33, would
/// otherwise wait for the full number once more, and so for ever.
pub(super) fn undo_short_aio_wait(tid: Tid) -> io::Result<()> {
    match arch::short_aio_wait(tid)? {
        Some(taken) if aio::put_back(tid, taken) => arch::set_call_result(tid, RESTART),
        _ => Ok(()),
    }
}

/// The threads whose call has a timeout, with when it was first restarted. A restart begins the
/// timeout again, so a stream of signals would otherwise put it off for good.
#[derive(Default)]
pub(super) struct Restarts(HashMap<Tid, Instant>);

impl Restarts {
    pub(super) fn undo_interruption(&mut self, tid: Tid) -> io::Result<()> {
        let result = match (arch::interrupted_call(tid)?, self.0.get(&tid)) {
            (None, _) | (Some(WaitLimit::Unknown), Some(_)) => return Ok(()),
            (Some(WaitLimit::Endless), _) => RESTART,
            (Some(WaitLimit::For(timeout)), Some(first)) if first.elapsed() >= timeout => 0,
            (Some(_), _) => {
                self.0.entry(tid).or_insert_with(Instant::now);
                RESTART
            }
        };
        if result == 0 {
            self.forget(tid);
        }
        arch::set_call_result(tid, result)
    }

    /// Whether the exit of its call must be seen.
    pub(super) fn watches(&self, tid: Tid) -> bool {
        self.0.contains_key(&tid)
    }

    pub(super) fn call_returned(&mut self, tid: Tid, result: i64) {
        if result != i64::from(-libc::EINTR) {
            self.forget(tid);
        }
    }

    pub(super) fn forget(&mut self, tid: Tid) {
        self.0.remove(&tid);
    }
}
