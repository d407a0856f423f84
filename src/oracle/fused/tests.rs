//! Holds the closed forms to element-by-element arithmetic, sound and faulty.

use itertools::iproduct;
use rayon::prelude::*;
use strum::VariantArray;

use crate::generate::{Pool, draw_input, plain, seeded};
use crate::model::element::Scalar;
use crate::model::fused::{Eps, Fused, biases, weights};
use crate::model::input::Input;
use crate::model::operator::{Gives, Operands, Operator, Reduction};
use crate::model::shape::Shape;
use crate::oracle::rights::Elementwise;
use crate::oracle::statistics::Factors;
use crate::oracle::{Expectation, expect};

/// The values of the weight and the bias.
fn factor_values(reduction: &Reduction, input: &Input) -> [Input; 2] {
    [weights, biases].map(|of| Input { phase: input.phase, ..of(reduction.element.scalar).into() })
}

/// A test that gives a normalisation `eps` as an argument gives it a weight and a bias too.
fn factors<'a>(reduction: &Reduction, values: &'a [Input; 2]) -> Factors<'a> {
    let given = reduction.op.is_weighted() && matches!(reduction.fused.eps, Eps::Varied(_));
    Factors(values.each_ref().map(|values| given.then_some((reduction.element.scalar, values))))
}

fn reduction(op: Operator, scalar: Scalar) -> Reduction {
    let fused = Fused {
        eps: Eps::Varied(Scalar::F32),
        shifted: true,
        acc_stated: true,
        ..Fused::default()
    };
    let gives = if op.is_elementwise() { Gives::Each } else { Gives::Total };
    let bare = crate::oracle::tests::reduction(op, scalar.into(), Scalar::F32.into());
    Reduction { result: scalar.into(), gives, fused, ..bare }
}

fn reductions() -> impl Iterator<Item = Reduction> {
    let ops = Operator::VARIANTS.iter().filter(|op| op.is_fused() && !op.is_user_defined());
    iproduct!(ops, [Scalar::F32, Scalar::Bf16, Scalar::F16])
        .map(|(&op, scalar)| reduction(op, scalar))
}

/// A line's results, with sums that `add` makes. Its element at `lost` is left out of them.
fn compute(
    reduction: &Reduction,
    input: &Input,
    len: u64,
    lost: Option<u64>,
    add: fn(Vec<f64>) -> f64,
) -> Vec<f64> {
    let (scalar, n) = (reduction.element.scalar, len as f64);
    let line: Vec<f64> = (0..len).map(|at| scalar.float(input.at(scalar, 0, at))).collect();
    let kept = || (0..).zip(&line).filter(|(at, _)| Some(*at) != lost).map(|(_, &x)| x);
    let sum = |term: &dyn Fn(f64) -> f64| add(kept().map(term).collect());
    let top = line.iter().copied().fold(f64::MIN, f64::max);
    let mean = if reduction.op.centres() { sum(&|x| x) / n } else { 0.0 };
    let (squares, lse) = (sum(&|x| (x - mean).powi(2)), top + sum(&|x| (x - top).exp()).ln());
    let values = factor_values(reduction, input);
    let (eps, factors) = (reduction.fused.eps.passed(input), factors(reduction, &values));
    let each = |result: &dyn Fn(f64) -> f64| {
        (0..).zip(&line).map(|(at, &x)| result(x) * factors.at(at)[0] + factors.at(at)[1]).collect()
    };
    match reduction.op {
        Operator::Mean => vec![sum(&|x| x) / n],
        Operator::Absmax => vec![kept().map(f64::abs).fold(0.0, f64::max)],
        Operator::Abssum => vec![sum(&f64::abs)],
        Operator::Norm => vec![squares.sqrt()],
        Operator::Var => vec![squares / n],
        Operator::SampleVar => vec![squares / (n - 1.0)],
        Operator::Logsumexp => vec![lse],
        Operator::Softmax => each(&|x| (x - lse).exp()),
        Operator::LogSoftmax => each(&|x| x - lse),
        _ => each(&|x| (x - mean) / (squares / n + eps).sqrt()),
    }
}

