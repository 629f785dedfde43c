//! One disk out of a log of several.

use std::collections::VecDeque;

use crate::{Body, Device, End, Error, Event, Header, OwnedEvent, Result, Source, Warning, limits};

/// What may be held while the disk's description is looked for.
const MAX_EARLIER_BYTES: u64 = 64 << 20;

/// Reads one disk of a log as if it were the only one.
///
/// Events keep their numbers, so a [`Point`](crate::Point) means what it does in the whole log.
/// Marks, gaps and doubts concern every disk, and are all given.
pub struct Selected<S> {
    source: S,
    id: u32,
    header: Header,
    /// Those that came before the disk's description.
    earlier: VecDeque<OwnedEvent>,
    given: Option<OwnedEvent>,
}

impl<S: Source> Selected<S> {
    /// Reads on to the disk with this name. If there is none, the error lists those that there are.
    pub fn new(mut source: S, name: &str) -> Result<Self> {
        let (mut earlier, mut names) = (VecDeque::<OwnedEvent>::new(), Vec::new());
        // An import names its first disk only once it has met a second, so that one's requests are held too.
        let (mut held_bytes, mut holds_first, mut lacks_first) = (0, true, false);
        let device = loop {
            let Some(event) = source.next_event()? else {
                return Err(Error::invalid(match &names[..] {
                    [] => "the log holds one disk and does not name it".to_owned(),
                    _ => format!("it has no device {name:?}; it has {:.2000}", names.join(", ")),
                }));
            };
            match (event.body, event.device()) {
                (Body::Device(device), _) if device.name == name => break device.clone(),
                (Body::Device(device), _) => {
                    holds_first &= device.id != 0;
                    // Segments repeat the descriptions.
                    names.extend((device.id as usize >= names.len()).then(|| device.name.clone()));
                    continue;
                }
                // Damage can take a disk's description, and leave only its number.
                (_, Some(id)) if name.starts_with('#') && Device::unnamed(id).name == name => {
                    earlier.push_back((&event).into());
                    break Device::unnamed(id);
                }
                (_, Some(0)) if holds_first => {}
                (_, Some(_)) => continue,
                (_, None) => {}
            }
            held_bytes += size_of::<OwnedEvent>() as u64 + event.content().size_bytes();
            earlier.push_back((&event).into());
            if held_bytes > MAX_EARLIER_BYTES && holds_first {
                earlier.retain(|held| held.event().device().is_none());
                (held_bytes, holds_first, lacks_first) = (0, false, true);
            }
            limits::check(
                held_bytes,
                MAX_EARLIER_BYTES,
                "bytes of marks and contexts before the device",
            )?;
        };
        if device.id == 0 && lacks_first {
            return Err(Error::invalid(format_args!(
                "the log names {name:?} only long after its first request; select it as \"#0\""
            )));
        }
        earlier.retain(|held| held.event().device().is_none_or(|id| id == device.id));
        Ok(Self {
            header: device.header(source.header()),
            source,
            id: device.id,
            earlier,
            given: None,
        })
    }
}

impl<S: Source> Source for Selected<S> {
    fn header(&self) -> &Header {
        &self.header
    }

    fn next_event(&mut self) -> Result<Option<Event<'_>>> {
        self.given = self.earlier.pop_front();
        while self.given.is_none()
            && let Some(event) = self.source.next_event()?
        {
            // A completion without its start may be of any disk.
            let is_ours = event.device().is_none_or(|id| id == self.id);
            self.given =
                (is_ours && !matches!(event.body, Body::Device(_))).then(|| (&event).into());
        }
        let mut event = self.given.as_ref().map(OwnedEvent::event);
        match event.as_mut().map(|event| &mut event.body) {
            Some(Body::Start(start)) => start.flags.device = 0,
            Some(Body::Complete(complete)) => {
                complete.start.iter_mut().for_each(|start| start.device = 0)
            }
            _ => {}
        }
        Ok(event)
    }

    fn end(&self) -> Option<End> {
        self.source.end()
    }

    fn take_warnings(&mut self) -> Vec<String> {
        Warning::messages(&self.take_typed_warnings())
    }

    fn take_typed_warnings(&mut self) -> Vec<Warning> {
        self.source.take_typed_warnings()
    }

    fn doubts(&self) -> &[String] {
        self.source.doubts()
    }

    fn skip_payloads(&mut self) {
        self.source.skip_payloads();
    }

    fn defer_payloads(&mut self) {
        self.source.defer_payloads();
    }

    fn deferred_data(&self) -> Option<crate::DeferredData> {
        self.source.deferred_data()
    }

    fn stop_early(&mut self) -> Result<()> {
        self.source.stop_early()
    }
}
