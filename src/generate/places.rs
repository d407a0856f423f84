//! The positions and the lines that a kernel most easily loses or takes for one another.

use itertools::Itertools;

use crate::model::element::Scalar;
use crate::model::operator::Reduction;
use crate::model::shape::Shape;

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

/// The distances, in lines, at which a kernel may take one line for another: one row, and the jump of
/// an offset that wraps in 32 bits, whether it counts elements or bytes.
pub fn mistakable(shape: &Shape, element_bytes: u64) -> impl Iterator<Item = u64> {
    let (pitch, step) = (shape.pitch(), shape.step());
    let wraps = [1 << 32, (1 << 32) / element_bytes].into_iter();
    let wrapped = wraps.filter(|&wrap| wrap < shape.extent()).flat_map(move |wrap| {
        [wrap / pitch, wrap.div_ceil(pitch)].map(|rows| rows * shape.inner + wrap % pitch % step)
    });
    wrapped.chain([shape.inner]).filter(|&apart| apart > 0 && shape.rows > 1)
}

/// How many different inputs the lines take in turn. That is `wanted`, unless [`mistakable`] lines
/// would then be equal, or there are too few lines or possible results.
pub fn turns(reduction: &Reduction, shape: &Shape, wanted: u64) -> usize {
    let most = match reduction.op {
        op if op.is_arg() => shape.line_length(),
        op if !op.weighs_elements() => shape.line_length() + 1,
        _ if reduction.element.scalar == Scalar::Bool => 2,
        _ => u64::MAX,
    };
    let primes = [3, 5, 7, 11].into_iter().cycle().skip_while(|&prime| prime < wanted).take(4);
    let fitting = primes.chain((13..).step_by(2)).filter(|&count| {
        mistakable(shape, reduction.element.bytes()).all(|apart| !apart.is_multiple_of(count))
    });
    fitting.take(1).chain([most, shape.lines()]).min().unwrap_or(1).max(1) as usize
}
