//! Makes cases like a failing one: its input fitted to other shapes, and a fixed set of other inputs.

use itertools::Itertools;

use super::draw::set_input;
use super::pool::Pool;
use super::random::seeded;
use super::tensors::Tensors;
use super::{pairs, plain};
use crate::model::case::Case;
use crate::model::device::Device;
use crate::model::input::{Base, Input, Sequence, TensorInput};
use crate::model::plan::Plan;
use crate::model::shape::Shape;
use crate::spec::{Target, Var};

/// Where a planted cell goes when the input changes its length.
#[derive(Clone, Copy)]
enum Anchor {
    Start,
    End,
    /// Plants close up, in order.
    Packed,
}

/// An input for lines of `from` elements, fitted to lines of `to`.
fn resized(input: &Input, (from, to): (u64, u64), anchor: Anchor) -> Input {
    let places = input.streams.iter().flat_map(|stream| stream.plants(from)).map(|plant| plant.0);
    let places = places.sorted().dedup().collect_vec();
    let moved = |at: u64| match anchor {
        Anchor::Start => Some(at),
        Anchor::End => (at + to).checked_sub(from),
        Anchor::Packed => (places.partition_point(|&place| place < at) as u64 + to)
            .checked_sub(places.len() as u64),
    };
    let stream = |stream: &Sequence| {
        let mut base = stream.base.clone();
        if let (Base::Comb(comb), Anchor::End) = (&mut base, anchor) {
            comb.first = moved(comb.first).unwrap_or(comb.first % comb.step);
        }
        let plants = stream.plants(from).iter();
        let plants = plants.filter_map(|&(at, value)| Some((moved(at)?, value)));
        Sequence::from(base).with(plants.filter(|plant| plant.0 < to))
    };
    Input { streams: input.streams.iter().map(stream).collect(), ..input.clone() }
}

/// Makes relatives of cases for one target on one device.
#[derive(Clone, Copy)]
pub struct Mutator<'a> {
    pub target: &'a Target,
    pub device: &'a Device,
    pub memory_cap: u64,
}