fn in_f64(terms: Vec<f64>) -> f64 {
    terms.into_par_iter().sum()
}

fn serially_in_f32(terms: Vec<f64>) -> f64 {
    terms.into_iter().fold(0.0, |sum: f32, term| sum + term as f32).into()
}

/// Whether the results pass, if the input is judged.
fn passes_judge(reduction: &Reduction, input: &Input, len: u64, results: &[f64]) -> Option<bool> {
    let Expectation { totals, known, .. } = expect(reduction, input, &Shape::new(len, 1)).ok()?;
    let scalar = reduction.result.scalar;
    let values = factor_values(reduction, input);
    let factors = factors(reduction, &values);
    let output = Elementwise { reduction, input, further: None, scalar, factors };
    Some((0..).zip(results).all(|(at, &result)| {
        let expected = totals[0]
            .as_ref()
            .map(|total| total.lanes[0].clone())
            .or_else(|| output.at(&known[0], 0, at));
        expected
            .is_none_or(|expected| expected.admits(scalar.float(scalar.of_float(result)).to_bits()))
    }))
}

#[test]
fn sound_arithmetic_passes_on_drawn_inputs_of_which_most_are_judged() {
    for reduction in reductions() {
        let mut judged = 0;
        for (seed, len) in iproduct!(0..20, [2, 3, 33, 700, 3001]) {
            let input = draw_input(
                &reduction,
                &Shape::new(len, 32),
                1,
                Pool { seed, slots: 4 },
                &mut seeded([seed, len]),
            );
            for add in [in_f64, serially_in_f32] {
                let verdict = passes_judge(
                    &reduction,
                    &input,
                    len,
                    &compute(&reduction, &input, len, None, add),
                );
                assert_ne!(verdict, Some(false), "{reduction:?} {len} {input:?}");
                judged += usize::from(verdict.is_some());
            }
        }
        assert!(judged >= 170, "{judged} of 200 for {reduction:?}");
    }
}

#[test]
fn evaluating_an_operator_from_the_table_gives_results_that_the_oracle_admits() {
    for reduction in reductions() {
        let (op, scalar) = (reduction.op, reduction.element.scalar);
        let reduction = Reduction { fused: unweighted(op, scalar).fused, ..reduction };
        let input = Input::parse("list 1 -3 0.5 2", scalar).unwrap();
        let line = Operands { x: vec![1.0, -3.0, 0.5, 2.0], eps: 1e-5, ..Operands::default() };
        let results = op.evaluate(Scalar::F64, reduction.gives, &line);
        let verdict = |factor: f64| {
            let scaled: Vec<_> = results.iter().map(|&it| factor * f64::from_bits(it)).collect();
            passes_judge(&reduction, &input, 4, &scaled)
        };
        assert_eq!([1.0, 1.2].map(verdict), [Some(true), Some(false)], "{op} {scalar}");
    }
}

#[test]
fn one_lost_element_of_a_hundred_thousand_shows_in_every_operator() {
    let (len, at) = (100_000, 77_777);
    for reduction in reductions() {
        let input = plain::one_hot(&reduction, at);
        let verdict = |lost| {
            passes_judge(
                &reduction,
                &input,
                len,
                &compute(&reduction, &input, len, lost, serially_in_f32),
            )
        };
        assert_eq!([None, Some(at)].map(verdict), [Some(true), Some(false)], "{reduction:?}");
    }
}

