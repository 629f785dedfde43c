//! Numbers the disks of a trace that may hold several, or picks one of them.

use std::collections::HashMap;

use iolog::state::PerDevice;
use iolog::{Body, Device, Error, Event, Result, limits};

use crate::{Escaped, Hint};

const MAX_NAME_BYTES: u64 = 4096;
/// The most devices that a message names.
const LISTED_DEVICES: usize = 20;

struct Known {
    name: Vec<u8>,
    size_bytes: Option<u64>,
    requests: u64,
}

/// Lets the requests of the device that was asked for through, or else those of all.
#[derive(Default)]
pub(crate) struct Devices {
    /// What the format calls a device, such as "file".
    noun: &'static str,
    /// If so, it is the first.
    was_asked_for: bool,
    all: Vec<Known>,
    ids: HashMap<Vec<u8>, usize>,
    last_id: usize,
    name_bytes: u64,
    described_count: usize,
}

impl Devices {
    pub(crate) fn new(noun: &'static str, wanted: Option<&str>) -> Self {
        let mut devices = Self { noun, was_asked_for: wanted.is_some(), ..Self::default() };
        wanted.map(|name| devices.add(name.as_bytes(), None));
        devices
    }

    /// Counts a request, and gives its device's id unless it is to be left out.
    #[inline]
    pub(crate) fn admit(&mut self, name: &[u8]) -> Result<Option<u32>> {
        self.count(name, None, 1)
    }

    /// The same for any number of requests, to a device whose size may be known.
    #[inline]
    pub(crate) fn count(
        &mut self,
        name: &[u8],
        size_bytes: Option<u64>,
        requests: u64,
    ) -> Result<Option<u32>> {
        if self.all.get(self.last_id).is_none_or(|last| last.name != name) {
            self.last_id = self.find(name, size_bytes)?;
        }
        self.all[self.last_id].requests += requests;
        Ok((self.last_id == 0 || !self.was_asked_for).then_some(self.last_id as u32))
    }

    fn find(&mut self, name: &[u8], size_bytes: Option<u64>) -> Result<usize> {
        if let Some(&id) = self.ids.get(name) {
            return Ok(id);
        }
        limits::check(name.len() as u64, MAX_NAME_BYTES, "bytes in a device's name")?;
        limits::check(self.all.len() as u64 + 1, limits::DEVICES, "devices in one log")?;
        self.name_bytes += name.len() as u64;
        limits::check(self.name_bytes, 4 << 20, "bytes in the names of devices")?;
        Ok(self.add(name, size_bytes))
    }

    fn add(&mut self, name: &[u8], size_bytes: Option<u64>) -> usize {
        self.ids.insert(name.to_vec(), self.all.len());
        self.all.push(Known { name: name.to_vec(), size_bytes, requests: 0 });
        self.all.len() - 1
    }

    #[inline]
    pub(crate) fn is_known(&self, name: &[u8]) -> bool {
        self.ids.contains_key(name)
    }

    /// The next description that is due. A trace of one disk has none, so that its events keep their numbers.
    #[inline]
    pub(crate) fn describe(&mut self) -> Option<Box<Device>> {
        if self.all.len() < 2 || self.was_asked_for {
            return None;
        }
        let known = self.all.get(self.described_count)?;
        let mut device =
            Device::new(self.described_count as u32, String::from_utf8_lossy(&known.name));
        (device.size_bytes, self.described_count) = (known.size_bytes, self.described_count + 1);
        Some(device.into())
    }

    /// Judges the choice at the trace's end. Returns a warning if requests were left out.
    pub(crate) fn finish(&self) -> Result<Option<iolog::Warning>> {
        let (noun, Some((chosen, others))) =
            (self.noun, self.all.split_first().filter(|_| self.was_asked_for))
        else {
            return Ok(None);
        };
        let left_out = list(
            others
                .iter()
                .map(|other| (String::from_utf8_lossy(&other.name).into_owned(), other.requests)),
        );
        if chosen.requests == 0 {
            let (name, found) = (
                Escaped(String::from_utf8_lossy(&chosen.name)),
                if others.is_empty() { "none" } else { &left_out },
            );
            return Err(Error::invalid(format_args!(
                "it has no requests for the {noun} \"{name}\"; it has {found}"
            )));
        }
        Ok((!others.is_empty()).then(|| format!("the choice of {noun} left out {left_out}").into()))
    }
}

/// Counts each disk's requests, for a reader that takes only one disk and must list them if there are more.
#[derive(Default)]
pub(crate) struct Census {
    requests: PerDevice<u64>,
    pub(crate) has_several: bool,
}

impl Census {
    #[inline(always)]
    pub(crate) fn observe(&mut self, event: &Event<'_>) {
        match &event.body {
            Body::Start(start) => {
                *self.requests.get(start.flags.device) += 1;
                self.has_several |= start.flags.device != 0;
            }
            Body::Device(device) => {
                self.requests.observe(event);
                self.has_several |= device.id != 0;
            }
            _ => {}
        }
    }

    pub(crate) fn refusal(&mut self, noun: &str) -> Error {
        let names = self.requests.names();
        let (count, found) = (
            names.len(),
            list(names.into_iter().zip(self.requests.iter_mut().map(|count| *count))),
        );
        Error::invalid(format_args!("it has requests for {count} {noun}s: {found}"))
            .with_hint(Hint::Device)
    }
}

/// Names with their request counts, busiest first.
fn list(devices: impl Iterator<Item = (String, u64)>) -> String {
    let mut devices: Vec<_> =
        devices.map(|(name, requests)| (std::cmp::Reverse(requests), name)).collect();
    devices.sort();
    let describe = |(std::cmp::Reverse(requests), name): &(_, String)| {
        let plural = if *requests == 1u64 { "" } else { "s" };
        format!("{} ({requests} request{plural})", Escaped(format_args!("{name:.300}")))
    };
    let mut parts: Vec<_> = devices.iter().take(LISTED_DEVICES).map(describe).collect();
    if devices.len() > LISTED_DEVICES {
        parts.push(format!("and {} more", devices.len() - LISTED_DEVICES));
    }
    parts.join(", ")
}
