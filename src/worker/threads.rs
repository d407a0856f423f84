//! The threads of a worker that run rounds side by side, each on a stream of its own.
//!
//! A kernel's rounds go to them at once. For a Python function or reference each needs an adapter, so
//! they start only once a search has lasted, and get rounds only when all have passed some known cases.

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

/// How long the worker's own stream works on a function's rounds before more adapters are worth their start.
const LASTING: Duration = Duration::from_millis(300);
const KNOWN_CASES: usize = 16;
/// A library keeps several times the memory of its largest case, so only one adapter gets inputs of
/// more than one part in this many of the device's memory.
const PARTS: u64 = 128;

/// A round that was sent ahead.
pub struct Prefetched {
    pub ticket: usize,
    pub target: Arc<Target>,
    pub cases: Vec<Case>,
}

impl Prefetched {
    /// Gives the first few cases that have passed.
    fn run(&self, stream: Result<&mut Stream, &mut String>, outbox: &Outbox) -> Vec<Case> {
        let send = |reply| outbox.send(Reply::Ahead(self.ticket, Box::new(reply)));
        let reply = answer(match stream {
            Ok(stream) => stream.run(&self.target, &self.cases, &|phase| send(Reply::Phase(phase))),
            Err(problem) => Err(Outcome::because(Verdict::Inconclusive, &*problem).into()),
        });
        let outcomes = if let Reply::Outcomes(outcomes) = &reply { &outcomes[..] } else { &[] };
        let passed = self.cases.iter().zip(outcomes).filter(|it| it.1.verdict == Verdict::Pass);
        let passed = passed.take(KNOWN_CASES).map(|it| it.0.clone()).collect();
        send(reply);
        passed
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
                    round.run(stream.as_mut(), &self.outbox);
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

pub struct Threads {
    count: usize,
    errands: Sender<Errand>,
    team: Arc<Team>,
    /// The time that the worker's own stream has spent on rounds.
    busy: Duration,
    has_rehearsed: bool,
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
        Self { count, errands, team, busy: Duration::ZERO, has_rehearsed: false }
    }

    fn send(&self, errand: Errand) {
        self.errands.send(errand).expect("the team has the other end");
    }

    /// Hands a round to a thread, or runs it on the worker's `own` stream. Only a worker's `sole`
    /// target gets several adapters.
    pub fn run(&mut self, round: Prefetched, own: &mut Stream, sole: bool) {
        let (team, largest) = (&*self.team, own.device.global_memory / PARTS);
        let target = &round.target;
        let is_plain_kernel = !target.is_library() && !target.calls_python();
        let may_multiply = || {
            sole && (target.is_python() || !target.is_library())
                && !team.must_be_alone.load(Ordering::Relaxed)
                && round.cases.iter().all(|case| case.input_bytes() <= largest)
        };
        let is_ready = team.ready.load(Ordering::Relaxed) == self.count;
        if self.count > 0 && (is_plain_kernel || is_ready && may_multiply()) {
            return self.send(Errand::Run(round));
        }
        let began = Instant::now();
        let passed = round.run(Ok(own), &team.outbox);
        self.busy += began.elapsed();
        if self.count > 0 && self.busy > LASTING && !self.has_rehearsed && may_multiply() {
            team.check(own, &round.target);
            self.has_rehearsed = may_multiply() && !passed.is_empty();
            for _ in (0..self.count).filter(|_| self.has_rehearsed) {
                self.send(Errand::Rehearse(round.target.clone(), passed.clone()));
            }
        }
    }
}
