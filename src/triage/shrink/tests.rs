//! Shrinks faults that are stated as conditions, with no device.

use super::*;
use crate::model::shape::Shape;
use crate::triage::tests::{case, mutator};

fn minimum(size: u64, wg: u64, input: &str, fails: impl Fn(&Case) -> bool) -> Case {
    let case = case(size, wg, input);
    assert!(fails(&case));
    let test = &mut |cases: &[Case]| cases.iter().position(&fails);
    Shrinker::new(mutator(), &case, false, test).shrink(&Space::default())
}

#[test]
fn a_fault_that_is_not_monotonic_still_reaches_its_smallest_shape() {
    let shape = |size, wg, fails: fn(u64, u64) -> bool| {
        minimum(size, wg, "all 1", |case| fails(case.shape.size, case.shape.wg)).shape
    };
    let one_over = |size, wg| size % wg == 1 && size > wg && wg > 240;
    assert_eq!(shape(70_001, 1000, one_over), Shape::new(242, 241));
    assert_eq!(shape(30_000_000, 250, |size, wg| size.div_ceil(wg) > 65535), Shape::new(65536, 1));
    assert_eq!(shape(90_000, 437, |size, wg| wg == 437 && size > 12_345), Shape::new(12_346, 437));
}

#[test]
fn only_the_values_that_matter_are_kept() {
    let plants = |case: &Case| case.input.stream(0).plants(case.shape.size).to_vec();
    let large = |case: &Case| {
        let scalar = case.variant.element.scalar;
        case.shape.size > 20 && plants(case).iter().any(|plant| scalar.float(plant.1) > 1000.0)
    };
    let case = minimum(5000, 64, "noise 3 0x0 1 2 3 [7]=5 [4000]=123456", large);
    assert_eq!(plants(&case).len(), 1);
    let text = case.input_text();
    assert!(text.starts_with("all 0 [") && text.ends_with("]=1024"), "{text}");
}

#[test]
fn a_sequence_keeps_only_the_cases_that_it_needs() {
    let case = |size| case(size, 1, "all 0");
    let needed = [case(13), case(77)];
    let mut fails_after = |before: &[Case]| needed.iter().all(|case| before.contains(case));
    assert_eq!(shrink_sequence((0..100).map(case).collect(), &mut fails_after), needed);
}

#[test]
fn a_case_that_fails_by_default_is_simpler_than_a_smaller_one_that_does_not() {
    let device = crate::model::device::Device { specialises: true, ..mutator().device.clone() };
    let fails = |case: &Case| match (case.variant.specialise, case.variant.optimise) {
        (true, true) => case.shape.size >= 40,
        _ => true,
    };
    let mut start = case(900, 64, "all 1");
    (start.variant.specialise, start.variant.optimise) = (false, false);
    let test = &mut |cases: &[Case]| cases.iter().position(fails);
    let smallest = Shrinker::new(Mutator { device: &device, ..mutator() }, &start, false, test)
        .shrink(&Space::default());
    assert_eq!((smallest.shape.size, smallest.axes_text()), (40, String::new()));
}
