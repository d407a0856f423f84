//! The rounds that each kind of job gives a device.

use std::collections::HashMap;
use std::sync::Arc;

use itertools::{Itertools, chain};

use super::job::Job;
use crate::generate::{Epoch, Mutator, Opening, Round, Search, sweep};
use crate::model::case::Case;
use crate::model::device::{Device, DeviceKind};
use crate::model::shape::{Dim, Shape};
use crate::spec::Target;
use crate::store::{Replay, Settings, Shard, Work};
use crate::worker::largest_shared;

/// Gives a stored case, and those before it, the form and parameters of today's target, if they still fit.
pub fn fit(target: &Target, case: &mut Case, before: &mut [Case]) -> Result<(), String> {
    before.iter_mut().chain([case]).try_for_each(|Case { variant, shape, .. }| {
        let lacking = shape.dims().find(|dim| {
            !target.dims().contains(dim) && (*dim >= Dim::Step || shape.get(*dim) != 1)
        });
        if let Some(dim) = lacking {
            return Err(format!(
                "the case has {dim} {}, and {} has no `{dim}`",
                shape.get(dim),
                target.name()
            ));
        }
        if let Some(dim) = target.named_dims().find(|dim| shape.named.get(dim.name).is_none()) {
            return Err(format!("the case has no `{}`, which {} needs", dim.name, target.name()));
        } else if target.is_named() {
            let named = target.shape(0, 0).named.map(|name, _| shape.get(Dim::Named(name)));
            *shape = Shape::of_named(named, shape.wg);
        } else {
            shape.named = Default::default();
        }
        shape.form = target.form();
        target.complete(variant)?;
        let missing = || format!("{} has no {} {}", target.name(), variant.element, variant.op);
        target.find_reduction(variant.element, variant.op).map(drop).ok_or_else(missing)
    })
}

/// Gives the cases that only a function's first adapter takes a round of their own, after the others.
fn by_size(mutator: Mutator, mut round: Round) -> impl Iterator<Item = Round> + use<> {
    let is_large = |case: &Case| case.input_bytes() > largest_shared(mutator.device);
    let is_mixed = mutator.device.kind == DeviceKind::Gpu
        && mutator.target.calls_python()
        && !round.cases.iter().map(is_large).all_equal();
    let large = is_mixed.then(|| {
        let cases = round.cases.extract_if(.., |case| is_large(case)).collect_vec();
        let seconds: f64 = cases.iter().filter_map(|case| mutator.seconds(case)).sum();
        round.seconds = (round.seconds - seconds).max(0.0);
        Round { cases, seconds, ..round }
    });
    chain([round], large)
}

/// A round, and its place in its device's sequence.
pub(super) struct NumberedRound {
    pub number: u64,
    pub round: Arc<Round>,
    /// Whether a search drew its cases, so that some may be skipped or added.
    pub drawn: bool,
    /// Whether it has been cut to the time that it may take.
    pub paced: bool,
}

