//! Completes a case whose shape is chosen: its offset, its input and its poison.

use super::patterns;
use super::pool::Pool;
use super::random::{Random, pick};
use super::shapes::Boundaries;
use super::tensors::Tensors;
use super::{lines, pairs, plain};
use crate::model::case::{Case, Memory, Poison, Variant};
use crate::model::device::Device;
use crate::model::input::Input;
use crate::model::operator::{Gives, Reduction};
use crate::model::shape::Shape;
use crate::spec::Target;

/// Draws how many elements into its buffer the input starts, among the offsets that the target allows.
pub fn offset(target: &Target, variant: &Variant, rng: &mut Random) -> u64 {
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
    let single = !shape.form.has_lines() && reduction.gives == Gives::Total;
    if single && !reduction.op.is_fused() && !reduction.starts && reduction.result == reduction.acc
    {
        patterns::input(
            reduction,
            Boundaries { size: shape.size, wg: shape.wg.max(1), groups },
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
    case.input = if case.is_pair() && !target.computes_input() {
        pairs::input(target, device, case, rng)
    } else if target.is_named() {
        Tensors::of(target, device, case).draw(rng)
    } else if target.computes_input() {
        plain::computed()
    } else {
        draw_input(&target.reduction(&case.variant), &case.shape, groups, pool, rng)
    };
    case.fit_to_view();
    case.poison = pick(rng, &[Poison::Finite, Poison::Nan]);
}
