//! Finds how to make a kernel reduce one line in one group.

use anyhow::Result;
use itertools::{Itertools, chain, iproduct};
use strum::VariantArray;

use super::data::FLAVOURS;
use super::description::{Description, Initial, Role, Slot};
use super::experiment::{Data, Experiment, Point};
use super::lab::Lab;
use super::recognise::{Skew, locate, recognise};
use super::signature::{Kind, Signature};
use crate::model::element::{Element, Scalar};
use crate::model::operator::Operator;

/// The first length to try. It is safe to pass for every integer at once, and a multiple of any vector's.
pub const SHORT: u64 = 16;

/// A description that explains one line.
#[derive(Clone)]
pub struct Line {
    pub description: Description,
    pub point: Point,
    /// The slots that have no effect on one line.
    pub free: Vec<usize>,
}

/// The *readings* of a signature: a description for each choice of the input, and of its type.
pub fn readings(signature: &Signature) -> Vec<Description> {
    let pointers = signature.parameters.iter().enumerate().filter_map(|(at, it)| match it.kind {
        Kind::Global { of, constant } => Some((at, of, constant)),
        Kind::Measured(of) => Some((at, of, true)),
        _ => None,
    });
    let is_integer = |of: Option<Element>| of.is_some_and(|of| !of.scalar.is_float());
    let mut all = Vec::new();
    for (input, declared, _) in
        pointers.sorted_by_key(|&(_, of, constant)| (!constant, is_integer(of)))
    {
        // Bytes and halves may be floats in disguise.
        let scalars = match declared.map(|of| of.scalar) {
            None => vec![Scalar::F32],
            Some(scalar @ (Scalar::I8 | Scalar::U8)) => vec![scalar, Scalar::F32],
            Some(Scalar::U16) => vec![Scalar::U16, Scalar::Bf16, Scalar::F16],
            Some(scalar) => vec![scalar],
        };
        let lanes = declared.map_or(1, |of| of.lanes);
        if (2..=4).contains(&lanes) {
            all.push(Description::new(signature, input, |of| of.or(declared).expect("a vector")));
        }
        for scalar in scalars {
            let flat = Description::new(signature, input, |of| match of {
                Some(of) if Some(of.scalar) != declared.map(|it| it.scalar) => of.scalar.into(),
                _ => scalar.into(),
            });
            if lanes > 1 {
                let mut in_vectors = flat.with_terms(&flat.counts(), &format!("size / {lanes}"));
                in_vectors.require.push(format!("size % {lanes} == 0"));
                all.push(in_vectors);
            }
            all.push(flat);
        }
    }
    all
}

/// The values that the scalars get in the first launch of a reading.
#[derive(Clone, Copy, PartialEq)]
pub enum Opening {
    /// Every count is the line's length. Offsets and strides then only move the line.
    AllCounts,
    /// One count is, and the others are 1.
    OneCount,
    /// A buffer is a table or null, a flag is set, or a scalar is the identity.
    Unusual,
}

fn unusual(reading: &Description, on_gpu: bool) -> Vec<Description> {
    let (others, counts) = (reading.all(&Role::Ones), reading.counts());
    let mut all = Vec::new();
    for &at in &others {
        let Element { scalar, lanes, .. } = reading.args[at].element;
        if scalar.is_float() || scalar.bytes() < 4 || lanes > 1 {
            continue;
        }
        all.push(reading.with_offsets(at));
        // Dimensions and then strides, and perhaps a scalar that counts the dimensions.
        let table = reading.with(|it| {
            it.args[at].role = Role::Table(it.slots.len()..it.slots.len() + 4);
            it.slots.extend(["1", "size", "size", "1"].map(|it| Slot { scalar, term: it.into() }));
        });
        all.extend(counts.iter().rev().map(|&slot| table.with_term(slot, "2")));
        all.push(table);
    }
    let optional = others.iter().filter(|&&at| reading.args[at].constant).collect_vec();
    let without = |args: &[&usize]| {
        reading.with(|it| args.iter().for_each(|&&at| it.args[at].role = Role::Null))
    };
    all.extend((!optional.is_empty()).then(|| without(&optional)));
    for (slot, Slot { scalar, .. }) in reading.slots.iter().enumerate() {
        if *scalar == Scalar::Bool {
            all.push(reading.with_term(slot, "1"));
        } else if *scalar == reading.element().scalar && counts.len() > 1 && !on_gpu {
            all.push(reading.with_term(slot, "identity"));
        }
    }
    all
}

