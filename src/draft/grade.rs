//! Says how well a description explains what a launch wrote.

use super::description::{Description, Role};
use super::experiment::{Experiment, Point, predictor};
use super::predict::{Operands, Predictor};
use crate::model::operator::Gives;

/// Results that are not in their place are looked for elsewhere for this many lines.
const SOUGHT_LINES: u64 = 3;

/// The marks of a launch that is explained in full. Less tells a search that it is getting closer.
pub const FULL_MARKS: u64 = 1000;

/// Whether the argument `at` has the results of a line in their place.
fn is_placed(
    description: &Description,
    run: &Experiment,
    at: usize,
    line: u64,
    operands: &Operands,
    planted: Option<f64>,
) -> bool {
    let (cells, predictor) =
        (&run.buffers[at], Predictor { planted, ..predictor(description, at) });
    let (Point { shape, offset }, length) = (run.point, operands.x.len());
    let role = &description.args[at].role;
    let agrees =
        |expected, cell| predictor.agrees(expected, [cells.after(cell)].into_iter(), length);
    if let Role::Further(name) = role {
        return agrees(operands.statistic(description.op, name).to_bits(), line);
    }
    let places: Vec<u64> = if description.is_each() {
        let layout = if description.padded_results { shape } else { shape.dense() };
        let first = Point::span(&layout, line).0 + if *role == Role::In { offset } else { 0 };
        (0..length as u64).map(|i| first + i * layout.step()).collect()
    } else {
        let each = run.point.value(description, &description.cells).unwrap_or(0);
        (line * each..(line + 1) * each).collect()
    };
    let found = places.iter().map(|&cell| cells.after(cell));
    if *role == Role::Index {
        return places.iter().all(|&cell| cells.is_changed(cell) || places.len() == 1)
            && predictor.finds_winner(&operands.x, found);
    }
    let expected = predictor.results(description.gives, operands);
    match description.gives {
        Gives::Total => predictor.agrees(expected[0], found, length),
        _ => places.iter().zip(expected.iter().cycle()).all(|(&cell, &it)| agrees(it, cell)),
    }
}

/// Whether a line's last results are anywhere among those that were written.
fn is_anywhere(description: &Description, run: &Experiment, operands: &Operands) -> bool {
    let (at, length) = (description.results, operands.x.len());
    let (written, predictor) = (run.buffers[at].written(), predictor(description, at));
    if description.op.is_arg() {
        return predictor.finds_winner(&operands.x, written.iter().copied());
    }
    predictor.results(description.gives, operands).into_iter().rev().take(4).all(|expected| {
        written.iter().any(|&cell| predictor.agrees(expected, [cell].into_iter(), length))
    })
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
        + u64::from(cells.written_before_start)
}

fn is_first_placed(description: &Description, run: &Experiment, planted: Option<f64>) -> bool {
    let Point { shape, offset } = run.point;
    let line = run.operands(description, offset, shape.step(), Point::span(&shape, 0).1);
    is_placed(description, run, description.results, 0, &line, planted)
}

/// Whether the first line's results are in their place, whatever else was written.
pub fn starts_right(description: &Description, run: &Experiment) -> bool {
    is_first_placed(description, run, None)
}

/// The same for a line that is made of the value `planted`, within a tolerance that suits it.
pub fn starts_exactly(description: &Description, run: &Experiment, planted: f64) -> bool {
    is_first_placed(description, run, Some(planted))
}

pub fn marks(description: &Description, run: &Experiment) -> u64 {
    let Point { shape, offset } = run.point;
    let checked = |&at: &usize| {
        at == description.results
            || matches!(description.args[at].role, Role::Out | Role::Further(_))
    };
    let outputs: Vec<usize> = (0..description.args.len()).filter(checked).collect();
    let (mut placed, mut found) = (0, 0);
    for line in 0..shape.lines() {
        let (first, length) = Point::span(&shape, line);
        let operands = run.operands(description, offset + first, shape.step(), length);
        let right =
            outputs.iter().all(|&at| is_placed(description, run, at, line, &operands, None));
        placed += u64::from(right);
        found +=
            u64::from(line < SOUGHT_LINES && (right || is_anywhere(description, run, &operands)));
    }
    match strays(description, run) {
        0 if placed == shape.lines() => FULL_MARKS,
        strays => {
            let tidiness = 40 - (2.0 * (1.0 + strays as f64).log2()).min(40.0) as u64;
            400 * placed / shape.lines() + 300 * found / shape.lines().min(SOUGHT_LINES) + tidiness
        }
    }
}
