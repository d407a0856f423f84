//! Shrinks faults that are stated as conditions, with no device.

use super::*;
use crate::model::api::Api;
use crate::model::case::Variant;
use crate::model::device::Device;
use crate::model::element::Scalar;
use crate::model::input::Input;
use crate::model::operator::Operator;
use crate::model::shape::Shape;

fn minimum(size: u64, wg: u64, input: &str, fails: impl Fn(&Case) -> bool) -> Case {
    let target = crate::spec::load("faulty/opencl/halving").unwrap();
    let reduction = target.reductions()[0];
    let input = Input::parse(input, reduction.element.scalar).unwrap();
    let case =
        Case::new(Variant::new(reduction.element, reduction.op), Shape::new(size, wg), input);
    assert!(fails(&case));
    let mutator =
        Mutator { target: &target, device: &Device::nominal(Api::OpenCl), memory_cap: u64::MAX };
    shrink(mutator, &Space::default(), &case, false, &mut |cases| cases.iter().position(&fails))
}

#[test]
fn a_fault_that_is_not_monotonic_still_reaches_its_smallest_shape() {
    let shape = |case: Case| (case.shape.size, case.shape.wg);
    assert_eq!(
        shape(minimum(70_001, 1000, "all 1", |c| c.shape.size % c.shape.wg == 1
            && c.shape.size > c.shape.wg
            && c.shape.wg > 240)),
        (242, 241)
    );
    assert_eq!(
        shape(minimum(30_000_000, 250, "all 0", |c| c.shape.size.div_ceil(c.shape.wg) > 65535)),
        (65536, 1)
    );
    assert_eq!(
        shape(minimum(90_000, 437, "all 0", |c| c.shape.wg == 437 && c.shape.size > 12_345)),
        (12_346, 437)
    );
}

#[test]
fn only_the_values_that_matter_are_kept() {
    let large = |case: &Case| {
        let scalar = case.variant.element.scalar;
        case.shape.size > 20
            && case
                .input
                .stream(0)
                .plants(case.shape.size)
                .iter()
                .any(|plant| scalar.float(plant.1) > 1000.0)
    };
    let case = minimum(5000, 64, "noise 3 0x0 1 2 3 [7]=5 [4000]=123456", large);
    assert_eq!(case.input.stream(0).plants(case.shape.size).len(), 1);
    assert!(
        case.input_text().starts_with("all 0 [") && case.input_text().ends_with("]=1024"),
        "{}",
        case.input_text()
    );
}

#[test]
fn a_sequence_keeps_only_the_cases_that_it_needs() {
    let case = |size| {
        Case::new(
            Variant::new(Scalar::U8.into(), Operator::Sum),
            Shape::new(size, 1),
            Input::parse("all 0", Scalar::U8).unwrap(),
        )
    };
    let mut needs_both = |before: &[Case]| before.contains(&case(13)) && before.contains(&case(77));
    assert_eq!(
        shrink_sequence((0..100).map(case).collect(), &mut needs_both),
        [case(13), case(77)]
    );
}