impl Job {
    /// This shard's rounds on a device, from number `first` on. Within an epoch the others are made
    /// and dropped, since each round depends on those before it.
    pub(super) fn numbered_rounds<'a>(
        &'a self,
        device: &'a Device,
        first: u64,
    ) -> impl Iterator<Item = NumberedRound> + Send + 'a {
        let (shard, searches) = (self.schedule.shard, self.work == Work::Search);
        let epochs = (Epoch::of_round(first).0..).map(Epoch);
        let epochs = epochs.filter(move |&epoch| shard.is_none_or(|shard| shard.works_in(epoch)));
        let corpus = self.replays(&self.schedule.corpus, device);
        let corpus = corpus.map(|round| (Epoch::FIRST, Round { owed: true, ..round }, false));
        let own = self.rounds(device, epochs).map(move |(epoch, round)| (epoch, round, searches));
        let numbered = |next: &mut u64, (epoch, round, drawn): (Epoch, Round, bool)| {
            let number = epoch.first_round().max(*next);
            *next = number + 1;
            Some(NumberedRound { number, round: round.into(), drawn, paced: false })
        };
        let owns = move |shard: Shard, number| {
            if searches { shard.owns_in_search(number) } else { shard.owns(number) }
        };
        (corpus.chain(own).scan(0, numbered)).take_while(|_| !self.is_stopped()).filter(
            move |round| round.number >= first && shard.is_none_or(|it| owns(it, round.number)),
        )
    }

    /// The number of shapes on all devices, if it is known.
    pub(super) fn cells(&self) -> Option<u64> {
        let of_target = |device, number: usize| match &self.work {
            Work::Search | Work::Probe => None,
            Work::Sweep => Some(sweep::cells(
                &self.targets[number..=number],
                Some(device),
                &self.settings.space,
            )),
            Work::Replay(all) => Some(all.iter().filter(|it| it.target == number).count() as u64),
        };
        let on = |device| self.targets_on(device).into_iter().map(move |it| of_target(device, it));
        self.devices.iter().flat_map(on).sum()
    }

    /// The targets that take turns on a device, and their numbers.
    fn turns(&self, device: &Device) -> (Vec<Arc<Target>>, Vec<usize>) {
        let order = self.schedule.target_order.get(&device.id).cloned();
        let numbers = order.unwrap_or_else(|| self.targets_on(device));
        (numbers.iter().map(|&number| self.targets[number].clone()).collect(), numbers)
    }

    /// How many cases the first rounds of a search have on a device, and the goals of each target in them.
    pub(super) fn opening(&self, device: &Device) -> (u64, HashMap<usize, Opening>) {
        if self.work != Work::Search {
            return Default::default();
        }
        let ((targets, numbers), Settings { space, seed, .. }) =
            (self.turns(device), &self.settings);
        let (cases, openings) = Search::new(&targets, device, space, *seed, None).rehearse();
        (cases, numbers.into_iter().zip(openings).unique_by(|it| it.0).collect())
    }

    fn rounds<'a>(
        &'a self,
        device: &'a Device,
        epochs: impl Iterator<Item = Epoch> + Send + 'a,
    ) -> Box<dyn Iterator<Item = (Epoch, Round)> + Send + 'a> {
        let (targets, numbers) = self.turns(device);
        let renumber = move |round: Round| Round { target: numbers[round.target], ..round };
        let in_first = |round| (Epoch::FIRST, round);
        let &Settings { ref space, seed, cases, .. } = &self.settings;
        match &self.work {
            Work::Search => {
                let search = move || Search::new(&targets, device, space, seed, cases);
                Box::new(Search::through(epochs, search).flat_map(move |(epoch, round)| {
                    let round = renumber(round);
                    by_size(self.mutator(round.target, device), round)
                        .map(move |part| (epoch, part))
                }))
            }
            Work::Sweep => Box::new(
                sweep::rounds(targets, device.clone(), space.clone(), seed)
                    .map(renumber)
                    .map(in_first),
            ),
            Work::Replay(replays) => Box::new(self.replays(replays, device).map(in_first)),
            Work::Probe => Box::new(std::iter::empty()),
        }
    }

    fn replays(&self, replays: &[Replay], device: &Device) -> impl Iterator<Item = Round> + Send {
        let runs = |same: &&[Replay]| self.targets[same[0].target].runs_on(device);
        let own = replays.chunk_by(|a, b| a.target == b.target).filter(runs);
        own.flat_map(|same| same.chunks(128)).map(|chunk| self.replayed(chunk, device))
    }

    fn replayed(&self, replays: &[Replay], device: &Device) -> Round {
        let (target, Settings { space, seed, .. }) = (replays[0].target, &self.settings);
        let cell = |case| sweep::cell(&self.targets[target], device, space, *seed, case, 24).0;
        let mut cases = Vec::new();
        for Replay { case, before, has_input, .. } in replays {
            cases.extend_from_slice(before);
            cases.extend(if *has_input { vec![case.clone()] } else { cell(case) });
        }
        for case in &mut cases {
            case.variant.suit_to(device);
            space.fix(case);
            case.variant.specialise |= !device.specialises;
        }
        Round { target, cases, owed: false, seconds: 0.0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::api::Api;
    use crate::model::case::Variant;

    #[test]
    fn a_functions_large_cases_are_set_apart_and_none_is_lost() {
        let handshake = [("protocol", "2"), ("device", "cuda"), ("wg", "no")];
        let handshake = handshake.map(|(key, value)| (key.into(), value.into()));
        let target = &crate::spec::load("lib/torch").unwrap().with_handshake(&handshake).unwrap();
        let device = &Device { global_memory: 16 << 30, ..Device::nominal(Api::Cuda) };
        let reduction = target.reductions()[0];
        let sizes_of_parts = |sizes: &[u64]| {
            let variant = || Variant::new(reduction.element, reduction.op);
            let case = |&size: &u64| Case::blank(variant(), &reduction, target.shape(size, 0));
            let cases = sizes.iter().map(case).collect();
            let round = Round { target: 0, cases, owed: false, seconds: 1.0 };
            let parts = by_size(Mutator { target, device, memory_cap: u64::MAX }, round);
            parts.map(|it| it.cases.iter().map(|it| it.shape.size).collect_vec()).collect_vec()
        };
        assert_eq!(sizes_of_parts(&[5, 1 << 28, 7]), [vec![5, 7], vec![1 << 28]]);
        assert_eq!(sizes_of_parts(&[5, 7]), [[5, 7]]);
        assert_eq!(sizes_of_parts(&[1 << 28]), [[1 << 28]]);
    }
}
