//! Prints the C that holds several results to tables of what is right.

use itertools::Itertools;

use super::buffers;
use super::cells::place;
use super::literal::{self, constant, double};
use super::results::{fail_if, fold, printed};
use super::right::{self, Right};
use super::subject::Subject;
use crate::model::plan::{Cells, Contents};
use crate::oracle::Expected;

fn table(kind: &str, name: &str, items: impl Iterator<Item = impl ToString>) -> String {
    format!("{kind} {name}[] = {};\n", literal::list('{', items.map(|it| it.to_string()), '}'))
}

/// A loop in which `at` is each of these places in turn, and `k` counts them.
fn each(places: &[u64], tables: &str, body: &str) -> String {
    let stride = places.get(1).map_or(1, |second| second.wrapping_sub(places[0]));
    let even = places.iter().tuple_windows().all(|(a, b)| a < b && b - a == stride);
    let (list, at) = match even {
        true => (String::new(), place(places[0], stride, "k")),
        false => (table("size_t", "places", places.iter()), "places[k]".into()),
    };
    let count = places.len();
    format!(
        "{{\n{tables}{list}for (size_t k = 0; k < {count}; k++) {{\nsize_t at = {at};\n{body}\n}}\n}}"
    )
}

pub fn check_values(subject: &Subject, cells: Cells, rights: &[Right]) -> String {
    let buffer = &subject.plan.buffers[cells.buffer];
    let (acc, slots, name) =
        (buffer.element.scalar, buffer.element.slots(), buffers::name(&subject.plan, cells.buffer));
    let lanes = rights.iter().flat_map(|right| {
        let first = right.cell(subject, cells) * slots;
        (first..).zip(&right.total.lanes)
    });
    let (places, expected): (Vec<u64>, Vec<&Expected>) = lanes.unzip();
    let (host, format, cast) = printed(acc);
    let integer = |it: &&Expected| {
        if let Expected::Integer(bits) = it { constant(acc, *bits) } else { String::new() }
    };
    let ranges = || expected.iter().map(|it| right::range(it));
    let ends = |name, end: usize| table("double", name, ranges().map(|range| double(range[end])));
    let (tables, wrong, words, values) = if !acc.is_float() || ranges().all(right::is_plain) {
        let tables = if acc.is_float() {
            ends("expected", 1)
        } else {
            table(&host, "expected", expected.iter().map(integer))
        };
        (tables, "actual != expected[k]".into(), format.into(), format!("{cast}expected[k]"))
    } else {
        let mut wrong = String::from("!(low[k] <= actual && actual <= high[k])");
        if ranges().any(|range| range[0] == 0.0 && !right::is_plain(range) && range[1] == 0.0) {
            wrong += " || (!signbit(actual) != !signbit(low[k]) && !signbit(actual) != !signbit(high[k]))";
        }
        if ranges().any(|range| range[0].is_nan()) {
            wrong = format!("isnan(low[k]) ? !isnan(actual) : {wrong}");
        }
        (
            ends("low", 0) + &ends("high", 1),
            wrong,
            format!("{format} to {format}"),
            String::from("low[k], high[k]"),
        )
    };
    let skip_nan = rights.iter().any(|right| right.total.skip_nan);
    let cell = |counter: Option<&str>| {
        counter.map_or("at".into(), |i| format!("at + {}", place(0, slots, i)))
    };
    let fold = fold(subject, cells, "actual", &cell, skip_nan);
    let print = format!(
        "\"{name}[%zu]: expected {words}, actual {format}\\n\", at, {values}, {cast}actual"
    );
    each(&places, &tables, &format!("{fold}\n{}", fail_if(&wrong, &print)))
}

/// The right position beats every other, so the host need only look for it among the candidates.
pub fn check_positions(subject: &Subject, cells: Cells, rights: &[Right]) -> String {
    let (plan, scalar) = (&subject.plan, subject.case.variant.element.scalar);
    let (name, width) = (buffers::name(plan, cells.buffer), right::width(subject, cells));
    let positions = || rights.iter().filter_map(|right| right.total.position);
    let mut tables = table("uint64_t", "expected", positions().map(|position| position.index));
    let mut test = String::from("found |= position == expected[k];");
    let input = plan.buffers.iter().position(|it| matches!(it.contents, Contents::Input { .. }));
    if let Some(input) = input.filter(|_| positions().any(|it| it.any_equal && it.tied)) {
        let (lead, step) = (plan.buffers[input].lead, rights[0].elements.stride);
        tables += &table("size_t", "starts", rights.iter().map(|right| lead + right.elements.at));
        tables += &table("size_t", "lengths", rights.iter().map(|right| right.elements.len));
        let element =
            |at| format!("{}[starts[k] + {}]", buffers::name(plan, input), place(0, step, at));
        let [own, winner] =
            ["position", "expected[k]"].map(|at| literal::number(scalar, &element(at)));
        let nans = if scalar.is_float() {
            format!(" || (isnan({own}) && isnan({winner}))")
        } else {
            String::new()
        };
        test = format!(
            "// An equal element is as good.\nif (position < lengths[k]) found |= {own} == {winner}{nans};"
        );
    }
    let print = format!(
        "\"{name}[%zu]: expected position %lld, actual %lld\\n\", at, (long long)expected[k], (long long){name}[at]"
    );
    let body = format!(
        "int found = 0;\nfor (size_t i = 0; i < {width}; i++) {{\nuint64_t position = {name}[at + i];\n{test}\n}}\n{}",
        fail_if("!found", &print)
    );
    each(&rights.iter().map(|right| right.cell(subject, cells)).collect_vec(), &tables, &body)
}
