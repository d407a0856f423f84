//! Triages faults that a fake executor plays, with no device and no clock.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::cause::Cause;
use super::confirm::{Confirmation, confirm};
use super::executor::{Executor, Timeout};
use super::study::Study;
use crate::generate::{Mutator, Space};
use crate::model::api::Api;
use crate::model::case::{Case, Variant};
use crate::model::device::Device;
use crate::model::input::Input;
use crate::model::outcome::{Outcome, Verdict};
use crate::model::sanitizer::Sanitizer;
use crate::model::shape::Shape;
use crate::spec::{self, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| spec::load("faulty/opencl/halving").unwrap());
static DEVICE: LazyLock<Device> = LazyLock::new(|| Device::nominal(Api::OpenCl));

pub(super) fn mutator() -> Mutator<'static> {
    Mutator { target: &TARGET, device: &DEVICE, memory_cap: u64::MAX }
}

pub(super) fn case(size: u64, wg: u64, input: &str) -> Case {
    let reduction = TARGET.reductions()[0];
    let input = Input::parse(input, reduction.element.scalar).unwrap();
    Case::new(Variant::new(reduction.element, reduction.op), Shape::new(size, wg), input)
}

/// One launch, as the fake's kernel sees it.
struct Seen<'a> {
    size: u64,
    wg: u64,
    /// The shapes that this worker has run.
    earlier: &'a [Shape],
    /// The launches so far, in all workers.
    launches: u64,
    timeout: Timeout,
}

#[derive(Clone)]
struct Fake {
    kernel: fn(&Seen) -> Verdict,
    earlier: Vec<Shape>,
    launches: u64,
}

impl Executor for Fake {
    fn device(&self) -> &Device {
        &DEVICE
    }

    fn sanitizer(&self) -> Option<Sanitizer> {
        None
    }

    fn run(
        &mut self,
        cases: &[Case],
        outcomes: &mut [Option<Outcome>],
        timeout: Timeout,
        _: Option<Instant>,
    ) -> Result<Option<usize>> {
        for (place, case) in cases.iter().enumerate() {
            if outcomes[place].is_some() {
                continue;
            }
            let mut worst = Outcome::of(Verdict::Pass);
            for _ in 0..case.repeats {
                self.launches += 1;
                let (Shape { size, wg, .. }, launches) = (case.shape, self.launches);
                let seen = Seen { size, wg, earlier: &self.earlier, launches, timeout };
                let verdict = (self.kernel)(&seen);
                worst.verdict = worst.verdict.max(verdict);
                worst.hits += u32::from(verdict.is_finding());
            }
            self.earlier.push(case.shape);
            if outcomes[place].insert(worst).is_fatal() {
                self.restart();
                return Ok(Some(place));
            }
        }
        Ok(None)
    }

    fn restart(&mut self) {
        self.earlier.clear();
    }

    fn time_limit(&self, _: &Case, timeout: Timeout) -> Duration {
        Duration::from_millis(if timeout == Timeout::Short { 400 } else { 3000 })
    }

    fn is_slow(&mut self, _: &Case) -> Result<bool> {
        Ok(false)
    }

    fn duplicate(&self) -> Self {
        Self { earlier: Vec::new(), ..self.clone() }
    }

    fn others(&self) -> Vec<Self> {
        Vec::new()
    }

    fn sanitizers(&self) -> Vec<Self> {
        Vec::new()
    }
}

/// Studies the last of these sizes and group sizes, which ended in `seen` after the others.
fn triage(shapes: &[(u64, u64)], seen: Verdict, kernel: fn(&Seen) -> Verdict) -> Option<Cause> {
    let mut history: Vec<Case> = shapes.iter().map(|&(size, wg)| case(size, wg, "all 1")).collect();
    let mut study = Study::new(Fake { kernel, earlier: vec![], launches: 0 }, mutator(), &[]);
    let confirmation = confirm(&mut study.worker, &history.pop()?, &Outcome::of(seen), &history);
    let Confirmation::Confirmed(first) = confirmation.unwrap() else { return None };
    Some(study.cause(*first, (0, 0.0), Some(&Space::default())))
}

