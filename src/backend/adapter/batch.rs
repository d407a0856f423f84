//! Protocol 2: has an adapter run a whole batch on the arena, where it is filled and checked.

use std::time::Duration;

use itertools::Itertools;

use super::{Adapters, call_of, protocol};
use crate::backend::layout::Layout;
use crate::backend::{Phase, Progress, Task};
use crate::model::outcome::{Outcome, Verdict};

impl Adapters {
    /// The failure of each job, if it has one. An error ends the adapter, unless it says that the arena
    /// cannot be shared. `bytes` is the arena's size, and `job` names the job if there is only one.
    pub fn call_all(
        &mut self,
        jobs: &[Task],
        layout: &Layout,
        (arena, bytes): (Result<String, Outcome>, u64),
        job: Option<usize>,
        progress: Progress,
    ) -> Result<Vec<Option<Outcome>>, Outcome> {
        // Jetson has no CUDA IPC, for one.
        let arena = arena.inspect_err(|_| self.shares = false)?;
        if let Err(failure) = self.start(jobs[0].plan, || progress(Phase::Building { job })) {
            return Ok(vec![Some(failure); jobs.len()]);
        }
        let process = self.running.get_mut(&call_of(jobs[0].plan).program).expect("it has started");
        let named = process.takes_names;
        let case = |(place, job): (usize, &Task)| {
            protocol::batched(job.plan, job.input, &layout.firsts(place, job.plan), named)
        };
        process.send(&format!(
            "batch {arena} {} [{}]\n",
            bytes / 8 * 8,
            jobs.iter().enumerate().map(case).join(",")
        ));
        // The first call of each kind gets more time, in case a compiler runs that the adapter cannot see.
        let fresh =
            jobs.iter().filter(|job| process.compiled.insert(super::class(job.plan))).count() > 0;
        let first_calls = !std::mem::replace(&mut process.holds_arena, true) || fresh;
        let patience = self.device.api.dialect().jit_timeout * first_calls.into();
        let mut failures = vec![None; jobs.len()];
        loop {
            let line = process.await_line(patience, job, progress)?;
            let own = line.strip_prefix("case ").and_then(|rest| rest.split_once(' '));
            let own = own.and_then(|(place, reply)| {
                Some((failures.get_mut(place.parse::<usize>().ok()?)?, reply))
            });
            if let Some((failure, reply)) = own {
                *failure = protocol::reply(reply).err();
            } else if let Some(cause) = line.strip_prefix("unshared ") {
                self.shares = false;
                return Err(Outcome::because(Verdict::Unsupported, cause));
            } else {
                progress(Phase::Compiled(Duration::from_millis(protocol::reply(&line)?)));
                progress(Phase::Running { job });
                return Ok(failures);
            }
        }
    }

    /// Has the adapters close the arena, which must not be freed before they do.
    pub fn release(&mut self) {
        self.running.retain(|_, process| {
            !std::mem::take(&mut process.holds_arena) || {
                process.send("release\n");
                process.read().is_ok()
            }
        });
    }
}
