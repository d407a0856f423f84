//! Confirms a failed trial, gathers the failures that are like it, and words the finding.

use crate::model::shape::Shape;
use std::time::Duration;

use itertools::Itertools;

use super::{Attempt, Bounds, Order, is_large, series, show_bytes};
use crate::model::case::{AUTO, Case, Variant};
use crate::model::element::Scalar;
use crate::model::finding::{Finding, Neighbourhood, Reproduced, Scope, Status};
use crate::model::input::Sequence;
use crate::model::operator::Operator;
use crate::model::outcome::{Traits, Verdict};
use crate::model::plan::digest;
use crate::model::trial::{Fill, Soak, Trial, Tried};

/// Fresh workers that a failure gets in which to show again.
const TRIES: u32 = 3;

/// The failures of one probe on one device that look alike.
#[derive(Clone, Debug)]
pub struct Cause {
    pub smallest: Tried,
    pub failures: Vec<Trial>,
    pub hits: u32,
    pub tries: u32,
    /// What shrinking showed, a sentence each.
    pub(super) remarks: Vec<String>,
    /// The next smaller size, if shrinking saw it pass.
    pub(super) passes_at: Option<u64>,
}

/// What failures with one cause share. Calls and kinds of memory often share a runtime's code.
fn signature(tried: &Tried) -> [String; 3] {
    let class = match tried.trial {
        Trial::Fill(fill) => if is_large(&fill) { "large" } else { "small" }.into(),
        trial => trial.op(),
    };
    // Whether a stray write is seen or raises a signal, and which, depends on what lies there.
    let strays = matches!(tried.outcome.verdict, Verdict::Overrun | Verdict::Crash);
    [
        tried.trial.probe().to_string(),
        class,
        if strays { "stray".into() } else { tried.outcome.label() },
    ]
}

pub(super) fn last_step(tried: &Tried) -> Option<u64> {
    Some(tried.series.first()?.points.last()?.0)
}

/// Whether a second run bears the first out: memory grows as fast, or bandwidth falls as soon.
pub(super) fn agrees(first: &Tried, second: &Tried) -> bool {
    let rate = |tried: &Tried| series::leak(&tried.series).map(|leak| leak.1.per_launch);
    let cliff = |tried: &Tried| series::cliff(&tried.series.first()?.points, 0);
    signature(first) == signature(second)
        && match first.outcome.verdict {
            Verdict::Leak => rate(first).zip(rate(second)).is_some_and(|(a, b)| 2.0 * b > a),
            Verdict::Slowdown => cliff(first)
                .zip(cliff(second))
                .is_some_and(|(a, b)| a.after <= b.at && b.after <= a.at),
            _ => true,
        }
}

impl Cause {
    /// Makes a failed trial again in fresh workers. `None` means that it does not stand.
    pub fn confirm(order: Order, first: &Tried, bounds: &Bounds, attempt: Attempt) -> Option<Self> {
        let mut cause = Self::of(first.clone());
        let mut again = |order| attempt(order).filter(|second| agrees(first, second));
        match (first.outcome.verdict, first.trial) {
            (Verdict::Hang, _) if bounds.shuns_hangs() => {
                cause
                    .remarks
                    .push("It was not repeated, since that would hang the GPU again.".into());
            }
            // A pool that is filling up looks like a leak until it is full.
            (Verdict::Leak, Trial::Soak(soak)) => {
                let size = last_step(first)?;
                let trial = Trial::Soak(Soak { size: 3 * size, ..soak });
                let time = order.time.map(|time| (4 * time).max(Duration::from_secs(10)));
                let longer = again(Order { trial, time, ..order })?;
                let launches = last_step(&longer).filter(|&launches| 2 * launches >= 3 * size)?;
                cause.smallest.trial = Trial::Soak(Soak { size, ..soak });
                (cause.hits, cause.tries) = (2, 2);
                cause.remarks.push(format!(
                    "In a fresh process it kept growing through {launches} launches, with the queue \
                     drained before every reading, so it is neither warm-up nor backlog."
                ));
            }
            // Another process can take the device or its memory once, but hardly always there.
            (Verdict::Slowdown | Verdict::ResourceError, _) => {
                (1..TRIES).try_for_each(|_| again(Order::of(first.trial)).map(drop))?;
                (cause.hits, cause.tries) = (TRIES, TRIES);
            }
            _ => {
                let alone = Order { room: 0, ..order };
                let (tries, second) = (1..=TRIES).find_map(|n| Some((n, again(alone)?)))?;
                (cause.smallest, cause.hits, cause.tries) = (second, 2, tries + 1);
            }
        }
        Some(cause)
    }

    /// A guard soaks up the overrun that would crash a real program, so this takes the guard away.
    /// Returns the trial that crashed, which now stands for the cause.
    pub fn unguard(&mut self, bounds: &Bounds, attempt: Attempt) -> Option<Tried> {
        let Tried { trial: guarded, outcome, .. } = self.smallest.clone();
        let all = [guarded].into_iter().chain(self.failures.iter().copied()).unique();
        let tight = all.filter_map(|trial| match trial {
            Trial::Fill(fill) if outcome.verdict == Verdict::Overrun => {
                Some(Trial::Fill(Fill { tight: true, ..fill }))
            }
            _ => None,
        });
        let mut crash =
            |trial| attempt(Order::of(trial)).filter(|it| it.outcome.verdict == Verdict::Crash);
        let mut tight = tight.filter(|trial| bounds.admit(trial).is_ok()).take(TRIES as usize);
        let crashed = tight.find_map(|trial| crash(trial).and_then(|_| crash(trial)))?;
        self.remarks.push(format!(
            "It crashes where the allocation ends with the fill, and overruns where a guard follows: {}.",
            outcome.detail()
        ));
        if crashed.trial.size() != guarded.size() {
            self.passes_at = None;
        }
        self.failures.extend((!self.failures.contains(&guarded)).then_some(guarded));
        (self.smallest, self.hits, self.tries) = (crashed.clone(), 2, 2);
        Some(crashed)
    }

