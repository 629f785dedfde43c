//! Takes hold of a running process, its threads and its descendants, and stops them all.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};

use iolog::{Error, Result};

use super::restart::{Restarts, undo_short_aio_wait};
use super::sys::{self, Report, Tid, Until};
use super::{aio, arch, status};
use crate::Hint;
use crate::sync::lock;

/// A thread in a call that cannot be interrupted is not waited for longer.
const STOP_LIMIT: Duration = Duration::from_secs(2);
const SEIZE_TRIES: u32 = 20;
const REAP_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Seized {
    pub(super) first: Tid,
    /// Each thread with its process.
    pub(super) threads: BTreeMap<Tid, Tid>,
    /// What those that stand still reported.
    pub(super) reports: BTreeMap<Tid, Report>,
    /// Threads that are still in a call, which may be changing the image.
    pub(super) unstopped: BTreeSet<Tid>,
    /// Descendants that could not be attached, and why.
    pub(super) refused: BTreeMap<Tid, Error>,
}

pub(super) fn attach(pid: u32) -> Result<Seized> {
    let attach = || {
        let first = status::number(pid, "Tgid").ok_or_else(|| Error::refused("there is none"))?;
        let mut seized = Seized { first, ..Seized::default() };
        // A thread that still runs can make another, so it takes a pass that finds nothing new.
        while while_reaping(|others| seized.seize_new(others))? {
            seized.wait_for_stops()?;
        }
        if seized.threads.is_empty() {
            return Err(Error::refused("it has ended"));
        }
        // Only now, since a thread that stopped at its end would hold up an exec, and so a seize.
        seized
            .reports
            .keys()
            .try_for_each(|&tid| sys::watch_ending(tid).or_else(sys::unless_gone))?;
        if seized.unstopped.is_empty() {
            seized
                .reports
                .keys()
                .try_for_each(|&tid| undo_short_aio_wait(tid).or_else(sys::unless_gone))?;
        }
        aio::let_settle(&seized.threads);
        Ok(seized)
    };
    attach().map_err(|error| error.at(format_args!("cannot attach to process {pid}")))
}

/// A seize waits for an exec, which waits for us to reap the threads that it has killed. So another
/// thread reaps those that `seize` lists.
fn while_reaping<T>(seize: impl FnOnce(&Mutex<Vec<Tid>>) -> Result<T>) -> Result<T> {
    let (listed, (working, ended)) = (&Mutex::default(), mpsc::channel::<()>());
    std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, move || {
            while ended.recv_timeout(REAP_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
                let threads: Vec<Tid> = Vec::clone(&lock(listed));
                threads.into_iter().filter(|&tid| has_ended(tid)).for_each(sys::reap);
            }
        })?;
        let _closes_on_any_return = working;
        seize(listed)
    })
}

pub(super) fn is_ours(tid: Tid) -> bool {
    status::number(tid, "TracerPid") == Some(sys::own_tid())
}

fn has_ended(tid: Tid) -> bool {
    matches!(status::word(&status::read(tid, "status"), "State"), None | Some("Z" | "X"))
}

/// One that waits for its `vfork` child cannot stop while that is stopped, and need not.
fn is_spawning(tid: Tid) -> bool {
    let call = status::read(tid, "syscall");
    call.split(' ').next().and_then(|word| word.parse().ok()).is_some_and(arch::is_spawning)
}

impl Seized {
    /// Returns whether there is any that has yet to stop.
    fn seize_new(&mut self, to_reap: &Mutex<Vec<Tid>>) -> Result<bool> {
        // An exec ends the other threads, and gives the first one's id to one that still runs.
        self.reports.retain(|&tid, _| sys::other_thread(tid).is_ok());
        self.threads.retain(|&tid, _| {
            let is_awaited = self.unstopped.contains(&tid) || is_spawning(tid);
            self.reports.contains_key(&tid) || (is_awaited && is_ours(tid))
        });
        lock(to_reap)
            .extend(self.threads.iter().filter(|(tid, pid)| tid != pid).map(|known| known.0));
        let (known, mut processes) = (self.threads.len(), vec![self.first]);
        while let Some(pid) = processes.pop() {
            for tid in status::numbers_in(status::folder(pid).join("task")) {
                match self.seize(tid, pid) {
                    Err(error) if pid == self.first => return Err(error),
                    Err(error) => drop(self.refused.insert(pid, error)),
                    Ok(()) => lock(to_reap).extend((tid != pid).then_some(tid)),
                }
                let children = status::read(pid, &format!("task/{tid}/children"));
                let children = children.split_whitespace().filter_map(|word| word.parse().ok());
                processes.extend(children.filter(|&child: &Tid| child != std::process::id()));
            }
        }
        Ok(self.threads.len() > known)
    }

