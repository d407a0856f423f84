//! Holds a kernel's results to what is expected.

use std::ops::Range;

use itertools::Itertools;
use rayon::prelude::*;
use smallvec::{SmallVec, smallvec};

use super::expectation::Expectation;
use super::expected::{Distance, Position, Total};
use super::partials::Partials;
use super::rights::Rights;
use super::tally::key;
use crate::model::case::Case;
use crate::model::element::{Bits, Scalar};
use crate::model::input::Input;
use crate::model::lines::{WrongResult, WrongResults};
use crate::model::operator::{Gives, NanPolicy, Reduction, Ties};
use crate::model::outcome::{Answer, Outcome, Reason, Trouble, Verdict};
use crate::model::plan::{Cells, Holds, Plan, Results};

/// Folded results in the result's type, or in f64 if the host's sum does not fit that type.
fn answer(acc: Scalar, lanes: SmallVec<[Bits; 2]>) -> Answer {
    let narrowed = || lanes.iter().map(|&bits| Scalar::F64.convert(bits, acc));
    let same = |(narrow, &wide): (Bits, &Bits)| {
        acc.convert(narrow, Scalar::F64) == wide || acc.is_nan(narrow)
    };
    match acc.is_float() {
        false => Answer { scalar: acc, lanes },
        true if narrowed().zip(&lanes).all(same) => {
            Answer { scalar: acc, lanes: narrowed().collect() }
        }
        true => Answer { scalar: Scalar::F64, lanes },
    }
}

/// The candidate position that wins, and whether that is right.
fn choose(
    reduction: &Reduction,
    input: &Input,
    (line, len): (u64, u64),
    wanted: Position,
    candidates: &Partials,
) -> (Bits, bool) {
    let (scalar, index) = (reduction.element.scalar, candidates.buffer.element.scalar);
    let strength = |at: u64| match input.sequence(line, 0).at(scalar, input.phase, at) {
        bits if !scalar.is_nan(bits) => key(scalar, reduction.op.direction().unwrap_or(1), bits),
        _ if reduction.nan == Some(NanPolicy::Propagate) => i128::MAX,
        _ => i128::MIN,
    };
    let inside = |bits: &Bits| (0..i128::from(len)).contains(&index.integer(*bits));
    let unwritten = |bits: &Bits| !inside(bits) && *bits == candidates.buffer.poison;
    let poisoned = candidates.by_parts(|part| part.lane(0).find(unwritten));
    if let Some(poison) = poisoned.into_iter().flatten().next() {
        return (poison, false);
    }
    let precedence =
        |&at: &u64| (strength(at), if reduction.ties == Ties::Last { at } else { !at });
    let bests = candidates.by_parts(|part| part.lane(0).filter(inside).max_by_key(precedence));
    match bests.into_iter().flatten().max_by_key(precedence) {
        Some(at)
            if at == wanted.index || wanted.any_equal && strength(at) == strength(wanted.index) =>
        {
            (at, true)
        }
        // Show the right index if it is there and has only overflowed its type.
        best => {
            let wrapped = candidates.lane(0).find(|&bits| bits == wanted.index & index.mask());
            (wrapped.or(best).or(candidates.lane(0).next()).unwrap_or(index.mask()), false)
        }
    }
}

/// The first check of a result that fails; if none does, the first.
struct Check<'a> {
    right: bool,
    expected: Answer,
    actual: Answer,
    cells: Partials<'a>,
    distance: Option<Distance>,
}

/// A wrong result, with its line and its position or cell there.
type Wrong<'a> = (u64, Option<u64>, Check<'a>);

/// The wrong results among some that lie together.
#[derive(Default)]
struct Misses<'a> {
    count: u64,
    /// The first few. If the worst comes later, it takes the last place.
    listed: Vec<Wrong<'a>>,
    /// The place in `listed` of the one that misses by the most times its tolerance, or else of the first.
    worst: usize,
}

impl<'a> Misses<'a> {
    fn with(mut self, wrong: Wrong<'a>) -> Self {
        let times = |(.., check): &Wrong| match check.distance {
            Some(Distance { off, allowed }) if !off.is_nan() => off / allowed,
            _ => f64::INFINITY,
        };
        let worse = self.listed.get(self.worst).is_some_and(|it| times(&wrong) > times(it));
        if worse {
            self.listed.truncate(LISTED - 1);
            self.worst = self.listed.len();
        }
        if self.listed.len() < LISTED {
            self.listed.push(wrong);
        }
        Self { count: self.count + 1, ..self }
    }

    fn then(self, later: Self) -> Self {
        let count = self.count + later.count;
        Self { count, ..later.listed.into_iter().fold(self, Self::with) }
    }
}

/// The first wrong results that an outcome lists.
const LISTED: usize = 32;
/// More results than this are shared among threads, in parts of this length.
const PART_RESULTS: u64 = 1 << 13;

