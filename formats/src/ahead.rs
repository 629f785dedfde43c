//! Decodes a long file on another core, while its events are used on this one.

use iolog::{End, Error, Header, Result, Source};

use crate::assembly::{Assembly, Decoder, Found};
use crate::background::Background;

const BATCH_EVENTS: u64 = 4096;
const BACKLOG_BATCHES: usize = 8;

/// For a decoder that gives no payloads. A pipe is no long file, since its events must not wait for a batch to fill.
pub(crate) fn assemble(
    decoder: impl Decoder + Send + 'static,
    header: Header,
    mut found: Found,
    is_long_file: bool,
) -> Result<Box<dyn Source + Send>> {
    if !is_long_file {
        return Ok(Assembly::boxed(decoder, header, found));
    }
    let first = found.take_settled();
    Ok(Assembly::boxed(Ahead::new(decoder, found)?, header, first))
}

struct Ahead {
    batches: Background<(Found, Result<Option<End>>)>,
    /// It waits until the events before it have been given.
    failure: Option<Error>,
}

impl Ahead {
    fn new(mut decoder: impl Decoder + Send + 'static, mut found: Found) -> Result<Self> {
        let batches = Background::spawn(BACKLOG_BATCHES, false, move |out| {
            let mut is_over = false;
            while !is_over {
                let (full_at, mut end) = (found.next_place() + BATCH_EVENTS, Ok(None));
                while matches!(end, Ok(None)) && found.next_place() < full_at {
                    end = decoder.step(&mut found);
                }
                is_over = !matches!(end, Ok(None)) | out.send((found.take_settled(), end)).is_err();
            }
        })?;
        Ok(Self { batches, failure: None })
    }
}

impl Decoder for Ahead {
    const HAS_OWN_THREAD: bool = true;

    fn step(&mut self, found: &mut Found) -> Result<Option<End>> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let Some((mut batch, end)) = self.batches.next() else { return Ok(Some(End::CutOff)) };
        batch.warnings.splice(..0, found.warnings.drain(..));
        *found = batch;
        end.or_else(|error| {
            self.failure = Some(error);
            Ok(None)
        })
    }
}
