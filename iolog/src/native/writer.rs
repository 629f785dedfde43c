//! Writes given events, with their own times and ids, as a native log.

use std::io::Write;

use super::{FrameBuilder, FramesOut};
use crate::{Error, Event, Header, Result, Sequencer, Sink};

/// Writes events as a native log. To record live requests, use a [`Logger`](crate::Logger).
///
/// It refuses any event that a reader would refuse. The same events always give the same bytes.
/// Without [`Sink::finish`], the log reads as cut off.
#[derive(Debug)]
pub struct Writer<W> {
    out: W,
    /// `None` once finished, or after a failed write left part of a frame behind.
    frames: Option<FramesOut>,
    frame: FrameBuilder,
    sequencer: Sequencer,
}

impl<W: Write> Writer<W> {
    /// Begins a log by writing its header.
    pub fn new(mut out: W, header: &Header) -> Result<Self> {
        let frames = Some(FramesOut::begin(&mut out, header)?);
        Ok(Self { out, frames, frame: FrameBuilder::default(), sequencer: Sequencer::new(header) })
    }

    /// Gives the output back.
    pub fn into_inner(self) -> W {
        self.out
    }
}

fn ended() -> Error {
    Error::invalid("the log has been finished, or an earlier write to it failed")
}

impl<W: Write> Sink for Writer<W> {
    fn write_event(&mut self, event: &Event<'_>) -> Result<()> {
        let frames = self.frames.as_mut().ok_or_else(ended)?;
        self.sequencer.admit(&mut { *event })?;
        self.frame.push(event)?;
        if self.frame.is_full() {
            frames.write(&mut self.out, &self.frame).inspect_err(|_| self.frames = None)?;
            self.frame.clear();
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<Vec<String>> {
        let mut frames = self.frames.take().ok_or_else(ended)?;
        frames.write(&mut self.out, &self.frame)?;
        frames.close(&mut self.out)?;
        self.out.flush()?;
        Ok(Vec::new())
    }
}
