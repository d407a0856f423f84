//! Tells which failures a finding explains, and whether two findings have one cause.

use itertools::Itertools;

use super::explain::rule::{self, Rule, Sample};
use super::explain::{Survey, number};
use crate::model::case::Case;
use crate::model::check::{Entry, RUN};
use crate::model::device::Device;
use crate::model::element::Element;
use crate::model::finding::{Blame, Finding, Scope};
use crate::model::operator::Operator;
use crate::model::outcome::{Outcome, Traits, Verdict};
use crate::model::plan::digest;
use crate::model::shape::Shape;
use crate::spec::Target;

/// Past this size, shrinking may not reach the very smallest case in time. An id then holds only
/// the size's magnitude, so that it stays the same.
const EXACT_SIZES: u64 = 1 << 13;

/// A device's id, a type and an operator.
type Site = (String, Element, Operator);

fn site(device: &Device, case: &Case) -> Site {
    (device.id.clone(), case.variant.element, case.variant.op)
}

/// Failures on one device, type and operator that have these traits and break this rule.
#[derive(Clone, Debug)]
struct Region {
    site: Site,
    needs: Traits,
    rule: Option<Rule>,
}

impl Region {
    fn covers(&self, target: &Target, device: &Device, case: &Case) -> bool {
        self.site == site(device, case) && breaks(&self.rule, target, device, case)
    }
}

/// Whether a case lies outside a rule, as every case does if there is none.
fn breaks(rule: &Option<Rule>, target: &Target, device: &Device, case: &Case) -> bool {
    rule.as_ref().is_none_or(|rule| !rule.holds(&target.values(case, device)))
}

/// A finding, and what is needed to recognise more of its failures.
#[derive(Clone, Debug)]
pub struct Cause {
    pub finding: Finding,
    /// Whether ordinary values show it.
    pub plain: bool,
    /// The first sentence of its explanation, leaving out those that compare runtimes.
    pub(super) account: Option<String>,
    rule: Option<Rule>,
    samples: Vec<Sample>,
    regions: Vec<Region>,
    /// Devices, types and operators on which its smallest shape passed.
    unaffected: Vec<Site>,
}

/// Whether chance or timing decides which cases of a finding fail, so that its shape says little.
pub fn is_nondeterministic(finding: &Finding) -> bool {
    finding.is_intermittent()
        || !finding.before.is_empty()
        || finding.verdict() == Verdict::Race
        || varied(finding) == Some(RUN)
}

/// The entry of `invariant` that a finding breaks.
fn varied(finding: &Finding) -> Option<Entry> {
    finding.test.case()?.check.entry().filter(|_| finding.verdict() == Verdict::Varies)
}

/// An id made of what does not depend on the seed, for a finding that holds its smallest case.
pub(super) fn id_of(finding: &Finding, plain: bool, shrunk: bool) -> String {
    let case = finding.test.case().expect("a reduction's finding");
    let needs = if plain { Traits::default() } else { finding.outcome.traits };
    let Shape { size, wg, .. } = case.shape;
    let others =
        case.shape.dims().skip(2).map(|dim| format!(" {dim} {}", case.shape.get(dim))).join("");
    let shape = match case.shape.bulk() {
        _ if !shrunk || is_nondeterministic(finding) => String::new(),
        ..EXACT_SIZES => format!("{size} {wg} {}{others}", needs.bits()),
        bulk => format!("2^{} {}", (bulk as f64).log2().round(), needs.bits()),
    };
    let shape = case.variant.kernel.as_ref().filter(|_| shrunk).map_or(shape, |it| it.text.clone());
    let verdict = finding.verdict();
    let error = varied(finding).unwrap_or(finding.outcome.telling_error());
    let id = digest([&*finding.target, verdict.into(), error, &shape]);
    format!("{verdict}-{:08x}", id as u32)
}

