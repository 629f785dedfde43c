//! Plans the calls that take a path.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use iolog::Op;
use iolog::names::{Entry, NameOp, NameOpKind, ObjectKind};
use iolog_support::folder::Status;

use super::calls::{FolderCall, PathAt};
use super::follower::{Asker, FolderFollower, Plan, leads_nowhere, status_of};
use super::lookup::Lookup;
use crate::folder::journal::Journal;
use crate::tracer::call::Span;
use crate::tracer::sys::{self, Tid};
use crate::tracer::tracees::Thread;

/// A name within the recorded folder, and the real folder that holds it.
type Place = (OwnedFd, Entry);

/// `None` if it lies outside, or is the log's own name.
fn inside(journal: &mut Journal, (parent, name): (OwnedFd, Vec<u8>)) -> io::Result<Option<Place>> {
    let entry = journal.object_of(&Status::at(&parent, "")?).map(|folder| Entry::new(folder, name));
    let Some(entry) = entry.filter(|entry| entry.validate().is_ok()) else { return Ok(None) };
    let is_ignored = || Status::at(&parent, &entry.name[..]);
    if journal.look_up(&parent, &entry)?.is_none()
        && is_ignored().is_ok_and(|status| journal.is_ignored(&status))
    {
        return Ok(None);
    }
    Ok(Some((parent, entry)))
}

fn place(journal: &mut Journal, tid: Tid, path: PathAt) -> io::Result<Option<Place>> {
    inside(journal, Lookup::new(tid, path)?.place()?)
}

/// What comes from outside was written and synced unseen.
fn take_in(journal: &mut Journal, (parent, entry): &Place, asker: &Asker) {
    let path = journal.tree.entry_path(entry);
    journal.doubt(format!("{path} was brought in from outside the folder, so it is logged as written then, and never synced"));
    journal.arrived(parent, entry, asker.caller());
}

