//! Keeps the records of the devices that are wanted, and counts their times from the first.

use std::collections::{BTreeMap, HashMap};

use iolog::{Result, limits};

use super::order::{Ending, Ordered};
use super::survey::{StandIns, Survey};
use super::{Level, Name, Record, Records, Step, device_name};
use crate::assembly::Found;
use crate::devices::Devices;

/// When this many tasks have names, the names are forgotten.
const MAX_NAMES: usize = 1 << 18;
/// Each takes some 60 KiB to pair.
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
    pub(super) ordered: Ordered<R>,
    pub(super) stand_ins: StandIns,
    wanted: Option<u32>,
    /// The kernel's number for each id. A device gets one at its first request.
    pub(super) devices: Vec<u32>,
    tallies: BTreeMap<u32, Tally>,
    names: HashMap<Option<u32>, Name>,
    last_name: Option<(Option<u32>, Name)>,
    first_ns: Option<u64>,
    latest_ns: u64,
    pub(super) early_completions: u64,
}

impl<R: Records> Selection<R> {
    pub(super) fn new(
        records: R,
        wanted: Option<u32>,
        ending: Ending,
        found: &mut Found,
    ) -> Result<Self> {
        let mut survey = Survey::default();
        Ok(Self {
            ordered: Ordered::new(records, ending, &mut survey, found)?,
            stand_ins: survey.stand_ins(found),
            wanted,
            devices: Vec::from_iter(wanted),
            tallies: BTreeMap::new(),
            names: HashMap::new(),
            last_name: None,
            first_ns: None,
            latest_ns: 0,
            early_completions: 0,
        })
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
        let first_ns = self.first_ns.filter(|ns| ns.cast_signed() > 0)?;
        self.ordered.records.clock_offset_ns()?.checked_add(first_ns)
    }

    /// Makes `record` the next one, with the id of its device in place of the kernel's number. `false` at the end.
    #[inline(always)]
    pub(super) fn next(&mut self, record: &mut Record) -> Result<bool> {
        while self.ordered.next(record)? {
            if record.step == Step::Lost {
                record.time_ns = self.latest_ns;
                return Ok(true);
            } else if record.step == Step::Name {
                self.learn_name(record);
                continue;
            } else if !self.stand_ins.recast(record) {
                continue;
            } else if record.step.is_start() && !self.names.is_empty() {
                record.name = self.name(record.pid);
            }
            self.latest_ns =
                record.time_ns.wrapping_sub(*self.first_ns.get_or_insert(record.time_ns));
            record.time_ns = self.latest_ns;
            if record.is_request() {
                self.count(record)?;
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
            return Ok(true);
        }
        Ok(false)
    }

    #[cold]
    fn learn_name(&mut self, record: &Record) {
        if self.names.len() == MAX_NAMES {
            self.names.clear();
        }
        self.names.insert(record.pid, record.name);
        self.last_name = None;
    }

    #[inline]
    fn name(&mut self, pid: Option<u32>) -> Name {
        match self.last_name {
            Some((last, name)) if last == pid => name,
            _ => self.last_name.insert((pid, self.names.get(&pid).copied().unwrap_or_default())).1,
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
            Step::Other => {}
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
        devices.finish()
    }
}
