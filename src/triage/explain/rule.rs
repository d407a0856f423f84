//! Finds the simplest condition on a case's shape under which no sample failed.

use itertools::Itertools;

use super::conditions::conditions;
use crate::model::case::{Case, Params};
use crate::model::device::Device;
use crate::model::shape::Shape;
use crate::spec::{Expr, Names, Op, Target, Values, Var};

/// A shape that was tried with several inputs.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub shape: Shape,
    pub groups: u64,
    pub offset: u64,
    pub params: Params,
    pub failed: bool,
    /// Whether it was judged within a tolerance, which can hide a small error in a long line.
    pub inexact: bool,
    /// The variables that mean nothing for its target, since foldfuzz does not see a library's launches.
    pub unknown: &'static [Var],
}

impl Sample {
    pub fn new(target: &Target, device: &Device, case: &Case, failed: bool) -> Self {
        let Values { shape, groups, offset, params, .. } = target.values(case, device);
        Self {
            shape,
            groups,
            offset,
            params: params.into(),
            failed,
            inexact: case.variant.op.is_fused(),
            unknown: match (target.is_library(), target.only_auto()) {
                (_, true) => &[Var::Groups, Var::WG],
                (true, _) => &[Var::Groups],
                _ => &[],
            },
        }
    }

    fn values(&self) -> Values<'_> {
        let Self { ref shape, groups, offset, ref params, .. } = *self;
        Values { groups, offset, params, ..Values::of(shape) }
    }
}

/// A condition in the language of `require`.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub text: String,
    expr: Expr,
}

impl Rule {
    /// Reads a rule for cases with these parameters and the dimensions of this shape.
    pub fn parse(text: &str, params: &[String], like: &Shape) -> Option<Self> {
        let names = Names { dims: like.named.names(), ..Names::of_params(params) };
        Some(Self { text: text.into(), expr: Expr::parse(text, names).ok()? })
    }

    pub fn holds(&self, values: &Values) -> bool {
        self.expr.holds(values)
    }

    pub fn admits(&self, sample: &Sample) -> bool {
        self.holds(&sample.values())
    }

    /// The numbers in it; a wrong bound shows next to them.
    pub fn numbers(&self) -> Vec<u64> {
        let number =
            |leaf: &&Expr| if let Expr::Number(it) = leaf { Some(*it as u64) } else { None };
        self.expr.leaves().iter().filter_map(number).collect()
    }

    /// The rule that demands both, which is one of them if the samples show that to be enough. There
    /// is none of more than two conditions, which nobody could read.
    pub fn and(self, other: Self, samples: &[Sample], params: &[String]) -> Option<Self> {
        let implies = |a: &Self, b: &Self| samples.iter().all(|it| !a.admits(it) || b.admits(it));
        match (implies(&self, &other), implies(&other, &self)) {
            (true, _) => Some(self),
            (_, true) => Some(other),
            _ if count(&self.expr) + count(&other.expr) == 2 => Self::parse(
                &format!("{} and {}", self.text, other.text),
                params,
                &samples.first()?.shape,
            ),
            _ => None,
        }
    }
}

/// How many conditions an expression joins.
fn count(expr: &Expr) -> usize {
    match expr {
        Expr::Binary(Op::And | Op::Or, operands) => operands.iter().map(count).sum(),
        _ => 1,
    }
}

/// A second condition is added only if it admits this further share of the passing samples.
const WORTHWHILE: f64 = 0.15;

fn parse(text: &str, like: &Sample) -> Option<Rule> {
    Rule::parse(text, &like.params.iter().map(|param| param.0.into()).collect_vec(), &like.shape)
}

fn rules(failing: &[&Sample]) -> impl Iterator<Item = Rule> {
    let values = failing.iter().map(|sample| sample.values()).collect_vec();
    let has_meaning = |rule: &Rule| !failing[0].unknown.iter().any(|&var| rule.expr.uses(var));
    conditions(&values)
        .into_iter()
        .filter_map(|text| parse(&text, failing.first()?))
        .filter(has_meaning)
}

/// The longest line whose passing counts as evidence. A tolerance grows with the line, so in lines
/// longer than any that failed, the fault may be there and merely hidden.
pub fn longest_telling(samples: &[Sample]) -> u64 {
    let failing = samples.iter().filter(|sample| sample.failed && sample.inexact);
    failing.map(|sample| sample.shape.size).max().filter(|&size| size > 32).unwrap_or(u64::MAX)
}

/// The rule that no failing sample meets and that the most passing ones do, and how many those are.
pub fn fit(samples: &[&Sample]) -> Option<(Rule, usize)> {
    let (failing, passing): (Vec<&Sample>, Vec<&Sample>) =
        samples.iter().partition(|sample| sample.failed);
    let is_sound = |rule: &Rule| !failing.iter().any(|sample| rule.admits(sample));
    let sound = rules(&failing).filter(is_sound).collect_vec();
    let admitted = |rule: &Rule| passing.iter().map(|sample| rule.admits(sample)).collect_vec();
    let admitted = sound.iter().map(admitted).collect_vec();
    let best = |length: usize| {
        let cleared = |choice: &[usize]| {
            (0..passing.len()).filter(|&at| choice.iter().any(|&rule| admitted[rule][at])).count()
        };
        let choices = (0..sound.len()).combinations(length);
        let choices = choices.map(|choice| (cleared(&choice), choice)).collect_vec();
        let most = choices.iter().map(|choice| choice.0).max()?;
        // A familiar condition is preferred to one that admits a few more samples by chance.
        choices.into_iter().find(|choice| choice.0 >= 3 && choice.0 * 100 >= most * 99)
    };
    let one = best(1)?;
    let worthwhile = |two: &(usize, Vec<usize>)| {
        two.0 as f64 >= one.0 as f64 + WORTHWHILE * passing.len() as f64
    };
    let conditions =
        |two: &(usize, Vec<usize>)| two.1.iter().map(|&at| count(&sound[at].expr)).sum::<usize>();
    let (cleared, chosen) =
        best(2).filter(|two| worthwhile(two) && conditions(two) <= 3).unwrap_or(one);
    let text = chosen.iter().map(|&number| &sound[number].text).join(" or ");
    Some((parse(&text, failing[0])?, cleared))
}

