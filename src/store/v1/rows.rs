//! The rows of `cases.csv`.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use itertools::Itertools;

use super::case::StoredCase;
use crate::model::finding::Finding;
use crate::model::outcome::{Answer, Outcome};
use crate::store::text::{csv_cell, one_line};

pub const COLUMNS: &str =
    "target,device,type,op,size,wg,verdict,expected,actual,error,detail,input,axes";

/// The columns that give a row's outcome, the verdict first. The others say which test it is.
const OUTCOME: std::ops::Range<usize> = 6..11;

const LONGEST_DETAIL: usize = 300;

pub fn write_row(
    table: &mut csv::Writer<impl Write>,
    [target, device]: [&str; 2],
    test: StoredCase,
    outcome: &Outcome,
) -> csv::Result<()> {
    let StoredCase { r#type, op, size, wg, input, axes } = test;
    let answers = [&outcome.expected, &outcome.actual].map(|it| it.as_ref().map(Answer::to_string));
    let texts = [outcome.error(), outcome.detail()].map(|text| one_line(text, LONGEST_DETAIL));
    let verdict: &str = outcome.verdict.into();
    let outcome = (verdict, answers, texts.each_ref().map(|text| csv_cell(text)));
    let (target, device, axes) = (csv_cell(target), csv_cell(device), csv_cell(&axes));
    table.serialize((target, device, r#type, op, size, wg, outcome, input, axes))
}

/// For each finding, whether its own test is logged on its device, and only ever as a pass.
pub fn passes(dir: &Path, findings: &[Finding]) -> Result<Vec<bool>> {
    let mut own = csv::Writer::from_writer(Vec::new());
    for Finding { target, device, test, outcome, .. } in findings {
        write_row(&mut own, [target, device], test.into(), outcome)?;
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
            if (0..own.len()).all(|at| OUTCOME.contains(&at) || row.get(at) == own.get(at)) {
                *passed = Some(passed.unwrap_or(true) && &row[OUTCOME.start] == b"pass");
            }
        }
    }
    Ok(passed.into_iter().map(|passed| passed == Some(true)).collect())
}
