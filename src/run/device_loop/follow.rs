//! Runs the cases that follow from the paths which a round has taken.

use itertools::Itertools;

use super::DeviceLoop;
use crate::generate::{Round, Tracer};
use crate::model::case::Case;
use crate::model::outcome::{Outcome, Verdict};
use crate::model::trace::Trace;
use crate::store::Work;
use crate::worker::Halt;

/// The cases that were added to a round, and why no more could be.
#[derive(Default)]
pub(super) struct Followed {
    pub cases: Vec<Case>,
    pub outcomes: Vec<Option<Outcome>>,
    pub halt: Option<Halt>,
}

struct Running<'a, 'b> {
    owner: &'a mut DeviceLoop<'b>,
    target: usize,
    added: Followed,
}

impl Running<'_, '_> {
    fn add(&mut self, cases: Vec<Case>, is_new: bool) -> Option<Vec<Option<Trace>>> {
        let mut outcomes = vec![None; cases.len()];
        self.added.halt = self.owner.run(self.target, &cases, &mut outcomes).err();
        let traces =
            outcomes.iter_mut().map(|it| it.as_mut()?.trouble.as_mut()?.trace.take()).collect();
        let fails =
            |outcome: &Option<Outcome>| outcome.as_ref().is_some_and(|it| it.verdict.is_finding());
        let goes_on = self.added.halt.is_none() && !outcomes.iter().any(fails);
        for (case, outcome) in cases.into_iter().zip(outcomes).filter(|it| is_new || fails(&it.1)) {
            self.added.cases.push(case);
            self.added.outcomes.push(outcome);
        }
        goes_on.then_some(traces)
    }
}

impl Tracer for Running<'_, '_> {
    fn trace(&mut self, cases: Vec<Case>, is_new: bool) -> Option<Vec<Option<Trace>>> {
        self.owner.runner.traces = true;
        let traces = self.add(cases, is_new);
        self.owner.runner.traces = false;
        traces
    }

    fn run(&mut self, cases: Vec<Case>) -> Option<()> {
        self.add(cases, true).map(drop)
    }
}

impl DeviceLoop<'_> {
    /// A count of cases must give the same ones in shards and after a resume, so it is never added to.
    pub(super) fn follow(
        &mut self,
        round: &Round,
        cases: &[Case],
        outcomes: &[Option<Outcome>],
    ) -> Followed {
        let (job, target) = (self.shared.job, &self.shared.job.targets[round.target]);
        let is_over = self.time_left().is_some_and(|left| left.is_zero());
        let state = self.states.entry(round.target).or_default();
        let is_traceable =
            target.is_python() || self.device.interprets_ptx() && !target.is_built_in();
        let is_late = round.owed && self.drawn || state.pace.is_slow() || is_over;
        let is_search = job.work == Work::Search
            && job.settings.cases.is_none()
            && !job.settings.space.sanitize;
        let outcomes = || outcomes.iter().flatten();
        if !is_traceable || !is_search || is_late || outcomes().any(|it| it.verdict.is_finding()) {
            return Followed::default();
        }
        let passed = cases.iter().zip(outcomes()).filter(|it| it.1.verdict == Verdict::Pass);
        let passed = passed.map(|it| it.0).collect_vec();
        // Each adapter tells of its own lines.
        let mut lines = outcomes().flat_map(|it| &it.trouble).flat_map(|it| &it.lines);
        let has_new_lines = lines
            .any(|line| self.shared.recorder().record.claim.is_newly_reached(target.name(), line));
        let (mut paths, mutator) =
            (std::mem::take(&mut state.paths), job.mutator(round.target, self.device));
        let (mut running, before) = (
            Running { owner: self, target: round.target, added: Followed::default() },
            paths.kept().count(),
        );
        paths.follow(
            (mutator, &job.settings.space),
            (&passed, round.seconds),
            has_new_lines,
            &mut running,
        );
        let added = running.added;
        if paths.kept().count() > before {
            self.shared
                .recorder()
                .record
                .tracking
                .keep_paths(target.name(), paths.kept().skip(before));
        }
        self.states.entry(round.target).or_default().paths = paths;
        added
    }
}
