//! Moves the requests of a trace from a larger disk.

use iolog::Extent;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Remap {
    pub(crate) divisor: u64,
    pub(crate) align_bytes: u64,
    pub(crate) wrap: bool,
}

impl Default for Remap {
    fn default() -> Self {
        Self { divisor: 1, align_bytes: 1, wrap: false }
    }
}

impl Remap {
    #[inline]
    pub(crate) fn moves_requests(&self) -> bool {
        *self != Self::default()
    }

    /// Scales and aligns, which needs no knowledge of the target.
    #[inline]
    pub(crate) fn apply(&self, extent: Extent) -> Extent {
        if self.divisor == 1 && self.align_bytes == 1 {
            return extent;
        }
        let own_alignment = 1 << extent.offset_bytes.trailing_zeros().min(12);
        let offset_bytes =
            (extent.offset_bytes / self.divisor) & !(self.align_bytes.max(own_alignment) - 1);
        let length_bytes = extent.length_bytes.checked_next_multiple_of(self.align_bytes);
        Extent::between(offset_bytes, offset_bytes.saturating_add(length_bytes.unwrap_or(u64::MAX)))
    }
}

/// `extent` on a disk whose end joins its beginning: two parts if it lies across the join.
pub(crate) fn wrap(extent: Extent, size_bytes: u64) -> impl Iterator<Item = Extent> + Clone {
    let (offset_bytes, length_bytes) =
        (extent.offset_bytes % size_bytes, extent.length_bytes.min(size_bytes));
    let first = Extent::new(offset_bytes, length_bytes.min(size_bytes - offset_bytes));
    let second = Extent::new(0, length_bytes - first.length_bytes);
    std::iter::once(first).chain((!second.is_empty()).then_some(second))
}
