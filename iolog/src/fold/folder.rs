//! Applies a stream of changes to bases, as a replay would.

use std::collections::VecDeque;
use std::fs::TryLockError;
use std::path::PathBuf;

use super::Rebase;
use crate::state::Outcome;
use crate::{
    Body, Content, Disk, Error, Event, FileDisk, Fingerprint, Flags, Op, OwnedEvent, Pairing,
    Result, files, sparse,
};

/// With more than this waiting behind it, a change is taken to be unfinished.
const MAX_HELD_BYTES: u64 = 64 << 20;

struct Base {
    name: String,
    first_path: PathBuf,
    path: PathBuf,
    disk: FileDisk,
}

#[derive(Default)]
pub(crate) struct Folder {
    bases: Vec<Base>,
    /// By device id.
    names: Vec<String>,
    /// Changes in start order, from the first whose outcome is not known.
    held: VecDeque<(OwnedEvent, Option<Outcome>)>,
    held_bytes: u64,
    /// The place of each open change among all that were ever held.
    open: Pairing<u64>,
    released: u64,
    /// Whether a change is missing from the bases, for good.
    is_spoilt: bool,
    pub(crate) error: Option<Error>,
    /// The first of a rotated log that it has not taken.
    pub(super) next_segment: u64,
}

fn cost_bytes(event: &Event<'_>) -> u64 {
    size_of::<OwnedEvent>() as u64 + event.content().size_bytes()
}

impl Folder {
    pub(crate) fn open(bases: &[(String, PathBuf)]) -> Result<Self> {
        let open = |(name, path): &(String, PathBuf)| {
            let (disk, path) = (FileDisk::open(path)?, std::path::absolute(path)?);
            Ok(Base { name: name.clone(), first_path: path.clone(), path, disk })
        };
        let bases = bases.iter().map(open).collect::<Result<_>>()?;
        Ok(Self { bases, names: vec![String::new()], ..Self::default() })
    }

    /// Takes the next event that is let go.
    pub(crate) fn take(&mut self, event: &Event<'_>) {
        match &event.body {
            _ if self.is_spoilt => return,
            Body::Start(start) if start.op.kind().is_change() => {
                let opened = self.open.start(start.id, self.released + self.held.len() as u64);
                self.held.push_back((event.into(), None));
                self.held_bytes += cost_bytes(event);
                self.note(opened.map(drop));
            }
            Body::Device(device) => {
                self.names.resize(self.names.len().max(device.id as usize + 1), String::new());
                self.names[device.id as usize].clone_from(&device.name);
            }
            Body::Gap(_) => self.is_spoilt = true,
            _ => self.look_ahead(event),
        }
        self.release(MAX_HELD_BYTES);
    }

    pub(crate) fn awaits_outcomes(&self) -> bool {
        !self.open.is_empty() && !self.is_spoilt
    }

    /// Takes an event that is kept, which may tell how a change ended.
    pub(crate) fn look_ahead(&mut self, event: &Event<'_>) {
        if let Body::Complete(complete) = &event.body
            && let Some(place) =
                self.open.complete(complete.id).and_then(|place| place.checked_sub(self.released))
        {
            self.held[place as usize].1 = Some(Outcome::of(complete));
        }
    }

    fn release(&mut self, max_held_bytes: u64) {
        while let Some((start, outcome)) =
            self.held.pop_front_if(|held| held.1.is_some() || self.held_bytes > max_held_bytes)
        {
            (self.held_bytes, self.released) =
                (self.held_bytes - cost_bytes(&start.event()), self.released + 1);
            if let (Body::Start(start), false) = (start.event().body, self.is_spoilt) {
                outcome.is_none().then(|| self.open.complete(start.id));
                let applied = self.apply(&start, outcome.unwrap_or(Outcome::Unfinished));
                self.note(applied);
            }
        }
    }

