//! Tells from the rest of both logs what became of the bytes that differ, and joins them into findings.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use iolog::{Extent, OpKind, RangeMap, Result};

use super::content::{Agreement, Kept, SECTOR_BYTES, Writer};
use super::judge::{Acknowledgement, Judge, Mismatch};
use super::{Difference, DifferenceKind as Kind};
use crate::bytes::zero_digest;

/// Of the upper writes that have the same bytes, this many are tried as the source of a misplaced one.
const MAX_TRIES: usize = 8;
/// A message names this many requests.
const NAMED_REQUESTS: usize = 3;

/// The writes that have these bytes in this cell, oldest first.
type Holders = HashMap<(Extent, u64), Vec<Writer>>;

struct Fault<'a> {
    kind: Kind,
    extent: Extent,
    landed_at_bytes: u64,
    upper: Option<&'a Writer>,
    lower: Option<&'a Writer>,
    at: Option<Acknowledgement>,
}

pub(super) fn findings(judge: &Judge, mismatches: &[Mismatch]) -> Result<Vec<Difference>> {
    let asked =
        holders(judge, &judge.upper.writes, mismatches, |mismatch| mismatch.lower.as_ref())?;
    let arrived =
        holders(judge, &judge.lower.writes, mismatches, |mismatch| mismatch.upper.as_ref())?;
    let mut faults = Vec::new();
    for mismatch @ Mismatch { cell, upper, lower, at, .. } in mismatches {
        let (upper, mut lower) = (upper.as_ref(), lower.as_ref());
        let (was_asked, arrivals) = (
            !holding(judge, &asked, *cell, lower)?.is_empty(),
            holding(judge, &arrived, *cell, upper)?,
        );
        let is_before_upper = |lower: &Writer| {
            judge.is_one_log && upper.is_some_and(|upper| lower.number < upper.number)
        };
        let late = at.and_then(|at| {
            arrivals.get(arrivals.partition_point(|arrival| arrival.number < at.number))
        });
        let first_arrival = arrivals.get(arrivals.partition_point(is_before_upper));
        let kind = match lower {
            _ if mismatch.differing.is_none() => Kind::NotDurable,
            _ if upper.is_none() => Kind::Extra,
            Some(lower) if first_arrival.is_some_and(|arrival| arrival.number < lower.number) => {
                Kind::Extra
            }
            _ if late.is_some() => {
                lower = late;
                Kind::NotDurable
            }
            Some(lower)
                if !was_asked
                    && !is_before_upper(lower)
                    && !matches!(lower.kept, Kept::Anything) =>
            {
                Kind::Altered
            }
            _ => {
                lower = None;
                Kind::Missing
            }
        };
        let extent = mismatch
            .differing
            .filter(|_| matches!(kind, Kind::Altered | Kind::Extra))
            .unwrap_or(*cell);
        faults.push(Fault {
            kind,
            extent,
            landed_at_bytes: extent.offset_bytes,
            upper,
            lower,
            at: *at,
        });
    }
    let moves = find_moves(judge, &faults)?;
    // What a misplaced write left undone, and what it did instead, are no findings of their own.
    let mut explained = HashMap::<(bool, u64), RangeMap<()>>::new();
    for Fault { extent, landed_at_bytes, upper, lower, .. } in &moves {
        let landed = Extent::new(*landed_at_bytes, extent.length_bytes);
        for (is_upper, writer, run) in [(true, upper, *extent), (false, lower, landed)] {
            writer.inspect(|writer| {
                explained.entry((is_upper, writer.number)).or_default().insert(run, ())
            });
        }
    }
    let is_explained = |is_upper, writer: Option<&Writer>, extent| {
        writer
            .and_then(|writer| explained.get(&(is_upper, writer.number)))
            .is_some_and(|runs| runs.overlapping(extent).next().is_some())
    };
    let place = |fault: &Fault<'_>| (fault.upper.map(|upper| upper.number), fault.extent);
    let mut at_risk: HashSet<_> =
        faults.iter().filter(|fault| fault.kind == Kind::Missing).map(place).collect();
    faults.retain(|fault| match fault.kind {
        // Once for each write, however many flushes fail it.
        Kind::NotDurable => at_risk.insert(place(fault)),
        kind => {
            !is_explained(false, fault.lower, fault.extent)
                && (kind == Kind::Extra || !is_explained(true, fault.upper, fault.extent))
        }
    });
    Ok(join(judge, moves.iter().chain(&faults)))
}

