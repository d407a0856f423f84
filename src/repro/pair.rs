//! Prints the statements that keep a result of a pair's other case, and hold this case's to it.

use minijinja::{Value, context};

use super::subject::Subject;
use super::{buffers, literal};
use crate::model::case::Case;
use crate::model::check::Change;
use crate::model::element::Scalar;
use crate::model::operator::Gives;
use crate::model::plan::{Holds, Output, Plan};
use crate::model::tensor::Miss;

/// The places of the result that differs and of the one that it should equal. From run to run any may differ.
fn places(subject: &Subject, miss: &Miss) -> Option<[u64; 2]> {
    (subject.case.change() != Some(Change::Run)).then(|| [miss.index[0], miss.index[1]])
}

/// The C that declares `name` as the result that starts at a place, with its partial results joined in turn.
fn result(
    subject: &Subject,
    (case, plan): (&Case, &Plan),
    output: &Output,
    name: &str,
    at: u64,
) -> String {
    let (reduction, element) =
        (subject.target.reduction(&case.variant), plan.buffers[output.cells.buffer].element);
    let (scalar, buffer) = (element.scalar, buffers::name(plan, output.cells.buffer));
    let cell = |at: String| literal::number(scalar, &format!("{buffer}[{at}]"));
    let width = output.cells.count / case.shape.lines().max(1);
    let first = format!("{name} = {};", cell(at.to_string()));
    if width < 2 || output.holds != Holds::Values || reduction.gives != Gives::Total {
        return first;
    }
    let next = cell(format!("{at} + {}", super::cells::place(0, element.slots(), "i")));
    let own = if scalar.is_float() {
        name.into()
    } else {
        format!("({}){name}", literal::host_type(scalar))
    };
    let joined =
        reduction.op.fold().in_c(scalar, [&own, &next], |bits| literal::constant(scalar, bits));
    let rounded = match scalar {
        Scalar::F16 | Scalar::Bf16 => format!("from_{scalar}({scalar}({joined}))"),
        _ => format!("({}){joined}", literal::host_type(scalar)),
    };
    format!("{first}\nfor (size_t i = 1; i < {width}; i++) {name} = {rounded};")
}

/// The buffer to read back after one case of a pair, with the C that then keeps or compares its result.
pub fn in_c(subject: &Subject, side @ (case, plan): (&Case, &Plan)) -> Vec<Value> {
    let Some(miss) = subject.difference() else { return Vec::new() };
    let Some(output) = plan.outputs.iter().find(|it| it.name == miss.output) else {
        return Vec::new();
    };
    let (buffer, is_own) = (&plan.buffers[output.cells.buffer], std::ptr::eq(case, subject.case));
    let (name, first) =
        (buffers::name(plan, output.cells.buffer), buffer.lead * buffer.element.slots());
    let bytes = (buffer.lead + output.cells.count).max(1) * buffer.element.bytes();
    let read = |variable, at| result(subject, side, output, variable, first + at);
    let digest = |variable| {
        format!(
            "uint64_t digest = 0;\nfor (size_t i = 0; i < {bytes}; i++) digest = digest * 1099511628211 + ((unsigned char *)&{name}[0])[i];\n\
             {variable} = digest % 999999999999989;"
        )
    };
    let (kept, actual, words) = match places(subject, miss) {
        Some([at, beside]) => {
            (read("other", beside), read("actual", at), format!("{name}[{at}] is"))
        }
        None => (digest("other"), digest("actual"), format!("the digest of {name} is")),
    };
    let statements = match is_own {
        false => kept,
        true => format!(
            "{}double actual;\n{actual}\nif (memcmp(&actual, &other, sizeof other)) {{\n\
             printf(\"{words} %.17g, and %.17g for the same values\\n\", actual, other);\nreturn 1;\n}}",
            if miss.is_within { kept + "\n" } else { String::new() }
        ),
    };
    vec![context! { name, bytes, statements }]
}

/// The Python that follows the call of a case, if it is one of a pair. `actual` is what the call gave.
pub fn in_python(subject: &Subject, case: &Case) -> Option<String> {
    let (miss, is_own) = (subject.difference()?, std::ptr::eq(case, subject.case));
    let is_other = subject.other().is_some_and(|other| std::ptr::eq(case, other));
    let flat = match subject.is_pyopencl() {
        true => "np.ravel(actual.get() if hasattr(actual, \"get\") else actual)",
        false => "np.ravel(actual.tolist() if hasattr(actual, \"tolist\") else actual)",
    };
    let kept = (is_other || is_own && miss.is_within).then(|| format!("other = {flat}"));
    let same = match places(subject, miss) {
        Some([at, beside]) => format!("{flat}[{at}] == other[{beside}]"),
        None => format!("{flat}.tobytes() == other.tobytes()"),
    };
    let assertion = is_own.then(|| format!("assert {same}, \"the same values give other bits\""));
    let next = subject.target.configuration(&subject.case.variant).map(|it| it.0);
    let switch = next.filter(|_| is_other && next != subject.first_configuration()).map(|number| {
        format!("for tuner in tuners:\n    tuner.configs = [tuner.all_configs[{number} % len(tuner.all_configs)]]")
    });
    kept.into_iter().chain(switch).chain(assertion).reduce(|a, b| a + "\n" + &b)
}
