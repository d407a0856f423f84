//! The ways to join two partial results: on the host, and as C spells them.

use std::cmp::{max_by, max_by_key, min_by, min_by_key};

use strum::{Display, VariantArray};

use crate::model::element::{Bits, Scalar};

/// Poison for positions: far outside most inputs, and not the all-ones that marks an idle group.
pub const POSITION_POISON: Bits = 0xa5a5_a5a5_a5a5_a5a5;

/// An associative operation. It is displayed as in the names of built-ins such as `atomic_add`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Fold {
    Add,
    Multiply,
    Min,
    Max,
    And,
    Or,
    Xor,
    /// A word holds the map x -> m·x + c, with m in its high half and c in its low half. Composing
    /// maps does not commute, so it shows whether a reduction keeps its operands in order.
    Compose,
}

impl Fold {
    /// 1 if it picks the larger operand, -1 if the smaller.
    pub fn direction(self) -> Option<i128> {
        match self {
            Self::Max => Some(1),
            Self::Min => Some(-1),
            _ => None,
        }
    }

    /// Whether its result can outgrow its operands, so that floats round and integers wrap.
    pub fn is_arithmetic(self) -> bool {
        matches!(self, Self::Add | Self::Multiply)
    }

    pub fn is_bitwise(self) -> bool {
        matches!(self, Self::And | Self::Or | Self::Xor)
    }

    pub fn commutes(self) -> bool {
        self != Self::Compose
    }

    /// The result for no elements. Without `infinities`, a float extreme starts from a finite limit.
    pub fn identity(self, scalar: Scalar, infinities: bool) -> Bits {
        let beyond = u64::from(infinities && scalar.is_float());
        match self {
            Self::Add | Self::Or | Self::Xor => 0,
            Self::Multiply => scalar.of_integer(1),
            Self::Min => scalar.highest() + beyond,
            Self::Max => scalar.lowest() + beyond,
            Self::And => scalar.mask(),
            Self::Compose => 1 << (scalar.width() / 2),
        }
    }

    /// Joins two integers, wrapping in the width of `scalar`.
    pub fn words(self, scalar: Scalar, a: Bits, b: Bits) -> Bits {
        let joined = match self {
            Self::Add => a.wrapping_add(b),
            Self::Multiply => a.wrapping_mul(b),
            Self::Min => min_by_key(a, b, |&bits| scalar.integer(bits)),
            Self::Max => max_by_key(a, b, |&bits| scalar.integer(bits)),
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::Compose => {
                let half = scalar.width() / 2;
                let low = (1 << half) - 1;
                let m = (a >> half) * (b >> half);
                let c = (a & low) * (b >> half) + (b & low);
                (m & low) << half | c & low
            }
        };
        joined & scalar.mask()
    }

    /// Joins two floats. A NaN spreads, and -0 is below +0.
    pub fn floats(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Multiply => a * b,
            Self::Min | Self::Max if b.is_nan() => b,
            Self::Min | Self::Max if a.is_nan() => a,
            Self::Min => min_by(a, b, f64::total_cmp),
            Self::Max => max_by(a, b, f64::total_cmp),
            _ => a + b,
        }
    }

    /// Joins two values of any type.
    pub fn join(self, scalar: Scalar, a: Bits, b: Bits) -> Bits {
        match scalar.is_float() {
            true => scalar.of_float(self.floats(scalar.float(a), scalar.float(b))),
            false => self.words(scalar, a, b),
        }
    }

    /// The C operator that joins two values; for an extreme, the one that says the left one wins.
    pub fn symbol(self) -> Option<char> {
        match self {
            Self::Add => Some('+'),
            Self::Multiply => Some('*'),
            Self::Min => Some('<'),
            Self::Max => Some('>'),
            Self::And => Some('&'),
            Self::Or => Some('|'),
            Self::Xor => Some('^'),
            Self::Compose => None,
        }
    }

    /// A C expression without spaces that joins `a` and `b`. `literal` spells a constant of the type.
    pub fn in_c(
        self,
        scalar: Scalar,
        [a, b]: [&str; 2],
        literal: impl Fn(Bits) -> String,
    ) -> String {
        match self.symbol() {
            Some(wins) if self.direction().is_some() => format!("(({b}){wins}({a})?({b}):({a}))"),
            // Narrow unsigned operands would be promoted to int, where a product can overflow.
            Some('*') if scalar == Scalar::U16 => format!("(1U*({a})*({b}))"),
            Some(symbol) => format!("(({a}){symbol}({b}))"),
            None => {
                let half = scalar.width() / 2;
                let low = literal((1 << half) - 1);
                let m = format!("(({a})>>{half})*(({b})>>{half})");
                let c = format!("(({a})&{low})*(({b})>>{half})+(({b})&{low})");
                format!("((({m}&{low})<<{half})|(({c})&{low}))")
            }
        }
    }

    /// A value for memory that a kernel must not rely on, such that folding it in changes the result.
    /// There is a `second` one, which is NaN where the type has it.
    pub fn poison(self, scalar: Scalar, second: bool) -> Bits {
        let extreme = if self == Self::Min { scalar.lowest() } else { scalar.highest() };
        let bits = match (self, scalar.format()) {
            (_, Some(_)) if second => scalar.of_float(f64::NAN),
            // The odd fraction tells poison from a limit that a kernel wrote itself.
            (_, Some(format)) => extreme ^ POSITION_POISON & format.fraction_mask(),
            (Self::And | Self::Min, _) if scalar == Scalar::Bool => 0,
            _ if scalar == Scalar::Bool => 1,
            (Self::Min | Self::Max, _) => extreme ^ u64::from(second),
            (Self::And, _) => u64::from(second) << 5,
            (Self::Or, _) => !(u64::from(second) << 5),
            // Both are odd, so that no product or wrapping sum of a few copies is neutral.
            _ if second => 0x3b3b_3b3b_3b3b_3b3b,
            _ => POSITION_POISON,
        };
        bits & scalar.mask()
    }
}
