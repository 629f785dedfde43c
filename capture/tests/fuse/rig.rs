//! A mounted disk that tells what was done to it.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use iolog::{Disk, Extent, Flags, MemDisk, Op};
use iolog_capture::fuse::{Mount, MountOptions};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};
use tempfile::TempDir;

pub(crate) const MIB: u64 = 1 << 20;

/// Whether the test must be skipped for want of FUSE or of one of `needs`: programs, or `root`.
pub(crate) fn lacks(needs: &[&str]) -> bool {
    let is_root = rustix::process::geteuid().is_root();
    let has = |need: &str| match need {
        "root" => is_root,
        _ if need.starts_with("/dev/") => File::options().read(true).write(true).open(need).is_ok(),
        _ => Command::new(need).arg("--version").output().is_ok(),
    };
    let helper = (!is_root).then_some("fusermount3");
    let mut all = ["/dev/fuse"].into_iter().chain(helper).chain(needs.iter().copied());
    let Some(missing) = all.find(|need| !has(need)) else { return false };
    assert!(std::env::var_os("CI").is_none(), "this test needs {missing}");
    let test = std::thread::current();
    let line = format!("skipped {}: it needs {missing}\n", test.name().unwrap_or(""));
    // The test harness would swallow `eprintln!`.
    io::stderr().write_all(line.as_bytes()).unwrap();
    true
}

/// Runs a command that must succeed, and gives its output.
pub(crate) fn run(command: &mut Command) -> String {
    let output = command.stdin(Stdio::null()).output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// The limit only keeps a failure from hanging.
pub(crate) fn wait_until(is_done: impl Fn() -> bool) {
    let began = Instant::now();
    while !is_done() {
        assert!(began.elapsed() < Duration::from_secs(120), "it never happened");
        std::thread::sleep(Duration::from_millis(2));
    }
}

pub(crate) fn noise(seed: u64, length_bytes: u64) -> Vec<u8> {
    let mut data = vec![0; length_bytes as usize];
    Xoshiro256PlusPlus::seed_from_u64(seed).fill_bytes(&mut data);
    data
}

pub(crate) fn open(path: &Path) -> File {
    File::options().read(true).write(true).open(path).unwrap()
}

/// Runs inside each request, before the disk does.
type Hook = Box<dyn Fn(Op<'_>) -> io::Result<()> + Send + Sync>;

pub(crate) struct Spy {
    pub(crate) disk: MemDisk,
    seen: Mutex<Vec<(String, Flags)>>,
    hook: Hook,
}

impl Spy {
    pub(crate) fn new(size_bytes: u64) -> Arc<Self> {
        Self::with_hook(size_bytes, |_| Ok(()))
    }

    pub(crate) fn with_hook(
        size_bytes: u64,
        hook: impl Fn(Op<'_>) -> io::Result<()> + Send + Sync + 'static,
    ) -> Arc<Self> {
        let disk = MemDisk::new(size_bytes);
        Arc::new(Self { disk, seen: Mutex::default(), hook: Box::new(hook) })
    }

    /// The requests so far, such as `write 0+512 fua`.
    pub(crate) fn requests(&self) -> Vec<String> {
        self.seen.lock().unwrap().iter().map(|seen| seen.0.clone()).collect()
    }

    pub(crate) fn flags(&self) -> Vec<Flags> {
        self.seen.lock().unwrap().iter().map(|seen| seen.1).collect()
    }

    pub(crate) fn bytes(&self, offset_bytes: u64, length_bytes: u64) -> Vec<u8> {
        let mut data = vec![0; length_bytes as usize];
        self.disk.read_at(offset_bytes, &mut data, Flags::NONE).unwrap();
        data
    }

    fn see(&self, op: Op<'_>, flags: Flags) -> io::Result<()> {
        let unmap = matches!(op, Op::WriteZeroes { may_unmap: true, .. });
        let notes = [(unmap, " unmap"), (flags.fua, " fua"), (flags.writeback, " writeback")];
        let notes: String = notes.iter().filter(|note| note.0).map(|note| note.1).collect();
        self.seen.lock().unwrap().push((format!("{op}{notes}"), flags));
        (self.hook)(op)
    }
}

impl Disk for Spy {
    fn size_bytes(&self) -> u64 {
        self.disk.size_bytes()
    }

    fn read_at(&self, offset_bytes: u64, buffer: &mut [u8], flags: Flags) -> io::Result<()> {
        self.see(Op::Read(Extent::new(offset_bytes, buffer.len() as u64)), flags)?;
        self.disk.read_at(offset_bytes, buffer, flags)
    }

    fn write_at(&self, offset_bytes: u64, data: &[u8], flags: Flags) -> io::Result<()> {
        self.see(Op::Write(Extent::new(offset_bytes, data.len() as u64)), flags)?;
        self.disk.write_at(offset_bytes, data, flags)
    }

    fn flush(&self, flags: Flags) -> io::Result<()> {
        self.see(Op::Flush, flags)
    }

    fn discard(&self, ranges: &[Extent], flags: Flags) -> io::Result<()> {
        self.see(Op::Discard(ranges), flags)?;
        self.disk.discard(ranges, flags)
    }

    fn write_zeroes(&self, extent: Extent, may_unmap: bool, flags: Flags) -> io::Result<()> {
        self.see(Op::WriteZeroes { extent, may_unmap }, flags)?;
        self.disk.write_zeroes(extent, may_unmap, flags)
    }

    fn resize(&self, size_bytes: u64, flags: Flags) -> io::Result<()> {
        self.see(Op::Resize { size_bytes }, flags)?;
        self.disk.resize(size_bytes, flags)
    }

    fn find_data(&self, extent: Extent) -> io::Result<Option<Extent>> {
        self.disk.find_data(extent)
    }
}

pub(crate) struct Rig {
    pub(crate) mount: Mount,
    pub(crate) spy: Arc<Spy>,
    pub(crate) warnings: Arc<Mutex<Vec<String>>>,
    pub(crate) scratch: TempDir,
}

impl Rig {
    pub(crate) fn new(size_bytes: u64) -> Self {
        Self::with(Spy::new(size_bytes), Mount::options())
    }

    pub(crate) fn with(spy: Arc<Spy>, options: MountOptions) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let warnings = Arc::<Mutex<Vec<String>>>::default();
        let heard = warnings.clone();
        let options = options.on_warning(move |text| heard.lock().unwrap().push(text.into()));
        // The space tries the mount table's escapes.
        let mount = options.mount(spy.clone(), scratch.path().join("the mount")).unwrap();
        Self { mount, spy, warnings, scratch }
    }

    pub(crate) fn open(&self) -> File {
        open(self.mount.path())
    }
}
