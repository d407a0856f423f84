//! What a run has covered of what it was asked to, which decides whether it may pass.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::model::shape::Dim;
use crate::model::source_line::SourceLine;

/// A kind of case is given up once this many shapes of it were declined, and a few more for each
/// case of it that was judged.
pub const PATIENCE: u64 = 256;
const PATIENCE_PER_CASE: u64 = 16;

/// A sentence names this many kinds of case.
const MAX_NAMED: usize = 8;

/// The name under which a job's built-in targets are counted together.
pub const BUILT_INS: &str = "the built-in kernels and libraries";

/// What became of the cases of one kind. They are counted only until enough have been judged.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attempts {
    /// The kind, such as `f32 sum`.
    pub kind: String,
    /// A kind that includes this one. If that was never judged either, only that is reported.
    pub part_of: Option<String>,
    /// Whether the run must have tried it on this device.
    pub owed: bool,
    /// How many cases of it some device must judge, if it is required or was declined.
    pub needed: u64,
    pub judged: u64,
    /// The shapes that were unsupported, refused or inconclusive.
    pub declined: u64,
    /// What became of the first case that was not judged.
    pub why: Option<String>,
}

impl Attempts {
    fn is_part_of(&self, others: &[&Self]) -> bool {
        others.iter().any(|other| self.part_of.as_ref() == Some(&other.kind))
    }
}

/// One target's attempts on one device.
#[derive(Clone, Debug, Default)]
pub struct Covered {
    pub attempts: Vec<Attempts>,
    /// The largest judged value of each dimension that the user did not list.
    pub largest: BTreeMap<Dim, u64>,
}

impl Covered {
    pub fn add(&mut self, more: &Attempts) {
        let Some(own) = self.attempts.iter_mut().find(|own| own.kind == more.kind) else {
            return self.attempts.push(more.clone());
        };
        own.owed |= more.owed;
        own.needed = own.needed.max(more.needed);
        own.judged = own.judged.saturating_add(more.judged);
        own.declined = own.declined.saturating_add(more.declined);
        own.why = own.why.take().or_else(|| more.why.clone());
    }

    pub fn reach(&mut self, dim: Dim, value: u64) {
        let largest = self.largest.entry(dim).or_default();
        *largest = value.max(*largest);
    }
}

#[derive(Clone, Debug, Default)]
pub struct Claim {
    /// By target, and then by device.
    pub covered: BTreeMap<String, BTreeMap<String, Covered>>,
    /// What kept the run from checking what it was asked to, beside what `covered` shows.
    pub obstacles: Vec<String>,
    /// By output, the largest error of a case that passed, in units of the last place.
    pub worst_errors: BTreeMap<String, f64>,
    /// By target, the lines of its code that are known, in their order.
    pub lines: BTreeMap<String, Vec<SourceLine>>,
}

/// A sentence for each reason, which names the kinds that it kept from being judged.
fn never_judged<'a>(subject: &str, all: impl Iterator<Item = &'a Attempts>) -> Vec<String> {
    let all = all.collect_vec();
    let sentence = |why: &Option<String>| {
        let kinds = all.iter().filter(|it| it.why == *why && !it.is_part_of(&all));
        let kinds = kinds.map(|it| &it.kind).collect_vec();
        let reason = why.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
        (!kinds.is_empty())
            .then(|| format!("{subject} was never judged for {}{reason}", few(&kinds)))
    };
    all.iter().map(|it| &it.why).unique().filter_map(sentence).collect()
}

