//! Reads a target's types and operators, and pairs those that its arguments can serve.

use itertools::{Itertools, iproduct};
use strum::VariantArray;

use super::argument::Argument;
use super::fused::{FusedKeys, need_ops, read_ops};
use super::keys::{Finish, Kernels, filled};
use super::lines::LineKeys;
use super::signature::{Signature, TypeName};
use super::table::{Checked, Item, Table};
use crate::model::element::{Element, Scalar};
use crate::model::fused::Fused;
use crate::model::language::Language;
use crate::model::operator::{Gives, NanPolicy, Operator, Reduction, Ties};
use crate::model::plan::Holds;

/// Says why the arguments or the finish cannot serve a reduction, if they cannot.
fn fits(
    reduction: &Reduction,
    signature: &Signature,
    kernels: Option<&Kernels>,
    lines: LineKeys,
    most_operands: usize,
) -> Result<(), String> {
    let Reduction { op, element, acc, result, gives, starts, .. } = *reduction;
    if lines.named {
        let vector = "write a vector's components as one more dimension, as in `T[n, 4]`";
        return if element.lanes > 1 { Err(vector.into()) } else { Ok(()) };
    } else if [element, acc, result].iter().any(|it| it.scalar.is_fp8()) {
        return Err("fp8 is for tensors with named dimensions; see `dims`".into());
    }
    op.check(element, acc)?;
    if result.lanes != acc.lanes || acc.scalar.is_float() && !result.scalar.is_float() {
        return Err(format!("`acc` is {acc}, which cannot be rounded to a `result` of {result}"));
    } else if op.is_arg() && (starts || gives == Gives::ExclusiveScan) {
        return Err(format!(
            "{op} has no position to give for `start`, or before an exclusive scan's first element"
        ));
    }
    let Some(Kernels { first, finish, .. }) = kernels else { return Ok(()) };
    let inputs = signature.operands();
    let in_place = first.args.iter().any(|arg| matches!(arg, Argument::InPlace(..)));
    let repeats = matches!(finish, Finish::Repeat);
    let computed = inputs == 0 && reduction.has_ramp_formula() && !repeats && lines.is_single();
    let values = signature.giving(Holds::Values).next();
    Err(if op.is_arg() && signature.giving(Holds::Positions).next().is_none() {
        format!("{op} needs an argument such as `index:u32[groups]`")
    } else if !op.is_arg() && values.is_none() {
        "`args` needs a place for the results, such as `out[groups]`".into()
    } else if inputs != most_operands + usize::from(reduction.fused.partners) && !computed {
        format!(
            "`args` has {inputs} `in`; dot needs two, a `reference` up to four, and other operators one"
        )
    } else if repeats && !op.is_repeatable() && !op.is_unknown() {
        format!("{op} cannot run again on its own results; use [then] or finish = \"host\"")
    } else if (repeats || in_place) && result != element {
        let key = if result == acc { "acc" } else { "result" };
        format!(
            "results that become input must have its type, but `{key}` is {result} for {element}"
        )
    } else if result != acc && values.is_some_and(|out| out.element == TypeName::Acc) {
        "the last kernel's `out` has the type `result`; only the first may have `out:acc`".into()
    } else {
        return Ok(());
    })
}

