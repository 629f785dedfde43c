//! What a later part of a log must be told of the part before it.

use std::collections::BTreeMap;

use crate::doubts::Doubts;
use crate::stack::StackTable;
use crate::{Body, Context, Event, Stack};

/// Processes that end unseen would grow the table for good, so the oldest are forgotten.
const MOST_CONTEXTS: usize = 65_536;

#[derive(Clone, Debug, Default)]
pub(crate) struct Carried {
    contexts: BTreeMap<u32, Context>,
    stacks: StackTable<Stack>,
    doubts: Doubts,
    /// The disk's size, once a request has changed it.
    pub(crate) size_bytes: Option<u64>,
}

#[derive(Clone, Debug)]
pub(crate) enum Change {
    Context(Context),
    Stack(Stack),
    Exit { pid: u32 },
    Doubt(String),
    Resized { size_bytes: u64 },
}

impl Change {
    /// A completion does not hold its new size, so only a logger can tell of a change in size.
    #[inline]
    pub(crate) fn of(body: &Body<'_>) -> Option<Self> {
        match body {
            Body::Context(context) => Some(Self::Context((*context).clone())),
            Body::Stack(stack) => Some(Self::Stack((*stack).clone())),
            Body::Exit(exit) => Some(Self::Exit { pid: exit.pid }),
            Body::Doubt(text) => Some(Self::Doubt((*text).to_owned())),
            _ => None,
        }
    }
}

impl Carried {
    pub(crate) fn apply(&mut self, change: &Change) {
        match change {
            Change::Context(context) => {
                self.contexts.insert(context.id, context.clone());
                if self.contexts.len() > MOST_CONTEXTS {
                    self.contexts.pop_first();
                }
            }
            Change::Stack(stack) => self.stacks.insert(stack.id, stack.clone()),
            Change::Exit { pid } => self.contexts.retain(|_, kept| kept.pid != Some(*pid)),
            Change::Doubt(text) => self.doubts.add(text),
            Change::Resized { size_bytes } => self.size_bytes = Some(*size_bytes),
        }
    }

    /// The contexts and stacks in use and the doubts, to be logged again.
    pub(crate) fn events(&self) -> impl Iterator<Item = Event<'_>> {
        let contexts = self.contexts.values().map(Body::Context);
        let doubts = self.doubts.texts().iter().map(|text| Body::Doubt(text));
        contexts
            .chain(self.stacks.values().map(Body::Stack))
            .chain(doubts)
            .map(|body| Event::new(None, body))
    }
}