    fn seize(&mut self, tid: Tid, pid: Tid) -> Result<()> {
        // io_uring's threads belong to the kernel, and make no calls.
        if self.threads.contains_key(&tid) || status::read(tid, "comm").starts_with("iou-") {
            return Ok(());
        }
        // One that a seized thread has just made is ours already.
        let seize = || sys::seize(tid, false).err().filter(|_| !is_ours(tid) && !has_ended(tid));
        // A seize also fails if an exec replaces the thread meanwhile.
        if let Some(error) = (1..SEIZE_TRIES).fold(seize(), |error, _| error.and_then(|_| seize()))
        {
            return Err(explain(tid, &error));
        }
        // A first thread can stay dead while the others run. Any other that is gone counts as new,
        // so that another pass looks for it under the id that its exec may have given it.
        if tid == pid && has_ended(tid) {
            return Ok(());
        }
        self.threads.insert(tid, pid);
        if !self.reports.contains_key(&tid) {
            sys::interrupt(tid).or_else(sys::unless_gone)?;
            self.unstopped.insert(tid);
        }
        Ok(())
    }

    fn wait_for_stops(&mut self) -> io::Result<()> {
        let began = Instant::now();
        while !self.unstopped.is_empty() && began.elapsed() < STOP_LIMIT {
            let Ok(Some((tid, report))) = sys::wait(false) else {
                std::thread::sleep(Duration::from_micros(200));
                // Again, since an exec may have given the id to another thread.
                self.unstopped.retain(|&tid| {
                    sys::interrupt(tid).is_ok() && !has_ended(tid) && !is_spawning(tid)
                });
                continue;
            };
            // Both at once, since we may be killed while the base is being copied.
            if let Report::Paused | Report::Signal(_) = report {
                Restarts::default().undo_interruption(tid).or_else(sys::unless_gone)?;
            }
            match report {
                Report::Signal(signal) => {
                    sys::interrupt(tid).or_else(sys::unless_gone)?;
                    sys::resume(tid, Until::Filter, signal)?;
                    continue;
                }
                Report::Ended(_) => drop(self.threads.remove(&tid)),
                _ => drop(self.reports.insert(tid, report)),
            }
            self.unstopped.remove(&tid);
        }
        Ok(())
    }
}

/// The kernel says EPERM, whatever its reason.
pub(super) fn explain(tid: Tid, error: &io::Error) -> Error {
    let [theirs, ours] = [tid, std::process::id()].map(|tid| status::read(tid, "status"));
    let yama = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    match cause(&theirs, &ours, yama.trim()).filter(|_| error.raw_os_error() == Some(libc::EPERM)) {
        Some(refusal) => refusal,
        None => Error::refused(error).with_hint(Hint::Mount),
    }
}

fn cause(theirs: &str, ours: &str, yama_scope: &str) -> Option<Error> {
    const CAP_SYS_PTRACE: u32 = 19;
    let rights = u64::from_str_radix(status::word(ours, "CapEff")?, 16).ok()?;
    let (is_privileged, user) = (rights >> CAP_SYS_PTRACE & 1 == 1, status::word(theirs, "Uid")?);
    let tracer = status::word(theirs, "TracerPid")?.parse().ok().filter(|&pid| pid != 0);
    let hinted = |cause, hint: Hint| Some(Error::refused(cause).with_hint(hint));
    Some(Error::refused(match (tracer, yama_scope) {
        (Some(tid), _) => {
            let pid = status::number(tid, "Tgid").unwrap_or(tid);
            format!("it is already traced by {}, and can have one tracer", status::name(pid))
        }
        _ if status::word(theirs, "Kthread") == Some("1") => "it is a kernel thread".into(),
        (_, "3") => return hinted("Yama forbids all tracing until a reboot (kernel.yama.ptrace_scope is 3)", Hint::Mount),
        _ if is_privileged => return hinted("a container or a security module forbids ptrace", Hint::Mount),
        _ if status::word(ours, "Uid") != Some(user) => {
            format!("it belongs to user {user}; run as that user, or as root with CAP_SYS_PTRACE")
        }
        (_, "1") => return hinted("Yama lets only root attach (kernel.yama.ptrace_scope is 1)", Hint::Launch),
        (_, "2") => "Yama lets only root trace (kernel.yama.ptrace_scope is 2); use sudo".into(),
        _ => "it has gained privileges or made itself undumpable, or a container forbids ptrace; run as root with CAP_SYS_PTRACE".into(),
    }))
}

#[cfg(test)]
mod tests {
    /// Yama's setting is the whole machine's, so no test may change it.
    #[test]
    fn yama_is_blamed_only_where_it_is_the_cause() {
        let status = |user: u32, rights: &str| {
            format!("TracerPid:\t0\nUid:\t{user}\t{user}\nCapEff:\t{rights}\n")
        };
        let (user, other, root) = (status(1000, "0"), status(7, "0"), status(0, "1ffffffffff"));
        for (theirs, ours, scope, wanted) in [
            (&user, &user, "1", "ptrace_scope is 1"),
            (&user, &user, "2", "ptrace_scope is 2"),
            (&user, &root, "3", "ptrace_scope is 3"),
            (&user, &root, "1", "security module"),
            (&other, &user, "1", "belongs to user 7"),
            (&user, &user, "0", "undumpable"),
        ] {
            let cause = super::cause(theirs, ours, scope).unwrap().to_string();
            assert!(cause.contains(wanted), "{cause}");
        }
    }
}