pub fn read_reductions(
    table: &Table,
    signature: &Signature,
    kernels: Option<&Kernels>,
    lines: LineKeys,
    partial: bool,
    options: &[String],
) -> Checked<Vec<Reduction>> {
    let mut types: Vec<Element> = Vec::new();
    for item in filled(table.need("types", "[\"f32\"]")?)? {
        types.extend(item.parse(|text| {
            match text {
                "scalars" => Ok(Scalar::VARIANTS
                    .iter()
                    .filter(|it| !it.is_fp8())
                    .map(|&scalar| scalar.into())
                    .collect()),
                _ => text.split(',').map(str::parse).collect::<Result<Vec<Element>, _>>(),
            }
        })?);
    }
    need_ops(table)?;
    let ops = read_ops(table)?;
    let fused = FusedKeys::read(table, signature, &ops.iter().map(|op| op.0).collect_vec())?;
    let [acc_of, result_of] = [read_type(table, "acc")?, read_type(table, "result")?];
    let starts = table.truth("start", kernels.is_some_and(Kernels::starts))?;
    let relaxed =
        |flag: &str| options.iter().any(|word| word == flag || word == "-cl-fast-relaxed-math");
    let word = table.optional("nan", |item| item.choice(&["propagate", "ignore", "never"]))?;
    let nan = NanPolicy::VARIANTS.iter().copied().find(|it| Some(&*it.to_string()) == word);
    let ties = table.optional("ties", |item| item.choice(Ties::VARIANTS))?.unwrap_or_default();
    let language = kernels.map_or(Language::OpenCl, |kernels| kernels.language);
    let infinities =
        table.truth("infinities", !relaxed("-cl-finite-math-only") && language.has_infinities())?;
    let subnormals = table.truth("subnormals", false)?;
    let signed_zeros = language.api().dialect().signed_zeros
        && !relaxed("-cl-no-signed-zeros")
        && !relaxed("-cl-unsafe-math-optimizations");
    let reduction = |op: Operator, element: Element| {
        let is_widened = lines.named && element.scalar.is_float() && element.scalar.bytes() < 4;
        let acc =
            acc_of(op, element).unwrap_or(if is_widened { Scalar::F32.into() } else { element });
        let result = result_of(op, element).unwrap_or(if lines.named { element } else { acc });
        // A library's call for each operator has results of its own.
        let gives = if kernels.is_none() && op.is_elementwise() && lines.gives == Gives::Total {
            Gives::Each
        } else {
            lines.gives
        };
        let bare = Reduction {
            op,
            element,
            acc,
            result,
            gives,
            starts,
            nan,
            stray_nan: word.is_none() && infinities,
            ties,
            infinities,
            subnormals,
            signed_zeros,
            fused: Fused::default(),
        };
        Reduction { fused: fused.of(&bare, acc_of(op, element).is_some()), ..bare }
    };
    let most_operands = ops.iter().map(|(op, _)| op.operands()).max().unwrap_or(1);
    let check = |reduction: &Reduction| {
        fits(reduction, signature, kernels, lines, most_operands)?;
        fused.check(reduction, lines, partial)
    };
    // Odd pairs such as a float xor are passed over, but an operator that fits no type is a mistake.
    for &(op, item) in &ops {
        if types.iter().all(|&element| check(&reduction(op, element)).is_err()) {
            check(&reduction(op, types[0])).map_err(|message| item.error(message))?;
        }
    }
    let pairs = iproduct!(ops.iter().map(|op| op.0).unique(), types.iter().copied().unique());
    Ok(pairs.map(|(op, element)| reduction(op, element)).filter(|r| check(r).is_ok()).collect())
}

/// Reads `acc` or `result`: one type, `"T"` for the input's, or a table by operator or else by type.
pub(super) fn read_type(
    table: &Table,
    key: &str,
) -> Checked<impl Fn(Operator, Element) -> Option<Element> + use<>> {
    let parse = |item: Item| {
        item.parse(
            |text| if text.trim() == "T" { Ok(None) } else { text.parse::<Element>().map(Some) },
        )
    };
    let (mut by_op, mut by_type, mut always) = (Vec::new(), Vec::new(), None);
    match table.get(key).map(|item| (item, item.table())) {
        Some((item, None)) => always = Some(parse(item)?),
        Some((_, Some(table))) => {
            for (key, item) in table.entries() {
                let acc = parse(item)?;
                match (key.parse::<Operator>(), key.parse::<Element>()) {
                    (Ok(op), _) => by_op.push((op, acc)),
                    (_, Ok(element)) => by_type.push((element, acc)),
                    _ => {
                        return Err(
                            item.error(format!("`{key}` is neither an operator nor a type"))
                        );
                    }
                }
            }
        }
        None => {}
    }
    Ok(move |op, element| {
        let for_op = by_op.iter().find(|entry| entry.0 == op).map(|entry| entry.1);
        let for_type = by_type.iter().find(|entry| entry.0 == element).map(|entry| entry.1);
        for_op.or(for_type).or(always).map(|given| given.unwrap_or(element))
    })
}
