//! Reads the numbered files of a rotated log as one log.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::fold::{Note, Rebase};
use crate::{
    Body, Device, End, Error, Event, EventKind, Gap, Header, Reader, Result, Sequencer, Source,
};

/// Six digits or more, which also tells a segment from a ring's save.
pub(crate) fn path(stem: &Path, number: u64) -> PathBuf {
    stem.with_added_extension(format!("{number:06}"))
}

pub(crate) fn remove(stem: &Path, number: u64) -> Result<()> {
    let path = path(stem, number);
    match fs::remove_file(&path) {
        // Its user may have moved it somewhere safe.
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(Error::from(error).at(path.display()))
        }
        _ => Ok(()),
    }
}

/// The numbers of the segments of `stem` that exist, in order.
pub(crate) fn numbers(stem: &Path) -> io::Result<Vec<u64>> {
    let stem = std::path::absolute(stem)?;
    let mut numbers = Vec::new();
    for entry in fs::read_dir(stem.parent().unwrap_or(&stem))? {
        let found = entry?.path();
        let number = found.extension().and_then(|digits| digits.to_str()?.parse().ok());
        numbers.extend(number.filter(|&number| path(&stem, number) == found));
    }
    numbers.sort_unstable();
    Ok(numbers)
}

/// Reads a [rotated](crate::LoggerBuilder::rotate) log as one.
///
/// Segments that were [folded](crate::LoggerBuilder::fold_into) into a base leave no gap. Otherwise
/// there is a gap wherever segments are missing, and where a logger was restarted. After a restart,
/// times and ids go on from those before it, and disks are matched by name.
pub struct Segments {
    files: Vec<(u64, PathBuf)>,
    /// The index of the file that `reader` has.
    index: usize,
    reader: Reader<File>,
    header: Header,
    sequencer: Sequencer,
    gap_is_due: bool,
    wants_payloads: bool,
    time_shift_ns: u64,
    id_shift: u64,
    highest_id: u64,
    rebase: Option<Rebase>,
    defers: bool,
    device_ids: DeviceIds,
    /// The last description, under its number here.
    device: Device,
}

/// Each run of a logger numbers its disks in its own way.
#[derive(Default)]
struct DeviceIds {
    by_name: HashMap<String, u32>,
    /// By the number that this run gives them.
    in_run: Vec<Option<u32>>,
}

impl DeviceIds {
    fn get(&mut self, own_id: u32, name: impl FnOnce() -> String) -> u32 {
        self.in_run.resize(self.in_run.len().max(own_id as usize + 1), None);
        let next_id = self.by_name.len() as u32;
        *self.in_run[own_id as usize]
            .get_or_insert_with(|| *self.by_name.entry(name()).or_insert(next_id))
    }
}

impl Segments {
    /// Opens the segments of the log that was created as `stem`. `None` if there are none.
    pub fn open(stem: impl AsRef<Path>) -> Result<Option<Self>> {
        let stem = stem.as_ref();
        let mut files: Vec<_> =
            numbers(stem)?.into_iter().map(|number| (number, path(stem, number))).collect();
        // A logger that is killed as it begins a segment leaves it empty.
        files.retain(|(_, path)| !path.metadata().is_ok_and(|metadata| metadata.len() == 0));
        if files.is_empty() {
            return Ok(None);
        }
        let is_first = |(number, path): &(u64, PathBuf), note: &Note| {
            *number == note.first_segment
                && Reader::open(path)
                    .is_ok_and(|log| log.header().start_unix_ns == note.start_unix_ns)
        };
        let note = Note::read(stem)?.filter(|note| files.iter().any(|file| is_first(file, note)));
        // Any before it are in the base already, and about to go.
        files.retain(|file| note.as_ref().is_none_or(|note| file.0 >= note.first_segment));
        Self::of(files, note.map(|note| note.rebase)).map(Some)
    }

    /// The same segments from their beginning, without any that have come since.
    pub fn reopen(&self) -> Result<Self> {
        Self::of(self.files.clone(), self.rebase.clone())
    }

