//! What the results of a case are held to: the right values, or the bits of another case.

use serde::{Deserialize, Deserializer, Serialize};

use super::case::{AUTO, Case, LARGEST, View, show_wg};
use super::element::{Element, Scalar};
use super::lines::Lines;
use super::named::intern;
use super::shape::{Dim, Shape};
use super::tensor::Subject;

pub const RUN: &str = "run";
pub const LAYOUT: &str = "layout";

/// An entry of a target's `invariant`.
pub type Entry = &'static str;

fn interned<'de, D: Deserializer<'de>>(from: D) -> Result<Entry, D::Error> {
    String::deserialize(from).map(|name| intern(&name))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Check {
    #[default]
    Oracle,
    /// The case is a *pair*: another one, which differs only in this entry, must give the same bits.
    SameBits {
        #[serde(deserialize_with = "interned")]
        entry: Entry,
        /// The other case's value of a dimension or a parameter.
        value: i64,
    },
    /// Nothing is checked, and the outcome has the total of this line.
    Read { line: u64 },
}

impl Check {
    /// Reads what follows `versus=`.
    pub fn parse(text: &str) -> Option<Self> {
        let (entry, value) = match text.split_once(':') {
            Some((entry, "auto")) => (entry, AUTO as i64),
            Some((entry, value)) => (entry, value.parse().ok()?),
            None => (Some(text).filter(|text| [RUN, LAYOUT].contains(text))?, 0),
        };
        Some(Self::SameBits { entry: intern(entry), value })
    }

    pub fn entry(self) -> Option<Entry> {
        if let Self::SameBits { entry, .. } = self { Some(entry) } else { None }
    }
}

/// What differs within a pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Run,
    Layout,
    Wg,
    /// The number of slices along a dimension.
    Count(Dim),
    /// The parameter of this number.
    Param(usize),
}

impl Case {
    /// What an entry of `invariant` names in this case.
    pub fn change_of(&self, entry: Entry) -> Option<Change> {
        let param = self.variant.params.iter().position(|param| param.0 == entry);
        let preset = |dim| self.shape.form.has(dim).then_some(Change::Count(dim));
        param.map(Change::Param).or_else(|| match entry {
            _ if self.shape.named.get(entry).is_some() => Some(Change::Count(Dim::Named(entry))),
            RUN => Some(Change::Run),
            LAYOUT => Some(Change::Layout),
            "wg" => Some(Change::Wg),
            "rows" => preset(Dim::Rows),
            "inner" => preset(Dim::Inner),
            _ => None,
        })
    }

    pub fn is_pair(&self) -> bool {
        self.check.entry().is_some()
    }

    pub fn change(&self) -> Option<Change> {
        self.change_of(self.check.entry()?)
    }

    /// The value of what a pair varies in this case, and that in the other.
    pub fn varied_values(&self) -> Option<[i64; 2]> {
        let Check::SameBits { value, .. } = self.check else { return None };
        match self.change()? {
            Change::Run | Change::Layout => None,
            Change::Wg => Some([self.shape.wg as i64, value]),
            Change::Count(dim) => Some([self.shape.get(dim) as i64, value]),
            Change::Param(number) => Some([self.variant.params[number].1, value]),
        }
    }

    /// The same pair, in which the other case has this value.
    pub fn versus(&self, value: i64) -> Self {
        let check = self.check.entry().map(|entry| Check::SameBits { entry, value });
        Self { check: check.unwrap_or_default(), ..self.clone() }
    }

    /// The other case of a pair. Of a dimension it has the first few slices.
    pub fn other(&self) -> Option<Self> {
        let Check::SameBits { value, .. } = self.check else { return None };
        let count = u64::try_from(value).ok().filter(|&count| count <= LARGEST);
        let (mut other, own) = (self.clone(), self.shape);
        match self.change()? {
            Change::Run => {}
            Change::Layout => {
                (other.offset, other.shape) = (0, own.dense());
                other.variant.view = View::Contiguous;
                other.input.tensors.iter_mut().for_each(|tensor| tensor.view = None);
            }
            Change::Wg => other.shape.wg = count?,
            Change::Param(number) => other.variant.params[number].1 = value,
            Change::Count(_) if own.form.is_ragged() => {
                let rows = count.filter(|&rows| rows < own.rows)?;
                let size = Lines::new(&own, &self.input).line(rows, &own).at;
                other.shape = Shape { rows, size, ..own };
                if other.input.cuts.is_empty() {
                    other.input.cuts.push((own.size / own.rows).max(1));
                }
            }
            Change::Count(dim) => other.shape = own.with(dim, count?)?,
        }
        Some(other)
    }

    /// What follows `versus=` among its axes.
    pub(super) fn versus_text(&self) -> Option<String> {
        let Check::SameBits { entry, value } = self.check else { return None };
        Some(match self.change() {
            Some(Change::Run | Change::Layout) => entry.into(),
            Some(Change::Wg) => format!("{entry}:{}", show_wg(value as u64)),
            _ => format!("{entry}:{value}"),
        })
    }

    /// The other case of a pair, in words that can follow "and".
    pub fn other_text(&self) -> String {
        match self.change() {
            Some(Change::Run) => "in another launch".into(),
            Some(Change::Layout) => "for a dense input with no offset".into(),
            _ => format!("with {}", self.versus_text().unwrap_or_default().replace(':', " ")),
        }
    }
}

/// An output as it was read back.
#[derive(Clone, Debug)]
pub struct ReadBack {
    pub name: String,
    /// The type of `bytes`, and the one that the function gave.
    pub element: Element,
    pub shown: Scalar,
    /// Its lengths, if the target names its dimensions.
    pub extents: Vec<u64>,
    pub bytes: Vec<u8>,
    /// What it is to a Python function, and the subscripts that lead to it or to what was differentiated.
    pub of: Subject,
    pub paths: Vec<String>,
}
