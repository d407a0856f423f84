//! Follows what traced cases show: keeps each that takes a new path, searches around it, and bisects to
//! the edge between it and another.

use std::collections::BTreeSet;

use itertools::{Itertools, chain, iproduct};

use super::{Mutator, Space};
use crate::model::case::Case;
use crate::model::device::DeviceKind;
use crate::model::shape::{Dim, Shape};
use crate::model::trace::Trace;

/// The share of a search's modelled time that goes to this.
const SHARE: f64 = 0.07;
const MAX_KEPT: usize = 256;
/// The least and the most cases of a round that are traced. Only one that has reached new lines gets the most.
const SAMPLES: (usize, usize) = (2, 48);
/// While nothing new shows, the rounds that go untraced grow by this factor, up to this many in a row.
const REST: (u32, u32) = (2, 32);
/// The same for a user's function. A new line of it is told in any round, and a trace idles its other adapters.
const FUNCTION_REST: (u32, u32) = (6, 200);
/// No case that is thought to take longer than this is tried.
const COSTLY: f64 = 0.02;
const MAX_DISTANCES: usize = 8;

/// Runs the cases that follow a round. `None` means that one has failed, or that time is up.
pub trait Tracer {
    /// `is_new` is false for cases that the round has judged already.
    fn trace(&mut self, cases: Vec<Case>, is_new: bool) -> Option<Vec<Option<Trace>>>;
    fn run(&mut self, cases: Vec<Case>) -> Option<()>;
}

/// What is known of one target's paths on one device.
#[derive(Default)]
pub struct Paths {
    /// The first case that took each path.
    kept: Vec<(u64, Case)>,
    tried_distances: BTreeSet<i64>,
    /// The modelled seconds that are left to spend.
    credit: f64,
    /// How many rounds go untraced next time, and how many of the present ones still do.
    rest: u32,
    resting: u32,
}

struct Follower<'a> {
    paths: &'a mut Paths,
    mutator: Mutator<'a>,
    space: &'a Space,
    tracer: &'a mut dyn Tracer,
}

/// A traced case is a batch of its own, for which a GPU switches to the library's process and back.
fn tracing_seconds(mutator: Mutator) -> f64 {
    if mutator.device.kind == DeviceKind::Gpu { 4e-3 } else { 3e-4 }
}

impl Paths {
    pub fn kept(&self) -> impl Iterator<Item = &Case> {
        self.kept.iter().map(|kept| &kept.1)
    }

    /// Follows up the `passed` cases of a round that was thought to take this many `seconds`.
    pub fn follow(
        &mut self,
        (mutator, space): (Mutator, &Space),
        (passed, seconds): (&[&Case], f64),
        has_new_lines: bool,
        tracer: &mut dyn Tracer,
    ) {
        self.credit += SHARE * seconds;
        self.resting = self.resting.saturating_sub(1);
        if self.kept.len() >= MAX_KEPT || !has_new_lines && (self.resting > 0 || self.credit <= 0.0)
        {
            return;
        }
        let affordable = (self.credit / tracing_seconds(mutator)) as usize;
        let (count, before) = (affordable.clamp(SAMPLES.0, SAMPLES.1), self.kept.len());
        let count = if has_new_lines { count } else { count.min(SAMPLES.1 / 6) };
        let usable = passed.iter().filter(|it| !it.is_pair() && it.shape.elements() > 0);
        let usable = usable.unique_by(|it| it.shape).collect_vec();
        let sample = usable.iter().step_by(usable.len().div_ceil(count).max(1));
        let sample = sample.map(|&&it| Case { repeats: 1, ..it.clone() }).collect();
        Follower { paths: self, mutator, space, tracer }.explore(sample);
        let (factor, most) = if mutator.target.is_users_function() { FUNCTION_REST } else { REST };
        self.rest =
            if self.kept.len() > before { 0 } else { (factor * (self.rest + 1) - 1).min(most) };
        self.resting = self.rest;
    }
}

