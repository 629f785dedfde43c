//! Hears of a command's `sync` and `syncfs`, of which the kernel tells no FUSE server.
//!
//! A seccomp filter holds those two calls until we have answered. No other call is slowed.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Child, Command};
use std::sync::mpsc;

use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

use super::{arch, filter, status, sys};

/// Is given the thread, and for a `syncfs` the device of the file system.
pub(crate) type OnSync<'a> = &'a (dyn Fn(u32, Option<(u32, u32)>) -> io::Result<()> + Sync);

type Errand = (Command, mpsc::Sender<io::Result<Child>>);

/// Has a thread of its own under the filter, so that what it spawns is under it too.
pub(crate) struct SyncWatch {
    listener: OwnedFd,
    errands: mpsc::Sender<Errand>,
}

impl SyncWatch {
    /// Unless we are root, that takes from set-user-ID programs their privileges, if it may.
    pub(crate) fn new(may_drop_privileges: bool) -> io::Result<Self> {
        let ((errands, given), (tell, told)) = (mpsc::channel::<Errand>(), mpsc::channel());
        // It lives as long as we do, since a child may have asked to die with its parent thread.
        std::thread::Builder::new().name("iolog-spawner".into()).spawn(move || {
            // Whoever asked waits for each answer.
            let _ = tell.send(sys::listen_through(&filter::for_syncs(), may_drop_privileges));
            given.into_iter().for_each(|(mut command, answer)| drop(answer.send(command.spawn())));
        })?;
        Ok(Self { listener: told.recv().map_err(io::Error::other)??, errands })
    }

    pub(crate) fn spawn(&self, command: Command) -> io::Result<Child> {
        let (answer, answered) = mpsc::channel();
        self.errands.send((command, answer)).map_err(io::Error::other)?;
        answered.recv().map_err(io::Error::other)?
    }

    /// Calls `on_sync` before each of the two calls goes on, until `ended` can be read.
    pub(crate) fn serve(&self, on_sync: OnSync<'_>, ended: &impl AsFd) {
        while crate::sync::is_ready_before(&self.listener, ended) {
            // It fails if the caller has been interrupted or killed.
            let Ok(held) = sys::held_call(&self.listener) else { continue };
            let synced = match i64::from(held.data.nr) {
                arch::SYNC => on_sync(held.pid, None).or(Ok(())),
                _ => {
                    let path =
                        status::folder(held.pid).join(format!("fd/{}", held.data.args[0] as i32));
                    let found = statx(CWD, path, AtFlags::STATX_DONT_SYNC, StatxFlags::empty());
                    found.map_or(Ok(()), |file| {
                        on_sync(held.pid, Some((file.stx_dev_major, file.stx_dev_minor)))
                    })
                }
            };
            sys::release_call(&self.listener, held.id, synced);
        }
    }
}