pub fn few(kinds: &[&String]) -> String {
    let named = kinds.iter().take(MAX_NAMED).join(", ");
    match kinds.len().saturating_sub(MAX_NAMED) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

impl Claim {
    pub fn of(&mut self, target: &str, device: &str) -> &mut Covered {
        self.covered.entry(target.into()).or_default().entry(device.into()).or_default()
    }

    pub fn obstruct(&mut self, reason: String) {
        if !self.obstacles.contains(&reason) {
            self.obstacles.push(reason);
        }
    }

    pub(super) fn see_error(&mut self, output: &str, error: f64) {
        let worst = self.worst_errors.entry(output.into()).or_default();
        *worst = worst.max(error);
    }

    pub(super) fn see_lines(&mut self, target: &str, lines: &[SourceLine]) {
        lines.iter().for_each(|line| line.add_to(self.lines.entry(target.into()).or_default()));
    }

    pub fn is_newly_reached(&self, target: &str, line: &SourceLine) -> bool {
        line.is_reached && !self.lines.get(target).is_some_and(|known| known.contains(line))
    }

    /// The `file:line` of each line of the code under test that no case has run.
    pub fn unreached(&self) -> Vec<String> {
        let all = self.lines.values().flatten();
        all.filter(|line| !line.is_reached).map(SourceLine::place).unique().collect()
    }

    pub(super) fn absorb(&mut self, other: &Self) {
        other.lines.iter().for_each(|(target, lines)| self.see_lines(target, lines));
        other.worst_errors.iter().for_each(|(output, &error)| self.see_error(output, error));
        for (target, devices) in &other.covered {
            for (device, theirs) in devices {
                let own = self.of(target, device);
                theirs.attempts.iter().for_each(|attempts| own.add(attempts));
                theirs.largest.iter().for_each(|(&dim, &value)| own.reach(dim, value));
            }
        }
        other.obstacles.iter().for_each(|reason| self.obstruct(reason.clone()));
    }

    /// A target's attempts on all devices together. What one device lacks, another may judge.
    fn together(devices: &BTreeMap<String, Covered>) -> Vec<Attempts> {
        let mut sum = Covered::default();
        devices.values().flat_map(|it| &it.attempts).for_each(|attempts| sum.add(attempts));
        sum.attempts
    }

    /// Whether more cases on a device may yet get something judged that a pass needs.
    pub fn may_gain(&self, device: &str) -> bool {
        self.covered.values().any(|devices| {
            let all = Self::together(devices);
            let lacks =
                |own: &Attempts| all.iter().any(|it| it.kind == own.kind && it.judged < it.needed);
            let mut own = devices.get(device).into_iter().flat_map(|it| &it.attempts);
            own.any(|it| {
                it.owed && it.declined < PATIENCE + PATIENCE_PER_CASE * it.judged && lacks(it)
            })
        })
    }

    /// Why the cases that a target had are not enough for a pass.
    pub(super) fn shortfalls(target: &str, devices: &BTreeMap<String, Covered>) -> Vec<String> {
        let all = Self::together(devices);
        let is_untouched = |it: &Attempts| it.judged == 0 && it.why.is_none();
        let short = all.iter().filter(|it| it.judged < it.needed && (it.owed || it.declined > 0));
        let (counts, kinds): (Vec<_>, Vec<_>) = short.partition(|it| it.needed > 1);
        let mut reasons = never_judged(target, kinds.into_iter().filter(|it| !is_untouched(it)));
        for (device, covered) in devices {
            let left = covered.attempts.iter().filter(|it| it.owed && is_untouched(it));
            let all = left.filter(|it| it.needed <= 1).collect_vec();
            let left =
                all.iter().filter(|it| !it.is_part_of(&all)).map(|it| &it.kind).collect_vec();
            if !left.is_empty() {
                let left = few(&left);
                reasons.push(format!(
                    "the run ended before {target} on {device} was tried with {left}"
                ));
            }
        }
        if let Some(Attempts { judged, needed, why, .. }) =
            counts.first().filter(|_| reasons.is_empty())
        {
            let why = why.as_ref().map(|why| format!(" (others were {why})")).unwrap_or_default();
            reasons.push(format!(
                "a pass of {target} needs {needed} judged cases, and it had {judged}{why}"
            ));
        }
        reasons
    }

    /// What was not covered; a sentence each, which names the device if there are `several`.
    pub(super) fn untried(&self, several: bool) -> Vec<String> {
        let mut sentences = Vec::new();
        for (target, devices) in &self.covered {
            for (device, Covered { attempts, largest }) in devices {
                let place = if several { format!("{target} on {device}") } else { target.clone() };
                let holes = attempts.iter().filter(|it| it.judged == 0 && it.needed <= 1);
                sentences.extend(never_judged(&place, holes));
                if !largest.is_empty() {
                    let bounds =
                        largest.iter().map(|(dim, value)| format!("{dim} > {value}")).join(" or ");
                    sentences.push(format!("no case of {place} was judged with {bounds}"));
                }
            }
        }
        sentences
    }
}
