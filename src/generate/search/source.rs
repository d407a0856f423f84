//! One target of a search, and the tiers that it takes part in.

use std::sync::Arc;

use itertools::Itertools;

use super::{Opening, Tier};
use crate::generate::aims::{Aims, Cursor};
use crate::generate::space::Space;
use crate::model::case::{AUTO, Variant, View};
use crate::spec::{Axis, Target};

/// A kernel that computes its input shows for little what goes wrong past 2^31 and 2^32 work-items. These
/// are its first such sizes, with their groups. The second has a large power of two as a factor, for any runtime to
/// choose, and its low 32 bits have odd factors too, for a runtime that looks only at those.
pub(super) const FIRST_VAST: [(u64, u64); 2] =
    [((1 << 31) + 4096, 256), ((1 << 32) + 256 * 2625, AUTO)];

/// A target is given up after this many rounds in a row for which no case could be made.
pub(super) const PATIENCE: u32 = 24;

/// One target, and how far the search of it has come.
pub(super) struct Source {
    pub target: Arc<Target>,
    pub constants: Vec<u64>,
    pub aims: Arc<Aims>,
    pub cursor: Cursor,
    /// The variants that were built last. The costly tiers reuse them, to save a build.
    pub recent: Vec<Variant>,
    pub slices: usize,
    pub vast_slices: usize,
    /// The largest size so far.
    pub longest: u64,
    pub empty_rounds: u32,
    pub opening: Opening,
}

impl Source {
    /// Only a few cases past 2^31 elements can be afforded, so the operators take turns at them, each in its narrowest
    /// type, and a library is called in its plainest way.
    pub fn next_vast(&self, space: &Space, drawn: Variant) -> Variant {
        let reductions = space.reductions(&self.target);
        let ops = reductions.iter().map(|it| it.op).unique().collect_vec();
        let op = ops[self.vast_slices % ops.len()];
        let own = reductions.iter().filter(|it| it.op == op).map(|it| it.element);
        let element =
            own.min_by_key(|it| (it.bytes(), *it != drawn.element)).unwrap_or(drawn.element);
        let mut variant = Variant { element, op, ..drawn };
        if self.target.is_library() {
            variant.view = View::Contiguous;
            variant
                .params
                .iter_mut()
                .zip(self.target.params())
                .for_each(|(param, (_, values))| param.1 = values[0]);
        }
        variant
    }

    /// Whether one of a library's operators has yet to get its first turn.
    pub fn owes_vast_turn(&self) -> bool {
        self.target.is_library() && self.vast_slices < self.operators()
    }

    fn operators(&self) -> usize {
        self.target.reductions().iter().map(|it| it.op).unique().count()
    }

    /// The one of [`FIRST_VAST`] that it is owed.
    pub fn first_vast(&self) -> Option<(u64, u64)> {
        let has_auto = self.target.varies(Axis::Auto);
        FIRST_VAST
            .get(self.vast_slices)
            .map(|&(size, wg)| (size, if has_auto { wg } else { FIRST_VAST[0].1 }))
            .filter(|_| self.target.computes_input() && self.serves(Tier::Vast))
    }

    /// How many of a tier's rounds it gets for each that another target gets.
    pub fn weight(&self, tier: Tier) -> usize {
        let ops = self.operators();
        usize::from(self.serves(tier)) * if tier == Tier::Vast { ops.div_ceil(4) } else { 1 }
    }

    pub fn serves(&self, tier: Tier) -> bool {
        self.empty_rounds < PATIENCE
            && (tier == Tier::Small || !self.target.generates())
            && (tier != Tier::Aimed || !self.aims.is_empty())
            && (tier != Tier::Vast
                || self.target.computes_input()
                || self.target.is_named() && self.target.is_library()
                || self.target.form().has_lines())
    }
}
