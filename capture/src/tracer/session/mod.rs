//! The tracing thread's loop: answers each report of each thread.

mod holding;
mod waiter;

use std::collections::{HashMap, VecDeque};
use std::io::{self, PipeReader};
use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use iolog::{Error, Exit, ExitStatus, Logger, Result};

use self::waiter::Waiter;
use super::arch::{self, Abi, Snapshot};
use super::attach::{Seized, is_ours};
use super::call::Call;
use super::call_logger::NEVER_MADE;
use super::claims::Claims;
use super::images::Images;
use super::in_flight::{CallsInFlight, Thread};
use super::job::Living;
use super::restart::Restarts;
use super::sys::{self, CallStop, Report, Tid, Until};
use super::{TracerOptions, launch, status};
use crate::Notice;
use crate::supervision::{Notify, warn};
use crate::sync::lock;

/// How long a detach waits for requests in flight. Slower ones stay unfinished.
const LEAVE_LIMIT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_micros(50);

pub(super) struct Session<'a> {
    options: &'a TracerOptions,
    notify: &'a Notify,
    living: &'a Mutex<Living>,
    in_flight: CallsInFlight<'a>,
    /// Each with its process.
    threads: HashMap<Tid, Tid>,
    /// Oldest first.
    held: VecDeque<Held>,
    restarts: Restarts,
    has_told_of_race: bool,
    leaving_since: Option<Instant>,
    first_exit: Option<Exit>,
}

impl<'a> Session<'a> {
    pub(super) fn new(
        options: &'a TracerOptions,
        images: Images,
        loggers: &'a [Logger],
        notify: &'a Notify,
        living: &'a Mutex<Living>,
    ) -> Self {
        Self {
            options,
            notify,
            living,
            in_flight: CallsInFlight::new(options, images, loggers, notify),
            threads: HashMap::new(),
            held: VecDeque::new(),
            restarts: Restarts::default(),
            has_told_of_race: false,
            leaving_since: None,
            first_exit: None,
        }
    }

    pub(super) fn follow_launched(mut self, command: Command) -> Result<Option<Exit>> {
        self.in_flight.look_for_others(|_| false);
        let (pid, report) =
            launch::launch(command).inspect_err(|_| self.in_flight.blind_spots.gap())?;
        self.threads.insert(pid, pid);
        *lock(self.living) = Living { first: Some(pid), all: [pid].into(), ..Living::default() };
        let outcome = self.answer(pid, report).and_then(|()| self.follow(None));
        self.finish(outcome)
    }

    pub(super) fn follow_attached(
        mut self,
        seized: Seized,
        rung: PipeReader,
    ) -> Result<Option<Exit>> {
        let doorbell = sys::fork_doorbell(rung)?;
        lock(self.living).first = Some(seized.first);
        for (tid, pid) in seized.threads {
            if self.add(Thread { tid, pid }) {
                self.in_flight.look_back(Thread { tid, pid });
            }
        }
        for (pid, error) in seized.refused {
            let name = status::name(pid);
            self.in_flight.blind_spots.blindness_begins();
            self.in_flight
                .blind_spots
                .gap_because(&format!("the descendant {name} is not traced ({error})"));
        }
        if !seized.unstopped.is_empty() {
            self.in_flight
                .blind_spots
                .gap_because("a thread was still in a slow call when the recording began");
        }
        let mut reports = seized.reports.into_iter();
        let outcome =
            reports.try_for_each(|(tid, report)| self.answer(tid, report)).and_then(|()| {
                let traced = lock(self.living).all.clone();
                self.in_flight.look_for_others(|pid| pid == doorbell || traced.contains(&pid));
                self.options.images.iter().for_each(|image| (self.notify)(Notice::Ready(image)));
                self.follow(Some(doorbell))
            });
        if self.leaving_since.is_none() {
            sys::end_doorbell(doorbell);
        }
        self.finish(outcome)
    }

    fn follow(&mut self, doorbell: Option<Tid>) -> io::Result<()> {
        let (mut waiter, mut reports) = (Waiter::default(), Vec::new());
        loop {
            let may_leave =
                |since: Instant| self.in_flight.is_idle() || since.elapsed() > LEAVE_LIMIT;
            if doorbell.is_some()
                && (self.threads.is_empty() || self.leaving_since.is_some_and(may_leave))
            {
                return Ok(());
            }
            // The end of an AIO request makes no report.
            let awaits_aio =
                !self.held.is_empty() && self.in_flight.submitted_claims().next().is_some();
            let may_sleep = !awaits_aio && self.leaving_since.is_none();
            match waiter.gather(self.threads.len(), may_sleep, &mut reports) {
                Err(error) if is_childless(&error) && self.threads.is_empty() => return Ok(()),
                gathered => gathered?,
            }
            if reports.is_empty() {
                std::thread::sleep(POLL_INTERVAL);
                self.in_flight.collect_completions(None);
            }
            for (tid, report) in reports.drain(..) {
                match Some(tid) == doorbell {
                    true => self.leaving_since = Some(Instant::now()),
                    false => self.answer(tid, report)?,
                }
            }
            self.release()?;
        }
    }

