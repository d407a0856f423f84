//! What a reproducer is printed from.

use anyhow::anyhow;

use super::source::Programs;
use crate::model::api::Api;
use crate::model::case::Case;
use crate::model::device::Device;
use crate::model::outcome::Verdict;
use crate::model::plan::Plan;
use crate::model::sanitizer::Sanitizer;
use crate::spec::Target;

/// How a test failed.
pub struct Failure {
    pub title: String,
    pub verdict: Verdict,
    /// The stable name of the error, signal or leaking quantity, if there is one.
    pub error: String,
    pub sanitizer: Option<Sanitizer>,
    /// It failed in `hits` of `tries` runs.
    pub hits: u32,
    pub tries: u32,
}

#[cfg(test)]
impl Failure {
    pub fn of(verdict: Verdict) -> Self {
        let (title, error) = (verdict.to_string(), String::new());
        Self { title, verdict, error, sanitizer: None, hits: 1, tries: 1 }
    }
}

/// Everything that a reproducer is printed from.
pub struct Subject<'a> {
    pub target: &'a Target,
    pub device: &'a Device,
    pub failure: &'a Failure,
    pub case: &'a Case,
    /// The cases that must run first, with their plans.
    pub before: Vec<(&'a Case, Plan)>,
    pub plan: Plan,
    pub programs: Programs,
    pub sanitizer: Option<Sanitizer>,
}

impl<'a> Subject<'a> {
    pub fn new(
        target: &'a Target,
        device: &'a Device,
        failure: &'a Failure,
        case: &'a Case,
        before: &'a [Case],
    ) -> anyhow::Result<Self> {
        let plan = target.lower(case, device).map_err(|outcome| {
            anyhow!("the case has no plan: {} ({})", outcome.label(), outcome.detail())
        })?;
        // A case without a plan launched nothing in the worker either.
        let lower = |case| Some((case, target.lower(case, device).ok()?));
        let before: Vec<_> = before.iter().filter_map(lower).collect();
        let programs = Programs::of([&plan].into_iter().chain(before.iter().map(|run| &run.1)));
        Ok(Self {
            target,
            device,
            failure,
            case,
            before,
            plan,
            programs,
            sanitizer: failure.sanitizer,
        })
    }

    pub fn is_cuda(&self) -> bool {
        self.device.api == Api::Cuda
    }

    pub fn file_name(&self) -> &'static str {
        if self.is_cuda() { "repro.cu" } else { "repro.c" }
    }

    /// The plans in the order in which they run.
    pub fn plans(&self) -> impl Iterator<Item = &Plan> {
        self.before.iter().map(|run| &run.1).chain([&self.plan])
    }
}
