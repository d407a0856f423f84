//! Tries very large and very small values, which tell an operator from one that clamps, caps or floors.

use anyhow::{Result, bail};
use itertools::Itertools;

use super::outcome::Undrafted;
use super::survey::run_alone;
use crate::model::case::Case;
use crate::model::element::Scalar;
use crate::model::input::Sequence;
use crate::model::operator::{Operator, Reduction};
use crate::model::outcome::Verdict;
use crate::worker::Runner;

/// The smallest magnitude of an f16, which is the narrowest accumulator that a kernel may have.
const SMALLEST_F16: f64 = 1.0 / (1 << 24) as f64;

/// The powers of two to try. The first is of the size that other experiments use.
fn powers(&Reduction { op, element, result, .. }: &Reduction) -> Vec<i32> {
    let input = element.scalar;
    let narrow = input.bytes().min(result.scalar.bytes()) < 4;
    let powers = match input.is_float() {
        _ if op.fold().is_bitwise() || !op.fold().commutes() || input == Scalar::Bool => vec![],
        // Any eps decides a normalisation of small values.
        true if narrow || op.is_weighted() => vec![1, 4, 7, 10, 14],
        true => vec![1, 4, 7, 10, 14, -7, -13, -40],
        false => vec![6, 4, 10, 14],
    };
    let most = match () {
        _ if input.bytes() == 1 => 6,
        _ if narrow && op.multiplies() => 7,
        _ if op.exponentiates() => 10,
        _ => 14,
    };
    powers.into_iter().filter(|&power| power <= most).collect()
}

/// Whether wrong results come of an overflow or an underflow. Those are faults of an operator, and
/// no sign of another.
fn left_range(op: Operator, value: f64, results: &[f64]) -> bool {
    let term = if op.multiplies() { value * value } else { value.abs() };
    let overflows = op.direction().is_none() && results.iter().any(|it| !it.is_finite());
    let underflows =
        op.weighs_elements() && term < SMALLEST_F16 && results.iter().all(|&it| it == 0.0);
    overflows || underflows
}

/// Ends the draft if such values show that the code is not this reduction after all. They go to the
/// first and the `last` place of each line of a case that is otherwise `like` this one.
pub fn try_on(runner: &mut Runner, reduction: &Reduction, like: &Case, last: u64) -> Result<()> {
    let (op, scalar) = (reduction.op, reduction.element.scalar);
    let background = if op.fold().is_arithmetic() { op.fold().identity(scalar, true) } else { 0 };
    for sign in [1.0, -1.0].into_iter().filter(|&sign| sign > 0.0 || scalar.has_negatives()) {
        for (turn, power) in powers(reduction).into_iter().enumerate() {
            let value = sign * 2f64.powi(power);
            let ends = [(0, value * 15.0 / 16.0), (last, value)];
            let line =
                Sequence::flat(background).with(ends.map(|(at, x)| (at, scalar.of_float(x))));
            let outcome = run_alone(runner, &like.with_input(line))?;
            let results =
                outcome.actual.iter().map(|it| it.scalar.float(it.lanes[0])).collect_vec();
            if outcome.verdict != Verdict::Mismatch || left_range(op, value, &results) {
                continue;
            } else if turn == 0 {
                // It is wrong about the usual magnitude too, so the others say nothing of its operator.
                break;
            }
            let value = if power < 0 { format!("{value:.0e}") } else { value.to_string() };
            bail!(Undrafted(format!(
                "it gives the {op} of some lines, but not of one whose ends are near {value}"
            )));
        }
    }
    Ok(())
}
