//! Compares what a kernel declares with what its target file passes, and complains only when sure.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::fast::FixedState;
use itertools::Itertools;

use crate::model::api::Api;
use crate::model::element::{Element, Scalar};
use crate::model::plan::{ARRAY, Arg, Buffer, Launch, Plan, RECORD, struct_bytes};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passing {
    Global,
    /// A pointer to at most `limit` bytes.
    Constant {
        limit: u64,
    },
    Local,
    Value,
}

/// As much of a kernel's parameter as the runtime tells.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Parameter {
    /// Its declaration, for messages.
    pub text: String,
    pub passing: Option<Passing>,
    /// The component type of the value, or of what is pointed to.
    pub scalar: Option<Scalar>,
    /// The bytes that are passed.
    pub bytes: Option<u64>,
}

/// The component type and count of a type that is built in. A typedef could be anything.
pub fn built_in_type(name: &str, api: Api) -> Option<(Scalar, u64)> {
    let words = name.split(['*', ' ']).filter(|word| {
        !matches!(*word, "" | "const" | "volatile" | "restrict" | "__restrict" | "__restrict__")
    });
    let name = words.collect_vec().join(" ");
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let scalar = match stem {
        _ if name == "__nv_bfloat16" => return Some((Scalar::Bf16, 1)),
        "char" | "signed char" => Scalar::I8,
        "uchar" | "unsigned char" | "bool" => Scalar::U8,
        "short" => Scalar::I16,
        "ushort" | "unsigned short" => Scalar::U16,
        "int" => Scalar::I32,
        "uint" | "unsigned int" => Scalar::U32,
        "long" | "long long" | "longlong" => Scalar::I64,
        "ulong" | "unsigned long" | "unsigned long long" | "ulonglong" => Scalar::U64,
        "half" | "__half" => Scalar::F16,
        "float" => Scalar::F32,
        "double" => Scalar::F64,
        _ => return None,
    };
    let slots = match (&name[stem.len()..], api) {
        ("", _) => 1,
        ("2", _) => 2,
        ("3", Api::Cuda) => 3,
        ("3" | "4", _) => 4,
        ("8", Api::OpenCl) => 8,
        ("16", Api::OpenCl) => 16,
        _ => return None,
    };
    Some((scalar, slots))
}

/// A number that launches share if [`check`] cannot tell them apart.
pub fn fingerprint(plan: &Plan, launch: &Launch) -> u64 {
    let mut hasher = FixedState::default().build_hasher();
    for arg in &launch.args {
        match *arg {
            Arg::Buffer { buffer, .. } => {
                let buffer = &plan.buffers[buffer];
                (0u8, buffer.element, buffer.role).hash(&mut hasher);
            }
            Arg::Local { .. } => 1u8.hash(&mut hasher),
            Arg::Value { element, .. } => (2u8, element).hash(&mut hasher),
            Arg::Struct(ref fields) => {
                fields.iter().for_each(|field| (3u8, field.0).hash(&mut hasher))
            }
            Arg::Null => 4u8.hash(&mut hasher),
        }
    }
    hasher.finish()
}

/// Says in a sentence how a launch's arguments do not fit its kernel.
pub fn check(parameters: &[Parameter], plan: &Plan, launch: &Launch) -> Result<(), String> {
    let name = &launch.kernel.name;
    if parameters.len() != launch.args.len() {
        let texts = parameters.iter().map(|parameter| &parameter.text).join(", ");
        let plural = if parameters.len() == 1 { "" } else { "s" };
        return Err(format!(
            "kernel `{name}` takes {} argument{plural} ({texts}), but `args` gives {}",
            parameters.len(),
            launch.args.len()
        ));
    }
    for (number, (parameter, arg)) in (1..).zip(parameters.iter().zip(&launch.args)) {
        let given = match *arg {
            Arg::Buffer { buffer, .. } if !takes_buffer(parameter, &plan.buffers[buffer]) => {
                let Buffer { role, element, .. } = &plan.buffers[buffer];
                format!("`{role}`, a global buffer of {element}")
            }
            Arg::Local { .. } if parameter.passing.is_some_and(|p| p != Passing::Local) => {
                "`local`, a buffer in local memory".into()
            }
            Arg::Value { element, .. } if !takes_value(parameter, element) => {
                format!("a value of type {element}")
            }
            Arg::Struct(ref fields)
                if !takes_bytes(parameter, struct_bytes(fields).len() as u64) =>
            {
                format!("a struct of {} bytes", struct_bytes(fields).len())
            }
            Arg::Null if !takes_pointer(parameter) => "a null pointer".into(),
            _ => continue,
        };
        return Err(format!(
            "argument {number} of kernel `{name}` is declared as `{}`, but `args` gives {given}",
            parameter.text
        ));
    }
    Ok(())
}

fn takes_pointer(parameter: &Parameter) -> bool {
    !matches!(parameter.passing, Some(Passing::Local | Passing::Value))
        && parameter.bytes.is_none_or(|bytes| bytes == 8)
}

fn takes_bytes(parameter: &Parameter, given: u64) -> bool {
    parameter.passing.is_none_or(|passing| passing == Passing::Value)
        && parameter.bytes.is_none_or(|bytes| bytes == given)
}

pub fn takes_buffer(parameter: &Parameter, buffer: &Buffer) -> bool {
    if !takes_pointer(parameter) {
        return false;
    }
    let given = buffer.element.scalar;
    match parameter.scalar {
        _ if ["tmp", RECORD].contains(&buffer.role) => true,
        Some(declared) if declared.is_float() => {
            given.is_float() && given.bytes() == declared.bytes()
        }
        // Bytes may alias anything, and inputs may be loaded a word at a time.
        Some(declared) if matches!(buffer.role, "out" | "index" | "offsets" | ARRAY) => {
            [1, given.bytes(), buffer.element.bytes()].contains(&declared.bytes())
        }
        _ => true,
    }
}

pub fn takes_value(parameter: &Parameter, given: Element) -> bool {
    // Sixteen-bit floats often travel as their bits.
    let same_kind = |declared: Scalar| {
        declared.is_float() == given.scalar.is_float()
            || (given.scalar.is_float() && given.scalar.bytes() == 2)
    };
    takes_bytes(parameter, given.bytes()) && parameter.scalar.is_none_or(same_kind)
}
