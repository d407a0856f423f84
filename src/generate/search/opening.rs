//! The first rounds of a search, which cover what the user asked for however short the time is.

use std::collections::VecDeque;

use itertools::{Itertools, chain, iproduct};

use crate::generate::aspect::Aspect;
use crate::generate::space::Space;
use crate::model::case::Case;
use crate::model::classes;
use crate::model::device::Device;
use crate::model::shape::Dim;
use crate::spec::Target;

/// An opening makes this many cases, or fewer if they have this many elements in all.
const CASES: u64 = 128;
const ELEMENTS: u64 = 1 << 28;

/// A pass means little unless it reached these values: a line that needs several steps of a usual
/// group, and enough lines to have a first, a middle and a last.
const TELLING: [(Dim, u64); 3] = [(Dim::Size, 257), (Dim::Rows, 3), (Dim::Inner, 3)];
/// Each class of a dimension is tried up to this value.
const LARGEST: [(Dim, u64); 3] = [(Dim::Size, 4097), (Dim::Rows, 257), (Dim::Inner, 33)];
/// One group size of each class that kernels tell apart.
const WGS: [u64; 8] = [256, 250, 1024, 3, 1, 96, 32, 1000];

/// How much an opening has made.
#[derive(Clone, Copy, Default)]
pub(super) struct Amount {
    cases: u64,
    elements: u64,
}

impl Amount {
    pub const ENOUGH: Self = Self { cases: CASES, elements: 0 };

    pub fn cases(&self) -> u64 {
        self.cases
    }

    pub fn is_enough(&self) -> bool {
        self.cases >= CASES || self.elements >= ELEMENTS
    }

    pub fn add(&mut self, cases: &[Case]) {
        for case in cases {
            if self.is_enough() {
                return;
            }
            self.cases += 1;
            self.elements += case.shape.bulk().min(ELEMENTS);
        }
    }
}

/// One target's part of the opening.
#[derive(Default)]
pub struct Opening {
    goals: VecDeque<Aspect>,
    amount: Amount,
    /// The goals for which a case was made.
    pub met: Vec<Aspect>,
    /// The goals for which none could be, each with a case that has it and cannot run.
    pub missed: Vec<(Aspect, Case)>,
}

impl Opening {
    /// `small` keeps to the sizes that a sanitizer can afford.
    pub(super) fn of(target: &Target, device: &Device, space: &Space, small: bool) -> Self {
        let has = |dim: &Dim| target.dims().contains(dim);
        let list = |dim| space.list(dim).or(target.listed(dim));
        let listed = |dim| list(dim).map(|list| classes::of(dim, list.last()));
        // Any named dimension may be the one that is reduced.
        let named =
            |value| target.extents().filter(|dim| dim.is_named()).map(move |dim| (dim, value));
        let reductions = space.reductions(target);
        let pairs = iproduct!(target.invariants(), &reductions);
        let pairs = pairs.map(|(entry, it)| Aspect::Pair(entry, it.element, it.op)).collect_vec();
        let reductions =
            reductions.iter().map(|it| Aspect::Reduction(it.element, it.op)).collect_vec();
        let telling = TELLING.into_iter().filter(|it| has(&it.0)).chain(named(3));
        let telling = telling.map(|(dim, value)| (dim, classes::of(dim, value))).collect_vec();
        let lengthen = |goal: Aspect, &(dim, class): &(Dim, u64)| {
            goal.at_least(dim, class.min(listed(dim).unwrap_or(class)))
        };
        let reach = |long| reductions.iter().map(move |goal| lengthen(goal.clone(), long));
        let long =
            named(TELLING[0].1).map(|(dim, value)| (dim, classes::of(dim, value))).collect_vec();
        // A compiler may make each of these cost seconds, so one shape is long in every dimension.
        let on_one_shape = |goal: Aspect| [telling.iter().fold(goal.clone(), lengthen), goal];
        let params = target.params_on(device).into_iter().flat_map(|(name, values)| {
            values.into_iter().map(move |value| Aspect::Param(name, value))
        });
        let sizes = LARGEST
            .into_iter()
            .filter(|it| has(&it.0) && !target.is_named())
            .chain(named(LARGEST[0].1))
            .flat_map(|(dim, value)| {
                let last = classes::of(dim, value) - u64::from(small);
                (0..=last).map(move |class| Aspect::Class(dim, class))
            });
        let wgs = iproduct!(WGS, (!target.only_auto()).then_some(Dim::Wg));
        let longest = telling.iter().filter_map(|&(dim, usual)| {
            Some(Aspect::Any.at_least(dim, listed(dim).filter(|&class| class > usual)?))
        });
        // A library's first call has a long timeout, so it gets the size that is least likely to hang.
        let least = space.list(Dim::Size).and_then(|list| list.values().find(|&size| size > 0));
        let least = Aspect::Class(Dim::Size, classes::of(Dim::Size, least.unwrap_or(1)));
        let (first, sizes): (Vec<_>, Vec<_>) =
            sizes.partition(|goal| target.is_library() && *goal == least);
        let goals = chain!(
            target.example().map(Aspect::Example),
            first,
            reach(&telling[0]),
            reductions.clone(),
            params.flat_map(on_one_shape),
            pairs.into_iter().flat_map(on_one_shape),
            if target.is_named() { &long } else { &telling[1..] }.iter().flat_map(reach),
            target.views().map(Aspect::View).flat_map(on_one_shape),
            wgs.map(|(wg, dim)| Aspect::Class(dim, classes::of(dim, wg))),
            sizes,
            target.dims().iter().filter(|&&dim| dim >= Dim::Step).map(|&dim| Aspect::Padded(dim)),
            [Aspect::Offset, Aspect::Any],
            longest,
        );
        Self { goals: goals.dedup().collect(), ..Self::default() }
    }

