//! The CSV reports: `matrices/`, `cells.csv`, `coverage.csv` and `series.csv`.

use std::collections::HashSet;
use std::fs::File;
use std::path::Path;

use anyhow::Result;
use itertools::{Itertools, chain};

use super::probes;
use crate::model::trial::Tried;
use crate::store::{
    Grid, Label, Matrices, Matrix, Record, TargetCoverage, csv_cell, write_file, write_table,
};

/// Two names of this length leave room within the 255 bytes of a file name.
const LONGEST_NAME: usize = 80;
const CELL_COLUMNS: &str = "target device type op size wg verdict cases failures findings";

/// Rows of cells, none of which a spreadsheet would run.
fn csv<C: AsRef<str>>(rows: impl IntoIterator<Item = Vec<C>>) -> Result<Vec<u8>> {
    let mut table = csv::Writer::from_writer(Vec::new());
    for row in rows {
        row.iter().try_for_each(|cell| table.write_field(&*csv_cell(cell.as_ref())))?;
        table.write_record(None::<&[u8]>)?;
    }
    Ok(table.into_inner()?)
}

/// Headings along the top and down the side, and a row of cells for each of the latter.
fn grid<C: AsRef<str>>(
    corner: C,
    columns: impl Iterator<Item = C>,
    rows: impl Iterator<Item = (C, impl Iterator<Item = C>)>,
) -> Result<Vec<u8>> {
    let rows = rows.map(|(name, cells)| chain([name], cells).collect());
    csv(chain([chain([corner], columns).collect()], rows))
}

/// Writes `matrices/`, `cells.csv`, and `series.csv` if a probe measured any.
pub fn write(dir: &Path, record: &Record) -> Result<()> {
    let (matrices, mut taken) = (&record.matrices, HashSet::new());
    let write = |name: String, table| write_file(&dir.join(format!("matrices/{name}.csv")), table);
    let labels = (0..=u8::MAX).map(|code| text(matrices.label(code))).collect_vec();
    std::fs::create_dir_all(dir.join("matrices"))?;
    write_table(&dir.join("cells.csv"), |cells| {
        cells.write_record(CELL_COLUMNS.split(' '))?;
        for group in matrices.by_target_and_device() {
            let stem = distinct_stem(&[&group[0].target, &group[0].device], &mut taken);
            write(format!("{stem}_overview"), overview(matrices, group)?)?;
            for matrix in group {
                let shown = matrices.grid(matrix);
                let mut name = format!("{stem}_{}_{}", matrix.element, matrix.op);
                match matrix.is_main() {
                    true => write_cells(cells, matrix, &shown, &labels)?,
                    false => name += &format!("_{}", matrix.sides.iter().format("-by-")),
                }
                write(name, verdicts(matrix, &shown, &labels)?)?;
            }
        }
        Ok(())
    })?;
    for probes::TrialTable { names, columns, rows } in probes::tables(record) {
        let label = |cell: Option<&Tried>| cell.map(|it| it.outcome.label()).unwrap_or_default();
        let rows =
            rows.into_iter().map(|(size, row)| (size.to_string(), row.into_iter().map(label)));
        write(distinct_stem(&names, &mut taken), grid("size".into(), columns.into_iter(), rows)?)?;
    }
    match record.trials.iter().any(|tried| !tried.series.is_empty()) {
        true => write_file(&dir.join("series.csv"), series(&record.trials)?),
        false => Ok(()),
    }
}

fn verdicts(matrix: &Matrix, shown: &Grid, labels: &[String]) -> Result<Vec<u8>> {
    let codes = shown.codes.chunks(shown.columns.len().max(1));
    let cells = codes.map(|row| row.iter().map(|&code| &*labels[usize::from(code)]));
    let [rows, columns] = [&shown.rows, &shown.columns].map(|it| it.iter().map(|it| &**it));
    let corner = if matrix.is_main() { "size".into() } else { matrix.corner() };
    grid(&*corner, columns, rows.zip(cells))
}

/// A row for each cell in which a case was judged.
fn write_cells(
    table: &mut csv::Writer<&mut File>,
    matrix: &Matrix,
    grid: &Grid,
    labels: &[String],
) -> Result<()> {
    let (element, op, width) =
        (matrix.element.to_string(), matrix.op.to_string(), grid.columns.len());
    for (&at, (count, ids)) in grid.counts.range(..grid.codes.len()) {
        let place = [
            &matrix.target,
            &matrix.device,
            &element,
            &op,
            &grid.rows[at / width],
            &grid.columns[at % width],
        ];
        let held = [
            &labels[usize::from(grid.codes[at])],
            &count.cases.to_string(),
            &count.failures.to_string(),
            &ids.join(" "),
        ];
        chain(place, held).try_for_each(|cell| table.write_field(&*csv_cell(cell)))?;
        table.write_record(None::<&[u8]>)?;
    }
    Ok(())
}

fn text(label: Option<&Label>) -> String {
    label.map(Label::to_string).unwrap_or_default()
}

fn overview(matrices: &Matrices, group: &[Matrix]) -> Result<Vec<u8>> {
    let ops = group.iter().map(|matrix| matrix.op).sorted().dedup().collect_vec();
    let rows = group.chunk_by(|a, b| a.element == b.element).map(|row| {
        let worst = |&op| matrices.worst(row.iter().find(|matrix| matrix.op == op)?);
        (row[0].element.to_string(), ops.iter().map(worst).map(text))
    });
    grid("type".into(), ops.iter().map(ToString::to_string), rows)
}

fn series(trials: &[Tried]) -> Result<Vec<u8>> {
    let mut rows =
        vec!["target device op size axes quantity at value".split(' ').map_into().collect()];
    for Tried { device, trial, series, .. } in trials {
        let (target, size) = (trial.probe().target(), trial.size().to_string());
        let head = [target, device.clone(), trial.op(), size, trial.axes_text()];
        for (series, (at, value)) in
            series.iter().flat_map(|it| it.points.iter().map(move |p| (it, p)))
        {
            let tail = [series.quantity.to_string(), at.to_string(), value.to_string()];
            rows.push(chain(head.clone(), tail).collect_vec());
        }
    }
    csv(rows)
}

pub fn coverage(coverage: &[TargetCoverage]) -> Result<Vec<u8>> {
    let mut rows = vec![vec!["target", "device", "axis", "class", "tried"]];
    for TargetCoverage { target, device, axes, .. } in coverage {
        for axis in axes {
            for (classes, tried) in [(&axis.tried, "yes"), (&axis.untried, "no")] {
                rows.extend(
                    classes.iter().map(|it| vec![&**target, device, &axis.name, it, tried]),
                );
            }
        }
    }
    csv(rows)
}

/// The start of a file's name, from users' text. It is distinct even where letter case is ignored.
fn distinct_stem(names: &[impl AsRef<str>], taken: &mut HashSet<String>) -> String {
    let safe = |name: &str| {
        let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|w| !w.is_empty());
        let mut safe = words.format("-").to_string();
        safe.truncate(LONGEST_NAME);
        if safe.is_empty() { "unnamed".into() } else { safe }
    };
    let first = safe(names[0].as_ref());
    let rest = names[1..].iter().map(|name| safe(name.as_ref())).join("_");
    let numbered = (2..).map(|number| format!("{first}.{number}_{rest}"));
    let mut stems = chain([format!("{first}_{rest}")], numbered);
    stems.find(|stem| taken.insert(stem.to_lowercase())).expect("the numbers never end")
}