    fn apply(&self, start: &crate::Start<'_>, outcome: Outcome) -> Result<()> {
        let name = self.names.get(start.flags.device as usize);
        let base = self.bases.iter().find(|base| Some(&base.name) == name);
        let Base { disk, path, .. } =
            base.ok_or_else(|| Error::invalid("one of the disks has no base"))?;
        let moved = |extent| {
            if outcome == Outcome::Unfinished { Some(extent) } else { outcome.moved(extent) }
        };
        let mut extents = start
            .op
            .extents()
            .iter()
            .copied()
            .filter_map(moved)
            .filter(|extent| !extent.is_empty());
        let applied = match (start.op, start.content) {
            (Op::Resize { size_bytes }, _) if outcome != Outcome::Failed => {
                disk.resize(size_bytes, Flags::NONE)
            }
            (Op::Write(_), Content::Data(data)) => extents.try_for_each(|extent| {
                if !extent.fits(disk.size_bytes()) {
                    disk.resize(extent.end_bytes(), Flags::NONE)?;
                }
                disk.write_at(
                    extent.offset_bytes,
                    &data[..extent.length_bytes as usize],
                    Flags::NONE,
                )
            }),
            (Op::Write(_), _) if extents.next().is_some() => {
                return Err(Error::invalid("a write has no data"));
            }
            _ => extents
                .filter_map(|extent| extent.overlap(crate::Extent::new(0, disk.size_bytes())))
                .try_for_each(|extent| disk.write_zeroes(extent, true, Flags::NONE)),
        };
        applied.map_err(|error| Error::from(error).at(path.display()))
    }

    /// An error ends the folding, and not the log.
    pub(crate) fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        let keep = |error: Error| {
            self.is_spoilt = true;
            self.error.get_or_insert(error.at("cannot fold what the log lets go into its base"));
        };
        result.map_err(keep).ok()
    }

    /// What a log must say of the bases while they are being changed.
    pub(crate) fn unsettled(&self, event_count: u64) -> Option<Rebase> {
        let disks = self.bases.iter().map(|base| Rebase::disk(&base.name, &base.path, None));
        (!self.is_spoilt).then(|| Rebase { event_count, disks: disks.collect() })
    }

    /// Applies all that it has taken, and makes that durable. `None` if the bases cannot be exact.
    pub(crate) fn settle(&mut self) -> Option<Rebase> {
        self.release(0);
        let describe = |Base { name, path, disk, .. }: &Base| {
            let fingerprint =
                disk.flush(Flags::NONE).and_then(|()| Fingerprint::of(disk, Some(disk.file())));
            Ok(Rebase::disk(
                name,
                path,
                Some(fingerprint.map_err(|error| Error::from(error).at(path.display()))?),
            ))
        };
        let disks = (!self.is_spoilt).then(|| self.bases.iter().map(describe).collect())?;
        Some(Rebase { event_count: 0, disks: self.note(disks)? })
    }

    /// Runs `work`, unless a reader has asked for a base to stay as it is.
    pub(crate) fn if_unused(&mut self, work: impl FnOnce(&mut Self)) -> bool {
        let is_unused = self
            .bases
            .iter()
            .all(|base| !matches!(base.disk.file().try_lock(), Err(TryLockError::WouldBlock)));
        is_unused.then(|| work(self));
        // It can fail only where locking did.
        self.bases.iter().for_each(|base| drop(base.disk.file().unlock()));
        is_unused
    }

    /// Leaves the bases as they are for a ring's save, and goes on in copies of them.
    pub(crate) fn move_on(&mut self) {
        let copy = |base: &mut Base| {
            let mut names =
                (2_u64..).map(|number| base.first_path.with_added_extension(number.to_string()));
            let path = names.find(|name| name.symlink_metadata().is_err()).unwrap_or_default();
            let copy = FileDisk::options().private(true).create(&path, 0)?;
            let copied = files::share_blocks(base.disk.file(), copy.file())
                .or_else(|_| sparse::copy(&base.disk, copy.file()));
            copied.map_err(|error| Error::from(error).at(path.display()))?;
            (base.disk, base.path) = (FileDisk::open(&path)?, path);
            Ok(())
        };
        if !self.is_spoilt {
            let copied = self.bases.iter_mut().try_for_each(copy);
            self.note(copied);
        }
    }

    /// For when no save will follow the last [`move_on`](Self::move_on).
    pub(crate) fn remove_copies(&mut self) {
        if !self.is_spoilt {
            // One that stays takes room, and does no harm.
            let copies = self.bases.iter().filter(|base| base.path != base.first_path);
            copies.for_each(|base| drop(std::fs::remove_file(&base.path)));
        }
    }
}
