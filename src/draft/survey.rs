//! Tries a draft on small cases as a run would, and finds the condition under which they pass.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use itertools::{Itertools, chain};

use super::outcome::GpuTimeout;
use crate::generate::{Space, sweep};
use crate::model::case::{Case, SUBGROUP, Variant};
use crate::model::device::{Device, DeviceKind};
use crate::model::operator::Reduction;
use crate::model::outcome::{Outcome, Traits, Verdict};
use crate::model::shape::{Dim, Shape};
use crate::spec::{Target, Var};
use crate::triage::explain::rule::{self, Rule, Sample};
use crate::worker::{Runner, Watchdog};

const INPUTS_PER_SHAPE: usize = 4;

/// After this many crashes or hangs at one kind of shape, the rest of that kind are left out.
const MAX_DEATHS: usize = 2;

/// A key of a target file that keeps some inputs away from a kernel.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Restriction {
    Finite,
    Unshifted,
    Aligned,
}

impl Restriction {
    /// The one that keeps inputs with these traits away, if any does.
    fn against(traits: Traits) -> Option<Self> {
        let all = [(Traits::INFINITE, Self::Finite), (Traits::SHIFTED, Self::Unshifted)];
        all.into_iter().find(|it| traits.contains(it.0)).map(|it| it.1)
    }

    pub fn key(self) -> (&'static str, toml_edit::Value) {
        match self {
            Self::Finite => ("infinities", false.into()),
            Self::Unshifted => ("shifted", false.into()),
            Self::Aligned => ("align", 256.into()),
        }
    }
}

/// Conditions that hosts commonly keep to, and that a rule may have beside another.
const COMMON: [&str; 8] = [
    "pow2(wg)",
    "wg % 32 == 0",
    "pow2(wg) and wg >= 32",
    "pow2(wg) and wg >= 64",
    "size % 2 == 0",
    "size % 4 == 0",
    "size % 8 == 0",
    "size == wg",
];

#[derive(Default)]
pub struct Survey {
    /// Counts of shapes.
    pub passed: usize,
    pub failed: usize,
    /// Whether any case with more than one element in a line passed.
    pub reduced: bool,
    /// The first failing case and its verdict.
    pub example: Option<String>,
    /// The one group size at which the kernel works, if there is only one.
    pub only_wg: Option<u64>,
    /// A condition that no failing shape meets.
    pub rule: Option<String>,
    /// Keys that would leave out the inputs on which it fails at shapes that otherwise pass.
    pub restrictions: Vec<Restriction>,
}

pub fn runner(target: Target, device: &Device) -> (Runner, Arc<Target>) {
    let watchdog = Watchdog { fixed: None, base: Watchdog::BASE, build: Duration::from_secs(120) };
    let target = Arc::new(target);
    (Runner::new(device.clone(), vec![target.clone()], watchdog, 1 << 28, Arc::default()), target)
}

/// Runs one case. A batch would be run again to find the owner of a hang.
pub fn run_alone(runner: &mut Runner, case: &Case) -> Result<Outcome> {
    let outcome = runner.run(0, std::slice::from_ref(case))?.remove(0);
    if outcome.verdict == Verdict::Hang && runner.device.kind == DeviceKind::Gpu {
        bail!(GpuTimeout(runner.device.id.clone()));
    }
    Ok(outcome)
}

/// A case whose input changes nothing, with the value number `choice` of each parameter. The
/// largest subgroup comes first, since shaders are written for GPUs.
pub fn blank(
    target: &Target,
    device: &Device,
    reduction: &Reduction,
    shape: Shape,
    choice: usize,
) -> Case {
    let mut variant = Variant::new(reduction.element, reduction.op);
    for (name, mut all) in target.params_on(device) {
        if name == SUBGROUP {
            all.reverse();
        }
        variant.params.push((name, all[choice % all.len()]));
    }
    Case::blank(variant, reduction, shape)
}

