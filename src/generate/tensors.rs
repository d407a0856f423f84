//! Makes the inputs of a case with named dimensions, so that one lost element along any of them shows.

use itertools::Itertools;
use rand::RngExt;

use super::random::{Random, pick};
use super::shapes::Boundaries;
use crate::model::case::{Case, View};
use crate::model::device::Device;
use crate::model::element::Scalar;
use crate::model::fused;
use crate::model::input::{Base, Comb, Input, Noise, Sequence, TensorInput};
use crate::model::operator::Reduction;
use crate::model::tensor::{PlannedTensor, Role};
use crate::spec::Target;

/// How many lines take turns. Each is a prime, so that a wrong stride meets another line.
const PATTERNS: [usize; 4] = [5, 7, 7, 11];
/// A runtime keeps the tables of noise that it has made, so their seeds are few.
const SEEDS: u32 = 64;
const SIGNED: [f64; 6] = [1.0, -1.0, 0.5, -0.5, 0.25, -2.0];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Noise,
    Positive,
    Ones,
    /// Small integers, which make a linear function exact, and tie.
    Integers,
    /// Noise with a few far larger elements.
    Loud,
    /// Zero but for a few elements.
    Sparse,
    /// Each line has a level or a scale of its own, and some are zero.
    Levels,
    Negative,
    /// Its spread is small beside its mean.
    Shifted,
    Tiny,
    Huge,
    /// Some elements are -inf.
    Masked,
    Ramp,
}

const ORDINARY: [Kind; 6] =
    [Kind::Noise, Kind::Noise, Kind::Noise, Kind::Positive, Kind::Ones, Kind::Integers];
const HOSTILE: [Kind; 14] = {
    use Kind::*;
    [
        Loud, Loud, Loud, Sparse, Sparse, Sparse, Levels, Levels, Negative, Shifted, Tiny, Huge,
        Masked, Ramp,
    ]
};

fn flat(value: f64) -> Sequence {
    Sequence::flat(value.to_bits())
}

fn noise(seed: u32, around: impl IntoIterator<Item = f64>) -> Sequence {
    fused::noise(Scalar::F64, seed % SEEDS, &around.into_iter().collect_vec())
}

/// A random one of these values in each place.
fn among(seed: u32, values: impl IntoIterator<Item = f64>) -> Sequence {
    let palette = values.into_iter().map(f64::to_bits).collect();
    Base::Noise(Noise { seed: seed % SEEDS, mask: 0, palette }).into()
}

/// Each element is its position.
pub fn counting() -> Sequence {
    Base::Ramp { start: 0, step: 1f64.to_bits() }.into()
}

fn lines(patterns: impl Iterator<Item = Sequence>) -> Input {
    Input::of_patterns(&patterns.map(|sequence| [sequence]).collect_vec())
}

/// The inputs of one case.
pub struct Tensors {
    pub inputs: Vec<PlannedTensor>,
    reduction: Reduction,
    wg: u64,
    has_view: bool,
    is_giant: bool,
    has_gradients: bool,
}

/// A dimension, and the places along it where inputs are loud together.
struct Focus {
    dim: Option<&'static str>,
    len: u64,
    spots: Vec<u64>,
}

impl Tensors {
    pub fn of(target: &Target, device: &Device, case: &Case) -> Self {
        let plan = target.plan_alone(&case.with_input(flat(0.0)), device);
        let inputs = plan.into_iter().flat_map(|plan| plan.tensors).filter(PlannedTensor::is_input);
        let inputs = inputs.collect_vec();
        Self {
            reduction: target.reduction(&case.variant),
            wg: case.shape.wg,
            has_view: case.variant.view != View::Contiguous,
            is_giant: inputs.iter().any(|it| it.full_count() > it.count()),
            has_gradients: target.has_gradients(),
            inputs,
        }
    }

    fn spots(&self, len: u64, rng: &mut Random) -> Vec<u64> {
        let wg = if self.wg > 0 { self.wg } else { pick(rng, &[16, 32, 128, 256]) };
        let edges = Boundaries { size: len.max(1), wg, groups: pick(rng, &[1, 2, 4, 8]) };
        (0..pick(rng, &[1, 1, 2, 3])).map(|_| edges.spot(rng)).collect()
    }

    /// The axis of a tensor along which a dimension runs, counted from the last.
    pub fn axis_of(tensor: &PlannedTensor, dim: &str) -> Option<usize> {
        tensor.axes.iter().rev().position(|axis| axis.dim == Some(dim))
    }

    /// An output's axes are not known, so it is taken to be shaped like the first input that has the dimension.
    pub fn upstream_axis(&self, dim: &str) -> Option<usize> {
        self.inputs.iter().find_map(|tensor| Self::axis_of(tensor, dim))
    }

