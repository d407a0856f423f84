//! Tests of the generator that need no device.

use super::*;
use crate::generate::seeded;
use crate::model::api::Api;
use crate::model::device::Device;

fn drawn(name: &str, api: Api, check: impl Fn(Mutator, &Variant)) {
    let (target, device) = (crate::spec::load(name).unwrap(), Device::nominal(api));
    let mutator = Mutator { target: &target, device: &device, memory_cap: u64::MAX };
    let cases = (0..4)
        .flat_map(|seed| round(mutator, &Space::default(), usize::MAX, &mut seeded([seed])).0);
    let variants = cases.map(|case| case.variant).dedup().collect_vec();
    assert!(variants.iter().unique().count() > 56, "{}", variants.len());
    variants.iter().for_each(|variant| check(mutator, variant));
}

#[test]
fn a_kernels_choices_give_its_text_again() {
    for (name, api) in
        [("gen/opencl", Api::OpenCl), ("gen/cuda-scan", Api::Cuda), ("gen/vulkan", Api::Vulkan)]
    {
        drawn(name, api, |mutator, variant| {
            assert_eq!(rewritten(mutator, variant.clone()).as_ref(), Some(variant))
        });
    }
}

#[test]
fn shrinking_ends_at_the_plainest_kernel_or_at_the_one_choice_that_matters() {
    drawn("gen/opencl-rows", Api::OpenCl, |mutator, variant| {
        let has_goto = |variant: &Variant| variant.kernel.as_ref().unwrap().text.contains("goto");
        let keeps = |other: &Variant| has_goto(other) == has_goto(variant);
        let steps = std::iter::successors(Some(variant.clone()), |last| {
            simpler(mutator, last).into_iter().find(keeps)
        });
        let smallest = steps.last().unwrap().kernel.unwrap();
        assert!(
            smallest.choices.as_ref().unwrap().len() <= 3 * usize::from(has_goto(variant)),
            "{}",
            smallest.text
        );
        assert!(smallest.text.len() <= 800, "{}", smallest.text);
    });
}

#[test]
fn two_folds_are_compared_only_if_they_are_of_integers() {
    let seen = std::cell::RefCell::new(Vec::new());
    for name in ["gen/opencl", "gen/opencl-rows"] {
        drawn(name, Api::OpenCl, |_, variant| {
            let text = &variant.kernel.as_ref().unwrap().text;
            let is_float = variant.element.scalar.is_float();
            assert!(!(is_float && text.contains("== t[")), "{text}");
            seen.borrow_mut().extend(["== t[", ": t["].into_iter().filter(|it| text.contains(it)));
        });
    }
    assert_eq!(seen.into_inner().into_iter().unique().count(), 2);
}
