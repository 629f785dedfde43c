//! Compares bytes from a target with what a log says they were.

use std::fmt;

use iolog::{Content, DigestBlock, Extent, digest};

/// How many bytes of a difference are kept to be shown.
const SHOWN_BYTES: usize = 16;

/// The first place where bytes are not what the log says.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Difference {
    /// The log has the data.
    #[non_exhaustive]
    Bytes {
        /// The first differing byte on the disk.
        offset_bytes: u64,
        /// What the log has from there on.
        expected: Vec<u8>,
        /// What the target has.
        found: Vec<u8>,
    },
    /// The log has only a digest, which cannot tell the byte.
    #[non_exhaustive]
    Digest {
        /// The first differing block.
        block: Extent,
        /// What the log has.
        expected: u64,
        /// The digest of what the target has.
        found: u64,
    },
    /// The target ends too early.
    #[non_exhaustive]
    Missing {
        /// The first byte that it lacks.
        offset_bytes: u64,
    },
}

impl Difference {
    /// The first byte that differs, or for a digest the first that may.
    pub fn offset_bytes(&self) -> u64 {
        match self {
            Self::Bytes { offset_bytes, .. } | Self::Missing { offset_bytes } => *offset_bytes,
            Self::Digest { block, .. } => block.offset_bytes,
        }
    }

    pub(crate) fn of_bytes(offset_bytes: u64, expected: &[u8], found: &[u8]) -> Option<Self> {
        if expected == found {
            return None;
        }
        let at = expected.iter().zip(found).position(|(a, b)| a != b)?;
        let shown = |bytes: &[u8]| bytes[at..].iter().copied().take(SHOWN_BYTES).collect();
        Some(Self::Bytes {
            offset_bytes: offset_bytes + at as u64,
            expected: shown(expected),
            found: shown(found),
        })
    }

    pub(crate) fn of_digest(block: Extent, expected: u64, found: &[u8]) -> Option<Self> {
        let found = digest(found);
        (found != expected).then_some(Self::Digest { block, expected, found })
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hex = |bytes: &[u8]| {
            bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(" ")
        };
        match self {
            Self::Bytes { offset_bytes, expected, found } => {
                write!(
                    f,
                    "at byte {offset_bytes}: expected {}, found {}",
                    hex(expected),
                    hex(found)
                )
            }
            Self::Digest { block, expected, found } => {
                write!(f, "in block {block}: expected digest {expected:016x}, found {found:016x}")
            }
            Self::Missing { offset_bytes } => {
                write!(f, "from byte {offset_bytes}: the image has ended")
            }
        }
    }
}

/// A read that returned something else in the replay than in the recording.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mismatch {
    /// The read's id.
    pub id: u64,
    /// The number of its start event.
    pub event_number: u64,
    /// Its disk, if the log names that.
    pub device: Option<String>,
    /// What was read.
    pub extent: Extent,
    /// Where it first differs.
    pub difference: Difference,
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { id, event_number, device, extent, difference } = self;
        device.iter().try_for_each(|name| write!(f, "disk {name}: "))?;
        write!(f, "request {id} (read {extent}, event {event_number}) differs {difference}")
    }
}

#[derive(Debug)]
pub(crate) enum Verdict {
    NotJudged,
    Same,
    Differs(Box<Difference>),
}

#[derive(Debug)]
enum Recorded {
    Data(Vec<u8>),
    Digests(DigestBlock, Vec<u64>),
}

/// What a read returned in the recording, and which bytes of that can be relied on.
#[derive(Debug)]
pub(crate) struct Expected {
    extent: Extent,
    recorded: Recorded,
    /// In disk order, and not touching each other.
    defined: Vec<Extent>,
}

impl Expected {
    /// The part of `content`, which covers `whole`, that covers `part`. For digests, `part` must be
    /// cut at block boundaries. `None` if there is nothing to judge.
    pub(crate) fn new(
        content: Content<'_>,
        block: DigestBlock,
        whole: Extent,
        part: Extent,
        defined: &[Extent],
    ) -> Option<Box<Self>> {
        let defined: Vec<_> = defined.iter().filter_map(|run| run.overlap(part)).collect();
        let recorded = match content {
            _ if defined.is_empty() => return None,
            Content::Data(data) => Recorded::Data(data[part.within(whole)].to_vec()),
            Content::Digests(digests) => {
                let before = block.count(Extent::between(whole.offset_bytes, part.offset_bytes));
                Recorded::Digests(
                    block,
                    digests[before as usize..][..block.count(part) as usize].to_vec(),
                )
            }
            _ => return None,
        };
        Some(Box::new(Self { extent: part, recorded, defined }))
    }

    pub(crate) fn size_bytes(&self) -> usize {
        size_of_val(&*self.defined)
            + match &self.recorded {
                Recorded::Data(data) => data.len(),
                Recorded::Digests(_, digests) => size_of_val(&**digests),
            }
    }

    pub(crate) fn judge(&self, found: &[u8]) -> Verdict {
        let (whole, mut judged) = (self.extent, false);
        let difference = match &self.recorded {
            Recorded::Data(data) => self.defined.iter().find_map(|run| {
                judged = true;
                Difference::of_bytes(
                    run.offset_bytes,
                    &data[run.within(whole)],
                    &found[run.within(whole)],
                )
            }),
            Recorded::Digests(size, digests) => {
                let mut blocks = whole
                    .blocks(size.size_bytes())
                    .zip(digests)
                    .filter(|(block, _)| self.covers(*block));
                blocks.find_map(|(block, &expected)| {
                    judged = true;
                    Difference::of_digest(block, expected, &found[block.within(whole)])
                })
            }
        };
        match difference {
            Some(difference) => Verdict::Differs(Box::new(difference)),
            None if judged => Verdict::Same,
            None => Verdict::NotJudged,
        }
    }

    fn covers(&self, block: Extent) -> bool {
        let at = self.defined.partition_point(|run| run.end_bytes() <= block.offset_bytes);
        self.defined.get(at).is_some_and(|run| run.overlap(block) == Some(block))
    }
}
