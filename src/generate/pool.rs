//! The noise that many cases share.

use rand::RngExt;

use super::random::Random;
use crate::model::input::{Base, Input, PERIOD};

/// A set of bases that many cases share, so that the oracle's tables and the device's copies of them
/// are made once.
#[derive(Clone, Copy)]
pub struct Pool {
    pub seed: u64,
    pub slots: u64,
}

pub fn set_phase(input: &mut Input, elements: u64, rng: &mut Random) {
    if input.streams.iter().any(|stream| matches!(stream.base, Base::Noise(_))) {
        // Long inputs keep one phase, so that they can stay on the device from case to case.
        input.phase = if elements > 1 << 20 { 0 } else { rng.random_range(0..PERIOD) };
    }
}
