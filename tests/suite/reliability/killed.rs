//! `kill -9` at random moments: every log opens, and holds what its mode promises.
//!
//! `IOLOG_KILLS` is the number of kills, which the four tests share.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Stdio;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use iolog::{Body, Content, Disk, Flags, Mode, Source};
use iolog_formats::Trace;
use iolog_tests::outside::{Cleanup, has};
use iolog_tests::scratch::{Running, Scratch, wait_for};
use iolog_tests::steady::{self, BOUND_BYTES, Counts, DISK_BYTES, SLOT_BYTES, Setup, WRITERS};
use rand::RngExt;

use crate::record::commands::{connect, serve};
use crate::support::{rng, scratch};

const USUAL_KILLS: usize = 56;
/// What a full ring or segment holds at the least, after a write that is cut at either end.
const MIN_KEPT_WRITES: u64 = BOUND_BYTES / SLOT_BYTES - 2;

#[derive(Clone, Copy, Debug)]
struct Round {
    setup_number: usize,
    setup: Setup,
    commits: bool,
    /// The kill comes this long after so many writes and commits have returned.
    delay: Duration,
    after_writes: usize,
    after_commits: usize,
}

impl Round {
    fn new(number: usize, seed: u64) -> Self {
        let (setup_number, mut rng) = (number % Setup::ALL.len(), rng(seed << 32 | number as u64));
        let setup = Setup::ALL[setup_number];
        let commits = matches!(setup.mode, Mode::Memory | Mode::Ring) || rng.random_bool(0.3);
        let is_early = rng.random_bool(0.1);
        let longest_us = if setup.mode == Mode::Background && !is_early { 150_000 } else { 4000 };
        Self {
            setup_number,
            setup,
            commits,
            delay: Duration::from_micros(rng.random_range(0..longest_us)),
            after_writes: if is_early { 0 } else { rng.random_range(1..60) },
            after_commits: if commits && !is_early { rng.random_range(0..4) } else { 0 },
        }
    }

    fn await_moment(&self, lines: impl Fn() -> String) {
        wait_for("writes and commits", || {
            let lines = lines();
            lines.matches("wrote").count() >= self.after_writes
                && lines.matches("committed").count() >= self.after_commits
        });
        std::thread::sleep(self.delay);
    }
}

/// What had returned when the kill came.
#[derive(Default)]
struct Returned {
    /// When each write of each writer did.
    writes_ns: [Vec<u64>; WRITERS],
    committed: Counts,
    killed_ns: u64,
}

impl Returned {
    fn parse(lines: &str, killed_ns: u64) -> Self {
        let mut returned = Self { killed_ns, ..Self::default() };
        for line in lines.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
            let numbers: Vec<u64> =
                line.split_whitespace().skip(1).map(|word| word.parse().unwrap()).collect();
            match numbers[..] {
                [writer, time_ns] => returned.writes_ns[writer as usize].push(time_ns),
                _ => returned.committed = numbers.try_into().unwrap(),
            }
        }
        returned
    }
}

/// The completed writes of each writer in a log, which must be exact and lack none between them.
fn writes_in(path: &Path) -> [Option<Range<u64>>; WRITERS] {
    let mut trace = Trace::open(path).unwrap();
    let (mut held, mut open) = (<[Option<Range<u64>>; WRITERS]>::default(), HashMap::new());
    let mut has_gap = false;
    while let Some(event) = trace.next_event().unwrap() {
        match event.body {
            Body::Gap(_) => {
                assert_eq!(event.number, 0, "a gap in the middle");
                has_gap = true;
            }
            Body::Start(start) => {
                let Content::Data(data) = start.content else { panic!("{start:?}") };
                let (writer, number) = steady::name_of(data);
                let logged = (start.op.extents()[0].offset_bytes, data.to_vec());
                assert!(logged == steady::write_of(writer, number), "{:?}", start.op);
                let first = if has_gap { number } else { 0 };
                assert_eq!(held[writer].get_or_insert(first..first).end, number);
                open.insert(start.id, writer);
            }
            Body::Complete(complete) => match open.remove(&complete.id) {
                Some(writer) => held[writer].as_mut().unwrap().end += 1,
                None => assert!(has_gap),
            },
            _ => {}
        }
    }
    held
}

#[derive(Debug, Default)]
struct Tally {
    kills: usize,
    promised_writes: u64,
    /// How long before its kill the oldest write that a background log lacks had returned.
    background_losses_ms: Vec<u64>,
}

impl Tally {
    fn judge(&mut self, scratch: &Scratch, setup: Setup, returned: &Returned) {
        let acknowledged = returned.writes_ns.each_ref().map(|times| times.len() as u64);
        let promised = if setup.mode == Mode::Direct { acknowledged } else { returned.committed };
        self.kills += 1;
        self.promised_writes += promised.iter().sum::<u64>();

        let mut files = scratch.names();
        files.retain(|name| name.starts_with("log"));
        files.sort_by_key(|name| (name.len(), name.clone()));
        // Only Linux can give a file its header before its name.
        files.pop_if(|newest| cfg!(not(target_os = "linux")) && scratch.read(newest).is_empty());
        assert!(files.iter().all(|name| !scratch.read(name).is_empty()), "{files:?}");
        if files.is_empty() {
            return assert_eq!(acknowledged, [0; WRITERS], "no log is left");
        }
        if setup.keep.is_some() {
            files = vec!["log".into()];
        }
        // Of a ring's saves, the newest may be cut off.
        let logs: Vec<_> = files.iter().map(|name| writes_in(&scratch.path(name))).collect();
        let mut loss_ns = 0;
        for (writer, promised) in promised.into_iter().enumerate() {
            let held = logs.iter().filter_map(|log| log[writer].clone());
            let end = held.clone().map(|held| held.end).max();
            assert!(end <= Some(acknowledged[writer] + 1), "{end:?} of {acknowledged:?}");
            let least = match setup.keep {
                // The one segment may just have begun.
                Some(1) if end.is_none() => continue,
                Some(1) => 0,
                _ if setup.forgets() => MIN_KEPT_WRITES.min(promised),
                _ => promised,
            };
            let keeps_promise =
                |held: Range<u64>| held.end >= promised && held.end - held.start >= least;
            assert!(promised == 0 || held.clone().any(keeps_promise), "{promised}: {logs:?}");
            if let Some(lost_ns) = returned.writes_ns[writer].get(end.unwrap_or(0) as usize) {
                loss_ns = loss_ns.max(returned.killed_ns.saturating_sub(*lost_ns));
            }
        }
        if setup.mode == Mode::Background {
            self.background_losses_ms.push(loss_ns.div_ceil(1_000_000));
        }
    }
}

