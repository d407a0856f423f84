//! The probes' trials as matrices and lines of text.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use itertools::Itertools;
use serde_json::{Value, json};

use super::account::{count, line, mark, number};
use super::plot;
use crate::model::outcome::{Outcome, Verdict};
use crate::model::trial::{Probe, Trial, Tried};
use crate::store::Record;

/// The worst outcome at each size, for each value of the other axis.
pub struct TrialTable<'a> {
    /// The target, the device, and for a fill the call and the kind of memory.
    pub names: Vec<String>,
    pub columns: Vec<String>,
    pub rows: Vec<(u64, Vec<Option<&'a Tried>>)>,
}

/// A column's place and heading.
fn column(trial: &Trial) -> (u64, String) {
    match trial {
        Trial::Fill(fill) => (fill.pattern, format!("pattern {}", fill.pattern)),
        Trial::Soak(soak) => (soak.cycle as u64, format!("{} {}", soak.cycle, soak.memory)),
        Trial::Capacity(it) => (it.parts, format!("{} {}", it.parts, it.memory)),
    }
}

fn names(Tried { device, trial, .. }: &Tried) -> Vec<String> {
    let mut names = vec![trial.probe().target(), device.clone()];
    if trial.probe() == Probe::Fill {
        names.extend([trial.op(), trial.memory().to_string()]);
    }
    names
}

pub fn tables(record: &Record) -> Vec<TrialTable<'_>> {
    let mut all: BTreeMap<_, BTreeMap<u64, BTreeMap<_, &Tried>>> = BTreeMap::new();
    for tried in &record.trials {
        let row = all.entry(names(tried)).or_default().entry(tried.trial.size()).or_default();
        let cell = row.entry(column(&tried.trial)).or_insert(tried);
        if tried.outcome.verdict > cell.outcome.verdict {
            *cell = tried;
        }
    }
    let table = |(names, rows): (_, BTreeMap<_, BTreeMap<(u64, String), _>>)| {
        let columns: BTreeSet<_> = rows.values().flat_map(BTreeMap::keys).collect();
        let cells = |row: &BTreeMap<_, _>| columns.iter().map(|&it| row.get(it).copied()).collect();
        let rows = rows.iter().map(|(&size, row)| (size, cells(row))).collect();
        TrialTable { names, columns: columns.iter().map(|column| column.1.clone()).collect(), rows }
    };
    all.into_iter().map(table).collect()
}

/// What `probes.html` shows.
pub fn context(record: &Record) -> Result<Value> {
    let cell = |cell: &Option<&Tried>| {
        cell.map(|Tried { trial, outcome, .. }| {
            let title = line(&format!("{}: {trial} {}", outcome.label(), outcome.detail()));
            json!({"name": outcome.verdict, "mark": mark(outcome.verdict), "title": title})
        })
    };
    let table = |table: &TrialTable| {
        let cells = table.rows.iter().flat_map(|row| row.1.iter().flatten());
        let worst = cells.map(|tried| tried.outcome.verdict).max().unwrap_or(Verdict::Pass);
        // The longest come first, since that is where runtimes fail.
        let rows = table.rows.iter().rev();
        let rows = rows.map(|(size, cells)| (number(*size), cells.iter().map(cell).collect_vec()));
        json!({
            "title": line(&table.names.join(" · ")),
            "worst": {"name": worst, "mark": mark(worst)},
            "columns": table.columns,
            "rows": rows.collect_vec(),
        })
    };
    let by_device = record.trials.iter().chunk_by(|tried| &tried.device);
    let plots = by_device.into_iter().map(|(_, trials)| plot::svgs(&trials.collect_vec()));
    Ok(json!({
        "tables": tables(record).iter().map(table).collect_vec(),
        "plots": plots.flatten_ok().collect::<Result<Vec<_>>>()?,
        "measured": measurements(record).collect_vec(),
    }))
}

/// The device, trial, verdict and figures of each soak and each test of capacity.
fn measurements(record: &Record) -> impl Iterator<Item = [String; 4]> {
    let measured = record.trials.iter().filter(|tried| tried.trial.probe() != Probe::Fill);
    measured.map(|Tried { device, trial, outcome, .. }| {
        let trial = format!("{} {}", trial.op(), trial.axes_text());
        [device, &trial, &outcome.label(), outcome.detail()].map(line)
    })
}

/// A line for each measurement, and for each call's fills.
pub fn console(record: &Record) -> Option<String> {
    let fills = record.trials.iter().filter(|tried| tried.trial.probe() == Probe::Fill);
    let fills = fills.into_group_map_by(|tried| names(tried)).into_iter();
    let fills = fills.sorted_by(|a, b| a.0.cmp(&b.0)).map(|(names, all)| {
        let outcomes = || all.iter().map(|tried| &tried.outcome);
        let worst = outcomes().max_by_key(|outcome| outcome.verdict).map(Outcome::label);
        let verdicts = outcomes().map(|outcome| outcome.verdict).sorted().dedup_with_count();
        let verdicts = verdicts.map(|(n, verdict)| format!("{} {verdict}", number(n as u64)));
        let judged = all.iter().filter(|tried| tried.outcome.verdict.is_judged());
        let longest = count(judged.map(|tried| tried.trial.size()).max().unwrap_or(0), "byte");
        let detail = format!("{}; up to {longest}", verdicts.format(", "));
        [line(&names[1]), names[2..].join(" "), worst.unwrap_or_default(), detail]
    });
    let rows = fills.chain(measurements(record)).collect_vec();
    let [a, b, c] = [0, 1, 2].map(|at| rows.iter().map(|row| row[at].len()).max().unwrap_or(0));
    let show = |[device, trial, label, detail]: &[String; 4]| {
        format!("{device:a$}  {trial:b$}  {label:c$}  {detail}")
    };
    (!rows.is_empty()).then(|| rows.iter().map(show).join("\n"))
}
