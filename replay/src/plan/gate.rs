//! Holds the planner back until the target is known and accepted.

use std::sync::mpsc;

use iolog::{Event, Place, Result};

use super::emit::Emitter;
use super::survey::{Survey, Surveyor};
use crate::request::feed;

pub(crate) struct Gate {
    /// For a pipe, which is surveyed as far as the look-ahead reaches.
    surveying: Option<(Surveyor, mpsc::Sender<Result<Survey>>)>,
    go: mpsc::Receiver<Emitter>,
    emitter: Option<Emitter>,
}

impl Gate {
    pub(crate) fn new(
        surveying: Option<(Surveyor, mpsc::Sender<Result<Survey>>)>,
        go: mpsc::Receiver<Emitter>,
    ) -> Self {
        Self { surveying, go, emitter: None }
    }

    #[inline]
    pub(super) fn observe(&mut self, event: &Event<'_>, place: Place) -> Result<()> {
        self.surveying.as_mut().map_or(Ok(()), |(surveyor, _)| surveyor.observe(event, place))
    }

    #[inline]
    pub(super) fn is_surveying(&self) -> bool {
        self.surveying.is_some()
    }

    pub(super) fn end_survey(&mut self, is_whole: bool) {
        if let Some((surveyor, report)) = self.surveying.take() {
            // If nobody listens, waiting for the emitter fails next.
            let _ = report.send(Ok(surveyor.finish(is_whole)));
        }
    }

    #[inline]
    pub(super) fn emitter(&mut self) -> Result<&mut Emitter> {
        if self.emitter.is_none() {
            self.end_survey(false);
            self.emitter = self.go.recv().ok();
        }
        self.emitter.as_mut().ok_or_else(feed::abandoned)
    }

    /// Tells whoever is waiting how planning ended.
    pub(super) fn finish(mut self, result: Result<()>, warnings: Vec<iolog::Warning>) {
        if let (Err(error), Some((_, report))) = (&result, &self.surveying) {
            let _ = report.send(Err(error.clone()));
        } else if let Some(emitter) = self.emitter.take().or_else(|| self.go.recv().ok()) {
            emitter.finish(result, warnings);
        }
    }
}
