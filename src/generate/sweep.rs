//! The rounds of `sweep`: several inputs for every cell of a grid.

use std::sync::Arc;

use itertools::{Itertools, iproduct};

use super::draw::{offset, set_input};
use super::pool::Pool;
use super::random::seeded;
use super::round::Round;
use super::space::Space;
use super::tensors::Tensors;
use super::{extents, pairs, plain};
use crate::model::case::{AUTO, Case, Memory, Variant};
use crate::model::device::Device;
use crate::model::shape::{Dim, Shape};
use crate::spec::{List, Target};

/// The most cells that one sweep may have on a device.
pub const MAX_CELLS: u64 = 1 << 24;

/// Every variant of a target that a sweep covers.
fn variants(target: &Target, device: Option<&Device>, space: &Space) -> Vec<Variant> {
    let params = device.map_or(target.params().into(), |device| target.params_on(device));
    let values = params
        .iter()
        .map(|(name, values)| values.iter().map(|&value| (*name, value)).collect_vec());
    let combinations = values.multi_cartesian_product().map(Into::into).collect_vec();
    let variant = |(reduction, params): (crate::model::operator::Reduction, _)| {
        let mut case = Case::blank(
            Variant { params, ..Variant::new(reduction.element, reduction.op) },
            &reduction,
            Shape::new(0, 1),
        );
        space.fix(&mut case);
        case.variant
    };
    iproduct!(space.reductions(target), combinations).map(variant).unique().collect()
}

/// The value of a dimension for which the user gives none: enough for a few lines.
pub fn usual(dim: Dim) -> Option<u64> {
    match dim {
        Dim::Rows => Some(3),
        Dim::Inner => Some(2),
        _ => None,
    }
}

/// The values of a dimension in a target's grid.
fn side(target: &Target, space: &Space, dim: Dim) -> List {
    match space.list(dim) {
        _ if !target.dims().contains(&dim) => List::of(1),
        None if dim == Dim::Wg && target.only_auto() => List::of(AUTO),
        None if dim.is_named() => {
            let example = target.example().map(|named| Shape::of_named(named, 1).get(dim));
            List::of(example.unwrap_or(target.listed(dim).map_or(3, |list| list.nearest(3))))
        }
        Some(list) => list.clone(),
        None => List::of(usual(dim).unwrap_or(1)),
    }
}

/// The sides of a target's grid, the one that changes most slowly first.
fn sides(target: &Target) -> Vec<Dim> {
    match target.is_named() {
        true => [Dim::Wg].into_iter().chain(target.extents()).collect(),
        false => vec![Dim::Wg, Dim::Inner, Dim::Rows, Dim::Size],
    }
}

/// On a device, or else on one that has every subgroup size.
pub fn cells(targets: &[Arc<Target>], device: Option<&Device>, space: &Space) -> u64 {
    let of_target = |target: &Arc<Target>| {
        let sides = sides(target).into_iter().map(|dim| side(target, space, dim).count());
        sides.fold(variants(target, device, space).len() as u64, u64::saturating_mul)
    };
    targets.iter().map(of_target).fold(0, u64::saturating_add)
}

