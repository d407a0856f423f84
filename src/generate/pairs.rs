//! Makes pairs of cases that must give the same bits: what differs between them, and their inputs.

use itertools::{Itertools, chain};
use rand::RngExt;

use super::lines::cuts;
use super::random::{Random, log_uniform, pick, seeded};
use super::rounding::{Line, Style};
use super::space::Space;
use super::tensors::Tensors;
use crate::model::case::{Case, Variant};
use crate::model::check::{Change, Check, Entry};
use crate::model::device::Device;
use crate::model::element::Scalar;
use crate::model::input::{Base, Input, Noise, Sequence, TensorInput};
use crate::model::shape::Dim;
use crate::model::tensor::{PlannedTensor, Role};
use crate::spec::Target;

/// The group sizes that others are held to. They are few, since each may cost a build.
const WGS: [u64; 6] = [64, 256, 32, 1024, 128, 1];

/// How many lines take turns. The numbers are odd, so that each line meets every place in a tile.
const PATTERNS: [usize; 5] = [1, 3, 3, 5, 7];

/// The entry of `invariant` that the next cases check, unless the oracle is to judge them.
pub fn draw_entry(target: &Target, variant: &Variant, rng: &mut Random) -> Option<Entry> {
    let reduction = target.reduction(variant);
    let rounds = reduction.acc.scalar.is_float() && reduction.op.fold().is_arithmetic();
    let entries = target.invariants();
    let is_pair = !entries.is_empty()
        && (reduction.op.is_unknown() || rng.random_ratio(if rounds { 4 } else { 1 }, 8));
    is_pair.then(|| pick(rng, entries))
}

/// Makes a case one of a pair. The plan says whether the target can run the other.
pub fn draw_other(target: &Target, space: &Space, case: &mut Case, entry: Entry, rng: &mut Random) {
    let value = match case.change_of(entry) {
        Some(Change::Param(number)) => pick(rng, &target.params()[number].1),
        Some(Change::Wg) => {
            let wg = pick(rng, &WGS);
            space.wgs.as_ref().map_or(wg, |list| list.nearest(wg)) as i64
        }
        Some(Change::Count(dim)) => {
            let own = case.shape.get(dim).max(2);
            let power = 1 << rng.random_range(0..=(own - 1).ilog2());
            let any = log_uniform(rng, 1, own - 1);
            let count = pick(rng, &[1, 1, 1, 1, power, power, own - 1, any]);
            space.list(dim).or(target.listed(dim)).map_or(count, |list| list.nearest(count)) as i64
        }
        _ => 0,
    };
    case.check = Check::SameBits { entry, value };
}

/// The values that what a pair varies may take, the plainest first.
pub fn usual_values(target: &Target, space: &Space, case: &Case) -> Vec<i64> {
    let dim = match case.change() {
        Some(Change::Param(number)) => return target.params()[number].1.clone(),
        Some(Change::Count(dim)) => dim,
        Some(Change::Wg) => Dim::Wg,
        _ => return Vec::new(),
    };
    let list = space.list(dim).or(target.listed(dim));
    let values = chain!([3], (0..=12).map(|bits| 1 << bits), target.constants());
    let values = values.map(|value| list.map_or(value, |list| list.nearest(value)));
    values.sorted().dedup().map(|value| value as i64).collect()
}

/// An input on which another order most likely gives other bits.
pub fn input(target: &Target, device: &Device, case: &Case, rng: &mut Random) -> Input {
    let (reduction, shape) = (target.reduction(&case.variant), case.shape);
    if shape.is_named() {
        return tensors(target, device, case, rng);
    }
    let is_aslant = case.change() == Some(Change::Count(Dim::Inner)) && shape.rows > 1;
    let count = if is_aslant { 1 } else { pick(rng, &PATTERNS).min(shape.lines() as usize).max(1) };
    let is_cut = shape.form.is_ragged() && shape.rows > 1 && rng.random();
    let cuts = if is_cut { cuts(&shape, count, rng) } else { Vec::new() };
    let (style, scalar) = (Style::draw(&reduction, rng), reduction.element.scalar);
    let pattern = |turn: usize| {
        let len = cuts.get(turn).copied().unwrap_or(shape.line_length()).max(1);
        let line = Line { reduction: &reduction, scalar, narrowest: scalar, len };
        let has_partner = reduction.op.operands() > 1 || reduction.fused.partners > 0;
        let partner = has_partner.then(|| line.partner(style, rng));
        chain([line.draw(style, rng)], partner).collect_vec()
    };
    let patterns = (0..count).map(pattern).collect_vec();
    Input { cuts, ..Input::of_patterns(&patterns) }
}

