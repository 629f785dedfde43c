//! Shrinks a failing state to what makes it fail, and groups the states that have one cause.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use iolog::{Extent, OpKind, Result};

use super::checker::{CheckRunner, Fault, Verdict};
use super::image::CrashState;
use super::pending::PendingChange;
use super::point::State;
use super::report::Cause;
use super::settings::Tear;

/// Shrinking is slow, and a longer list helps nobody.
const MAX_CAUSES: usize = 20;
/// Past that, a state is still listed if the checker says something new of it.
const MAX_VERDICTS: usize = 100;
/// The most tries that go into narrowing one request, or into dropping orders.
const MAX_DETAIL_TRIES: usize = 64;

/// What a request is known by from one commit to the next.
type Shape = (OpKind, Extent);

fn shape_of(change: &PendingChange) -> Shape {
    if change.is_overwrite() {
        (change.op, change.span)
    } else {
        (OpKind::Resize, Extent::default())
    }
}

fn damaged(case: &CrashState) -> Vec<usize> {
    let point = &case.point;
    point
        .at_risk()
        .filter(|&change| case.state.lost[point.bits[change].clone()].contains(&true))
        .collect()
}

fn shapes(case: &CrashState) -> BTreeSet<Shape> {
    damaged(case).into_iter().map(|change| shape_of(&case.point.changes[change])).collect()
}

struct Group {
    gist: u64,
    depth: u32,
    shapes: BTreeSet<Shape>,
    cause: Cause,
}

#[derive(Default)]
pub(super) struct Causes(Vec<Group>);

impl Causes {
    pub(super) fn add(
        &mut self,
        case: &Arc<CrashState>,
        fault: Arc<Fault>,
        tear: Tear,
        runner: &mut CheckRunner<'_>,
    ) -> Result<()> {
        let (gist, depth, lost) = (fault.gist, case.depth(), shapes(case));
        let mut trial = Trial { case: Arc::clone(case), fault, runner };
        let is_new = self.0.iter().all(|group| group.gist != gist);
        let has_room = self.0.len() < if is_new { MAX_VERDICTS } else { MAX_CAUSES };
        let mut kin: Vec<_> =
            self.0.iter_mut().filter(|group| group.gist == gist && group.depth == depth).collect();
        for group in kin.iter_mut().filter(|group| group.shapes.is_subset(&lost)) {
            let mut others = damaged(case);
            others.retain(|&change| !group.shapes.contains(&shape_of(&case.point.changes[change])));
            if trial.restore(&others)? {
                group.cause.states += 1;
                return Ok(());
            }
        }
        if !has_room {
            return Ok(());
        }
        trial.fewest_requests()?;
        let mut joins = |case: &CrashState| {
            let shapes = shapes(case);
            kin.iter_mut()
                .find(|group| group.shapes == shapes)
                .map(|group| group.cause.states += 1)
                .is_some()
        };
        if joins(&trial.case) {
            return Ok(());
        }
        trial.fewest_orders()?;
        for change in damaged(&trial.case) {
            trial.simplest_tear(case.point.bits[change].clone(), tear)?;
        }
        // A simpler tear can make another loss needless.
        trial.fewest_requests()?;
        if !joins(&trial.case) {
            let shapes = shapes(&trial.case);
            self.0.push(Group { gist, depth, shapes, cause: Cause::new(trial.case, &trial.fault) });
        }
        Ok(())
    }

    pub(super) fn into_list(self) -> Vec<Cause> {
        self.0.into_iter().map(|group| group.cause).collect()
    }
}

/// The simplest state so far that fails in the same way.
struct Trial<'a, 'b> {
    case: Arc<CrashState>,
    fault: Arc<Fault>,
    runner: &'a mut CheckRunner<'b>,
}

impl Trial<'_, '_> {
    /// Keeps the change if the state still fails.
    fn attempt(&mut self, edit: impl FnOnce(&mut State)) -> Result<bool> {
        let mut state = State { seed: None, ..self.case.state.clone() };
        edit(&mut state);
        let case = Arc::new(self.case.with(state));
        match self.runner.verdict(&case)? {
            Verdict::Failed(fault) if fault.gist == self.fault.gist => {
                (self.case, self.fault) = (case, fault);
                Ok(true)
            }
            _ => Ok(false),
        }
    }

    fn restore(&mut self, changes: &[usize]) -> Result<bool> {
        let point = Arc::clone(&self.case.point);
        self.attempt(|state| {
            changes.iter().for_each(|&change| state.lost[point.bits[change].clone()].fill(false));
        })
    }

    /// Ends when no single request can be given back.
    fn fewest_requests(&mut self) -> Result<()> {
        self.attempt(|state| (state.order, state.unit_orders) = Default::default())?;
        let mut length = damaged(&self.case).len();
        while length > 0 {
            let mut has_shrunk = false;
            for changes in damaged(&self.case).chunks(length) {
                has_shrunk |= self.restore(changes)?;
            }
            length = if length == 1 { usize::from(has_shrunk) } else { length.div_ceil(2) };
        }
        Ok(())
    }

    fn fewest_orders(&mut self) -> Result<()> {
        // Under another order of the steps, a unit's own order may be all that keeps it lawful.
        let state = &self.case.state;
        let units = state.unit_orders.keys().copied().filter(|_| state.order.is_empty());
        for unit in units.take(MAX_DETAIL_TRIES).collect::<Vec<_>>() {
            self.attempt(|state| drop(state.unit_orders.remove(&unit)))?;
        }
        Ok(())
    }

    /// Loses a request whole if that will do, and otherwise as little of it as can be found.
    fn simplest_tear(&mut self, bits: Range<usize>, tear: Tear) -> Result<()> {
        if self.attempt(|state| state.lost[bits.clone()].fill(true))? {
            return Ok(());
        }
        let (mut length, mut tries) = (bits.len(), 0);
        while length > 1 {
            length = length.div_ceil(2);
            let lost: Vec<_> = bits.clone().filter(|&bit| self.case.state.lost[bit]).collect();
            for run in lost.chunks(length).take(MAX_DETAIL_TRIES - tries) {
                tries += 1;
                let still_fails =
                    self.attempt(|state| run.iter().for_each(|&bit| state.lost[bit] = false))?;
                if !still_fails && tear == Tear::Prefix {
                    break;
                }
            }
        }
        Ok(())
    }
}