impl Mutator<'_> {
    /// The estimated seconds of a case, if it can be run.
    pub fn seconds(&self, case: &Case) -> Option<f64> {
        let plan = self.target.plan(case, self.device).ok()?;
        let fits = plan.fits(self.device) && plan.peak_bytes() <= self.memory_cap;
        fits.then(|| plan.seconds(self.device, case, false) * f64::from(case.repeats))
    }

    pub fn tensors(&self, case: &Case) -> Tensors {
        Tensors::of(self.target, self.device, case)
    }

    /// Whether a shape can be run with the other axes of `like`.
    pub fn allows(&self, like: &Case, shape: Shape) -> bool {
        self.seconds(&like.with_input(plain::computed()).with_shape(shape)).is_some()
    }

    /// What a plan needs built: each piece of code, with its group size if that is compiled in.
    pub fn builds(&self, plan: &Plan, case: &Case) -> impl Iterator<Item = (u128, u64)> + use<> {
        let per_wg = self.device.specialises && case.variant.specialise;
        plan.builds().into_iter().map(move |(key, wg)| (key, if per_wg { wg } else { 0 }))
    }

    /// Whether each group size costs a build.
    pub fn builds_each_wg(&self, case: &Case) -> bool {
        self.device.specialises && case.variant.specialise || self.target.builds_with(Var::WG)
    }

    fn cases(&self, like: &Case, shape: Shape, inputs: impl FnOnce() -> Vec<Input>) -> Vec<Case> {
        let shaped = like.with_input(plain::computed()).with_shape(shape);
        match self.seconds(&shaped) {
            None => Vec::new(),
            Some(_) if self.target.computes_input() => vec![shaped],
            Some(_) => {
                let mut cases =
                    inputs().into_iter().map(|input| shaped.with_input(input)).collect_vec();
                cases.iter_mut().for_each(Case::fit_to_view);
                cases.into_iter().unique().collect()
            }
        }
    }

    /// Cases of a shape with the input of `like`, resized in each way that may keep it failing.
    pub fn fitted(&self, like: &Case, shape: Shape) -> Vec<Case> {
        self.cases(like, shape, || {
            if shape.is_named() {
                let [from, to] = [like.shape, shape].map(|it| self.tensors(&like.with_shape(it)));
                let fit = |tensor: &TensorInput, anchor| {
                    let lengths = (from.line_length(tensor), to.line_length(tensor));
                    TensorInput { lines: resized(&tensor.lines, lengths, anchor), ..tensor.clone() }
                };
                let all = |anchor| like.input.tensors.iter().map(|it| fit(it, anchor)).collect();
                return [Anchor::Packed, Anchor::End, Anchor::Start]
                    .map(all)
                    .map(Input::of_tensors)
                    .into();
            }
            let (input, lengths) = (&like.input, (like.shape.size, shape.size));
            let mut anchors = [Anchor::Packed, Anchor::End, Anchor::Start];
            // Most segments do not end where the elements do, so positions are best kept from the start.
            if shape.form.is_ragged() {
                anchors.reverse();
            }
            let mut inputs = anchors.map(|anchor| resized(input, lengths, anchor)).to_vec();
            // The line that matters may be one that the new shape has no more.
            if shape.lines() < input.patterns as u64 {
                let turned = |line| resized(&input.starting_at_line(line), lengths, anchors[0]);
                inputs.extend((1..input.patterns as u64).map(turned));
            }
            inputs
        })
    }

    /// Cases of a shape with ordinary inputs. In a short line, each element is also tried alone.
    pub fn plain(&self, like: &Case, shape: Shape) -> Vec<Case> {
        if like.is_pair() {
            let inputs = || pairs::plain(self.target, self.device, &like.with_shape(shape), 8);
            return self.cases(like, shape, inputs);
        } else if shape.is_named() {
            // Views are a part of the shape, as padding is.
            let viewed = |mut input: Input| {
                input
                    .tensors
                    .iter_mut()
                    .for_each(|it| it.view = like.input.tensor(&it.name).and_then(|own| own.view));
                input
            };
            let plain =
                || self.tensors(&like.with_shape(shape)).plain().into_iter().map(viewed).collect();
            return self.cases(like, shape, plain);
        }
        let (reduction, len) = (self.target.reduction(&like.variant), shape.line_length());
        let each = (0..if len <= 12 { len } else { 0 }).map(|at| plain::one_hot(&reduction, at));
        self.cases(like, shape, || plain::all(&reduction, &shape).into_iter().chain(each).collect())
    }

    /// Whether a case's input holds nothing but ordinary values.
    pub fn is_plain(&self, case: &Case) -> bool {
        if case.is_pair() {
            return true;
        } else if case.shape.is_named() {
            return self.plain(case, case.shape).iter().any(|plain| plain.input == case.input);
        }
        let reduction = self.target.reduction(&case.variant);
        let values = Input { cuts: Vec::new(), ..case.input.clone() };
        let one_hot = |&(at, _): &(u64, _)| values == plain::one_hot(&reduction, at);
        case.shape.elements() == 0
            || values.stream(0).plants(case.shape.size).iter().any(one_hot)
            || self.plain(case, case.shape).iter().any(|plain| plain.input == values)
    }

    /// Cases of a shape with inputs of every kind. They depend on the shape alone, not on any run's seed.
    pub fn varied(&self, like: &Case, shape: Shape, count: u64) -> Vec<Case> {
        let draw = |turn| {
            let (mut case, pool) = (like.with_shape(shape), Pool { seed: 0, slots: 24 });
            let rng = &mut seeded([shape.size, shape.wg, turn]);
            set_input(self.target, self.device, &mut case, pool, rng);
            case.input
        };
        self.cases(like, shape, || (0..count).map(draw).collect())
    }
}
