//! Looks through a `cases.csv` of any length, a row at a time.

use std::path::Path;

use anyhow::{Context, Result};
use itertools::Itertools;

use super::csv_cell;
use crate::model::case::show_wg;
use crate::model::finding::Finding;

/// The columns that say which case a row is: all but the verdict and what explains it.
const KEY: [usize; 8] = [0, 1, 2, 3, 4, 5, 11, 12];
const VERDICT: usize = 6;

/// For each finding, whether its own case is logged on its device, and only ever as a pass.
pub fn passes(dir: &Path, findings: &[Finding]) -> Result<Vec<bool>> {
    let key = |Finding { target, device, case, .. }: &Finding| {
        let cell = |text: &str| csv_cell(text).into_owned();
        let (element, op) = (case.variant.element.to_string(), case.variant.op.to_string());
        let (size, wg, axes) =
            (case.shape.size.to_string(), show_wg(case.shape.wg), cell(&case.axes_text()));
        [cell(target), cell(device), element, op, size, wg, case.input_text(), axes]
    };
    let (keys, path) = (findings.iter().map(key).collect_vec(), dir.join("cases.csv"));
    let cannot = || format!("cannot read {}", path.display());
    // The last row of a run that goes on may be half written.
    let mut table =
        csv::ReaderBuilder::new().flexible(true).from_path(&path).with_context(cannot)?;
    let (mut row, mut passed) = (csv::ByteRecord::new(), vec![None; keys.len()]);
    while !keys.is_empty() && table.read_byte_record(&mut row).with_context(cannot)? {
        for (key, passed) in keys.iter().zip(&mut passed) {
            if KEY.iter().zip(key).all(|(&at, cell)| row.get(at) == Some(cell.as_bytes())) {
                *passed = Some(passed.unwrap_or(true) && &row[VERDICT] == b"pass");
            }
        }
    }
    Ok(passed.into_iter().map(|passed| passed == Some(true)).collect())
}
