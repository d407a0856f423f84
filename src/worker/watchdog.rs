//! How long a worker may be silent, and what a longer silence means.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use crate::backend::Phase;
use crate::model::device::Device;
use crate::model::outcome::{Outcome, Reason, Verdict};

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
    /// Where a hang is not run again to confirm it, the wait is longer, since the device may only be busy.
    pub const UNCONFIRMED: Duration = Duration::from_secs(15);
    const SLACK: f64 = 100.0;
    /// Enough for a small case, once it is known that the kernel does hang.
    pub const SHORT: Duration = Duration::from_millis(400);

    /// The time allowed for work that is estimated at `seconds`. `single` says that it is one run of one case.
    pub fn limit(&self, seconds: f64, single: bool) -> Duration {
        let estimate = Duration::from_secs_f64(seconds.min(1e4));
        match self.fixed {
            Some(fixed) if single => fixed,
            Some(fixed) => fixed + 10 * estimate,
            None => self.base + estimate.mul_f64(Self::SLACK),
        }
    }

    pub(super) fn build_on(&self, device: &Device) -> Duration {
        self.build.max(device.api.dialect().build_timeout)
    }

    /// A generated kernel builds in well under a second, so a compiler that takes this long is at fault.
    pub(super) fn generated_build(&self) -> Duration {
        self.base.max(Self::BASE) * 4
    }

    /// The watchdog for a worker that took `startup` to open its device. Opening is more work than a
    /// small case, so on a busy machine the time that it took is a better base than a constant.
    pub(super) fn after_startup(self, startup: Duration) -> Self {
        Self { base: (2 * startup).clamp(self.base, self.base.max(2 * Self::BASE)), ..self }
    }
}

/// The longest that each function's first call in a process has taken, by its target's origin. It is
/// shared by all of a run's workers, since a failure is studied in fresh ones.
static FIRST_CALLS: Mutex<BTreeMap<String, Duration>> = Mutex::new(BTreeMap::new());

/// The most that a first call may take beyond the time of its case.
const FIRST_CALL: Duration = Duration::from_secs(120);

pub(super) fn first_call_took(origin: &str, time: Duration) {
    let mut all = FIRST_CALLS.lock().expect("no panic while locked");
    all.entry(origin.into()).and_modify(|longest| *longest = time.max(*longest)).or_insert(time);
}

impl Watchdog {
    /// What a function may take to set itself up. The very first call is given long, unless the user
    /// has said what a hang is, and the later ones a few times what it took.
    pub(super) fn first_call(&self, origin: &str) -> Duration {
        match FIRST_CALLS.lock().expect("no panic while locked").get(origin) {
            Some(&longest) => 3 * longest,
            None if self.fixed.is_some() => FIRST_CALL / 6,
            None => FIRST_CALL,
        }
    }
}

/// The finding for a worker that was lost while it built a generated kernel.
pub(super) fn compiler_fault(lost: Outcome) -> Outcome {
    match lost.verdict {
        Verdict::Inconclusive => {
            Outcome::failed(Verdict::BuildError, "endless build", lost.detail())
                .with_reason(Reason::SlowBuild)
        }
        Verdict::Crash if lost.reason().is_none() => Outcome::failed(
            Verdict::BuildError,
            "compiler crash",
            format!("{}\n{}", lost.error(), lost.detail()),
        ),
        _ => lost,
    }
}

/// The outcome of a silence that lasted all of `limit`, and the case to blame if it is known.
pub(super) fn expiry(phase: &Phase, limit: Duration) -> (Outcome, Option<usize>) {
    let waited = humantime::format_duration(Duration::from_millis(limit.as_millis() as u64));
    match *phase {
        Phase::Building { job } => {
            let detail = format!("the runtime was still compiling after {waited}");
            let outcome = Outcome::failed(Verdict::Inconclusive, "slow build", detail);
            (outcome.with_reason(Reason::SlowBuild), job)
        }
        Phase::Running { job } | Phase::Starting { job } => {
            (Outcome::because(Verdict::Hang, format!("no result after {waited}")), job)
        }
        Phase::OverLimit { .. } | Phase::Compiled(_) | Phase::Started(_) => {
            (Outcome::of(Verdict::Hang), None)
        }
    }
}
