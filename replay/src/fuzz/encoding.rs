//! Eight bytes for each request. People keep their corpora, so what the bytes mean must not change.
//!
//! | Byte | Chooses |
//! |---|---|
//! | 0 | the operation (bits 0 to 4), FUA (bits 5 and 6 both), and may-unmap or a second range (bit 7) |
//! | 1 | how the request is placed (bits 0 to 2), a nudge (3 to 5), and which earlier one it refers to (6 and 7) |
//! | 2 to 5 | a number for the placing |
//! | 6, 7 | the kind of length, and a number for it |

use iolog::{Extent, Flags, Op, OpKind};

use super::Settings;

pub(super) const RECORD_BYTES: usize = 8;
pub(super) type Record = [u8; RECORD_BYTES];

const SECTOR_BYTES: u64 = 512;
const FUA: u8 = 0x60;
const EXTRA: u8 = 0x80;
/// The kind of length that counts up to 256 sectors.
const LONG: u8 = 0xfc;

/// An owned request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Step {
    pub(super) kind: OpKind,
    /// The second is only a discard's. For a resize, the first is the new disk.
    pub(super) extents: [Extent; 2],
    pub(super) is_extra: bool,
    pub(super) fua: bool,
}

impl Step {
    pub(super) fn plain(kind: OpKind, extent: Extent) -> Self {
        Self { kind, extents: [extent, Extent::default()], is_extra: false, fua: false }
    }

    pub(super) fn op(&self) -> Op<'_> {
        let extent = self.extents[0];
        match self.kind {
            OpKind::Read => Op::Read(extent),
            OpKind::Write => Op::Write(extent),
            OpKind::Flush => Op::Flush,
            OpKind::Discard => Op::Discard(&self.extents[..1 + usize::from(self.is_extra)]),
            OpKind::WriteZeroes => Op::WriteZeroes { extent, may_unmap: self.is_extra },
            OpKind::Resize => Op::Resize { size_bytes: extent.length_bytes },
        }
    }

    pub(super) fn flags(&self) -> Flags {
        Flags::NONE.with_fua(self.fua)
    }
}

fn kind_of(code: u8) -> OpKind {
    match code % 32 {
        0..13 => OpKind::Write,
        13..23 => OpKind::Read,
        23..27 => OpKind::Discard,
        27..29 => OpKind::WriteZeroes,
        29..31 => OpKind::Flush,
        _ => OpKind::Resize,
    }
}

/// What an absolute offset counts in, so that 32 bits reach the whole disk.
fn unit_bytes(settings: &Settings) -> u64 {
    SECTOR_BYTES.max(settings.size_bytes().next_power_of_two() >> 32)
}

pub(super) struct Decoder<'a> {
    settings: &'a Settings,
    pub(super) size_bytes: u64,
    /// The last ranges used, newest first.
    recent: [Extent; 4],
    follows_discard: bool,
}

impl<'a> Decoder<'a> {
    pub(super) fn new(settings: &'a Settings) -> Self {
        Self {
            settings,
            size_bytes: settings.size_bytes(),
            recent: [Extent::new(0, SECTOR_BYTES); 4],
            follows_discard: false,
        }
    }

    /// `None` only on a disk too small for any request.
    pub(super) fn step(&mut self, record: Record) -> Option<Step> {
        let settings = self.settings;
        let [code, placing, a, b, c, d, length_kind, length_number] = record;
        let kind = [kind_of(code), OpKind::Write]
            .into_iter()
            .find(|&kind| settings.allows(kind))
            .unwrap_or(OpKind::Read);
        let (fua, number) =
            (code & FUA == FUA && kind.is_change(), u64::from(u32::from_le_bytes([a, b, c, d])));
        let earlier = self.recent[usize::from(placing >> 6)];
        let length_bytes = self.length_bytes(kind, length_kind, length_number.into(), earlier);
        let wanted =
            Extent::new(self.offset_bytes(placing, number, length_bytes, earlier), length_bytes);
        let mut step = Step { fua, ..Step::plain(kind, Extent::default()) };
        match kind {
            OpKind::Flush => return Some(step),
            OpKind::Resize => {
                let size_bytes = if code & EXTRA == 0 {
                    wanted.offset_bytes
                } else {
                    self.size_bytes.saturating_add(wanted.length_bytes)
                };
                self.size_bytes = settings
                    .align(size_bytes.min(2 * settings.size_bytes()))
                    .max(settings.alignment_bytes);
                step.extents[0].length_bytes = self.size_bytes;
                return Some(step);
            }
            // What a discard has done, at its end and just past it, is worth a look at once.
            OpKind::Read if self.follows_discard && code & EXTRA != 0 => {
                let start_bytes = self.recent[0].end_bytes().saturating_sub(length_bytes / 2);
                step.extents[0] = self.fit(Extent::new(start_bytes, length_bytes))?;
            }
            _ => step.extents[0] = self.fit(wanted)?,
        }
        step.is_extra = code & EXTRA != 0 && matches!(kind, OpKind::Discard | OpKind::WriteZeroes);
        if step.is_extra && kind == OpKind::Discard {
            step.extents[1] = self.fit(earlier)?;
        }
        self.follows_discard = kind == OpKind::Discard;
        self.recent.rotate_right(1);
        self.recent[0] = step.extents[0];
        Some(step)
    }