    pub fn draw(&self, rng: &mut Random) -> Input {
        let axes =
            self.inputs.iter().filter(|it| it.role != Role::Upstream).flat_map(|it| &it.axes);
        let axes = axes.unique_by(|axis| (axis.dim, axis.len)).collect_vec();
        // A long dimension has more to go wrong.
        let chosen =
            (0..2).filter(|_| !axes.is_empty()).map(|_| pick(rng, &axes)).max_by_key(|it| it.len);
        let (dim, len) = chosen.map_or((None, 1), |axis| (axis.dim, axis.len));
        let focus = Focus { dim, len, spots: self.spots(len, rng) };
        let (theme, star) =
            (rng.random_range(0..20), rng.random_range(0..self.inputs.len().max(1)));
        let (shared, all_viewed) = (pick(rng, &HOSTILE), rng.random::<bool>());
        let tensor = |(number, tensor): (usize, &PlannedTensor)| {
            let kind = match theme {
                0 => Kind::Ones,
                1 => Kind::Noise,
                2 => Kind::Integers,
                3..6 => pick(rng, &HOSTILE),
                6..8 if shared != Kind::Masked => shared,
                _ if number == star => shared,
                _ => pick(rng, &ORDINARY),
            };
            let mut input = self.tensor(tensor, kind, &focus, rng);
            if tensor.role != Role::Upstream && self.has_view && !all_viewed && rng.random() {
                input.view = Some(View::Contiguous);
            }
            input
        };
        Input::of_tensors(self.inputs.iter().enumerate().map(tensor).collect())
    }

    fn tensor(
        &self,
        tensor: &PlannedTensor,
        kind: Kind,
        focus: &Focus,
        rng: &mut Random,
    ) -> TensorInput {
        if tensor.role == Role::Upstream {
            return self.upstream(tensor, kind, focus, rng);
        }
        let is_focus =
            |axis: &crate::model::tensor::Axis| (axis.dim, axis.len) == (focus.dim, focus.len);
        let own = tensor.axes.iter().rev().position(is_focus).filter(|_| rng.random_ratio(7, 8));
        // Noise repeats across lines, so it is richest along the longest axis.
        let longest = tensor.axes.iter().rev().position_max_by_key(|axis| axis.len).unwrap_or(0);
        let axis = match kind {
            Kind::Noise | Kind::Positive | Kind::Integers if rng.random_ratio(3, 4) => longest,
            Kind::Levels | Kind::Shifted if rng.random() => 0,
            _ => own.unwrap_or(longest),
        };
        let len = tensor.layout(axis).size;
        let spots = if own == Some(axis) { focus.spots.clone() } else { self.spots(len, rng) };
        let lines = match tensor.scalar {
            _ if !tensor.ranges.is_empty() => within(tensor, kind, &spots, &focus.spots, rng),
            scalar if scalar.is_float() => self.floats(scalar, kind, len, &spots, rng),
            _ => integers(tensor.scalar, kind, &spots, rng),
        };
        let patterns = lines.patterns.min(tensor.layout(axis).lines().max(1) as usize);
        TensorInput {
            name: tensor.name.into(),
            axis,
            view: None,
            lines: lines.first_patterns(patterns),
        }
    }

    fn upstream(
        &self,
        tensor: &PlannedTensor,
        kind: Kind,
        focus: &Focus,
        rng: &mut Random,
    ) -> TensorInput {
        let kind = match kind {
            Kind::Noise
            | Kind::Positive
            | Kind::Ones
            | Kind::Integers
            | Kind::Loud
            | Kind::Sparse => kind,
            _ => pick(rng, &[Kind::Loud, Kind::Sparse, Kind::Noise]),
        };
        let views = [
            View::Broadcast,
            View::Broadcast,
            View::Transposed,
            View::Sliced,
            View::Strided,
            View::Offset,
        ];
        TensorInput {
            name: tensor.name.into(),
            axis: focus.dim.and_then(|dim| self.upstream_axis(dim)).unwrap_or(0),
            view: (!self.is_giant && rng.random_ratio(1, 4)).then(|| pick(rng, &views)),
            lines: self.floats(Scalar::F16, kind, focus.len, &focus.spots, rng).first_patterns(1),
        }
    }

