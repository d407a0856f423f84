//! Lists the conditions that a rule may be made of.

use itertools::{Itertools, iproduct};

use crate::model::case::SUBGROUP;
use crate::model::shape::{Dim, Shape};
use crate::spec::Values;

/// Conditions that hold no number from the samples.
const RELATIONS: &str = "size <= wg, size < wg, size >= wg, size > wg, size <= wg^2, groups <= wg, \
    groups < wg, size <= groups * wg, groups % wg == 0, \
    groups % wg != 1, size % wg != wg - 1, pow2(size), pow2(groups), not pow2(wg), not pow2(size), \
    pow2(size % wg) or size % wg == 0, pow2(wg) and size % wg == 0, pow2(cdiv(wg, 32))";

const MODULI: [u64; 13] = [2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 3];

/// Few shapes this large are tried, so a bound on a product of dimensions is rounded down to a power
/// of two, where an index would run out of bits.
const ROUNDED: u64 = 1 << 20;

/// Conditions that keep a quantity off the values that it has in the failing cases.
fn bounds(name: &str, values: impl Iterator<Item = i64>) -> Vec<String> {
    let Some((low, high)) = values.minmax().into_option() else { return Vec::new() };
    let other = (low == high).then(|| format!("{name} != {low}"));
    [format!("{name} <= {}", low - 1), format!("{name} > {high}")]
        .into_iter()
        .chain(other)
        .collect()
}

/// Conditions on a remainder. The text `guard` is put before each that asks for a multiple.
fn remainders(name: &str, value: u64, guard: &str) -> impl Iterator<Item = String> {
    MODULI.into_iter().flat_map(move |modulus| {
        [
            format!("{guard}{name} % {modulus} == 0"),
            format!("{name} % {modulus} != {}", value % modulus),
        ]
    })
}

type Product = fn(&Shape) -> u64;

/// Bounds on the offset of the last line, if every failing case is large and one has several lines.
fn of_products(shapes: &[Shape]) -> Vec<String> {
    let form = shapes[0].form;
    let padded = |dim| shapes.iter().any(|shape| shape.dims().contains(&dim));
    let products: [(bool, String, Product); 3] = [
        (!form.is_ragged(), form.elements_text(), Shape::elements),
        (padded(Dim::Pitch), "rows * pitch".into(), Shape::extent),
        (padded(Dim::Pitch2), "rows * pitch2".into(), |shape| shape.of_operand(1).extent()),
    ];
    let bound = |(applies, name, product): (bool, String, Product)| {
        let low = shapes.iter().map(product).min().filter(|&low| applies && low > ROUNDED)?;
        Some(format!("{name} <= {}", 1u64 << (low - 1).ilog2()))
    };
    products
        .into_iter()
        .filter(|_| shapes.iter().any(|it| it.lines() > 1))
        .filter_map(bound)
        .collect()
}

/// What may matter about the counts of lines and about padding.
fn of_lines(shapes: &[Shape]) -> Vec<String> {
    let dims = shapes.iter().flat_map(|shape| shape.dims().skip(2)).sorted().dedup().collect_vec();
    let mut all = Vec::new();
    for &dim in &dims {
        let dense: &[&str] = match (dim, shapes[0].form.has(Dim::Inner)) {
            (Dim::Step, true) => &["step == inner"],
            (Dim::Step, _) => &["step == 1"],
            (Dim::Pitch, true) => &["pitch == size * inner", "pitch == size * step"],
            (Dim::Pitch, _) => &["pitch == size", "pitch == size * step"],
            (Dim::Pitch2, _) => &["pitch2 == pitch"],
            (Dim::Inner, _) => &["rows == inner", "size == inner"],
            _ => &["rows == size"],
        };
        all.extend(dense.iter().map(|&text| text.into()));
        all.extend(bounds(&dim.to_string(), shapes.iter().map(|shape| shape.get(dim) as i64)));
    }
    let counts = dims.iter().filter(|dim| matches!(dim, Dim::Rows | Dim::Inner));
    let tests = ["<= wg", "<= groups", "<= groups * wg", "% wg == 0", "% wg != 0", "<= size"];
    all.extend(iproduct!(counts, tests).map(|(dim, test)| format!("{dim} {test}")));
    for dim in dims {
        all.extend(remainders(&dim.to_string(), shapes[0].get(dim), ""));
    }
    all
}

