//! Copies the events of one log into another, whole or in part.

use iolog::internal::SizeTracker;
use iolog::{
    Body, Compression, Content, DigestBlock, Event, Extent, Header, Op, Ordering, Pairing, Payload,
    Place, Result, Sink, Source, Window,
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
        let mut copier = Copier {
            most,
            block: header.digest_block,
            digests: Vec::new(),
            open_changes: 0,
            first_number: None,
        };
        let has_completions = header.ordering != Ordering::StartsOnly;
        let mut skipped = Skipped {
            size: SizeTracker::new(header.disk_size_bytes),
            header,
            open: Pairing::new(),
        };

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
        let mut sink = begin(&skipped.header())?;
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
        source.stop_early()?;
        let mut warnings = source.take_warnings();
        if self.window.is_closed() && has_completions && copier.open_changes > 0 {
            let count = copier.open_changes;
            warnings.push(format!("changes are still open where the part ends ({count}); a replay of it applies them whole, however they ended"));
        }
        warnings.extend(sink.finish()?);
        Ok(warnings)
    }
}

#[derive(Clone, Copy)]
enum Sizing {
    Resize(u64),
    Write(Extent),
}

/// Keeps the header true while events before a cut go by.
struct Skipped {
    header: Header,
    size: SizeTracker,
    /// The open resizes and writes, each with its start event.
    open: Pairing<(u64, Sizing)>,
}

impl Skipped {
    fn pass(&mut self, event: &Event<'_>) -> Result<()> {
        self.header.cut = true;
        match &event.body {
            Body::Start(start) => {
                let change = match start.op {
                    Op::Resize { size_bytes } => (event.number, Sizing::Resize(size_bytes)),
                    Op::Write(extent) => (event.number, Sizing::Write(extent)),
                    _ => return Ok(()),
                };
                match self.header.ordering {
                    Ordering::StartsOnly => self.apply(change),
                    _ => drop(self.open.start(start.id, change)?),
                }
            }
            Body::Complete(complete) => {
                if let Some((number, change)) =
                    self.open.complete(complete.id).filter(|_| complete.status.is_ok())
                {
                    self.apply((number, complete.extent().map_or(change, Sizing::Write)));
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn apply(&mut self, (number, change): (u64, Sizing)) {
        match change {
            Sizing::Resize(size_bytes) => self.size.resize(number, size_bytes),
            Sizing::Write(extent) => self.size.write(number, extent),
        }
    }

    /// What is still open counts as applied, as it does in a replay up to the cut.
    fn header(mut self) -> Header {
        std::mem::take(&mut self.open).drain().for_each(|(_, change)| self.apply(change));
        self.header.disk_size_bytes = self.size.size_bytes();
        self.header
    }
}

struct Copier {
    most: Payload,
    block: DigestBlock,
    digests: Vec<u64>,
    open_changes: u64,
    first_number: Option<u64>,
}

impl Copier {
    fn copy(&mut self, event: Event<'_>, sink: &mut dyn Sink) -> Result<()> {
        let (mut event, first_number) = (event, *self.first_number.get_or_insert(event.number));
        match &event.body {
            Body::Start(start) => self.open_changes += u64::from(start.op.kind().is_change()),
            Body::Complete(complete) => {
                let is_ours =
                    |start: iolog::Started| start.op.is_change() && start.number >= first_number;
                self.open_changes =
                    self.open_changes.saturating_sub(complete.start.is_some_and(is_ours).into());
            }
            _ => {}
        }
        let (extent, content) = match &mut event.body {
            Body::Start(start) => {
                // A register can hold a piece of the data.
                if self.most < Payload::Data {
                    start.registers = Default::default();
                }
                (start.op.extents().first().copied(), &mut start.content)
            }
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
