//! A running server, and a disk that tests can watch and hold up.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex};
use std::thread::{self, JoinHandle};

use iolog::{Disk, Extent, Flags, MemDisk, Op};
use iolog_capture::{NbdHandle, NbdServer};
use tempfile::TempDir;

use crate::client::{Client, HANG};

pub(crate) const DISK_BYTES: u64 = 64 << 20;

/// A list that other threads add to.
pub(crate) struct Journal<T>(Mutex<Vec<T>>, Condvar);

impl<T: Clone> Journal<T> {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::default(), Condvar::new()))
    }

    pub(crate) fn add(&self, entry: T) {
        self.0.lock().unwrap().push(entry);
        self.1.notify_all();
    }

    /// All entries, once there are at least this many.
    pub(crate) fn wait_for(&self, count: usize) -> Vec<T> {
        let entries = self.0.lock().unwrap();
        let entries = self.1.wait_timeout_while(entries, HANG, |e| e.len() < count).unwrap().0;
        assert!(entries.len() >= count, "only {} of {count} came", entries.len());
        entries.clone()
    }
}

type Hook = Box<dyn Fn(Op<'_>) -> io::Result<()> + Send + Sync>;

/// Notes each call, then runs a hook, then does it in memory.
pub(crate) struct Probe {
    pub(crate) memory: MemDisk,
    pub(crate) calls: Arc<Journal<(String, Flags)>>,
    hook: Hook,
}

impl Probe {
    pub(crate) fn new() -> Arc<Self> {
        Self::with(|_| Ok(()))
    }

    pub(crate) fn with(
        hook: impl Fn(Op<'_>) -> io::Result<()> + Send + Sync + 'static,
    ) -> Arc<Self> {
        let (memory, calls) = (MemDisk::new(DISK_BYTES), Journal::new());
        Arc::new(Self { memory, calls, hook: Box::new(hook) })
    }

    /// The chosen calls wait until something is added to the journal.
    pub(crate) fn gated(chosen: fn(Op<'_>) -> bool) -> (Arc<Self>, Arc<Journal<()>>) {
        let gate = Journal::new();
        let theirs = gate.clone();
        let probe = Self::with(move |op| {
            theirs.wait_for(chosen(op).into());
            Ok(())
        });
        (probe, gate)
    }

    pub(crate) fn ops(&self) -> Vec<String> {
        self.calls.wait_for(0).into_iter().map(|call| call.0).collect()
    }

    fn enter(&self, op: Op<'_>, flags: Flags) -> io::Result<&MemDisk> {
        let keeps = matches!(op, Op::WriteZeroes { may_unmap: false, .. });
        self.calls.add((format!("{op}{}", if keeps { " no hole" } else { "" }), flags));
        (self.hook)(op).map(|()| &self.memory)
    }
}

impl Disk for Probe {
    fn size_bytes(&self) -> u64 {
        self.memory.size_bytes()
    }

    fn read_at(&self, offset_bytes: u64, buffer: &mut [u8], flags: Flags) -> io::Result<()> {
        let op = Op::Read(Extent::new(offset_bytes, buffer.len() as u64));
        self.enter(op, flags)?.read_at(offset_bytes, buffer, flags)
    }

    fn write_at(&self, offset_bytes: u64, data: &[u8], flags: Flags) -> io::Result<()> {
        let op = Op::Write(Extent::new(offset_bytes, data.len() as u64));
        self.enter(op, flags)?.write_at(offset_bytes, data, flags)
    }

    fn flush(&self, flags: Flags) -> io::Result<()> {
        self.enter(Op::Flush, flags)?.flush(flags)
    }

    fn discard(&self, ranges: &[Extent], flags: Flags) -> io::Result<()> {
        self.enter(Op::Discard(ranges), flags)?.discard(ranges, flags)
    }

    fn write_zeroes(&self, extent: Extent, may_unmap: bool, flags: Flags) -> io::Result<()> {
        let op = Op::WriteZeroes { extent, may_unmap };
        self.enter(op, flags)?.write_zeroes(extent, may_unmap, flags)
    }

    fn resize(&self, size_bytes: u64, flags: Flags) -> io::Result<()> {
        self.enter(Op::Resize { size_bytes }, flags)?.resize(size_bytes, flags)
    }

    fn find_data(&self, extent: Extent) -> io::Result<Option<Extent>> {
        self.memory.find_data(extent)
    }
}

pub(crate) struct Server {
    pub(crate) path: PathBuf,
    pub(crate) handle: NbdHandle,
    pub(crate) warnings: Arc<Journal<String>>,
    pub(crate) thread: JoinHandle<iolog::Result<()>>,
    _folder: TempDir,
}

impl Server {
    pub(crate) fn start(disk: Arc<dyn Disk>) -> Self {
        Self::start_with(disk, |server| server)
    }

    pub(crate) fn start_with(
        disk: Arc<dyn Disk>,
        set_up: impl FnOnce(NbdServer) -> NbdServer,
    ) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (path, warnings) = (folder.path().join("s"), Journal::new());
        let heard = warnings.clone();
        let server = set_up(NbdServer::unix(&path).unwrap());
        let server = server.on_warning(move |warning| heard.add(warning.to_owned()));
        let handle = server.handle();
        let thread = thread::spawn(move || server.serve(&disk));
        Self { path, handle, warnings, thread, _folder: folder }
    }

    pub(crate) fn greeted(&self) -> Client {
        Client::connect(&self.path).greet(3)
    }

    pub(crate) fn client(&self) -> Client {
        self.greeted().go()
    }

    /// Stops it, and gives its warnings.
    pub(crate) fn finish(self) -> Vec<String> {
        self.handle.stop();
        self.thread.join().unwrap().unwrap();
        self.warnings.wait_for(0)
    }
}
