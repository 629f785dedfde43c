//! Percentiles of a stream of values.

/// Above this a histogram cannot grow.
const HIGHEST: u64 = u64::MAX / 4;

/// Percentiles to some significant digits, with the exact lowest, highest and sum.
#[derive(Clone, Debug)]
pub struct Histogram {
    steps: hdrhistogram::Histogram<u64>,
    /// The last value, and how often it has come in a row. These are not yet in `steps`: sizes and
    /// depths mostly repeat.
    streak: (u64, u64),
    /// The lowest value.
    pub min: u64,
    /// The highest value.
    pub max: u64,
    /// All values added up.
    pub sum: u128,
}

#[inline]
fn record(steps: &mut hdrhistogram::Histogram<u64>, (value, count): (u64, u64)) {
    if count > 0 && steps.record_n(value.min(HIGHEST), count).is_err() {
        steps.saturating_record_n(value, count);
    }
}

impl Default for Histogram {
    fn default() -> Self {
        Self::new(3)
    }
}

impl Histogram {
    /// An empty one with up to five significant digits.
    pub fn new(digits: u8) -> Self {
        let steps =
            hdrhistogram::Histogram::new(digits).expect("a histogram takes up to five digits");
        Self { steps, streak: (0, 0), min: u64::MAX, max: 0, sum: 0 }
    }

    /// Counts a value.
    #[inline]
    pub fn add(&mut self, value: u64) {
        self.sum += u128::from(value);
        (self.min, self.max) = (self.min.min(value), self.max.max(value));
        if value != self.streak.0 {
            record(&mut self.steps, std::mem::replace(&mut self.streak, (value, 0)));
        }
        self.streak.1 += 1;
    }

    /// Counts all values of `other`.
    pub fn absorb(&mut self, other: &Self) {
        (self.min, self.max) = (self.min.min(other.min), self.max.max(other.max));
        self.sum += other.sum;
        self.steps.add(&other.steps).expect("the histogram grows to fit");
        record(&mut self.steps, other.streak);
    }

    /// Every step with its count, and the 50th, 90th, 99th and 99.9th percentiles. `None` if it is empty.
    pub fn percentiles(&self) -> Option<(hdrhistogram::Histogram<u64>, [u64; 4])> {
        let mut steps = self.steps.clone();
        record(&mut steps, self.streak);
        // The low end of a step, so that round sizes stay round.
        let at = |quantile| {
            steps.lowest_equivalent(steps.value_at_quantile(quantile)).clamp(self.min, self.max)
        };
        (!steps.is_empty()).then(|| [0.5, 0.9, 0.99, 0.999].map(at)).map(|found| (steps, found))
    }
}
