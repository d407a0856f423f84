//! Makes or repeats the choices that decide a kernel. Any choices give a correct one, so dropping some shrinks it.

use itertools::Itertools;
use rand::RngExt;

use crate::generate::{Random, pick};
use crate::model::generated::Choices;

pub enum Source<'a> {
    /// Each choice leaves the plainest way with this chance, in percent.
    Drawn(&'a mut Random, u32),
    Given(&'a Choices),
}

pub struct Chooser<'a> {
    source: Source<'a>,
    /// Those that the kernel has used.
    pub made: Choices,
}

impl<'a> Chooser<'a> {
    pub fn new(source: Source<'a>) -> Self {
        Self { source, made: Choices::new() }
    }

    /// One of the ways that `allowed` marks, of which the first is the plainest. `weight` multiplies
    /// the chance of another.
    pub fn among(&mut self, path: &str, weight: u32, allowed: &[bool]) -> u8 {
        let others = allowed.iter().positions(|&it| it).filter(|&way| way > 0).collect_vec();
        let choice = match &mut self.source {
            Source::Given(given) => {
                given.get(path).copied().filter(|&way| others.contains(&way.into()))
            }
            Source::Drawn(..) if others.is_empty() => None,
            Source::Drawn(rng, chance) => {
                rng.random_ratio((*chance * weight).min(95), 100).then(|| pick(rng, &others) as u8)
            }
        };
        self.made.extend(choice.map(|way| (path.to_owned(), way)));
        choice.unwrap_or(0)
    }

    pub fn one_of(&mut self, path: &str, ways: usize) -> u8 {
        self.among(path, 1, &vec![true; ways])
    }

    pub fn flag(&mut self, path: &str) -> bool {
        self.one_of(path, 2) == 1
    }
}

/// The same choices without one subtree, the largest first, and then with a plainer way for one choice.
pub fn simpler(choices: &Choices) -> Vec<Choices> {
    let without = |dropped: &dyn Fn(&str) -> bool| {
        choices
            .iter()
            .filter(|choice| !dropped(choice.0))
            .map(|(path, &way)| (path.clone(), way))
            .collect::<Choices>()
    };
    let stems = choices.keys().flat_map(|path| path.match_indices('.').map(|(at, _)| &path[..=at]));
    let subtrees = stems.map(|stem| without(&|path| path.starts_with(stem)));
    let singles = choices.keys().map(|own| without(&|path| path == own));
    let fewer = subtrees.chain(singles).unique().sorted_by_key(Choices::len);
    let plainer = choices.iter().flat_map(|(path, &way)| {
        (1..way.min(3))
            .map(move |way| choices.clone().into_iter().chain([(path.clone(), way)]).collect())
    });
    fewer.chain(plainer).collect()
}
