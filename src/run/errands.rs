//! The probes that a job runs after its rounds, each on each device a step that is recorded whole.

use std::fs;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use itertools::iproduct;
use serde::{Deserialize, Serialize};
use serde_with::{DisplayFromStr, serde_as};

use super::{Event, Job, ProbeJob, ProbeWork, Shared};
use crate::model::api::Api;
use crate::model::device::{Device, DeviceKind};
use crate::model::finding::Finding;
use crate::model::outcome::{Outcome, Verdict};
use crate::model::trial::{Probe, Trial};
use crate::probe::{Bounds, Choice, Order};
use crate::store::{self, Folder};
use crate::worker::Prober;

/// Where, in the output folder, a step works until it is whole.
const WORKPLACE: &str = "probing";

#[serde_as]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Errands {
    pub trials: Vec<Trial>,
    #[serde_as(as = "Vec<DisplayFromStr>")]
    pub probes: Vec<Probe>,
    pub choice: Choice,
    /// For each probe on each device.
    pub time: Option<Duration>,
}

impl Job {
    /// Makes a finding's trial again, if this job was asked for that much.
    pub(super) fn retry(
        &self,
        finding: &Finding,
        trial: Trial,
        device: &Device,
    ) -> Result<Outcome, String> {
        let Errands { trials, probes, choice, .. } = &self.course.errands;
        if !probes.contains(&trial.probe()) && !trials.contains(&trial) {
            return Err("its probe is not in this run".into());
        }
        let mut prober = Prober::new(device, None, &self.stop);
        let free = prober.free_bytes().map_err(|halt| halt.to_string())?;
        let bounds = Bounds::new(choice, device, free);
        if finding.verdict() == Verdict::Hang && bounds.shuns_hangs() {
            return Err("a GPU is not made to hang on purpose".into());
        }
        bounds.admit(&trial).map_err(|outcome| outcome.detail().to_owned())?;
        prober.attempt(Order::of(trial)).map(|tried| tried.outcome).map_err(|halt| halt.to_string())
    }
}

impl Shared<'_> {
    pub(super) fn run_errands(&self) -> Result<()> {
        let (job, errands) = (self.job, &self.job.course.errands);
        let replay = (!errands.trials.is_empty()).then_some(None);
        let works = replay.into_iter().chain(errands.probes.iter().copied().map(Some));
        let devices = self.recorder().record.devices.clone();
        for ((probe, device), step) in iproduct!(works, &devices).zip(0..) {
            let recorder = self.recorder();
            let due = job.course.shard.is_none_or(|shard| shard.owns(step))
                && !recorder.record.checkpoint.errands.contains(&step)
                && !recorder.record.watch.set_aside.contains_key(&device.id)
                && [Api::OpenCl, Api::Cuda].contains(&device.api)
                && device.kind != DeviceKind::Simulator
                && !job.stop.load(Ordering::Relaxed);
            drop(recorder);
            if let Some(device) = job.devices.iter().find(|here| due && here.id == device.id) {
                self.run_errand(step, probe, device)?;
            }
        }
        Ok(())
    }

    /// Runs a probe, or without one the stored trials.
    fn run_errand(&self, step: u64, probe: Option<Probe>, device: &Device) -> Result<()> {
        let (job, errands) = (self.job, &self.job.course.errands);
        let errand = ProbeJob {
            work: probe
                .map_or_else(|| ProbeWork::Replay(errands.trials.clone()), ProbeWork::Search),
            devices: vec![device.clone()],
            choice: errands.choice.clone(),
            time: errands.time,
            timeout: None,
            fail_fast: false,
            shrink: job.settings.shrink && probe.is_some(),
            stop: job.stop.clone(),
        };
        let mut recorder = self.recorder();
        recorder.save()?;
        let place = recorder.folder.path().join(WORKPLACE);
        let _ = fs::remove_dir_all(&place);
        let (before, found) = (recorder.record.cases(), recorder.record.findings.len());
        let done = errand.execute(Folder::create(Some(&place), true)?, Vec::new(), &|event| {
            (self.events)(match event {
                Event::Progress { cases, findings, done } => {
                    Event::Progress { cases: before + cases, findings: found + findings, done }
                }
                other => other,
            })
        });
        if done.error.is_none() && !job.stop.load(Ordering::Relaxed) {
            for Finding { id, .. } in &done.record.findings {
                let [from, to] =
                    [&place, recorder.folder.path()].map(|d| d.join("findings").join(id));
                // The reproducer must be of tonight's trial, as the case file will be.
                let _ = fs::remove_dir_all(&to);
                store::copy_missing(&from, &to)?;
            }
            recorder.folder.append(&place, done.record.checkpoint.logged.bytes)?;
            recorder.record.absorb(&done.record);
            recorder.update(&done.record.findings);
            let checkpoint = &mut recorder.record.checkpoint;
            checkpoint
                .failures
                .extend(done.record.findings.iter().map(|f| (f.id.clone(), f.failures)));
            checkpoint.errands.insert(step);
            if job.settings.fail_fast && recorder.record.has_new_finding() {
                job.stop.store(true, Ordering::Relaxed);
            }
        }
        fs::remove_dir_all(&place)?;
        done.error.map_or_else(|| recorder.save(), Err)
    }
}
