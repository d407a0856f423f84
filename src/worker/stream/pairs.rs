//! Runs the cases that no oracle judges: pairs, and those whose result is only read.

use std::sync::Mutex;

use itertools::{Itertools, izip};
use rayon::prelude::*;

use super::{PARALLEL_CASES, Progress, Stream, excuse, plan, refuse_invalid, worst};
use crate::backend::adapter::Compared;
use crate::backend::{Phase, Stop, Task};
use crate::generate::pairs::one_apart;
use crate::generate::tensors::Tensors;
use crate::model::case::{Case, View};
use crate::model::check::{Change, Check, Entry, ReadBack};
use crate::model::device::Device;
use crate::model::outcome::{Outcome, Verdict};
use crate::model::plan::{Plan, Results};
use crate::model::shape::Dim;
use crate::model::tensor::Subject;
use crate::oracle::same_bits::{self, Launched};
use crate::spec::Target;

/// A result that moves by this share of the largest one has not just been rounded in another way.
const GROSS: f64 = 0.02;

/// A launch, and the number in its round of the case that it belongs to.
#[derive(Clone, Copy)]
struct Job<'a> {
    owner: usize,
    case: &'a Case,
    plan: &'a Plan,
}

type Read = Result<Vec<ReadBack>, Outcome>;

fn read_back(plan: &Plan, results: Results) -> Vec<ReadBack> {
    let outputs = plan.outputs.iter().zip(results.outputs).map(|(output, bytes)| {
        let element = plan.buffers[output.cells.buffer].element;
        let tensor = plan.tensors.iter().find(|it| it.buffer == output.cells.buffer);
        ReadBack {
            name: output.name.into(),
            element,
            shown: element.scalar,
            extents: tensor.map_or(Vec::new(), |it| it.extents().collect()),
            bytes: bytes.to_vec(),
            of: Subject::Output,
            paths: Vec::new(),
        }
    });
    outputs.collect()
}

/// Whether any slice but the one `apart` is grossly different in two results of one shape.
fn spreads(before: &ReadBack, after: &ReadBack, axis: usize, apart: u64) -> bool {
    let values = |it: &ReadBack| {
        let scalar = it.element.scalar;
        it.bytes
            .chunks(scalar.bytes() as usize)
            .map(|cell| scalar.float(scalar.read(cell)))
            .collect_vec()
    };
    let width: u64 = before.extents[axis + 1..].iter().product();
    let others = izip!(0.., values(before), values(after));
    let others = others.filter(|it| it.0 / width % before.extents[axis] != apart).collect_vec();
    let largest = others.iter().map(|it| it.1.abs().max(it.2.abs())).fold(1e-6, f64::max);
    others.iter().any(|&(_, a, b)| (a - b).abs() > GROSS * largest || a.is_nan() != b.is_nan())
}

impl Stream {
    /// All the results of each job.
    fn read(
        &mut self,
        target: &Target,
        jobs: &[Job],
        progress: Progress,
    ) -> Result<Vec<Read>, Stop> {
        let owner = |job: Option<usize>| job.map(|job| jobs[job].owner);
        let report = |phase: Phase| progress(phase.owned_by(&owner));
        let read: Vec<Read> = if target.is_named() && target.is_library() {
            let call = |(number, &Job { case, plan, .. }): (usize, &Job)| {
                let reduction = &target.reduction(&case.variant);
                self.backend.call(
                    number,
                    Compared { case, plan, reduction, is_example: false },
                    &report,
                )
            };
            jobs.iter().enumerate().map(call).collect()
        } else {
            let kept = jobs.iter().map(|_| Mutex::default()).collect_vec();
            let keep = |job: usize, results: Results| {
                *kept[job].lock().expect("no panic while locked") =
                    read_back(jobs[job].plan, results);
                Outcome::of(Verdict::Pass)
            };
            let tasks = jobs.iter().map(|&Job { case, plan, .. }| Task {
                plan,
                input: &case.input,
                memory: case.variant.memory,
                predicted: None,
            });
            let ran = refuse_invalid(self.backend.run(&tasks.collect_vec(), &report, &keep))?;
            let read = |(outcome, kept): (Outcome, Mutex<_>)| match outcome.verdict {
                Verdict::Pass => Ok(kept.into_inner().expect("no panic while locked")),
                _ => Err(outcome),
            };
            ran.into_iter().zip(kept).map(read).collect()
        };
        refuse_invalid(Ok(read.iter().filter_map(|it| it.as_ref().err().cloned()).collect()))?;
        Ok(read)
    }

