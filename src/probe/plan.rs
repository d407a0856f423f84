//! The trials of each probe, from cheap to costly.

use std::time::Duration;

use itertools::{Itertools, iproduct};
use strum::VariantArray;

use super::{Bounds, Order};
use crate::model::device::DeviceKind;
use crate::model::trial::{
    Capacity, Cycle, FURTHEST_FILL, Fill, FillCall, Kind, Probe, Soak, Trial,
};

/// Where a signed 32-bit length wraps. Every second multiple is where an unsigned one does.
const WRAP: u64 = 1 << 31;

/// What the soaks on a device share, unless the user gives a time.
const SOAK_TIME: Duration = Duration::from_secs(30);

/// Whether a fill reaches so far that narrow arithmetic is the likely cause of a failure.
pub fn is_large(fill: &Fill) -> bool {
    fill.end() >= WRAP / 2
}

pub fn plan(probe: Probe, bounds: &Bounds, time: Option<Duration>) -> Vec<Order> {
    match probe {
        Probe::Fill => fills(bounds),
        Probe::Soak => soaks(bounds, time.unwrap_or(SOAK_TIME)),
        Probe::Capacity => capacities(bounds),
    }
}

fn kinds(bounds: &Bounds) -> Vec<Kind> {
    let all = Kind::VARIANTS.iter().copied();
    all.filter(|&kind| kind.is_on(bounds.device) && bounds.wants(kind)).collect()
}

fn fills(bounds: &Bounds) -> Vec<Order> {
    let Bounds { device, choice, budget, .. } = bounds;
    let ways = iproduct!(kinds(bounds), FillCall::VARIANTS.iter().copied())
        .filter(|(kind, call)| call.api() == device.api && call.kinds().contains(kind))
        .map(|(memory, call)| Fill::new(call, memory, 0))
        .collect_vec();
    let reach = match device.kind {
        DeviceKind::Simulator => 5 << 12,
        DeviceKind::Cpu if choice.max_memory.is_none() => 4 * WRAP + WRAP / 4,
        _ => FURTHEST_FILL,
    };
    let reach = reach.min(*budget).min(device.max_allocation);
    let mut all = Vec::new();
    if choice.sizes.is_empty() {
        all.extend(ways.iter().flat_map(small_fills));
        for (turn, way) in ways.iter().enumerate() {
            // A CPU takes seconds for each, so there a call gets one kind, and the rest take turns.
            let thinned = device.kind != DeviceKind::Gpu;
            if !thinned || ways[..turn].iter().all(|other| other.call != way.call) {
                all.extend(large_fills(way, thinned.then_some(turn)));
            }
        }
        // If time runs out, every call has had its memsets.
        all.sort_by_key(|fill| {
            (is_large(fill) && device.kind == DeviceKind::Gpu).then_some(fill.pattern)
        });
        all.retain(|fill| fill.room() <= reach && Trial::Fill(*fill).check().is_ok());
    } else {
        for (way, &size) in iproduct!(&ways, &choice.sizes) {
            let patterns = way.call.patterns().iter().filter(|&&it| size.is_multiple_of(it));
            all.extend(patterns.map(|&pattern| Fill { size, pattern, ..*way }));
        }
    }
    // Touching new memory costs more than a fill, so trials share an allocation.
    let admitted = all.iter().filter(|&&fill| bounds.admit(&Trial::Fill(fill)).is_ok());
    let rooms = admitted.map(|fill| (is_large(fill), fill.room())).into_grouping_map().max();
    let order = |fill: Fill| Order {
        room: rooms.get(&is_large(&fill)).copied().unwrap_or(0),
        ..Order::of(Trial::Fill(fill))
    };
    all.into_iter().unique().map(order).collect()
}

/// Every pattern with tails of each length, whole 12- and 16-byte elements, and odd starts.
fn small_fills(way: &Fill) -> Vec<Fill> {
    let mut fills = Vec::new();
    for &pattern in way.call.patterns() {
        let repeats = [1, 2, 3, 5, 7, 17].map(|count| count * pattern);
        let elements = iproduct!([12, 16], [1, 3, 1001, 100_003]).map(|(width, n)| width * n);
        let edges = [1 << 8, 1 << 12, 1 << 16, 1 << 20, 1 << 24];
        let edges = edges.into_iter().flat_map(|edge| [edge - pattern, edge, edge + pattern]);
        for size in repeats.into_iter().chain(elements).chain(edges).sorted() {
            let starts =
                [(0, false), (pattern, false), (4096 + 3 * pattern, false), (pattern, true)];
            let starts = &starts[..if size > 1 << 22 { 2 } else { 4 }];
            let fill = |&(offset, zero): &(u64, bool)| Fill { size, pattern, offset, zero, ..*way };
            fills.extend(starts.iter().map(fill));
        }
    }
    fills
}

