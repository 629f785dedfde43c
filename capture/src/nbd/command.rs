//! Judges a request, and carries it out on the disk.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use iolog::{Disk, Errno, Extent, Flags};
use iolog_formats::nbd_wire::command_flag::{DF, FUA, NO_HOLE, REQ_ONE};
use iolog_formats::nbd_wire::{
    Field, MAX_PAYLOAD_BYTES, Request, allocation, command, error, error_of,
};

use super::handshake::{ALLOCATION_ID, Terms};
use super::replies::Answer;

/// In one reply. The client asks again for the rest.
const MAX_RUNS: usize = 1024;
const SECTOR_BYTES: u64 = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Read,
    Write,
    Flush,
    Trim,
    WriteZeroes,
    Cache,
    BlockStatus,
}

impl Kind {
    pub(super) const COUNT: usize = Self::BlockStatus as usize + 1;

    pub(super) fn is_change(self) -> bool {
        matches!(self, Self::Write | Self::Trim | Self::WriteZeroes)
    }
}

/// Why a request does not reach the disk.
pub(super) struct Refusal {
    pub(super) error: u32,
    pub(super) reason: &'static str,
}

/// A request that the protocol allows.
#[derive(Clone, Copy)]
pub(super) struct Command {
    pub(super) kind: Kind,
    pub(super) extent: Extent,
    flags: u16,
}

impl Command {
    pub(super) fn judge(request: &Request, terms: Terms) -> Result<Self, Refusal> {
        let refuse = |error, reason| Err(Refusal { error, reason });
        let (kind, own_flags) = match request.command {
            command::READ => (Kind::Read, if terms.structured { DF } else { 0 }),
            command::WRITE => (Kind::Write, 0),
            command::FLUSH if terms.capabilities.has_flush => (Kind::Flush, 0),
            command::TRIM => (Kind::Trim, 0),
            command::WRITE_ZEROES => (Kind::WriteZeroes, NO_HOLE),
            command::CACHE => (Kind::Cache, 0),
            command::BLOCK_STATUS if terms.allocation => (Kind::BlockStatus, REQ_ONE),
            _ => return refuse(error::EINVAL, "has a command that was not agreed"),
        };
        let extent = Extent::new(request.offset_bytes, request.length_bytes.into());
        if request.flags & !(if terms.capabilities.has_fua { FUA } else { 0 } | own_flags) != 0 {
            refuse(error::EINVAL, "has a flag that does not apply")
        } else if kind.is_change() && terms.read_only {
            refuse(error::EPERM, "would change a read-only disk")
        } else if kind == Kind::Flush && extent != Extent::default() {
            refuse(error::EINVAL, "is a flush with a range")
        } else if kind != Kind::Flush && extent.is_empty() {
            refuse(error::EINVAL, "has no length")
        } else if kind == Kind::Read && request.length_bytes > MAX_PAYLOAD_BYTES {
            let error = if terms.structured { error::EOVERFLOW } else { error::EINVAL };
            refuse(error, "reads more than 32 MiB")
        } else if !extent.fits(terms.size_bytes) {
            let writes = matches!(kind, Kind::Write | Kind::WriteZeroes);
            let error = if writes { error::ENOSPC } else { error::EINVAL };
            refuse(error, "reaches past the end of the disk")
        } else {
            Ok(Self { kind, extent, flags: request.flags })
        }
    }

    /// Clients may set the flag on any command, but it has a meaning only for changes.
    pub(super) fn is_fua(self) -> bool {
        self.kind.is_change() && self.flags & FUA != 0
    }

    /// The room that it needs for its payload or its reply.
    pub(super) fn buffer_bytes(self) -> usize {
        match self.kind {
            Kind::Read | Kind::Write => self.extent.length_bytes as usize,
            _ => 0,
        }
    }

    pub(super) fn execute<'a>(
        self,
        disk: &dyn Disk,
        buffer: &'a mut [u8],
        flags: Flags,
    ) -> Answer<'a> {
        let flags = flags.with_fua(self.is_fua());
        match catch_unwind(AssertUnwindSafe(|| self.call(disk, buffer, flags))) {
            Ok(Ok(_)) if self.kind == Kind::Read => Answer::Data(buffer),
            Ok(Ok(answer)) => answer,
            Ok(Err(error)) => Answer::Failed(error_of(Errno::from(&error))),
            Err(_) => Answer::Failed(error::EIO),
        }
    }

    fn call(self, disk: &dyn Disk, buffer: &mut [u8], flags: Flags) -> io::Result<Answer<'static>> {
        let Self { extent, .. } = self;
        match self.kind {
            Kind::Read => disk.read_at(extent.offset_bytes, buffer, flags)?,
            Kind::BlockStatus => {
                let max_runs = if self.flags & REQ_ONE != 0 { 1 } else { MAX_RUNS };
                return describe(disk, extent, max_runs).map(Answer::Status);
            }
            Kind::Write => disk.write_at(extent.offset_bytes, buffer, flags)?,
            Kind::Flush => disk.flush(flags)?,
            Kind::Trim => disk.discard(&[extent], flags)?,
            Kind::WriteZeroes => disk.write_zeroes(extent, self.flags & NO_HOLE == 0, flags)?,
            // Only a hint, and reading ahead would log reads that nobody made.
            Kind::Cache => {}
        }
        Ok(Answer::Done)
    }
}

/// The payload of a `base:allocation` chunk.
fn describe(disk: &dyn Disk, mut rest: Extent, max_runs: usize) -> io::Result<Vec<u8>> {
    let mut runs = Vec::new();
    while !rest.is_empty() && runs.len() < max_runs {
        let end_bytes = rest.end_bytes();
        let found = disk.find_data(rest)?.and_then(|data| whole_sectors(data).overlap(rest));
        let data = found.unwrap_or(Extent::new(end_bytes, 0));
        let hole = Extent::between(rest.offset_bytes, data.offset_bytes);
        let both = [(hole, allocation::HOLE | allocation::ZERO), (data, 0)];
        runs.extend(both.into_iter().filter(|run| !run.0.is_empty()));
        rest = Extent::between(data.end_bytes(), end_bytes);
    }
    let mut payload = Vec::new();
    ALLOCATION_ID.encode(&mut payload);
    for (run, status) in runs.into_iter().take(max_runs) {
        (run.length_bytes as u32).encode(&mut payload);
        status.encode(&mut payload);
    }
    Ok(payload)
}

/// Clients expect runs of whole sectors, and calling zeros data is always safe.
fn whole_sectors(data: Extent) -> Extent {
    let end_bytes = data.end_bytes().checked_next_multiple_of(SECTOR_BYTES).unwrap_or(u64::MAX);
    Extent::between(data.offset_bytes / SECTOR_BYTES * SECTOR_BYTES, end_bytes)
}
