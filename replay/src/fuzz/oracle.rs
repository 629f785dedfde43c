//! Runs requests on a backend and on the model, and says where they first part.

use std::fmt;

use iolog::{Disk, Extent, Op};

use super::Settings;
use super::encoding::Step;
use crate::generate::model::{Change, Model};
use crate::request::pattern;

/// The first thing that a backend got wrong.
#[derive(Clone, PartialEq, Eq)]
pub struct Divergence(Box<Details>);

#[derive(Clone, PartialEq, Eq)]
struct Details {
    request_id: u64,
    offset_bytes: Option<u64>,
    last_change_id: Option<u64>,
    settings: Settings,
    message: String,
}

impl Divergence {
    /// The id of the request that showed it, as in the workload's log. 0 is before the first.
    pub fn request_id(&self) -> u64 {
        self.0.request_id
    }

    /// The first wrong byte, if a read returned one.
    pub fn offset_bytes(&self) -> Option<u64> {
        self.0.offset_bytes
    }

    /// The id of the request that last wrote, zeroed or discarded that byte.
    pub fn last_change_id(&self) -> Option<u64> {
        self.0.last_change_id
    }

    /// The settings under which the workload's log shows it.
    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }
}

impl fmt::Display for Divergence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { message, settings, .. } = &*self.0;
        write!(
            f,
            "{message}\nto get it as a log: iolog convert ARTIFACT failure.log --format fuzz --fuzz-settings {settings}"
        )
    }
}

/// The same as `Display`, so that `unwrap` tells the whole story.
impl fmt::Debug for Divergence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Divergence {}

pub(super) struct Oracle<'a> {
    settings: &'a Settings,
    model: Model,
    size_bytes: u64,
    /// The requests so far. One's id is its place here, from 1.
    done: Vec<Step>,
    bytes: Vec<u8>,
    pub(super) is_reopened: bool,
}

impl<'a> Oracle<'a> {
    pub(super) fn new(settings: &'a Settings) -> Self {
        Self {
            settings,
            model: Model::default(),
            size_bytes: settings.size_bytes(),
            done: Vec::new(),
            bytes: Vec::new(),
            is_reopened: false,
        }
    }

    pub(super) fn run(&mut self, steps: &[Step], disk: &dyn Disk) -> Result<(), Divergence> {
        self.check_size(disk)?;
        self.done.reserve(steps.len());
        for step in steps {
            self.done.push(*step);
            let (id, op, flags) = (self.done.len() as u64, step.op(), step.flags());
            let length = if matches!(op, Op::Read(_) | Op::Write(_)) {
                step.extents[0].length_bytes as usize
            } else {
                0
            };
            if self.bytes.len() < length {
                self.bytes.resize(length, 0);
            }
            let bytes = &mut self.bytes[..length];
            let result = match op {
                Op::Read(extent) => {
                    // So that a read that leaves bytes untouched cannot pass.
                    bytes.fill(0xa5);
                    disk.read_at(extent.offset_bytes, bytes, flags)
                }
                Op::Write(extent) => {
                    pattern::fill(bytes, id, extent.offset_bytes);
                    disk.write_at(extent.offset_bytes, bytes, flags)
                }
                Op::Flush => disk.flush(flags),
                Op::Discard(ranges) => disk.discard(ranges, flags),
                Op::WriteZeroes { extent, may_unmap } => {
                    disk.write_zeroes(extent, may_unmap, flags)
                }
                Op::Resize { size_bytes } => {
                    self.size_bytes = size_bytes;
                    disk.resize(size_bytes, flags)
                }
            };
            result.map_err(|error| {
                self.divergence(format_args!("{} failed: {error}", self.name(id)))
            })?;
            self.model.apply(id, &op);
            match op {
                Op::Read(extent) => self.judge(extent)?,
                Op::Resize { .. } => self.check_size(disk)?,
                _ => {}
            }
        }
        self.check_size(disk)
    }

    fn check_size(&self, disk: &dyn Disk) -> Result<(), Divergence> {
        let (found, expected, count) = (disk.size_bytes(), self.size_bytes, self.done.len());
        if found == expected {
            return Ok(());
        }
        Err(self.divergence(format_args!(
            "the disk has {found} bytes and not {expected}, after {count} requests"
        )))
    }

    fn judge(&self, extent: Extent) -> Result<(), Divergence> {
        let mut space = [0; 1024];
        for (run, change) in self.model.changes.cover(extent) {
            let (writer, may_be_zero) = (
                change.and_then(|change| change.writer()),
                !matches!(change, Some(Change::Written { .. })),
            );
            for piece in run.blocks(space.len() as u64) {
                let (found, expected) =
                    (&self.bytes[piece.within(extent)], &mut space[..piece.length_bytes as usize]);
                if may_be_zero && found == &[0; 1024][..found.len()] {
                    continue;
                }
                match writer {
                    Some(id) => pattern::fill(expected, id, piece.offset_bytes),
                    None => expected.fill(0),
                }
                let is_wrong = |(found, expected): (&u8, &u8)| {
                    found != expected && !(may_be_zero && *found == 0)
                };
                if found != expected
                    && let Some(at) = found.iter().zip(&*expected).position(is_wrong)
                {
                    return Err(self.wrong_byte(
                        extent,
                        piece.offset_bytes + at as u64,
                        expected[at],
                        change.copied(),
                    ));
                }
            }
        }
        Ok(())
    }

    #[cold]
    fn wrong_byte(
        &self,
        extent: Extent,
        offset_bytes: u64,
        expected: u8,
        change: Option<Change>,
    ) -> Divergence {
        let found = &self.bytes[Extent::between(offset_bytes, extent.end_bytes()).within(extent)];
        let mut message = format!(
            "{} returned {:#04x} at byte {offset_bytes}",
            self.name(self.done.len() as u64),
            found[0]
        );
        message += &match change {
            None => ", which was never written and should be 0".to_owned(),
            Some(Change::Discarded { id, over: Some(_) }) => {
                format!(", which should be 0 or {expected:#04x} after {}", self.name(id))
            }
            Some(change) => {
                format!(", which should be {expected:#04x} after {}", self.name(change.id()))
            }
        };
        // The wrong bytes may end before the first whole cell, which then tells of the right ones.
        let is_culprit = |&(id, from_bytes): &(u64, u64)| {
            let mut first = [0];
            pattern::fill(&mut first, id, from_bytes);
            id <= self.done.len() as u64 && first[0] == found[0]
        };
        if let Some((id, from_bytes)) = pattern::identify(found).filter(is_culprit) {
            message += &format!("; it is what {} wrote at byte {from_bytes}", self.name(id));
        }
        let mut divergence = self.divergence(message);
        (divergence.0.offset_bytes, divergence.0.last_change_id) =
            (Some(offset_bytes), change.map(Change::id));
        divergence
    }

    fn name(&self, id: u64) -> String {
        format!("request {id} ({})", self.done[id as usize - 1].op())
    }

    #[cold]
    pub(super) fn divergence(&self, message: impl fmt::Display) -> Divergence {
        let message =
            format!("{}{message}", if self.is_reopened { "after reopening, " } else { "" });
        let (request_id, settings) = (self.done.len() as u64, self.settings.clone());
        Divergence(Box::new(Details {
            request_id,
            offset_bytes: None,
            last_change_id: None,
            settings,
            message,
        }))
    }
}
