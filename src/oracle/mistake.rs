//! Mistakes that kernels make in fused operators, and the results that each would give.

use super::expected::Expected;
use super::statistics::{Factors, Passes, Statistics};
use crate::model::input::Input;
use crate::model::operator::Reduction;
use crate::model::plan::Plan;

/// The passes over a line in which a mistake is made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pass {
    Every,
    Mean,
    Variance,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Mistake {
    Missing(Vec<u64>, Pass),
    Doubled(Vec<u64>, Pass),
    /// This many zeros take part in the sums.
    Zeros(u64, Pass),
    /// This many zeros take part in the sums, and count towards the length as well.
    Padded(u64),
    Divisor(u64, Pass),
    /// The mean is not subtracted.
    Uncentred,
    NoEps,
    /// `eps` is this, whatever it should be.
    OwnEps(f64),
    EpsAfterRoot,
    EpsBeforeDivision,
    NoWeight,
    NoBias,
    BiasBeforeWeight,
    /// Element i gets the weight and the bias of i modulo this.
    FactorsRepeat(u64),
}

impl Mistake {
    fn spoil(&self, passes: &mut Passes, element: impl Fn(u64) -> f64) {
        let mut count = |pass: Pass, changes: Vec<(f64, f64)>| {
            let mut changed = passes.mean.clone();
            changes.into_iter().for_each(|(value, count)| changed.add(value, count));
            passes.spread =
                Some(if pass == Pass::Mean { passes.mean.clone() } else { changed.clone() });
            if pass != Pass::Variance {
                passes.mean = changed;
            }
        };
        let len = |places: &[u64], count| places.iter().map(|&at| (element(at), count)).collect();
        match *self {
            Self::Missing(ref places, pass) => count(pass, len(places, -1.0)),
            Self::Doubled(ref places, pass) => count(pass, len(places, 1.0)),
            Self::Zeros(zeros, pass) => count(pass, vec![(0.0, zeros as f64)]),
            Self::Padded(zeros) => {
                count(Pass::Every, vec![(0.0, zeros as f64)]);
                passes.divisor += zeros as f64;
                passes.spread_divisor += zeros as f64;
            }
            Self::Divisor(divisor, pass) => {
                if pass != Pass::Variance {
                    passes.divisor = divisor as f64;
                }
                if pass != Pass::Mean {
                    passes.spread_divisor = divisor as f64;
                }
            }
            Self::Uncentred => passes.divisor = f64::MAX,
            Self::NoEps => passes.eps = Some(0.0),
            Self::OwnEps(eps) => passes.eps = Some(eps),
            Self::EpsAfterRoot => passes.after_root = passes.eps.replace(0.0).unwrap_or(0.0),
            Self::EpsBeforeDivision => passes.eps = passes.eps.map(|eps| eps / passes.len),
            Self::NoWeight | Self::NoBias | Self::BiasBeforeWeight | Self::FactorsRepeat(_) => {}
        }
    }

    /// What a kernel with only this mistake gives at each position of a line, where that can be said.
    pub fn results<'a>(
        &'a self,
        reduction: &'a Reduction,
        (input, plan): (&'a Input, &'a Plan),
        (line, len): (u64, u64),
    ) -> Option<impl Fn(u64) -> Option<Expected> + 'a> {
        (!reduction.op.is_user_defined()).then_some(())?;
        let scalar = reduction.element.scalar;
        let element = move |at| scalar.float(input.sequence(line, 0).at(scalar, input.phase, at));
        let mut passes = Passes::of(reduction, input, line, len).ok()?;
        self.spoil(&mut passes, element);
        let (statistics, factors) =
            (Statistics::new(reduction, &passes).ok()??, Factors::of(reduction, plan));
        Some(move |at: u64| {
            let estimate = if reduction.op.is_elementwise() {
                let [weight, bias] = factors.at(at);
                let factors = match *self {
                    Self::NoWeight => [1.0, bias],
                    Self::NoBias => [weight, 0.0],
                    Self::BiasBeforeWeight => [weight, bias * weight],
                    Self::FactorsRepeat(period) => factors.at(at % period),
                    _ => [weight, bias],
                };
                Statistics::weighted(
                    reduction,
                    statistics.normalised(reduction, element(at))?,
                    factors,
                )
            } else {
                statistics.total
            };
            estimate.expected(reduction.result.scalar, reduction.fused.tolerance)
        })
    }
}
