//! Shrinks a confirmed failure on its device, to a case that also fails in a fresh worker.

use std::time::Instant;

use super::confirm::{Confirmed, Retrial};
use super::study::{Study, with_repeats};
use crate::model::case::Case;
use crate::triage::explain::Experiment;
use crate::triage::shrink::{shrink, shrink_input};

/// How candidates are tried while a case is shrunk.
#[derive(Clone, Copy, PartialEq)]
struct Manner {
    /// How many of its repeats must fail.
    hits: u32,
    /// Whether only the likeliest inputs are tried.
    frugal: bool,
    /// Whether it must then fail alone in a fresh worker too.
    wary: bool,
}

impl Study<'_> {
    /// The number of the first of these cases that shows the fault as the manner demands.
    fn first_to_show(
        &mut self,
        fault: &Confirmed,
        cases: &[Case],
        manner: Manner,
    ) -> Option<usize> {
        let (mutator, known) = (self.mutator, self.known);
        let open = |case: &Case| {
            !known
                .iter()
                .any(|cause| cause.claims(mutator.target, mutator.device, case, &fault.outcome))
        };
        let (places, cases): (Vec<usize>, Vec<Case>) =
            cases.iter().cloned().enumerate().filter(|(_, case)| open(case)).unzip();
        let shows = |trial: &Experiment| trial.shows && trial.outcome.hits >= manner.hits;
        // Where each failure costs a worker, nothing is run after the first.
        let length = if self.is_costly(fault) { 1 } else { cases.len().max(1) };
        for (start, chunk) in (0..).step_by(length).zip(cases.chunks(length)) {
            let Some(found) = self.trials(fault, chunk)?.iter().position(shows) else { continue };
            if manner.wary {
                self.runner.renew();
                self.trials(fault, &chunk[found..=found])?.pop().filter(shows)?;
            }
            return Some(places[start + found]);
        }
        None
    }

    /// The simplest case that was found to fail as `start` does.
    fn shrunk(&mut self, fault: &Confirmed, start: &Case, manner: Manner) -> Case {
        let (mutator, job) = (self.mutator, self.job);
        self.start_clock();
        let test = &mut |cases: &[Case]| self.first_to_show(fault, cases, manner);
        let least = shrink(mutator, &job.settings.space, start, manner.frugal, test);
        if manner.frugal || self.runner.cutoff.is_some_and(|cutoff| Instant::now() < cutoff) {
            return least;
        }
        // An input that is left as it was would be taken for one that the fault needs.
        self.runner.cutoff = Some(Instant::now() + self.budget / 3);
        shrink_input(mutator, &least, &mut |cases| self.first_to_show(fault, cases, manner))
    }

    /// Shrinks a failure, and confirms the result anew, since the experiments' worker was not fresh.
    pub(super) fn least(&mut self, first: &Confirmed, frugal: bool) -> Option<Confirmed> {
        let history =
            if first.before.is_empty() { std::slice::from_ref(&first.case) } else { &first.before };
        let start = with_repeats(first);
        let usual = Manner { hits: start.repeats.min(3), frugal, wary: false };
        // What did not show again may have failed by chance, or for what earlier cases left behind.
        let repeated = Case { repeats: start.repeats.max(8) * 2, ..start.clone() };
        let mut ways =
            vec![(&start, usual), (&repeated, Manner { hits: 6, frugal: true, ..usual })];
        ways.extend((!frugal).then_some((&start, Manner { wary: true, ..usual })));
        for (start, manner) in ways {
            let least = self.shrunk(first, start, manner);
            if least == *start {
                if manner == usual {
                    return None;
                }
                continue;
            }
            // A race that shrinks to where it hardly ever shows makes a poor reproducer.
            let often = |fault: &Confirmed| {
                fault.hits * 10 >= fault.tries
                    || fault.hits * first.tries * 4 >= first.hits * fault.tries
            };
            match self.confirm(&least, &first.outcome, history).ok()? {
                Retrial::Confirmed(fault)
                    if often(&fault) && (fault.before.is_empty() || !first.before.is_empty()) =>
                {
                    return Some(*fault);
                }
                _ if self.is_costly(first) => return None,
                _ => {}
            }
        }
        None
    }
}
