//! Says which results of a scan each element fails to reach, or reaches wrongly.

use itertools::Itertools;

use super::lines::{named, wrong};
use super::{Experiment, Explainer};
use crate::generate::plain;
use crate::model::case::{AUTO, Case};
use crate::model::input::{Input, Sequence};
use crate::model::outcome::Outcome;
use crate::model::shape::Shape;

/// Of a scan's line, this many elements are each tried alone.
const MAX_SCANNED: u64 = 1100;
/// A sentence has this many clauses at most.
const MAX_CLAUSES: usize = 2;

/// What goes wrong when one element alone is marked.
#[derive(PartialEq)]
struct Spoiled {
    /// The wrong results, as far as they were listed.
    positions: Vec<u64>,
    /// Whether they are all the results from the first of them to the end of the line.
    is_tail: bool,
    /// Whether there are more than were listed.
    is_cut: bool,
    /// Whether the element is missing from them.
    lacks: bool,
}

impl Explainer<'_> {
    /// In the smallest case a group often has one work-item, and then a carry is one element and
    /// every mistake looks like a shift by one. So a line of several larger groups is tried first.
    pub(super) fn along_scan(&mut self, outcome: &Outcome) -> Option<String> {
        self.reduction().gives.first_includes()?;
        let (line, own) = (outcome.wrong()?.first[0].line, self.case.shape);
        let wider = |wg: u64| {
            let size = (3 * wg.max(4) + 1).max(2 * own.size);
            Shape { size, wg, rows: 1, inner: 1, ..own }
        };
        let wgs =
            if own.wg == AUTO { vec![AUTO] } else { vec![own.wg.max(4), 32, self.first.shape.wg] };
        let fits = |shape: &Shape| {
            shape.size <= MAX_SCANNED
                && !own.form.is_ragged()
                && self.mutator.allows(&self.case, *shape)
        };
        let wide = wgs.into_iter().map(wider).find(fits);
        let said = wide.and_then(|shape| self.scanned(shape, 0, shape.size));
        said.or_else(|| self.scanned(own, line, self.length_of(line)))
    }

    /// Marks each element in turn, and describes the wrong results of one line of `len` elements.
    fn scanned(&mut self, shape: Shape, line: u64, len: u64) -> Option<String> {
        let reduction = self.reduction();
        let with = |values: Input| -> Case { self.with_values(values).with_shape(shape) };
        let blank = with(Sequence::flat(plain::background(&reduction)).into());
        let alone =
            (0..len.min(MAX_SCANNED)).map(|at| with(plain::one_hot(&reduction, at))).collect_vec();
        self.once(blank).filter(Experiment::passes)?;
        let background = reduction.element.scalar.float(plain::background(&reduction));
        let spoiled = |tried: &Experiment| {
            let own = wrong(tried).iter().filter(|it| it.line == line).collect_vec();
            let positions = own.iter().filter_map(|it| it.at).collect_vec();
            let (all, from) = (tried.outcome.wrong()?, *positions.first()?);
            let is_cut = all.count > all.first.len() as u64 && all.first.last()?.line == line;
            let count = if is_cut { all.count / shape.lines() } else { positions.len() as u64 };
            let lacks = f64::from_bits(own[0].actual) == background;
            Some(Spoiled { is_tail: from + count == len, positions, is_cut, lacks })
        };
        let results = (self.run)(&alone)?;
        let spoiled =
            (0..).zip(&results).filter_map(|(at, it)| Some((at, spoiled(it)?))).collect_vec();
        let is_moved =
            spoiled.len() == results.len() && spoiled.iter().all(|(at, it)| it.positions == [*at]);
        let lacks = spoiled.first()?.1.lacks;
        match reduction.gives.first_includes()? {
            _ if !is_moved || len < 2 => {}
            0 => return Some("The scan is moved by one: each result includes its own element, as an inclusive scan's does.".into()),
            _ if lacks => return Some("The scan is moved by one: each result lacks its own element, as an exclusive scan's does.".into()),
            _ => {}
        }
        let runs = spoiled.chunk_by(|a, b| a.1 == b.1).collect_vec();
        let clause = |run: &&[(u64, Spoiled)]| {
            let (Spoiled { positions, is_tail, is_cut, lacks }, last) =
                (&run[0].1, run[run.len() - 1].0);
            let (elements, from) = (named("element", run.iter().map(|it| it.0)), positions[0]);
            let places = match (is_tail, is_cut) {
                (true, _) => format!("from position {from} on"),
                (_, true) => format!("at position {from} and some later ones"),
                _ => format!("at {}", named("position", positions.iter().copied())),
            };
            match lacks {
                true if *is_tail && last < from && positions.len() > run.len().min(31) => {
                    format!("{places} the results lack {elements}, as if a carry were lost")
                }
                true => format!("{places} the results lack {elements}"),
                false => format!("{places} the results count {elements} wrongly"),
            }
        };
        let more = if runs.len() > MAX_CLAUSES { "; and so on" } else { "" };
        Some(format!(
            "With {shape}, {}{more}.",
            runs.iter().take(MAX_CLAUSES).map(clause).join("; ")
        ))
    }
}
