//! Percentiles and buckets of a stream of values.

use hdrhistogram::Histogram;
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

/// Above this a histogram cannot grow.
const HIGHEST: u64 = u64::MAX / 4;

#[derive(Clone, Debug)]
pub(super) struct Samples {
    histogram: Histogram<u64>,
    min: u64,
    max: u64,
    pub(super) sum: u128,
}

impl Samples {
    pub(super) fn new(digits: u8) -> Self {
        let histogram = Histogram::new(digits).expect("a histogram takes up to five digits");
        Self { histogram, min: u64::MAX, max: 0, sum: 0 }
    }

    #[inline]
    pub(super) fn add(&mut self, value: u64) {
        (self.min, self.max) = (self.min.min(value), self.max.max(value));
        self.sum += u128::from(value);
        if self.histogram.record(value.min(HIGHEST)).is_err() {
            self.histogram.saturating_record(value);
        }
    }

    pub(super) fn absorb(&mut self, other: &Self) {
        (self.min, self.max) = (self.min.min(other.min), self.max.max(other.max));
        self.sum += other.sum;
        self.histogram.add(&other.histogram).expect("the histogram grows to fit");
    }

    pub(super) fn summary(&self) -> Option<Distribution> {
        let count = Some(self.histogram.len()).filter(|&count| count > 0)?;
        // The low end of a histogram's step, so that round sizes stay round.
        let at = |quantile| {
            let value = self.histogram.value_at_quantile(quantile);
            self.histogram.lowest_equivalent(value).clamp(self.min, self.max)
        };
        let mut buckets: Vec<Bucket> = Vec::new();
        for step in self.histogram.iter_recorded() {
            let least = step.value_iterated_to().checked_ilog2().map_or(0, |power| 1 << power);
            match buckets.last_mut() {
                Some(last) if last.least == least => last.count += step.count_at_value(),
                _ => buckets.push(Bucket { least, count: step.count_at_value() }),
            }
        }
        let [p50, p90, p99, p999] = [0.5, 0.9, 0.99, 0.999].map(at);
        let (min, max, mean) = (self.min, self.max, self.sum as f64 / count as f64);
        Some(Distribution { count, min, mean, p50, p90, p99, p999, max, buckets })
    }
}
