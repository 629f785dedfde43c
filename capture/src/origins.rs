//! Gives each thread that makes requests a context in the log.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use iolog::{Context, Logger};

use crate::status;

/// A thread is looked up again after this long, since it may have run another program, or ended
/// and left its id to another.
const FRESH_FOR: Duration = Duration::from_millis(100);
const MAX_KEPT: usize = 4096;

/// Turns the thread ids that the kernel tells a front end into origins in a log.
#[derive(Debug)]
pub struct Origins {
    logger: Logger,
    by_thread: Mutex<HashMap<u32, Known>>,
}

#[derive(Debug)]
struct Known {
    origin: u32,
    context: Context,
    seen: Instant,
}

impl Origins {
    /// Origins whose contexts go to `logger`.
    pub fn new(logger: Logger) -> Self {
        Self { logger, by_thread: Mutex::default() }
    }

    /// The origin for a thread, which is logged first if it is new. 0 means that the kernel did
    /// not say. A process id stands for its first thread.
    pub fn of_thread(&self, tid: u32) -> Option<u32> {
        if tid == 0 {
            return None;
        }
        let mut by_thread = self.by_thread.lock().unwrap_or_else(PoisonError::into_inner);
        let seen = Instant::now();
        if let Some(known) = by_thread.get(&tid).filter(|known| seen - known.seen < FRESH_FOR) {
            return Some(known.origin);
        }
        let context = describe(tid);
        // A thread that has just ended can still have requests on their way.
        let same = by_thread
            .remove(&tid)
            .filter(|known| context.pid.is_none() || known.context == context);
        let known = same.unwrap_or_else(|| Known {
            origin: self.logger.context(context.clone()),
            context,
            seen,
        });
        if by_thread.len() >= MAX_KEPT {
            by_thread.clear();
        }
        Some(by_thread.entry(tid).or_insert(Known { seen, ..known }).origin)
    }
}

/// Reads only files that do not wait for the thread, which may itself be waiting for us.
fn describe(tid: u32) -> Context {
    let mut context = Context::default();
    context.tid = Some(tid);
    context.pid = status::number(tid, "Tgid");
    context.name = status::try_read(tid, "comm");
    context
}
