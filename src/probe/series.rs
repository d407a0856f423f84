//! Tells a leak from warm-up and backlog, and a cliff from noise and caches.

use itertools::Itertools;

use crate::model::trial::{Quantity, Series};

/// A shorter series of memory is not judged.
pub const LEAST_POINTS: usize = 16;

/// A cliff leaves less than one part in this many of the bandwidth.
pub const SLOWER: u64 = 2;

/// The growth after warm-up that a leak must reach. Drivers take device memory 2 MiB at a time.
pub fn least_growth(quantity: Quantity) -> u64 {
    if quantity == Quantity::DeviceMemory { 8 << 20 } else { 1 << 20 }
}

/// How memory changed after warm-up, which is taken to be a series' first quarter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Growth {
    pub bytes: i64,
    pub per_launch: f64,
    /// Whether each quarter of the judged part had a tenth of the growth or more.
    pub steady: bool,
}

pub fn growth(points: &[(u64, u64)]) -> Option<Growth> {
    if points.len() < LEAST_POINTS {
        return None;
    }
    let judged = &points[points.len() / 4..];
    // What was given back later was backlog, so each mark is the least from there to the end.
    let marks = [0, 1, 2, 3, 4].map(|quarter| {
        let rest = &judged[(judged.len() - 2) * quarter / 4..];
        (rest[0].0, rest.iter().map(|point| point.1).min().unwrap_or(0) as i64)
    });
    let bytes = marks[4].1 - marks[0].1;
    let steady = bytes > 0 && marks.iter().tuple_windows().all(|(a, b)| 10 * (b.1 - a.1) >= bytes);
    let per_launch = bytes as f64 / marks[4].0.saturating_sub(marks[0].0).max(1) as f64;
    Some(Growth { bytes, per_launch, steady })
}

/// The first series that leaks.
pub fn leak(series: &[Series]) -> Option<(Quantity, Growth)> {
    series.iter().filter(|it| it.quantity != Quantity::Bandwidth).find_map(|it| {
        let growth = growth(&it.points)?;
        (growth.steady && growth.bytes >= least_growth(it.quantity) as i64)
            .then_some((it.quantity, growth))
    })
}

/// Whether a series grew in its second half, so that more launches might show a leak.
pub fn is_growing(Series { quantity, points }: &Series) -> bool {
    let (Some(middle), Some(last)) = (points.get(points.len() / 2), points.last()) else {
        return false;
    };
    last.1 >= middle.1 + least_growth(*quantity) / 16
}

/// A fall in bandwidth that lasts to the end of its series.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cliff {
    /// The bytes in use at the last step before it, and at the first step in it.
    pub after: u64,
    pub at: u64,
    /// The median bandwidth before it, and the best in it.
    pub from: u64,
    pub to: u64,
}

/// Steps that could fit in a cache of `cache` bytes are left out, as leaving it is no fault.
pub fn cliff(points: &[(u64, u64)], cache: u64) -> Option<Cliff> {
    let uncached = cache.saturating_mul(2).max(256 << 20);
    let points = &points[points.partition_point(|point| point.0 < uncached)..];
    (2..points.len()).find_map(|at| {
        let (before, rest) = points.split_at(at);
        let from = before.iter().map(|point| point.1).sorted().nth((at - 1) / 2)?;
        let to = rest.iter().map(|point| point.1).max()?;
        (to * SLOWER < from).then_some(Cliff { after: before[at - 1].0, at: rest[0].0, from, to })
    })
}
