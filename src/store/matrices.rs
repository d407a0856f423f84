//! The worst verdict at each pair of values of two dimensions, for each target, device, type and operator.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use itertools::{Itertools, izip};

use super::counts::{Count, Counts};
use super::job::Command;
use super::text::one_line;
use crate::model::case::{Case, show_wg};
use crate::model::classes;
use crate::model::element::Element;
use crate::model::operator::Operator;
use crate::model::outcome::{Outcome, Verdict};
use crate::model::shape::{AUTO, Dim, Shape};

/// Past this many labels, new errors go unnamed, so that a cell always fits a byte.
const MAX_LABELS: usize = 200;
const LONGEST_ERROR: usize = 80;

/// The most failing inputs that one matrix keeps.
const MAX_INPUTS: usize = 2000;

/// A grid of more cells than this is shown in classes if under a sixteenth of them were tried.
const LARGEST_SPARSE_GRID: usize = 1 << 16;

/// The matrix that every target has.
pub(super) const SIZE_BY_WG: [Dim; 2] = [Dim::Size, Dim::Wg];

/// The dimensions down the side and along the top of each matrix that a shape has.
fn sides(shape: Shape) -> impl Iterator<Item = [Dim; 2]> {
    use Dim::{Inner, Rows, Size, Wg};
    const ALL: [[Dim; 2]; 6] =
        [SIZE_BY_WG, [Rows, Size], [Rows, Wg], [Inner, Size], [Inner, Wg], [Inner, Rows]];
    let named = shape.named.names().iter().copied().map(Dim::Named);
    let has_wg = shape.wg != AUTO || named.len() == 1;
    let named = named.chain(has_wg.then_some(Wg)).array_combinations();
    ALL.into_iter().filter(move |sides| sides.iter().all(|&dim| shape.form.has(dim))).chain(named)
}

/// The values of a matrix's two dimensions, or the row and column of their classes.
pub(super) type Cell = (u64, u64);

/// A target, a device, a type and an operator.
pub(super) type MatrixKey<'a> = (&'a str, &'a str, Element, Operator);

/// What a cell shows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    pub verdict: Verdict,
    pub error: String,
}

impl Label {
    /// Of two equal verdicts, the one that names its error says more.
    pub fn rank(&self) -> (Verdict, bool) {
        (self.verdict, !self.error.is_empty())
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let space = if self.error.is_empty() { "" } else { " " };
        write!(f, "{}{space}{}", self.verdict, self.error)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Matrices {
    /// A cell's code is its label's place here, counted from 1; 0 is a cell that was not tried.
    pub(super) legend: Vec<Label>,
    /// In order of [`Matrix::key`].
    pub(super) all: Vec<Matrix>,
}

#[derive(Clone, Debug)]
pub struct Matrix {
    pub target: String,
    pub device: String,
    pub element: Element,
    pub op: Operator,
    /// The dimensions down its side and along its top. A cell has the worst verdict over the others.
    pub sides: [Dim; 2],
    /// The cases that were judged.
    pub cases: u64,
    /// Whether only the worst case of each class is kept.
    pub(super) grouped: bool,
    pub(super) cells: BTreeMap<Cell, u8>,
    /// The input and axes of failing cells.
    pub(super) inputs: BTreeMap<Cell, (String, String)>,
    /// Where there are other dimensions, the shape of the case that each cell shows.
    pub(super) shapes: BTreeMap<Cell, String>,
    /// The cell that stands for each class, if `grouped`.
    pub(super) chosen: BTreeMap<Cell, (Cell, u8)>,
    pub(super) counts: Counts,
}

/// A matrix laid out for showing.
#[derive(Debug)]
pub struct Grid<'a> {
    /// Whether rows and columns are classes.
    pub grouped: bool,
    pub rows: Vec<String>,
    pub columns: Vec<String>,
    /// Row by row, the codes that [`Matrices::label`] reads.
    pub codes: Vec<u8>,
    /// By position in `codes`, the cases that row and column alone do not describe.
    pub examples: BTreeMap<usize, Example<'a>>,
    /// By position in `codes`, the counts of each cell that has any, and its findings' ids.
    pub counts: BTreeMap<usize, (Count, Vec<String>)>,
}

#[derive(Debug, PartialEq)]
pub struct Example<'a> {
    /// As `size 3, wg 64`.
    pub shape: String,
    /// The input and the axes, if the case failed.
    pub input: Option<&'a (String, String)>,
}

