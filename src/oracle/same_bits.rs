//! Compares the results of a pair's two cases bit for bit, and each slice with its equals in the same case.

use itertools::Itertools;
use smallvec::smallvec;

use crate::model::case::Case;
use crate::model::check::{Change, ReadBack};
use crate::model::element::{Bits, Scalar};
use crate::model::input::Input;
use crate::model::lines::{Lattice, Lines};
use crate::model::operator::{Fold, Gives, Reduction};
use crate::model::outcome::{Answer, Outcome, Trouble, Verdict};
use crate::model::plan::{Holds, Plan};
use crate::model::shape::{Dim, Shape};
use crate::model::tensor::Miss;

/// One launch of a case, and what it gave.
#[derive(Clone, Copy)]
pub struct Launched<'a> {
    pub case: &'a Case,
    pub plan: &'a Plan,
    pub outputs: &'a [ReadBack],
}

/// An output as runs of cells: one for each line, or for each piece of a slice.
struct Runs<'a> {
    output: &'a ReadBack,
    /// Where they lie if each element has a result. Otherwise they are `width` long, side by side.
    layout: Option<(Lines, Shape)>,
    width: u64,
    /// How a run's partial results are joined, one after another.
    fold: Option<Fold>,
    /// The runs in the order of their numbers: before the pair's dimension, along it, and after it.
    counts: [u64; 3],
}

impl<'a> Runs<'a> {
    fn of_lines(reduction: &Reduction, launched: Launched<'a>, number: usize) -> Self {
        let (Launched { case, plan, outputs }, shape) = (launched, launched.case.shape);
        let own = plan.outputs[number];
        let layout = plan.buffers[own.cells.buffer].layout.filter(|_| own.cells.each);
        let width = own.cells.count / shape.lines().max(1);
        let is_partial = own.holds == Holds::Values && reduction.gives == Gives::Total;
        Self {
            output: &outputs[number],
            layout: layout.map(|layout| (Lines::new(&layout, &case.input), layout)),
            width,
            fold: (is_partial && width > 1).then_some(reduction.op.fold()),
            counts: match case.change() {
                Some(Change::Count(Dim::Inner)) => [shape.rows, shape.inner, 1],
                _ => [1, shape.rows, shape.inner],
            },
        }
    }

    /// A tensor as slices along an axis, or as one run.
    fn of_tensor(output: &'a ReadBack, axis: Option<usize>) -> Self {
        let (before, rest) = output.extents.split_at(axis.unwrap_or(0));
        let (along, after) = rest.split_at(axis.is_some().into());
        let [before, along, width] = [before, along, after].map(|it| it.iter().product());
        Self { output, layout: None, width, fold: None, counts: [before, along, 1] }
    }

    fn run(&self, [before, along, after]: [u64; 3]) -> Lattice {
        let number = (before * self.counts[1] + along) * self.counts[2] + after;
        match &self.layout {
            Some((lines, layout)) => lines.line(number, layout),
            None => Lattice::run(number * self.width, self.width),
        }
    }

    fn bytes(&self, run: Lattice) -> Option<&[u8]> {
        let width = self.output.element.bytes();
        let range = (run.at * width) as usize..((run.at + run.len) * width) as usize;
        (run.stride == 1).then(|| &self.output.bytes[range])
    }

    /// The results of a run, each with its place among the output's scalars.
    fn results(&self, run: Lattice) -> impl Iterator<Item = (u64, Bits)> {
        let ReadBack { element, ref bytes, .. } = *self.output;
        let (scalar, step) = (element.scalar, run.stride * element.slots());
        let read = move |at: u64| scalar.read(&bytes[(at * scalar.bytes()) as usize..]);
        let count = if self.fold.is_some() { 1 } else { run.len };
        (0..count).cartesian_product(0..u64::from(element.lanes)).map(move |(index, lane)| {
            let at = run.at * element.slots() + index * step + lane;
            let later = (1..run.len).map(|index| read(at + index * step));
            let join = |fold: Fold| later.fold(read(at), |a, b| fold.join(scalar, a, b));
            (at, self.fold.map_or_else(|| read(at), join))
        })
    }
}

/// The last result of a line, which is its total in a scan too.
pub fn total(reduction: &Reduction, launched: Launched, line: u64) -> Option<Answer> {
    let runs = Runs::of_lines(reduction, launched, launched.plan.output_number(Holds::Values)?);
    let (_, bits) = runs.results(runs.run([0, 0, line])).last()?;
    Some(Answer { scalar: runs.output.element.scalar, lanes: smallvec![bits] })
}

/// The one axis of an output that is as long as a dimension in both cases.
pub fn axis_along(dim: Dim, [own, other]: [(&Case, &ReadBack); 2]) -> Option<usize> {
    let lengths = own.1.extents.iter().zip(&other.1.extents);
    let axis = lengths.positions(|(a, b)| a != b).exactly_one().ok()?;
    let has_it = |(case, it): (&Case, &ReadBack)| it.extents[axis] == case.shape.get(dim);
    (own.1.extents.len() == other.1.extents.len() && has_it(own) && has_it(other)).then_some(axis)
}

/// After how many slices the input repeats.
fn period(input: &Input) -> u64 {
    let counts = input.tensors.iter().map(|it| it.lines.patterns);
    let counts = counts.chain([input.patterns, input.cuts.len().max(1)]);
    counts.unique().product::<usize>() as u64
}

fn is_same(scalar: Scalar, a: Bits, b: Bits) -> bool {
    a == b || scalar.is_nan(a) && scalar.is_nan(b)
}

/// The first result that differs, and how many do among those that were compared.
#[derive(Default)]
struct Difference {
    /// Its place and bits, those of the result that it should equal, and whether that is in the same case.
    first: Option<([(u64, Bits); 2], bool)>,
    counts: (u64, u64),
}

