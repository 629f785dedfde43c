//! Puts a block trace's records in time order, and keeps those of the devices that are wanted.

use std::collections::BTreeMap;

use iolog::{Error, Result, limits};

use super::{Level, Record, Records, Step, device_name};
use crate::devices::Devices;
use crate::reorder::{Reorder, WINDOW};

/// Added to a time that may have wrapped below zero, it gives one that sorts rightly.
const TIME_BIAS_NS: u64 = 1 << 63;
/// Each takes some 50 KiB to pair.
const MAX_PAIRED_DEVICES: u64 = 1024;

/// A device's events that stand for requests.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub(super) queued: u64,
    pub(super) issued: u64,
    requeued: u64,
    id: Option<u32>,
}

impl Tally {
    /// The other level, and how many events it has.
    pub(super) fn other_than(self, level: Level) -> (Level, u64) {
        match level {
            Level::Device => (Level::Queue, self.queued),
            Level::Queue => (Level::Device, self.issued),
        }
    }
}

pub(super) struct Selection<R> {
    pub(super) records: R,
    is_drained: bool,
    sorted: Reorder<Record>,
    wanted: Option<u32>,
    /// The kernel's number for each id. A device gets one at its first request.
    pub(super) devices: Vec<u32>,
    tallies: BTreeMap<u32, Tally>,
    first_ns: Option<u64>,
    latest_ns: u64,
    pub(super) early_completions: u64,
}

impl<R: Records> Selection<R> {
    pub(super) fn new(records: R, wanted: Option<u32>) -> Self {
        Self {
            records,
            is_drained: false,
            sorted: Reorder::new(),
            wanted,
            devices: Vec::from_iter(wanted),
            tallies: BTreeMap::new(),
            first_ns: None,
            latest_ns: 0,
            early_completions: 0,
        }
    }

    pub(super) fn tally(&self, id: usize) -> Tally {
        self.devices
            .get(id)
            .and_then(|device| self.tallies.get(device))
            .copied()
            .unwrap_or_default()
    }

    pub(super) fn start_unix_ns(&self) -> Option<u64> {
        // blkparse -d moves the events to time 0 but not the clock note, which then says nothing.
        let first_ns = self.first_ns?.checked_sub(TIME_BIAS_NS).filter(|&ns| ns > 0)?;
        self.records.clock_offset_ns()?.checked_add(first_ns)
    }

    /// The next record, with the id of its device in place of the kernel's number.
    #[inline]
    pub(super) fn next(&mut self) -> Result<Option<Record>> {
        loop {
            while !self.is_drained && !self.sorted.is_full() {
                match self.records.next()? {
                    Some(record) => {
                        self.sorted.push(record.time_ns.wrapping_add(TIME_BIAS_NS), record)
                    }
                    None => self.is_drained = true,
                }
            }
            let Some((time_ns, mut record)) = self.sorted.pop() else { return Ok(None) };
            if record.step == Step::Lost {
                record.time_ns = self.latest_ns - self.first_ns.unwrap_or(0);
                return Ok(Some(record));
            }
            if time_ns < self.latest_ns {
                return Err(out_of_order(record.time_ns.cast_signed()));
            }
            self.latest_ns = time_ns;
            record.time_ns = time_ns - *self.first_ns.get_or_insert(time_ns);
            if record.is_request() {
                self.count(&record)?;
            }
            record.device = match self.devices.first() == Some(&record.device)
                || record.step == Step::Remap
            {
                true => 0,
                false
                    if let Some(Tally { id: Some(id), .. }) = self.tallies.get(&record.device) =>
                {
                    *id
                }
                false => continue,
            };
            return Ok(Some(record));
        }
    }

    #[inline]
    fn count(&mut self, record: &Record) -> Result<()> {
        limits::check(self.tallies.len() as u64, limits::DEVICES, "devices in one log")?;
        let tally = self.tallies.entry(record.device).or_default();
        let lacks_id = tally.id.is_none() && self.wanted.is_none();
        match record.step {
            Step::Queue => tally.queued += 1,
            Step::Issue => tally.issued += 1,
            Step::Requeue => tally.requeued += 1,
            _ => self.early_completions += u64::from(lacks_id),
        }
        if lacks_id && matches!(record.step, Step::Queue | Step::Issue) {
            tally.id = Some(self.devices.len() as u32);
            self.devices.push(record.device);
            limits::check(self.devices.len() as u64, MAX_PAIRED_DEVICES, "devices read together")
                .map_err(|error| error.with_hint(crate::Hint::Device))?;
        }
        Ok(())
    }

    /// Judges the choice of device, and returns a warning if others were left out.
    pub(super) fn finish(&self, level: Option<Level>) -> Result<Option<iolog::Warning>> {
        let mut devices = Devices::new("device", self.wanted.map(device_name).as_deref());
        for (&device, tally) in
            self.tallies.iter().filter(|(_, tally)| tally.queued + tally.issued > 0)
        {
            let requests = match tally.issued == 0 || level == Some(Level::Queue) {
                true => tally.queued.max(tally.issued * u64::from(tally.queued == 0)),
                false => tally.issued.saturating_sub(tally.requeued).max(1),
            };
            devices.count(device_name(device).as_bytes(), None, requests)?;
        }
        if self.devices.is_empty() && self.early_completions > 0 {
            return Err(Error::invalid(
                "it has only completions; record the issue or the queue events too",
            ));
        }
        devices.finish()
    }
}

#[cold]
fn out_of_order(time_ns: i64) -> Error {
    Error::invalid(format_args!(
        "the event at {time_ns} ns is more than {WINDOW} events out of time order; \
         name the per-CPU files instead of joining them, or sort it with blkparse -d"
    ))
}
