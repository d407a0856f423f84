//! Holds the layouts and the closed forms of lines to a kernel that walks each line as the manual says.

use itertools::Itertools;
use rand::RngExt;

use super::tests::{GUARDED, backends};
use super::*;
use crate::generate::extents::{Extents, Scale};
use crate::generate::{Pool, Space, seeded, set_input};
use crate::model::case::{Case, Variant};
use crate::model::outcome::Verdict;
use crate::oracle;
use crate::spec::{Target, TargetText};

/// One work-item does everything. It adds 1 to result number `spoiled`, counted line by line.
const SOURCE: &str = "
    kernel void walk(global const T *in, global RESULT *out, global const int *offsets,
                     long rows, long size, long inner, long step, long pitch, ACC start, long spoiled) {
        for (long r = 0; r < rows; r++) for (long j = 0; j < inner; j++) {
            const long first = offsets ? offsets[r] : r * pitch + j;
            const long len = offsets ? offsets[r + 1] - first : size;
            ACC a = start;
            for (long i = 0; i < len; i++) {
                const ACC b = in[first + i * step];
                if (GIVES == 2) out[first + i * step] = (spoiled-- ? a : a + 1);
                a = COMBINE;
                if (GIVES == 1) out[first + i * step] = (spoiled-- ? a : a + 1);
            }
            if (GIVES == 0) out[r * inner + j] = (spoiled-- ? a : a + 1);
            for (long i = 0; GIVES == 3 && i < len; i++) out[first + i * step] = (spoiled-- ? a : a + 1);
        }
    }";

fn target(form: &str, gives: usize, types: &str, spoiled: i64) -> Target {
    let (offsets, dims) = match form {
        "segments" => ("offsets:i32", r#""1:i64", "1:i64", "0:i64""#),
        "axis" => ("null", r#""inner:i64", "step:i64", "pitch:i64""#),
        _ => ("null", r#""1:i64", "step:i64", "pitch:i64""#),
    };
    let out = if gives > 0 {
        "in"
    } else if form == "axis" {
        "rows * inner"
    } else {
        "rows"
    };
    let word = ["total", "scan", "exclusive-scan", "all"][gives];
    let toml = format!(
        r##"source = "walk.cl"
        kernel = "walk"
        shape = "{form}"
        gives = "{word}"
        {types}
        args = ["in", "out[{out}]", "{offsets}", "rows:i64", "size:i64", {dims}, "start", "{spoiled}:i64"]
        groups = 1
        options = "-DT={{T}} -DACC={{ACC}} -DRESULT={{RESULT}} -DCOMBINE={{combine}} -DGIVES={gives}""##
    );
    Target::new(TargetText {
        name: "walk".into(),
        origin: "walk".into(),
        toml,
        source: SOURCE.into(),
        reference: String::new(),
    })
    .unwrap()
}

fn cases(target: &Target, device: &Device, count: u64) -> Vec<Case> {
    let (space, mut rng) = (Space::default(), seeded([count]));
    let line = target.shape(0, 8);
    let extents = Extents {
        space: &space,
        line,
        dims: target.dims(),
        constants: &[],
        grid_cap: 1,
        element_bytes: 4,
    };
    let case = |reduction: &crate::model::operator::Reduction| {
        let ceiling = if rng.random_ratio(1, 8) { 1 << 16 } else { 1 << 9 };
        let shape = extents.draw(Scale::Between(0, ceiling), &mut rng);
        let mut case = Case::blank(Variant::new(reduction.element, reduction.op), reduction, shape);
        set_input(target, device, &mut case, Pool { seed: 0, slots: 2 }, &mut rng);
        case.shape.wg = 1;
        case
    };
    target.reductions().iter().cycle().take(count as usize).map(case).collect()
}

/// Each case's outcome, with or without its closed form, and how many cases have one.
fn run(
    backend: &mut dyn Backend,
    target: &Target,
    device: &Device,
    cases: &[Case],
    predict: bool,
) -> (Vec<Outcome>, usize) {
    let lower = |case: &Case| {
        let (reduction, plan) =
            (target.reduction(&case.variant), target.plan(case, device).unwrap());
        let expectation = oracle::expect(&reduction, &case.input, &case.shape)
            .unwrap_or_else(|why| panic!("{why}: {case} {}", case.input_text()));
        let predicted = expectation.predict(&reduction, &case.input, &plan, case.shape.lines());
        (reduction, plan, expectation, predicted.filter(|_| predict))
    };
    let lowered = cases.iter().map(lower).collect_vec();
    let tasks = cases.iter().zip(&lowered).map(|(case, (_, plan, _, predicted))| Task {
        plan,
        input: &case.input,
        memory: Memory::Buffer,
        predicted: predicted.as_deref(),
    });
    let judge = |number: usize, results: Results| {
        let (reduction, plan, expectation, _) = &lowered[number];
        expectation.judge(reduction, &cases[number], plan, results)
    };
    let outcomes = backend.run(&tasks.collect_vec(), &|_| {}, &judge).unwrap();
    (outcomes, lowered.iter().filter(|lowered| lowered.3.is_some()).count())
}

const KINDS: [(&str, usize, &str); 8] = [
    ("rows", 0, "types = 'i32' \n result = 'f32' \n ops = 'sum'"),
    ("rows", 1, "types = 'f32' \n ops = ['sum', 'max']"),
    ("rows", 2, "types = 'u8' \n ops = 'sum'"),
    ("axis", 0, "types = 'f32' \n ops = 'min'"),
    ("axis", 1, "types = 'u32' \n ops = 'compose'"),
    ("axis", 3, "types = 'f32' \n acc = 'f64' \n result = 'T' \n ops = 'sum'"),
    ("segments", 0, "types = 'i64' \n ops = 'sum'"),
    ("segments", 2, "types = 'i32' \n ops = 'sum'"),
];

#[test]
fn a_plain_walk_passes_with_closed_forms_and_without() {
    for (device, mut backend) in
        backends(GUARDED).filter(|(device, _)| device.kind != DeviceKind::Simulator)
    {
        for (form, gives, types) in KINDS {
            let target = target(form, gives, types, -1);
            let cases = cases(&target, &device, 120);
            for predict in [true, false] {
                let (outcomes, predicted) = run(&mut *backend, &target, &device, &cases, predict);
                assert!(!predict || predicted > 12, "{form} {gives}: {predicted}");
                for (outcome, case) in outcomes.iter().zip(&cases) {
                    assert_eq!(
                        outcome.verdict,
                        Verdict::Pass,
                        "{gives} {case} {} {outcome:?}",
                        case.input_text()
                    );
                }
            }
        }
    }
}

#[test]
fn one_wrong_result_is_found_and_placed_as_the_plain_judge_places_it() {
    for (device, mut backend) in
        backends(GUARDED).filter(|(device, _)| device.kind != DeviceKind::Simulator)
    {
        for ((form, gives, types), spoiled) in
            KINDS.into_iter().zip([0, 4100, 17].into_iter().cycle())
        {
            let target = target(form, gives, types, spoiled);
            let cases = cases(&target, &device, 160);
            let [fast, plain] = [true, false]
                .map(|predict| run(&mut *backend, &target, &device, &cases, predict).0);
            assert!(
                plain.iter().any(|outcome| outcome.verdict == Verdict::Mismatch),
                "{form} {gives}"
            );
            for ((fast, plain), case) in fast.iter().zip(&plain).zip(&cases) {
                assert_eq!(
                    (fast.verdict, &fast.trouble),
                    (plain.verdict, &plain.trouble),
                    "{gives} {case} {}",
                    case.input_text()
                );
            }
        }
    }
}