impl Opening {
    /// The descriptions to try first on a line of `size` elements.
    pub fn descriptions(self, reading: &Description, size: u64, on_gpu: bool) -> Vec<Description> {
        let counts = reading.counts();
        // With a long line, three counts that multiply would reach far past any buffer.
        let is_safe = size <= SHORT || counts.len() <= 2;
        let alone = |&slot: &usize| {
            reading.with_terms(&counts, "1").with_term(slot, &reading.slots[slot].term)
        };
        match self {
            Self::AllCounts if is_safe => vec![reading.clone()],
            Self::OneCount if counts.len() > 1 => counts.iter().map(alone).collect(),
            Self::Unusual if size <= SHORT => unusual(reading, on_gpu),
            _ => Vec::new(),
        }
    }
}

fn run(lab: &mut Lab, description: &Description, point: Point) -> Result<Option<Vec<Experiment>>> {
    lab.run(description, &[point], &FLAVOURS.map(Data::Everywhere))
}

/// Where the description's operator finds its line at a point, if anywhere.
pub fn look(lab: &mut Lab, description: &Description, point: Point) -> Result<Option<Skew>> {
    Ok(run(lab, description, point)?.and_then(|runs| locate(description, &runs)))
}

/// The descriptions of one line that can be reached from an opening, the likeliest first.
pub fn find(lab: &mut Lab, opening: &Description, point: Point) -> Result<Vec<Line>> {
    let mut lines = find_as_it_is(lab, opening, point)?;
    for slot in opening.slots.iter().positions(|slot| slot.scalar.is_float()) {
        if !lines.iter().any(|line| line.description.op.is_elementwise()) {
            lines.extend(find_as_it_is(lab, &opening.with_term(slot, "eps"), point)?);
        }
    }
    // A normalisation may store each line's mean too.
    lines.sort_by_key(|line| !line.description.op.is_elementwise());
    Ok(lines)
}

fn find_as_it_is(lab: &mut Lab, opening: &Description, point: Point) -> Result<Vec<Line>> {
    let Some(runs) = run(lab, opening, point)? else { return Ok(Vec::new()) };
    let varies = |&at: &usize| !runs.iter().map(|run| run.buffers[at].written()).all_equal();
    let changed = |&at: &usize| runs.iter().any(|run| !run.buffers[at].written().is_empty());
    let written = (0..opening.args.len()).filter(changed).collect_vec();
    let scratch =
        written.iter().copied().filter(|&at| opening.args[at].role == Role::Ones).collect_vec();
    if !written.iter().any(varies) {
        return Ok(Vec::new());
    }
    // Groups can only join their results in one cell if the order does not matter.
    let joins = |op: &Operator| op.is_repeatable() && op.fold().commutes();
    let identities = Operator::VARIANTS.iter().copied().filter(joins);
    let identities = identities.filter(|op| op.identity(Scalar::I32, true) != 0);
    let identities = identities.sorted_by_key(|op| op.direction().is_none());
    let initials = chain(
        [Initial::Poison, Initial::Zero].map(|initial| (initial, Operator::default())),
        identities.map(|op| (Initial::Identity, op)),
    );
    for (initial, op) in initials.take(if scratch.is_empty() { 1 } else { usize::MAX }) {
        let description = opening.with(|it| {
            it.op = op;
            for &at in &scratch {
                (it.args[at].role, it.args[at].initial) = (Role::Scratch, initial);
            }
        });
        let Some(runs) = run(lab, &description, point)? else { continue };
        let mut lines = Vec::new();
        for (mut found, skew) in recognise(&description, &runs, &written) {
            let input = found.input();
            found.overwrites = written.contains(&input) && !found.args[input].constant;
            lines.extend(straighten(lab, found, skew, point)?);
        }
        if !lines.is_empty() {
            return Ok(lines);
        }
    }
    Ok(Vec::new())
}

