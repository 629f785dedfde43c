//! Puts a block trace's records in time order, though each CPU's may have been laid end to end.
//!
//! Where the CPUs take turns, the trace is merged already and can be read as a stream. Otherwise
//! nothing is known to be first until all has been seen, unless one CPU both begins and ends it.

use std::collections::HashMap;

use iolog::{Error, Result};

use super::spool::Spool;
use super::survey::Survey;
use super::{Record, Records};
use crate::assembly::Found;
use crate::reorder::{Reorder, WINDOW};

const CHUNK_RECORDS: usize = 1 << 15;
/// A pipe may never end, so after this many chunks in time order it is taken to be merged.
const MAX_PIPE_CHUNKS: usize = 32;
/// One CPU's own events are never out of order by this much.
const STEP_BACK_NS: u64 = 1_000_000;
const MAX_CPUS: usize = 1 << 16;

/// What can be known of the records' end before they are read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    /// It may never come.
    Pipe,
    OnCpu(u32),
    Unknown,
}

impl Ending {
    /// `tail` reads the last of the records, if they can be had.
    pub(crate) fn of(is_pipe: bool, tail: Option<impl Records>) -> Self {
        let last = tail.and_then(|mut tail| {
            std::iter::from_fn(|| tail.next().transpose())
                .try_fold(None, |_, next| next.map(Some))
                .ok()?
        });
        last.map_or(if is_pipe { Self::Pipe } else { Self::Unknown }, |record| {
            Self::OnCpu(record.cpu)
        })
    }
}

/// How the records pass from one CPU to another.
#[derive(Default)]
struct Turns {
    last: Option<(u32, u64)>,
    /// Where the other CPUs left off.
    others: HashMap<u32, u64>,
    forward: usize,
    backward: usize,
    restarts: u64,
}

impl Turns {
    #[inline]
    fn observe(&mut self, record: &Record) {
        let Some((cpu, mut last)) = self.last.replace((record.cpu, record.rank())) else { return };
        if cpu != record.cpu && self.others.len() < MAX_CPUS {
            *if record.rank() < last { &mut self.backward } else { &mut self.forward } += 1;
            self.others.insert(cpu, last);
            last = self.others.remove(&record.cpu).unwrap_or(0);
        }
        self.restarts += u64::from(record.rank().saturating_add(STEP_BACK_NS) < last);
    }

    fn are_merged(&self, ending: Ending) -> bool {
        let has_one_cpu =
            self.others.is_empty() && self.last.is_some_and(|last| ending == Ending::OnCpu(last.0));
        has_one_cpu || self.forward > self.others.len().max(4 * self.backward)
    }
}

pub(super) struct Ordered<R> {
    pub(super) records: R,
    spool: Spool,
    /// How the records ended, once they have. An error waits behind those that came before it.
    ended: Option<Result<()>>,
    window: Reorder<Record>,
    latest: u64,
    is_pipe: bool,
}

impl<R: Records> Ordered<R> {
    /// Reads ahead as far as it must, and shows all that to `survey`.
    pub(super) fn new(
        mut records: R,
        ending: Ending,
        survey: &mut Survey,
        found: &mut Found,
    ) -> Result<Self> {
        let (mut spool, mut chunk, mut turns, mut ended) =
            (Spool::default(), Vec::new(), Turns::default(), None);
        let is_pipe = ending == Ending::Pipe;
        for count in 1.. {
            while chunk.len() < CHUNK_RECORDS && ended.is_none() {
                match records.next() {
                    Ok(Some(record)) => {
                        turns.observe(&record);
                        survey.observe(&record);
                        chunk.push(record);
                    }
                    Err(error) if count == 1 => return Err(error),
                    other => ended = Some(other.map(drop)),
                }
            }
            let may_be_live = is_pipe && count >= MAX_PIPE_CHUNKS && turns.backward == 0;
            let is_last = ended.is_some() || turns.are_merged(ending) || may_be_live;
            spool.add(&mut chunk, is_last)?;
            if is_last {
                break;
            }
        }
        found.warn_of("places where one CPU's time goes back, as if recordings were joined; they were sorted into one", turns.restarts);
        Ok(Self { records, spool, ended, window: Reorder::default(), latest: 0, is_pipe })
    }

    /// Makes `record` the next one, which costs less than to return it. `false` at the end.
    #[inline(always)]
    pub(super) fn next(&mut self, record: &mut Record) -> Result<bool> {
        while !self.window.is_full() {
            if !self.spool.is_empty() {
                self.unspool()?;
            } else if let Some(ended) = &self.ended {
                ended.clone()?;
                break;
            } else if let Some(next) = self.records.next()? {
                self.window.push(next.rank(), next);
            } else {
                self.ended = Some(Ok(()));
            }
        }
        let Some((rank, next)) = self.window.pop() else { return Ok(false) };
        *record = next;
        if rank < self.latest && record.step != super::Step::Lost {
            return Err(self.out_of_order(record.time_ns.cast_signed()));
        }
        self.latest = self.latest.max(rank);
        Ok(true)
    }

    #[inline(never)]
    fn unspool(&mut self) -> Result<()> {
        self.spool.next()?.into_iter().for_each(|next| self.window.push(next.rank(), next));
        Ok(())
    }

    #[cold]
    fn out_of_order(&self, time_ns: i64) -> Error {
        let way =
            if self.is_pipe { "save the pipe to a file" } else { "were two recordings joined?" };
        Error::invalid(format_args!(
            "the event at {time_ns} ns is more than {WINDOW} events out of time order; {way}"
        ))
    }
}