impl<'a> FolderFollower<'a> {
    /// `None` for a call of another sort.
    pub(super) fn plan_for_names(
        &mut self,
        journal: &mut Journal,
        thread: Thread,
        call: FolderCall,
    ) -> Option<io::Result<Plan<'a>>> {
        let tid = thread.tid;
        Some(match call {
            FolderCall::Open { path, flags } => self.open(journal, thread, path, flags),
            FolderCall::OpenHow { path, address } => self.open(
                journal,
                thread,
                path,
                sys::read_words(tid, address).map_or(0, |[flags]| flags as i32),
            ),
            FolderCall::Make { kind, path } => {
                place(journal, tid, path).map(|place| self.make(journal, thread, kind, place))
            }
            FolderCall::Bind(address) => self.bind(journal, thread, address),
            FolderCall::Remove { kind, path } => {
                place(journal, tid, path).map(|place| match place {
                    Some((_, entry)) => self.plain(journal, thread, NameOp::new(kind).at(entry)),
                    None => Plan::Pass,
                })
            }
            FolderCall::Link { from, follows, to } => {
                self.link(journal, thread, (from, follows), to)
            }
            FolderCall::Rename { from, to, is_exchange } => {
                self.rename(journal, thread, [from, to], is_exchange)
            }
            FolderCall::Chmod { path, follows, mode } => {
                self.chmod(journal, thread, (path, follows), mode)
            }
            _ => return None,
        })
    }

    fn before_name(&mut self, journal: &mut Journal, thread: Thread) -> Asker {
        self.read_all_back(journal);
        self.asker(journal, thread)
    }

    fn plain(&mut self, journal: &mut Journal, thread: Thread, op: NameOp) -> Plan<'a> {
        let asker = self.before_name(journal, thread);
        if asker.is_failed_by(journal.inject_name(&op, asker.caller())) {
            return Plan::Pass;
        }
        Plan::in_turn(move |_, journal, result| {
            journal.name(op, status_of(result), asker.caller());
            Ok(())
        })
    }

    fn make(
        &mut self,
        journal: &mut Journal,
        thread: Thread,
        kind: NameOpKind,
        place: Option<Place>,
    ) -> Plan<'a> {
        let Some((parent, entry)) = place else { return Plan::Pass };
        let asker = self.before_name(journal, thread);
        if asker
            .is_failed_by(journal.inject_name(&NameOp::new(kind).at(entry.clone()), asker.caller()))
        {
            return Plan::Pass;
        }
        Plan::in_turn(move |this, journal, result| {
            if result < 0 {
                journal.name(NameOp::new(kind).at(entry), status_of(result), asker.caller());
                return Ok(());
            }
            journal
                .made_in(parent, &entry.name, Some(entry.clone()), asker.caller())
                .map_err(io::Error::other)?;
            // What is not an `open` returns 0, and that descriptor comes to no harm.
            if kind == NameOpKind::Create {
                this.follow_descriptor(journal, thread, result, true)
            } else {
                Ok(())
            }
        })
    }

    fn bind(
        &mut self,
        journal: &mut Journal,
        thread: Thread,
        address: Span,
    ) -> io::Result<Plan<'a>> {
        let mut bytes =
            vec![0; (address.length_bytes as u32 as usize).min(size_of::<libc::sockaddr_un>())];
        sys::read_memory(thread.tid, &[address], &mut bytes);
        let path = bytes
            .strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes())
            .and_then(|rest| rest.split(|&byte| byte == 0).next());
        let Some(path @ [_, ..]) = path else { return Ok(Plan::Pass) };
        let place = inside(
            journal,
            Lookup::of_path(thread.tid, libc::AT_FDCWD, OsStr::from_bytes(path).into())?.place()?,
        )?;
        Ok(self.make(journal, thread, NameOpKind::Mknod, place))
    }

    fn open(
        &mut self,
        journal: &mut Journal,
        thread: Thread,
        path: PathAt,
        flags: i32,
    ) -> io::Result<Plan<'a>> {
        let has = |wanted| flags & wanted == wanted;
        let opened = move |this: &mut Self, journal: &mut Journal, fd| {
            this.follow_descriptor(journal, thread, fd, true)
        };
        if has(libc::O_PATH) {
            return Ok(Plan::Pass);
        }
        if !(has(libc::O_CREAT) || has(libc::O_TRUNC) || has(libc::O_TMPFILE)) {
            return Ok(Plan::beside(opened));
        }
        let (lookup, is_new) = (Lookup::new(thread.tid, path)?, has(libc::O_CREAT | libc::O_EXCL));
        let follows = !is_new && !has(libc::O_NOFOLLOW);
        let target = lookup.target(follows).and_then(|target| Status::at(target, ""));
        let mut object = target.as_ref().ok().and_then(|status| journal.object_of(status));
        if has(libc::O_TMPFILE) {
            let asker = object.map(|_| self.before_name(journal, thread));
            return Ok(Plan::in_turn(move |this, journal, fd| {
                let status = this.descriptors.status(thread.tid, fd as i32)?;
                journal.forget(status.inode);
                asker
                    .map(|asker| {
                        journal.made(&status, None, None, asker.caller()).map_err(io::Error::other)
                    })
                    .transpose()?;
                opened(this, journal, fd)
            }));
        }
        if object.is_none() || is_new {
            let found = if follows { lookup.last_place() } else { lookup.place() };
            let lacks_folder = found.as_ref().is_err_and(leads_nowhere);
            let place = found.ok().map(|found| inside(journal, found)).transpose()?.flatten();
            object = place.as_ref().and_then(|place| journal.tree.get(&place.1));
            if place.is_some() && (is_new || (object.is_none() && has(libc::O_CREAT))) {
                return Ok(self.make(journal, thread, NameOpKind::Create, place));
            }
            if (lacks_folder || place.is_some()) && target.as_ref().is_err_and(leads_nowhere) {
                return target.map(|_| Plan::Pass);
            }
        }
        let object = match object
            .and_then(|object| Some((object, journal.tree.object(object).ok()?.kind)))
        {
            Some((object, ObjectKind::File)) => object,
            // It fails, as long as no other thread removes what is in its way.
            Some((_, ObjectKind::Folder | ObjectKind::Symlink)) => {
                return Ok(Plan::in_turn(opened));
            }
            // A named pipe could keep the turn for ever.
            _ => return Ok(Plan::beside(opened)),
        };
        let emptying = has(libc::O_TRUNC).then(|| {
            self.start_changes(journal, thread, object, vec![Op::Resize { size_bytes: 0 }])
        });
        Ok(Plan::in_turn(move |this, journal, fd| {
            emptying.into_iter().for_each(|started| this.complete(journal, thread, started, fd));
            opened(this, journal, fd)
        }))
    }

    fn link(
        &mut self,
        journal: &mut Journal,
        thread: Thread,
        (from, follows): (PathAt, bool),
        to: PathAt,
    ) -> io::Result<Plan<'a>> {
        let source = Status::at(Lookup::new(thread.tid, from)?.target(follows)?, "")?;
        Ok(match (journal.object_of(&source), place(journal, thread.tid, to)?) {
            (Some(object), Some((_, entry))) => {
                match self.plain(
                    journal,
                    thread,
                    NameOp::new(NameOpKind::Link).of(object).at(entry),
                ) {
                    // A look at a nameless file in mid-link, as at a fork, takes it for another file.
                    Plan::InTurn(finish) => Plan::in_turn(move |this, journal, result| {
                        journal.remember(source.inode, object);
                        finish(this, journal, result)
                    }),
                    other => other,
                }
            }
            (None, Some(place)) => self.cross(journal, thread, place, true),
            (_, None) => Plan::Pass,
        })
    }

    fn rename(
        &mut self,
        journal: &mut Journal,
        thread: Thread,
        paths: [PathAt; 2],
        is_exchange: bool,
    ) -> io::Result<Plan<'a>> {
        let kind = if is_exchange { NameOpKind::Exchange } else { NameOpKind::Rename };
        Ok(match (place(journal, thread.tid, paths[0])?, place(journal, thread.tid, paths[1])?) {
            (Some(from), Some(to)) => {
                self.plain(journal, thread, NameOp::new(kind).at(from.1).to(to.1))
            }
            (Some(from), None) => self.cross(journal, thread, from, is_exchange),
            (None, Some(to)) => self.cross(journal, thread, to, true),
            (None, None) => Plan::Pass,
        })
    }

    /// For a call that has only this one of its two names within the folder.
    fn cross(
        &mut self,
        journal: &mut Journal,
        thread: Thread,
        place: Place,
        is_inward: bool,
    ) -> Plan<'a> {
        let asker = self.before_name(journal, thread);
        Plan::in_turn(move |_, journal, result| {
            match result {
                ..0 => {}
                _ if is_inward => take_in(journal, &place, &asker),
                _ => journal.left(&place.1, asker.caller()),
            }
            Ok(())
        })
    }

    fn chmod(
        &mut self,
        journal: &mut Journal,
        thread: Thread,
        (path, follows): (PathAt, bool),
        mode: Option<u32>,
    ) -> io::Result<Plan<'a>> {
        let target = Lookup::new(thread.tid, path)?.target(follows)?;
        let Some(object) = journal.object_of(&Status::at(&target, "")?) else {
            return Ok(Plan::Pass);
        };
        let asker = self.before_name(journal, thread);
        let op = mode.map(|mode| NameOp::new(NameOpKind::Chmod).of(object).mode(mode));
        if op.is_some_and(|op| asker.is_failed_by(journal.inject_name(&op, asker.caller()))) {
            return Ok(Plan::Pass);
        }
        Ok(Plan::in_turn(move |_, journal, result| {
            let real_mode = Status::at(target, "")?.mode;
            match mode.map(|mode| if result < 0 { mode } else { real_mode }) {
                Some(mode) => journal.name(
                    NameOp::new(NameOpKind::Chmod).of(object).mode(mode),
                    status_of(result),
                    asker.caller(),
                ),
                None => journal.follow_mode(object, real_mode, asker.caller()),
            }
            Ok(())
        }))
    }
}