    fn floats(
        &self,
        scalar: Scalar,
        kind: Kind,
        len: u64,
        spots: &[u64],
        rng: &mut Random,
    ) -> Input {
        // A few products of such values stay within the type, as they must for sound code to be right.
        let is_narrow = scalar.format().is_some_and(|format| format.max_exponent < 127)
            || self.reduction.element.scalar == Scalar::F16;
        let (loud, huge) = if is_narrow {
            (pick(rng, &[16.0, 64.0]), 32.0)
        } else {
            (pick(rng, &[16.0, 128.0, 1024.0]), 2f64.powi(rng.random_range(6..=14)))
        };
        let (seed, patterns) = (rng.random_range(0..SEEDS), pick(rng, &PATTERNS));
        let scaled = |seed, scale: f64| noise(seed, SIGNED.map(|value| value * scale));
        let (loud, count) =
            (if rng.random_ratio(1, 4) { -loud } else { loud }, rng.random_range(1..=len.max(1)));
        let leads = rng.random();
        let kind = match kind {
            Kind::Masked if !self.reduction.infinities || scalar.is_fp8() => Kind::Negative,
            Kind::Shifted if !self.reduction.fused.shifted || self.has_gradients => Kind::Positive,
            Kind::Ramp if len > 1 << 12 => Kind::Loud,
            kind => kind,
        };
        let line = |number: usize| {
            let (seed, own) = (seed + number as u32, 1.0 + number as f64 / 8.0);
            let planted = |value: f64| spots.iter().map(move |&at| (at, value.to_bits()));
            match kind {
                Kind::Noise => scaled(seed, 1.0),
                Kind::Positive => noise(seed, [0.25, 0.5, 1.0]),
                Kind::Ones => flat(1.0),
                Kind::Integers => among(seed, [0.0, 1.0, -1.0, 2.0, -2.0, 3.0]),
                Kind::Loud => scaled(seed, 1.0).with(planted(loud * own)),
                Kind::Sparse => flat(0.0).with(planted(if leads { own } else { loud * own })),
                Kind::Levels => match (number + rng.random_range(0..2)) % 6 {
                    0 => scaled(seed, 1.0),
                    1 => noise(seed, [64.0]),
                    2 => flat(0.0),
                    3 => noise(seed, [-64.0]),
                    4 => scaled(seed, 1.0 / huge),
                    _ => scaled(seed, huge / 2.0),
                },
                Kind::Negative => noise(seed, [-16.0]),
                Kind::Shifted if scalar.bytes() < 4 => among(seed, [32.0, 33.0]),
                Kind::Shifted => among(seed, [4096.0, 4097.0]),
                Kind::Tiny => scaled(seed, 1.0 / huge / if is_narrow { 1.0 } else { 64.0 }),
                Kind::Huge => scaled(seed, huge),
                Kind::Masked if number % 2 == 1 => {
                    scaled(seed, 1.0).with(planted(f64::NEG_INFINITY).filter(|_| len > 3))
                }
                // At least one element stays.
                Kind::Masked => {
                    let (rest, tooth, count) =
                        (own.to_bits(), f64::NEG_INFINITY.to_bits(), count - 1);
                    Base::Comb(Comb {
                        rest,
                        tooth,
                        first: if leads { 0 } else { len.saturating_sub(count) },
                        step: 1,
                        count,
                    })
                    .into()
                }
                Kind::Ramp => {
                    let step = if leads == (number.is_multiple_of(2)) { 4.0 } else { -4.0 }
                        / len.next_power_of_two() as f64;
                    Base::Ramp { start: own.to_bits(), step: step.to_bits() }.into()
                }
            }
        };
        lines((0..if kind == Kind::Ones { 1 } else { patterns }).map(line))
    }

    /// Ordinary inputs, the plainest first: ones, noise, and one loud element at the end of each dimension.
    pub fn plain(&self) -> Vec<Input> {
        let noisy = |(number, tensor): (usize, &PlannedTensor)| {
            let seeds = (0..3).map(|line| 3 * number as u32 + line);
            let lines = match (tensor.ranges.first(), tensor.role) {
                (Some(&[low, high]), _) => {
                    let (low, high) = (low.max(-1024.0), high.min(low.max(0.0) + 1e9));
                    let ends = tensor.ranges[1..].iter().map(|range| range[0]).chain([
                        low,
                        high,
                        ((low + high) / 2.0).round(),
                    ]);
                    lines(seeds.map(|seed| among(seed, ends.clone())))
                }
                (_, Role::Upstream) => among(0, [1.0, -1.0, 2.0, 0.5]).into(),
                _ => lines(seeds.map(|seed| among(seed, [1.0, -1.0, 2.0, -2.0, 0.5]))),
            };
            let patterns = lines.patterns.min(tensor.layout(0).lines().max(1) as usize);
            TensorInput {
                lines: lines.first_patterns(patterns),
                ..TensorInput::flat(tensor.name, 0.0)
            }
        };
        let ones = Input::of_tensors(
            self.inputs.iter().map(|it| TensorInput::flat(it.name, 1.0)).collect(),
        );
        let noise = Input::of_tensors(self.inputs.iter().enumerate().map(noisy).collect());
        let dims = self.inputs.iter().flat_map(|it| &it.axes).filter(|axis| axis.len > 1);
        let ends =
            dims.filter_map(|axis| Some((axis.dim?, axis.len - 1))).unique().map(|(dim, at)| {
                let has =
                    |it: &&PlannedTensor| it.ranges.is_empty() && Self::axis_of(it, dim).is_some();
                let tensors = self.inputs.iter().filter(has);
                tensors.fold(noise.clone(), |input, it| {
                    input.with_tensor(self.one_slice(it, dim, at, 16.0))
                })
            });
        let ends = ends.collect_vec();
        [ones, noise].into_iter().chain(ends).collect()
    }

