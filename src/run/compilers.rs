//! Shares a round of generated kernels among several workers, so that their compilers use more cores.

use std::sync::Mutex;
use std::thread;

use itertools::Itertools;

use super::job::Job;
use crate::model::case::Case;
use crate::model::device::DeviceKind;
use crate::model::outcome::{Outcome, Verdict};
use crate::worker::{Halt, Runner};

/// The kernels that a worker builds as one OpenCL program, or side by side.
const KERNELS_PER_SHARE: usize = 4;
/// Each worker has a context of its own on the device.
const MAX_WORKERS: usize = 4;
/// A GPU gets one context for each this many bytes of its memory.
const BYTES_PER_CONTEXT: u64 = 2 << 30;

/// The workers beside a loop's own.
#[derive(Default)]
pub struct Compilers(Vec<Runner>);

/// The outcomes of one worker's share. A kernel that crashes or hangs is not tried again.
fn run_share(
    runner: &mut Runner,
    target: usize,
    cases: &[Case],
) -> Result<Vec<Option<Outcome>>, Halt> {
    let mut outcomes = vec![None; cases.len()];
    while outcomes.contains(&None) {
        let Some(dead) = runner.advance(target, cases, &mut outcomes)? else { continue };
        let hung = outcomes[dead].as_ref().is_some_and(|it| it.verdict == Verdict::Hang)
            && runner.device.kind == DeviceKind::Gpu;
        for (_, outcome) in
            cases.iter().zip(&mut outcomes).filter(|it| hung || it.0.variant == cases[dead].variant)
        {
            outcome.get_or_insert(Outcome::because(
                Verdict::Excluded,
                "skipped: its kernel crashed or hung in another case",
            ));
        }
    }
    Ok(outcomes)
}

impl Compilers {
    pub fn renew(&mut self) {
        self.0.clear();
    }

    /// Fills in the outcomes of every share that was done before a halt.
    pub fn run(
        &mut self,
        job: &Job,
        own: &mut Runner,
        target: usize,
        cases: &[Case],
        outcomes: &mut [Option<Outcome>],
    ) -> Result<(), Halt> {
        let mut workers = thread::available_parallelism().map_or(1, usize::from);
        if own.device.kind == DeviceKind::Gpu {
            // Each sanitizer has a context too.
            let contexts = (own.device.global_memory / BYTES_PER_CONTEXT) as usize;
            workers = workers.min(contexts / own.tools.len().max(1));
        }
        self.0.resize_with(workers.clamp(1, MAX_WORKERS) - 1, || job.runner(&own.device));
        self.0
            .iter_mut()
            .for_each(|other| (other.cutoff, other.watchdog) = (own.cutoff, own.watchdog));
        let kernels = (0..cases.len()).collect_vec();
        let kernels = kernels.chunk_by(|&a, &b| cases[a].variant == cases[b].variant);
        // Those that need a newer OpenCL C cannot share a program with the others.
        let is_modern = |places: &[usize]| {
            cases[places[0]].variant.kernel.iter().any(|it| it.needs().next().is_some())
        };
        let kernels = kernels.sorted_by_key(|places| is_modern(places)).collect_vec();
        let shares = kernels
            .chunk_by(|a, b| is_modern(a) == is_modern(b))
            .flat_map(|alike| alike.chunks(KERNELS_PER_SHARE));
        let state = Mutex::new((shares.map(|share| share.concat()), outcomes));
        let state = || state.lock().expect("no panic while locked");
        let work = |runner: &mut Runner| loop {
            let Some(places) = state().0.next() else { return Ok(()) };
            let done = run_share(
                runner,
                target,
                &places.iter().map(|&place| cases[place].clone()).collect_vec(),
            )?;
            places.into_iter().zip(done).for_each(|(place, outcome)| state().1[place] = outcome);
        };
        let results = thread::scope(|scope| {
            let others = self.0.iter_mut().map(|other| scope.spawn(|| work(other))).collect_vec();
            let mut results = vec![work(own)];
            results.extend(
                others
                    .into_iter()
                    .map(|other| other.join().expect("no panic in a worker's thread")),
            );
            results
        });
        own.notes.extend(self.0.iter_mut().flat_map(|other| other.notes.drain(..)));
        results.into_iter().collect()
    }
}
