//! Plain calls from a pool of threads.
//!
//! There is no dispatcher. The thread that finds a job due makes the call itself, after waking
//! another to keep time, so no hand-over lies between the due moment and the call.

use std::hint::select_unpredictable;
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

/// Jobs that a thread has taken, and the reports of those that it has done.
#[derive(Default)]
struct Share {
    jobs: Vec<(Job, Ticket)>,
    reports: Vec<Report>,
}

impl Share {
    fn execute(&mut self, executor: &Executor<'_>, scratch: &mut Buffer) {
        for (job, _) in &self.jobs[self.reports.len()..] {
            self.reports.push(executor.execute(job, scratch));
        }
    }

    fn finish(&mut self, scheduler: &mut Scheduler<'_>) {
        for ((job, ticket), report) in self.jobs.iter().zip(self.reports.drain(..)) {
            scheduler.finish(job, *ticket, report);
        }
        self.jobs.clear();
    }
}

pub(super) fn drive(
    scheduler: &mut Scheduler<'_>,
    executor: &Executor<'_>,
    threads: usize,
    share: usize,
) -> Result<()> {
    if threads == 1 {
        alone(scheduler, executor);
        return Ok(());
    }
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

/// One thread needs no lock, and has nothing in flight that a job could conflict with.
fn alone(scheduler: &mut Scheduler<'_>, executor: &Executor<'_>) {
    let mut scratch = Buffer::default();
    loop {
        match scheduler.next() {
            Next::Issue(job, ticket) => {
                let report = executor.execute(&job, &mut scratch);
                scheduler.finish(&job, ticket, report);
            }
            Next::WaitUntil(due) => clock::approach(due),
            Next::WaitForInput => scheduler.feed.wait(clock::LONGEST_WAIT),
            Next::WaitForCompletion | Next::Done => return,
        }
    }
}

impl<'a, 'b> Pool<'a, 'b> {
    #[inline]
    fn lock(&self) -> MutexGuard<'_, State<'a, 'b>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn work(&self, executor: &Executor<'_>, share: usize) {
        let (mut scratch, mut writes, mut others) =
            (Buffer::default(), Share::default(), Share::default());
        let mut state = self.lock();
        let feed = state.scheduler.feed;
        loop {
            let (mut count, mut next) = (0, None);
            while count < share && next.is_none() {
                match state.scheduler.next() {
                    Next::Issue(job, ticket) => {
                        let is_write = matches!(job.action, Action::Write(..));
                        select_unpredictable(is_write, &mut writes, &mut others)
                            .jobs
                            .push((job, ticket));
                        count += 1;
                    }
                    other => next = Some(other),
                }
            }
            match next.filter(|_| count == 0) {
                None | Some(Next::Issue(..)) => {
                    let wake = state.idle_threads > 0
                        && !state.has_watcher
                        && !state.is_waking
                        && state.scheduler.has_room();
                    state.is_waking |= wake;
                    drop(state);
                    if wake {
                        self.wake.notify_one();
                    }
                    // A file takes one write at a time. So a thread that finds another writing does its reads first.
                    let take_turn = || (count > 1).then(|| self.writing.try_lock().ok()).flatten();
                    let turn = take_turn().or_else(|| {
                        others.execute(executor, &mut scratch);
                        take_turn()
                    });
                    writes.execute(executor, &mut scratch);
                    drop(turn);
                    others.execute(executor, &mut scratch);
                    state = self.lock();
                    writes.finish(state.scheduler);
                    others.finish(state.scheduler);
                }
                Some(Next::WaitUntil(due)) if !state.has_watcher => {
                    state = self.watch(state, || clock::approach(due))
                }
                Some(Next::WaitForInput) if !state.has_watcher => {
                    state = self.watch(state, || feed.wait(clock::LONGEST_WAIT))
                }
                // Whoever finishes a job or stops watching asks the scheduler again.
                Some(Next::WaitUntil(_) | Next::WaitForInput | Next::WaitForCompletion) => {
                    state.idle_threads += 1;
                    state = self.wake.wait(state).unwrap_or_else(PoisonError::into_inner);
                    state.idle_threads -= 1;
                    state.is_waking = false;
                }
                Some(Next::Done) => return self.wake.notify_all(),
            }
        }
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
