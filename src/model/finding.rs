//! One cause of failure, with everything that was learned about it.

use std::fmt;

use strum::Display;

use crate::model::case::Case;
use crate::model::outcome::{Outcome, Traits, Verdict};
use crate::model::trial::{Series, Trial, Tried};

/// What runs on a device and gets one verdict.
#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "only findings and case files hold one")]
pub enum Test {
    Reduction(Case),
    Probe(Trial),
}

impl Test {
    pub fn case(&self) -> Option<&Case> {
        if let Self::Reduction(case) = self { Some(case) } else { None }
    }

    pub fn case_mut(&mut self) -> Option<&mut Case> {
        if let Self::Reduction(case) = self { Some(case) } else { None }
    }

    pub fn trial(&self) -> Option<Trial> {
        if let Self::Probe(trial) = self { Some(*trial) } else { None }
    }
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Reduction(case) => case.fmt(f),
            Self::Probe(trial) => trial.fmt(f),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[strum(serialize_all = "lowercase")]
pub enum Status {
    New,
    Known,
    Fixed,
}

/// A device, type and operator on which a finding shows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scope {
    pub device: String,
    pub element: String,
    pub op: String,
    /// What an input must be like for the fault to show there.
    pub needs: Traits,
}

/// Verdicts near a failure: a row for each size, a column for each group size.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Neighbourhood {
    pub sizes: Vec<u64>,
    pub wgs: Vec<u64>,
    pub rows: Vec<Vec<Verdict>>,
}

/// The smallest case's verdict under other conditions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Comparison {
    /// What differed, such as `on intel:0` or `with optimisation off`.
    pub setting: String,
    /// The id of the other device, if that is what differed.
    pub device: Option<String>,
    pub verdict: Verdict,
}

/// Whose fault a finding is, as far as comparisons show.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Blame {
    #[default]
    Undecided,
    /// The kernel or the library.
    Code,
    Runtime,
}

/// What happened when foldfuzz tried a finding's reproducer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Reproduced {
    #[default]
    NotTried,
    Yes,
    /// It ran, and the fault did not show.
    No,
    /// It could not be built or run, for this reason.
    CouldNotTell(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub id: String,
    pub status: Status,
    /// The target's name.
    pub target: String,
    /// The id of the device that ran `test`.
    pub device: String,
    /// The smallest test that fails.
    pub test: Test,
    /// Cases that must run first in the same process, if the failure needs any.
    pub before: Vec<Case>,
    pub outcome: Outcome,
    /// The tool that reported it, if one did: `oclgrind`, or compute-sanitizer's `racecheck` and so on.
    pub sanitizer: Option<String>,
    /// `test` failed in `hits` of `tries` runs.
    pub hits: u32,
    pub tries: u32,
    /// Whether it was seen only once: it did not fail again, or was not run again.
    pub unconfirmed: bool,
    /// Whether the run ended before it had been studied, so that a later run does that.
    pub cut_short: bool,
    /// The search's judged cases and seconds when the fault first showed.
    pub found_after: (u64, f64),
    /// How many of the search's cases this finding explains.
    pub failures: u64,
    pub scopes: Vec<Scope>,
    /// A precondition under which the fault was never seen, in the language of `require`.
    pub passes_when: Option<String>,
    /// What experiments showed, a sentence each.
    pub explanation: Vec<String>,
    pub nearest_pass: Option<Case>,
    pub comparisons: Vec<Comparison>,
    pub blame: Blame,
    pub neighbourhood: Neighbourhood,
    pub reproduced: Reproduced,
    /// What a probe measured in `test`.
    pub series: Vec<Series>,
}

impl Finding {
    /// A test that has failed once, and has not been studied.
    pub fn new(target: &str, device: &str, test: Test, outcome: Outcome) -> Self {
        Self {
            id: String::new(),
            status: Status::New,
            target: target.into(),
            device: device.into(),
            test,
            before: Vec::new(),
            outcome,
            sanitizer: None,
            hits: 1,
            tries: 1,
            unconfirmed: false,
            cut_short: false,
            found_after: (0, 0.0),
            failures: 0,
            scopes: Vec::new(),
            passes_when: None,
            explanation: Vec::new(),
            nearest_pass: None,
            comparisons: Vec::new(),
            blame: Blame::Undecided,
            neighbourhood: Neighbourhood::default(),
            reproduced: Reproduced::NotTried,
            series: Vec::new(),
        }
    }

    pub fn verdict(&self) -> Verdict {
        self.outcome.verdict
    }

    pub fn is_intermittent(&self) -> bool {
        self.hits < self.tries
    }

    /// Whether too little is known of it to tell which other failures it explains.
    pub fn is_provisional(&self) -> bool {
        self.unconfirmed || self.cut_short
    }

    /// A probe's smallest trial, with its results.
    pub fn tried(&self) -> Option<Tried> {
        let (trial, device) = (self.test.trial()?, self.device.clone());
        Some(Tried { device, trial, outcome: self.outcome.clone(), series: self.series.clone() })
    }

    /// One line that says what fails, and where.
    pub fn title(&self) -> String {
        let mark = if self.unconfirmed { "unconfirmed " } else { "" };
        format!("{}: {mark}{} for {}", self.target, self.outcome.label(), self.test)
    }
}
