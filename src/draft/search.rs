//! Searches for the description that best explains one build of a kernel.

use anyhow::{Result, bail};
use itertools::{Itertools, iproduct};

use super::arrange::{Fit, arrange};
use super::description::Description;
use super::experiment::Point;
use super::lab::Lab;
use super::line::{self, Line, Opening, SHORT};
use super::outcome::{GaveUp, Undrafted};
use super::{evidence, local, refine};
use crate::model::shape::Shape;

/// Kernels that fix their group size mostly fix it at one of these, the likeliest first.
const WGS: [u64; 6] = [256, 64, 32, 128, 512, 1024];

/// The search ends after about this many launches, and not by a clock, so that it always ends alike.
const MAX_LAUNCHES: usize = 20_000;

/// After this many crashes, a buffer is no longer tried as the input: it may hold offsets or dimensions.
const MAX_CRASHES_OF_READING: u32 = 5;

/// Stop at the first description that explains this share of the launches; the rest may be the kernel's fault.
const ENOUGH_PERCENT: usize = 60;

fn rank(fit: &Fit) -> (bool, usize) {
    (fit.description.doubts.is_empty(), fit.share)
}

/// The best description that a line leads to, unless it leaves the reduction to the host.
fn fit(lab: &mut Lab, line: &Line) -> Result<Option<Fit>> {
    let Some(fit) = arrange(lab, line)? else { return Ok(None) };
    Ok(evidence::reduces(lab, &fit.description, &fit.points)?.then_some(fit))
}

fn explore(lab: &mut Lab, best: &mut Option<Fit>) -> Result<()> {
    let required = lab.facts.required_block.map(|block| block[0]);
    let wgs = match required {
        _ if lab.instance.builds_with_wg() => WGS[..2].to_vec(),
        Some(wg) => vec![wg],
        None => WGS.to_vec(),
    };
    let readings = line::readings(&lab.instance.signature);
    let openings = [Opening::AllCounts, Opening::Unusual, Opening::OneCount];
    // A kernel that does not mask its loads needs a line that fills its group.
    let lengths = [None, Some(1), Some(2), Some(4), Some(8)];
    let attempts = iproduct!(0..readings.len(), 0..openings.len(), 0..wgs.len(), 0..lengths.len());
    let (mut tried, mut crashes) = (Vec::new(), vec![0; readings.len()]);
    for (reading, opening, wg, length) in
        attempts.sorted_by_key(|(a, b, c, d)| 2 * a + b + 2 * c + d)
    {
        let (opening, wg) = (openings[opening], wgs[wg]);
        let shape = Shape::new(lengths[length].map_or(SHORT, |length| length * wg), wg);
        for description in opening.descriptions(&readings[reading], shape.size, lab.is_gpu()) {
            if lab.launches > MAX_LAUNCHES {
                return Ok(());
            } else if crashes[reading] >= MAX_CRASHES_OF_READING {
                break;
            }
            let point = Shape { form: description.form, ..shape }.into();
            let before = lab.failures();
            let lines = line::find(lab, &description, point)?;
            crashes[reading] += lab.failures() - before;
            for line in lines {
                let key = (line.description.op, line.description.input(), wg, opening);
                if tried.iter().filter(|other| **other == key).count() >= 2 {
                    continue;
                }
                tried.push(key);
                let found = fit(lab, &line)?;
                let fits = best.take().into_iter().chain(found);
                *best = fits.rev().max_by_key(rank);
                if best.as_ref().is_some_and(|fit| rank(fit) >= (true, ENOUGH_PERCENT)) {
                    return Ok(());
                }
            }
        }
    }
    Ok(())
}

/// Looks for a reduction that is wrong at every usual shape: a sum that is off by one at its end, or
/// a tree that lacks barriers, which a group of two does not need.
fn explore_faults(lab: &mut Lab, best: &mut Option<Fit>) -> Result<()> {
    let wg = lab.facts.required_block.map_or(WGS[0], |block| block[0]);
    let readings = line::readings(&lab.instance.signature).into_iter().take(2).collect_vec();
    let short =
        readings.iter().map(|it| (it.with(|it| it.ends_in_zero = true), Shape::new(SHORT, wg)));
    let pairs =
        iproduct!(&readings, [SHORT, 4, 2]).map(|(it, size)| (it.clone(), Shape::new(size, 2)));
    let on_cpu = !lab.is_gpu();
    for (description, shape) in short.chain(pairs.filter(|_| on_cpu)) {
        for line in line::find(lab, &description, shape.into())? {
            // So little evidence does not tell a fused operator from one that foldfuzz lacks.
            let op = line.description.op;
            if best.is_none() && !op.is_fused() && (op.adds() || !description.ends_in_zero) {
                *best = fit(lab, &line)?.filter(|fit| fit.description.groups != "1");
            }
        }
    }
    Ok(())
}

pub struct Found {
    pub description: Description,
    /// The group size that it was found with.
    pub wg: u64,
    /// The smallest point at which the kernel was seen to reduce.
    pub witness: Point,
}

pub fn search(lab: &mut Lab) -> Result<Found> {
    let mut best = None;
    let explored = explore(lab, &mut best).and_then(|()| match best {
        None => explore_faults(lab, &mut best),
        Some(_) => Ok(()),
    });
    match explored {
        Err(error) if best.is_none() || !error.is::<GaveUp>() => return Err(error),
        _ => lab.forgive_crashes(),
    }
    let cause = "no operator of foldfuzz explains what it wrote, whichever roles its arguments had";
    let fit = best.ok_or(Undrafted(cause.into()))?;
    let (description, points) = refine::refine(lab, &fit)?;
    let Some(witness) = evidence::witness(lab, &description, &points)? else {
        let op = description.op;
        bail!(Undrafted(format!("it gives the {op} of some lines, but not of others like them")));
    };
    let mut description = refine::weight_apart_from_bias(lab, description, &points)?;
    evidence::rule_out_other_operands(lab, &description, &points)?;
    evidence::doubt_fixed_steps(lab, &mut description, fit.points[0])?;
    local::size(lab, &mut description, &fit.points)?;
    let guessed = description.args.iter().filter(|arg| arg.guess.is_some());
    let names = guessed.map(|arg| format!("`{}`", arg.name)).join(", ");
    description
        .doubts
        .extend((!names.is_empty()).then(|| format!("the entries for {names} are guesses")));
    Ok(Found { description, wg: fit.points[0].shape.wg, witness })
}