impl Cause {
    /// Gives the finding its rule, its first scope and its id. Without shrinking there is no survey
    /// of shapes.
    pub fn new(mut finding: Finding, device: &Device, plain: bool, survey: Option<Survey>) -> Self {
        let (shrunk, (samples, rule)) = (survey.is_some(), survey.unwrap_or_default());
        let case = finding.test.case().expect("a reduction's finding").clone();
        let needs = if plain { Traits::default() } else { finding.outcome.traits };
        finding.id = id_of(&finding, plain, shrunk);
        finding.passes_when = rule.as_ref().map(|rule| rule.text.clone());
        let mut cause = Self {
            finding,
            plain,
            account: None,
            rule,
            samples,
            regions: Vec::new(),
            unaffected: Vec::new(),
        };
        cause.extend(device, &case, needs);
        cause
    }

    /// The cause of a finding that an earlier run stored. Only the verdicts around its smallest
    /// case were stored, and making cases of them needs the finding's device.
    pub fn stored(finding: Finding, target: &Target, device: Option<&Device>) -> Option<Self> {
        let rule = finding
            .passes_when
            .as_ref()
            .and_then(|text| Rule::parse(text, &target.param_names(), &target.shape(0, 1)));
        let region = |scope: &Scope| {
            let site = (scope.device.clone(), scope.element.parse().ok()?, scope.op.parse().ok()?);
            Some(Region { site, needs: scope.needs, rule: rule.clone() })
        };
        let regions = finding.scopes.iter().filter_map(region).collect();
        let (near, case) = (&finding.neighbourhood, finding.test.case()?);
        let cells = near.sizes.iter().cartesian_product(&near.wgs).zip(near.rows.iter().flatten());
        let sample = |((&size, &wg), &verdict): ((&u64, &u64), &Verdict)| {
            let failed = verdict == finding.verdict();
            let sample = Sample::new(target, device?, &case.resized(size, wg), failed);
            (failed || verdict == Verdict::Pass).then_some(sample)
        };
        let samples = cells.filter(|_| varied(&finding).is_none()).filter_map(sample).collect();
        let plain = finding.scopes.first().is_none_or(|scope| scope.needs.is_plain());
        let account = finding
            .explanation
            .first()
            .filter(|_| finding.explanation.len() > 1 && finding.blame != Blame::Runtime)
            .cloned();
        Some(Self { finding, plain, account, rule, samples, regions, unaffected: Vec::new() })
    }

    /// The smallest case that fails.
    pub fn case(&self) -> &Case {
        self.finding.test.case().expect("a reduction's finding")
    }

    /// Adds a device, type and operator on which the fault shows.
    pub fn extend(&mut self, device: &Device, case: &Case, needs: Traits) {
        self.add(Region { site: site(device, case), needs, rule: self.rule.clone() });
    }

