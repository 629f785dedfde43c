//! The likeliest states of a scene that has too many to try them all.

use std::ops::{ControlFlow, Range};

use super::hash;
use super::scene::{Scene, State};
use super::settings::Tear;
use crate::dice::Dice;

/// Larger requests are torn last, or their prefixes would crowd out every suffix.
const SMALL_REQUEST_PIECES: usize = 128;

/// Offers states, some of them more than once, until `offer` has had enough.
pub(super) fn offer_likeliest(
    scene: &Scene,
    tear: Tear,
    seed: u64,
    mut offer: impl FnMut(State) -> ControlFlow<()>,
) -> ControlFlow<()> {
    // The pieces in `run` have the other fate.
    let all_but = |is_lost: bool, run: Range<usize>| {
        let mut state = scene.uniform(is_lost);
        state.lost[run].fill(!is_lost);
        state
    };
    offer(scene.uniform(false))?;
    offer(scene.uniform(true))?;
    let mut requests: Vec<_> = scene.at_risk().map(|item| scene.bits[item].clone()).collect();
    requests.iter().try_for_each(|bits| offer(all_but(false, bits.clone())))?;
    for bits in &requests {
        let mut state = all_but(true, bits.clone());
        if !scene.steps.is_empty() {
            offer(state.clone())?;
            // Without the growth, a write into the new part would never show.
            scene.steps.iter().for_each(|&step| state.lost[scene.bits[step].clone()].fill(false));
        }
        offer(state)?;
    }
    // A request that changes little is often a header, and is quickly gone through.
    requests.sort_by_key(Range::len);
    let directions = match tear {
        Tear::Any => &[true, false][..],
        Tear::Prefix => &[true],
        Tear::None => &[],
    };
    let (small, large) =
        requests.split_at(requests.partition_point(|bits| bits.len() <= SMALL_REQUEST_PIECES));
    let rounds = [small, large].map(|some| directions.iter().map(move |&way| (some, way)));
    for (requests, keeps_head) in rounds.into_iter().flatten() {
        for bits in requests {
            for at in bits.start + 1..bits.end {
                let (head, tail) = (bits.start..at, at..bits.end);
                let (kept, lost) = if keeps_head { (head, tail) } else { (tail, head) };
                offer(all_but(false, lost))?;
                offer(all_but(true, kept))?;
            }
        }
    }
    let mut dice = Dice::new(hash::pair(seed, scene.events));
    loop {
        offer(random(scene, dice.below(1 << 32) << 2 | tear as u64))?;
    }
}

/// The state that `seed` names. Its two low bits are the [`Tear`].
pub(super) fn random(scene: &Scene, seed: u64) -> State {
    let (mut dice, tear) = (Dice::new(seed), seed & 3);
    let mut state = State { seed: Some(seed), ..scene.uniform(false) };
    // The odds vary, or nearly every state would lose about half of everything.
    let (loss_odds, tear_odds) = (1 + dice.below(7), dice.below(5));
    for item in scene.at_risk() {
        let lost = &mut state.lost[scene.bits[item].clone()];
        if tear == Tear::None as u64 || dice.below(4) >= tear_odds {
            lost.fill(dice.below(8) < loss_odds);
        } else if tear == Tear::Prefix as u64 {
            let kept = dice.below(lost.len() as u64 + 1) as usize;
            lost[kept..].fill(true);
        } else {
            lost.fill_with(|| dice.below(8) < loss_odds);
        }
    }
    let items = &scene.items;
    let overlap_in_time = items.windows(2).any(|pair| !pair[0].precedes(&pair[1]));
    if overlap_in_time && dice.below(2) == 0 {
        shuffle(scene, &mut dice, tear != Tear::None as u64, &mut state);
    }
    state
}

/// Lets each item take effect at some moment between its start and its completion.
fn shuffle(scene: &Scene, dice: &mut Dice, by_unit: bool, state: &mut State) {
    let items = &scene.items;
    let mut draw = |index: usize, moments: &[(u64, u64)]| {
        let item = &items[index];
        let length = item.completed.min(scene.events) - item.started;
        let moment = (item.started + dice.below(length), dice.below(u64::MAX));
        let growth = index.checked_sub(1).filter(|&other| items[other].started == item.started);
        growth.map_or(moment, |growth| moment.max(moments[growth]))
    };
    let mut moments = Vec::new();
    for index in 0..items.len() {
        moments.push(draw(index, &moments));
    }
    state.order = (0..items.len()).collect();
    state.order.sort_by_key(|&item| moments[item]);
    for (index, unit) in scene.units.iter().enumerate().filter(|_| by_unit) {
        if unit.pieces.len() == 1 && unit.extent.fits(scene.floor_bytes) {
            continue;
        }
        let mut cast = scene.cast_of(unit);
        if scene.has_race(&cast) {
            for piece in scene.pieces_of(unit) {
                moments[piece.item] = draw(piece.item, &moments);
            }
            cast.sort_by_key(|&item| moments[item]);
            state.unit_orders.insert(index, cast);
        }
    }
}