    /// Mostly short, since long requests take the time that finding bugs needs.
    fn length_bytes(&self, kind: OpKind, length_kind: u8, number: u64, earlier: Extent) -> u64 {
        let Settings { cluster_bytes, alignment_bytes, .. } = *self.settings;
        let moves_data = matches!(kind, OpKind::Read | OpKind::Write);
        match length_kind {
            0..128 if !moves_data && length_kind % 2 == 1 => cluster_bytes * (1 + number % 4),
            0..96 => SECTOR_BYTES * (1 + number % 4),
            96..128 => 4096,
            128..200 => 1 + number,
            200..216 => alignment_bytes,
            216..244 if moves_data => earlier.length_bytes.clamp(1, 8192),
            216..244 => earlier.length_bytes.max(1),
            244..LONG => u64::from(!self.settings.zero_lengths),
            LONG | 0xfd => SECTOR_BYTES * (1 + number),
            0xfe.. => (cluster_bytes + number % 3 * alignment_bytes)
                .saturating_sub(alignment_bytes)
                .max(1),
        }
    }

    /// It goes by the first size and not the present one, so that a resize moves little else.
    fn offset_bytes(&self, placing: u8, number: u64, length_bytes: u64, earlier: Extent) -> u64 {
        let Settings { cluster_bytes, alignment_bytes, .. } = *self.settings;
        let (first_bytes, length) = (self.settings.size_bytes().max(1), length_bytes.cast_signed());
        let step = alignment_bytes.cast_signed();
        let nudge = [0, 0, 0, step, -step, -length, -length / 2, step - length]
            [usize::from(placing >> 3 & 7)];
        let offset_bytes = match placing & 7 {
            0 => number.wrapping_mul(unit_bytes(self.settings)) % first_bytes,
            1 => number % (4 * cluster_bytes),
            // A few edges, so that requests meet there: those of the first clusters, and of tables of clusters.
            2 => cluster_bytes * (number % 4),
            3 => {
                cluster_bytes
                    << (number % u64::from(1 + (first_bytes / cluster_bytes).max(1).ilog2()))
            }
            4 => self.size_bytes,
            5 => earlier.offset_bytes,
            6 => earlier.end_bytes(),
            // Where a lost bit of the address would have sent it.
            _ => {
                earlier.offset_bytes
                    ^ 1 << ((first_bytes - 1).max(1).ilog2().saturating_sub((number % 16) as u32))
            }
        };
        offset_bytes.saturating_add_signed(nudge)
    }

    fn fit(&self, wanted: Extent) -> Option<Extent> {
        let (settings, size_bytes) = (self.settings, self.settings.align(self.size_bytes));
        let length_bytes =
            settings.align(wanted.length_bytes + settings.alignment_bytes - 1).min(size_bytes);
        (size_bytes > 0).then(|| {
            Extent::new(
                settings.align(wanted.offset_bytes).min(size_bytes - length_bytes),
                length_bytes,
            )
        })
    }
}

/// The record that comes nearest to a real request: exact for up to 128 KiB of whole sectors.
pub(super) fn encode(
    kind: OpKind,
    extent: Extent,
    is_extra: bool,
    fua: bool,
    settings: &Settings,
) -> Record {
    let code = (0..32).find(|&code| kind_of(code) == kind).unwrap_or(0)
        | (u8::from(fua) * FUA)
        | (u8::from(is_extra) * EXTRA);
    let [a, b, c, d] = ((extent.offset_bytes % settings.size_bytes().max(1) / unit_bytes(settings))
        as u32)
        .to_le_bytes();
    let (length_kind, length_number) = match extent.length_bytes {
        bytes @ 1..=256 => (128, bytes - 1),
        bytes => (LONG, bytes.div_ceil(SECTOR_BYTES).clamp(1, 256) - 1),
    };
    [code, 0, a, b, c, d, length_kind, length_number as u8]
}
