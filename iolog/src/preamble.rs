//! What a later part of a log must be told of the part before it.

use std::collections::BTreeMap;

use crate::doubts::Doubts;
use crate::state::LiveContexts;
use crate::{Body, Context, Device, Event, Exit, Stack};

const MAX_CONTEXTS: usize = 65_536;

#[derive(Clone, Debug, Default)]
pub(crate) struct Preamble {
    live: LiveContexts<Context, Stack>,
    doubts: Doubts,
    devices: BTreeMap<u32, Device>,
    /// The first disk's size, once a request has changed it.
    pub(crate) size_bytes: Option<u64>,
}

#[derive(Clone, Debug)]
pub(crate) enum PreambleChange {
    Context(Context),
    Stack(Stack),
    Exit(Exit),
    Doubt(String),
    Device(Box<Device>),
    Resized { device: u32, size_bytes: u64 },
}

impl PreambleChange {
    /// A completion does not hold its new size, so only a logger can tell of a change in size.
    #[inline]
    pub(crate) fn of(body: &Body<'_>) -> Option<Self> {
        match *body {
            Body::Context(context) => Some(Self::Context(context.clone())),
            Body::Stack(stack) => Some(Self::Stack(stack.clone())),
            Body::Exit(exit) => Some(Self::Exit(exit)),
            Body::Doubt(text) => Some(Self::Doubt(text.to_owned())),
            Body::Device(device) => Some(Self::Device(device.clone().into())),
            _ => None,
        }
    }
}

impl Preamble {
    pub(crate) fn apply(&mut self, change: &PreambleChange) {
        let body = match change {
            PreambleChange::Context(context) => Body::Context(context),
            PreambleChange::Stack(stack) => Body::Stack(stack),
            PreambleChange::Exit(exit) => Body::Exit(*exit),
            PreambleChange::Doubt(text) => return self.doubts.add(text),
            PreambleChange::Device(device) => {
                self.devices.entry(device.id).or_insert_with(|| (**device).clone());
                return;
            }
            &PreambleChange::Resized { device, size_bytes } => {
                self.devices.entry(device).and_modify(|known| known.size_bytes = Some(size_bytes));
                return self.size_bytes =
                    if device == 0 { Some(size_bytes) } else { self.size_bytes };
            }
        };
        self.live.observe(&body, Context::clone, Stack::clone);
        self.live.limit_contexts(MAX_CONTEXTS);
    }

    pub(crate) fn devices_mut(&mut self) -> impl Iterator<Item = &mut Device> {
        self.devices.values_mut()
    }

    /// The disks, the contexts and stacks in use and the doubts, to be logged again.
    pub(crate) fn events(&self) -> impl Iterator<Item = Event<'_>> {
        let doubts = self.doubts.texts().iter().map(|text| Body::Doubt(text));
        let devices = self.devices.values().map(Body::Device);
        devices.chain(self.live.bodies()).chain(doubts).map(|body| Event::new(None, body))
    }
}
