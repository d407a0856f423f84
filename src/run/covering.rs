//! Counts which kinds of case one device has judged, and which it must judge for the run to pass.

use std::collections::HashMap;

use itertools::{Itertools, chain};
use strum::VariantArray;

use super::job::Job;
use crate::generate::{Aspect, Opening};
use crate::model::case::{Case, Memory, Standard};
use crate::model::classes;
use crate::model::device::Device;
use crate::model::outcome::{Outcome, Reason, Verdict};
use crate::model::shape::Dim;
use crate::spec::Target;
use crate::store::{Attempts, BUILT_INS, Claim, PATIENCE, Work, one_line};

/// In a job of this many targets the built-in ones are counted together, or the list of what each
/// did not get to would bury the rest.
const MANY_TARGETS: usize = 8;

pub struct Covering<'a> {
    job: &'a Job,
    device: &'a Device,
    /// By target, the kinds of case that are still counted, and how many more of each are wanted.
    open: HashMap<&'a str, Vec<(Aspect, u64)>>,
    /// By target, the kinds for which the search's first rounds are made.
    goals: HashMap<&'a str, Vec<Aspect>>,
}

fn why(outcome: &Outcome) -> String {
    let reason = format!("{}: {}", outcome.verdict, one_line(outcome.detail(), 300));
    reason.trim_end_matches([':', ' ']).into()
}

fn attempts(aspect: &Aspect) -> Attempts {
    let part_of = Some(aspect.base()).filter(|&base| base != aspect && *base != Aspect::Any);
    Attempts {
        kind: aspect.to_string(),
        part_of: part_of.map(Aspect::to_string),
        ..Attempts::default()
    }
}

/// The kinds of case that are reported only if some were tried and none was judged.
fn incidental(target: &Target) -> impl Iterator<Item = Aspect> {
    let sides = target.extents().chain((!target.only_auto()).then_some(Dim::Wg));
    chain!(
        sides.flat_map(|dim| (0..classes::count(dim)).map(move |class| Aspect::Class(dim, class))),
        Memory::VARIANTS[1..].iter().copied().map(Aspect::Memory),
        Standard::VARIANTS.iter().copied().map(Aspect::Standard),
        [Aspect::Unoptimised],
    )
}

impl<'a> Covering<'a> {
    pub fn new(job: &'a Job, device: &'a Device) -> Self {
        Self { job, device, open: HashMap::new(), goals: HashMap::new() }
    }

    /// Records the kinds of case that the job asks of this device.
    pub fn begin(&mut self, claim: &mut Claim) {
        let (job, device) = (self.job, self.device);
        if job.only_watches(device) {
            return;
        }
        let (cases, mut openings) = job.opening(device);
        for number in job.targets_on(device) {
            let target = &*job.targets[number];
            if job.work == Work::Search && target.is_built_in() {
                self.ask(claim, BUILT_INS, Aspect::Any, cases);
            }
            if matches!(job.work, Work::Search | Work::Sweep)
                && (!target.is_built_in()
                    || job.targets.len() < MANY_TARGETS && !target.generates())
            {
                self.ask_of(claim, target, openings.remove(&number).unwrap_or_default());
            }
        }
    }

    fn watch(&mut self, name: &'a str, aspect: Aspect, wanted: u64) {
        let open = self.open.entry(name).or_default();
        if open.iter().all(|it| it.0 != aspect) {
            open.push((aspect, wanted));
        }
    }

    /// Records a goal of the search's first rounds, which have this many `cases`.
    fn ask(&mut self, claim: &mut Claim, name: &'a str, goal: Aspect, cases: u64) {
        // A user who gives a count of cases has asked for that many, and for the choices that they listed.
        let counted = self.job.settings.cases.is_some();
        let (owed, needed) = match (&goal, goal.base()) {
            (Aspect::Any, _) if counted => return self.watch(name, goal, 1),
            (Aspect::Any, _) => (true, cases.div_ceil(2)),
            (Aspect::Reduction(..) | Aspect::AtLeast(_, Dim::Size, _), Aspect::Reduction(..)) => {
                (true, 1)
            }
            // A reference may well take only few values of one of its dimensions.
            (Aspect::AtLeast(_, Dim::Named(_), _), Aspect::Reduction(..) | Aspect::Any) => {
                (!counted, 0)
            }
            (_, Aspect::Reduction(..) | Aspect::Any) => (!counted, 1),
            (Aspect::Pair(..), _) => (true, 1),
            // An autotuner may prune a configuration, so none has to be judged.
            (_, Aspect::Param(..)) => (true, 0),
            _ => (!counted, 0),
        };
        claim.of(name, &self.device.id).add(&Attempts { owed, needed, ..attempts(&goal) });
        self.goals.entry(name).or_default().push(goal.clone());
        self.watch(name, goal, needed.max(1));
    }

