//! Shrinks a confirmed failure on its device, to a case that also fails in a fresh worker.

use super::confirm::{Confirmation, Confirmed, confirm};
use super::executor::Executor;
use super::explain::Experiment;
use super::shrink::Shrinker;
use super::study::Study;
use crate::generate::Space;
use crate::model::case::Case;
use crate::model::outcome::Verdict;

/// The modelled seconds for shrinking. The id depends on where shrinking ends, so nothing varies them.
const SHRINK_SECONDS: f64 = 12.0;
/// Each step to a simpler generated kernel costs a build.
const KERNEL_SECONDS: f64 = 36.0;

/// How candidates are tried while a case is shrunk.
#[derive(Clone, Copy)]
struct Strategy<'a> {
    fault: &'a Confirmed,
    /// How often each is launched.
    repeats: u32,
    /// How many of its repeats must fail.
    hits: u32,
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
        let shows = |tried: &Experiment| tried.shows && tried.outcome.hits >= strategy.hits;
        // Where each failure costs a worker, nothing is run after the first.
        let length = if self.is_costly(fault) { 1 } else { cases.len().max(1) };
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
        if few_runs || !self.worker.is_spent() {
            return smallest;
        }
        // An input that is left as it was would be taken for one that the fault needs.
        self.worker.allow(SHRINK_SECONDS / 3.0);
        let test = &mut |cases: &[Case]| self.first_to_show(cases, strategy);
        Shrinker::new(mutator, &smallest, false, test).shrink_input()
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
        let usual =
            Strategy { fault: first, repeats, hits: repeats.min(3), few_runs, fresh_worker: false };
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
