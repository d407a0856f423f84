//! The probes' judgement, on recorded and constructed series and on modelled runtimes.

use std::time::{Duration, Instant};

use itertools::Itertools;

use super::series::{cliff, leak};
use super::*;
use crate::model::api::Api;
use crate::model::case::Memory;
use crate::model::device::{Device, DeviceKind};
use crate::model::outcome::{Outcome, Verdict};
use crate::model::trial::{
    Capacity, Cycle, Fill, FillCall, Kind, Probe, Quantity, Series, Soak, Trial,
};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

fn gpu(api: Api) -> Device {
    let (global_memory, max_allocation) = (80 * GIB, 20 * GIB);
    let memories = vec![Memory::Buffer, Memory::Svm];
    Device { global_memory, max_allocation, memories, ..Device::nominal(api) }
}

fn host_memory(launches: u64, bytes: impl Fn(u64) -> u64) -> Vec<Series> {
    let points = (1..=100).map(|n| n * launches / 100).map(|at| (at, 90 * MIB + bytes(at)));
    vec![Series { quantity: Quantity::HostMemory, points: points.collect() }]
}

fn rate(series: &[Series]) -> Option<u64> {
    leak(series).map(|leak| leak.1.per_launch.round() as u64)
}

#[test]
fn a_leak_shows_through_warm_up_backlog_and_coarse_pages() {
    let warm_up = |at: u64| 400 * at.min(10_000);
    let backlog = |at: u64| if at % 7000 == 1000 { 20 * MIB } else { 0 };
    assert_eq!(rate(&host_memory(100_000, |at| 64 * at + warm_up(at))), Some(64));
    let noisy = rate(&host_memory(100_000, |at| 64 * at + backlog(at)));
    assert!(noisy.is_some_and(|rate| rate.abs_diff(64) < 3));
    assert!(rate(&host_memory(100_000, |at| 64 * at / MIB * MIB)).is_some());
}

#[test]
fn recorded_chains_on_intel_2022_0_2_leak_with_usm_and_not_with_buffers() {
    let recorded = |stride: u64, kibibytes: &[u64]| {
        let points = (1..).zip(kibibytes).map(|(n, growth)| (n * stride, growth << 10)).collect();
        rate(&[Series { quantity: Quantity::HostMemory, points }])
    };
    let usm = [
        0, 204, 560, 664, 776, 1444, 1544, 1644, 1744, 2152, 2628, 3020, 3504, 3888, 4384, 4784,
        5236, 5728, 6104, 6588, 6968, 7440, 7836, 8316, 8752, 9172, 9632,
    ];
    assert!(recorded(6400, &usm).is_some_and(|rate| (55..75).contains(&rate)));
    let buffers = [
        8, 8, 8, 8, 8, 8, 8, 8, 20, 20, 20, 20, 20, 20, 20, 20, 20, 20, 20, 20, 20, 20, 64, 64, 64,
        64,
    ];
    assert_eq!(recorded(12800, &buffers), None);
}

#[test]
fn warm_up_backlog_and_a_single_step_are_no_leak() {
    let shapes: [&dyn Fn(u64) -> u64; 5] = [
        &|at| 400 * at.min(60_000),
        &|at| if at > 70_000 { 64 * MIB } else { 0 },
        &|at| 500 * (at % 30_000),
        &|at| if at == 100_000 { 0 } else { 500 * at },
        &|at| 2 * at,
    ];
    for shape in shapes {
        assert_eq!(rate(&host_memory(100_000, shape)), None);
    }
}

/// A card that reads at 200 GiB/s, and at 8 GiB/s whatever is past `resident` bytes.
fn paging(capacity: Capacity, resident: u64) -> Vec<(u64, u64)> {
    let seconds =
        |used: u64| used.min(resident) as f64 / 200.0 + used.saturating_sub(resident) as f64 / 8.0;
    capacity.steps().map(|used| (used, (used as f64 / seconds(used)) as u64 * GIB)).into()
}

#[test]
fn paging_the_last_256_megabytes_is_a_cliff_but_a_cache_or_a_dip_is_not() {
    let capacity = Capacity { memory: Kind::Buffer, parts: 2, size: 4 * GIB };
    let found = cliff(&paging(capacity, 4 * GIB - 256 * MIB), 2 * MIB).unwrap();
    assert!(found.after >= 4 * GIB - 256 * MIB && found.from == 200 * GIB);
    let mut dipped = paging(capacity, 4 * GIB);
    dipped[6].1 /= 10;
    assert_eq!(cliff(&dipped, 0), None);
    let small = Capacity { size: 512 * MIB, ..capacity };
    assert_eq!(cliff(&paging(small, 200 * MIB), 200 * MIB), None);
}