    /// Their paths, oldest first.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|file| file.1.as_path())
    }

    fn of(files: Vec<(u64, PathBuf)>, rebase: Option<Rebase>) -> Result<Self> {
        let reader = Reader::open(&files[0].1)?;
        let mut header = reader.header().clone();
        let mut began_ns = header.start_unix_ns;
        for (_, path) in &files[1..] {
            let mut reader = Reader::open(path)?;
            let is_named =
                matches!(reader.peek(), Ok(Some(next)) if next.kind == EventKind::Device);
            let later = reader.header();
            if later.digest_block != header.digest_block {
                let message =
                    "its digest blocks differ from those before it; read the segments one by one";
                return Err(Error::invalid(message).at(path.display()));
            }
            if std::mem::replace(&mut began_ns, later.start_unix_ns) != later.start_unix_ns
                && !is_named
            {
                // The disk may have grown between two runs, and no request says so.
                header.disk_size_bytes = header.disk_size_bytes.max(later.disk_size_bytes);
            }
            header.read_payload = header.read_payload.max(later.read_payload);
            header.write_payload = header.write_payload.max(later.write_payload);
        }
        // What came before was lost rather than cut away.
        let gap_is_due = (std::mem::take(&mut header.cut) || files[0].0 > 1) && rebase.is_none();
        rebase.iter().for_each(|rebase| rebase.apply_to_header(&mut header));
        let mut sequencer = Sequencer::new(&header);
        if let Some(count @ 1..) = header.folded_events() {
            sequencer.doubts.add(&format!("its first {count} events were being folded into the base, which is exact only after them, and cannot be checked"));
        }
        Ok(Self {
            files,
            index: 0,
            reader,
            header,
            sequencer,
            gap_is_due,
            wants_payloads: true,
            time_shift_ns: 0,
            id_shift: 0,
            highest_id: 0,
            rebase,
            defers: false,
            device_ids: DeviceIds::default(),
            device: Device::default(),
        })
    }

    fn advance(&mut self) -> Result<()> {
        while self.index + 1 < self.files.len()
            && self.reader.peek().map_err(|e| e.at(self.files[self.index].1.display()))?.is_none()
        {
            let ((before, _), (number, path)) =
                (&self.files[self.index], &self.files[self.index + 1]);
            let mut next = Reader::open(path)?;
            let began_ns = next.header().start_unix_ns;
            let is_restart = began_ns != self.reader.header().start_unix_ns;
            self.gap_is_due |=
                is_restart || number - before > 1 || self.reader.end() != Some(End::Clean);
            if is_restart {
                self.time_shift_ns = began_ns
                    .zip(self.header.start_unix_ns)
                    .map_or(0, |(now, first)| now.saturating_sub(first));
                self.id_shift = self.highest_id;
                self.device_ids.in_run.clear();
            }
            if !self.wants_payloads {
                next.skip_payloads();
            } else if self.defers {
                next.defer_payloads();
            }
            (self.reader, self.index) = (next, self.index + 1);
        }
        Ok(())
    }
}

impl Source for Segments {
    fn header(&self) -> &Header {
        &self.header
    }

    fn next_event(&mut self) -> Result<Option<Event<'_>>> {
        self.advance()?;
        let in_file = |error: Error| error.at(self.files[self.index].1.display());
        let mut event = Event::new(None, Body::Gap(Gap::new(None)));
        if !std::mem::take(&mut self.gap_is_due) {
            let Some(next) = self.reader.next_event().map_err(in_file)? else { return Ok(None) };
            event = Event::new(
                next.time_ns.map(|time_ns| time_ns.saturating_add(self.time_shift_ns)),
                next.body,
            );
        }
        if let Body::Start(crate::Start { id, .. }) | Body::Complete(crate::Complete { id, .. }) =
            &mut event.body
    // A logger gives that id to a request whose start it did not log.
    && *id != 0
        {
            *id = id.wrapping_add(self.id_shift);
            self.highest_id = self.highest_id.max(*id);
        }
        match &mut event.body {
            Body::Start(crate::Start { flags: crate::Flags { device: id, .. }, .. }) => {
                *id = self.device_ids.get(*id, || Device::unnamed(*id).name);
            }
            Body::Device(device) => {
                let id = self.device_ids.get(device.id, || device.name.clone());
                self.device = Device { id, ..device.clone() };
                self.rebase.iter().for_each(|rebase| rebase.apply_to_device(&mut self.device));
                *device = &self.device;
            }
            _ => {}
        }
        self.sequencer.admit(&mut event).map_err(in_file)?;
        Ok(Some(event))
    }

    fn end(&self) -> Option<End> {
        self.reader.end().filter(|_| self.index + 1 == self.files.len())
    }

    fn skip_payloads(&mut self) {
        self.wants_payloads = false;
        self.reader.skip_payloads();
    }

    fn defer_payloads(&mut self) {
        self.defers = true;
        self.reader.defer_payloads();
    }

    fn deferred_data(&self) -> Option<crate::DeferredData> {
        self.reader.deferred_data()
    }

    fn take_warnings(&mut self) -> Vec<String> {
        crate::Warning::messages(&self.take_typed_warnings())
    }

    fn take_typed_warnings(&mut self) -> Vec<crate::Warning> {
        self.sequencer.take_warnings()
    }

    fn doubts(&self) -> &[String] {
        self.sequencer.doubts()
    }

    fn stop_early(&mut self) -> Result<()> {
        // A running logger may have removed a segment by now, and the newer ones repeat its doubts.
        for mut later in self.files[self.index..].iter().flat_map(|file| Reader::open(&file.1)) {
            later.stop_early()?;
            later.doubts().iter().for_each(|text| self.sequencer.doubts.add(text));
        }
        Ok(())
    }
}
