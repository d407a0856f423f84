//! Holds tallies from tables to those of a plain walk, and both to reductions really carried out.

use itertools::iproduct;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::RngExt;
use rand::seq::SliceRandom;
use strum::VariantArray;

use super::component::Component;
use super::tally::{Body, Tally};
use super::*;

use crate::generate::{Pool, Random, draw_input, log_uniform, plain, seeded};
use crate::model::element::{Bits, Element, Scalar};
use crate::model::input::Input;
use crate::model::operator::{Gives, NanPolicy, Operator, Reduction, Ties};
use crate::model::shape::{Form, Shape};

pub(super) fn reduction(op: Operator, element: Element, acc: Element) -> Reduction {
    Reduction {
        op,
        element,
        acc,
        result: acc,
        gives: Gives::Total,
        starts: false,
        nan: None,
        stray_nan: true,
        ties: Ties::First,
        infinities: true,
        subnormals: false,
        signed_zeros: true,
        fused: Default::default(),
    }
}

fn reductions() -> Vec<Reduction> {
    let same = Scalar::VARIANTS
        .iter()
        .filter(|it| !it.is_fp8())
        .map(|scalar| (scalar.to_string(), scalar.to_string()));
    let mixed = [
        ("f16", "f32"),
        ("bf16", "f32"),
        ("f32", "f64"),
        ("i32", "i64"),
        ("u8", "i32"),
        ("i8", "u32"),
    ];
    let odd = [
        ("bool", "u32"),
        ("f32", "u32"),
        ("u8", "f32"),
        ("f32x3", "f32"),
        ("f32x4", "f32x4"),
        ("u8x3pad", "u8x3pad"),
    ];
    let pairs = same.chain(mixed.into_iter().chain(odd).map(|(a, b)| (a.into(), b.into())));
    let policies = [None, Some(NanPolicy::Ignore), Some(NanPolicy::Propagate)];
    iproduct!(pairs, Operator::VARIANTS, policies)
        .map(|((element, acc), &op, nan)| Reduction {
            nan,
            ..reduction(op, element.parse().unwrap(), acc.parse().unwrap())
        })
        .filter(|r| !r.op.is_fused() && r.op.check(r.element, r.acc).is_ok())
        .collect()
}

fn total(reduction: &Reduction, input: &Input, size: u64) -> Result<Total, &'static str> {
    Ok(expect(reduction, input, &Shape::new(size, 1))?
        .totals
        .remove(0)
        .expect("one line's result is defined"))
}

fn drawn(reduction: &Reduction, largest: u64, rng: &mut Random) -> (Input, u64) {
    let (size, wg) = (log_uniform(rng, 1, largest), log_uniform(rng, 1, 1024));
    (
        draw_input(
            reduction,
            &Shape::new(size, wg),
            size.div_ceil(wg),
            Pool { seed: rng.random_range(0..3), slots: 2 },
            rng,
        ),
        size,
    )
}

