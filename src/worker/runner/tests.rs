//! The client of a worker, against a fake whose time passes at once.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::Ordering;

use super::*;
use crate::model::api::Api;
use crate::model::case::Variant;
use crate::model::trial::{Fill, FillCall, Kind, Trial};
use crate::probe::Order;
use crate::worker::client::{Heard, TICK};

/// What the fake does with a case or a trial.
#[derive(Clone, Copy)]
enum Act {
    Pass,
    Die(&'static str),
    Hang,
    /// It builds for this many seconds, runs for that many, and passes.
    Take(u64, u64),
}

/// Chooses by the sizes of a request, up to the present one.
type Script = Arc<dyn Fn(&[u64]) -> Act + Send + Sync>;

/// The sizes in each request that any worker got, and whether it was sent ahead.
type Log = Arc<Mutex<Vec<(Vec<u64>, bool)>>>;

struct Fake {
    script: Script,
    log: Log,
    coming: VecDeque<Heard>,
}

impl Fake {
    fn work(&mut self, sizes: Vec<u64>, ticket: Option<usize>, answer: Reply) {
        self.log.lock().unwrap().push((sizes.clone(), ticket.is_some()));
        let say = |reply: Reply| match ticket {
            Some(ticket) => Heard::Reply(Reply::Ahead(ticket, reply.into())),
            None => Heard::Reply(reply),
        };
        for place in 0..sizes.len() {
            let job = Some(place);
            match (self.script)(&sizes[..=place]) {
                Act::Pass => {}
                Act::Die(signal) => {
                    self.coming.push_back(Heard::Death(Outcome::failed(Verdict::Crash, signal, "")))
                }
                Act::Hang => self.coming.extend((0..1000).map(|_| Heard::Silence)),
                Act::Take(build, run) => {
                    for (phase, seconds) in
                        [(Phase::Building { job }, build), (Phase::Running { job }, run)]
                    {
                        self.coming.push_back(say(Reply::Phase(phase)));
                        let ticks = 1000 * seconds / TICK.as_millis() as u64;
                        self.coming.extend((0..ticks).map(|_| Heard::Silence));
                    }
                }
            }
        }
        self.coming.push_back(say(answer));
    }

    fn run(&mut self, cases: &[&Case], ticket: Option<usize>) {
        let passes = Reply::Outcomes(vec![Outcome::of(Verdict::Pass); cases.len()]);
        self.work(cases.iter().map(|case| case.shape.size).collect(), ticket, passes);
    }
}

impl Link for Fake {
    fn send(&mut self, request: &Request<&Case>) {
        match request {
            Request::Open(..) | Request::OpenForProbes(_) => {
                self.coming.push_back(Heard::Reply(Reply::Opened(Ok(()))))
            }
            Request::Run(_, cases) => self.run(cases, None),
            Request::Ahead { ticket, cases, .. } => self.run(cases, Some(*ticket)),
            Request::Probe(order) => {
                let pass = Reply::Measured(Outcome::of(Verdict::Pass), Vec::new());
                self.work(vec![order.trial.size()], None, pass)
            }
            _ => {}
        }
    }

    fn listen(&mut self) -> Heard {
        self.coming.pop_front().expect("the client waits only for what it asked")
    }

    fn printed(&mut self) -> String {
        String::new()
    }

