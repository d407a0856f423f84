//! Tells which failures a finding explains, and whether two findings have one cause.

use itertools::Itertools;

use crate::model::case::Case;
use crate::model::device::Device;
use crate::model::element::Element;
use crate::model::finding::{Finding, Scope};
use crate::model::operator::Operator;
use crate::model::outcome::{Outcome, Traits, Verdict};
use crate::model::plan::digest;
use crate::spec::{Target, Values};
use crate::triage::explain::rule::{self, Rule, Sample};

/// Past this size the very smallest case may not be reached in time, so an id holds only its magnitude.
const EXACT_SIZES: u64 = 1 << 13;

/// Failures on one device, type and operator that have these traits and break this rule.
#[derive(Clone, Debug)]
struct Region {
    device: String,
    element: Element,
    op: Operator,
    needs: Traits,
    rule: Option<Rule>,
}

impl Region {
    fn is_about(&self, device: &Device, case: &Case) -> bool {
        self.element == case.variant.element
            && self.op == case.variant.op
            && self.device == device.id
    }

    fn holds(&self, values: &Values) -> bool {
        self.rule.as_ref().is_none_or(|rule| !rule.holds(values))
    }
}

/// A finding, and what is needed to recognise more of its failures.
#[derive(Clone, Debug)]
pub struct Cause {
    pub finding: Finding,
    /// Whether ordinary values show it.
    pub plain: bool,
    rule: Option<Rule>,
    samples: Vec<Sample>,
    regions: Vec<Region>,
    /// Devices, types and operators on which its smallest shape was tried in vain.
    spared: Vec<(String, Element, Operator)>,
}

/// Whether chance or timing decides which cases of a finding fail, so that its shape says little.
fn is_loose(finding: &Finding) -> bool {
    finding.is_intermittent() || !finding.before.is_empty() || finding.verdict() == Verdict::Race
}

impl Cause {
    /// Gives the finding its rule, its first scope, and an id made of what does not depend on the seed.
    pub fn new(
        mut finding: Finding,
        device: &Device,
        plain: bool,
        shrunk: bool,
        rule: Option<Rule>,
        samples: Vec<Sample>,
    ) -> Self {
        let case = finding.test.case().expect("a reduction's finding").clone();
        let needs = if plain { Traits::default() } else { finding.outcome.traits };
        let shape = match case.shape.size {
            _ if !shrunk || is_loose(&finding) => String::new(),
            size @ ..EXACT_SIZES => format!("{size} {} {}", case.shape.wg, needs.bits()),
            size => format!("2^{} {}", (size as f64).log2().round(), needs.bits()),
        };
        let verdict = finding.verdict();
        let id =
            digest([&*finding.target, verdict.into(), finding.outcome.telling_error(), &shape]);
        finding.id = format!("{verdict}-{:08x}", id as u32);
        finding.passes_when = rule.as_ref().map(|rule| rule.text.clone());
        let mut cause =
            Self { finding, plain, rule, samples, regions: Vec::new(), spared: Vec::new() };
        cause.extend(device, &case, needs);
        cause
    }

    /// The cause of a finding that an earlier run stored. Of its samples only the neighbourhood is
    /// left, and that needs the finding's device.
    pub fn stored(finding: Finding, target: &Target, device: Option<&Device>) -> Option<Self> {
        let rule =
            finding.passes_when.as_ref().and_then(|text| Rule::parse(text, &target.param_names()));
        let region = |scope: &Scope| {
            let (element, op) = (scope.element.parse().ok()?, scope.op.parse().ok()?);
            let (device, needs) = (scope.device.clone(), scope.needs);
            Some(Region { device, element, op, needs, rule: rule.clone() })
        };
        let regions = finding.scopes.iter().filter_map(region).collect();
        let (near, case) = (&finding.neighbourhood, finding.test.case()?);
        let cells = near.sizes.iter().cartesian_product(&near.wgs).zip(near.rows.iter().flatten());
        let sample = |((&size, &wg), &verdict): ((&u64, &u64), &Verdict)| {
            let groups = target.groups(&case.variant, size, wg.max(1), device?);
            let (offset, params) = (case.offset, case.variant.params.clone());
            let failed = verdict == finding.verdict();
            let sample = Sample { size, wg, groups, offset, params, failed };
            (failed || verdict == Verdict::Pass).then_some(sample)
        };
        let samples = cells.filter_map(sample).collect();
        let plain = finding.scopes.first().is_none_or(|scope| scope.needs.is_plain());
        Some(Self { finding, plain, rule, samples, regions, spared: Vec::new() })
    }

    /// The smallest case that fails.
    pub fn case(&self) -> &Case {
        self.finding.test.case().expect("a reduction's finding")
    }

    /// Adds a device, type and operator on which the fault shows.
    pub fn extend(&mut self, device: &Device, case: &Case, needs: Traits) {
        let (element, op) = (case.variant.element, case.variant.op);
        self.add(Region { device: device.id.clone(), element, op, needs, rule: self.rule.clone() });
    }