    fn add(&mut self, region: Region) {
        let Region { site: (device, element, op), needs, .. } = region.clone();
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

    pub fn mark_unaffected(&mut self, device: &Device, case: &Case) {
        self.unaffected.push(site(device, case));
    }

    /// Whether the fault could show in a case's pair. One from run to run shows in any.
    fn bears_on(&self, case: &Case) -> bool {
        varied(&self.finding).is_none_or(|own| own == RUN || Some(own) == case.check.entry())
    }

    pub fn explains(&self, target: &Target, device: &Device, case: &Case, seen: &Outcome) -> bool {
        if let Some((kernel, shrunk)) =
            case.variant.kernel.as_ref().zip(self.case().variant.kernel.as_ref())
        {
            // Shrinking prefers the target's first type, so a smallest case of another type needs
            // that type.
            let element = self.case().variant.element;
            let fits = [target.reductions()[0].element, case.variant.element].contains(&element);
            return fits
                && self.finding.device == device.id
                && seen.fails_like(&self.finding.outcome)
                && kernel.includes(shrunk);
        }
        // A stray write may give a mismatch in one case and hit a guard in another.
        let follows = self.finding.verdict() == Verdict::Overrun
            && seen.verdict == Verdict::Mismatch
            && self.rule.is_some();
        let covers =
            |it: &Region| seen.traits.contains(it.needs) && it.covers(target, device, case);
        (follows || seen.fails_like(&self.finding.outcome))
            && self.bears_on(case)
            && self.regions.iter().any(covers)
    }

    /// Whether this fault makes a shape fail for every input, so that experiments on other faults
    /// should avoid it.
    pub fn spoils(&self, target: &Target, device: &Device, case: &Case, studied: &Outcome) -> bool {
        let own = &self.finding.outcome;
        let mut certain = self.regions.iter().filter(|it| it.needs.is_plain() && it.rule.is_some());
        (own.is_fatal() || own.fails_like(studied))
            && self.bears_on(case)
            && certain.any(|it| it.covers(target, device, case))
    }

    /// Whether a failure might be this fault, on a device, type or operator where that has not been
    /// seen yet.
    pub fn may_be(&self, target: &Target, device: &Device, case: &Case, seen: &Outcome) -> bool {
        let mut tried = self.regions.iter().map(|region| &region.site).chain(&self.unaffected);
        seen.fails_like(&self.finding.outcome)
            && !target.generates()
            && self.bears_on(case)
            && !tried.contains(&site(device, case))
            && breaks(&self.rule, target, device, case)
    }

    /// Whether its smallest shape says too little, or costs too much, to be tried on other types.
    pub fn is_hard_to_try(&self) -> bool {
        is_nondeterministic(&self.finding) || self.finding.outcome.is_fatal()
    }

    /// Whether `other`, a failure that this finding did not explain, has the same cause after all.
    pub fn is_same_fault(&self, other: &Self) -> bool {
        let (a, b) = (&self.finding, &other.finding);
        let tight = |cause: &Self| {
            let samples = cause.samples.iter().collect_vec();
            cause.rule.as_ref().is_some_and(|rule| rule::precision(&samples, rule) > 0.9)
        };
        let [needs, others] = [a, b].map(|finding| finding.outcome.traits);
        match (self.plain, other.plain, &self.rule, &other.rule) {
            _ if a.id == b.id => true,
            _ if !a.outcome.fails_like(&b.outcome) || self.case().variant.kernel.is_some() => false,
            _ if varied(a) != varied(b) => false,
            _ if is_nondeterministic(a) || is_nondeterministic(b) => {
                is_nondeterministic(a) || !tight(self)
            }
            // Both have the same explanation, though only one shows on ordinary values.
            _ if self.plain != other.plain
                && self.account.as_ref().is_some_and(|it| b.explanation.contains(it)) =>
            {
                true
            }
            (false, false, ..) => {
                needs.is_plain() || others.is_plain() || !needs.shared_with(others).is_plain()
            }
            // A wrong identity is returned both for an empty input and for elements that lose to
            // it.
            (true, false, ..) | (false, true, ..) => {
                let made_up = |finding: &Finding| number(&finding.outcome.actual);
                self.case().shape.elements().min(other.case().shape.elements()) == 0
                    && made_up(a) == made_up(b)
            }
            (.., Some(rule), Some(another)) => {
                let samples = self.samples.iter().chain(&other.samples).collect_vec();
                rule == another || !rule::are_two(&samples, [rule, another])
            }
            (.., Some(_), None) => !tight(self),
            (.., None, another) => {
                another.is_none() || self.case().variant.op == other.case().variant.op
            }
        }
    }

    /// Merges another finding of the same fault; its rule must hold as well.
    pub fn merge(&mut self, other: Self, params: &[String]) {
        self.samples.extend(other.samples);
        // An intermittent fault has now failed inside its rule, so the earlier passes there were
        // luck.
        let rules = self.rule.take().zip(other.rule);
        let rules = rules.filter(|(a, b)| a == b || !is_nondeterministic(&self.finding));
        self.rule = rules.and_then(|(a, b)| a.and(b, &self.samples, params));
        self.finding.passes_when = self.rule.as_ref().map(|rule| rule.text.clone());
        other.regions.into_iter().for_each(|region| self.add(region));
    }
}
