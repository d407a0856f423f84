//! Drafts the target file of a Python function, by calling it as each kind of reduction.

use std::path::Path;

use anyhow::{Result, anyhow};
use itertools::{Itertools, chain, iproduct};

use super::data::{FLAVOURS, Flavour};
use super::survey::{run_alone, runner};
use super::text::{Toml, heading, quote};
use super::{Draft, Trust, magnitudes};
use crate::backend::adapter;
use crate::model::api::Api;
use crate::model::case::{AUTO, Case, Variant};
use crate::model::device::Device;
use crate::model::element::Scalar;
use crate::model::input::{Input, Sequence};
use crate::model::operator::{Gives, Reduction};
use crate::model::outcome::Verdict;
use crate::model::shape::{Form, Shape};
use crate::spec::{self, Target};
use crate::system::files::{MAX_TEXT_BYTES, read_text};
use crate::worker::{Halt, Runner};

const SIZE: usize = 16;

/// Operators that one target may have, since a function is called alike for them.
const FAMILIES: [(Gives, &str); 7] = [
    (
        Gives::Total,
        "sum max min mean absmax norm var sample_var logsumexp sumsq product and or xor",
    ),
    (Gives::Each, "softmax log_softmax rms_norm layer_norm"),
    (Gives::Total, "argmax argmin"),
    (Gives::Scan, "sum max min product"),
    (Gives::Total, "dot"),
    (Gives::Total, "count"),
    (Gives::ExclusiveScan, "sum"),
];

/// The keys of a target, each with its value as TOML and Python both write it.
fn keys(form: Form, gives: Gives, scalars: &[Scalar], ops: &[&str]) -> Vec<(&'static str, String)> {
    let list =
        |words: Vec<String>| format!("[{}]", words.iter().map(|word| quote(word)).join(", "));
    let keys = [
        (form != Form::Whole).then(|| ("shape", quote(&form.to_string()))),
        gives.lead().map(|_| ("gives", quote(&gives.to_string()))),
        Some(("types", list(scalars.iter().map(Scalar::to_string).collect()))),
        (ops == ["count"]).then(|| ("acc", quote("i64"))),
        Some(("ops", list(ops.iter().map(|op| op.to_string()).collect()))),
    ];
    keys.into_iter().flatten().collect()
}

fn write(heading: &str, function: &str, keys: &[(&str, String)]) -> Toml {
    let mut toml = Toml::default();
    toml.comment(heading);
    toml.key("python", quote(function));
    keys.iter().for_each(|(key, value)| toml.key(key, value));
    toml
}

/// A target with what its function says of itself. The inner error is the function's.
fn load(path: &Path, toml: String) -> Result<Result<Target, String>> {
    let target = spec::load_unsaved(path, toml)?;
    Ok(match adapter::handshake(&target.adapters()[0]) {
        Ok(handshake) => target.with_handshake(&handshake).map_err(|error| error.to_string()),
        Err(cause) => Err(cause),
    })
}

/// A case whose lines, one after another, hold the values that `values` gives for their count.
fn case(target: &Target, reduction: &Reduction, values: impl Fn(usize) -> Vec<f64>) -> Case {
    let (scalar, form) = (reduction.element.scalar, target.form());
    let (rows, inner) =
        (if form == Form::Whole { 1 } else { 3 }, if form == Form::Axis { 2 } else { 1 });
    let shape = Shape {
        rows,
        inner,
        ..target.shape(SIZE as u64, if target.only_auto() { AUTO } else { 32 })
    };
    let operands = reduction.op.operands();
    let values = values(operands * shape.lines() as usize);
    let sequence =
        |line: &[f64]| Sequence::flat(0).with((0..).zip(line.iter().map(|&x| scalar.of_float(x))));
    let sequences = values.chunks(SIZE).map(sequence).collect_vec();
    let mut variant = Variant::new(reduction.element, reduction.op);
    variant.params =
        target.params().iter().map(|(name, values)| (name.clone(), values[0])).collect();
    Case::new(variant, shape, Input::of_patterns(&sequences.chunks(operands).collect_vec()))
}

fn flavoured(target: &Target, reduction: &Reduction, flavour: Flavour) -> Case {
    let scalar = reduction.element.scalar;
    let sign = if scalar.is_signed() && flavour == Flavour::Sparse { -1.0 } else { 1.0 };
    case(target, reduction, |lines| {
        flavour.values(scalar, SIZE * lines).into_iter().map(|value| sign * value).collect()
    })
}

/// Why the function is not this reduction after all, if very large or small values show that.
fn refute(runner: &mut Runner, target: &Target, reduction: &Reduction) -> Result<Option<String>> {
    let (op, scalar) = (reduction.op, reduction.element.scalar);
    for values in magnitudes::values(op, scalar, reduction.result.scalar) {
        for (turn, value) in values.into_iter().enumerate() {
            let lines = |count| magnitudes::line(op, SIZE, value).repeat(count);
            let outcome = run_alone(runner, &case(target, reduction, lines))?;
            let results =
                outcome.actual.iter().map(|it| it.scalar.float(it.lanes[0])).collect_vec();
            if outcome.verdict != Verdict::Mismatch || magnitudes::left_range(op, value, &results) {
                continue;
            } else if turn == 0 {
                // It is wrong about the usual magnitude too, so the others say nothing of its operator.
                break;
            }
            return Ok(Some(magnitudes::refutation(op, value)));
        }
    }
    Ok(None)
}

