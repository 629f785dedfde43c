//! Lists a state for every image of a crash point, if there are few enough.

use std::collections::HashSet;
use std::ops::Range;

use super::hash;
use super::point::{CrashPoint, State, Unit};
use super::settings::Tear;

/// Some changes in the order in which they apply, and the runs of pieces that they lose.
#[derive(Clone, Default)]
struct Path {
    order: Vec<usize>,
    losses: Vec<Range<usize>>,
}

impl Path {
    fn set(&self, lost: &mut [bool], is_lost: bool) {
        self.losses.iter().for_each(|run| lost[run.clone()].fill(is_lost));
    }
}

struct Lister<'a> {
    point: &'a CrashPoint,
    tear: Tear,
    max_states: usize,
    /// Many paths can lead to few images, so the effort has a bound of its own.
    paths_left: usize,
    states: Vec<(State, u64)>,
    hashes: HashSet<u64>,
}

/// Each state comes with its hash, and those that lose least come first.
pub(super) fn list(point: &CrashPoint, tear: Tear, max_states: usize) -> Option<Vec<(State, u64)>> {
    let paths_left = max_states.saturating_mul(256).saturating_add(1 << 16);
    let (states, hashes) = Default::default();
    let mut lister = Lister { point, tear, max_states, paths_left, states, hashes };
    lister.list()?;
    let mut states = lister.states;
    states.sort_by_cached_key(|(state, _)| state.lost.iter().filter(|&&lost| lost).count());
    Some(states)
}

