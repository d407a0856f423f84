//! Has a worker build and launch a kernel that nobody has described, under a watchdog.

use std::collections::HashSet;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use super::process::{Halt, Heard, Process};
use super::protocol::{Reply, Request};
use super::watchdog::{self, Watchdog};
use crate::backend::Phase;
use crate::backend::observe::{Change, KernelFacts, Observation, Question, RawLaunch};
use crate::model::device::{Device, DeviceKind};
use crate::model::outcome::{Outcome, Verdict};
use crate::model::plan::Kernel;

const BUILD_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Observer {
    pub device: Device,
    /// The worker, and the keys of the kernels that it has built.
    worker: Option<(Process, HashSet<u128>)>,
}

impl Observer {
    pub fn new(device: Device) -> Self {
        Self { device, worker: None }
    }

    /// What the runtime says of a kernel, or else the compiler's log.
    pub fn build(&mut self, kernel: &Kernel) -> Result<Result<KernelFacts, String>, Halt> {
        let Kernel { source, options, name, .. } = kernel;
        let (source, options, name) = (source.to_string(), options.clone(), name.clone());
        match self.ask(Question::Build { source, options, name })? {
            Observation::Built(facts) => {
                self.worker.iter_mut().for_each(|(_, built)| _ = built.insert(kernel.key));
                Ok(Ok(facts))
            }
            Observation::Rejected(log) => Ok(Err(log)),
            other => {
                let (id, failure) = (&self.device.id, failure(other));
                let (label, detail) = (failure.label(), failure.detail());
                Err(Halt::Unusable(format!("building on {id} ended in {label}: {detail}")))
            }
        }
    }

    /// What each launch did to each argument, or else how the launches ended.
    pub fn launch(
        &mut self,
        kernel: &Kernel,
        launches: Vec<RawLaunch>,
    ) -> Result<Result<Vec<Vec<Change>>, Outcome>, Halt> {
        if self.worker.as_ref().is_none_or(|(_, built)| !built.contains(&kernel.key))
            && let Err(log) = self.build(kernel)?
        {
            return Ok(Err(Outcome::because(Verdict::BuildError, log)));
        }
        Ok(match self.ask(Question::Launch(kernel.key, launches))? {
            Observation::Changes(changes) => Ok(changes),
            other => Err(failure(other)),
        })
    }

    /// A worker that fails is dropped, since an error may be sticky and its memory corrupt.
    fn ask(&mut self, question: Question) -> Result<Observation, Halt> {
        let spawn = || Process::spawn(self.device.address.icd.as_deref(), false, None);
        let (mut process, built) = match self.worker.take() {
            Some(worker) => worker,
            None => (spawn()?, HashSet::new()),
        };
        process.send(&<Request>::Observe(self.device.clone().into(), question));
        let (mut phase, mut since) = (Phase::Building { job: None }, Instant::now());
        let death = loop {
            match process.poll(&AtomicBool::new(false), None)? {
                Heard::Reply(Reply::Phase(next)) => (phase, since) = (next, Instant::now()),
                Heard::Reply(Reply::Observed(Observation::Failed(outcome))) => break outcome,
                Heard::Reply(Reply::Observed(observation)) => {
                    self.worker = Some((process, built));
                    return Ok(observation);
                }
                Heard::Reply(_) => break garbled(),
                Heard::Death(outcome) => break outcome,
                Heard::Silence if since.elapsed() < self.allowance(&phase) => {}
                Heard::Silence => break watchdog::expiry(&phase, self.allowance(&phase)).0,
            }
        };
        Ok(Observation::Failed(death))
    }

    fn allowance(&self, phase: &Phase) -> Duration {
        match (phase, self.device.kind) {
            (Phase::Building { .. }, _) => {
                BUILD_TIMEOUT.max(self.device.api.conventions().build_timeout)
            }
            (_, DeviceKind::Cpu) => Watchdog::BASE,
            // A GPU may be serving others, and a simulator is slow.
            _ => 4 * Watchdog::BASE,
        }
    }
}

fn garbled() -> Outcome {
    Outcome::failed(Verdict::Crash, "garbled reply", "")
}

fn failure(observation: Observation) -> Outcome {
    if let Observation::Failed(outcome) = observation { outcome } else { garbled() }
}
