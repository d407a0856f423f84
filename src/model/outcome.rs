//! What became of one case on one device.

use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use crate::model::adapter::Returned;
use crate::model::element::{Bits, Scalar};
use crate::model::lines::WrongResults;
use crate::model::source_line::SourceLine;
use crate::model::tensor::Miss;
use crate::model::trace::Trace;

/// Verdicts, from the least to the most serious; a cell of a matrix shows its greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[derive(Display, EnumString, IntoStaticStr, VariantArray, Serialize, Deserialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Excluded,
    Unsupported,
    Inconclusive,
    Refused,
    Pass,
    Slowdown,
    Leak,
    BuildError,
    ApiError,
    ResourceError,
    Varies,
    Race,
    BadAccess,
    Mismatch,
    Overrun,
    Hang,
    Crash,
}

impl Verdict {
    pub fn is_finding(self) -> bool {
        self > Self::Pass
    }

    /// Whether the code ran to its end and gave results that it should not.
    pub fn is_about_results(self) -> bool {
        matches!(self, Self::Varies | Self::Mismatch | Self::Overrun)
    }

    /// Whether the case was launched and judged.
    pub fn is_judged(self) -> bool {
        self >= Self::Pass
    }
}

/// A result, with a value for each component.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    pub scalar: Scalar,
    pub lanes: SmallVec<[Bits; 2]>,
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let show = |&bits: &Bits| match self.scalar {
            scalar if scalar.is_nan(bits) => "nan".into(),
            scalar => scalar.show(bits),
        };
        match &self.lanes[..] {
            [only] => f.write_str(&show(only)),
            lanes => write!(f, "({})", lanes.iter().map(show).join(" ")),
        }
    }
}

/// A limit that a runtime reports.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limit {
    /// The query that reports it, such as `CL_KERNEL_WORK_GROUP_SIZE`.
    pub name: String,
    pub value: u64,
    /// Whether it is a group size that the kernel, not the device, sets.
    pub kernel_wg: bool,
}

/// A cause of a verdict that code acts on, so that none has to read a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    /// The target's `require` rules the case out.
    OutsideRequire,
    /// A result still holds the poison that it was filled with.
    Unwritten,
    /// The build outlasted its timeout.
    SlowBuild,
    /// The kernel would have ended, but not within the watchdog's time.
    SlowKernel,
    /// foldfuzz's own code panicked in the worker.
    Panic,
    /// What a library returned does not fit its target file.
    Invalid,
    /// A library fails in the same way whatever lies around its input.
    OwnElements,
    /// A Python function was called only to learn this.
    Returned(Returned),
}

/// What there is to say about a case that did not simply pass.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trouble {
    /// A short, stable name: an error code's, a signal's, or a kind of sanitizer report.
    pub error: String,
    pub detail: String,
    pub limit: Option<Limit>,
    /// The sanitizer that reported it.
    pub reporter: Option<String>,
    pub reason: Option<Reason>,
    pub wrong: Option<WrongResults>,
    pub miss: Option<Miss>,
    /// The outputs whose error is the worst that a worker has seen yet in a case that passed, each with
    /// that error in thousandths of its last place.
    pub worst_errors: Vec<(String, u64)>,
    /// What its round has shown of which lines of the code run.
    pub lines: Vec<SourceLine>,
    /// Which way the code went, if the case was traced.
    pub trace: Option<Trace>,
}

/// The ways in which an input is out of the ordinary. A fault may need some of them to show.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[derive(Serialize, Deserialize)]
pub struct Traits(u8);

bitflags::bitflags! {
    impl Traits: u8 {
        /// A term is negative; or, for an extreme, the winner does not beat zero.
        const SIGN = 1;
        /// Several elements tie for the win.
        const TIE = 2;
        /// The result needs more than seven bits, or a value is fractional or infinite.
        const WIDE = 4;
        const INFINITE = 8;
        const NAN = 16;
        /// A fused operator's line lies far from zero.
        const SHIFTED = 32;
        /// Its squares are near `eps`.
        const TINY = 64;
        const SUBNORMAL = 128;
    }
}

impl Traits {
    pub fn with(self, other: Self, present: bool) -> Self {
        if present { self | other } else { self }
    }

    pub fn shared_with(self, other: Self) -> Self {
        self & other
    }