/// Reduces in the accumulator's own arithmetic, pairing at random, and widens as the judge does.
fn carry_out(r: &Reduction, input: &Input, size: u64, rng: &mut Random) -> Bits {
    let (scalar, acc) = (r.element.scalar, r.acc.scalar);
    let apply = |op: Operator, a: Bits, b: Bits| match (acc.is_float(), acc.float(a), acc.float(b))
    {
        (false, ..) => op.fold().words(acc, a, b),
        (_, x, y) => acc.of_float(match op {
            Operator::Product => x * y,
            Operator::Min | Operator::Argmin => x.min(y),
            Operator::Max | Operator::Argmax => x.max(y),
            _ => x + y,
        }),
    };
    let term = |index| {
        let at = |stream| scalar.convert(input.at(scalar, stream, index), acc);
        match r.op {
            Operator::Count => {
                acc.of_integer((scalar.float(input.at(scalar, 0, index)) != 0.0).into())
            }
            Operator::Dot => apply(Operator::Product, at(0), at(1)),
            Operator::Sumsq => apply(Operator::Product, at(0), at(0)),
            _ => at(0),
        }
    };
    let mut terms: Vec<Bits> = (0..size).map(term).collect();
    if r.op != Operator::Compose {
        terms.shuffle(rng);
    }
    let serial = rng.random();
    while terms.len() > 1 {
        let at = if serial { terms.len() - 1 } else { rng.random_range(1..terms.len()) };
        let next = terms.remove(at);
        terms[at - 1] = apply(r.op, terms[at - 1], next);
    }
    if acc.is_float() { acc.float(terms[0]).to_bits() } else { terms[0] }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_tally_from_tables_equals_that_of_a_plain_walk(seed: u64) {
        let mut rng = seeded([seed]);
        for reduction in reductions() {
            let (input, size) = drawn(&reduction, 20_000, &mut rng);
            let lane = Component::new(&reduction, &input, 0, 0);
            let (mut fast, mut plain) = (Tally::EMPTY, Tally::EMPTY);
            lane.extend(&mut fast, size);
            lane.walk(&mut plain, 0..size);
            // A product's logarithms are rounded, in another order by each.
            if let (Body::Product { word, value, .. }, Body::Product { word: other, value: near, .. }) = (&fast.body, &plain.body) {
                prop_assert!(word == other && approx::relative_eq!(value, near, max_relative = 1e-12));
                (fast.body, plain.body) = (Body::Empty, Body::Empty);
            }
            prop_assert_eq!(fast, plain, "{:?} {:?}", reduction, input);
        }
    }

    #[test]
    fn every_order_of_evaluation_is_admitted(seed: u64) {
        let mut rng = seeded([seed]);
        let plain = reductions().into_iter().filter(|r| r.element.lanes == 1 && r.nan.is_none());
        for (reduction, _) in iproduct!(plain, 0..10) {
            let (input, size) = drawn(&reduction, 3000, &mut rng);
            let expected = &total(&reduction, &input, size).unwrap().lanes[0];
            let actual = carry_out(&reduction, &input, size, &mut rng);
            prop_assert!(expected.admits(actual), "{reduction:?} {input:?} {size} {expected:?} {actual:#x}");
        }
    }

    #[test]
    fn every_generated_input_can_be_checked_at_any_size(seed: u64) {
        let mut rng = seeded([seed]);
        for (reduction, largest) in iproduct!(reductions(), [4, 4, 30, 300, 1 << 16, 1 << 34]) {
            let (input, size) = drawn(&reduction, largest, &mut rng);
            for input in plain::all(&reduction, &Shape::new(size, 250)).iter().chain([&input]) {
                let expectation = total(&reduction, input, size);
                prop_assert!(expectation.is_ok(), "{reduction:?} {size} {input:?} {expectation:?}");
            }
        }
    }
}

#[test]
fn exactness_follows_from_the_data() {
    let f32 = Scalar::F32.into();
    let expected = |op, text, size| {
        let input = Input::parse(text, Scalar::F32).unwrap();
        total(&reduction(op, f32, f32), &input, size)
            .map(|expectation| expectation.lanes[0].clone())
    };
    assert!(!expected(Operator::Sum, "all 1", 1 << 24).unwrap().admits(16_777_215f64.to_bits()));
    assert!(expected(Operator::Sum, "all 1", (1 << 24) + 1).is_err());
    assert!(matches!(
        expected(Operator::Sum, "list 1e30 1 -1e30", 3),
        Ok(Expected::Near { value: 1.0, .. })
    ));
    assert!(expected(Operator::Sum, "list 3e38 3e38 -3e38", 3).is_err());
    assert!(!expected(Operator::Max, "all -0", 9).unwrap().admits(0f64.to_bits()));
    assert!(expected(Operator::Max, "all -0 [3]=0", 9).unwrap().admits((-0f64).to_bits()));
}

#[test]
fn a_line_with_nan_is_left_out_and_the_others_are_judged() {
    let f32 = Scalar::F32.into();
    let rows = |rows| Shape { form: Form::Rows, rows, ..Shape::new(1, 1) };
    let input = Input::parse("all nan; all 1", Scalar::F32).unwrap();
    for op in [Operator::Sum, Operator::Max, Operator::Mean, Operator::Logsumexp] {
        let reduction = reduction(op, f32, f32);
        let totals = expect(&reduction, &input, &rows(2)).unwrap().totals;
        let second = &totals[1].as_ref().unwrap().lanes[0];
        assert!(totals[0].is_none() && second.admits(1f64.to_bits()), "{op}");
        assert!(!second.admits(f64::NAN.to_bits()), "{op}");
        assert!(expect(&reduction, &input, &rows(1)).is_err(), "{op}");
    }
}
