//! The contexts in use at a point of a log, for repeating where a log is cut.

use std::collections::BTreeMap;

use crate::{Body, Context};

/// Processes that end unseen would grow the table for good, so the oldest are forgotten.
const MOST_KEPT: usize = 65_536;

#[derive(Clone, Debug, Default)]
pub(crate) struct Contexts {
    by_id: BTreeMap<u32, Context>,
}

/// An event that changes which contexts are in use.
#[derive(Clone, Debug)]
pub(crate) enum ContextChange {
    Add(Context),
    Exit { pid: u32 },
}

impl ContextChange {
    #[inline]
    pub(crate) fn of(body: &Body<'_>) -> Option<Self> {
        match body {
            Body::Context(context) => Some(Self::Add((*context).clone())),
            Body::Exit(exit) => Some(Self::Exit { pid: exit.pid }),
            _ => None,
        }
    }
}

impl Contexts {
    pub(crate) fn apply(&mut self, change: &ContextChange) {
        match change {
            ContextChange::Add(context) => {
                self.by_id.insert(context.id, context.clone());
                if self.by_id.len() > MOST_KEPT {
                    self.by_id.pop_first();
                }
            }
            ContextChange::Exit { pid } => self.by_id.retain(|_, kept| kept.pid != Some(*pid)),
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Context> {
        self.by_id.values()
    }
}
