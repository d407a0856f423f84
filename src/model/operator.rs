//! The operators that a reduction can apply.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use crate::model::element::{Bits, Element, Scalar};
use crate::model::fused::Fused;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[derive(Display, VariantArray, Serialize, Deserialize)]
#[strum(serialize_all = "snake_case")]
pub enum Operator {
    Sum,
    Product,
    Min,
    Max,
    And,
    Or,
    Xor,
    Argmin,
    Argmax,
    /// The number of elements that are not zero.
    Count,
    Dot,
    Sumsq,
    /// See [`compose`].
    Compose,
    // From here on they are fused: see [`Operator::is_fused`].
    Mean,
    Absmax,
    Norm,
    Var,
    SampleVar,
    Logsumexp,
    Softmax,
    LogSoftmax,
    RmsNorm,
    LayerNorm,
    /// Whatever the target's `reference` computes.
    Reference,
}

impl Operator {
    /// Whether the result is a position in the input.
    pub fn is_arg(self) -> bool {
        matches!(self, Self::Argmin | Self::Argmax)
    }

    /// Whether partial results are added.
    pub fn adds(self) -> bool {
        matches!(self, Self::Sum | Self::Count | Self::Dot | Self::Sumsq)
    }

    /// 1 if the operator picks the largest element, -1 if the smallest.
    pub fn direction(self) -> Option<i128> {
        match self {
            Self::Max | Self::Argmax => Some(1),
            Self::Min | Self::Argmin => Some(-1),
            _ => None,
        }
    }

    /// Whether it does more than fold a line, so that its results are judged within a tolerance.
    pub fn is_fused(self) -> bool {
        self >= Self::Mean
    }

    /// Whether it gives a result for each element.
    pub fn is_elementwise(self) -> bool {
        matches!(self, Self::Softmax | Self::LogSoftmax | Self::RmsNorm | Self::LayerNorm)
    }

    /// Whether it adds up exponentials.
    pub fn exponentiates(self) -> bool {
        matches!(self, Self::Logsumexp | Self::Softmax | Self::LogSoftmax)
    }

    /// Whether it subtracts the mean.
    pub fn centres(self) -> bool {
        matches!(self, Self::Var | Self::SampleVar | Self::LayerNorm)
    }

    /// Whether it may take a weight, a bias and an `eps`.
    pub fn is_weighted(self) -> bool {
        matches!(self, Self::RmsNorm | Self::LayerNorm | Self::Reference)
    }

    /// The names of the further outputs that can be checked.
    pub fn further_outputs(self) -> &'static [&'static str] {
        match self {
            Self::Var | Self::SampleVar => &["mean"],
            Self::RmsNorm => &["rstd"],
            Self::LayerNorm => &["mean", "var", "rstd"],
            _ if self.exponentiates() => &["max", "logsumexp"],
            _ => &[],
        }
    }

    /// The operator that combines its partial results.
    pub fn joined_by(self) -> Self {
        match self {
            Self::Absmax => Self::Max,
            _ if self.is_fused() => Self::Sum,
            _ => self,
        }
    }

    pub fn operands(self) -> usize {
        if self == Self::Dot { 2 } else { 1 }
    }

    /// The result for no elements. Without `infinities`, a float extreme starts from a finite limit.
    pub fn identity(self, acc: Scalar, infinities: bool) -> Bits {
        let beyond = u64::from(infinities && acc.is_float());
        match self {
            Self::Product => acc.of_integer(1),
            Self::Min | Self::Argmin => acc.highest() + beyond,
            Self::Max | Self::Argmax | Self::Logsumexp | Self::Softmax | Self::LogSoftmax => {
                acc.lowest() + beyond
            }
            Self::And => acc.mask(),
            Self::Compose => 1 << (acc.width() / 2),
            _ => 0,
        }
    }

    /// Says why elements of this type cannot be reduced into `acc`, if they cannot.
    pub fn check(self, element: Element, acc: Element) -> Result<(), String> {
        let (from, to) = (element.scalar, acc.scalar);
        let reason = match self {
            _ if acc.lanes != 1 && acc.lanes != element.lanes => {
                "`acc` must be a scalar or have as many components as the type"
            }
            _ if self.is_fused() && (element.lanes > 1 || !from.is_float() || !to.is_float()) => {
                "it needs f16, bf16, f32 or f64"
            }
            Self::Argmin | Self::Argmax | Self::Compose if element.lanes > 1 => {
                "it needs a scalar type"
            }
            Self::Compose
                if from != to || !matches!(to, Scalar::U16 | Scalar::U32 | Scalar::U64) =>
            {
                "it needs u16, u32 or u64, with no other `acc`"
            }
            Self::And | Self::Or | Self::Xor if from.is_float() || to.is_float() => {
                "it needs an integer type"
            }
            Self::Sum | Self::Product | Self::Count | Self::Dot | Self::Sumsq => match to {
                Scalar::Bool => "set `acc` to a numeric type",
                _ if self != Self::Count && from.is_float() && !to.is_float() => {
                    "floats need a float `acc`"
                }
                _ => return Ok(()),
            },
            _ if !to.holds(from) => "`acc` must hold every value of the type",
            _ => return Ok(()),
        };
        Err(format!("{self} cannot reduce {element} into {acc}: {reason}"))
    }
}