/// Shapes at which a guessed count of tiles or a guessed shift would show.
const BEYOND_GUESSES: [[u64; 2]; 2] = [[40, 70], [40_960, 2]];

fn shapes(target: &Target, device: &Device, own_wg: u64, has_guesses: bool) -> Vec<Shape> {
    let usual: &[u64] = match target.builds_with(Var::WG) {
        true => &[32, 96, 48, 1024, 3, 16],
        false => &[32, 64, 128, 256, 512, 1024, 48, 96, 100, 1, 2, 3, 8, 16, 24],
    };
    // A loop that steps by the number of warps never ends in a smaller group.
    let least = if device.kind == DeviceKind::Gpu { 32 } else { 1 };
    let wgs =
        chain([own_wg], usual.iter().copied().filter(|wg| (least..=device.max_wg).contains(wg)));
    let shapes = wgs.unique().flat_map(|wg| {
        let near = [wg, 2 * wg, 4 * wg, 8 * wg, wg - 1, wg + 1, 2 * wg + 2, 3 * wg + 4];
        chain(near, [1, 2, 3, 8, 12, 16, 40, 1000, 4096])
            .filter(|&size| size > 0)
            .unique()
            .map(move |size| (size, wg))
    });
    let shape = |(turn, (size, wg)): (usize, (u64, u64))| {
        let [rows, inner] = [[3, 2], [1, 5], [9, 1], [1, 3]][turn % 4];
        let more = if target.form().has(Dim::Inner) { 0 } else { turn as u64 % 2 };
        Shape::of(target.form(), [size, wg, rows + more, inner])
    };
    let larger = BEYOND_GUESSES.iter().filter(|_| has_guesses);
    let larger = larger.map(|&[size, rows]| Shape::of(target.form(), [size, own_wg, rows, 2]));
    shapes.enumerate().map(shape).chain(larger).collect()
}

/// The simplest condition that no failing sample meets, and that most of the passing ones do.
fn condition(samples: &[&Sample], params: &[String]) -> Option<String> {
    let passing = |samples: &[&Sample]| samples.iter().filter(|it| !it.failed).count();
    let within = |text: &str| {
        let common = Rule::parse(text, params, &Shape::new(0, 1))?;
        let inside = samples.iter().copied().filter(|it| common.admits(it)).collect_vec();
        if passing(&inside) == inside.len() {
            return Some((text.to_owned(), inside.len()));
        }
        let (other, cleared) = rule::fit(&inside).filter(|it| !it.0.text.contains(" or "))?;
        Some((format!("{text} and {}", other.text), cleared))
    };
    let all = chain(
        COMMON.into_iter().filter_map(within),
        rule::fit(samples).map(|it| (it.0.text, it.1)),
    );
    let all = all.filter(|it| 3 * it.1 >= passing(samples)).collect_vec();
    let most = all.iter().map(|it| it.1).max()?;
    let good = all.into_iter().filter(|it| 4 * it.1 >= 3 * most);
    good.min_by_key(|it| {
        (it.0.matches(" and ").count() + 2 * it.0.matches(" or ").count(), most - it.1)
    })
    .map(|it| it.0)
}

/// `own_wg` if the kernel fails, in groups of every other size, on inputs that fill them.
fn only_wg(samples: &[Sample], own_wg: u64) -> Option<u64> {
    let fails = |wg: u64, groups: u64| {
        samples
            .iter()
            .find(|it| (it.shape.wg, it.shape.size) == (wg, groups * wg))
            .map(|it| it.failed)
    };
    let telling = [1, 2, 4, 8]
        .into_iter()
        .filter(|&groups| fails(own_wg, groups) == Some(false))
        .collect_vec();
    let others =
        samples.iter().map(|it| it.shape.wg).filter(|&wg| wg != own_wg).unique().collect_vec();
    let works = |&wg: &u64| telling.iter().all(|&groups| fails(wg, groups) == Some(false));
    (own_wg >= 32 && others.len() > 1 && !telling.is_empty() && !others.iter().any(works))
        .then_some(own_wg)
}

