//! Explains why the two cases of a pair give other bits: which values agree, and in what order each adds.

use itertools::{Itertools, chain};

use super::Explainer;
use crate::generate::{Space, pairs};
use crate::model::case::Case;
use crate::model::check::Change;
use crate::model::finding::Neighbourhood;
use crate::model::lines::Lines;
use crate::model::order::Order;
use crate::model::outcome::Verdict;
use crate::model::plan::Holds;
use crate::model::tensor::Miss;
use crate::triage::confirm::Confirmed;
use crate::triage::order;

/// The most values that are all held to each other.
const MAX_VALUES: usize = 9;

impl Explainer<'_> {
    /// The pair in which this case has one value of what is varied, and the other case another.
    fn pair_of(&self, [own, other]: [i64; 2]) -> Vec<Case> {
        let mut like = self.case.versus(other);
        let mut shape = like.shape;
        match like.change() {
            Some(Change::Param(number)) => like.variant.params[number].1 = own,
            Some(Change::Count(dim)) => shape = shape.with(dim, own as u64).unwrap_or(shape),
            _ => shape.wg = own as u64,
        }
        let plain = self.mutator.plain(&like, shape).into_iter();
        let fitted = self.mutator.fitted(&like, shape).into_iter().take(1);
        fitted.chain(plain.take(if self.few_runs { 2 } else { 5 })).collect()
    }

    /// Which values of what the pair varies give the same bits as which.
    fn agreement(&mut self) -> Option<Neighbourhood> {
        let [own, other] = self.case.varied_values()?;
        let usual = pairs::usual_values(self.mutator.target, &Space::default(), &self.case);
        let near = match self.case.change()? {
            Change::Count(_) => vec![own - 1, own + 1, 2 * own, 4 * own, own / 2, own + 2, own + 3],
            _ => Vec::new(),
        };
        let is_legal = |&value: &i64| {
            value >= 0
                && [own, other].iter().any(|&it| {
                    it == value || !self.pair_of([value.max(it), value.min(it)]).is_empty()
                })
        };
        let values = chain!([own, other], near, usual).unique().filter(is_legal).take(MAX_VALUES);
        let values = values.sorted().collect_vec();
        let mut rows = vec![vec![Verdict::Excluded; values.len()]; values.len()];
        for [low, high] in (0..values.len()).array_combinations() {
            let cases = self.pair_of([values[high], values[low]]);
            let results = (self.run)(&cases)?;
            let seen =
                results.iter().map(|it| it.outcome.verdict).max().unwrap_or(Verdict::Excluded);
            let is_own = [values[high], values[low]] == [own.max(other), own.min(other)];
            rows[low][high] = if is_own { Verdict::Varies } else { seen };
            rows[high][low] = rows[low][high];
        }
        let values = values.into_iter().map(|value| value as u64).collect_vec();
        Some(Neighbourhood { sizes: values.clone(), wgs: values, rows })
    }

    /// The line to which a result of a case belongs.
    fn line_of(&self, case: &Case, miss: &Miss, at: u64) -> Option<u64> {
        let plan = self.mutator.target.plan_alone(case, self.mutator.device).ok()?;
        let output =
            plan.outputs.iter().find(|it| it.name == miss.output && it.holds == Holds::Values)?;
        match plan.buffers[output.cells.buffer].layout.filter(|_| output.cells.each) {
            Some(layout) => Some(Lines::new(&layout, &case.input).locate(at, &layout)?.0),
            None => at.checked_div(output.cells.count / case.shape.lines()),
        }
    }

    fn order_of(&mut self, case: &Case, line: u64) -> Order {
        let run = &mut |cases: &[Case]| {
            Some((self.run)(cases)?.into_iter().map(|it| it.outcome).collect())
        };
        order::find(self.mutator, case, line, run)
    }

    /// The orders of the two results that differ, if the function is a sum.
    fn orders(&mut self, miss: &Miss) -> Option<String> {
        let own = self.case.clone();
        let other = if miss.is_within { own.clone() } else { own.other()? };
        let lines =
            [self.line_of(&own, miss, miss.index[0])?, self.line_of(&other, miss, miss.index[1])?];
        let noun = own.shape.form.line_noun();
        let name = |line| {
            if own.shape.lines() > 1 { format!("{noun} {line}") } else { "the input".into() }
        };
        let first = self.order_of(&own, lines[0]);
        let second = self.order_of(&other, lines[1]);
        let are_known = [&first, &second].iter().all(|it| matches!(it, Order::Fixed { .. }));
        let [first, second] = [first, second].map(|order| order.words());
        let there = match miss.is_within {
            true => format!("In the same case {}", name(lines[1])),
            false => format!("But {} it", own.other_text()),
        };
        (are_known && first != second)
            .then(|| format!("Here {} {first}. {there} {second}.", name(lines[0])))
    }

    pub fn explain_pair(&mut self, fault: &Confirmed) -> (Vec<String>, Neighbourhood) {
        let (entry, miss) = (self.case.check.entry().unwrap_or_default(), fault.outcome.miss());
        if self.case.change() == Some(Change::Run) {
            let sentence = "Two launches of the same case give other bits, so it has no fixed order, or it has a race.";
            return (vec![sentence.into()], Neighbourhood::default());
        }
        let headline = match miss.is_some_and(|miss| miss.is_within) {
            true => format!(
                "Two equal slices along `{entry}` give other bits in one launch, so their place matters."
            ),
            false => format!("The same values give other bits {}.", self.case.other_text()),
        };
        let table = self.agreement().unwrap_or_default();
        let orders = miss.and_then(|miss| self.orders(miss));
        (chain!([headline], agreeing(entry, &table), orders).collect(), table)
    }
}

/// The sets of values that agree with each other, as a sentence.
fn agreeing(entry: &str, table: &Neighbourhood) -> Option<String> {
    let mut sets: Vec<Vec<usize>> = Vec::new();
    for (number, row) in table.rows.iter().enumerate() {
        match sets.iter_mut().find(|set| set.iter().all(|&other| row[other] == Verdict::Pass)) {
            Some(set) => set.push(number),
            None => sets.push(vec![number]),
        }
    }
    let sets = sets.iter().filter(|set| set.len() > 1);
    let sets = sets
        .map(|set| set.iter().map(|&number| table.sizes[number]).join(", "))
        .join("; and among ");
    (!sets.is_empty()).then(|| format!("The bits agree among {entry} {sets}."))
}
