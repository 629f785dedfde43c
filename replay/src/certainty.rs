//! Which bytes of the disk a recording leaves beyond doubt.

use iolog::{Extent, Op, OpKind, RangeMap};

/// A request that meets more runs of activity than this is not followed, or time would be quadratic.
const MOST_RUNS: usize = 512;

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

/// An open request.
#[derive(Debug)]
pub(crate) struct Open {
    number: u64,
    kind: OpKind,
    extents: Extents,
}

/// Only a discard needs more than one, and they do not overlap.
#[derive(Debug)]
enum Extents {
    One(Extent),
    Many(Box<[Extent]>),
}

impl Open {
    fn extents(&self) -> &[Extent] {
        match &self.extents {
            Extents::One(extent) => std::slice::from_ref(extent),
            Extents::Many(extents) => extents,
        }
    }
}

/// What a completed change left on the disk.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Effect {
    /// This many leading bytes hold what it says, and the rest are as they were.
    Known {
        length_bytes: u64,
    },
    Unknown,
}

/// Follows every request of a log in order. Its memory follows the open requests and the
/// undefined ranges.
#[derive(Debug)]
pub(crate) struct Certainty {
    /// When nothing will be judged, only races are looked for.
    judging: bool,
    activity: RangeMap<Activity>,
    undefined: RangeMap<()>,
    /// Under a change that was too tangled to follow, and so undefined for good.
    abandoned: RangeMap<()>,
    /// Whatever started before this event may have met requests that the log lacks.
    blind_before: u64,
    open_resizes: u64,
    resized_before: u64,
}

impl Certainty {
    pub(crate) fn new(judging: bool) -> Self {
        let (activity, undefined, abandoned) = Default::default();
        Self {
            judging,
            activity,
            undefined,
            abandoned,
            blind_before: 0,
            open_resizes: 0,
            resized_before: 0,
        }
    }

    /// From event `number` on, nothing is known until it is written again.
    pub(crate) fn forget(&mut self, number: u64) {
        self.undefined.insert(Extent::ALL, ());
        self.blind_before = number;
    }

    /// Also tells whether it is a change that races with another.
    pub(crate) fn start(&mut self, number: u64, op: &Op<'_>) -> (Open, bool) {
        let extents = match *op {
            Op::Read(_) if !self.judging => Extents::One(Extent::default()),
            Op::Flush => Extents::One(Extent::default()),
            Op::Read(extent) | Op::Write(extent) | Op::WriteZeroes { extent, .. } => {
                Extents::One(extent)
            }
            // It drops what lies past the new end, which reads as zeros if the disk grows again.
            Op::Resize { size_bytes } => Extents::One(Extent::between(size_bytes, u64::MAX)),
            Op::Discard(ranges) => {
                let mut merged = RangeMap::new();
                ranges.iter().for_each(|&range| merged.insert(range, ()));
                Extents::Many(merged.iter().map(|run| run.0).collect())
            }
        };
        let (mut open, mut races) = (Open { number, kind: op.kind(), extents }, false);
        self.open_resizes += u64::from(open.kind == OpKind::Resize);
        let is_tangled =
            |&extent: &Extent| self.activity.overlapping(extent).nth(MOST_RUNS).is_some();
        if !self.activity.is_empty() && open.extents().iter().any(is_tangled) {
            if open.kind.is_change() {
                races = open
                    .extents()
                    .iter()
                    .flat_map(|&extent| self.activity.overlapping(extent))
                    .any(|(_, at)| at.changes > 0);
                open.extents().iter().for_each(|&extent| self.abandoned.insert(extent, ()));
            }
            open.extents = Extents::Many(Box::default());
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
        (open, races)
    }

    /// Ends a request with its completion, event `number`. `effect` matters only for a change.
    pub(crate) fn complete(&mut self, open: &Open, number: u64, effect: Effect) {
        if open.kind == OpKind::Resize {
            (self.open_resizes, self.resized_before) = (self.open_resizes - 1, number);
        }
        let alters = self.judging && open.kind.is_change();
        for &extent in open.extents() {
            match effect {
                _ if !alters => {}
                Effect::Known { length_bytes } if open.number >= self.blind_before => {
                    self.undefined.remove(Extent::new(
                        extent.offset_bytes,
                        length_bytes.min(extent.length_bytes),
                    ));
                }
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
    pub(crate) fn met_resize(&self, open: &Open) -> bool {
        self.open_resizes > 0 || self.resized_before > open.number
    }

    /// The runs of `extent` that are defined and that no change has touched while `read` was open.
    pub(crate) fn defined_for(&self, read: &Open, extent: Extent) -> Vec<Extent> {
        if read.number < self.blind_before || read.extents().is_empty() {
            return Vec::new();
        }
        self.defined_since(read.number, extent)
    }

    /// The runs of `extent` that are defined now, in disk order and not touching each other.
    pub(crate) fn defined_now(&self, extent: Extent) -> Vec<Extent> {
        self.defined_since(u64::MAX, extent)
    }

    fn defined_since(&self, number: u64, extent: Extent) -> Vec<Extent> {
        let mut runs: Vec<Extent> = Vec::new();
        let is_calm = |at: &Activity| at.changes == 0 && at.changed_before <= number;
        for (calm, _) in
            self.activity.cover(extent).filter(|(_, at)| self.judging && at.is_none_or(is_calm))
        {
            for run in holes(&self.undefined, calm).flat_map(|run| holes(&self.abandoned, run)) {
                match runs.last_mut() {
                    Some(last) if last.end_bytes() == run.offset_bytes => {
                        last.length_bytes += run.length_bytes
                    }
                    _ => runs.push(run),
                }
            }
        }
        runs
    }
}

fn holes(map: &RangeMap<()>, extent: Extent) -> impl Iterator<Item = Extent> {
    map.cover(extent).filter(|(_, value)| value.is_none()).map(|(run, _)| run)
}