/// Surveys a draft whose description was found in groups of `own_wg`.
pub fn survey(
    runner: &mut Runner,
    target: &Target,
    own_wg: u64,
    has_guesses: bool,
) -> Result<Survey> {
    let device = &runner.device.clone();
    let reduction = target.reductions()[0];
    let space = Space { axes: "specialise=off".into(), ..Space::default() };
    let (mut survey, mut samples, mut examples) = (Survey::default(), Vec::new(), Vec::new());
    let kind = |shape: &Shape| {
        (
            !shape.wg.is_power_of_two() || shape.wg < 32,
            !shape.size.is_multiple_of(8),
            shape.wg != own_wg,
        )
    };
    let kinds = shapes(target, device, own_wg, has_guesses).into_iter().into_group_map_by(kind);
    let mut all_deaths = 0;
    for (_, shapes) in kinds.into_iter().sorted_by_key(|kind| kind.0) {
        let mut deaths = 0;
        for (turn, shape) in shapes.into_iter().enumerate() {
            if deaths >= MAX_DEATHS || all_deaths >= 3 * MAX_DEATHS {
                break;
            }
            let blank = blank(target, device, &reduction, shape, turn % 2);
            let (mut failed, mut judged, mut restrictions) = (false, false, Vec::new());
            for case in sweep::cell(target, device, &space, 0, &blank, INPUTS_PER_SHAPE).0 {
                if case.offset != 0 && survey.restrictions.contains(&Restriction::Aligned) {
                    continue;
                }
                let outcome = run_alone(runner, &case)?;
                if outcome.verdict.is_finding()
                    && case.offset != 0
                    && run_alone(runner, &Case { offset: 0, ..case.clone() })?.verdict
                        == Verdict::Pass
                {
                    survey.restrictions.push(Restriction::Aligned);
                    continue;
                }
                survey.reduced |= outcome.verdict == Verdict::Pass && shape.size > 1;
                judged |= outcome.verdict.is_judged();
                match Restriction::against(outcome.traits)
                    .filter(|_| outcome.verdict == Verdict::Mismatch)
                {
                    Some(restriction) => restrictions.push(restriction),
                    None if outcome.verdict.is_finding() => {
                        let died = outcome.is_fatal() || outcome.verdict == Verdict::ApiError;
                        deaths += usize::from(died);
                        all_deaths += usize::from(died);
                        examples.push((shape, outcome.label()));
                        failed = true;
                        break;
                    }
                    None => {}
                }
            }
            survey
                .restrictions
                .extend(restrictions.into_iter().filter(|_| !failed && shape.wg == own_wg));
            samples.extend(
                judged.then(|| Sample {
                    inexact: false,
                    ..Sample::new(target, device, &blank, failed)
                }),
            );
        }
    }
    survey.only_wg = only_wg(&samples, own_wg);
    let counts = |shape: &Shape| survey.only_wg.is_none_or(|wg| shape.wg == wg);
    let samples = samples.iter().filter(|it| counts(&it.shape)).collect_vec();
    let example = examples.into_iter().filter(|it| counts(&it.0)).min_by_key(|it| it.0.rank());
    survey.example = example.map(|(shape, label)| format!("{label} at {shape}"));
    survey.failed = samples.iter().filter(|it| it.failed).count();
    survey.passed = samples.len() - survey.failed;
    survey.restrictions = survey.restrictions.into_iter().unique().collect();
    survey.rule = (survey.failed > 0).then(|| condition(&samples, &target.param_names())).flatten();
    // Smaller groups were not tried on a GPU, and a kernel that is particular about them needs a warp.
    if let Some(rule) = &mut survey.rule
        && device.kind == DeviceKind::Gpu
        && !rule.contains("wg >")
    {
        *rule = rule.replace("pow2(wg)", "pow2(wg) and wg >= 32");
    }
    Ok(survey)
}
