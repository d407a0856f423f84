//! Prints the C that compares a case's results with the constants that the oracle worked out.

use itertools::Itertools;
use minijinja::{Value, context};

use super::cells::place;
use super::literal::{self, constant, double};
use super::right::{self, Ranges, Right};
use super::subject::Subject;
use super::{buffers, pair};
use crate::model::case::Case;
use crate::model::element::Scalar;
use crate::model::operator::{Fold, Gives};
use crate::model::plan::{Cells, Holds, Plan};
use crate::oracle::Expected;

/// Each buffer to read back, with the statements that then check it. Positions come first, while
/// the host's copy of the input is as it was.
pub fn print(subject: &Subject, side: (&Case, &Plan)) -> Vec<Value> {
    let is_own = std::ptr::eq(side.0, subject.case);
    if subject.case.is_pair()
        && (is_own || subject.other().is_some_and(|it| std::ptr::eq(it, side.0)))
    {
        return pair::in_c(subject, side);
    } else if !is_own {
        return Vec::new();
    }
    let (plan, rights) = (&subject.plan, right::results(subject));
    let Some(first) = rights.first() else { return Vec::new() };
    let positions = plan.cells(Holds::Positions).filter(|_| first.total.position.is_some());
    // They have a block of their own, since the check of the values declares the same names.
    let block = |statements| format!("{{\n{statements}\n}}");
    let positions = positions.map(|cells| (cells, block(check_positions(subject, cells, &rights))));
    let values = right::values(subject).map(|cells| (cells, check_values(subject, cells, &rights)));
    let result = |(Cells { buffer, count, .. }, statements): (Cells, String)| {
        let bytes =
            (plan.buffers[buffer].lead + count).max(1) * plan.buffers[buffer].element.bytes();
        context! { name => buffers::name(plan, buffer), bytes, statements }
    };
    positions.into_iter().chain(values).map(result).collect()
}

/// The constants of some results, which one piece of code checks in turn.
struct Table {
    /// Where each result is.
    places: Vec<u64>,
    declarations: String,
}

impl Table {
    /// An expression for the current result's item.
    fn column(
        &mut self,
        kind: &str,
        name: &str,
        items: impl Iterator<Item = impl ToString>,
    ) -> String {
        let items = items.map(|item| item.to_string()).collect_vec();
        if let [only] = &items[..] {
            return only.clone();
        }
        let list = literal::list('{', items.into_iter(), '}');
        self.declarations += &format!("{kind} {name}[] = {list};\n");
        format!("{name}[k]")
    }

    /// The statements that run `body` for each result, with its place in `at`.
    fn each(mut self, body: &str) -> String {
        let places = std::mem::take(&mut self.places);
        let stride = places.get(1).map_or(1, |second| second.wrapping_sub(places[0]));
        let even = places.iter().tuple_windows().all(|(a, b)| a < b && b - a == stride);
        let body = match places[..] {
            [only] => format!("size_t at = {only};\n{body}"),
            _ => {
                let at = match even {
                    true => place(places[0], stride, "k"),
                    false => self.column("size_t", "places", places.iter()),
                };
                let count = places.len();
                format!("for (size_t k = 0; k < {count}; k++) {{\nsize_t at = {at};\n{body}\n}}")
            }
        };
        self.declarations + &body
    }
}

fn fail_if(wrong: &str, print: &str) -> String {
    format!("if ({wrong}) {{\nprintf({print});\nreturn 1;\n}}")
}

/// The type in which a result is held, and how it is printed: the format, and a cast to suit it.
fn printed(acc: Scalar) -> (String, &'static str, &'static str) {
    match acc {
        _ if acc.is_float() => ("double".into(), "%.17g", ""),
        _ if acc.is_signed() => (literal::host_type(acc), "%lld", "(long long)"),
        _ => (literal::host_type(acc), "%llu", "(unsigned long long)"),
    }
}

/// The statements that fold `partial` into `actual`.
fn combine(fold: Fold, acc: Scalar) -> String {
    match (fold.symbol(), fold.direction()) {
        (Some(wins), Some(direction)) if acc.is_float() => format!(
            "if (isnan(partial) || partial {wins} actual) actual = partial;\n\
             if (partial == actual && {}signbit(partial)) actual = partial; // -0 is below 0.",
            if direction == 1 { "!" } else { "" }
        ),
        (Some(symbol), None) if acc.is_float() => format!("actual {symbol}= partial;"),
        // Unsigned arithmetic wraps where signed would be undefined.
        (Some(symbol), None) => format!("actual {symbol}= (uint64_t)partial;"),
        _ => format!("actual = {};", fold.in_c(acc, ["actual", "partial"], |it| constant(acc, it))),
    }
}