    /// Whether the function reduces over a named dimension, as one slice that is unlike the others shows.
    /// There is no answer if it does not take such a case.
    fn reduces(
        &mut self,
        target: &Target,
        like: &Case,
        dim: Dim,
        progress: Progress,
    ) -> Result<Option<bool>, Stop> {
        let mut like = Case { check: Check::Read { line: 0 }, ..like.clone() };
        // A broadcast would repeat the one slice.
        like.variant.view = View::Contiguous;
        let own = like.shape.get(dim);
        let counts = (2..=64).chain([own, 2 * own]).filter_map(|count| like.shape.with(dim, count));
        let legal = counts
            .map(|shape| like.with_shape(shape))
            .filter(|it| target.plan(it, &self.device).is_ok());
        let Some((short, long)) = legal.into_iter().next_tuple() else { return Ok(None) };
        let ends = [0, short.shape.get(dim) - 1];
        let cases =
            [(&long, None), (&short, None), (&short, Some(ends[0])), (&short, Some(ends[1]))].map(
                |(case, apart)| {
                    case.with_input(one_apart(&Tensors::of(target, &self.device, case), dim, apart))
                },
            );
        let plans = cases.iter().map(|case| plan(target, &self.device, self.memory_cap, case));
        let Ok(plans) = plans.collect::<Result<Vec<_>, _>>() else { return Ok(None) };
        let jobs =
            cases.iter().zip(&plans).map(|(case, plan)| Job { owner: 0, case, plan }).collect_vec();
        let unowned = |phase: Phase| progress(phase.owned_by(&|_| None));
        let Ok(read) =
            self.read(target, &jobs, &unowned)?.into_iter().collect::<Result<Vec<_>, _>>()
        else {
            return Ok(None);
        };
        let sliced = izip!(&read[0], &read[1], &read[2], &read[3]).filter_map(
            |(longer, level, first, last)| {
                let axis = same_bits::axis_along(dim, [(&long, longer), (&short, level)])?;
                Some(spreads(level, first, axis, ends[0]) || spreads(level, last, axis, ends[1]))
            },
        );
        Ok(Some(sliced.reduce(|a, b| a || b).unwrap_or(true)))
    }

    /// Refuses an entry of `invariant` that is a named dimension which the function reduces over.
    fn check_entry(
        &mut self,
        target: &Target,
        case: &Case,
        progress: Progress,
    ) -> Result<(), Stop> {
        let (Some(entry), Some(Change::Count(dim @ Dim::Named(_)))) =
            (case.check.entry(), case.change())
        else {
            return Ok(());
        };
        let key = (target.name().to_owned(), entry);
        if self.unreduced.contains(&key) {
            return Ok(());
        }
        match self.reduces(target, case, dim, progress)? {
            Some(true) => {}
            known => {
                self.unreduced.extend(known.map(|_| key));
                return Ok(());
            }
        }
        let mut others: Vec<Entry> = Vec::new();
        for entry in target.nameable() {
            match case.change_of(entry) {
                Some(Change::Count(dim))
                    if self.reduces(target, case, dim, progress)? == Some(true) => {}
                _ => others.push(entry),
            }
        }
        Err(Stop::Misdescribed(format!(
            "`invariant` names `{entry}`, but the function reduces over that dimension: its results have no slices \
             along it, or one slice's values change the results of others. It can name {}",
            others.join(", ")
        )))
    }