impl Lister<'_> {
    fn list(&mut self) -> Option<()> {
        let (point, tear) = (self.point, self.tear);
        let everyone: Vec<usize> = (0..point.changes.len()).collect();
        let losses = |change: usize| {
            let bits = point.bits[change].clone();
            let stride = if tear == Tear::None { bits.len().max(1) } else { 1 };
            (bits.start..=bits.end).rev().step_by(stride).map(|first| first..bits.end).collect()
        };
        let state_of = |path: &Path| {
            let mut state = State { order: path.order.clone(), ..point.uniform(false) };
            path.set(&mut state.lost, true);
            state
        };
        if tear == Tear::None || (tear == Tear::Prefix && !point.has_race(&everyone)) {
            let paths = self.walk(&everyone, &[], losses, |path| point.hash(&state_of(path)))?;
            return paths.iter().try_for_each(|path| self.add(state_of(path)));
        }
        // Units are independent once the steps are settled, and for prefixes the pieces too.
        let name = |path: &Path| {
            let steps = path.order.iter().filter(|&&change| !point.changes[change].is_overwrite());
            let sum = path.losses.iter().fold(0, |sum, run| sum ^ hash::pair(run.start as u64, 0));
            steps.fold(sum, |sum, &change| hash::pair(sum, change as u64))
        };
        let unit_changes = if tear == Tear::Any { &point.steps } else { &everyone };
        for path in self.walk(unit_changes, &[], losses, name)? {
            let mut state = State { order: everyone.clone(), ..state_of(&path) };
            let steps = path.order.iter().filter(|&&change| !point.changes[change].is_overwrite());
            point.steps.iter().zip(steps).for_each(|(&place, &step)| state.order[place] = step);
            self.combine_units(state)?;
        }
        Some(())
    }

    /// Adds every combination of the contents that each unit can have.
    fn combine_units(&mut self, mut state: State) -> Option<()> {
        let point = self.point;
        let (mut open, mut count) = (Vec::new(), 1usize);
        let steps: Vec<usize> = point.steps.iter().map(|&place| state.order[place]).collect();
        let is_reordered = !steps.is_sorted();
        let apply = |state: &mut State, unit: usize, path: &Path| {
            path.set(&mut state.lost, true);
            if is_reordered || !path.order.is_sorted() {
                state.unit_orders.insert(unit, path.order.clone());
            }
        };
        for (index, unit) in point.units.iter().enumerate() {
            let contents = self.contents(unit, &steps, &mut state.lost)?;
            count = count.checked_mul(contents.len()).filter(|count| *count <= self.max_states)?;
            match &contents[..] {
                [only] => apply(&mut state, index, only),
                _ => open.push((index, contents)),
            }
        }
        (0..count).try_for_each(|mut number| {
            let mut state = state.clone();
            for (unit, contents) in &open {
                apply(&mut state, *unit, &contents[number % contents.len()]);
                number /= contents.len();
            }
            self.add(state)
        })
    }

    fn contents(&mut self, unit: &Unit, steps: &[usize], lost: &mut [bool]) -> Option<Vec<Path>> {
        let (point, tear) = (self.point, self.tear);
        let (unit_changes, pieces) = (point.changes_at(unit), point.pieces_of(unit));
        let losses = |change: usize| {
            let piece = pieces.iter().find(|piece| piece.change == change && tear == Tear::Any);
            let loss = piece.and_then(|piece| piece.bit).map(|bit| bit..bit + 1);
            std::iter::once(0..0).chain(loss).collect()
        };
        let steps = if unit_changes.len() > pieces.len() { steps } else { &[] };
        self.walk(&unit_changes, steps, losses, |path| {
            path.set(lost, true);
            let sum = point.unit_sum_in(unit, &path.order, lost);
            path.set(lost, false);
            sum
        })
    }

    /// Takes the changes of `unit_changes` one at a time, in every order allowed and with each of their
    /// `losses`. Those in `chain` keep that order. Paths over the same changes with the same
    /// `outcome` have the same future, so only one of them is followed.
    fn walk(
        &mut self,
        unit_changes: &[usize],
        chain: &[usize],
        losses: impl Fn(usize) -> Vec<Range<usize>>,
        mut outcome: impl FnMut(&Path) -> u64,
    ) -> Option<Vec<Path>> {
        let max_paths = self.max_states.saturating_mul(4).saturating_add(1024);
        // Each path goes with the changes that it has yet to take.
        let mut paths = vec![(Path::default(), unit_changes.to_vec())];
        for _ in unit_changes {
            let (mut longer, mut known) = (Vec::new(), HashSet::new());
            for (path, rest) in &paths {
                for change in self.next_changes(rest, chain) {
                    let rest: Vec<_> =
                        rest.iter().copied().filter(|&other| other != change).collect();
                    let place = rest.iter().fold(0, |sum, &other| hash::pair(sum, other as u64));
                    for loss in losses(change) {
                        self.paths_left =
                            self.paths_left.checked_sub(1 + unit_changes.len() / 64)?;
                        let mut path = path.clone();
                        path.order.push(change);
                        path.losses.extend((!loss.is_empty()).then_some(loss));
                        if known.insert((place, outcome(&path))) {
                            longer.push((path, rest.clone()));
                        }
                        if longer.len() > max_paths {
                            return None;
                        }
                    }
                }
            }
            paths = longer;
        }
        Some(paths.into_iter().map(|path| path.0).collect())
    }

    /// Which of `rest`, a list in start order that is not empty, need to be tried next.
    fn next_changes(&self, rest: &[usize], chain: &[usize]) -> Vec<usize> {
        let changes = &self.point.changes;
        let first = &changes[rest[0]];
        let early =
            &rest[..rest.partition_point(|&change| changes[change].started < first.completed)];
        if !early[1..].iter().any(|&other| first.races(&changes[other])) {
            return vec![rest[0]];
        }
        let next_link = chain.iter().find(|link| rest.binary_search(link).is_ok());
        let is_free = |change: &usize| {
            (changes[*change].is_overwrite() || next_link.is_none_or(|link| link == change))
                && !early.iter().any(|&other| changes[other].precedes(&changes[*change]))
        };
        early.iter().copied().filter(is_free).collect()
    }

    fn add(&mut self, mut state: State) -> Option<()> {
        self.paths_left = self.paths_left.checked_sub(1)?;
        if state.order.is_sorted() {
            state.order = Vec::new();
        }
        let hash = self.point.hash(&state);
        if self.hashes.insert(hash) {
            self.states.push((state, hash));
        }
        (self.states.len() <= self.max_states).then_some(())
    }
}
