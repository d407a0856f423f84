//! How long a worker may be silent, and what a longer silence means.

use std::time::Duration;

use crate::backend::Phase;
use crate::model::api::Api;
use crate::model::case::Case;
use crate::model::outcome::{Outcome, Verdict};

/// The error of a case that was given up because its build would not end.
pub const SLOW_BUILD: &str = "slow build";

/// How long a case may take before it is called a hang.
#[derive(Clone, Copy, Debug)]
pub struct Watchdog {
    /// What the user allows each case. Otherwise it gets `base` and `SLACK` times its estimate.
    pub fixed: Option<Duration>,
    pub base: Duration,
    pub build: Duration,
}

impl Watchdog {
    pub const BASE: Duration = Duration::from_secs(3);
    pub const SLACK: f64 = 100.0;
    /// Enough for a small case, once it is known that the kernel does hang.
    pub const HASTY: Duration = Duration::from_millis(400);

    /// How long a worker may be silent in `phase`. `seconds` guesses at one run of a case.
    pub(super) fn allowance(
        &self,
        phase: &Phase,
        api: Api,
        batch: &[&Case],
        seconds: impl Fn(&Case) -> f64,
    ) -> Duration {
        let cases = match *phase {
            Phase::Building { .. } => return self.build.max(api.conventions().build_timeout),
            Phase::Running { job: Some(place) } | Phase::OverLimit { job: place, .. } => {
                batch.get(place..=place).unwrap_or(batch)
            }
            Phase::Running { job: None } => batch,
        };
        let estimate: f64 = cases.iter().map(|case| seconds(case) * f64::from(case.repeats)).sum();
        let estimate = Duration::from_secs_f64(estimate.min(1e4));
        match (self.fixed, cases) {
            (Some(fixed), [case]) if case.repeats == 1 => fixed,
            (Some(fixed), _) => fixed + 10 * estimate,
            (None, _) => self.base + estimate.mul_f64(Self::SLACK),
        }
    }
}

/// The outcome of a silence that lasted all of `limit`, and the case to blame if it is known.
pub(super) fn expiry(phase: &Phase, limit: Duration) -> (Outcome, Option<usize>) {
    let waited = humantime::format_duration(Duration::from_millis(limit.as_millis() as u64));
    match *phase {
        Phase::Building { job } => {
            let detail = format!("the runtime was still compiling after {waited}");
            (Outcome::failed(Verdict::Inconclusive, SLOW_BUILD, detail), job)
        }
        Phase::Running { job } => {
            (Outcome::because(Verdict::Hang, format!("no result after {waited}")), job)
        }
        Phase::OverLimit { .. } => (Outcome::of(Verdict::Hang), None),
    }
}
