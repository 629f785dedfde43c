//! Percentiles and buckets of a stream of values.

use iolog_support::Histogram;
use serde::Serialize;

/// How many values lie from `least` to just under twice that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Bucket {
    /// A power of two, or 0 for the values that are 0.
    pub least: u64,
    /// How many values.
    pub count: u64,
}

/// A summary of values. Percentiles are at most 0.1% too low, or 1% in a group; the rest is exact.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Distribution {
    /// How many values.
    pub count: u64,
    /// The lowest.
    pub min: u64,
    /// The average.
    pub mean: f64,
    /// The median.
    pub p50: u64,
    /// The 90th percentile.
    pub p90: u64,
    /// The 99th percentile.
    pub p99: u64,
    /// The 99.9th percentile.
    pub p999: u64,
    /// The highest.
    pub max: u64,
    /// The buckets that are not empty, lowest first.
    pub buckets: Vec<Bucket>,
}

impl Distribution {
    pub(super) fn of(values: &Histogram) -> Option<Self> {
        let (histogram, [p50, p90, p99, p999]) = values.percentiles()?;
        let mut buckets: Vec<Bucket> = Vec::new();
        for step in histogram.iter_recorded() {
            let least = step.value_iterated_to().checked_ilog2().map_or(0, |power| 1 << power);
            match buckets.last_mut() {
                Some(last) if last.least == least => last.count += step.count_at_value(),
                _ => buckets.push(Bucket { least, count: step.count_at_value() }),
            }
        }
        let (count, min, max) = (histogram.len(), values.min, values.max);
        let mean = values.sum as f64 / count as f64;
        Some(Distribution { count, min, mean, p50, p90, p99, p999, max, buckets })
    }
}