    pub(super) fn run_pairs(
        &mut self,
        target: &Target,
        cases: &[Case],
        progress: Progress,
    ) -> Result<Vec<Outcome>, Stop> {
        let (device, memory_cap) = (&self.device, self.memory_cap);
        let lower = |case| lower_pair(target, device, memory_cap, case);
        let mut lowered: Vec<_> =
            cases.par_iter().with_min_len(PARALLEL_CASES).map(lower).collect();
        for (case, lowered) in cases.iter().zip(&mut lowered).filter(|_| target.is_named()) {
            let Ok((other, plans)) = lowered else { continue };
            let is_referred = !target.is_library() && target.reference().is_some();
            let sides =
                [(case, &plans[0]), (&*other, &plans[1])].into_iter().filter(|_| is_referred);
            let mut admitted = Vec::new();
            for (case, plan) in sides {
                let reduction = &target.reduction(&case.variant);
                let compared = Compared { case, plan, reduction, is_example: false };
                admitted.push(self.ask_reference(target, compared, &[], progress)?);
            }
            match admitted.into_iter().find(|it| it.verdict == Verdict::Unsupported) {
                Some(outside) => *lowered = Err(outside),
                None => self.check_entry(target, case, progress)?,
            }
        }

        // The first launches of the other cases all come first, so that each pair has other work
        // between its two, and meets other caches. Repeats follow each other closely.
        let (mut jobs, mut later, mut places) = (Vec::new(), Vec::new(), Vec::new());
        for (owner, (case, lowered)) in cases.iter().zip(&lowered).enumerate() {
            places.push((jobs.len(), later.len()));
            let Ok((other, plans)) = lowered else { continue };
            let both =
                [Job { owner, case, plan: &plans[0] }, Job { owner, case: other, plan: &plans[1] }];
            let count = if case.is_pair() { 2 * case.repeats as usize - 1 } else { 1 };
            jobs.extend(case.is_pair().then_some(both[1]));
            later.extend(both.into_iter().cycle().take(count));
        }
        let firsts = jobs.len();
        jobs.append(&mut later);
        let read = self.read(target, &jobs, progress)?;

        let launched = |job: usize| {
            let Job { case, plan, .. } = jobs[job];
            read[job].as_ref().map(|outputs| Launched { case, plan, outputs }).map_err(Clone::clone)
        };
        let device = &self.device;
        let outcome = |number: usize| {
            let (case, (first, own)) = (&cases[number], places[number]);
            lowered[number].as_ref().map_err(Clone::clone)?;
            let (reduction, own) = (target.reduction(&case.variant), firsts + own);
            if let Check::Read { line } = case.check {
                let actual = same_bits::total(&reduction, launched(own)?, line);
                return Ok(Outcome { actual, ..Outcome::of(Verdict::Pass) });
            }
            let repeat = |turn: usize| {
                let other = if turn == 0 { first } else { own + 2 * turn - 1 };
                Ok(same_bits::judge(&reduction, [launched(own + 2 * turn)?, launched(other)?]))
            };
            let repeats =
                (0..case.repeats as usize).map(|turn| repeat(turn).unwrap_or_else(|it| it));
            Ok(excuse(target, device, case, worst(repeats)))
        };
        let numbers = (0..cases.len()).into_par_iter().with_min_len(PARALLEL_CASES);
        Ok(numbers.map(|number| outcome(number).unwrap_or_else(|it| it)).collect())
    }
}

/// The other case of a pair, or the case itself if it has none, and the plans of both.
fn lower_pair(
    target: &Target,
    device: &Device,
    memory_cap: u64,
    case: &Case,
) -> Result<(Case, [Plan; 2]), Outcome> {
    let own = plan(target, device, memory_cap, case)?;
    let other = case.other().unwrap_or_else(|| case.clone());
    let its = target.plan_alone(&other, device)?;
    Ok((other, [own, its]))
}
