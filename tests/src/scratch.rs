//! A folder of a test's own, and programs run in it under a timeout.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use sha2::{Digest, Sha256};

/// Far longer than anything should take, even on a busy machine.
const TIMEOUT: Duration = Duration::from_secs(180);

/// A file in `tests/data`.
pub fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("data").join(name)
}

/// Waits until `is_ready`, and panics if that takes too long.
pub fn wait_for(what: &str, mut is_ready: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_ready() {
        assert!(began.elapsed() < TIMEOUT, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// A temporary folder.
pub struct Scratch {
    folder: tempfile::TempDir,
    /// For `TMPDIR`, so that a killed program leaves nothing behind.
    temporary: tempfile::TempDir,
    iolog: PathBuf,
}

impl Scratch {
    /// A new folder under `parent`, in which `iolog` means this program.
    pub fn new(parent: impl AsRef<Path>, iolog: impl Into<PathBuf>) -> Self {
        Self {
            folder: tempfile::tempdir_in(parent).unwrap(),
            temporary: tempfile::tempdir().unwrap(),
            iolog: iolog.into(),
        }
    }

    /// A name in it.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Makes a file.
    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    /// A file's bytes.
    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// The numbers in a file, such as GNU time writes.
    pub fn numbers(&self, name: &str) -> Vec<f64> {
        let text = String::from_utf8(self.read(name)).unwrap();
        text.split_whitespace().map(|word| word.parse().unwrap()).collect()
    }

    /// The first job in a report that fio has written as JSON. Its engine may print a line of its own first.
    pub fn fio_job(&self, name: &str) -> Value {
        let report = String::from_utf8(self.read(name)).unwrap();
        serde_json::from_str::<Value>(&report[report.find('{').unwrap()..]).unwrap()["jobs"][0]
            .take()
    }

    /// Copies a file of `tests/data` here.
    pub fn copy_data(&self, source: &str, name: &str) {
        fs::copy(data(source), self.path(name)).unwrap();
    }

    /// A file's SHA-256 in hexadecimal.
    pub fn sha256(&self, name: &str) -> String {
        Sha256::digest(self.read(name)).iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// The names in it, sorted.
    pub fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.folder.path()).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// Starts a command line. Words are split at spaces, except within single quotes. The word
    /// `iolog` is the program under test, which a shell can also find in `$IOLOG`.
    pub fn spawn(&self, line: &str, input: Stdio) -> Running {
        let words = line.split('\'').enumerate().flat_map(|(index, part)| match index % 2 {
            0 => part.split_whitespace().collect(),
            _ => vec![part],
        });
        let mut words =
            words.map(|word| if word == "iolog" { self.iolog.as_os_str() } else { word.as_ref() });
        let outputs = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        let child = Command::new(words.next().unwrap())
            .args(words)
            .current_dir(self.folder.path())
            .env("IOLOG", &self.iolog)
            .env("TMPDIR", self.temporary.path())
            .env("PATH", crate::outside::search_path())
            .stdin(input)
            .stdout(outputs[0].reopen().unwrap())
            .stderr(outputs[1].reopen().unwrap())
            .spawn();
        Running {
            child: child.unwrap_or_else(|error| panic!("{line}: {error}")),
            line: line.to_owned(),
            outputs,
        }
    }

    /// Runs a command line to its end.
    pub fn run(&self, line: &str) -> Finished {
        self.spawn(line, Stdio::null()).wait()
    }

    /// Runs a command line that must succeed.
    #[track_caller]
    pub fn ok(&self, line: &str) -> Finished {
        self.run(line).status(0)
    }

    /// Runs a command line with a file's bytes coming through a pipe.
    pub fn pipe(&self, name: &str, line: &str) -> Finished {
        let mut running = self.spawn(line, Stdio::piped());
        let (mut file, mut input) =
            (fs::File::open(self.path(name)).unwrap(), running.child.stdin.take().unwrap());
        // It may rightly stop reading early.
        std::thread::spawn(move || std::io::copy(&mut file, &mut input));
        running.wait()
    }
}

/// A program that is killed when this is dropped.
pub struct Running {
    /// The process.
    pub child: Child,
    line: String,
    outputs: [tempfile::NamedTempFile; 2],
}

impl Running {
    /// Sends it a signal, by name.
    pub fn signal(&self, name: &str) {
        let line = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &line]).status().unwrap().success());
    }

    /// What it has printed so far on standard output and standard error.
    pub fn printed(&self) -> [String; 2] {
        self.outputs.each_ref().map(|output| {
            let mut bytes = Vec::new();
            output.reopen().unwrap().read_to_end(&mut bytes).unwrap();
            String::from_utf8_lossy(&bytes).into_owned()
        })
    }

    /// The most memory that it has had so far.
    pub fn peak_mib(&self) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let peak = status.split_whitespace().skip_while(|&word| word != "VmHWM:").nth(1);
        peak.unwrap().parse::<f64>().unwrap() / 1024.0
    }

    /// Waits for its end.
    pub fn wait(mut self) -> Finished {
        wait_for(&self.line, || self.child.try_wait().unwrap().is_some());
        let [stdout, stderr] = self.printed();
        Finished {
            code: self.child.wait().unwrap().code(),
            line: self.line.clone(),
            stdout,
            stderr,
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // It has usually ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A program that has ended.
#[derive(Debug)]
pub struct Finished {
    /// Its exit status, unless a signal ended it.
    pub code: Option<i32>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
    line: String,
}

impl Finished {
    /// Asserts its exit status.
    #[track_caller]
    pub fn status(self, code: i32) -> Self {
        assert_eq!(
            self.code,
            Some(code),
            "{}\n{:.3000}\n{:.3000}",
            self.line,
            self.stdout,
            self.stderr
        );
        self
    }

    /// Asserts that it printed `text`, on either stream.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let found = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(
            found,
            "{} did not say {text:?}\n{:.3000}\n{:.3000}",
            self.line, self.stdout, self.stderr
        );
        self
    }

    /// Its standard output as JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).expect(&self.stderr)
    }

    /// Its standard output as JSON Lines.
    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
