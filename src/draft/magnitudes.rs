//! Lines of very large and very small values, which tell an operator from one that clamps, caps or floors.

use itertools::Itertools;

use crate::model::element::Scalar;
use crate::model::operator::Operator;

/// The smallest magnitude of an f16, which is the narrowest accumulator that a kernel may have.
const SMALLEST_F16: f64 = 1.0 / (1 << 24) as f64;

fn multiplies(op: Operator) -> bool {
    use Operator::*;
    matches!(op, Product | Dot | Sumsq | Norm | Var | SampleVar) || op.is_weighted()
}

/// For each sign, the values to plant. The first is of the size that other experiments use.
pub fn values(op: Operator, input: Scalar, output: Scalar) -> Vec<Vec<f64>> {
    use Operator::*;
    if matches!(op, And | Or | Xor | Compose) || input == Scalar::Bool {
        return Vec::new();
    }
    let narrow = input.bytes().min(output.bytes()) < 4;
    let powers = match input.is_float() {
        // Any eps decides a normalisation of small values.
        true if narrow || op.is_weighted() => vec![1, 4, 7, 10, 14],
        true => vec![1, 4, 7, 10, 14, -7, -13, -40],
        false => vec![6, 4, 10, 14],
    };
    let most = match () {
        _ if input.bytes() == 1 => 6,
        _ if narrow && multiplies(op) => 7,
        _ if op.exponentiates() => 10,
        _ => 14,
    };
    let signed = |sign: f64| {
        powers.iter().filter(|&&power| power <= most).map(|&it| sign * 2f64.powi(it)).collect_vec()
    };
    [1.0, -1.0]
        .into_iter()
        .filter(|&sign| sign > 0.0 || input.has_negatives())
        .map(signed)
        .collect()
}

/// A line with `value` last and nearly as much first, whose other elements count for nothing.
pub fn line(op: Operator, length: usize, value: f64) -> Vec<f64> {
    let mut line = vec![f64::from(op == Operator::Product); length];
    line[0] = value * 15.0 / 16.0;
    line[length - 1] = value;
    line
}

/// Whether wrong results for such a line come of an overflow or an underflow. Those are faults of an
/// operator, and no sign of another.
pub fn left_range(op: Operator, value: f64, results: &[f64]) -> bool {
    let term = if multiplies(op) { value * value } else { value.abs() };
    let overflows = op.direction().is_none() && results.iter().any(|it| !it.is_finite());
    let underflows =
        op != Operator::Count && term < SMALLEST_F16 && results.iter().all(|&it| it == 0.0);
    overflows || underflows
}

/// Why no description fits code that is wrong about such a line.
pub fn refutation(op: Operator, value: f64) -> String {
    let value = if value.abs() < 1.0 { format!("{value:.0e}") } else { value.to_string() };
    format!("it gives the {op} of some lines, but not of one whose ends are near {value}")
}