/// Confirms and shrinks the first failure of a probe on a model, and returns all that it was asked.
fn investigate(
    probe: Probe,
    bounds: &Bounds,
    model: impl Fn(Trial) -> (Outcome, Vec<Series>),
) -> (Option<Cause>, Vec<Tried>, Vec<Trial>) {
    let mut asked = Vec::new();
    let mut attempt = |Order { trial, .. }| {
        asked.push(trial);
        let (outcome, series) = model(trial);
        Some(Tried { device: bounds.device.id.clone(), trial, outcome, series })
    };
    let mut orders = plan(probe, bounds, None);
    orders.retain(|order| bounds.admit(&order.trial).is_ok());
    let tried = orders.iter().flat_map(|&order| attempt(order)).collect_vec();
    let failed = orders.iter().zip(&tried).filter(|it| it.1.outcome.verdict.is_finding());
    let failed = failed.collect_vec();
    let mut cause = Cause::confirm(*failed[0].0, failed[0].1, bounds, &mut attempt);
    if let Some(cause) = &mut cause {
        cause.failures = failed.iter().map(|it| it.1.trial).collect();
        cause.shrink(&tried, bounds, Instant::now() + Duration::from_secs(60), &mut attempt);
    }
    (cause, tried, asked)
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
fn a_truncated_length_shrinks_to_2_to_the_32_past_no_known_hang() {
    let (choice, device) = (Choice::default(), gpu(Api::OpenCl));
    let bounds = Bounds::new(&choice, &device, Some(70 * GIB));
    let model = fills(|fill| fill.pattern == 1 && fill.size >= 1 << 32, Verdict::Mismatch);
    let (cause, tried, asked) = investigate(Probe::Fill, &bounds, model);
    let finding = cause.unwrap().finding(&tried, (0, 0.0));
    assert_eq!(
        finding.subject(),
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
    let cause = investigate(Probe::Fill, &bounds, model).0.unwrap();
    assert_eq!(cause.smallest.trial.size(), 77_777);
}

#[test]
fn an_overrun_that_crashes_without_its_guard_is_one_finding_and_a_crash() {
    let (choice, device) = (Choice::default(), gpu(Api::Cuda));
    let bounds = Bounds::new(&choice, &device, Some(70 * GIB));
    let model = fills(|fill| fill.size > 1 << 32, Verdict::Overrun);
    let mut cause = investigate(Probe::Fill, &bounds, model).0.unwrap();
    let (id, overrun) = (cause.id(), cause.smallest.clone());
    let outcome = Outcome::of(Verdict::Crash);
    let crash =
        |Order { trial, .. }| Some(Tried { trial, outcome: outcome.clone(), ..overrun.clone() });
    let crashed = cause.unguard(&bounds, &mut { crash }).unwrap();
    assert_eq!(
        crashed.trial.to_string(),
        "cuMemset, 4294967297 bytes (memory=buffer pattern=1 tight=1)"
    );
    assert_eq!((cause.id(), cause.smallest), (id, crashed));
}

#[test]
fn a_hang_on_a_gpu_is_neither_repeated_nor_shrunk() {
    let (choice, device) = (Choice::default(), gpu(Api::Cuda));
    let bounds = Bounds::new(&choice, &device, Some(70 * GIB));
    let (cause, tried, asked) = investigate(Probe::Fill, &bounds, fills(|_| true, Verdict::Hang));
    assert!(cause.is_some());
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
        investigate(Probe::Soak, &bounds, model).0.map(|cause| cause.smallest.trial)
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
    let cause = investigate(Probe::Capacity, &bounds, model).0.unwrap();
    assert!((2 * GIB..3 * GIB).contains(&cause.smallest.trial.size()));
}

#[test]
fn budgets_are_half_a_hosts_memory_and_less_than_a_gpu_has_free() {
    let (card, choice) = (gpu(Api::OpenCl), Choice::default());
    let cpu = Device { kind: DeviceKind::Cpu, ..card.clone() };
    let greedy = Choice { max_memory: Some(500 * GIB), ..Choice::default() };
    assert_eq!(Bounds::on_host(&choice, &cpu, None, 16 * GIB).budget, 8 * GIB);
    assert_eq!(Bounds::on_host(&greedy, &cpu, None, 16 * GIB).budget, 14 * GIB);
    assert_eq!(Bounds::on_host(&choice, &card, None, 128 * GIB).budget, 20 * GIB);
    let bounds = Bounds::on_host(&greedy, &card, Some(50 * GIB), GIB);
    let trials = plan(Probe::Capacity, &bounds, None).iter().map(|it| it.trial).collect_vec();
    assert!(trials.iter().all(|trial| bounds.admit(trial).is_ok()));
    assert!((49 * GIB..50 * GIB).contains(&trials.iter().map(Trial::size).max().unwrap()));
}

#[test]
fn skips_name_a_call_an_expression_or_both() {
    let device = gpu(Api::OpenCl);
    let (call, memory) = (FillCall::FillBuffer, Kind::Buffer);
    let fill = Trial::Fill(Fill {
        call,
        memory,
        size: 64,
        pattern: 4,
        offset: 8,
        zero: false,
        tight: false,
    });
    let skipped = |text: &str| {
        let choice = Choice { skips: vec![text.parse()?], ..Choice::default() };
        Ok::<_, String>(Bounds::new(&choice, &device, None).admit(&fill).is_err())
    };
    for text in ["fillbuffer", "pattern == 4 and size > 2^5", "Buffer: offset == 8", "size / zero"]
    {
        assert_eq!(skipped(text), Ok(true), "{text}");
    }
    for text in ["svm", "pattern == 1", "cuMemset: size > 0"] {
        assert_eq!(skipped(text), Ok(false), "{text}");
    }
    for text in ["", "memcpy: size > 0", "wg > 1", "patern == 1"] {
        assert!(skipped(text).is_err(), "{text}");
    }
}
