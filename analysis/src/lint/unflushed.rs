//! The changes that no flush has covered yet.

use std::collections::VecDeque;
use std::rc::Rc;

use iolog::{Durability, Promise};

use super::finding::{FindingKind, Findings, Severity};
use crate::Request;

/// Changes that completed with no flush starting between them, so that they share their fate.
struct Batch {
    promise: Promise,
    /// The last flush that started before they completed.
    flush: Option<Rc<Request>>,
    /// Those that began after that flush, and those that it missed: the first few and a count.
    changes: [(Vec<Request>, u64); 2],
}

#[derive(Default)]
pub(super) struct Unflushed {
    batches: VecDeque<Batch>,
    last_flush: Option<Rc<Request>>,
}

impl Unflushed {
    pub(super) fn flush_starts(&mut self, flush: &Request) {
        self.last_flush = Some(Rc::new(flush.clone()));
    }

    pub(super) fn add(&mut self, change: &Request, promise: Promise, most_each: usize) {
        let flush_event = |flush: &Option<Rc<Request>>| flush.as_ref().map(|flush| flush.event);
        let last_event = flush_event(&self.last_flush);
        if self.batches.back().is_none_or(|batch| flush_event(&batch.flush) != last_event) {
            let flush = self.last_flush.clone();
            self.batches.push_back(Batch { promise, flush, changes: Default::default() });
        }
        let Some(batch) = self.batches.back_mut() else { return };
        let (listed, unlisted) = &mut batch.changes[usize::from(last_event > Some(change.event))];
        if listed.len() < most_each {
            listed.push(change.clone());
        } else {
            *unlisted += 1;
        }
    }

    pub(super) fn drop_durable(&mut self, durability: &Durability) {
        while self.batches.pop_front_if(|batch| durability.is_durable(batch.promise)).is_some() {}
    }

    pub(super) fn report(self, findings: &mut Findings) {
        let [never, missed] = [FindingKind::NeverFlushed, FindingKind::FlushMissesWrite]
            .map(|kind| (Severity::Warning, kind));
        for Batch { flush, changes: [later, earlier], .. } in self.batches {
            for change in &later.0 {
                findings.add(never, &[change], None, || format!("no flush covers {change}"));
            }
            findings.add_unlisted(never, later.1);
            let Some(flush) = flush else { continue };
            for change in &earlier.0 {
                findings.add(missed, &[change, &flush], None, || {
                    format!(
                        "{flush} began while {change} was in flight, and no later one covers it"
                    )
                });
            }
            findings.add_unlisted(missed, earlier.1);
        }
    }
}
