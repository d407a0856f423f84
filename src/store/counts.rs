//! How many cases each cell of a matrix has had, and which findings explain its failures.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::model::outcome::Verdict;

/// A matrix's row and column, by the values of its two dimensions.
pub(super) type Cell = (u64, u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    /// The cases that were judged.
    pub cases: u64,
    pub failures: u64,
    /// A bit for each of the matrix's ids, so that a run of like cells is stored once.
    pub(super) findings: u64,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Counts {
    /// By class, if the matrix is grouped.
    pub cells: BTreeMap<Cell, Count>,
    pub ids: Vec<String>,
}

impl Counts {
    pub fn add(&mut self, cell: Cell, verdict: Verdict) {
        if verdict.is_judged() {
            let count = self.cells.entry(cell).or_default();
            count.cases += 1;
            count.failures += u64::from(verdict.is_finding());
        }
    }

    /// A finding's bit; none past the 64th.
    fn bit(&mut self, id: &str) -> u64 {
        let place = self.ids.iter().position(|known| known == id).unwrap_or_else(|| {
            self.ids.push(id.into());
            self.ids.len() - 1
        });
        1u64.unbounded_shl(place as u32)
    }

    pub fn blame(&mut self, cell: Cell, id: &str) {
        self.cells.entry(cell).or_default().findings |= self.bit(id);
    }

    pub fn findings(&self, count: Count) -> Vec<&str> {
        let own = (0..64).zip(&self.ids).filter(|(place, _)| count.findings >> place & 1 == 1);
        own.map(|(_, id)| id.as_str()).sorted().dedup().collect()
    }

    /// Adds another's counts, each to the cell that `into` gives for its own.
    pub fn absorb(&mut self, other: &Self, into: impl Fn(Cell) -> Cell) {
        for (&cell, &count) in &other.cells {
            let bits = other.findings(count).into_iter().fold(0, |bits, id| bits | self.bit(id));
            let own = self.cells.entry(into(cell)).or_default();
            own.cases = own.cases.saturating_add(count.cases);
            own.failures = own.failures.saturating_add(count.failures);
            own.findings |= bits;
        }
    }
}
