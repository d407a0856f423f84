//! Keeps the workers of one device, for cases, for probes and for the experiments of drafts.

mod cases;
mod observe;
mod owner;
mod probes;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::Result;
use itertools::Itertools;

use super::ahead::{self, Ahead};
use super::client::{Client, Halt, Link, Loss, Watch};
use super::process::{self, WorkerKind};
use super::protocol::{Reply, Request, Setup};
use super::watchdog::Watchdog;
use super::{discover, pocl_cache, spare};
use crate::backend::Phase;
use crate::generate::Round;
use crate::model::case::Case;
use crate::model::device::Device;
use crate::model::outcome::{Outcome, Verdict};
use crate::model::sanitizer::Sanitizer;
use crate::spec::Target;

/// How long a worker may take to open its device.
const OPEN_TIMEOUT: Duration = Duration::from_secs(120);
/// The watchdog allows a round of ordinary cases less than this, and one giant case far more.
const LONGEST_LATE_SILENCE: Duration = Duration::from_secs(45);

struct Worker {
    client: Client,
    /// The numbers of the targets that it has been sent, and the keys of the kernels.
    targets: HashSet<usize>,
    kernels: HashSet<u128>,
    /// How long it took to open the device.
    startup: Duration,
}

type Spawn = Box<dyn Fn(&Device, WorkerKind) -> Result<Box<dyn Link>> + Send>;

pub struct Runner {
    pub device: Device,
    pub watchdog: Watchdog,
    /// The sanitizers that each case runs under in turn; none for an ordinary run.
    pub tools: Vec<Sanitizer>,
    /// Whether each case also says which way the code went.
    pub traces: bool,
    /// Whether it is known to have work for several seconds.
    pub is_long: bool,
    /// When to give up waiting.
    pub cutoff: Option<Instant>,
    /// Whether a silence is waited out past the cutoff, and a death is traced to its case, so that a
    /// failure in a search's last seconds is not lost.
    pub keeps_late_failures: bool,
    /// Whether a worker has died, and the case to blame is still sought.
    seeks_owner: bool,
    /// An earlier cutoff, which holds unless a worker has died.
    pub due: Option<Instant>,
    /// What happened that is no case's verdict.
    pub notes: Vec<String>,
    /// The time that libraries have spent on compiling.
    pub compiling: Cell<Duration>,
    targets: Vec<Arc<Target>>,
    memory_cap: u64,
    stop: Arc<AtomicBool>,
    spawn: Spawn,
    workers: HashMap<WorkerKind, Worker>,
    streams: usize,
    /// Targets that have crashed or hung a worker. Their rounds are not sent ahead.
    deadly: HashSet<usize>,
    /// The outcomes of rounds that were sent ahead to a worker which was then given up.
    finished: Vec<(Arc<Round>, Vec<Outcome>)>,
    /// A death among rounds that were sent ahead, and those of them that have yet to run again.
    unexplained: Option<(Outcome, Ahead)>,
}

impl Runner {
    pub fn new(
        device: Device,
        targets: Vec<Arc<Target>>,
        watchdog: Watchdog,
        memory_cap: u64,
        stop: Arc<AtomicBool>,
    ) -> Self {
        // PoCL 3.1 leaves a broken.dot in the working folder each time that its compiler aborts.
        let needs_no_folder = targets.iter().all(|it| it.is_built_in() && !it.is_library());
        let folder = (device.specialises && needs_no_folder && !targets.is_empty())
            .then(pocl_cache::folder)
            .flatten();
        Self {
            streams: ahead::streams(&device, &targets),
            device,
            watchdog,
            tools: Vec::new(),
            traces: false,
            is_long: false,
            cutoff: None,
            keeps_late_failures: false,
            seeks_owner: false,
            due: None,
            notes: Vec::new(),
            compiling: Cell::default(),
            targets,
            memory_cap,
            stop,
            spawn: Box::new(move |device, kind| {
                let spawn =
                    || process::spawn(device.address.icd.as_deref(), folder.as_deref(), kind);
                discover::take_lister(device, kind).map_or_else(spawn, Ok)
            }),
            workers: HashMap::new(),
            deadly: HashSet::new(),
            finished: Vec::new(),
            unexplained: None,
        }
    }