/// One launch's results, and all that is needed to judge them.
struct Judge<'a> {
    expectation: &'a Expectation,
    reduction: &'a Reduction,
    case: &'a Case,
    plan: &'a Plan,
    results: Results<'a>,
    /// The cells of the values and of the positions, each with the bytes that were read of them.
    values: Option<(Cells, &'a [u8])>,
    positions: Option<(Cells, &'a [u8])>,
    /// The cells of the values, or else of the positions.
    cells: Cells,
    /// The number of the further output that those are, if they are one.
    further: Option<usize>,
    gives: Gives,
    /// How many results those are: lines for a total, and cells otherwise.
    count: u64,
}

impl<'a> Judge<'a> {
    /// The line of a result, and its position or cell there.
    fn locate(&self, number: u64) -> Option<(u64, Option<u64>)> {
        let layout = self.plan.buffers[self.cells.buffer].layout.filter(|_| self.cells.each);
        let (line, at) = match layout {
            _ if self.gives == Gives::Total => return Some((number, None)),
            Some(layout) => self.expectation.lines.locate(number, &layout)?,
            None => {
                let width = self.count.checked_div(self.case.shape.lines())?;
                if width == 1 && self.gives == Gives::Each {
                    return Some((number, None));
                }
                (number / width, number % width)
            }
        };
        Some((line, Some(at)))
    }

    /// The cells of one result among the bytes that were read.
    fn partials(&self, read: Option<(Cells, &'a [u8])>, number: u64) -> Option<Partials<'a>> {
        let (cells, bytes) = read?;
        let buffer = &self.plan.buffers[cells.buffer];
        let width = cells.count / self.count;
        let first = number * width;
        let [from, len] =
            [first - self.results.first, width].map(|n| (n * buffer.element.bytes()) as usize);
        Some(Partials { buffer, bytes: &bytes[from..][..len], first })
    }

    fn check(&self, number: u64, line: u64, len: u64, total: &Total) -> Check<'a> {
        let (reduction, positions) = (self.reduction, self.partials(self.positions, number));
        let of_position = total.position.zip(positions).map(|(wanted, cells)| {
            let (chosen, right) = choose(reduction, &self.case.input, (line, len), wanted, &cells);
            let expected = Answer { scalar: Scalar::U64, lanes: smallvec![wanted.index] };
            let actual = Answer { scalar: cells.buffer.element.scalar, lanes: smallvec![chosen] };
            Check { right, expected, actual, cells, distance: None }
        });
        let of_values = self.partials(self.values, number).map(|cells| {
            let scalar = cells.buffer.element.scalar;
            let fold = |lane| match self.gives {
                Gives::Total => cells.fold(reduction.op.fold(), lane, total.skip_nan),
                _ => cells.only(lane),
            };
            let folded: SmallVec<_> = (0..total.lanes.len()).map(fold).collect();
            let right =
                total.lanes.iter().zip(&folded).all(|(expected, &actual)| expected.admits(actual));
            let mut lanes = total.lanes.iter().zip(&folded);
            let distance = lanes.find_map(|(expected, &actual)| expected.distance(actual));
            Check {
                right,
                expected: total.example(scalar),
                actual: answer(scalar, folded),
                cells,
                distance,
            }
        });
        let checks = of_position.into_iter().chain(of_values);
        checks.min_by_key(|check| check.right).expect("a plan has values or positions")
    }

    /// Checks those of these results that are defined.
    fn checks(&self, numbers: Range<u64>) -> impl Iterator<Item = Wrong<'a>> {
        let Self { expectation, reduction, case, plan, further, .. } = *self;
        let mut rights = Rights::new(expectation, reduction, &case.input, plan, further);
        numbers.filter_map(move |number| {
            let (line, at) = self.locate(number)?;
            let (total, len) = rights.at(line, at.unwrap_or(0))?;
            Some((line, at, self.check(number, line, len, &total)))
        })
    }

    /// The results among the bytes that were read.
    fn numbers(&self) -> Range<u64> {
        let Results { first, flagged, .. } = self.results;
        let bytes = self.values.or(self.positions).map_or(&[][..], |read| read.1);
        let read = bytes.len() as u64 / self.plan.buffers[self.cells.buffer].element.bytes();
        if flagged.is_some() { first..first + read } else { 0..self.count }
    }

    fn mismatch(&self, Misses { count, listed: mut wrong, worst }: Misses) -> Outcome {
        let listed = |(line, at, check): &Wrong| {
            let pairs = check.expected.numbers().zip(check.actual.numbers());
            let differs = |(a, b): &(f64, f64)| a.to_bits() != b.to_bits();
            let (expected, actual) = pairs.max_by_key(differs).unwrap_or_default();
            let (expected, actual) = (expected.to_bits(), actual.to_bits());
            WrongResult {
                line: *line,
                at: *at,
                expected,
                actual,
                unwritten: check.cells.unwritten().is_some(),
            }
        };
        let first = wrong.iter().map(listed).collect();
        let (line, at, check) = wrong.swap_remove(worst);
        let of = if self.cells.each { self.case.shape.elements() } else { self.count };
        let single = !self.case.shape.form.has_lines() && at.is_none() && self.further.is_none();
        let place = (!single).then(|| {
            let unit = if self.cells.each { "position" } else { "cell" };
            let at = at.map(|at| format!(", {unit} {at}")).unwrap_or_default();
            let output = self.further.map(|number| self.plan.named_outputs()[number].name);
            let output = output.map(|name| format!("in `{name}`, ")).unwrap_or_default();
            format!("{output}line {line}{at} is wrong ({} of {of} results)", count.min(of))
        });
        let unwritten = check.cells.unwritten();
        let reason = unwritten.is_some().then_some(Reason::Unwritten);
        let bound =
            check.distance.map(|it| format!("rounding allows a difference of {:.1e}", it.allowed));
        let detail = place.into_iter().chain(unwritten.or(bound)).join("; ");
        let wrong = (!single).then_some(WrongResults {
            count: count.min(of),
            of,
            further: self.further,
            first,
        });
        let trouble = Trouble { detail, reason, wrong, ..Trouble::default() };
        Outcome {
            expected: Some(check.expected),
            actual: Some(check.actual),
            trouble: (trouble != Trouble::default()).then(|| trouble.into()),
            ..Outcome::of(Verdict::Mismatch)
        }
    }

    fn outcome(&self) -> Outcome {
        let numbers = self.numbers();
        let part = |from: u64| {
            let mut checks = self.checks(from..numbers.end.min(from + PART_RESULTS)).peekable();
            let sample =
                checks.peek().map(|(.., check)| (check.expected.clone(), check.actual.clone()));
            (
                sample,
                checks.filter(|(.., check)| !check.right).fold(Misses::default(), Misses::with),
            )
        };
        let (sample, misses) = match (numbers.end - numbers.start).div_ceil(PART_RESULTS) {
            0 | 1 => part(numbers.start),
            parts => {
                let parts =
                    (0..parts).into_par_iter().map(|n| part(numbers.start + n * PART_RESULTS));
                parts.reduce(Default::default, |a, b| (a.0.or(b.0), a.1.then(b.1)))
            }
        };
        let unread = self.results.flagged.filter(|_| numbers != (0..self.count));
        match (misses.count, unread) {
            (count @ 1.., _) => {
                self.mismatch(Misses { count: unread.unwrap_or(0).max(count), ..misses })
            }
            (0, Some(1..)) => Outcome::because(
                Verdict::Inconclusive,
                "results differ from their closed form, but those that were read back are right",
            ),
            (0, _) => {
                let (expected, actual) = sample.unzip();
                let first = || self.expectation.totals.first()?.as_ref();
                let expected = expected.or_else(|| Some(first()?.answer(self.reduction)));
                Outcome { expected, actual, ..Outcome::of(Verdict::Pass) }
            }
        }
    }
}

impl Answer {
    fn numbers(&self) -> impl Iterator<Item = f64> {
        self.lanes.iter().map(|&bits| self.scalar.float(bits))
    }
}

impl Total {
    fn example(&self, scalar: Scalar) -> Answer {
        answer(scalar, self.lanes.iter().map(|expected| expected.example(scalar)).collect())
    }

    /// A right result: the position if there is one, and else the value.
    pub fn answer(&self, reduction: &Reduction) -> Answer {
        match self.position {
            Some(position) => Answer { scalar: Scalar::U64, lanes: smallvec![position.index] },
            None => self.example(reduction.result.scalar),
        }
    }
}

impl Expectation {
    pub fn judge(
        &self,
        reduction: &Reduction,
        case: &Case,
        plan: &Plan,
        results: Results,
    ) -> Outcome {
        let read = |number: usize| (plan.outputs[number].cells, results.outputs[number]);
        let [values, positions] =
            [Holds::Values, Holds::Positions].map(|holds| plan.output_number(holds).map(read));
        let (cells, gives) = (plan.outputs[0].cells, reduction.gives);
        let count = if gives == Gives::Total { case.shape.lines() } else { cells.count };
        let (expectation, further) = (self, None);
        let judge = Judge {
            expectation,
            reduction,
            case,
            plan,
            results,
            values,
            positions,
            cells,
            further,
            gives,
            count,
        };
        let named = plan.output_number(Holds::Named).unwrap_or(plan.outputs.len());
        let further = (named..plan.outputs.len()).map(|number| {
            let (cells, bytes) = read(number);
            let (values, further) = (Some((cells, bytes)), Some(number - named));
            let (results, gives, count) = (Results::default(), Gives::Each, cells.count);
            Judge { results, values, cells, further, gives, count, ..judge }.outcome()
        });
        let outcome = match judge.outcome() {
            outcome if outcome.verdict.is_finding() => outcome,
            outcome => further.into_iter().find(|it| it.verdict.is_finding()).unwrap_or(outcome),
        };
        Outcome { traits: self.traits, ..outcome }
    }
}
