//! Plain calls from a pool of threads.
//!
//! There is no dispatcher. The thread that finds a job due makes the call itself, after waking
//! another to keep time, so no hand-over lies between the due moment and the call.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use iolog::{Error, Result};

use super::clock;
use super::execute::{Executor, Report};
use super::schedule::{Next, Scheduler, Ticket};
use crate::request::buffer::Buffer;
use crate::request::job::{Action, Job};

struct State<'a, 'b> {
    scheduler: &'a mut Scheduler<'b>,
    /// Whether a thread is waiting for the clock or the feed, or has been woken to.
    has_watcher: bool,
    is_waking: bool,
    idle_threads: usize,
}

struct Pool<'a, 'b> {
    state: Mutex<State<'a, 'b>>,
    wake: Condvar,
    /// Held by a thread with several jobs while it does those that write.
    writing: Mutex<()>,
}

pub(super) fn drive(
    scheduler: &mut Scheduler<'_>,
    executor: &Executor<'_>,
    threads: usize,
    share: usize,
) -> Result<()> {
    let stop = scheduler.control.stop_flag();
    let state = State { scheduler, has_watcher: false, is_waking: false, idle_threads: 0 };
    let pool = Pool { state: Mutex::new(state), wake: Condvar::new(), writing: Mutex::new(()) };
    std::thread::scope(|scope| {
        // Held so that the clock does not start while threads are still being made.
        let gate = pool.lock();
        let spawned = (1..threads).try_for_each(|_| {
            std::thread::Builder::new()
                .name("iolog-replay".into())
                .spawn_scoped(scope, || pool.work(executor, share))
                .map(drop)
        });
        if spawned.is_err() {
            stop.store(true, std::sync::atomic::Ordering::Relaxed);
        }
        drop(gate);
        pool.work(executor, share);
        spawned
            .map_err(|error| Error::from(error).at(format_args!("cannot start {threads} threads")))
    })
}

impl<'a, 'b> Pool<'a, 'b> {
    #[inline]
    fn lock(&self) -> MutexGuard<'_, State<'a, 'b>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn work(&self, executor: &Executor<'_>, share: usize) {
        let (mut scratch, mut jobs, mut reports) = (Buffer::default(), Vec::new(), Vec::new());
        let mut state = self.lock();
        let feed = state.scheduler.feed;
        loop {
            match state.scheduler.next() {
                Next::Issue(job, ticket) => {
                    jobs.push((job, ticket));
                    while jobs.len() < share
                        && let Next::Issue(job, ticket) = state.scheduler.next()
                    {
                        jobs.push((job, ticket));
                    }
                    let wake = state.idle_threads > 0
                        && !state.has_watcher
                        && !state.is_waking
                        && state.scheduler.has_room();
                    state.is_waking |= wake;
                    drop(state);
                    if wake {
                        self.wake.notify_one();
                    }
                    self.execute(executor, &jobs, &mut scratch, &mut reports);
                    state = self.lock();
                    for (index, report) in reports.drain(..) {
                        let (job, ticket) = &jobs[index];
                        state.scheduler.finish(job, *ticket, report);
                    }
                    jobs.clear();
                }
                Next::WaitUntil(due) if !state.has_watcher => {
                    state = self.watch(state, || clock::approach(due))
                }
                Next::WaitForInput if !state.has_watcher => {
                    state = self.watch(state, || feed.wait(clock::LONGEST_WAIT))
                }
                // Whoever finishes a job or stops watching asks the scheduler again.
                Next::WaitUntil(_) | Next::WaitForInput | Next::WaitForCompletion => {
                    state.idle_threads += 1;
                    state = self.wake.wait(state).unwrap_or_else(PoisonError::into_inner);
                    state.idle_threads -= 1;
                    state.is_waking = false;
                }
                Next::Done => return self.wake.notify_all(),
            }
        }
    }

    /// A file takes one write at a time. So a thread that finds another writing does its reads first.
    #[inline]
    fn execute(
        &self,
        executor: &Executor<'_>,
        jobs: &[(Job, Ticket)],
        scratch: &mut Buffer,
        reports: &mut Vec<(usize, Report)>,
    ) {
        let mut execute_all = |writes: bool| {
            let chosen = jobs
                .iter()
                .enumerate()
                .filter(|(_, (job, _))| matches!(job.action, Action::Write(..)) == writes);
            reports.extend(chosen.map(|(index, (job, _))| (index, executor.execute(job, scratch))));
        };
        let turn = (jobs.len() > 1).then(|| self.writing.try_lock().ok()).flatten();
        let writes_first = turn.is_some();
        execute_all(writes_first);
        drop(turn);
        let _turn = (jobs.len() > 1 && !writes_first).then(|| self.writing.try_lock());
        execute_all(!writes_first);
    }

    fn watch<'s>(
        &'s self,
        mut state: MutexGuard<'s, State<'a, 'b>>,
        wait: impl FnOnce(),
    ) -> MutexGuard<'s, State<'a, 'b>> {
        state.has_watcher = true;
        drop(state);
        wait();
        let mut state = self.lock();
        state.has_watcher = false;
        state
    }
}
