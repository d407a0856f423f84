//! Reads tables of cases: typed by people, saved by spreadsheets, or written by foldfuzz.

mod columns;

use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, anyhow, bail, ensure};
use csv::StringRecord;
use itertools::{Itertools, chain};
use regex::Regex;

use self::columns::simplify;
use crate::model::case::{AUTO, LARGEST};
use crate::model::shape::{Dim, LINE_DIMS};
use crate::spec;
use crate::system::files::read_text;

const MAX_BYTES: u64 = 256 << 20;

/// A matrix has a case for every two bytes, so the file's size alone does not bound memory.
const MAX_CASES: usize = 5_000_000;

/// The header must be among this many rows that are not blank.
const MAX_TITLE_ROWS: usize = 100;

/// One case of a table. What it leaves out is for the caller to choose.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TableRow {
    /// Where it stands in the file, counted from 1.
    pub line: u64,
    pub size: u64,
    /// The group size, or [`AUTO`].
    pub wg: u64,
    pub element: Option<String>,
    pub op: Option<String>,
    pub target: Option<String>,
    pub input: Option<String>,
    pub axes: Option<String>,
    pub verdict: Option<String>,
    /// The text of a generated kernel.
    pub kernel: Option<String>,
    /// The cells of [`LINE_DIMS`].
    pub lines: [Option<String>; 5],
}

// A column's headers, as `simplify` leaves them. Where a table has several, the earliest counts.
const TYPE: &str = "type dtype datatype elementtype";
const OP: &str = "op operator operation reduction";

/// Where a table keeps what.
struct Header {
    names: StringRecord,
    size: Vec<usize>,
    wg: GroupSizes,
    /// The columns of the type, operator, target, input, axes, verdict and kernel.
    texts: [Option<usize>; 7],
    lines: [Vec<usize>; 5],
    /// The other columns whose headers speak of a shape.
    unread: Vec<usize>,
}

enum GroupSizes {
    Columns(Vec<usize>),
    /// A matrix, whose headers are these group sizes.
    Across(Vec<u64>),
}

impl Header {
    fn recognise(record: &StringRecord) -> Option<Self> {
        let names: Vec<String> = record.iter().map(simplify).collect();
        let column = |known: &str| known.split(' ').find_map(|k| names.iter().position(|n| n == k));
        let headers = record.iter().collect_vec();
        let [mut size, wgs] = [Dim::Size, Dim::Wg].map(|dim| columns::of(dim, &headers));
        let lines = LINE_DIMS.map(|dim| columns::of(dim, &headers));
        let wg = if size.is_empty() || wgs.is_empty() {
            let (corner, across) = Self::matrix(record)?;
            size = chain([corner], size).unique().collect();
            across
        } else {
            GroupSizes::Columns(wgs.clone())
        };
        let is_read = |at: &usize| chain([&size, &wgs], &lines).any(|read| read.contains(at));
        let shaped = record.iter().positions(columns::speaks_of_shape);
        Some(Self {
            names: record.clone(),
            unread: shaped.filter(|at| !is_read(at)).collect(),
            size,
            wg,
            lines,
            texts: [TYPE, OP, "target", "input", "axes", "verdict", "kerneltext"].map(column),
        })
    }

    /// Recognises `size,64,128`, with a corner such as `n \ wg` or headers such as `wg=64` too.
    fn matrix(record: &StringRecord) -> Option<(usize, GroupSizes)> {
        let is_size = |name: &str| columns::names(Dim::Size, name);
        let corner = record.iter().position(|cell| cell.split(['\\', '/']).take(1).any(is_size))?;
        let wgs = record.iter().skip(corner + 1).filter_map(|cell| {
            let named = cell.split_at(cell.find(|c: char| c.is_ascii_digit()).unwrap_or(0));
            let is_named = columns::names(Dim::Wg, named.0);
            let text = if is_named { named.1 } else { cell };
            // Other columns, such as one of notes, may stand beside the group sizes.
            let is_wg = text.starts_with(|c: char| c.is_ascii_digit()) || simplify(text) == "auto";
            is_wg.then(|| group_size(text).ok())
        });
        let wgs = wgs.collect::<Option<Vec<u64>>>().filter(|wgs| !wgs.is_empty())?;
        Some((corner, GroupSizes::Across(wgs)))
    }

