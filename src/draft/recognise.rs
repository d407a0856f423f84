//! Finds the operator, and where a line and its results lie, among what a kernel wrote.

use itertools::{Itertools, chain, iproduct};
use strum::VariantArray;

use super::description::{Description, Initial, Role};
use super::experiment::{Data, Experiment};
use super::grade::Expected;
use crate::model::element::Bits;
use crate::model::operator::{Gives, Operator};
use crate::model::shape::Shape;

/// How far a line and its results are out of place while scalars still have the wrong values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Skew {
    /// Where the line starts, and where its results do.
    pub starts: [u64; 2],
    /// The distance between its elements, and between its results.
    pub steps: [u64; 2],
    /// A value that the kernel folds in too, or adds to each normalised element.
    pub extra: Option<f64>,
}

impl Skew {
    pub const NONE: Self = Self { starts: [0; 2], steps: [1; 2], extra: None };

    pub fn amount(&self) -> u64 {
        chain(self.starts, self.steps).sum::<u64>() + u64::from(self.extra.is_some())
    }
}

/// The skews that the values of the scalars could cause: starts, steps, and extra values.
fn suspects(description: &Description, run: &Experiment) -> (Vec<u64>, Vec<u64>, Vec<Option<f64>>) {
    let counts = description.counts().into_iter().map(|slot| run.slots[slot]).unique();
    let widths =
        [1, description.element().bytes(), description.args[description.results].element.bytes()];
    let distances = iproduct!(counts, widths).map(|(count, width)| count / width);
    let distances =
        distances.filter(|&it| (1..1 << 16).contains(&it)).sorted().dedup().collect_vec();
    let result = description.args[description.results].element.scalar;
    let values = description.slots.iter().zip(&run.slots);
    let values =
        values.filter(|(slot, _)| slot.scalar == description.acc().scalar || slot.scalar == result);
    let values = values.map(|(slot, &bits)| slot.scalar.float(bits));
    let extras = match description.op {
        op if op.is_weighted() => vec![1.0],
        op if op.is_fused() || op.is_arg() => Vec::new(),
        _ => values.dedup().collect(),
    };
    (
        chain([0], distances.clone()).collect(),
        chain([1], distances).dedup().collect(),
        chain([None], extras.into_iter().map(Some)).collect(),
    )
}

/// The least skew under which the description explains one line in each of the `runs`.
pub fn locate(description: &Description, runs: &[Experiment]) -> Option<Skew> {
    let (op, at, size) = (description.op, description.results, runs[0].point.shape.size);
    let output = description.args[at].element.scalar;
    let suits =
        |run: &&Experiment| matches!(run.data, Data::Everywhere(it) if it.suits(op, output));
    let runs = runs.iter().filter(suits).collect_vec();
    let (starts, steps, extras) = suspects(description, runs[0]);
    let given = runs[0].buffers[description.input()].given();
    let each = if description.is_each() {
        size
    } else {
        runs[0].point.value(description, &description.cells)?
    };
    let strides = if description.is_each() { &steps[..] } else { &[1] };
    for (&first, &step, &extra) in iproduct!(&starts, &steps, &extras) {
        if first + (size - 1) * step >= given {
            continue;
        }
        let mut places = iproduct!(starts.iter().copied(), strides.iter().copied()).collect_vec();
        let mut totals: Vec<Bits> = Vec::new();
        for run in &runs {
            let mut line = run.operands(description, first, step, size);
            match extra {
                Some(bias) if op.is_weighted() => line.bias = vec![bias; size as usize],
                start => line.start = start,
            }
            let expected = Expected::new(description, at, &line);
            places.retain(|&(place, stride)| {
                expected.is_met_by((0..each).map(|i| run.buffers[at].after(place + i * stride)))
            });
            if places.is_empty() {
                break;
            }
            totals.extend(match op.is_arg() {
                true => places.first().map(|&(place, _)| run.buffers[at].after(place)),
                false => expected.results.last().copied(),
            });
        }
        // A constant is no evidence.
        if let Some(&(place, stride)) = places.first().filter(|_| !totals.iter().all_equal()) {
            return Some(Skew { starts: [first, place], steps: [step, stride], extra });
        }
    }
    None
}

/// The ways in which a line's results may lie if `written` cells changed, the most specific first.
fn layouts(
    op: Operator,
    written: u64,
    Shape { size, wg, .. }: Shape,
) -> Vec<(Gives, &'static str)> {
    if op.is_elementwise() {
        return vec![(Gives::Each, "1")];
    }
    let joins = op.has_partial_results();
    let (several, scans) = (written > 1 && !op.is_arg(), !op.is_fused());
    let layouts = [
        (several && scans, Gives::Scan, "1"),
        (several && scans, Gives::ExclusiveScan, "1"),
        (several, Gives::All, "wg"),
        (several, Gives::All, "size"),
        (joins && written == wg, Gives::Total, "wg"),
        (joins && written == 2, Gives::Total, "2"),
        (joins && written > 2 && written == wg / 32, Gives::Total, "wg / 32"),
        (joins && written > 2 && written == size / 2, Gives::Total, "cdiv(size, 2)"),
        (true, Gives::Total, "1"),
    ];
    layouts.into_iter().filter(|layout| layout.0).map(|layout| (layout.1, layout.2)).collect()
}

/// Every operator and place of results that explains the `runs` of a description, in which the
/// arguments `written` are scratch.
pub fn recognise(
    description: &Description,
    runs: &[Experiment],
    written: &[usize],
) -> Vec<(Description, Skew)> {
    // A second operand is looked for later. Positions come first, since a kernel that gives them may give the extreme too.
    let ops = Operator::VARIANTS.iter().filter(|op| op.operands() == 1 && !op.is_user_defined());
    let ops = ops.copied().sorted_by_key(|op| !op.is_arg());
    let (element, shape) = (description.element(), runs[0].point.shape);
    let mut found = Vec::new();
    for (op, &at) in iproduct!(ops, written) {
        let (arg, scalar) = (&description.args[at], description.args[at].element.scalar);
        let mut candidate = description.with(|it| (it.op, it.results) = (op, at));
        if arg.role != Role::In {
            candidate.args[at].role = if op.is_arg() { Role::Index } else { Role::Out };
        }
        let typed = match op.is_arg() {
            true => arg.role != Role::In && !scalar.is_float() && arg.element.lanes == 1,
            false => arg.element.lanes == element.lanes,
        };
        let starts_right = arg.initial != Initial::Identity
            || op.identity(scalar, true) == description.op.identity(scalar, true);
        if !typed || !starts_right || op.check(element, candidate.acc()).is_err() {
            continue;
        }
        let cells = runs.iter().map(|run| run.buffers[at].written().len() as u64).max();
        found.extend(layouts(op, cells.unwrap_or(0), shape).into_iter().find_map(
            |(gives, cells)| {
                let candidate = candidate.with(|it| (it.gives, it.cells) = (gives, cells.into()));
                locate(&candidate, runs).map(|skew| (candidate, skew))
            },
        ));
    }
    found
}
