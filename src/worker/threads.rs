//! The threads of a worker that run rounds side by side, each on a stream of its own.
//!
//! A kernel's rounds go to them at once. For a Python function or reference each needs an adapter, so
//! they start only once a search looks long, and get rounds only when all have passed some known cases.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Barrier, Mutex};
use std::time::{Duration, Instant};

use super::protocol::{Reply, Setup};
use super::serve::{Outbox, answer};
use super::stream::Stream;
use crate::model::case::Case;
use crate::model::outcome::{Outcome, Verdict};
use crate::spec::Target;

/// Unless its work is known to be long, the worker's own stream spends this on rounds before more adapters start.
const LASTING: Duration = Duration::from_millis(300);
const KNOWN_CASES: usize = 16;
/// A library keeps several times the memory of its largest case, so only one adapter gets inputs of
/// more than one part in this many of the device's memory.
const PARTS: u64 = 128;

/// A round that was sent ahead.
pub struct Prefetched {
    pub ticket: usize,
    pub target: Arc<Target>,
    /// Only a worker's sole target gets several adapters.
    pub is_sole_target: bool,
    pub cases: Vec<Case>,
}

impl Prefetched {
    fn run(&self, stream: Result<&mut Stream, &mut String>, outbox: &Outbox) -> Reply {
        let progress = |phase| self.send(Reply::Phase(phase), outbox);
        answer(match stream {
            Ok(stream) => stream.run(&self.target, &self.cases, &progress),
            Err(problem) => Err(Outcome::because(Verdict::Inconclusive, &*problem).into()),
        })
    }

    fn send(&self, reply: Reply, outbox: &Outbox) {
        outbox.send(Reply::Ahead(self.ticket, Box::new(reply)))
    }
}

enum Errand {
    Run(Prefetched),
    /// Starts an adapter on cases that another has passed.
    Rehearse(Arc<Target>, Vec<Case>),
}

/// What the threads have in common. The first that is free takes the next errand.
struct Team {
    errands: Mutex<Receiver<Errand>>,
    /// It keeps one thread from taking another's rehearsal.
    rehearsal: Barrier,
    /// How many have passed theirs.
    ready: AtomicUsize,
    /// Whether the function has turned out not to bear being called side by side.
    must_be_alone: AtomicBool,
    outbox: Outbox,
}

impl Team {
    fn next(&self) -> Option<Errand> {
        self.errands.lock().expect("no panic while locked").recv().ok()
    }

    fn check(&self, stream: &mut Stream, target: &Target) {
        if target.calls_python() && !stream.allows_other_adapters() {
            self.must_be_alone.store(true, Ordering::Relaxed);
        }
    }

    /// One thread's work. It opens its stream when its first errand comes.
    fn work(&self, setup: Setup) {
        let mut opened = None;
        while let Some(errand) = self.next() {
            let stream = opened.get_or_insert_with(|| Stream::open(setup.clone()));
            match errand {
                Errand::Run(round) => {
                    round.send(round.run(stream.as_mut(), &self.outbox), &self.outbox);
                    stream.iter_mut().for_each(|stream| self.check(stream, &round.target));
                }
                Errand::Rehearse(target, cases) => {
                    self.rehearsal.wait();
                    let ran = stream.as_mut().map(|stream| stream.run(&target, &cases, &|_| {}));
                    if let Ok(Ok(Reply::Outcomes(all))) = ran
                        && all.iter().all(|it| it.verdict == Verdict::Pass)
                    {
                        self.ready.fetch_add(1, Ordering::Relaxed);
                    }
                }
            }
        }
    }
}

/// What the worker's own stream has done before the others start.
#[derive(Default)]
pub struct Prelude {
    /// The time that it has spent on rounds that were sent ahead.
    busy: Duration,
    /// The first few cases that have passed in one request.
    known: Vec<Case>,
    has_rehearsed: bool,
}

impl Prelude {
    pub fn note(&mut self, cases: &[Case], reply: &Reply) {
        if let Reply::Outcomes(outcomes) = reply
            && self.known.is_empty()
        {
            let passed = cases.iter().zip(outcomes).filter(|it| it.1.verdict == Verdict::Pass);
            self.known = passed.take(KNOWN_CASES).map(|it| it.0.clone()).collect();
        }
    }
}

pub struct Threads {
    count: usize,
    /// The bytes of the largest input that one of several adapters gets.
    largest: u64,
    is_long: bool,
    errands: Sender<Errand>,
    team: Arc<Team>,
}

impl Threads {
    /// With one stream there is only the worker's own.
    pub fn new(setup: &Setup, streams: usize, outbox: Outbox) -> Self {
        let (count, (errands, inbox)) = (if streams > 1 { streams } else { 0 }, mpsc::channel());
        let (ready, must_be_alone) = Default::default();
        let rehearsal = Barrier::new(count);
        let team =
            Arc::new(Team { errands: inbox.into(), rehearsal, ready, must_be_alone, outbox });
        for _ in 0..count {
            let (team, setup) = (team.clone(), setup.clone());
            std::thread::spawn(move || team.work(setup));
        }
        Self {
            count,
            largest: setup.device.global_memory / PARTS,
            is_long: setup.is_long,
            errands,
            team,
        }
    }

    fn send(&self, errand: Errand) {
        self.errands.send(errand).expect("the team has the other end");
    }

    fn may_multiply(&self, round: &Prefetched) -> bool {
        self.count > 0
            && round.is_sole_target
            && (round.target.is_python() || !round.target.is_library())
            && !self.team.must_be_alone.load(Ordering::Relaxed)
    }

    fn is_small(&self, case: &Case) -> bool {
        case.input_bytes() <= self.largest
    }

    /// Hands a round to a thread, or gives it back if it is for the worker's own stream.
    pub fn offer(&self, round: Prefetched) -> Option<Prefetched> {
        let target = &round.target;
        let is_plain_kernel = !target.is_library() && !target.calls_python();
        let is_welcome = || {
            self.team.ready.load(Ordering::Relaxed) == self.count
                && self.may_multiply(&round)
                && round.cases.iter().all(|case| self.is_small(case))
        };
        if self.count == 0 || !is_plain_kernel && !is_welcome() {
            return Some(round);
        } else if target.is_library() {
            round.send(Reply::Aside, &self.team.outbox);
        }
        self.send(Errand::Run(round));
        None
    }

    /// Runs a round on the worker's `own` stream, and starts the others' adapters when it is time.
    pub fn run(&self, round: Prefetched, own: &mut Stream, prelude: &mut Prelude) {
        let (team, target) = (&*self.team, &round.target);
        if self.may_multiply(&round) && (self.is_long || prelude.busy > LASTING) {
            team.check(own, target);
            prelude.known.retain(|case| self.is_small(case));
            if !prelude.has_rehearsed && !prelude.known.is_empty() && self.may_multiply(&round) {
                prelude.has_rehearsed = true;
                let rehearse = || Errand::Rehearse(target.clone(), prelude.known.clone());
                (0..self.count).for_each(|_| self.send(rehearse()));
            }
        }
        let began = Instant::now();
        let reply = round.run(Ok(own), &team.outbox);
        prelude.busy += began.elapsed();
        prelude.note(&round.cases, &reply);
        round.send(reply, &team.outbox);
    }
}