/// Applies the map `first`, then `second`.
///
/// A word holds the map x -> m·x + c, with m in its high half and c in its low half. Composition is
/// associative and does not commute, so it shows whether a reduction keeps its operands in order.
pub fn compose(scalar: Scalar, first: Bits, second: Bits) -> Bits {
    let half = scalar.width() / 2;
    let low = (1 << half) - 1;
    let m = (first >> half) * (second >> half);
    let c = (first & low) * (second >> half) + (second & low);
    (m & low) << half | c & low
}

impl FromStr for Operator {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().to_lowercase().replace(['_', '-', ' '], "");
        let name = match name.as_str() {
            "add" | "plus" | "+" | "total" => "sum",
            "prod" | "mul" | "multiply" | "multiplies" | "times" | "*" => "product",
            "minimum" | "fmin" => "min",
            "maximum" | "fmax" => "max",
            "bitand" | "all" | "&" => "and",
            "bitor" | "any" | "|" => "or",
            "bitxor" | "^" => "xor",
            "minloc" => "argmin",
            "maxloc" => "argmax",
            "countnonzero" => "count",
            "dotproduct" | "innerproduct" => "dot",
            "sumsquares" | "sumofsquares" => "sumsq",
            "average" | "avg" => "mean",
            "maxabs" => "absmax",
            "nrm2" | "l2norm" => "norm",
            "variance" => "var",
            "lse" => "logsumexp",
            other => other,
        };
        Self::VARIANTS
            .iter()
            .copied()
            .find(|op| op.to_string().replace('_', "") == name)
            .ok_or_else(|| {
                let names: Vec<_> = Self::VARIANTS.iter().map(Self::to_string).collect();
                format!("`{text}` is not an operator; use one of {}", names.join(" "))
            })
    }
}

/// What a target promises about NaN in its input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum NanPolicy {
    Propagate,
    Ignore,
}

/// Which of several equal winners `argmin` and `argmax` promise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Ties {
    First,
    Last,
    #[default]
    Any,
}

/// What a target leaves for each line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Gives {
    /// Partial results, which the host combines.
    #[default]
    Total,
    /// The total, in each of the line's cells.
    All,
    Scan,
    ExclusiveScan,
    /// A result of its own for each element, as a softmax has.
    Each,
}

impl Gives {
    /// For a scan, how many elements the result at position 0 includes.
    pub fn lead(self) -> Option<u64> {
        match self {
            Self::Total | Self::All | Self::Each => None,
            Self::Scan => Some(1),
            Self::ExclusiveScan => Some(0),
        }
    }
}

/// Everything that decides which results are right for an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reduction {
    pub op: Operator,
    pub element: Element,
    pub acc: Element,
    /// The type that results are rounded to.
    pub result: Element,
    pub gives: Gives,
    /// Whether each line's result includes the input's `start`.
    pub starts: bool,
    pub nan: Option<NanPolicy>,
    /// Whether a line may hold NaN though `nan` promises nothing. The other lines must then be right.
    pub stray_nan: bool,
    pub ties: Ties,
    pub infinities: bool,
    /// Whether subnormals must be kept. Otherwise they may be flushed to zero.
    pub subnormals: bool,
    /// False when the build options let the compiler ignore the sign of zero.
    pub signed_zeros: bool,
    pub fused: Fused,
}

impl Reduction {
    /// The identity in the accumulator's type.
    pub fn identity(&self) -> Bits {
        self.op.identity(self.acc.scalar, self.infinities)
    }

    /// An input element that leaves the result as it is.
    pub fn neutral(&self) -> Bits {
        self.op.identity(self.element.scalar, self.infinities)
    }
}
