//! Reads from an expectation what is right for any one result, whichever oracle it came from.

use std::borrow::Cow;

use super::exact::Prefixes;
use super::expectation::{Expectation, Known};
use super::expected::{Expected, Total};
use super::statistics::{Factors, Statistics};
use crate::model::element::Scalar;
use crate::model::input::Input;
use crate::model::operator::{Gives, Reduction};
use crate::model::plan::Plan;

/// The right results of one output of a fused operator, where a line has more than its total.
pub struct Elementwise<'a> {
    pub reduction: &'a Reduction,
    pub input: &'a Input,
    /// The number and the name of a further output.
    pub further: Option<(usize, &'a str)>,
    pub scalar: Scalar,
    pub factors: Factors<'a>,
}

impl<'a> Elementwise<'a> {
    pub fn new(
        reduction: &'a Reduction,
        input: &'a Input,
        plan: &'a Plan,
        further: Option<usize>,
    ) -> Self {
        let output = further.map_or(&plan.outputs[0], |number| &plan.named_outputs()[number]);
        Self {
            reduction,
            input,
            further: further.map(|number| (number, output.name)),
            scalar: plan.buffers[output.cells.buffer].element.scalar,
            factors: Factors::of(reduction, plan),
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
    pub fn of(&self, known: &Known, at: u64, element: impl Fn() -> f64) -> Option<Expected> {
        let estimate = match (known, self.further) {
            (Known::Undefined, _) => None,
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

enum Source<'a> {
    Totals,
    /// How many elements the first result includes, and the starts of each set's lines.
    Scan(u64, Vec<Prefixes<'a>>),
    Each(Elementwise<'a>),
}

/// The right results of a case's values and positions, or of one of its further outputs.
pub struct Rights<'a> {
    expectation: &'a Expectation,
    source: Source<'a>,
}

impl<'a> Rights<'a> {
    pub fn new(
        expectation: &'a Expectation,
        reduction: &'a Reduction,
        input: &'a Input,
        plan: &'a Plan,
        further: Option<usize>,
    ) -> Self {
        let source = if further.is_some() || reduction.gives == Gives::Each {
            Source::Each(Elementwise::new(reduction, input, plan, further))
        } else if let Some(included) = reduction.gives.first_includes() {
            let sets = expectation.lines.sets.iter();
            Source::Scan(
                included,
                sets.map(|it| Prefixes::new(reduction, input, it.first)).collect(),
            )
        } else {
            Source::Totals
        };
        Self { expectation, source }
    }

    /// What is right at a position of a line, if anything is defined there, and how many of the
    /// line's elements went into it. A scan is quickest to read from its start on.
    pub fn at(&mut self, line: u64, at: u64) -> Option<(Cow<'a, Total>, u64)> {
        let Expectation { lines, totals, known, .. } = self.expectation;
        let set = lines.set_of(line);
        Some(match &mut self.source {
            Source::Totals => (Cow::Borrowed(totals[set].as_ref()?), lines.sets[set].len),
            Source::Scan(included, prefixes) => {
                totals[set].as_ref()?;
                (Cow::Owned(prefixes[set].total(*included + at).ok()?), *included + at)
            }
            Source::Each(output) => {
                (Cow::Owned(output.at(&known[set], line, at)?.into()), lines.sets[set].len)
            }
        })
    }
}