impl Matrices {
    pub fn iter(&self) -> impl Iterator<Item = &Matrix> {
        self.all.iter()
    }

    /// The matrices of each target and device.
    pub fn by_target_and_device(&self) -> impl Iterator<Item = &[Matrix]> {
        self.all.chunk_by(|a, b| a.target == b.target && a.device == b.device)
    }

    /// The labels of codes 1, 2 and so on.
    pub fn legend(&self) -> &[Label] {
        &self.legend
    }

    pub fn label(&self, code: u8) -> Option<&Label> {
        self.legend.get(usize::from(code).checked_sub(1)?)
    }

    pub fn worst(&self, matrix: &Matrix) -> Option<&Label> {
        matrix.cells.values().filter_map(|&code| self.label(code)).max_by_key(|label| label.rank())
    }

    /// The classes in which a case was judged.
    pub(super) fn judged_classes(&self, matrix: &Matrix) -> BTreeSet<Cell> {
        let judged = |code: u8| self.label(code).is_some_and(|label| label.verdict.is_judged());
        // `collect` would first list every cell.
        let mut classes = BTreeSet::new();
        classes
            .extend(matrix.cells.iter().filter(|it| judged(*it.1)).map(|it| matrix.class(*it.0)));
        classes
    }

    pub fn grid<'a>(&self, matrix: &'a Matrix) -> Grid<'a> {
        let (sizes, wgs) = axes(matrix.cells.keys());
        let area = sizes.len().saturating_mul(wgs.len());
        let grouped = matrix.grouped || area > LARGEST_SPARSE_GRID.max(16 * matrix.cells.len());
        let chosen = if grouped { matrix.choose(&self.legend) } else { BTreeMap::new() };
        let (rows, columns) = if grouped { axes(chosen.keys()) } else { (sizes, wgs) };
        let mut codes = vec![0; rows.len() * columns.len()];
        let mut examples = BTreeMap::new();
        let [down, across] = matrix.sides;
        let mut set = |shown: Cell, place: Cell, code: u8| {
            let at = position(&rows, &columns, shown) as usize;
            codes[at] = code;
            let (input, shape) = (matrix.inputs.get(&place), matrix.shapes.get(&place).cloned());
            if grouped || input.is_some() || shape.is_some() {
                let shape = shape.unwrap_or_else(|| Shape::new(place.0, place.1).to_string());
                examples.insert(at, Example { shape, input });
            }
        };
        if grouped {
            chosen.iter().for_each(|(&class, &(place, code))| set(class, place, code));
        } else {
            matrix.cells.iter().for_each(|(&place, &code)| set(place, place, code));
        }
        let mut shown = Counts::default();
        shown.absorb(&matrix.counts, |cell| {
            if grouped == matrix.grouped { cell } else { matrix.class(cell) }
        });
        let count = |(&cell, &count): (&Cell, &Count)| {
            let ids = shown.findings(count).into_iter().map_into().collect();
            (position(&rows, &columns, cell) as usize, (count, ids))
        };
        let counts = shown.cells.iter().map(count).collect();
        let name = |dim, value| match dim {
            _ if grouped => classes::name(dim, value),
            Dim::Wg => show_wg(value),
            _ => value.to_string(),
        };
        let rows = rows.into_iter().map(|value| name(down, value)).collect();
        let columns = columns.into_iter().map(|value| name(across, value)).collect();
        Grid { grouped, rows, columns, codes, examples, counts }
    }

    /// The number of a matrix, which is made if need be, and is ready for more cells.
    fn open(&mut self, key: MatrixKey, sides: [Dim; 2], grouped: bool) -> usize {
        let order = |matrix: &Matrix| (matrix.key(), matrix.sides).cmp(&(key, sides));
        let at = self.all.binary_search_by(order).unwrap_or_else(|at| {
            let (target, device, element, op) = (key.0.into(), key.1.into(), key.2, key.3);
            let (cases, cells, inputs, shapes, chosen, counts) = Default::default();
            let new = Matrix {
                target,
                device,
                element,
                op,
                sides,
                cases,
                grouped,
                cells,
                inputs,
                shapes,
                chosen,
                counts,
            };
            self.all.insert(at, new);
            at
        });
        let matrix = &mut self.all[at];
        if matrix.grouped && matrix.chosen.is_empty() {
            // A matrix that was loaded has its cells, but not this index of them.
            matrix.chosen = matrix.choose(&self.legend);
        }
        at
    }

    /// Adds cases that share a type and an operator.
    pub(super) fn add(
        &mut self,
        command: Command,
        key: MatrixKey,
        cases: &[Case],
        outcomes: &[Outcome],
    ) {
        let codes = outcomes.iter().map(|outcome| code_of(&mut self.legend, outcome)).collect_vec();
        for sides in sides(cases[0].shape) {
            let at = self.open(key, sides, command == Command::Run);
            let matrix = &mut self.all[at];
            let before = matrix.cells.len();
            for (case, outcome, &code) in izip!(cases, outcomes, &codes) {
                matrix.cases += u64::from(outcome.verdict.is_judged());
                let place = (case.shape.get(sides[0]), case.shape.get(sides[1]));
                matrix.counts.add(matrix.counted(place), outcome.verdict);
                if !matrix.offer(&self.legend, place, code) {
                    continue;
                }
                if case.shape.form.has_lines() || case.shape.is_named() {
                    matrix.shapes.insert(place, case.shape.dense().to_string());
                }
                // A sweep's seed gives its inputs again.
                let needs_input = outcome.verdict.is_finding() && command != Command::Sweep;
                if needs_input && matrix.inputs.len() < MAX_INPUTS {
                    matrix.inputs.insert(place, (case.input_text(), case.axes_and_gaps()));
                }
            }
            if matrix.cells.len().checked_ilog2() > before.checked_ilog2() {
                matrix.pack();
            }
        }
    }

    /// Records the finding that explains a case which was added before.
    pub fn blame(&mut self, [target, device]: [&str; 2], case: &Case, id: &str) {
        for sides in sides(case.shape) {
            let at =
                self.open((target, device, case.variant.element, case.variant.op), sides, false);
            let matrix = &mut self.all[at];
            let place = (case.shape.get(sides[0]), case.shape.get(sides[1]));
            matrix.counts.blame(matrix.counted(place), id);
        }
    }

    /// Replaces a finding's id by that of the finding into which it was merged.
    pub fn rename(&mut self, from: &str, to: &str) {
        let ids = self.all.iter_mut().flat_map(|matrix| &mut matrix.counts.ids);
        ids.filter(|id| *id == from).for_each(|id| *id = to.into());
    }

    /// Takes in the cells of another run's matrices.
    pub(super) fn absorb(&mut self, other: &Self) {
        let code = |label: &Label| {
            code_of(&mut self.legend, &Outcome::failed(label.verdict, &label.error, ""))
        };
        let codes = other.legend.iter().map(code).collect_vec();
        for theirs in &other.all {
            let at = self.open(theirs.key(), theirs.sides, theirs.grouped);
            let own = &mut self.all[at];
            own.cases += theirs.cases;
            own.counts.absorb(&theirs.counts, |cell| cell);
            for (&place, &code) in &theirs.cells {
                if own.offer(&self.legend, place, codes[usize::from(code) - 1]) {
                    own.shapes
                        .extend(theirs.shapes.get(&place).map(|shape| (place, shape.clone())));
                    let input = theirs.inputs.get(&place).filter(|_| own.inputs.len() < MAX_INPUTS);
                    own.inputs.extend(input.map(|input| (place, input.clone())));
                }
            }
        }
    }

    /// Whether every code has a label. In a damaged file, one may not.
    pub(super) fn is_sound(&self) -> bool {
        let mut codes = self.all.iter().flat_map(|matrix| matrix.cells.values());
        self.legend.len() < 256 && codes.all(|&code| self.label(code).is_some())
    }
}

