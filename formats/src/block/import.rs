//! Chooses the level for each device of a block trace, and gives each its records.

use std::collections::VecDeque;

use iolog::{Device, End, Error, Header, Ordering, Result, Source};

use super::pairer::Pairer;
use super::selection::Selection;
use super::{Ending, Level, Record, Records, Step, device_name, leading_device};
use crate::assembly::{Decoded, Decoder, Found};
use crate::{Hint, TraceOptions};

pub(crate) const LEVEL_KEY: &str = "iolog.level";
pub(crate) const OTHER_LEVEL_KEY: &str = "iolog.other_level";
/// After this many records, the devices that had none get their turn to settle what they hold up.
const TURN_RECORDS: u64 = 1 << 12;
/// How many of the records decide the level, and whether there are completions.
const LOOK_AHEAD: usize = 1 << 15;

struct Importer<R> {
    selection: Selection<R>,
    ahead: VecDeque<Record>,
    asked_level: Option<Level>,
    /// By device id.
    levels: Vec<Level>,
    pairers: Vec<Pairer>,
    at_work: usize,
    is_paired: bool,
    record_count: u64,
}

pub(crate) fn open<R: Records + Send + 'static>(
    records: R,
    mut found: Found,
    ending: Ending,
    options: &TraceOptions,
) -> Result<Box<dyn Source + Send>> {
    let wanted = options.device.as_ref().map(|name| match leading_device(name.as_bytes()) {
        Some((device, [])) => Ok(device),
        _ => Err(Error::invalid("this trace names a device as MAJOR,MINOR, such as 8,0")
            .with_hint(Hint::Device)),
    });
    let mut importer = Importer {
        selection: Selection::new(records, wanted.transpose()?, ending, &mut found)?,
        ahead: VecDeque::new(),
        asked_level: options.level,
        levels: Vec::new(),
        pairers: Vec::new(),
        at_work: 0,
        is_paired: false,
        record_count: 0,
    };
    let mut header = Header::default();
    importer.choose_levels(&mut found)?;
    let Importer { selection, ahead, levels, .. } = &importer;
    let ends = |record: &Record| {
        levels
            .get(record.device as usize)
            .is_some_and(|&level| Pairer::is_completion(record, level))
    };
    let is_paired = ahead.iter().any(ends);
    header.ordering = if is_paired { Ordering::Paired } else { Ordering::StartsOnly };
    header.start_unix_ns = selection.start_unix_ns();
    header.metadata.push((LEVEL_KEY.into(), levels[0].to_string()));
    if let (other, 1..) = selection.tally(0).other_than(levels[0]) {
        header.metadata.push((OTHER_LEVEL_KEY.into(), other.to_string()));
    }
    importer.is_paired = is_paired;
    importer.add_pairers(&mut found);
    let is_long_file = ending != Ending::Pipe && importer.ahead.len() == LOOK_AHEAD;
    crate::ahead::assemble(importer, header, found, is_long_file)
}

impl<R: Records> Importer<R> {
    /// For the devices that have none yet. A trace without requests still gets one.
    #[cold]
    fn choose_levels(&mut self, found: &mut Found) -> Result<()> {
        let mut record = Record::default();
        while self.ahead.len() < LOOK_AHEAD && self.selection.next(&mut record)? {
            self.ahead.push_back(record);
        }
        let devices = &self.selection.devices;
        for id in self.levels.len()..devices.len().max(1) {
            let seen = self.selection.tally(id);
            let subject = if devices.len() > 1 {
                format!("the device {}", device_name(devices[id]))
            } else {
                "it".into()
            };
            let is_stacked = seen.issued == 0 && seen.queued > 0;
            let level =
                self.asked_level.unwrap_or(if is_stacked { Level::Queue } else { Level::Device });
            if let (other, 1..) = seen.other_than(level)
                && seen.other_than(other).1 == 0
            {
                let message = format_args!("{subject} has no events at the {level} level");
                return Err(Error::invalid(message).with_hint(Hint::Level(other)));
            }
            if is_stacked && self.asked_level.is_none() {
                found.warn(format_args!(
                    "{subject} has no issue events, so it was read at the queue level"
                ));
            }
            self.levels.push(level);
        }
        Ok(())
    }

    /// A trace of one device does not describe it, so that its events keep their numbers.
    fn add_pairers(&mut self, found: &mut Found) {
        let (old_count, count) = (self.pairers.len(), self.levels.len());
        for id in (if old_count == 1 { 0 } else { old_count }..count).filter(|_| count > 1) {
            let mut device = Device::new(id as u32, device_name(self.selection.devices[id]));
            device.metadata.push((LEVEL_KEY.into(), self.levels[id].to_string()));
            found.push(None, Decoded::Device(device.into()));
        }
        for id in old_count..count {
            let has_issues =
                self.selection.tally(id).issued > 0 && self.selection.stand_ins.start.is_none();
            self.pairers.push(Pairer::new(self.levels[id], self.is_paired, has_issues, id as u32));
        }
    }

    #[inline]
    fn pairer(&mut self, id: usize) -> &mut Pairer {
        if id != self.at_work {
            self.pairers[id].common = std::mem::take(&mut self.pairers[self.at_work].common);
            self.at_work = id;
        }
        &mut self.pairers[id]
    }

    #[inline]
    fn take(&mut self, record: &Record, found: &mut Found) -> Result<()> {
        if self.selection.devices.len() > self.pairers.len() {
            self.choose_levels(found)?;
            self.add_pairers(found);
        }
        let all = 0..self.pairers.len();
        self.record_count += 1;
        if self.record_count.is_multiple_of(TURN_RECORDS) && all.len() > 1 {
            all.clone().for_each(|id| self.pairer(id).expire_old(found));
        }
        match record.step {
            Step::Remap => all.into_iter().try_for_each(|id| self.pairer(id).take(record, found)),
            Step::Lost => {
                all.for_each(|id| self.pairer(id).distrust_open());
                self.pairer(0).take(record, found)
            }
            _ => self.pairer(record.device as usize).take(record, found),
        }
    }
}

impl<R: Records> Decoder for Importer<R> {
    #[inline]
    fn step(&mut self, found: &mut Found) -> Result<Option<End>> {
        let mut record = Record::default();
        let is_waiting = self.ahead.pop_front().map(|next| record = next).is_some();
        if is_waiting || self.selection.next(&mut record)? {
            return self.take(&record, found).map(|()| None);
        }
        let end = self.selection.ordered.records.finish(found)?;
        self.selection.stand_ins.warn(found);
        found.warnings.extend(self.selection.finish(self.asked_level)?);
        if self.selection.devices.is_empty() {
            found.warn(format!("it has no requests at the {} level", self.levels[0]));
        }
        (0..self.pairers.len()).for_each(|id| self.pairer(id).finish(found));
        self.pairers[self.at_work].common.warn(self.selection.early_completions, found);
        Ok(Some(end))
    }
}
