//! The one table of operators, from which everything else about an operator follows.

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::fold::Fold;

/// What an operator makes of each element before it folds them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Map {
    Same,
    /// 1 for an element that is not zero, and else 0.
    NonZero,
    Magnitude,
    Square,
    /// The product with the element at the same place in a second input.
    TimesPartner,
    /// The square of the distance from the line's mean.
    SquaredDeviation,
    /// The exponential of the distance from the line's maximum.
    Exponential,
}

/// What an operator makes of the folded total.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finish {
    Total,
    /// The position of the element that won.
    Position,
    /// The total over the length.
    Mean,
    /// The total over the length less one.
    SampleMean,
    Root,
    /// The total's logarithm, with the maximum added back.
    Log,
    /// For each element, its term's share of the total.
    Share,
    /// The logarithm of that share.
    LogShare,
    /// Each element, less the mean if the map takes that off, over √(total / length + eps); then
    /// times its weight, plus its bias.
    Normalise,
    /// Whatever the target's `reference` computes.
    UserDefined,
}

/// The few planted elements that carry a fused operator's result, so that a lost one shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loud {
    /// Large values of either sign among zeros.
    Signed,
    /// Large values of one sign, since opposite ones would cancel.
    OneSigned,
    /// Values near the maximum, among others far below it.
    Logits,
    /// Each of these in turn, since nothing is known of the function.
    Every,
}

pub struct Definition {
    /// What users and stored files call it, so it must never change.
    pub name: &'static str,
    /// Other names that users may write, in lower case and without separators.
    pub aliases: &'static [&'static str],
    pub map: Map,
    pub fold: Fold,
    pub finish: Finish,
    /// The statistics that a kernel may store beside its results, to have them checked too.
    pub further: &'static [&'static str],
    /// A fused operator is judged within a tolerance, on loud inputs. The others have exact inputs.
    pub loud: Option<Loud>,
}

const fn exact(name: &'static str, map: Map, fold: Fold, finish: Finish) -> Definition {
    Definition { name, aliases: &[], map, fold, finish, further: &[], loud: None }
}

const fn fused(name: &'static str, map: Map, fold: Fold, finish: Finish, loud: Loud) -> Definition {
    Definition { loud: Some(loud), ..exact(name, map, fold, finish) }
}

impl Definition {
    const fn aliases(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }

    const fn further(self, further: &'static [&'static str]) -> Self {
        Self { further, ..self }
    }
}

/// Declares the enum and its definitions from one list, so that neither can lack an entry.
macro_rules! operators {
    ($($(#[$attribute:meta])* $variant:ident = $definition:expr;)*) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[derive(VariantArray, Serialize, Deserialize)]
        pub enum Operator {
            $($(#[$attribute])* $variant,)*
        }

        impl Operator {
            pub fn definition(self) -> &'static Definition {
                use {Finish::*, Fold::*, Loud::*, Map::*};
                const TABLE: &[Definition] = &[$($definition,)*];
                &TABLE[self as usize]
            }
        }
    };
}

// A new entry goes last, since a seed's cases and the order of reports depend on the places.
operators! {
    #[default]
    Sum = exact("sum", Same, Add, Total).aliases(&["add", "plus", "+", "total"]);
    Product = exact("product", Same, Multiply, Total)
        .aliases(&["prod", "mul", "multiply", "multiplies", "times", "*"]);
    Min = exact("min", Same, Min, Total).aliases(&["minimum", "fmin"]);
    Max = exact("max", Same, Max, Total).aliases(&["maximum", "fmax"]);
    And = exact("and", Same, And, Total).aliases(&["bitand", "all", "&"]);
    Or = exact("or", Same, Or, Total).aliases(&["bitor", "any", "|"]);
    Xor = exact("xor", Same, Xor, Total).aliases(&["bitxor", "^"]);
    Argmin = exact("argmin", Same, Min, Position).aliases(&["minloc"]);
    Argmax = exact("argmax", Same, Max, Position).aliases(&["maxloc"]);
    Count = exact("count", NonZero, Add, Total).aliases(&["countnonzero"]);
    Dot = exact("dot", TimesPartner, Add, Total).aliases(&["dotproduct", "innerproduct"]);
    Sumsq = exact("sumsq", Square, Add, Total).aliases(&["sumsquares", "sumofsquares"]);
    Compose = exact("compose", Same, Compose, Total);
    Mean = fused("mean", Same, Add, Mean, OneSigned).aliases(&["average", "avg"]);
    Absmax = fused("absmax", Magnitude, Max, Total, Signed).aliases(&["maxabs"]);
    Norm = fused("norm", Square, Add, Root, Signed).aliases(&["nrm2", "l2norm"]);
    Var = fused("var", SquaredDeviation, Add, Mean, Signed)
        .aliases(&["variance"])
        .further(&["mean"]);
    SampleVar = fused("sample_var", SquaredDeviation, Add, SampleMean, Signed).further(&["mean"]);
    Logsumexp = fused("logsumexp", Exponential, Add, Log, Logits)
        .aliases(&["lse"])
        .further(&["max", "logsumexp"]);
    Softmax = fused("softmax", Exponential, Add, Share, Logits).further(&["max", "logsumexp"]);
    LogSoftmax = fused("log_softmax", Exponential, Add, LogShare, Logits)
        .further(&["max", "logsumexp"]);
    RmsNorm = fused("rms_norm", Square, Add, Normalise, Signed).further(&["rstd"]);
    LayerNorm = fused("layer_norm", SquaredDeviation, Add, Normalise, Signed)
        .further(&["mean", "var", "rstd"]);
    Reference = fused("reference", Same, Add, UserDefined, Every);
    Abssum = fused("abssum", Magnitude, Add, Total, Signed).aliases(&["asum", "l1norm"]);
    Unknown = fused("unknown", Same, Add, UserDefined, Every);
}
