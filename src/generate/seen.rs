//! Remembers recent cases in fixed space, so that a search seldom spends a launch on one again.

use std::hash::BuildHasher;

use crate::model::case::Case;

const SLOTS: usize = 1 << 20;

/// A hash of a case. Cases that differ only in their poison or their repeats count as the same.
pub struct Fingerprint(u64);

impl Fingerprint {
    pub fn of(Case { variant, shape, offset, input, check, .. }: &Case) -> Self {
        Self(
            foldhash::quality::FixedState::default()
                .hash_one((variant, shape, offset, input, check)),
        )
    }
}

/// A slot holds part of the fingerprint of the last case that fell on it.
pub struct Seen(Vec<u16>);

impl Seen {
    pub fn new() -> Self {
        Self(vec![0; SLOTS])
    }

    /// Enters a case, and says whether it seems to be new.
    pub fn insert(&mut self, Fingerprint(fingerprint): Fingerprint) -> bool {
        let mark = (fingerprint >> 48) as u16 | 1;
        std::mem::replace(&mut self.0[fingerprint as usize % SLOTS], mark) != mark
    }
}
