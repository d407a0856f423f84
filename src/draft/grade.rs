//! Says how well a description explains what a launch wrote.

use super::data;
use super::description::{Description, Role};
use super::experiment::{Experiment, Point};
use crate::model::element::{Bits, Scalar};
use crate::model::operator::{Gives, Operands, Operator};

/// Results that are not in their place are looked for elsewhere for this many lines.
const SOUGHT_LINES: u64 = 3;

/// The marks of a launch that is explained in full. Less tells a search that it is getting closer.
pub const FULL_MARKS: u64 = 1000;

/// What a description expects of one line in one buffer, near enough to recognise the operator.
/// Whether a kernel passes is left to the oracle.
pub struct Expected<'a> {
    op: Operator,
    line: &'a Operands,
    output: Scalar,
    /// The type of `results`.
    wide: Scalar,
    pub results: Vec<Bits>,
    /// Whether the cells are partial results, and whether they are positions.
    partial: bool,
    positions: bool,
    tolerance: f64,
}

impl<'a> Expected<'a> {
    pub fn new(description: &Description, at: usize, line: &'a Operands) -> Self {
        let (op, arg) = (description.op, &description.args[at]);
        let (input, output) = (description.element().scalar, arg.element.scalar);
        let wide = if output.is_float() { Scalar::F64 } else { output };
        let results = match arg.role {
            Role::Further(name) => vec![op.statistic(name, line).to_bits()],
            _ => op.evaluate(wide, description.gives, line),
        };
        let narrow = [input, output].iter().any(|of| of.is_float() && of.bytes() == 2);
        let (partial, positions) = (description.gives == Gives::Total, arg.role == Role::Index);
        let tolerance = if narrow { 2e-2 } else { 5e-4 };
        Self { op, line, output, wide, results, partial, positions, tolerance }
    }

    /// Whether these cells, in order, hold the line's results.
    pub fn is_met_by(&self, cells: impl Iterator<Item = Bits>) -> bool {
        if self.positions {
            let sign = self.op.direction().unwrap_or(1) as f64;
            let best = self.line.x.iter().map(|x| x * sign).fold(f64::MIN, f64::max);
            return cells.filter_map(|at| self.line.x.get(at as usize)).any(|x| x * sign == best);
        }
        let cells = cells.map(|cell| self.output.convert(cell, self.wide));
        match self.partial {
            true => (cells.reduce(|a, b| self.op.fold().join(self.wide, a, b)))
                .is_some_and(|total| self.is_near(total, self.results[0])),
            false => cells.zip(self.results.iter().cycle()).all(|(a, &b)| self.is_near(a, b)),
        }
    }

    /// Whether the line's last results are anywhere among these cells.
    fn is_among(&self, cells: &[Bits]) -> bool {
        if self.positions {
            return self.is_met_by(cells.iter().copied());
        }
        self.results.iter().rev().take(4).all(|&expected| {
            cells.iter().any(|&cell| self.is_near(self.output.convert(cell, self.wide), expected))
        })
    }

    fn is_near(&self, found: Bits, expected: Bits) -> bool {
        if !self.wide.is_float() {
            return found == expected;
        }
        let (found, expected) = (f64::from_bits(found), f64::from_bits(expected));
        if expected.is_infinite() {
            // A kernel may have a finite limit for its identity.
            return found * expected.signum() > 6e4;
        }
        let size = expected.abs().max(data::least_size(self.op, self.line.x.len()));
        (found - expected).abs() <= size * self.tolerance
    }
}

/// The elements of one of a launch's lines.
fn operands(description: &Description, run: &Experiment, line: u64) -> Operands {
    let Point { shape, offset } = run.point;
    let (first, length) = Point::span(&shape, line);
    run.operands(description, offset + first, shape.step(), length)
}

/// Whether the argument `at` has the results of a line in their place.
fn is_placed(
    description: &Description,
    run: &Experiment,
    at: usize,
    line: u64,
    operands: &Operands,
) -> bool {
    let (cells, role) = (&run.buffers[at], &description.args[at].role);
    let Point { shape, offset } = run.point;
    let places: Vec<u64> = if matches!(role, Role::Further(_)) {
        vec![line]
    } else if description.is_each() {
        let layout = if description.padded_results { shape } else { shape.dense() };
        let first = Point::span(&layout, line).0 + if *role == Role::In { offset } else { 0 };
        (0..operands.x.len() as u64).map(|i| first + i * layout.step()).collect()
    } else {
        let each = run.point.value(description, &description.cells).unwrap_or(0);
        (line * each..(line + 1) * each).collect()
    };
    let all_written = || places.len() == 1 || places.iter().all(|&cell| cells.is_changed(cell));
    (*role != Role::Index || all_written())
        && Expected::new(description, at, operands)
            .is_met_by(places.iter().map(|&it| cells.after(it)))
}

/// How many cells the results reach past their end, or into their padding.
fn strays(description: &Description, run: &Experiment) -> u64 {
    let (cells, Point { shape, offset }) = (&run.buffers[description.results], run.point);
    let in_place = description.results == description.input();
    let count = match description.padded_results || in_place {
        true => shape.extent() + offset,
        false => run.point.value(description, &description.result_count()).unwrap_or(0),
    };
    let first = if in_place { offset } else { 0 };
    let is_padding = |at: u64| {
        at % shape.pitch() >= shape.size * shape.step()
            || at % shape.pitch() % shape.step() >= shape.inner
    };
    let padding = (0..shape.extent()).filter(|_| description.padded_results && shape.is_padded());
    let in_padding = padding.filter(|&at| is_padding(at) && cells.is_changed(first + at)).count();
    (cells.written().len() as u64).saturating_sub(count)
        + in_padding as u64
        + u64::from(run.overran)
}

/// Whether the first line's results are in their place, whatever else was written.
pub fn starts_right(description: &Description, run: &Experiment) -> bool {
    is_placed(description, run, description.results, 0, &operands(description, run, 0))
}

/// How well a description explains a launch, up to [`FULL_MARKS`].
pub fn marks(description: &Description, run: &Experiment) -> u64 {
    let (shape, results) = (run.point.shape, description.results);
    let checked = |&at: &usize| {
        at == description.results
            || matches!(description.args[at].role, Role::Out | Role::Further(_))
    };
    let outputs: Vec<usize> = (0..description.args.len()).filter(checked).collect();
    let (mut placed, mut found) = (0, 0);
    for line in 0..shape.lines() {
        let operands = &operands(description, run, line);
        let right = outputs.iter().all(|&at| is_placed(description, run, at, line, operands));
        let is_elsewhere = || {
            Expected::new(description, results, operands).is_among(run.buffers[results].written())
        };
        placed += u64::from(right);
        found += u64::from(line < SOUGHT_LINES && (right || is_elsewhere()));
    }
    match strays(description, run) {
        0 if placed == shape.lines() => FULL_MARKS,
        strays => {
            let tidiness = 40 - (2.0 * (1.0 + strays as f64).log2()).min(40.0) as u64;
            400 * placed / shape.lines() + 300 * found / shape.lines().min(SOUGHT_LINES) + tidiness
        }
    }
}
