//! The oracle of the operators whose results can be exact, for whole lines and for their starts.
//!
//! Whether a result must be exact is decided from the data alone, so an input that was shrunk or
//! typed in is judged as soundly as a generated one.

use smallvec::SmallVec;

use super::component::Component;
use super::expectation::{Expectation, Line, Oracle};
use super::expected::{Expected, Total, Unsound};
use super::tally::Tally;
use crate::model::input::Input;
use crate::model::lines::LineSet;
use crate::model::operator::{NanPolicy, Operator, Reduction};
use crate::model::outcome::Traits;

const INEXACT_SCAN: Unsound = "a scan is judged only where every partial result is exact";

pub struct Exact<'a> {
    reduction: &'a Reduction,
    input: &'a Input,
    /// Why the last line that had no result had none.
    undefined: Option<Unsound>,
}

impl<'a> Exact<'a> {
    pub fn new(reduction: &'a Reduction, input: &'a Input) -> Self {
        Self { reduction, input, undefined: None }
    }
}

impl Oracle for Exact<'_> {
    fn line(&mut self, set: &LineSet) -> Result<Line, Unsound> {
        let reduction = self.reduction;
        let mut prefixes = Prefixes::new(reduction, self.input, set.first);
        let tallies = prefixes.tallies(set.len);
        let inexact =
            |tally: &Tally| matches!(tally.expected(reduction), Ok(Expected::Near { .. }));
        let stray_nan = reduction.nan.is_none() && tallies.iter().any(|it| it.nans.is_some());
        let total = match total(reduction, tallies) {
            // Some scans subtract, so their errors are not those of any order of addition.
            Ok(_) if reduction.gives.first_includes().is_some() && tallies.iter().any(inexact) => {
                return Err(INEXACT_SCAN);
            }
            Ok(total) => Some(total),
            Err(reason) if set.len > 0 && !stray_nan => return Err(reason),
            Err(reason) => {
                self.undefined = Some(reason);
                None
            }
        };
        let traits = tallies.iter().map(|tally| tally.traits(reduction)).collect();
        Ok(Line { total, known: None, traits })
    }

    fn review(
        &self,
        Expectation { lines, totals, traits, .. }: &Expectation,
    ) -> Result<(), Unsound> {
        let judged = |(set, total): (&LineSet, &Option<Total>)| {
            total.is_some() && (set.len > 0 || !traits.contains(Traits::NAN))
        };
        self.undefined.filter(|_| !lines.sets.iter().zip(totals).any(judged)).map_or(Ok(()), Err)
    }
}

fn total(reduction: &Reduction, tallies: &[Tally]) -> Result<Total, Unsound> {
    let mut lanes = SmallVec::new();
    for tally in tallies {
        lanes.push(tally.expected(reduction)?.rounded(reduction)?);
    }
    Ok(Total {
        lanes,
        position: reduction.op.is_arg().then(|| tallies[0].position(reduction)).transpose()?,
        skip_nan: reduction.nan == Some(NanPolicy::Ignore)
            && tallies.iter().any(|tally| tally.nans.is_some()),
    })
}

/// The results for the starts of one line. Each costs little if it is longer than the last.
pub struct Prefixes<'a> {
    reduction: &'a Reduction,
    input: &'a Input,
    line: u64,
    /// One for each component of an element.
    own: SmallVec<[Tally; 1]>,
    /// One for each component of the accumulator, where that is not the same.
    joined: Vec<Tally>,
}

impl<'a> Prefixes<'a> {
    pub fn new(reduction: &'a Reduction, input: &'a Input, line: u64) -> Self {
        Self { reduction, input, line, own: SmallVec::new(), joined: Vec::new() }
    }

    /// A tally for each component of the accumulator.
    pub(super) fn tallies(&mut self, len: u64) -> &[Tally] {
        let Self { reduction, input, line, .. } = *self;
        for lane in 0..reduction.element.lanes.into() {
            match self.own.get_mut(lane) {
                None => self.own.push(Tally::EMPTY),
                Some(known) if known.len > len => *known = Tally::EMPTY,
                Some(_) => {}
            }
            Component::new(reduction, input, line, lane).extend(&mut self.own[lane], len);
        }
        let start = input.start.filter(|_| reduction.starts);
        if start.is_none() && reduction.acc.lanes == reduction.element.lanes {
            return &self.own;
        }
        // The start is added as it is, as in a plain sum, whatever the operator does to an element.
        let op = if reduction.op.keeps_elements() { reduction.op } else { Operator::default() };
        let start =
            start.map_or(Tally::EMPTY, |bits| Tally::of(&Reduction { op, ..*reduction }, bits, 0));
        self.joined.clear();
        self.joined.resize(reduction.acc.lanes.into(), start);
        for (lane, tally) in self.own.iter().enumerate() {
            self.joined[lane % usize::from(reduction.acc.lanes)].append(tally, 1, reduction);
        }
        &self.joined
    }

    /// The right result for the first `len` elements.
    pub fn total(&mut self, len: u64) -> Result<Total, Unsound> {
        total(self.reduction, self.tallies(len))
    }
}
