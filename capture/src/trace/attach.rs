//! Takes hold of a running process, its threads and its descendants, and stops them all.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::{Duration, Instant};

use iolog::{Error, Result};

use super::sys::{self, Report, Tid, Until};
use super::{aio, arch, status};

/// A thread in a call that cannot be interrupted is not waited for longer.
const STOP_LIMIT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Seized {
    pub(super) first: Tid,
    /// Each thread with its process.
    pub(super) threads: BTreeMap<Tid, Tid>,
    /// What they reported. None has been resumed since.
    pub(super) reports: Vec<(Tid, Report)>,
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
        while seized.seize_new()? {
            seized.wait_for_stops()?;
        }
        if seized.threads.is_empty() {
            return Err(Error::refused("it has ended"));
        }
        seized.unstopped.retain(|&tid| {
            let call = status::read(tid, "syscall");
            !call
                .split(' ')
                .next()
                .and_then(|word| word.parse().ok())
                .is_some_and(arch::is_spawning)
        });
        aio::let_settle(&seized.threads);
        Ok(seized)
    };
    attach().map_err(|error| error.at(format_args!("cannot attach to process {pid}")))
}

impl Seized {
    fn seize_new(&mut self) -> Result<bool> {
        let (known, mut processes) = (self.threads.len(), vec![self.first]);
        while let Some(pid) = processes.pop() {
            for tid in status::numbers_in(status::folder(pid).join("task")) {
                match self.seize(tid, pid) {
                    Err(error) if pid == self.first => return Err(error),
                    Err(error) => drop(self.refused.insert(pid, error)),
                    Ok(()) => {}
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
        if let Err(error) = sys::seize(tid, false).and_then(|()| sys::interrupt(tid)) {
            let text = status::read(tid, "status");
            if matches!(status::word(&text, "State"), None | Some("Z" | "X")) {
                return Ok(());
            }
            // One that a seized thread has just made is ours already.
            if status::number(tid, "TracerPid") != Some(sys::own_tid()) {
                return Err(explain(tid, &error));
            }
        }
        self.threads.insert(tid, pid);
        if self.reports.iter().all(|report| report.0 != tid) {
            self.unstopped.insert(tid);
        }
        Ok(())
    }

    fn wait_for_stops(&mut self) -> io::Result<()> {
        let began = Instant::now();
        while !self.unstopped.is_empty() && began.elapsed() < STOP_LIMIT {
            let Some((tid, report)) = sys::wait(false)? else {
                std::thread::sleep(Duration::from_micros(100));
                continue;
            };
            // Both at once, since we may be killed while the base is being copied.
            if let Report::Paused | Report::Signal(_) = report {
                arch::undo_interruption(tid).or_else(sys::unless_gone)?;
            }
            if let Report::Signal(signal) = report {
                sys::interrupt(tid).or_else(sys::unless_gone)?;
                sys::resume(tid, Until::Filter, signal)?;
            } else {
                self.unstopped.remove(&tid);
                self.reports.push((tid, report));
            }
        }
        Ok(())
    }
}

/// The kernel says EPERM, whatever its reason.
pub(super) fn explain(tid: Tid, error: &io::Error) -> Error {
    let [theirs, ours] = [tid, std::process::id()].map(|tid| status::read(tid, "status"));
    let yama = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    match cause(&theirs, &ours, yama.trim()).filter(|_| error.raw_os_error() == Some(libc::EPERM)) {
        Some(cause) => Error::refused(cause),
        None => Error::refused(format_args!("{error}; --mount DIR records without ptrace")),
    }
}

fn cause(theirs: &str, ours: &str, yama_scope: &str) -> Option<String> {
    const CAP_SYS_PTRACE: u32 = 19;
    let rights = u64::from_str_radix(status::word(ours, "CapEff")?, 16).ok()?;
    let (is_privileged, user) = (rights >> CAP_SYS_PTRACE & 1 == 1, status::word(theirs, "Uid")?);
    let tracer = status::word(theirs, "TracerPid")?.parse().ok().filter(|&pid| pid != 0);
    Some(match (tracer, yama_scope) {
        (Some(tid), _) => {
            let pid = status::number(tid, "Tgid").unwrap_or(tid);
            format!("it is already traced by {}, and can have one tracer", status::name(pid))
        }
        _ if status::word(theirs, "Kthread") == Some("1") => "it is a kernel thread".into(),
        (_, "3") => "Yama forbids all tracing until a reboot (kernel.yama.ptrace_scope is 3); use --mount DIR".into(),
        _ if is_privileged => "a container or a security module forbids ptrace; use --mount DIR".into(),
        _ if status::word(ours, "Uid") != Some(user) => {
            format!("it belongs to user {user}; run as that user, or as root with CAP_SYS_PTRACE")
        }
        (_, "1") => "Yama lets only root attach (kernel.yama.ptrace_scope is 1); use sudo, or start the program with --trace".into(),
        (_, "2") => "Yama lets only root trace (kernel.yama.ptrace_scope is 2); use sudo".into(),
        _ => "it has gained privileges or made itself undumpable, or a container forbids ptrace; run as root with CAP_SYS_PTRACE".into(),
    })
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
            let cause = super::cause(theirs, ours, scope).unwrap();
            assert!(cause.contains(wanted), "{cause}");
        }
    }
}
