//! The page's tables of findings over the nights, and of coverage.

use itertools::Itertools;
use serde_json::{Value, json};

use super::account::{line, number};
use crate::store::{AxisCoverage, Record, TargetCoverage};

/// More columns than this would not fit a screen.
const SHOWN_NIGHTS: usize = 31;

/// Null for a run with no baseline.
pub fn nights(record: &Record) -> Value {
    let all = record.history();
    let shown = &all[all.len().saturating_sub(SHOWN_NIGHTS)..];
    let row = |id: &String| {
        let own = record.findings.iter().find(|finding| finding.id == *id).map(|f| f.title());
        let title = own.or_else(|| record.tracking.titles.get(id).cloned()).unwrap_or_default();
        let first = all.iter().find(|night| night.findings.contains_key(id));
        let statuses = shown.iter().map(|n| n.findings.get(id).map(ToString::to_string));
        json!({
            "id": line(id),
            "title": line(&title),
            "since": first.and_then(|night| night.started.get(..10)),
            "statuses": statuses.collect_vec(),
        })
    };
    let heads = shown.iter().map(|night| {
        let about =
            format!("{}, seed {}, {} cases", night.started, night.seed, number(night.cases));
        json!({ "day": night.started.get(5..10), "about": line(&about) })
    });
    let ids = shown.iter().rev().flat_map(|night| night.findings.keys()).unique();
    match all.len() {
        1 => Value::Null,
        _ => json!({ "heads": heads.collect_vec(), "rows": ids.map(row).collect_vec() }),
    }
}

/// A row for each target and device, the least covered first.
pub fn coverage(coverage: &[TargetCoverage]) -> Vec<Vec<String>> {
    let row = |covered: &TargetCoverage| {
        let words = |axis: &AxisCoverage| match (&axis.tried[..], &axis.untried[..]) {
            ([], _) => "none".into(),
            (_, []) => "all".into(),
            (tried, untried) if tried.len() < untried.len() => format!("only {}", tried.join(", ")),
            (_, untried) => format!("all but {}", untried.join(", ")),
        };
        let (usual, counts) = covered.axes.split_at(4);
        let counts = counts.iter().map(|axis| format!("{}: {}", axis.name, words(axis))).join("; ");
        let axes = usual.iter().map(words).chain([counts]);
        let share = format!("{:.1}%", 100.0 * covered.share);
        let start = [line(&covered.target), line(&covered.device), number(covered.cases), share];
        start.into_iter().chain(axes).collect()
    };
    coverage.iter().sorted_by(|a, b| a.share.total_cmp(&b.share)).map(row).collect()
}
