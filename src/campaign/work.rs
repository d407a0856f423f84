//! The rounds that each kind of job gives a device.

use itertools::Itertools;

use super::{Job, Work};
use crate::case::Case;
use crate::device::Device;
use crate::generate::{Round, Search, sweep};

/// A stored or typed-in case to run again.
#[derive(Clone, Debug)]
pub struct Replay {
    pub target: usize,
    pub case: Case,
    pub before: Vec<Case>,
    /// Without an input of its own, the case gets those of a sweep's cell.
    pub has_input: bool,
}

impl Job {
    pub(super) fn rounds<'a>(
        &'a self,
        device: &'a Device,
    ) -> Box<dyn Iterator<Item = Round> + Send + 'a> {
        let numbers = (0..self.targets.len())
            .filter(|&number| self.targets[number].language() == device.language)
            .collect_vec();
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
            Work::Replay(replays) => {
                let own = replays
                    .chunk_by(|a, b| a.target == b.target)
                    .filter(|same| self.targets[same[0].target].language() == device.language);
                Box::new(
                    own.flat_map(|same| same.chunks(128)).map(|chunk| self.replayed(chunk, device)),
                )
            }
        }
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
