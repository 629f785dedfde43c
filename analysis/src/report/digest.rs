//! What a page can hold of a log's requests: all of them, or sums and the ones that matter most.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use base64::prelude::{BASE64_STANDARD, Engine};
use iolog::Result;
use serde_json::{Value, json};

use super::rows::{Name, Row, Rows, put};

/// With the sums, two logs then stay under 10 MB.
const MAX_ROW_BYTES: u64 = 2 << 20;
/// So many places, and so many processes, have sums of their own.
const MAX_OWN_SUMS: usize = 20;
const OFFSET_BANDS: u64 = 64;
const NAME_BYTES: usize = 300;

/// A bin, a place, an operation, a process and a band of offsets.
type Key = [u64; 5];

/// Sums in bins that widen until there are few enough.
struct Sums<const N: usize> {
    cells: HashMap<Key, [u64; N]>,
    max_cells: usize,
    /// A bin is two to this power wide.
    shift: u32,
    max_shift: u32,
    /// So many of a cell's numbers are added up. Of the rest, the highest is kept.
    added_count: usize,
}

impl<const N: usize> Sums<N> {
    fn new(span: u64, bins: u64, max_cells: usize, added_count: usize) -> Self {
        let bits = |number: u64| (u64::BITS - number.leading_zeros()).min(63);
        Self {
            cells: HashMap::new(),
            max_cells,
            shift: bits(span / bins),
            max_shift: bits(span),
            added_count,
        }
    }

    /// `key` begins with a position, in place of its bin.
    fn add(&mut self, mut key: Key, numbers: [u64; N]) {
        key[0] >>= self.shift;
        self.absorb(key, numbers);
        while self.cells.len() > self.max_cells && self.shift < self.max_shift {
            self.shift += 1;
            for (mut key, numbers) in std::mem::take(&mut self.cells) {
                key[0] /= 2;
                self.absorb(key, numbers);
            }
        }
    }

    fn absorb(&mut self, key: Key, numbers: [u64; N]) {
        let cell = self.cells.entry(key).or_insert([0; N]);
        for (index, (ours, theirs)) in cell.iter_mut().zip(numbers).enumerate() {
            *ours = if index < self.added_count {
                ours.saturating_add(theirs)
            } else {
                theirs.max(*ours)
            };
        }
    }

    fn to_json(&self) -> Result<Value> {
        let mut bytes = Vec::new();
        for (key, numbers) in BTreeMap::from_iter(&self.cells) {
            put(key.iter().chain(numbers).copied(), &mut bytes)?;
        }
        Ok(json!({"width": 2f64.powi(self.shift as i32), "cells": BASE64_STANDARD.encode(bytes)}))
    }
}

/// The rows that go on the page, and the names that it needs.
#[derive(Default)]
pub(super) struct Kept {
    bytes: Vec<u8>,
    names: BTreeSet<Name>,
    name_bytes: u64,
}

fn cost_bytes(name: &str) -> u64 {
    // Its number and its quotes come with it.
    16 + name.chars().map(super::page_bytes).sum::<usize>().min(NAME_BYTES) as u64
}

impl Kept {
    pub(super) fn add(&mut self, row: &Row, names: &[String]) -> Result<()> {
        let new = row.names().into_iter().filter(|&name| self.names.insert(name));
        self.name_bytes += new.map(|name| cost_bytes(&names[name as usize])).sum::<u64>();
        Ok(row.write(&mut self.bytes)?)
    }

    pub(super) fn is_full(&self) -> bool {
        self.bytes.len() as u64 + self.name_bytes > MAX_ROW_BYTES
    }
}

/// `findings` are the start events of the requests in each.
pub(super) fn digest(mut rows: Rows, findings: &[Vec<u64>]) -> Result<Value> {
    let is_timed = rows.totals.times_ns.is_some();
    let [low, high] = rows.totals.times_ns.or(rows.totals.events).unwrap_or_default();
    let name_bytes: u64 = rows.names.iter().map(|name| cost_bytes(name)).sum();
    let mut kept = Kept::default();
    let summary = if rows.size_bytes + name_bytes <= MAX_ROW_BYTES {
        while let Some(row) = rows.next()? {
            kept.add(&row, &rows.names)?;
        }
        Value::Null
    } else {
        summarise(&mut rows, findings, [low, high], &mut kept)?
    };
    let (mut names, mut altered_names) = (BTreeMap::new(), Vec::new());
    for name in kept.names {
        let text = &rows.names[name as usize];
        let tamed = super::tamed(text, NAME_BYTES);
        altered_names.extend((tamed != *text).then_some(name));
        names.insert(name, tamed);
    }
    Ok(json!({
        "count": rows.totals.count,
        "timed": is_timed,
        "low": low,
        "high": high,
        "rows": BASE64_STANDARD.encode(kept.bytes),
        "names": names,
        "altered_names": altered_names,
        "summary": summary,
    }))
}

fn summarise(
    rows: &mut Rows,
    findings: &[Vec<u64>],
    [low, high]: [u64; 2],
    kept: &mut Kept,
) -> Result<Value> {
    let stretches = super::stretches::keep(rows, findings, kept)?;
    let others = rows.names.len() as Name;
    rows.names.push("(others)".into());
    let [places, processes] = [0, 1].map(|role| {
        let mut used =
            Vec::from_iter((0..).zip(&rows.totals.uses).filter(|(_, uses)| uses[role] > 0));
        used.sort_by_key(|(_, uses)| std::cmp::Reverse(uses[role]));
        Vec::<Name>::from_iter(used.iter().take(MAX_OWN_SUMS).map(|(name, _)| *name))
    });
    let pooled = |name, own: &[Name]| if own.contains(&name) { name } else { others };
    let band_bytes = rows.totals.end_bytes.div_ceil(OFFSET_BANDS).max(512).next_power_of_two();
    let (mut series, mut heat) =
        (Sums::new(high - low, 16_384, 36_000, 4), Sums::new(high - low, 1024, 70_000, 1));
    rows.rewind()?;
    while let Some(row) = rows.next()? {
        let Some([at, _]) = rows.span_of(&row) else { continue };
        let key = |band| {
            [at - low, pooled(row.place, &places), row.op, pooled(row.process, &processes), band]
        };
        let (length_bytes, latency_ns) =
            (row.length_bytes.unwrap_or(0), row.latency_ns.unwrap_or(0));
        series.add(
            key(0),
            [1, length_bytes, row.latency_ns.is_some().into(), latency_ns, latency_ns, row.depth],
        );
        if let Some(offset_bytes) = row.offset_bytes.filter(|_| length_bytes > 0) {
            for band in offset_bytes / band_bytes
                ..=offset_bytes.saturating_add(length_bytes - 1) / band_bytes
            {
                heat.add(key(band), [1]);
            }
        }
    }
    kept.names.extend(series.cells.keys().flat_map(|key| &key[1..4]));
    Ok(json!({
        "stretches": stretches,
        "slowest_count": rows.slowest.len(),
        "others": others,
        "place": places,
        "process": processes,
        "band_bytes": band_bytes,
        "series": series.to_json()?,
        "heat": heat.to_json()?,
    }))
}
