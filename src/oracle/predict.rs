//! Puts the right results of a case in closed form, so that they can be checked where they lie.
//!
//! A closed form can only pass a result. One that it rejects is read back, and the judge decides.

use std::sync::Arc;

use itertools::Itertools;

use super::exact::Prefixes;
use super::expectation::{Expectation, Known};
use super::expected::{Expected, Total};
use super::rights::Elementwise;
use crate::model::element::Scalar;
use crate::model::input::{Base, Input, PERIOD};
use crate::model::lines::{ClosedForm, Interval, Lattice, LineSet, Predicted, Staircase};
use crate::model::operator::{Gives, Reduction};
use crate::model::plan::{Cells, Holds, Output, Plan};

/// Up to this many results take less time to read back than to describe.
const FEW_RESULTS: u64 = 16;
const MAX_PREDICTIONS: usize = 1024;
/// The longest line whose results are all listed, if they do not repeat.
const MAX_TABLE: u64 = 1 << 22;

/// The floats that a result may be; any, where none is expected. Its ends are rounded to the
/// nearest, so it holds all that the judge admits.
fn interval(expected: Option<&Expected>, scalar: Scalar) -> Interval {
    let Some(ends) = expected.and_then(Expected::ends) else {
        return Interval { low: 0, span: scalar.mask() };
    };
    let [low, high] = ends.map(|end| Scalar::ordered(scalar.width(), scalar.of_float(end)));
    Interval { low, span: high - low }
}

/// The closed form of cells that all have one right result.
fn uniform(expected: &Expected, scalar: Scalar) -> Option<ClosedForm> {
    let within =
        |low, mask, span| Some(ClosedForm::Steps { values: Staircase::level(low), mask, span });
    let (mask, unsigned) = (scalar.mask(), scalar.mask() >> 1);
    match *expected {
        // Any byte but zero is a true bool.
        Expected::Integer(1) if scalar == Scalar::Bool => within(1, 0xff, 0xfe),
        Expected::Integer(bits) => within(bits, u64::MAX >> (64 - scalar.width()), 0),
        Expected::Float(ref values) if values[0].is_nan() => {
            let quiet = scalar.of_float(f64::NAN) & unsigned;
            within(quiet, quiet, 0)
        }
        Expected::Float(ref values) => {
            let (low, high) =
                values.iter().map(|&value| scalar.of_float(value)).minmax().into_option()?;
            match high - low {
                span @ (0 | 1) => within(low, mask, span as u32),
                _ if high & unsigned == 0 => within(0, unsigned, 0),
                _ => None,
            }
        }
        Expected::Near { .. } => Some(ClosedForm::Within(interval(Some(expected), scalar))),
    }
}

/// A stretch of a line within which each `period` of elements adds the same to a scan.
#[derive(Clone, Copy)]
struct Stretch {
    from: u64,
    to: u64,
    period: u64,
    phase: u64,
}

/// Cuts a line at its planted elements and at the ends of its comb. Noise is cut at every element.
fn stretches(input: &Input, set: &LineSet) -> Option<Vec<Stretch>> {
    let pattern = input.pattern(set.first);
    let bases = pattern.iter().map(|sequence| &sequence.base);
    let mut edges = vec![0, set.len];
    let comb = match bases.filter(|base| !matches!(base, Base::Flat(_))).dedup().at_most_one() {
        Ok(None) => None,
        Ok(Some(Base::Comb(comb))) => Some(comb),
        _ if set.len > MAX_PREDICTIONS as u64 => return None,
        _ => {
            edges.extend(0..set.len);
            None
        }
    };
    let teeth = comb.map_or(0..0, |comb| {
        comb.first..comb.first.saturating_add(comb.step.saturating_mul(comb.count))
    });
    edges.extend([teeth.start, teeth.end].map(|edge| edge.min(set.len)));
    let plants = pattern.iter().flat_map(|sequence| sequence.plants(set.len));
    edges.extend(plants.flat_map(|&(at, _)| [at, at + 1]));
    let stretch = |(from, to)| match comb.filter(|_| teeth.contains(&from)) {
        Some(comb) => {
            Stretch { from, to, period: comb.step, phase: (from - comb.first) % comb.step }
        }
        None => Stretch { from, to, period: 1, phase: 0 },
    };
    Some(edges.into_iter().sorted_unstable().dedup().tuple_windows().map(stretch).collect())
}