    /// The first of some cases for each goal that is still open.
    pub fn essential(&self, target: &Target, cases: &[Case]) -> Vec<Case> {
        let open = self.open.get(target.name()).into_iter().flatten().map(|it| &it.0);
        let goals =
            open.filter(|it| self.goals.get(target.name()).is_some_and(|all| all.contains(it)));
        let firsts = goals.filter_map(|goal| cases.iter().position(|case| goal.holds(case)));
        chain([0], firsts).sorted().dedup().filter_map(|at| cases.get(at).cloned()).collect()
    }

    fn ask_of(&mut self, claim: &mut Claim, target: &'a Target, opening: Opening) {
        let (name, id, cases) = (target.name(), &self.device.id, opening.cases());
        for reduction in self.job.settings.space.reductions(target) {
            let aspect = Aspect::Reduction(reduction.element, reduction.op);
            // A built-in has more types than any one device, and more pairs than a short run can build.
            let needed = u64::from(!target.is_built_in());
            claim.of(name, id).add(&Attempts { needed, ..attempts(&aspect) });
            self.watch(name, aspect, 1);
        }
        opening.met.into_iter().for_each(|goal| self.ask(claim, name, goal, cases));
        for (goal, case) in opening.missed {
            let outcome = target.lower(&case, self.device).err().unwrap_or_else(|| {
                Outcome::because(Verdict::Refused, "it passes a limit of the device or of memory")
            });
            let is_reduction = matches!(goal, Aspect::Reduction(..) | Aspect::Pair(..));
            // What `require` leaves out needs no report, since the user wrote it.
            if is_reduction
                || outcome.reason().is_none() && matches!(goal, Aspect::Class(Dim::Wg, _))
            {
                let (declined, why) = (PATIENCE, Some(why(&outcome)));
                claim.of(name, id).add(&Attempts { declined, why, ..attempts(&goal) });
            }
        }
        let is_tuned = target.params().iter().any(|it| it.0 == "config") && target.is_python();
        if is_tuned && !target.invariants().is_empty() && !target.invariants().contains(&"config") {
            let why = Some("both cases of a pair ran one configuration, but an autotuner may choose another; add `config` to `invariant`".into());
            let kind = "the same bits for any config".into();
            claim.of(name, id).add(&Attempts {
                kind,
                declined: PATIENCE,
                why,
                ..Attempts::default()
            });
        }
        incidental(target).for_each(|aspect| self.watch(name, aspect, 1));
    }

    /// Counts a round of one target.
    pub fn observe(
        &mut self,
        claim: &mut Claim,
        target: &Target,
        cases: &[Case],
        outcomes: &[Outcome],
    ) {
        let (job, results) = (self.job, || cases.iter().zip(outcomes));
        let is_declined = |outcome: &Outcome| match outcome.verdict {
            Verdict::Unsupported | Verdict::Inconclusive => true,
            // A refusal is an answer to someone who asked for that very case.
            Verdict::Refused => job.work == Work::Search,
            _ => outcome.reason() == Some(Reason::SlowKernel),
        };
        let required = self.device.api.dialect().limits.required_wg;
        let takes_one_wg = |it: &Outcome| it.limit().is_some_and(|limit| limit.name == required);
        let has_own = self.open.contains_key(target.name());
        for name in chain(target.is_built_in().then_some(BUILT_INS), [target.name()]) {
            let Some(open) = self.open.get_mut(name) else { continue };
            let covered = claim.of(name, &self.device.id);
            open.retain_mut(|(aspect, wanted)| {
                let (judged, others): (Vec<_>, Vec<_>) = results()
                    .filter(|it| aspect.holds(it.0))
                    .partition(|it| it.1.verdict.is_judged());
                let judged = judged.len() as u64;
                if judged == 0
                    && matches!(aspect, Aspect::Class(Dim::Wg, _))
                    && others.iter().any(|it| takes_one_wg(it.1))
                {
                    covered.attempts.retain(|it| it.kind != aspect.to_string());
                    return false;
                }
                if judged > 0 || !others.is_empty() {
                    let declined = others.iter().filter(|it| is_declined(it.1));
                    let why = declined.clone().chain(&others).next().map(|it| why(it.1));
                    let declined = declined.map(|it| it.0.shape).dedup().count() as u64;
                    covered.add(&Attempts { judged, declined, why, ..attempts(aspect) });
                }
                *wanted = wanted.saturating_sub(judged);
                *wanted > 0
            });
            let is_free = |dim: &Dim| {
                job.settings.space.list(*dim).is_none() && target.listed(*dim).is_none()
            };
            let is_reported = job.work == Work::Search && (name != BUILT_INS || !has_own);
            for dim in target.extents().filter(is_free).filter(|_| is_reported) {
                let judged =
                    results().filter(|it| it.1.verdict.is_judged() && it.0.shape.elements() > 0);
                judged
                    .map(|it| it.0.shape.get(dim))
                    .max()
                    .into_iter()
                    .for_each(|value| covered.reach(dim, value));
            }
        }
    }
}
