//! Runs a baseline's findings again, and hands the open ones to triage.

use anyhow::Result;

use super::failures::Triage;
use super::job::Job;
use super::probe_loop;
use super::rounds::fit;
use super::shared::{Event, Shared};
use crate::model::device::Device;
use crate::model::finding::{Finding, Status, Test};
use crate::model::outcome::{Outcome, Reason, Verdict};
use crate::store::Recheck;
use crate::worker::Watchdog;

/// A crash or hang that came and went must pass at most this often to be called fixed.
const MAX_TRIES: u32 = 30;

/// Runs again each finding that still waits for that. Gives each target's triage, with its open findings.
pub fn settle_all(shared: &Shared) -> Result<Vec<Triage>> {
    let (job, findings) = (shared.job, shared.recorder().record.findings.clone());
    let mut triages: Vec<Triage> = job.targets.iter().map(|_| Triage::default()).collect();
    let state = |id: &str| shared.recorder().record.tracking.rechecks.get(id).cloned();
    for mut finding in findings {
        let fitted = with_todays_target(job, &finding);
        if state(&finding.id) == Some(Recheck::Pending) {
            (shared.events)(Event::Studying(format!("the baseline's {}", finding.title())));
            let recheck = fitted.clone().and_then(|fitted| recheck(job, &fitted));
            let recheck = recheck.unwrap_or_else(Recheck::Unsettled);
            if job.is_stopped() {
                break;
            }
            if let Ok(fitted) = &fitted
                && !matches!(recheck, Recheck::RuledOut | Recheck::MissingDevice)
            {
                finding.clone_from(fitted);
                if let Err(error) = shared.write_reproducer(&finding) {
                    shared.note(format!("{} has no reproducer: {error:#}", finding.id));
                }
            }
            if recheck == Recheck::Passed {
                finding.status = Status::Fixed;
            }
            let mut recorder = shared.recorder();
            recorder.record.tracking.rechecks.insert(finding.id.clone(), recheck);
            let stored = recorder.record.findings.iter_mut().find(|it| it.id == finding.id);
            stored.into_iter().for_each(|stored| stored.clone_from(&finding));
            recorder.save()?;
        }
        let device = job.device(&finding.device);
        // One with no failure yet is published at its first, which needs its device.
        if let Some(number) = job.target_named(&finding.target)
            && (finding.failures > 0 || device.is_some())
            && finding.status != Status::Fixed
            && state(&finding.id) != Some(Recheck::RuledOut)
            && fitted.is_ok()
        {
            triages[number].recall(finding, &job.targets[number], device);
        }
    }
    Ok(triages)
}

/// A finding with its cases as today's target takes them, unless it no longer can.
fn with_todays_target(job: &Job, finding: &Finding) -> Result<Finding, String> {
    let mut finding = finding.clone();
    if let Test::Reduction(case) = &mut finding.test {
        let target = job.target_named(&finding.target).ok_or("its target is not in this run")?;
        fit(&job.targets[target], case, &mut finding.before)?;
    }
    Ok(finding)
}

/// An error says why there is no answer.
fn recheck(job: &Job, finding: &Finding) -> Result<Recheck, String> {
    let Some(device) = job.device(&finding.device) else { return Ok(Recheck::MissingDevice) };
    // A wrong result that comes and goes has its repeats in its case.
    let tries = match finding.test.case().is_none_or(|case| case.repeats == 1) {
        true if finding.is_intermittent() => finding.tries.saturating_mul(6) / finding.hits.max(1),
        _ => 1,
    };
    for _ in 0..tries.min(MAX_TRIES) {
        match rerun(job, finding, device)? {
            outcome if outcome.verdict == Verdict::Pass => {}
            outcome if outcome.fails_like(&finding.outcome) => return Ok(Recheck::Failed),
            it if it.reason() == Some(Reason::OutsideRequire) => return Ok(Recheck::RuledOut),
            outcome => return Err(format!("its case now gives {}", outcome.label())),
        }
    }
    Ok(Recheck::Passed)
}

/// Runs a finding's test in a fresh worker.
fn rerun(job: &Job, finding: &Finding, device: &Device) -> Result<Outcome, String> {
    let case = match &finding.test {
        Test::Probe(trial) => return probe_loop::rerun(job, *trial, finding.verdict(), device),
        Test::Reduction(case) => case.clone(),
    };
    if finding.sanitizer.is_some() && !job.settings.space.sanitize && !job.only_watches(device) {
        return Err("it needs --sanitize".into());
    }
    if finding.verdict() == Verdict::Hang && job.avoids_hangs(device) {
        return Err("a hang on a GPU needs --risk-hangs".into());
    }
    let target = job.target_named(&finding.target).expect("its cases fit a target");
    let mut runner = job.runner(device);
    runner.watchdog.base = 2 * Watchdog::BASE;
    let outcomes = runner.run(target, &[&finding.before[..], &[case]].concat());
    Ok(outcomes.map_err(|halt| halt.to_string())?.pop().expect("an outcome for each case"))
}