fn code_of(legend: &mut Vec<Label>, outcome: &Outcome) -> u8 {
    let verdict = outcome.verdict;
    // glibc takes as long over two empty texts as over hundreds of bytes.
    let same = |a: &str, b: &str| a.bytes().eq(b.bytes());
    let find = |error| legend.iter().position(|it| it.verdict == verdict && same(&it.error, error));
    let named = one_line(outcome.error(), LONGEST_ERROR);
    let error = if legend.len() < MAX_LABELS { &*named } else { "" };
    let at = find(&named).or_else(|| find(error)).unwrap_or_else(|| {
        legend.push(Label { verdict, error: error.into() });
        legend.len() - 1
    });
    at as u8 + 1
}

/// Whether a cell should stand for its class in place of another: it is worse, or it fails as
/// badly and is smaller.
fn displaces(legend: &[Label], new: (Cell, u8), old: (Cell, u8)) -> bool {
    let [new_rank, old_rank] = [new.1, old.1].map(|code| legend[usize::from(code) - 1].rank());
    new_rank > old_rank || new_rank == old_rank && new_rank.0.is_finding() && new.0 < old.0
}

impl Matrix {
    fn key(&self) -> MatrixKey<'_> {
        (&self.target, &self.device, self.element, self.op)
    }

    /// Whether it is the one by size and group size, of which each type and operator has one.
    pub fn is_main(&self) -> bool {
        self.sides == SIZE_BY_WG
    }

    pub(super) fn class(&self, place: Cell) -> Cell {
        (classes::of(self.sides[0], place.0), classes::of(self.sides[1], place.1))
    }

    /// The cell under which a case is counted.
    fn counted(&self, place: Cell) -> Cell {
        if self.grouped { self.class(place) } else { place }
    }

    /// Whether its cases have dimensions that it does not show.
    pub fn is_projected(&self) -> bool {
        !self.shapes.is_empty()
    }

    pub fn tried_cells(&self) -> usize {
        self.cells.len()
    }

    /// What stands in its top left corner.
    pub fn corner(&self) -> String {
        self.sides.iter().join(" \\ ")
    }

    /// Halves the memory of the cells. A sweep adds them in order, which leaves a tree's nodes half empty.
    fn pack(&mut self) {
        self.cells = std::mem::take(&mut self.cells).into_iter().collect();
        self.counts.cells = std::mem::take(&mut self.counts.cells).into_iter().collect();
    }

    /// Keeps a case's code if it displaces what its cell holds, and says whether it did.
    fn offer(&mut self, legend: &[Label], place: Cell, code: u8) -> bool {
        let class = self.class(place);
        let old = if self.grouped {
            self.chosen.get(&class).copied()
        } else {
            self.cells.get(&place).map(|&code| (place, code))
        };
        if old.is_some_and(|old| !displaces(legend, (place, code), old)) {
            return false;
        }
        if let Some((old_place, _)) = old {
            self.cells.remove(&old_place);
            self.inputs.remove(&old_place);
            self.shapes.remove(&old_place);
        }
        if self.grouped {
            self.chosen.insert(class, (place, code));
        }
        self.cells.insert(place, code);
        true
    }

    fn choose(&self, legend: &[Label]) -> BTreeMap<Cell, (Cell, u8)> {
        let mut chosen = BTreeMap::new();
        for (&place, &code) in &self.cells {
            let old = chosen.entry(self.class(place)).or_insert((place, code));
            if displaces(legend, (place, code), *old) {
                *old = (place, code);
            }
        }
        chosen
    }
}

/// The distinct rows and columns of places that come in order.
pub(super) fn axes<'a>(places: impl Iterator<Item = &'a Cell>) -> (Vec<u64>, Vec<u64>) {
    let mut columns = foldhash::HashSet::default();
    let rows = places.inspect(|place| _ = columns.insert(place.1)).map(|place| place.0);
    (rows.dedup().collect(), columns.into_iter().sorted_unstable().collect())
}

pub(super) fn position(rows: &[u64], columns: &[u64], (row, column): Cell) -> u64 {
    let [row, column] = [(rows, row), (columns, column)]
        .map(|(axis, value)| axis.partition_point(|&other| other < value) as u64);
    row * columns.len() as u64 + column
}
