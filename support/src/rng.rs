//! Seeded randomness that gives the same results in every release and on every platform.
//!
//! Only the generator's raw numbers are promised to stay the same, so the rest is done here.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};

/// A generator whose results for a seed never change.
#[derive(Clone, Debug)]
pub struct StableRng(Xoshiro256PlusPlus);

impl StableRng {
    /// The one for this seed.
    pub fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    /// Any number.
    pub fn next_u64(&mut self) -> u64 {
        self.0.next_u64()
    }

    /// Any bytes.
    pub fn fill_bytes(&mut self, bytes: &mut [u8]) {
        self.0.fill_bytes(bytes);
    }

    /// From 0 up to but not including `end`.
    pub fn below(&mut self, end: u64) -> u64 {
        ((u128::from(self.0.next_u64()) * u128::from(end)) >> 64) as u64
    }

    /// From 0 up to but not including 1.
    pub fn fraction(&mut self) -> f64 {
        (self.0.next_u64() >> 11) as f64 / (1u64 << 53) as f64
    }

    /// The time to the next of independent arrivals that are `mean` apart.
    pub fn exponential(&mut self, mean: f64) -> f64 {
        -libm::log(1.0 - self.fraction()) * mean
    }

    /// One of `choices`, as likely as its weight. There must be some weight.
    pub fn weighted<T: Copy>(&mut self, choices: &[(T, u32)]) -> T {
        let mut left = self.below(choices.iter().map(|choice| u64::from(choice.1)).sum());
        let index = choices
            .iter()
            .position(|choice| left.checked_sub(choice.1.into()).map(|rest| left = rest).is_none());
        choices[index.unwrap_or(0)].0
    }

    /// A rank from 1 to `count`, as likely as the rank to the power of minus `exponent`.
    ///
    /// It draws from under a curve that lies above those steps, and rejects what is not under them.
    pub fn zipf(&mut self, count: u64, exponent: f64) -> u64 {
        let rise = 1.0 - exponent;
        let is_harmonic = rise.abs() < 1e-9;
        let area = 1.0
            + if is_harmonic {
                libm::log(count as f64)
            } else {
                (libm::pow(count as f64, rise) - 1.0) / rise
            };
        loop {
            let x = match self.fraction() * area - 1.0 {
                ..=0.0 => return 1,
                beyond if is_harmonic => libm::exp(beyond),
                beyond => libm::pow(1.0 + beyond * rise, 1.0 / rise),
            };
            let rank = (x as u64).saturating_add(1).min(count);
            if self.fraction() < libm::pow(x / rank as f64, exponent) {
                return rank;
            }
        }
    }
}