    pub(super) fn goal(&self) -> Option<&Aspect> {
        self.goals.front()
    }

    pub(super) fn goals_left(&self) -> usize {
        self.goals.len()
    }

    /// How many cases it has made, up to the number that is enough.
    pub fn cases(&self) -> u64 {
        self.amount.cases
    }

    /// Strikes out the goals that a slice has met. If it has no case, its own goal cannot be met;
    /// `rejected` is then one that had it and could not run.
    pub(super) fn advance(&mut self, cases: &[Case], rejected: Option<&Case>) {
        self.amount.add(cases);
        if cases.is_empty() {
            match self.goals.pop_front() {
                Some(Aspect::AtLeast(other, dim, class)) => {
                    let shorter = other.at_least(dim, class - 1);
                    if shorter != Aspect::Any && !self.goals.contains(&shorter) {
                        self.goals.push_front(shorter);
                    }
                }
                goal => self.missed.extend(goal.zip(rejected.cloned())),
            }
        }
        let is_met = |goal: &Aspect| match goal {
            Aspect::Any => self.amount.is_enough(),
            goal => cases.iter().any(|case| goal.holds(case)),
        };
        let (met, open): (VecDeque<_>, _) = self.goals.drain(..).partition(is_met);
        self.met.extend(met);
        self.goals = open;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::generate::Search;
    use crate::model::api::Api;
    use crate::spec::TargetText;

    fn search(more: &str, space: &Space, cases: Option<u64>) -> Search {
        let built_in = crate::spec::load("faulty/opencl/halving").unwrap().text;
        let toml = built_in.toml.replace("[\"f32\"]", "[\"f32\", \"i32\", \"u8\"]") + more;
        let target = Target::new(TargetText { origin: "/own.toml".into(), toml, ..built_in });
        Search::new(&[Arc::new(target.unwrap())], &Device::nominal(Api::OpenCl), space, 1, cases)
    }

    #[test]
    fn every_type_and_every_value_of_a_parameter_comes_before_the_clock_counts() {
        let params = format!("params = {{ tile = {:?} }}", (0..300).collect_vec());
        let rounds = search(&params, &Space::default(), None).take_while(|round| round.owed);
        let cases = rounds.flat_map(|round| round.cases).collect_vec();
        let long = cases.iter().filter(|case| case.shape.size > 256);
        assert_eq!(long.clone().map(|case| case.variant.params[0].1).unique().count(), 300);
        assert_eq!(long.map(|case| case.variant.element).unique().count(), 3);
        assert!(cases.len() < 300 * 20, "{}", cases.len());
    }

    #[test]
    fn three_cases_go_to_three_types() {
        let cases = search("", &Space::default(), Some(3)).flat_map(|round| round.cases);
        assert_eq!(cases.map(|case| case.variant.element).unique().count(), 3);
    }

    #[test]
    fn a_goal_gives_way_to_the_longest_lines_that_the_target_takes() {
        let (_, openings) = search("require = 'size <= 40'", &Space::default(), None).rehearse();
        let met = openings[0].met.iter().map(Aspect::to_string).collect_vec();
        assert!(met.contains(&"u8 sum with size >= 33".into()), "{met:?}");
        assert!(!met.iter().any(|goal| goal.contains("size >= 257")), "{met:?}");
    }
}
