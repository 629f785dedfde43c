//! The bounded queue from the planner's thread to the scheduler.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use iolog::{Error, ErrorKind, Result};

use crate::request::job::Planned;

const BATCH_BYTES: usize = 64 << 10;
const CAPACITY_BYTES: usize = 2 << 20;

/// How planning ended, with the source's warnings.
pub(crate) type Ending = (Result<()>, Vec<iolog::Warning>);

#[derive(Default)]
struct Queue {
    batches: VecDeque<(VecDeque<Planned>, usize)>,
    size_bytes: usize,
    /// Fresh memory for each batch would cost more in page faults than decoding does.
    spare: Vec<VecDeque<Planned>>,
    ending: Option<Ending>,
    sender_waits: bool,
    receiver_waits: bool,
    abandoned: bool,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) fn channel() -> (Sender, Receiver) {
    let (shared, batch) = (Arc::<Shared>::default(), VecDeque::new());
    (Sender { shared: Arc::clone(&shared), batch, batch_bytes: 0, ending: None }, Receiver(shared))
}

/// The error that unwinds the planner when nobody wants its work any more.
pub(crate) fn abandoned() -> Error {
    Error::new(ErrorKind::Refused, "the replay was abandoned")
}

pub(crate) struct Sender {
    shared: Arc<Shared>,
    batch: VecDeque<Planned>,
    batch_bytes: usize,
    ending: Option<Ending>,
}

impl Sender {
    #[inline]
    pub(crate) fn send(&mut self, item: Planned) -> Result<()> {
        self.batch_bytes += size_of::<Planned>() + item.held_bytes();
        self.batch.push_back(item);
        if self.batch_bytes >= BATCH_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        let mut queue = self.shared.lock();
        let next = queue.spare.pop().unwrap_or_else(|| VecDeque::with_capacity(self.batch.len()));
        let batch =
            (std::mem::replace(&mut self.batch, next), std::mem::take(&mut self.batch_bytes));
        queue.size_bytes += batch.1;
        queue.batches.push_back(batch);
        if queue.receiver_waits {
            self.shared.changed.notify_all();
        }
        // Waiting for half to drain makes the wake-ups few.
        queue.sender_waits = queue.size_bytes >= CAPACITY_BYTES;
        let queue =
            self.shared.changed.wait_while(queue, |queue| queue.sender_waits && !queue.abandoned);
        if queue.unwrap_or_else(PoisonError::into_inner).abandoned {
            Err(abandoned())
        } else {
            Ok(())
        }
    }

    pub(crate) fn finish(mut self, ending: Ending) {
        self.ending = Some(ending);
    }
}

impl Drop for Sender {
    /// Also runs if the source panics, so that the scheduler never waits for good.
    fn drop(&mut self) {
        let panicked = || (Err(Error::new(ErrorKind::Io, "the log's reader panicked")), Vec::new());
        let mut queue = self.shared.lock();
        queue.batches.push_back((std::mem::take(&mut self.batch), 0));
        queue.ending = Some(self.ending.take().unwrap_or_else(panicked));
        self.shared.changed.notify_all();
    }
}

pub(crate) enum Received {
    Batch,
    NotYet,
    End(Ending),
}

pub(crate) struct Receiver(Arc<Shared>);

impl Receiver {
    /// Puts the next batch, if there is one, in the place of `empty`.
    pub(crate) fn try_receive(&self, empty: &mut VecDeque<Planned>) -> Received {
        let mut queue = self.0.lock();
        let Some((batch, size_bytes)) = queue.batches.pop_front() else {
            return queue.ending.take().map_or(Received::NotYet, Received::End);
        };
        queue.size_bytes -= size_bytes;
        if queue.sender_waits && queue.size_bytes <= CAPACITY_BYTES / 2 {
            queue.sender_waits = false;
            self.0.changed.notify_all();
        }
        queue.spare.push(std::mem::replace(empty, batch));
        Received::Batch
    }

    /// Waits until there may be something to receive, but no longer than `limit`.
    pub(crate) fn wait(&self, limit: Duration) {
        let mut queue = self.0.lock();
        if queue.batches.is_empty() && queue.ending.is_none() {
            queue.receiver_waits = true;
            queue =
                self.0.changed.wait_timeout(queue, limit).unwrap_or_else(PoisonError::into_inner).0;
            queue.receiver_waits = false;
        }
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.0.lock().abandoned = true;
        self.0.changed.notify_all();
    }
}
