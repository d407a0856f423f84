//! Explains a probe's finding, from the trials that failed like it and those that passed.

use itertools::Itertools;

use crate::model::finding::{Finding, Scope};
use crate::model::outcome::Traits;
use crate::model::trial::{Fill, Trial, Tried};
use crate::probe::{series, show_bytes};

pub fn explain(finding: &mut Finding, smallest: &Tried, failures: &[Trial], passes: &[Trial]) {
    let (sentences, rule) = match smallest.trial {
        Trial::Fill(fill) => of_fill(&fill, failures, passes),
        _ => (of_series(smallest, failures, passes), None),
    };
    let scope = |op| {
        let (device, element) = (smallest.device.clone(), Trial::ELEMENT.into());
        Scope { device, element, op, needs: Traits::default() }
    };
    finding.scopes = failures.iter().map(Trial::op).unique().map(scope).collect();
    finding.explanation.splice(..0, sentences);
    finding.passes_when = rule;
}

fn of_fill(smallest: &Fill, failures: &[Trial], passes: &[Trial]) -> (Vec<String>, Option<String>) {
    let failed = failures.iter().filter_map(Trial::fill).chain([*smallest]).collect_vec();
    let least = failed.iter().map(Fill::end).min().unwrap_or(0);
    let calls = failed.iter().map(|fill| fill.call).sorted().dedup().collect_vec();
    let patterns = failed.iter().map(|fill| fill.pattern).sorted().dedup().collect_vec();
    let far =
        passes.iter().filter_map(Trial::fill).filter(|fill| fill.end() >= least).collect_vec();
    let (same, other): (Vec<Fill>, _) = far.iter().partition(|fill| calls.contains(&fill.call));
    let mut sentences = vec![format!(
        "Fills by {} with patterns of {} bytes fail; the shortest reaches byte {least} ({}).",
        calls.iter().join(", "),
        patterns.iter().join(", "),
        show_bytes(least)
    )];
    let size = smallest.size.saturating_sub(smallest.pattern);
    if passes.contains(&Trial::Fill(Fill { size, ..*smallest })) {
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

fn of_series(smallest: &Tried, failures: &[Trial], passes: &[Trial]) -> Vec<String> {
    let mut sentences = Vec::new();
    if let Some((quantity, growth)) = series::leak(&smallest.series) {
        sentences.push(format!(
            "The {} grows by {:.0} bytes a launch, which is {} in 100,000 launches.",
            quantity.to_string().replace('-', " "),
            growth.per_launch,
            show_bytes((growth.per_launch * 1e5) as u64)
        ));
    }
    let axes = |trials: &[Trial]| {
        let alike = trials.iter().filter(|trial| trial.op() == smallest.trial.op());
        alike.map(Trial::axes_text).unique().collect_vec()
    };
    let failing = axes(failures);
    sentences.push(format!("It shows with {}.", failing.join("; ")));
    // A shorter trial of a failing kind may have passed.
    let passing = axes(passes).into_iter().filter(|it| !failing.contains(it)).join("; ");
    sentences.extend((!passing.is_empty()).then(|| format!("It does not with {passing}.")));
    sentences
}