/// Why none of a target's reductions explains the function.
enum Unexplained {
    /// What the function raised, if it raised.
    Differs(Option<String>),
    /// It equals one of them on some values only.
    Refuted(String),
}

/// The first of a target's reductions that explains the function on every flavour of input.
fn recognise(target: Target, device: &Device) -> Result<Result<Reduction, Unexplained>> {
    let (mut runner, target) = runner(target, device);
    let (mut raised, mut wrong) = (None, Vec::new());
    'reductions: for reduction in
        target.reductions().iter().sorted_by_key(|it| !it.element.scalar.is_float())
    {
        // Integers alone would pass a function that takes floats and is wrong about them.
        if wrong.contains(&reduction.op) {
            continue;
        }
        let mut passes = 0;
        for flavour in FLAVOURS {
            let outcome = match run_alone(&mut runner, &flavoured(&target, reduction, flavour)) {
                // Its results have another shape or kind.
                Err(error) if matches!(error.downcast_ref(), Some(Halt::Misdescribed(_))) => {
                    break 'reductions;
                }
                outcome => outcome?,
            };
            match outcome.verdict {
                Verdict::Pass => passes += 1,
                Verdict::Mismatch => {
                    wrong.push(reduction.op);
                    continue 'reductions;
                }
                verdict if verdict.is_finding() => {
                    raised.get_or_insert(format!("{}: {}", outcome.label(), outcome.detail()));
                    if outcome.is_fatal() {
                        break 'reductions;
                    }
                    continue 'reductions;
                }
                _ => {}
            }
        }
        if passes > 1 {
            let refuted = refute(&mut runner, &target, reduction)?;
            return Ok(refuted.map_or(Ok(*reduction), |why| Err(Unexplained::Refuted(why))));
        }
    }
    Ok(Err(Unexplained::Differs(raised)))
}

/// Drafts the target at `path` for the function `name` of a `file` beside it.
pub fn draft(
    file: &Path,
    name: &str,
    path: &Path,
    device: &dyn Fn(Api) -> Result<Device>,
) -> Result<Draft> {
    read_text(file, MAX_TEXT_BYTES)?;
    let function = format!("{}:{name}", file.file_name().unwrap_or_default().to_string_lossy());
    let (mut chosen, mut unloaded, mut raised) = (None, None, None);
    let plain = iproduct!(FAMILIES, [Form::Rows, Form::Whole]);
    for ((gives, ops), form) in chain(plain, iproduct!(FAMILIES, [Form::Axis]).take(2)) {
        // A function that cannot be loaded for one operand may yet take two.
        if unloaded.is_some() && chosen.is_none() && ops != "dot" {
            continue;
        }
        let all = keys(form, gives, &[Scalar::F32, Scalar::I32], &ops.split(' ').collect_vec());
        let target = match load(path, write("", &function, &all).text)? {
            Ok(target) => target,
            Err(cause) => {
                unloaded.get_or_insert(cause);
                continue;
            }
        };
        let device = match &chosen {
            Some(device) => device,
            None => chosen.insert(device(target.api())?),
        };
        let reduction = match recognise(target, device)? {
            Ok(reduction) => reduction,
            Err(Unexplained::Differs(error)) => {
                raised = raised.or(error);
                continue;
            }
            Err(Unexplained::Refuted(why)) => {
                return Err(no_description(&function, &format!("{why}.")));
            }
        };
        let (op, scalar) = (reduction.op.to_string(), reduction.element.scalar);
        let keys = keys(form, gives, &[scalar], &[&op]);
        let keyword = |(key, value): &(&str, String)| match *key {
            "ops" => format!("op={}", quote(&op)),
            key => format!("{key}={value}"),
        };
        let heading = heading(&device.id) + " Add the other types that the function takes.";
        let mut toml = write(&heading, &function, &keys[..keys.len() - 1]);
        toml.guessed_operator(reduction.op);
        return Ok(Draft {
            text: toml.text,
            notes: vec![
                format!("It looks like the {op} of {scalar} on {}; that is a guess from small inputs.", device.id),
                format!(
                    "In a test, the same is: foldfuzz.check({name}, {})",
                    keys.iter().rev().map(keyword).join(", ")
                ),
            ],
            trust: Trust::Fits,
        });
    }
    if let Some(cause) = unloaded.filter(|_| chosen.is_none()) {
        return Err(anyhow!("{function} cannot run: {cause}"));
    }
    let raised =
        raised.map(|error| format!(" On some inputs it ended in {error}.")).unwrap_or_default();
    Err(no_description(
        &function,
        &format!("no operator of foldfuzz explains what it returns.{raised}"),
    ))
}

fn no_description(function: &str, cause: &str) -> anyhow::Error {
    anyhow!(
        "no description fits {function}: {cause}\n\
         That is no finding. Write the target file by hand, with a function that says what is right:\n\n\
         python    = {}\nshape     = \"rows\"\ntypes     = [\"f32\"]\nreference = \"FILE.py:FUNCTION\"",
        quote(function)
    )
}