/// Gives each scalar that skews the line the value with which it does not. A scalar is made zero
/// only once it has been seen to move the line or to join it, since a step of zero would hang.
fn straighten(
    lab: &mut Lab,
    mut description: Description,
    mut skew: Skew,
    point: Point,
) -> Result<Option<Line>> {
    let mut free = Vec::new();
    let improve = |lab: &mut Lab,
                   description: &mut Description,
                   skew: &mut Skew,
                   candidates: Vec<Description>| {
        for candidate in candidates {
            if let Some(less) =
                look(lab, &candidate, point)?.filter(|it| it.amount() < skew.amount())
            {
                (*description, *skew) = (candidate, less);
                break;
            }
        }
        anyhow::Ok(())
    };
    for slot in description.open_counts() {
        let doubled =
            description.with_term(slot, &format!("2 * ({})", description.slots[slot].term));
        let terms = match look(lab, &doubled, point)? {
            None => Vec::new(),
            Some(other) if other == skew => {
                free.push(slot);
                // An operator that saturates may give the same for two long steps.
                (skew.steps != Skew::NONE.steps).then(|| "1".into()).into_iter().collect()
            }
            Some(other) if other.steps != skew.steps => {
                let in_bytes = skew.steps.iter().all(|&step| step < point.shape.size);
                chain(description.widths().into_iter().filter(|_| in_bytes), ["1".into()]).collect()
            }
            Some(other) if other.starts != skew.starts => vec!["0".into()],
            Some(_) => vec!["identity".into()],
        };
        let candidates = terms.iter().map(|term| description.with_term(slot, term)).collect();
        improve(lab, &mut description, &mut skew, candidates)?;
    }
    let (op, floats) = (
        description.op,
        description.slots.iter().positions(|it| it.scalar.is_float()).collect_vec(),
    );
    let others = description.all(&Role::Ones);
    let is_float = |&&at: &&usize| description.args[at].element.scalar.is_float();
    let factors = others.iter().filter(is_float).copied().collect_vec();
    if skew.extra.is_some() {
        let biases = factors.iter().rev().filter(|_| op.is_weighted());
        let neutral = if op.is_weighted() { "0.0" } else { "identity" };
        let candidates = chain(
            biases.map(|&at| description.with_role(at, Role::Bias)),
            floats.iter().map(|&slot| description.with_term(slot, neutral)),
        );
        let candidates = candidates.collect();
        improve(lab, &mut description, &mut skew, candidates)?;
    }
    if skew != Skew::NONE {
        return Ok(None);
    }
    for slot in description.slots.iter_mut().filter(|it| it.term == "eps" && !op.is_weighted()) {
        slot.term = "identity".into();
    }
    // A buffer of ones may be a weight or a second operand, since multiplying by it changed nothing.
    for (at, role) in iproduct!(description.all(&Role::Ones), [Role::Weight, Role::Second]) {
        let candidate = match (&role, op.over_products()) {
            (Role::Weight, _) if op.is_weighted() && factors.contains(&at) => {
                description.with_role(at, role)
            }
            (Role::Second, Some(op)) if description.args[at].element == description.element() => {
                Description { op, ..description.with_role(at, role) }
            }
            _ => continue,
        };
        let alike = (candidate.op.operands() == 2).then(|| like_input(&candidate, at, &free));
        for candidate in chain([candidate], alike) {
            if look(lab, &candidate, point)? == Some(Skew::NONE) {
                return Ok(Some(Line { description: candidate, point, free }));
            }
        }
    }
    Ok(Some(Line { description, point, free }))
}

/// Gives the `free` scalars around the argument `at` the values of those that lie likewise around the
/// input, as the offsets and steps of BLAS do.
fn like_input(description: &Description, at: usize, free: &[usize]) -> Description {
    let slot_of = |arg: usize| match &description.args.get(arg)?.role {
        Role::Value(slots) if slots.len() == 1 => Some(slots.start),
        _ => None,
    };
    let twins = |arg: usize| {
        let twin = slot_of((arg + description.input()).checked_sub(at)?)?;
        Some((slot_of(arg).filter(|slot| free.contains(slot))?, twin))
    };
    description.with(|it| {
        for (slot, twin) in (0..description.args.len()).filter_map(twins) {
            it.slots[slot].term.clone_from(&description.slots[twin].term);
        }
    })
}
