//! A pass over a log's events that can fail.

use iolog::{Event, Result, Source};

/// Like [`Source::visit_events`], and also stops when `visit` fails.
#[inline]
pub fn try_visit(
    source: &mut (impl Source + ?Sized),
    mut visit: impl FnMut(&Event<'_>) -> Result<bool>,
) -> Result<()> {
    let mut visited = Ok(());
    source.visit_events(&mut |event| {
        visit(event).unwrap_or_else(|error| {
            visited = Err(error);
            false
        })
    })?;
    visited
}
