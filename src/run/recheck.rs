//! Runs a baseline's findings again, and hands the open ones to triage.

use std::fs;
use std::sync::atomic::Ordering;

use anyhow::Result;

use super::{Event, Job, Shared};
use crate::model::case::Case;
use crate::model::device::Device;
use crate::model::finding::{Finding, Status};
use crate::model::outcome::{Outcome, Reason, Verdict};
use crate::repro;
use crate::spec::Target;
use crate::store::Recheck;
use crate::triage::cause::Cause;
use crate::worker::Watchdog;

/// The passes that a crash or hang which came and went needs, at most, to be called fixed.
const MAX_TRIES: u32 = 30;

/// A finding's cases as today's target takes them, unless it no longer can.
fn sequence(finding: &Finding, target: &Target) -> Result<Vec<Case>, String> {
    let fit = |case: &Case| {
        let mut case = case.clone();
        target.complete(&mut case.variant)?;
        let (element, op) = (case.variant.element, case.variant.op);
        let missing = || format!("the target no longer has {element} {op}");
        target.find_reduction(element, op).ok_or_else(missing)?;
        Ok(case)
    };
    finding.before.iter().chain([&finding.case]).map(fit).collect()
}

impl Job {
    pub(super) fn target_named(&self, name: &str) -> Option<usize> {
        self.targets.iter().position(|target| target.name() == name)
    }

    /// Runs a finding's case in a fresh worker.
    fn rerun(&self, finding: &Finding, device: &Device) -> Result<Outcome, String> {
        let target = self.target_named(&finding.target).ok_or("its target is not in this run")?;
        let cases = sequence(finding, &self.targets[target])?;
        if finding.sanitizer.is_some() && !self.settings.space.sanitize {
            return Err("it needs --sanitize".into());
        }
        let mut runner = self.runner(device);
        runner.watchdog.base = 2 * Watchdog::BASE;
        let mut outcomes = runner.run(target, &cases).map_err(|halt| halt.to_string())?;
        Ok(outcomes.pop().expect("an outcome for each case"))
    }

    /// An error says why there is no answer.
    fn recheck(&self, finding: &Finding) -> Result<Recheck, String> {
        let Some(device) = self.devices.iter().find(|device| device.id == finding.device) else {
            return Ok(Recheck::MissingDevice);
        };
        // A wrong result that comes and goes has its repeats in its case.
        let tries = match finding.is_intermittent() && finding.case.repeats == 1 {
            true => (finding.tries.saturating_mul(6) / finding.hits.max(1)).min(MAX_TRIES),
            false => 1,
        };
        for _ in 0..tries {
            let outcome = match &finding.probed {
                Some(tried) => self.retry(finding, tried.trial, device)?,
                None => self.rerun(finding, device)?,
            };
            match outcome {
                outcome if outcome.verdict == Verdict::Pass => {}
                outcome if outcome.fails_like(&finding.outcome) => return Ok(Recheck::Failed),
                outcome if outcome.reason() == Some(Reason::OutsideRequire) => {
                    return Ok(Recheck::RuledOut);
                }
                outcome => return Err(format!("its case now gives {}", outcome.label())),
            }
        }
        Ok(Recheck::Passed)
    }
}

impl Shared<'_> {
    /// Settles the findings that await it, and lets the open ones explain the failures to come.
    pub(super) fn recall(&self) -> Result<()> {
        let (job, findings) = (self.job, self.recorder().record.findings.clone());
        for mut finding in findings {
            if self.recorder().record.watch.rechecks.get(&finding.id) == Some(&Recheck::Pending) {
                (self.events)(Event::Studying(format!("the baseline's {}", finding.title())));
                let recheck = job.recheck(&finding).unwrap_or_else(Recheck::Unsettled);
                if job.stop.load(Ordering::Relaxed) {
                    return Ok(());
                }
                self.settle(&mut finding, recheck)?;
            }
            let device = job.devices.iter().find(|device| device.id == finding.device);
            // One with no failure yet is published at its first, which needs its device.
            if let Some(number) = job.target_named(&finding.target)
                && (finding.failures > 0 || device.is_some())
                && finding.status != Status::Fixed
                && self.recorder().record.watch.rechecks.get(&finding.id)
                    != Some(&Recheck::RuledOut)
                && sequence(&finding, &job.targets[number]).is_ok()
            {
                let cause = Cause::stored(finding, &job.targets[number], device);
                self.triages[number].lock().expect("no panic while locked").causes.push(cause);
            }
        }
        Ok(())
    }

    fn settle(&self, finding: &mut Finding, recheck: Recheck) -> Result<()> {
        let (job, mut recorder) = (self.job, self.recorder());
        if let Some(number) = job.target_named(&finding.target)
            && let Some(device) = job.devices.iter().find(|device| device.id == finding.device)
            && let Ok(mut cases) = sequence(finding, &job.targets[number])
            && recheck != Recheck::RuledOut
        {
            finding.case = cases.pop().expect("the finding's own case");
            finding.before = cases;
            let folder = recorder.folder.path().join("findings").join(&finding.id);
            fs::create_dir_all(&folder)?;
            if let Err(error) = repro::write(&folder, &job.targets[number], device, finding) {
                recorder.record.note(format!("{} has no reproducer: {error:#}", finding.id));
            }
        }
        if let (Some(tried), Some(device)) =
            (&finding.probed, recorder.record.device(&finding.device))
            && tried.trial.check().is_ok()
        {
            let folder = recorder.folder.path().join("findings").join(&finding.id);
            fs::create_dir_all(&folder)?;
            repro::write_trial(&folder, device, tried.trial, finding)?;
        }
        if recheck == Recheck::Passed {
            finding.status = Status::Fixed;
        }
        recorder.record.watch.rechecks.insert(finding.id.clone(), recheck);
        let stored = recorder.record.findings.iter_mut().find(|f| f.id == finding.id);
        stored.into_iter().for_each(|stored| stored.clone_from(finding));
        recorder.save()
    }
}
