//! Keeps track of the calls in flight, and of the descriptors that lead into the folder.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Mutex;
use std::time::Instant;

use iolog::names::ObjectKind;
use iolog::{Errno, ExitStatus, Logger};
use iolog_support::folder::{MAX_OPEN, Status};

use super::calls::{self, FolderCall};
use super::filters::{Filters, Installation};
use super::mappings::Mappings;
use crate::folder::journal::{Caller, Journal};
use crate::status::{self, Tid};
use crate::supervision::Notify;
use crate::sync::lock;
use crate::tracer::TracerOptions;
use crate::tracer::arch::Abi;
use crate::tracer::blind_spots::BlindSpots;
use crate::tracer::call_logger::{CallLogger, NEVER_MADE, errno};
use crate::tracer::descriptors::Descriptors;
use crate::tracer::processes::{Issuer, Processes};
use crate::tracer::sys::{self, CallStop};
use crate::tracer::tracees::{Follower, Thread};

/// What is left to do at a call's exit. It is given the call's result.
type Finish<'a> =
    Box<dyn FnOnce(&mut FolderFollower<'a>, &mut Journal, i64) -> io::Result<()> + 'a>;

/// What a call's entry has led to.
pub(super) enum Plan<'a> {
    Pass,
    /// Its exit must be seen, and others may run meanwhile.
    Beside(Finish<'a>),
    InTurn(Finish<'a>),
}

impl<'a> Plan<'a> {
    pub(super) fn beside(
        finish: impl FnOnce(&mut FolderFollower<'a>, &mut Journal, i64) -> io::Result<()> + 'a,
    ) -> Self {
        Self::Beside(Box::new(finish))
    }

    pub(super) fn in_turn(
        finish: impl FnOnce(&mut FolderFollower<'a>, &mut Journal, i64) -> io::Result<()> + 'a,
    ) -> Self {
        Self::InTurn(Box::new(finish))
    }
}

pub(super) fn leads_nowhere(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP))
}

pub(super) fn status_of(result: i64) -> Result<(), Errno> {
    if result < 0 { Err(errno(result)) } else { Ok(()) }
}

/// A thread at a call that will be logged.
pub(super) struct Asker {
    pub(super) tid: Tid,
    pub(super) issuer: Issuer,
    since: Instant,
}

impl Asker {
    /// Keeps its call from being made, if the journal has logged that as failed.
    pub(super) fn is_failed_by(&self, injection: io::Result<()>) -> bool {
        injection
            .map_err(|error| crate::tracer::arch::fail_call(self.tid, (&error).into()))
            .is_err()
    }

    pub(super) fn caller(&self) -> Caller<'_> {
        Caller {
            tid: self.tid,
            origin: self.issuer.origin,
            stack: &self.issuer.stack,
            since: Some(self.since),
        }
    }
}

#[derive(Default)]
pub(super) struct Process {
    pub(super) filters: Filters,
    /// Its descriptors that can write to a file of the folder, each with that.
    writers: HashMap<i32, u32>,
    /// How it can write without a call, if it can.
    bypass: Option<&'static str>,
}

pub(super) struct FolderFollower<'a> {
    journal: &'a Mutex<Journal>,
    turn: Option<Tid>,
    running: HashMap<Tid, Finish<'a>>,
    /// Each with its process.
    installing: HashMap<Tid, (Tid, Installation)>,
    by_pid: HashMap<Tid, Process>,
    /// By file, how many descriptors can write to it.
    writer_counts: HashMap<u32, u32>,
    pub(super) descriptors: Descriptors,
    pub(super) mappings: Mappings,
    pub(super) processes: Processes<'a>,
    pub(super) call_logger: CallLogger<'a>,
    pub(super) blind_spots: BlindSpots<'a>,
}

impl<'a> FolderFollower<'a> {
    pub(super) fn new(
        journal: &'a Mutex<Journal>,
        options: &'a TracerOptions,
        logger: &'a Logger,
        notify: &'a Notify,
    ) -> Self {
        Self {
            journal,
            turn: None,
            running: HashMap::new(),
            installing: HashMap::new(),
            by_pid: HashMap::new(),
            writer_counts: HashMap::new(),
            descriptors: Descriptors::default(),
            mappings: Mappings::new(),
            processes: Processes::new(logger, options),
            call_logger: CallLogger::new(std::slice::from_ref(logger)),
            blind_spots: BlindSpots::new(logger, notify),
        }
    }

