//! Cuts a search into epochs that do not depend on each other, so that a shard or a resumed run
//! generates only those in which it has rounds.

/// The first epoch is as long as a search remembers its cases. Later ones are shorter, so that
/// shards get even shares.
const FIRST_CASES: u64 = 1 << 21;
const LATER_CASES: u64 = 1 << 19;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Epoch(pub u64);

impl Epoch {
    pub const FIRST: Self = Self(0);

    pub fn of_round(number: u64) -> Self {
        Self(number >> 32)
    }

    pub fn first_round(self) -> u64 {
        self.0 << 32
    }

    /// Its cases, in a search that has `total` if that is bounded.
    pub fn cases(self, total: Option<u64>) -> u64 {
        let (before, own) = match self.0 {
            0 => (0, FIRST_CASES),
            later => (FIRST_CASES + (later - 1) * LATER_CASES, LATER_CASES),
        };
        total.map_or(own, |total| total.saturating_sub(before).min(own))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_epochs_add_up_to_the_count() {
        for total in [0, 1, FIRST_CASES, FIRST_CASES + 1, 10_000_000] {
            assert_eq!((0..20).map(|it| Epoch(it).cases(Some(total))).sum::<u64>(), total);
        }
    }
}
