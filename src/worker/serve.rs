//! The inside of a worker process: lowers cases, runs them and judges them.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, mpsc};

use anyhow::{Context, Result};
use rayon::prelude::*;
use rustix::process::{self, Resource, Rlimit, Signal};

use super::protocol::{self, Reply, Request};
use crate::backend::{self, Backend, Job, Phase, Results, Stop};
use crate::case::Case;
use crate::device::{Device, Feature};
use crate::element::Scalar;
use crate::oracle::{self, Expectation};
use crate::outcome::{Outcome, Verdict};
use crate::plan::Plan;
use crate::target::Target;

/// Fewer cases than this are lowered sooner than other threads wake.
const PARALLEL_CASES: usize = 128;

struct Open {
    backend: Backend,
    device: Device,
    memory_cap: u64,
}

/// Answers requests on the socket that is standard input, until the supervisor is gone.
pub fn serve() -> Result<()> {
    // Kernels and runtimes may read or print; the socket moves out of their reach.
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.local_addr().context("this command is for foldfuzz's own use")?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    // Crashes are routine here, and each core file would be as large as the inputs.
    process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;

    let (requests, inbox) = mpsc::channel();
    let reader = socket.try_clone()?;
    std::thread::spawn(move || {
        while protocol::read::<Request>(&reader).is_ok_and(|request| requests.send(request).is_ok())
        {
        }
        // The socket closes however the supervisor ends, even under a kernel that never returns.
        // The supervisor made this process group, which holds any compiler or sanitizer too.
        let _ = process::kill_current_process_group(Signal::KILL);
    });
    let socket = Mutex::new(socket);
    // If a reply cannot be sent, the reader is about to end the process.
    let reply = |reply: Reply| {
        drop(protocol::write(&*socket.lock().expect("no panic while locked"), &reply))
    };

    let mut open = None;
    let mut station = None;
    let mut targets = HashMap::new();
    for request in inbox {
        let done = match request {
            Request::List(language) => {
                let (devices, notes) = backend::list(language);
                Ok(Reply::Devices(devices, notes))
            }
            Request::Open { device, bare, memory_cap } => {
                let opened = Backend::open(&device, bare);
                Ok(Reply::Opened(
                    opened
                        .map(|backend| open = Some(Open { backend, device: *device, memory_cap })),
                ))
            }
            Request::Probe(device, order) => {
                Ok(Reply::Probe(super::prober::answer(&mut station, &device, order, &reply)))
            }
            Request::Load(number, text) => {
                targets.insert(number, Target::new(text)?);
                continue;
            }
            Request::Prepare(target, case) => {
                open.as_mut().context("no device is open")?.prepare(&targets[&target], &case)
            }
            Request::Run(target, cases) => {
                let progress = |phase| reply(Reply::Phase(phase));
                open.as_mut().context("no device is open")?.run(
                    &targets[&target],
                    &cases,
                    &progress,
                )
            }
        };
        reply(done.unwrap_or_else(|stop| match stop {
            Stop::Broken(outcome) => Reply::Broken(outcome),
            Stop::Misdescribed(message) => Reply::Misdescribed(message),
        }));
    }
    Ok(())
}

impl Open {
    fn prepare(&mut self, target: &Target, case: &Case) -> Result<Reply, Stop> {
        let outcome = match target.lower(case, &self.device) {
            Ok(plan) => self.backend.prepare(&plan)?.unwrap_or(Outcome::of(Verdict::Pass)),
            Err(outcome) => outcome,
        };
        Ok(Reply::Outcomes(vec![outcome]))
    }

    fn run(
        &mut self,
        target: &Target,
        cases: &[Case],
        progress: &(dyn Fn(Phase) + Sync),
    ) -> Result<Reply, Stop> {
        let (device, memory_cap) = (&self.device, self.memory_cap);
        let lower = |case| lower(target, device, memory_cap, case);
        let lowered: Vec<_> = cases.par_iter().with_min_len(PARALLEL_CASES).map(lower).collect();

        // A job for each launch of a case, and for each job the case that it belongs to.
        let (mut jobs, mut owners) =
            (Vec::with_capacity(cases.len()), Vec::with_capacity(cases.len()));
        for (number, (case, lowered)) in cases.iter().zip(&lowered).enumerate() {
            let Ok((plan, expectation)) = lowered else { continue };
            for _ in 0..case.repeats {
                jobs.push(Job { plan, input: &case.input, memory: case.variant.memory });
                owners.push((number, expectation));
            }
        }
        let judge = |job: usize, results: Results| {
            let (case, expectation) = (&cases[owners[job].0], owners[job].1);
            expectation.judge(
                &target.reduction(&case.variant),
                case,
                jobs[job].plan,
                results.values,
                results.positions,
            )
        };
        let owner = |job: usize| owners[job].0;
        let report = |phase| {
            progress(match phase {
                Phase::Building { job } => Phase::Building { job: job.map(owner) },
                Phase::Running { job } => Phase::Running { job: job.map(owner) },
                Phase::OverLimit { job, outcome } => Phase::OverLimit { job: owner(job), outcome },
            });
        };
        let mut ran = self.backend.run(&jobs, &report, &judge)?.into_iter();

        let outcome = |(case, lowered): (&Case, &Result<_, Outcome>)| match lowered {
            Ok(_) => excuse(target, device, case, worst(ran.by_ref().take(case.repeats as usize))),
            Err(outcome) => outcome.clone(),
        };
        Ok(Reply::Outcomes(cases.iter().zip(&lowered).map(outcome).collect()))
    }
}

fn lower(
    target: &Target,
    device: &Device,
    memory_cap: u64,
    case: &Case,
) -> Result<(Plan, Expectation), Outcome> {
    let plan = target.lower(case, device)?;
    // What passes the device's own limits is the back end's to refuse.
    if plan.bytes() > memory_cap && plan.fits(device) {
        let needs = bytesize::ByteSize(plan.bytes());
        return Err(Outcome::because(
            Verdict::Excluded,
            format!("its buffers take {needs}; raise --max-memory"),
        ));
    }
    let expectation = oracle::expect(&target.reduction(&case.variant), &case.input, case.size);
    Ok((plan, expectation.map_err(|reason| Outcome::because(Verdict::Inconclusive, reason))?))
}

/// The outcome of a case's repeats.
fn worst(repeats: impl Iterator<Item = Outcome>) -> Outcome {
    let join = |a: Outcome, b: Outcome| Outcome {
        hits: a.hits + b.hits,
        ..if b.verdict > a.verdict { b } else { a }
    };
    repeats.reduce(join).expect("a case runs at least once")
}

/// A kernel can store halves on any device, but only some devices let it compute with them.
fn excuse(target: &Target, device: &Device, case: &Case, outcome: Outcome) -> Outcome {
    if outcome.verdict == Verdict::BuildError && !device.has(Feature::Fp16) {
        let reduction = target.reduction(&case.variant);
        if [reduction.element, reduction.acc].iter().any(|of| of.scalar == Scalar::F16) {
            return Outcome::because(Verdict::Unsupported, "the device lacks fp16");
        }
    }
    outcome
}
