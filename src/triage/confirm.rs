//! Tries a failure again alone, in a fresh worker, and measures how often it shows.

use anyhow::Result;

use super::budget::Budgeted;
use super::executor::{Executor, Timeout};
use super::shrink::shrink_sequence;
use crate::model::case::Case;
use crate::model::outcome::{Outcome, Reason, Verdict};

/// The modelled seconds for cutting down the cases that a failure needs before it.
const SEQUENCE_SECONDS: f64 = 15.0;

#[derive(Clone, Debug)]
pub struct Confirmed {
    pub case: Case,
    pub before: Vec<Case>,
    pub outcome: Outcome,
    pub hits: u32,
    pub tries: u32,
}

impl Confirmed {
    /// The case, repeated often enough that an intermittent fault is all but sure to show.
    pub(super) fn repeated(&self) -> Case {
        let by_chance = self.hits < self.tries && self.outcome.verdict.is_about_results();
        let repeats = if by_chance { (6 * self.tries / self.hits).min(5000) } else { 1 };
        Case { repeats, ..self.case.clone() }
    }
}

pub enum Confirmation {
    Confirmed(Box<Confirmed>),
    /// It never failed that way again. This is how it ended alone, and how often it was tried.
    Cleared(Outcome, u32),
}

/// A case of more elements than this may outlast the watchdog only for being slow.
const MAY_BE_SLOW: u64 = 1 << 16;

fn too_slow() -> Confirmation {
    let slow = "the kernel is too slow for the watchdog at this size; raise --timeout";
    Confirmation::Cleared(
        Outcome::because(Verdict::Inconclusive, slow).with_reason(Reason::SlowKernel),
        0,
    )
}

/// Takes a hang as it was seen, without running its case again.
pub fn accept_hang<E: Executor>(
    worker: &mut Budgeted<E>,
    case: &Case,
    seen: &Outcome,
) -> Result<Confirmation> {
    if case.shape.bulk() > MAY_BE_SLOW && worker.executor.is_slow(case)? {
        return Ok(too_slow());
    }
    let case = Case { repeats: 1, ..case.clone() };
    Ok(Confirmation::Confirmed(
        Confirmed { case, before: Vec::new(), outcome: seen.clone(), hits: 1, tries: 1 }.into(),
    ))
}

/// `case` failed as `seen`, after `history`.
pub fn confirm<E: Executor>(
    worker: &mut Budgeted<E>,
    case: &Case,
    seen: &Outcome,
    history: &[Case],
) -> Result<Confirmation> {
    if seen.verdict == Verdict::Hang && worker.executor.is_slow(case)? {
        return Ok(too_slow());
    }
    let case = Case { repeats: 1, ..case.clone() };
    let confirmed = |before, outcome, hits, tries| {
        let outcome = Outcome { hits: 1, ..outcome };
        let confirmed = Confirmed { case: case.clone(), before, outcome, hits, tries };
        Ok(Confirmation::Confirmed(confirmed.into()))
    };
    let run = |worker: &mut Budgeted<E>, before: &[Case], repeats| {
        let cases = [before, &[Case { repeats, ..case.clone() }]].concat();
        anyhow::Ok(worker.run_with(&cases, Some(Timeout::Long))?.remove(before.len()))
    };
    worker.allow(f64::INFINITY);
    worker.restart();
    let alone = run(worker, &[], 1)?;
    let (mut hits, mut tries) = (u32::from(alone.fails_like(seen)), 1);
    let mut shown = (hits > 0).then(|| alone.clone());

    if seen.verdict.is_about_results() && worker.executor.sanitizer().is_none() {
        // The first run also started the worker, so a second one tells whether the function is slow.
        if worker.slow_call().is_some() {
            run(worker, &[], 1)?;
        }
        let seconds =
            worker.mutator.seconds(&case).unwrap_or(1.0) + worker.slow_call().unwrap_or(0.0);
        // A rare fault gets a second, longer look.
        for (budget, most) in [(0.1, 200), (2.0, 20_000)] {
            let repeats = ((budget / seconds) as u32).clamp(2, most);
            let outcome = run(worker, &[], repeats)?;
            if outcome.fails_like(seen) {
                if hits == 0
                    && tries == 1
                    && outcome.hits == repeats
                    && repeats >= 20
                    && !case.is_pair()
                {
                    // The first launch in a process is right, and leaves behind what spoils the rest.
                    return confirmed(vec![case.clone()], outcome, repeats, repeats);
                }
                hits += outcome.hits;
                shown.get_or_insert(outcome);
            }
            tries += repeats;
            if hits > 0 {
                break;
            }
        }
    } else {
        let wanted = |hits| match (seen.verdict, hits) {
            (Verdict::Hang, 0) => 2,
            (Verdict::Hang, _) => 1,
            (_, 0) => 5,
            _ => 3,
        };
        while tries < wanted(hits) {
            let outcome = run(worker, &[], 1)?;
            hits += u32::from(outcome.fails_like(seen));
            shown = shown.or(outcome.fails_like(seen).then_some(outcome));
            tries += 1;
        }
    }
    if let Some(outcome) = shown {
        return confirmed(Vec::new(), outcome, hits, tries);
    }

    let after = |worker: &mut Budgeted<E>, before: &[Case]| {
        worker.restart();
        run(worker, before, 1).ok().filter(|outcome| outcome.fails_like(seen))
    };
    if history.is_empty() || after(worker, history).is_none() {
        return Ok(Confirmation::Cleared(alone, tries));
    }
    worker.allow(SEQUENCE_SECONDS);
    let before = shrink_sequence(history.to_vec(), &mut |before| after(worker, before).is_some());
    worker.allow(f64::INFINITY);
    let outcomes: Vec<Outcome> = (0..3).filter_map(|_| after(worker, &before)).collect();
    match outcomes.first() {
        Some(outcome) => confirmed(before, outcome.clone(), outcomes.len() as u32, 3),
        None => Ok(Confirmation::Cleared(alone, tries)),
    }
}
