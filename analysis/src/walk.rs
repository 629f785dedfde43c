//! The one pass over a log that every analysis makes.

use iolog::{Event, Header, Ordering, Place, Result, Source, Window};

/// Shows `visit` each event up to the window's end, and whether it is inside the window.
///
/// Earlier events matter too: they say who the origins are and what the disk holds.
#[inline]
pub(crate) fn walk(
    source: &mut dyn Source,
    mut window: Window,
    mut visit: impl FnMut(&Event<'_>, bool) -> Result<()>,
) -> Result<()> {
    iolog_support::try_visit(source, |event| match window.place(event)? {
        Place::After => Ok(false),
        place => visit(event, place == Place::Inside).map(|()| !window.is_closed()),
    })?;
    window.finish()?;
    source.stop_early()
}

/// The same for an analysis whose answer is about the bytes of one disk.
#[inline]
pub(crate) fn walk_one_disk(
    source: &mut dyn Source,
    window: Window,
    mut visit: impl FnMut(&Event<'_>, bool) -> Result<()>,
) -> Result<()> {
    walk(source, window, |event, inside| {
        iolog::state::require_one_disk(event).and_then(|()| visit(event, inside))
    })
}

/// Whether a change that the log does not show to be durable is known not to be.
pub(crate) fn tells_durability(header: &Header) -> bool {
    header.ordering != Ordering::StartsOnly
        && header.metadata_value(iolog::Header::NO_FLUSHES_KEY).is_none()
}
