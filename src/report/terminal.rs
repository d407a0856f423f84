//! The text that ends a run in the terminal.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

use console::Style;
use itertools::Itertools;

use super::account::{self, count, line, mark, number};
use crate::model::finding::{Finding, Status};
use crate::model::outcome::Verdict;
use crate::store::few;
use crate::store::{Grid, Matrices, Matrix, Record, one_line};

const WIDTH: usize = 100;
const MAX_ROWS: usize = 16;
const MAX_MATRICES: usize = 3;
const MAX_LOG_LINES: usize = 14;

/// Findings, notes, the most telling matrices, and a line of totals.
pub fn console(record: &Record, colour: bool) -> String {
    let plain = Style::new().force_styling(colour);
    let mut blocks = record.leaders().map(|f| finding(record, f, &plain)).collect_vec();
    let warning = plain.clone().red().apply_to("attention:");
    blocks
        .extend(record.tracking.alerts().iter().map(|alert| format!("{warning} {}", line(alert))));
    if !record.notes.is_empty() {
        let word = plain.clone().yellow().apply_to("note:");
        let note = |text| format!("{word} {}", account::lines(text, 20).join("\n      "));
        blocks.push(record.notes.iter().map(|text| note(text)).join("\n"));
    }
    let matrices = &record.matrices;
    blocks.extend(most_telling(matrices).map(|matrix| {
        let limit = account::kernel_limit(record, matrix);
        [picture(matrices, matrix, &plain)].into_iter().chain(limit).join("\n  ")
    }));
    blocks.extend(super::probes::console(record));
    let listed = |word: &str, style: Style, sentences: Vec<String>| {
        let lines = sentences.iter().map(|text| format!("{} {}", style.apply_to(word), line(text)));
        Some(lines.format("\n").to_string()).filter(|text| !text.is_empty())
    };
    let unchecked = record.unchecked();
    if unchecked.is_empty() && !record.fails() {
        blocks.extend(listed("untried:", plain.clone().dim(), record.untried()));
        let unreached = Some(record.claim.unreached()).filter(|all| !all.is_empty());
        let unreached = unreached.map(|all| few(&all.iter().collect_vec()));
        blocks.extend(listed("unreached:", plain.clone().dim(), unreached.into_iter().collect()));
    }
    blocks.extend(listed("could not check:", plain.clone().red(), unchecked));
    blocks.push(totals(record, &plain));
    blocks.join("\n\n") + "\n"
}

fn style(verdict: Verdict, plain: &Style) -> Style {
    let plain = plain.clone();
    match verdict {
        Verdict::Pass => plain.green(),
        Verdict::Refused => plain.yellow(),
        _ if verdict.is_about_results() => plain.red().bold(),
        _ if verdict.is_finding() => plain.magenta().bold(),
        _ => plain.dim(),
    }
}

fn finding(record: &Record, finding: &Finding, plain: &Style) -> String {
    let status = match finding.status {
        Status::New => plain.clone().red(),
        Status::Known => plain.clone().yellow(),
        Status::Fixed => plain.clone().green(),
    };
    let title = plain.clone().bold().apply_to(line(&finding.title()));
    let mut lines = vec![format!("{} {title}", status.bold().apply_to(finding.status))];
    lines.extend(record.remarks(finding).iter().map(|remark| line(remark)));
    if finding.status == Status::Fixed {
        return lines.join("\n  ");
    }
    lines.extend(finding.explanation.iter().map(|sentence| line(sentence)));
    lines.extend(account::lines(finding.outcome.detail(), MAX_LOG_LINES));
    let mut facts = account::facts(finding, account::compared(finding));
    facts.push(account::Fact::code("folder", format!("findings/{}", finding.id)));
    let dim = plain.clone().dim();
    let width = facts.iter().map(|fact| fact.name.len()).fold(12, usize::max);
    lines.extend(
        facts.iter().map(|fact| format!("{:width$} {}", dim.apply_to(fact.name), fact.text)),
    );
    lines.join("\n  ")
}

fn totals(record: &Record, plain: &Style) -> String {
    let verdicts = record.verdicts.iter().filter(|entry| *entry.1 > 0);
    let verdicts = verdicts.sorted_by_key(|(v, _)| (!v.is_judged(), **v));
    let mut verdicts =
        verdicts.map(|(&v, &n)| format!("{} {}", number(n), style(v, plain).apply_to(v)));
    let verdicts = verdicts.join(", ");
    let verdicts = if verdicts.is_empty() { verdicts } else { format!(" ({verdicts})") };
    let having = |status| record.findings.iter().filter(|it| it.status == status).count();
    let findings = match (record.findings.len(), having(Status::New), having(Status::Fixed)) {
        (0, ..) if !record.checkpoint.finished => "no findings so far".into(),
        (0, ..) if !record.unchecked().is_empty() => "could not check".into(),
        (0, ..) => "no findings".into(),
        (all, new, _) if all == new => count(all as u64, "finding"),
        (all, new, 0) => format!("{}, {new} new", count(all as u64, "finding")),
        (all, new, fixed) => format!("{}, {new} new, {fixed} fixed", count(all as u64, "finding")),
    };
    let (cases, Record { seconds, seed, .. }) = (count(record.cases(), "case"), record);
    let findings = plain.clone().bold().apply_to(findings);
    format!("{cases} in {seconds:.1} s{verdicts}, seed {seed}: {findings}")
}

