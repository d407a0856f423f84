//! What a reproducer is printed from.

use super::toolchain::Toolchain;
use anyhow::{Result, anyhow};
use minijinja::{Value, context};

use crate::model::adapter::{Array, Program};
use crate::model::case::{Case, MAX_REPEATS};
use crate::model::device::Device;
use crate::model::finding::Blame;
use crate::model::lines::WrongResult;
use crate::model::outcome::{Answer, Verdict};
use crate::model::plan::{Buffer, Plan};
use crate::model::sanitizer::Sanitizer;
use crate::model::tensor::Miss;
use crate::spec::Target;
use crate::store::hide_home;

/// A slow pace for making, copying and checking memory.
pub const BYTES_PER_SECOND: u64 = 50 << 20;

/// How a test failed.
pub struct Failure {
    pub title: String,
    pub verdict: Verdict,
    /// The stable name of the error, signal or leaking quantity, if there is one.
    pub error: String,
    pub actual: Option<Answer>,
    /// The first wrong results, where there are several.
    pub wrong: Vec<WrongResult>,
    /// The further output that they belong to, if they do.
    pub further: Option<usize>,
    /// The wrong result, if the target names its dimensions.
    pub miss: Option<Miss>,
    pub sanitizer: Option<Sanitizer>,
    /// Whether an experiment has shown that poison plays no part.
    pub ignores_poison: bool,
    pub blame: Blame,
    /// It failed in `hits` of `tries` runs.
    pub hits: u32,
    pub tries: u32,
}

impl Failure {
    /// What every template is told. `seconds` is the time that the test's size adds to a run.
    pub fn values(&self, seconds: u64) -> Value {
        let hang = self.verdict == Verdict::Hang;
        context! {
            title => hide_home(&self.title).replace(char::is_control, " "),
            errors_are_faults => matches!(self.verdict, Verdict::ApiError | Verdict::ResourceError),
            build_is_fault => self.verdict == Verdict::BuildError,
            crash => self.verdict == Verdict::Crash,
            killed => self.error.contains("KILL"),
            mismatch => matches!(self.verdict, Verdict::Mismatch | Verdict::Varies),
            sanitized => self.sanitizer.is_some(),
            // Showing a hang takes the whole time. PoCL may compile for seconds at the first launch.
            seconds => seconds + if hang { 15 } else { 90 },
            hang,
        }
    }
}

/// A failing case with its plan, and the cases that must run before it.
pub struct Subject<'a> {
    pub target: &'a Target,
    pub device: &'a Device,
    pub failure: &'a Failure,
    pub case: &'a Case,
    pub plan: Plan,
    before: Vec<(&'a Case, Plan)>,
    /// The other case of a pair, unless the fault shows within this one.
    other: Option<(Case, Plan)>,
}

impl<'a> Subject<'a> {
    pub fn new(
        target: &'a Target,
        device: &'a Device,
        failure: &'a Failure,
        case: &'a Case,
        before: &'a [Case],
    ) -> Result<Self> {
        let plan = target.lower(case, device).map_err(|outcome| {
            anyhow!("the case has no plan: {} ({})", outcome.label(), outcome.detail())
        })?;
        // A case without a plan launched nothing, and one of another adapter ran in another process.
        let adapter = |plan: &Plan| plan.call().map(|call| call.program);
        let before =
            before.iter().filter_map(|case| Some((case, target.lower(case, device).ok()?)));
        let before = before.filter(|earlier| adapter(&earlier.1) == adapter(&plan)).collect();
        let is_within = failure.miss.as_ref().is_some_and(|miss| miss.is_within);
        let other = case.other().filter(|_| !is_within);
        let other =
            other.and_then(|other| Some((other.clone(), target.plan_alone(&other, device).ok()?)));
        Ok(Self { target, device, failure, case, plan, before, other })
    }

    /// The cases and their plans, in the order in which they run.
    pub fn cases(&self) -> impl Iterator<Item = (&Case, &Plan)> {
        let other = self.other.iter().map(|(case, plan)| (case, plan));
        self.before
            .iter()
            .map(|(case, plan)| (*case, plan))
            .chain(other)
            .chain([(self.case, &self.plan)])
    }

    pub fn other(&self) -> Option<&Case> {
        self.other.as_ref().map(|other| &other.0)
    }

    /// The results that differ, if the fault is that a pair's do.
    pub fn difference(&self) -> Option<&Miss> {
        self.failure.miss.as_ref().filter(|_| self.failure.verdict == Verdict::Varies)
    }

    /// Why a case that is not the failing one runs.
    pub fn purpose(&self, case: &Case) -> &'static str {
        match self.other().is_some_and(|other| std::ptr::eq(other, case)) {
            true => "The next case must give the same bits as this one.",
            false => "The fault needs this case to run first.",
        }
    }

    /// The autotune configuration of the case, or of the other one of its pair, which runs before it.
    pub fn first_configuration(&self) -> Option<usize> {
        Some(self.target.configuration(&self.other().unwrap_or(self.case).variant)?.0)
    }

    pub fn is_pyopencl(&self) -> bool {
        let program = self.plan.call().map(|call| &call.adapter.program);
        matches!(program, Some(Program::Python(it)) if it.array == Some(Array::Pyopencl))
    }

    /// The elements of poison after a buffer. A sanitizer sees a stray access only without them.
    pub fn guard(&self, buffer: &Buffer) -> u64 {
        if self.failure.sanitizer.is_some() { 0 } else { buffer.guard }
    }

    /// Whether the fault may rest on poison. It does not if the wrong result is tiny beside the poison.
    pub fn may_use_poison(&self) -> bool {
        let (Failure { verdict, actual, .. }, op) = (self.failure, self.case.variant.op);
        if self.failure.ignores_poison {
            return false;
        }
        let Some(Answer { scalar, lanes }) = actual else { return true };
        let largest = lanes.iter().map(|&bits| scalar.float(bits).abs()).max_by(f64::total_cmp);
        let dwarfs = |it: &Buffer| Some(it.element.scalar.float(it.poison).abs() / 1e3) > largest;
        let carries_values = !op.is_arg() && op.weighs_elements() && !op.is_fused();
        !(*verdict == Verdict::Mismatch && carries_values && self.plan.buffers.iter().all(dwarfs))
    }

    pub fn values(&self) -> Value {
        let Failure { hits, tries, .. } = *self.failure;
        // This many rounds all miss once in a million times: (1 - p)^(14 / p) < e^-14.
        let rounds =
            if hits < tries { (14 * u64::from(tries)).div_ceil(hits.max(1).into()) } else { 1 };
        let runs = (rounds * u64::from(self.case.repeats)).min(MAX_REPEATS.into());
        let bytes: u64 = self.cases().map(|(_, plan)| plan.bytes()).sum();
        let is_queued = !Toolchain::of(self.device.api).torch_device.is_empty();
        context! { runs, is_queued, is_pair => self.difference().is_some(), ..self.failure.values(bytes / BYTES_PER_SECOND) }
    }
}
