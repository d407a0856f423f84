//! The probes' judgement, on recorded and constructed series.

use itertools::Itertools;

use super::series::{cliff, leak};
use super::*;
use crate::model::api::Api;
use crate::model::case::Memory;
use crate::model::device::{Device, DeviceKind};
use crate::model::trial::{Capacity, Fill, FillCall, Kind, Probe, Quantity, Series, Trial};

const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

pub fn gpu(api: Api) -> Device {
    let (global_memory, max_allocation) = (80 * GIB, 20 * GIB);
    let memories = vec![Memory::Buffer, Memory::Svm];
    Device { global_memory, max_allocation, memories, ..Device::nominal(api) }
}

pub fn host_memory(launches: u64, bytes: impl Fn(u64) -> u64) -> Vec<Series> {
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
pub fn paging(capacity: Capacity, resident: u64) -> Vec<(u64, u64)> {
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
    let fill = Fill::new(FillCall::FillBuffer, Kind::Buffer, 64);
    let fill = Trial::Fill(Fill { pattern: 4, offset: 8, ..fill });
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