    /// A dimension's cell in a row. Of several columns that may hold it, none is preferred to another.
    fn dimension<'a>(
        &self,
        record: &'a StringRecord,
        dim: Dim,
        columns: &[usize],
    ) -> Result<Option<&'a str>, String> {
        let filled =
            |&at: &usize| Some((&self.names[at], record.get(at).filter(|it| !it.is_empty())?));
        let mut cells = columns.iter().filter_map(filled);
        let Some((name, cell)) = cells.next() else { return Ok(None) };
        match cells.find(|other| count(other.1).ok() != count(cell).ok()) {
            None => Ok(Some(cell)),
            Some((other, value)) => Err(format!(
                "`{name}` is {cell} and `{other}` is {value}, and either may be the {dim}; head the one \
                 that is with `{dim}`, and rename or remove the other"
            )),
        }
    }

    /// Fails if a row has a number that seems to be a dimension, and that would be lost.
    fn check_unread(&self, record: &StringRecord) -> Result<(), String> {
        let is_shape = |cell: &str| {
            let mut sides =
                cell.trim_matches(['(', ')', '[', ']', ',']).split(['x', '×', '*', ',']);
            count(cell).is_ok() || sides.all(|side| count(side.trim()).is_ok())
        };
        let mut cells =
            self.unread.iter().filter_map(|&at| Some((&self.names[at], record.get(at)?)));
        cells.find(|it| is_shape(it.1)).map_or(Ok(()), |(name, cell)| {
            Err(format!(
                "`{name}` is {cell}, which looks like a dimension but is none that foldfuzz reads; head it \
                 with size, wg, {} if it is one of those, and else remove it",
                LINE_DIMS.iter().join(", ")
            ))
        })
    }

    fn cases(&self, record: &StringRecord, line: u64) -> Result<Vec<TableRow>, String> {
        let cell = |column: Option<usize>| record.get(column?).filter(|cell| !cell.is_empty());
        let needed = |dim, columns| {
            self.dimension(record, dim, columns)?.ok_or_else(|| format!("the {dim} is missing"))
        };
        // foldfuzz puts an apostrophe before text that a spreadsheet would take for a formula.
        let text = |column| cell(column).map(|cell| cell.strip_prefix('\'').unwrap_or(cell));
        let [element, op, target, input, axes, verdict, kernel] =
            self.texts.map(|column| text(column).map(String::from));
        let size = count(needed(Dim::Size, &self.size)?).map_err(|why| format!("size {why}"))?;
        let mut lines: [Option<String>; 5] = Default::default();
        for ((dim, columns), cell) in LINE_DIMS.into_iter().zip(&self.lines).zip(&mut lines) {
            *cell = self.dimension(record, dim, columns)?.map(String::from);
        }
        self.check_unread(record)?;
        let row = TableRow {
            line,
            size,
            wg: AUTO,
            element,
            op,
            target,
            input,
            axes,
            verdict,
            kernel,
            lines,
        };
        Ok(match &self.wg {
            GroupSizes::Columns(at) => {
                vec![TableRow { wg: group_size(needed(Dim::Wg, at)?)?, ..row }]
            }
            GroupSizes::Across(wgs) => {
                wgs.iter().map(|&wg| TableRow { wg, ..row.clone() }).collect()
            }
        })
    }
}

fn group_size(text: &str) -> Result<u64, String> {
    if text.eq_ignore_ascii_case("auto") {
        return Ok(AUTO);
    }
    match count(text).map_err(|why| format!("wg {why}"))? {
        0 => Err("wg `0` is no group size; write `auto` to let the runtime choose".into()),
        wg => Ok(wg),
    }
}

/// Digits in groups: `125,000`, `1 000`, `1.000.000`, `1,25,000`, and perhaps zero decimals.
static GROUPED: LazyLock<Regex> = LazyLock::new(|| {
    let commas = r"(?:(?:,\d\d)*(?:,\d{3})+)(?:\.0+)?";
    let dots = r"(?:\.\d{3}){2,}(?:,0+)?|\.\d{3},0+";
    let others = r"(?:[\s'’_]\d{3})+(?:[.,]0+)?";
    Regex::new(&format!(r"^[1-9]\d{{0,2}}(?:{commas}|{dots}|{others})$")).expect("it is valid")
});

/// Reads a whole number as people and spreadsheets write it.
pub fn count(cell: &str) -> Result<u64, String> {
    let text = cell.trim_start_matches(['\'', '=', '+']).trim_matches('"');
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit());
    let value = if is_digits(text) {
        text.parse().unwrap_or(u64::MAX)
    } else if let Some((whole, part)) = text.split_once('.')
        && is_digits(whole)
        && is_digits(part)
        && (whole.len() <= 3 && part.len() == 3 && !whole.starts_with('0'))
    {
        let other = if part == "000" { format!("{whole} or ") } else { String::new() };
        return Err(format!("`{cell}` is ambiguous; write {other}{whole}{part}"));
    } else if GROUPED.is_match(text) {
        // The last mark starts decimals if it differs from the first.
        let mut marks = text.match_indices(|c: char| !c.is_ascii_digit());
        let first = marks.next().map(|mark| mark.1);
        let end = marks.find(|mark| Some(mark.1) != first).map_or(text.len(), |mark| mark.0);
        text[..end].replace(|c: char| !c.is_ascii_digit(), "").parse().unwrap_or(u64::MAX)
    } else if let Ok(value) = text.replacen(',', ".", 1).parse::<f64>() {
        if value < 0.0 || value.fract() != 0.0 {
            return Err(format!("`{cell}` is not a whole number from 0 up"));
        }
        value as u64
    } else {
        spec::number(&text.replace("**", "^")).map_err(|_| {
            format!("`{cell}` is not a count; write for example 125000, 1e6 or 2^20+1")
        })?
    };
    if value > LARGEST { Err(format!("`{cell}` is past the limit of 2^40")) } else { Ok(value) }
}