/// Holds each run to the first one that has the same input: the other case's, if that has one.
fn differ(own: &Runs, other: &Runs, period: u64) -> Difference {
    let (mut found, scalar) = (Difference::default(), own.output.element.scalar);
    for (before, along, after) in
        itertools::iproduct!(0..own.counts[0], 0..own.counts[1], 0..own.counts[2])
    {
        let (run, first) = (own.run([before, along, after]), along % period);
        let is_within = first >= other.counts[1];
        let theirs = if is_within { own } else { other };
        let equal = theirs.run([before, first, after]);
        // The last segment takes what is left.
        let is_alike = own.fold.or(theirs.fold).is_some() || equal.len == run.len;
        if !is_alike || is_within && first == along {
            continue;
        }
        found.counts.1 += if own.fold.is_some() { 1 } else { run.len };
        if own.bytes(run).is_some_and(|bytes| Some(bytes) == theirs.bytes(equal)) {
            continue;
        }
        for (a, b) in own.results(run).zip(theirs.results(equal)) {
            if !is_same(scalar, a.1, b.1) {
                found.counts.0 += 1;
                found.first.get_or_insert(([a, b], is_within));
            }
        }
    }
    found
}

/// Both cases' runs of an output, unless it says nothing about the pair.
fn runs_of<'a>(
    reduction: &Reduction,
    [own, other]: [Launched<'a>; 2],
    number: usize,
) -> Option<[Runs<'a>; 2]> {
    let (change, outputs) =
        (own.case.change()?, [&own.outputs[number], other.outputs.get(number)?]);
    if own.case.shape.is_named() {
        let axis = match change {
            Change::Count(dim) => {
                Some(axis_along(dim, [(own.case, outputs[0]), (other.case, outputs[1])])?)
            }
            _ if outputs[0].extents != outputs[1].extents => return None,
            _ => None,
        };
        return Some(outputs.map(|output| Runs::of_tensor(output, axis)));
    }
    let runs = [own, other].map(|launched| Runs::of_lines(reduction, launched, number));
    // Partial results that the host cannot join depend on how the work was shared out.
    let groups = own.plan.launches().last().map(|it| it.geometry.grid().iter().product::<u64>());
    let output = own.plan.outputs[number];
    let is_unjoined =
        runs.iter().any(|it| it.width > 1 && it.fold.is_none() && it.layout.is_none())
            && (output.holds == Holds::Positions || Some(output.cells.count) == groups);
    (!is_unjoined || matches!(change, Change::Run | Change::Layout)).then_some(runs)
}

fn varies(case: &Case, output: &ReadBack, found: Difference) -> Option<Outcome> {
    let ([(at, actual), (beside, expected)], is_within) = found.first?;
    let ReadBack { name, element, shown, .. } = output;
    let answer =
        |bits| Answer { scalar: *shown, lanes: smallvec![element.scalar.convert(bits, *shown)] };
    let whose = match (is_within, at == beside) {
        (true, _) => {
            format!("`{name}[{beside}]`, which has the same inputs, is {}", answer(expected))
        }
        (_, true) => format!("{} {}", answer(expected), case.other_text()),
        _ => format!(
            "`{name}[{beside}]` is {} for the same inputs {}",
            answer(expected),
            case.other_text()
        ),
    };
    let (differing, all) = found.counts;
    let detail = format!(
        "`{name}[{at}]` is {}, and {whose}; {differing} of {all} results differ",
        answer(actual)
    );
    let miss = Miss {
        output: name.clone(),
        of: output.of,
        paths: output.paths.iter().map(|path| (path.clone(), path.clone())).collect(),
        index: vec![at, beside],
        counts: found.counts,
        is_within,
        ..Miss::default()
    };
    Some(Outcome {
        expected: Some(answer(expected)),
        actual: Some(answer(actual)),
        trouble: Some(Trouble { detail, miss: Some(miss), ..Trouble::default() }.into()),
        ..Outcome::of(Verdict::Varies)
    })
}

/// Whether an output holds anything but poison and NaN, which would be the same in any order.
fn is_telling(launched: Launched, number: usize) -> bool {
    let (ReadBack { element, bytes, .. }, plan) = (&launched.outputs[number], launched.plan);
    let poison = plan.outputs.get(number).map(|output| plan.buffers[output.cells.buffer].poison);
    let values = bytes.chunks(element.bytes() as usize).map(|cell| element.scalar.read(cell));
    values.into_iter().any(|bits| Some(bits) != poison && !element.scalar.is_nan(bits))
}

/// Judges a case, which comes first, beside the other of its pair.
pub fn judge(reduction: &Reduction, pair: [Launched; 2]) -> Outcome {
    let (case, mut has_told) = (pair[0].case, false);
    for (number, output) in pair[0].outputs.iter().enumerate() {
        let Some([mut own, other]) = runs_of(reduction, pair, number) else { continue };
        let is_sliced = matches!(case.change(), Some(Change::Count(_)));
        if is_sliced && case.shape.form.is_ragged() {
            // The last segments take what is left, so only earlier ones are sure to have equals.
            own.counts[1] = Lines::new(&case.shape, &case.input).regular();
        }
        let found = differ(&own, &other, if is_sliced { period(&case.input) } else { u64::MAX });
        has_told |= found.counts.1 > 0 && is_telling(pair[0], number);
        if let Some(outcome) = varies(case, output, found) {
            return outcome;
        }
    }
    match has_told {
        true => Outcome::of(Verdict::Pass),
        false => Outcome::because(
            Verdict::Inconclusive,
            "no result of the pair could be compared: each is NaN, unwritten, or a partial one that only `ops` could join",
        ),
    }
}
