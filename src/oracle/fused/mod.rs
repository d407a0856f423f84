//! The right results of fused operators, each with the error that a sound kernel may have.

mod census;
mod estimate;
mod function;
mod mistake;
mod statistics;
#[cfg(test)]
mod tests;

use smallvec::smallvec;

use self::census::Census;
use self::estimate::Estimate;
pub use self::function::Function;
pub use self::mistake::{Mistake, Pass};
use self::statistics::{Passes, Statistics};
use super::expectation::Expectation;
use super::expected::{Expected, ONLY_NAN, OUT_OF_RANGE, Total, Unsound};
use crate::model::element::Scalar;
use crate::model::fused::{biases, weights};
use crate::model::input::{Input, Sequence};
use crate::model::lines::Lines;
use crate::model::operator::{Gives, Operator, Reduction};
use crate::model::outcome::Traits;
use crate::model::plan::Plan;
use crate::model::shape::Shape;

/// What is known of the results of one set of lines.
#[derive(Clone, Debug, PartialEq)]
pub enum Known {
    Nothing,
    Statistics(Statistics),
    /// What a `reference` gave for each output, the further ones last.
    Listed(Vec<Vec<Option<Estimate>>>),
}

/// The weight and the bias at each position.
pub(super) struct Factors {
    sequences: [Option<(Scalar, Sequence)>; 2],
    phase: u64,
}

impl Factors {
    fn new(reduction: &Reduction, input: &Input) -> Self {
        let (fused, phase) = (&reduction.fused, input.phase);
        let weight = fused.weight.map(|scalar| (scalar, weights(scalar)));
        Self { sequences: [weight, fused.bias.map(|scalar| (scalar, biases(scalar)))], phase }
    }

    fn at(&self, at: u64) -> [f64; 2] {
        let value = |(scalar, sequence): &(Scalar, Sequence)| {
            scalar.float(sequence.base_at(*scalar, self.phase, at))
        };
        let [weight, bias] = &self.sequences;
        [weight.as_ref().map_or(1.0, value), bias.as_ref().map_or(0.0, value)]
    }
}

fn passes(reduction: &Reduction, input: &Input, line: u64, len: u64) -> Result<Passes, Unsound> {
    let census = Census::of(input.sequence(line, 0), reduction.element.scalar, input.phase, len)?;
    Ok(Passes::new(census, len, reduction.fused.eps.of(input)))
}

impl From<Expected> for Total {
    fn from(expected: Expected) -> Self {
        Self { lanes: smallvec![expected], position: None, skip_nan: false }
    }
}

fn total(reduction: &Reduction, statistics: &Statistics) -> Result<Total, Unsound> {
    let (total, tolerance) = (statistics.total, reduction.fused.tolerance);
    let expected = match reduction.op {
        Operator::Absmax if total.value != 0.0 && tolerance == 0.0 => {
            Expected::Float(smallvec![total.value]).rounded(reduction)?
        }
        _ => total.expected(reduction.result.scalar, tolerance).ok_or(OUT_OF_RANGE)?,
    };
    let skip_nan = statistics.traits.contains(Traits::NAN) && !total.value.is_nan();
    Ok(Total { skip_nan, ..expected.into() })
}

pub fn expect(reduction: &Reduction, input: &Input, shape: &Shape) -> Result<Expectation, Unsound> {
    if reduction.op == Operator::Reference {
        return Err("only the `reference` knows what is right");
    }
    let lines = Lines::new(shape, input);
    let (mut totals, mut known, mut traits) =
        (smallvec![], Vec::with_capacity(lines.sets.len()), Traits::default());
    for set in &lines.sets {
        let passes = passes(reduction, input, set.first, set.len)?;
        let statistics = Statistics::new(reduction, &passes)?;
        let single = statistics.as_ref().filter(|_| reduction.gives != Gives::Each);
        totals.push(single.map(|statistics| total(reduction, statistics)).transpose()?);
        traits |= match statistics {
            Some(statistics) => statistics.traits,
            None => Traits::default().with(Traits::NAN, passes.mean.values().any(f64::is_nan)),
        };
        known.push(statistics.map_or(Known::Nothing, Known::Statistics));
    }
    if traits.contains(Traits::NAN) && known.iter().all(|known| *known == Known::Nothing) {
        return Err(ONLY_NAN);
    }
    Expectation { lines, totals, known, traits }.unless_undefined(reduction)
}

/// The right results of one output of a fused operator, where a line has more than its total.
pub struct Output<'a> {
    reduction: &'a Reduction,
    input: &'a Input,
    /// The number and the name of a further output.
    further: Option<(usize, &'a str)>,
    pub(super) scalar: Scalar,
    factors: Factors,
}

impl<'a> Output<'a> {
    pub fn new(
        reduction: &'a Reduction,
        input: &'a Input,
        plan: &'a Plan,
        further: Option<usize>,
    ) -> Self {
        let cells = further.map(|number| plan.further[number].1).or(plan.values);
        Self {
            reduction,
            input,
            further: further.map(|number| (number, plan.further[number].0.as_str())),
            scalar: plan.buffers[cells.expect("a fused operator has values").buffer].element.scalar,
            factors: Factors::new(reduction, input),
        }
    }

    /// The right result at a position of a line, if one is defined.
    pub fn at(&self, known: &Known, line: u64, at: u64) -> Option<Expected> {
        let scalar = self.reduction.element.scalar;
        self.of(known, at, || {
            scalar.float(self.input.sequence(line, 0).at(scalar, self.input.phase, at))
        })
    }

    /// The same, if this is the element there.
    pub(super) fn of(&self, known: &Known, at: u64, element: impl Fn() -> f64) -> Option<Expected> {
        let estimate = match (known, self.further) {
            (Known::Nothing, _) => None,
            (Known::Listed(outputs), further) => {
                *outputs[further.map_or(0, |further| further.0 + 1)].get(at as usize)?
            }
            (Known::Statistics(statistics), Some((_, name))) => statistics.named(name),
            (Known::Statistics(statistics), None) => {
                let normalised = statistics.normalised(self.reduction, element())?;
                Some(Statistics::weighted(self.reduction, normalised, self.factors.at(at)))
            }
        };
        estimate?.expected(self.scalar, self.reduction.fused.tolerance)
    }
}

impl Expectation {
    /// Refuses a case in which results are due, and none of them is defined.
    fn unless_undefined(self, reduction: &Reduction) -> Result<Self, Unsound> {
        let due = reduction.gives != Gives::Each && !self.totals.is_empty();
        match due && self.totals.iter().all(Option::is_none) {
            true => Err("no line of the case has a defined result"),
            false => Ok(self),
        }
    }
}
