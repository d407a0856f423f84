//! What is known of the right results of a case, and the oracles that can say.

use smallvec::SmallVec;

use super::expected::{Total, Unsound};
use super::statistics::Statistics;
use super::statistics::estimate::Estimate;
use crate::model::lines::{LineSet, Lines};
use crate::model::outcome::Traits;

pub const NO_RESULT: Unsound = "no line of the case has a defined result";

/// A source of right results for one case: exact arithmetic, a fused operator's formula, or a
/// user's `reference`.
pub trait Oracle {
    /// What is right for the lines of one set, which are all equal.
    fn line(&mut self, set: &LineSet) -> Result<Line, Unsound>;

    /// Fails if the lines together leave nothing to judge, so that a pass would mean nothing.
    fn review(&self, expectation: &Expectation) -> Result<(), Unsound>;
}

/// An oracle's answer for one set of lines.
pub struct Line {
    pub total: Option<Total>,
    pub known: Option<Known>,
    pub traits: Traits,
}

/// What the results for each element of a line, and its further outputs, follow from.
#[derive(Clone, Debug, PartialEq)]
pub enum Known {
    /// The line has no defined result.
    Undefined,
    Statistics(Statistics),
    /// What a `reference` gave for each of the plan's outputs.
    Listed(Vec<Vec<Option<Estimate>>>),
}

/// How to judge a case's results.
#[derive(Clone, Debug, PartialEq)]
pub struct Expectation {
    pub lines: Lines,
    /// One for each set of lines. A line has none if its result is not defined, as for some empty
    /// ones and for one with a NaN that the target promises nothing for. Its scan is not judged then.
    pub totals: SmallVec<[Option<Total>; 1]>,
    /// One for each set too, but none at all for an exact operator.
    pub known: Vec<Known>,
    pub traits: Traits,
}

impl Expectation {
    pub(super) fn ask(oracle: &mut impl Oracle, lines: Lines) -> Result<Self, Unsound> {
        let mut totals = SmallVec::with_capacity(lines.sets.len());
        let (mut known, mut traits) = (Vec::new(), Traits::default());
        for set in &lines.sets {
            let line = oracle.line(set)?;
            totals.push(line.total);
            known.extend(line.known);
            traits |= line.traits;
        }
        let expectation = Self { lines, totals, known, traits };
        oracle.review(&expectation)?;
        Ok(expectation)
    }

    /// Whether there are lines, and none of them has a defined total.
    pub(super) fn lacks_totals(&self) -> bool {
        !self.totals.is_empty() && self.totals.iter().all(Option::is_none)
    }

    /// Whether some line has elements and no defined result, so that a function may refuse the input.
    pub fn leaves_a_line_open(&self) -> bool {
        let open = |number: usize| match self.known.get(number) {
            None => self.totals[number].is_none(),
            Some(Known::Listed(outputs)) => outputs[0].iter().all(Option::is_none),
            Some(known) => *known == Known::Undefined,
        };
        self.lines.sets.iter().enumerate().any(|(number, set)| set.len > 0 && open(number))
    }
}
