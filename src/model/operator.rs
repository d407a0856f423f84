//! The operators that a reduction can apply, and what follows from their entries in the table.

mod evaluate;
mod fold;
mod table;

use std::fmt;
use std::str::FromStr;

use itertools::Itertools;
use strum::{Display, VariantArray};

pub use self::evaluate::Operands;
pub use self::fold::{Fold, POSITION_POISON};
pub use self::table::{Finish, Loud, Map, Operator};
use crate::model::element::{Bits, Element, Scalar};
use crate::model::fused::Fused;

impl Map {
    /// Whether a term is the product of two elements.
    pub fn multiplies(self) -> bool {
        matches!(self, Self::Square | Self::TimesPartner | Self::SquaredDeviation)
    }
}

impl Operator {
    pub fn name(self) -> &'static str {
        self.definition().name
    }

    pub fn map(self) -> Map {
        self.definition().map
    }

    /// How its partial results are joined.
    pub fn fold(self) -> Fold {
        self.definition().fold
    }

    pub fn finish(self) -> Finish {
        self.definition().finish
    }

    /// The names of the further outputs that can be checked.
    pub fn further_outputs(self) -> &'static [&'static str] {
        self.definition().further
    }

    /// Whether its results are judged within a tolerance, on loud inputs.
    pub fn is_fused(self) -> bool {
        self.definition().loud.is_some()
    }

    /// Whether only the target's `reference` knows what it computes.
    pub fn is_user_defined(self) -> bool {
        self.finish() == Finish::UserDefined
    }

    /// Whether nothing says what it computes, so that only pairs can be checked.
    pub fn is_unknown(self) -> bool {
        self == Self::Unknown
    }

    /// Whether the result is a position in the input.
    pub fn is_arg(self) -> bool {
        self.finish() == Finish::Position
    }

    /// Whether the result is a sum that can be exact.
    pub fn adds(self) -> bool {
        self.fold() == Fold::Add && !self.is_fused()
    }

    /// 1 if the result is the largest element or its position, -1 if the smallest.
    pub fn direction(self) -> Option<i128> {
        self.fold().direction().filter(|_| self.map() == Map::Same)
    }

    /// Whether the elements are folded as they are.
    pub fn keeps_elements(self) -> bool {
        self.map() == Map::Same && !self.is_user_defined()
    }

    /// Whether the size of an element shows in the result, as it does not in a count.
    pub fn weighs_elements(self) -> bool {
        self.map() != Map::NonZero
    }

    /// Whether it multiplies elements, so that it leaves a type's range sooner than they do.
    pub fn multiplies(self) -> bool {
        self.map().multiplies() || self.fold() == Fold::Multiply
    }

    /// Whether it gives a result for each element.
    pub fn is_elementwise(self) -> bool {
        matches!(self.finish(), Finish::Share | Finish::LogShare | Finish::Normalise)
    }

    /// Whether it adds up exponentials.
    pub fn exponentiates(self) -> bool {
        self.map() == Map::Exponential
    }

    /// Whether it subtracts the mean.
    pub fn centres(self) -> bool {
        self.map() == Map::SquaredDeviation
    }

    /// Whether it divides a total by the line's length.
    pub fn divides_by_length(self) -> bool {
        matches!(self.finish(), Finish::Mean | Finish::SampleMean | Finish::Normalise)
    }

    /// What it takes off the length before it divides by that.
    pub fn correction(self) -> u64 {
        (self.finish() == Finish::SampleMean).into()
    }

    /// Whether it may take a weight, a bias and an `eps`.
    pub fn is_weighted(self) -> bool {
        matches!(self.finish(), Finish::Normalise | Finish::UserDefined)
    }

    /// Whether its result can fit a type that its total does not, which `rescales` promises to handle.
    pub fn may_rescale(self) -> bool {
        self.finish() == Finish::Root
    }

    /// Whether the results for the parts of a line fold to the result for all of it.
    pub fn has_partial_results(self) -> bool {
        let needs_whole_line = self.centres() || self.exponentiates();
        matches!(self.finish(), Finish::Total | Finish::Position | Finish::Mean)
            && !needs_whole_line
    }

    /// Whether it can run again on its own partial results, which its map then leaves as they are.
    pub fn is_repeatable(self) -> bool {
        self.finish() == Finish::Total && matches!(self.map(), Map::Same | Map::Magnitude)
    }

    pub fn operands(self) -> usize {
        if self.map() == Map::TimesPartner { 2 } else { 1 }
    }

    /// The operator that does the same to the products of two inputs, if there is one.
    pub fn over_products(self) -> Option<Self> {
        let alike = |op: &Self| (op.fold(), op.finish()) == (self.fold(), self.finish());
        let mut paired = Self::VARIANTS.iter().copied().filter(|op| op.operands() == 2);
        paired.find(alike).filter(|_| self.keeps_elements())
    }

    /// The element that counts for nothing. Without `infinities`, a float extreme has a finite one.
    pub fn identity(self, scalar: Scalar, infinities: bool) -> Bits {
        match self.map() {
            Map::Exponential => Fold::Max.identity(scalar, infinities),
            Map::Magnitude => 0,
            _ => self.fold().identity(scalar, infinities),
        }
    }

    /// Says why elements of this type cannot be reduced into `acc`, if they cannot.
    pub fn check(self, element: Element, acc: Element) -> Result<(), String> {
        let (from, to, fold) = (element.scalar, acc.scalar, self.fold());
        let accumulates = fold.is_arithmetic() && !self.is_fused();
        let is_word = from == to && matches!(to, Scalar::U16 | Scalar::U32 | Scalar::U64);
        let reason = if acc.lanes != 1 && acc.lanes != element.lanes {
            "`acc` must be a scalar or have as many components as the type"
        } else if self.is_unknown() {
            return Ok(());
        } else if self.is_fused() && (element.lanes > 1 || !from.is_float() || !to.is_float()) {
            "it needs f16, bf16, f32 or f64"
        } else if (self.is_arg() || !fold.commutes()) && element.lanes > 1 {
            "it needs a scalar type"
        } else if fold == Fold::Compose && !is_word {
            "it needs u16, u32 or u64, with no other `acc`"
        } else if fold.is_bitwise() && (from.is_float() || to.is_float()) {
            "it needs an integer type"
        } else if accumulates && to == Scalar::Bool {
            "set `acc` to a numeric type"
        } else if accumulates && self.weighs_elements() && from.is_float() && !to.is_float() {
            "floats need a float `acc`"
        } else if !accumulates && !to.holds(from) {
            "`acc` must hold every value of the type"
        } else {
            return Ok(());
        };
        Err(format!("{self} cannot reduce {element} into {acc}: {reason}"))
    }
}

impl fmt::Display for Operator {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Operator {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().to_lowercase().replace(['_', '-', ' '], "");
        let is_named = |op: &Self| {
            op.name().replace('_', "") == name || op.definition().aliases.contains(&name.as_str())
        };
        Self::VARIANTS.iter().copied().find(is_named).ok_or_else(|| {
            format!(
                "`{text}` is not an operator; use one of {}",
                Self::VARIANTS.iter().filter(|op| !op.is_user_defined()).join(" ")
            )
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
    pub fn first_includes(self) -> Option<u64> {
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

    /// Whether the result for 1, 2, 3 and so on has a formula, so that a kernel may compute its input.
    pub fn has_ramp_formula(&self) -> bool {
        self.op.adds() && self.op.keeps_elements() && self.element == Scalar::U64.into()
    }
}