/// The rows that are neither blank nor comments, each with its line.
fn records(text: &str, delimiter: u8) -> impl Iterator<Item = (u64, StringRecord)> {
    let reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter)
        .from_reader(text.as_bytes());
    // Text is UTF-8 and rows may have any length, which leaves the reader no error to give.
    reader.into_records().flatten().filter_map(move |record| {
        let start = record.position()?;
        // A record's position is where the one before it ended.
        let blank = text.bytes().skip(start.byte() as usize).take_while(|&b| b == b'\n').count();
        let cells = record.iter().map(|cell| cell.trim().trim_matches('"').trim());
        // In columns aligned by spaces, a run of spaces is one delimiter.
        let cells: StringRecord = cells.filter(|c| delimiter != b' ' || !c.is_empty()).collect();
        let is_rule = cells.iter().all(|cell| cell.chars().all(|c| "-=:+`".contains(c)));
        (!is_rule).then_some((start.line() + blank as u64, cells))
    })
}

/// The start of a comment. A spreadsheet's error, such as `#N/A` or `#REF!`, is not one.
static COMMENT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^\s*(//|#($|[^A-Z]|[A-Z0/]+($|[^A-Z0/!?,;\t])))").expect("it is valid")
});

/// Blanks comment lines, whose quotes would otherwise open a cell. A header may start with `#`.
fn without_comments(text: &str) -> String {
    let mut kept = String::with_capacity(text.len());
    let (mut rows, mut quoted) = (0, false);
    for line in text.lines() {
        let is_comment = !quoted && COMMENT.is_match(line);
        if !is_comment || (rows < MAX_TITLE_ROWS && is_commented_header(line)) {
            quoted ^= line.matches('"').count() % 2 == 1;
            kept.push_str(line);
        }
        rows += usize::from(!line.is_empty());
        kept.push('\n');
    }
    kept
}

const DELIMITERS: [u8; 5] = *b",;\t| ";

fn is_commented_header(line: &str) -> bool {
    // Prose has spaces between its words, so they cannot show that a comment is a header.
    let mut rows = DELIMITERS[..4].iter().flat_map(|&delimiter| records(line, delimiter));
    rows.any(|(_, record)| Header::recognise(&record).is_some())
}

fn parse(text: &str) -> anyhow::Result<Vec<TableRow>> {
    let text = without_comments(text);
    let found = DELIMITERS.into_iter().find_map(|delimiter| {
        let mut rows = records(&text, delimiter).take(MAX_TITLE_ROWS);
        rows.find_map(|(line, names)| Some((delimiter, line, Header::recognise(&names)?)))
    });
    let Some((delimiter, header_line, header)) = found else {
        bail!(
            "no header names the columns; write a row such as `size,wg` above the cases, or \
             `size,64,128,256` above a matrix"
        );
    };
    // A quote that is never closed takes in all that follows it, even a last line that is added here.
    if let Some((line, _)) =
        records(&format!("{text}end\n"), delimiter).last().filter(|last| &last.1[0] != "end")
    {
        bail!("line {line}: a quote is not closed");
    }
    let mut rows = Vec::new();
    for (line, record) in records(&text, delimiter).skip_while(|row| row.0 <= header_line) {
        // Tables that were joined end to end repeat their header.
        if record == header.names {
            continue;
        }
        let spare = record.iter().skip(header.names.len()).find(|cell| !cell.is_empty());
        if let Some(spare) = spare.filter(|cell| cell.starts_with(|c: char| c.is_ascii_digit())) {
            bail!(
                "line {line}: `{spare}` is in no column; write numbers without separators, as in \
                 125000, or put them in quotes"
            );
        }
        rows.extend(header.cases(&record, line).map_err(|why| anyhow!("line {line}: {why}"))?);
        ensure!(rows.len() <= MAX_CASES, "it has more than {MAX_CASES} cases; split it");
    }
    ensure!(!rows.is_empty(), "it has no cases below the header on line {header_line}");
    Ok(rows)
}

