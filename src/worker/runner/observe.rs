//! Has a worker build and launch a kernel that has no target file yet.

use super::{Runner, WorkerKind};
use crate::backend::{KernelFacts, Phase};
use crate::model::case::Case;
use crate::model::outcome::{Outcome, Verdict};
use crate::model::plan::Kernel;
use crate::worker::client::Halt;
use crate::worker::experiment::{Changes, RawLaunch};
use crate::worker::protocol::{Reply, Request};

impl Runner {
    /// What the runtime says of a kernel, or else the compiler's log.
    pub fn inspect(&mut self, kernel: &Kernel) -> Result<Result<KernelFacts, String>, Halt> {
        let facts = |reply| if let Reply::Facts(facts) = reply { Some(facts) } else { None };
        match self.ask_about(kernel, &Request::Inspect(kernel.key), facts)?.flatten() {
            Ok(facts) => Ok(Ok(facts)),
            Err(log) if matches!(log.verdict, Verdict::BuildError | Verdict::Refused) => {
                Ok(Err(log.detail().into()))
            }
            Err(failure) => {
                let (id, label, detail) = (&self.device.id, failure.label(), failure.detail());
                Err(Halt::Unusable(format!("building on {id} ended in {label}: {detail}")))
            }
        }
    }

    /// What each launch changed in its buffers, or else the first failure.
    pub fn observe(
        &mut self,
        kernel: &Kernel,
        launches: Vec<RawLaunch>,
    ) -> Result<Result<Vec<Changes>, Outcome>, Halt> {
        let changes = |reply| if let Reply::Changes(all) = reply { Some(all) } else { None };
        self.ask_about(kernel, &Request::Observe(kernel.key, launches), changes)
    }

    fn ask_about<T>(
        &mut self,
        kernel: &Kernel,
        request: &Request<&Case>,
        expected: fn(Reply) -> Option<T>,
    ) -> Result<Result<T, Outcome>, Halt> {
        let subgroup = self.device.process_subgroup(kernel.subgroup);
        let kind = WorkerKind { subgroup, ..WorkerKind::default() };
        let mut worker = self.take_worker(kind)?;
        if worker.kernels.insert(kernel.key) {
            worker.client.link.send(&Request::LoadKernel(kernel.clone()));
        }
        self.workers.insert(kind, worker);
        let (build, run) = (self.watchdog.build_on(&self.device), self.watchdog.base);
        let allowance =
            |phase: &_| if matches!(phase, Phase::Building { .. }) { build } else { run };
        Ok(self.ask(kind, request, &allowance, expected)?.map_err(|it| it.outcome))
    }
}
