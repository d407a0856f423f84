//! The arrays of a case whose target names its dimensions, and a wrong result among them.

use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::element::{Bits, Scalar};
use super::input::{Base, Input, Noise, Sequence};
use super::settings::View;
use super::shape::{Form, Shape};

/// The name of the gradient that a backward pass starts from.
pub const UPSTREAM: &str = "upstream";
/// Its shape is an output's, which only the reference knows. So it is given as this many values that
/// repeat, and as the planted ones.
pub const UPSTREAM_PERIOD: u64 = 31;

/// The most elements of a tensor that a reference is given.
pub const MAX_REFERENCE_ELEMENTS: u64 = 1 << 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    In,
    InOut,
    Out,
    Upstream,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Axis {
    /// Its extent in the buffer.
    pub len: u64,
    /// Its extent as the function sees it. In a giant case that is a multiple of `len`, and the buffer repeats.
    pub full: u64,
    /// The dimension that it is, unless it is a number or a longer expression.
    pub dim: Option<&'static str>,
}

/// A dense array in a plan's buffer.
#[derive(Clone, Debug, PartialEq)]
pub struct PlannedTensor {
    pub name: &'static str,
    pub role: Role,
    pub buffer: usize,
    pub scalar: Scalar,
    pub axes: SmallVec<[Axis; 4]>,
    pub view: View,
    /// The values that an input may hold, if the target limits them.
    pub ranges: Vec<[f64; 2]>,
}

/// Its ranges are checked to be numbers.
impl Eq for PlannedTensor {}

impl PlannedTensor {
    pub fn is_input(&self) -> bool {
        self.role != Role::Out
    }

    pub fn extents(&self) -> impl Iterator<Item = u64> {
        self.axes.iter().map(|axis| axis.len)
    }

    pub fn count(&self) -> u64 {
        self.extents().fold(1, u64::saturating_mul)
    }

    pub fn full_count(&self) -> u64 {
        self.axes.iter().map(|axis| axis.full).fold(1, u64::saturating_mul)
    }

    /// The array as lines along an axis, which is counted from the last.
    pub fn layout(&self, axis: usize) -> Shape {
        let (outer, inner) = self.axes.split_at(self.axes.len().saturating_sub(axis));
        let product = |axes: &[Axis]| axes.iter().fold(1u64, |all, it| all.saturating_mul(it.len));
        match outer.split_last() {
            _ if self.count() == 0 => Shape::new(0, 1),
            Some((own, outer)) => {
                Shape::of(Form::Axis, [own.len, 1, product(outer), product(inner)])
            }
            None if axis > 0 => self.layout(0),
            None => Shape::new(1, 1),
        }
    }

    /// The value of this type that is nearest to `value`, among those that the tensor may hold.
    pub fn nearest(&self, value: f64) -> Bits {
        let scalar = self.scalar;
        let finite = [scalar.lowest(), scalar.highest()].map(|end| scalar.float(end));
        if self.ranges.is_empty() {
            let is_held = scalar.is_float() && !scalar.is_fp8() && !value.is_finite();
            return scalar.of_float(if is_held {
                value
            } else {
                value.clamp(finite[0], finite[1])
            });
        }
        let inside = |&[low, high]: &[f64; 2]| {
            if low == high {
                return scalar.of_float(low);
            }
            let bits = scalar.of_float(value.max(low).min(high).clamp(finite[0], finite[1]));
            // Rounding may have left the range.
            let step = i128::from(scalar.float(bits) < low) - i128::from(scalar.float(bits) > high);
            scalar.of_rank(scalar.rank(bits) + step)
        };
        let distance = |bits: &Bits| (scalar.float(*bits) - value).abs().max(0.0);
        let all = self.ranges.iter().map(inside);
        all.min_by(|a, b| distance(a).total_cmp(&distance(b))).expect("there is a range")
    }

    /// Lines of `len` values in f64 as this tensor holds them.
    pub fn converted(&self, lines: &Input, len: u64) -> Input {
        let nearest = |bits| self.nearest(f64::from_bits(bits));
        let convert = |sequence: &Sequence| {
            let Base::Noise(noise) = &sequence.base else {
                return sequence.map(Scalar::F64, (len, lines.phase), nearest);
            };
            let free = self.scalar.format().filter(|_| self.ranges.is_empty());
            let fraction = Scalar::F64.format().map_or(0, |format| format.fraction_mask());
            let mask = free.map_or(0, |format| (noise.mask & fraction) >> (53 - format.precision));
            // Other fraction bits could make a NaN of the largest fp8 value, or a subnormal of zero.
            let half = self.scalar.float(self.scalar.highest()) / 2.0;
            let is_tame = |&bits: &Bits| bits != 0 && f64::from_bits(bits).abs() <= half;
            let mask = if noise.palette.iter().all(is_tame) { mask } else { 0 };
            let palette = noise.palette.iter().copied().map(nearest).collect();
            let plants = sequence.plants(len).iter().map(|&(at, bits)| (at, nearest(bits)));
            Sequence::from(Base::Noise(Noise { seed: noise.seed, mask, palette })).with(plants)
        };
        Input { streams: lines.streams.iter().map(convert).collect(), ..lines.clone() }
    }
}

impl fmt::Display for PlannedTensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let extents = self.axes.iter().map(|axis| axis.full).format(", ");
        write!(f, "{}: {}[{extents}]", self.name, self.scalar)
    }
}

/// What a wrong array is to the function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    #[default]
    Output,
    Gradient,
    /// An input that the reference changes.
    Input,
    /// An input that the reference leaves alone. Its `Miss` has only its name.
    Constant,
    /// An output that must not repeat a value along one axis. Its `Miss` has that axis as its `index`.
    Choice,
}

/// The result that lies furthest outside what its reference allows. Its values are bits of an f64.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Miss {
    pub output: String,
    pub of: Subject,
    /// The subscripts that lead to the output in the function's result and in the reference's. For a
    /// gradient, those of each output that was differentiated.
    pub paths: Vec<(String, String)>,
    pub index: Vec<u64>,
    pub expected: Bits,
    pub actual: Bits,
    /// How far from `expected` a sound function may be.
    pub allowed: Bits,
    /// How many of the output's results are wrong, and how many it has.
    pub counts: (u64, u64),
    /// The names of all wrong outputs.
    pub outputs: Vec<String>,
    /// Whether the worker, having met a fault, left out experiments that might explain the result.
    #[serde(default)]
    pub is_hasty: bool,
    /// In a pair, `index` has the flat places of a result and of the one that it should equal. This
    /// says whether the second is in the same case.
    #[serde(default)]
    pub is_within: bool,
}
