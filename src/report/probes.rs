//! The probes' trials as matrices, series and lines of text.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use serde_json::{Value, json};

use super::account::{count, line, mark, number};
use super::{create, plot};
use crate::model::outcome::{Outcome, Verdict};
use crate::model::trial::{Probe, Trial, Tried};
use crate::store::{Record, csv_cell, write_file};

/// The worst outcome at each size, for each value of the other axis.
struct Table<'a> {
    /// The target, the device, and for a fill the call and the kind of memory.
    names: Vec<String>,
    columns: Vec<String>,
    rows: Vec<(u64, Vec<Option<&'a Tried>>)>,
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

fn tables(record: &Record) -> Vec<Table<'_>> {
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
        Table { names, columns: columns.iter().map(|column| column.1.clone()).collect(), rows }
    };
    all.into_iter().map(table).collect()
}

/// A file's name from users' text, distinct even where letter case is ignored.
fn file_name(names: &[String], taken: &mut BTreeSet<String>) -> String {
    let safe = |name: &String| -> String {
        name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).take(80).collect()
    };
    let stem = names.iter().map(safe).join("_");
    let mut tries = (1..).map(|n| if n == 1 { stem.clone() } else { format!("{stem}.{n}") });
    tries.find(|name| taken.insert(name.to_lowercase())).unwrap_or_default() + ".csv"
}

/// Writes the probes' files in `matrices/`, and `series.csv`.
pub fn write(dir: &Path, record: &Record) -> Result<()> {
    let mut taken = BTreeSet::new();
    for Table { names, columns, rows } in tables(record) {
        let mut csv = csv::Writer::from_writer(Vec::new());
        csv.write_field("size")?;
        csv.write_record(columns)?;
        for (size, cells) in rows {
            let label =
                |it: Option<&Tried>| it.map(|it| csv_cell(&it.outcome.label()).into_owned());
            csv.write_field(size.to_string())?;
            csv.write_record(cells.into_iter().map(|cell| label(cell).unwrap_or_default()))?;
        }
        let path = create(dir.join("matrices"))?.join(file_name(&names, &mut taken));
        write_file(&path, csv.into_inner()?)?;
    }
    if record.trials.iter().all(|tried| tried.series.is_empty()) {
        return Ok(());
    }
    let mut csv = csv::Writer::from_writer(Vec::new());
    csv.write_record(["target", "device", "op", "size", "axes", "quantity", "at", "value"])?;
    for Tried { device, trial, series, .. } in &record.trials {
        let [target, size] = [trial.probe().target(), trial.size().to_string()];
        let head = [target, csv_cell(device).into(), trial.op(), size, trial.axes_text()];
        for series in series {
            for (at, value) in &series.points {
                let tail = [series.quantity.to_string(), at.to_string(), value.to_string()];
                csv.write_record(head.iter().chain(&tail))?;
            }
        }
    }
    write_file(&dir.join("series.csv"), csv.into_inner()?)
}

/// What `probes.html` shows.
pub fn context(record: &Record) -> Result<Value> {
    let cell = |cell: &Option<&Tried>| {
        cell.map(|Tried { trial, outcome, .. }| {
            let title = line(&format!("{}: {trial} {}", outcome.label(), outcome.detail()));
            json!({"name": outcome.verdict, "mark": mark(outcome.verdict), "title": title})
        })
    };
    let table = |table: &Table| {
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
