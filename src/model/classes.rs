//! The classes of each dimension that keep a search's matrices small.

use crate::model::shape::{AUTO, Dim};

/// Each class's largest size and name. The ends are where warps, groups, grids and indexes run out.
const SIZES: [(u64, &str); 11] = [
    (0, "0"),
    (1, "1"),
    (2, "2"),
    (32, "3..32"),
    (256, "33..256"),
    (4096, "257..4096"),
    (1 << 16, "4097..2^16"),
    (1 << 20, "2^16+1..2^20"),
    (1 << 24, "2^20+1..2^24"),
    ((1 << 31) - 1, "2^24+1..2^31-1"),
    (u64::MAX, "2^31.."),
];

/// Group sizes are ordered by kind, since whether one is a power of two matters more than how large it is.
const WGS: [&str; 14] = [
    "auto",
    "1",
    "2",
    "pow2 4..32",
    "pow2 64..256",
    "pow2 512..1024",
    "pow2 2048..",
    "32n 96..224",
    "32n 288..992",
    "32n 1056..",
    "other 3..31",
    "other 33..255",
    "other 257..1023",
    "other 1025..",
];

/// How many classes a dimension has. Counts of lines have those of sizes.
pub fn count(dim: Dim) -> u64 {
    (if dim == Dim::Wg { WGS.len() } else { SIZES.len() }) as u64
}

pub fn of(dim: Dim, value: u64) -> u64 {
    let magnitude = || [32, 256, 1024].partition_point(|&end| end < value) as u64;
    match value {
        _ if dim != Dim::Wg => SIZES.partition_point(|class| class.0 < value) as u64,
        AUTO => 0,
        1 | 2 => value,
        _ if value.is_power_of_two() => 3 + magnitude(),
        _ if value.is_multiple_of(32) => 6 + magnitude(),
        _ => 10 + magnitude(),
    }
}

pub fn name(dim: Dim, class: u64) -> String {
    if dim == Dim::Wg { WGS[class as usize] } else { SIZES[class as usize].1 }.into()
}

/// The least size in a class.
pub fn least_size(class: u64) -> u64 {
    class.checked_sub(1).map_or(0, |below| SIZES[below as usize].0 + 1)
}
