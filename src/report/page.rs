//! `report.html`, one file that works offline.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;
use minijinja::Environment;
use minijinja::value::Serde;
use serde::Serialize;
use serde_json::{Value, json};
use strum::VariantArray;

use super::account::{self, count, line, mark, number};
use super::{command, history};
use crate::model::finding::Finding;
use crate::model::outcome::Verdict;
use crate::store::{Matrix, Record, reach};

/// The character of code 0 in [`HeatMap::cells`]; it is past every one that HTML would escape.
const FIRST_CODE: u8 = b'@';

/// A matrix as `page.js` reads it.
#[derive(Serialize)]
struct HeatMap {
    target: String,
    device: String,
    #[serde(rename = "type")]
    element: String,
    op: String,
    cases: String,
    limit: Option<String>,
    worst: Option<Verdict>,
    command: String,
    corner: String,
    /// Whether its cases have dimensions that it does not show.
    projected: bool,
    grouped: bool,
    rows: Vec<String>,
    columns: Vec<String>,
    /// Row by row, a character for each cell.
    cells: String,
    /// Whether its target names its dimensions.
    named: bool,
    /// By cell, the shape and any further flags.
    examples: BTreeMap<usize, (String, String)>,
    /// From each of these cells on, what cells say of their counts and findings.
    counts: Vec<(usize, String)>,
}

pub fn html(record: &Record) -> Result<String> {
    let mut environment = Environment::new();
    // The name's ending turns HTML escaping on.
    environment.add_template("page.html", include_str!("page.html"))?;
    environment.add_template("probes.html", include_str!("probes.html"))?;
    let verdicts = record.verdicts.iter().sorted_by_key(|(v, _)| (!v.is_judged(), **v));
    let context = json!({
        "style": include_str!("page.css"),
        "script": include_str!("page.js"),
        "data": data(record)?,
        "probes": super::probes::context(record)?,
        "mapped": record.trials.is_empty() || record.matrices.iter().next().is_some(),
        "version": record.version,
        "mode": record.command.to_string(),
        "seed": record.seed.to_string(),
        "seconds": format!("{:.1}", record.seconds),
        "judged": record.cases() > 0,
        "cases": count(record.cases(), "case"),
        "verdicts": verdicts.map(|(&v, &n)| json!([badge(v), number(n)])).collect_vec(),
        "findings": record.leaders().map(|f| finding(record, f)).collect_vec(),
        "notes": record.notes.iter().map(|text| account::lines(text, 60).join("\n")).collect_vec(),
        "unchecked": record.unchecked().iter().map(|text| line(text)).collect_vec(),
        "sources": sources(record),
        "untried": record.untried().iter().map(|text| line(text)).collect_vec(),
        "alerts": record.tracking.alerts().iter().map(|text| line(text)).collect_vec(),
        "history": history::nights(record),
        "coverage": history::coverage(&record.coverage()),
        "devices": record.devices.iter().map(|device| {
            let (units, wg) = (number(device.compute_units), number(device.max_wg));
            [&device.id, &device.name, &device.platform, &device.driver, &units, &wg].map(|t| line(t))
        }).collect_vec(),
        "limits": record.limits.iter().map(|met| {
            let (case, value) = (format!("{} {}", met.element, met.op), number(met.limit.value));
            [&met.target, &met.device, &case, &met.limit.name, &value].map(|text| line(text))
        }).collect_vec(),
        "environment": record.environment.iter().map(|(k, v)| format!("{k}={v}")).collect_vec(),
    });
    Ok(environment.get_template("page.html")?.render(Serde(context))?)
}

fn badge(verdict: Verdict) -> Value {
    json!({ "name": verdict, "mark": mark(verdict) })
}