/// Such inputs for experiments. They depend on the shape alone, not on any run's seed.
pub fn plain(target: &Target, device: &Device, case: &Case, count: u64) -> Vec<Input> {
    (0..count).map(|turn| input(target, device, case, &mut seeded([turn]))).collect()
}

/// The axis of a tensor that runs along a dimension, counted from the last.
fn axis_of(tensor: &PlannedTensor, dim: Option<Dim>) -> Option<usize> {
    tensor.axes.iter().rev().position(|axis| axis.dim.is_some_and(|it| Some(Dim::Named(it)) == dim))
}

/// Noise among a few of the values that a tensor of integers, or one with ranges, may hold.
fn among_allowed(tensor: &PlannedTensor, rng: &mut Random) -> Sequence {
    let ranges = if tensor.ranges.is_empty() { &[[0.0, 3.0]][..] } else { &tensor.ranges };
    let value = |_| {
        let [low, high] = pick(rng, ranges).map(|end| end.clamp(-1e6, 1e6));
        (low + (high - low) * rng.random::<f64>()).to_bits()
    };
    let palette = (0..8).map(value).collect();
    Base::Noise(Noise { seed: rng.random_range(0..8), mask: 0, palette }).into()
}

/// One tensor of floats has the hostile values. Slices along a pair's dimension take turns.
fn tensors(target: &Target, device: &Device, case: &Case, rng: &mut Random) -> Input {
    let reduction = target.reduction(&case.variant);
    let dim = if let Some(Change::Count(dim)) = case.change() { Some(dim) } else { None };
    let is_free = |it: &PlannedTensor| it.scalar.is_float() && it.ranges.is_empty();
    // An index must lie within both cases, and the other is the smaller.
    let smaller = case.other().filter(|_| dim.is_some());
    let all = Tensors::of(target, device, case).inputs;
    let its = smaller.map_or(all.clone(), |other| Tensors::of(target, device, &other).inputs);
    let free = all.iter().filter(|it| is_free(it) && it.role != Role::Upstream);
    let hostile = free.max_by_key(|it| it.count() * rng.random_range(2..=4)).map(|it| it.name);
    let (style, turns) = (Style::draw(&reduction, rng), pick(rng, &PATTERNS));
    let draw = |(tensor, smaller): (&PlannedTensor, &PlannedTensor)| {
        let (sliced, rank) = (axis_of(tensor, dim), tensor.axes.len());
        if tensor.role == Role::Upstream && dim.is_some() {
            return TensorInput::flat(tensor.name, 0.7);
        }
        let axes = (0..rank).filter(|&axis| Some(axis) != sliced).collect_vec();
        let axis = axes.first().map(|&last| if rng.random() { last } else { pick(rng, &axes) });
        let len = tensor.layout(axis.unwrap_or(0)).size;
        let line =
            Line { reduction: &reduction, scalar: Scalar::F64, narrowest: tensor.scalar, len };
        let mut pattern = || match () {
            _ if !is_free(tensor) => among_allowed(smaller, rng),
            _ if hostile == Some(tensor.name) => line.draw(style, rng),
            _ => line.partner(style, rng),
        };
        let mut outer = (sliced.unwrap_or(rank) + 1..rank).filter(|&it| Some(it) != axis);
        let lines = match axis {
            None if sliced.is_some() => Sequence::flat(pattern().at(Scalar::F64, 0, 0)).into(),
            _ if outer.next().is_some() || tensor.role == Role::Upstream => pattern().into(),
            _ => Input::of_patterns(&(0..turns).map(|_| [pattern()]).collect_vec()),
        };
        TensorInput { name: tensor.name.into(), axis: axis.unwrap_or(0), view: None, lines }
    };
    Input::of_tensors(all.iter().zip(&its).map(draw).collect())
}

/// An input whose slices along a dimension are all the same, but for one that is far larger.
pub fn one_apart(tensors: &Tensors, dim: Dim, apart: Option<u64>) -> Input {
    let tensor = |tensor: &PlannedTensor| {
        let axis = axis_of(tensor, Some(dim));
        let apart = apart.filter(|_| axis.is_some() && tensor.ranges.is_empty());
        let line = |value: f64| {
            [Sequence::flat(value.to_bits())
                .with(apart.map(|at| (at, (5.0 * value + 2.0).to_bits())))]
        };
        let lines = Input::of_patterns(&[0.75, 1.5, 0.25].map(line));
        TensorInput { name: tensor.name.into(), axis: axis.unwrap_or(0), view: None, lines }
    };
    Input::of_tensors(tensors.inputs.iter().map(tensor).collect())
}
