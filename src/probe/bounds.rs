//! What a probe may try on a device: the user's choice, known hangs, and memory.

use std::str::FromStr;

use super::host::{self, show_bytes};
use crate::model::device::{Device, DeviceKind};
use crate::model::outcome::{Limit, Outcome, Verdict};
use crate::model::trial::{FillCall, Kind, Trial};
use crate::spec::{Expr, Names, Values, Var};

const PARAMS: [&str; 3] = ["pattern", "zero", "parts"];

/// Trials to leave out: `CALL`, `EXPRESSION`, or `CALL: EXPRESSION`.
#[derive(Clone, Debug, PartialEq)]
pub struct Skip {
    text: String,
    /// A part of a call's name, in lower case.
    call: String,
    when: Expr,
}

impl std::fmt::Display for Skip {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}

impl FromStr for Skip {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let names_a_call = |part: &str| {
            let mut names =
                <FillCall as strum::VariantArray>::VARIANTS.iter().map(FillCall::to_string);
            !part.is_empty() && names.any(|name| name.to_lowercase().contains(part))
        };
        let lower = |part: &str| part.trim().to_lowercase();
        let (call, when) = match text.split_once(':') {
            Some((call, when)) if names_a_call(&lower(call)) => (lower(call), when),
            Some((call, _)) => return Err(format!("no call's name contains `{call}`")),
            None if names_a_call(&lower(text)) => (lower(text), "1"),
            None => (String::new(), text),
        };
        let when = Expr::parse(when, Names::of_params(&PARAMS.map(String::from)))?;
        if [Var::WG, Var::Groups, Var::ComputeUnits, Var::LocalMemory].iter().any(|&v| when.uses(v))
        {
            return Err("a probe's variables are size, offset, pattern, zero and parts".into());
        }
        Ok(Self { text: text.into(), call, when })
    }
}

impl Skip {
    /// An expression that overflows or divides by zero leaves the trial out, to be safe.
    fn covers(&self, trial: &Trial) -> bool {
        let (offset, params) = match *trial {
            Trial::Fill(fill) => (fill.offset, [fill.pattern, fill.zero.into(), 0]),
            Trial::Soak(_) => (0, [0; 3]),
            Trial::Capacity(capacity) => (0, [0, 0, capacity.parts]),
        };
        let params = params.map(|value| ("", value as i64));
        let values = Values {
            offset,
            params: &params,
            ..Values::of(&crate::model::shape::Shape::new(trial.size(), 0))
        };
        trial.op().to_lowercase().contains(&self.call) && self.when.eval(&values) != Some(0)
    }
}

/// What the user asked for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Choice {
    /// Sizes to try in place of the probe's own.
    pub sizes: Vec<u64>,
    /// Empty for the default kinds.
    pub kinds: Vec<Kind>,
    pub skips: Vec<Skip>,
    pub risk_hangs: bool,
    pub max_memory: Option<u64>,
}

/// A choice, on one device.
pub struct Bounds<'a> {
    pub choice: &'a Choice,
    pub device: &'a Device,
    /// The most bytes that a trial may allocate, and what sets that.
    pub budget: u64,
    pub reason: String,
}

/// What is left of free memory for a driver's page tables and for rounding.
pub fn headroom(free: u64) -> u64 {
    (free / 128).max(32 << 20)
}

impl<'a> Bounds<'a> {
    /// `free` is what a worker with the device open saw of a GPU's memory.
    pub fn new(choice: &'a Choice, device: &'a Device, free: Option<u64>) -> Self {
        Self::on_host(choice, device, free, host::available().unwrap_or(device.global_memory))
    }

    pub(super) fn on_host(
        choice: &'a Choice,
        device: &'a Device,
        free: Option<u64>,
        available: u64,
    ) -> Self {
        let (asked, total) = (choice.max_memory, device.global_memory);
        let of = |share: &str, bytes: u64, what: &str| {
            format!("{share} the {} that {what}", show_bytes(bytes))
        };
        let own = match (device.kind, free, asked) {
            (DeviceKind::Gpu, Some(free), _) => {
                (free.saturating_sub(headroom(free)), of("nearly all", free, "are free"))
            }
            (DeviceKind::Gpu, None, Some(_)) => (total, "the device's memory".into()),
            // An integrated GPU's memory is the host's.
            (DeviceKind::Gpu, None, None) => {
                let reason = "well below the device's memory, as nothing reports what is free";
                ((total / 4).min(available / 2), reason.into())
            }
            (_, _, Some(_)) => (available / 8 * 7, of("7/8 of", available, "are available")),
            (_, _, None) => (available / 2, of("half of", available, "are available")),
        };
        let others = [(total, "the device's memory"), (asked.unwrap_or(u64::MAX), "--max-memory")];
        let all = [own].into_iter().chain(others.map(|(bytes, reason)| (bytes, reason.into())));
        let (budget, reason) = all.min_by_key(|limit| limit.0).expect("there are three");
        Self { choice, device, budget, reason }
    }

    /// Whether a hang here would stop the device's other users, and the user has not allowed that.
    pub fn avoids_hangs(&self) -> bool {
        self.device.kind == DeviceKind::Gpu && !self.choice.risk_hangs
    }

    pub fn wants(&self, kind: Kind) -> bool {
        match &self.choice.kinds[..] {
            [] => !(kind.migrates() && self.device.kind == DeviceKind::Gpu),
            kinds => kinds.contains(&kind),
        }
    }

    /// Every trial passes here before it is made, in the search, in shrinking and in a replay.
    pub fn admit(&self, trial: &Trial) -> Result<(), Outcome> {
        let (device, kind) = (self.device, trial.memory());
        let excluded = |detail: String| Err(Outcome::because(Verdict::Excluded, detail));
        let foreign = matches!(trial, Trial::Fill(fill) if fill.call.api() != device.api);
        if foreign || !kind.is_on(device) {
            let detail = format!("the device has no {} of {kind} memory", trial.op());
            return Err(Outcome::because(Verdict::Unsupported, detail));
        }
        trial.check().or_else(excluded)?;
        if !self.wants(kind) {
            return excluded(format!("{kind} memory was left out; `--memory {kind}` adds it"));
        }
        if let Some(skip) = self.choice.skips.iter().find(|skip| skip.covers(trial)) {
            return excluded(format!("left out by --skip '{}'", skip.text));
        }
        if self.avoids_hangs() && matches!(trial, Trial::Fill(fill) if fill.may_hang_a_gpu()) {
            return excluded(
                "fills that repeat their pattern a number of times with bit 31 set can hang a GPU, \
                 and were left out; --risk-hangs adds them"
                    .into(),
            );
        }
        let (total, largest) = trial.bytes();
        let limits = [
            (largest, "the largest allocation", device.max_allocation),
            (total, "the probe's memory budget", self.budget),
        ];
        match limits.into_iter().find(|(wanted, _, value)| wanted > value) {
            Some((wanted, name, value)) => {
                Err(Outcome::refused(wanted, Limit { name: name.into(), value, kernel_wg: false }))
            }
            None => Ok(()),
        }
    }
}
