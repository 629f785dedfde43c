//! Which requests of a long log are kept whole.

use std::collections::{BTreeMap, HashSet};

use iolog::Result;

use super::digest::Kept;
use super::rows::{Rows, widen};

/// Stretches are made of runs of so many events, so that one which matters has its neighbours.
const RUN_EVENTS: u64 = 512;
const MAX_RUNS: usize = 96;
/// Of a request that is in flight for longer, only the beginning has them.
const MAX_RUNS_EACH: usize = 8;

/// A part of the log's time.
struct Stretch {
    span: [u64; 2],
    /// How many more requests it may take. A coarse clock can put any number in it.
    room: u64,
    is_whole: bool,
}

/// Keeps the slowest requests, those in `findings`, and all in flight during some stretches around them, which it returns.
pub(super) fn keep(
    rows: &mut Rows,
    findings: &[Vec<u64>],
    kept: &mut Kept,
) -> Result<Vec<[u64; 2]>> {
    let slowest = rows.slowest.iter().map(|[first, _]| first);
    let matters: HashSet<u64> = findings.iter().flatten().chain(slowest).copied().collect();
    let mut runs = choose_runs(rows, findings);
    while let Some(row) = rows.next()? {
        if matters.contains(&row.event) {
            kept.add(&row, &rows.names)?;
        }
        if let Some([at, _]) = rows.span_of(&row) {
            runs.entry(row.event / RUN_EVENTS).and_modify(|span| widen(span, [at, at]));
        }
    }
    let mut stretches = join(&runs);
    rows.rewind()?;
    while let Some(row) = rows.next()? {
        let Some([from, to]) = rows.span_of(&row).filter(|_| !matters.contains(&row.event)) else {
            continue;
        };
        let first = stretches.partition_point(|stretch| stretch.span[1] < from);
        let mut is_kept = false;
        for stretch in stretches[first..].iter_mut().take_while(|stretch| stretch.span[0] <= to) {
            stretch.is_whole &= stretch.room > 0 && !kept.is_full();
            stretch.room = stretch.room.saturating_sub(1);
            is_kept |= stretch.is_whole;
        }
        if is_kept {
            kept.add(&row, &rows.names)?;
        }
    }
    Ok(stretches
        .into_iter()
        .filter(|stretch| stretch.is_whole)
        .map(|stretch| stretch.span)
        .collect())
}

/// In order of time, and apart. Neighbouring runs leave no gap.
fn join(runs: &BTreeMap<u64, Option<[u64; 2]>>) -> Vec<Stretch> {
    let reaching_next = |(run, span): (&u64, &Option<[u64; 2]>)| {
        let ([from, to], next) = ((*span)?, runs.get(&(run + 1)).copied().flatten());
        Some([from, next.map_or(to, |[next_from, _]| to.max(next_from))])
    };
    let mut spans = Vec::from_iter(runs.iter().filter_map(reaching_next));
    spans.sort_unstable();
    let mut stretches: Vec<Stretch> = Vec::new();
    for span in spans {
        match stretches.last_mut().filter(|last| last.span[1] >= span[0]) {
            Some(last) => {
                (last.span[1], last.room) = (last.span[1].max(span[1]), last.room + 2 * RUN_EVENTS)
            }
            None => stretches.push(Stretch { span, room: 4 * RUN_EVENTS, is_whole: true }),
        }
    }
    stretches
}

/// Those around findings and the slowest requests, in turns, and then the first of the log.
fn choose_runs(rows: &Rows, findings: &[Vec<u64>]) -> BTreeMap<u64, Option<[u64; 2]>> {
    let of_findings = findings.iter().filter_map(|events| events.last()).map(|&event| [event; 2]);
    let mut ranked =
        Vec::from_iter(of_findings.enumerate().chain(rows.slowest.iter().copied().enumerate()));
    ranked.sort_by_key(|(rank, _)| *rank);
    let around = ranked.into_iter().flat_map(|(_, [first, last])| {
        (first.saturating_sub(RUN_EVENTS / 8) / RUN_EVENTS
            ..=last.saturating_add(RUN_EVENTS / 8) / RUN_EVENTS)
            .take(MAX_RUNS_EACH)
    });
    let mut runs = BTreeMap::new();
    for run in around.chain(rows.totals.events.unwrap_or_default()[0] / RUN_EVENTS..) {
        if runs.len() == MAX_RUNS {
            break;
        }
        runs.insert(run, None);
    }
    runs
}