    fn of(first: Tried) -> Self {
        let (failures, remarks) = (vec![first.trial], Vec::new());
        Self { smallest: first, failures, hits: 1, tries: 1, remarks, passes_at: None }
    }

    pub fn explains(&self, tried: &Tried) -> bool {
        signature(&self.smallest) == signature(tried)
    }

    /// It stays the same from run to run, wherever shrinking ends.
    pub fn id(&self) -> String {
        let signature = signature(&self.smallest);
        let hash = digest(signature.iter().chain([&self.smallest.device]).map(String::as_str));
        format!("probe-{}-{:06x}", signature[0], hash >> 104)
    }

    /// `tried` is everything that the probe tried on the device.
    pub fn finding(&self, tried: &[Tried], found_after: (u64, f64)) -> Finding {
        let Tried { device, trial, outcome, .. } = &self.smallest;
        let variant = Variant::new(Scalar::U8.into(), Operator::Sum);
        let case = Case::new(variant, Shape::new(trial.size(), AUTO), Sequence::flat(0).into());
        let scopes = self.failures.iter().map(Trial::op).unique().map(|op| Scope {
            device: device.clone(),
            element: case.variant.element.to_string(),
            op,
            needs: Traits::default(),
        });
        let passes = tried.iter().filter(|it| it.outcome.verdict == Verdict::Pass);
        let passes = passes.map(|it| it.trial).collect_vec();
        let (mut explanation, passes_when) = match trial {
            Trial::Fill(fill) => self.explain_fill(fill, &passes),
            _ => (self.explain_series(&passes), None),
        };
        explanation.extend(self.remarks.iter().cloned());
        Finding {
            id: self.id(),
            status: Status::New,
            target: trial.probe().target(),
            device: device.clone(),
            before: Vec::new(),
            outcome: outcome.clone(),
            sanitizer: None,
            hits: self.hits,
            tries: self.tries,
            first: case.clone(),
            found_after,
            failures: self.failures.len() as u64,
            scopes: scopes.collect(),
            passes_when,
            explanation,
            nearest_pass: None,
            comparisons: Vec::new(),
            neighbourhood: Neighbourhood::default(),
            reproduced: Reproduced::NotTried,
            probed: Some(self.smallest.clone().into()),
            case,
        }
    }

    fn explain_fill(&self, smallest: &Fill, passes: &[Trial]) -> (Vec<String>, Option<String>) {
        let fill = |trial: &Trial| if let Trial::Fill(fill) = trial { Some(*fill) } else { None };
        let failed = self.failures.iter().filter_map(fill).chain([*smallest]).collect_vec();
        let least = failed.iter().map(Fill::end).min().unwrap_or(0);
        let calls = failed.iter().map(|fill| fill.call).sorted().dedup().collect_vec();
        let patterns = failed.iter().map(|fill| fill.pattern).sorted().dedup().collect_vec();
        let far = passes.iter().filter_map(fill).filter(|fill| fill.end() >= least).collect_vec();
        let (same, other): (Vec<Fill>, _) = far.iter().partition(|fill| calls.contains(&fill.call));
        let mut sentences = vec![format!(
            "Fills by {} with patterns of {} bytes fail; the shortest reaches byte {least} ({}).",
            calls.iter().join(", "),
            patterns.iter().join(", "),
            show_bytes(least)
        )];
        if let Some(size) = self.passes_at {
            sentences.push(format!("The same call passes with {size} bytes."));
        }
        let alike = |fill: &&Fill| (fill.call, fill.pattern) == (smallest.call, smallest.pattern);
        if let Some(size) = same.iter().filter(alike).map(|fill| fill.size).max()
            && size > smallest.size
        {
            sentences.push(format!("It passes with {size} bytes too, so there is no one limit."));
        }
        if !other.is_empty() {
            let calls = other.iter().map(|fill| fill.call).sorted().dedup().join(", ");
            sentences.push(format!("Fills that reach as far never failed so with {calls}."));
        }
        let mut rules = Vec::new();
        if least > smallest.pattern {
            rules.push(format!("offset + size < {least}"));
        }
        let widest = patterns.last().copied().unwrap_or(0);
        if same.iter().any(|fill| fill.pattern > widest && fill.size >= smallest.size) {
            rules.push(format!("pattern > {widest}"));
        }
        (sentences, (!rules.is_empty()).then(|| rules.join(" or ")))
    }

    fn explain_series(&self, passes: &[Trial]) -> Vec<String> {
        let mut sentences = Vec::new();
        if let Some((quantity, growth)) = series::leak(&self.smallest.series) {
            sentences.push(format!(
                "The {} grows by {:.0} bytes a launch, which is {} in 100,000 launches.",
                quantity.to_string().replace('-', " "),
                growth.per_launch,
                show_bytes((growth.per_launch * 1e5) as u64)
            ));
        }
        let axes = |trials: &[Trial]| {
            let alike = trials.iter().filter(|trial| trial.op() == self.smallest.trial.op());
            alike.map(Trial::axes_text).unique().join("; ")
        };
        sentences.push(format!("It shows with {}.", axes(&self.failures)));
        let passing = axes(passes);
        sentences.extend((!passing.is_empty()).then(|| format!("It does not with {passing}.")));
        sentences
    }
}
