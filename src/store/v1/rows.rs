//! The rows of `cases.csv`.

use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, Result};
use itertools::Itertools;

use super::case::StoredCase;
use super::form::Form;
use crate::model::case::DIMS;
use crate::model::finding::Finding;
use crate::model::outcome::{Answer, Outcome};
use crate::store::text::{csv_cell, one_line};

pub const COLUMNS: &str = "target,device,type,op,size,wg,verdict,expected,actual,error,detail,input,axes,\
    rows,inner,pitch,step,pitch2,kernel_text";

/// The first release wrote only this many columns, and a table that it began keeps to them.
pub const FIRST_COLUMNS: usize = 13;

/// The columns that give a row's outcome, the verdict first. The others say which test it is.
const OUTCOME: std::ops::Range<usize> = 6..11;

const SIZE: usize = 4;
const INPUT: usize = 11;

const LONGEST_DETAIL: usize = 300;

pub fn write_row(
    table: &mut csv::Writer<impl Write>,
    [target, device]: [&str; 2],
    test: StoredCase,
    outcome: &Outcome,
    columns: usize,
) -> csv::Result<()> {
    let lines = test.lines();
    let StoredCase { r#type, op, size, wg, input, axes, pitch2, dims, kernel, .. } = test;
    let axes = match dims {
        Some(dims) => dims
            .split(' ')
            .map(|it| format!("{DIMS}{it}"))
            .chain([axes])
            .join(" ")
            .trim_end()
            .into(),
        None => axes,
    };
    let answers = [&outcome.expected, &outcome.actual].map(|it| it.as_ref().map(Answer::to_string));
    let texts = [outcome.error(), outcome.detail()].map(|text| one_line(text, LONGEST_DETAIL));
    let verdict = String::of(&outcome.verdict);
    let outcome = (verdict, answers, texts.each_ref().map(|text| csv_cell(text)));
    let (target, device, axes) = (csv_cell(target), csv_cell(device), csv_cell(&axes));
    let row = (target, device, r#type, op, size, wg, outcome, csv_cell(&input), axes);
    if columns == FIRST_COLUMNS {
        table.serialize(row)
    } else {
        table.serialize((row, lines, pitch2, kernel.as_deref().map(csv_cell)))
    }
}

/// Copies the rows of a table that the first release began, and adds the columns that it lacks.
pub fn widen(rows: impl Read, table: &mut csv::Writer<impl Write>) -> csv::Result<()> {
    for row in csv::ReaderBuilder::new().has_headers(false).from_reader(rows).byte_records() {
        let row = row?;
        let is_trial = row.get(INPUT).is_none_or(<[u8]>::is_empty);
        let lines: [&[u8]; 6] =
            if is_trial { [b""; 6] } else { [b"1", b"1", &row[SIZE], b"1", b"", b""] };
        table.write_record(row.iter().chain(lines))?;
    }
    Ok(())
}

/// For each finding, whether its own test is logged on its device, and only ever as a pass.
pub fn passes(dir: &Path, findings: &[Finding]) -> Result<Vec<bool>> {
    let mut own = csv::Writer::from_writer(Vec::new());
    for Finding { target, device, test, outcome, .. } in findings {
        write_row(&mut own, [target, device], test.into(), outcome, usize::MAX)?;
    }
    let own = std::io::Cursor::new(own.into_inner()?);
    let own = csv::ReaderBuilder::new().has_headers(false).from_reader(own);
    let own: Vec<_> = own.into_byte_records().try_collect()?;
    let path = dir.join("cases.csv");
    let cannot = || format!("cannot read {}", path.display());
    // The last row of a run that goes on may be half written.
    let mut table =
        csv::ReaderBuilder::new().flexible(true).from_path(&path).with_context(cannot)?;
    let (mut row, mut passed) = (csv::ByteRecord::new(), vec![None; own.len()]);
    while !own.is_empty() && table.read_byte_record(&mut row).with_context(cannot)? {
        for (own, passed) in own.iter().zip(&mut passed) {
            let same = |at| OUTCOME.contains(&at) || row.get(at) == own.get(at);
            if (0..row.len().max(FIRST_COLUMNS)).all(same) {
                *passed = Some(passed.unwrap_or(true) && &row[OUTCOME.start] == b"pass");
            }
        }
    }
    Ok(passed.into_iter().map(|passed| passed == Some(true)).collect())
}
