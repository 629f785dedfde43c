//! Copies the events of one log into another, whole or in part.

use iolog::{
    Body, Compression, Content, DigestBlock, Event, Header, Op, Pairing, Payload, Place, Result,
    Sink, Source, Window,
};

/// Which events to copy, and how much of each. The default is everything.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Conversion {
    window: Window,
    most_payload: Option<Payload>,
    compression: Option<Compression>,
    sector_size_bytes: Option<u32>,
}

impl Conversion {
    /// Copies only these events, after the contexts that are in use where they begin.
    pub fn window(self, window: Window) -> Self {
        Self { window, ..self }
    }

    /// Keeps at most this much of each payload.
    pub fn payloads(self, most_payload: Option<Payload>) -> Self {
        Self { most_payload, ..self }
    }

    /// Changes the header's compression.
    pub fn compression(self, compression: Option<Compression>) -> Self {
        Self { compression, ..self }
    }

    /// Changes the header's sector size, in which a log-writes log counts.
    pub fn sector_size_bytes(self, sector_size_bytes: Option<u32>) -> Self {
        Self { sector_size_bytes, ..self }
    }

    /// Copies from `source` into the sink that `begin` makes for the new header, and finishes it.
    /// Returns the warnings of both.
    pub fn run<'a>(
        mut self,
        source: &mut dyn Source,
        begin: impl FnOnce(&Header) -> Result<Box<dyn Sink + 'a>>,
    ) -> Result<Vec<String>> {
        let mut header = source.header().clone();
        let most = self.most_payload.unwrap_or(Payload::Data);
        header.read_payload = header.read_payload.min(most);
        header.write_payload = header.write_payload.min(most);
        header.compression = self.compression.unwrap_or(header.compression);
        header.sector_size_bytes = self.sector_size_bytes.or(header.sector_size_bytes);
        let mut copier = Copier { most, block: header.digest_block, digests: Vec::new() };
        let mut skipped = Skipped { header, new_sizes: Pairing::new() };

        // The header tells of the disk at the cut, so it cannot be written before.
        let first = loop {
            let Some(event) = source.next_event()? else {
                self.window.finish()?;
                break None;
            };
            match self.window.place(&event)? {
                Place::Before => skipped.pass(&event)?,
                Place::Inside => break Some(event),
                Place::After => break None,
            }
        };
        let mut sink = begin(&skipped.header)?;
        for context in self.window.earlier_contexts() {
            sink.write_event(&context)?;
        }
        first.map(|event| copier.copy(event, &mut *sink)).transpose()?;
        while !self.window.is_closed()
            && let Some(event) = source.next_event()?
        {
            if self.window.place(&event)? == Place::Inside {
                copier.copy(event, &mut *sink)?;
            }
        }
        self.window.finish()?;
        let mut warnings = source.take_warnings();
        warnings.extend(sink.finish()?);
        Ok(warnings)
    }
}

/// Keeps the header true while events before a cut go by.
struct Skipped {
    header: Header,
    /// For each open request that may change the disk's size: that size, and whether it only grows.
    new_sizes: Pairing<(u64, bool)>,
}

impl Skipped {
    fn pass(&mut self, event: &Event<'_>) -> Result<()> {
        self.header.cut = true;
        let size_bytes = &mut self.header.disk_size_bytes;
        match &event.body {
            Body::Start(start) => {
                let new_size = match start.op {
                    Op::Resize { size_bytes } => (size_bytes, false),
                    Op::Write(extent) if size_bytes.is_some_and(|size| !extent.fits(size)) => {
                        (extent.end_bytes(), true)
                    }
                    _ => return Ok(()),
                };
                if self.header.ordering == iolog::Ordering::StartsOnly {
                    *size_bytes = Some(new_size.0);
                } else {
                    self.new_sizes.start(start.id, new_size)?;
                }
            }
            Body::Complete(complete) => {
                match self.new_sizes.complete(complete.id).filter(|_| complete.status.is_ok()) {
                    Some((_, true)) => {
                        *size_bytes =
                            (*size_bytes).max(complete.extent().map(|moved| moved.end_bytes()))
                    }
                    Some((new_size, false)) => *size_bytes = Some(new_size),
                    None => {}
                }
            }
            _ => {}
        }
        Ok(())
    }
}

struct Copier {
    most: Payload,
    block: DigestBlock,
    digests: Vec<u64>,
}

impl Copier {
    fn copy(&mut self, event: Event<'_>, sink: &mut dyn Sink) -> Result<()> {
        let mut event = event;
        let (extent, content) = match &mut event.body {
            Body::Start(start) => (start.op.extents().first().copied(), &mut start.content),
            Body::Complete(complete) => (complete.extent(), &mut complete.content),
            // It could hold anything, so it is left out of a log that must not hold data.
            Body::Unknown(_) if self.most < Payload::Data => return Ok(()),
            _ => return sink.write_event(&event),
        };
        if content.form() > self.most {
            *content = match (*content, extent) {
                (Content::Data(data), Some(extent)) if self.most == Payload::Digest => {
                    self.digests.clear();
                    self.digests.extend(self.block.digests(extent.offset_bytes, data));
                    Content::Digests(&self.digests)
                }
                _ => Content::None,
            };
        }
        sink.write_event(&event)
    }
}