/// The bytes of the largest square of `element`-byte elements within `bytes`.
fn square(element: u64, bytes: u64) -> u64 {
    (bytes / element).isqrt().pow(2) * element
}

/// Lengths at and between the multiples of 2^31, and short fills that start there.
fn large_fills(way: &Fill, turn: Option<usize>) -> Vec<Fill> {
    let mut fills = Vec::new();
    for (band, shape) in iproduct!(0..FURTHEST_FILL / WRAP, 0..7) {
        if turn.is_some_and(|turn| (turn + shape + band as usize).is_multiple_of(3)) {
            continue;
        }
        let all = way.call.patterns();
        // Every second one is a memset, as most fills are.
        let patterns = match turn.map(|turn| turn + shape + 7 * band as usize) {
            None => all,
            Some(turn) if turn % 2 == 0 || all.len() == 1 => &all[..1],
            Some(turn) => std::slice::from_ref(&all[1 + turn / 2 % (all.len() - 1)]),
        };
        for &pattern in patterns {
            let start = band * WRAP;
            let (size, offset, zero) = match shape {
                0 => (square(16, start + WRAP / 8), 0, false),
                1 => (square(12, start + WRAP / 2), 0, true),
                2 => (square(12, start + WRAP / 4 * 3), 3 * pattern, false),
                3 => (start, 0, false),
                4 => (start + pattern, pattern, false),
                5 => (3 * 4096, start.saturating_sub(4096 + pattern), false),
                _ => (start + WRAP - pattern, 0, false),
            };
            let size = size / pattern * pattern;
            fills.push(Fill { size, pattern, offset, zero, ..*way });
        }
    }
    fills.retain(is_large);
    fills
}

fn soaks(bounds: &Bounds, time: Duration) -> Vec<Order> {
    // A chain's leak is the smallest, a few words a launch, so it gets the most launches.
    let cycles =
        [(Cycle::Chain, 3, 400_000), (Cycle::Queues, 1, 40_000), (Cycle::Buffers, 1, 40_000)];
    let (kinds, asked) = (kinds(bounds), &bounds.choice.sizes);
    let shares = 5 * kinds.len() * asked.len().max(1);
    let mut orders = Vec::new();
    for ((cycle, share, most), &memory) in iproduct!(cycles, &kinds) {
        let sizes = if asked.is_empty() { std::slice::from_ref(&most) } else { asked };
        orders.extend(sizes.iter().map(|&size| Order {
            time: Some(time / shares as u32 * share).filter(|_| asked.is_empty()),
            ..Order::of(Trial::Soak(Soak { cycle, memory, size }))
        }));
    }
    orders
}

fn capacities(bounds: &Bounds) -> Vec<Order> {
    let Bounds { device, choice, budget, .. } = bounds;
    let budget = match device.kind {
        DeviceKind::Simulator if choice.max_memory.is_none() => (*budget).min(1 << 18),
        _ => *budget,
    };
    // Other kinds are laid out as buffers are, so they get the one split that reaches the budget.
    let enough = budget.div_ceil(device.max_allocation.max(1)).max(2);
    let splits = |kind| match kind {
        Kind::Buffer => vec![1, 2, enough, enough.max(16)],
        _ => vec![enough],
    };
    let mut trials = Vec::new();
    for memory in kinds(bounds) {
        for parts in splits(memory) {
            let most = [budget.min(parts.saturating_mul(device.max_allocation))];
            for total in if choice.sizes.is_empty() { &most[..] } else { &choice.sizes } {
                // Drivers round a large allocation up to pages of 2 MiB.
                let page = if total / parts >= 32 << 20 { 2 << 20 } else { 512 };
                let size = total / parts / page * page * parts;
                trials.push(Trial::Capacity(Capacity { memory, parts, size }));
            }
        }
    }
    trials.into_iter().unique().map(Order::of).collect()
}