/// Looks through `writes` for the bytes that one side of each mismatch has.
fn holders(
    judge: &Judge,
    writes: &[Writer],
    mismatches: &[Mismatch],
    side: fn(&Mismatch) -> Option<&Writer>,
) -> Result<Holders> {
    let (mut holders, mut cells) = (Holders::new(), BTreeSet::new());
    for mismatch in mismatches.iter().filter(|mismatch| mismatch.differing.is_some()) {
        if let Some(digest) = digest_of(judge, mismatch.cell, side(mismatch))? {
            holders.insert((mismatch.cell, digest), Vec::new());
            cells.insert(mismatch.cell);
        }
    }
    for write in writes.iter().filter(|write| !write.has_failed.get()) {
        for &cell in cells.range(
            Extent::new(write.extent.offset_bytes, 0)..Extent::new(write.extent.end_bytes(), 0),
        ) {
            let found = write
                .digest(&judge.spool, cell)?
                .and_then(|digest| holders.get_mut(&(cell, digest)));
            found.into_iter().for_each(|found| found.push(write.clone()));
        }
    }
    Ok(holders)
}

fn digest_of(judge: &Judge, cell: Extent, writer: Option<&Writer>) -> Result<Option<u64>> {
    writer.map_or(Ok(None), |writer| writer.digest(&judge.spool, cell))
}

fn holding<'a>(
    judge: &Judge,
    holders: &'a Holders,
    cell: Extent,
    writer: Option<&Writer>,
) -> Result<&'a [Writer]> {
    Ok(digest_of(judge, cell, writer)?
        .and_then(|digest| holders.get(&(cell, digest)))
        .map_or(&[], |found| found))
}