    fn finish(mut self, outcome: io::Result<()>) -> Result<Option<Exit>> {
        if outcome.is_err() {
            self.in_flight.blind_spots.gap();
        }
        self.in_flight.finish();
        for &pid in &lock(self.living).all {
            self.in_flight.process_ends(pid, ExitStatus::Unknown);
        }
        lock(self.living).quiet_images = Some(self.in_flight.into_images())
            .filter(|images| images.iter().all(|image| image.would_show_changes()));
        outcome.map_err(|error| Error::from(error).at("control of the traced process was lost"))?;
        Ok(self.first_exit)
    }

    /// Returns whether its process is new.
    fn add(&mut self, thread: Thread) -> bool {
        self.threads.insert(thread.tid, thread.pid);
        let is_new = lock(self.living).all.insert(thread.pid);
        if is_new {
            self.in_flight.process_begins(thread);
        }
        is_new
    }

    /// A new thread's first report can come before or after its maker's, and so can its end.
    fn meet(&mut self, tid: Tid) {
        if !self.threads.contains_key(&tid) && is_ours(tid) {
            status::number(tid, "Tgid").map(|pid| self.add(Thread { tid, pid }));
        }
    }

    fn answer(&mut self, tid: Tid, report: Report) -> io::Result<()> {
        self.meet(tid);
        let thread = Thread { tid, pid: self.threads.get(&tid).copied().unwrap_or(tid) };
        // Only its death brings another report from a thread that is held.
        self.held.retain(|held| held.thread.tid != tid);
        let mut signal = 0;
        match report {
            Report::Call => return self.at_call(thread).or_else(sys::unless_gone),
            Report::GroupStop => {
                lock(self.living).stopped.insert(thread.pid);
                return sys::resume(tid, Until::Continued, 0);
            }
            Report::Ended(status) => {
                self.ended(thread, status);
                return Ok(());
            }
            Report::Paused => {
                lock(self.living).stopped.remove(&thread.pid);
                self.restarts.undo_interruption(tid)
            }
            Report::Signal(number) => {
                signal = number;
                self.restarts.undo_interruption(tid)
            }
            Report::Spawned => sys::other_thread(tid).map(|new| self.meet(new)),
            Report::Executed => sys::other_thread(tid).map(|former| {
                // Whichever thread made the call, it is now the first and only one.
                self.threads.remove(&former);
                self.threads.insert(tid, tid);
                self.in_flight.thread_ends(Thread { tid: former, ..thread });
                self.in_flight.thread_ends(thread);
                self.in_flight.process_begins(thread);
            }),
            // One that is killed skips its call's exit, but still has the result.
            Report::Ending => Snapshot::of(tid).map(|registers| {
                self.in_flight.exit(thread, registers.call_result().or(Some(NEVER_MADE)));
                self.in_flight.collect_completions(Some(thread));
            }),
        }
        .or_else(sys::unless_gone)?;
        self.resume(tid, signal)
    }

    fn resume(&self, tid: Tid, signal: i32) -> io::Result<()> {
        let is_filtered = self.options.pid.is_none()
            && !self.in_flight.is_in_call(tid)
            && !self.restarts.watches(tid);
        sys::resume(tid, if is_filtered { Until::Filter } else { Until::NextCall }, signal)
    }

    fn ended(&mut self, thread @ Thread { tid, pid }: Thread, status: ExitStatus) {
        self.in_flight.thread_ends(thread);
        self.restarts.forget(tid);
        if self.threads.remove(&tid).is_none() || self.threads.values().any(|&other| other == pid) {
            return;
        }
        self.in_flight.process_ends(pid, status);
        let mut living = lock(self.living);
        living.all.remove(&pid);
        living.stopped.remove(&pid);
        let (is_first, others) = (living.first == Some(pid), living.all.len());
        drop(living);
        if is_first && self.first_exit.is_none() {
            self.first_exit = Some(Exit::new(pid, status));
            (self.notify)(Notice::Ended(Exit::new(pid, status)));
            if others > 0 {
                warn(
                    self.notify,
                    "others that it started still run, and the recording goes on until they end",
                );
            }
        }
    }

    fn at_call(&mut self, thread: Thread) -> io::Result<()> {
        match sys::call_stop(thread.tid)? {
            // A handler has run, so the call was not restarted.
            CallStop::Entry { arch: arch::ARCH, number, .. } if arch::is_handler_return(number) => {
                self.restarts.forget(thread.tid)
            }
            // A filtered thread that is watched stops at both its entry and its filter.
            CallStop::Entry { .. } if self.in_flight.is_in_call(thread.tid) => {}
            CallStop::Entry { arch, number, arguments } => match Abi::of_call(arch, number) {
                Abi::Native => {
                    if let Some(call) = arch::decode(number, arguments) {
                        return self.admit(thread, call, None);
                    }
                }
                abi => self.in_flight.uses_abi(thread.pid, abi),
            },
            CallStop::Exit { result } => {
                self.restarts.call_returned(thread.tid, result);
                self.in_flight.exit(thread, Some(result));
            }
            CallStop::Neither { .. } => {}
        }
        self.resume(thread.tid, 0)
    }
}

fn is_childless(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::ECHILD)
}

/// A thread that is kept at a call's entry until those that it conflicts with have ended.
struct Held {
    thread: Thread,
    call: Call,
    claims: Claims,
    since: Instant,
}