fn finding(record: &Record, finding: &Finding) -> Value {
    let near = &finding.neighbourhood;
    let rows = near.rows.iter().map(|row| row.iter().copied().map(badge).collect_vec());
    let folder = format!("findings/{}", finding.id);
    let [types, ops, devices] = reach(finding);
    let devices = devices.iter().map(|device| line(device)).collect_vec();
    let scope =
        json!({"target": [line(&finding.target)], "device": devices, "type": types, "op": ops});
    json!({
        "title": line(&finding.title()),
        "status": finding.status.to_string(),
        "remarks": record.remarks(finding).iter().map(|text| line(text)).collect_vec(),
        "verdict": badge(finding.verdict()),
        "explanation": finding.explanation.iter().map(|sentence| line(sentence)).collect_vec(),
        "facts": account::facts(finding, account::compared(finding)),
        "log": account::lines(finding.outcome.detail(), 200).join("\n"),
        "confirmation": account::confirmation(finding),
        "command": command::replay(record, finding, &format!("{folder}/case.toml")),
        "folder": folder,
        "scope": scope.to_string(),
        "sides": account::sides(finding),
        "wgs": account::columns(finding),
        "rows": near.sizes.iter().zip(rows).collect_vec(),
    })
}

/// The script's data, as JSON that cannot end the element that holds it.
fn data(record: &Record) -> Result<String> {
    let matrices = &record.matrices;
    let verdicts = Verdict::VARIANTS.iter();
    let verdicts = verdicts.map(|&v| json!({"name": v, "mark": mark(v), "fails": v.is_finding()}));
    let legend = matrices.legend().iter().map(|l| json!([l.verdict, line(&l.to_string())]));
    let head = json!({
        // A script's numbers hold only 53 bits.
        "seed": record.seed.to_string(),
        "firstCode": FIRST_CODE,
        "verdicts": verdicts.collect_vec(),
        "legend": legend.collect_vec(),
    });
    let ranked = matrices.iter().map(|m| (matrices.worst(m).map(|label| label.verdict), m));
    let maps = ranked.sorted_by_key(|&(worst, _)| Reverse(worst));
    // One at a time, since thousands of maps take far more memory than their text.
    let maps = maps.map(|(worst, matrix)| serde_json::to_string(&heat_map(record, matrix, worst)));
    let maps = maps.process_results(|mut maps| maps.join(",\n"))?;
    Ok(format!("[{head},[\n{maps}]]").replace('<', "\\u003c"))
}

fn heat_map(record: &Record, matrix: &Matrix, worst: Option<Verdict>) -> HeatMap {
    let grid = record.matrices.grid(matrix);
    let examples = grid.examples.iter().map(|(&at, example)| {
        let flags = example.input.map(command::input_flags).unwrap_or_default();
        (at, (line(&example.shape), flags))
    });
    let cells = grid.codes.iter().map(|&code| u32::from(code) + u32::from(FIRST_CODE));
    let told = |at| match grid.counts.get(&at) {
        None => String::new(),
        Some((all, ids)) if all.failures > 0 => format!(
            "{} of {} failed: {}",
            number(all.failures),
            count(all.cases, "case"),
            line(&ids.join(", "))
        ),
        Some((all, _)) => count(all.cases, "case"),
    };
    let changes = (0..grid.codes.len()).dedup_by(|a, b| grid.counts.get(a) == grid.counts.get(b));
    HeatMap {
        counts: changes.map(|at| (at, told(at))).collect(),
        target: line(&matrix.target),
        device: line(&matrix.device),
        element: matrix.element.to_string(),
        op: matrix.op.to_string(),
        cases: count(matrix.cases, "case"),
        limit: account::kernel_limit(record, matrix),
        worst,
        command: command::sweep(record, matrix),
        named: record
            .matrices
            .iter()
            .any(|it| it.target == matrix.target && it.sides[0].is_named()),
        corner: matrix.corner(),
        projected: matrix.is_projected(),
        grouped: grid.grouped,
        cells: cells.filter_map(char::from_u32).collect(),
        examples: examples.collect(),
        rows: grid.rows,
        columns: grid.columns,
    }
}

/// The lines of each file of which some never ran.
fn sources(record: &Record) -> Vec<serde_json::Value> {
    let files =
        record.claim.lines.values().flat_map(|lines| lines.chunk_by(|a, b| a.file == b.file));
    let files = files.filter(|lines| lines.iter().any(|it| !it.is_reached));
    files.map(|lines| json!({ "file": line(&lines[0].file), "lines": lines })).collect()
}
