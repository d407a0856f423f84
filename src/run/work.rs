//! The rounds that each kind of job gives a device.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_with::serde_as;

use super::{Errands, Job, Work};
use crate::generate::{Round, Search, sweep};
use crate::model::case::{AsStored, Case};
use crate::model::device::Device;
use crate::store::Shard;

/// A stored or typed-in case to run again.
#[serde_as]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Replay {
    pub target: usize,
    #[serde_as(as = "AsStored")]
    pub case: Case,
    #[serde_as(as = "Vec<AsStored>")]
    pub before: Vec<Case>,
    /// Without an input of its own, the case gets those of a sweep's cell.
    pub has_input: bool,
}

/// How an unattended job departs from the plain sequence of rounds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Course {
    pub shard: Option<Shard>,
    /// Cases to run before the job's own.
    pub corpus: Vec<Replay>,
    /// By device, the targets in the order of their turns, if not each once.
    pub turns: BTreeMap<String, Vec<usize>>,
    pub errands: Errands,
}

/// A round, and its place in its device's sequence.
pub(super) struct Turn {
    pub number: u64,
    pub round: Arc<Round>,
    /// Whether a search drew its cases, so that some may be skipped or added.
    pub drawn: bool,
}

impl Job {
    /// This shard's rounds on a device, from number `first` on. The others are made and dropped,
    /// since each round depends on those before it.
    pub(super) fn turns<'a>(
        &'a self,
        device: &'a Device,
        first: u64,
    ) -> impl Iterator<Item = Turn> + Send + 'a {
        let corpus = self.replays(&self.course.corpus, device).map(|round| (round, false));
        let own = self.rounds(device).map(|round| (round, matches!(self.work, Work::Search)));
        let turns = corpus.chain(own).zip(0..);
        turns
            .map(|((round, drawn), number)| Turn { number, round: round.into(), drawn })
            .take_while(|_| !self.stop.load(Ordering::Relaxed))
            .filter(move |turn| turn.number >= first)
            .filter(|turn| self.course.shard.is_none_or(|shard| shard.owns(turn.number)))
    }

    fn rounds<'a>(&'a self, device: &'a Device) -> Box<dyn Iterator<Item = Round> + Send + 'a> {
        let numbers = (0..self.targets.len())
            .filter(|&number| self.targets[number].api() == device.api)
            .collect_vec();
        let numbers = self.course.turns.get(&device.id).cloned().unwrap_or(numbers);
        let targets = numbers.iter().map(|&number| self.targets[number].clone()).collect_vec();
        let renumber = move |round: Round| Round { target: numbers[round.target], ..round };
        let (space, seed) = (&self.settings.space, self.settings.seed);
        match &self.work {
            Work::Search => Box::new(
                Search::new(&targets, device, space, seed, self.settings.cases).map(renumber),
            ),
            Work::Sweep => {
                Box::new(sweep::rounds(targets, device.clone(), space.clone(), seed).map(renumber))
            }
            Work::Replay(replays) => Box::new(self.replays(replays, device)),
        }
    }

    fn replays<'a>(
        &'a self,
        replays: &'a [Replay],
        device: &'a Device,
    ) -> impl Iterator<Item = Round> + Send + 'a {
        let own = replays
            .chunk_by(|a, b| a.target == b.target)
            .filter(|same| self.targets[same[0].target].api() == device.api);
        own.flat_map(|same| same.chunks(128)).map(|chunk| self.replayed(chunk, device))
    }

    fn replayed(&self, replays: &[Replay], device: &Device) -> Round {
        let (target, space) = (replays[0].target, &self.settings.space);
        let mut cases = Vec::new();
        for Replay { case, before, has_input, .. } in replays {
            cases.extend(before.iter().cloned());
            match has_input {
                true => cases.push(case.clone()),
                false => cases.extend(
                    sweep::cell(&self.targets[target], device, space, self.settings.seed, case, 24)
                        .0,
                ),
            }
        }
        for case in &mut cases {
            space.fix(case);
            case.variant.specialise |= !device.specialises;
        }
        Round { target, cases }
    }
}
