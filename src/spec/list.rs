//! Lists of sizes as the command line writes them: `0,250,2^24+1,1..1024`.

use std::ops::RangeInclusive;
use std::str::FromStr;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::number;
use crate::model::case::{AUTO, LARGEST};

/// Sorted ranges that do not overlap.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct List(Vec<RangeInclusive<u64>>);

impl List {
    fn parse(text: &str, item: impl Fn(&str) -> Result<u64, String>) -> Result<Self, String> {
        let mut ranges = Vec::new();
        for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
            if !ranges.is_empty()
                && part.len() == 3
                && part.starts_with('0')
                && part.parse::<u64>().is_ok()
            {
                return Err(format!(
                    "`,{part}` looks like part of a number; write numbers without separators, as in 125000"
                ));
            }
            let (low, high) = part.split_once("..").unwrap_or((part, part));
            let hint = |error| match part.contains('-') && !part.contains("..") {
                true => format!("{error}; a range is written as 1..100"),
                false => error,
            };
            let (low, high) = (item(low).map_err(hint)?, item(high.trim_start_matches('='))?);
            if high > LARGEST {
                return Err(format!("`{part}` is past the limit of 2^40"));
            } else if low > high {
                return Err(format!("the range `{part}` runs backwards"));
            }
            ranges.push(low..=high);
        }
        if ranges.is_empty() {
            return Err("the list is empty; write for example 0,250,2^24+1,1..1024".into());
        }
        ranges.sort_by_key(|range| *range.start());
        let join = |a: RangeInclusive<u64>, b: RangeInclusive<u64>| match a.contains(b.start()) {
            true => Ok(*a.start()..=*a.end().max(b.end())),
            false => Err((a, b)),
        };
        Ok(Self(ranges.into_iter().coalesce(join).collect()))
    }

    pub fn of(value: u64) -> Self {
        Self(vec![value..=value])
    }

    /// Reads group sizes, among which `auto` may stand.
    pub fn of_wgs(text: &str) -> Result<Self, String> {
        Self::parse(text, |item| match number(item) {
            _ if item.trim().eq_ignore_ascii_case("auto") => Ok(AUTO),
            Ok(0) => Err("a group size is at least 1, or `auto`".into()),
            other => other,
        })
    }

    pub fn contains(&self, value: u64) -> bool {
        self.0.iter().any(|range| range.contains(&value))
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|range| range.end() - range.start() + 1).sum()
    }

    pub fn last(&self) -> u64 {
        self.0.last().map_or(0, |range| *range.end())
    }

    pub fn values(&self) -> impl Iterator<Item = u64> + Clone + use<> {
        self.0.clone().into_iter().flatten()
    }

    pub fn ranges(&self) -> &[RangeInclusive<u64>] {
        &self.0
    }

    /// The value of the list that is nearest to this one.
    pub fn nearest(&self, value: u64) -> u64 {
        let each = self.0.iter().map(|range| value.clamp(*range.start(), *range.end()));
        each.min_by_key(|own| own.abs_diff(value)).expect("a list is not empty")
    }
}

impl FromStr for List {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text, number)
    }
}
