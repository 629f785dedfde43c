//! How a request ended, and so which bytes it changed.

use crate::{Complete, Extent, Op, RangeMap};

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It succeeded whole.
    Done,
    /// It succeeded for this many leading bytes, and did not touch the rest.
    Short(u64),
    /// It failed, perhaps after it had taken effect.
    Failed,
    /// The log has no completion for it, or says that it was abandoned.
    Unfinished,
}

impl Outcome {
    /// What a completion says.
    #[inline]
    pub fn of(complete: &Complete<'_>) -> Self {
        let asked_bytes = complete.start.map(|start| start.length_bytes);
        match complete.transferred_bytes {
            _ if complete.status == Err(crate::Errno::ABANDONED) => Self::Unfinished,
            _ if complete.status.is_err() => Self::Failed,
            Some(moved_bytes) if Some(moved_bytes) != asked_bytes => Self::Short(moved_bytes),
            _ => Self::Done,
        }
    }

    /// The part of `extent` that is sure to have been moved, if the request succeeded.
    #[inline]
    pub fn moved(self, extent: Extent) -> Option<Extent> {
        match self {
            Self::Done => Some(extent),
            Self::Short(moved_bytes) => {
                Some(Extent::new(extent.offset_bytes, extent.length_bytes.min(moved_bytes)))
            }
            Self::Failed | Self::Unfinished => None,
        }
    }
}

/// The bytes that a request reads or changes, as ranges that are sorted, apart and not empty.
///
/// A resize changes all that lies past the new end, which reads as zeros if the disk grows again.
#[derive(Clone, Debug, Default)]
pub struct Footprint {
    only: Extent,
    /// Only a discard needs these, so that no other request allocates.
    several: Option<Box<[Extent]>>,
}

impl Footprint {
    /// Those of this operation.
    #[inline]
    pub fn of(op: &Op<'_>) -> Self {
        let only = |only| Self { only, several: None };
        match *op {
            Op::Flush => Self::default(),
            Op::Read(extent) | Op::Write(extent) | Op::WriteZeroes { extent, .. } => only(extent),
            Op::Resize { size_bytes } => only(Extent::between(size_bytes, u64::MAX)),
            Op::Discard(ranges) => {
                let mut merged = RangeMap::new();
                ranges.iter().for_each(|&range| merged.insert(range, ()));
                Self { several: Some(merged.iter().map(|run| run.0).collect()), ..Self::default() }
            }
        }
    }

    /// The ranges.
    #[inline]
    pub fn extents(&self) -> &[Extent] {
        self.several
            .as_deref()
            .unwrap_or(&std::slice::from_ref(&self.only)[..usize::from(!self.only.is_empty())])
    }

    /// What a request with this outcome is sure to have moved.
    #[inline]
    pub fn moved(&self, outcome: Outcome) -> impl Iterator<Item = Extent> {
        self.extents().iter().filter_map(move |&extent| outcome.moved(extent))
    }
}

/// For each byte, the change that last succeeded there. Where changes raced, that is only the last to
/// complete, so ask [`DefinedBytes`](super::DefinedBytes) too.
#[derive(Clone, Debug)]
pub struct LastWriters<T>(RangeMap<T>);

impl<T> Default for LastWriters<T> {
    fn default() -> Self {
        Self(RangeMap::default())
    }
}

impl<T: Clone + PartialEq> LastWriters<T> {
    /// Takes the end of a change, which is known as `writer`.
    pub fn complete(&mut self, footprint: &Footprint, outcome: Outcome, writer: T) {
        footprint.moved(outcome).for_each(|extent| self.0.insert(extent, writer.clone()));
    }

    /// The writers by range.
    pub fn ranges(&self) -> &RangeMap<T> {
        &self.0
    }
}