fn kill_often(seed: u64, kill: impl Fn(&Scratch, Round) -> Returned) {
    let kills = std::env::var("IOLOG_KILLS").map_or(USUAL_KILLS, |kills| kills.parse().unwrap());
    let mut tally = Tally::default();
    for round in (0..kills.div_ceil(4)).map(|number| Round::new(number, seed)) {
        println!("{round:?}");
        let scratch = scratch();
        tally.judge(&scratch, round.setup, &kill(&scratch, round));
    }
    tally.background_losses_ms.sort_unstable();
    println!("{tally:?}");
    assert!(tally.promised_writes > 0);
}

/// Returns when that was.
fn kill(program: &mut Running) -> u64 {
    assert!(program.child.try_wait().unwrap().is_none(), "{}", program.printed()[1]);
    let killed_ns = steady::unix_ns();
    program.child.kill().unwrap();
    killed_ns
}

fn kill_recorder(
    scratch: &Scratch,
    round: Round,
    recorder: Running,
    write: impl Fn(u64, &[u8]) -> bool + Sync,
) -> Returned {
    let (recorder, lines) = (Mutex::new(recorder), Mutex::new(String::new()));
    let killed = AtomicBool::new(false);
    let answers = || {
        let said = &recorder.lock().unwrap().printed()[1];
        said.matches("saved").count() + said.matches("nothing new").count()
    };
    let commit = |counts: Counts| {
        let before = answers();
        recorder.lock().unwrap().signal("USR1");
        // Only a ring answers. For the others, the file shows it.
        let is_done = || match round.setup.mode {
            Mode::Ring => answers() > before,
            Mode::Direct => true,
            _ => std::iter::zip(writes_in(&scratch.path("log")), counts)
                .all(|(held, count)| held.map_or(0, |held| held.end) >= count),
        };
        wait_for("a commit", || killed.load(SeqCst) || is_done());
        is_done()
    };
    let tell = |line: String| *lines.lock().unwrap() += &(line + "\n");
    let killed_ns = std::thread::scope(|scope| {
        scope.spawn(|| round.setup.run(&write, round.commits.then_some(commit), tell));
        round.await_moment(|| lines.lock().unwrap().clone());
        let killed_ns = kill(&mut recorder.lock().unwrap());
        killed.store(true, SeqCst);
        killed_ns
    });
    assert_eq!(recorder.into_inner().unwrap().wait().code, None);
    Returned::parse(&lines.into_inner().unwrap(), killed_ns)
}

fn flags(round: Round, front_end: &str) -> String {
    format!("--size {DISK_BYTES} -o log {front_end} {}", round.setup.flags())
}

#[test]
fn a_program_with_the_library() {
    kill_often(1, |scratch, round| {
        let program = env!("CARGO_BIN_EXE_log-until-killed");
        let line = format!("'{program}' log {} {}", round.setup_number, round.commits);
        let mut writer = scratch.spawn(&line, Stdio::null());
        round.await_moment(|| std::mem::take(&mut writer.printed()[0]));
        let killed_ns = kill(&mut writer);
        Returned::parse(&writer.wait().stdout, killed_ns)
    });
}

#[test]
fn the_nbd_recorder() {
    kill_often(2, |scratch, round| {
        let (recorder, uri) = serve(scratch, &flags(round, "--socket sock"));
        let client = connect(&uri);
        let write = |at, data: &[u8]| client.write_at(at, data, Flags::NONE).is_ok();
        kill_recorder(scratch, round, recorder, write)
    });
}

#[test]
fn the_fuse_recorder() {
    if !has(&["/dev/fuse", "fusermount3"]) {
        return;
    }
    kill_often(3, |scratch, round| {
        let _unmount = Cleanup(scratch, "fusermount3 -uz dir".into());
        let (recorder, path) = serve(scratch, &flags(round, "--mount dir"));
        let file = File::options().write(true).open(path).unwrap();
        kill_recorder(scratch, round, recorder, |at, data| file.write_all_at(data, at).is_ok())
    });
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn the_tracing_recorder() {
    kill_often(4, |scratch, round| {
        // The traced program is another recorder, since that writes to a file what it is told to.
        let server = "iolog record {} -o unused --mode memory --writes none --socket sock";
        let (recorder, uri) = serve(scratch, &format!("{} -- {server}", flags(round, "--trace")));
        let client = connect(&uri);
        let write = |at, data: &[u8]| client.write_at(at, data, Flags::NONE).is_ok();
        kill_recorder(scratch, round, recorder, write)
    });
}
