//! Says which lines are wrong and what they hold instead.

use itertools::{Itertools, iproduct};

use super::elements::{PRESET, list, number};
use super::{Experiment, Explainer};
use crate::generate::plain;
use crate::model::case::Case;
use crate::model::input::{Input, Sequence};
use crate::model::lines::{Lines, WrongResult, WrongResults};
use crate::model::operator::{Gives, Reduction};
use crate::model::outcome::Outcome;
use crate::oracle;

/// Of this many lines, this many elements are each tried alone, to see which results they reach.
const MAX_LINES: u64 = 24;
const MAX_POSITIONS: u64 = 8;

/// Numbers of distinct lines to cycle through. They are primes that every type can count to.
const TURNS: [u64; 5] = [97, 101, 103, 107, 109];

pub(super) fn wrong(tried: &Experiment) -> &[WrongResult] {
    tried.outcome.wrong().filter(|_| tried.shows).map_or(&[], |wrong| &wrong.first)
}

/// `line 3` or `lines 0 to 7`.
pub(super) fn named(noun: &str, numbers: impl Iterator<Item = u64>) -> String {
    let numbers = numbers.sorted().dedup().collect_vec();
    format!("{noun}{} {}", if numbers.len() == 1 { "" } else { "s" }, list(&numbers))
}

