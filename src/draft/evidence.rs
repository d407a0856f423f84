//! Tests that a kernel did an operator's work itself, and that it does nothing more.

use std::ops::Range;

use anyhow::{Result, bail};
use itertools::{Itertools, chain};
use strum::VariantArray;

use super::data::Flavour;
use super::description::{Description, Initial, Role, times};
use super::experiment::{Data, Experiment, Point};
use super::grade::starts_right;
use super::lab::Lab;
use super::line::look;
use super::outcome::Undrafted;
use super::recognise::Skew;
use crate::model::operator::{Gives, Operator};

const FRESH_TURNS: Range<u64> = 2..10;

/// The smallest of the points at which the kernel is seen to join elements. Where there is a partial
/// result for nearly each element, a copy would pass, and in place so would a kernel that does nothing.
pub fn witness(
    lab: &mut Lab,
    description: &Description,
    points: &[Point],
) -> Result<Option<Point>> {
    let reduces = |point: &&Point| {
        let cells = match description.gives {
            Gives::Total => point.value(description, &description.cells),
            _ => Some(1),
        };
        cells.is_some_and(|cells| 2 * cells <= Point::span(&point.shape, 0).1)
    };
    // The search has tried so much on its two inputs that some descriptions pass them by chance.
    let inputs = FRESH_TURNS.map(|turn| Data::Lines { turn }).collect_vec();
    for &point in points.iter().filter(reduces).sorted_by_key(|point| point.shape.elements()) {
        let runs = lab.run(description, &[point], &inputs)?.unwrap_or_default();
        if 2 * runs.iter().filter(|run| starts_right(description, run)).count() >= inputs.len() {
            return Ok(Some(point));
        }
    }
    Ok(None)
}

/// Whether the kernel only multiplies the size by this scalar, as with a batch and a sequence length.
fn is_factor_of_size(
    lab: &mut Lab,
    description: &Description,
    slot: usize,
    point: Point,
) -> Result<bool> {
    let sizes = description.slots.iter().positions(|other| other.term == "size");
    let halved = sizes.map(|other| description.with_term(other, "size / 2").with_term(slot, "2"));
    Ok(lab.first_confirmed(halved, &[point])?.is_some())
}

/// Whether this scalar only cuts each line into parts, which have a partial result each.
fn is_count_of_parts(
    lab: &mut Lab,
    description: &Description,
    slot: usize,
    point: Point,
) -> Result<bool> {
    let halves = description.with_term(slot, "2").with(|it| {
        (it.cells, it.groups) = (times(&["2", &it.cells]), times(&["2", &it.groups]));
    });
    Ok(description.gives == Gives::Total && look(lab, &halves, point)?.is_some())
}

/// Whether a scalar other than the size is 2 at every point. It may then be an exponent or a mode, and
/// equal the dimension that it was given only by chance.
fn rests_on_a_two(description: &Description, points: &[Point]) -> bool {
    let is_two = |term: &str| points.iter().all(|point| point.value(description, term) == Some(2));
    let open = description.open_counts().into_iter().map(|slot| &*description.slots[slot].term);
    !matches!(open.filter(|term| is_two(term)).collect_vec()[..], [] | ["size"])
}

/// Whether a scalar that the description fixes at 1 is a length or an exponent. Such a scalar gives
/// other results for each value, while a stride only moves the line and a flag has few settings.
fn fixes_a_length(lab: &mut Lab, description: &Description, point: Point) -> Result<bool> {
    // Only the first operand of a dot product is looked for elsewhere, so the second becomes ones.
    let plain = Operator::VARIANTS.iter().find(|op| op.over_products() == Some(description.op));
    let description = &match (&description.all(&Role::Second)[..], plain) {
        (&[at], Some(&op)) => description.with_role(at, Role::Ones).with(|it| it.op = op),
        _ => description.clone(),
    };
    for slot in description.ones() {
        if look(lab, &description.with_term(slot, "3"), point)?.is_some()
            || look(lab, description, point)?.is_none()
            || is_factor_of_size(lab, description, slot, point)?
            || is_count_of_parts(lab, description, slot, point)?
        {
            continue;
        }
        let mut results = |term| {
            let inputs = [Flavour::Mixed, Flavour::Rising].map(Data::Everywhere);
            let runs = lab.run(&description.with_term(slot, term), &[point], &inputs)?;
            let written = |run: &Experiment| run.buffers[description.results].written().to_vec();
            anyhow::Ok(runs.map(|runs| runs.iter().map(written).collect_vec()))
        };
        if results("5")?.zip(results("8")?).is_some_and(|(fewer, more)| fewer != more) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether the kernel reduces at some of the points, and along every dimension that it has.
pub fn reduces(lab: &mut Lab, description: &Description, points: &[Point]) -> Result<bool> {
    match witness(lab, description, points)? {
        Some(point) => {
            Ok(!rests_on_a_two(description, points) && !fixes_a_length(lab, description, point)?)
        }
        None => Ok(false),
    }
}

/// Ends the draft if the kernel takes values from a buffer that the description holds at ones or zeros.
pub fn rule_out_other_operands(
    lab: &mut Lab,
    description: &Description,
    points: &[Point],
) -> Result<()> {
    let mut preset = description.all(&Role::Scratch);
    preset.retain(|&at| description.args[at].initial != Initial::Poison);
    if !preset.is_empty() {
        // A counter has a few cells, while a residual that the input is added to has one for each element.
        let runs = lab.observe(description, points)?.concat();
        let has_each = |at: usize, run: &Experiment| {
            run.buffers[at].written().len() as u64 >= run.point.shape.elements()
        };
        preset.retain(|&at| runs.iter().all(|run| has_each(at, run)));
    }
    if let Some(at) = chain(description.all(&Role::Ones), preset).next() {
        let (op, name) = (description.op, &description.args[at].name);
        bail!(Undrafted(format!(
            "it gives the {op} while `{name}` holds a constant, but it reads `{name}`, and the {op} has no such operand"
        )));
    }
    Ok(())
}

/// Marks a description that fixes the distance between a line's elements at 1. That is a step or an
/// inner dimension which no description explained, so the kernel may be wrong at every other value.
pub fn doubt_fixed_steps(lab: &mut Lab, description: &mut Description, point: Point) -> Result<()> {
    for slot in description.ones() {
        let step = |skew: Option<Skew>| skew.map(|skew| skew.steps[0]);
        if step(look(lab, &description.with_term(slot, "3"), point)?) == Some(3)
            && step(look(lab, description, point)?) == Some(1)
        {
            let name = description.holder(slot).name.clone();
            description.is_partial = true;
            description.doubts.push(format!(
                "`{name}` spaces the elements, and no description explains a value above 1"
            ));
        }
    }
    Ok(())
}
