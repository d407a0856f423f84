//! Seeded random numbers that are the same on every platform.

use rand::{Rng, RngExt, SeedableRng};
use rand_xoshiro::{SplitMix64, Xoshiro256PlusPlus};

use crate::spec::List;

pub type Random = Xoshiro256PlusPlus;

pub fn seeded<const N: usize>(parts: [u64; N]) -> Random {
    let mix = |state: u64, part: u64| SplitMix64::seed_from_u64(state ^ part).next_u64();
    Random::seed_from_u64(parts.into_iter().fold(0, mix))
}

pub fn pick<T: Copy>(rng: &mut Random, choices: &[T]) -> T {
    choices[rng.random_range(0..choices.len())]
}

/// A number from `low` to `high` whose length in bits is uniform.
pub fn log_uniform(rng: &mut Random, low: u64, high: u64) -> u64 {
    let high = high.max(low);
    let bits = rng.random_range(64 - low.leading_zeros()..=64 - high.leading_zeros());
    let top = u64::MAX.checked_shr(64 - bits).unwrap_or(0);
    rng.random_range(low.max(top - top / 2)..=high.min(top))
}

impl List {
    /// Draws a range of the list, and then a value in it: evenly, or else evenly by its length in bits.
    pub fn draw(&self, rng: &mut Random, by_magnitude: bool) -> u64 {
        let range = self.ranges()[rng.random_range(0..self.ranges().len())].clone();
        if by_magnitude {
            log_uniform(rng, *range.start(), *range.end())
        } else {
            rng.random_range(range)
        }
    }
}