/// Pairs the lower writes that nobody asked for with upper ones that have the same bytes and never arrived.
fn find_moves<'a>(judge: &Judge, faults: &[Fault<'a>]) -> Result<Vec<Fault<'a>>> {
    let distinct = |kinds: [Kind; 2], side: fn(&Fault<'a>) -> Option<&'a Writer>| {
        let mut writers = Vec::from_iter(
            faults.iter().filter(|fault| kinds.contains(&fault.kind)).filter_map(side),
        );
        writers.sort_by_key(|writer| writer.number);
        writers.dedup();
        writers
    };
    let (lost, strays) = (
        distinct([Kind::Missing, Kind::Altered], |fault| fault.upper),
        distinct([Kind::Extra, Kind::Altered], |fault| fault.lower),
    );
    let block_bytes = lost
        .iter()
        .chain(&strays)
        .any(|writer| writer.has_digests())
        .then(|| judge.upper.block_bytes.max(judge.lower.block_bytes));
    // Data can have landed at any byte, so it is cut from the beginning of its write.
    let probes = |writer: &Writer| {
        let cells = match (&writer.kept, block_bytes) {
            (Kept::Digests { .. }, _) => Vec::from_iter(writer.cells(writer.extent)),
            (Kept::Data(_), _) => {
                let pieces = Extent::new(0, writer.extent.length_bytes)
                    .blocks(block_bytes.unwrap_or(SECTOR_BYTES));
                pieces
                    .map(|piece| {
                        Extent::new(
                            writer.extent.offset_bytes + piece.offset_bytes,
                            piece.length_bytes,
                        )
                    })
                    .collect()
            }
            _ => Vec::new(),
        };
        let probe = |cell: Extent| {
            Ok(writer
                .digest(&judge.spool, cell)?
                .filter(|&digest| digest != zero_digest(cell))
                .map(|digest| (cell.offset_bytes, digest)))
        };
        cells.into_iter().filter_map(|cell| probe(cell).transpose()).collect::<Result<Vec<_>>>()
    };
    let mut sources = HashMap::<u64, VecDeque<(&Writer, u64)>>::new();
    for &upper in lost.iter().filter(|_| !strays.is_empty()) {
        probes(upper)?.into_iter().for_each(|(at_bytes, digest)| {
            sources.entry(digest).or_default().push_back((upper, at_bytes))
        });
    }
    let (mut moves, mut used) = (Vec::new(), HashMap::<u64, RangeMap<()>>::new());
    for lower in strays {
        let mut done_until_bytes = 0;
        for (to_bytes, digest) in probes(lower)? {
            let Some(candidates) =
                sources.get_mut(&digest).filter(|_| to_bytes >= done_until_bytes)
            else {
                continue;
            };
            let is_used = |(upper, at_bytes): &mut (&Writer, u64)| {
                used.get(&upper.number).is_some_and(|runs| {
                    runs.overlapping(Extent::new(*at_bytes, 1)).next().is_some()
                })
            };
            while candidates.pop_front_if(is_used).is_some() {}
            for &(upper, from_bytes) in candidates.iter().take(MAX_TRIES) {
                let before_bytes = (from_bytes - upper.extent.offset_bytes)
                    .min(to_bytes - lower.extent.offset_bytes);
                let after_bytes = (upper.extent.end_bytes() - from_bytes)
                    .min(lower.extent.end_bytes() - to_bytes);
                let (extent, landed_at_bytes) = (
                    Extent::new(from_bytes - before_bytes, before_bytes + after_bytes),
                    to_bytes - before_bytes,
                );
                // One write must be all in the other, or a pattern that repeats would match itself.
                let mut is_moved = from_bytes != to_bytes
                    && extent.length_bytes
                        == upper.extent.length_bytes.min(lower.extent.length_bytes);
                if is_moved {
                    upper.compare(
                        &judge.spool,
                        extent,
                        (lower, landed_at_bytes),
                        |_, agreement| is_moved &= !matches!(agreement, Agreement::Differs(_)),
                    )?;
                }
                if is_moved {
                    used.entry(upper.number).or_default().insert(extent, ());
                    moves.push(Fault {
                        kind: Kind::Misplaced,
                        extent,
                        landed_at_bytes,
                        upper: Some(upper),
                        lower: Some(lower),
                        at: None,
                    });
                    done_until_bytes = landed_at_bytes + extent.length_bytes;
                    break;
                }
            }
        }
    }
    Ok(moves)
}

/// One finding for each upper write, stray lower write or early acknowledgement.
fn join<'a>(judge: &Judge, faults: impl Iterator<Item = &'a Fault<'a>>) -> Vec<Difference> {
    let (mut places, mut groups) = (HashMap::new(), Vec::<Vec<&Fault<'_>>>::new());
    for fault in faults {
        let number = |writer: Option<&Writer>| writer.map(|writer| writer.number);
        let cause = match (fault.kind, fault.at) {
            (Kind::Extra, _) => number(fault.lower),
            (Kind::NotDurable, Some(at)) => Some(at.number),
            _ => number(fault.upper),
        };
        let key =
            (fault.kind, cause, fault.landed_at_bytes.wrapping_sub(fault.extent.offset_bytes));
        let place = *places.entry(key).or_insert(groups.len());
        groups.resize(groups.len().max(place + 1), Vec::new());
        groups[place].push(fault);
    }
    groups.iter().map(|faults| finding(judge, faults)).collect()
}

