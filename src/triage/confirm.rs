//! Tries a failure again alone, in a fresh worker, and measures how often it shows.

use std::time::{Duration, Instant};

use crate::model::case::Case;
use crate::model::outcome::{Outcome, Verdict};
use crate::triage::shrink::shrink_sequence;
use crate::worker::{Halt, Runner};

/// The time for cutting down the cases that a failure needs before it.
const SEQUENCE_BUDGET: Duration = Duration::from_secs(15);

#[derive(Clone, Debug)]
pub struct Confirmed {
    pub case: Case,
    pub before: Vec<Case>,
    pub outcome: Outcome,
    pub hits: u32,
    pub tries: u32,
}

pub enum Retrial {
    Confirmed(Box<Confirmed>),
    /// It never failed that way again. This is how it ended alone, and how often it was tried.
    Cleared(Outcome, u32),
}

/// `case` failed as `seen`, after `history`. `seconds` is what one run of it is thought to take.
pub fn confirm(
    runner: &mut Runner,
    target: usize,
    case: &Case,
    seen: &Outcome,
    history: &[Case],
    seconds: f64,
) -> Result<Retrial, Halt> {
    let case = Case { repeats: 1, ..case.clone() };
    let confirmed = |before, outcome, hits, tries| {
        let outcome = Outcome { hits: 1, ..outcome };
        Ok(Retrial::Confirmed(
            Confirmed { case: case.clone(), before, outcome, hits, tries }.into(),
        ))
    };
    let run = |runner: &mut Runner, repeats| {
        Ok::<_, Halt>(runner.run(target, &[Case { repeats, ..case.clone() }])?.remove(0))
    };
    runner.renew();
    let alone = run(runner, 1)?;
    let (mut hits, mut tries) = (u32::from(alone.fails_like(seen)), 1);
    let mut shown = (hits > 0).then(|| alone.clone());

    if matches!(seen.verdict, Verdict::Mismatch | Verdict::Overrun) && runner.tools.is_empty() {
        // A rare fault gets a second, longer look.
        for (budget, most) in [(0.1, 200), (2.0, 20_000)] {
            let repeats = ((budget / seconds) as u32).clamp(2, most);
            let outcome = run(runner, repeats)?;
            if outcome.fails_like(seen) {
                if hits == 0 && tries == 1 && outcome.hits == repeats && repeats >= 20 {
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
    } else if seen.verdict != Verdict::Hang || hits == 0 {
        while tries < if hits == 0 { 5 } else { 3 } && (seen.verdict != Verdict::Hang || tries < 2)
        {
            let outcome = run(runner, 1)?;
            hits += u32::from(outcome.fails_like(seen));
            shown = shown.or(outcome.fails_like(seen).then_some(outcome));
            tries += 1;
        }
    }
    if let Some(outcome) = shown {
        return confirmed(Vec::new(), outcome, hits, tries);
    }

    let end = Instant::now() + SEQUENCE_BUDGET;
    let mut after = |before: &[Case]| {
        runner.renew();
        let outcomes = runner.run(target, &[before, std::slice::from_ref(&case)].concat());
        outcomes.ok()?.pop().filter(|outcome| outcome.fails_like(seen))
    };
    if history.is_empty() || after(history).is_none() {
        return Ok(Retrial::Cleared(alone, tries));
    }
    let before = shrink_sequence(history.to_vec(), &mut |before| {
        Instant::now() < end && after(before).is_some()
    });
    let outcomes: Vec<Outcome> = (0..3).filter_map(|_| after(&before)).collect();
    match outcomes.first() {
        Some(outcome) => confirmed(before, outcome.clone(), outcomes.len() as u32, 3),
        None => Ok(Retrial::Cleared(alone, tries)),
    }
}
