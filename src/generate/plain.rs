//! The plainest inputs that show a lost or doubled element, for sweeps and for experiments.

use itertools::Itertools;
use smallvec::smallvec;

use crate::model::element::{Bits, Scalar};
use crate::model::input::{Base, Comb, Input, Noise, Sequence};
use crate::model::operator::{Operator, Reduction};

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
        Some(-1) if !scalar.has_negatives() => scalar.of_integer(2),
        Some(_) => 0,
        None => reduction.neutral(),
    }
}

/// An ordinary value that changes the result when it takes the place of the [`background`].
pub fn marker(reduction: &Reduction) -> Bits {
    let scalar = reduction.element.scalar;
    match reduction.op {
        Operator::Min | Operator::Argmin if scalar.has_negatives() => scalar.of_integer(-1),
        Operator::Min | Operator::Argmin => u64::from(scalar != Scalar::Bool),
        Operator::Product => scalar.of_integer(2),
        Operator::And | Operator::Compose => reduction.neutral() ^ 1,
        _ => scalar.of_integer(1),
    }
}

/// An input whose result hangs on the one element at `at`.
pub fn one_hot(reduction: &Reduction, at: u64) -> Input {
    Sequence::flat(background(reduction)).with([(at, marker(reduction))]).into()
}

/// Inputs whose result hangs on every element, or as many as can be; none where there are none.
pub fn dense(reduction: &Reduction, size: u64, wg: u64) -> Vec<Input> {
    let scalar = reduction.element.scalar;
    let one = scalar.of_integer(1);
    let noise = |palette, mask| Sequence::from(Base::Noise(Noise { seed: 0, mask, palette }));
    let streams = match reduction.op {
        op if op.adds() && size.saturating_mul(9) <= room(reduction) => {
            vec![
                Sequence::flat(one),
                noise([1, 2, 3].iter().map(|&value| scalar.of_integer(value)).collect(), 0),
            ]
        }
        op if op.adds() && size <= room(reduction) => vec![Sequence::flat(one)],
        op if op.adds() => {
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
        Operator::Xor => vec![noise(smallvec![0], scalar.mask())],
        Operator::Product if !reduction.acc.scalar.has_negatives() => {
            vec![Sequence::flat(scalar.of_integer(3))]
        }
        Operator::Compose => {
            vec![noise(smallvec![reduction.neutral()], scalar.mask() ^ reduction.neutral())]
        }
        _ => Vec::new(),
    };
    streams.into_iter().map(Input::from).collect()
}

/// The positions that are most often lost, the likeliest first.
pub fn edges(size: u64, wg: u64) -> impl Iterator<Item = u64> {
    let last = size.saturating_sub(1);
    let last_group = last / wg * wg;
    let edges = [
        wg.min(size).saturating_sub(1),
        last,
        0,
        last_group,
        last_group.saturating_sub(1),
        wg / 2,
        wg,
        size / 2,
        last.saturating_sub(1),
    ];
    edges.into_iter().filter(move |&at| at < size).unique()
}

/// Plain inputs for a shape, the most telling first.
pub fn all(reduction: &Reduction, size: u64, wg: u64) -> Vec<Input> {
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