struct Predictor<'a> {
    reduction: &'a Reduction,
    plan: &'a Plan,
    all: Vec<Predicted>,
}

impl Predictor<'_> {
    fn push(&mut self, buffer: usize, cells: Lattice, form: ClosedForm) -> Option<()> {
        self.all.push(Predicted { buffer, cells, form });
        (self.all.len() <= MAX_PREDICTIONS).then_some(())
    }

    /// Predicts one total for the cells that `place` picks among a buffer's.
    fn level(&mut self, total: &Total, place: impl Fn(Cells) -> Lattice) -> Option<()> {
        let index = total.position.filter(|at| !(at.tied && at.any_equal)).map(|at| at.index);
        let index = index.map(Expected::Integer);
        for &Output { holds, cells, .. } in &self.plan.outputs {
            let expected = match holds {
                Holds::Values => total.lanes.first(),
                Holds::Positions => index.as_ref(),
                Holds::Named => continue,
            };
            let scalar = self.plan.buffers[cells.buffer].element.scalar;
            // A position that its type cannot hold is wrong whatever its bits.
            if holds == Holds::Positions && total.position?.index > scalar.highest() {
                return None;
            }
            self.push(cells.buffer, place(cells), uniform(expected?, scalar)?)?;
        }
        Some(())
    }

    /// Predicts a result for each of the `cells` of a set's lines. Between planted elements,
    /// the results repeat as the input's base and the weights do.
    fn each(&mut self, input: &Input, set: &LineSet, known: &Known, cells: Lattice) -> Option<()> {
        let (reduction, buffer, len) =
            (self.reduction, self.plan.cells(Holds::Values)?.buffer, cells.len);
        let (output, sequence) =
            (Elementwise::new(reduction, input, self.plan, None), input.sequence(set.first, 0));
        let weighted = output.factors.0.iter().any(Option::is_some);
        let is_all_nan = match known {
            Known::Undefined => false,
            Known::Statistics(it) => it.total.value.is_nan(),
            Known::Listed(outputs) => {
                len > 0 && outputs[0].iter().all(|it| it.is_some_and(|it| it.value.is_nan()))
            }
        };
        let (period, plants) = match (known, &sequence.base) {
            (Known::Undefined, _) => return Some(()),
            _ if is_all_nan => {
                let nan = uniform(&output.at(known, set.first, 0)?, output.scalar)?;
                return self.push(buffer, cells, nan);
            }
            // An interval cannot stand for NaN, which has either sign.
            (Known::Listed(outputs), _)
                if outputs[0].iter().flatten().any(|it| it.value.is_nan()) =>
            {
                return None;
            }
            (Known::Listed(_), _) => (len, &[][..]),
            (_, Base::Flat(_)) if !weighted => (1, sequence.plants(len)),
            (_, Base::Flat(_) | Base::Noise(_)) => (len.min(PERIOD), sequence.plants(len)),
            _ => ((len <= MAX_TABLE).then_some(len)?, sequence.plants(len)),
        };
        let scalar = reduction.element.scalar;
        let of = |at, bits| {
            interval(output.of(known, at, || scalar.float(bits)).as_ref(), output.scalar)
        };
        let intervals: Arc<[_]> =
            (0..period).map(|at| of(at, sequence.base_at(scalar, input.phase, at))).collect();
        let mut from = 0;
        for &(at, bits) in plants.iter().chain(&[(len, 0)]) {
            if from < at {
                let form = match *intervals {
                    [only] => ClosedForm::Within(only),
                    _ => ClosedForm::Table { intervals: intervals.clone(), phase: from % period },
                };
                self.push(buffer, cells.part(from, at - from, 1), form)?;
            }
            if at < len {
                self.push(buffer, cells.part(at, 1, 1), ClosedForm::Within(of(at, bits)))?;
            }
            from = at + 1;
        }
        Some(())
    }

    fn scan(
        &mut self,
        input: &Input,
        set: &LineSet,
        included: u64,
        line: impl Fn(Cells) -> Lattice,
    ) -> Option<()> {
        let reduction = self.reduction;
        let (mut prefixes, shift) = (Prefixes::new(reduction, input, set.first), 1 - included);
        if shift == 1
            && set.len > 0
            && let Ok(total) = prefixes.total(0)
        {
            self.level(&total, |cells| line(cells).part(0, 1, 1))?;
        }
        for Stretch { from, to, period, phase } in stretches(input, set)? {
            let Some(len @ 1..) = to.min(set.len - shift).checked_sub(from) else { continue };
            let place = |cells| line(cells).part(from + shift, len, 1);
            // The first result, both ends of the first whole period, and the last result.
            let next = period - phase;
            let samples = [0, next - 1, next, next.saturating_add(period - 1), len - 1]
                .map(|at| at.min(len - 1));
            let exact =
                samples.map(|at| prefixes.tallies(from + at + 1)[0].expected(reduction).ok());
            let last = prefixes.total(from + len).ok()?;
            if exact.iter().all_equal() {
                // A winner that is tied may move along the stretch.
                last.position.is_none_or(|position| position.index <= from).then_some(())?;
                self.level(&last, place)?;
                continue;
            }
            let acc = reduction.acc.scalar;
            let wraps = !acc.has_negatives() && reduction.result == reduction.acc;
            let numbers = exact.map(|expected| expected?.integer(acc));
            let (base, slope) = (numbers[0]?, numbers[2]? - numbers[0]?);
            let on_line = |(at, number): (u64, Option<i128>)| {
                let error = slope
                    .checked_mul(((phase + at) / period).into())
                    .zip(number)
                    .map(|(rise, number)| base + rise - number);
                // A sum that wraps in the result's own type stays on its line modulo the width.
                error.is_some_and(|error| error == 0 || wraps && acc.of_integer(error) == 0)
            };
            let (cells, result) = (self.plan.cells(Holds::Values)?, reduction.result.scalar);
            let fits = |number: Option<i128>| {
                number.is_some_and(|n| {
                    if result.is_float() {
                        n.abs() < 1 << 53
                    } else {
                        result.integer(result.of_integer(n)) == n
                    }
                })
            };
            let linear = reduction.op.adds() && samples.into_iter().zip(numbers).all(on_line);
            (linear && numbers.into_iter().all(fits)).then_some(())?;
            let values = Staircase { base: base as u64, slope: slope as u64, period, phase };
            self.push(
                cells.buffer,
                place(cells),
                ClosedForm::Steps { values, mask: result.mask(), span: 0 },
            )?;
        }
        Some(())
    }
}