    fn add(&mut self, region: Region) {
        let Region { device, element, op, needs, .. } = region.clone();
        let scope = Scope { device, element: element.to_string(), op: op.to_string(), needs };
        let same = |other: &&mut Scope| {
            (&other.device, &other.element, &other.op) == (&scope.device, &scope.element, &scope.op)
        };
        match self.finding.scopes.iter_mut().find(same) {
            Some(known) => known.needs = known.needs.shared_with(needs),
            None => self.finding.scopes.push(scope),
        }
        self.regions.push(region);
    }

    pub fn spare(&mut self, device: &Device, case: &Case) {
        self.spared.push((device.id.clone(), case.variant.element, case.variant.op));
    }

    pub fn explains(
        &self,
        target: &Target,
        device: &Device,
        case: &Case,
        outcome: &Outcome,
    ) -> bool {
        // A write out of place spoils some results without touching a guard.
        let follows = self.finding.verdict() == Verdict::Overrun
            && outcome.verdict == Verdict::Mismatch
            && self.rule.is_some();
        (follows || outcome.fails_like(&self.finding.outcome))
            && self.regions.iter().any(|region| {
                region.is_about(device, case)
                    && outcome.traits.contains(region.needs)
                    && region.holds(&target.values(case, device))
            })
    }

    /// Whether this fault spoils a shape whatever the input, so that experiments should keep off it.
    pub fn claims(&self, target: &Target, device: &Device, case: &Case, studied: &Outcome) -> bool {
        let spoils = self.finding.outcome.is_fatal() || self.finding.outcome.fails_like(studied);
        let claims = |region: &Region| {
            region.is_about(device, case)
                && region.needs.is_plain()
                && region.rule.is_some()
                && region.holds(&target.values(case, device))
        };
        spoils && self.regions.iter().any(claims)
    }

    /// Whether a failure on a device, type or operator that is new to this fault might be it.
    pub fn may_extend(
        &self,
        target: &Target,
        device: &Device,
        case: &Case,
        outcome: &Outcome,
    ) -> bool {
        outcome.fails_like(&self.finding.outcome)
            && !self.regions.iter().any(|region| region.is_about(device, case))
            && !self.spared.contains(&(device.id.clone(), case.variant.element, case.variant.op))
            && self.rule.as_ref().is_none_or(|rule| !rule.holds(&target.values(case, device)))
    }

    /// Whether its smallest shape says too little, or costs too much, to be tried on other types.
    pub fn is_hard_to_try(&self) -> bool {
        is_loose(&self.finding) || self.finding.outcome.is_fatal()
    }

    /// Whether `other`, which this did not explain, is the same fault after all.
    pub fn is_one_with(&self, other: &Self) -> bool {
        let (a, b) = (&self.finding, &other.finding);
        let tight = |cause: &Self| {
            cause.rule.as_ref().is_some_and(|rule| {
                rule::precision(&cause.samples.iter().collect_vec(), rule) > 0.9
            })
        };
        let [needs, others] = [a, b].map(|finding| finding.outcome.traits);
        match (self.plain, other.plain, &self.rule, &other.rule) {
            _ if a.id == b.id => true,
            _ if !a.outcome.fails_like(&b.outcome) => false,
            _ if is_loose(a) || is_loose(b) => is_loose(a) || !tight(self),
            (false, false, ..) => {
                needs.is_plain() || others.is_plain() || !needs.shared_with(others).is_plain()
            }
            // A wrong identity is the answer both for no elements and for elements that it beats.
            (true, false, ..) | (false, true, ..) => {
                let made_up = |finding: &Finding| {
                    finding
                        .outcome
                        .actual
                        .as_ref()
                        .map(|answer| answer.scalar.float(answer.lanes[0]))
                };
                self.case().shape.size.min(other.case().shape.size) == 0 && made_up(a) == made_up(b)
            }
            (.., Some(rule), Some(another)) => {
                rule == another
                    || !rule::are_two(
                        &self.samples.iter().chain(&other.samples).collect_vec(),
                        [rule, another],
                    )
            }
            (.., Some(_), None) => !tight(self),
            (.., None, another) => {
                another.is_none() || self.case().variant.op == other.case().variant.op
            }
        }
    }

    /// Takes in another sighting of the same fault; its rule must hold as well.
    pub fn absorb(&mut self, other: Self, params: &[String]) {
        self.samples.extend(other.samples);
        self.rule = match (self.rule.take(), other.rule) {
            // A fault that shows by chance has just broken a rule that it had passed by chance.
            (Some(rule), Some(another)) if rule != another && is_loose(&self.finding) => None,
            (Some(rule), Some(another)) => {
                let implies = |a: &Rule, b: &Rule| {
                    self.samples.iter().all(|sample| !a.admits(sample) || b.admits(sample))
                };
                let bracket = |rule: &Rule| {
                    if rule.text.contains(" or ") {
                        format!("({})", rule.text)
                    } else {
                        rule.text.clone()
                    }
                };
                match (implies(&rule, &another), implies(&another, &rule)) {
                    (true, _) => Some(rule),
                    (_, true) => Some(another),
                    _ => Rule::parse(
                        &format!("{} and {}", bracket(&rule), bracket(&another)),
                        params,
                    ),
                }
            }
            _ => None,
        };
        self.finding.passes_when = self.rule.as_ref().map(|rule| rule.text.clone());
        other.regions.into_iter().for_each(|region| self.add(region));
    }
}
