//! Finds the types, sizes and other values of a target for which no case was judged, and says why.

use foldhash::HashMap;
use itertools::Itertools;

use crate::model::case::{AUTO, Case, Variant};
use crate::model::classes;
use crate::model::device::Device;
use crate::model::outcome::{Outcome, Verdict};
use crate::model::shape::Dim;
use crate::spec::{Axis, Target};

/// A value of one of a case's axes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Value {
    Named(String),
    Class(Dim, u64),
}

/// For each value that was met, why its cases were not judged; `None` once one was.
#[derive(Default)]
pub struct Holes(HashMap<Value, Option<String>>);

fn named(variant: &Variant) -> impl Iterator<Item = Value> {
    let Variant { element, op, params, standard, memory, optimise, .. } = variant;
    let own = [format!("type {element}"), format!("op {op}"), format!("memory={memory}")];
    let others = params.iter().map(|(name, value)| format!("{name}={value}"));
    let others = others
        .chain(standard.map(|it| format!("std={it}")))
        .chain((!optimise).then(|| "optimise=off".into()));
    own.into_iter().chain(others).map(Value::Named)
}

impl Holes {
    fn meet(&mut self, value: Value, outcome: &Outcome) {
        let why = || Some(format!("{}: {}", outcome.verdict, outcome.detail()));
        match outcome.verdict.is_judged() {
            true => _ = self.0.insert(value, None),
            false => _ = self.0.entry(value).or_insert_with(why),
        }
    }

    pub fn observe(&mut self, cases: &[Case], outcomes: &[Outcome]) {
        let mut last = None;
        for (case, outcome) in cases.iter().zip(outcomes) {
            let kind = Some((&case.variant, outcome.verdict.is_judged()));
            if std::mem::replace(&mut last, kind) != kind {
                named(&case.variant).for_each(|value| self.meet(value, outcome));
            }
            for dim in [Dim::Size, Dim::Wg] {
                self.meet(Value::Class(dim, classes::of(dim, case.shape.get(dim))), outcome);
            }
        }
    }

    /// Adds what a search passes over without a word: the types and group sizes that have no plan.
    pub fn try_plans(&mut self, target: &Target, device: &Device) {
        let auto = target.varies(Axis::Auto).then_some(AUTO);
        for (reduction, wg) in
            target.reductions().iter().cartesian_product([1, 64].into_iter().chain(auto))
        {
            let mut variant = Variant::new(reduction.element, reduction.op);
            let _ = target.complete(&mut variant);
            let case = Case::blank(
                variant,
                reduction,
                target.shape(256, if target.only_auto() { AUTO } else { wg }),
            );
            let outcome = match target.lower(&case, device) {
                Ok(plan) if plan.fits(device) => continue,
                Ok(_) => Outcome::because(Verdict::Refused, "it passes a limit of the device"),
                // The user knows of what `require` leaves out.
                Err(outcome) if outcome.reason().is_some() => continue,
                Err(outcome) => outcome,
            };
            let value = match wg {
                64 => Value::Named(format!("type {}", reduction.element)),
                _ => Value::Class(Dim::Wg, classes::of(Dim::Wg, case.shape.wg)),
            };
            self.meet(value, &outcome);
        }
    }

    /// The values that were never judged, with their reasons.
    pub fn describe(&self) -> Option<String> {
        let show = |value: &Value| match *value {
            Value::Named(ref name) => name.clone(),
            Value::Class(dim, class) => format!("{dim} {}", classes::name(dim, class)),
        };
        let holes =
            self.0.iter().sorted().filter_map(|(value, why)| Some((why.as_ref()?, show(value))));
        let reasons = holes.into_group_map().into_iter().sorted();
        Some(reasons.map(|(why, values)| format!("{} ({why})", values.join(", "))).join("; "))
            .filter(|text| !text.is_empty())
    }
}
