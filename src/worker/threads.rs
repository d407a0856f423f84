//! The threads of a worker that run rounds side by side, each on a stream of its own.
//!
//! A kernel's rounds go to them at once. For a Python function or reference each needs an adapter, so
//! they start only once a search looks long, and get rounds only when all have passed some known cases.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Barrier, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::protocol::{Reply, Setup};
use super::serve::{Outbox, answer};
use super::stream::Stream;
use crate::model::case::Case;
use crate::model::device::Device;
use crate::model::outcome::{Outcome, Verdict};
use crate::spec::Target;

/// Unless its work is known to be long, the worker's own stream spends this on rounds before more adapters start.
const LASTING: Duration = Duration::from_millis(300);
const KNOWN_CASES: usize = 16;

/// The bytes of the largest input that an extra adapter gets. A library keeps several times the memory
/// of its largest case.
pub fn largest_shared(device: &Device) -> u64 {
    device.global_memory / 128
}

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
    End,
}

/// What the threads have in common. The first that is free takes the next errand.
struct Team {
    count: usize,
    largest: u64,
    errands: (Sender<Errand>, Mutex<Receiver<Errand>>),
    /// The rounds that are left to the worker's own stream, unless the threads become ready first.
    left: Mutex<Vec<Prefetched>>,
    /// It keeps one thread from taking another's rehearsal.
    rehearsal: Barrier,
    /// How many have passed theirs.
    ready: AtomicUsize,
    /// Whether the function has turned out not to bear being called side by side.
    must_be_alone: AtomicBool,
    outbox: Outbox,
}

impl Team {
    fn send(&self, errand: Errand) {
        self.errands.0.send(errand).expect("the team has the other end");
    }

    fn next(&self) -> Option<Errand> {
        self.errands.1.lock().expect("no panic while locked").recv().ok()
    }

    fn left(&self) -> MutexGuard<'_, Vec<Prefetched>> {
        self.left.lock().expect("no panic while locked")
    }

    fn may_multiply(&self, round: &Prefetched) -> bool {
        self.count > 0
            && round.is_sole_target
            && (round.target.is_python() || !round.target.is_library())
            && !self.must_be_alone.load(Ordering::Relaxed)
    }

    fn is_small(&self, case: &Case) -> bool {
        case.input_bytes() <= self.largest
    }

    fn takes(&self, round: &Prefetched) -> bool {
        let is_plain_kernel = !round.target.is_library() && !round.target.calls_python();
        self.count > 0 && is_plain_kernel
            || self.ready.load(Ordering::Relaxed) == self.count
                && self.may_multiply(round)
                && round.cases.iter().all(|case| self.is_small(case))
    }

    /// Gives the threads those of the rounds that they can take. It sends no reply, since the thread
    /// that reads requests calls it, and the supervisor hears nothing while it sends one.
    fn share_out(&self) {
        for round in self.left().extract_if(.., |round| self.takes(round)) {
            self.send(Errand::Run(round));
        }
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
            let open = || Stream::open_extra(setup.clone());
            match errand {
                Errand::End => return,
                Errand::Run(round) => {
                    let stream = opened.get_or_insert_with(open);
                    round.send(round.run(stream.as_mut(), &self.outbox), &self.outbox);
                    stream.iter_mut().for_each(|stream| self.check(stream, &round.target));
                }
                Errand::Rehearse(target, cases) => {
                    let stream = opened.get_or_insert_with(open);
                    self.rehearsal.wait();
                    let ran = stream.as_mut().map(|stream| stream.run(&target, &cases, &|_| {}));
                    if let Ok(Ok(Reply::Outcomes(all))) = ran
                        && all.iter().all(|it| it.verdict == Verdict::Pass)
                    {
                        self.ready.fetch_add(1, Ordering::Relaxed);
                        self.share_out();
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
    is_long: bool,
    team: Arc<Team>,
}

impl Threads {
    /// With one stream there is only the worker's own.
    pub fn new(setup: &Setup, streams: usize, outbox: Outbox) -> Self {
        let (count, (errands, inbox)) = (if streams > 1 { streams } else { 0 }, mpsc::channel());
        let team = Arc::new(Team {
            count,
            largest: largest_shared(&setup.device),
            errands: (errands, inbox.into()),
            left: Mutex::default(),
            rehearsal: Barrier::new(count),
            ready: 0.into(),
            must_be_alone: false.into(),
            outbox,
        });
        for _ in 0..count {
            let (team, setup) = (team.clone(), setup.clone());
            std::thread::spawn(move || team.work(setup));
        }
        Self { is_long: setup.is_long, team }
    }

    pub fn accept(&self, round: Prefetched) {
        self.team.left().push(round);
        self.team.share_out();
    }

    /// Runs a round that no thread has taken on the worker's `own` stream, and starts the threads'
    /// adapters when it is time.
    pub fn run_if_left(
        &self,
        ticket: usize,
        target: &Target,
        own: &mut Stream,
        prelude: &mut Prelude,
    ) {
        let team = &*self.team;
        let Some(round) = team.left().extract_if(.., |it| it.ticket == ticket).next() else {
            if target.is_library() {
                team.outbox.send(Reply::Ahead(ticket, Reply::Aside.into()));
            }
            return;
        };
        if team.may_multiply(&round) && (self.is_long || prelude.busy > LASTING) {
            team.check(own, &round.target);
            prelude.known.retain(|case| team.is_small(case));
            if !prelude.has_rehearsed && !prelude.known.is_empty() && team.may_multiply(&round) {
                prelude.has_rehearsed = true;
                let rehearse = || Errand::Rehearse(round.target.clone(), prelude.known.clone());
                (0..team.count).for_each(|_| team.send(rehearse()));
                if round.target.is_library() {
                    team.outbox.send(Reply::Rehearsing);
                }
            }
        }
        let began = Instant::now();
        let reply = round.run(Ok(own), &team.outbox);
        prelude.busy += began.elapsed();
        prelude.note(&round.cases, &reply);
        round.send(reply, &team.outbox);
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        (0..self.team.count).for_each(|_| self.team.send(Errand::End));
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixStream;

    use super::*;
    use crate::backend::adapter::host_device;

    #[test]
    fn a_round_is_accepted_while_the_supervisor_reads_no_replies() {
        let (mut socket, _supervisor) = UnixStream::pair().unwrap();
        socket.set_nonblocking(true).unwrap();
        while socket.write(&[0]).is_ok() {}
        socket.set_nonblocking(false).unwrap();
        let setup = Setup { device: host_device(), bare: false, memory_cap: 0, is_long: true };
        let threads = Threads::new(&setup, 2, Outbox::new(socket));
        threads.team.ready.store(2, Ordering::Relaxed);
        let target = crate::spec::load("lib/torch").unwrap().into();
        let (done, left) = mpsc::channel();
        std::thread::spawn(move || {
            threads.accept(Prefetched { ticket: 0, target, is_sole_target: true, cases: vec![] });
            done.send(threads.team.left().len())
        });
        assert_eq!(left.recv_timeout(Duration::from_secs(30)), Ok(0));
    }
}
