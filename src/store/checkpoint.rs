//! How far a run had come when its record was saved, and which part of the work a shard does.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use crate::generate::Epoch;
use crate::model::outcome::Verdict;

const MAX_SHARDS: u64 = 100_000;
/// The most shards that share the first epoch. Each of them has to generate all of it.
const FIRST_SHARDS: u64 = 64;

/// One of `count` equal shares of a job's rounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    pub index: u64,
    pub count: u64,
}

impl Shard {
    pub fn owns(self, round: u64) -> bool {
        round % self.count == self.index
    }

    /// Whether this shard runs any round of a search's epoch.
    pub fn works_in(self, epoch: Epoch) -> bool {
        if epoch == Epoch::FIRST {
            self.index < FIRST_SHARDS
        } else {
            self.owns(epoch.0 + FIRST_SHARDS - 1)
        }
    }

    /// Whether this shard runs a round of such an epoch. Only the first epoch is split among
    /// shards.
    pub fn owns_in_search(self, round: u64) -> bool {
        let first = Self { count: self.count.min(FIRST_SHARDS), ..self };
        Epoch::of_round(round) != Epoch::FIRST || first.owns(round)
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |text: &str| text.trim().parse().ok();
        let shard = text
            .split_once('/')
            .and_then(|(index, count)| Some(Self { index: number(index)?, count: number(count)? }));
        shard
            .filter(|shard| shard.index < shard.count && shard.count <= MAX_SHARDS)
            .ok_or(format!("write K/N, with K from 0 to N-1 and N up to {MAX_SHARDS}, such as 0/4"))
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

/// One device's place in its sequence of rounds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    /// The number of the first round that is not recorded.
    pub round: u64,
    pub judged: u64,
    pub seconds: f64,
    /// Whether the rounds or the time have run out.
    pub done: bool,
}

/// The part of `cases.csv` that a record accounts for.
#[derive(Clone, Debug, Default)]
pub struct Logged {
    pub bytes: u64,
    /// The rows of each target, device and verdict, where those are capped.
    pub rows: BTreeMap<String, BTreeMap<String, BTreeMap<Verdict, u32>>>,
}

#[derive(Clone, Debug, Default)]
pub struct Checkpoint {
    /// Whether the run came to its end, and was not interrupted.
    pub finished: bool,
    pub shard: Option<Shard>,
    /// By device.
    pub cursors: BTreeMap<String, Cursor>,
    /// The numbers of the probes' steps that have ended.
    pub probe_steps: BTreeSet<u64>,
    pub logged: Logged,
    /// Each finding's failures in the recorded rounds; its own count may include a round in flight.
    pub failures: BTreeMap<String, u64>,
}
