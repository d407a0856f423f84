//! One cause of failure, with everything that was learned about it.

use serde::{Deserialize, Serialize};
use serde_with::serde_as;
use strum::Display;

use crate::model::case::{AsStored, Case};
use crate::model::outcome::{Outcome, Traits, Verdict};
use crate::model::trial::Tried;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, Serialize, Deserialize)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Status {
    New,
    Known,
    Fixed,
}

/// A device, type and operator on which a finding shows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    pub device: String,
    #[serde(rename = "type")]
    pub element: String,
    pub op: String,
    /// What an input must be like for the fault to show there.
    pub needs: Traits,
}

/// Verdicts near a failure: a row for each size, a column for each group size.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Neighbourhood {
    pub sizes: Vec<u64>,
    pub wgs: Vec<u64>,
    pub rows: Vec<Vec<Verdict>>,
}

/// The smallest case's verdict under other conditions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Comparison {
    /// What differed, such as `on intel:0` or `with optimisation off`.
    pub setting: String,
    pub verdict: Verdict,
}

/// What happened when foldfuzz tried a finding's reproducer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reproduced {
    #[default]
    NotTried,
    Yes,
    /// It ran, and the fault did not show.
    No,
    /// It could not be built or run, for this reason.
    CouldNotTell(String),
}

#[serde_as]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub id: String,
    pub status: Status,
    /// The target's name.
    pub target: String,
    /// The id of the device that ran `case`.
    pub device: String,
    /// The smallest case that fails.
    #[serde_as(as = "AsStored")]
    pub case: Case,
    /// Cases that must run first in the same process, if the failure needs any.
    #[serde_as(as = "Vec<AsStored>")]
    pub before: Vec<Case>,
    pub outcome: Outcome,
    /// The tool that reported it, if one did: `oclgrind`, or compute-sanitizer's `racecheck` and so on.
    pub sanitizer: Option<String>,
    /// `case` failed in `hits` of `tries` runs.
    pub hits: u32,
    pub tries: u32,
    /// The case that first showed the fault.
    #[serde_as(as = "AsStored")]
    pub first: Case,
    /// The search's judged cases and seconds when it met `first`.
    pub found_after: (u64, f64),
    /// How many of the search's cases this finding explains.
    pub failures: u64,
    pub scopes: Vec<Scope>,
    /// A precondition under which the fault was never seen, in the language of `require`.
    pub passes_when: Option<String>,
    /// What experiments showed, a sentence each.
    pub explanation: Vec<String>,
    #[serde_as(as = "Option<AsStored>")]
    pub nearest_pass: Option<Case>,
    pub comparisons: Vec<Comparison>,
    pub neighbourhood: Neighbourhood,
    pub reproduced: Reproduced,
    /// For a probe's finding, its smallest trial. `case` and `first` then hold only that trial's size.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub probed: Option<Box<Tried>>,
}

impl Finding {
    pub fn verdict(&self) -> Verdict {
        self.outcome.verdict
    }

    pub fn is_intermittent(&self) -> bool {
        self.hits < self.tries
    }

    /// The smallest case or trial, in words.
    pub fn subject(&self) -> String {
        self.probed.as_ref().map_or_else(|| self.case.to_string(), |tried| tried.trial.to_string())
    }

    /// One line that says what fails, and where.
    pub fn title(&self) -> String {
        format!("{}: {} for {}", self.target, self.outcome.label(), self.subject())
    }
}
