//! What both recorders of a folder log through, so that their logs mean the same.
//!
//! It knows which inode is which object, and what the log says of the names. A recorder lets only one
//! change run at a time.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use iolog::names::{Base, Entry, NameOp, NameOpKind, NameRequest, ObjectKind, ROOT};
use iolog::state::Tree;
use iolog::{
    Errno, Extent, Flags, Frame, Logger, Op, RangeMap, Request, Result, SyncKind, Token, limits,
};
use iolog_support::folder::{self, Inode, OpenFolders, Status};
use rustix::fs::{CWD, OFlags};

use super::streams::Streams;
use crate::Faults;
use crate::supervision::{Notify, doubt};

/// After this many, further doubts are not told.
const MAX_DOUBTS: usize = 32;

/// Who asks, and since when.
#[derive(Clone, Copy)]
pub(crate) struct Caller<'a> {
    pub(crate) tid: u32,
    pub(crate) origin: Option<u32>,
    pub(crate) stack: &'a [Frame],
    pub(crate) since: Option<Instant>,
}

impl Caller<'_> {
    pub(crate) const UNKNOWN: Self = Self { tid: 0, origin: None, stack: &[], since: None };

    /// Each thread is a queue.
    pub(crate) fn flags(&self, object: u32) -> Flags {
        Flags::NONE.with_queue(self.tid).with_origin(self.origin).with_device(object)
    }
}

/// `data` is for a write.
pub(super) fn request<'a>(op: Op<'a>, data: &'a [u8]) -> Request<'a> {
    match op {
        Op::Write(extent) => Request::write(extent.offset_bytes, data),
        op => Request::new(op),
    }
}

pub(crate) struct Journal {
    pub(crate) logger: Logger,
    pub(crate) tree: Tree,
    pub(crate) streams: Streams,
    pub(crate) root: Arc<OwnedFd>,
    pub(crate) folders: OpenFolders,
    pub(super) faults: Faults,
    device: u64,
    notify: Notify,
    objects: HashMap<Inode, u32>,
    last_object: u32,
    ignored: Vec<Inode>,
    /// By file, the bytes that were changed since its last sync.
    unsynced: HashMap<u32, RangeMap<()>>,
    /// The files that were changed since they were last closed.
    unclosed: HashSet<u32>,
    doubts: HashSet<String>,
    is_in_base: bool,
}

impl Journal {
    /// Logs what the folder holds.
    pub(super) fn begin(
        path: &Path,
        ignored: &[PathBuf],
        logger: &Logger,
        notify: &Notify,
        streams: Streams,
    ) -> Result<Self> {
        let folders = OpenFolders::new(path)?;
        let root = folders.root();
        let status = Status::at(&root, "")?;
        let mut journal = Self {
            logger: logger.clone(),
            tree: Tree::default(),
            streams,
            root: Arc::clone(&root),
            folders,
            faults: Faults::default(),
            device: status.inode.device,
            notify: Arc::clone(notify),
            objects: [(status.inode, ROOT)].into(),
            last_object: ROOT,
            ignored: ignored
                .iter()
                .flat_map(|path| Status::behind(CWD, path))
                .map(|it| it.inode)
                .collect(),
            unsynced: HashMap::new(),
            unclosed: HashSet::new(),
            doubts: HashSet::new(),
            is_in_base: true,
        };
        journal.try_name(
            NameOp::new(NameOpKind::Chmod).of(ROOT).mode(status.mode),
            Ok(()),
            Caller::UNKNOWN,
        )?;
        journal.copy_entries(root.as_fd(), ROOT, Caller::UNKNOWN)?;
        journal.is_in_base = false;
        logger.error().map_or(Ok(journal), Err)
    }

    pub(super) fn finish(&mut self) {
        self.streams.drain(&self.logger, true);
    }

    /// Logs the output and the marks so far. Each request must come after those.
    pub(crate) fn catch_up(&mut self) {
        if self.streams.drain(&self.logger, false) {
            self.doubt(
                "the command's output was not being read, so some of it is logged late".into(),
            );
        }
    }

    /// Gives each once.
    pub(crate) fn doubt(&mut self, text: String) {
        match self.doubts.len() {
            _ if self.doubts.contains(&text) => return,
            ..MAX_DOUBTS => doubt(&self.logger, &self.notify, &text, None),
            MAX_DOUBTS => {
                doubt(&self.logger, &self.notify, "there were more doubts than are shown", None)
            }
            _ => return,
        }
        self.doubts.insert(text);
    }

