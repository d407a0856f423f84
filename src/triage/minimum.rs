//! Shrinks a confirmed failure on its device, to a case that also fails in a fresh worker.

use itertools::chain;

use super::confirm::{Confirmation, Confirmed, confirm};
use super::executor::Executor;
use super::explain::{Experiment, number};
use super::shrink::Shrinker;
use super::study::Study;
use crate::generate::Space;
use crate::model::case::Case;
use crate::model::outcome::{Outcome, Verdict};
use crate::model::shape::Dim;

/// The modelled seconds for shrinking. The id depends on where shrinking ends, so nothing varies them.
const SHRINK_SECONDS: f64 = 12.0;
/// Each step to a simpler generated kernel costs a build.
const KERNEL_SECONDS: f64 = 36.0;
/// The modelled seconds for finding a case whose error is plain, and again for shrinking that.
const CLARIFY_SECONDS: f64 = 3.0;
/// A relative error of this much is not taken for rounding, in any type.
const PLAIN_ERROR: f64 = 0.1;

/// How far a wrong result is off, as a share of the larger of it and the right one.
pub(super) fn error(outcome: &Outcome) -> f64 {
    let Some((expected, actual)) = number(&outcome.expected).zip(number(&outcome.actual)) else {
        return 1.0;
    };
    // NaN, which an infinity gives too, loses to the 1.
    ((expected - actual).abs() / expected.abs().max(actual.abs())).min(1.0)
}

/// How candidates are tried while a case is shrunk.
#[derive(Clone, Copy)]
struct Strategy<'a> {
    fault: &'a Confirmed,
    /// How often each is launched.
    repeats: u32,
    /// How many of its repeats must fail.
    hits: u32,
    /// By how much it must fail, as [`error`] measures that.
    error: f64,
    /// Whether only the likeliest inputs are tried.
    few_runs: bool,
    /// Whether it must then fail alone in a fresh worker too.
    fresh_worker: bool,
}

