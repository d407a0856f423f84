//! Cases akin to a failing one: other shapes that keep its input's point, and a fixed set of inputs.

use itertools::Itertools;

use super::{Pool, plain, seeded, set_input};
use crate::model::case::Case;
use crate::model::device::Device;
use crate::model::input::{Base, Input, Sequence};
use crate::spec::Target;

/// Where a planted cell goes when the input changes its length.
#[derive(Clone, Copy)]
enum Anchor {
    Start,
    End,
    /// Plants close up, in order.
    Packed,
}

fn resized(case: &Case, size: u64, anchor: Anchor) -> Input {
    let places = case
        .input
        .streams
        .iter()
        .flat_map(|stream| stream.plants(case.shape.size))
        .map(|plant| plant.0);
    let places = places.sorted().dedup().collect_vec();
    let moved = |at: u64| match anchor {
        Anchor::Start => Some(at),
        Anchor::End => (at + size).checked_sub(case.shape.size),
        Anchor::Packed => (places.partition_point(|&place| place < at) as u64 + size)
            .checked_sub(places.len() as u64),
    };
    let stream = |stream: &Sequence| {
        let mut base = stream.base.clone();
        if let (Base::Comb(comb), Anchor::End) = (&mut base, anchor) {
            comb.first = moved(comb.first).unwrap_or(comb.first % comb.step);
        }
        let plants = stream
            .plants(case.shape.size)
            .iter()
            .filter_map(|&(at, value)| Some((moved(at)?, value)));
        Sequence::from(base).with(plants.filter(|plant| plant.0 < size))
    };
    Input { streams: case.input.streams.iter().map(stream).collect(), phase: case.input.phase }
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
        let fits = plan.fits(self.device) && plan.bytes() <= self.memory_cap;
        fits.then(|| plan.seconds(self.device, case, false) * f64::from(case.repeats))
    }

    /// Whether each group size costs a build.
    pub fn builds_each_wg(&self, case: &Case) -> bool {
        self.device.specialises && case.variant.specialise
            || self.target.builds_with(crate::spec::Var::Wg)
    }

    fn cases(
        &self,
        like: &Case,
        size: u64,
        wg: u64,
        inputs: impl FnOnce() -> Vec<Input>,
    ) -> Vec<Case> {
        let shaped = like.with_input(plain::computed()).resized(size, wg);
        match self.seconds(&shaped) {
            None => Vec::new(),
            Some(_) if self.target.computes_input() => vec![shaped],
            Some(_) => {
                inputs().into_iter().unique().map(|input| shaped.with_input(input)).collect()
            }
        }
    }

    /// A shape with the input of `like`, fitted to it in each way that may keep its point.
    pub fn fitted(&self, like: &Case, size: u64, wg: u64) -> Vec<Case> {
        self.cases(like, size, wg, || {
            [Anchor::Packed, Anchor::End, Anchor::Start]
                .map(|anchor| resized(like, size, anchor))
                .into()
        })
    }

    /// A shape with plain inputs; a short one has every element tried alone.
    pub fn plain(&self, like: &Case, size: u64, wg: u64) -> Vec<Case> {
        let reduction = self.target.reduction(&like.variant);
        let each = (0..if size <= 12 { size } else { 0 }).map(|at| plain::one_hot(&reduction, at));
        self.cases(like, size, wg, || {
            plain::all(&reduction, size, wg.max(1)).into_iter().chain(each).collect()
        })
    }

    /// Whether a case's input holds nothing but ordinary values.
    pub fn is_plain(&self, case: &Case) -> bool {
        let reduction = self.target.reduction(&case.variant);
        let one_hot = |&(at, _): &(u64, _)| case.input == plain::one_hot(&reduction, at);
        case.shape.size == 0
            || case.input.stream(0).plants(case.shape.size).iter().any(one_hot)
            || self
                .plain(case, case.shape.size, case.shape.wg)
                .iter()
                .any(|plain| plain.input == case.input)
    }

    /// A shape with inputs of every pattern. They depend on the shape alone, not on any run's seed.
    pub fn varied(&self, like: &Case, size: u64, wg: u64, count: u64) -> Vec<Case> {
        let draw = |turn| {
            let mut case = like.resized(size, wg);
            set_input(
                self.target,
                self.device,
                &mut case,
                Pool { seed: 0, slots: 24 },
                &mut seeded([size, wg, turn]),
            );
            case.input
        };
        self.cases(like, size, wg, || (0..count).map(draw).collect())
    }
}