    /// Goes on after a failure of our own, such as a file that cannot be read.
    pub(crate) fn lose(&mut self, what: &str, error: impl std::fmt::Display) {
        self.doubt(format!("{what} could not be logged ({error}), so the log has a gap"));
        self.logger.gap(None);
    }

    /// The object that a real file is, if it is one.
    pub(crate) fn object_of(&mut self, status: &Status) -> Option<u32> {
        let object = *self.objects.get(&status.inode)?;
        let known = self.tree.object(object).ok()?;
        // It has been moved out, or its number has gone to another file.
        if known.kind != status.kind
            || (known.names.is_empty() && status.links > 0 && object != ROOT)
        {
            self.forget(status.inode);
            return None;
        }
        Some(object)
    }

    #[cfg(target_arch = "x86_64")]
    pub(crate) fn remember(&mut self, inode: Inode, object: u32) {
        self.objects.insert(inode, object);
    }

    pub(crate) fn forget(&mut self, inode: Inode) {
        self.objects.remove(&inode);
    }

    pub(crate) fn is_ignored(&self, status: &Status) -> bool {
        self.ignored.contains(&status.inode)
    }

    /// Logs a name operation that has just ended.
    pub(crate) fn name(&mut self, op: NameOp, status: Result<(), Errno>, caller: Caller<'_>) {
        let kind = op.kind;
        if let Err(error) = self.try_name(op, status, caller)
            && status.is_ok()
        {
            self.lose(&format!("a {kind}"), error);
        }
    }

    fn try_name(
        &mut self,
        op: NameOp,
        status: Result<(), Errno>,
        caller: Caller<'_>,
    ) -> Result<()> {
        let duration_ns = caller.since.map(|since| since.elapsed().as_nanos() as u64);
        if status.is_ok() {
            let removed = op
                .at
                .as_ref()
                .filter(|_| op.kind == NameOpKind::Rmdir)
                .and_then(|at| self.tree.get(at));
            self.tree.apply(&op)?;
            removed.inspect(|&folder| self.forget_contents(folder));
        }
        if self.is_in_base {
            return self.logger.base(Base::Name(&op));
        }
        let mut request = NameRequest::new(0, op);
        (request.status, request.duration_ns, request.origin) =
            (status, duration_ns, caller.origin);
        self.logger.name_request(request, caller.stack)
    }

    /// For a folder that has been moved out.
    fn forget_contents(&mut self, folder: u32) {
        let mut lost_names = HashMap::new();
        self.tree
            .walk(folder)
            .into_iter()
            .for_each(|(_, object)| *lost_names.entry(object).or_insert(0) += 1);
        if !lost_names.is_empty() {
            let name_count = |object| self.tree.object(object).ok().map(|known| known.names.len());
            self.objects.retain(|_, object| lost_names.get(object).copied() != name_count(*object));
        }
    }

    /// Logs the making of what has this status, and gives its number.
    pub(crate) fn made(
        &mut self,
        status: &Status,
        at: Option<Entry>,
        target: Option<Vec<u8>>,
        caller: Caller<'_>,
    ) -> Result<u32> {
        let (object, mut op) = (self.last_object + 1, NameOp::new(NameOpKind::making(status.kind)));
        (op.mode, op.target) = (target.is_none().then_some(status.mode), target);
        self.try_name(op.of(object).at(at), Ok(()), caller)?;
        self.objects.insert(status.inode, object);
        self.last_object = object;
        Ok(object)
    }

    /// The same for what is now in `parent`.
    pub(crate) fn made_in(
        &mut self,
        parent: impl AsFd,
        name: &[u8],
        at: Option<Entry>,
        caller: Caller<'_>,
    ) -> Result<(u32, Status)> {
        let status = Status::at(&parent, name)?;
        let target = (status.kind == ObjectKind::Symlink)
            .then(|| rustix::fs::readlinkat(&parent, name, Vec::new()));
        let target = target.transpose().map_err(io::Error::from)?.map(|target| target.into_bytes());
        Ok((self.made(&status, at, target, caller)?, status))
    }

    /// Logs a `chmod` if the real mode is not that in the log, as after a change of an access list.
    pub(crate) fn follow_mode(&mut self, object: u32, mode: u32, caller: Caller<'_>) {
        if self.tree.object(object).is_ok_and(|known| known.mode != mode) {
            self.name(NameOp::new(NameOpKind::Chmod).of(object).mode(mode), Ok(()), caller);
        }
    }

