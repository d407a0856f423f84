//! Chooses values for memory that a kernel must not rely on, such that using one changes the result.

use crate::model::case::Poison;
use crate::model::element::{Bits, Scalar};
use crate::model::operator::Operator;

/// Poison for positions: far outside most inputs, and not the all-ones that marks an idle group.
pub const POSITION: Bits = 0xa5a5_a5a5_a5a5_a5a5;

pub fn value(op: Operator, scalar: Scalar, kind: Poison) -> Bits {
    let second = kind == Poison::Nan;
    let extreme = if op.direction() == Some(-1) { scalar.lowest() } else { scalar.highest() };
    if let Some(format) = scalar.format() {
        // The odd fraction tells poison from a limit that a kernel wrote itself.
        return if second {
            scalar.of_float(f64::NAN)
        } else {
            extreme ^ POSITION & format.fraction_mask()
        };
    }
    let bits = match op {
        Operator::And | Operator::Min if scalar == Scalar::Bool => 0,
        _ if scalar == Scalar::Bool => 1,
        _ if op.direction().is_some() => extreme ^ u64::from(second),
        Operator::And => u64::from(second) << 5,
        Operator::Or => !(u64::from(second) << 5),
        // Odd, so that no product or wrapping sum of a few copies is neutral.
        _ if second => 0x3b3b_3b3b_3b3b_3b3b,
        _ => POSITION,
    };
    bits & scalar.mask()
}
