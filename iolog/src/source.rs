//! The two interfaces between formats and the code that uses events.

use crate::{DeferredData, Event, Header, Result, Warning};

/// How a log ended. Damage is neither of these: it is an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum End {
    /// Its writer finished it.
    Clean,
    /// It stops early, as when its writer was killed. Every event before that was given.
    CutOff,
}

impl End {
    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        if self == Self::Clean { "clean" } else { "cut_off" }
    }
}

/// A stream of events, in any format.
///
/// An implementation passes each event through a [`Sequencer`](crate::Sequencer), so consumers
/// can rely on numbers, pairing, payload lengths and limits.
pub trait Source {
    /// The log's settings.
    fn header(&self) -> &Header;

    /// The next event, or `None` at the end; then [`end`](Self::end) says which end it was.
    fn next_event(&mut self) -> Result<Option<Event<'_>>>;

    /// Shows `visit` the next events, until it returns `false` or the log ends.
    ///
    /// It is faster than a loop over [`next_event`](Self::next_event), since no event is moved.
    fn visit_events(&mut self, visit: &mut dyn FnMut(&Event<'_>) -> bool) -> Result<()> {
        loop {
            match &self.next_event() {
                Ok(Some(event)) if visit(event) => {}
                Ok(_) => return Ok(()),
                Err(error) => return Err(error.clone()),
            }
        }
    }

    /// Whether a thread of its own works ahead of its reader, and so takes a core.
    #[doc(hidden)]
    fn has_own_thread(&self) -> bool {
        false
    }

    /// How the log ended, once [`next_event`](Self::next_event) has returned `None`.
    fn end(&self) -> Option<End>;

    /// Takes what the source has found that its user should hear.
    fn take_warnings(&mut self) -> Vec<String> {
        Vec::new()
    }

    /// Takes the same warnings, each with its kind and its hint.
    fn take_typed_warnings(&mut self) -> Vec<Warning> {
        self.take_warnings().into_iter().map(Warning::from).collect()
    }

    /// The first distinct [doubts](crate::Body::Doubt) met so far. Each is also given once as a
    /// warning.
    fn doubts(&self) -> &[String] {
        &[]
    }

    /// Says that payloads are not needed. The source may then neither give nor check them.
    fn skip_payloads(&mut self) {}

    /// Says that the data of writes may be wanted later, and no other payload. A start may then come without
    /// its content, and [`deferred_data`](Self::deferred_data) stands for that.
    fn defer_payloads(&mut self) {}

    /// The data of the write whose start was given last, if that was deferred.
    fn deferred_data(&self) -> Option<DeferredData> {
        None
    }

    /// Says that no more events are wanted. A source that can tell only at its end whether it was
    /// read rightly, as one that may hold several disks, may read on and fail. It may learn of later doubts.
    fn stop_early(&mut self) -> Result<()> {
        Ok(())
    }
}

impl<S: Source + ?Sized> Source for Box<S> {
    fn header(&self) -> &Header {
        (**self).header()
    }

    #[inline]
    fn next_event(&mut self) -> Result<Option<Event<'_>>> {
        (**self).next_event()
    }

    fn visit_events(&mut self, visit: &mut dyn FnMut(&Event<'_>) -> bool) -> Result<()> {
        (**self).visit_events(visit)
    }

    fn has_own_thread(&self) -> bool {
        (**self).has_own_thread()
    }

    fn end(&self) -> Option<End> {
        (**self).end()
    }

    fn take_warnings(&mut self) -> Vec<String> {
        (**self).take_warnings()
    }

    fn take_typed_warnings(&mut self) -> Vec<Warning> {
        (**self).take_typed_warnings()
    }

    fn doubts(&self) -> &[String] {
        (**self).doubts()
    }

    fn skip_payloads(&mut self) {
        (**self).skip_payloads();
    }

    fn defer_payloads(&mut self) {
        (**self).defer_payloads();
    }

    fn deferred_data(&self) -> Option<DeferredData> {
        (**self).deferred_data()
    }

    fn stop_early(&mut self) -> Result<()> {
        (**self).stop_early()
    }
}

/// A writer of events, in any format. It numbers them afresh.
pub trait Sink {
    /// Adds one event.
    fn write_event(&mut self, event: &Event<'_>) -> Result<()>;

    /// Ends the output and flushes it. Returns warnings about what the format could not keep.
    fn finish(&mut self) -> Result<Vec<String>>;
}
