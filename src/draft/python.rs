//! Drafts the target file of a Python function, by calling it as each kind of reduction.

use std::path::Path;

use anyhow::{Result, anyhow, bail};
use itertools::{Itertools, chain, iproduct};
use strum::VariantArray;
use toml_edit::Value;

use super::data::{FLAVOURS, Flavour};
use super::extremes;
use super::file::{TargetFile, list};
use super::outcome::{Draft, Trust, Undrafted};
use super::survey::{blank, run_alone, runner};
use crate::backend::adapter;
use crate::model::api::Api;
use crate::model::case::{AUTO, Case};
use crate::model::device::Device;
use crate::model::element::Scalar;
use crate::model::input::{Input, Sequence};
use crate::model::operator::{Gives, Operator, Reduction};
use crate::model::outcome::Verdict;
use crate::model::shape::{Dim, Form, Shape};
use crate::spec::Target;
use crate::system::files::{MAX_TEXT_BYTES, read_text};
use crate::worker::Halt;

const SIZE: usize = 16;

/// The operators for which a function is called alike, so that one target can have them all. The
/// likeliest come first.
fn families() -> Vec<(Gives, Vec<Operator>)> {
    let known = Operator::VARIANTS.iter().copied();
    let known = known.filter(|op| !op.is_user_defined() && op.fold().commutes());
    let family = |gives, has: fn(&Operator) -> bool| (gives, known.clone().filter(has).collect());
    vec![
        family(Gives::Total, |op| {
            !op.is_elementwise() && !op.is_arg() && op.operands() == 1 && op.weighs_elements()
        }),
        family(Gives::Each, |op| op.is_elementwise()),
        family(Gives::Total, |op| op.is_arg()),
        family(Gives::Scan, |op| op.is_repeatable() && !op.is_fused() && !op.fold().is_bitwise()),
        family(Gives::Total, |op| op.operands() == 2),
        family(Gives::Total, |op| !op.weighs_elements()),
        family(Gives::ExclusiveScan, |op| op.adds() && op.keeps_elements()),
    ]
}

/// The keys of a target before `ops`. TOML and Python write their values alike.
fn keys(form: Form, gives: Gives, scalars: &[Scalar], op: Operator) -> Vec<(&'static str, Value)> {
    let keys = [
        form.has_lines().then(|| ("shape", form.to_string().into())),
        gives.first_includes().map(|_| ("gives", gives.to_string().into())),
        Some(("types", list(scalars))),
        (!op.weighs_elements()).then(|| ("acc", "i64".into())),
    ];
    keys.into_iter().flatten().collect()
}

fn write(mut file: TargetFile, function: &str, keys: &[(&str, Value)]) -> TargetFile {
    file.set("python", function);
    keys.iter().for_each(|(key, value)| file.set(key, value.clone()));
    file
}

/// A target with what its function says of itself. The inner error is the function's.
fn load(path: &Path, file: &TargetFile) -> Result<Result<Target, String>> {
    let target = file.load(path)?;
    let handshake = adapter::handshake(&target.adapters()[0]);
    Ok(handshake.and_then(|it| target.with_handshake(&it).map_err(|error| error.to_string())))
}

fn flavoured(like: &Case, flavour: Flavour) -> Case {
    let (scalar, operands) = (like.variant.element.scalar, like.variant.op.operands());
    let sign = if scalar.is_signed() && flavour == Flavour::Sparse { -1.0 } else { 1.0 };
    let values = flavour.values(scalar, SIZE * operands * like.shape.lines() as usize);
    let sequence = |line: &[f64]| {
        Sequence::flat(0).with((0..).zip(line.iter().map(|x| scalar.of_float(sign * x))))
    };
    let sequences = values.chunks(SIZE).map(sequence).collect_vec();
    like.with_input(Input::of_patterns(&sequences.chunks(operands).collect_vec()))
}

