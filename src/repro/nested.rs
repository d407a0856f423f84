//! Spells out a dense buffer as the nested lists of Python.

use itertools::Itertools;

use super::cells::{self, Assignment, Values};
use super::literal;
use crate::model::case::Case;
use crate::model::element::Bits;
use crate::model::input::{Base, Sequence};
use crate::model::plan::Buffer;

const MAX_ELEMENTS: u64 = 1 << 20;
const MAX_CHARACTERS: usize = 4000;
/// This many equal neighbours are written as a product.
const MIN_REPEATS: usize = 6;

/// What a buffer of scalars holds as the case starts, from its lead on.
fn contents(buffer: &Buffer, case: &Case) -> Vec<Bits> {
    let mut contents = vec![buffer.poison; (buffer.lead + buffer.count) as usize];
    for block in cells::blocks(buffer, case) {
        let starts = block.lines.map_or(vec![0], |it| (0..it.runs).map(|n| it.start(n)).collect());
        for (start, assignment) in starts.into_iter().cartesian_product(&block.assignments) {
            let Assignment { first, stride, count, ref values } = *assignment;
            for at in 0..count {
                contents[(start + first + at * stride) as usize] = match *values {
                    Values::Same(bits) => bits,
                    Values::List(ref list) => list[at as usize % list.len()],
                    Values::Ramp(start, step) => {
                        Sequence::from(Base::Ramp { start, step }).at(buffer.element.scalar, 0, at)
                    }
                };
            }
        }
    }
    contents
}

/// A list such as `[0] * 32 + [1, 2]`.
fn list(items: impl Iterator<Item = String>) -> String {
    let runs = items.dedup_with_count().collect_vec();
    let parts = runs.chunk_by(|a, b| a.0.max(b.0) < MIN_REPEATS).map(|part| match part {
        [(count @ MIN_REPEATS.., item)] => format!("[{item}] * {count}"),
        _ => literal::list('[', part.iter().flat_map(|it| vec![it.1.clone(); it.0]), ']'),
    });
    parts.pad_using(1, |_| "[]".into()).join(" + ")
}

fn nest(cells: &[Bits], dims: &[u64], show: &dyn Fn(Bits) -> String) -> String {
    match dims {
        [rows, inner @ ..] if !inner.is_empty() && !cells.is_empty() => {
            list(cells.chunks(cells.len() / *rows as usize).map(|row| nest(row, inner, show)))
        }
        _ => list(cells.iter().map(|&bits| show(bits))),
    }
}

/// The buffer as an array of these dimensions, unless that would be too long to read.
pub fn lists(
    buffer: &Buffer,
    case: &Case,
    dims: &[u64],
    show: &dyn Fn(Bits) -> String,
) -> Option<String> {
    let cells = (buffer.count <= MAX_ELEMENTS).then(|| contents(buffer, case))?;
    Some(nest(&cells[buffer.lead as usize..], dims, show)).filter(|it| it.len() <= MAX_CHARACTERS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_runs_of_elements_and_of_rows_are_written_as_products() {
        let show = |bits: Bits| bits.to_string();
        let cells = [vec![0; 8], vec![1, 1, 2]].concat();
        assert_eq!(nest(&cells, &[1, 11], &show), "[[0] * 8 + [1, 1, 2]]");
        assert_eq!(nest(&[7; 12], &[6, 2], &show), "[[7, 7]] * 6");
        assert_eq!(nest(&[], &[3, 0], &show), "[]");
    }
}
