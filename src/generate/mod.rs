//! Makes cases: their shapes, their inputs, and the order in which they are tried.

mod aspect;
mod auto;
mod epoch;
pub mod extents;
pub mod kernel;
mod lines;
mod list;
mod loud;
mod mutator;
mod patterns;
pub mod plain;
mod search;
mod seen;
pub mod shapes;
pub mod sweep;
mod values;
mod variants;

use rand::{Rng, RngExt, SeedableRng};
use rand_xoshiro::{SplitMix64, Xoshiro256PlusPlus};

pub use self::aspect::Aspect;
pub use self::epoch::Epoch;
pub use self::list::List;
pub use self::mutator::Mutator;
pub use self::patterns::Pool;
pub use self::search::{Opening, Search};
use crate::model::case::{Case, Memory, Poison, Variant};
use crate::model::device::{Device, DeviceKind};
use crate::model::element::Element;
use crate::model::input::Input;
use crate::model::operator::{Gives, Operator, Reduction};
use crate::model::shape::{Dim, Form, Shape};
use crate::spec::Target;

/// A generator whose output is the same on every platform.
pub type Random = Xoshiro256PlusPlus;

pub fn seeded<const N: usize>(parts: [u64; N]) -> Random {
    let mix = |state: u64, part: u64| SplitMix64::seed_from_u64(state ^ part).next_u64();
    Random::seed_from_u64(parts.into_iter().fold(0, mix))
}

pub fn pick<T: Copy>(rng: &mut Random, choices: &[T]) -> T {
    choices[rng.random_range(0..choices.len())]
}

/// A number from `low` to `high` whose length in bits is uniform.
pub fn log_uniform(rng: &mut Random, low: u64, high: u64) -> u64 {
    let high = high.max(low);
    let bits = rng.random_range(64 - low.leading_zeros()..=64 - high.leading_zeros());
    let top = u64::MAX.checked_shr(64 - bits).unwrap_or(0);
    rng.random_range(low.max(top - top / 2)..=high.min(top))
}

/// Cases of one target that travel to a worker together.
#[derive(Clone, Debug, PartialEq)]
pub struct Round {
    pub target: usize,
    pub cases: Vec<Case>,
    /// Whether a pass depends on it, so that it runs even when the time is up.
    pub owed: bool,
}

/// The part of all possible cases that the user asked for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Space {
    pub sizes: Option<List>,
    pub wgs: Option<List>,
    pub rows: Option<List>,
    pub inner: Option<List>,
    /// Empty for all, as is `ops`.
    pub types: Vec<Element>,
    pub ops: Vec<Operator>,
    /// Axes that are held fixed, as [`Case::set_axes`] reads them.
    pub axes: String,
    /// The one input to use, as [`Input::parse`] reads it.
    pub input: Option<String>,
    pub max_memory: Option<u64>,
    /// Whether cases run under a sanitizer, and so must be small.
    pub sanitize: bool,
}

impl Space {
    pub fn reductions(&self, target: &Target) -> Vec<Reduction> {
        let wanted = |reduction: &&Reduction| {
            (self.types.is_empty() || self.types.contains(&reduction.element))
                && (self.ops.is_empty() || self.ops.contains(&reduction.op))
        };
        target.reductions().iter().filter(wanted).copied().collect()
    }

    /// The values that the user gave for a dimension.
    pub fn list(&self, dim: Dim) -> Option<&List> {
        match dim {
            Dim::Size => self.sizes.as_ref(),
            Dim::Wg => self.wgs.as_ref(),
            Dim::Rows => self.rows.as_ref(),
            Dim::Inner => self.inner.as_ref(),
            Dim::Step | Dim::Pitch | Dim::Pitch2 => None,
        }
    }

    /// Whether a shape is within the user's lists.
    pub fn allows(&self, shape: &Shape) -> bool {
        Dim::SIDES
            .iter()
            .all(|&dim| self.list(dim).is_none_or(|list| list.contains(shape.get(dim))))
    }

    pub fn allows_wg(&self, wg: u64) -> bool {
        self.wgs.as_ref().is_none_or(|list| list.contains(wg))
    }

    /// The most bytes that the buffers of one case may take. Several workers may share a device.
    pub fn memory_cap(&self, device: &Device) -> u64 {
        let most = if device.kind == DeviceKind::Gpu { u64::MAX } else { 5 << 30 };
        self.max_memory.unwrap_or((device.global_memory / 4).min(most))
    }

    /// Says why the fixed axes or input do not suit a target, if they do not.
    pub fn check(&self, target: &Target) -> Result<(), String> {
        for reduction in self.reductions(target) {
            let mut case = Case::blank(
                Variant::new(reduction.element, reduction.op),
                &reduction,
                Shape::new(0, 1),
            );
            case.set_axes(&self.axes)?;
            target.complete(&mut case.variant)?;
            self.input
                .as_ref()
                .map(|text| Input::parse(text, reduction.element.scalar))
                .transpose()?;
        }
        Ok(())
    }

    /// Imposes what the user has fixed, which [`check`](Self::check) has accepted.
    pub fn fix(&self, case: &mut Case) {
        if !self.axes.is_empty() {
            case.set_axes(&self.axes).expect("the axes were checked");
        }
        if let Some(text) = &self.input {
            case.input =
                Input::parse(text, case.variant.element.scalar).expect("the input was checked");
        }
    }
}

/// Where the input starts, among the places that the target allows.
fn offset(target: &Target, variant: &Variant, rng: &mut Random) -> u64 {
    let movable = variant.memory != Memory::Buffer || !target.needs_pointers_for_offsets();
    let step = target.offset_step(variant.element).filter(|_| movable);
    step.map_or(0, |step| step * pick(rng, &[0, 0, 0, 1, 1, 2, 3, 4, 5, 7, 8, 17]))
}

/// An input for a shape on which `groups` groups work.
pub fn draw_input(
    reduction: &Reduction,
    shape: &Shape,
    groups: u64,
    pool: Pool,
    rng: &mut Random,
) -> Input {
    let single = shape.form == Form::Whole && reduction.gives == Gives::Total;
    if single && !reduction.op.is_fused() && !reduction.starts && reduction.result == reduction.acc
    {
        patterns::input(
            reduction,
            shapes::Boundaries { size: shape.size, wg: shape.wg.max(1), groups },
            pool,
            rng,
        )
    } else {
        lines::input(reduction, shape, groups, pool, rng)
    }
}

/// Gives a case of a chosen shape its input and its poison.
pub fn set_input(target: &Target, device: &Device, case: &mut Case, pool: Pool, rng: &mut Random) {
    let groups = target.groups(&case.variant, &case.shape, device);
    case.input = match target.computes_input() {
        true => plain::computed(),
        false => draw_input(&target.reduction(&case.variant), &case.shape, groups, pool, rng),
    };
    case.fit_to_view();
    case.poison = pick(rng, &[Poison::Finite, Poison::Nan]);
}
