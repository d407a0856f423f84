//! The small values that experiments put in a kernel's buffers.

use rand::RngExt;

use crate::generate::{Random, pick, seeded};
use crate::model::element::Scalar;
use crate::model::operator::{Finish, Fold, Operator};

/// So small that it matters little where a kernel adds it.
pub const EPS: f64 = 1e-6;

/// The kinds of input that together tell every operator from every other.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flavour {
    Mixed,
    /// Mostly negative, and with zeros.
    Sparse,
    /// Ramps show where a line starts and ends, even to a maximum.
    Rising,
    Falling,
    /// Their product stays in range.
    Factors,
    /// Most bits are set in all of them; for floats, more factors.
    Masks,
}

pub const FLAVOURS: [Flavour; 6] = {
    use Flavour::*;
    [Mixed, Sparse, Rising, Falling, Factors, Masks]
};

/// A value that is not zero, and that every type holds exactly. Integers are positive, since the
/// buffer may turn out to hold lengths.
pub fn ordinary(scalar: Scalar, rng: &mut Random) -> f64 {
    match scalar {
        Scalar::Bool => 1.0,
        _ if scalar.is_float() => f64::from(rng.random_range(-20..32) * 2 + 1) / 16.0,
        _ => rng.random_range(30..100).into(),
    }
}

/// Where a kernel may start to read. Each gets a bit of its own, so that even `and` and `or` show it.
const MARKED: [usize; 6] = [0, 1, 15, 16, 60, 240];

impl Flavour {
    /// Whether an operator's results stay in the range of a type.
    pub fn suits(self, op: Operator, output: Scalar) -> bool {
        matches!(self, Self::Factors | Self::Masks)
            || op.fold() != Fold::Multiply
            || !output.is_float()
    }

    pub fn values(self, scalar: Scalar, count: usize) -> Vec<f64> {
        let rng = &mut seeded([self as u64]);
        // Without this bit, `compose` would multiply by zero and lose all earlier elements.
        let unsigned = !scalar.has_negatives() && scalar.bytes() > 1;
        let high = if unsigned { 2f64.powi(scalar.width() as i32 / 2) } else { 0.0 };
        let value = |at: usize| {
            let (rung, mark) = ((at % 97) as f64, MARKED.iter().position(|&it| it == at));
            let bit = mark.map_or(0.0, |mark| f64::from(2 << mark));
            match (self, scalar.is_float()) {
                _ if scalar == Scalar::Bool => f64::from(rng.random_ratio(self as u32, 5)),
                (Self::Mixed, _) => ordinary(scalar, rng),
                (Self::Sparse, _) if mark.is_some() || rng.random_ratio(1, 3) => 0.0,
                (Self::Sparse, true) => -ordinary(scalar, rng),
                (Self::Sparse, false) => ordinary(scalar, rng) - 29.0,
                (Self::Rising, true) => rung / 16.0,
                (Self::Rising, false) => rung,
                (Self::Falling, true) => 1.0 - rung / 16.0,
                (Self::Falling, false) => 127.0 - rung,
                (Self::Factors | Self::Masks, true) if at < 24 || mark.is_some() => {
                    pick(rng, &[-1.0, 0.5, 1.5, 2.0])
                }
                (Self::Factors | Self::Masks, true) => pick(rng, &[-1.0, 1.0]),
                (Self::Factors, false) => 1.0 + bit,
                (Self::Masks, false) => high + 127.0 - bit,
            }
        };
        (0..count).map(value).collect()
    }
}

/// A value that changes the result of any [`line`] that it joins.
pub fn loud(op: Operator, scalar: Scalar) -> f64 {
    match (op.fold(), op.direction(), scalar.is_float()) {
        (Fold::And | Fold::Min, ..) if scalar == Scalar::Bool => 0.0,
        (_, Some(-1), true) => -9.0,
        (_, _, true) => 9.0,
        (_, Some(-1), _) if scalar.is_signed() => -125.0,
        (_, Some(-1), _) | (Fold::And, ..) => 1.0,
        _ => 125.0,
    }
}

/// The size below which a result has the error of its terms, and no longer one relative to itself.
pub fn least_size(op: Operator, length: usize) -> f64 {
    match (op.fold(), op.finish()) {
        (Fold::Multiply, _) | (_, Finish::Share) => 1e-4,
        (_, Finish::Mean) if op.keeps_elements() => 1.0 / length as f64,
        _ => 1.0,
    }
}

/// The elements of a line, such that losing its end, or any long stretch, changes the result, and
/// that near lines differ. Turn 0 has an extreme's winner last.
pub fn line(op: Operator, scalar: Scalar, length: usize, number: u64, turn: u64) -> Vec<f64> {
    let rng = &mut seeded([number, turn]);
    if op.is_fused() || op.direction().is_some() {
        let mut line: Vec<f64> = (0..length).map(|_| ordinary(scalar, rng)).collect();
        let place = if turn == 0 { length - 1 } else { rng.random_range(0..length) };
        let rank = (number % 20) as f64;
        line[place] = match (op.direction(), scalar.is_float()) {
            (Some(-1), true) => -5.0 - rank / 8.0,
            (_, true) => 5.0 + rank / 8.0,
            (Some(-1), false) => 2.0 + rank,
            (_, false) => 101.0 + rank,
        };
        // With these signs, the extreme of the magnitudes is another element.
        if scalar.is_signed() && length > 1 {
            line[(place + 1) % length] = if op.direction() == Some(-1) { 0.0 } else { -124.0 };
            line[place] = if op.direction() == Some(-1) { -line[place] } else { line[place] };
        }
        return line;
    }
    let half = 2f64.powi(scalar.width() as i32 / 2);
    let (background, plants) = match op.fold() {
        Fold::Multiply => (1.0, 6),
        Fold::And => (127.0, 4),
        Fold::Or => (0.0, 4),
        Fold::Compose => (half, 24),
        _ => (0.0, 16 + number as usize % 8),
    };
    let mut line = vec![background; length];
    for plant in 0..plants {
        let place = [length - 1, 0].get(plant).copied().unwrap_or(rng.random_range(0..length));
        let bit = f64::from(1 << ((plant as u64 + number) % 7));
        line[place] = match op.fold() {
            Fold::Multiply if scalar.is_float() => pick(rng, &[-1.0, 0.5, 1.5, 2.0]),
            Fold::Multiply => pick(rng, &[3.0, 5.0, 7.0]),
            Fold::And => 127.0 - bit,
            Fold::Or => bit,
            Fold::Compose => 3.0 * half + ordinary(scalar, rng),
            _ if scalar.is_signed() && plant % 4 == 1 => -ordinary(scalar, rng),
            _ => ordinary(scalar, rng),
        };
    }
    line
}
