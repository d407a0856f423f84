//! Chooses the results that a reproducer checks, and has the oracle work out what they must be.

use itertools::Itertools;

use super::subject::Subject;
use crate::backend::adapter::ReferenceAdapter;
use crate::model::lines::{Lattice, Lines};
use crate::model::operator::Gives;
use crate::model::outcome::Verdict;
use crate::model::plan::{Cells, Holds, Output};
use crate::model::tensor;
use crate::oracle::{self, Expected, Rights, Total};

/// Up to this many results are all checked. Of more, only the wrong ones that the finding lists, and
/// the first and the last.
const MAX_CHECKED: u64 = 256;
/// A fault that comes and goes may spoil other results the next time.
const MAX_CHECKED_IF_INTERMITTENT: u64 = 4096;

/// One result, and what is right for it.
pub struct Right {
    pub line: u64,
    /// Its position or cell in the line.
    pub at: u64,
    pub total: Total,
    /// The elements that it is the result of, in the first input.
    pub elements: Lattice,
}

/// The results to check. There are none where no sound check exists, or under a sanitizer, to which
/// reading back what a kernel never wrote is itself a fault.
pub fn results(subject: &Subject) -> Vec<Right> {
    let Subject { target, case, failure, plan, .. } = subject;
    if case.is_pair() {
        return Vec::new();
    } else if target.is_named() {
        return missed(subject).into_iter().collect();
    }
    let (reduction, shape) = (target.reduction(&case.variant), case.shape);
    let expectation = match target.reference() {
        Some(reference) => {
            let ask = |calls: &[&_]| ReferenceAdapter::start(&reference)?.ask(calls, true, &|| {});
            let subject = oracle::Referred { reduction: &reduction, case, plan };
            oracle::expect_of(&[subject], ask).ok().and_then(|mut it| it.remove(0).ok())
        }
        None => oracle::expect(&reduction, &case.input, &shape).ok(),
    };
    let gives = if failure.further.is_some() { Gives::Each } else { reduction.gives };
    let is_report = failure.sanitizer.is_some() && failure.verdict != Verdict::Mismatch;
    let Some((expectation, cells)) =
        expectation.zip(values(subject).or(plan.cells(Holds::Positions))).filter(|_| !is_report)
    else {
        return Vec::new();
    };
    let (lines, layout) = (&expectation.lines, shape.of_operand(0));
    let count = |line| match gives {
        Gives::Total => 1,
        _ if cells.each => lines.line(line, &layout).len,
        _ => cells.count / shape.lines(),
    };
    let most = if failure.hits < failure.tries { MAX_CHECKED_IF_INTERMITTENT } else { MAX_CHECKED };
    let all = (0..shape.lines().min(most + 1))
        .flat_map(|line| (0..count(line)).map(move |at| (line, at)));
    let mut chosen = all.take(most as usize + 1).collect_vec();
    if chosen.len() as u64 > most || shape.lines() > most {
        let last = shape.lines() - 1;
        let wrong = failure.wrong.iter().map(|it| (it.line, it.at.unwrap_or(0)));
        let ends = [(0, 0), (last, count(last).saturating_sub(1))];
        chosen = wrong
            .chain(ends)
            .filter(|&(line, at)| line <= last && at < count(line))
            .sorted()
            .dedup()
            .collect();
    }
    let mut rights = Rights::new(&expectation, &reduction, &case.input, plan, failure.further);
    let right = |(line, at): (u64, u64)| {
        let (total, len) = rights.at(line, at)?;
        let elements = Lattice { len, ..lines.line(line, &layout) };
        Some(Right { line, at, total: total.into_owned(), elements })
    };
    chosen.into_iter().filter_map(right).collect()
}

/// The one result that a finding among named tensors has kept.
fn missed(subject: &Subject) -> Option<Right> {
    let miss = subject.failure.miss.as_ref().filter(|miss| miss.of == tensor::Subject::Output)?;
    let tensor = subject.plan.tensors.iter().find(|tensor| tensor.name == miss.output)?;
    let at = tensor.extents().zip(&miss.index).fold(0, |outer, (len, at)| outer * len + at);
    let [value, allowed] = [miss.expected, miss.allowed].map(f64::from_bits);
    let total = Expected::Near { value, below: allowed, above: allowed }.into();
    Some(Right { line: 0, at, total, elements: Lattice::run(0, 0) })
}

/// The values that are checked: a further output's if that was wrong.
pub fn values(Subject { failure, plan, .. }: &Subject) -> Option<Cells> {
    let is_missed =
        |output: &&Output| failure.miss.as_ref().is_some_and(|it| it.output == output.name);
    let named = failure.further.map(|number| &plan.named_outputs()[number]);
    named
        .or(plan.outputs.iter().find(is_missed))
        .map(|output| output.cells)
        .or(plan.cells(Holds::Values))
}

/// How many of `cells` the host folds into one result.
pub fn width(subject: &Subject, cells: Cells) -> u64 {
    let totals = subject.target.reduction(&subject.case.variant).gives == Gives::Total;
    if totals && subject.failure.further.is_none() {
        cells.count / subject.case.shape.lines().max(1)
    } else {
        1
    }
}

impl Right {
    /// The first of its cells, from the start of the buffer's lead.
    pub fn cell(&self, subject: &Subject, cells: Cells) -> u64 {
        let (buffer, case) = (&subject.plan.buffers[cells.buffer], subject.case);
        buffer.lead
            + match buffer.layout.filter(|_| cells.each) {
                Some(layout) => {
                    let line = Lines::new(&layout, &case.input).line(self.line, &layout);
                    line.at + self.at * line.stride
                }
                None => self.line * (cells.count / case.shape.lines()) + self.at,
            }
    }
}

/// The least and the greatest right value of each of some float results, as [`Expected::ends`] has
/// them. A reproducer's comparison has only the clauses that these need.
pub struct Ranges(pub Vec<[f64; 2]>);

impl Ranges {
    pub fn of<'a>(results: impl Iterator<Item = &'a Expected>) -> Self {
        Self(results.filter_map(Expected::ends).collect())
    }

    pub fn has_nan(&self) -> bool {
        self.0.iter().any(|range| range[0].is_nan())
    }

    /// Whether one of them allows one zero and not the other, which `<=` does not tell apart.
    pub fn has_signed_zero(&self) -> bool {
        self.0.iter().any(|[low, high]| *low == 0.0 && low.to_bits() == high.to_bits())
    }

    /// Whether `==` tells a right result from a wrong one in each.
    pub fn are_numbers(&self) -> bool {
        self.0.iter().all(|[low, high]| low == high) && !self.has_signed_zero()
    }
}
