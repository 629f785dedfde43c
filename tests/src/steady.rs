//! A steady stream of numbered writes and commits, for whatever logs them to be killed in.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, SystemTime};

use iolog::{Logger, LoggerBuilder, Mode, Payload};

/// The most threads that write.
pub const WRITERS: usize = 3;
/// What the writes need.
pub const DISK_BYTES: u64 = WRITERS as u64 * SLOTS * SLOT_BYTES;
/// No write is longer.
pub const SLOT_BYTES: u64 = 10 << 10;
/// Of a ring, and of a segment.
pub const BOUND_BYTES: u64 = 64 << 10;
const SLOTS: u64 = 64;
const COMMIT_PAUSE: Duration = Duration::from_millis(1);
/// Lets a background log run for several of its intervals without growing large.
const BACKGROUND_PAUSE: Duration = Duration::from_micros(500);

/// A number of writes for each writer.
pub type Counts = [u64; WRITERS];

/// How a log is kept.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    /// The logger's mode.
    pub mode: Mode,
    /// How many segments are kept, if it rotates.
    pub keep: Option<usize>,
}

impl Setup {
    /// Every mode, and rotation with and without removal.
    pub const ALL: [Self; 7] = [
        Self { mode: Mode::Direct, keep: None },
        Self { mode: Mode::Memory, keep: None },
        Self { mode: Mode::Background, keep: None },
        Self { mode: Mode::Ring, keep: None },
        Self { mode: Mode::Background, keep: Some(usize::MAX) },
        Self { mode: Mode::Direct, keep: Some(2) },
        Self { mode: Mode::Direct, keep: Some(1) },
    ];

    /// Whether old events make way for new ones.
    pub fn forgets(self) -> bool {
        self.mode == Mode::Ring || self.keep.is_some_and(|keep| keep < usize::MAX)
    }

    /// For the library.
    pub fn logger(self) -> LoggerBuilder {
        let builder = Logger::builder().mode(self.mode).write_payload(Payload::Data);
        match self.keep {
            Some(keep) => builder.rotate(BOUND_BYTES, keep),
            None if self.mode == Mode::Ring => builder.buffer_bytes(BOUND_BYTES as usize),
            None => builder,
        }
    }

    /// For `iolog record`.
    pub fn flags(self) -> String {
        match (self.mode, self.keep) {
            (mode, Some(keep)) => format!("--mode {mode} --rotate {BOUND_BYTES} --keep {keep}"),
            (Mode::Ring, _) => format!("--mode ring --ring-size {BOUND_BYTES}"),
            (mode, _) => format!("--mode {mode}"),
        }
    }

    /// Writes, and commits if it can, until either fails. `tell` hears of each that has returned,
    /// as `wrote WRITER UNIX_NS` or as `committed` and the counts from before the commit.
    pub fn run(
        self,
        write: impl Fn(u64, &[u8]) -> bool + Sync,
        commit: Option<impl Fn(Counts) -> bool>,
        tell: impl Fn(String) + Sync,
    ) {
        let (done, ended) = (<[AtomicU64; WRITERS]>::default(), AtomicBool::new(false));
        let keep_writing = |writer: usize| {
            for (offset_bytes, data) in (0..).map(|number| write_of(writer, number)) {
                if !write(offset_bytes, &data) {
                    return ended.store(true, SeqCst);
                }
                done[writer].fetch_add(1, SeqCst);
                tell(format!("wrote {writer} {}", unix_ns()));
                if self.mode == Mode::Background {
                    std::thread::sleep(BACKGROUND_PAUSE);
                }
            }
        };
        std::thread::scope(|scope| {
            // Where old events go, one writer could push all of another's out.
            for writer in 0..if self.forgets() { 1 } else { WRITERS } {
                scope.spawn(move || keep_writing(writer));
            }
            while let Some(commit) = commit.as_ref().filter(|_| !ended.load(SeqCst)) {
                std::thread::sleep(COMMIT_PAUSE);
                let counts = done.each_ref().map(|count| count.load(SeqCst));
                if commit(counts) {
                    tell(format!("committed {}", counts.map(|count| count.to_string()).join(" ")));
                }
            }
        });
    }
}

/// The offset and the data of a writer's write.
pub fn write_of(writer: usize, number: u64) -> (u64, Vec<u8>) {
    let word = [writer as u32 + 1, number as u32].map(u32::to_le_bytes).concat();
    let words = 1 + number * 397 % (SLOT_BYTES / 8);
    ((writer as u64 * SLOTS + number % SLOTS) * SLOT_BYTES, word.repeat(words as usize))
}

/// The writer and the number that a write's data gives.
pub fn name_of(data: &[u8]) -> (usize, u64) {
    (usize::from(data[0]) - 1, u32::from_le_bytes(data[4..8].try_into().unwrap()).into())
}

/// A clock that two processes share.
pub fn unix_ns() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64
}
