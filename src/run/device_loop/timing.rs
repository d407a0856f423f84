//! Keeps a device's rounds, and the studies of their failures, to the time that was given.

use std::time::{Duration, Instant};

use super::{DeviceLoop, TargetState};
use crate::generate::Round;
use crate::model::device::DeviceKind;
use crate::run::rounds::NumberedRound;

/// When time is up, a round may still take this long. Only one that may have hung gets longer.
pub(super) const GRACE: Duration = Duration::from_secs(4);
/// One that calls Python gets only this long.
const LEEWAY: Duration = Duration::from_millis(600);
/// When time is up and too little has been judged, a search goes on for this long at most, and for
/// this many calls of a slow function.
const OVERTIME: (Duration, f64) = (Duration::from_secs(30), 128.0);
/// The study of a function's failure ends this long after twice the search's time, but gets the second at least.
const STUDY: (Duration, Duration) = (Duration::from_secs(6), Duration::from_secs(3));
/// On a GPU it ends this much sooner, since a library takes that long to import, in a first check or a reproducer.
const IMPORT: Duration = Duration::from_secs(5);
/// On a GPU, a function's processes take about this long to start and to end. Up to a quarter of its
/// time is kept for that.
const OVERHEAD: Duration = Duration::from_millis(1400);

impl DeviceLoop<'_> {
    /// What is left of the search's time, if it has one.
    pub(super) fn time_left(&self) -> Option<Duration> {
        let (job, time) = (self.shared.job, self.shared.job.settings.time?);
        let is_function = matches!(&job.targets[..], [target] if target.is_users_function());
        let is_kept = is_function && self.device.kind == DeviceKind::Gpu;
        Some(time.saturating_sub(self.elapsed() + OVERHEAD.min(time / 4) * is_kept.into()))
    }

    pub(super) fn elapsed(&self) -> Duration {
        let earlier = Duration::try_from_secs_f64(self.resumed.seconds).unwrap_or_default();
        earlier + self.start.elapsed().saturating_sub(self.paused)
    }

    /// Whether there is time for a round. If so, sets how long the runner waits for it.
    pub(super) fn has_time(&mut self, round: &Round) -> bool {
        let (job, now) = (self.shared.job, Instant::now());
        let Some(left) = self.time_left() else { return true };
        let recorder = self.shared.recorder();
        let may_pass = !recorder.record.fails() && !job.only_watches(self.device);
        let gains =
            || job.schedule.shard.is_none() && recorder.record.claim.may_gain(&self.device.id);
        let is_timely = self.judged > 0 && !(left.is_zero() || round.owed && may_pass);
        self.runner.due =
            (is_timely && job.targets[round.target].calls_python()).then(|| now + left + LEEWAY);
        self.runner.keeps_late_failures = !job.only_watches(self.device);
        self.runner.cutoff = if round.owed && may_pass {
            None
        } else if !left.is_zero() {
            // The first cases are waited for, however slow the build.
            let grace = if job.only_watches(self.device) { Duration::ZERO } else { GRACE };
            (self.judged > 0 || grace.is_zero()).then(|| now + left + grace)
        } else {
            let call = self.states.values().map(|it| it.pace.call()).fold(0.0, f64::max);
            let overtime = OVERTIME.0 + Duration::from_secs_f64(OVERTIME.1 * call);
            let end = *self.overtime.get_or_insert(now + overtime);
            if now >= end || !may_pass || !gains() {
                self.cut = true;
                return false;
            }
            Some(end)
        };
        true
    }

    /// Leaves out the end of a round that calls Python, if that would take too long. Of an owed round
    /// only a slow function is spared anything, and only cases that a pass does not need.
    pub(super) fn fit_to_time(&self, next: &mut NumberedRound) {
        let (job, round) = (self.shared.job, &*next.round);
        let target = &job.targets[round.target];
        let is_new = !std::mem::replace(&mut next.paced, true);
        let left = self.time_left().filter(|_| is_new && next.drawn && target.calls_python());
        let Some((left, TargetState { pace, .. })) = left.zip(self.states.get(&round.target))
        else {
            return;
        };
        let count = round.cases.len();
        // Overtime has an end of its own.
        let left = if left.is_zero() { f64::INFINITY } else { left.as_secs_f64() };
        let cases = match (round.owed, pace.affords(count, round.seconds, left)) {
            (true, _) if pace.is_slow() => self.covering.essential(target, &round.cases),
            (false, fewer) if fewer < count => round.cases[..fewer].to_vec(),
            _ => return,
        };
        let seconds = round.seconds * cases.len() as f64 / count as f64;
        next.round = Round { cases, seconds, ..*round }.into();
    }

    /// When the study of a failure that is met now must end. That of a kernel or a built-in ends with
    /// its budget of modelled seconds, and so does every study of a campaign.
    pub(super) fn end_of_study(&self, target: usize) -> Option<Instant> {
        let (job, target) = (self.shared.job, &self.shared.job.targets[target]);
        let is_campaign = self.shared.recorder().record.tracking.campaign.is_some();
        let time = job.settings.time.filter(|_| target.is_users_function() && !is_campaign)?;
        let extra = STUDY.0 - IMPORT * (self.device.kind == DeviceKind::Gpu).into();
        Some(self.start.checked_add(time.checked_mul(2)? + extra)?.max(Instant::now() + STUDY.1))
    }
}
