//! Sets a target file's `args` and `constants` beside what its shader takes.

use itertools::Itertools;

use crate::backend::signature::{Parameter, takes_buffer, takes_value};
use crate::model::element::{Bits, Scalar};
use crate::model::plan::{ARRAY, Arg, Buffer, Launch, Plan, RECORD};
use crate::model::shader::{Binding, Constant, DEFAULT, Field, Interface};

/// The arguments that take the bindings 0, 1 and so on.
pub fn bound(launch: &Launch) -> impl Iterator<Item = Option<usize>> {
    launch.args.iter().filter_map(|arg| match *arg {
        Arg::Buffer { buffer, .. } => Some(Some(buffer)),
        Arg::Null => Some(None),
        _ => None,
    })
}

/// The scalars that are the push constants, in order.
pub fn pushed(launch: &Launch) -> impl Iterator<Item = (Scalar, Bits)> {
    launch.args.iter().flat_map(|arg| match *arg {
        Arg::Value { element, bits } => vec![(element.scalar, bits); element.lanes.into()],
        Arg::Struct(ref fields) => fields.clone(),
        _ => Vec::new(),
    })
}

/// The value of an entry of `constants` that is not [`DEFAULT`].
pub fn number(text: &str) -> f64 {
    text.parse().unwrap_or(f64::from(text == "true"))
}

/// The same, as the bits of a constant's type.
pub fn constant(text: &str, id: u64, scalar: Scalar) -> Result<Bits, String> {
    let (value, bits) = (number(text), scalar.of_float(number(text)));
    match scalar {
        Scalar::Bool => Ok((value != 0.0).into()),
        _ if scalar.is_float() || scalar.float(bits) == value => Ok(bits),
        _ => Err(format!(
            "specialisation constant {id} is of type {scalar}, but `constants` gives it {text}"
        )),
    }
}

pub fn check_constants(declared: &[Constant], given: &[String]) -> Result<(), String> {
    let given = (0..).zip(given).filter(|it| it.1 != DEFAULT).map(|it| it.0).collect_vec();
    if let Some(number) =
        given.iter().find(|&&number| declared.iter().all(|it| it.number != number))
    {
        let all =
            declared.iter().map(|it| format!("{} {}", it.number, it.name).trim_end().to_owned());
        let all = all.pad_using(1, |_| "none".into()).join(", ");
        return Err(format!(
            "the shader has no specialisation constant {number} (it has {all}); write \"{DEFAULT}\" in that place of `constants`"
        ));
    }
    let is_needed =
        |it: &&Constant| (it.is_width || !it.has_default) && !given.contains(&it.number);
    declared.iter().find(is_needed).map_or(Ok(()), |Constant { number, name, is_width, .. }| {
        let value = if *is_width { "wg" } else { "1" };
        let entries =
            (0..*number).map(|_| DEFAULT).chain([value]).map(|it| format!("\"{it}\"")).join(", ");
        let why = if *is_width {
            "the local size".into()
        } else {
            format!("`{name}`, which has no default")
        };
        Err(format!(
            "specialisation constant {number} is {why}; give it, as in constants = [{entries}]"
        ))
    })
}

fn of_scalar(scalar: Scalar) -> Parameter {
    Parameter { scalar: Some(scalar), ..Parameter::default() }
}

fn takes(field: &Field, given: Scalar) -> bool {
    takes_value(
        &Parameter { bytes: Some(field.scalar.bytes()), ..of_scalar(field.scalar) },
        given.into(),
    )
}

fn listing(fields: &[Field]) -> String {
    fields
        .iter()
        .map(|it| format!("{}: {}", it.name, it.scalar).trim_start_matches(": ").to_owned())
        .join(", ")
}

/// Why a binding does not take a buffer, if it does not.
fn misfit(binding: &Binding, buffer: &Buffer, is_output: bool) -> Option<String> {
    let Buffer { role, element, .. } = buffer;
    let needed = binding.fields.iter().map(Field::end).max().unwrap_or(0);
    let is_listed = [ARRAY, RECORD].contains(role);
    let is_of_type = |field: &Field| match *role {
        ARRAY if !binding.is_open => takes(field, element.scalar),
        RECORD => true,
        _ => takes_buffer(&of_scalar(field.scalar), buffer),
    };
    Some(if binding.is_read_only && is_output {
        format!("is read-only, but `args` gives it `{role}`")
    } else if is_listed && !binding.is_open && buffer.bytes() < needed {
        format!(
            "takes {needed} bytes ({}), padding included, but `args` gives {}",
            listing(&binding.fields),
            buffer.bytes()
        )
    } else if binding.fields.iter().all(is_of_type)
        || !is_listed && binding.fields.iter().any(is_of_type)
    {
        return None;
    } else if is_listed {
        format!(
            "holds {}, but `args` gives values of {element}; write mixed types like `[{{size:u32, eps:f32}}]`",
            listing(&binding.fields)
        )
    } else {
        format!(
            "holds {}, but `args` gives `{role}`, a buffer of {element}",
            binding.fields.iter().map(|it| it.scalar).unique().join(" and ")
        )
    })
}

/// Says in a sentence how a launch's arguments do not fit its shader.
pub fn check(interface: &Interface, plan: &Plan, launch: &Launch) -> Result<(), String> {
    let (buffers, values) = (bound(launch).collect_vec(), pushed(launch).collect_vec());
    if let Some(Binding { number, name, is_uniform, .. }) =
        interface.bindings.iter().find(|it| it.number as usize >= buffers.len())
    {
        let hint = if *is_uniform { "; a uniform is written like `[size]:u32`" } else { "" };
        let count = buffers.len();
        return Err(format!(
            "the shader uses binding {number}, `{name}`, but `args` gives only {count} buffers{hint}"
        ));
    }
    for (number, place) in (0..).zip(buffers).filter_map(|it| Some((it.0, it.1?))) {
        let buffer = &plan.buffers[place];
        let is_last = plan.launches().last().is_some_and(|last| std::ptr::eq(last, launch));
        let is_read_back = plan.outputs.iter().any(|it| it.cells.buffer == place);
        let is_output = is_last && is_read_back && buffer.role != "tmp";
        let views = interface.bindings.iter().filter(|it| it.number == number).collect_vec();
        if views.is_empty() && ["in", "inout", "out", "index"].contains(&buffer.role) {
            let all =
                interface.descriptors().map(|it| format!("{} `{}`", it.number, it.name)).join(", ");
            return Err(format!(
                "`{}` would be binding {number}, but the shader uses only {all}; `null` skips a binding",
                buffer.role
            ));
        }
        let misfits: Option<Vec<_>> =
            views.iter().map(|view| misfit(view, buffer, is_output)).collect();
        if let Some(why) = misfits.iter().flatten().next() {
            return Err(format!("binding {number}, `{}`, {why}", views[0].name));
        }
    }
    if values.len() != interface.pushed.len() {
        let (own, given) = (interface.pushed.len(), values.len());
        return Err(match own {
            0 => "the shader has no push constants, but `args` gives scalars; a uniform is written like `[size]:u32`".into(),
            _ => format!("the shader has {own} push constants ({}), but `args` gives {given}", listing(&interface.pushed)),
        });
    }
    match (1..)
        .zip(interface.pushed.iter().zip(values))
        .find(|(_, (field, value))| !takes(field, value.0))
    {
        Some((number, (Field { name, scalar, .. }, (given, _)))) => Err(format!(
            "push constant {number}, `{name}`, is of type {scalar}, but `args` gives {given}"
        )),
        None => Ok(()),
    }
}