/// Whether two rules together admit so many more passing samples than any one rule that there must be two causes.
pub fn are_two(samples: &[&Sample], rules: [&Rule; 2]) -> bool {
    let passing = samples.iter().filter(|sample| !sample.failed);
    let both = passing.filter(|sample| rules.iter().all(|rule| rule.admits(sample))).count();
    both > fit(samples).map_or(0, |fit| fit.1) * 5 / 4 + 10
}

/// The share of the samples outside a rule that fail.
pub fn precision(samples: &[&Sample], rule: &Rule) -> f64 {
    let outside = samples.iter().filter(|sample| !rule.admits(sample)).collect_vec();
    outside.iter().filter(|sample| sample.failed).count() as f64 / outside.len().max(1) as f64
}

/// The rule for the fault of the first sample, when others may fail for a second cause.
pub fn fit_first(samples: &[&Sample]) -> Option<Rule> {
    let first = *samples.first()?;
    let failing = samples.iter().copied().filter(|sample| sample.failed).collect_vec();
    let score = |rule: &Rule| {
        let admitted = samples.iter().filter(|sample| rule.admits(sample));
        admitted.map(|sample| if sample.failed { -2 } else { 1 }).sum::<i64>()
    };
    let candidates = rules(&failing).filter(|rule| !rule.admits(first));
    let mut likeliest = candidates.sorted_by_cached_key(|rule| -score(rule)).take(4);
    let separate = likeliest.find(|rule| {
        let inside = samples.iter().copied().filter(|sample| rule.admits(sample)).collect_vec();
        precision(samples, rule) > 0.7
            && fit(&inside).is_some_and(|(other, _)| {
                precision(&inside, &other) > 0.7 && are_two(samples, [rule, &other])
            })
    });
    separate.or_else(|| Some(fit(samples)?.0))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generate::{Mutator, seeded, shapes};
    use crate::triage::tests::{case, mutator};

    fn rule(seed: (u64, u64), fails: impl Fn(u64, u64) -> bool) -> Option<String> {
        let mut rng = seeded([1]);
        let drawn = (0..2000).map(|_| {
            let wg = shapes::wg(&mut rng, 1024, &[]);
            (shapes::size(&mut rng, wg, wg, (0, 1 << 13), &[]), wg)
        });
        let Mutator { target, device, .. } = mutator();
        let sample =
            |(size, wg)| Sample::new(target, device, &case(size, wg, "all 1"), fails(size, wg));
        let samples = [seed].into_iter().chain(drawn).map(sample).collect_vec();
        fit_first(&samples.iter().collect_vec()).map(|rule| rule.text)
    }

    #[test]
    fn the_familiar_rules_are_found_in_their_familiar_words() {
        assert_eq!(rule((3, 3), |size, wg| !wg.is_power_of_two() && size > 2).unwrap(), "pow2(wg)");
        assert_eq!(rule((1, 1), |size, _| size % 4 != 0).unwrap(), "size % 4 == 0");
        assert_eq!(rule((1, 241), |_, wg| wg > 240).unwrap(), "wg <= 240");
        let partial_warp = |_, wg| wg > 32 && wg % 32 != 0;
        assert_eq!(rule((33, 33), partial_warp).unwrap(), "wg <= 32 or wg % 32 == 0");
        let padded = |size, wg| size == 0 || size % wg != 0;
        assert_eq!(rule((0, 1), padded).unwrap(), "size > 0 and size % wg == 0");
        assert_eq!(rule((1, 1), |_, _| true), None);
    }

    #[test]
    fn two_rules_are_joined_only_while_they_stay_readable() {
        let Mutator { target, device, .. } = mutator();
        let samples = [(4, 3), (3, 4), (3, 64)]
            .map(|(size, wg)| Sample::new(target, device, &case(size, wg, "all 1"), true));
        let both = |a, b| {
            Rule::parse(a, &[], &samples[0].shape)?
                .and(Rule::parse(b, &[], &samples[0].shape)?, &samples, &[])
                .map(|rule| rule.text)
        };
        assert_eq!(both("pow2(wg)", "size % 4 == 0").unwrap(), "pow2(wg) and size % 4 == 0");
        assert_eq!(both("wg > 32 or wg == 4", "size % 4 == 0"), None);
    }

    #[test]
    fn a_second_cause_does_not_spoil_the_rule_of_the_first() {
        let both = |size, wg: u64| !wg.is_power_of_two() || size > 5000;
        assert_eq!(rule((3, 3), both).unwrap(), "pow2(wg)");
    }
}
