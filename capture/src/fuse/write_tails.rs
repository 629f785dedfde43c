//! Moves the kernel's cuts in a large write to sector boundaries.
//!
//! A cut in mid-sector would let a crash image tear a sector that the program wrote whole. So the
//! bytes after the last boundary, the tail, wait for the next part.

use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use iolog::{Error, Extent, Flags};

use super::file::DiskFile;
use super::options::Warn;
use super::split::{Capacity, More};

const SECTOR_BYTES: u64 = 512;
/// For a call that may have returned already.
const WAIT_IN_DOUBT: Duration = Duration::from_millis(100);
/// For a call that has more to send, and fails to only if it is killed or its buffer is bad.
const WAIT_FOR_REST: Duration = Duration::from_secs(2);

pub(super) struct WriteTails {
    file: Arc<DiskFile>,
    capacity: Capacity,
    warn: Warn,
    /// Stays locked while a tail is on its way to the disk, so that nothing overtakes it.
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    tail: Option<Tail>,
    /// Why a tail was lost. Its writer had gone, so the next flush is told.
    failure: Option<Error>,
    stopped: bool,
}

struct Tail {
    offset_bytes: u64,
    data: Vec<u8>,
    flags: Flags,
    tid: u32,
    /// How much of its call has come.
    received_bytes: u64,
    due: Instant,
}

impl Tail {
    fn extent(&self) -> Extent {
        Extent::new(self.offset_bytes, self.data.len() as u64)
    }
}

impl WriteTails {
    pub(super) fn new(file: Arc<DiskFile>, capacity: Capacity, warn: Warn) -> Self {
        Self { file, capacity, warn, state: Mutex::default(), changed: Condvar::new() }
    }

    /// Takes all or a part of a write call. The kernel lets one call in at a time, so any other
    /// than the tail's own proves that that one is over.
    pub(super) fn write(
        &self,
        tid: u32,
        offset_bytes: u64,
        data: &[u8],
        flags: Flags,
    ) -> io::Result<()> {
        let mut state = self.state();
        let earlier = state.tail.take_if(|tail| {
            (tail.tid, tail.extent().end_bytes(), tail.flags.fua) == (tid, offset_bytes, flags.fua)
        });
        self.release(&mut state);

        let part_bytes = data.len() as u64;
        let received_bytes = earlier.as_ref().map_or(0, |tail| tail.received_bytes) + part_bytes;
        let over_bytes = ((offset_bytes + part_bytes) % SECTOR_BYTES) as usize;
        let wait = (over_bytes != 0)
            .then(|| match self.capacity.more_after(tid, part_bytes, received_bytes) {
                More::Yes => Some(WAIT_FOR_REST),
                // If the call ends here, all of a FUA write must be durable now.
                More::Perhaps if !flags.fua => Some(WAIT_IN_DOUBT),
                _ => None,
            })
            .flatten();
        if earlier.is_none() && wait.is_none() {
            drop(state);
            return self.file.write(offset_bytes, data, flags);
        }

        let joined = earlier.as_ref().map(|tail| [&tail.data, data].concat());
        let data = joined.as_deref().unwrap_or(data);
        let offset_bytes = earlier.as_ref().map_or(offset_bytes, |tail| tail.offset_bytes);
        let held_bytes = if wait.is_some() { over_bytes.min(data.len()) } else { 0 };
        let (now, later) = data.split_at(data.len() - held_bytes);
        if let Err(error) = self.file.write(offset_bytes, now, flags) {
            // The call returns a short count, which includes the earlier tail.
            state.tail = earlier;
            self.release(&mut state);
            return Err(error);
        }
        state.tail = wait.map(|wait| Tail {
            offset_bytes: offset_bytes + now.len() as u64,
            data: later.to_vec(),
            flags,
            tid,
            received_bytes,
            due: Instant::now() + wait,
        });
        self.changed.notify_one();
        Ok(())
    }

    /// Writes the tail, ahead of a request that the kernel never sends during a write call.
    pub(super) fn settle(&self) {
        self.release(&mut self.state());
    }

    /// Writes the tail if a request for `extent`, which may come during its call, could tell.
    pub(super) fn settle_for(&self, tid: u32, extent: Extent) -> io::Result<()> {
        let mut state = self.state();
        if let Some(tail) = &state.tail {
            // A tail past the end also stands for the zeros before it.
            let start_bytes = tail.offset_bytes.min(self.file.size_bytes()?);
            let affected = Extent::between(start_bytes, tail.extent().end_bytes());
            if tail.tid == tid || affected.overlap(extent).is_some() {
                self.release(&mut state);
            }
        }
        Ok(())
    }

    /// The file's size, counting the tail.
    pub(super) fn size_bytes(&self) -> io::Result<u64> {
        let end_bytes = self.state().tail.as_ref().map_or(0, |tail| tail.extent().end_bytes());
        Ok(self.file.size_bytes()?.max(end_bytes))
    }

    /// Fails once after a tail was lost.
    pub(super) fn check(&self) -> iolog::Result<()> {
        self.state().failure.take().map_or(Ok(()), Err)
    }

    /// Writes each tail whose rest is overdue. After [`stop`](Self::stop), writes the last and ends.
    pub(super) fn watch(&self) {
        let mut state = self.state();
        while !state.stopped {
            match state.tail.as_ref().map(|tail| tail.due.checked_duration_since(Instant::now())) {
                None => state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner),
                Some(None) => self.release(&mut state),
                Some(Some(left)) => {
                    let woken = self.changed.wait_timeout(state, left);
                    state = woken.unwrap_or_else(PoisonError::into_inner).0;
                }
            }
        }
        self.release(&mut state);
    }

    pub(super) fn stop(&self) {
        self.state().stopped = true;
        self.changed.notify_one();
    }

    fn release(&self, state: &mut State) {
        let Some(tail) = state.tail.take() else { return };
        if let Err(error) = self.file.write(tail.offset_bytes, &tail.data, tail.flags) {
            let place = format!("the end of a write, {}, was lost", tail.extent());
            let error = state.failure.insert(Error::from(error).at(place));
            (self.warn)(&error.to_string());
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