impl Follower<'_> {
    /// Charges for the cases, and leaves out the costly ones.
    fn afford(&mut self, mut cases: Vec<Case>, each: f64) -> Vec<Case> {
        cases.retain(|case| {
            let seconds = self.mutator.seconds(case).filter(|&it| it <= COSTLY);
            self.paths.credit -= seconds.map_or(0.0, |it| it + each);
            seconds.is_some()
        });
        cases
    }

    fn trace(&mut self, cases: Vec<Case>, is_new: bool) -> Option<Vec<(Case, Trace)>> {
        let cases = self.afford(cases, tracing_seconds(self.mutator));
        let traces = self.tracer.trace(cases.clone(), is_new)?;
        Some(
            cases
                .into_iter()
                .zip(traces)
                .filter_map(|(case, trace)| Some((case, trace?)))
                .collect(),
        )
    }

    fn explore(&mut self, sample: Vec<Case>) -> Option<()> {
        let mut traced = self.trace(sample, false)?;
        traced.sort_by_key(|it| std::cmp::Reverse(it.0.shape.bulk()));
        while let Some((case, Trace { path, distances })) = traced.pop() {
            // What is left over shows again in a later sample.
            if self.paths.credit < -COSTLY || self.paths.kept.len() >= MAX_KEPT {
                break;
            }
            let mut fresh =
                distances.into_iter().filter(|&it| self.paths.tried_distances.insert(it));
            let distances = fresh.by_ref().take(MAX_DISTANCES).collect_vec();
            let steps =
                iproduct!(distances, [1, -1], [0, 1, -1]).map(|(it, sign, more)| sign * it + more);
            traced.extend(self.trace(self.moved(&case, steps), true)?);
            if self.paths.kept.iter().any(|kept| kept.0 == path) {
                continue;
            }
            let others = self.paths.kept.iter().filter(|kept| kept.1.variant == case.variant);
            let other =
                others.min_by_key(|kept| kept.1.shape.bulk().abs_diff(case.shape.bulk())).cloned();
            self.paths.kept.push((path, case.clone()));
            self.surround(&case)?;
            if let Some((_, other)) = other {
                traced.extend(self.bisect(path, case, other.shape)?);
            }
        }
        Some(())
    }

    fn dims(&self) -> Vec<Dim> {
        let target = self.mutator.target;
        chain(target.extents(), (!target.only_auto()).then_some(Dim::Wg)).collect()
    }

    /// A case like this one in another shape, if that needs no other build.
    fn reshaped(&self, like: &Case, shape: Shape) -> Option<Case> {
        let builds = |case: &Case| {
            Some(
                self.mutator
                    .builds(&self.mutator.target.plan(case, self.mutator.device).ok()?, case)
                    .collect_vec(),
            )
        };
        let mut case = self.mutator.varied(like, shape, 1).pop()?;
        self.space.fix(&mut case);
        (self.space.allows(&shape) && builds(&case) == builds(like)).then_some(case)
    }

    /// The cases with one extent moved by one of these steps.
    fn moved(&self, like: &Case, steps: impl Iterator<Item = i64> + Clone) -> Vec<Case> {
        let shape = |(dim, step)| {
            like.shape.with(dim, like.shape.get(dim).checked_add_signed(step).filter(|&it| it > 0)?)
        };
        let shapes = iproduct!(self.mutator.target.extents().collect_vec(), steps)
            .filter_map(shape)
            .unique();
        shapes.filter_map(|shape| self.reshaped(like, shape)).collect()
    }

    /// Tries other inputs on a shape, and its neighbours.
    fn surround(&mut self, case: &Case) -> Option<()> {
        let plain = self.mutator.plain(case, case.shape).into_iter().take(3);
        let mut cases = chain!(
            plain,
            self.mutator.varied(case, case.shape, 5),
            self.moved(case, [-1, 1].into_iter())
        )
        .collect_vec();
        cases.iter_mut().for_each(|case| self.space.fix(case));
        let cases = self.afford(cases, 0.0);
        self.tracer.run(cases)
    }

    /// Finds the last shape with this path on the way to one that has another, and tries both sides of
    /// that edge. Gives the cases on the way that took neither path.
    fn bisect(
        &mut self,
        path: u64,
        mut inside: Case,
        mut outside: Shape,
    ) -> Option<Vec<(Case, Trace)>> {
        let (dims, mut met) = (self.dims(), Vec::new());
        loop {
            let halve = |shape: Shape, &dim: &Dim| {
                let (own, other) = (shape.get(dim), outside.get(dim));
                shape.with(
                    dim,
                    if own < other { own.midpoint(other) } else { own - (own - other) / 2 },
                )
            };
            let middle = dims.iter().try_fold(inside.shape, halve).filter(|&it| it != inside.shape);
            let Some(middle) = middle.and_then(|shape| self.reshaped(&inside, shape)) else {
                break;
            };
            match self.trace(vec![middle], true)?.pop() {
                Some((case, trace)) if trace.path == path => inside = case,
                Some((case, trace)) => {
                    outside = case.shape;
                    met.push((case, trace));
                }
                None => break,
            }
        }
        self.surround(&inside)?;
        met.last().map_or(Some(()), |last| self.surround(&last.0))?;
        Some(met)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::api::Api;
    use crate::model::case::Variant;
    use crate::model::device::Device;

    /// Code with a threshold on the size, and an equality whose operands a trace shows.
    struct Fake(Vec<u64>);

    impl Tracer for Fake {
        fn trace(&mut self, cases: Vec<Case>, _: bool) -> Option<Vec<Option<Trace>>> {
            let trace = |case: &Case| {
                let size = case.shape.size;
                let path = u64::from(size > 777) + 2 * u64::from(size == 5003);
                Some(Trace { path, distances: vec![5003 - size as i64] })
            };
            Some(cases.iter().map(trace).collect())
        }

        fn run(&mut self, cases: Vec<Case>) -> Option<()> {
            self.0.extend(cases.iter().map(|case| case.shape.size));
            Some(())
        }
    }

    #[test]
    fn both_sides_of_an_edge_and_the_far_side_of_an_equality_get_several_inputs() {
        let (target, device) =
            (crate::spec::load("faulty/opencl/halving").unwrap(), Device::nominal(Api::OpenCl));
        let (mutator, reduction) = (
            Mutator { target: &target, device: &device, memory_cap: u64::MAX },
            target.reductions()[0],
        );
        let cases = [100, 3000].map(|size| {
            Case::blank(
                Variant::new(reduction.element, reduction.op),
                &reduction,
                Shape::new(size, 64),
            )
        });
        let (mut paths, mut fake) = (Paths::default(), Fake(Vec::new()));
        paths.follow((mutator, &Space::default()), (&cases.each_ref(), 100.0), false, &mut fake);
        let counts = fake.0.into_iter().counts();
        assert!([777, 778, 5003].iter().all(|size| counts[size] >= 5), "{counts:?}");
        assert_eq!(paths.kept().count(), 3);
    }
}