impl Explainer<'_> {
    pub(super) fn reduction(&self) -> Reduction {
        self.mutator.target.reduction(&self.case.variant)
    }

    pub(super) fn noun(&self) -> &'static str {
        self.case.shape.form.line_noun()
    }

    pub(super) fn length_of(&self, line: u64) -> u64 {
        let lines = Lines::new(&self.case.shape, &self.case.input);
        lines.sets[lines.set_of(line)].len
    }

    /// The case with these values, and its own segments.
    pub(super) fn with_values(&self, values: Input) -> Case {
        self.case.with_input(Input { cuts: self.case.input.cuts.clone(), ..values })
    }

    /// Which results are wrong, as far as they were listed.
    fn places(&self, wrong: &WrongResults) -> String {
        let lines = named(self.noun(), wrong.first.iter().map(|it| it.line));
        let unit = if self.reduction().gives == Gives::All { "cell" } else { "position" };
        let within = match wrong.first[0].at {
            Some(_) => format!("{} of ", named(unit, wrong.first.iter().filter_map(|it| it.at))),
            None => String::new(),
        };
        let bounds = match wrong.first.iter().map(|it| it.line).all_equal_value() {
            Ok(line) if self.case.shape.form.is_ragged() => {
                let cells =
                    Lines::new(&self.case.shape, &self.case.input).line(line, &self.case.shape);
                format!(" (offsets {} and {})", cells.at, cells.at + cells.len)
            }
            _ => String::new(),
        };
        let more = wrong.count - wrong.first.len() as u64;
        format!(
            "{within}{lines}{bounds}{}",
            if more > 0 { format!(", and {more} more") } else { "".into() }
        )
    }

    /// The sentence for results that were never written, if that is all that is wrong.
    pub(super) fn unwritten(&self, outcome: &Outcome) -> Option<String> {
        let wrong = outcome.wrong().filter(|wrong| wrong.first.iter().all(|it| it.unwritten))?;
        let empty = wrong.first.iter().all(|it| self.length_of(it.line) == 0);
        let remark = match empty {
            true => format!(" An empty {} has the identity as its result.", self.noun()),
            false if wrong.count == wrong.of => format!(" {PRESET}"),
            false => String::new(),
        };
        Some(format!("Nothing was written for {}.{remark}", self.places(wrong)))
    }

    /// Says how often the starting value is counted, if not once.
    pub(super) fn starting_value(&mut self) -> Option<String> {
        let reduction = self.reduction();
        self.case.input.start.filter(|_| reduction.starts)?;
        self.once(self.case.with_input(Input { start: None, ..self.case.input.clone() }))
            .filter(Experiment::passes)?;
        let start = Some(plain::tag(&reduction, 0));
        let alone = self.with_values(Input { start, ..Sequence::flat(reduction.neutral()).into() });
        let outcome = self.once(alone).filter(|tried| tried.shows)?.outcome;
        let (expected, actual) = (number(&outcome.expected)?, number(&outcome.actual)?);
        let fate = match actual / expected {
            _ if actual == reduction.acc.scalar.float(reduction.identity()) => "left out".into(),
            times if reduction.op.adds() && times.fract() == 0.0 => {
                format!("counted {times} times")
            }
            _ => "counted wrongly".into(),
        };
        Some(format!("The starting value is {fate}; each result must include it once."))
    }

    /// Marks one element at a time, and says which of them reach the result of another line.
    pub(super) fn across_lines(&mut self) -> Option<String> {
        let (reduction, noun) = (self.reduction(), self.noun());
        let lines = self.case.shape.lines();
        let blank = Sequence::flat(plain::background(&reduction));
        let sources = iproduct!(0..lines.min(MAX_LINES), 0..MAX_POSITIONS);
        let sources = sources.filter(|&(line, at)| at < self.length_of(line)).collect_vec();
        let alone = |&(line, at): &(u64, u64)| {
            let mut patterns = vec![vec![blank.clone()]; lines.min(MAX_LINES + 1) as usize];
            patterns[line as usize] = plain::one_hot(&reduction, at).streams.to_vec();
            self.with_values(Input::of_patterns(&patterns))
        };
        let cases = sources.iter().map(alone).collect_vec();
        self.once(self.with_values(blank.into())).filter(Experiment::passes)?;
        let results = (self.run)(&cases)?;
        // Later lines repeat these patterns, so a wrong result there may be the line's own mistake.
        let reached = sources.iter().zip(&results).flat_map(|(&(line, at), tried)| {
            let stays = wrong(tried).iter().all(|it| it.line != line);
            let others = wrong(tried).iter().map(|it| it.line).dedup();
            others
                .filter(move |&to| to != line && to <= MAX_LINES)
                .map(move |to| ((line, to), (at, stays)))
        });
        let clause = |((from, to), elements): ((u64, u64), Vec<(u64, bool)>)| {
            let whole = elements.len() as u64 == self.length_of(from).min(MAX_POSITIONS);
            match elements.iter().all(|element| element.1) {
                true if whole && to == from + 1 => {
                    format!("{noun} {to} has the previous {noun} added in")
                }
                true if whole => format!("{noun} {to} has {noun} {from} added in"),
                false if whole => format!("{noun} {to} holds the result of {noun} {from}"),
                _ => {
                    let elements = named("element", elements.iter().map(|element| element.0));
                    format!("{noun} {to} takes in {elements} of {noun} {from}")
                }
            }
        };
        let clauses = reached.into_group_map().into_iter().sorted().map(clause).collect_vec();
        let more = if clauses.len() > 3 { "; and so on" } else { "" };
        (!clauses.is_empty()).then(|| {
            format!("With {}, {}{more}.", self.case.shape, clauses.iter().take(3).format("; "))
        })
    }

    /// Finds which of very many lines a wrong result comes from. Each run makes the results repeat
    /// with another prime period, and so gives the remainder of that line's number by the prime.
    pub(super) fn far_line(&mut self, outcome: &Outcome) -> Option<String> {
        let (reduction, shape, noun) = (self.reduction(), self.case.shape, self.noun());
        let (line, len) = (outcome.wrong()?.first[0].line, shape.line_length());
        if !(MAX_LINES..1 << 26).contains(&shape.lines())
            || len == 0
            || shape.form.is_ragged()
            || reduction.gives != Gives::Total
        {
            return None;
        }
        // For each line that it may be, whether it would be added in.
        let mut suspects: Option<Vec<(u64, bool)>> = None;
        for turns in TURNS {
            let case =
                self.with_values(plain::tagged(&reduction, &vec![len - 1; turns as usize], len));
            let totals = oracle::expect(&reduction, &case.input, &shape).ok()?.totals;
            let tried = self.once(case)?;
            let got = wrong(&tried).iter().find(|it| it.line == line)?;
            let (own, actual) = (f64::from_bits(got.expected), f64::from_bits(got.actual));
            let fits = |&(other, added): &(u64, bool)| {
                let total = totals[(other % turns) as usize].as_ref();
                let total = total.and_then(|total| number(&Some(total.answer(&reduction))));
                total.is_some_and(|total| actual == total + if added { own } else { 0.0 })
            };
            let first = || {
                let ways = [false].into_iter().chain(reduction.op.adds().then_some(true));
                let fitting = iproduct!(0..turns.min(shape.lines()), ways).filter(fits);
                fitting
                    .flat_map(|(other, added)| {
                        (other..shape.lines()).step_by(turns as usize).map(move |it| (it, added))
                    })
                    .collect()
            };
            let left: Vec<_> =
                suspects.take().map_or_else(first, |all| all.into_iter().filter(fits).collect());
            // A line is named only after one run more than it takes to single it out, which could refute it.
            let certain =
                TURNS.iter().take_while(|&&it| it < turns).product::<u64>() >= shape.lines();
            match left[..] {
                [] => return None,
                [(other, true)] if certain => {
                    return Some(format!(
                        "With {shape}, {noun} {line} has {noun} {other} added in."
                    ));
                }
                [(other, false)] if certain => {
                    return Some(format!(
                        "With {shape}, {noun} {line} holds the result of {noun} {other}."
                    ));
                }
                _ => suspects = Some(left),
            }
        }
        None
    }

    /// What the wrong results hold, as far as the case itself shows.
    pub(super) fn contents(&self, outcome: &Outcome) -> Option<String> {
        let (wrong, reduction, case) = (outcome.wrong()?, self.reduction(), &self.case);
        let expectation = oracle::expect(&reduction, &case.input, &case.shape).ok()?;
        let total = |line: u64| {
            let total = expectation.totals[expectation.lines.set_of(line)].as_ref()?;
            number(&Some(total.answer(&reduction)))
        };
        let all = |test: &dyn Fn(u64, f64, f64) -> bool| {
            let holds = |it: &WrongResult| {
                test(it.line, f64::from_bits(it.expected), f64::from_bits(it.actual))
            };
            reduction.gives.first_includes().is_none() && wrong.first.iter().all(holds)
        };
        let others = || expectation.lines.sets.iter().filter_map(|set| total(set.first));
        let (noun, lines) = (self.noun(), wrong.first.iter().map(|it| it.line).dedup().count());
        let width = wrong.of / case.shape.lines();
        let what = if reduction.op.is_arg()
            && all(&|line, _, at| at < 0.0 || at >= self.length_of(line) as f64)
        {
            format!("hold a position outside the {noun}")
        } else if all(&|line, own, actual| {
            line > 0 && total(line - 1).is_some_and(|it| own + it == actual)
        }) && reduction.op.adds()
        {
            format!("have the previous {noun} added in")
        } else if all(&|_, _, actual| actual != 0.0 && others().contains(&actual)) {
            format!("hold another {noun}'s result")
        } else if reduction.gives == Gives::All && (wrong.first.len() as u64) < width * lines as u64
        {
            format!("do not hold the total, though the {noun}'s other cells do")
        } else {
            return (wrong.of > 1)
                .then(|| format!("The wrong results are those of {}.", self.places(wrong)));
        };
        Some(format!("The wrong results, of {}, {what}.", self.places(wrong)))
    }
}
