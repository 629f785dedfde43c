//! Picks one disk out of a trace that may hold several.

use std::collections::BTreeMap;

use iolog::{Error, Result, limits};

use crate::{Escaped, Hint};

/// The most devices whose requests are counted.
pub(crate) const MAX_DEVICES: u64 = 1 << 16;
const MAX_NAME_BYTES: u64 = 4096;
/// The most devices that a message names.
const LISTED_DEVICES: usize = 20;

/// Lets the requests of one device through: the one asked for, or else the only one.
#[derive(Default)]
pub(crate) struct Devices {
    /// What the format calls a device, such as "file".
    noun: &'static str,
    was_asked_for: bool,
    chosen: Option<Vec<u8>>,
    chosen_requests: u64,
    name_bytes: u64,
    other_requests: BTreeMap<Vec<u8>, u64>,
}

impl Devices {
    pub(crate) fn new(noun: &'static str, wanted: Option<&str>) -> Self {
        let chosen = wanted.map(|name| name.as_bytes().to_vec());
        Self { noun, was_asked_for: wanted.is_some(), chosen, ..Self::default() }
    }

    /// Counts a request, and says whether to give it.
    ///
    /// Once an unexpected second device shows, nothing more is given. The caller reads on, so
    /// that the error from [`finish`](Self::finish) can list them all.
    #[inline]
    pub(crate) fn admit(&mut self, name: &[u8]) -> Result<bool> {
        self.count(name, 1)
    }

    /// The same for any number of requests.
    #[inline]
    pub(crate) fn count(&mut self, name: &[u8], requests: u64) -> Result<bool> {
        if requests == 0 {
            return Ok(false);
        }
        if self.chosen.get_or_insert_with(|| name.to_vec()) == name {
            self.chosen_requests += requests;
            return Ok(self.was_asked_for || self.other_requests.is_empty());
        }
        self.count_other(name, requests).map(|()| false)
    }

    fn count_other(&mut self, name: &[u8], more: u64) -> Result<()> {
        if let Some(requests) = self.other_requests.get_mut(name) {
            *requests += more;
        } else {
            limits::check(name.len() as u64, MAX_NAME_BYTES, "bytes in a device's name")?;
            let count = self.other_requests.len() as u64 + 1;
            limits::check(count, MAX_DEVICES, "devices in one log")?;
            self.name_bytes += name.len() as u64;
            limits::check(self.name_bytes, 4 << 20, "bytes in the names of devices")?;
            self.other_requests.insert(name.to_vec(), more);
        }
        Ok(())
    }

    /// Whether this is the device whose requests are given.
    #[inline]
    pub(crate) fn is_chosen(&self, name: &[u8]) -> bool {
        self.chosen.as_deref() == Some(name)
    }

    /// Judges the choice at the trace's end. Returns a warning if requests were left out.
    pub(crate) fn finish(&self) -> Result<Option<iolog::Warning>> {
        let (noun, chosen) = (self.noun, self.chosen.as_deref().unwrap_or_default());
        let others = || self.other_requests.iter().map(|(name, &requests)| (&name[..], requests));
        if self.was_asked_for && self.chosen_requests == 0 {
            let found = if others().len() == 0 { "none".into() } else { list(others()) };
            return Err(Error::invalid(format_args!(
                "it has no requests for the {noun} \"{}\"; it has {found}",
                Escaped(String::from_utf8_lossy(chosen))
            )));
        }
        if others().len() == 0 {
            return Ok(None);
        }
        if self.was_asked_for {
            return Ok(Some(format!("the choice of {noun} left out {}", list(others())).into()));
        }
        Err(Error::invalid(format_args!(
            "it has requests for {} {noun}s: {}",
            others().len() + 1,
            list(others().chain([(chosen, self.chosen_requests)]))
        ))
        .with_hint(Hint::Device))
    }
}

/// Names with their request counts, busiest first.
fn list<'a>(devices: impl Iterator<Item = (&'a [u8], u64)>) -> String {
    let mut devices: Vec<_> = devices.collect();
    devices.sort_by_key(|&(name, requests)| (std::cmp::Reverse(requests), name));
    let describe = |&(name, requests): &(&[u8], u64)| {
        let plural = if requests == 1 { "" } else { "s" };
        format!(
            "{} ({requests} request{plural})",
            Escaped(format_args!("{:.300}", String::from_utf8_lossy(name)))
        )
    };
    let mut parts: Vec<_> = devices.iter().take(LISTED_DEVICES).map(describe).collect();
    if devices.len() > LISTED_DEVICES {
        parts.push(format!("and {} more", devices.len() - LISTED_DEVICES));
    }
    parts.join(", ")
}
