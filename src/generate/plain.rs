//! The plainest inputs that show a lost or doubled element, for sweeps and for experiments.

use itertools::Itertools;
use smallvec::smallvec;

use super::loud;
use super::places::{edges, turns};
use crate::model::element::{Bits, Scalar};
use crate::model::input::{Base, Comb, Input, Noise, Sequence};
use crate::model::operator::{Fold, Reduction};
use crate::model::shape::Shape;
use crate::oracle;

/// The input of a kernel that computes it from the index: 1, 2, 3 and so on.
pub fn computed() -> Input {
    Sequence::from(Base::Ramp { start: 1, step: 1 }).into()
}

/// How large the sum of one component's magnitudes may be and stay exact.
pub fn room(reduction: &Reduction) -> u64 {
    let acc = reduction.acc.scalar;
    let whole = match acc.format() {
        Some(format) => 1 << format.precision,
        None if acc.is_signed() => acc.highest(),
        None => u64::MAX,
    };
    whole / u64::from(reduction.element.lanes / reduction.acc.lanes)
}

/// The ordinary value against which a [`marker`] stands out.
pub fn background(reduction: &Reduction) -> Bits {
    let scalar = reduction.element.scalar;
    match reduction.op.direction() {
        _ if reduction.op.is_fused() => loud::background(reduction),
        Some(-1) if !scalar.has_negatives() => scalar.of_integer(2),
        Some(_) => 0,
        None => reduction.neutral(),
    }
}

/// An ordinary value that changes the result when it takes the place of the [`background`].
pub fn marker(reduction: &Reduction) -> Bits {
    let scalar = reduction.element.scalar;
    match reduction.op.fold() {
        _ if reduction.op.is_fused() => loud::tag(reduction, 0),
        Fold::Min if scalar.has_negatives() => scalar.of_integer(-1),
        Fold::Min => u64::from(scalar != Scalar::Bool),
        Fold::Multiply => scalar.of_integer(2),
        Fold::And | Fold::Compose => reduction.neutral() ^ 1,
        _ => scalar.of_integer(1),
    }
}

/// An input whose result depends on the one element at `at`.
pub fn one_hot(reduction: &Reduction, at: u64) -> Input {
    Sequence::flat(background(reduction)).with([(at, marker(reduction))]).into()
}

/// A small value that gives line number `line` a result of its own, where the type has enough.
pub fn tag(reduction: &Reduction, line: u64) -> Bits {
    let (scalar, number) = (reduction.element.scalar, i128::from(line) + 1);
    match reduction.op.fold() {
        _ if scalar == Scalar::Bool => {
            if line.is_multiple_of(2) {
                marker(reduction)
            } else {
                reduction.neutral()
            }
        }
        Fold::Min if scalar.has_negatives() => scalar.of_integer(-number),
        Fold::Multiply => scalar.of_integer(number + 1),
        Fold::And | Fold::Compose => reduction.neutral() ^ (line + 1),
        _ => scalar.of_integer(number),
    }
}

/// Lines of `len` elements whose results each depend on one of `places`, and differ from one another.
pub fn tagged(reduction: &Reduction, places: &[u64], len: u64) -> Input {
    if reduction.op.is_fused() {
        return loud::tagged(reduction, places, len);
    }
    let scalar = reduction.element.scalar;
    let above_tags = reduction.op.direction() == Some(-1) && !scalar.has_negatives();
    let background = if above_tags { scalar.of_integer(20) } else { background(reduction) };
    let before =
        |at: u64, back: u64| if back <= at { at - back } else { len.max(back) + at - back };
    let pattern = |(line, &at): (u64, &u64)| {
        let plants = match reduction.op {
            op if !op.weighs_elements() => (0..(line + 1) % (len + 1))
                .map(|back| (before(at, back), marker(reduction)))
                .collect(),
            op if op.is_arg() && scalar == Scalar::Bool => {
                vec![(before(places[0], line), marker(reduction))]
            }
            op if op.is_arg() => vec![(before(places[0], line), tag(reduction, line))],
            _ => vec![(at, tag(reduction, line))],
        };
        let partner = (reduction.op.operands() == 2).then(|| Sequence::flat(scalar.of_integer(1)));
        let operands = [Sequence::flat(background).with(plants)].into_iter().chain(partner);
        let lanes = if reduction.op.operands() == 2 { reduction.element.lanes.into() } else { 1 };
        operands.flat_map(|sequence| vec![sequence; lanes]).collect_vec()
    };
    Input::of_patterns(&(0..).zip(places).map(pattern).collect_vec())
}