    /// Whether the kernel may take bits from its mode when it is written to, or given away.
    pub(crate) fn has_set_id_bits(&self, object: u32) -> bool {
        self.tree
            .object(object)
            .is_ok_and(|known| known.mode & (libc::S_ISUID | libc::S_ISGID) != 0)
    }

    /// The object that has this name, in the real folder `parent`. If the log says otherwise, it is put right.
    pub(crate) fn look_up(&mut self, parent: impl AsFd, entry: &Entry) -> io::Result<Option<u32>> {
        let found = match Status::at(&parent, &entry.name[..]) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            found => Some(found?).filter(|status| !self.is_ignored(status)),
        };
        if found.map(|status| self.object_of(&status)) != self.tree.get(entry).map(Some) {
            let path = self.tree.entry_path(entry);
            self.doubt(format!(
                "{path} was made or removed unseen, and is logged only when that was noticed"
            ));
            match found {
                Some(_) => self.arrived(parent, entry, Caller::UNKNOWN),
                None => self.left(entry, Caller::UNKNOWN),
            }
        }
        Ok(self.tree.get(entry))
    }

    /// Logs that this name is gone, with all that is in it.
    pub(crate) fn left(&mut self, entry: &Entry, caller: Caller<'_>) {
        let Some(object) = self.tree.get(entry) else { return };
        let kind = if self.tree.is_folder(object) { NameOpKind::Rmdir } else { NameOpKind::Unlink };
        self.name(NameOp::new(kind).at(entry.clone()), Ok(()), caller);
    }

    /// Logs what has come to this name from outside: it is built without a name, and then linked.
    pub(crate) fn arrived(&mut self, parent: impl AsFd, entry: &Entry, caller: Caller<'_>) {
        match self.copy(parent.as_fd(), &entry.name, None, Caller { since: None, ..caller }) {
            Ok(Some(object)) => {
                let fits = |old| {
                    self.tree.is_folder(old) == self.tree.is_folder(object)
                        && self.tree.walk(old).is_empty()
                };
                if !self.tree.get(entry).is_none_or(fits) {
                    self.left(entry, caller);
                }
                self.name(
                    NameOp::new(NameOpKind::Link).of(object).at(entry.clone()),
                    Ok(()),
                    caller,
                );
            }
            Ok(None) => {}
            Err(error) => self.lose(&self.tree.entry_path(entry), error),
        }
    }

    /// Logs a real object with all that it holds.
    fn copy(
        &mut self,
        parent: BorrowedFd<'_>,
        name: &[u8],
        at: Option<Entry>,
        caller: Caller<'_>,
    ) -> Result<Option<u32>> {
        let status = Status::at(parent, name)?;
        if self.is_ignored(&status) {
            return Ok(None);
        }
        if let Some(object) = self.object_of(&status).filter(|_| status.kind != ObjectKind::Folder)
        {
            let link = at.map(|at| {
                self.try_name(NameOp::new(NameOpKind::Link).of(object).at(at), Ok(()), caller)
            });
            return link.transpose().map(|_| Some(object));
        }
        let (object, status) = self.made_in(parent, name, at, caller)?;
        if status.kind == ObjectKind::Folder && status.inode.device != self.device {
            self.doubt("the folder spans several file systems, and a syncfs of any is logged as one of all".into());
        }
        match status.kind {
            ObjectKind::File | ObjectKind::Folder => {
                match folder::open(parent, name, OFlags::RDONLY) {
                    Ok(opened) if status.kind == ObjectKind::File => {
                        self.copy_data(&opened, object, status.size_bytes, caller)?
                    }
                    Ok(opened) => self.copy_entries(opened.as_fd(), object, caller)?,
                    Err(error) => {
                        self.doubt(format!(
                            "{} cannot be read ({error}), so the log lacks what it holds",
                            self.tree.path(object)
                        ));
                        if self.is_in_base && status.kind == ObjectKind::File {
                            self.logger.base(Base::Bytes {
                                object,
                                extent: Extent::new(0, status.size_bytes),
                                data: None,
                            })?;
                        }
                    }
                }
            }
            _ => {}
        }
        Ok(Some(object))
    }

    fn copy_entries(
        &mut self,
        opened: BorrowedFd<'_>,
        folder: u32,
        caller: Caller<'_>,
    ) -> Result<()> {
        for name in folder::list(opened)? {
            let entry = Entry::new(folder, name);
            match self.copy(opened, &entry.name, Some(entry.clone()), caller) {
                // One that is gone already is missed by nobody.
                Err(error)
                    if error
                        .io_error()
                        .is_some_and(|error| error.kind() == io::ErrorKind::NotFound) => {}
                Err(error)
                    if self.tree.get(&entry).is_none_or(|object| !self.tree.is_folder(object)) =>
                {
                    return Err(error.at(format_args!("{:.200}", self.tree.entry_path(&entry))));
                }
                copied => _ = copied?,
            }
        }
        Ok(())
    }

    fn copy_data(
        &mut self,
        file: &File,
        object: u32,
        size_bytes: u64,
        caller: Caller<'_>,
    ) -> Result<()> {
        let (flags, mut end_bytes) = (caller.flags(object), 0);
        folder::each_nonzero(file, Extent::new(0, size_bytes), |extent, data| {
            end_bytes = extent.end_bytes();
            match self.is_in_base {
                true => self.logger.base(Base::Bytes { object, extent, data: Some(data) })?,
                false => self.done(Op::Write(extent), data, flags, caller.stack),
            }
            Ok(())
        })?;
        match self.is_in_base {
            _ if end_bytes == size_bytes => {}
            true => self.logger.base(Base::Bytes {
                object,
                extent: Extent::new(size_bytes, 0),
                data: Some(&[]),
            })?,
            false => self.done(Op::Resize { size_bytes }, &[], flags, caller.stack),
        }
        Ok(())
    }

    /// Takes note of a request that is about to be logged.
    pub(crate) fn note(&mut self, op: &Op<'_>, flags: Flags) {
        match op {
            Op::Read(_) => {}
            Op::Flush if flags.sync.covers_all() => self.unsynced.clear(),
            Op::Flush => _ = self.unsynced.remove(&flags.device),
            change => {
                self.unclosed.insert(flags.device);
                let unsynced = self.unsynced.entry(flags.device).or_default();
                for &extent in change.extents() {
                    if flags.fua { unsynced.remove(extent) } else { unsynced.insert(extent, ()) }
                }
            }
        }
    }

    /// `data` is for a write.
    pub(crate) fn start(
        &mut self,
        op: Op<'_>,
        data: &[u8],
        flags: Flags,
        stack: &[Frame],
    ) -> Token {
        self.note(&op, flags);
        self.logger.start_sampled(request(op, data).flags(flags), stack, Default::default())
    }

    /// Logs a request that we hear of only when it has succeeded.
    pub(crate) fn done(&mut self, op: Op<'_>, data: &[u8], flags: Flags, stack: &[Frame]) {
        let token = self.start(op, data, flags, stack);
        self.logger.complete(token, Ok(()));
    }

    /// Starts an `msync` of these bytes of `file`. Unless that is all of it, no flush would be true, so those
    /// that are not durable yet are written again with FUA.
    pub(crate) fn start_ranged_sync(
        &mut self,
        object: u32,
        file: &File,
        extent: Extent,
        caller: Caller<'_>,
    ) -> io::Result<Vec<Token>> {
        let (whole, mut flags) = (
            Extent::new(0, Status::at(file, "")?.size_bytes),
            caller.flags(object).with_sync(SyncKind::Data),
        );
        if extent.offset_bytes == 0 && extent.end_bytes() >= whole.end_bytes() {
            return Ok(vec![self.start(Op::Flush, &[], flags, caller.stack)]);
        }
        (flags.fua, flags.writeback) = (true, true);
        let (extent, mut buffer) = (extent.overlap(whole).unwrap_or_default(), Vec::new());
        let runs = self.unsynced.get(&object).into_iter().flat_map(|runs| runs.overlapping(extent));
        let pieces = Vec::from_iter(
            runs.filter_map(|run| run.0.overlap(extent))
                .flat_map(|run| run.blocks(limits::PIECE_BYTES)),
        );
        let start = |piece: Extent| {
            buffer.resize(piece.length_bytes as usize, 0);
            folder::read_at(file, piece.offset_bytes, &mut buffer)?;
            Ok(self.start(Op::Write(piece), &buffer, flags, caller.stack))
        };
        pieces.into_iter().map(start).collect()
    }

    /// Takes the close of the last descriptor that could write to this file.
    pub(crate) fn closed(&mut self, object: u32, caller: Caller<'_>) {
        if self.unclosed.remove(&object) {
            self.name(NameOp::new(NameOpKind::Close).of(object), Ok(()), caller);
        }
        if self.tree.way_up(object).next().is_none() {
            self.unsynced.remove(&object);
        }
    }
}
