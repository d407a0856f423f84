//! Reads the `inputs` and the `grad` of a Python function that is compared with a reference.

use itertools::Itertools;

use crate::model::adapter::{Array, Comparison, Passed, Program};
use crate::model::named::intern;
use crate::model::tensor::UPSTREAM;
use crate::spec::keys::Scope;
use crate::spec::named::{self, is_name};
use crate::spec::signature::{Signature, Tensor, TypeName, Usage};
use crate::spec::suggest;
use crate::spec::table::{Checked, Item, Table};

/// The entry of `grad` that stands for the parameters of a module.
pub const PARAMETERS: &str = "parameters";

fn read_constant(item: Item) -> Checked<Passed> {
    if let Some(table) = item.table() {
        table.allow_only(&["global"])?;
        let name = |text: &str| {
            if is_name(text) { Ok(text.into()) } else { Err("this is not a name".into()) }
        };
        return table.need("global", "\"eps\"")?.parse(name).map(Passed::Global);
    }
    let text = item.text()?;
    let number = text.parse::<f64>().ok().filter(|number| number.is_finite());
    number
        .map(|_| Passed::Number(text))
        .ok_or_else(|| item.error("expected a tensor or a finite number"))
}

fn may_be_float(tensor: &Tensor) -> bool {
    !matches!(tensor.element, TypeName::Fixed(it) if !it.scalar.is_float() || it.scalar.is_fp8())
}

fn read_grad(item: Item, inputs: &[Tensor]) -> Checked<Vec<String>> {
    let floats = inputs.iter().filter(|it| may_be_float(it)).map(|it| it.name).chain([PARAMETERS]);
    if !item.is_list() && item.string().is_none() {
        return Ok(if item.truth()? { floats.map_into().collect() } else { Vec::new() });
    }
    let name = |name: &str| match floats.clone().any(|own| own == name) {
        true => Ok(name.into()),
        false => {
            Err(format!("`{name}` is not an input of floats; {}", suggest(name, floats.clone())))
        }
    };
    item.list().into_iter().map(|item| item.parse(name)).collect()
}

/// The function's signature. How it is called goes into its `program`.
pub fn read(
    table: &Table,
    Scope { names, lines }: Scope,
    program: &mut Program,
) -> Checked<Signature> {
    let key = table.need("inputs", "{ x = \"T[rows, n]\" }")?;
    let Program::Python(function) = program else {
        return Err(key.error("only kernels and Python functions can have named dimensions"));
    };
    let (mut inputs, mut arguments) = (Vec::new(), Vec::new());
    for (name, item) in named::table_of(table, "inputs", "x = \"T[rows, n]\"")? {
        if !is_name(name) || [UPSTREAM, PARAMETERS].contains(&name) {
            return Err(item.error(format!("`{name}` cannot be the name of an input")));
        } else if item.string().is_none() {
            arguments.push((name.into(), read_constant(item)?));
            continue;
        }
        inputs.push(item.parse(|text| named::tensor(intern(name), Usage::Read, text, names))?);
        arguments.push((name.into(), Passed::Tensor));
    }
    if inputs.is_empty() {
        return Err(key.error("at least one input must be a tensor, such as \"T[rows, n]\""));
    }
    let grad = table.optional("grad", |item| read_grad(item, &inputs))?.unwrap_or_default();
    let words = |key| {
        let text = table.optional(key, Item::text)?.unwrap_or_default();
        Ok(text.split_terminator(',').map_into().collect())
    };
    match function.array {
        Some(Array::Pyopencl) => {
            return Err(key.error("pyopencl's arrays cannot have named dimensions"));
        }
        Some(array @ (Array::Numpy | Array::Cupy)) if !grad.is_empty() => {
            let message = format!(
                "{array} has no gradients; compare a backward pass as a function of its own"
            );
            return Err(table.need("grad", "")?.error(message));
        }
        _ => {
            function.comparison = Some(Comparison {
                arguments,
                grad,
                dims: names.dims.into(),
                reference_arguments: words("reference_arguments")?,
                modules: words("modules")?,
            })
        }
    }
    Ok(Signature { dims: lines.dims(names, |_| false), inputs, outputs: Vec::new(), eps: None })
}