impl<E: Executor> Study<'_, E> {
    /// The number of the first of these cases that shows the fault as the strategy demands.
    fn first_to_show(&mut self, cases: &[Case], strategy: Strategy) -> Option<usize> {
        let fault = strategy.fault;
        let spoiled = self.spoiled(fault);
        let (places, cases): (Vec<usize>, Vec<Case>) =
            cases.iter().cloned().enumerate().filter(|(_, case)| !spoiled(case)).unzip();
        let shows = |tried: &Experiment| {
            tried.shows
                && tried.outcome.hits >= strategy.hits
                && error(&tried.outcome) >= strategy.error
        };
        // If each failure kills its worker, or each call is slow, nothing is run after the first.
        let length = if self.is_costly(fault) || self.worker.slow_call().is_some() {
            1
        } else {
            cases.len().max(1)
        };
        for (start, chunk) in (0..).step_by(length).zip(cases.chunks(length)) {
            let Some(found) = self.experiments(fault, chunk)?.iter().position(shows) else {
                continue;
            };
            if strategy.fresh_worker {
                self.worker.restart();
                // What only outlasted the short timeout must now outlast the normal one.
                self.worker.hangs = false;
                if !self.experiments(fault, &chunk[found..=found])?.iter().any(shows) {
                    continue;
                }
            }
            return Some(places[start + found]);
        }
        None
    }

    /// The simplest case that was found to fail as `start` does.
    fn shrunk(&mut self, start: &Case, space: &Space, strategy: Strategy) -> Case {
        let (mutator, few_runs) = (self.worker.mutator, strategy.few_runs);
        // Each step to a smaller hang then waits for the normal timeout.
        let seconds = if mutator.target.generates() { KERNEL_SECONDS } else { SHRINK_SECONDS };
        self.worker.allow(seconds * if strategy.fresh_worker { 2.0 } else { 1.0 });
        let test = &mut |cases: &[Case]| self.first_to_show(cases, strategy);
        let smallest = Shrinker::new(mutator, start, few_runs, test).shrink(space);
        self.overdue = self.worker.is_overdue();
        if few_runs || !self.worker.is_spent() || self.is_out_of_time() {
            return smallest;
        }
        // An input that is left as it was would be taken for one that the fault needs.
        self.worker.allow(SHRINK_SECONDS / 3.0);
        let test = &mut |cases: &[Case]| self.first_to_show(cases, strategy);
        Shrinker::new(mutator, &smallest, false, test).shrink_input()
    }

    /// Under a tolerance, the smallest case that fails often does so only just, and looks like
    /// rounding. This gives the smallest whose error is plain, or else one whose error is far larger.
    pub(super) fn clarify(
        &mut self,
        smallest: &Confirmed,
        first: &Case,
        space: &Space,
    ) -> Option<Confirmed> {
        let (mutator, own, faint) = (self.worker.mutator, &smallest.case, error(&smallest.outcome));
        if !own.variant.op.is_fused()
            || smallest.outcome.verdict != Verdict::Mismatch
            || faint >= PLAIN_ERROR
        {
            return None;
        }
        self.worker.allow(CLARIFY_SECONDS);
        let longer = |times| match own.shape.named.iter().max_by_key(|it| it.1) {
            Some((name, value)) => {
                own.shape.with(Dim::Named(name), value * times).unwrap_or(own.shape)
            }
            None => own.shape.resized(own.shape.size * times, own.shape.wg),
        };
        let shapes = [1, 4, 16, 64].map(longer);
        let alike =
            |shape| chain(mutator.fitted(own, shape), mutator.varied(own, shape, 24)).collect();
        let mut best = (faint, own.clone());
        for cases in chain(shapes.into_iter().map(alike), [vec![first.clone()]]) {
            let Some(results) = self.experiments(smallest, &cases) else { break };
            let failures = results.iter().zip(cases).filter(|it| it.0.shows);
            let errors =
                failures.map(|(tried, case)| (error(&tried.outcome).min(PLAIN_ERROR), case));
            best = errors.fold(best, |best, next| if next.0 > best.0 { next } else { best });
            if best.0 == PLAIN_ERROR {
                break;
            }
        }
        let wanted = if best.0 == PLAIN_ERROR { PLAIN_ERROR } else { best.0 / 2.0 };
        if wanted < 2.0 * faint {
            return None;
        }
        let strategy = Strategy {
            fault: smallest,
            repeats: 1,
            hits: 1,
            error: wanted,
            few_runs: false,
            fresh_worker: false,
        };
        self.worker.allow(CLARIFY_SECONDS);
        let test = &mut |cases: &[Case]| self.first_to_show(cases, strategy);
        let clear = Shrinker::new(mutator, &best.1, false, test).shrink(space);
        match confirm(&mut self.worker, &clear, &smallest.outcome, &[]).ok()? {
            Confirmation::Confirmed(fault) => Some(*fault).filter(|it| it.hits == it.tries),
            Confirmation::Cleared(..) => None,
        }
    }

    /// Shrinks a failure, and confirms the result anew, since the experiments' worker was not fresh.
    pub(super) fn minimise(
        &mut self,
        first: &Confirmed,
        space: &Space,
        few_runs: bool,
    ) -> Option<Confirmed> {
        let history =
            if first.before.is_empty() { std::slice::from_ref(&first.case) } else { &first.before };
        let repeats = first.repeated().repeats;
        let usual = Strategy {
            fault: first,
            repeats,
            hits: repeats.min(3),
            error: 0.0,
            few_runs,
            fresh_worker: false,
        };
        let mut strategies = vec![usual];
        // What does not show again may have failed by chance.
        if !self.is_costly(first) {
            let repeats = repeats.max(8) * 2;
            strategies.push(Strategy { repeats, hits: 6, few_runs: true, ..usual });
        }
        // Or it failed for what earlier cases left behind, or timed out on a busy machine.
        if !few_runs || first.outcome.verdict == Verdict::Hang {
            strategies.push(Strategy { fresh_worker: true, ..usual });
        }
        for (attempt, strategy) in strategies.into_iter().enumerate() {
            let start = Case { repeats: strategy.repeats, ..first.case.clone() };
            let smallest = self.shrunk(&start, space, strategy);
            match attempt {
                _ if smallest != start => {}
                0 => return None,
                _ => continue,
            }
            // A race that shrinks to where it hardly ever shows makes a poor reproducer.
            let often = |fault: &Confirmed| {
                fault.hits * 10 >= fault.tries
                    || fault.hits * first.tries * 4 >= first.hits * fault.tries
            };
            if let Confirmation::Confirmed(fault) =
                confirm(&mut self.worker, &smallest, &first.outcome, history).ok()?
                && often(&fault)
                && (fault.before.is_empty() || !first.before.is_empty())
            {
                return Some(*fault);
            }
        }
        None
    }
}