/// Reads a list of cases, or a matrix of sizes by group sizes in which every cell is a case.
pub fn read(path: &Path) -> anyhow::Result<Vec<TableRow>> {
    let text = read_text(path, MAX_BYTES)?;
    parse(&text).with_context(|| format!("cannot read the table {}", path.display()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn shapes(text: &str) -> Vec<(u64, u64)> {
        parse(&text.replace('\r', "")).unwrap().iter().map(|row| (row.size, row.wg)).collect()
    }

    #[test]
    fn tables_are_read_as_people_type_them() {
        for text in [
            "size,wg\n125000,250\n7,auto\n",
            "sep=;\r\nMy results, March\r\n\r\nN;workGroupSize;ok?\r\n125 000;250;no\r\n;;\r\n7;AUTO\r\n",
            "# 5\" disks\nBlock size\tElements (n)\n250.0\t1.25e5\n# again\nauto\t2^3-1",
            "| n | local size |\n|---|---:|\n| 125,000 | 250 |\n| 7 | auto |\n",
            "n       wg\n125000  250\n7       auto\n",
            "# size,wg\n\"125,000.00\",250\n# size,wg\n7,auto\n",
        ] {
            assert_eq!(shapes(text), [(125_000, 250), (7, AUTO)], "{text}");
        }
    }

    #[test]
    fn the_dimensions_of_lines_are_read_under_their_usual_names() {
        for header in [
            "num_rows,num_cols,block_size,row_stride",
            "Number of rows,Row length,Threads per block,LDA",
            "batchSize,hidden_size,wg,ld",
            "# rows,ncols,wg,pitch",
            "row count,n,threads,Leading dimension",
        ] {
            let row =
                parse(&format!("{header},rows per second\n7,100,32,128,1.5\n")).unwrap().remove(0);
            let lines = [Some("7".into()), None, None, Some("128".into()), None];
            assert_eq!((row.size, row.wg, row.lines), (100, 32, lines), "{header}");
        }
        assert_eq!(shapes("size,n,count,wg,threads\n1000,1e3,2,8,1000\n"), [(1000, 8)]);
    }

    #[test]
    fn every_cell_of_a_matrix_is_a_case() {
        let expected = [(3, 64), (3, AUTO), (1000, 64), (1000, AUTO)];
        assert_eq!(shapes("size,64,auto\n3,pass,mismatch\n1000,,\n"), expected);
        assert_eq!(shapes("n \\ wg;wg=64;auto;notes\n3;ok;ok\n1e3;ok;-5\n"), expected);
    }

    #[test]
    fn our_own_table_gives_back_whole_cases() {
        let text = "target,device,type,op,size,wg,verdict,expected,actual,error,detail,input,axes\n\
            '=tree,pocl:0,f32,max,3,2,mismatch,1,0,,\"a log\n# 1 \"\"x.cl\"\"\",all 0 [2]=1,offset=1\n";
        let row = TableRow {
            line: 2,
            size: 3,
            wg: 2,
            element: Some("f32".into()),
            op: Some("max".into()),
            target: Some("=tree".into()),
            input: Some("all 0 [2]=1".into()),
            axes: Some("offset=1".into()),
            verdict: Some("mismatch".into()),
            kernel: None,
            lines: Default::default(),
        };
        assert_eq!(parse(text).unwrap(), [row]);
    }

    #[test]
    fn an_error_names_the_line_the_value_and_the_fix() {
        for (text, expected) in [
            ("n;wg\n\n\n1.000;4", "line 4: size `1.000` is ambiguous; write 1 or 1000"),
            ("n,wg\n125,000,250", "line 2: `250` is in no column"),
            ("n,wg\n2^41,4", "line 2: size `2^41` is past the limit"),
            ("n,wg\n2.5,4", "line 2: size `2.5` is not a whole number"),
            ("n,wg\n#N/A,4", "line 2: size `#N/A` is not a count"),
            ("n,wg\n8,0", "line 2: wg `0` is no group size"),
            ("n,wg\n8", "line 2: the wg is missing"),
            (
                "size,cols,wg\n64,8,4",
                "line 2: `size` is 64 and `cols` is 8, and either may be the size",
            ),
            ("batch,rows,n,wg\n2,3,8,4", "line 2: `batch` is 2 and `rows` is 3"),
            ("M,N,wg\n3,8,4", "line 2: `M` is 3, which looks like a dimension"),
            ("n,wg,stride\n8,4,\n8,4,9", "line 3: `stride` is 9, which looks like a dimension"),
            ("inputShape,size,64\n3x8,8,ok", "line 2: `inputShape` is 3x8, which looks like"),
            ("1000,64\n", "no header names the columns"),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn any_text_gives_cases_in_range_or_an_error(
            text in "(n,wg\n|size;8;9\n)?([0-9]{1,14}|[,;\t\n\"#.e^ '-]|size|wg|auto|\\PC){0,30}"
        ) {
            for row in parse(&text).unwrap_or_default() {
                prop_assert!(row.size <= LARGEST && row.wg <= LARGEST);
            }
        }
    }
}
