//! Puts the right results of a case in closed form, so that they can be checked where they lie.
//!
//! A prediction only lets results pass. Those that it does not are read back, and the judge decides.

use itertools::Itertools;

use super::expectation::{Expectation, Prefixes};
use super::expected::{Expected, Total};
use crate::model::element::{Bits, Scalar};
use crate::model::input::{Base, Input};
use crate::model::lines::{Lattice, LineSet, Predicted, Staircase};
use crate::model::operator::{Gives, Reduction};
use crate::model::plan::{Cells, Plan};

/// Up to this many results are read back sooner than they are described.
const FEW_RESULTS: u64 = 16;
const MAX_PREDICTIONS: usize = 1024;

/// The bits that a cell may have: those under `mask` are from `low` to `low + span`.
struct Window {
    low: Bits,
    mask: Bits,
    span: u64,
}

fn window(expected: &Expected, scalar: Scalar) -> Option<Window> {
    let exactly = |low, mask| Some(Window { low, mask, span: 0 });
    let (mask, unsigned) = (scalar.mask(), scalar.mask() >> 1);
    match *expected {
        // Any byte but zero is a true bool.
        Expected::Integer(1) if scalar == Scalar::Bool => {
            Some(Window { low: 1, mask: 0xff, span: 0xfe })
        }
        Expected::Integer(bits) => exactly(bits, u64::MAX >> (64 - scalar.width())),
        Expected::Float(ref values) if values[0].is_nan() => {
            let quiet = scalar.of_float(f64::NAN) & unsigned;
            exactly(quiet, quiet)
        }
        Expected::Float(ref values) => {
            let (low, high) =
                values.iter().map(|&value| scalar.of_float(value)).minmax().into_option()?;
            match high - low {
                span @ (0 | 1) => Some(Window { low, mask, span }),
                _ if high & unsigned == 0 => exactly(0, unsigned),
                _ => None,
            }
        }
        Expected::Near { value, bound } if bound < value.abs() => {
            let [(low, _), (_, high)] = [-bound, bound].map(|by| {
                let [below, above] = scalar.enclosing(value.abs() + by);
                (above, below)
            });
            let sign = if value < 0.0 { scalar.sign_bit() } else { 0 };
            Some(Window { low: low | sign, mask, span: high.checked_sub(low)? })
        }
        Expected::Near { .. } => None,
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

/// Cuts a line where its plants and the ends of its comb are, or else at every element.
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
    fn push(
        &mut self,
        buffer: usize,
        cells: Lattice,
        values: Staircase,
        Window { mask, span, .. }: Window,
    ) -> Option<()> {
        self.all.push(Predicted { buffer, cells, values, mask, span: span.try_into().ok()? });
        (self.all.len() <= MAX_PREDICTIONS).then_some(())
    }

    /// Predicts one total for the cells that `place` picks among a buffer's.
    fn level(&mut self, total: &Total, place: impl Fn(Cells) -> Lattice) -> Option<()> {
        let index = total.position.filter(|at| !(at.tied && at.any_equal)).map(|at| at.index);
        let index = index.map(Expected::Integer);
        for (cells, expected) in
            [(self.plan.values, total.lanes.first()), (self.plan.positions, index.as_ref())]
        {
            let Some(cells) = cells else { continue };
            let scalar = self.plan.buffers[cells.buffer].element.scalar;
            // A position that its type cannot hold is wrong whatever its bits.
            if Some(cells) == self.plan.positions && total.position?.index > scalar.highest() {
                return None;
            }
            let window = window(expected?, scalar)?;
            self.push(cells.buffer, place(cells), Staircase::level(window.low), window)?;
        }
        Some(())
    }

    fn scan(
        &mut self,
        input: &Input,
        set: &LineSet,
        lead: u64,
        line: impl Fn(Cells) -> Lattice,
    ) -> Option<()> {
        let reduction = self.reduction;
        let (mut prefixes, shift) = (Prefixes::new(reduction, input, set.first), 1 - lead);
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
            let (cells, result) = (self.plan.values?, reduction.result.scalar);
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
                values,
                Window { low: 0, mask: result.mask(), span: 0 },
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
        let mut predictor = Predictor { reduction, plan, all: Vec::new() };
        for (set, total) in self.lines.sets.iter().zip(&self.totals) {
            let line = |cells: Cells| match plan.buffers[cells.buffer].layout.filter(|_| cells.each)
            {
                Some(layout) => self.lines.cells(set, &layout),
                None => set.side_by_side(cells.count / lines),
            };
            match (reduction.gives.lead(), total) {
                (Some(lead), _) => predictor.scan(input, set, lead, line)?,
                (None, Some(total)) => predictor.level(total, line)?,
                (None, None) => {}
            }
        }
        Some(predictor.all)
    }
}
