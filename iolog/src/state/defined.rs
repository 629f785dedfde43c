//! Which bytes of the disk a recording leaves beyond doubt.

use super::{Footprint, Outcome};
use crate::{Extent, Op, OpKind, RangeMap};

/// A request that meets more runs of activity than this, or more requests at one byte, is not
/// followed, or time would be quadratic.
const MAX_MET: u32 = 512;

/// What is going on at a byte that open requests cover.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Activity {
    changes: u32,
    reads: u32,
    /// Two changes were open here at once, and not all are done.
    raced: bool,
    /// Just past the event at which a change here last completed.
    changed_before: u64,
}

/// A request that [`DefinedBytes`] has seen start.
#[derive(Debug)]
pub struct OpenRequest {
    number: u64,
    kind: OpKind,
    footprint: Footprint,
    races: bool,
}

impl OpenRequest {
    /// Whether it is a change that began while another was open for the same bytes.
    pub fn races(&self) -> bool {
        self.races
    }

    fn extents(&self) -> &[Extent] {
        self.footprint.extents()
    }
}

/// Follows every request of a log in order. Its memory follows the open requests and the
/// undefined ranges.
#[derive(Debug, Default)]
pub struct DefinedBytes {
    only_races: bool,
    activity: RangeMap<Activity>,
    undefined: RangeMap<()>,
    /// Under a change that was too tangled to follow, and so undefined for good.
    abandoned: RangeMap<()>,
    /// Whatever started before this event may have met requests that the log lacks.
    blind_before: u64,
    open_resizes: u64,
    resized_before: u64,
}

impl DefinedBytes {
    /// One that only looks for races, which is faster, and calls no byte defined.
    pub fn only_races() -> Self {
        Self { only_races: true, ..Self::default() }
    }

    /// From event `number` on, nothing is known until it is written again.
    pub fn forget(&mut self, number: u64) {
        self.undefined.insert(Extent::ALL, ());
        self.blind_before = number;
    }

    /// These bytes may have changed at event `number`, also under the requests that are open.
    pub fn spoil(&mut self, number: u64, extent: Extent) {
        let unknown = self.start(number, &Op::Write(extent));
        self.complete(&unknown, number, Outcome::Failed, false);
    }

    /// Takes a start, which is event `number`.
    pub fn start(&mut self, number: u64, op: &Op<'_>) -> OpenRequest {
        let is_followed = !self.only_races || op.kind() != OpKind::Read;
        let footprint = if is_followed { Footprint::of(op) } else { Footprint::default() };
        let (mut open, mut races) =
            (OpenRequest { number, kind: op.kind(), footprint, races: false }, false);
        self.open_resizes += u64::from(open.kind == OpKind::Resize);
        let is_tangled = |&extent: &Extent| {
            let mut runs = self.activity.overlapping(extent).zip(0..);
            runs.any(|((_, at), count)| count.max(at.changes + at.reads) >= MAX_MET)
        };
        if !self.activity.is_empty() && open.extents().iter().any(is_tangled) {
            if open.kind.is_change() {
                races = open
                    .extents()
                    .iter()
                    .flat_map(|&extent| self.activity.overlapping(extent))
                    .any(|(_, at)| at.changes > 0);
                open.extents().iter().for_each(|&extent| self.abandoned.insert(extent, ()));
            }
            open.footprint = Footprint::default();
        }
        for &extent in open.extents() {
            self.activity.update(extent, |_, old| {
                let mut activity = old.copied().unwrap_or_default();
                if open.kind == OpKind::Read {
                    activity.reads += 1;
                } else {
                    activity.raced = activity.changes > 0;
                    activity.changes += 1;
                    races |= activity.raced;
                }
                Some(activity)
            });
        }
        OpenRequest { races, ..open }
    }

    /// Ends a request with its completion, event `number`. A change defines its bytes only if the
    /// caller `knows_bytes` that it wrote, and a discard never does.
    pub fn complete(
        &mut self,
        open: &OpenRequest,
        number: u64,
        outcome: Outcome,
        knows_bytes: bool,
    ) {
        let defines =
            knows_bytes && open.kind != OpKind::Discard && open.number >= self.blind_before;
        if open.kind == OpKind::Resize {
            (self.open_resizes, self.resized_before) = (self.open_resizes - 1, number);
        }
        let alters = !self.only_races && open.kind.is_change();
        for &extent in open.extents() {
            match outcome.moved(extent) {
                _ if !alters => {}
                Some(moved) if defines => self.undefined.remove(moved),
                _ => self.undefined.insert(extent, ()),
            }
            self.activity.update(extent, |run, old| {
                let mut activity = *old?;
                if open.kind == OpKind::Read {
                    activity.reads -= 1;
                } else {
                    if activity.raced && alters {
                        self.undefined.insert(run, ());
                    }
                    activity.changes -= 1;
                    activity.raced &= activity.changes > 0;
                    activity.changed_before = number;
                }
                (activity.changes > 0 || activity.reads > 0).then_some(activity)
            });
        }
    }

    /// Whether the disk's size may have changed while this open request ran.
    pub fn met_resize(&self, open: &OpenRequest) -> bool {
        self.open_resizes > 0 || self.resized_before > open.number
    }

    /// The runs of `extent` that are defined and that no change has touched while `read` was open.
    pub fn defined_for(&self, read: &OpenRequest, extent: Extent) -> Vec<Extent> {
        if read.number < self.blind_before || read.extents().is_empty() {
            return Vec::new();
        }
        self.defined_since(read.number, extent)
    }

    /// The runs of `extent` that are defined now, in disk order and not touching each other.
    pub fn defined_now(&self, extent: Extent) -> Vec<Extent> {
        self.defined_since(u64::MAX, extent)
    }

    fn defined_since(&self, number: u64, extent: Extent) -> Vec<Extent> {
        let mut runs: Vec<Extent> = Vec::new();
        let is_calm = |at: &Activity| at.changes == 0 && at.changed_before <= number;
        for (calm, _) in
            self.activity.cover(extent).filter(|(_, at)| !self.only_races && at.is_none_or(is_calm))
        {
            let defined = holes(&self.undefined, calm).flat_map(|run| holes(&self.abandoned, run));
            defined.for_each(|run| run.append_to(&mut runs));
        }
        runs
    }
}

fn holes(map: &RangeMap<()>, extent: Extent) -> impl Iterator<Item = Extent> {
    map.cover(extent).filter(|(_, value)| value.is_none()).map(|(run, _)| run)
}