/// Bounds on each parameter, and what may matter about a subgroup size.
fn of_params(failing: &[Values]) -> Vec<String> {
    let of_one = |(number, (name, _)): (usize, &(&str, i64))| {
        let values = || failing.iter().map(move |it| it.params[number].1);
        if *name != SUBGROUP {
            return bounds(name, values());
        }
        let (low, high) = values().minmax().into_option().unwrap_or_default();
        let sizes = [format!("subgroup >= {}", 2 * high), format!("subgroup <= {}", low / 2)];
        let relations = [
            "wg % subgroup == 0",
            "wg <= subgroup",
            "wg >= subgroup",
            "wg <= 2 * subgroup",
            "wg <= subgroup^2",
        ];
        sizes.into_iter().chain(relations.map(String::from)).collect()
    };
    failing[0].params.iter().enumerate().flat_map(of_one).collect()
}

/// What may matter about each named dimension, and about pairs of them.
fn of_named(failing: &[Values], shapes: &[Shape]) -> Vec<String> {
    let (first, names) = (failing[0], shapes[0].named.names());
    let values = |name| shapes.iter().map(move |shape| shape.get(Dim::Named(name)) as i64);
    let low =
        shapes.iter().map(|shape| shape.size).min().filter(|&low| low > ROUNDED && names.len() > 1);
    let mut all = Vec::from_iter(
        low.map(|low| format!("{} <= {}", names.join(" * "), 1u64 << (low - 1).ilog2())),
    );
    all.extend(["pow2(wg)", "offset == 0"].map(String::from));
    all.extend(names.iter().flat_map(|name| bounds(name, values(name))));
    all.extend(bounds("wg", shapes.iter().map(|shape| shape.wg as i64)));
    all.extend(of_params(failing));
    all.extend(first.shape.named.iter().flat_map(|(name, value)| remainders(name, value, "")));
    all.extend(remainders("wg", first.shape.wg, ""));
    let tests = ["% wg == 0", "<= wg", "> wg", "<= groups", "% groups == 0"];
    all.extend(iproduct!(names, tests).map(|(name, test)| format!("{name} {test}")));
    all.extend(names.iter().map(|name| format!("pow2({name})")));
    for (a, b) in names.iter().cartesian_product(names).filter(|(a, b)| a != b) {
        all.extend([format!("{a} == {b}"), format!("{a} <= {b}"), format!("{a} % {b} == 0")]);
    }
    for [a, b] in names.iter().array_combinations() {
        let products = values(a).zip(values(b)).map(|(a, b)| a.saturating_mul(b));
        all.extend(bounds(&format!("{a} * {b}"), products).into_iter().take(1));
    }
    all
}

/// Conditions that none of `failing` may meet, the more familiar first.
pub fn conditions(failing: &[Values]) -> Vec<String> {
    let Some(first) = failing.first() else { return Vec::new() };
    let (shapes, Shape { size, wg, .. }) =
        (failing.iter().map(|it| it.shape).collect_vec(), first.shape);
    if first.shape.is_named() {
        return of_named(failing, &shapes);
    }
    let mut all = of_products(&shapes);
    // Zero is a multiple of everything, so an empty input that fails would refute all such rules.
    let not_empty = if shapes.iter().any(|shape| shape.size == 0) { "size > 0 and " } else { "" };
    let multiple_of = |unit: &str| format!("{not_empty}size % {unit} == 0");
    all.extend(["pow2(wg)", &multiple_of("wg"), "size % wg != 0", "offset == 0"].map(String::from));
    all.extend(bounds("wg", shapes.iter().map(|shape| shape.wg as i64)));
    all.extend(bounds("size", shapes.iter().map(|shape| shape.size as i64)));
    all.extend(of_lines(&shapes));
    all.extend(bounds("groups", failing.iter().map(|it| it.groups as i64)));
    all.extend(of_params(failing));
    all.extend(remainders("size", size, not_empty));
    for (name, value) in [("wg", wg), ("groups", first.groups), ("offset", first.offset)] {
        all.extend(remainders(name, value, ""));
    }
    for times in [2, 4, 8, 16] {
        all.push(multiple_of(&format!("({times} * wg)")));
        all.extend(["!= 0", "<= wg"].map(|test| format!("size % ({times} * wg) {test}")));
        all.push(format!("size <= {times} * wg"));
    }
    all.extend(RELATIONS.split(", ").map(String::from));
    all.push(multiple_of("(groups * wg)"));
    all.push(format!("size % wg != {}", size % wg.max(1)));
    for (kind, has) in
        [("pow2(wg)", u64::is_power_of_two as fn(u64) -> bool), ("wg % 32 == 0", |wg| wg % 32 == 0)]
    {
        let wgs = shapes.iter().map(|shape| shape.wg).filter(|&wg| has(wg));
        if let Some((low, high)) = wgs.minmax().into_option() {
            all.extend([format!("{kind} and wg > {high}"), format!("{kind} and wg < {low}")]);
        }
    }
    all
}