/// The first `count` cases of a cell, and their estimated seconds. They depend on the seed and the
/// cell alone, so a sweep of that one cell repeats them.
pub fn cell(
    target: &Target,
    device: &Device,
    space: &Space,
    seed: u64,
    blank: &Case,
    count: usize,
) -> (Vec<Case>, f64) {
    let (size, wg) = (blank.shape.size, blank.shape.wg.max(1));
    let reduction = target.reduction(&blank.variant);
    let mut first = blank.clone();
    space.fix(&mut first);
    let Some(plan) = target.plan(&first, device).ok().filter(|plan| plan.fits(device)) else {
        return (vec![first], 0.0);
    };
    let seconds = plan.seconds(device, &first, space.sanitize);
    let count = if space.input.is_some() { 1 } else { count.min((0.5 / seconds) as usize).max(3) };
    let plain = match target.is_named() {
        _ if first.is_pair() || reduction.op.is_unknown() => Vec::new(),
        true => Tensors::of(target, device, &first).plain(),
        false if target.computes_input() => Vec::new(),
        false => plain::all(&reduction, &blank.shape),
    };
    let mut plain = plain.into_iter().take(count * 2 / 3);
    let entries = target.invariants();
    let count = if entries.is_empty() { count } else { count.max(6 * entries.len()) };
    // Every other input that is drawn goes to a pair, unless there is no oracle for the rest.
    let entry_for = |turn: usize| {
        let turn = if reduction.op.is_unknown() {
            Some(turn)
        } else {
            (turn % 6 == 2).then_some(turn / 6)
        };
        turn.and_then(|turn| entries.iter().cycle().nth(turn)).copied()
    };
    let case = |turn| {
        let Shape { form, rows, inner, .. } = blank.shape;
        let lines = if form.has_lines() { rows << 32 ^ inner << 16 } else { 0 };
        let mut rng = seeded([seed, size, wg, turn as u64 ^ lines]);
        let mut case = first.clone();
        if turn > 0 && first.shape == first.shape.dense() {
            case.shape = extents::padded(case.shape, target.dims(), &mut rng);
        }
        // Plain and drawn inputs alternate, so that a shorter list is the start of a longer one.
        match (turn % 3 != 2).then(|| plain.next()).flatten() {
            Some(input) => case.input = input,
            None => {
                if target.needs_pointers_for_offsets() && case.variant.memory == Memory::Buffer {
                    let pointers = device.usual_memories().find(|&kind| kind != Memory::Buffer);
                    case.variant.memory = pointers.unwrap_or(Memory::Buffer);
                }
                case.offset = offset(target, &case.variant, &mut rng);
                if let Some(entry) = entry_for(turn).filter(|_| !case.is_pair()) {
                    pairs::draw_other(target, space, &mut case, entry, &mut rng);
                }
                set_input(target, device, &mut case, Pool { seed, slots: 6 }, &mut rng);
            }
        }
        // The last of each six runs the code that PoCL builds for any group size.
        case.variant.specialise = !device.specialises || turn % 6 != 5;
        space.fix(&mut case);
        case
    };
    ((0..count).map(case).collect(), seconds * count as f64)
}

/// Every cell of every target, a few thousand cases at a time.
pub fn rounds(
    targets: Vec<Arc<Target>>,
    device: Device,
    space: Space,
    seed: u64,
) -> impl Iterator<Item = Round> {
    let count = (200_000 / cells(&targets, Some(&device), &space).max(1)).clamp(3, 24) as usize;
    let mut parts = Vec::new();
    for (index, target) in targets.iter().enumerate() {
        let (line, dims) = (target.shape(0, 1), sides(target));
        let values = dims.iter().map(|&dim| side(target, &space, dim).values());
        let shapes = values.multi_cartesian_product().map(move |values| {
            let set = |shape: Shape, (&dim, value)| shape.with(dim, value).expect("a side is free");
            dims.iter().zip(values).fold(line, set)
        });
        parts.push(iproduct!(
            variants(target, Some(&device), &space)
                .into_iter()
                .map(move |variant| (index, variant)),
            shapes
        ));
    }
    let mut grid = parts.into_iter().flatten().peekable();
    let next = move || {
        let (part, Shape { wg: first_wg, .. }) = grid.peek()?.clone();
        let target = &targets[part.0];
        // A round that holds many builds would be long, and slow to run again after a crash.
        let most_wgs = if device.specialises || target.builds_with(crate::spec::Var::WG) {
            8
        } else {
            usize::MAX
        };
        let (mut cases, mut seconds, mut wgs) = (Vec::new(), 0.0, vec![first_wg]);
        while cases.len() < 4096 && seconds < 0.1 {
            let same = |next: &((usize, Variant), Shape)| {
                next.0 == part && (wgs.len() < most_wgs || wgs.last() == Some(&next.1.wg))
            };
            let Some(((_, variant), shape @ Shape { wg, .. })) = grid.next_if(same) else { break };
            if wgs.last() != Some(&wg) {
                wgs.push(wg);
            }
            let blank = Case::blank(variant.clone(), &target.reduction(&variant), shape);
            let (mut more, cost) = cell(target, &device, &space, seed, &blank, count);
            cases.append(&mut more);
            seconds += cost;
        }
        Some(Round { target: part.0, cases, owed: false, seconds: 0.0 })
    };
    std::iter::from_fn(next)
}
