//! The dimensions that a target names itself, and their extents in one case.

use std::fmt;
use std::hash::{Hash, Hasher};

use internment::Intern;
use itertools::Itertools;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

/// The most dimensions that a target may name.
pub const MAX_DIMS: usize = 8;

/// The one lasting copy of a name, which every shape and plan can then carry at no cost.
pub fn intern(name: &str) -> &'static str {
    Intern::<str>::from(name).as_ref()
}

/// Names with their values.
pub type Pairs<T> = SmallVec<[(&'static str, T); 1]>;

/// Reads them from a message, which must hold each name as it is.
pub fn read_pairs<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Pairs<T>, D::Error> {
    let all = SmallVec::<[(&str, T); 1]>::deserialize(from)?;
    Ok(all.into_iter().map(|(name, value)| (intern(name), value)).collect())
}

/// An extent for each name. Targets with a preset shape have none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct NamedDims {
    values: [u64; MAX_DIMS],
    names: &'static [&'static str],
}

impl NamedDims {
    /// There is none of more than [`MAX_DIMS`].
    pub fn new<'a>(all: impl IntoIterator<Item = (&'a str, u64)>) -> Option<Self> {
        let (mut names, mut values) = (Vec::new(), [0; MAX_DIMS]);
        for (name, value) in all {
            *values.get_mut(names.len())? = value;
            names.push(intern(name));
        }
        let names = if names.is_empty() { &[][..] } else { Intern::new(names).as_ref() };
        Some(Self { values, names })
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    pub fn names(&self) -> &'static [&'static str] {
        self.names
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> + Clone + use<> {
        self.names.iter().copied().zip(self.values)
    }

    pub fn get(&self, name: &str) -> Option<u64> {
        self.iter().find(|it| it.0 == name).map(|it| it.1)
    }

    /// The same names with the extents that `change` gives.
    pub fn map(mut self, mut change: impl FnMut(&'static str, u64) -> u64) -> Self {
        for (name, value) in self.names.iter().zip(&mut self.values) {
            *value = change(name, *value);
        }
        self
    }

    pub fn product(&self) -> u64 {
        self.iter().fold(1, |product, (_, value)| product.saturating_mul(value))
    }

    /// Sets an extent from text such as `rows=3`, and adds its name if that is new.
    pub fn set(self, text: &str) -> Option<Self> {
        let (name, value) = text.split_once('=')?;
        let value = value.parse().ok().filter(|&value| value <= super::shape::LARGEST)?;
        match self.get(name) {
            Some(_) => Some(self.map(|own, old| if own == name { value } else { old })),
            None => Self::new(self.iter().map(|it| (it.0 as &str, it.1)).chain([(name, value)])),
        }
    }
}

/// The words that [`NamedDims::set`] reads.
impl fmt::Display for NamedDims {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.iter().format_with(" ", |(name, value), f| f(&format_args!("{name}={value}"))).fmt(f)
    }
}

impl Hash for NamedDims {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.iter().for_each(|(_, value)| value.hash(state));
    }
}

impl Serialize for NamedDims {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(self.iter())
    }
}

impl<'de> Deserialize<'de> for NamedDims {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::new(read_pairs(from)?).ok_or_else(|| serde::de::Error::custom("too many dimensions"))
    }
}