#[test]
fn the_reported_faults_are_wrong_and_their_right_values_pass() {
    let rescaling = |op| {
        let plain = reduction(op, Scalar::F32);
        Reduction { fused: Fused { rescales: true, ..plain.fused }, ..plain }
    };
    for (op, text, right, given) in [
        (Operator::Var, "list 4096 4097", &[0.25][..], &[-0.25][..]),
        (Operator::Softmax, "list -inf 0", &[0.0, 1.0], &[f64::NAN; 2]),
        (Operator::Norm, "list 2e19 0", &[2e19], &[f64::INFINITY]),
    ] {
        let input = Input::parse(text, Scalar::F32).unwrap();
        let verdicts =
            [right, given].map(|results| passes_judge(&rescaling(op), &input, 2, results));
        assert_eq!(verdicts, [Some(true), Some(false)], "{op}");
    }
    let huge = Input::parse("all 2e19", Scalar::F32).unwrap();
    assert_eq!(
        passes_judge(&reduction(Operator::Norm, Scalar::F32), &huge, 1, &[f64::INFINITY]),
        None
    );
}

/// The verdicts on a line's right results and on these, for the one result or the last.
fn verdicts(reduction: &Reduction, text: &str, len: u64, given: f64) -> [Option<bool>; 2] {
    let input = Input::parse(text, reduction.element.scalar).unwrap();
    let right = compute(reduction, &input, len, None, in_f64);
    let wrong = [&right[..right.len() - 1], &[given]].concat();
    [right, wrong].map(|results| passes_judge(reduction, &input, len, &results))
}

fn unweighted(op: Operator, scalar: Scalar) -> Reduction {
    let weighted = reduction(op, scalar);
    Reduction { fused: Fused { eps: Eps::Fixed(1e-5f32.into()), ..weighted.fused }, ..weighted }
}

#[test]
fn a_variance_that_cancels_is_wrong_in_a_line_of_any_length() {
    let (norm, var) =
        (unweighted(Operator::LayerNorm, Scalar::F32), reduction(Operator::Var, Scalar::F32));
    assert_eq!(verdicts(&norm, "comb 4096 4097 1 2 64", 128, 158.0), [Some(true), Some(false)]);
    for len in [768, 11_008, 16_384, 100_000] {
        let line = format!("all 16384 [{}]=16512", len - 1);
        assert_eq!(verdicts(&var, &line, len, 0.0), [Some(true), Some(false)], "{len}");
        assert_eq!(verdicts(&norm, &line, len, 128.0 / 1e-5f64.sqrt()), [Some(true), Some(false)]);
    }
}

#[test]
fn a_line_of_zeros_is_judged_whatever_eps_may_be() {
    for op in [Operator::RmsNorm, Operator::LayerNorm] {
        let known = unweighted(op, Scalar::F32);
        let unknown = Reduction { fused: Fused { eps: Eps::Unknown, ..known.fused }, ..known };
        assert_eq!(verdicts(&unknown, "all 0", 2, f64::NAN), [Some(true), Some(false)], "{op}");
    }
}

#[test]
fn a_lost_end_shows_in_a_long_16_bit_line_whose_accumulator_is_not_stated() {
    let narrow = reductions().filter(|it| it.element.bytes() == 2);
    for (wide, len) in iproduct!(narrow, [4097, 100_000]) {
        let fused = Fused { acc_stated: false, stepwise: true, ..wide.fused };
        let reduction = Reduction { acc: wide.element, fused, ..wide };
        let input = plain::one_hot(&reduction, len - 1);
        let verdict = |lost| {
            passes_judge(&reduction, &input, len, &compute(&reduction, &input, len, lost, in_f64))
        };
        assert_eq!(
            [None, Some(len - 1)].map(verdict),
            [Some(true), Some(false)],
            "{len} {reduction:?}"
        );
    }
}

#[test]
fn a_log_softmax_may_round_its_sum_to_16_bits_only_where_the_target_allows_each_step_to() {
    let strict = reduction(Operator::LogSoftmax, Scalar::F16);
    let stepwise = Reduction { fused: Fused { stepwise: true, ..strict.fused }, ..strict };
    // The sum is 1.00034, which f16 rounds to 1.
    assert_eq!(verdicts(&strict, "list -8 0", 2, 0.0), [Some(true), Some(false)]);
    assert_eq!(verdicts(&stepwise, "list -8 0", 2, 0.0), [Some(true), Some(true)]);
    assert_eq!(verdicts(&stepwise, "list -32 0", 2, -0.0005), [Some(true), Some(false)]);
}
