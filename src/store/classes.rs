//! The classes of size and group size that keep a search's matrices small.

use crate::model::case::AUTO;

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

/// Kinds stand together, because a fault of shape follows the kind more than the magnitude.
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

pub const ROWS: u64 = SIZES.len() as u64;
pub const COLUMNS: u64 = WGS.len() as u64;

/// The row and column of a case's class.
pub fn of(size: u64, wg: u64) -> (u64, u64) {
    let row = SIZES.partition_point(|class| class.0 < size) as u64;
    let magnitude = [32, 256, 1024].partition_point(|&end| end < wg) as u64;
    let column = match wg {
        AUTO => 0,
        1 | 2 => wg,
        _ if wg.is_power_of_two() => 3 + magnitude,
        _ if wg.is_multiple_of(32) => 6 + magnitude,
        _ => 10 + magnitude,
    };
    (row, column)
}

pub fn row_name(row: u64) -> String {
    SIZES[row as usize].1.into()
}

pub fn column_name(column: u64) -> String {
    WGS[column as usize].into()
}
