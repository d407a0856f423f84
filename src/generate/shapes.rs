//! Draws sizes, group sizes and positions, seeking the boundaries where reductions break.

use rand::RngExt;

use super::random::{Random, log_uniform, pick};

/// Group sizes that people choose, and primes.
const AWKWARD: [u64; 20] =
    [10, 12, 13, 17, 24, 48, 50, 97, 100, 125, 180, 200, 240, 250, 251, 500, 509, 768, 1000, 1021];

/// The group size for this turn, from a list with one of each kind. It serves where each costs a build.
pub fn varied_wg(turn: usize, limit: u64) -> Option<u64> {
    [256, 250, limit, 3, 1, 96, 33, 64, 2, 1024, 16, limit - 1, 512, 32, 1025, 128]
        .get(turn)
        .copied()
}

fn near(rng: &mut Random, value: u64) -> u64 {
    value.saturating_add_signed(pick(rng, &[-1, 0, 1]))
}

/// A group size; it may pass `limit` only by one. `constants` are numbers from the target file.
pub fn wg(rng: &mut Random, limit: u64, constants: &[u64]) -> u64 {
    let usual = limit.min(1024);
    let power = 1 << rng.random_range(0..=limit.ilog2());
    let warps = 32 * rng.random_range(1..=(usual / 32).max(1));
    let drawn = match rng.random_range(0..100) {
        0..24 => power,
        24..30 => near(rng, power),
        30..40 => rng.random_range(1..=8),
        40..58 => near(rng, warps),
        58..66 => pick(rng, &AWKWARD),
        66..69 => limit - rng.random_range(0..2),
        69..73 if !constants.is_empty() => pick(rng, constants).min(limit + 1),
        69..80 => log_uniform(rng, 1, usual),
        80..96 => rng.random_range(1..=usual),
        _ => rng.random_range(1..=limit),
    };
    drawn.max(1)
}

/// A size from about `floor` to about `ceiling`. `sweep` is how many elements the whole grid takes
/// in one step, for kernels whose grid stops growing.
pub fn size(
    rng: &mut Random,
    wg: u64,
    sweep: u64,
    (floor, ceiling): (u64, u64),
    constants: &[u64],
) -> u64 {
    let any = log_uniform(rng, floor.max(1), ceiling);
    let multiple = |unit: u64| (any / unit).max(1) * unit;
    let chunk = wg << pick(rng, &[0, 0, 0, 1, 1, 2, 3, 4]);
    let edge = match rng.random_range(0..100) {
        0..6 if floor == 0 => return rng.random_range(0..=5),
        6..10 if floor == 0 => pick(rng, &[wg / 2, wg, 2 * wg]),
        0..32 => multiple(chunk),
        32..38 => return multiple(wg) + rng.random_range(0..wg),
        38..45 => pick(rng, &[chunk * chunk, multiple(wg * wg), chunk.saturating_pow(3)]),
        45..51 => multiple(sweep),
        51..64 => {
            return any
                .next_power_of_two()
                .saturating_add_signed(pick(rng, &[-3, -2, -1, -1, 0, 0, 1, 1, 2, 3]));
        }
        64..68 => return (10u64.pow(any.ilog10()) * pick(rng, &[8, 10, 16, 20, 40]) / 8).max(1),
        68..72 if !constants.is_empty() => multiple(pick(rng, constants)),
        72..76 if !constants.is_empty() => pick(rng, constants),
        76..84 => return rng.random_range(floor..=ceiling),
        _ => return any,
    };
    near(rng, edge)
}

/// A size at or past one of the limits where an index, a counter or a grid runs out of bits.
pub fn giant_size(rng: &mut Random, wg: u64, sweep: u64, element_bytes: u64) -> u64 {
    let mark = match rng.random_range(0..100) {
        0..20 => wg * pick(rng, &[65536, 65536, 131_072, 32768]),
        20..26 => sweep * pick(rng, &[65536, 65536, 1 << 20]),
        26..52 => 1 << 24,
        52..64 => 1 << rng.random_range(20..=30),
        64..70 => 10u64.pow(rng.random_range(6..=9)),
        70..74 => wg.saturating_pow(rng.random_range(2..=4)).clamp(1 << 20, 1 << 33),
        74..82 => (1 << rng.random_range(31..=32)) / element_bytes,
        82..92 => 1 << 31,
        _ => 1 << 32,
    };
    // Most such faults show at any size past the limit, and few before it.
    mark + match rng.random_range(0..10) {
        0 => return near(rng, mark),
        1..3 => rng.random_range(1..=4),
        3..6 => near(rng, wg) * rng.random_range(1..=4) + 1,
        6..9 => log_uniform(rng, 2, mark / 4),
        _ => rng.random_range(0..mark),
    }
}

/// A size at or past 2^31 or 2^32; often a whole number of groups, for kernels that do not mask.
pub fn vast_size(rng: &mut Random, wg: u64) -> u64 {
    let mark: u64 = 1 << rng.random_range(31..=32);
    let size = mark
        + pick(rng, &[0, 1, wg, mark / 16, mark / 4, mark / 2])
        + rng.random_range(0..2) * log_uniform(rng, 1, 1 << 20);
    if rng.random() { size.next_multiple_of(wg) } else { size }
}

/// The length of a line and the groups that share it, from which the edges of their parts follow.
#[derive(Clone, Copy, Debug)]
pub struct Boundaries {
    pub size: u64,
    pub wg: u64,
    pub groups: u64,
}

impl Boundaries {
    /// A number of elements that one group may take together.
    pub fn chunk(&self, rng: &mut Random) -> u64 {
        let share = self.size.div_ceil(self.groups.max(1)).max(1);
        let whole_groups = share.next_multiple_of(self.wg);
        pick(rng, &[self.wg, self.wg, whole_groups, whole_groups, share])
    }

    pub fn lane(rng: &mut Random, chunk: u64) -> u64 {
        let any = rng.random_range(0..chunk);
        let (last, half) = (chunk - 1, chunk / 2);
        pick(rng, &[0, 0, last, last, last, half, last / 2, any, any, any & !31, any | 31])
            .min(last)
    }

    /// A position in the input, which must not be empty.
    pub fn spot(&self, rng: &mut Random) -> u64 {
        let last = self.size - 1;
        let any = rng.random_range(0..=last);
        // The point of a long input is its far end, so its start is seldom chosen.
        let kinds = if self.size > 1 << 20 { 0..70u32 } else { 0..100 };
        let spot = match rng.random_range(kinds) {
            0..16 => last,
            16..26 => last.saturating_sub(log_uniform(rng, 1, 2 * self.wg)),
            26..34 => rng.random_range(1 << self.size.ilog2() >> 1..=last).max(last - any / 8),
            34..38 => near(rng, 1 << self.size.ilog2()),
            38..66 | 88.. => {
                let chunk = self.chunk(rng);
                let (end, any) = (last / chunk, any / chunk);
                let group = pick(rng, &[0, 1, end, end.saturating_sub(1), any, any]);
                group * chunk + Self::lane(rng, chunk)
            }
            66..80 => any,
            80..88 => 0,
        };
        spot.min(last)
    }
}