    fn take_printed(&mut self, _: Duration) -> String {
        String::new()
    }
}

/// A runner that allows a case 3 seconds, and a build 30.
fn runner(script: impl Fn(&[u64]) -> Act + Send + Sync + 'static) -> (Runner, Log) {
    let targets = vec![crate::spec::load("opencl/tree").unwrap().into()];
    let watchdog = Watchdog { fixed: None, base: Watchdog::BASE, build: Duration::from_secs(30) };
    let device = Device::nominal(Api::OpenCl);
    let mut runner = Runner::new(device, targets, watchdog, 1 << 30, Arc::default());
    let (script, log): (Script, Log) = (Arc::new(script), Log::default());
    let shared = log.clone();
    runner.spawn = Box::new(move |_, _| {
        let (script, log) = (script.clone(), shared.clone());
        Ok(Box::new(Fake { script, log, coming: VecDeque::new() }))
    });
    (runner, log)
}

/// A script that passes all sizes but one.
fn at(size: u64, act: Act) -> impl Fn(&[u64]) -> Act {
    move |sizes| if sizes.last() == Some(&size) { act } else { Act::Pass }
}

/// The same, but only the first time that any worker meets it.
fn once_at(size: u64, act: Act) -> impl Fn(&[u64]) -> Act {
    let met = AtomicBool::new(false);
    move |sizes| match sizes.last() == Some(&size) && !met.swap(true, Ordering::Relaxed) {
        true => act,
        false => Act::Pass,
    }
}

fn round(runner: &Runner, sizes: impl IntoIterator<Item = u64>) -> Arc<Round> {
    let (target, reduction) = (&runner.targets[0], &runner.targets[0].reductions()[0]);
    let mut variant = Variant::new(reduction.element, reduction.op);
    target.complete(&mut variant).unwrap();
    let case = |size| Case::blank(variant.clone(), reduction, target.shape(size, 32));
    Round { target: 0, cases: sizes.into_iter().map(case).collect(), owed: false, seconds: 0.0 }
        .into()
}

/// The size and the label of each case that does not pass.
fn failures(runner: &mut Runner, round: &Round) -> Vec<String> {
    let results = round.cases.iter().zip(runner.run(0, &round.cases).unwrap());
    let failed = results.filter(|(_, outcome)| outcome.verdict != Verdict::Pass);
    failed.map(|(case, outcome)| format!("{} {}", case.shape.size, outcome.label())).collect()
}

fn failures_to_9(script: impl Fn(&[u64]) -> Act + Send + Sync + 'static) -> Vec<String> {
    let mut runner = runner(script).0;
    let round = round(&runner, 1..=9);
    failures(&mut runner, &round)
}

#[test]
fn a_crash_is_blamed_on_its_case_and_the_later_ones_still_run() {
    assert_eq!(failures_to_9(at(4, Act::Die("SIGSEGV"))), ["4 crash SIGSEGV"]);
}

#[test]
fn a_crash_that_no_case_has_alone_is_blamed_on_the_end_of_the_shortest_batch_that_has_it() {
    for last in 2..=9 {
        let after_others = move |sizes: &[u64]| match sizes {
            [_] => Act::Pass,
            _ => at(last, Act::Die("SIGBUS"))(sizes),
        };
        assert_eq!(failures_to_9(after_others), [format!("{last} crash SIGBUS")]);
    }
}

#[test]
fn a_crash_that_never_recurs_is_kept_unless_it_came_from_outside() {
    assert_eq!(failures_to_9(once_at(4, Act::Die("SIGSEGV"))), ["9 crash SIGSEGV"]);
    let mut runner = runner(once_at(4, Act::Die("SIGTERM"))).0;
    let round = round(&runner, 1..=9);
    assert_eq!((failures(&mut runner, &round).len(), runner.notes.len()), (0, 1));
}

#[test]
fn a_long_run_is_a_hang_and_a_long_build_is_not() {
    assert_eq!(failures_to_9(at(4, Act::Take(0, 4))), ["4 hang"]);
    assert_eq!(failures_to_9(at(4, Act::Take(31, 0))), ["4 inconclusive slow build"]);
    // Each phase of each case has its whole time.
    assert_eq!(failures_to_9(|_| Act::Take(29, 2)), [""; 0]);
}

#[test]
fn a_killed_worker_refuses_a_large_case_and_ends_the_run_at_a_small_one() {
    let mut runner = runner(|_| Act::Die("SIGKILL")).0;
    let (large, small) = (round(&runner, [1 << 24]), round(&runner, [1]));
    assert_eq!(failures(&mut runner, &large), ["16777216 refused SIGKILL"]);
    assert!(matches!(runner.run(0, &small.cases), Err(Halt::Unusable(_))));
}

#[test]
fn a_stopped_run_waits_for_no_answer() {
    let mut runner = runner(|_| Act::Pass).0;
    runner.stop.store(true, Ordering::Relaxed);
    let round = round(&runner, [1]);
    assert!(matches!(runner.run(0, &round.cases), Err(Halt::Stopped)));
}

/// Runs one round, and sends the next two ahead.
fn send_ahead(runner: &mut Runner) -> [Arc<Round>; 2] {
    let [first, second, third] = [1, 4, 7].map(|size| round(runner, size..size + 3));
    assert!(failures(runner, &first).is_empty());
    assert!(runner.prefetch(&second) && runner.prefetch(&third) && runner.prefetch(&second));
    [second, third]
}

#[test]
fn a_round_that_was_sent_ahead_runs_again_only_if_it_has_changed() {
    let (mut runner, log) = runner(|_| Act::Pass);
    let [_, third] = send_ahead(&mut runner);
    for round in [round(&runner, [4, 6]), third] {
        assert!(failures(&mut runner, &round).is_empty());
    }
    let sent = [(vec![4, 5, 6], true), (vec![7, 8, 9], true), (vec![4, 6], false)];
    assert_eq!(log.lock().unwrap()[1..], sent);
}

#[test]
fn a_failure_in_a_round_that_was_sent_ahead_has_the_right_owner_and_ends_sending_ahead() {
    let acts = [(Act::Die("SIGSEGV"), "8 crash SIGSEGV"), (Act::Take(0, 60), "8 hang")];
    for (streams, (act, label)) in itertools::iproduct!([1, 4], acts) {
        let mut runner = Runner { streams, ..runner(at(8, act)).0 };
        let [second, third] = send_ahead(&mut runner);
        assert!(failures(&mut runner, &second).is_empty());
        assert_eq!(failures(&mut runner, &third), [label]);
        assert!(!runner.prefetch(&second));
    }
}

#[test]
fn a_round_that_has_ended_keeps_its_outcomes_when_time_runs_out_during_another() {
    let (mut runner, log) = runner(at(5, Act::Take(0, 1)));
    let [first, quick, slow] = [1, 7, 4].map(|size| round(&runner, size..size + 3));
    failures(&mut runner, &first);
    assert!(runner.prefetch(&quick) && runner.prefetch(&slow));
    runner.due = Some(Instant::now() - TICK);
    assert!(matches!(runner.run(0, &slow.cases), Err(Halt::Stopped)));
    assert_eq!([&quick, &slow].map(|it| runner.has_finished(it)), [true, false]);
    assert_eq!((failures(&mut runner, &quick).len(), log.lock().unwrap().len()), (0, 3));
}

#[test]
fn once_it_is_due_a_silence_is_waited_out_only_if_it_could_soon_be_called_a_hang() {
    let late = |base| {
        let mut runner = runner(at(4, Act::Hang)).0;
        let (first, last) = (round(&runner, [1]), round(&runner, [4]));
        failures(&mut runner, &first);
        (runner.due, runner.keeps_late_failures) = (Some(Instant::now() - TICK), true);
        runner.watchdog.base = base;
        runner.advance(0, &last.cases, &mut vec![None; 1]).ok()
    };
    assert_eq!([Watchdog::BASE, LONGEST_LATE_SILENCE + TICK].map(late), [Some(Some(0)), None]);
}

#[test]
fn a_crash_among_several_streams_that_never_recurs_is_kept() {
    let mut runner = Runner { streams: 4, ..runner(once_at(5, Act::Die("SIGSEGV"))).0 };
    let failed = send_ahead(&mut runner).map(|round| failures(&mut runner, &round));
    assert_eq!(failed.concat(), ["9 crash SIGSEGV"]);
}

#[test]
fn a_probe_hangs_only_in_the_call_under_test() {
    let order = Order::of(Trial::Fill(Fill::new(FillCall::FillBuffer, Kind::Buffer, 8)));
    let outcome = |act| runner(move |_| act).0.probe(order).unwrap().outcome;
    assert_eq!(outcome(Act::Take(100, 10)).verdict, Verdict::Pass);
    assert_eq!(outcome(Act::Take(0, 20)).verdict, Verdict::Hang);
    assert_eq!(outcome(Act::Take(200, 0)).verdict, Verdict::Inconclusive);
}

#[test]
fn a_search_waits_out_a_hang_past_its_cutoff_and_blames_its_case_but_stops_at_a_sign_of_life() {
    let late = |act, keeps_late_failures| {
        let mut runner = runner(at(4, act)).0;
        let (first, last) = (round(&runner, [1]), round(&runner, 1..=9));
        failures(&mut runner, &first);
        runner.cutoff = Some(Instant::now() - TICK);
        runner.keeps_late_failures = keeps_late_failures;
        runner.advance(0, &last.cases, &mut vec![None; 9]).ok()
    };
    assert_eq!(late(Act::Hang, true), Some(Some(3)));
    assert_eq!(late(Act::Die("SIGSEGV"), true), Some(Some(3)));
    assert_eq!(late(Act::Take(0, 1), true), None);
    assert_eq!(late(Act::Hang, false), None);
}