fn finding(judge: &Judge, faults: &[&Fault<'_>]) -> Difference {
    let ids = |side: fn(&Fault<'_>) -> Option<u64>| {
        Vec::from_iter(BTreeSet::from_iter(faults.iter().filter_map(|fault| side(fault))))
    };
    let (mut requests, other_requests) = (
        ids(|fault| fault.upper.map(|upper| upper.id)),
        ids(|fault| fault.lower.map(|lower| lower.id)),
    );
    let first = faults.iter().min_by_key(|fault| fault.extent.offset_bytes).unwrap_or(&faults[0]);
    let length_bytes = faults.iter().map(|fault| fault.extent.end_bytes()).max().unwrap_or(0)
        - first.extent.offset_bytes;
    let other_offset_bytes = first.landed_at_bytes.saturating_sub(judge.lower.shift_bytes);
    let offset_bytes = if first.kind == Kind::Extra {
        other_offset_bytes
    } else {
        first.extent.offset_bytes - judge.upper.shift_bytes
    };
    let (extent, upper, lower) =
        (Extent::new(offset_bytes, length_bytes), named(&requests), named(&other_requests));
    let message = match (first.kind, first.at) {
        (Kind::Missing, _)
            if first
                .upper
                .is_some_and(|upper| !judge.upper.durability.is_durable(upper.promise.get())) =>
        {
            format!(
                "upper {upper} never arrived at {extent}; no flush covered it, so a cache may still have held it"
            )
        }
        (Kind::Missing, _) => format!("upper {upper} never arrived at {extent}"),
        (Kind::Extra, _) if requests.is_empty() => {
            format!("lower {lower} changed {extent}, which nobody asked for")
        }
        (Kind::Extra, _) => {
            format!("lower {lower} changed {extent}, where upper {upper} had arrived")
        }
        (Kind::Altered, _) => {
            format!("upper {upper} arrived as lower {lower} with other bytes at {extent}")
        }
        (Kind::Misplaced, _) => format!(
            "upper {upper} for {extent} landed at {other_offset_bytes} as lower {lower}{}",
            cause(offset_bytes, other_offset_bytes)
        ),
        (Kind::NotDurable, Some(Acknowledgement { id, number, op: OpKind::Flush })) => {
            requests.push(id);
            format!(
                "upper flush #{id} was acknowledged at event {number}, before upper {upper} had become durable within {extent}"
            )
        }
        (Kind::NotDurable, Some(at)) => format!(
            "upper {upper} had FUA, and was acknowledged at event {} before {extent} was durable",
            at.number
        ),
        (Kind::NotDurable, None) => {
            format!("upper {upper} was promised to be durable, but {extent} is not")
        }
    };
    Difference {
        kind: first.kind,
        requests,
        other_requests,
        offset_bytes,
        length_bytes,
        other_offset_bytes,
        message,
    }
}

fn named(ids: &[u64]) -> String {
    let shown =
        Vec::from_iter(ids.iter().take(NAMED_REQUESTS).map(|id| format!("#{id}"))).join(", ");
    match ids.len().saturating_sub(NAMED_REQUESTS) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// The usual mistakes that turn one offset into the other.
fn cause(asked_bytes: u64, landed_bytes: u64) -> String {
    let (low, high) = (asked_bytes.min(landed_bytes), asked_bytes.max(landed_bytes));
    match [8, 512, 4096].into_iter().find(|&factor| low.checked_mul(factor) == Some(high)) {
        _ if landed_bytes == asked_bytes % (1 << 32) => {
            "; the offset was cut to 32 bits".to_owned()
        }
        _ if landed_bytes == asked_bytes % (SECTOR_BYTES << 32) => {
            "; the sector number was cut to 32 bits".to_owned()
        }
        Some(factor) => format!("; one is {factor} times the other, so two units were mixed up"),
        None => String::new(),
    }
}

/// If several writes are misplaced and all by as much, the layer may be meant to do that.
pub(super) fn common_shift(findings: &[Difference]) -> Option<String> {
    let misplaced = findings.iter().filter(|finding| finding.kind == Kind::Misplaced);
    let shifts =
        Vec::from_iter(misplaced.map(|finding| {
            i128::from(finding.other_offset_bytes) - i128::from(finding.offset_bytes)
        }));
    let shift = shifts.get(1).filter(|&second| shifts.iter().all(|shift| shift == second))?;
    Some(format!(
        "every misplaced write moved by {shift} bytes; if the layer is meant to do that, give it as the shift"
    ))
}