    /// Ends the workers, which gives their memory back. The next request meets a fresh one.
    pub fn renew(&mut self) {
        self.workers.clear();
    }

    /// Leaves an idle worker for the caller's next check. None of its cases may have failed.
    pub fn rest(&mut self) {
        let stays = |_: &_, Worker { client: Client { ahead, .. }, .. }: &mut Worker| {
            spare::are_kept() && !ahead.has_adapters && ahead.targets().next().is_none()
        };
        if self.deadly.is_empty() {
            self.workers.extract_if(stays).for_each(|(_, worker)| worker.client.link.leave());
        }
    }

    fn watch<'a>(&'a self, allowance: &'a dyn Fn(&Phase, &Ahead) -> Duration) -> Watch<'a> {
        let due = self.due.filter(|_| self.deadly.is_empty());
        let cutoff = self.cutoff.filter(|_| !(self.keeps_late_failures && self.seeks_owner));
        let cutoff = cutoff.into_iter().chain(due).min();
        let outwaits = LONGEST_LATE_SILENCE * self.keeps_late_failures.into();
        Watch { stop: &self.stop, cutoff, outwaits, ends_aside: false, allowance, timed: &|_| {} }
    }

    /// Takes out the worker of this kind, or starts one. Only a worker that answers is put back.
    fn take_worker(&mut self, kind: WorkerKind) -> Result<Worker, Halt> {
        if let Some(worker) = self.workers.remove(&kind) {
            return Ok(worker);
        }
        let mut client = Client::new((self.spawn)(&self.device, kind)?);
        let (device, bare, id) = (self.device.clone(), kind.tool.is_some(), &self.device.id);
        client.link.send(&match kind.probes {
            true => Request::OpenForProbes(device.into()),
            false => {
                let setup =
                    Setup { device, bare, memory_cap: self.memory_cap, is_long: self.is_long };
                Request::Open(setup.into(), if bare { 1 } else { self.streams })
            }
        });
        let (begun, watch) = (Instant::now(), self.watch(&|_, _| OPEN_TIMEOUT));
        let opened = |reply| if let Reply::Opened(it) = reply { Some(it) } else { None };
        let problem = match client.wait(None, Phase::Running { job: None }, &watch, opened)? {
            Ok(Ok(())) => {
                let (targets, kernels) = Default::default();
                return Ok(Worker { client, targets, kernels, startup: begun.elapsed() });
            }
            Ok(Err(message)) => message,
            Err(loss) if loss.outcome.verdict == Verdict::Hang => format!("{id} does not answer"),
            Err(Loss { outcome, .. }) => {
                format!("opening {id} crashed: {} {}", outcome.error(), outcome.detail())
            }
        };
        let printed = client.link.printed();
        let notes = kind.tool.into_iter().flat_map(|tool| tool.read(&printed).notes);
        Err(Halt::Unusable([problem].into_iter().chain(notes).join(". ")))
    }

    /// Sends a request that starts with a build or other work of foldfuzz's own, and waits for its answer.
    fn ask<T>(
        &mut self,
        kind: WorkerKind,
        request: &Request<&Case>,
        allowance: &dyn Fn(&Phase) -> Duration,
        expected: fn(Reply) -> Option<T>,
    ) -> Result<Result<T, Loss>, Halt> {
        let mut worker = self.take_worker(kind)?;
        worker.client.link.send(request);
        let (first, allowance) =
            (Phase::Building { job: None }, |phase: &Phase, _: &Ahead| allowance(phase));
        let answer = worker.client.wait(None, first, &self.watch(&allowance), expected)?;
        self.workers.extend(answer.is_ok().then_some((kind, worker)));
        Ok(answer)
    }
}