/// The statements that declare `actual` as the result whose cells start at `at`.
fn actual(subject: &Subject, cells: Cells, skip_nan: bool) -> String {
    let (element, fold) =
        (subject.plan.buffers[cells.buffer].element, subject.case.variant.op.fold());
    let (acc, name) = (element.scalar, buffers::name(&subject.plan, cells.buffer));
    let (host, cell) = (printed(acc).0, |at: &str| literal::number(acc, &format!("{name}[{at}]")));
    let totals = subject.target.reduction(&subject.case.variant).gives == Gives::Total;
    let (width, skip_nan) = (right::width(subject, cells), skip_nan && acc.is_float() && totals);
    if width == 1 && !skip_nan {
        let host = if subject.target.is_named() { "double" } else { &host };
        return format!("{host} actual = {};", cell("at"));
    }
    let identity = fold.identity(acc, true);
    let identity =
        if acc.is_float() { double(acc.float(identity)) } else { constant(acc, identity) };
    let skip = if skip_nan { "if (isnan(partial)) continue;\n" } else { "" };
    format!(
        "{host} actual = {identity};\nfor (size_t i = 0; i < {width}; i++) {{\n\
         {host} partial = {};\n{skip}{}\n}}",
        cell(&format!("at + {}", place(0, element.slots(), "i"))),
        combine(fold, acc)
    )
}

/// A condition that holds when the float `actual` is outside its range.
fn outside(ranges: &Ranges, low: &str, high: &str) -> String {
    let mut wrong = format!("!({low} <= actual && actual <= {high})");
    if ranges.has_signed_zero() {
        let other_sign = |end| format!("!signbit(actual) != !signbit({end})");
        wrong += &format!(" || ({} && {})", other_sign(low), other_sign(high));
    }
    if ranges.has_nan() { format!("isnan({low}) ? !isnan(actual) : {wrong}") } else { wrong }
}

fn check_values(subject: &Subject, cells: Cells, rights: &[Right]) -> String {
    let element = subject.plan.buffers[cells.buffer].element;
    let (acc, name) = (element.scalar, buffers::name(&subject.plan, cells.buffer));
    let components = rights
        .iter()
        .flat_map(|right| (right.cell(subject, cells) * element.slots()..).zip(&right.total.lanes));
    let (places, expected): (Vec<u64>, Vec<&Expected>) = components.unzip();
    let mut table = Table { places, declarations: String::new() };
    // A reference allows a range of integers too.
    let shown = if subject.target.is_named() { Scalar::F64 } else { acc };
    let ((host, format, cast), ranges) = (printed(shown), Ranges::of(expected.iter().copied()));
    let (wrong, words, values) = if ranges.are_numbers() {
        let item = |it: &&Expected| match it {
            Expected::Integer(bits) => constant(acc, *bits),
            _ => it.ends().map(|ends| double(ends[1])).unwrap_or_default(),
        };
        let expected = table.column(&host, "expected", expected.iter().map(item));
        (format!("actual != {expected}"), format.into(), format!("{cast}{expected}"))
    } else {
        let [low, high] = [("low", 0), ("high", 1)].map(|(name, end)| {
            table.column("double", name, ranges.0.iter().map(|range| double(range[end])))
        });
        (outside(&ranges, &low, &high), format!("{format} to {format}"), format!("{low}, {high}"))
    };
    let actual = actual(subject, cells, rights.iter().any(|right| right.total.skip_nan));
    let print = format!(
        "\"{name}[%zu]: expected {words}, actual {format}\\n\", at, {values}, {cast}actual"
    );
    table.each(&format!("{actual}\n{}", fail_if(&wrong, &print)))
}

/// The right position beats every other, so the host need only look for it among the candidates.
fn check_positions(subject: &Subject, cells: Cells, rights: &[Right]) -> String {
    let (plan, scalar) = (&subject.plan, subject.case.variant.element.scalar);
    let (name, width) = (buffers::name(plan, cells.buffer), right::width(subject, cells));
    let positions = || rights.iter().filter_map(|right| right.total.position);
    let places = rights.iter().map(|right| right.cell(subject, cells)).collect();
    let mut table = Table { places, declarations: String::new() };
    let expected = table.column("uint64_t", "expected", positions().map(|it| it.index));
    let ties = positions().any(|it| it.any_equal && it.tied);
    let lengths = rights.iter().map(|right| right.elements.len);
    let length =
        if ties || width > 1 { table.column("size_t", "length", lengths) } else { "".into() };
    let mut test = format!("found |= position == {expected};");
    if ties {
        let (input, step) = (plan.inputs[0].buffer, rights[0].elements.stride);
        let starts = rights.iter().map(|right| plan.buffers[input].lead + right.elements.at);
        let start = table.column("size_t", "start", starts);
        let element =
            |at| format!("{}[{start} + {}]", buffers::name(plan, input), place(0, step, at));
        let [own, winner] = ["position", &expected].map(|at| literal::number(scalar, &element(at)));
        let nans = match scalar.is_float() {
            true => format!(" || (isnan({own}) && isnan({winner}))"),
            false => String::new(),
        };
        test = format!(
            "// An equal element is as good.\nif (position < {length}) found |= {own} == {winner}{nans};"
        );
    }
    if width > 1 {
        let candidates = &plan.buffers[cells.buffer];
        let poison = constant(candidates.element.scalar, candidates.poison);
        let unwritten = format!("position >= {length} && {name}[at + i] == {poison}");
        let print = format!("\"`{name}[%zu]` was never written\\n\", at + i");
        test = format!("{test}\n{}", fail_if(&unwritten, &print));
    }
    let print = format!(
        "\"{name}[%zu]: expected position %lld, actual %lld\\n\", at, (long long){expected}, (long long){name}[at]"
    );
    table.each(&format!(
        "int found = 0;\nfor (size_t i = 0; i < {width}; i++) {{\nuint64_t position = {name}[at + i];\n{test}\n}}\n{}",
        fail_if("!found", &print)
    ))
}
