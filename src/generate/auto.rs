//! Gives every class of sizes that a search reaches a case whose group size the runtime chooses.

use std::collections::BTreeSet;

use super::mutator::Mutator;
use super::space::Space;
use crate::model::case::{AUTO, Case};
use crate::model::classes;
use crate::model::shape::Dim;
use crate::spec::Axis;

#[derive(Default)]
pub struct AutoClasses {
    reached: BTreeSet<u64>,
    covered: BTreeSet<u64>,
}

impl AutoClasses {
    fn meet(&mut self, case: &Case) {
        let class = classes::of(Dim::Size, case.shape.size);
        if case.shape.wg == AUTO { &mut self.covered } else { &mut self.reached }.insert(class);
    }

    /// Notes the size classes of a round. If a class has had no case with `wg auto` yet, returns one
    /// like the round's first case, with its estimated seconds, which are at most `affordable`.
    pub fn missing(
        &mut self,
        round: &[Case],
        mutator: Mutator,
        space: &Space,
        affordable: f64,
    ) -> Option<(Case, f64)> {
        round.iter().for_each(|case| self.meet(case));
        let wanted =
            mutator.target.varies(Axis::Auto) && space.sizes.is_none() && space.allows_wg(AUTO);
        let like = round.first().filter(|_| wanted)?;
        let cheapest = |&class: &u64| {
            // A runtime has few group sizes to choose from unless the size is round.
            let least = classes::least_size(class);
            let sizes = (0..32).map(|step| least.next_multiple_of(64) + 64 * step).chain([least]);
            let sizes = sizes.filter(|&size| classes::of(Dim::Size, size) == class);
            let cases = sizes.map(|size| Case { repeats: 1, ..like.resized(size, AUTO) });
            let costed =
                cases.filter_map(|case| mutator.seconds(&case).map(|seconds| (case, seconds)));
            costed.min_by(|a, b| a.1.total_cmp(&b.1)).filter(|it| it.1 <= affordable)
        };
        let found = self.reached.difference(&self.covered).find_map(cheapest)?;
        self.meet(&found.0);
        Some(found)
    }
}