    pub(super) fn process(&mut self, pid: Tid) -> &mut Process {
        self.by_pid.entry(pid).or_default()
    }

    /// Takes a new process, which has the filters that its parent had at the fork.
    fn inherit(&mut self, pid: Tid) {
        let parent = status::number(pid, "PPid").filter(|parent| self.by_pid.contains_key(parent));
        let count = |pid| status::number(pid, "Seccomp_filters");
        let is_settled = |parent| {
            count(pid).is_some()
                && count(pid) == count(parent)
                && !self.installing.values().any(|it| it.0 == parent)
        };
        let filters = parent
            .filter(|&parent| is_settled(parent))
            .map(|parent| self.by_pid[&parent].filters.clone());
        self.process(pid).filters = filters.unwrap_or_default();
        if let Some(parent) = parent.filter(|&parent| sys::share_descriptors(parent, pid)) {
            [parent, pid].into_iter().for_each(|pid| self.process(pid).filters.watch_all());
        }
    }

    /// Whether this thread's stop can be answered now.
    pub(super) fn is_due(&self, Thread { tid, pid }: Thread) -> bool {
        // It could be given a number whose filter is counted, and not yet in force.
        let awaits_filter =
            || self.installing.iter().any(|(&other, (process, _))| other != tid && *process == pid);
        self.turn.is_none_or(|turn| turn == tid) && (self.turn == Some(tid) || !awaits_filter())
    }