    /// A tensor that is zero but for one slice along a dimension.
    pub fn one_slice(&self, tensor: &PlannedTensor, dim: &str, at: u64, value: f64) -> TensorInput {
        let axis = Self::axis_of(tensor, dim).or(self.upstream_axis(dim)).unwrap_or(0);
        let lines = flat(0.0).with([(at, value.to_bits())]).into();
        TensorInput { axis, lines, ..TensorInput::flat(tensor.name, 0.0) }
    }

    /// The length of the lines that an input has. An upstream gradient's is a guess.
    pub fn line_length(&self, input: &TensorInput) -> u64 {
        let own = self.inputs.iter().find(|it| it.name == input.name && it.role != Role::Upstream);
        own.or(self.inputs.first()).map_or(0, |tensor| tensor.layout(input.axis).size)
    }
}

/// Values from a tensor's ranges: their ends, repeats, and for an index the places that are loud.
fn within(
    tensor: &PlannedTensor,
    kind: Kind,
    spots: &[u64],
    loud: &[u64],
    rng: &mut Random,
) -> Input {
    let is_float = tensor.scalar.is_float();
    let any = |rng: &mut Random| {
        // The first range is the ordinary one, as `0..n-1` is beside `-100`.
        let [low, high] = if rng.random() { tensor.ranges[0] } else { pick(rng, &tensor.ranges) };
        let near = [low.max(high.min(0.0) - 1024.0), high.min(low.max(0.0) + 1024.0)];
        let [low, high] = if (high - low).is_finite() || low == high { [low, high] } else { near };
        let value = match rng.random_range(0..8) {
            _ if low == high => low,
            0 => low,
            1 => high,
            2 if !is_float => pick(rng, loud) as f64,
            _ => rng.random_range(low..=high) + if is_float { 0.0 } else { 0.5 },
        };
        tensor.scalar.float(tensor.nearest(value))
    };
    let (seed, patterns) = (rng.random_range(0..SEEDS), pick(rng, &PATTERNS) as u32);
    match kind {
        Kind::Ones => flat(any(rng)).into(),
        Kind::Sparse => {
            flat(any(rng)).with(spots.iter().map(|&at| (at, any(rng).to_bits()))).into()
        }
        Kind::Ramp if !is_float && tensor.count() <= 1 << 12 => counting().into(),
        _ => {
            let count = if kind == Kind::Integers { 2 } else { 12 };
            lines(
                (seed..seed + patterns)
                    .map(|seed| among(seed, (0..count).map(|_| any(rng)).collect_vec())),
            )
        }
    }
}

fn integers(scalar: Scalar, kind: Kind, spots: &[u64], rng: &mut Random) -> Input {
    let [lowest, highest] =
        [scalar.lowest(), scalar.highest()].map(|end| scalar.float(end).clamp(-128.0, 255.0));
    let (seed, patterns) = (rng.random_range(0..SEEDS), pick(rng, &PATTERNS) as u32);
    let planted = |value: f64| spots.iter().map(move |&at| (at, value.to_bits()));
    let line = |seed| match kind {
        Kind::Ones => flat(1.0),
        Kind::Sparse => flat(0.0).with(planted(highest)),
        Kind::Masked | Kind::Negative if scalar == Scalar::Bool => flat(1.0).with(planted(0.0)),
        Kind::Levels if seed % 3 == 0 => flat(0.0),
        _ if scalar == Scalar::Bool => among(seed, [0.0, 1.0, 1.0]),
        Kind::Loud | Kind::Huge | Kind::Levels => among(
            seed,
            (0..12)
                .map(|_| rng.random_range(lowest..=highest).round())
                .chain([lowest, highest])
                .collect_vec(),
        ),
        _ => among(seed, [0.0, 1.0, 2.0, 3.0, lowest.max(-1.0), lowest.max(-2.0)]),
    };
    lines((seed..seed + if kind == Kind::Ones { 1 } else { patterns }).map(line))
}