/// The fullest failing matrix of each target and device; if none fails, the fullest of all.
fn most_telling(matrices: &Matrices) -> impl Iterator<Item = &Matrix> {
    let fails = |matrix| matrices.worst(matrix).is_some_and(|label| label.verdict.is_finding());
    let ranked = matrices.iter().map(|matrix| (fails(matrix), matrix));
    let ranked = ranked
        .sorted_by_key(|&(fails, matrix)| Reverse((fails, matrix.cases, matrix.tried_cells())));
    let distinct = ranked.unique_by(|(_, matrix)| (&matrix.target, &matrix.device));
    let shown = distinct.enumerate().take_while(|&(at, (fails, _))| fails || at == 0);
    shown.map(|(_, (_, matrix))| matrix).take(MAX_MATRICES)
}

/// At most `most` of `count` rows or columns, starting shortly before `focus` if that would else be
/// left out.
fn window(count: usize, most: usize, focus: usize) -> Range<usize> {
    let start = if focus < most { 0 } else { (focus - most / 2).min(count - most) };
    start..count.min(start + most)
}

/// How a grid's columns are made to fit.
struct ColumnFit {
    columns: Range<usize>,
    /// The lines of each column's heading.
    headings: Vec<Vec<String>>,
    /// Each column's width, with the gap before it.
    widths: Vec<usize>,
    /// Whether cells spell their verdict out.
    words: bool,
}

impl ColumnFit {
    /// Spells verdicts out if they fit; otherwise uses marks, under headings that are written
    /// downwards if need be.
    fn fit(grid: &Grid, room: usize, longest_word: usize, focus: usize) -> Self {
        let count = grid.columns.len();
        for (words, least, gap) in [(true, longest_word, 2), (false, 1, 2), (false, 1, 1)] {
            let stack = |name: &String| -> Vec<String> {
                name.replace("..", ".. ").split_whitespace().map(Into::into).collect()
            };
            let headings = grid.columns.iter().take(room).map(stack).collect_vec();
            let width = |lines: &Vec<String>| lines.iter().map(String::len).fold(least, usize::max);
            let widths = headings.iter().map(|lines| gap + width(lines)).collect_vec();
            if widths.iter().sum::<usize>() <= room {
                return Self { columns: 0..count, headings, widths, words };
            }
        }
        let width = if 2 * count > room && count <= room { 1 } else { 2 };
        let columns = window(count, room / width, focus);
        let upright = |name: &String| name.chars().map(String::from).collect();
        let headings = grid.columns[columns.clone()].iter().map(upright).collect();
        Self { widths: vec![width; columns.len()], columns, headings, words: false }
    }
}

fn picture(matrices: &Matrices, matrix: &Matrix, plain: &Style) -> String {
    let grid = matrices.grid(matrix);
    let verdict = |code: u8| matrices.label(code).map(|label| label.verdict);
    let stride = grid.columns.len().max(1);
    let failure = grid.codes.iter().position(|&code| verdict(code) > Some(Verdict::Pass));
    let focus = failure.unwrap_or(0);
    let rows = window(grid.rows.len(), MAX_ROWS, focus / stride);
    let corner = &*matrix.corner();
    let left = grid.rows[rows.clone()].iter().map(String::len).fold(corner.len(), usize::max);
    let present = grid.codes.iter().unique().filter_map(|&code| verdict(code));
    let longest_word = present.map(|verdict| verdict.to_string().len()).max().unwrap_or(1);
    let ColumnFit { columns, headings, widths, words } =
        ColumnFit::fit(&grid, WIDTH - left - 3, longest_word, focus % stride);

    let [target, device] = [&matrix.target, &matrix.device].map(|name| line(name));
    let [target, device] = [one_line(&target, 44), one_line(&device, 30)];
    let title = format!("{target} on {device}, {} {}", matrix.element, matrix.op);
    let mut lines = vec![plain.clone().bold().apply_to(title).to_string()];
    let dim = plain.clone().dim();
    for above in (0..headings.iter().map(Vec::len).max().unwrap_or(0)).rev() {
        let cells = headings.iter().zip(&widths).map(|(heading, &width)| {
            format!("{:>width$}", heading.iter().nth_back(above).map_or("", |text| text))
        });
        let text = format!("{:>left$} {}", if above == 0 { corner } else { "" }, cells.format(""));
        lines.push(dim.apply_to(text.trim_end()).to_string());
    }
    let mut shown = BTreeSet::new();
    for row in rows.clone() {
        let codes = &grid.codes[row * stride..][columns.clone()];
        let mut cells = codes.iter().zip(&widths).map(|(&code, &width)| {
            let Some(verdict) = verdict(code) else { return " ".repeat(width) };
            shown.insert(verdict);
            let text = if words { verdict.to_string() } else { mark(verdict).into() };
            format!("{:>width$}", style(verdict, plain).apply_to(text))
        });
        let text = format!("{:>left$} {}", dim.apply_to(&grid.rows[row]), cells.join(""));
        lines.push(text.trim_end().into());
    }
    if !words {
        let entry = |&v: &Verdict| format!("{} {v}", style(v, plain).apply_to(mark(v)));
        lines.extend(shown.iter().map(entry).collect_vec().chunks(5).map(|some| some.join("   ")));
    }
    if grid.grouped && grid.columns.iter().any(|name| name.starts_with("32n")) {
        let text = "pow2: powers of two; 32n: other multiples of 32";
        lines.push(dim.apply_to(text).to_string());
    }
    if rows.len() * columns.len() < grid.codes.len() {
        let (height, width) = (grid.rows.len(), grid.columns.len());
        let text = format!("part of {height} by {width} cells; report.html has them all");
        lines.push(dim.apply_to(text).to_string());
    }
    lines.join("\n  ")
}