    /// Its errors are those of ptrace.
    pub(super) fn at_call(
        &mut self,
        thread @ Thread { tid, pid }: Thread,
        stop: CallStop,
    ) -> io::Result<()> {
        let is_busy = self.running.contains_key(&tid) || self.installing.contains_key(&tid);
        match stop {
            CallStop::Exit { result }
                if let Some((_, installation)) = self.installing.get_mut(&tid) =>
            {
                if let Some(has_worked) = installation.advance(tid, result)? {
                    self.installing.remove(&tid);
                    if !has_worked {
                        self.blind_spots.gap_because(&format!(
                            "{} takes no further seccomp filter, and may write unseen",
                            status::read(pid, "comm")
                        ));
                    }
                }
            }
            CallStop::Exit { result } if is_busy => {
                self.finish(thread, result);
                self.install(thread, false)?;
            }
            // A thread that is watched stops at both its entry and its filter.
            CallStop::Entry { arch, number, arguments } if !is_busy => {
                match Abi::of_call(arch, number) {
                    Abi::Native => {
                        let call = calls::decode(number, arguments);
                        self.prepare(thread, call);
                        if let (false, Some(call)) = (self.install(thread, true)?, call) {
                            self.enter(thread, call);
                        }
                    }
                    abi => self.processes.uses_abi(pid, abi, &mut self.blind_spots),
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Asks for the filters that must be in force before this call is made.
    fn prepare(&mut self, Thread { tid, pid }: Thread, call: Option<FolderCall>) {
        match call {
            Some(FolderCall::Confine) => self.process(pid).filters.watch_all(),
            // Another thread may be writing to that number already.
            Some(FolderCall::Duplicate { from_fd: Some(from_fd), to_fd: Some(to_fd @ 0..) }) => {
                let file = self.file_behind(&mut lock(self.journal), tid, from_fd);
                file.inspect(|_| self.process(pid).filters.watch(to_fd));
            }
            _ => {}
        }
    }

    /// Says whether it has begun to.
    fn install(&mut self, Thread { tid, pid }: Thread, is_at_entry: bool) -> io::Result<bool> {
        let filters = &mut self.by_pid.entry(pid).or_default().filters;
        if !filters.wants_more() || self.installing.values().any(|other| other.0 == pid) {
            return Ok(false);
        }
        let installation = filters.begin(tid, is_at_entry)?;
        self.installing.insert(tid, (pid, installation));
        Ok(true)
    }

    fn enter(&mut self, thread: Thread, call: FolderCall) {
        let journal = &mut *lock(self.journal);
        match self.plan(journal, thread, call) {
            Ok(Plan::Pass) => {}
            Ok(Plan::Beside(finish)) => _ = self.running.insert(thread.tid, finish),
            Ok(Plan::InTurn(finish)) => {
                self.running.insert(thread.tid, finish);
                self.turn = Some(thread.tid);
            }
            // The call fails too, as long as no other thread makes its path meanwhile.
            Err(error) if leads_nowhere(&error) => {
                self.running.insert(thread.tid, Box::new(|_, _, _| Ok(())));
                self.turn = Some(thread.tid);
            }
            Err(error) => self.fail(journal, thread, &error),
        }
    }

    fn finish(&mut self, thread: Thread, result: i64) {
        self.turn.take_if(|turn| *turn == thread.tid);
        let journal = &mut *lock(self.journal);
        if let Some(Err(error)) =
            self.running.remove(&thread.tid).map(|finish| finish(self, journal, result))
        {
            self.fail(journal, thread, &error);
        }
    }

    /// A path that leads nowhere is no failure of ours, since the call fails too.
    fn fail(&mut self, journal: &mut Journal, thread: Thread, error: &io::Error) {
        use libc::{EACCES, EINVAL, ELOOP, ENAMETOOLONG, ENOENT, ENOTDIR, ESRCH};
        let is_hidden = || {
            status::folder(thread.tid)
                .join("cwd")
                .read_link()
                .is_err_and(|it| it.raw_os_error() == Some(EACCES))
        };
        match error.raw_os_error() {
            Some(EACCES) if !is_hidden() => {}
            Some(ENOENT | ENOTDIR | ELOOP | ENAMETOOLONG | EINVAL | ESRCH) => {}
            _ => journal.lose(&format!("a call of {}", status::read(thread.pid, "comm")), error),
        }
    }

    fn plan(
        &mut self,
        journal: &mut Journal,
        thread @ Thread { tid, pid }: Thread,
        call: FolderCall,
    ) -> io::Result<Plan<'a>> {
        let rescan =
            || Plan::beside(move |this, journal, _| this.follow_descriptors(journal, thread, true));
        Ok(match call {
            FolderCall::Close { fd } => {
                self.set_writer(journal, thread, fd, None);
                Plan::Pass
            }
            FolderCall::Duplicate { .. } => Plan::beside(move |this, journal, fd| {
                this.follow_descriptor(journal, thread, fd, true)
            }),
            // Its sixth word is the room for what comes beside the data.
            FolderCall::Receive { address: Some(address) }
                if sys::read_words::<6>(tid, address).is_none_or(|header| header[5] == 0) =>
            {
                Plan::Pass
            }
            FolderCall::Receive { .. } | FolderCall::CloseRange => rescan(),
            FolderCall::Confine => Plan::Pass,
            FolderCall::Bypass(way) => Plan::beside(move |this, journal, result| {
                if result >= 0 {
                    this.process(pid).bypass = Some(way);
                    this.follow_descriptors(journal, thread, true)?;
                }
                Ok(())
            }),
            call if let Some(plan) = self.plan_for_names(journal, thread, call) => plan?,
            call => self.plan_for_contents(journal, thread, call)?,
        })
    }

    /// Logs all that must come before a request of this thread.
    pub(super) fn asker(&mut self, journal: &mut Journal, Thread { tid, pid }: Thread) -> Asker {
        journal.catch_up();
        Asker { tid, issuer: self.processes.issuer(tid, pid), since: Instant::now() }
    }

    /// Logs what has been stored through mappings, in every file.
    pub(super) fn read_all_back(&mut self, journal: &mut Journal) {
        if self.mappings.has_shadows() || self.mappings.count() >= MAX_OPEN {
            let bypassing = self.by_pid.values().filter(|process| process.bypass.is_some());
            let held =
                HashSet::from_iter(bypassing.flat_map(|process| process.writers.values().copied()));
            self.mappings.prune(journal, self.by_pid.keys().copied(), held);
        }
    }

    /// The regular file of the folder that a descriptor leads to, if it does.
    pub(super) fn file_behind(
        &mut self,
        journal: &mut Journal,
        tid: Tid,
        fd: i32,
    ) -> Option<(u32, Status)> {
        let status = self
            .descriptors
            .status(tid, fd)
            .ok()
            .filter(|status| status.kind == ObjectKind::File)?;
        Some((journal.object_of(&status)?, status))
    }

    /// Takes a descriptor that may be new, or a call's failure to give one.
    pub(super) fn follow_descriptor(
        &mut self,
        journal: &mut Journal,
        thread @ Thread { tid, pid }: Thread,
        fd: i64,
        needs_filter: bool,
    ) -> io::Result<()> {
        let Ok(fd @ 0..) = i32::try_from(fd) else { return Ok(()) };
        let status = self.descriptors.status(tid, fd)?;
        let file = journal.object_of(&status).filter(|_| status.kind == ObjectKind::File);
        // What was stored before a mark must be read back before the program stores more.
        if needs_filter && (file.is_some() || status.inode == journal.streams.marks_inode) {
            self.process(pid).filters.watch(fd);
        }
        let mut can_write = || {
            self.descriptors
                .description(tid, fd)
                .map(|open| open.flags & libc::O_ACCMODE != libc::O_RDONLY)
        };
        let written = if file.is_some() && can_write()? { file } else { None };
        self.set_writer(journal, thread, fd, written);
        if let Some((object, way)) = written.zip(self.process(pid).bypass) {
            let name = status::read(pid, "comm");
            journal.doubt(format!("{name} uses {way}; what it writes that way is logged late, and its reads and syncs not at all"));
            self.shadow(journal, thread, object, fd, false);
        }
        Ok(())
    }

    fn follow_descriptors(
        &mut self,
        journal: &mut Journal,
        thread: Thread,
        needs_filter: bool,
    ) -> io::Result<()> {
        let open = HashSet::<i32>::from_iter(
            status::numbers_in(status::folder(thread.tid).join("fd")).map(u32::cast_signed),
        );
        for fd in Vec::from_iter(
            self.process(thread.pid).writers.keys().copied().filter(|fd| !open.contains(fd)),
        ) {
            self.set_writer(journal, thread, fd, None);
        }
        for fd in open {
            self.follow_descriptor(journal, thread, fd.into(), needs_filter)
                .unwrap_or_else(|error| self.fail(journal, thread, &error));
        }
        Ok(())
    }

    fn set_writer(
        &mut self,
        journal: &mut Journal,
        Thread { tid, pid }: Thread,
        fd: i32,
        file: Option<u32>,
    ) {
        let writers = &mut self.process(pid).writers;
        let old = match file {
            Some(file) => writers.insert(fd, file),
            None => writers.remove(&fd),
        };
        file.inspect(|&file| *self.writer_counts.entry(file).or_default() += 1);
        let Some(old) = old else { return };
        if *self.writer_counts.entry(old).and_modify(|count| *count -= 1).or_default() == 0 {
            self.writer_counts.remove(&old);
            journal.catch_up();
            self.mappings.read_back(journal, old, iolog::Extent::ALL);
            journal
                .closed(old, Caller { tid, origin: self.processes.origin(pid), ..Caller::UNKNOWN });
        }
    }
}

impl Follower for FolderFollower<'_> {
    fn process_begins(&mut self, thread @ Thread { tid, pid }: Thread) {
        // Any other has inherited the filters for what it has inherited.
        let is_first = self.by_pid.is_empty();
        let journal = &mut *lock(self.journal);
        if !self.by_pid.contains_key(&pid) {
            self.inherit(pid);
            // It may be there to make a mark.
            self.read_all_back(journal);
        }
        self.processes.begin(tid, pid, &mut self.blind_spots);
        // It has none of its own.
        let _ = self.follow_descriptors(journal, thread, is_first);
    }

    fn process_ends(&mut self, pid: Tid, status: ExitStatus) {
        let journal = &mut *lock(self.journal);
        for fd in Vec::from_iter(self.process(pid).writers.keys().copied()) {
            self.set_writer(journal, Thread { tid: pid, pid }, fd, None);
        }
        self.by_pid.remove(&pid);
        self.read_all_back(journal);
        journal.catch_up();
        self.processes.end(pid, status, &mut self.blind_spots);
    }

    fn thread_is_ending(&mut self, thread: Thread, result: i64) {
        self.finish(thread, result);
    }

    fn thread_ends(&mut self, thread @ Thread { tid, .. }: Thread) {
        // Had it made its call, we would have heard of the result. It was killed while we looked at the entry.
        self.finish(thread, NEVER_MADE);
        self.installing.remove(&tid);
        self.descriptors.forget(tid);
    }

    fn needs_next_stop(&self, Thread { tid, pid }: Thread) -> bool {
        self.running.contains_key(&tid)
            || self.installing.contains_key(&tid)
            || self.by_pid.get(&pid).is_some_and(|process| process.filters.wants_more())
    }
}
