//! The changes that no flush has covered yet.

use std::collections::VecDeque;
use std::rc::Rc;

use iolog::{Durability, Extent, Promise, RangeMap};

use super::finding::{FindingKind, Findings, Severity};
use crate::Request;

/// Past this many changes that wait for a flush, only the first few of a batch are known by name.
const MAX_HELD: usize = 65_536;
/// Where a lost resize is filed, unless it dropped bytes. Every later resize covers it, and no write does.
pub(super) const RESIZE_PLACE: Extent = Extent::new(u64::MAX - 1, 1);

/// Changes that completed with no flush starting between them, so that they share their fate.
struct Batch {
    promise: Promise,
    /// The last flush that started before they completed.
    flush: Option<Rc<Request>>,
    /// Those that began after that flush, and those that it missed: the first ones, each with
    /// the bytes that it moved, and a count of the rest.
    changes: [(Vec<(Request, Extent)>, u64); 2],
}

#[derive(Default)]
pub(super) struct Unflushed {
    batches: VecDeque<Batch>,
    last_flush: Option<Rc<Request>>,
    held_count: usize,
    /// What nothing has written again since a flush failed: the change and that flush's id.
    lost: RangeMap<Rc<(Request, u64)>>,
    unlisted_lost_count: u64,
}

impl Unflushed {
    pub(super) fn flush_starts(&mut self, flush: &Request) {
        self.last_flush = Some(Rc::new(flush.clone()));
    }

    pub(super) fn add(
        &mut self,
        change: &Request,
        moved: Extent,
        promise: Promise,
        max_each: usize,
    ) {
        let flush_event = |flush: &Option<Rc<Request>>| flush.as_ref().map(|flush| flush.event);
        let last_event = flush_event(&self.last_flush);
        if self.batches.back().is_none_or(|batch| flush_event(&batch.flush) != last_event) {
            let flush = self.last_flush.clone();
            self.batches.push_back(Batch { promise, flush, changes: Default::default() });
        }
        let Some(batch) = self.batches.back_mut() else { return };
        let (listed, unlisted) = &mut batch.changes[usize::from(last_event > Some(change.event))];
        if listed.len() < max_each || self.held_count < MAX_HELD {
            listed.push((change.clone(), moved));
            self.held_count += 1;
        } else {
            *unlisted += 1;
        }
    }

    /// Takes what the completion of request `id` has decided.
    #[inline]
    pub(super) fn settle(&mut self, durability: &Durability, id: u64) {
        let is_decided = |batch: &mut Batch| durability.settle(batch.promise) != batch.promise;
        while let Some(Batch { promise, changes: [later, earlier], .. }) =
            self.batches.pop_front_if(is_decided)
        {
            self.held_count -= later.0.len() + earlier.0.len();
            if durability.is_durable(promise) {
                continue;
            }
            self.unlisted_lost_count += later.1 + earlier.1;
            for (change, moved) in earlier.0.into_iter().chain(later.0) {
                self.lost.insert(moved, Rc::new((change, id)));
            }
        }
    }

    /// From now on these bytes depend on a newer change.
    #[inline]
    pub(super) fn rewrite(&mut self, extent: Extent) {
        if !self.lost.is_empty() {
            self.lost.remove(extent);
        }
    }

    pub(super) fn report(self, findings: &mut Findings) {
        let [never, missed] = [FindingKind::NeverFlushed, FindingKind::FlushMissesWrite]
            .map(|kind| (Severity::Warning, kind));
        let mut lost: Vec<_> = self.lost.iter().map(|run| &**run.1).collect();
        lost.sort_unstable_by_key(|lost| lost.0.event);
        lost.dedup_by_key(|lost| lost.0.event);
        for (change, flush_id) in lost {
            findings.add(never, &[change], None, || format!(
                "flush #{flush_id} failed and may have dropped {change}; no later flush covers it unless it is written again"
            ));
        }
        findings.add_unlisted(never, self.unlisted_lost_count);
        for Batch { flush, changes: [later, earlier], .. } in self.batches {
            for (change, _) in &later.0 {
                findings.add(never, &[change], None, || format!("no flush covers {change}"));
            }
            findings.add_unlisted(never, later.1);
            let Some(flush) = flush else { continue };
            for (change, _) in &earlier.0 {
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