    pub fn is_plain(self) -> bool {
        self.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub verdict: Verdict,
    pub expected: Option<Answer>,
    pub actual: Option<Answer>,
    /// How many of the case's repeats failed.
    pub hits: u32,
    pub traits: Traits,
    pub trouble: Option<Box<Trouble>>,
}

impl Outcome {
    pub fn of(verdict: Verdict) -> Self {
        let hits = verdict.is_finding().into();
        let (expected, actual, traits, trouble) = Default::default();
        Self { verdict, expected, actual, hits, traits, trouble }
    }

    pub fn because(verdict: Verdict, detail: impl Into<String>) -> Self {
        Self::failed(verdict, "", detail)
    }

    pub fn failed(verdict: Verdict, error: impl Into<String>, detail: impl Into<String>) -> Self {
        let trouble = Trouble { error: error.into(), detail: detail.into(), ..Trouble::default() };
        Self { trouble: Some(Box::new(trouble)), ..Self::of(verdict) }
    }

    /// A case that asks for `wanted` of something whose limit is lower.
    pub fn refused(wanted: u64, limit: Limit) -> Self {
        let detail = format!("needs {wanted}, and {} is {}", limit.name, limit.value);
        let trouble = Trouble { detail, limit: Some(limit), ..Trouble::default() };
        Self { trouble: Some(Box::new(trouble)), ..Self::of(Verdict::Refused) }
    }

    /// Makes it an overrun, whatever its result was.
    pub fn overran(&mut self, detail: String) {
        let Self { verdict, hits, trouble, .. } = Self::because(Verdict::Overrun, detail);
        (self.verdict, self.hits, self.trouble) = (verdict, hits, trouble);
    }

    pub fn with_reason(mut self, reason: Reason) -> Self {
        self.trouble.get_or_insert_default().reason = Some(reason);
        self
    }

    pub fn reason(&self) -> Option<Reason> {
        self.trouble.as_ref()?.reason
    }

    pub fn error(&self) -> &str {
        self.trouble.as_ref().map_or("", |trouble| &trouble.error)
    }

    pub fn detail(&self) -> &str {
        self.trouble.as_ref().map_or("", |trouble| &trouble.detail)
    }

    pub fn reporter(&self) -> Option<&str> {
        self.trouble.as_ref()?.reporter.as_deref()
    }

    pub fn wrong(&self) -> Option<&WrongResults> {
        self.trouble.as_ref()?.wrong.as_ref().filter(|wrong| !wrong.first.is_empty())
    }

    pub fn miss(&self) -> Option<&Miss> {
        self.trouble.as_ref()?.miss.as_ref()
    }

    pub fn limit(&self) -> Option<&Limit> {
        self.trouble.as_ref()?.limit.as_ref()
    }

    /// Whether the worker is lost with the case, which makes such cases costly.
    pub fn is_fatal(&self) -> bool {
        matches!(self.verdict, Verdict::Crash | Verdict::Hang)
    }

    /// Whether a busy machine can make correct code fail in this way, so that it counts only if it recurs.
    pub fn may_be_the_machines(&self) -> bool {
        use Verdict::{BuildError, Hang, Leak, ResourceError, Slowdown};
        matches!(self.verdict, Hang | ResourceError | BuildError | Leak | Slowdown)
            || matches!(self.error(), "SIGKILL" | "SIGTERM")
    }

    /// The error of a launch whose event ended in -1, which names no cause.
    pub const FAILED_EVENT: &str = "failed event";

    /// The error's name, where two names mean two causes. One stray write may raise any signal, and
    /// one missing barrier races on many lines.
    pub fn telling_error(&self) -> &str {
        match self.error() {
            _ if !matches!(
                self.verdict,
                Verdict::ApiError | Verdict::ResourceError | Verdict::BuildError
            ) =>
            {
                ""
            }
            // Stored findings and their ids have the name of the error code -1.
            Self::FAILED_EVENT => "CL_DEVICE_NOT_FOUND",
            error => error,
        }
    }

    /// Whether both fail in the same way.
    pub fn fails_like(&self, other: &Self) -> bool {
        self.verdict == other.verdict && self.telling_error() == other.telling_error()
    }

    /// The verdict and the error's name, as a matrix shows them.
    pub fn label(&self) -> String {
        format!("{} {}", self.verdict, self.error()).trim_end().into()
    }
}
