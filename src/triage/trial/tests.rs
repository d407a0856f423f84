//! The triage of probes, on modelled runtimes.

use itertools::Itertools;

use super::*;
use crate::model::api::Api;
use crate::model::device::Device;
use crate::model::finding::Finding;
use crate::model::outcome::{Outcome, Verdict};
use crate::model::trial::{Cycle, Fill, Kind, Probe, Quantity, Series, Soak, Trial, Tried};
use crate::probe::series::{cliff, leak};
use crate::probe::tests::{GIB, gpu, host_memory, paging};
use crate::probe::{Bounds, Choice, Order, plan};

/// Confirms and shrinks the first failure of a probe on a model, and returns all that it was asked.
fn investigate(
    probe: Probe,
    bounds: &Bounds,
    model: impl Fn(Trial) -> (Outcome, Vec<Series>),
) -> (Option<Finding>, Vec<Tried>, Vec<Trial>) {
    let mut asked = Vec::new();
    let mut attempt = |Order { trial, .. }| {
        asked.push(trial);
        let (outcome, series) = model(trial);
        Some(Tried { device: bounds.device.id.clone(), trial, outcome, series })
    };
    let mut orders = plan(probe, bounds, None);
    orders.retain(|order| bounds.admit(&order.trial).is_ok());
    let tried = orders.iter().flat_map(|&order| attempt(order)).collect_vec();
    let (order, first) =
        orders.iter().zip(&tried).find(|it| it.1.outcome.verdict.is_finding()).unwrap();
    let finding = confirm(*order, first, bounds, &mut attempt).map(|finding| {
        let mut study = TrialStudy::new(finding, &tried, bounds, &mut attempt);
        study.shrink();
        study.try_without_guard();
        study.finding()
    });
    (finding, tried, asked)
}

fn fills(
    fails: impl Fn(Fill) -> bool,
    verdict: Verdict,
) -> impl Fn(Trial) -> (Outcome, Vec<Series>) {
    move |trial| {
        let fails = matches!(trial, Trial::Fill(fill) if fails(fill));
        (Outcome::of(if fails { verdict } else { Verdict::Pass }), Vec::new())
    }
}

#[test]
fn a_wrong_fill_that_never_recurs_is_unconfirmed_and_a_lack_of_resources_is_no_finding() {
    let (choice, device) = (Choice::default(), gpu(Api::OpenCl));
    let bounds = Bounds::new(&choice, &device, Some(GIB));
    let once = |verdict| {
        let fresh = std::cell::Cell::new(true);
        let finding = investigate(Probe::Fill, &bounds, fills(|_| fresh.replace(false), verdict)).0;
        finding.map(|finding| finding.unconfirmed)
    };
    assert_eq!([Verdict::Mismatch, Verdict::ResourceError].map(once), [Some(true), None]);
}

#[test]
fn a_truncated_length_shrinks_to_2_to_the_32_past_no_known_hang() {
    let (choice, device) = (Choice::default(), gpu(Api::OpenCl));
    let bounds = Bounds::new(&choice, &device, Some(70 * GIB));
    let model = fills(|fill| fill.pattern == 1 && fill.size >= 1 << 32, Verdict::Mismatch);
    let (finding, _, asked) = investigate(Probe::Fill, &bounds, model);
    let finding = finding.unwrap();
    assert_eq!(
        finding.test.to_string(),
        "clEnqueueFillBuffer, 4294967296 bytes (memory=buffer pattern=1)"
    );
    assert_eq!(finding.passes_when.unwrap(), "offset + size < 4294967296 or pattern > 1");
    for trial in asked {
        let Trial::Fill(fill) = trial else { panic!("{trial} is no fill") };
        assert!(fill.memory == Kind::Buffer && (fill.pattern > 1 || fill.size >> 31 & 1 == 0));
    }
}

#[test]
fn a_threshold_between_the_planned_lengths_is_found_exactly() {
    let (choice, device) = (Choice::default(), gpu(Api::Cuda));
    let bounds = Bounds::new(&choice, &device, Some(70 * GIB));
    let model = fills(|fill| fill.size >= 77_777, Verdict::Crash);
    let finding = investigate(Probe::Fill, &bounds, model).0.unwrap();
    assert_eq!(finding.test.trial().unwrap().size(), 77_777);
}

#[test]
fn an_overrun_that_crashes_without_its_guard_is_one_finding_and_a_crash() {
    let (choice, device) = (Choice::default(), gpu(Api::Cuda));
    let bounds = Bounds::new(&choice, &device, Some(70 * GIB));
    let model = |trial: Trial| {
        let tight = trial.fill().is_some_and(|fill| fill.tight);
        fills(|fill| fill.size > 1 << 32, if tight { Verdict::Crash } else { Verdict::Overrun })(
            trial,
        )
    };
    let (finding, tried, _) = investigate(Probe::Fill, &bounds, model);
    let (finding, overrun) = (finding.unwrap(), tried.iter().rfind(|it| it.outcome.hits > 0));
    let title =
        "probe/fill: crash for cuMemset, 4294967297 bytes (memory=buffer pattern=1 tight=1)";
    assert_eq!((finding.title(), finding.id), (title.into(), finding_id(overrun.unwrap())));
}

#[test]
fn a_hang_on_a_gpu_is_neither_repeated_nor_shrunk() {
    let (choice, device) = (Choice::default(), gpu(Api::Cuda));
    let bounds = Bounds::new(&choice, &device, Some(70 * GIB));
    let (finding, tried, asked) = investigate(Probe::Fill, &bounds, fills(|_| true, Verdict::Hang));
    assert!(finding.is_some());
    assert_eq!(asked.len(), tried.len());
}

#[test]
fn a_pool_that_fills_up_is_not_confirmed_and_a_leak_is() {
    let (choice, device) = (Choice::default(), gpu(Api::Cuda));
    let bounds = Bounds::new(&choice, &device, None);
    let soak = |pool: u64| {
        let model = |trial: Trial| {
            let series = host_memory(trial.size(), |at| 64 * at.min(pool));
            (
                Outcome::of(if leak(&series).is_some() { Verdict::Leak } else { Verdict::Pass }),
                series,
            )
        };
        investigate(Probe::Soak, &bounds, model).0.map(|finding| finding.test.trial().unwrap())
    };
    assert_eq!(soak(500_000), None);
    let smallest = Soak { cycle: Cycle::Chain, memory: Kind::Buffer, size: 132_000 };
    assert_eq!(soak(u64::MAX), Some(Trial::Soak(smallest)));
}

#[test]
fn a_cliff_that_comes_back_is_a_finding_with_a_smaller_trial() {
    let choice = Choice::default();
    let device = Device::nominal(Api::OpenCl);
    let bounds = Bounds::new(&choice, &device, Some(4 * GIB));
    let model = |trial: Trial| {
        let Trial::Capacity(capacity) = trial else { panic!("{trial} is no test of capacity") };
        let points = paging(capacity, 2 * GIB);
        let verdict = if cliff(&points, 0).is_some() { Verdict::Slowdown } else { Verdict::Pass };
        (Outcome::of(verdict), vec![Series { quantity: Quantity::Bandwidth, points }])
    };
    let finding = investigate(Probe::Capacity, &bounds, model).0.unwrap();
    assert!((2 * GIB..3 * GIB).contains(&finding.test.trial().unwrap().size()));
}