fn minimum(cause: &Cause) -> (Verdict, u64, u64) {
    (cause.finding.verdict(), cause.case().shape.size, cause.case().shape.wg)
}

fn when(fails: bool, verdict: Verdict) -> Verdict {
    if fails { verdict } else { Verdict::Pass }
}

#[test]
fn a_failure_that_never_shows_again_is_no_finding() {
    assert!(triage(&[(7, 7), (5000, 64)], Verdict::Mismatch, |_| Verdict::Pass).is_none());
}

#[test]
fn a_flaky_failure_is_shrunk_and_keeps_its_hit_rate() {
    let flaky = |it: &Seen| {
        when(it.size > 64 && it.wg > 32 && it.launches.is_multiple_of(5), Verdict::Mismatch)
    };
    let cause = triage(&[(5000, 250)], Verdict::Mismatch, flaky).unwrap();
    assert_eq!(minimum(&cause), (Verdict::Mismatch, 65, 33));
    assert!((40..=41).contains(&cause.finding.hits) && cause.finding.tries == 201);
}

#[test]
fn a_failure_keeps_the_one_earlier_case_that_it_needs() {
    let stale = |it: &Seen| {
        when(it.size > 5 && it.earlier.iter().any(|shape| shape.size == 777), Verdict::Mismatch)
    };
    let shapes = [(10, 1), (20, 2), (777, 7), (30, 3), (40, 4), (5000, 64)];
    let cause = triage(&shapes, Verdict::Mismatch, stale).unwrap();
    assert_eq!(minimum(&cause), (Verdict::Mismatch, 6, 1));
    assert!(cause.finding.before.iter().map(|case| case.shape.size).eq([777]));
}

#[test]
fn a_hang_beside_a_mismatch_is_a_finding_of_its_own() {
    let both = |it: &Seen| match it.wg {
        3 if it.size > 1 => Verdict::Hang,
        wg => when(!wg.is_power_of_two() && it.size >= wg, Verdict::Mismatch),
    };
    let mismatch = triage(&[(5000, 250)], Verdict::Mismatch, both).unwrap();
    let hang = triage(&[(5000, 3)], Verdict::Hang, both).unwrap();
    assert_eq!(minimum(&mismatch), (Verdict::Mismatch, 5, 5));
    assert_eq!(minimum(&hang), (Verdict::Hang, 2, 3));
    assert!(!mismatch.is_same_fault(&hang));
}

#[test]
fn workers_that_die_while_a_case_shrinks_change_neither_its_minimum_nor_its_id() {
    const WRONG: fn(&Seen) -> Verdict = |it| when(it.size > 100 && it.wg > 4, Verdict::Mismatch);
    let dying = |it: &Seen| if it.size == 8 && it.wg == 3 { Verdict::Crash } else { WRONG(it) };
    let steady = triage(&[(5000, 250)], Verdict::Mismatch, WRONG).unwrap();
    let cause = triage(&[(5000, 250)], Verdict::Mismatch, dying).unwrap();
    assert_eq!(minimum(&cause), (Verdict::Mismatch, 101, 5));
    assert_eq!(cause.finding.id, steady.finding.id);
}

#[test]
fn a_case_that_only_outlasts_the_short_timeout_is_not_the_smallest_hang() {
    let busy = |it: &Seen| {
        let late = it.timeout == Timeout::Short && (it.size, it.wg) == (1, 2);
        when(late || it.size > 2 && it.wg > 4, Verdict::Hang)
    };
    let cause = triage(&[(5000, 250)], Verdict::Hang, busy).unwrap();
    assert_eq!(minimum(&cause), (Verdict::Hang, 3, 5));
}

#[test]
fn shrinking_ends_when_its_budget_is_spent_on_dead_workers() {
    let deadly = |it: &Seen| {
        assert!(it.launches < 400, "each death is charged");
        if it.size == 5000 { Verdict::Mismatch } else { Verdict::Crash }
    };
    let cause = triage(&[(5000, 250)], Verdict::Mismatch, deadly).unwrap();
    assert_eq!(minimum(&cause), (Verdict::Mismatch, 5000, 250));
}