/// The first of a target's reductions that explains the function on every flavour of input. The
/// first error that the function raises goes to `raised`.
fn recognise(
    target: Target,
    device: &Device,
    raised: &mut Option<String>,
) -> Result<Option<Reduction>> {
    let (mut runner, target) = runner(target, device);
    let wg = if target.only_auto() { AUTO } else { 32 };
    let (shape, mut wrong) = (Shape::of(target.form(), [SIZE as u64, wg, 3, 2]), Vec::new());
    let floats_first = target.reductions().iter().sorted_by_key(|it| !it.element.scalar.is_float());
    'reductions: for reduction in floats_first {
        // Integers alone would pass a function that takes floats and is wrong about them.
        if wrong.contains(&reduction.op) {
            continue;
        }
        let (like, mut passes) = (blank(&target, &runner.device, reduction, shape, 0), 0);
        for flavour in FLAVOURS {
            let outcome = match run_alone(&mut runner, &flavoured(&like, flavour)) {
                // Its results have another shape or kind.
                Err(error) if matches!(error.downcast_ref(), Some(Halt::Misdescribed(_))) => {
                    return Ok(None);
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
                        return Ok(None);
                    }
                    continue 'reductions;
                }
                _ => {}
            }
        }
        if passes > 1 {
            extremes::try_on(&mut runner, reduction, &like, SIZE as u64 - 1)?;
            return Ok(Some(*reduction));
        }
    }
    Ok(None)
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
    let (mut chosen, mut unloaded, mut raised, families) = (None, None, None, families());
    let plain = iproduct!(&families, chain(Form::having(&[Dim::Rows]), [Form::default()]));
    for (&(gives, ref ops), form) in
        chain(plain, iproduct!(&families[..2], Form::having(&[Dim::Inner])))
    {
        // A function that cannot be loaded for one operand may yet take two.
        if unloaded.is_some() && chosen.is_none() && ops[0].operands() == 1 {
            continue;
        }
        let all = keys(form, gives, &[Scalar::F32, Scalar::I32], ops[0]);
        let mut file = write(TargetFile::default(), &function, &all);
        file.set("ops", list(ops));
        let target = match load(path, &file)? {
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
        let Reduction { op, element, .. } = match recognise(target, device, &mut raised) {
            Ok(Some(reduction)) => reduction,
            Ok(None) => continue,
            Err(why) if why.is::<Undrafted>() => {
                bail!(no_description(&function, &format!("{why}.")))
            }
            Err(error) => return Err(error),
        };
        let (keys, id) = (keys(form, gives, &[element.scalar], op), &device.id);
        let mut file = TargetFile::tried_on(id);
        file.comment("Add the other types that the function takes.");
        file = write(file, &function, &keys);
        file.guess_operator(op);
        let keywords = keys.iter().rev().map(|(key, value)| format!("{key}={value}")).join(", ");
        let notes = vec![
            format!(
                "It looks like the {op} of {element} on {id}; that is a guess from small inputs."
            ),
            format!("In a test, the same is: foldfuzz.check({name}, op=\"{op}\", {keywords})"),
        ];
        return Ok(Draft { text: file.text(), notes, trust: Trust::Fits });
    }
    if let Some(cause) = unloaded.filter(|_| chosen.is_none()) {
        bail!("{function} cannot run: {cause}");
    }
    let raised =
        raised.map(|error| format!(" On some inputs it ended in {error}.")).unwrap_or_default();
    let cause = format!("no operator of foldfuzz explains what it returns.{raised}");
    Err(no_description(&function, &cause))
}

fn no_description(function: &str, cause: &str) -> anyhow::Error {
    anyhow!(
        "no description fits {function}: {cause}\n\
         That is no finding. Write the target file by hand, with a function that says what is right:\n\n\
         python    = {}\nshape     = \"rows\"\ntypes     = [\"f32\"]\nreference = \"FILE.py:FUNCTION\"",
        Value::from(function)
    )
}
