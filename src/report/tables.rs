//! The CSV files in `matrices/`.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;

use crate::store::{Label, Matrices, Matrix, csv_cell, write_file};

/// Two names of this length leave room within the 255 bytes of a file name.
const LONGEST_NAME: usize = 80;

pub fn write(dir: &Path, matrices: &Matrices) -> Result<()> {
    let labels = (0..=u8::MAX).map(|code| cell(matrices.label(code))).collect_vec();
    let mut taken = HashSet::new();
    for group in matrices.by_target_and_device() {
        let stem = distinct_stem(&group[0], &mut taken);
        write_file(&dir.join(format!("{stem}_overview.csv")), overview(matrices, group)?)?;
        for matrix in group {
            let grid = matrices.grid(matrix);
            let mut table = csv::Writer::from_writer(Vec::new());
            table.write_field("size")?;
            table.write_record(&grid.columns)?;
            for (row, codes) in grid.rows.iter().zip(grid.codes.chunks(grid.columns.len().max(1))) {
                table.write_field(row)?;
                table.write_record(codes.iter().map(|&code| &labels[usize::from(code)]))?;
            }
            let name = format!("{stem}_{}_{}.csv", matrix.element, matrix.op);
            write_file(&dir.join(name), table.into_inner()?)?;
        }
    }
    Ok(())
}

fn cell(label: Option<&Label>) -> String {
    label.map_or_else(String::new, |label| csv_cell(&label.to_string()).into())
}

fn overview(matrices: &Matrices, group: &[Matrix]) -> Result<Vec<u8>> {
    let worst: BTreeMap<_, _> =
        group.iter().map(|matrix| ((matrix.element, matrix.op), matrices.worst(matrix))).collect();
    let ops = group.iter().map(|matrix| matrix.op).sorted().dedup().collect_vec();
    let mut table = csv::Writer::from_writer(Vec::new());
    table.write_field("type")?;
    table.write_record(ops.iter().map(ToString::to_string))?;
    for element in group.iter().map(|matrix| matrix.element).dedup() {
        table.write_field(element.to_string())?;
        table.write_record(
            ops.iter().map(|&op| cell(*worst.get(&(element, op)).unwrap_or(&None))),
        )?;
    }
    Ok(table.into_inner()?)
}

/// The start of a target's and device's file names, distinct even where letter case is ignored.
fn distinct_stem(matrix: &Matrix, taken: &mut HashSet<String>) -> String {
    let [target, device] = [&matrix.target, &matrix.device].map(|name| {
        let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|w| !w.is_empty());
        let mut safe = words.format("-").to_string();
        safe.truncate(LONGEST_NAME);
        if safe.is_empty() { "unnamed".into() } else { safe }
    });
    let (mut stem, mut number) = (format!("{target}_{device}"), 1);
    while !taken.insert(stem.to_lowercase()) {
        number += 1;
        stem = format!("{target}.{number}_{device}");
    }
    stem
}
