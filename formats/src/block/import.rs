//! Picks the device and the level of a block trace, and puts its records in time order.

use std::collections::{BTreeMap, VecDeque};

use iolog::{End, Error, Header, Ordering, Result, Source, limits};

use super::pairer::Pairer;
use super::{Level, Record, Records, Step, device_name, leading_device};
use crate::assembly::{Assembly, Decoder, Found};
use crate::devices::{Devices, MAX_DEVICES};
use crate::reorder::{Reorder, WINDOW};
use crate::{Hint, TraceOptions};

pub(crate) const LEVEL_KEY: &str = "iolog.level";
pub(crate) const OTHER_LEVEL_KEY: &str = "iolog.other_level";
/// How many of the device's records decide the level, and whether there are completions.
const LOOK_AHEAD: usize = 1 << 15;

/// Added to a time that may have wrapped below zero, it gives one that sorts rightly.
const TIME_BIAS_NS: u64 = 1 << 63;

/// A device's events that stand for requests.
#[derive(Clone, Copy, Default)]
struct Tally {
    queued: u64,
    issued: u64,
    requeued: u64,
    completed: u64,
}

/// Gives the records of one device in time order.
struct Selection<R> {
    records: R,
    is_drained: bool,
    sorted: Reorder<Record>,
    wanted: Option<u32>,
    chosen: Option<u32>,
    is_mixed: bool,
    tallies: BTreeMap<u32, Tally>,
    first_ns: Option<u64>,
    latest_ns: u64,
    early_completions: u64,
}

impl<R: Records> Selection<R> {
    #[inline]
    fn next(&mut self) -> Result<Option<Record>> {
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
            if !self.is_mixed && (self.chosen == Some(record.device) || record.step == Step::Remap)
            {
                return Ok(Some(record));
            }
        }
    }

    #[inline]
    fn count(&mut self, record: &Record) -> Result<()> {
        limits::check(self.tallies.len() as u64, MAX_DEVICES, "devices in one log")?;
        let tally = self.tallies.entry(record.device).or_default();
        match record.step {
            Step::Queue => tally.queued += 1,
            Step::Issue => tally.issued += 1,
            Step::Requeue => tally.requeued += 1,
            _ => {
                tally.completed += 1;
                self.early_completions += u64::from(self.chosen.is_none());
            }
        }
        if self.wanted.is_none() && matches!(record.step, Step::Queue | Step::Issue) {
            self.is_mixed |= *self.chosen.get_or_insert(record.device) != record.device;
        }
        Ok(())
    }

    /// Judges the choice of device, and returns a warning if others were left out.
    fn finish(&self, level: Option<Level>) -> Result<Option<iolog::Warning>> {
        let mut devices = Devices::new("device", self.wanted.map(device_name).as_deref());
        for (&device, tally) in &self.tallies {
            let requests = match tally.issued == 0 || level == Some(Level::Queue) {
                true => tally.queued.max(tally.issued * u64::from(tally.queued == 0)),
                false => tally.issued.saturating_sub(tally.requeued).max(1),
            };
            devices.count(device_name(device).as_bytes(), requests)?;
        }
        if self.chosen.is_none() && self.early_completions > 0 {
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

struct Importer<R> {
    selection: Selection<R>,
    ahead: VecDeque<Record>,
    asked_level: Option<Level>,
    level: Level,
    pairer: Pairer,
}

pub(crate) fn open<R: Records + Send + 'static>(
    records: R,
    options: &TraceOptions,
) -> Result<Box<dyn Source + Send>> {
    let wanted = options.device.as_ref().map(|name| match leading_device(name.as_bytes()) {
        Some((device, [])) => Ok(device),
        _ => Err(Error::invalid("this trace names a device as MAJOR,MINOR, such as 8,0")
            .with_hint(Hint::Device)),
    });
    let wanted = wanted.transpose()?;
    let mut selection = Selection {
        records,
        is_drained: false,
        sorted: Reorder::new(),
        wanted,
        chosen: wanted,
        is_mixed: false,
        tallies: BTreeMap::new(),
        first_ns: None,
        latest_ns: 0,
        early_completions: 0,
    };
    let mut ahead = VecDeque::new();
    while ahead.len() < LOOK_AHEAD
        && let Some(record) = selection.next()?
    {
        ahead.push_back(record);
    }
    if selection.is_mixed {
        selection.finish(options.level)?;
    }
    let seen = selection.chosen.and_then(|device| selection.tallies.get(&device).copied());
    let seen = seen.unwrap_or_default();
    let is_stacked = seen.issued == 0 && seen.queued > 0;
    let level = options.level.unwrap_or(if is_stacked { Level::Queue } else { Level::Device });
    let (other, own_count, other_count) = match level {
        Level::Device => (Level::Queue, seen.issued, seen.queued),
        Level::Queue => (Level::Device, seen.queued, seen.issued),
    };
    if own_count == 0 && other_count > 0 {
        return Err(Error::invalid(format_args!("it has no events at the {level} level"))
            .with_hint(Hint::Level(other)));
    }
    let (mut header, mut found) = (Header::default(), Found::default());
    if is_stacked && options.level.is_none() {
        found.warn("it has no issue events, so it was read at the queue level");
    }
    let is_paired = ahead.iter().any(|record| Pairer::is_completion(record, level));
    header.ordering = if is_paired { Ordering::Paired } else { Ordering::StartsOnly };
    // blkparse -d moves the events to time 0 but not the clock note, which then says nothing.
    let first_ns = selection.first_ns.and_then(|ns| ns.checked_sub(TIME_BIAS_NS));
    let clock = selection.records.clock_offset_ns().zip(first_ns.filter(|&ns| ns > 0));
    header.start_unix_ns = clock.and_then(|(offset_ns, first_ns)| offset_ns.checked_add(first_ns));
    header.metadata.push((LEVEL_KEY.into(), level.to_string()));
    if other_count > 0 {
        header.metadata.push((OTHER_LEVEL_KEY.into(), other.to_string()));
    }
    let pairer = Pairer::new(level, is_paired, seen.issued > 0, selection.early_completions);
    let importer = Importer { selection, ahead, asked_level: options.level, level, pairer };
    Ok(Assembly::boxed(importer, header, found))
}

impl<R: Records> Decoder for Importer<R> {
    #[inline]
    fn step(&mut self, found: &mut Found) -> Result<Option<End>> {
        let record = match self.ahead.pop_front() {
            None => self.selection.next()?,
            record => record,
        };
        if let Some(record) = record {
            return self.pairer.take(&record, found).map(|()| None);
        }
        found.warnings.extend(self.selection.finish(self.asked_level)?);
        if self.selection.chosen.is_none() {
            found.warn(format!("it has no requests at the {} level", self.level));
        }
        self.pairer.finish(found);
        Ok(Some(self.selection.records.finish(found)))
    }
}
