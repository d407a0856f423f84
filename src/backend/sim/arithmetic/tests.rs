//! Holds each instruction to what a GPU gave on edge values, as `scripts/ptx-results` recorded it.

use std::collections::HashMap;

use itertools::Itertools;

use crate::backend::sim::opcode::Type;

const RESULTS: &str = include_str!("../../../../tests/fixtures/ptx-results.txt");

fn numbers(text: &str) -> Vec<u64> {
    text.split_whitespace().map(|word| u64::from_str_radix(word, 16).unwrap()).collect()
}

/// All NaNs agree. An approximate result may be off by what the PTX manual allows, which is absolute near zero.
fn agrees(opcode: &str, of: Type, ours: u64, theirs: u64) -> bool {
    let halves =
        (0..=u32::from(of.is_packed)).map(|half| [ours, theirs].map(|it| it >> (half * of.bits)));
    let agree = |[a, b]: [u64; 2]| {
        let Some(scalar) = of.float else { return of.widen(a) == of.widen(b) };
        let (x, y) = (scalar.float(a & scalar.mask()), scalar.float(b & scalar.mask()));
        let floor = if ["lg2", "sin", "cos"].contains(&&opcode[..3]) {
            2.0
        } else {
            scalar.format().unwrap().smallest_normal()
        };
        let share = match of.bits {
            16 => 4.0 * scalar.format().unwrap().roundoff(),
            _ if opcode.starts_with("tanh") => 2f64.powi(-11),
            _ => 2f64.powi(-19),
        };
        let is_approximate = opcode.contains("approx") || opcode.contains("full");
        of.widen(a) == of.widen(b)
            || x.is_nan() && y.is_nan()
            || is_approximate && (x - y).abs() <= share * y.abs().max(floor)
    };
    halves.into_iter().all(agree)
}

#[test]
fn each_instruction_gives_what_a_gpu_gave() {
    let (mut edges, mut wrong, mut count) = (HashMap::new(), Vec::new(), 0);
    for (head, values) in RESULTS.lines().filter_map(|line| line.split_once(':')) {
        let (opcode, to, from) = match &head.split_whitespace().collect_vec()[..] {
            ["#", ..] => continue,
            [kind] => {
                edges.insert(*kind, numbers(values));
                continue;
            }
            [opcode, to, from @ ..] => (*opcode, Type::of(to).unwrap(), from.to_vec()),
            [] => continue,
        };
        let arithmetic = super::named(opcode).unwrap_or_else(|| panic!("{opcode} is unknown"));
        let mut misses = numbers(values).into_iter().enumerate().filter_map(|(number, theirs)| {
            let places =
                [number, number / 12, number * 5 + number / 12, number * 7 + number / 12 * 3];
            let operand = |at: usize| {
                from.get(at).map_or(0, |kind| edges[kind][places[at] % edges[kind].len()])
            };
            let operands = [0, 1, 2, 3].map(operand);
            let ours = arithmetic.one(operands);
            (!agrees(opcode, to, ours, theirs))
                .then(|| format!("{operands:x?} gives {ours:x}, not {theirs:x}"))
        });
        wrong.extend(
            misses.next().map(|first| format!("{opcode} {first}, and {} more", misses.count())),
        );
        count += 1;
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert!(count > 400, "{count}");
}
