//! Chooses the results that a reproducer checks, and has the oracle work out what they must be.

use itertools::Itertools;

use super::subject::Subject;
use crate::model::element::Scalar;
use crate::model::lines::Lattice;
use crate::model::operator::Gives;
use crate::model::outcome::Verdict;
use crate::model::plan::Cells;
use crate::oracle::{self, Expected, Function, Output, Prefixes, Total};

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
    let (reduction, shape) = (target.reduction(&case.variant), case.shape);
    let expectation = match target.reference() {
        Some(reference) => Function::start(&reference)
            .and_then(|mut it| it.expect(&reduction, case, plan))
            .ok()
            .and_then(Result::ok),
        None => oracle::expect(&reduction, &case.input, &shape).ok(),
    };
    let gives = if failure.further.is_some() { Gives::Each } else { reduction.gives };
    let is_report = failure.sanitizer.is_some() && failure.verdict != Verdict::Mismatch;
    let Some((expectation, cells)) =
        expectation.zip(values(subject).or(plan.positions)).filter(|_| !is_report)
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
    let right = |(line, at): (u64, u64)| {
        let elements = lines.line(line, &layout);
        let (total, len) = match reduction.gives.lead() {
            _ if gives == Gives::Each => {
                let output = Output::new(&reduction, &case.input, plan, failure.further);
                (output.at(&expectation.known[lines.set_of(line)], line, at)?.into(), elements.len)
            }
            Some(lead) => {
                expectation.totals[lines.set_of(line)].as_ref()?;
                (Prefixes::new(&reduction, &case.input, line).total(lead + at).ok()?, lead + at)
            }
            None => (expectation.totals[lines.set_of(line)].clone()?, elements.len),
        };
        Some(Right { line, at, total, elements: Lattice { len, ..elements } })
    };
    chosen.into_iter().filter_map(right).collect()
}

/// The values that are checked: a further output's if that was wrong.
pub fn values(Subject { failure, plan, .. }: &Subject) -> Option<Cells> {
    failure.further.map(|number| plan.further[number].1).or(plan.values)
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
                    let line = crate::model::lines::Lines::new(&layout, &case.input)
                        .line(self.line, &layout);
                    line.at + self.at * line.stride
                }
                None => self.line * (cells.count / case.shape.lines()) + self.at,
            }
    }
}

pub fn in_words(acc: Scalar, expected: &Expected) -> String {
    match expected {
        Expected::Integer(bits) => acc.show(*bits),
        Expected::Float(values) => {
            values.iter().map(|it| Scalar::F64.show(it.to_bits())).join(" or ")
        }
        Expected::Near { value, below, above } if below == above => {
            format!("{value:?} within {above:.2e}")
        }
        Expected::Near { value, below, above } => {
            format!("{value:?} within -{below:.2e} and +{above:.2e}")
        }
    }
}

/// The least and the greatest float that is right, with -0 below 0; NaN twice if that is right.
pub fn range(expected: &Expected) -> [f64; 2] {
    match expected {
        Expected::Near { value, below, above } => [value - below, value + above],
        Expected::Float(values) => {
            let ends = values.iter().copied().minmax_by(f64::total_cmp).into_option();
            ends.map_or([f64::NAN; 2], Into::into)
        }
        Expected::Integer(_) => unreachable!("a float's expectation"),
    }
}

/// Whether `==` with the range's upper end tells a right result from a wrong one.
pub fn is_plain([low, high]: [f64; 2]) -> bool {
    low == high && (low != 0.0 || low.to_bits() != high.to_bits())
}
