//! Draws single values of a type: ordinary ones, limits, and every magnitude between.

use rand::RngExt;

use super::{Random, log_uniform, pick};
use crate::model::element::{Bits, Scalar};

/// A finite value that is zero or normal.
pub fn any(rng: &mut Random, scalar: Scalar) -> Bits {
    let Some(format) = scalar.format() else {
        let top = scalar.highest();
        let size = i128::from(match rng.random_range(0..10) {
            0 => return pick(rng, &[scalar.lowest(), top, top, 0]),
            1 | 2 => rng.random_range(0..=top.min(9)),
            3 | 4 => (1u64 << rng.random_range(0..=top.ilog2()))
                .saturating_add_signed(pick(rng, &[-1, 0, 1]))
                .min(top),
            5 => rng.random_range(0..=top),
            _ => log_uniform(rng, 1, top),
        });
        return scalar.of_integer(if scalar.is_signed() && rng.random() { -size } else { size });
    };
    let smallest = format.fraction_mask() + 1;
    let fraction = rng.random::<u64>() & format.fraction_mask();
    let size = match rng.random_range(0..10) {
        0 => pick(rng, &[scalar.highest(), scalar.highest(), smallest, 0]),
        1 | 2 => scalar.of_integer(rng.random_range(0..10)),
        3 => scalar.of_float(2f64.powi(rng.random_range(0..=64.min(format.max_exponent)))),
        4 | 5 => rng.random_range(smallest..=scalar.highest()),
        _ => {
            let reach = 40.min(format.max_exponent - 1);
            scalar.of_float(2f64.powi(rng.random_range(-reach / 2..=reach))) | fraction
        }
    };
    if rng.random() { size | scalar.sign_bit() } else { size }
}

/// A subnormal float of either sign, small enough that a few add up to no normal one.
pub fn subnormal(rng: &mut Random, scalar: Scalar) -> Bits {
    let largest = scalar.format().map_or(0, |format| format.fraction_mask() / 4);
    log_uniform(rng, 1, largest) | if rng.random_ratio(1, 4) { scalar.sign_bit() } else { 0 }
}

/// The nearest value beyond `bits` in a direction that is finite and not subnormal, if there is one.
pub fn beyond(scalar: Scalar, bits: Bits, direction: i128) -> Option<Bits> {
    let rank = scalar.rank(bits) + direction;
    let next = (scalar.rank(scalar.lowest())..=scalar.rank(scalar.highest()))
        .contains(&rank)
        .then(|| scalar.of_rank(rank))?;
    match scalar.format() {
        Some(format) if scalar.float(next).abs() < format.smallest_normal() => {
            Some(scalar.of_float(direction as f64 * format.smallest_normal()))
        }
        _ => Some(next),
    }
}