impl Expectation {
    /// The closed form of every result that is judged, if there is one and it is worth having.
    pub fn predict(
        &self,
        reduction: &Reduction,
        input: &Input,
        plan: &Plan,
        lines: u64,
    ) -> Option<Vec<Predicted>> {
        let whole = |cells: Cells| reduction.gives != Gives::Total || cells.count == lines;
        if reduction.element.lanes > 1
            || !plan.results().all(|cells| cells.count > FEW_RESULTS && whole(cells))
        {
            return None;
        }
        let mut predictor =
            Predictor { reduction, plan, all: Vec::with_capacity(self.totals.len()) };
        for (number, (set, total)) in self.lines.sets.iter().zip(&self.totals).enumerate() {
            let line = |cells: Cells| match plan.buffers[cells.buffer].layout.filter(|_| cells.each)
            {
                Some(layout) => self.lines.cells(set, &layout),
                None => set.side_by_side(cells.count / lines),
            };
            match (reduction.gives.first_includes(), total) {
                _ if reduction.gives == Gives::Each => predictor.each(
                    input,
                    set,
                    &self.known[number],
                    line(plan.cells(Holds::Values)?),
                )?,
                (Some(included), Some(_)) => predictor.scan(input, set, included, line)?,
                (None, Some(total)) => predictor.level(total, line)?,
                (_, None) => {}
            }
        }
        Some(predictor.all)
    }
}