/// Inputs whose result depends on every element, or on as many as an exact sum has room for. An
/// extreme has none.
pub fn dense(reduction: &Reduction, size: u64, wg: u64) -> Vec<Input> {
    let scalar = reduction.element.scalar;
    let one = scalar.of_integer(1);
    let noise = |palette, mask| Sequence::from(Base::Noise(Noise { seed: 0, mask, palette }));
    let streams = match reduction.op.fold() {
        _ if reduction.op.is_fused() => Vec::new(),
        Fold::Add if size.saturating_mul(9) <= room(reduction) => {
            vec![
                Sequence::flat(one),
                noise([1, 2, 3].iter().map(|&value| scalar.of_integer(value)).collect(), 0),
            ]
        }
        Fold::Add if size <= room(reduction) => vec![Sequence::flat(one)],
        Fold::Add => {
            let count = room(reduction).min(size / wg);
            let comb = |lane| Comb {
                rest: 0,
                tooth: one,
                first: (size / wg - count) * wg + lane,
                step: wg,
                count,
            };
            [wg - 1, 0].map(|lane| Base::Comb(comb(lane)).into()).into()
        }
        Fold::Xor => vec![noise(smallvec![0], scalar.mask())],
        Fold::Multiply if !reduction.acc.scalar.has_negatives() => {
            vec![Sequence::flat(scalar.of_integer(3))]
        }
        Fold::Compose => {
            vec![noise(smallvec![reduction.neutral()], scalar.mask() ^ reduction.neutral())]
        }
        _ => Vec::new(),
    };
    streams.into_iter().map(Input::from).collect()
}

/// Plain inputs for a shape, the most telling first.
pub fn all(reduction: &Reduction, shape: &Shape) -> Vec<Input> {
    let (len, wg, turns) = (shape.line_length(), shape.wg.max(1), turns(reduction, shape, 3));
    let mut inputs = of_line(reduction, len, wg);
    if reduction.op.is_fused() && len > 0 {
        inputs = loud::plain(reduction, shape);
    } else if turns > 1 && len > 0 {
        let tagged = |at| tagged(reduction, &vec![at; turns], len);
        let tags = tagged(len - 1);
        let over = |mut input: Input| {
            let base = input.streams.remove(0).base;
            let first_operand = |(number, _): &(usize, _)| {
                reduction.op.operands() == 1
                    || (number / usize::from(reduction.element.lanes)).is_multiple_of(2)
            };
            let mut input = tags.clone();
            input
                .streams
                .iter_mut()
                .enumerate()
                .filter(first_operand)
                .for_each(|(_, sequence): (usize, &mut Sequence)| sequence.base = base.clone());
            input
        };
        inputs = dense(reduction, len, wg).into_iter().map(over).collect();
        inputs.extend(
            edges(len, wg).take(if inputs.is_empty() { usize::MAX } else { 2 }).map(tagged),
        );
    }
    if reduction.starts {
        let start = Some(tag(reduction, 0));
        inputs = inputs
            .into_iter()
            .flat_map(|input| [Input { start, ..input.clone() }, input])
            .collect();
    }
    // Noise in a long scan is slow to judge, and a narrow result or a tag may not fit.
    let slow = reduction.gives.first_includes().is_some() && shape.elements() > 1 << 16;
    inputs.retain(|input| {
        (input.is_piecewise() || !slow)
            && (shape.size == 0
                || reduction.op.is_user_defined()
                || oracle::expect(reduction, input, shape).is_ok())
    });
    inputs
}

fn of_line(reduction: &Reduction, size: u64, wg: u64) -> Vec<Input> {
    if size == 0 {
        return vec![Sequence::flat(background(reduction)).into()];
    }
    let mut inputs = dense(reduction, size, wg);
    let whole = inputs.first().is_some_and(|input| !matches!(input.stream(0).base, Base::Comb(_)));
    inputs.extend(
        edges(size, wg).take(if whole { 1 } else { usize::MAX }).map(|at| one_hot(reduction, at)),
    );
    inputs
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::shape::Form;

    #[test]
    fn an_offset_that_wraps_in_32_bits_lands_in_a_row_of_another_pattern() {
        for reduction in crate::spec::load("lib/torch-rows").unwrap().reductions() {
            let bytes = reduction.element.bytes();
            for size in (100..2000).filter(|_| reduction.element.scalar != Scalar::Bool) {
                let rows = (1 << 32) / size + 2;
                let shape = Shape { form: Form::Rows, rows, ..Shape::new(size, 1) };
                let turns = turns(reduction, &shape, 3) as u64;
                let last = rows - 1;
                for at in [last * size, rows * size - 1] {
                    for wrapped in [at - (1 << 32), at - (1 << 32) / bytes] {
                        assert_ne!(wrapped / size % turns, last % turns, "{size} {bytes}");
                    }
                }
            }
        }
    }
}
