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
    /// The last value, and how often it has come in a row. These are not yet in the histogram:
    /// sizes and depths mostly repeat.
    streak: (u64, u64),
    min: u64,
    max: u64,
    pub(super) sum: u128,
}

#[inline]
fn record(histogram: &mut Histogram<u64>, (value, count): (u64, u64)) {
    if count > 0 && histogram.record_n(value.min(HIGHEST), count).is_err() {
        histogram.saturating_record_n(value, count);
    }
}

impl Samples {
    pub(super) fn new(digits: u8) -> Self {
        let histogram = Histogram::new(digits).expect("a histogram takes up to five digits");
        Self { histogram, streak: (0, 0), min: u64::MAX, max: 0, sum: 0 }
    }

    #[inline]
    pub(super) fn add(&mut self, value: u64) {
        self.sum += u128::from(value);
        (self.min, self.max) = (self.min.min(value), self.max.max(value));
        if value != self.streak.0 {
            record(&mut self.histogram, std::mem::replace(&mut self.streak, (value, 0)));
        }
        self.streak.1 += 1;
    }

    pub(super) fn absorb(&mut self, other: &Self) {
        (self.min, self.max) = (self.min.min(other.min), self.max.max(other.max));
        self.sum += other.sum;
        self.histogram.add(&other.histogram).expect("the histogram grows to fit");
        record(&mut self.histogram, other.streak);
    }

    pub(super) fn summary(&self) -> Option<Distribution> {
        let mut histogram = self.histogram.clone();
        record(&mut histogram, self.streak);
        let count = Some(histogram.len()).filter(|&count| count > 0)?;
        // The low end of a histogram's step, so that round sizes stay round.
        let at = |quantile| {
            let value = histogram.value_at_quantile(quantile);
            histogram.lowest_equivalent(value).clamp(self.min, self.max)
        };
        let mut buckets: Vec<Bucket> = Vec::new();
        for step in histogram.iter_recorded() {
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
